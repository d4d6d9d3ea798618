"""Tables as the bytes of a CSV or xlsx file, in which text stays text."""

import codecs
import csv
import io
import re
from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from herdstat.data.spelling import as_text
from herdstat.errors import HerdstatError

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
# What a spreadsheet would run as a formula when it opens a CSV. Signed numbers and lone signs are harmless.
_FORMULA = re.compile(r"[=@\t\r]|[-+](?![-+]*$|[\d.]+(e[-+]?\d+)?$)")
_NOT_IN_TITLE = re.compile(r"[][:*?/\\'\x00-\x1f]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def tables_bytes(tables: Mapping[str, pd.DataFrame], suffix: str) -> bytes:
    """A workbook has a sheet for each table, and a CSV file has the first table."""
    frames = {name: _with_named_index(frame) for name, frame in tables.items()}
    return _xlsx(frames) if suffix.lower() == ".xlsx" else _csv(next(iter(frames.values())))


def _with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """An index with a name says what each row is, so it becomes a column."""
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(names) if names else frame


def _csv(frame: pd.DataFrame) -> bytes:
    """Arrow writes numbers many times as fast as pandas does."""
    header, content = io.StringIO(), io.BytesIO()
    csv.writer(header, lineterminator="\n").writerow(map(_as_text, frame.columns))
    content.write(header.getvalue().encode())
    columns, texts = [], []
    for _, column in frame.items():
        if column.dtype.kind in "iuf":
            columns.append(pa.array(column, from_pandas=True))
        else:
            codes, distinct = pd.factorize(column)
            labels = list(map(_as_text, distinct))
            columns.append(pa.array(labels, pa.string()).take(pa.array(codes, mask=codes < 0)))
            texts += labels
    # Arrow quotes all text or none.
    quoting = "needed" if _NEEDS_QUOTES.search("".join(texts)) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    pyarrow.csv.write_csv(pa.table(columns, list(map(str, range(len(columns))))), content, options)
    # Without a byte-order mark, Excel garbles accents.
    return content.getvalue() if content.getvalue().isascii() else codecs.BOM_UTF8 + content.getvalue()


def _as_text(cell: object) -> str:
    text = as_text(cell).encode(errors="replace").decode()
    return f"'{text}" if _FORMULA.match(text) else text


def _xlsx(frames: Mapping[str, pd.DataFrame]) -> bytes:
    import xlsxwriter

    for name, frame in frames.items():
        if len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
            raise HerdstatError(
                f"The table '{name}', of {len(frame):,} rows, does not fit in a sheet. Write a .csv file instead."
            )
    content = io.BytesIO()
    with xlsxwriter.Workbook(
        content, {"in_memory": True, "default_date_format": "yyyy-mm-dd", "remove_timezone": True}
    ) as book:
        bold = book.add_format({"bold": True})
        for name, frame in frames.items():
            title = _NOT_IN_TITLE.sub(" ", name)[:31].strip()
            is_free = title.casefold() not in {sheet.name.casefold() for sheet in book.worksheets()}
            _fill(book.add_worksheet(title if is_free else None), frame, bold)
    return content.getvalue()


def _fill(sheet: Any, frame: pd.DataFrame, heading_format: Any) -> None:
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    sheet.write_row(0, 0, list(map(str, frame.columns)), heading_format)
    for index, (name, column) in enumerate(frame.items()):
        cells = [_sheet_cell(cell) for cell in column.astype(object).where(column.notna(), None)]
        sheet.write_column(1, index, cells)
        texts = [str(name), *(cell for cell in cells[:1000] if isinstance(cell, str))]
        sheet.set_column(index, index, min(max(10, *map(len, texts)) + 2, 60))
    sheet.freeze_panes(1, 0)


def _sheet_cell(cell: object) -> object:
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, float):
        return cell if np.isfinite(cell) else str(cell)
    return cell if cell is None or isinstance(cell, int | date) else str(cell)
