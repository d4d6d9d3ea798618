"""Counts whose variance is their mean, and what all families of counts share."""

import math
from collections.abc import Iterator
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from scipy.special import gammainc, gammaln

from herdstat.families.elementary import exp, log1p
from herdstat.families.family import Family, Kernels, Shape, Values, average, whole_number_faults
from herdstat.families.table import MEAN, log_mean, store
from herdstat.runtime.arrays import Bools, Floats
from herdstat.runtime.jit import lean_kernel

_LARGEST_RATE = math.exp(34.0)  # numpy cannot draw a Poisson count much beyond this
_SMALL_MEAN, _BLOCK = 35.0, 512


@lean_kernel
def poisson(table: Floats, size: int) -> None:
    """ℓ = yη − μ."""
    for i in range(size):
        eta = log_mean(table, i)
        mu = exp(eta)
        store(table, i, (table[i] * eta - mu, table[i] - mu, -mu, -mu, 0.0, 0.0, 0.0, 0.0))


class Counts(Family):
    ratio = "rate ratio"
    noise = "counting noise"
    options = frozenset({"multiplier"})
    discrete = True
    has_zeros = True

    def faults(self, outcome: Floats, trials: Values) -> Iterator[tuple[Bools, str]]:
        advice = (
            " If it was scaled up, as eggs per gram are, give multiplier; if it is no count, use family='gaussian'."
        )
        return whole_number_faults(outcome, "count", advice)

    def says_nothing(self, outcome: Floats, trials: Values) -> str:
        return "" if outcome.any() else "is zero in every row. A count model needs some counts above zero."

    def constants(self, outcome: Floats, trials: Values) -> Values:
        return -gammaln(outcome + 1)

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        return {MEAN: math.log(average(outcome, weights) + 0.5 / len(outcome))}


class Poisson(Counts):
    name = "poisson"
    title = "Poisson"
    kernels: ClassVar[Kernels] = (poisson,)
    remedies = MappingProxyType({"wide": "negbin", "narrow": "compois", "zeros": "zip"})

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        return [(1.0, 1)]

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        return gammainc(value + 1, self.mean(predictor, shape))

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        return np.exp(-self.mean(predictor, shape))

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        return poisson_counts(random, self.mean(predictor, shape))


def poisson_counts(random: np.random.Generator, mean: Floats, excess: Values = 0.0) -> Floats:
    """With an `excess`, the rate is gamma distributed, which makes the variance 1 + excess times the mean."""
    means, excesses = np.ascontiguousarray(mean).ravel(), np.broadcast_to(excess, mean.shape).flatten()
    counts = random.random(len(means))
    if _invert(means, excesses, counts, np.empty(_BLOCK)):
        large = np.flatnonzero(counts < 0)
        rates, scales = means[large], excesses[large]
        rates = random.gamma(rates / scales, scales) if scales.all() else rates
        counts[large] = random.poisson(np.minimum(rates, _LARGEST_RATE))
    return counts.reshape(mean.shape)


@lean_kernel
def _invert(means: Floats, excesses: Floats, chances: Floats, zeros: Floats) -> int:
    """Replace each uniform number by its quantile; or by −1 if that would take long. Returns how many those are."""
    skipped = 0
    for low in range(0, len(means), _BLOCK):
        mean, excess, out = means[low : low + _BLOCK], excesses[low:], chances[low:]
        for i in range(len(mean)):
            zeros[i] = exp(max(-mean[i] * log1p(excess[i] + 1e-300) / (excess[i] + 1e-300), -700.0))
        for i in range(len(mean)):
            if not mean[i] < _SMALL_MEAN:
                out[i], skipped = -1.0, skipped + 1
                continue
            left, chance, count, share = out[i] - zeros[i], zeros[i], 0.0, 1.0 / (1.0 + excess[i])
            while left > 0.0 and chance > 1e-18:
                chance *= (mean[i] + count * excess[i]) * share / (count + 1.0)
                left, count = left - chance, count + 1.0
            out[i] = count
    return skipped
