"""Cut the table out of a grid: below its header, without empty rows, totals and footnotes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from herdstat.data.foot import foot_notes
from herdstat.data.grid import HEAD_ROWS, Grid
from herdstat.data.header import find_header, require_one_row
from herdstat.data.names import locate, matching
from herdstat.data.raw import RawTable
from herdstat.data.spelling import MISSING, quoted
from herdstat.errors import DataError
from herdstat.runtime.arrays import Ints


def cut_table(grid: Grid, needed: Sequence[str], optional: Sequence[str]) -> RawTable:
    head = grid.rows(0, HEAD_ROWS)
    if not any(map(any, head)):
        raise DataError(f"There is no table in {grid.source}: it is empty.")
    header, _ = find_header(head, needed or optional)
    headers = head[header]
    require_one_row(grid, head, header, needed)
    used = [locate(grid.source, headers, name) for name in needed]
    used += [index for name in optional for index in matching(headers, name)]
    notes = list(grid.notes)
    if any(map(any, head[:header])):
        notes.append(f"The header was found in {grid.place(header)}; what is above it was skipped.")

    keep = np.ones(len(grid), bool)
    keep[_empty_rows(grid)] = keep[: header + 1] = False
    if header + 1 < len(head) and MISSING.issuperset(head[header + 1]) and "-" in head[header + 1]:
        keep[header + 1] = False  # a row of units for columns that have none
    rows = np.flatnonzero(keep)
    foot = foot_notes(grid, rows)
    rows = rows[: len(rows) - len(foot)]
    notes += foot
    unbroken = len(rows) == 0 or rows[-1] - rows[0] + 1 == len(rows)
    if not unbroken:
        notes.append(f"Empty rows were skipped, the first in {grid.place(rows[np.argmax(np.diff(rows) > 1)] + 1)}.")
    _require_header_once(grid, headers, header, used)
    _check_widths(grid, headers, header, rows, notes)
    # A range needs no memory, and slicing copies nothing.
    kept = range(rows[0], rows[-1] + 1) if unbroken and len(rows) else rows

    def cells(index: int) -> Any:
        column = (grid.stored or grid.columns)[index]
        return column[kept.start : kept.stop] if isinstance(kept, range) else column.take(kept)

    def place(position: int) -> str:
        return grid.place(int(kept[position]))

    return RawTable(grid.source, headers, len(kept), cells, place, tuple(notes), grid.points_may_group)


def _where(mask: pa.ChunkedArray) -> Ints:
    return np.flatnonzero(mask.to_numpy())


def _is_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.utf8_trim(cells, " \t\u00a0\x1a"), "")


def _empty_rows(grid: Grid) -> Ints:
    rows = _where(pc.less(grid.columns[0], "!"))  # quick, and true of whatever is empty or starts with a space
    for column in grid.columns:
        if len(rows):
            rows = rows[_where(_is_blank(column.take(rows)))]
    return rows


def _require_header_once(grid: Grid, headers: Sequence[str], header: int, used: Sequence[int]) -> None:
    if not used:
        return
    below = header + 1
    for row in (below + _where(pc.equal(grid.columns[used[0]][below:], headers[used[0]])))[:100].tolist():
        if grid.rows(row, 1)[0] == headers:
            raise DataError(
                f"In {grid.source}, {grid.place(row)} repeats the header ({quoted(headers[used[0]])}, ...). "
                "Delete that row if what follows belongs to the same table, or give each table a file of its own."
            )


def _check_widths(grid: Grid, headers: Sequence[str], header: int, rows: Ints, notes: list[str]) -> None:
    """A line with too many cells has shifted values, so it is refused. One with too few has lost empty cells."""
    if grid.widths is None:
        return
    named = max(index for index, name in enumerate(headers) if name) + 1
    for column in grid.columns[grid.widths[header] :]:
        if len(surplus := _where(pc.invert(_is_blank(column.take(rows))))):
            row = int(rows[surplus[0]])
            raise DataError(
                f"In {grid.source}, {grid.place(row)} has {grid.widths[row]} cells, but the header has "
                f"{grid.widths[header]}; {quoted(column[row].as_py())} is left over. Put quotes around values that "
                "hold the separator, such as decimal commas, and give every column a name."
            )
    if len(short := rows[grid.widths[rows] < named]):
        others = f" and {len(short) - 1:,} more" if len(short) > 1 else ""
        notes.append(
            f"There are fewer cells than headers in {grid.place(int(short[0]))}{others}; "
            "the last columns were read as missing there."
        )
