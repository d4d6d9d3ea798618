"""Proportions, scores, amounts and series, weights and dispersion formulas, and all that follows from their fits."""

import numpy as np
import pandas as pd
import pytest
from models_data import series
from scipy import stats
from simulated import estimates, herds
from studies import DISPERSIONS, Study, options_for

import herdstat as hs
from herdstat.families.catalogue import FAMILIES
from herdstat.model.simulation import refitted

DATA = herds()
SERIES = series(40, 10)


def alarms(fit):
    return {test.name: test.advice for test in fit.check().tests if not test.passed}


@pytest.mark.parametrize("family", DISPERSIONS)
def test_weights_give_the_result_of_repeated_rows(family):
    random = np.random.default_rng(0)
    data = Study(family, 8, 12, slope=0.4).simulate(random)
    data["animals"] = random.integers(0, 4, len(data))
    formula, repeated = "y ~ arm + scale(x) + (1|herd)", data.loc[data.index.repeat(data["animals"])]
    fit, plain = (
        hs.fit(formula, data, family, weights="animals", **options_for(family)),
        hs.fit(formula, repeated, family, **options_for(family)),
    )
    assert (fit.n, fit.bic) == pytest.approx((plain.n, plain.bic), abs=2e-3)
    for column in ("estimate", "se", "df"):
        assert fit.coefficients[column].tolist() == pytest.approx(
            plain.coefficients[column].tolist(), rel=0.01, abs=1e-3, nan_ok=True
        )
    assert fit.means("arm").table["mean"].tolist() == pytest.approx(plain.means("arm").table["mean"].tolist(), rel=1e-3)


@pytest.mark.parametrize("family", DISPERSIONS)
def test_all_that_follows_from_a_fit_works_with_a_series_and_a_dispersion_formula(family, tmp_path):
    data = (
        Study(family, 12, 10, slope=0.4, uneven=False)
        .simulate(np.random.default_rng(0))
        .assign(day=np.arange(120) % 10)
    )
    spread = {"dispersion": "~ arm"} if DISPERSIONS[family] else {}
    fit = hs.fit("y ~ arm + x + ar1(day|herd)", data, family, **options_for(family), **spread)
    loaded = hs.load(fit.save(tmp_path / "model.json"))
    pd.testing.assert_frame_equal(loaded.predict(data.assign(day=12)), fit.predict(data.assign(day=12)))
    assert str(loaded) == str(fit)
    expected = fit.predict(data.drop(columns="herd"))["mean"].mean()
    assert fit.simulate(400).mean().mean() == pytest.approx(expected, rel=0.05)
    assert fit.check().table["p"].between(0, 1).all()
    assert fit.tests["p"].between(0, 1).all()


@pytest.mark.parametrize("family", ["gaussian", "gamma", "negbin", "betabinomial"])
def test_a_mean_and_a_dispersion_for_each_arm_are_two_separate_fits(family):
    data, options = Study(family, 10, 60).simulate(np.random.default_rng(0)), options_for(family) | {"reml": False}
    fit = hs.fit("y ~ 0 + arm", data, family, dispersion="~ 0 + arm", **options)
    apart = [hs.fit("y ~ 1", own, family, **options) for _, own in data.groupby("arm")]
    assert fit.loglik == pytest.approx(sum(each.loglik for each in apart), abs=1e-4)
    assert np.exp(estimates(fit, "dispersion")).tolist() == pytest.approx([each.dispersion for each in apart], rel=1e-3)


def test_a_series_forecasts_as_the_multivariate_normal_does():
    fit, own = hs.fit("weight ~ x + ar1(day|animal)", SERIES, "gaussian"), SERIES.query("animal == 3")
    (sd, rho), slopes = fit.random[["sd", "rho"]].iloc[0], estimates(fit).to_numpy()
    days = own["day"].to_numpy()
    new = pd.DataFrame({"animal": 3, "x": 0.0, "day": [days[-1] + 2, days[0] - 1, days[2] + 0.5, days[4], 1e4]})
    between = sd**2 * rho ** np.abs(new["day"].to_numpy()[:, None] - days)
    within = sd**2 * rho ** np.abs(days[:, None] - days) + fit.dispersion**2 * np.eye(10)
    expected = slopes[0] + between @ np.linalg.solve(within, own["weight"] - slopes[0] - slopes[1] * own["x"])
    assert fit.predict(new)["mean"].tolist() == pytest.approx(expected, abs=1e-5)


