import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from browser import check_report
from scipy import special, stats

import herdstat as hs
from herdstat.risk.example import HERD_SD, simulated_survey
from herdstat.risk.scoring import LARGEST_EXACT, _binomial_chances, _exact_chances


def opinion(level, levels=5, herd="H001", **more):
    return pd.DataFrame({"herd": herd, "level": np.atleast_1d(level), "levels": levels, **more})


def design_of(rows):
    parities = (rows["parity"] == parity for parity in (2, 3, 4))
    return np.array([np.ones(len(rows)), rows["acetone"], rows["bhba"], *parities], float)


def brute_force(model, rows, size=300_000):
    """(size, rows) risks, and the herd's normal score in each."""
    random, draws = np.random.default_rng(5), model.draws.to_numpy()
    picked, score = draws[random.integers(len(draws), size=size)], random.standard_normal(size)
    effect = score
    if draws.shape[1] == 8:
        delta = picked[:, 7] / np.hypot(1, picked[:, 7])
        raw = delta * np.abs(score) + np.sqrt(1 - delta**2) * random.standard_normal(size)
        effect = (raw - delta * np.sqrt(2 / np.pi)) / np.sqrt(1 - 2 * delta**2 / np.pi)
        score = special.ndtri(special.ndtr(raw) - 2 * special.owens_t(raw, picked[:, 7]))
    return special.expit(picked[:, :6] @ design_of(rows) + (picked[:, 6] * effect)[:, None]), score


def assert_matches(found, risks):
    assert found["risk"].to_numpy() == pytest.approx(risks.mean(axis=0), rel=0.02)
    assert pytest.approx(np.quantile(risks, [0.025, 0.975], axis=0), rel=0.06) == found[["lower", "upper"]].to_numpy().T


@pytest.mark.parametrize("effects", ["normal", "skew-normal"])
@pytest.mark.parametrize(("level", "levels", "trust"), [(1, 2, 0), (1, 2, 1), (2, 3, 1), (5, 5, 1), (4, 5, 0.6)])
def test_slices_match_brute_force(formula, cows, effects, level, levels, trust):
    model, rows = hs.fit_risk(formula, cows, effects=effects), cows.head(4)
    risks, score = brute_force(model, rows)
    seen = trust * score + np.sqrt(1 - trust**2) * np.random.default_rng(6).standard_normal(len(score))
    risks = risks[np.ceil(special.ndtr(seen) * levels) == level]
    assert_matches(model.predict(rows, opinion(level, levels), trust=trust), risks)
    medians = model.predict(rows, opinion(level, levels), trust=trust, summary="median")["risk"].to_numpy()
    assert medians == pytest.approx(np.median(risks, axis=0), rel=0.025)


def test_two_experts_and_tested_cows_combine_by_bayes_rule(model, cows):
    """Under each draw of the parameters, which a new herd's results leave as they are."""
    rows, tested = cows.head(3), cows.iloc[3:8].assign(ketosis=[1, 0, 0, 0, 0])
    draws, score = model.draws.to_numpy(), np.linspace(-6, 6, 121)
    risks = special.expit((draws[:, :6] @ design_of(cows.head(8)))[:, :, None] + draws[:, 6, None, None] * score)
    weight = risks[:, 3] * (1 - risks[:, 4:]).prod(axis=1) * stats.norm.pdf(score)
    weight *= special.ndtr(0.5 * score / 0.75**0.5) * special.ndtr(0.7 * score / 0.51**0.5)
    found = model.predict(rows, opinion([2, 2], 2, expert=["a", "b"]), tested, {"a": 0.5, "b": 0.7})
    means = np.einsum("dz,drz->dr", weight / weight.sum(axis=1, keepdims=True), risks[:, :3])
    assert found["risk"].to_numpy() == pytest.approx(means.mean(axis=0), rel=0.01)


