"""Bad input gets a message that names the cause, and an estimate at a boundary is named."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from simulated import herds

import herdstat as hs
from herdstat.engine import starting
from herdstat.families.negbin import NegativeBinomial
from herdstat.families.table import DISPERSION, MEAN

DATA = herds()


def changed(column, row, value):
    return DATA.assign(**{column: DATA[column].astype(float).mask(DATA.index == row, value)})


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", changed("y", 7, -1), {}, "column 'y', row 7: -1 is negative"),
        ("y ~ x", changed("y", 9, 2.5), {}, "column 'y', row 9: 2.5 is not a whole number"),
        ("y ~ x", DATA.assign(y=0), {}, "zero in every row"),
        ("y ~ gram", DATA, {}, "Did you mean 'grams'"),
        ("y ~ x + one", DATA.assign(one=0.1), {}, "'one' is constant"),
        ("sick ~ x", DATA.assign(sick=True), {"family": "binomial"}, "only one value"),
        ("y ~ arm", DATA.assign(arm="control"), {}, "'arm' has only one level"),
        ("y ~ x + (1|herd)", DATA.assign(herd="A"), {}, "'herd' has only one level"),
        ("y ~ x", DATA.head(0), {}, "empty"),
        ("y ~ x", DATA.assign(x=np.nan), {}, "'x' is missing in 400 of 400"),
        ("y ~ offset(log(grams))", changed("grams", 3, 0), {}, r"column 'grams', row 3: .*log\(grams\).* is undefined"),
        ("y ~ 1 + (1|herd) + (1|copy)", DATA.assign(copy=DATA["herd"] + "x"), {}, "'herd' and 'copy' .* same groups"),
        ("x ~ 1 + (1|row)", DATA.assign(row=range(400)), {"family": "gaussian"}, "each level of 'row' has one row"),
        ("y ~ x", DATA.assign(y=50 * DATA["y"]), {}, "multiplier=50"),
        ("y ~ x", DATA.assign(y=50 * DATA["y"]), {"multiplier": 100}, "not a multiple of the multiplier 100"),
        ("y ~ x", DATA.assign(n=3), {"family": "binomial", "trials": "n"}, "more than the 3 trials"),
        ("y ~ x", DATA, {"family": "zinbb"}, "Did you mean 'zinb'"),
        ("y ~ x", DATA, {"zero": "~ x"}, "no zero part"),
        ("y ~ x + (1|herd) + (1|month)", DATA, {"quadrature": 9}, "one grouping factor"),
        ("w ~ 1 + (1|month)", DATA.assign(w=DATA["month"] ** 2), {"family": "gaussian"}, "no noise is left"),
        ("y ~ arm + (1|herd/pen)", DATA.assign(y=DATA["y"] * (DATA["arm"] == "control")), {"reml": True}, "Separation"),
        ("y ~ x", DATA, {"family": "binomial", "trials": 100}, "trials must name a column"),
        ("y ~ x", DATA, {"reml": "no"}, "True or False"),
        ("y ~ y + x", DATA, {}, "is the outcome"),
    ],
)
def test_message(formula, data, options, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.fit(formula, data, **options)


def test_rows_with_gaps_are_left_out_and_counted():
    gappy = changed("x", 3, np.nan).assign(herd=DATA["herd"].mask(DATA.index.isin([3, 8])))
    fit = hs.fit("y ~ x + (1|herd)", gappy)
    assert fit.loglik == pytest.approx(hs.fit("y ~ x + (1|herd)", DATA.drop([3, 8])).loglik)
    assert fit.to_dict()["notes"] == ["2 of 400 rows were left out for missing values: 1 in 'x', 2 in 'herd'."]


def test_a_multiplier_models_what_was_counted_and_predicts_on_the_users_scale():
    counted = hs.fit("y ~ x + (1|herd)", DATA, "hurdle-negbin")
    scaled = hs.fit(
        "y ~ x + (1|herd)", DATA.assign(y=(100 / 3 * DATA["y"]).round()), "hurdle-negbin", multiplier=100 / 3
    )
    assert scaled.loglik == pytest.approx(counted.loglik, abs=1e-5)
    assert scaled.predict()["mean"].tolist() == pytest.approx((100 / 3 * counted.predict()["mean"]).tolist(), rel=1e-3)
    assert scaled.predict(exceed=110)["p_exceed"].tolist() == pytest.approx(
        counted.predict(exceed=3)["p_exceed"].tolist(), abs=1e-3
    )


def test_no_variance_between_herds_is_a_named_boundary():
    same = DATA.head(20)
    fit = hs.fit("y ~ x + (1|herd)", same.loc[same.index.repeat(6)].assign(herd=np.tile(range(6), 20)))
    assert fit.random["sd"][0] == 0
    assert "variance of 'herd' is at its boundary of zero" in fit.boundaries[0]


def test_no_extra_zeros_is_a_named_boundary():
    data = DATA.assign(y=DATA["y"] + 1)
    fit = hs.fit("y ~ x + (1|herd)", data, "zinb")
    assert fit.loglik == pytest.approx(hs.fit("y ~ x + (1|herd)", data).loglik, abs=1e-6)
    assert fit.boundaries[0].startswith("No extra zeros")
    assert fit.coefficients["se"].isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("family", ["poisson", "negbin", "zinb", "hurdle-negbin"])
def test_a_group_without_any_count_keeps_the_other_ratios(family):
    data = herds(extra_zeros=0.2)
    data = data.assign(y=data["y"] * (data["arm"] == "control"))
    fit, alone = hs.fit("y ~ arm + x", data, family), hs.fit("y ~ x", data.query("arm == 'control'"), family)
    rows = fit.coefficients.query("part == 'mean'").set_index("term")
    assert any("separation" in text and "arm treated against control" in text for text in fit.boundaries)
    assert rows["se"]["x"] == pytest.approx(alone.coefficients["se"][1], rel=1e-2)
    assert fit.loglik == pytest.approx(alone.loglik, abs=1e-3)
    assert fit.predict(data.query("arm == 'treated'"))["mean"].max() < 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_no_model_ends_below_one_that_it_contains(seed):
    data = herds(
        seed,
        n=150,
        n_herds=[8, 90][seed % 2],
        sd=seed % 3 * 0.5,
        theta=[0, 1][seed // 2 % 2],
        extra_zeros=[0, 0.9][seed // 4],
    )
    fits = {name: hs.fit("y ~ x + (1|herd)", data, name) for name in ("poisson", "negbin", "zip", "zinb")}
    assert all(fit.converged for fit in fits.values())
    for larger, smaller in [("negbin", "poisson"), ("zip", "poisson"), ("zinb", "zip"), ("zinb", "negbin")]:
        assert fits[larger].loglik > fits[smaller].loglik - 1e-3


def test_where_laplace_has_only_spikes_the_fit_says_what_it_did_instead():
    data = herds(3, n=300, n_herds=200, sd=1, intercept=1.5)
    fit = hs.fit("y ~ x + (1|herd) + (1|month)", data, "zip", zero="~ 1")
    exact = hs.fit("y ~ x + (1|herd)", data, "zip", zero="~ 1")
    assert fit.converged
    assert "upward curvature left out" in " ".join(str(fit).split())
    assert fit.random["sd"][0] == pytest.approx(exact.random["sd"][0], rel=0.1)


def test_herds_that_are_all_or_nothing_fail_with_that_cause():
    fit = hs.fit("sick ~ x + (1|herd)", DATA.assign(sick=DATA["herd"] > "H12"), "binomial")
    assert not fit.converged
    assert "variance of 'herd' runs to its boundary at infinity (separation)" in fit.boundaries[0]


def test_a_fit_that_fails_shows_no_estimates_and_does_not_predict(monkeypatch):
    monkeypatch.setattr("herdstat.engine.maximise.unforeseen_gain", lambda *_: 1.0)
    fit = hs.fit("y ~ x + (1|herd)", DATA, "gaussian")
    assert fit.to_dict()["converged"] is False
    assert fit.coefficients["se"].isna().all()
    assert "did not converge" in str(fit)
    assert "Coefficients" not in str(fit)
    with pytest.raises(hs.HerdstatError, match="did not converge"):
        fit.predict()


@pytest.mark.parametrize("start", [0.5, None])
def test_groups_of_one_do_not_stand_in_for_overdispersion(monkeypatch, start):
    """With huge counts they make a second peak, hundreds of units lower, to which a small dispersion leads."""
    if start:
        monkeypatch.setattr(NegativeBinomial, "start", lambda *_: {MEAN: 11.5, DISPERSION: start})
    random = np.random.default_rng(0)
    counts = random.negative_binomial(1.5, 1e-5, 300) * (random.random(300) > 0.3)
    data = pd.DataFrame({"y": counts, "herd": range(300), "month": random.integers(0, 6, 300)})
    plain = hs.fit("y ~ 1", data, multiplier=1)
    assert hs.fit("y ~ 1 + (1|herd) + (1|month)", data, multiplier=1).loglik > plain.loglik - 1e-3


def zeros_by_chance(seed):
    """Nothing has any effect, and there are no extra zeros."""
    random = np.random.default_rng(seed)
    columns = {"a": random.choice(list("pq"), 150), "b": random.choice(list("rstu"), 150)}
    columns |= {"x": random.normal(size=150), "z": random.normal(size=150)}
    return pd.DataFrame(columns | {"y": random.negative_binomial(1, 1 / 6, 150)})


def test_a_zero_part_that_is_separated_by_chance_makes_no_term_significant():
    tests = pd.concat(hs.fit("y ~ a + b + x + z", zeros_by_chance(seed), "zinb").tests for seed in range(50))
    separated = tests[tests["by_likelihood"]]
    assert len(separated) > 60
    assert (separated["p"] < 0.05).mean() < 0.12  # without the prior it is 0.4


def test_a_zero_part_that_is_truly_separated_is_still_found():
    data = zeros_by_chance(0)
    data["y"] = (data["y"] + (data["a"] == "p")) * ((data["a"] == "p") | (data["z"] > 0))
    fit = hs.fit("y ~ a + x", data, "zinb")
    assert fit.tests["by_likelihood"][0]
    assert fit.tests["p"][0] < 0.001
    assert fit.lr_test(hs.fit("y ~ x", data, "zinb")).p == pytest.approx(fit.tests["p"][0], rel=0.02)


def test_a_step_in_the_zero_part_is_held_and_named(tmp_path):
    data = zeros_by_chance(1)
    data["y"] = np.where(data["x"] > 1.5, 0, data["y"] + 1)
    fit = hs.fit("y ~ x", data, "zinb")
    assert "held by a weak prior" in " ".join(fit.boundaries)
    assert hs.load(fit.save(tmp_path / "fit.json")).boundaries == fit.boundaries
    assert np.isfinite(fit.coefficients[["lower", "upper"]]).all(axis=None)
    assert fit.tests["p"][0] < 0.001
    level, slope, zero_level, zero_slope = fit.coefficients["estimate"]
    extra, mean = special.expit(zero_level + zero_slope * data["x"]), np.exp(level + slope * data["x"])
    counted = stats.nbinom.pmf(data["y"], fit.dispersion, fit.dispersion / (fit.dispersion + mean))
    assert fit.loglik == pytest.approx(np.log(extra * (data["y"] == 0) + (1 - extra) * counted).sum(), abs=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_two_large_crossed_factors_get_their_degrees_of_freedom(family):
    random = np.random.default_rng(0)
    herd, vet = random.integers(0, 200, 4000), random.integers(0, 120, 4000)
    effects = random.normal(0, 0.3, 200)[herd] + random.normal(0, 0.6, 120)[vet]
    data = pd.DataFrame({"herd": herd, "vet": vet, "trained": vet % 2, "y": random.poisson(np.exp(2 + effects))})
    fit = hs.fit("y ~ trained + (1|herd) + (1|vet)", data, family)
    assert fit.coefficients["df"][1] == pytest.approx(118, rel=0.1)


def test_samples_of_samples_of_herds_lead_to_the_same_maximum(monkeypatch):
    random = np.random.default_rng(0)
    herd = np.repeat(np.arange(3000), 4)
    data = pd.DataFrame({"herd": herd, "y": random.poisson(np.exp(random.normal(0, 0.7, 3000)))[herd]})
    whole = hs.fit("y ~ 1 + (1|herd)", data, "poisson")
    monkeypatch.setattr(starting, "_SAMPLED_ROWS", 40)
    monkeypatch.setattr(starting, "_SAMPLED_GROUPS", 10)
    assert hs.fit("y ~ 1 + (1|herd)", data, "poisson").loglik == pytest.approx(whole.loglik, abs=1e-3)
