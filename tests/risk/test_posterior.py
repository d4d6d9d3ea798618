from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import herdstat as hs
from herdstat.formula.scaling import orthonormal
from herdstat.risk import samplers
from herdstat.risk.animals import Animals
from herdstat.risk.diagnostics import diagnose
from herdstat.risk.example import HERD_SD, simulated_survey
from herdstat.risk.likelihood import HerdLikelihood
from herdstat.risk.posterior import Normalised, Posterior, Straightened, independent_axes

SCORES = np.linspace(-9, 9, 12_001)


def small_survey(seed, most_trials=1):
    """The first herd is all cases and the second has none."""
    random, herd = np.random.default_rng(seed), np.repeat(np.arange(6), [4, 12, 1, 3, 9, 31])
    columns, trials = np.array([np.ones(60), random.normal(0, 1, 60)]), random.integers(1, most_trials + 1, 60)
    cases = random.binomial(trials, np.array([1, 0, 0.3, 0.3, 0.3, 0.3])[herd])
    return Animals(columns, random.normal(0, 0.3, 60), herd, list("abcdef"), 1.0 * cases, 1.0 * trials)


def trapezoid_loglik(log_odds, herd, cases, trials, sd, skew=0.0, z=SCORES):
    shape = stats.skewnorm(skew)
    eta = log_odds[:, None] + sd * (z - shape.mean()) / shape.std()
    logs = pd.DataFrame(cases[:, None] * eta - trials[:, None] * np.logaddexp(0, eta)).groupby(herd).sum().to_numpy()
    return np.log(integrate.trapezoid(np.exp(logs) * shape.pdf(z), z)).sum()


@pytest.mark.parametrize("most_trials", [1, 15])
@pytest.mark.parametrize(("sd", "skew"), [(0.1, 0), (2.5, 0), (8, 0), (30, 0), (1.3, 2), (0.8, -3), (6, 3)])
def test_the_likelihood_is_the_integral_over_herd_effects(sd, skew, most_trials):
    animals, coefficients = small_survey(1, most_trials), np.array([[-1.0, 0.5]])
    likelihood, log_odds = HerdLikelihood(animals), animals.log_odds(coefficients)[:, 0]
    exact = trapezoid_loglik(log_odds, animals.herd, animals.cases, animals.trials, sd, skew)
    arguments = coefficients, np.array([sd], float), np.array([skew], float), False
    assert likelihood(*arguments)[0][0] == pytest.approx(exact, abs=2e-3)
    likelihood.fall = 20.0
    assert likelihood(*arguments)[0][0] == pytest.approx(exact, abs=1e-5)


def test_a_design_of_many_levels_gives_the_same_integral_and_gradient():
    animals = replace(small_survey(1), columns=np.tile(np.eye(30), 2))
    coefficients = np.random.default_rng(0).normal(size=30)

    def exact(coefficients):
        return trapezoid_loglik(
            animals.log_odds(coefficients[None])[:, 0], animals.herd, animals.cases, animals.trials, 1.0
        )

    value, gradient = HerdLikelihood(animals)(coefficients[None], np.ones(1), np.zeros(1), True)
    assert value[0] == pytest.approx(exact(coefficients), abs=2e-3)
    assert gradient[0, :30] == pytest.approx(optimize.approx_fprime(coefficients, exact, 1e-6), abs=2e-3)


@pytest.mark.parametrize("most_trials", [1, 15])
@pytest.mark.parametrize("priors", ["weak", "vague"])
def test_the_gradients_match_differences(priors, most_trials):
    animals, point = small_survey(2, most_trials), np.array([-0.7, 0.4, 0.1, 1.1])
    posterior = Posterior(animals, orthonormal(animals.columns), priors, True)
    posterior.likelihood.fall, mode = 25.0, posterior.mode()
    straight = Straightened(posterior, mode, posterior.rank)
    for density in (posterior, straight, Normalised(straight, mode.top.x, independent_axes(posterior, mode))):
        differences = optimize.approx_fprime(point, lambda x, density=density: density(x[None])[0][0], 1e-7)
        assert density(point[None], True)[1][0] == pytest.approx(differences, abs=1e-4)