@pytest.mark.parametrize(("sensitivity", "specificity"), [(0.7, 0.9), (0.6, 1.0), ((14, 20), (17, 20))])
@pytest.mark.parametrize("positives", [0, 4])
def test_an_imperfect_test_counts_by_bayes_rule(model, cows, sensitivity, specificity, positives):
    results, random = np.arange(12) < positives, np.random.default_rng(7)
    rows, tested = cows.head(3).assign(herd="new"), cows.iloc[3:15].assign(herd="new", ketosis=results)
    risks, _ = brute_force(model, cows.head(15))
    se, sp = (
        random.beta(each[0] + 0.5, each[1] - each[0] + 0.5, (len(risks), 1)) if isinstance(each, tuple) else each
        for each in (sensitivity, specificity)
    )
    positive = se * risks[:, 3:] + (1 - sp) * (1 - risks[:, 3:])
    weight = np.where(results, positive, 1 - positive).prod(axis=1)
    found = model.predict(rows, tested=tested, sensitivity=sensitivity, specificity=specificity)["risk"].to_numpy()
    assert found == pytest.approx(weight @ risks[:, :3] / weight.sum(), rel=0.03)
    assert found != pytest.approx(model.predict(rows, tested=tested)["risk"].to_numpy(), rel=0.05)


def test_the_doubt_about_a_learned_trust_is_carried_into_risks(formula, cows, opinions):
    model, rows = hs.fit_risk(formula, cows, opinions.query("levels == 5").head(25)), cows.head(4)
    (expert,), random = model.fitted.experts, np.random.default_rng(8)
    (trusts, chances), (risks, score) = np.transpose(expert.posterior), brute_force(model, rows, 1_000_000)
    assert expert.upper - expert.lower > 0.5
    trust = random.choice(trusts, len(score), p=chances / chances.sum())
    is_lowest = trust * score + np.sqrt(1 - trust**2) * random.standard_normal(len(score)) < expert.cuts[0]
    assert_matches(model.predict(rows, opinion(1)), risks[is_lowest])
    certain = replace(expert, posterior=[(expert.trust, 1.0)])
    narrower = replace(model, fitted=replace(model.fitted, experts=(certain,))).predict(rows, opinion(1))
    assert (model.predict(rows, opinion(1))["upper"] > narrower["upper"]).all()


def test_the_herd_report_gives_the_numbers_of_predict_herds_as_percentages(model, cows, tmp_path):
    rows = cows[cows["herd"] < "H004"].replace({"H002": "<b>$A$</b>"})
    report, table = model.herd_report(rows, alarm=0.15), model.predict_herds(rows, alarm=0.15)
    pd.testing.assert_frame_equal(report.table, table)
    assert check_report(report.report(tmp_path / "herds.html"), figures=4).text.count("a forecast, not a diag") == 3
    row = table.set_index("herd").loc["H003"]
    page = " ".join(str(model.herd_report(rows[rows["herd"] == "H003"], alarm=0.15)).split())
    assert f"more than 15% of these animals are cases of ketosis: the chance is {row['p_alarm']:.0%}" in page
    assert f"({row['lower']:.0%} to {row['upper']:.0%})" in page


def test_predictors_in_other_units_are_named(model, cows):
    notes = model.predict(cows.assign(bhba=cows["bhba"] * 1000)).attrs["notes"]
    assert any("'bhba' is far outside" in note for note in notes)
    assert not model.predict(cows).attrs["notes"]


def test_one_experts_scales_count_once(model, cows):
    both, finest = (model.predict(cows.head(40), given) for given in (opinion([2, 5], [2, 5]), opinion(5)))
    pd.testing.assert_frame_equal(both, finest)
    others = cows.head(40)["herd"] != "H001"
    assert others.any()
    pd.testing.assert_frame_equal(finest[others], model.predict(cows.head(40))[others])


