import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import estimates, herds

import herdstat as hs
from herdstat.data import read_table
from herdstat.formula.matrix import build_matrix
from herdstat.formula.parse import parse
from herdstat.formula.scaling import orthonormal
from herdstat.formula.variables import read_variables

DATA = herds()


def matrix(text, data=DATA):
    formula = parse(text, with_outcome=False)
    return build_matrix(formula.fixed, read_variables(read_table(data, formula.columns), [formula], {}))


@pytest.mark.parametrize(
    "text",
    [
        "x + arm",
        "0 + arm + C(pen)",
        "arm * C(pen) * x",
        "arm:C(pen)",
        "arm / x",
        "(x + arm + grams)**2 - x:arm",
        "bs(x, df=5)",
        "poly(x, 3):arm",
        "log(grams) + I(x**2) + scale(x)",
        "x - 1",
        "0 + arm:C(pen):x + arm",
        "x + arm:C(pen):C(herd)",
        "(arm + C(pen) + x)**3 - arm",
    ],
)
def test_matrix_is_what_formulaic_builds_from_a_frame(text):
    np.testing.assert_allclose(matrix(f"~ {text}").values.T, formulaic.model_matrix(text, DATA), atol=1e-12)


def test_terms_are_named_by_columns_and_levels():
    assert matrix('~ C(pen, ref="3") * arm').names == (
        "(Intercept)", "C(pen)[1]", "C(pen)[2]", "arm[treated]", "C(pen)[1]:arm[treated]", "C(pen)[2]:arm[treated]",
    )  # fmt: skip


def test_natural_splines_span_the_truncated_power_basis():
    x = DATA["x"].to_numpy()
    knots = np.quantile(x, [0, 1 / 3, 2 / 3, 1])
    bends = [(np.maximum(x - k, 0) ** 3 - np.maximum(x - knots[-1], 0) ** 3) / (knots[-1] - k) for k in knots[:-1]]
    textbook = np.array([x, bends[0] - bends[2], bends[1] - bends[2]])
    ours = matrix("~ ns(x, df=3)").values
    assert len(ours) == 4
    np.testing.assert_allclose(ours.T @ np.linalg.lstsq(ours.T, textbook.T)[0], textbook.T, atol=1e-9)


def test_bars_and_offsets_are_split_off():
    formula = parse("y ~ x + offset(log(grams)) + (1|farm/pen) + (1 + x||herd) + (0 + x|a:b) - 1")
    assert [term.group for term in formula.random] == [("farm",), ("farm", "pen"), ("herd",), ("a", "b")]
    assert [term.correlated for term in formula.random] == [True, True, False, True]
    assert [term.effects.has_intercept for term in formula.random] == [True, True, True, False]
    assert [offset.columns for offset in formula.offsets] == [("grams",)]
    assert not formula.fixed.has_intercept


def test_any_column_name_can_be_used():
    names = {"y": "egg count", "x": "body.weight", "grams": "class", "herd": "herd | id", "arm": "log"}
    text = "`egg count` ~ I(body.weight^2) + log + offset(log(class)) + (1|`herd | id`)"
    plain = hs.fit("y ~ I(x**2) + arm + offset(log(grams)) + (1|herd)", DATA)
    assert estimates(hs.fit(text, DATA.rename(columns=names))).tolist() == pytest.approx(estimates(plain).tolist())


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os').system('touch {}')",
        "{{open('{}', 'w')}}",
        "I(open('{}', 'w'))",
        "log(x).dump('{}')",
        "np.save('{}', x)",
        "I([open('{}', 'w') for _ in x])",
        "C(x, open('{}', 'w'))",
        "I((lambda: 1)())",
    ],
)
def test_a_formula_runs_no_code(term, tmp_path):
    with pytest.raises(hs.HerdstatError):
        hs.fit(f"y ~ {term.format(tmp_path / 'made')}", DATA)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ " + "*".join(f"a{i}" for i in range(40)), "expands"),
        ("y ~ (" + "+".join(f"a{i}" for i in range(60)) + ")^6", "expands"),
        ("y ~ " + "x + " * 5000 + "x", "limit"),
        ("y ~ C(x) * C(grams)", "limit is 1,000"),
        ("y ~ poly(x, 1e9)", "whole number"),
        ("y ~ x + 1|herd", "own brackets"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ .", "Name each column"),
        ("y + x", "must have the form"),
        ("y ~ x + (1|herd", "Cannot read|brackets"),
    ],
)
def test_bad_formulas_are_refused_with_the_cause(text, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.fit(text, DATA)


PIECES = [
    "x",
    "arm",
    "herd",
    "pen",
    "grams",
    "1",
    "0",
    "2",
    "+",
    "+",
    "-",
    "*",
    ":",
    "/",
    "^",
    "(",
    ")",
    "|",
    "||",
    "~",
]
PIECES += [
    "(1|herd)",
    "log(",
    "C(",
    "I(",
    "offset(",
    "bs(",
    "ns(",
    "poly(",
    "c(",
    "cbind(",
    ",",
    "`",
    "'",
    "%in%",
    "{",
    "}",
    "=",
    "==",
    "'treated'",
    "T",
    "!",
    "&",
    "cut(",
    "ifelse(",
    "interaction(",
    "relevel(",
    "mean(",
    "as.numeric(",
    "ar1(",
    ".",
]


@settings(max_examples=600, deadline=None, derandomize=True)
@given(st.one_of(st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join), st.text(max_size=12)))
def test_any_formula_gives_a_result_or_a_message(text):
    try:
        fit = hs.fit(f"y ~ {text}", DATA.head(60), "poisson")
    except hs.HerdstatError as error:
        assert str(error)
    else:
        assert fit.n == 60


def test_orthonormal_columns_give_the_same_predictor():
    year = 2000.0 + np.arange(400) % 20
    original = np.array([np.ones(400), year, year**2, 1e-6 * DATA["x"]])
    basis = orthonormal(original)
    np.testing.assert_allclose(basis.columns @ basis.columns.T / 400, np.eye(4), atol=1e-8)
    np.testing.assert_allclose(basis.transform.T @ original, basis.columns, atol=1e-7)


@pytest.mark.parametrize("text", ["log(exp(x), 10)", "log(exp(x), base=10)"])
def test_log_takes_a_base_as_in_r(text):
    assert matrix(text).values[1] == pytest.approx(DATA["x"] / np.log(10))


def test_durations_are_days():
    days = np.arange(len(DATA)) % 4 * 1.5
    data = DATA.assign(since=pd.to_timedelta(days, unit="D"))
    assert matrix("since", data).values[1] == pytest.approx(days)
    assert np.isnan(read_table(data.assign(since=data["since"].shift()), ["since"]).numbers("since")[0])
