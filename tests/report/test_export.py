import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from herdstat import HerdstatError
from herdstat.data import read_table
from herdstat.report.export import table_bytes

TEXTS = ["=1+1", "{=1+1}", "@A1", "-A1", "http://example.invalid", "007", "-3", "+", "Höfe"]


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
    with pytest.raises(HerdstatError, match=r"\.csv instead"):
        table_bytes(pd.DataFrame({"x": np.zeros(2**20)}), ".xlsx")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_the_reader_gets_the_same_herds_back(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(table_bytes(pd.DataFrame({"herd": TEXTS, "x": 1}), suffix))
    assert list(read_table(path, ["herd"]).labels("herd").texts()) == TEXTS
