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
_SMALL_MEAN, _BLOCK, _ROUND = 80.0, 512, 8
_LEFT, _CHANCE, _RATE, _GROWTH, _COUNT, _PLACE = range(0, 6 * _BLOCK, _BLOCK)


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
    means = np.ascontiguousarray(mean).ravel()
    excesses = np.ravel(excess if np.ndim(excess) else np.full(mean.size, excess))
    counts = random.random(len(means))
    if _invert(means, excesses, counts, np.empty(6 * _BLOCK)):
        large = np.flatnonzero(counts < 0)
        rates, scales = means[large], excesses[large]
        rates = random.gamma(rates / scales, scales) if scales.all() else rates
        counts[large] = random.poisson(np.minimum(rates, _LARGEST_RATE))
    return counts.reshape(mean.shape)


@lean_kernel
def _invert(means: Floats, excesses: Floats, chances: Floats, work: Floats) -> int:
    """Replace each uniform number by its quantile; or by −1 if that would take long. Returns how many those are.

    A block of draws climbs through the counts together, which vectorises, and after each round the finished ones leave.
    """
    skipped = 0
    for low in range(0, len(means), _BLOCK):
        mean, excess, out, climbing = means[low:], excesses[low:], chances[low:], min(_BLOCK, len(means) - low)
        for i in range(climbing):
            zero = exp(max(-mean[i] * log1p(excess[i] + 1e-300) / (excess[i] + 1e-300), -700.0))
            is_small, share = mean[i] < _SMALL_MEAN, 1.0 / (1.0 + excess[i])
            work[_LEFT + i], work[_COUNT + i] = (out[i] - zero, 0.0) if is_small else (0.0, -1.0)
            work[_CHANCE + i], work[_RATE + i], work[_GROWTH + i] = zero, mean[i] * share, excess[i] * share
            work[_PLACE + i] = i
            skipped += not is_small
        first = 0.0
        while climbing:
            for i in range(climbing):
                left, chance, count = work[_LEFT + i], work[_CHANCE + i], work[_COUNT + i]
                for step in range(_ROUND):
                    count += 1.0 if left > 0.0 else 0.0
                    chance *= (work[_RATE + i] + (first + step) * work[_GROWTH + i]) * (1.0 / (first + step + 1.0))
                    left -= chance
                # Rounding can leave a little over when the tail is spent.
                work[_LEFT + i] = left if chance > 1e-18 or first < _SMALL_MEAN else 0.0
                work[_CHANCE + i], work[_COUNT + i] = chance, count
            kept = np.uint64(0)
            for i in range(np.uint64(climbing)):
                goes_on = work[np.uint64(_LEFT) + i] > 0.0
                out[np.uint64(work[np.uint64(_PLACE) + i])] = work[np.uint64(_COUNT) + i]
                for row in range(np.uint64(0), np.uint64(6 * _BLOCK), np.uint64(_BLOCK)):
                    work[row + kept] = work[row + i]
                kept += np.uint64(goes_on)
            climbing, first = int(kept), first + _ROUND
    return skipped
