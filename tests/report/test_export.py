import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import herdstat as hs
from herdstat import HerdstatError
from herdstat.data import read_table
from herdstat.report.export import tables_bytes

TEXTS = ["=1+1", "{=1+1}", "@A1", "-A1", "http://example.invalid", "007", "-3", "+", "Höfe"]


def table_bytes(frame, suffix):
    return tables_bytes({"table": frame}, suffix)


def test_a_workbook_gets_every_table_in_full_and_a_csv_the_first(tmp_path):
    fit = hs.fit("eggs ~ age + (1|village)", hs.example("eggs"), "negbin")
    tables = fit.tables()
    assert {"coefficients", "ratios", "random"} <= tables.keys()
    book = openpyxl.load_workbook(io.BytesIO(tables_bytes(tables, ".xlsx")))
    assert book.sheetnames == list(tables)
    heading, *rows = book["ratios"].values
    assert [row[heading.index("ratio")] for row in rows] == pytest.approx(fit.ratios["ratio"].tolist(), rel=1e-14)
    assert list(pd.read_csv(io.BytesIO(tables_bytes(tables, ".csv")))) == list(next(iter(tables.values())))


def test_any_name_makes_a_sheet_and_a_named_index_a_column():
    frame = pd.DataFrame({"x": [1]}, index=pd.Index(["A"], name="herd"))
    book = openpyxl.load_workbook(io.BytesIO(tables_bytes({"a/b": frame, "A:B": frame, "c" * 40: frame}, ".xlsx")))
    assert book.sheetnames == ["a b", "Sheet2", "c" * 31]
    assert list(book.active.values) == [("herd", "x"), ("A", 1)]


def test_text_stays_text_in_xlsx():
    frame = pd.DataFrame(
        {"=herd": pd.Categorical(TEXTS), "x": [0.1, np.nan, np.inf] * 3, "day": pd.Timestamp("2021-03-04")}
    )
    herds, numbers, days = openpyxl.load_workbook(io.BytesIO(table_bytes(frame, ".XLSX"))).active.columns
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in herds] == [
        (t, "s", None) for t in ["=herd", *TEXTS]
    ]
    assert [cell.value for cell in numbers[1:4]] == [0.1, None, "inf"]
    assert days[1].value == pd.Timestamp("2021-03-04")


def test_formulas_are_disarmed_in_csv():
    frame = pd.DataFrame({"=herd": TEXTS, "x": -1 / 3})
    content = table_bytes(frame, ".csv")
    back = pd.read_csv(io.BytesIO(content), dtype=str)
    assert back["'=herd"].tolist() == ["'=1+1", "{=1+1}", "'@A1", "'-A1", *TEXTS[4:]]
    assert list(map(float, back["x"])) == frame["x"].tolist()
    assert frame["=herd"].tolist() == TEXTS
    assert content.startswith(b"\xef\xbb\xbf")


def test_csv_holds_what_pandas_would_write():
    frame = pd.DataFrame(
        {
            "a, b": ['say "hi"', "two\nlines", None, "x,y"],
            "herd": pd.Categorical(["A", None, "B", "A"]),
            "x": [1e-300, np.nan, np.inf, 1 / 3],
            "cluster": pd.array([1, None, 2**60 + 1, 3], "Int64"),
            "new": pd.array([True, None, False, True], "boolean"),
        }
    )
    for columns in (frame.columns, frame.columns[1:]):  # with text that needs quotes, and without
        ours, theirs = table_bytes(frame[columns], ".csv"), frame[columns].to_csv(index=False).encode()
        assert pd.read_csv(io.BytesIO(ours), dtype=str).equals(pd.read_csv(io.BytesIO(theirs), dtype=str))


def test_a_table_too_long_for_a_sheet_is_not_cut():
    with pytest.raises(HerdstatError, match=r"\.csv file instead"):
        table_bytes(pd.DataFrame({"x": np.zeros(2**20)}), ".xlsx")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_the_reader_gets_the_same_herds_back(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(table_bytes(pd.DataFrame({"herd": TEXTS, "x": 1}), suffix))
    assert list(read_table(path, ["herd"]).labels("herd").texts()) == TEXTS