def test_dates_serve_as_times_and_as_a_trend():
    dated = SERIES.assign(day=pd.Timestamp("2021-03-01") + pd.to_timedelta(SERIES["day"], "D"))
    fits = [
        hs.fit("count ~ ar1(day|animal)", frame, "poisson") for frame in (SERIES, dated.sample(frac=1, random_state=0))
    ]
    assert fits[1].loglik == pytest.approx(fits[0].loglik, abs=1e-4)
    rising = pd.DataFrame({"y": [2, 3, 5, 4, 8, 9, 14, 17], "date": pd.date_range("2021-01-01", periods=8, freq="30D")})
    assert estimates(hs.fit("y ~ date", rising, "poisson"))["date"] == pytest.approx(0.00983, abs=1e-5)


def test_a_binomial_mean_is_a_number_of_animals_and_its_probability_has_a_column():
    data, new = pd.DataFrame({"sick": [5, 4, 6, 5, 3, 7], "n": 20}), pd.DataFrame({"n": [20]})
    shares = data.assign(share=data["sick"] / 20)
    for formula, options in (("cbind(sick, n - sick) ~ 1", {}), ("sick / n ~ 1", {}), ("share ~ 1", {"trials": "n"})):
        row = hs.fit(formula, shares, "binomial", **options).predict(new, exceed=3).iloc[0]
        assert [row["mean"], row["probability"], row["p_exceed"]] == pytest.approx([5, 0.25, 0.775], abs=1e-3)


def test_an_ordinal_model_gives_each_scores_probability():
    scores = np.repeat(["thin", "right", "fat"], [10, 25, 15])
    fit = hs.fit("score ~ 1", pd.DataFrame({"score": scores}), "ordinal", scores=["thin", "right", "fat"])
    assert fit.predict()[["p_thin", "p_right", "p_fat"]].iloc[0].tolist() == pytest.approx([0.2, 0.5, 0.3], abs=1e-4)
    assert fit.loglik == pytest.approx(np.log([0.2, 0.5, 0.3]) @ [10, 25, 15])
    with pytest.raises(hs.HerdstatError, match="order must be given"):
        hs.fit("score ~ 1", pd.DataFrame({"score": scores}), "ordinal")


def test_an_imperfect_test_gives_the_true_prevalence():
    data = pd.DataFrame({"arm": ["a", "b"], "positive": [40, 22], "n": 100})
    stated = hs.fit("positive ~ arm", data, "binomial", trials="n", sensitivity=0.8, specificity=0.9).means("arm").table
    counted = (
        hs.fit("positive ~ arm", data, "binomial", trials="n", sensitivity=(16, 20), specificity=(45, 50))
        .means("arm")
        .table
    )
    assert stated["mean"].tolist() == pytest.approx([0.3 / 0.7, 0.12 / 0.7], abs=1e-3)
    assert counted["mean"].tolist() == pytest.approx([0.3 / 0.7, 0.12 / 0.7], abs=1e-3)
    assert (counted["upper"] > stated["upper"]).all()
    with pytest.raises(hs.HerdstatError, match="1 or less"):
        hs.fit("positive ~ arm", data, "binomial", trials="n", sensitivity=0.5, specificity=0.5)


def test_compare_ranks_the_families_that_suit_on_one_scale():
    amounts = Study("gamma", 10, 40).simulate(np.random.default_rng(0))
    table = hs.compare("y ~ 1", amounts).table.set_index("family")
    assert sorted(table.index) == ["gamma", "gaussian", "lognormal"]
    for family, distribution in (("lognormal", stats.lognorm), ("gamma", stats.gamma)):
        expected = distribution.logpdf(amounts["y"], *distribution.fit(amounts["y"], floc=0)).sum()
        assert table["loglik"][family] == pytest.approx(expected, abs=1e-3)
    shares = Study("betabinomial", 10).simulate(np.random.default_rng(0))
    assert hs.compare("y ~ (1|herd)", shares, trials="tested").table["family"].tolist() == ["betabinomial", "binomial"]
    tight = Study("compois", 10).simulate(np.random.default_rng(0))
    assert hs.compare("y ~ (1|herd)", tight).best.family == "compois"
    assert sorted(hs.compare("y ~ x", DATA, families=["negbin1", "poisson"]).fits) == ["negbin1", "poisson"]


