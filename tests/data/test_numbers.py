import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from herdstat.data import read_table
from herdstat.errors import DataError

nan = np.nan


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["1", "2.5", "-3e2", "+4"], [1, 2.5, -300, 4], None),
        (["1.234", "5"], [1.234, 5], None),
        (["1", "", "NA", "n/a", ".", "#DIV/0!"], [1, nan, nan, nan, nan, nan], "read as missing"),
        (["12,5", "1,234"], [12.5, 1.234], "decimal mark"),
        (["0,125", "1,234"], [0.125, 1.234], "decimal mark"),
        (["1,234", "2.5"], [1234, 2.5], "thousands"),
        (["1,234", "1,234,567"], [1234, 1234567], "thousands"),
        (["1.234,5", "2.000"], [1234.5, 2000], "thousands"),
        (["1\u00a0234,5", "1\u202f000"], [1234.5, 1000], "thousands"),
        (["1'234.5", "12"], [1234.5, 12], "thousands"),
        (["1,00,000", "5"], [100000, 5], "thousands"),
        ([" 7 ", "１２", "−3"], [7, 12, -3], "spaces"),
        (["12%", "7.5 %"], [12, 7.5], "percent"),
    ],
)
def test_numbers_as_people_write_them(column_x, cells, expected, note):
    table = column_x(*cells)
    assert_array_equal(table.numbers("x"), expected)
    assert_array_equal(table.predictor("x"), expected)
    assert table.kind("x") == "number"
    assert any(note in sentence for sentence in table.notes) if note else not table.notes


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("<50", "'<50' is a limit"),
        ("TNTC", "'TNTC' is a limit"),
        ("1O", "'1O' is not a number"),
        ("10³", "'10³' is not a number"),
        ("12%", "'12%' is not a number"),
        ("1_000", "'1_000' is not a number"),
        ("0x1F", "'0x1F' is not a number"),
        ("58,62,61", "'58,62,61' is not a number"),
        ("none", "'none' is not a number"),
        ("1,234", "'1,234' is ambiguous"),
        ("inf", ".*infinite"),
        ("1e999", ".*infinite"),
    ],
)
@pytest.mark.parametrize("role", ["numbers", "predictor"])
@pytest.mark.parametrize("above", [1, 9])
def test_a_bad_cell_is_named_and_never_makes_a_factor(column_x, cell, problem, role, above):
    table = column_x(*["3"] * above, cell, "5")
    with pytest.raises(DataError, match=f"herds.csv, column 'x', line {above + 2}: {problem}"):
        getattr(table, role)("x")


def test_two_decimal_marks_are_both_shown(column_x):
    with pytest.raises(DataError, match=r"line 4: '2,5' has another decimal mark than '1\.5' in line 2"):
        column_x("1.5", "7", "2,5").numbers("x")


def test_a_point_may_separate_thousands_between_semicolons(column_x):
    with pytest.raises(DataError, match=r"line 3: '1\.200' is ambiguous"):
        column_x("50", "1.200", separator=";").numbers("x")
    assert_array_equal(column_x("0.250", "1.200", separator=";").numbers("x"), [0.25, 1.2])


@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "Float64", "int64[pyarrow]", "object", "category"])
def test_every_numeric_dtype(dtype):
    frame = pd.DataFrame({"x": pd.Series([3, None, 5], dtype=dtype)})
    assert_array_equal(read_table(frame, ["x"]).numbers("x"), [3, nan, 5])


def test_a_frame_is_not_shared_and_its_rows_are_named_by_label():
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [1.0, np.inf]}, index=["cow a", "cow b"])
    table = read_table(frame, ["x", "y"])
    table.numbers("x")[:] = 0
    assert frame["x"].tolist() == table.numbers("x").tolist() == [1, 2]
    with pytest.raises(DataError, match="the data, column 'y', row cow b"):
        table.numbers("y")
