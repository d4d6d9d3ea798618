"""Find the row that names the columns."""

from collections import Counter
from collections.abc import Sequence

from herdstat.data.dates import is_date
from herdstat.data.grid import Grid
from herdstat.data.numbers import is_number
from herdstat.data.spelling import MISSING, header_key, quoted
from herdstat.errors import DataError

Rows = Sequence[Sequence[str]]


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
