"""Setting columns, and the words for columns and terms."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import herdstat as hs
from herdstat.data import read_table
from herdstat.formula.matrix import build_matrix, describe_matrix
from herdstat.formula.parse import parse
from herdstat.formula.variables import Coding, read_variables

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "age": RNG.uniform(1, 9, 60),
        "year": RNG.choice([2012, 2013, 2014], 60),
        "arm": RNG.choice(["CWT", "SBT"], 60),
        "breed": RNG.choice(["zebu", "boran", "ankole"], 60),
        "date": pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 4, 60) * 30, "D"),
        "herd": RNG.choice(list("abcd"), 60),
    }
)
FORMULA = parse(
    '~ arm * C(year, ref="2013") + ns(age, 3) + cut(age, 3):arm + I(breed == "zebu") + I(year - mean(year)):age'
    " + scale(date) + C(date) + interaction(breed, arm) + offset(log(age)) + (1 + age + arm|herd)",
    with_outcome=False,
)


def read(formula, data=DATA, coding=None):
    return read_variables(read_table(data, formula.columns), [formula], {}, coding)


def everything(variables):
    matrices = [build_matrix(terms, variables).values for terms in (FORMULA.fixed, FORMULA.random[0].effects)]
    return np.vstack([*matrices, variables.evaluate_numbers(FORMULA.offsets[0])])


@pytest.mark.parametrize(
    "values",
    [
        {"age": 3},
        {"year": 2014},
        {"year": "2012", "arm": "SBT"},
        {"breed": "zebu"},
        {"date": "2021-01-31"},
        {"date": pd.Timestamp("2021-03-02")},
        {"date": np.datetime64("2021-03-02")},
        {name: DATA[name].to_numpy()[::-1] for name in ("age", "year", "arm", "date")},
    ],
)
def test_setting_columns_is_reading_a_changed_table_with_the_fitted_coding(values):
    fitted = read(FORMULA)
    before = everything(fitted)
    expected = everything(read(FORMULA, DATA.assign(**values), fitted.coding))
    np.testing.assert_allclose(everything(fitted.with_values(values)), expected)
    np.testing.assert_allclose(everything(read(FORMULA).with_values(values)), expected)
    np.testing.assert_array_equal(everything(fitted), before)
    assert not np.allclose(expected, before)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"arm": "SBX"}, "Cannot set 'arm' as asked: the level 'SBX' was not seen in fitting. Did you mean 'SBT'"),
        ({"breed": "jersey"}, "the level 'jersey' was not seen"),
        ({"year": 2020}, "the level '2020' was not seen"),
        ({"age": "old"}, "it needs a number"),
        ({"age": 50}, "Cannot set 'age' as asked: cut.* has no class"),
        ({"age": [1, 2]}, "one for each of the 60 rows"),
        ({"date": "spring"}, "it needs a date"),
        ({"arm": None}, "missing value"),
        ({"aeg": 1}, "does not use a column 'aeg'. Did you mean 'age'"),
    ],
)
def test_a_value_that_cannot_be_set_is_named(values, message):
    with pytest.raises(hs.HerdstatError, match=message):
        everything(read(FORMULA).with_values(values))


def test_a_column_comes_as_the_model_has_it():
    variables = read(FORMULA)
    assert variables.column("year").levels == ["2013", "2012", "2014"]
    assert variables.column("breed").texts().tolist() == DATA["breed"].tolist()
    assert variables.column("age").tolist() == DATA["age"].tolist()
    assert (variables.as_given("date", variables.numbers["date"]) == DATA["date"]).all()
    assert variables.with_values({"herd": "e"}).column("herd").levels == list("abcde")


def test_taken_rows_can_keep_all_levels():
    variables, rows = read(FORMULA), np.flatnonzero((DATA["herd"] == "b") & (DATA["arm"] == "SBT"))
    whole, taken = everything(variables), variables.take(rows, keep_levels=True)
    np.testing.assert_allclose(everything(taken), whole[:, rows])
    assert taken.groups["herd"].levels == list("abcd")
    assert variables.take(rows).groups["herd"].levels == ["b"]


@pytest.mark.parametrize(
    ("text", "term", "label"),
    [
        ("1", "Intercept", "Intercept"),
        ("C(year)", "year", "year 2014 against 2012"),
        ("0 + arm", "arm", "arm SBT"),
        ("arm * C(year)", "arm × year", "arm SBT against CWT × year 2014 against 2012"),
        ("arm / age", "arm × age", "age, in arm SBT"),
        ("age", "age", "age"),
        ("date", "date", "date, per day"),
        ("scale(date)", "date", "date, per SD"),
        ("scale(age, scale=F)", "age", "age"),
        ("log(age)", "log(age)", "log(age)"),
        ("I(age^2)", "age^2", "age^2"),
        ("ns(age, 3)", "age (spline)", "age (spline 3 of 3)"),
        ("bs(log(age), df=4)", "log(age) (spline)", "log(age) (spline 4 of 4)"),
        ("poly(age, 2)", "age (polynomial)", "age (quadratic)"),
        ("poly(as.numeric(breed), 2)", "breed (polynomial)", "breed (quadratic)"),
        ("cut(age, c(0, 5, 10))", "age (classes)", "age (5,10] against (0,5]"),
        ('I(breed=="zebu")', "breed = zebu", "breed = zebu, yes against no"),
    ],
)
def test_labels_need_only_the_formula_and_its_saved_coding(text, term, label):
    formula = parse(f"~ {text}", with_outcome=False)
    variables = read(formula)
    built = build_matrix(formula.fixed, variables)
    described = describe_matrix(formula.fixed, Coding(**json.loads(json.dumps(asdict(variables.coding)))))
    assert (built.terms[-1].label, built.labels[-1]) == (term, label)
    assert (described.names, described.terms, described.labels) == (built.names, built.terms, built.labels)


def test_a_term_knows_its_variables_and_columns():
    formula = parse("~ arm * C(year)", with_outcome=False)
    matrix = build_matrix(formula.fixed, read(formula))
    assert [term.text for term in matrix.terms] == ["(Intercept)", "arm", *["C(year)"] * 2, *["arm:C(year)"] * 2]
    assert (matrix.terms[-1].variables, matrix.terms[-1].columns) == ({"arm", "C(year)"}, {"arm", "year"})
    assert matrix.select([0, 2]).labels == ("Intercept", "year 2013 against 2012")
