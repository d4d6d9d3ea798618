import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from herdstat.data import read_table
from herdstat.errors import DataError


def test_identifiers_stay_as_typed_in_numeric_order(column_x):
    herds = column_x("10", "7", "007", "", "1.10", "1.1").labels("x")
    assert list(herds.levels) == ["1.1", "1.10", "007", "7", "10"]
    assert herds.codes.tolist() == [4, 3, 2, -1, 1, 0]


def test_a_herd_has_one_label_from_every_source(column_x, tmp_path):
    pd.DataFrame({"x": [10, None, 3], "y": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    sources = [
        pd.DataFrame({"x": [10, np.nan, 3]}),
        pd.DataFrame({"x": pd.array([10, None, 3], "Int64")}),
        pd.DataFrame({"x": ["10", None, 3]}),
        pl.DataFrame({"x": [10, None, 3]}),
        pl.DataFrame({"x": ["10", None, "3"]}, schema={"x": pl.Categorical}).lazy(),
        tmp_path / "a.xlsx",
        column_x("10", "NA", "3"),
        column_x("10.0", "", "3.0"),
    ]
    for source in sources:
        herds = read_table(source, ["x"]).labels("x")
        assert (list(herds.levels), herds.codes.tolist()) == (["3", "10"], [1, -1, 0])


def test_long_tag_numbers_keep_their_digits_beside_a_gap(tmp_path):
    frame = pl.DataFrame({"tag": [2**60 + 1, None, 2**60 + 2]})
    frame.write_parquet(tmp_path / "tags.parquet")
    for source in (frame, tmp_path / "tags.parquet"):
        assert list(read_table(source, ["tag"]).labels("tag").levels) == [str(2**60 + 1), str(2**60 + 2)]


def test_a_categorical_keeps_its_order_without_unused_levels():
    order = ["low", "unused", "high"]
    for frame in (
        pd.DataFrame({"x": pd.Categorical(["high", "low"], order)}),
        pl.DataFrame({"x": ["high", "low"]}, schema={"x": pl.Enum(order)}),
    ):
        levels = read_table(frame, ["x"]).predictor("x")
        assert (list(levels.levels), list(levels.texts())) == (["low", "high"], ["high", "low"])


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("a1", "'a1' differs only in letter case from 'A1' in line 2"),
        ("A1 Total", "looks like a row of totals"),
        ("8.26E+11", "last digits"),
    ],
)
def test_doubtful_identifiers_are_refused(column_x, cell, problem):
    with pytest.raises(DataError, match=f"line 3: .*{problem}"):
        column_x("A1", cell, "B2").labels("x")


def test_invisible_differences_do_not_split_a_herd(column_x):
    assert list(column_x("Höfe 1", "Ho\u0308fe\u00a01 ", "Höfe  1\u200b").labels("x").levels) == ["Höfe 1"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["jersey", "Jersey", "Jersey", "Jersey.", "angus"], ["angus", "Jersey"]),
        (["yes", "Y", "yes", "no", "no", "N"], ["no", "yes"]),
        (["TRUE", "FALSE"], ["False", "True"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["None", "ivermectin", "NA"], ["ivermectin", "None"]),
        (["-", "+", "++"], ["+", "++", "-"]),
        (["A", "B", "B", "1"], ["1", "A", "B"]),
    ],
)
def test_levels_of_a_factor(column_x, cells, expected):
    assert list(column_x(*cells).predictor("x").levels) == expected
    assert list(column_x(*reversed(cells)).factor("x").levels) == expected


def test_dates_as_a_factor_are_written_alike_and_in_order(column_x):
    assert column_x("01/04/2021", "25/03/2021").factor("x").levels == ["2021-03-25", "2021-04-01"]


def test_merged_spellings_are_noted(column_x):
    table = column_x("Jersey", "jersey", "Jersey", "Angus")
    assert list(table.predictor("x").texts()) == ["Jersey", "Jersey", "Jersey", "Angus"]
    assert table.notes == ("In column 'x', 'jersey' was read as 'Jersey'.",)


@pytest.mark.parametrize(
    ("cells", "event", "expected", "label"),
    [
        (["0", "1", ""], None, [0, 1, np.nan], "1"),
        (["0.0", "1.0"], None, [0, 1], "1"),
        (["N", "Y", "yes", "No"], None, [0, 1, 1, 0], "Y"),
        (["Positive", "neg"], None, [1, 0], "Positive"),
        (["+", "-"], None, [1, 0], "+"),
        (["no", "no"], None, [0, 0], "yes"),
        (["yes", "no"], "no", [0, 1], "no"),
        (["1", "0"], False, [0, 1], "0"),
        (["sick", "Healthy", "healthy"], "Sick", [1, 0, 0], "sick"),
        (["1", "2"], 2, [0, 1], "2"),
    ],
)
def test_events(column_x, cells, event, expected, label):
    values, found = column_x(*cells).events("x", event)
    assert_array_equal(values, expected)
    assert found == label


def test_true_is_the_event_and_booleans_are_a_factor():
    table = read_table(pd.DataFrame({"x": [False, True]}), ["x"])
    values, label = table.events("x")
    assert (values.tolist(), label) == ([0, 1], "True")
    assert list(table.predictor("x").levels) == ["False", "True"]


@pytest.mark.parametrize(
    ("cells", "event", "problem"),
    [
        (["sick", "healthy"], None, "Say which is the event"),
        (["1", "2"], None, "Say which is the event"),
        (["sick", "healthy"], "sik", "Did you mean 'sick'"),
        (["yes", "yse", "yes", "no", "no"], None, "line 3: 'yse' is a third value"),
    ],
)
def test_an_unclear_event_is_refused(column_x, cells, event, problem):
    with pytest.raises(DataError, match=problem):
        column_x(*cells).events("x", event)
