"""Maximum likelihood. The herd SD may take either sign here, which makes zero an ordinary point."""

from functools import partial

import numpy as np

from herdstat.arrays import Floats
from herdstat.families.normal import normal_quantile
from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.risk.posterior.parameters import SCORING_DRAWS, Parameters, representatives
from herdstat.risk.posterior.peak import Peak, find_peak

_NO_SD = 1e-3
# A skew of zero is always a local maximum, since the skewness grows as its cube.
_SKEW_STARTS = (0.0, -2.5, 2.5)


def maximise(likelihood: Likelihood, random: np.random.Generator) -> Parameters:
    rank, (start, guess) = likelihood.rank, likelihood.start()
    density = partial(_penalised, likelihood)
    starts = [np.append(start[:-1], skew) for skew in _SKEW_STARTS] if likelihood.is_skewed else [start]
    peak = max((find_peak(density, start, guess) for start in starts), key=lambda peak: round(peak.value, 4))
    noise = random.standard_normal((SCORING_DRAWS, likelihood.size))
    probes = np.tile(peak.point, (3, 1))
    probes[:, rank] *= [0.5, 1.0, 1.5]
    points_suffice = likelihood.settle_points(probes)
    peak = find_peak(density, peak.point, peak.covariance)
    draws = representatives(noise @ np.linalg.cholesky(peak.covariance).T, peak.point, peak.covariance)
    loglik = float(likelihood(peak.point[None])[0][0])
    return Parameters(
        _wald(likelihood, peak), likelihood.as_reported(draws), True, loglik, peak.converged, points_suffice
    )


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
    margin = normal_quantile(0.95) * errors
    summary = np.array([estimate, errors, estimate - margin, estimate + margin])
    summary[2, -2] = max(summary[2, -2], 0.0)
    return summary
