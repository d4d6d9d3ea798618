import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from browser import check_report
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score, roc_curve

import herdstat as hs
from herdstat.risk.accuracy import find_cutoffs
from herdstat.risk.animals import Animals
from herdstat.risk.fitted import true_levels


@pytest.fixture(scope="module")
def validation(model):
    return model.validate(folds=4, paper=True)


@pytest.fixture(scope="module")
def external(model):
    return model.validate(hs.example("ketosis", seed=1), opinion=hs.example("opinions", seed=1), paper=True)


def test_measures_match_other_packages(external):
    found = external.predictions
    for row in external.table.itertuples():
        risk = found[row.method]
        assert row.auc == pytest.approx(roc_auc_score(found["outcome"], risk))
        assert row.brier == pytest.approx(brier_score_loss(found["outcome"], risk))
        slope = sm.Logit(found["outcome"], sm.add_constant(logit(risk))).fit(disp=0).params.iloc[1]
        assert row.calibration_slope == pytest.approx(slope, rel=1e-5)


def test_intervals_match_a_plain_bootstrap_of_herds(external):
    found, random = external.predictions, np.random.default_rng(0)
    herd = pd.factorize(found["herd"])[0]
    weights = random.multinomial(118, np.full(118, 1 / 118), 400)[:, herd]
    aucs = [roc_auc_score(found["outcome"], found["FREQ"], sample_weight=row) for row in weights]
    limits = external.table.loc[0, ["auc_lower", "auc_upper"]].tolist()
    assert limits == pytest.approx(np.quantile(aucs, [0.025, 0.975]), abs=0.01)


def test_cutoffs_match_the_roc_curve(validation):
    outcome, risk = (validation.predictions[name].to_numpy() for name in ("outcome", "FREQ"))
    false, true, _ = roc_curve(outcome, risk, drop_intermediate=False)
    youden, strict, _ = (risk > cutoff for cutoff in find_cutoffs(risk, outcome, 1 - outcome))
    assert youden[outcome == 1].mean() - youden[outcome == 0].mean() == pytest.approx((true - false).max())
    assert strict[outcome == 0].mean() == pytest.approx(false[false <= 0.05].max())


def herds_with(slope, random, n_herds=30):
    herd = np.repeat(np.arange(n_herds), random.integers(5, 36, n_herds))
    x = random.standard_normal(len(herd))
    risk = expit(-1.5 + slope * x + random.normal(0, 1.3, n_herds)[herd])
    return pd.DataFrame({"herd": herd, "x": x, "sick": random.random(len(herd)) < risk})


@pytest.mark.parametrize("slope", [0.0, 0.3, 1.0])
def test_the_cross_validated_auc_is_that_in_fresh_herds(slope):
    """Risks pooled over folds as they are give pure noise an AUC of about 0.4."""
    random, gaps, covered = np.random.default_rng(1), [], 0
    fresh = herds_with(slope, random, 3000)
    rising = roc_auc_score(fresh["sick"], fresh["x"])
    for _ in range(80):
        model = hs.fit_risk("sick ~ x + (1|herd)", herds_with(slope, random), method="ml")
        truth = rising if model.coefficients["estimate"][1] > 0 else 1 - rising
        row = model.validate(folds=5, resamples=200, jobs=1).table.iloc[0]
        gaps.append(row["auc"] - truth)
        covered += row["auc_lower"] <= truth <= row["auc_upper"]
    assert abs(np.mean(gaps)) < 0.02
    assert covered >= 70


def test_a_model_without_predictors_has_an_auc_of_a_half(cows):
    found = hs.fit_risk("ketosis ~ 1 + (1|herd)", cows).validate(folds=5)
    assert found.table["auc"].tolist() == [pytest.approx(0.5)]
    assert "does not clearly tell" in " ".join(str(found).split())


def test_the_papers_rows_come_only_when_asked_for(model, validation):
    plain = model.validate(folds=4)
    assert plain.table["method"].tolist() == ["No opinion", "Learned trust"]
    pd.testing.assert_frame_equal(plain.table, validation.table.iloc[5:7].reset_index(drop=True))
    for name in ("FREQ", "Bayes0", "Optimal5"):
        assert name in str(validation)
        assert name not in str(plain)
    assert (plain.predictions.groupby("herd")["fold"].nunique() == 1).all()


