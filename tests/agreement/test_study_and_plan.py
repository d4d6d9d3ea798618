import numpy as np
import pytest

import herdstat as hs
from herdstat.agreement.design import PAPER_DESIGN, lay_out, parents_in

VARIANCES = {"pen": 0.4, "day": 0.1, "pen:day": 0.15, "vet": 0.08}


def test_the_papers_design_has_180_rows_in_30_pens():
    rows = lay_out(PAPER_DESIGN, [], parents_in(PAPER_DESIGN)).rows
    assert rows.groupby("dairy")["pen"].nunique().tolist() == [8, 11, 7, 4]
    assert len(rows) == len(rows.drop_duplicates()) == 180


def test_profile_intervals_cover_in_the_papers_scenarios():
    study = hs.icc_study("scenarios", estimators="reml-paper", replicates=25)
    assert len(study.table) == 16
    assert study.table["truth"][0] == pytest.approx(0.338178, abs=1e-6)
    summary = study.summary.iloc[0]
    assert summary["failed"] == 0
    assert 0.93 <= summary["coverage"] <= 0.99
    assert summary["width"] < 0.59


def test_measures_match_theory_for_a_one_way_gaussian_design_for_any_jobs():
    options = {"design": {"herd": 60, "repeats": 4}, "variances": {"herd": 1.0}, "family": "gaussian", "dispersion": 1}
    study = hs.icc_study(**options, estimators="reml", replicates=400, interval=None, jobs=1)
    row = study.table.iloc[0]
    assert row["truth"] == 0.5
    assert row["variance"] == pytest.approx(2 * 0.5**2 * 2.5**2 / (4 * 3 * 59), abs=3 * row["variance_se"])
    assert row["mse"] == pytest.approx(row["bias"] ** 2 + row["variance"] * 399 / 400)
    assert row["bias_se"] == pytest.approx((row["variance"] / 400) ** 0.5)
    assert hs.icc_study(**options, estimators="reml", replicates=400, interval=None, jobs=2).table.equals(study.table)


def test_leaving_out_a_real_unit_effect_lowers_the_icc():
    design, variances = {"pen": 40, "day": 4, "vet": 4}, VARIANCES | {"pen:day": 0.5}
    study = hs.icc_study(
        design=design,
        variances=variances,
        differ="vet",
        intercept=2,
        dispersion=5,
        estimators=["reml", "reml-paper"],
        interval=None,
        replicates=20,
    )
    with_unit, without = study.table["bias"]
    assert abs(with_unit) < 0.04
    assert without < -0.2


def test_the_grid_preset_has_its_surface():
    study = hs.icc_study("grid", replicates=2)
    assert len(study.table) == 2 * 6 * 6
    assert len(study.plot("surface").axes) == 2


@pytest.mark.parametrize("over", ["repeats", "day", "vet"])
def test_reliability_is_the_correlation_of_simulated_means(over):
    random, size, k = np.random.default_rng(0), 600_000, 3
    pen = random.normal(0, 0.4**0.5, size)
    one_day = random.normal(0, 0.25**0.5, size)

    def mean():
        day = random.normal(0, 0.25**0.5, (k, size)) if over == "day" else one_day
        vet = random.normal(0, 0.08**0.5, (k if over == "vet" else 1, size))
        return random.negative_binomial(3, 3 / (3 + np.exp(1 + pen + day + vet)), (k, size)).mean(axis=0)

    plan = hs.plan(variances=VARIANCES, differ="vet", over=over, intercept=1, dispersion=3)
    assert plan.reliability(k) == pytest.approx(np.corrcoef(mean(), mean())[0, 1], abs=0.008)


def test_samples_needed_is_the_first_to_reach_the_target_and_one_vet_never_averages_out():
    options = {"variances": VARIANCES, "differ": "vet", "intercept": 1, "dispersion": 3, "target": 0.9}
    vets, repeats = hs.plan(over="vet", **options), hs.plan(over="repeats", **options)
    assert vets.reliability(vets.samples_needed - 1) < 0.9 <= vets.reliability(vets.samples_needed)
    assert repeats.samples_needed is None
    assert repeats.ceiling == pytest.approx(np.expm1(0.65) / np.expm1(0.73))
    assert "never averages out" in " ".join(str(repeats).split())


def test_a_pilot_plans_with_its_own_estimates_and_more_vets_narrow_the_interval():
    pilot = hs.icc("count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)", hs.example("colonies"), "vet")
    designs = [{"dairy": 4, "pen": 6, "day": 2, "vet": 2}, {"dairy": 24, "pen": 3, "day": 2, "vet": 6}]
    plan = hs.plan(pilot, over="vet", designs=designs, replicates=15)
    assert plan.reliability(1) == pytest.approx(pilot.estimate)
    assert plan.designs["samples"].tolist() == [96, 864]
    assert plan.designs["width"][1] < 0.6 * plan.designs["width"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say what the mean is over"),
        ({"over": "days"}, "Did you mean 'day'"),
        ({"over": "day", "dispersion": None}, "Give dispersion"),
        ({"over": "day", "variances": {"pen": -1}}, "variance of 'pen' must be a number"),
        ({"over": "day", "designs": [{"pen": 9, "day": 2}]}, "no factor 'vet'"),
        ({"over": "day", "designs": [{"pen": 9, "day": 2, "vet": 1}]}, "'vet' has only one level"),
        ({"over": "day", "designs": [{"pen": 10**5, "day": 10**5, "vet": 2}]}, "limit"),
    ],
)
def test_message(options, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.plan(**{"variances": VARIANCES, "dispersion": 2} | options)


def test_one_table_is_a_design_and_a_pilot_keeps_its_own_truths(tmp_path):
    colonies = hs.example("colonies")
    colonies.to_csv(tmp_path / "design.csv")
    pilot = hs.icc("count ~ (1|dairy/pen) + (1|day) + (1|vet)", colonies, "vet", interval=None)
    for design in (colonies, str(tmp_path / "design.csv")):
        assert hs.plan(pilot, over="day", designs=design, replicates=2).designs["samples"].tolist() == [180]
    assert "One sample reaches" in str(hs.plan(pilot, over="day", target=0.3))
    with pytest.raises(hs.HerdstatError, match="A pilot has its own"):
        hs.plan(pilot, over="day", dispersion=3)
