"""Formulas as people write them in R. The expected columns are those of R 4's model.matrix."""

import numpy as np
import pandas as pd
import pytest

import herdstat as hs
from herdstat.data import read_table
from herdstat.formula.matrix import build_matrix, describe_matrix
from herdstat.formula.parse import from_version_1, parse
from herdstat.formula.variables import read_variables

COWS = pd.DataFrame(
    {
        "y": [2, 3, 5, 4, 8, 9, 14, 17],
        "x": [0.5, 1.0, 2.0, 2.5, 3.0, 4.5, 6.0, 8.5],
        "z": [3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0],
        "T": [30.0, 31, 29, 35, 28, 27, 33, 32],
        "a": list("pqpqpqpq"),
        "breed": ["zebu", "zebu", "boran", "boran", "ankole", "ankole", "zebu", "boran"],
        "treated": [True, False, False, True, True, False, True, False],
        "year": [95, 95, 96, 96, 97, 97, 97, 95],
        "date": pd.date_range("2021-01-01", periods=8, freq="30D"),
    }
)
X, Z, DAYS = COWS["x"].to_numpy(), COWS["z"].to_numpy(), 18628 + 30.0 * np.arange(8)


def read(text, data=COWS, coding=None):
    formula = parse(f"~ {text}", with_outcome=False)
    return formula, read_variables(read_table(data, formula.columns), [formula], {}, coding)


def matrix(text, data=COWS, coding=None):
    formula, variables = read(text, data, coding)
    return build_matrix(formula.fixed, variables)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("(x + z - 1)^2", "x z x:z"),
        ("(0 + a) * x", "a[p] a[q] x a[q]:x"),
        ("x + -1", "x"),
        ("-1 + x", "x"),
        ("x - 0", "(Intercept) x"),
        ("x - -1", "(Intercept) x"),
        ("0 + x + 1", "(Intercept) x"),
        ("x - (z - 1) - 1", "x"),
        ("0 + x - (z - 1)", "(Intercept) x"),
        ("(1 + a) * x", "(Intercept) a[q] x a[q]:x"),
        ("x %in% a", "(Intercept) a[p]:x a[q]:x"),
    ],
)
def test_the_intercept_is_switched_as_in_r(text, names):
    assert matrix(text).names == tuple(names.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('I(breed == "zebu")', [1, 1, 0, 0, 0, 0, 1, 0]),
        ("I(breed != 'zebu' & !treated)", [0, 0, 1, 0, 0, 1, 0, 1]),
        ('I(breed %in% c("zebu", "ankole") | x > 8)', [1, 1, 0, 0, 1, 1, 1, 1]),
        ("I(year %in% 96:97)", [0, 0, 1, 1, 1, 1, 1, 0]),
        ("I(treated == T)", [1, 0, 0, 1, 1, 0, 1, 0]),
        ("I(x - mean(x, na.rm=T))", X - 3.5),
        ("I((x - median(x)) / sd(x))", (X - 2.75) / X.std(ddof=1)),
        ("scale(x, scale=FALSE)", X - 3.5),
        ("scale(x, T, F)", X - 3.5),
        ("scale(x, center=F)", X / np.sqrt((X**2).sum() / 7)),
        ("scale(x, center=2, scale=10)", (X - 2) / 10),
        ("poly(x, 2, raw=T)", [X, X**2]),
        ("pmin(T, 30)", [30, 30, 29, 30, 28, 27, 30, 30]),
        ("pmax(x, z, 2)", [3, 2, 4, 2.5, 5, 9, 6, 8.5]),
        ("round(x)", [0, 1, 2, 2, 3, 4, 6, 8]),
        ("I(z %% 2 + z %/% 4)", [1, 1, 1, 1, 2, 3, 0, 1]),
        ("I(-x^2)", -(X**2)),
        ("ifelse(treated, x, 0)", X * COWS["treated"]),
        ("as.numeric(breed)", [3, 3, 2, 2, 1, 1, 3, 2]),
        ("as.numeric(factor(year))", [1, 1, 2, 2, 3, 3, 3, 1]),
        ("as.numeric(as.character(year))", COWS["year"]),
        ("as.numeric(treated)", COWS["treated"]),
        ("date", DAYS),
        ("scale(date)", (DAYS - DAYS.mean()) / DAYS.std(ddof=1)),
        ("I(date - min(date))", DAYS - 18628),
        ('I(date - as.Date("2021-01-31"))', DAYS - 18658),
        ('I(date >= "2021-04-01")', [0, 0, 0, 1, 1, 1, 1, 1]),
    ],
)
def test_numbers_are_those_of_r_and_one_new_row_gets_its_fitted_value(text, expected):
    formula, variables = read(text)
    fitted = build_matrix(formula.fixed, variables)
    np.testing.assert_allclose(fitted.values[1:], np.atleast_2d(expected).astype(float))
    np.testing.assert_allclose(matrix(text, COWS.iloc[[5]], variables.coding).values, fitted.values[:, [5]])


