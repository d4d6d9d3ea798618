"""Workbooks and typed files, written by other libraries than those that read them."""

import gzip
import itertools
import re
import zipfile
from datetime import datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from herdstat.data import read_table
from herdstat.data.spelling import as_text
from herdstat.errors import DataError
from herdstat.runtime import threads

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


def as_pandas_dates(table, name):
    return [None if pd.isna(day) else str(day)[:10] for day in table.dates(name)]


@pytest.mark.parametrize(
    ("suffix", "form", "stored", "date"),
    [
        (".dta", "%tdnn/dd/CCYY", 22363, "2021-03-24"),
        (".dta", "%-td", 22363, "2021-03-24"),
        (".dta", "%dD_m_Y", 22363, "2021-03-24"),
        (".dta", "%tcDDmonCCYY_HH:MM", 22363 * 86_400_000, "2021-03-24"),
        (".dta", "%tw", 61 * 52 + 11, "2021-03-19"),
        (".dta", "%tmMon_CCYY", 61 * 12 + 2, "2021-03-01"),
        (".dta", "%tq", 61 * 4 + 1, "2021-04-01"),
        (".dta", "%th", -1, "1959-07-01"),
        (".sav", "MOYR8", 13_833_936_000, "2021-03-01"),
        (".sav", "QYR6", 13_828_838_400, "2021-01-01"),
        (".sav", "ADATE8", 13_835_923_200, "2021-03-24"),
        (".sav", "DATETIME22.2", 13_835_923_260, "2021-03-24"),
        (".xpt", "MONYY7.", 22363, "2021-03-24"),
        (".xpt", "DDMMYYS10.", 22363, "2021-03-24"),
        (".xpt", "DATETIME16.", 22363 * 86_400, "2021-03-24"),
    ],
)
def test_dates_are_known_by_the_start_of_their_format(tmp_path, suffix, form, stored, date):
    pyreadstat = pytest.importorskip("pyreadstat")
    write = {".dta": pyreadstat.write_dta, ".sav": pyreadstat.write_sav, ".xpt": pyreadstat.write_xport}[suffix]
    frame = pd.DataFrame({"visit": [stored, None], "n": [stored, 1]}, dtype=float)
    write(frame, tmp_path / f"a{suffix}", variable_format={"visit": form})
    table = read_table(tmp_path / f"a{suffix}", ["visit", "n"])
    assert as_pandas_dates(table, "visit") == [date, None]
    assert table.numbers("n").tolist() == [stored, 1]


@pytest.mark.parametrize("kind", ["dta", "parquet", "float32", "Float32", "float32[pyarrow]", "category"])
def test_short_floats_are_the_decimals_that_were_typed(tmp_path, kind):
    doses = [0.2, 0.05, 9.999991, 123456.7, 16777216, 0.33333334]
    data = pd.DataFrame({"dose": doses}, dtype="float32")
    if kind in ("dta", "parquet"):
        (data.to_stata if kind == "dta" else data.to_parquet)(tmp_path / f"a.{kind}")
    table = read_table(tmp_path / f"a.{kind}" if kind in ("dta", "parquet") else data.astype(kind), ["dose"])
    assert table.numbers("dose").tolist() == doses
    assert table.factor("dose").texts().tolist() == list(map(str, doses))


@pytest.mark.parametrize(("kind", "first"), [(pa.uint64(), 2**63 + 1), (pa.int64(), 2**62 + 1)])
def test_long_ids_with_a_gap_stay_apart(tmp_path, kind, first):
    pyarrow.parquet.write_table(pa.table({"tag": pa.array([first, None, first + 1], kind)}), tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet", ["tag"]).labels("tag").texts().tolist() == [
        str(first), None, str(first + 1),
    ]  # fmt: skip


def test_categories_keep_their_order_through_parquet_only_if_someone_chose_it(tmp_path):
    pl, cells, order = pytest.importorskip("polars"), ["mid", "low", None, "hög;1"], ["low", "mid", "none", "hög;1"]
    frame = pl.DataFrame([pl.Series("seen", cells, pl.Categorical), pl.Series("chosen", cells, pl.Enum(order))])
    frame.write_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"chosen": pd.Categorical(cells, order)}).to_parquet(tmp_path / "b.parquet")
    for data in (frame, tmp_path / "a.parquet"):
        assert read_table(data, ["seen"]).predictor("seen").levels == ["hög;1", "low", "mid"]
    for data in (frame, tmp_path / "a.parquet", tmp_path / "b.parquet"):
        factor = read_table(data, ["chosen"]).predictor("chosen")
        assert (factor.levels, factor.texts().tolist()) == (["low", "mid", "hög;1"], cells)


