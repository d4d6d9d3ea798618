"""A document as plain text, the same on a screen and through a pipe."""

import io
from functools import cache
from typing import Literal

from rich import table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from herdstat.report.cells import Cells, cells_of
from herdstat.report.document import Document
from herdstat.report.escapes import harmless

WIDTH = 80
MOST_ROWS = 60
_GAP = 2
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


@cache
def _console() -> Console:
    """One that knows nothing of the screen, the environment or a notebook. The last column is padded too."""
    return Console(
        file=io.StringIO(), width=WIDTH + _GAP, height=25, force_jupyter=False, legacy_windows=False, _environ={}
    )


def _text(text: str) -> Text:
    return Text(harmless(text).replace("\n", " "))


def _wrap(text: str, bullet: str = "") -> list[str]:
    lines = _text(text).wrap(_console(), WIDTH - len(bullet))
    return [((" " * len(bullet) if index else bullet) + line.plain).rstrip() for index, line in enumerate(lines)]


def _table(cells: Cells) -> list[str]:
    lines = _wrap(cells.title) if cells.title else []
    widths = _widths(cells)
    for count, panel in enumerate(_panels(widths)):
        if count:
            lines.append("")
        laid_out = table.Table(box=None, padding=(0, _GAP, 0, 0))
        for index in panel:
            justify: Literal["left", "right"] = "right" if cells.numeric[index] else "left"
            laid_out.add_column(_text(cells.headings[index]), justify=justify, width=widths[index], overflow="fold")
        for row in (["-" * width for width in widths], *cells.rows):
            laid_out.add_row(*(_text(row[index]) for index in panel))
        lines += ["".join(piece.text for piece in line).rstrip() for line in _console().render_lines(laid_out)]
    return lines + (_wrap(cells.note) if cells.note else [])


def _widths(cells: Cells) -> list[int]:
    """To fit the screen, wrap the headings and then the longest text. Numbers are never cut."""

    def widest(texts: list[str]) -> int:
        return max((cell_len(harmless(text)) for text in texts), default=1) or 1

    def excess() -> int:
        return sum(widths) + _GAP * (len(widths) - 1) - WIDTH

    bodies = [widest([row[index] for row in cells.rows]) for index in range(len(cells.headings))]
    widths = [max(body, widest([heading])) for body, heading in zip(bodies, cells.headings, strict=True)]
    snug = [max(body, widest(heading.split())) for body, heading in zip(bodies, cells.headings, strict=True)]
    tight = [
        width if numeric else min(width, _NARROWEST_TEXT) for width, numeric in zip(snug, cells.numeric, strict=True)
    ]
    if sum(tight) + _GAP * (len(tight) - 1) > WIDTH:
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
        if sum(widths[shown] + _GAP for shown in panels[-1]) + widths[index] > WIDTH:
            panels.append([0])
        panels[-1].append(index)
    return panels
