"""Counts whose variance is their mean, and what all families of counts share."""

import math
from collections.abc import Iterator
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from scipy.special import gammainc, gammaln

from herdstat.families.elementary import exp
from herdstat.families.family import Family, Kernels, Shape, Values, average, whole_number_faults
from herdstat.families.table import MEAN, log_mean, store
from herdstat.runtime.arrays import Bools, Floats
from herdstat.runtime.jit import lean_kernel

_LARGEST_RATE = math.exp(34.0)  # numpy cannot draw a Poisson count much beyond this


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


def poisson_counts(random: np.random.Generator, rate: Floats) -> Floats:
    return random.poisson(np.minimum(rate, _LARGEST_RATE)).astype(float)