@pytest.mark.parametrize("priors", ["weak", "vague"])
@pytest.mark.parametrize("sampler", ["independence", "Hamiltonian"])
def test_both_samplers_match_a_posterior_on_a_grid(priors, sampler, monkeypatch):
    monkeypatch.setattr(samplers, "_LEAST_EFFICIENCY", 2.0 * (sampler == "Hamiltonian"))
    cases = np.array([0, 0, 1, 1, 2, 3, 4, 5, 7, 9])
    frame = pd.DataFrame({"herd": np.repeat(np.arange(10), 12), "y": (np.arange(12) < cases[:, None]).ravel()})
    model = hs.fit_risk("y ~ 1 + (1|herd)", frame, priors=priors)
    assert model.converged
    assert model.to_dict()["sampler"].startswith(sampler)
    assert ("Divergences" in str(model)) == (model.divergences is not None) == (sampler == "Hamiltonian")
    level, log_sd = np.meshgrid(np.linspace(-7, 5, 121), np.linspace(-5, 2.5, 121))
    sd, z = np.exp(log_sd), np.linspace(-6, 6, 121)
    risk = special.expit(level[..., None] + sd[..., None] * z)
    weight = np.prod([(risk**k * (1 - risk) ** (12 - k)) @ stats.norm.pdf(z) for k in cases], axis=0)
    if priors == "weak":
        weight *= stats.norm.pdf(level, 0, 2.5) * stats.expon.pdf(sd) * sd
    else:
        weight *= stats.norm.pdf(level, 0, 100) * stats.invgamma.pdf(sd**2, 0.001, scale=0.001) * sd**2
    for (_, draws), grid, ess in zip(model.draws.items(), (level, sd), model.diagnostics["ess_bulk"], strict=True):
        assert abs(draws.mean() - np.average(grid, weights=weight)) < 4 * draws.std() / ess**0.5


def test_diagnostics_match_arviz():
    arviz = pytest.importorskip("arviz_stats.base").array_stats
    chains = np.random.default_rng(0).standard_normal((4, 1000, 3))
    for step in range(1, 1000):
        chains[:, step] += [0.0, 0.5, 0.8] * chains[:, step - 1]
    chains[0, :, 1] += 0.1
    rhat, bulk, tail = diagnose(chains := chains.round(1))
    theirs = np.moveaxis(chains, 2, 0)
    assert rhat == pytest.approx(arviz.rhat(theirs), abs=1e-6)
    assert bulk == pytest.approx(arviz.ess(theirs, method="bulk"), rel=0.02)
    assert tail == pytest.approx(arviz.ess(theirs, method="tail", prob=(0.05, 0.95)), rel=0.02)


def test_paths_that_hit_a_wall_are_counted_as_divergences():
    def normal(points, _):
        return -0.5 * (points**2).sum(axis=1), -points

    def walled(points, _):
        beyond = np.maximum(points - 1, 0)
        return -0.5 * (points**2 + 1e8 * beyond**2).sum(axis=1), -points - 1e8 * beyond

    counts, shape = [], samplers.Approximation(np.zeros(2), np.eye(2))
    for density in (normal, walled):
        chains = samplers.HamiltonianChains(density, shape, 4, np.random.default_rng(0))
        chains.advance(100)
        counts.append(chains.divergences)
    assert counts[0] == 0 < counts[1]


def test_divergences_fail_a_check_and_are_saved(cows, monkeypatch, tmp_path):
    monkeypatch.setattr(samplers, "_LEAST_EFFICIENCY", 2.0)
    monkeypatch.setattr(samplers, "_DIVERGENT", 0.1)
    model = hs.load(hs.fit_risk("ketosis ~ bhba + (1|herd)", cows.head(300)).save(tmp_path / "m.json"))
    assert model.to_dict()["divergences"] == model.divergences > 0
    assert f"{model.divergences:,} of the Hamiltonian sampler's" in str(model)
    assert "may be off" in " ".join(str(model).split())


def test_a_posterior_from_a_subsample_of_herds_is_that_from_all(monkeypatch):
    random, formula = np.random.default_rng(1), "ketosis ~ bhba + (1|herd)"
    cows = simulated_survey(random, HERD_SD * random.standard_normal(2000), 28_000)
    quick = hs.fit_risk(formula, cows)
    monkeypatch.setattr("herdstat.risk.estimation.subsampled", lambda *_: None)
    full = hs.fit_risk(formula, cows, seed=1)
    assert quick.fitted.estimates.sampling.herds_in_subsample < 700
    assert (np.abs(quick.draws.mean() - full.draws.mean()) < 0.1 * full.draws.std()).all()
    assert quick.draws.std().to_numpy() == pytest.approx(full.draws.std().to_numpy(), rel=0.08)


