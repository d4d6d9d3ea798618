"""The posterior density: the likelihood and the priors, with the herd SD on the log scale."""

import numpy as np

from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.runtime.arrays import Floats

WEAK_SD, VAGUE_SD = 2.5, 100.0
_VAGUE_GAMMA = 0.001
_LARGEST_LOG_SD = 20.0


class Density:
    """Weak: normal on coefficients of standardised columns, and exponential(1) on the herd SD.

    Vague: normal on the coefficients as they are, and inverse gamma on the herd variance. The skew is standard normal.
    """

    def __init__(self, likelihood: Likelihood, priors: str) -> None:
        self.likelihood, self._is_weak = likelihood, priors == "weak"
        basis, cows = likelihood.basis, likelihood.cows
        self.prior_sds = WEAK_SD / basis.spreads if self._is_weak else np.full(len(basis.spreads), VAGUE_SD)
        self._to_scores = basis.transform / self.prior_sds[:, None]
        self._shift = np.zeros(len(self.prior_sds))
        if self._is_weak and (cows.design[:, 0] == 1).all():
            # The intercept's prior is on the log odds of the average cow, so the origin of a column is immaterial.
            self._to_scores[0] = cows.design.mean(axis=0) @ basis.transform / WEAK_SD
            self._shift[0] = cows.offset.mean() / WEAK_SD
            self.prior_sds[0] = np.inf

    def __call__(self, points: Floats, with_gradient: bool = False) -> tuple[Floats, Floats]:
        rank, natural = self.likelihood.rank, self.natural(points)
        value, gradient = self.likelihood(natural, with_gradient)
        sd, log_sd, skew = natural[:, rank], points[:, rank], points[:, rank + 1 :]
        scores = points[:, :rank] @ self._to_scores.T + self._shift
        if self._is_weak:
            of_sd, slope = log_sd - sd, 1 - sd
        else:
            of_sd, slope = -_VAGUE_GAMMA * (2 * log_sd + sd**-2), 2 * _VAGUE_GAMMA * (sd**-2 - 1)
        value += of_sd - 0.5 * (scores**2).sum(axis=1) - 0.5 * (skew**2).sum(axis=1)
        gradient[:, :rank] -= scores @ self._to_scores
        gradient[:, rank] = gradient[:, rank] * sd + slope
        gradient[:, rank + 1 :] -= skew
        return np.where(np.isfinite(value) & (np.abs(log_sd) < _LARGEST_LOG_SD), value, -np.inf), gradient

    def natural(self, points: Floats) -> Floats:
        """As the likelihood takes them."""
        natural, rank = points.copy(), self.likelihood.rank
        natural[..., rank] = np.exp(np.clip(points[..., rank], -_LARGEST_LOG_SD, _LARGEST_LOG_SD))
        return natural
