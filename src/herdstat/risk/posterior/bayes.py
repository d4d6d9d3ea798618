"""Sample the posterior until the chains are good, or it is clear that they will not be."""

import numpy as np

from herdstat.risk.posterior.density import Density
from herdstat.risk.posterior.diagnostics import LEAST_ESS, are_good, diagnose
from herdstat.risk.posterior.hamiltonian import HamiltonianChains
from herdstat.risk.posterior.independence import IndependenceChains, Proposal, tune
from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.risk.posterior.parameters import SCORING_DRAWS, Parameters, representatives
from herdstat.risk.posterior.peak import find_peak
from herdstat.risk.settings import Settings
from herdstat.runtime.arrays import Floats

Sampler = type[IndependenceChains | HamiltonianChains]

MOST_DRAWS = 8000
"""For each chain, unless more were asked for."""
_LEAST_EFFICIENCY = 0.1
_PROBES = 16
_CONSTANT = np.array([[1.0], [np.inf], [np.inf]])
_PRIOR_LED = 0.35  # the posterior's SD as a share of the prior's; a half-normal keeps 0.6


def sample_posterior(likelihood: Likelihood, settings: Settings, random: np.random.Generator) -> Parameters:
    density, rank = Density(likelihood, settings.priors), likelihood.rank
    start, guess = likelihood.start()
    start[rank] = 0.0
    peak = find_peak(density, start, guess)
    # A vague prior can leave the log of the herd SD almost flat at the mode, but never for long.
    shrink = np.ones(likelihood.size)
    shrink[rank:] = 1 / np.sqrt(np.maximum(peak.covariance.diagonal()[rank:], 1.0))
    proposal = Proposal(peak.point, np.linalg.cholesky(peak.covariance) * shrink[:, None])
    probes = peak.point + random.standard_normal((_PROBES, likelihood.size)) @ proposal.root.T
    points_suffice = likelihood.settle_points(density.natural(probes))
    proposal, efficiency = tune(density, proposal, random)
    # Hamiltonian paths need an accurate gradient, which a quadrature that has not settled cannot give.
    samplers: list[Sampler] = [IndependenceChains, IndependenceChains, HamiltonianChains]
    for sampler in samplers[2 * (efficiency < _LEAST_EFFICIENCY) :] if points_suffice else samplers[:1]:
        runner = sampler(density, proposal, settings.chains, random)
        chains, diagnostics = _run(runner, density, settings.draws)
        if are_good(diagnostics):
            break
        proposal = proposal.widened(chains.reshape(-1, likelihood.size))
    flat, reported = chains.reshape(-1, likelihood.size), likelihood.as_reported(density.natural(chains))
    summary = _summary(reported.reshape(len(flat), -1))
    converged = are_good(diagnostics)
    draws = representatives(flat, flat.mean(axis=0), np.cov(flat.T)) if converged else flat[:SCORING_DRAWS]
    prior_led = np.flatnonzero(summary[1, :-2] > _PRIOR_LED * density.prior_sds)
    return Parameters(
        summary=summary,
        draws=likelihood.as_reported(density.natural(draws)),
        plug_in=False,
        loglik=float(likelihood(density.natural(peak.point[None]))[0][0]),
        converged=converged,
        points_suffice=points_suffice,
        sampler=runner.name,
        n_draws=chains.shape[1],
        diagnostics=diagnostics,
        prior_led=tuple(prior_led.tolist()),
        chains=reported,
    )


def _run(runner: IndependenceChains | HamiltonianChains, density: Density, draws: int) -> tuple[Floats, Floats]:
    """Chains, doubled in length until they are good, and their diagnostics."""
    likelihood, chains = density.likelihood, runner.advance(draws)
    while True:
        reported = likelihood.as_reported(density.natural(chains))
        diagnostics = diagnose(reported if likelihood.is_skewed else reported[..., :-1])
        # A column that a fold of the data leaves empty has a coefficient of exactly zero.
        diagnostics[:, : reported.shape[2] - 2][:, ~likelihood.basis.transform.any(axis=1)] = _CONSTANT
        is_hopeless = not diagnostics[1:].min() * MOST_DRAWS / chains.shape[1] > LEAST_ESS / 2
        if are_good(diagnostics) or is_hopeless or 2 * chains.shape[1] > MOST_DRAWS:
            return chains, diagnostics
        chains = np.concatenate([chains, runner.advance(chains.shape[1])], axis=1)


def _summary(draws: Floats) -> Floats:
    """Means, but the median of the herd SD, which then gives the median of the variance and of the ICC too."""
    estimate = draws.mean(axis=0)
    estimate[-2] = np.median(draws[:, -2])
    return np.vstack([estimate, draws.std(axis=0, ddof=1), np.quantile(draws, [0.025, 0.975], axis=0)])
