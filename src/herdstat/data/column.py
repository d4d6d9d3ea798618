"""One column's cells. Text is examined once for each distinct value, however many rows there are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from herdstat.data.chunked import dictionary_encoded
from herdstat.data.limits import MAX_LEVELS, require_within
from herdstat.data.raw import RawTable
from herdstat.data.spelling import MISSING, some, tidy_all
from herdstat.errors import DataError
from herdstat.runtime.arrays import Ints


@dataclass(frozen=True)
class Distinct:
    codes: Ints
    """Each row's index into `values`, or -1 where it is missing."""
    values: list[Any]
    """Tidy text, or numbers, dates and booleans where the source stores them as such."""

    def spread(self, per_value: Any, missing: Any, dtype: Any) -> np.ndarray:
        """One item for each row, from one for each value."""
        lookup = np.empty(len(self.values) + 1, dtype)
        lookup[:-1] = per_value
        lookup[-1] = missing
        return lookup.take(self.codes)

    def counts(self) -> Ints:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    def first_row(self, value_index: int) -> int:
        return int(np.argmax(self.codes == value_index))


def _count_small_range(numbers: Ints) -> tuple[Ints, Ints] | None:
    """Codes and sorted values without hashing, where the numbers lie as close together as most herd numbers do."""
    lowest, highest = int(numbers.min()), int(numbers.max())
    if highest - lowest > len(numbers) + 1000 or highest >= 2**63:
        return None
    steps = np.subtract(numbers, lowest, dtype=np.int64, casting="unsafe")
    present = np.bincount(steps) > 0
    return (present.cumsum(dtype=np.int32) - 1).take(steps), present.nonzero()[0] + lowest


class Column:
    def __init__(self, raw: RawTable, index: int, name: str, notes: dict[str, None]) -> None:
        self.raw = raw
        self.name = name
        self.cells = raw.cells(index)
        self.is_categorical = isinstance(self.cells, pd.Categorical)
        self.is_arrow_text = isinstance(self.cells, pa.ChunkedArray)
        self.storage: str = "O" if self.is_arrow_text else self.cells.dtype.kind
        """numpy's letter for how the cells are stored; 'O' for text and mixtures."""
        self._notes = notes

    @property
    def is_typed_text(self) -> bool:
        """Whether a source that could have stored numbers or dates has text here."""
        if not self.raw.has_types or self.storage != "O":
            return False
        return self.is_arrow_text or all(isinstance(value, str) for value in self.distinct.values)

    def note(self, what: str) -> None:
        self._notes[f"In column '{self.name}', {what}."] = None

    def error(self, position: int, problem: str) -> DataError:
        stop = "" if problem.endswith((".", "?")) else "."
        return DataError(f"In {self.raw.source}, column '{self.name}', {self.raw.place(position)}: {problem}{stop}")

    def error_at_value(self, value_index: int, problem: str) -> DataError:
        return self.error(self.distinct.first_row(value_index), problem)

    def note_missing(self, spellings: list[str]) -> None:
        if spelled := sorted(set(spellings) - {""}):
            self.note(f"{some(spelled)} {'was' if len(spelled) == 1 else 'were'} read as missing")

    @cached_property
    def distinct(self) -> Distinct:
        codes, typed = self._factorize()
        if self.storage != "O":
            return Distinct(codes, typed)
        values = tidy_all(typed)
        if values != typed:
            self.note("stray spaces and invisible differences were ignored")
        gaps = MISSING.intersection(values)
        if "-" in gaps and any(isinstance(value, str) and value.endswith("+") for value in values):
            gaps -= {"-"}  # beside a plus, it is a test result
        if not gaps:
            return Distinct(codes, values)
        self.note_missing(list(gaps))
        kept = np.array([value not in gaps for value in values])
        codes = Distinct(codes, values).spread(np.where(kept, kept.cumsum() - 1, -1), -1, codes.dtype)
        return Distinct(codes, [value for value in values if value not in gaps])

    def _factorize(self) -> tuple[Ints, list[Any]]:
        cells = self.cells
        if isinstance(cells, pa.ChunkedArray):
            encoded = dictionary_encoded(cells)
            indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
            codes, values = indices.to_numpy(), encoded.dictionary
        elif isinstance(cells, np.ndarray) and self.storage in "iu" and (counted := _count_small_range(cells)):
            codes, values = counted
        else:
            try:
                codes, values = pd.factorize(cells, sort=self.is_categorical or self.storage != "O")
            except (TypeError, NotImplementedError):
                raise DataError(
                    f"In {self.raw.source}, column '{self.name}' holds lists or the like. Give each cell one value."
                ) from None
        require_within(f"Column '{self.name}'", len(values), MAX_LEVELS, "different values")
        # As a Python float, a 32-bit 0.1 would be labelled 0.10000000149.
        return codes, list(values) if getattr(values, "dtype", None) == np.float32 else values.tolist()
