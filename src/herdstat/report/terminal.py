"""A document as plain text, the same on a screen and through a pipe."""

import textwrap

from rich.cells import cell_len, chop_cells

from herdstat.report.cells import Cells, cells_of
from herdstat.report.document import Document
from herdstat.report.escapes import harmless

WIDTH = 80
MOST_ROWS = 60
_GAP = "  "
_NARROWEST_TEXT = 18


def render(document: Document) -> str:
    blocks = [_wrap(document.title), *map(_wrap, document.answer)]
    blocks[0].append("=" * max(map(cell_len, blocks[0])))
    blocks += [_table(cells_of(table, MOST_ROWS)) for table in document.tables if table.in_terminal]
    if document.checks:
        checks = (_wrap(f"{c.name}: {c.text}", "ok    " if c.passed else "LOOK  ") for c in document.checks)
        blocks.append(["Checks", *(line for check in checks for line in check)])
    if document.notes:
        blocks.append(["Notes", *(line for note in document.notes for line in _wrap(note, "- "))])
    return "\n\n".join("\n".join(block) for block in blocks)


def _wrap(text: str, bullet: str = "", width: int = WIDTH) -> list[str]:
    room = width - len(bullet)
    wrapped = textwrap.wrap(harmless(text), room, break_on_hyphens=False)
    lines = [piece for line in wrapped for piece in chop_cells(line, room)] or [""]  # wide letters take two cells
    return [(" " * len(bullet) if index else bullet) + line for index, line in enumerate(lines)]


def _table(cells: Cells) -> list[str]:
    lines = _wrap(cells.title) if cells.title else []
    widths = _widths(cells)
    for count, panel in enumerate(_panels(widths)):
        rows = [_row(cells, row, widths, panel) for row in cells.rows]
        rule = _GAP.join("-" * widths[index] for index in panel)
        lines += [""] * bool(count) + _row(cells, tuple(cells.headings), widths, panel, heading=True) + [rule]
        lines += [line for row in rows for line in row]
    return lines + (_wrap(cells.note) if cells.note else [])


def _widths(cells: Cells) -> list[int]:
    """To fit the screen, wrap the headings and then the longest text. Numbers are never cut."""

    def widest(texts: list[str]) -> int:
        return max((cell_len(harmless(text)) for text in texts), default=1) or 1

    def excess() -> int:
        return sum(widths) + len(_GAP) * (len(widths) - 1) - WIDTH

    bodies = [widest([row[index] for row in cells.rows]) for index in range(len(cells.headings))]
    widths = [max(body, widest([heading])) for body, heading in zip(bodies, cells.headings, strict=True)]
    snug = [max(body, widest(heading.split())) for body, heading in zip(bodies, cells.headings, strict=True)]
    tight = [
        width if numeric else min(width, _NARROWEST_TEXT) for width, numeric in zip(snug, cells.numeric, strict=True)
    ]
    if sum(tight) + len(_GAP) * (len(tight) - 1) > WIDTH:
        return [min(width, WIDTH // 2 - 1) for width in snug]
    for floor in (snug, tight):
        while excess() > 0 and widths != floor:
            index = max(range(len(widths)), key=lambda index: widths[index] - floor[index])
            widths[index] -= 1
    return widths


def _panels(widths: list[int]) -> list[list[int]]:
    """A table that is still too wide goes on below, with its first column repeated."""
    panels = [[0]] if widths else []
    for index in range(1, len(widths)):
        if sum(widths[shown] + len(_GAP) for shown in panels[-1]) + widths[index] > WIDTH:
            panels.append([0])
        panels[-1].append(index)
    return panels


def _row(cells: Cells, row: tuple[str, ...], widths: list[int], panel: list[int], heading: bool = False) -> list[str]:
    wrapped = {index: _wrap(row[index], width=widths[index]) for index in panel}
    height = max(map(len, wrapped.values()))
    columns = []
    for index, lines in wrapped.items():
        blank = [""] * (height - len(lines))
        columns.append(
            [_pad(line, widths[index], cells.numeric[index]) for line in (blank + lines if heading else lines + blank)]
        )
    return [_GAP.join(line).rstrip() for line in zip(*columns, strict=True)]


def _pad(text: str, width: int, to_the_right: bool) -> str:
    spaces = " " * (width - cell_len(text))
    return spaces + text if to_the_right else text + spaces
