"""A table and its columns before they have types. Text is examined once for each distinct value."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from herdstat.data.spelling import MISSING, some, tidy_all
from herdstat.errors import DataError
from herdstat.runtime.arrays import Ints

MAX_BYTES = 4_000_000_000
"""Of a file, once unpacked."""
MAX_CELLS = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000
"""From A1 to the last cell in use: a sheet is held in memory as one rectangle."""
MAX_COLUMNS = 20_000
MAX_LEVELS = 20_000_000
_ROWS_WORTH_THREADS = 200_000


def require_within(source: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(
            f"{source} is too large: it has more than {limit:,} {unit}. Keep only the rows and columns that you need."
        )


@dataclass(frozen=True)
class RawTable:
    source: str
    headers: Sequence[str]
    length: int
    cells: Callable[[int], Any]
    """The column at an index: a numpy, pandas or Arrow array."""
    place: Callable[[int], str]
    """The row at a position as the user would look for it, such as 'line 7'."""
    notes: tuple[str, ...] = ()
    points_may_group: bool = False
    """Whether the text 1.000 may well be a thousand: in a sheet, or beside semicolons or decimal commas."""
    index: Any = None
    """A pandas frame's own."""
    has_types: bool = False
    """Whether each column has one type, chosen by whoever made it: in a frame, but not in a text file or a sheet."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without its cells: what was needed of them is already typed, and a worker needs nothing else."""
        return RawTable, (self.source, self.headers, self.length, None, _by_position, self.notes, False, self.index)


def _by_position(position: int) -> str:
    return f"data row {position + 1}"


def map_chunks(work: Callable[[pa.Array, int], None], cells: pa.ChunkedArray) -> None:
    """Call `work(chunk, its first row)` on all chunks. Arrow releases the GIL, so threads help."""
    starts = accumulate(map(len, cells.chunks), initial=0)
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list((threads.map if len(cells) >= _ROWS_WORTH_THREADS else map)(work, cells.chunks, starts))


def dictionary_encoded(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """Values are numbered in the order in which they first occur."""
    if len(cells) < _ROWS_WORTH_THREADS:
        return (cells.chunk(0) if cells.num_chunks == 1 else pa.concat_arrays(cells.chunks)).dictionary_encode()
    with ThreadPoolExecutor(2) as threads:
        halves = threads.map(pa.ChunkedArray.dictionary_encode, (cells[: len(cells) // 2], cells[len(cells) // 2 :]))
        return pa.concat_arrays([half.combine_chunks() for half in halves])


def may_hold(cells: pa.ChunkedArray, *signs: bytes) -> bool:
    """False only if no cell holds one of these. A slice shares its bytes with the cells around it."""
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return any(sign in text for text in texts for sign in signs)


def translated(chunk: pa.Array, table: bytes) -> pa.Array:
    """As `bytes.translate` on every cell, many times as fast as Arrow's own replacement."""
    validity, offsets, text = chunk.buffers()
    buffers = [validity, offsets, pa.py_buffer(text.to_pybytes().translate(table))]
    return pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)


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
