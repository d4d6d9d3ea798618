"""Default intervals and p-values on small, sparse data. benchmarks/calibration.py runs the same cases in full."""

import numpy as np
import pandas as pd
import pytest
from calibration import rates
from scipy import stats
from simulated import herds
from studies import Study

import herdstat as hs

DRUG = pd.DataFrame(
    {"arm": ["control"] * 10 + ["treated"] * 10, "eggs": [12, 30, 7, 55, 21, 9, 40, 18, 26, 33] + [0] * 10}
)


@pytest.mark.parametrize(
    ("case", "sets"),
    [
        ("no effect, gaussian, 6 uneven herds", 400),
        ("no effect, lognormal, 6 even herds", 400),
        ("no effect, negbin, 6 uneven herds", 400),
        ("no effect, binomial, 10 uneven herds", 400),
        ("no effect, zinb, 10 even herds", 200),
        ("no effect, random slopes, negbin, 6 uneven herds", 200),
        ("no effect, random slopes, gaussian, 6 uneven herds", 400),
        ("predictions, negbin, 20 herds of 10, SD 0.3", 150),
        ("means, hurdle-negbin, 10 herds", 120),
        ("nearly no cases, negbin", 100),
        ("false alarms, negbin", 80),
    ],
)
def test_rates_are_within_chance_of_their_targets(case, sets):
    found, failed = rates(case, range(sets))
    assert failed <= 0.02 * sets
    for name, (rate, (low, high)) in found.items():
        allowance = 2 * (0.05 * 0.95 / sets) ** 0.5 * (3 if "SD is 0" in name else 1)
        assert low - allowance <= rate <= high + allowance, name


