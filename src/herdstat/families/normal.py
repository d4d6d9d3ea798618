"""The standard normal distribution, which random effects and Wald intervals share."""

from functools import cache
from statistics import NormalDist

import numpy as np

from herdstat.errors import require_proportion
from herdstat.runtime.arrays import Floats


def normal_quantile(level: float) -> float:
    """The half-width, in SDs, of an interval with this coverage."""
    require_proportion("level", level)
    return NormalDist().inv_cdf((1 + level) / 2)


@cache
def normal_rule(points: int, dimensions: int = 1) -> tuple[Floats, Floats]:
    """Nodes (nodes, dimensions) and weights that average over the standard normal distribution."""
    line, weights = np.polynomial.hermite_e.hermegauss(points)
    grid = np.indices((points,) * dimensions).reshape(dimensions, -1).T
    return np.ascontiguousarray(line[grid]), (weights / weights.sum())[grid].prod(axis=1)
