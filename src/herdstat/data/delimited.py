"""CSV and its kin as a grid of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from herdstat.arrays import Ints
from herdstat.data.grid import HEAD_ROWS, Grid
from herdstat.data.header import find_header
from herdstat.data.limits import MAX_CELLS, MAX_COLUMNS, require_within
from herdstat.errors import DataError

_SEPARATORS = ",;\t| "
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,(\d\d?|\d{4,})")
# Other code pages are left out: from the few accents in a table, they are guessed wrongly more often than rightly.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_HEAD_BYTES = 1 << 20


def read_delimited(content: bytes, source: str, wanted: Sequence[str]) -> Grid:
    encoding = chardet.detect(content, max_bytes=max(len(content), 1), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError(f"{source} is not a table that herdstat can read. Save it as CSV or xlsx.")
    content = content.decode(encoding).encode()
    separator, head = max(((sign, _head(content, sign)) for sign in _SEPARATORS), key=lambda s: _fit(*s, wanted))
    require_within(source, max(map(len, head), default=0), MAX_COLUMNS, "columns")

    def place(row: int) -> str:
        """Quoted cells may hold line breaks, so count those of the rows above."""
        breaks = (pc.sum(pc.count_substring_regex(column[:row], "\r\n?|\n")).as_py() or 0 for column in columns)
        return f"line {row + 1 + (sum(breaks) if has_quotes else 0)}"

    has_quotes = b'"' in content
    columns, widths = _split(content, source, separator, head)
    commas = separator != "," and any(_DECIMAL_COMMA.fullmatch(cell) for row in head for cell in row)
    grid = Grid(source, columns, place, widths=widths, points_may_group=separator == ";" or commas)
    lines = (
        max(content.count(b"\n"), content.count(b"\r")) + (not content.endswith((b"\n", b"\r"))) if has_quotes else 0
    )
    if lines > len(grid):
        _require_closed_quotes(grid, separator)
    return grid


def _records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _head(content: bytes, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        rows.extend(islice(_records(content[:_HEAD_BYTES].decode(errors="ignore"), separator), HEAD_ROWS))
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
    content: bytes, source: str, separator: str, head: list[list[str]]
) -> tuple[list[pa.ChunkedArray], Ints | None]:
    """Arrow splits the lines of the usual width, and hands over the few others."""
    width = Counter(len(row) for row in head if row).most_common(1)[0][0] if any(head) else 1
    odd: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = next(_records(row.text, separator), [])
        return "skip"

    names = list(map(str, range(width)))
    if separator == " " or f'{separator} "'.encode() in content[:_HEAD_BYTES] or not content:
        # Arrow cannot skip the spaces that pad cells.
        odd.update(enumerate(_records(content.decode(), separator)))
        columns = [pa.chunked_array([], pa.string())] * width
    else:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(content if content.endswith((b"\n", b"\r")) else content + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns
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
    for column in grid.columns:
        row = pc.index(pc.match_substring_regex(column, swallowed_row), True).as_py()
        if row >= 0:
            raise DataError(
                f'In {grid.source}, {grid.place(row)} opens a quote (") that runs on over the rows below. '
                "Close it or remove it."
            )
