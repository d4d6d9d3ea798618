import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from herdstat.data import read_table
from herdstat.errors import DataError

DAYS = pd.to_datetime(["2021-03-04", "2021-12-25", "1999-01-02"])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%d %B %Y"),
        *("%b %d, %Y", "%d%b%Y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_dates_in_usual_forms(column_x, form):
    table = column_x(*DAYS.strftime(form), "n/a")
    assert table.kind("x") == "date"
    assert_array_equal(table.dates("x"), np.append(DAYS.to_numpy(), np.datetime64("NaT")))


def test_numbers_and_months_as_dates(column_x):
    dates = column_x("44197", "20210304", "2021-05", "Okt 2021").dates("x")
    assert_array_equal(dates, np.array(["2021-01-01", "2021-03-04", "2021-05-01", "2021-10-01"], "datetime64[s]"))


@pytest.mark.parametrize("stored", [DAYS, DAYS.tz_localize("Pacific/Auckland"), DAYS.date, DAYS.to_period("D")])
def test_stored_dates_keep_their_day(stored):
    table = read_table(pd.DataFrame({"x": stored}), ["x"])
    assert table.kind("x") == "date"
    assert_array_equal(table.dates("x"), DAYS.to_numpy())
    assert list(table.labels("x").texts()) == ["2021-03-04", "2021-12-25", "1999-01-02"]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (["01/01/2021", "03/04/2021"], "line 3: '03/04/2021' is ambiguous"),
        (["25/03/2021", "03/26/2021"], "line 3: '03/26/2021' has the month first, but '25/03/2021' in line 2"),
        (["2021-02-28", "2021-02-30"], "line 3: '2021-02-30' is not a date"),
        (["2021-02-28", "spring"], "line 3: 'spring' is not a date"),
    ],
)
def test_unclear_dates_are_refused(column_x, cells, problem):
    with pytest.raises(DataError, match=problem):
        column_x(*cells).dates("x")


def test_numbers_are_dates_only_under_that_name():
    table = read_table(pd.DataFrame({"Visit date": [44197, 44279], "eggs": [44197, 44279], "date": [1, 2]}), [])
    assert [table.kind(name) for name in table.names] == ["date", "number", "number"]
