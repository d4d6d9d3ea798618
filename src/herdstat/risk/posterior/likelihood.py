"""The likelihood of the development herds, on columns whose units and correlations do not matter."""

from itertools import pairwise

import numpy as np

from herdstat.families.normal import gauss_hermite
from herdstat.formula.scaling import orthonormal
from herdstat.risk.cows import Cows
from herdstat.risk.posterior.integral import integrate
from herdstat.runtime.arrays import Floats
from herdstat.runtime.threads import on_threads

_POINTS = (6, 10, 16, 24, 40, 64, 100)
_NEGLIGIBLE = 0.003  # a change in log density, across the posterior, that no number of draws here would show
_MOST_SETS, _MOST_ODDS = 128, 4_000_000
_CELLS_WORTH_THREADS = 20_000_000


class Likelihood:
    """A point holds the coefficients of `basis.columns`, the herd SD and, if the effects are skewed, the skew."""

    def __init__(self, cows: Cows, is_skewed: bool) -> None:
        ordered, starts = cows.by_herd()
        self.cows, self.is_skewed = ordered, is_skewed
        self.basis = orthonormal(ordered.design.T)
        self.rank = len(self.basis.columns)
        self.size = self.rank + 1 + is_skewed
        self._herds = np.ascontiguousarray(self.basis.columns.T), ordered.offset, ordered.outcome, np.unique(starts)
        self._sets = int(np.clip(_MOST_ODDS // np.diff(starts).max(), 4, _MOST_SETS))
        self._use(16)

    def __call__(self, points: Floats, with_gradient: bool = False) -> tuple[Floats, Floats]:
        """From (sets, size) to the values and the gradients, which are zero unless asked for."""

        def batch(first: int) -> tuple[Floats, Floats]:
            chosen = points[first : first + self._sets]
            parameters = np.zeros((self.rank + 2, len(chosen)))
            parameters[: self.size] = chosen.T
            return integrate(self._herds, parameters, self._rule, with_gradient)

        shared = len(points) * len(self.cows) > _CELLS_WORTH_THREADS
        values, gradients = zip(*(on_threads if shared else map)(batch, range(0, len(points), self._sets)), strict=True)
        return np.concatenate(values), np.hstack(gradients)[: self.size].T

    def settle_points(self, probes: Floats) -> bool:
        """Use the fewest quadrature points that give `probes` the right relative likelihoods; False if none do."""
        self._use(_POINTS[0])
        coarse = self(probes)[0]
        for fewer, more in pairwise(_POINTS):
            self._use(more)
            fine = self(probes)[0]
            if np.std(fine - coarse) < _NEGLIGIBLE:
                self._use(fewer)
                return True
            coarse = fine
        return False

    def start(self) -> tuple[Floats, Floats]:
        """A point with the overall prevalence and a herd SD of 1, and a guess at the variances there."""
        share = self.cows.outcome.mean()
        point, herds = np.zeros(self.size), len(self._herds[3]) - 1
        level = np.log(share / (1 - share)) - self.cows.offset
        point[: self.rank] = self.basis.columns @ level / len(level)
        point[self.rank] = 1.0
        variances = np.full(self.size, 1 / (len(level) * share * (1 - share)))
        variances[[0, self.rank]] += 1 / herds
        variances[self.rank + 1 :] = 0.2
        return point, np.diag(variances)

    def as_reported(self, points: Floats) -> Floats:
        """(..., terms + 2): the coefficients of the user's columns, a herd SD that is not negative, and the skew."""
        sd = points[..., self.rank : self.rank + 1]
        skew = points[..., -1:] * np.where(sd < 0, -1, 1) if self.is_skewed else np.zeros_like(sd)
        return np.concatenate([points[..., : self.rank] @ self.basis.transform.T, np.abs(sd), skew], axis=-1)

    def _use(self, points: int) -> None:
        nodes, weights = gauss_hermite(points)
        self._rule = np.array([nodes, np.log(weights) + 0.5 * nodes**2])
