import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from simulated import estimates, herds

import herdstat as hs

DATA = herds(n=900, sd=0.9, extra_zeros=0.3)
DATA.loc[DATA["herd"].isin(["H01", "H02", "H03"]) & (DATA.index % 3 > 0), "y"] = 0


@pytest.mark.parametrize("family", ["zinb", "hurdle-negbin"])
def test_a_new_herd_is_averaged_over_both_parts_effects(family):
    fit = hs.fit("y ~ x + (1|herd)", DATA, family, zero="~ x + (1|herd)")
    random, size = np.random.default_rng(0), 1_000_000
    mean, zero = (
        estimates(fit, part) @ [1, 0.5] + random.normal(0, sd, size)
        for part, sd in zip(("mean", "zero"), fit.random["sd"], strict=True)
    )
    theta = fit.dispersion
    counts = random.negative_binomial(theta, theta / (theta + np.exp(mean)))
    while family == "hurdle-negbin" and (again := counts == 0).any():
        counts[again] = random.negative_binomial(theta, theta / (theta + np.exp(mean[again])))
    counts *= random.random(size) > expit(zero)
    row = fit.predict(pd.DataFrame({"x": [0.5], "herd": ["new"]}), exceed=10).iloc[0]
    assert row["new_group"]
    assert row["mean"] == pytest.approx(counts.mean(), rel=0.01)
    assert [row["p_zero"], row["p_exceed"]] == pytest.approx([(counts == 0).mean(), (counts > 10).mean()], abs=0.002)


def test_a_known_herd_uses_its_own_effect_and_a_new_pen_in_it_is_averaged():
    fit = hs.fit("y ~ x + offset(log(grams)) + (1|herd/pen)", DATA)
    effects = fit.effects.set_index("level")["effect"]
    new = pd.DataFrame({"x": 1.0, "grams": 2.0, "herd": "H05", "pen": [2, 9]}, index=["a", "b"])
    in_herd = 2 * np.exp(estimates(fit).sum() + effects["H05"])
    predicted = fit.predict(new)
    assert predicted.index.tolist() == ["a", "b"]
    assert predicted["mean"].tolist() == pytest.approx(
        in_herd * np.exp([effects["H05:2"], fit.random["variance"][1] / 2])
    )


def test_intervals_for_known_groups_match_hendersons_equations():
    fit = hs.fit("x ~ grams + (1|herd/pen)", DATA.assign(x=DATA["x"] + DATA["y"] ** 0.5), "gaussian", interval="wald")
    groups = [pd.get_dummies(DATA["herd"]), pd.get_dummies(DATA["herd"] + DATA["pen"].astype(str))]
    design = np.hstack(
        [np.ones((900, 1)), DATA[["grams"]], *(g * sd for g, sd in zip(groups, fit.random["sd"], strict=True))]
    ).astype(float)
    precision = design.T @ design / fit.dispersion**2 + np.diag(1.0 * (np.arange(design.shape[1]) > 1))
    errors = np.sqrt(np.einsum("ij,ji->i", design, np.linalg.solve(precision, design.T)))
    predicted = fit.predict()
    assert (predicted["upper"] - predicted["mean"]).tolist() == pytest.approx(1.959964 * errors, rel=1e-4)


def test_intervals_for_a_new_herd_cover_the_true_mean():
    truth, covered = np.exp(1.0 + 0.6**2 / 2) * 0.7, 0
    for seed in range(100):
        fit = hs.fit("y ~ x + arm + (1|herd)", herds(seed, 500, 50, extra_zeros=0.3), "zinb", zero="~ 1", quadrature=1)
        row = fit.predict(pd.DataFrame({"x": [0.0], "arm": ["control"]})).iloc[0]
        covered += row["lower"] < truth < row["upper"]
    assert 89 <= covered <= 99


def test_a_row_with_a_gap_stays_in_its_place():
    fit = hs.fit("y ~ x + arm + (1|herd)", DATA)
    new = DATA.head(3).assign(x=[0.1, np.nan, 0.3])
    predicted = fit.predict(pl.from_pandas(new))
    assert predicted["mean"].isna().tolist() == [False, True, False]
    assert predicted["mean"][2] == pytest.approx(fit.predict(new.tail(1))["mean"].iloc[0])
    assert "1 of 3 rows was left out" in predicted.attrs["notes"][0]
    assert fit.predict(new.assign(x=np.nan))["mean"].isna().all()


def test_results_for_the_fitted_rows_keep_the_frames_index_also_when_pickled():
    shuffled = DATA.sample(frac=1, random_state=0).assign(x=lambda frame: frame["x"].mask(frame.index == 4))
    fit = pickle.loads(pickle.dumps(hs.fit("y ~ x + arm + (1|herd)", shuffled)))
    pd.testing.assert_frame_equal(fit.predict(), fit.predict(shuffled))
    assert fit.simulate().index.equals(shuffled.index.drop(4))
    assert fit.check(simulations=40).residuals.index.equals(shuffled.index.drop(4))


def test_the_overall_ratio_is_that_of_the_predicted_means():
    fit = hs.fit("y ~ x + arm + (1|herd)", DATA, "hurdle-negbin")
    overall = fit.ratios.query("part == 'overall'").set_index("term")["ratio"]

    def total(**columns):
        return fit.predict(DATA.drop(columns="herd").assign(**columns))["mean"].sum()

    assert overall["arm[treated]"] == pytest.approx(total(arm="treated") / total(arm="control"))
    assert overall["x"] == pytest.approx(total(x=DATA["x"] + 1) / total())


def test_simulations_are_repeatable_and_have_the_predicted_mean():
    fit = hs.fit("y ~ x + (1|herd)", DATA, "zinb")
    assert fit.simulate(3).equals(fit.simulate(3))
    assert not fit.simulate(3).equals(fit.simulate(3, seed=1))
    assert fit.simulate(300, new_groups=False).mean().mean() == pytest.approx(fit.predict()["mean"].mean(), rel=0.02)
    assert fit.simulate(600).mean().mean() == pytest.approx(fit.predict(DATA[["x"]])["mean"].mean(), rel=0.04)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ ns(x, df=3) + poly(grams, 2) + C(month) + (1 + x|herd)", {"family": "negbin", "interval": "profile"}),
        ("y ~ bs(x, df=4) + scale(month):arm + offset(log(grams)) + (1|herd/pen)", {"family": "hurdle-poisson"}),
        ("y ~ arm", {"family": "zinb", "multiplier": 1}),
        ("x ~ arm + (1|herd) + (1|month)", {"family": "gaussian"}),
    ],
)
def test_a_saved_model_is_the_same_without_its_rows(formula, options, tmp_path):
    fit = hs.fit(formula, DATA, **options)
    path = fit.save(tmp_path / "model.json")
    loaded, new = hs.load(path), herds(seed=5, n=30, n_herds=25)
    pd.testing.assert_frame_equal(loaded.predict(new, exceed=3), fit.predict(new, exceed=3))
    assert loaded.to_dict() == fit.to_dict()
    assert str(loaded) == str(fit)
    assert repr(DATA["x"].iloc[5].item()) not in path.read_text()
    with pytest.raises(hs.HerdstatError, match="holds no rows"):
        loaded.check()


def test_a_damaged_model_is_refused(tmp_path):
    path = hs.fit("y ~ x + (1|herd)", DATA).save(tmp_path / "model.json")
    stored = json.loads(path.read_text())
    stored["model"]["effects"]["modes"].pop()
    path.write_text(json.dumps(stored))
    with pytest.raises(hs.HerdstatError, match="damaged"):
        hs.load(path)