@pytest.mark.parametrize("effects", ["normal", "skew-normal"])
def test_maximum_likelihood_matches_a_plain_search_of_a_plain_integral(cows, effects):
    cows, z = cows.head(700).assign(bhba=lambda rows: rows["bhba"] / 100), np.linspace(-7, 7, 141)
    model = hs.fit_risk("ketosis ~ bhba + (1|herd)", cows, method="ml", effects=effects)
    bhba, herd, cases = (cows[name].to_numpy() for name in ("bhba", "herd", "ketosis"))

    def loglik(x):
        return trapezoid_loglik(x[0] + x[1] * bhba, herd, cases, np.ones(700), *x[2:], z=z)

    start = [-3.0, 1.0, 1.0] if effects == "normal" else [-3.0, 1.0, 1.0, 0.5]
    best = optimize.minimize(lambda x: x[3:] @ x[3:] / 2 - loglik(x), start).x
    assert [*model.coefficients["estimate"], model.herd_sd] == pytest.approx(best[:3], rel=2e-3)
    assert model.loglik == pytest.approx(loglik(best), abs=2e-3)
    null = stats.bernoulli.logpmf(cases, cases.mean()).sum()
    r2 = (1 - np.exp(2 * (null - loglik(best)) / 700)) / (1 - np.exp(2 * null / 700))
    assert model.nagelkerke_r2 == pytest.approx(r2, abs=1e-4)


@pytest.mark.parametrize(("once", "icc"), [(6, 0.798), (4, 0.866)])
def test_a_very_large_variance_is_estimated(once, icc):
    """`icc` is the correlation of a cow's two results, which two parameters fit exactly."""
    cows = pd.DataFrame({"cow": range(60), "positive": np.repeat([2, 1, 0], [30, once, 30 - once]), "n": 2})
    model = hs.fit_risk("positive ~ 1 + (1|cow)", cows, trials="n", method="ml")
    risks = special.expit(model.coefficients["estimate"][0] + model.herd_sd * SCORES)
    mean, both = (integrate.trapezoid(risks**power * stats.norm.pdf(SCORES), SCORES) for power in (1, 2))
    assert (both - mean**2) / (mean * (1 - mean)) == pytest.approx(icc, abs=1e-3)
    assert model.predict(cows.head(1))["risk"][0] == pytest.approx(mean, abs=2e-3)
    assert "120 results from 60 cows" in " ".join(str(hs.fit_risk("positive ~ (1|cow)", cows, trials="n")).split())


@pytest.mark.parametrize("method", ["bayes", "ml"])
def test_rows_of_several_animals_give_what_single_animals_give(cows, method):
    grouped = cows.groupby(["herd", "parity"], as_index=False).agg(sick=("ketosis", "sum"), n=("ketosis", "size"))
    single = hs.fit_risk("ketosis ~ parity + (1|herd)", cows, method=method)
    for formula, trials in (("sick", "n"), ("cbind(sick, n - sick)", None)):
        model = hs.fit_risk(f"{formula} ~ parity + (1|herd)", grouped, trials=trials, method=method)
        assert (model.n, model.nagelkerke_r2) == (1678, pytest.approx(single.nagelkerke_r2, abs=1e-4))
        gaps = (model.coefficients["estimate"] - single.coefficients["estimate"]) / single.coefficients["se"]
        assert gaps.abs().max() < 0.1
        ours, theirs = model.predict_herds(grouped), single.predict_herds(cows)
        assert ours["animals"].equals(theirs["animals"])
        assert ours["p_alarm"].to_numpy() == pytest.approx(theirs["p_alarm"].to_numpy(), abs=0.015)
    ours, theirs = (each.validate(folds=3, resamples=0).table.iloc[0] for each in (model, single))
    assert ours[["auc", "brier"]].tolist() == pytest.approx(theirs[["auc", "brier"]].tolist(), rel=0.01)
    with pytest.raises(hs.HerdstatError, match="number of animals in each row"):
        model.predict_herds(grouped.drop(columns="n"))


def test_a_collinear_term_is_dropped_and_named(cows):
    model = hs.fit_risk("ketosis ~ bhba + I(2 * bhba) + (1|herd)", cows)
    assert "were dropped: '2 * bhba'" in " ".join(str(model).split())
    assert model.loglik == pytest.approx(hs.fit_risk("ketosis ~ bhba + (1|herd)", cows).loglik, abs=0.01)