def test_a_failed_check_names_a_term_or_an_option_that_mends_it():
    random = np.random.default_rng(0)
    assert (
        "ar1(day|animal)" in alarms(hs.fit("weight ~ x + day + (1|animal)", SERIES, "gaussian"))["serial correlation"]
    )
    assert not alarms(hs.fit("weight ~ x + day + ar1(day|animal)", SERIES, "gaussian"))
    spread = DATA.assign(w=random.normal(0, np.where(DATA["arm"] == "control", 1, 2.5)))
    assert 'dispersion="~ arm"' in alarms(hs.fit("w ~ arm + x", spread, "gaussian"))["changing spread"]
    assert not alarms(hs.fit("w ~ arm + x", spread, "gaussian", dispersion="~ arm"))
    curved = DATA.assign(y=random.poisson(np.exp(2 - DATA["x"] ** 2 / 3)))
    assert "ns(x, df=3)" in alarms(hs.fit("y ~ x + (1|herd)", curved))["curve"]
    by_herd = Study("zinb", 40, zero_sd=1.5).simulate(random)
    assert "(1|herd)" in alarms(hs.fit("y ~ (1|herd)", by_herd, "zinb", zero="~ 1"))["zeros by group"]


def test_advice_on_families_never_leads_back():
    def longest_path(name, seen):
        assert name not in seen
        return 1 + max((longest_path(each, {*seen, name}) for each in FAMILIES[name].remedies.values()), default=0)

    assert max(longest_path(name, set()) for name in FAMILIES) <= 3


