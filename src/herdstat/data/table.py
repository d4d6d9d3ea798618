"""A table whose columns are typed when they are asked for."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from herdstat.data.column import Column, RawTable
from herdstat.data.dates import as_days, distinct_dates, holds_dates_as_numbers, is_mostly_dates, to_dates
from herdstat.data.labels import Factor, as_factor, to_events, to_factor, to_identifiers
from herdstat.data.numbers import is_mostly_numbers, plain_numbers, starts_with_numbers, to_numbers
from herdstat.data.spelling import as_text, locate, matching, quoted, some
from herdstat.errors import DataError
from herdstat.runtime.arrays import Floats

_MOST_CLASSES = 20


class Table:
    """Made by `read_table`. What it hands out has one item for each row, and shares no memory with a frame."""

    def __init__(self, raw: RawTable, path: Path | None, columns: Iterable[str], optional: Iterable[str]) -> None:
        self.source = raw.source
        """The file's name, or 'the data'."""
        self.path = path
        self._raw = raw
        self._notes = dict.fromkeys(raw.notes)
        self._columns: dict[str, Column] = {}
        self._indices: dict[str, int] = {}
        for name in (*columns, *(name for name in optional if name in self)):
            self._index(name)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_columns": {}}

    @property
    def index(self) -> pd.Index:
        """A pandas frame's own index, or else the positions."""
        return pd.RangeIndex(len(self)) if self._raw.index is None else self._raw.index

    def __len__(self) -> int:
        return self._raw.length

    def __contains__(self, name: object) -> bool:
        return bool(matching(self._raw.headers, as_text(name)))

    @property
    def names(self) -> list[str]:
        """All headers. One that was asked for in another spelling has that spelling."""
        asked = {index: name for name, index in self._indices.items()}
        return [asked.get(index, header) for index, header in enumerate(self._raw.headers) if header]

    @property
    def notes(self) -> tuple[str, ...]:
        """What has been tidied so far, so ask after typing the columns."""
        return tuple(self._notes)

    def numbers(self, name: str) -> Floats:
        """NaN where missing. A cell that is not a finite number is an error."""
        return to_numbers(self._column(name))

    def labels(self, name: str) -> Factor:
        """An identifier or grouping factor, as typed: 007 and 7 are two herds, and `a1` beside `A1` is an error.

        Only levels that occur are kept. They are in a categorical column's own order, else in numeric order if
        all are numbers, else alphabetical.
        """
        return to_identifiers(self._column(name))

    def factor(self, name: str) -> Factor:
        """Categories, as for `C(x)`: like `labels`, but `Jersey` and `jersey ` are merged and dates are ISO."""
        column = self._column(name)
        if column.storage == "O" and not column.is_categorical and is_mostly_dates(column):
            return as_factor(column, list(map(as_text, distinct_dates(column))))
        return to_factor(column)

    def predictor(self, name: str) -> Floats | Factor:
        """Numbers if the column is meant to hold them, days if it holds dates, and else a factor.

        Where the source has types, text is a factor whatever it spells, as in R.
        """
        column = self._column(name)
        if column.is_categorical or column.storage == "b":
            return self.factor(name)
        written = name if name.isidentifier() else f"`{name}`"
        if column.is_typed_text:
            return self._text_predictor(column, written)
        if self.holds_dates(name):
            column.note(f"dates were read as a trend in days; to make each date a category, write C({written})")
            return self.days(name)
        if (numbers := plain_numbers(column)) is not None:
            return numbers
        if column.storage != "O" or not is_mostly_numbers(column):
            return self.factor(name)
        return to_numbers(column, advice=f" If the column holds categories, write C({written}) in the formula.")

    def _text_predictor(self, column: Column, written: str) -> Factor:
        values = column.distinct.values
        if values and is_mostly_numbers(column):
            # One slip or decimal comma makes pandas keep a whole column of measurements as text.
            if len(values) > min(_MOST_CLASSES, len(self) / 2) and not all(map(str.isdecimal, values)):
                to_numbers(column, advice=f" If the column holds categories, write C({written}) in the formula.")
                raise DataError(
                    f"In {self.source}, column '{column.name}' is stored as text, but looks like measurements: "
                    f"{some(values, 3)}. Write as.numeric({written}) in the formula to use them as numbers, or "
                    f"C({written}) to use them as categories."
                )
            column.note(
                f"the numbers are stored as text, so they are categories; for a trend, write as.numeric({written})"
            )
        elif is_mostly_dates(column):
            column.note(f"the dates are stored as text, so they are categories; for a trend, write as.Date({written})")
            return self.factor(column.name)
        return to_factor(column)

    def holds_dates(self, name: str) -> bool:
        """Whether `kind` is 'date'. It is quick for a long column of numbers."""
        column = self._column(name)
        if column.storage in "iuf" or (column.is_arrow_text and starts_with_numbers(column)):
            return holds_dates_as_numbers(column)
        return self.kind(name) == "date"

    def days(self, name: str) -> Floats:
        """Dates as days since 1 January 1970, and NaN where missing."""
        return as_days(self.dates(name))

    def events(self, name: str, event: object = None) -> tuple[Floats, str]:
        """A two-valued outcome as 1, 0 and NaN, and the label of the value that counts as 1."""
        return to_events(self._column(name), event)

    def dates(self, name: str) -> np.ndarray:
        """datetime64 in seconds, NaT where missing."""
        return to_dates(self._column(name))

    def kind(self, name: str) -> Literal["number", "date", "text"]:
        """What most of the column's cells are."""
        column = self._column(name)
        if column.storage in "iuf" or (column.storage == "O" and is_mostly_numbers(column)):
            return "date" if holds_dates_as_numbers(column) else "number"
        return "date" if is_mostly_dates(column) else "text"

    def order(self, name: str) -> tuple[str, ...] | None:
        """All levels of a column that is stored as ordered categories, also those that no row has."""
        column = self._column(name)
        return tuple(map(as_text, column.cells.categories)) if column.is_categorical and column.cells.ordered else None

    def as_given(self, name: str, labels: Sequence[str]) -> np.ndarray:
        """Labels of a column that a frame holds as numbers turned back into those, so that results can be joined."""
        column = self._column(name)
        storage = column.cells.categories.dtype.kind if column.is_categorical else column.storage
        if self.path or storage not in "iuf":
            return np.array(labels, object)
        # Through pandas, since numpy makes floats of whole numbers on both sides of 2⁶³.
        return pd.Index([int(label) if label.lstrip("-").isdecimal() else float(label) for label in labels]).to_numpy()

    def place(self, position: int) -> str:
        """A row as messages name it, such as 'line 7'."""
        return self._raw.place(position)

    def error(self, name: str, position: int, problem: str) -> DataError:
        """An error to raise about one cell: 'In FILE, column NAME, line 7: PROBLEM.'"""
        return self._column(name).error(int(position), problem)

    def _index(self, name: str) -> int:
        if name not in self._indices:
            index = self._indices[name] = locate(self.source, self._raw.headers, as_text(name))
            if self._raw.headers[index] != as_text(name):
                self._notes[f"Column {quoted(self._raw.headers[index])} was used for '{name}'."] = None
        return self._indices[name]

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(self._raw, self._index(name), name, self._notes)
        return self._columns[name]
