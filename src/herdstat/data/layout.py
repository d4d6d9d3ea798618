"""Find the table among the cells of a text file or a sheet: below its header, without empty rows, totals and notes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from herdstat.data.column import RawTable
from herdstat.data.dates import is_date
from herdstat.data.numbers import is_number
from herdstat.data.spelling import MISSING, header_key, locate, matching, quoted, tidy
from herdstat.errors import DataError
from herdstat.runtime.arrays import Ints

HEAD_ROWS = 200
"""How far down the header is looked for."""
Rows = Sequence[Sequence[str]]
_SUMMARY = re.compile(
    r"(grand |overall |sub-? ?)?(totals?|totaa?le?|sum|summe|somme|suma|gesamt|insgesamt|mean|average|median|sd)"
    r"( \(.*\)| général| general| all \w+)? ?:?",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(r"[*#©†]|```|_{3}|-{3}|(source|notes?|quelle)\b|\(?\d+ rows|(\S+ ){4}", re.IGNORECASE)
_PLAIN = r"^-?\d+(\.\d+)?$"
_FOOT_ROWS = 30


@dataclass(frozen=True)
class Grid:
    source: str
    columns: Sequence[pa.ChunkedArray]
    """As text, of equal length."""
    place: Callable[[int], str]
    stored: Sequence[np.ndarray] | None = None
    """A sheet's cells with their own types, so that its numbers and dates are never ambiguous."""
    widths: Ints | None = None
    """The number of cells on each line of a text file, if they differ."""
    notes: tuple[str, ...] = ()
    points_may_group: bool = False
    flaws: Mapping[int, Mapping[int, str]] = field(default_factory=dict)
    """By column and row, why a sheet's cell cannot be used. It matters only if its column is."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def rows(self, start: int, count: int) -> list[list[str]]:
        """Tidy text."""
        columns = (map(tidy, column.slice(start, count).to_pylist()) for column in self.columns)
        return [list(row) for row in zip(*columns, strict=True)]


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
        flaws = grid.flaws.get(index, {})
        if flaws and len(flawed := np.intersect1d(rows, list(flaws))):
            row = int(flawed[0])
            raise DataError(f"In {grid.source}, column {quoted(headers[index])}, {grid.place(row)}: {flaws[row]}")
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


def find_header(rows: Rows, wanted: Sequence[str]) -> tuple[int, int]:
    """The first row that holds most of the wanted names, and how many it holds."""
    keys = set(map(header_key, wanted)) - {""}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in filled if count).most_common(1)[0][0] if any(filled) else 0
    best, best_score = 0, (-1, False)
    for index, row in enumerate(rows):
        # Width breaks ties, since a title such as "Herd: all" may hold a name as well.
        score = (len(keys.intersection(map(header_key, row))) if keys else 0, filled[index] >= usual)
        if score > best_score:
            best, best_score = index, score
        if score == (len(keys), True) or (score[0] == len(keys) > 2):
            break
    while best + 1 < len(rows) and rows[best + 1] == rows[best]:  # header cells merged over several rows
        best += 1
    return best, max(best_score[0], 0)


def require_one_row(grid: Grid, rows: Rows, header: int, needed: Sequence[str]) -> None:
    """Refuse a header that goes on in other rows: which name belongs to which column would be a guess."""
    absent = set(map(header_key, needed)) - set(map(header_key, rows[header])) - {""}
    for index in range(max(header - 4, 0), min(header + 5, len(rows))) if absent else ():
        row = rows[index]
        if not any(map(_is_value, row)) and (cell := next((c for c in row if header_key(c) in absent), None)):
            raise _spread(grid, header, index, f"{quoted(cell)} is not beside the other names")
    below = next((index for index in range(header + 1, len(rows)) if any(rows[index])), None)
    if below is None or any(map(_is_value, rows[below])):
        return
    words_above_numbers = [
        index
        for index, cell in enumerate(rows[below])
        if cell not in MISSING and _holds_values([row[index] for row in rows[below + 1 :]])
    ]
    # One word above numbers may be a typo in the first record, unless it is all that the row holds.
    if words_above_numbers and (len(words_above_numbers) > 1 or sum(map(bool, rows[below])) == 1 < len(needed)):
        index = words_above_numbers[0]
        name = quoted(rows[header][index]) if rows[header][index] else index + 1
        raise _spread(grid, header, below, f"{quoted(rows[below][index])} stands above the values of column {name}")


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _holds_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return sum(map(_is_value, present)) > 0.7 * len(present)


def _spread(grid: Grid, header: int, other: int, evidence: str) -> DataError:
    return DataError(
        f"In {grid.source}, the header in {grid.place(header)} seems to be spread over several rows: in "
        f"{grid.place(other)}, {evidence}. Give each column one name in one row, and delete the other header rows."
    )


def foot_notes(grid: Grid, rows: Ints) -> list[str]:
    """One note for each of the last `rows` that is no record."""
    notes: list[str] = []
    for count in range(len(rows) - 1, max(len(rows) - 1 - _FOOT_ROWS, 0), -1):
        row, above = int(rows[count]), rows[:count]
        cells = grid.rows(row, 1)[0]
        index, word = next(((index, cell) for index, cell in enumerate(cells) if cell and not is_number(cell)), (0, ""))
        if _SUMMARY.fullmatch(word) and not _occurs_in(grid.columns[index].take(above), word):
            what = f"summary row {quoted(word)}"
        elif word == "```" or (sum(map(bool, cells)) == 1 < len(cells) and _FOOTNOTE.match(word)):
            what = "footnote"
        elif not word and _is_unlabelled_total(grid, cells, above):
            what = "row of totals"
        else:
            break
        notes.insert(0, f"The {what} in {grid.place(row)} was left out.")
    return notes


def _occurs_in(column: pa.ChunkedArray, word: str) -> bool:
    """A word such as 'total' that is also used higher up is an ordinary value of its column."""
    return bool(pc.any(pc.equal(column, word)).as_py())


def _is_unlabelled_total(grid: Grid, cells: list[str], above: Ints) -> bool:
    """The row lacks a cell that every record has, and each of its numbers is the sum of several above it."""
    blank = (column for column, cell in zip(grid.columns, cells, strict=True) if not cell)
    if all(_occurs_in(column.take(above), "") for column in blank):
        return False
    filled = ((column.take(above), cell) for column, cell in zip(grid.columns, cells, strict=True) if cell)
    return all(_is_sum(column, cell) for column, cell in filled)


def _is_sum(column: pa.ChunkedArray, cell: str) -> bool:
    texts = pc.replace_substring(pa.chunked_array([*column.chunks, [cell]]), ",", ".")
    if not pc.match_substring_regex(texts[-1], _PLAIN).as_py():
        return False
    *parts, total = texts.filter(pc.match_substring_regex(texts, _PLAIN)).cast(pa.float64()).to_numpy()
    return sum(map(bool, parts)) > 2 and math.isclose(sum(parts), total, rel_tol=1e-6)
