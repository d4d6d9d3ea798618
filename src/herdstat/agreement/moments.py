"""The covariance and variance of two measurements on the observed scale, from a model's parameters.

A measurement is B·C: B is 1 unless the zero part makes it 0, and C comes from the family's distribution. The two parts'
effects are independent, so every moment is a product of one from each.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from herdstat.families.catalogue import Family
from herdstat.families.distributions import Counts, expit
from herdstat.runtime.arrays import Floats

_LARGEST_VARIANCE = 150.0  # beyond it e^(2·variance) overflows, and the ICC has long stopped changing


class Predictor(NamedTuple):
    """The linear predictor of one part."""

    centre: float
    shared: float
    apart: float
    """The variances of the effects that the two measurements share, and of those that they do not."""


class Moments(NamedTuple):
    mean: float
    covariance: float
    variance: float
    within: float
    """The part of `variance` that the family's distribution leaves, given all effects."""
    zeros: float = 0.0
    """The part that comes from the zero part's coin toss."""

    @property
    def correlation(self) -> float:
        return min(1.0, max(0.0, self.covariance / self.variance)) if self.variance > 0 else 0.0


def pair_moments(family: Family, predictors: Sequence[Predictor], dispersion: float, trials: float = 1.0) -> Moments:
    first, distribution = predictors[0], family.distribution
    if family.name == "gaussian":
        return Moments(first.centre, first.shared, first.shared + first.apart + dispersion, dispersion)
    if isinstance(distribution, Counts):
        mean, cross, square, within = _lognormal(first, dispersion, distribution.power)
    else:
        mean, cross, square, within = _numerical(
            lambda x: distribution.mean(x, dispersion, trials),
            lambda x: distribution.variance(x, dispersion, trials),
            first,
        )
    through, both, twice = 1.0, 1.0, 1.0
    if family.zeros:
        through, both, twice, _ = _numerical(lambda x: expit(-x), np.zeros_like, predictors[1])
    squared_mean = (through * mean) ** 2
    covariance = both * cross - squared_mean if first.shared or predictors[-1].shared else 0.0
    variance = through * (square + within) - squared_mean
    return Moments(through * mean, covariance, variance, through * within, (through - twice) * square)


def _lognormal(predictor: Predictor, dispersion: float, power: int) -> tuple[float, float, float, float]:
    """With m the conditional mean: E m, E m₁m₂, E m², and E of the conditional variance."""
    total = predictor.shared + predictor.apart
    shrink = _LARGEST_VARIANCE / max(total, _LARGEST_VARIANCE)
    total, shared = total * shrink, predictor.shared * shrink
    mean = math.exp(min(max(predictor.centre, -100.0), 100.0) + total / 2)
    square = mean * mean * math.exp(total)
    return mean, mean * mean * math.exp(shared), square, mean + dispersion * (square if power == 2 else mean)


def _numerical(
    mean: Callable[[Floats], Floats], variance: Callable[[Floats], Floats], predictor: Predictor
) -> tuple[float, float, float, float]:
    """The same by the trapezoid rule, over the shared effects and within them over the others."""
    (shared, shared_weights), (apart, apart_weights) = _rule(predictor.shared), _rule(predictor.apart)
    grid = np.add.outer(predictor.centre + shared, apart)
    values = mean(grid)
    given_shared = values @ apart_weights
    square, within = (float(shared_weights @ array @ apart_weights) for array in (values**2, variance(grid)))
    return float(shared_weights @ given_shared), float(shared_weights @ given_shared**2), square, within


def _rule(variance: float) -> tuple[Floats, Floats]:
    """Points and weights for a normal of this variance. A squared mean is heaviest two SDs out for each unit of SD."""
    if not variance > 0:
        return np.zeros(1), np.ones(1)
    spread = math.sqrt(min(variance, _LARGEST_VARIANCE))
    step = 0.7 / max(1.0, spread)
    reach = math.ceil((7.0 + 2 * min(spread, 6.0)) / step)
    nodes = step * np.arange(-reach, reach + 1)
    weights = np.exp(-0.5 * nodes**2)
    return spread * nodes, weights / weights.sum()
