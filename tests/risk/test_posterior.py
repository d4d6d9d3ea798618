import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import herdstat as hs
from herdstat.risk.cows import Cows
from herdstat.risk.posterior import bayes
from herdstat.risk.posterior.density import Density
from herdstat.risk.posterior.diagnostics import diagnose
from herdstat.risk.posterior.likelihood import Likelihood


def small_survey(seed):
    random, herd = np.random.default_rng(seed), np.repeat(np.arange(5), [1, 3, 9, 17, 30])
    design = np.column_stack([np.ones(60), random.normal(50, 10, 60)])
    return Cows(design, random.normal(0, 0.3, 60), herd, list("abcde"), 1.0 * (random.random(60) < 0.3))


@pytest.mark.parametrize(("sd", "skew"), [(0.1, 0.0), (2.5, 0.0), (1.3, 2.0), (0.8, -3.0)])
def test_the_likelihood_is_the_integral_over_herd_effects(sd, skew):
    cows = small_survey(1)
    likelihood, point = Likelihood(cows, True), np.array([-1.0, 0.5, sd, skew])
    likelihood._use(64)
    eta, shape = cows.design @ likelihood.as_reported(point)[:2] + cows.offset, stats.skewnorm(skew)
    z = np.linspace(-9, 9, 4001)
    risks = special.expit(eta[:, None] + sd * (z - shape.mean()) / shape.std())
    chances = np.where(cows.outcome[:, None] == 1, risks, 1 - risks)
    herds = [integrate.trapezoid(chances[cows.herd == herd].prod(axis=0) * shape.pdf(z), z) for herd in range(5)]
    assert likelihood(point[None])[0][0] == pytest.approx(np.log(herds).sum(), abs=1e-5)


@pytest.mark.parametrize("priors", ["weak", "vague"])
def test_the_gradient_matches_differences(priors):
    density, point = Density(Likelihood(small_survey(2), True), priors), np.array([-0.7, 0.4, 0.1, 1.1])
    density.likelihood._use(64)
    differences = optimize.approx_fprime(point, lambda x: density(x[None])[0][0], 1e-7)
    assert density(point[None], True)[1][0] == pytest.approx(differences, abs=1e-4)


@pytest.mark.parametrize("priors", ["weak", "vague"])
@pytest.mark.parametrize("sampler", ["independence", "Hamiltonian"])
def test_both_samplers_match_a_posterior_on_a_grid(priors, sampler, monkeypatch):
    monkeypatch.setattr(bayes, "_LEAST_EFFICIENCY", 2.0 * (sampler == "Hamiltonian"))
    cases = np.array([0, 0, 1, 1, 2, 3, 4, 5, 7, 9])
    frame = pd.DataFrame({"herd": np.repeat(np.arange(10), 12), "y": (np.arange(12) < cases[:, None]).ravel()})
    model = hs.fit_risk("y ~ 1 + (1|herd)", frame, priors=priors)
    assert model.converged
    assert model.to_dict()["sampler"].startswith(sampler)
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


@pytest.mark.parametrize("by_own_quadrature", [False, True])
def test_maximum_likelihood_matches_the_general_engine(formula, cows, by_own_quadrature, monkeypatch):
    if by_own_quadrature:
        monkeypatch.setattr("herdstat.risk.posterior.maximum._by_engine", lambda _: None)
    ours, theirs = hs.fit_risk(formula, cows, method="ml"), hs.fit(formula, cows, "binomial")
    for column in ("estimate", "se"):
        assert ours.coefficients[column].to_numpy() == pytest.approx(theirs.coefficients[column].to_numpy(), rel=3e-3)
    assert ours.herd_sd == pytest.approx(theirs.random["sd"][0], rel=2e-3)
    null = stats.bernoulli.logpmf(cows["ketosis"], cows["ketosis"].mean()).sum()
    r2 = (1 - np.exp(2 * (null - theirs.loglik) / len(cows))) / (1 - np.exp(2 * null / len(cows)))
    assert ours.nagelkerke_r2 == pytest.approx(r2, abs=1e-4)


def test_a_fit_that_fails_says_so_and_predicts_nothing(formula, cows, monkeypatch, tmp_path):
    monkeypatch.setattr(bayes, "MOST_DRAWS", 200)
    monkeypatch.setattr("herdstat.risk.posterior.diagnostics.LEAST_ESS", 10**6)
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


def test_herds_that_do_not_differ_give_a_boundary_and_usable_risks():
    frame = pd.DataFrame({"herd": np.repeat(np.arange(20), 10), "y": np.tile(np.arange(10) < 2, 20)})
    model = hs.fit_risk("y ~ 1 + (1|herd)", frame, method="ml")
    assert model.herd_sd == 0
    assert "boundary" in str(model)
    risks = model.predict(frame)
    assert risks["risk"].to_numpy() == pytest.approx(0.2, abs=1e-4)
    assert ((risks["lower"] < 0.19) & (risks["upper"] > 0.21)).all()
