"""A sheet of an xlsx, xls or ods workbook as a grid."""

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

from herdstat.data.column import MAX_BYTES, MAX_SHEET_CELLS, require_within
from herdstat.data.layout import HEAD_ROWS, Grid, find_header
from herdstat.data.spelling import as_text, matching, quoted, some
from herdstat.errors import DataError, did_you_mean

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def read_workbook(content: bytes, source: str, wanted: Sequence[str], sheet: str | int | None) -> Grid:
    if zipfile.is_zipfile(io.BytesIO(content)):
        _require_modest(zipfile.ZipFile(io.BytesIO(content)), source)
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    is_ods = b"opendocument" in content[:200]  # calamine cannot see its merged cells
    load = partial(book.get_sheet_by_name, load_merged_cells=not is_ods)
    sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    if sheet is not None:
        return _grid(load(_named([about.name for about in sheets], sheet, source)), source, True)
    visible = [about.name for about in sheets if about.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise DataError(f"There is no table in {source}: it has no visible sheet.")
    if len(visible) == 1:
        return _grid(load(visible[0]), source, False)
    scores = {name: _score(load(name), wanted) for name in visible}
    chosen, *rivals = (name for name in visible if scores[name] == max(scores.values()))
    note = f"Sheet {quoted(chosen)} was read."
    if rivals:
        note += f" The same columns are also in {some(rivals)}, which you can choose with sheet."
    grid = _grid(load(chosen), source, True)
    return replace(grid, notes=(note, *grid.notes))


def _require_modest(archive: zipfile.ZipFile, source: str) -> None:
    """One stray cell far out makes a small file into a vast rectangle, so measure before loading."""
    require_within(source, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes when unpacked")
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            height = width = 0
            with archive.open(name) as part:
                while cells := part.read(1 << 24):
                    found = _FILLED_CELL.findall(cells)
                    height = max([height, *map(int, {row for _, row in found})])
                    width = max([width, *map(_column_number, {letters for letters, _ in found})])
                    require_within(source, height * width, MAX_SHEET_CELLS, "cells up to its last row and column")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _named(names: list[str], sheet: str | int, source: str) -> str:
    """The sheet of that name or, failing that, of that number, counting from 1."""
    if found := matching(names, str(sheet)):
        return names[found[0]]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise DataError(
        f"There is no sheet {quoted(sheet)} in {source}.{did_you_mean(str(sheet), names)} "
        f"Give a number from 1, or one of {some(names, 20)}."
    )


def _score(sheet: CalamineSheet, wanted: Sequence[str]) -> tuple[int, bool]:
    head = [list(map(as_text, row)) for row in sheet.to_python(nrows=HEAD_ROWS)]
    return find_header(head, wanted)[1], len(head) > 1


def _merged_ranges(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    try:
        return sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        return []


def _grid(sheet: CalamineSheet, source: str, name_the_sheet: bool) -> Grid:
    cells = np.array(sheet.to_python(skip_empty_area=False), dtype=object, ndmin=2)
    notes: tuple[str, ...] = ()
    for (top, left), (bottom, right) in _merged_ranges(sheet):
        # A herd's name merged down beside its animals belongs to each of them.
        if left == right and top < min(bottom, len(cells)) and left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
            notes = ("Cells merged over several rows gave their value to each of those rows.",)
    stored = list(cells.T)
    columns = [pa.chunked_array([list(map(as_text, column))], pa.string()) for column in stored]
    source = f"{source} (sheet {quoted(sheet.name)})" if name_the_sheet else source
    return Grid(source, columns, lambda row: f"row {row + 1}", stored=stored, notes=notes, points_may_group=True)
