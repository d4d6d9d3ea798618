"""A document's table as text cells, the same for the terminal and the page."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from herdstat.report.document import ShownTable
from herdstat.results.wording import DASH, number


@dataclass(frozen=True)
class Cells:
    title: str
    headings: list[str]
    numeric: list[bool]
    """By column, whether it is aligned to the right."""
    rows: list[tuple[str, ...]]
    note: str


def cells_of(table: ShownTable, most_rows: int) -> Cells:
    frame = table.frame.head(most_rows)
    columns = [_texts(column, table.formats.get(str(name))) for name, column in frame.items()]
    numeric = [column.dtype.kind in "iuf" or _is_numbers(column) for _, column in frame.items()]
    note = table.note
    if len(table.frame) > most_rows:
        note = f"The first {most_rows:,} of {len(table.frame):,} rows. {note}".strip()
    return Cells(table.title, list(map(str, frame.columns)), numeric, list(zip(*columns, strict=True)), note)


def _texts(column: pd.Series, form: str | Callable[[float], str] | None) -> list[str]:
    cells = column.tolist()
    # Whole numbers are floats once a column has been read, or has a gap. They are years and herds all the same.
    if (
        form is None
        and column.dtype.kind == "f"
        and all(cell.is_integer() and abs(cell) < 2**53 for cell in column.dropna().tolist())
    ):
        form = ".0f"
    return [_text(cell, form) for cell in cells]


def _is_numbers(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column, skipna=True) in ("floating", "integer", "mixed-integer-float")


def _text(cell: Any, form: str | Callable[[float], str] | None) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return DASH
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    if isinstance(cell, pd.Timestamp):
        return str(cell).removesuffix(" 00:00:00")
    if not isinstance(cell, Real):
        return str(cell)
    if form is not None:
        return format(cell, form) if isinstance(form, str) else form(cell)  # type: ignore[arg-type]
    # No separators in whole numbers: they are years and herd numbers as often as counts.
    return str(cell) if isinstance(cell, Integral) else number(float(cell))
