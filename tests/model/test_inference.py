"""Intervals, likelihood-ratio tests and checks."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulated import herds

import herdstat as hs

DATA = herds(extra_zeros=0.25)


@pytest.mark.parametrize("family", ["negbin", "zinb", "hurdle-negbin"])
def test_holding_a_coefficient_at_its_profile_limit_costs_the_critical_drop(family):
    zero = None if family == "negbin" else "~ 1"
    fit = hs.fit("y ~ x + (1|herd)", DATA, family, zero=zero, interval="wald")
    for limit in fit.intervals().query("term == 'x'")[["lower", "upper"]].iloc[0]:
        held = hs.fit("y ~ offset(held) + (1|herd)", DATA.assign(held=limit * DATA["x"]), family, zero=zero)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.005)


def test_profile_limits_reach_the_boundary_when_the_data_allow_it():
    limits = hs.fit("y ~ x + arm + (1|herd)", herds(3, sd=0, theta=0)).intervals().set_index("kind")
    assert limits["lower"]["sd"] == 0 < limits["upper"]["sd"] < 0.3
    assert 10 < limits["lower"]["dispersion"] < limits["upper"]["dispersion"] == np.inf


def test_the_three_kinds_of_interval_agree_on_plentiful_data_for_any_number_of_jobs():
    fit = hs.fit("y ~ x + (1|herd)", herds(n=3000, n_herds=150), quadrature=1, interval="wald")
    wald, profile, resampled = (fit.intervals(method, draws=300, jobs=1) for method in ("wald", "profile", "bootstrap"))
    width = (wald["upper"] - wald["lower"]).to_numpy()[:, None]
    for other, tolerance in ((profile, 0.03), (resampled, 0.15)):
        assert (np.abs(other[["lower", "upper"]] - wald[["lower", "upper"]]) < tolerance * width).all(axis=None)
    assert fit.intervals("bootstrap", draws=300, jobs=2).equals(resampled)


def test_likelihood_ratio_of_a_coefficient_is_by_ml_on_the_same_rows():
    gappy = DATA.assign(x=DATA["x"].mask(DATA.index < 20))
    first, second = (hs.fit(f"y ~ {terms} + (1|herd)", gappy, "gaussian", interval="wald") for terms in ("x", "1"))
    test = first.lr_test(second)
    small, large = (hs.fit(f"y ~ {terms} + (1|herd)", gappy.dropna(), "gaussian", reml=False) for terms in ("1", "x"))
    assert (test.n, test.df, test.reference) == (380, 1, "chi-squared")
    assert test.p == pytest.approx(stats.chi2.sf(2 * (large.loglik - small.loglik), 1), rel=1e-3)


def test_one_variance_is_tested_against_the_boundary_mixture():
    data = herds(1, sd=0.15)
    test = hs.fit("y ~ x", data).lr_test(hs.fit("y ~ x + (1|herd)", data))
    assert test.statistic > 0
    assert test.p == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)


def test_zero_inflation_with_covariates_is_tested_by_the_bootstrap():
    tests = [
        hs.fit("y ~ x", data, "zip").lr_test(hs.fit("y ~ x", data, "poisson"), draws=59)
        for data in (DATA, herds(1, sd=0, theta=0).query("arm == 'control'"))
    ]
    assert [test.reference for test in tests] == ["bootstrap"] * 2
    assert tests[0].p == 1 / 60
    assert tests[1].p > 0.05


@pytest.mark.parametrize(("formula", "family"), [("y ~ arm", "negbin"), ("y ~ x", "hurdle-negbin")])
def test_models_that_are_not_nested_are_refused(formula, family):
    with pytest.raises(hs.HerdstatError, match="Neither model contains the other"):
        hs.fit("y ~ x", DATA).lr_test(hs.fit(formula, DATA, family))


def alarms(fit):
    return {test.name for test in fit.check(simulations=59).tests if not test.passed}


@pytest.mark.parametrize("family", ["poisson", "zinb", "hurdle-negbin"])
def test_checks_seldom_alarm_on_data_from_the_model(family):
    data = DATA.head(200)
    draws = hs.fit("y ~ x + (1|herd)", data, family, quadrature=1).simulate(40)
    raised = [
        name
        for _, y in draws.items()
        for name in alarms(hs.fit("y ~ x + (1|herd)", data.assign(y=y), family, quadrature=1))
    ]
    assert max(map(raised.count, ["dispersion", "zeros", "outliers"])) <= 5


@pytest.mark.parametrize("seed", range(5))
def test_checks_catch_plain_misfit(seed):
    random = np.random.default_rng(seed)
    overdispersed = pd.DataFrame({"y": random.negative_binomial(1, 1 / 6, 300)})
    inflated = pd.DataFrame({"y": random.poisson(5, 300) * (random.random(300) > 0.3)})
    slip = pd.DataFrame({"y": np.append(random.poisson(5, 299), 50)})
    assert "dispersion" in alarms(hs.fit("y ~ 1", overdispersed, "poisson"))
    assert "zeros" in alarms(hs.fit("y ~ 1", inflated, "poisson"))
    assert "outliers" in alarms(hs.fit("y ~ 1", slip, "poisson"))


def test_residuals_are_uniform_and_frequencies_match_only_for_the_right_model():
    data = herds(n=3000, sd=0, extra_zeros=0.3)
    right, wrong = (hs.fit("y ~ x + arm", data, family).check() for family in ("zinb", "poisson"))
    assert stats.kstest(right.residuals["residual"], "uniform").pvalue > 0.05
    assert stats.kstest(wrong.residuals["residual"], "uniform").pvalue < 1e-6
    assert right.frequencies["observed"][0] == (data["y"] == 0).sum()
    assert stats.chisquare(right.frequencies["observed"], right.frequencies["expected"]).pvalue > 0.01
    assert stats.chisquare(wrong.frequencies["observed"], wrong.frequencies["expected"]).pvalue < 1e-6