@pytest.mark.parametrize(("formula", "family"), [("x ~ arm", "gaussian"), ("y > 2 ~ arm", "binomial")])
def test_the_methods_name_only_the_checks_that_were_made(formula, family, tmp_path):
    page = hs.fit(formula, DATA, family).report(tmp_path / "report.html").read_text("utf-8")
    methods = page[page.index("Fit was checked by") :].partition("simulated from")[0]
    assert "zeros" not in methods
    assert "dispersion" not in methods


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("weight ~ x", DATA.assign(weight=300 + (8 * DATA["x"]).round()), "family='gaussian'"),
        ("y ~ offset(days)", DATA.assign(days=30 * DATA["month"]), r"Write offset\(log\(days\)\)"),
        ("y ~ tag", DATA.assign(tag=[f"T{row}" for row in range(400)]), "looks like an id"),
    ],
)
def test_a_slip_that_would_spoil_the_fit_is_refused(formula, data, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.fit(formula, data)


@pytest.mark.parametrize(
    ("formula", "note"),
    [
        ("y ~ offset(grams)", "write offset(log(grams))"),
        ("y ~ herd", "write (1|herd) instead"),
        ("y ~ (1|grams)", "looks like a measurement"),
    ],
)
def test_a_likely_slip_is_named(formula, note):
    assert note in " ".join(hs.fit(formula, DATA).to_dict()["notes"])


def test_predictions_far_outside_the_fitted_range_are_named():
    assert "'x'" in hs.fit("y ~ x", DATA).predict(pd.DataFrame({"x": [40.0]})).attrs["notes"][0]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1|herd)", {}),
        ("y ~ x + (1|herd) + (1|month)", {}),
        ("y ~ x + (1|herd) + (1|month)", {"reml": True}),
        ("grams ~ x + (1 + x|herd)", {"family": "lognormal"}),
    ],
)
def test_quick_refits_are_the_full_ones(formula, options):
    fit = hs.fit(formula, DATA, **options)
    for _, outcome in fit.simulate(12).items():
        quick = refitted(fit.estimation, outcome.to_numpy())
        full = hs.fit(formula, DATA.assign(**{formula.split()[0]: outcome}), **options)
        assert quick.loglik == pytest.approx(full.loglik, abs=0.01)
        assert quick.vector[:2] == pytest.approx(full.model.estimates.vector[:2], abs=0.005)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_series_that_leaves_no_residual_is_a_boundary(family):
    random, days, at_boundary = np.random.default_rng(0), np.array([0.0, 1, 2, 4, 7, 8, 10, 14]), 0
    gaps = np.abs(days[:, None] - days)
    for _ in range(12):
        values = 0.3 * random.normal(size=(40, 8)) @ np.linalg.cholesky(0.7**gaps).T
        outcome = values if family == "gaussian" else np.exp(values)
        data = pd.DataFrame({"animal": np.arange(320) // 8, "day": np.tile(days, 40), "y": outcome.ravel()})
        fit = hs.fit("y ~ ar1(day|animal)", data, family, reml=False)
        if fit.boundaries:
            (boundary,), at_boundary, (sd, rho) = fit.boundaries, at_boundary + 1, fit.random[["sd", "rho"]].iloc[0]
            assert "boundary of" in boundary
            normal = stats.multivariate_normal(np.full(8, estimates(fit).iloc[0]), sd**2 * rho**gaps)
            exact = normal.logpdf(values).sum() - (values.sum() if family == "gamma" else 0.0)
            assert fit.loglik == pytest.approx(exact, abs=0.01)
    assert at_boundary >= 3


def test_a_series_whose_effects_never_change_is_a_random_intercept():
    at_boundary = 0
    for seed in range(6):
        data = Study("compois", 30, 5, uneven=False).simulate(np.random.default_rng(seed))
        series = hs.fit("y ~ ar1(day|herd)", data.assign(day=np.arange(150) % 5), "compois", quadrature=1)
        assert series.converged
        if series.boundaries:
            at_boundary += 1
            assert series.loglik == pytest.approx(
                hs.fit("y ~ (1|herd)", data, "compois", quadrature=1).loglik, abs=1e-3
            )
    assert at_boundary


def test_a_visit_without_noise_leaves_the_degrees_of_freedom_of_the_animals():
    days = np.arange(6.0)
    root = np.linalg.cholesky(0.9 ** np.abs(days[:, None] - days) + np.diag([0.3, 0, 0, 0.1, 0, 0.3]))
    for seed in range(6):
        values = np.random.default_rng(seed).normal(size=(40, 6)) @ root.T
        data = pd.DataFrame({"animal": np.arange(240) // 6, "day": np.tile(days, 40), "y": values.ravel()})
        data["arm"] = data["animal"] % 2
        fit = hs.fit("y ~ arm + ar1(day|animal)", data, "gaussian", dispersion="~ C(day)")
        assert fit.tests["residual_df"][0] == pytest.approx(40 - 2, abs=1.5)


def test_options_imply_their_family_and_words_are_sent_to_the_ordinal_one():
    data = Study("betabinomial", 8).simulate(np.random.default_rng(0))
    data["grade"] = np.array(["none", "mild", "severe"])[np.minimum(data["y"] // 2, 2)]
    assert (
        hs.fit("y ~ x", data, trials="tested").family == hs.fit("cbind(y, tested - y) ~ x", data).family == "binomial"
    )
    assert hs.fit("grade ~ x", data, scores=["none", "mild", "severe"]).family == "ordinal"
    with pytest.raises(hs.DataError, match="only the ordinal family"):
        hs.compare("grade ~ x", data)


def test_far_predictions_are_marked_and_the_workbook_has_the_contrasts():
    fit = hs.fit("y ~ arm + x", Study("gaussian", 8).simulate(np.random.default_rng(0)), "gaussian")
    assert fit.predict(pd.DataFrame({"arm": "A", "x": [0, 40]}))["extrapolated"].tolist() == [False, True]
    first = fit.tables()["contrasts"].iloc[0]
    assert first["contrast"] == "arm B against A"
    assert first["mean"] - first["mean_against"] == pytest.approx(estimates(fit).iloc[1])


def test_means_with_an_offset_say_whose_exposure_they_are_for():
    data = Study("poisson", 8).simulate(np.random.default_rng(0)).assign(days=2.0)
    fit = hs.fit("y ~ arm + offset(log(days))", data, "poisson")
    assert "own values of days" in " ".join(str(fit).split())
    assert "own values" not in " ".join(str(rate := fit.means("arm", at={"days": 1})).split())
    assert rate.table["mean"].tolist() == pytest.approx(data.groupby("arm")["y"].mean() / 2, rel=1e-4)


def test_a_tweedie_model_of_large_gamma_amounts_ends_at_its_highest_power():
    data = Study("gamma", 20, 30, level=9.0, slope=0.4, dispersion=1.5).simulate(np.random.default_rng(0))
    tweedie, gamma = (hs.fit("y ~ x + (1|herd)", data, family) for family in ("tweedie", "gamma"))
    assert tweedie.converged
    assert "upper boundary" in tweedie.boundaries[0]
    assert estimates(tweedie).tolist() == pytest.approx(estimates(gamma).tolist(), abs=0.01)