@pytest.mark.parametrize(
    ("text", "levels", "codes"),
    [
        ("cut(x, c(0, 2, 5, Inf))", "(0,2] (2,5] (5,Inf]", "00011122"),
        ("cut(x, c(0, 2, 5, 50, 99), right=F)", "[0,2) [2,5) [5,50)", "00111122"),
        ("cut(x, 2)", "(0.492,4.5] (4.5,8.51]", "00000011"),
        ("cut(x, quantile(x, c(0, .5, 1)), include.lowest=T)", "[0.5,2.75] (2.75,8.5]", "00001111"),
        ('cut(x, breaks=c(-Inf, 2, Inf), labels=c("young", "old"))', "young old", "00011111"),
        ('relevel(cut(x, c(0, 2, 9)), ref="(2,9]")', "(2,9] (0,2]", "11100000"),
        ('relevel(breed, "zebu")', "zebu ankole boran", "00221102"),
        ("relevel(as.factor(year), ref=96)", "96 95 97", "11002221"),
        ('factor(breed, levels=c("zebu", "boran", "ankole"))', "zebu boran ankole", "00112201"),
        ('factor(year, labels=c("dry", "wet", "dry"))', "dry wet", "00110000"),
        ("factor(round(x / 4))", "0 1 2", "00011122"),
        ('ifelse(x > 2, "old", "young")', "old young", "11100000"),
        ("interaction(a, year)", "p.95 q.95 p.96 q.96 p.97 q.97", "01234541"),
    ],
)
def test_factors_are_those_of_r_and_one_new_row_gets_its_fitted_level(text, levels, codes):
    formula, variables = read(text)
    factor = variables.evaluate(formula.predictors[0])
    assert (list(factor.levels), "".join(map(str, factor.codes))) == (levels.split(), codes)
    fitted = build_matrix(formula.fixed, variables)
    np.testing.assert_array_equal(matrix(text, COWS.iloc[[5]], variables.coding).values, fitted.values[:, [5]])
    assert describe_matrix(formula.fixed, variables.coding).labels == fitted.labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('I(breed == "zebo")', "no level 'zebo'. Did you mean 'zebu'"),
        ("cut(x, c(1, 5, 9))", r"row 0: .* has no class \(they run from \(1,5\] to \(5,9\]\) where x is 0.5"),
        ('factor(breed, levels=c("zebu", "boran"))', "row 4: .*does not list the level where breed is 'ankole'"),
        ("log(breed)", "'zebu' is not a number"),
        ('I(date > "June")', "'June' is not a date"),
        ("c(year)", r"For a factor, write C\(\)"),
        ("factor(poly(x, 2))", "Cannot compute"),
        ("mean(x)", "one value for each row"),
        ("log(x, 2, z)", "Cannot compute"),
        ("exp(x, z)", "Cannot compute"),
        ("x > 2", r"inside I\(\)"),
        ("ar1(x + z|a)", "one time and one group"),
        ("x * (1|a)", "on its own"),
    ],
)
def test_slips_are_named(text, message):
    with pytest.raises(hs.HerdstatError, match=message):
        matrix(text)


def test_a_package_may_be_named():
    np.testing.assert_array_equal(matrix("splines::ns(x, 2)").values, matrix("ns(x, df=2)").values)