def test_a_balanced_trial_gets_the_t_test_of_its_herd_means_by_ml_and_by_reml():
    random, herd = np.random.default_rng(0), np.arange(90) // 15
    data = pd.DataFrame({"y": random.normal(size=90) + 2 * random.normal(size=6)[herd], "arm": herd % 2, "herd": herd})
    means = data.groupby("herd")["y"].mean()
    expected = stats.ttest_ind(means[1::2], means[::2]).pvalue
    for reml in (True, False):
        fit = hs.fit("y ~ arm + (1|herd)", data, "gaussian", reml=reml)
        assert fit.coefficients[["df", "p"]].iloc[1].tolist() == pytest.approx([4, expected], rel=5e-3)
    assert fit.lr_test(hs.fit("y ~ (1|herd)", data, "gaussian")).p == pytest.approx(expected, rel=2e-3)
    assert fit.intervals("profile")["upper"][1] == pytest.approx(fit.coefficients["upper"][1], rel=2e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_at_a_variance_of_zero_the_degrees_of_freedom_stay_near_the_number_of_herds(family):
    same = herds().head(40)
    data = same.loc[same.index.repeat(6)].assign(herd=np.tile(range(6), 40), arm=np.tile(["a", "b"], 120))
    fit = hs.fit("y ~ arm + (1|herd)", data, family)
    assert fit.random["sd"][0] == 0 < fit.random["upper"][0]
    assert 4 <= fit.coefficients["df"][1] <= 17


def test_the_interval_changes_no_estimate():
    by_t, by_wald = (hs.fit("y ~ x + arm + (1|herd)", herds(n_herds=8), interval=name) for name in ("t", "wald"))
    assert by_t.loglik == by_wald.loglik
    assert by_t.coefficients["estimate"].equals(by_wald.coefficients["estimate"])
    assert (by_t.coefficients["upper"] > by_wald.coefficients["upper"]).all()


@pytest.mark.parametrize("family", ["poisson", "negbin", "zinb", "hurdle-negbin"])
def test_a_drug_that_leaves_no_egg_has_a_ratio_of_zero_with_a_limit(family):
    fit = hs.fit("eggs ~ arm", DRUG, family)
    contrast = fit.means("arm").contrasts.iloc[0]
    assert contrast["ratio"] == contrast["ratio_lower"] == 0
    # Ten zeros rule out a mean above 3/10, or with a hurdle a share above 26% with eggs.
    assert contrast["ratio_upper"] == pytest.approx(0.3 if "hurdle" in family else 0.3 / 25.1, rel=0.25)
    assert max(contrast["p"], fit.tests["p"][0]) < 0.001
    assert "There is a clear link between eggs and arm" in str(fit)


def test_no_cases_among_the_vaccinated_leaves_the_other_coefficients_as_they_were():
    data = herds().assign(sick=lambda frame: (frame["y"] > 2) & (frame["arm"] == "control"))
    fit = hs.fit("sick ~ arm + x + (1|herd)", data, "binomial")
    alone = hs.fit("sick ~ x + (1|herd)", data.query("arm == 'control'"), "binomial")
    assert fit.ratios[["ratio", "lower"]].iloc[0].tolist() == [0, 0]
    assert fit.ratios["upper"][0] < 0.03
    assert fit.ratios["p"][0] < 0.001
    columns = ["estimate", "se"]
    assert fit.coefficients[columns].iloc[2].tolist() == pytest.approx(
        alone.coefficients[columns].iloc[1].tolist(), rel=0.01
    )


def test_the_one_sided_limit_of_a_prevalence_of_zero_is_the_exact_one():
    data = pd.DataFrame({"arm": ["a", "b"], "sick": [12, 0], "n": [30, 25]})
    assert hs.fit("sick ~ arm", data, "binomial", trials="n").means("arm").table["upper"][1] == pytest.approx(
        1 - 0.05 ** (1 / 25), rel=0.02
    )


def test_a_number_that_separates_the_outcomes_has_an_infinite_slope_and_a_test():
    data = herds().assign(sick=lambda frame: frame["x"] > 0)
    fit = hs.fit("sick ~ x", data, "binomial")
    assert fit.coefficients["estimate"][1] == np.inf > fit.coefficients["lower"][1] > 10
    assert fit.tests["p"][0] < 1e-9


def test_herd_effects_in_both_parts_are_correlated_unless_zero_is_given():
    data = herds(n=900, extra_zeros=0.3)
    default, given = (hs.fit("y ~ x + (1|herd)", data, "zinb", zero=zero) for zero in (None, "~ x + (1|herd)"))
    assert default.random["part"].tolist() == given.random["part"].tolist() == ["mean", "zero"]
    assert default.n_parameters == given.n_parameters + 1
    assert hs.fit("y ~ x + (1|herd)", data, "zinb", zero="~ x + (1|herd)", correlate=True).loglik == pytest.approx(
        default.loglik
    )


def test_tiny_groups_beside_a_crossed_factor_get_nearly_the_exact_sd():
    random, cow = np.random.default_rng(0), np.arange(1200) // 3
    sick = random.logistic(random.normal(0, 3.5, 400)[cow] - 1) > 0
    data = pd.DataFrame({"sick": sick, "cow": cow, "month": random.integers(0, 12, 1200)})
    exact = hs.fit("sick ~ (1|cow)", data, "binomial").random["sd"][0]
    default, laplace = (hs.fit("sick ~ (1|cow) + (1|month)", data, "binomial", quadrature=q) for q in (None, 1))
    assert default.random["sd"][0] == pytest.approx(exact, rel=0.03)
    assert laplace.random["sd"][0] != pytest.approx(exact, rel=0.1)


def test_many_sparse_herds_do_not_shrink_the_months_that_cross_them():
    random, herd = np.random.default_rng(1), np.arange(9000) // 3
    month, effects = random.integers(0, 12, 9000), 0.3 * stats.zscore(random.normal(size=12))
    counts = random.poisson(np.exp(random.normal(-1, 1, 3000)[herd] + effects[month]))
    data = pd.DataFrame({"y": counts, "herd": herd, "month": month})
    default, laplace = (hs.fit("y ~ (1|herd) + (1|month)", data, "poisson", quadrature=q) for q in (None, 1))
    assert default.random["sd"][1] == pytest.approx(0.3, abs=0.04)
    assert laplace.random["sd"][1] < 0.85 * default.random["sd"][1]


def test_plentiful_crossed_groups_keep_plain_laplace():
    assert hs.fit("y ~ x + (1|herd) + (1|month)", herds()).to_dict()["integration"] == "laplace"


def test_a_small_theta_does_not_cost_a_hurdle_its_precision():
    """The intercept follows theta along a ridge, and the errors of the slopes hardly change along it."""
    study = Study("hurdle-negbin", 30, 60, level=1.0, dispersion=0.1)
    data = study.simulate(np.random.default_rng(3))
    default, wald = (
        hs.fit("y ~ arm + x + (1|herd)", data, study.family, multiplier=1, interval=interval).coefficients.iloc[2]
        for interval in ("t", "wald")
    )
    assert default["se"] == pytest.approx(wald["se"], rel=0.05)
    assert default["df"] > 50