def test_a_sheets_durations_and_times_are_days(tmp_path):
    rows = [["spent", "at"], [timedelta(hours=36), time(6)], [timedelta(hours=3), time(18)], [0, time(12)]]
    table = read_table(workbook(tmp_path / "a.xlsx", data=rows), ["spent", "at"])
    assert table.predictor("spent").tolist() == [1.5, 0.125, 0]
    assert table.predictor("at").tolist() == [0.25, 0.75, 0.5]
    assert "read as numbers of days" in table.notes[0]


def test_a_cell_merged_over_rows_and_columns_fills_its_own_column_only(tmp_path):
    rows = [["Survey"], ["herd", "pen", "eggs", "worms"], ["A", None, 1, 5], [None, None, "NA"], ["B", 1, 3, 6]]
    table = read_table(workbook(tmp_path / "a.xlsx", ["A1:D1", "A3:B4", "C4:D4"], data=rows), ["herd", "pen", "worms"])
    assert table.labels("herd").texts().tolist() == ["A", "A", "B"]
    assert table.numbers("worms")[[0, 2]].tolist() == [5, 6]
    with pytest.raises(DataError, match="column 'pen', row 3: the cell is merged"):
        table.labels("pen")


def test_merged_cells_and_empty_formulas_in_ods(tmp_path):
    write_ods(tmp_path / "clean.ods")
    with zipfile.ZipFile(tmp_path / "clean.ods") as clean, zipfile.ZipFile(tmp_path / "a.ods", "w") as odd:
        for name in clean.namelist():
            text = clean.read(name).decode().replace("><text:p>007", ' table:number-rows-spanned="2"><text:p>007')
            text = re.sub("<table:table-cell [^>]*><text:p>7<.*?-cell>", "<table:covered-table-cell/>", text)
            odd.writestr(
                name, re.sub('office:value-type="float" office:value="2.5">.*?-cell>', 'table:formula="of:=1"/>', text)
            )
    table = read_table(tmp_path / "a.ods", ["herd", "weight"])
    assert table.labels("herd").texts().tolist() == ["007", "007", "B"]
    with pytest.raises(DataError, match="row 4: the cell holds a formula that was never calculated"):
        table.numbers("weight")


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formulas_that_were_never_calculated_are_refused(tmp_path, engine):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine=engine) as book:
        pd.DataFrame({"about": ["=1"]}).to_excel(book, sheet_name="About")
        pd.DataFrame({"eggs": [1, 2], "epg": [50, "=A3*50"]}).to_excel(book, sheet_name="Counts", index=False)
    table = read_table(tmp_path / "a.xlsx", ["eggs", "epg"])
    assert table.numbers("eggs").tolist() == [1, 2]
    with pytest.raises(DataError, match="column 'epg', row 3: the cell holds a formula that was never calculated"):
        table.numbers("epg")


def test_formulas_with_their_values_are_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["eggs", 0, 2])
        sheet.write(0, 1, "epg")
        for row, value in ((1, 0), (2, 100)):
            sheet.write_formula(row, 1, f"=A{row + 1}*50", value=value)
    assert read_table(tmp_path / "a.xlsx", ["epg"]).numbers("epg").tolist() == [0, 100]


@pytest.mark.parametrize("jobs", [1, 2])
def test_long_columns_are_read_within_jobs_and_coded_as_pandas_does(tmp_path, monkeypatch, jobs):
    rng = np.random.default_rng(0)
    herds = np.array([None, *(f"H{number}" for number in range(300)), "".join(["H", "7"])], object)
    frame = pd.DataFrame({"herd": pd.Series(rng.choice(herds, 250_000), dtype=object)})
    frame["pen"], frame["tag"] = rng.integers(-5, 90, len(frame)), 1.0 * rng.integers(5000, 9000, len(frame))
    frame.to_csv(tmp_path / "a.csv", index=False)
    pools, pool = [], threads._pool
    monkeypatch.setattr(threads, "_pool", lambda *key: pools.append(key) or pool(*key))
    with threads.within_jobs(jobs):
        for data, name in itertools.product((frame, tmp_path / "a.csv"), frame):
            codes, levels = pd.factorize(frame[name], sort=True)
            factor = read_table(data, [name]).labels(name)
            assert (factor.codes == codes).all() and factor.levels == list(map(as_text, levels))
    assert {size for size, _ in pools} == {jobs} - {1}
