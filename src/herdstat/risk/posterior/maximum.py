"""Maximum likelihood. The herd SD may take either sign here, which makes zero an ordinary point."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from herdstat.data import Factor
from herdstat.engine.maximise import Method
from herdstat.engine.problem import Problem, Term
from herdstat.engine.search import Search
from herdstat.families.catalogue import family_named
from herdstat.families.table import MEAN
from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.risk.posterior.parameters import SCORING_DRAWS, Parameters, representatives
from herdstat.risk.posterior.peak import Peak, find_peak
from herdstat.runtime.arrays import Floats

_NO_SD = 1e-3
# A skew of zero is always a local maximum, since the skewness grows as its cube.
_SKEW_STARTS = (0.0, -2.5, 2.5)


def maximise(likelihood: Likelihood, random: np.random.Generator) -> Parameters:
    peak, loglik, points_suffice = _by_engine(likelihood) or _by_own_quadrature(likelihood)
    noise = random.standard_normal((SCORING_DRAWS, likelihood.size))
    draws = representatives(noise @ np.linalg.cholesky(peak.covariance).T, peak.point, peak.covariance)
    return Parameters(
        _wald(likelihood, peak), likelihood.as_reported(draws), True, loglik, peak.converged, points_suffice
    )


def _by_engine(likelihood: Likelihood) -> tuple[Peak, float, bool] | None:
    """None where it gives no covariance to draw from: for skewed effects, and at a boundary."""
    if likelihood.is_skewed:
        return None
    cows = likelihood.cows
    herds = Factor(cows.herd, cows.labels).take(np.ones(len(cows), bool))
    term = Term("herd", herds.codes, len(herds.levels))
    columns = np.ascontiguousarray(likelihood.basis.columns)
    problem = Problem(family_named("binomial"), cows.outcome, {MEAN: columns}, {MEAN: cows.offset}, (term,))
    order = problem.group_order()
    found = Search(Method()).solve(problem if order is None else problem.take(order))
    if not found.converged or len(found.flat) or abs(found.parameters[-1]) < _NO_SD:
        return None
    return Peak(found.parameters, found.loglik, found.covariance, True), float(found.loglik), found.points_suffice


def _by_own_quadrature(likelihood: Likelihood) -> tuple[Peak, float, bool]:
    (start, guess), density = likelihood.start(), partial(_penalised, likelihood)
    starts = [np.append(start[:-1], skew) for skew in _SKEW_STARTS] if likelihood.is_skewed else [start]
    peak = max((find_peak(density, start, guess) for start in starts), key=lambda peak: round(peak.value, 4))
    probes = np.tile(peak.point, (3, 1))
    probes[:, likelihood.rank] *= [0.5, 1.0, 1.5]
    points_suffice = likelihood.settle_points(probes)
    peak = find_peak(density, peak.point, peak.covariance)
    return peak, float(likelihood(peak.point[None])[0][0]), points_suffice


def _penalised(likelihood: Likelihood, points: Floats, with_gradient: bool) -> tuple[Floats, Floats]:
    """The skew keeps its standard normal prior: without one its estimate is often infinite."""
    value, gradient = likelihood(points, with_gradient)
    skew = points[:, likelihood.rank + 1 :]
    gradient[:, likelihood.rank + 1 :] -= skew
    return value - 0.5 * (skew**2).sum(axis=1), gradient


def _wald(likelihood: Likelihood, peak: Peak) -> Floats:
    rank, transform = likelihood.rank, likelihood.basis.transform
    estimate = likelihood.as_reported(peak.point)
    estimate[-2] *= estimate[-2] > _NO_SD
    of_terms = np.einsum("ij,jk,ik->i", transform, peak.covariance[:rank, :rank], transform)
    errors = np.sqrt(np.concatenate([of_terms, peak.covariance.diagonal()[rank:], [0.0]])[: len(estimate)])
    margin = ndtri(0.975) * errors
    summary = np.array([estimate, errors, estimate - margin, estimate + margin])
    summary[2, -2] = max(summary[2, -2], 0.0)
    return summary