def test_a_held_out_herds_outcomes_reach_neither_its_risks_nor_its_cutoffs(validation, formula, cows, opinions):
    held = validation.predictions["fold"] == 1
    flipped = cows.assign(ketosis=cows["ketosis"].mask(held, 1 - cows["ketosis"]))
    other = hs.fit_risk(formula, flipped, opinions).validate(folds=4, paper=True, jobs=2)
    honest = validation.table.query("not bound")["method"].tolist()
    assert "Learned trust" in honest
    pd.testing.assert_frame_equal(other.predictions.loc[held, honest], validation.predictions.loc[held, honest])
    assert (other.scores.cutoffs[:, 0] == validation.scores.cutoffs[:, 0]).all()
    assert not other.predictions.loc[~held, honest].equals(validation.predictions.loc[~held, honest])


def test_any_number_of_cores_gives_the_same(model):
    assert model.validate(folds=3, jobs=1).to_dict() == model.validate(folds=3, jobs=2).to_dict()


@pytest.mark.parametrize("scheme", ["split", "apparent", "external"])
def test_one_job_stays_on_one_thread(model, cows, monkeypatch, scheme):
    monkeypatch.setenv("HERDSTAT_THREADS", "2")
    monkeypatch.setattr("herdstat.risk.scoring._ROWS_IN_PIECE", 100)
    monkeypatch.setattr("herdstat.runtime.threads._pool", lambda *_: pytest.fail("Threads were used."))
    model.validate(cows if scheme == "external" else None, scheme=scheme, resamples=0, jobs=1)


def test_a_predictor_worse_than_chance_stays_below_a_half(model, cows, tmp_path):
    loaded = hs.load(model.save(tmp_path / "m.json"))
    assert loaded.validate(cows.assign(ketosis=1 - cows["ketosis"])).table.loc[0, "auc"] < 0.3
    with pytest.raises(hs.HerdstatError, match="only on a second table"):
        loaded.validate()


def test_split_and_apparent_say_what_they_are(model, cows, opinions):
    assert model.validate(scheme="split").n_herds == 24
    apparent = model.validate(scheme="apparent", trust=0.3)
    assert str(apparent).startswith("Apparent accuracy")
    for method, trust in (("Learned trust", None), ("Stated trust", 0.3)):
        assert apparent.predictions[method].tolist() == pytest.approx(
            model.predict(cows, opinions, trust=trust)["risk"]
        )
    assert apparent.levels.query("levels == 3")["herds"].tolist() == [51, 48, 19]


def test_a_level_that_the_training_herds_lack_is_left_out_and_counted(formula, cows):
    frame = cows.assign(parity=cows["parity"].mask(cows["herd"] == "H001", 9))
    found = hs.fit_risk(formula, frame).validate(folds=2)
    assert "H001" not in set(found.predictions["herd"])
    assert f"{(cows['herd'] == 'H001').sum()} animals were left out" in " ".join(found.origin.notes)


def test_tied_herds_share_their_levels():
    outcome = 1.0 * (np.arange(10) < np.array([0, 0, 0, 0, 1, 2, 3, 4, 5, 6])[:, None]).ravel()
    herd = np.repeat(np.arange(10), 10)
    cows = Animals(np.ones((1, 100)), np.zeros(100), herd, list("abcdefghij"), outcome, np.ones(100))
    _, lowest, highest = true_levels(cows, 5)
    assert lowest.tolist() == [1, 1, 1, 1, 3, 3, 4, 4, 5, 5]
    assert highest.tolist() == [2, 2, 2, 2, 3, 3, 4, 4, 5, 5]


def test_reports_open(model, validation, tmp_path):
    check_report(model.report(tmp_path / "model.html"), figures=2)
    assert "(bound)" in check_report(validation.report(tmp_path / "validation.html"), figures=3).text
