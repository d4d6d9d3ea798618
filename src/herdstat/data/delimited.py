"""CSV and its kin as a grid of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from herdstat.data.column import MAX_CELLS, MAX_COLUMNS, may_hold, require_within
from herdstat.data.layout import HEAD_ROWS, Grid, find_header
from herdstat.errors import DataError
from herdstat.runtime.arrays import Ints
from herdstat.runtime.threads import core_count

_SEPARATORS = ",;\t| "
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,(\d\d?|\d{4,})")
# Other code pages are left out: from the few accents in a table, they are guessed wrongly more often than rightly.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_LEGACY_NOTE = "The text was read as Western European (Windows-1252). If names look wrong, save the file as UTF-8."
_HEAD_BYTES = _BLOCK_BYTES = 1 << 20


def read_delimited(content: bytes, source: str, wanted: Sequence[str]) -> Grid:
    # chardet takes a last byte such as Windows-1252's à for UTF-8 that was cut short.
    ended = content if content.endswith(b"\n") else content + b"\n\n"
    encoding = chardet.detect(ended, max_bytes=len(ended), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError(f"{source} is not a table that herdstat can read. Save it as CSV or xlsx.")
    if encoding not in ("ascii", "utf-8"):  # which Arrow takes as they are
        content = content.decode(encoding, errors="replace").encode()
    start = content[:_HEAD_BYTES].decode(errors="ignore")
    heads = {sign: _head(start, sign) for sign in _SEPARATORS}
    separator = max(heads, key=lambda sign: _fit(sign, heads[sign], wanted))
    head = heads[separator]
    require_within(source, max(map(len, head), default=0), MAX_COLUMNS, "columns")
    has_quotes = b'"' in content
    columns, widths = _split(content, source, separator, head, has_quotes)

    def place(row: int) -> str:
        """Quoted cells may hold line breaks, so count those of the rows above."""
        breaks = (pc.sum(pc.count_substring_regex(column[:row], r"\r\n?|\n")).as_py() or 0 for column in columns)
        return f"line {row + 1 + (sum(breaks) if has_quotes else 0)}"

    commas = separator != "," and any(_DECIMAL_COMMA.fullmatch(cell) for row in head for cell in row)
    notes = (_LEGACY_NOTE,) if encoding == "Windows-1252" and not content.isascii() else ()
    grid = Grid(source, columns, place, widths=widths, notes=notes, points_may_group=separator == ";" or commas)
    if has_quotes:
        _require_closed_quotes(grid, separator)
    return grid


def _records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _head(text: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        rows.extend(islice(_records(text, separator), HEAD_ROWS))
    except csv.Error:  # an endless cell: the wrong separator, or a quote that is reported later
        return rows
    return rows


def _fit(separator: str, head: list[list[str]], wanted: Sequence[str]) -> tuple[int, float, int]:
    """The right separator shows the wanted names, above rows that are as wide as their header."""
    header, found = find_header(head, wanted)
    widths = [len(row) for row in head[header:] if row] or [0]
    evenness = widths.count(widths[0]) / len(widths)
    trust = 0.5 if widths[0] < 2 else 0.6 if separator == " " else 1
    return found, evenness * trust, widths[0]


def _split(
    content: bytes, source: str, separator: str, head: list[list[str]], has_quotes: bool
) -> tuple[list[pa.ChunkedArray], Ints | None]:
    """Arrow splits the lines of the usual width, and hands over the few others."""
    width = Counter(len(row) for row in head if row).most_common(1)[0][0] if any(head) else 1
    names = list(map(str, range(width)))
    odd: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = next(_records(row.text[: csv.field_size_limit()], separator), [])
        return "skip"

    def by_arrow(on_odd_row: Callable[[Any], str] | None, block_bytes: int) -> list[pa.ChunkedArray]:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content if content.endswith((b"\n", b"\r")) else content + b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=on_odd_row is None and core_count() > 1, block_size=block_bytes
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns

    if separator == " " or f'{separator} "'.encode() in content[:_HEAD_BYTES] or not content:
        # Arrow cannot skip the spaces that pad cells.
        odd.update(enumerate(_records(content.decode(errors="replace"), separator)))
        columns = [pa.chunked_array([], pa.string())] * width
    else:
        if len(content) > _BLOCK_BYTES:
            with suppress(pa.ArrowInvalid):  # threads are faster, but cannot say where an odd row was
                return by_arrow(None, _BLOCK_BYTES), None
        columns = by_arrow(set_aside, 64 * _BLOCK_BYTES)
    return _with_odd_rows(source, columns, odd) if odd else (columns, None)


def _with_odd_rows(
    source: str, columns: list[pa.ChunkedArray], odd: dict[int, list[str]]
) -> tuple[list[pa.ChunkedArray], Ints]:
    usual, positions = len(columns[0]), np.fromiter(odd, int)
    widths = np.full(usual + len(odd), len(columns))
    widths[positions] = list(map(len, odd.values()))
    require_within(source, int(widths.max()), MAX_COLUMNS, "columns")
    require_within(source, int(widths.max()) * len(widths), MAX_CELLS, "cells")
    order = np.insert(np.arange(usual), positions - np.arange(len(odd)), usual + np.arange(len(odd)))
    blank = pa.chunked_array([pa.repeat("", usual)])
    merged = []
    for column, cells in zip_longest(columns, zip_longest(*odd.values(), fillvalue="")):
        chunks = [*(blank if column is None else column).chunks, pa.array(cells or [""] * len(odd), pa.string())]
        merged.append(pa.chunked_array(chunks).take(order))
    return merged, widths


def _require_closed_quotes(grid: Grid, separator: str) -> None:
    """A quote that is never closed swallows the rows below it into one cell."""
    usual = len(grid.columns) if grid.widths is None else int(np.median(grid.widths))
    swallowed_row = rf"[\r\n]([^\r\n]*[{separator}]){{{min(usual - 1, 100)}}}"
    for column in (column for column in grid.columns if may_hold(column, b"\n", b"\r")):
        row = pc.index(pc.match_substring_regex(column, swallowed_row), True).as_py()
        if row >= 0:
            raise DataError(
                f'In {grid.source}, {grid.place(row)} opens a quote (") that runs on over the rows below. '
                "Close it or remove it."
            )