def test_a_factor_with_many_levels_and_few_cases_in_each_converges(cows):
    frame = cows.assign(breed=np.random.default_rng(0).integers(40, size=len(cows)))
    assert hs.fit_risk("ketosis ~ bhba + C(breed) + (1|herd)", frame).converged


def test_a_handful_of_cases_is_named_wherever_the_model_is_used(cows, model):
    few = cows.assign(ketosis=cows["ketosis"] * (cows["ketosis"].cumsum() % 25 == 0))
    weak = hs.fit_risk("ketosis ~ acetone + bhba + (1|herd)", few)
    texts = str(weak), *weak.predict(few).attrs["notes"], str(weak.validate(folds=3, resamples=0))
    assert all("rests on only 6 cases" in " ".join(text.split()) for text in texts)
    assert model.caution is None


@pytest.mark.parametrize(("column", "words"), [("village", "118 villages"), ("calf_id", "118 calves"), ("x", "'x'")])
def test_groups_are_called_by_their_column(cows, column, words):
    cows = cows.rename(columns={"herd": column})
    model = hs.fit_risk(f"ketosis ~ bhba + (1|{column})", cows, method="ml")
    for result in (model, model.validate(folds=2, resamples=20), model.herd_report(cows)):
        text = " ".join(str(result).split())
        assert words in text
        assert "herd" not in text.lower()


@pytest.mark.parametrize("method", ["bayes", "ml"])
def test_an_empty_cell_is_dropped_and_its_risk_left_empty(cows, method):
    cows = cows.assign(old=cows["parity"] > 2)
    seen = cows[~(cows["old"] & (cows["season"] == "winter"))]
    model = hs.fit_risk("ketosis ~ old * season + (1|herd)", seen, method=method)
    assert model.coefficients["estimate"].isna().sum() == 1
    assert model.predict(cows)["risk"].notna().tolist() == cows.index.isin(seen.index).tolist()


def test_a_fit_that_fails_says_so_and_predicts_nothing(formula, cows, monkeypatch, tmp_path):
    monkeypatch.setattr(samplers, "MOST_DRAWS", 200)
    monkeypatch.setattr("herdstat.risk.diagnostics.LEAST_ESS", 10**6)
    model = hs.fit_risk(formula, cows.head(200), chains=2, draws=200)
    assert "did not converge" in str(model)
    assert model.to_dict()["coefficients"] is None
    for use in (lambda: model.predict(cows), model.validate, lambda: model.save(tmp_path / "m.json")):
        with pytest.raises(hs.HerdstatError, match="did not converge"):
            use()


def test_separation_is_refused_by_ml_and_noted_under_priors(cows):
    frame = cows.head(600).assign(dry=lambda rows: (rows["ketosis"] == 0) & (rows.index % 9 == 0))
    with pytest.raises(hs.HerdstatError, match="Separation"):
        hs.fit_risk("ketosis ~ dry + (1|herd)", frame, method="ml")
    assert "separation" in str(hs.fit_risk("ketosis ~ dry + (1|herd)", frame))


def test_a_level_without_cases_is_named_even_as_the_reference_and_gets_a_plausible_ratio(cows):
    healthy = cows.index[cows["ketosis"] == 0]
    frame = cows.assign(vet=np.array(list("bcd"))[cows.index % 3])
    frame.loc[healthy[:40], "vet"] = "a"
    with pytest.raises(hs.HerdstatError, match="marked out by 'vet a' all have"):
        hs.fit_risk("ketosis ~ vet + (1|herd)", frame, method="ml")
    frame.loc[healthy[:40], "vet"] = ["b"] * 35 + ["z"] * 5
    ratio = hs.fit_risk("ketosis ~ vet + (1|herd)", frame).ratios.iloc[-1]
    assert 1e-6 < ratio["lower"] < 1 < ratio["upper"]


def test_herds_that_do_not_differ_give_a_boundary_and_usable_risks():
    frame = pd.DataFrame({"herd": np.repeat(np.arange(20), 10), "y": np.tile(np.arange(10) < 2, 20)})
    model = hs.fit_risk("y ~ 1 + (1|herd)", frame, method="ml")
    assert model.herd_sd == 0
    assert "boundary" in str(model)
    risks = model.predict(frame)
    assert risks["risk"].to_numpy() == pytest.approx(0.2, abs=1e-4)
    assert ((risks["lower"] < 0.19) & (risks["upper"] > 0.21)).all()