@pytest.mark.parametrize("written", [None, "%Y-%m-%d", "%d/%m/%Y", "%Y%m%d"])
def test_a_date_is_a_trend_in_days(written, tmp_path):
    data = COWS
    if written:
        COWS.to_csv(data := tmp_path / "cows.csv", index=False, date_format=written)
    fit = hs.fit("y ~ date", data, "poisson")
    assert fit.to_dict()["coefficients"][1]["estimate"] == pytest.approx(0.00983, abs=5e-6)
    again = hs.load(fit.save(tmp_path / "model.json")).predict(pd.DataFrame({"date": ["2021-01-31"]}))
    assert again["mean"][0] == pytest.approx(fit.predict(COWS)["mean"][1])
    np.testing.assert_allclose(matrix("ns(date, 3)", data).values, matrix("ns(d, 3)", COWS.assign(d=DAYS)).values)
    assert len(matrix("C(date)", data).names) == 8


def test_text_is_a_factor_where_the_source_has_types(tmp_path):
    data = COWS.astype({"year": str})
    data.to_parquet(tmp_path / "cows.parquet")
    data.to_csv(tmp_path / "cows.csv")
    for source in (data, data.astype({"year": object}), tmp_path / "cows.parquet"):
        formula, variables = read("year", source)
        assert build_matrix(formula.fixed, variables).names == ("(Intercept)", "year[96]", "year[97]")
        assert "stored as text, so they are categories" in variables.notes[0]
        assert matrix("as.numeric(year)", source).values[1].tolist() == COWS["year"].tolist()
    assert matrix("year", tmp_path / "cows.csv").names == ("(Intercept)", "year")
    with pytest.raises(hs.HerdstatError, match="stored as text, but looks like measurements"):
        matrix("x", COWS.astype({"x": str}))


@pytest.mark.parametrize(("text", "same"), [("y > 4", "y > 4"), ('breed == "zebu"', "breed == 'zebu'")])
def test_a_condition_can_be_the_outcome(text, same):
    direct = hs.fit(f"{text} ~ z", COWS, "binomial").to_dict()
    assert direct["loglik"] == pytest.approx(
        hs.fit("w ~ z", COWS.assign(w=COWS.eval(same)), "binomial").to_dict()["loglik"]
    )
    assert parse(f"{text} ~ z").outcome[0].is_logical


def test_a_quotient_shows_its_parts():
    for text in ("sick / n ~ 1", "I(sick/n) ~ 1"):
        assert [(part.text, part.tree) for part in parse(text).outcome[0].ratio] == [("sick", None), ("n", None)]
    top, bottom = parse("`no. sick` / (`no. sick` + well) ~ 1").outcome[0].ratio
    assert (top.text, bottom.text, bottom.columns) == ("no. sick", "`no. sick` + well", ("no. sick", "well"))
    assert parse("weight / 100 ~ 1").outcome[0].ratio is None
    assert parse("log(a / b) ~ 1").outcome[0].ratio is None


def test_a_dot_stands_for_another_right_hand_side_without_its_offsets():
    main = parse("y ~ x * a + offset(log(z)) + (1|herd) + (1|day)")
    zero = parse("~ . - x:a + z - (1|day)", with_outcome=False, dot=main)
    assert zero.fixed == parse("y ~ x + a + z").fixed
    assert (zero.random, zero.offsets) == (main.random[:1], ())


@pytest.mark.parametrize("time", ["date", "date + 0", "0 + factor(date)", "date - 1"])
def test_a_serial_term_reads_its_time_and_group(time):
    formula, variables = read(f"x + ar1({time}|a:breed)")
    (term,) = formula.serial
    assert (term.name, term.group, formula.random) == ("ar1(date)", ("a", "breed"), ())
    assert (formula.columns, formula.group_columns) == (["x", "date", "a", "breed"], ["a", "breed"])
    assert formula.fixed.has_intercept
    assert variables.evaluate_numbers(term.time).tolist() == DAYS.tolist()
    assert list(variables.groups) == ["a", "breed"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("(x + z - 1)^2", "(Intercept) x z x:z"),
        ("x %in% a", "(Intercept) a[q] a[p]:x a[q]:x"),
        ("(x * z + -z)", "(Intercept) x x:z"),
        ("x - 1", "x"),
    ],
)
def test_a_formula_of_the_first_saved_format_keeps_its_columns(text, names):
    assert matrix(from_version_1(f"~ {text}", names.split(), with_outcome=False)[1:]).names == tuple(names.split())
