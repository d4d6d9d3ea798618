"""Poisson counts whose rate is gamma distributed, with variance μ + φμ². The natural dispersion is φ = 1/θ."""

import math
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from scipy.special import betainc

from herdstat.families.elementary import exp, log1p_bend
from herdstat.families.family import Family, Kernels, Parameter, Shape, Values, average
from herdstat.families.poisson import Counts, Poisson, poisson_counts
from herdstat.families.special import rising_logs
from herdstat.families.table import AT_DISPERSION, DISPERSION, MEAN, Terms, log_mean, store
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel

NEARLY_POISSON = 1e-12
"""A dispersion that stands for zero where a formula would divide by it."""


@inlined
def negbin_terms(y: float, eta: float, phi: float) -> Terms:
    """ℓ = yη − (y + 1/φ) log(1 + φμ), where φ may be 0."""
    mu = exp(eta)
    x = phi * mu
    logarithm, q, bend, bend_slope = log1p_bend(x)
    weight = mu * q
    first = (y - mu) * q
    second = -weight * (1.0 + phi * y) * q
    return (
        y * (eta - logarithm) - weight - mu * x * bend,
        first,
        second,
        second * (1.0 - x) * q,
        mu * mu * bend - y * weight,
        -first * weight,
        -weight * (y * q + 2.0 * second),
        mu * mu * mu * bend_slope + y * weight * weight,
    )


@lean_kernel
def negbin(table: Floats, size: int) -> None:
    for i in range(size):
        store(table, i, negbin_terms(table[i], log_mean(table, i), table[AT_DISPERSION + i]))


class NegativeBinomial(Counts):
    name = "negbin"
    title = "negative binomial"
    kernels: ClassVar[Kernels] = (negbin,)
    remedies = MappingProxyType({"narrow": "compois", "zeros": "zinb"})
    parameters = (
        Parameter(
            "theta",
            power=-1,
            vanishes=True,
            meaning="A smaller theta means more overdispersion.",
            at_zero="No overdispersion: theta is at its boundary (infinite), and the counts are Poisson.",
        ),
    )

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...] | None:
        return rising_logs(outcome, shape.dispersion)

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        """Near the φ of one negative binomial with as many zeros, less what predictors and groups may explain."""
        found, zeros, dispersion = super().start(outcome, trials, weights), average(outcome == 0, weights), 10.0
        for _ in range(5):
            dispersion = math.log1p(dispersion * math.exp(found[MEAN])) / -math.log(zeros) if 0 < zeros < 1 else 0.0
        return found | {DISPERSION: min(max(dispersion - 2, 0.5), 20.0)}

    def without_dispersion(self) -> Family:
        return Poisson()

    def gamma(self, predictor: Floats, shape: Shape) -> tuple[Values, Floats]:
        """The shape and scale of the rate."""
        dispersion = np.maximum(shape.dispersion, NEARLY_POISSON)
        return 1 / dispersion, dispersion * self.mean(predictor, shape)

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        return [(1.0, 1), (shape.dispersion, 2)]

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        size, scale = self.gamma(predictor, shape)
        return betainc(value + 1, size, scale / (1 + scale))

    def log_zero(self, predictor: Floats, shape: Shape) -> Floats:
        size, scale = self.gamma(predictor, shape)
        return -size * np.log1p(scale)

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        return np.exp(self.log_zero(predictor, shape))

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        size, scale = self.gamma(predictor, shape)
        return poisson_counts(random, size * scale, scale)
