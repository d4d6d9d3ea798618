"""Workbooks and typed files, written by other libraries than those that read them."""

import gzip
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from herdstat.data import read_table
from herdstat.errors import DataError

FRAME = pd.DataFrame({"herd": ["007", "7", "B"], "weight": [1.234, 5.0, 2.5]})


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def write_ods(path):
    def cell(value):
        kind = (
            'office:value-type="string"'
            if isinstance(value, str)
            else f'office:value-type="float" office:value="{value}"'
        )
        return f"<table:table-cell {kind}><text:p>{value}</text:p></table:table-cell>"

    rows = "".join(
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in [FRAME.columns, *FRAME.values]
    )
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="A">{rows}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )


WRITERS = {
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "a.ods": write_ods,
    "a.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_index("herd").to_parquet,
    "a.DTA": FRAME.to_stata,
    "a.sav": lambda path: pytest.importorskip("pyreadstat").write_sav(FRAME, path),
    "a.xpt": lambda path: pytest.importorskip("pyreadstat").write_xport(FRAME, path),
    "text.xls": lambda path: FRAME.to_csv(path, sep="\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = read_table(tmp_path / name, ["herd", "weight"])
    assert list(table.labels("herd").texts()) == ["007", "7", "B"]
    assert table.numbers("weight").tolist() == [1.234, 5, 2.5]


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "text.xls"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match=name):
        read_table(path, ["herd", "weight"])


def test_value_labels_keep_the_order_of_their_codes(tmp_path):
    frame = pd.DataFrame({"dose": [2, 1], "eggs": [0, 50]})
    frame.to_stata(tmp_path / "a.dta", value_labels={"dose": {1: "low", 2: "high"}, "eggs": {0: "none"}})
    table = read_table(tmp_path / "a.dta", ["dose", "eggs"])
    assert list(table.predictor("dose").levels) == ["low", "high"]
    assert table.predictor("eggs").tolist() == [0, 50]


def test_an_untidy_sheet(tmp_path):
    rows = [
        ["Survey"],
        ["herd", "visit", "weight"],
        [],
        ["A", datetime(2021, 3, 4), 1.234],
        [None, "25/03/2021", "2,5"],
        [],
        [3, datetime(2021, 4, 1), "n/a"],
        ["Total", None, 3.734],
    ]
    path = workbook(tmp_path / "a.xlsx", merged=["A2:A3", "B2:B3", "C2:C3", "A4:A5"], data=rows)
    table = read_table(path, ["herd", "visit", "weight"])
    assert list(table.labels("herd").texts()) == ["A", "A", "3"]
    assert table.numbers("weight")[:2].tolist() == [1.234, 2.5]
    assert pd.DatetimeIndex(table.dates("visit")).day.tolist() == [4, 25, 1]
    assert str(table.error("weight", 2, "no good")) == "In a.xlsx, column 'weight', row 7: no good."


def test_choosing_a_sheet(tmp_path, saved):
    path = workbook(tmp_path / "a.xlsx", About=[["Read me"]], Empty=[], Spring=[["x"], [1]], Autumn=[["x"], [2]])
    table = read_table(path, ["x"])
    assert table.numbers("x") == [1]
    assert "'Spring' was read" in table.notes[0] and "'Autumn'" in table.notes[0]
    assert read_table(path, ["x"], sheet="autumn").numbers("x") == read_table(path, ["x"], sheet=4).numbers("x") == [2]
    for source, sheet, problem in [
        (path, "Autum", "Did you mean 'Autumn'"),
        (path, "Empty", "empty"),
        (saved("x\n1"), 1, "not a workbook"),
    ]:
        with pytest.raises(DataError, match=problem):
            read_table(source, ["x"], sheet=sheet)


def test_a_stray_cell_far_out_is_refused_before_loading(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="too large"):
        read_table(tmp_path / "a.xlsx", ["x"])


def test_limits_hold_for_packed_and_wide_files(tmp_path, saved, monkeypatch):
    with pytest.raises(DataError, match="20,000 columns"):
        read_table(saved("x" + ",y" * 20_000 + "\n" + "1" + ",2" * 20_000), ["x"])
    path = workbook(tmp_path / "a.xlsx", data=[["x"]] + [[1]] * 2000)
    for module in ("reading", "workbooks"):
        monkeypatch.setattr(f"herdstat.data.{module}.MAX_BYTES", 30_000)
    for source in (path, saved(gzip.compress(b"x\n" + b"1\n" * 20_000))):
        with pytest.raises(DataError, match="30,000 bytes when unpacked"):
            read_table(source, ["x"])


def test_only_text_in_a_sheet_can_be_ambiguous(tmp_path):
    table = read_table(workbook(tmp_path / "a.xlsx", data=[["x", "y"], [1.234, "1.234"], [5, 5]]), ["x", "y"])
    assert table.numbers("x").tolist() == [1.234, 5]
    with pytest.raises(DataError, match=r"row 2: '1\.234' is ambiguous"):
        table.numbers("y")