@pytest.mark.parametrize("size", [10, 150])
def test_herd_prevalence_matches_brute_force(model, cows, size):
    rows = cows.head(size).assign(herd="new")
    risks, _ = brute_force(model, rows, 40_000)
    shares = (np.random.default_rng(1).random(risks.shape) < risks).mean(axis=1)
    found = model.predict_herds(rows, cutoff=0.2).iloc[0]
    assert found["prevalence"] == pytest.approx(shares.mean(), abs=0.003)
    assert found["p_alarm"] == pytest.approx((shares > 0.1 + 1e-9).mean(), abs=0.01)
    assert [found["lower"], found["upper"]] == pytest.approx(np.quantile(shares, [0.025, 0.975]), abs=1.01 / size)
    assert found["flagged"] == (model.predict(rows)["risk"] > 0.2).sum()


@pytest.mark.parametrize(("size", "error"), [(1, 1e-12), (40, 1e-12), (41, 0.02), (400, 0.01)])
@pytest.mark.parametrize("centre", [-4, -1, 2])
def test_the_count_of_cases_is_poisson_binomial(size, error, centre):
    eta = np.random.default_rng(size).normal(centre, 1.3, size)
    risks = special.expit(eta)
    if size <= LARGEST_EXACT:
        found = _exact_chances(eta[None, :, None] - 0.7, np.array([[0.7]]))[0]
    else:
        found = _binomial_chances(size, risks.sum(keepdims=True), np.array([risks @ (1 - risks)]))
    exact = stats.poisson_binom.pmf(np.arange(size + 1), risks)
    assert found.cumsum() / found.sum() == pytest.approx(exact.cumsum(), abs=error)


def test_risk_in_new_herds_is_averaged_over_herd_effects(formula):
    random = np.random.default_rng(3)
    old, new = (simulated_survey(random, HERD_SD * random.standard_normal(3000), 30_000) for _ in range(2))
    model = hs.fit_risk(formula, old, method="ml")
    assert model.predict(new)["risk"].mean() == pytest.approx(new["ketosis"].mean(), abs=0.01)
    fixed, median = (model.predict(new.head(3000), summary=name)["risk"] for name in ("fixed", "median"))
    assert fixed.mean() < new["ketosis"].mean() - 0.015
    assert median.to_numpy() == pytest.approx(fixed.to_numpy(), rel=1e-3)


@pytest.mark.parametrize("trust", [-0.8, 0.0, 0.6, 1.0])
def test_trust_and_cuts_are_recovered(formula, trust):
    random = np.random.default_rng(4)
    score, noise = random.standard_normal((2, 1500))
    cows = simulated_survey(random, HERD_SD * score, 22_000)
    level = 1 + np.searchsorted([0.2, 1.0], trust * score + np.sqrt(1 - trust**2) * noise)
    expert = hs.fit_risk(formula, cows, opinion(level, 3, cows["herd"].unique()), method="ml").experts.iloc[0]
    assert expert["trust"] == pytest.approx(max(trust, 0), abs=0.08)
    assert expert["cuts"] == pytest.approx([0.2, 1.0], abs=0.1)
    assert expert["seems_reversed"] == (trust < 0)


