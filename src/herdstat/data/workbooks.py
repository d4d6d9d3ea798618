"""A sheet of an xlsx, xls or ods workbook as a grid."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

from herdstat.data.column import MAX_BYTES, MAX_SHEET_CELLS, require_within
from herdstat.data.layout import HEAD_ROWS, Grid, find_header
from herdstat.data.spelling import MISSING, as_text, matching, quoted, some
from herdstat.errors import DataError, did_you_mean

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f(?:\s[^>]*)?(?:/>|>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_UNCALCULATED = (
    "the cell holds a formula that was never calculated. Open the workbook in a spreadsheet program, let it "
    "recalculate, and save it."
)
_MERGED = (
    "the cell is merged with the one on its left, so it has no value of its own. Unmerge them, and give each its value."
)

Cell = tuple[int, int]
"""A row and a column, counting from 0."""


def read_workbook(content: bytes, source: str, wanted: Sequence[str], sheet: str | int | None) -> Grid:
    archive = zipfile.ZipFile(io.BytesIO(content)) if zipfile.is_zipfile(io.BytesIO(content)) else None
    if archive:
        _require_modest(archive, source)
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    parts = archive.namelist() if archive else []
    is_ods = "content.xml" in parts
    load = partial(book.get_sheet_by_name, load_merged_cells=not is_ods)

    def grid_of(name: str, name_the_sheet: bool) -> Grid:
        loaded = load(name)
        if archive and is_ods:
            merged, uncalculated = _ods_oddities(archive.read("content.xml"), name)
        else:
            merged = _merged_ranges(loaded)
            uncalculated = _xlsx_uncalculated(archive, name) if archive and "xl/workbook.xml" in parts else []
        return _grid(loaded, f"{source} (sheet {quoted(name)})" if name_the_sheet else source, merged, uncalculated)

    sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    if sheet is not None:
        return grid_of(_named([about.name for about in sheets], sheet, source), True)
    visible = [about.name for about in sheets if about.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise DataError(f"There is no table in {source}: it has no visible sheet.")
    if len(visible) == 1:
        return grid_of(visible[0], False)
    scores = {name: _score(load(name), wanted) for name in visible}
    chosen, *rivals = (name for name in visible if scores[name] == max(scores.values()))
    note = f"Sheet {quoted(chosen)} was read."
    if rivals:
        note += f" The same columns are also in {some(rivals)}, which you can choose with sheet."
    grid = grid_of(chosen, True)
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


def _merged_ranges(sheet: CalamineSheet) -> list[tuple[Cell, Cell]]:
    try:
        return sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        return []


def _xlsx_uncalculated(archive: zipfile.ZipFile, name: str) -> list[Cell]:
    """Programs that write formulas leave out their values, or write 0 and ask for a calculation on opening."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    sheet = next(sheet for sheet in book.iterfind("{*}sheets/{*}sheet") if sheet.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.get("Target", "") for each in links if each.get("Id") == link)
    cells = archive.read(f"xl/{target.lstrip('/').removeprefix('xl/')}")
    values: dict[Cell, bytes] = {}
    for attributes, value in _FORMULA_CELL.findall(cells) if b"f>" in cells else ():
        if place := re.search(rb'\br="([A-Z]+)(\d+)"', attributes):
            is_empty_text = not value and b't="str"' in attributes
            values[int(place[2]) - 1, _column_number(place[1]) - 1] = b" " if is_empty_text else value
    is_pending = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    calculated = {column for (_, column), value in values.items() if value not in (b"", b"0")}
    return [cell for cell, value in values.items() if not value or (is_pending and cell[1] not in calculated)]


def _ods_oddities(content: bytes, name: str) -> tuple[list[tuple[Cell, Cell]], list[Cell]]:
    """The merged ranges and the formulas without a value, neither of which calamine reports."""
    merged: list[tuple[Cell, Cell]] = []
    uncalculated: list[Cell] = []
    if b"-spanned=" not in content and b":formula=" not in content:
        return merged, uncalculated

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{what}", 1))

    sheets = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    top = 0
    for row in next(each for each in sheets if each.get(f"{_ODS_TABLE}name") == name).iter(f"{_ODS_TABLE}table-row"):
        left = 0
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if height * width > 1:
                merged.append(((top, left), (top + height - 1, left + width - 1)))
            if (
                f"{_ODS_TABLE}formula" in cell.attrib
                and not len(cell)
                and not any("value" in key for key in cell.attrib)
            ):
                uncalculated.append((top, left))
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")
    return merged, uncalculated


def _grid(sheet: CalamineSheet, source: str, merged: list[tuple[Cell, Cell]], uncalculated: list[Cell]) -> Grid:
    cells = np.array(sheet.to_python(skip_empty_area=False), dtype=object, ndmin=2)
    notes: tuple[str, ...] = ()
    flaws: dict[int, dict[int, str]] = defaultdict(dict)
    for row, column in uncalculated:
        flaws[column][row] = _UNCALCULATED
    for (top, left), (bottom, right) in merged:
        if top >= len(cells) or left >= cells.shape[1] or as_text(cells[top, left]).strip() in MISSING:
            continue
        rows = range(top, min(bottom + 1, len(cells)))
        if len(rows) > 1:  # a herd's name merged down beside its animals belongs to each of them
            cells[rows, left] = cells[top, left]
            notes = ("Cells merged over several rows gave their value to each of those rows.",)
        # Across columns it may be the value of each, their total, or a remark.
        for column in range(left + 1, min(right + 1, cells.shape[1])):
            flaws[column].update(dict.fromkeys(rows, _MERGED))
    stored = list(cells.T)
    columns = [pa.chunked_array([list(map(as_text, column))], pa.string()) for column in stored]
    return Grid(source, columns, lambda row: f"row {row + 1}", stored, notes=notes, points_may_group=True, flaws=flaws)
