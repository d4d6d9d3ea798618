"""Adjusted means, contrasts, tests of terms, and the headline that is made of them."""

import numpy as np
import pandas as pd
import pytest
from simulated import herds
from studies import DISPERSIONS, Study, options_for

import herdstat as hs

DATA = herds(n=900, extra_zeros=0.3)
CELLS = pd.DataFrame({"breed": list("AAAABBBBCC"), "sex": list("ffmmffmmff"), "y": [3, 5, 8, 6, 2, 4, 9, 7, 1, 3]})


def said(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("family", DISPERSIONS)
def test_means_are_averages_of_predictions_for_a_new_herd(family):
    data = Study(family, 12, slope=0.4, arms=3).simulate(np.random.default_rng(0))
    fit = hs.fit("y ~ arm * x + (1|herd)", data, family, **options_for(family))
    column, new = "probability" if "binomial" in family else "mean", data.drop(columns="herd")
    by_hand = [fit.predict(new.assign(arm=arm))[column].mean() for arm in "ABC"]
    means = fit.means("arm")
    assert means.table["mean"].tolist() == pytest.approx(by_hand, rel=1e-5)
    assert means.contrasts["difference"].tolist() == pytest.approx(
        np.subtract.outer(by_hand, by_hand)[[1, 2, 2], [0, 0, 1]], abs=1e-4
    )
    curve = fit.means("x", by="arm", at={"x": [-1, 2]}).table
    assert curve["mean"][5] == pytest.approx(fit.predict(new.assign(arm="C", x=2.0))[column].mean(), rel=1e-5)


@pytest.mark.parametrize("family", ["zinb", "hurdle-negbin", "betabinomial", "ordinal", "tweedie"])
def test_the_errors_of_means_are_those_of_finite_differences(family):
    data = Study(family, 25, slope=0.4, zero_sd=1.0, correlation=-0.5).simulate(np.random.default_rng(1))
    fit = hs.fit("y ~ arm + x + (1|herd)", data, family, **options_for(family), interval="wald")
    estimates, new = fit.model.estimates, data.head(1).drop(columns="herd")
    column = "probability" if "binomial" in family else "mean"

    def predicted(step):
        estimates.vector[:] += step
        value = fit.predict(new)[column].iloc[0]
        estimates.vector[:] -= step
        return value

    slopes = np.array([(predicted(step) - predicted(-step)) / 2e-4 for step in 1e-4 * np.eye(len(estimates.vector))])
    row = fit.predict(new, level=1e-3).iloc[0]
    width = row["upper"] - row["lower"] if column == "mean" else row["probability_upper"] - row["probability_lower"]
    assert width / (1e-3 * (2 * np.pi) ** 0.5) == pytest.approx((slopes @ estimates.wald @ slopes) ** 0.5, rel=2e-3)


def test_an_exposure_is_set_with_at_and_means_are_on_the_users_scale():
    scaled = DATA.assign(y=50 * DATA["y"])
    fit = hs.fit("y ~ arm + offset(log(grams)) + (1|herd)", scaled, multiplier=50)
    one, two = (fit.means("arm", at={"grams": grams}).table["mean"] for grams in (1, 2))
    assert two.tolist() == pytest.approx((2 * one).tolist())
    assert fit.means("arm").table["mean"].mean() == pytest.approx(scaled["y"].mean(), rel=0.15)


def test_a_logistic_model_gives_the_prevalence_ratio_and_the_risk_difference():
    data = pd.DataFrame({"arm": ["a", "b"], "sick": [60, 30], "n": [100, 100]})
    row = hs.fit("sick ~ arm", data, "binomial", trials="n").means("arm").contrasts.iloc[0]
    error = (1 / 60 + 1 / 30 - 2 / 100) ** 0.5
    assert [row["ratio"], row["difference"], row["ratio_upper"]] == pytest.approx(
        [0.5, -0.3, 0.5 * np.exp(1.96 * error)], abs=1e-3
    )


def test_against_gives_fewer_contrasts_with_narrower_intervals():
    fit = hs.fit("y ~ C(month) + (1|herd)", DATA)
    pairs, reference = fit.means("month").contrasts, fit.means("month", against=1).contrasts
    assert (len(pairs), len(reference)) == (15, 5)
    assert reference["ratio"].tolist() == pytest.approx(pairs["ratio"][:5].tolist())
    assert (reference["ratio_upper"] < pairs["ratio_upper"][:5]).all()
    assert ((pairs["p"] < 0.05) == ((pairs["ratio_lower"] > 1) | (pairs["ratio_upper"] < 1))).all()


def test_an_empty_cell_is_dropped_named_and_left_empty():
    fit = hs.fit("y ~ breed * sex", CELLS, "poisson")
    means = fit.means("sex", by="breed")
    assert fit.loglik == pytest.approx(-17.785, abs=1e-3)
    assert "were dropped: 'breed C against A × sex m against f'" in said(fit)
    assert means.table["mean"].tolist() == pytest.approx([4, 7, 3, 8, 2, np.nan], nan_ok=True, rel=1e-4)
    assert "cannot estimate the mean for sex m at breed C" in said(means)
    assert fit.predict(pd.DataFrame({"breed": ["C"], "sex": ["m"]}))["mean"].isna().all()


def test_farms_within_regions_can_be_fixed_terms():
    data = DATA.assign(region=DATA["herd"] < "H08")
    assert hs.fit("y ~ region / herd", data).loglik == pytest.approx(hs.fit("y ~ herd", data).loglik, abs=1e-5)


def test_a_terms_test_does_not_depend_on_its_coding_and_takes_both_parts():
    tests = hs.fit("y ~ arm * C(month) + ns(x, df=3) + (1|herd)", DATA, "hurdle-negbin").tests.set_index("term")
    recoded = DATA.assign(month=(DATA["month"] + 2) % 6, arm=DATA["arm"].replace("control", "untreated"))
    again = hs.fit("y ~ arm * C(month) + ns(x, df=3) + (1|herd)", recoded, "hurdle-negbin").tests
    assert sorted(tests["df"]) == [2, 6, 10, 10]
    assert again["statistic"].tolist() == pytest.approx(tests["statistic"].tolist(), rel=5e-3)


def test_a_term_is_tested_beside_a_level_of_all_zeros():
    data = DATA.assign(y=DATA["y"] * (DATA["month"] != 3))
    fit = hs.fit("y ~ C(month) + x + (1|herd)", data)
    assert (fit.tests["p"] < 1e-6).all()
    assert fit.tests["df"].tolist() == [5, 1]


def test_the_headline_covers_curves_and_gives_interacting_terms_within_levels():
    random = np.random.default_rng(0)
    level = 2 - DATA["x"] ** 2 / 2 + (DATA["arm"] == "treated") * (DATA["pen"] - 2.0)
    data = DATA.assign(y=random.poisson(np.exp(level)), sex=random.choice(["f", "m"], 900))
    text = said(hs.fit("y ~ arm * C(pen) + x + I(x^2) + sex", data, "poisson")).partition("Fitted to")[0]
    assert "The effect of arm depends on pen (p < 0.001)" in text
    assert all(f"at pen {pen}" in text for pen in (1, 2, 3))
    assert "There is a clear link between y and x (p < 0.001). Along x, the mean of y is" in text
    assert "No clear link was found between y and sex" in text
    assert "C(pen)" not in text


def test_a_loaded_model_is_given_the_rows(tmp_path):
    fit = hs.fit("y ~ arm + x + (1|herd)", DATA, "zinb")
    loaded = hs.load(fit.save(tmp_path / "model.json"))
    pd.testing.assert_frame_equal(
        loaded.means("arm", data=DATA.drop(columns="y")).contrasts, fit.means("arm").contrasts
    )
    assert loaded.tests.equals(fit.tests)
    with pytest.raises(hs.HerdstatError, match="holds no rows"):
        loaded.means("arm")


def test_the_covariance_gives_the_standard_errors():
    fit = hs.fit("y ~ arm + x + (1|herd)", DATA, "zinb")
    assert np.sqrt(np.diag(fit.covariance)) == pytest.approx(fit.coefficients["se"].to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": "herd"}, "grouping factor"),
        ({"of": "arms"}, "Did you mean 'arm'"),
        ({"of": "arm", "by": "arm"}, "different columns"),
        ({"of": "arm", "against": "placebo"}, "placebo"),
        ({"of": "arm", "at": {"x": [1, 2]}}, "several values for 'x'"),
    ],
)
def test_message(options, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.fit("y ~ arm + x + (1|herd)", DATA).means(**options)


def test_a_zero_part_that_is_separated_but_explains_many_zeros_stays_in_the_tests():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"day": np.repeat(np.arange(8), 15), "y": 1 + random.poisson(9, 120)})
    data.loc[data["day"] < 3, "y"] = 0
    fit = hs.fit("y ~ day", data, "zip")
    assert fit.tests["df"][0] == 2
    assert fit.tests["p"][0] < 1e-6
    assert "without a zero part" not in str(fit)


def test_the_headline_gives_the_effect_of_the_clear_factor_in_an_unclear_interaction():
    data = pd.DataFrame({"arm": ["a", "b"] * 90, "year": np.repeat([2012, 2013, 2014], 60)})
    data["y"] = np.random.default_rng(0).poisson(np.where(data["year"] == 2012, 20, 10))
    fit = hs.fit("y ~ arm * C(year)", data, "poisson")
    ratio = fit.means("year", against=2012).contrasts["ratio"].iloc[-1]
    assert f"{ratio:.3f}" in str(fit).split("Fitted to")[0]