def test_rows_keep_their_order_and_gaps_are_counted(model, cows, opinions):
    mixed = cows.sample(frac=1, random_state=0).astype({"bhba": float})
    mixed.loc[7, "bhba"] = np.nan
    found = model.predict(mixed, opinions)
    assert found.index.equals(mixed.index)
    assert found.loc[7].isna().all()
    assert "1 of 1,678 rows" in " ".join(found.attrs["notes"])
    pd.testing.assert_frame_equal(found.drop(7).sort_index(), model.predict(cows, opinions).drop(7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, c: m.predict(c, opinion(6)), "level 6 is outside its scale"),
        (lambda m, c: m.predict(c, opinion(1, herd="H999")), "herd 'H999', which is not in"),
        (lambda m, c: m.predict(c, opinion([1, 2])), "already has another level"),
        (lambda m, c: m.predict(c, opinion(1, expert="Bo")), "'Bo' is new.*Give trust"),
        (lambda m, c: m.predict(c, opinion([1, 5], expert=["a", "b"]), trust=1), "disagree on herd 'H001'"),
        (lambda m, c: m.predict(c, opinion(1), trust=1.5), "from 0 to 1"),
        (lambda m, c: m.predict(c.drop(columns="bhba")), "no column 'bhba'"),
        (lambda m, c: m.predict(c.assign(parity=9)), "level '9' was not seen"),
        (lambda m, c: m.predict(c, tested=c.assign(herd="x")), "None of the tested"),
        (lambda m, c: hs.fit_risk("ketosis ~ bhba + (1|herd)", c.assign(ketosis=0)), "only one value"),
        (lambda m, c: hs.fit_risk("y ~ 1 + (1|herd)", c.assign(y=c["herd"] > "H080"), method="ml"), "same outcome"),
        (lambda m, c: m.predict(c, sensitivity=0.9), "Give tested too"),
        (lambda m, c: m.predict(c, tested=c, sensitivity=0.4, specificity=0.6), "ensitivity"),
        (lambda m, c: hs.fit_risk("ketosis ~ bhba", c), "exactly one random term"),
    ],
)
def test_mistakes_are_named(model, cows, call, message):
    with pytest.raises(hs.HerdstatError, match=message):
        call(model, cows)


def test_a_saved_model_predicts_the_same_in_a_new_process(model, cows, opinions, tmp_path):
    path = model.save(tmp_path / "risk.json")
    assert "H001" not in path.read_text()
    code = (
        f"import herdstat as hs; m = hs.load({str(path)!r}); c, o = hs.example('ketosis'), hs.example('opinions'); "
        "print([m.predict(c, o)['risk'].tolist(), m.predict_herds(c)['flagged'].tolist()])"
    )
    risks, flagged = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert risks == pytest.approx(model.predict(cows, opinions)["risk"].tolist(), rel=1e-12)
    assert flagged == model.predict_herds(cows)["flagged"].tolist()
    assert hs.load(path).to_dict() == model.to_dict()
    path.write_text(path.read_text().replace('"coefficients": [[', '"coefficients": [[1, ', 1))
    with pytest.raises(hs.HerdstatError, match="damaged"):
        hs.load(path)


@pytest.mark.parametrize("stranger", ["yes", 1, "lam"])
def test_tested_outcomes_in_other_words_do_not_pass_for_healthy(formula, cows, tmp_path, stranger):
    named = cows.assign(ketosis=cows["ketosis"].map({0: "sound", 1: "lame"}))
    model = hs.load(hs.fit_risk(formula, named, method="ml", event="lame").save(tmp_path / "model.json"))
    new, tested = named.iloc[:2], named.iloc[2:12]
    assert (model.predict(new, tested=tested.assign(ketosis="Sound"))["risk"] < model.predict(new)["risk"]).all()
    with pytest.raises(
        hs.HerdstatError, match=f"In the tested animals.*'{stranger}' is none of the outcomes.*'lame' or 'sound'"
    ):
        model.predict(new, tested=tested.assign(ketosis=stranger))


def test_messages_say_which_table_is_at_fault(model, cows):
    with pytest.raises(hs.HerdstatError, match="no column 'levels' in the opinions"):
        model.predict(cows, opinion=opinion(1).drop(columns="levels"))
    with pytest.raises(hs.HerdstatError, match="no column 'bhba' in the tested animals"):
        model.predict(cows, tested=cows.drop(columns="bhba"))


def test_herds_numbered_in_a_categorical_can_be_joined(model, cows):
    numbered = cows.assign(herd=pd.Categorical(pd.factorize(cows["herd"])[0]))
    assert len(numbered.merge(model.predict_herds(numbered), on="herd")) == len(cows)


def test_a_row_left_out_keeps_its_herd(model, cows):
    new = cows.head(3).assign(herd=["a", "b", "c"], bhba=[1.0, np.nan, 0.5])
    scored = model.predict(new, with_inputs=True)
    assert scored["herd"].tolist() == ["a", "b", "c"]
    assert scored["risk"].isna().tolist() == [False, True, False]
