"""A table and its columns before they have types. Text is examined once for each distinct value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, starmap
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from herdstat.data.spelling import MISSING, some, tidy_all
from herdstat.errors import DataError
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.threads import core_count, on_threads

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
    chunks = list(zip(cells.chunks, starts, strict=False))
    if len(cells) >= _ROWS_WORTH_THREADS:
        on_threads(lambda chunk: work(*chunk), chunks)
    else:
        list(starmap(work, chunks))


def _dictionary_encoded(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """Values are numbered in the order in which they first occur."""
    if len(cells) < _ROWS_WORTH_THREADS or core_count() == 1:
        return (
            cells.chunk(0).dictionary_encode() if cells.num_chunks == 1 else cells.dictionary_encode().combine_chunks()
        )
    halves = on_threads(pa.ChunkedArray.dictionary_encode, (cells[: len(cells) // 2], cells[len(cells) // 2 :]))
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


def factorize_numbers(numbers: np.ndarray) -> tuple[Ints, np.ndarray]:
    """Codes, which are -1 for NaN, and the sorted values."""
    return (len(numbers) and _count_small_range(numbers)) or pd.factorize(numbers, sort=True)


def _count_small_range(numbers: np.ndarray) -> tuple[Ints, np.ndarray] | None:
    """Codes and sorted values without hashing, for whole numbers that lie as close together as most herd numbers do."""
    lowest, highest = numbers.min().item(), numbers.max().item()
    if not (highest - lowest <= len(numbers) + 1000 and -(2**53) < lowest <= highest < 2**53):  # also if NaN
        return None
    steps = numbers.astype(np.int64, copy=False)
    if numbers.dtype.kind == "f" and (steps != numbers).any():
        return None
    first = 0 if 0 <= lowest <= 1000 else int(lowest)
    steps = steps - first if first else steps
    present = np.zeros(int(highest) - first + 1, bool)
    present[steps] = True
    values = (present.nonzero()[0] + first).astype(numbers.dtype)
    return (present.cumsum(dtype=np.int32) - 1).take(steps), values


def _factorize_objects(cells: np.ndarray) -> tuple[Ints, np.ndarray]:
    """A long column of Python strings mostly repeats the same objects, whose addresses are quicker to compare."""
    start = cells[:2000]
    if len(cells) < _ROWS_WORTH_THREADS or len(set(map(id, start))) > 1.05 * len(pd.unique(start)) + 10:
        return pd.factorize(cells)
    places, addresses = pd.factorize(np.frombuffer(cells.tobytes(), np.intp))
    examples = np.empty(len(addresses), np.intp)
    examples[places] = np.arange(len(cells))
    codes, values = pd.factorize(cells[examples])
    return places if len(values) == len(addresses) else codes.take(places), values


def _as_typed(numbers: np.ndarray) -> Floats:
    """32-bit floats as the shortest decimals that give them, so that a dose of 0.2 is not 0.20000000298."""
    exact = numbers.astype(float)
    rows = np.flatnonzero(np.isfinite(exact) & (exact != np.rint(exact)))
    scale = 10.0 ** (5 - np.floor(np.log10(np.abs(exact[rows]))))
    for _ in range(4):  # with six to nine digits
        rounded = np.rint(exact[rows] * scale) / scale
        fits = rounded.astype(np.float32) == numbers[rows]
        exact[rows[fits]] = rounded[fits]
        rows, scale = rows[~fits], 10 * scale[~fits]
    return exact


class Column:
    def __init__(self, raw: RawTable, index: int, name: str, notes: dict[str, None]) -> None:
        self.raw = raw
        self.name = name
        self.cells = raw.cells(index)
        if getattr(getattr(self.cells, "dtype", None), "itemsize", 0) == 4 and self.cells.dtype.kind == "f":
            self.cells = _as_typed(pd.array(self.cells).to_numpy(np.float32, na_value=np.nan))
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
        if values is not typed and values != typed:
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
            encoded = _dictionary_encoded(cells)
            indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
            codes, values = indices.to_numpy(), encoded.dictionary
        elif isinstance(cells, np.ndarray) and self.storage in "iufb":
            codes, values = factorize_numbers(cells)
        elif self.is_categorical:
            is_used = np.zeros(len(cells.categories) + 1, bool)  # the last is for the gaps
            is_used[cells.codes] = True
            codes, values = cells.codes.astype(np.int32), cells.categories[is_used[:-1]]
            if len(values) < len(cells.categories):
                codes = np.append(is_used[:-1].cumsum(dtype=np.int32) - 1, np.int32(-1)).take(codes)
        else:
            try:
                is_objects = self.storage == "O" and isinstance(cells, np.ndarray)
                codes, values = (
                    _factorize_objects(cells) if is_objects else pd.factorize(cells, sort=self.storage != "O")
                )
            except (TypeError, NotImplementedError):
                raise DataError(
                    f"In {self.raw.source}, column '{self.name}' holds lists or the like. Give each cell one value."
                ) from None
        require_within(f"Column '{self.name}'", len(values), MAX_LEVELS, "different values")
        if self.is_categorical and cells.categories.dtype == np.float32:
            values = _as_typed(np.asarray(values))
        return codes, values.tolist()
