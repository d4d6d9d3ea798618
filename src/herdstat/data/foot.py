"""Tell the totals and footnotes at the foot of a table from its last records."""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from herdstat.data.grid import Grid
from herdstat.data.numbers import is_number
from herdstat.data.spelling import quoted
from herdstat.runtime.arrays import Ints

_SUMMARY = re.compile(
    r"(grand |overall |sub-? ?)?(totals?|totaa?le?|sum|summe|somme|suma|gesamt|insgesamt|mean|average|median|sd)"
    r"( \(.*\)| général| general| all \w+)? ?:?",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(r"[*#©†]|```|_{3}|-{3}|(source|notes?|quelle)\b|\(?\d+ rows|(\S+ ){4}", re.IGNORECASE)
_PLAIN = r"^-?\d+(\.\d+)?$"
_FOOT_ROWS = 30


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
