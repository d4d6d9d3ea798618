"""Positive amounts with a constant coefficient of variation. The natural dispersion is 1/shape."""

from collections.abc import Iterator

import numpy as np
from scipy.special import digamma, gammaincc, gammaln, zeta

from herdstat.families.elementary import exp
from herdstat.families.family import Family, Parameter, Shape, Values, average
from herdstat.families.table import AT_DISPERSION, DISPERSION, MEAN, log_mean, store
from herdstat.runtime.arrays import Bools, Floats
from herdstat.runtime.jit import lean_kernel


@lean_kernel
def gamma(table: Floats, size: int) -> None:
    """ℓ = −(η + y e^−η) / φ."""
    for i in range(size):
        eta, shape = log_mean(table, i), 1.0 / table[AT_DISPERSION + i]
        ratio = table[i] * exp(-eta)
        value, first, second = -shape * (eta + ratio), shape * (ratio - 1.0), -shape * ratio
        by_dispersion = (-shape * value, -shape * first, -shape * second, 2.0 * shape * shape * value)
        store(table, i, (value, first, second, -second, *by_dispersion))


class Gamma(Family):
    name = "gamma"
    title = "gamma"
    kernels = (gamma,)
    parameters = (Parameter("shape", power=-1, meaning="The SD is the mean divided by the square root of the shape."),)

    def faults(self, outcome: Floats, trials: Values) -> Iterator[tuple[Bools, str]]:
        advice = "For amounts with true zeros use family='tweedie', and for any sign family='gaussian'."
        yield outcome <= 0, f"{{}} is not above zero, as this family needs. {advice}"

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...]:
        size, logarithm = 1 / shape.dispersion, np.log(outcome)
        first = logarithm + (np.log(size) + 1 - digamma(size))
        value = (size - 1) * logarithm + (size * np.log(size) - gammaln(size))
        return value, -(size**2) * first, 2 * size**3 * first + size**4 * (1 / size - zeta(2, size))

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        level = float(np.log(average(outcome, weights)))
        return {MEAN: level, DISPERSION: max(level - average(np.log(outcome), weights), 1e-8)}

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        return [(shape.dispersion, 2)]

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        return gammaincc(1 / shape.dispersion, np.maximum(value, 0) / (shape.dispersion * self.mean(predictor, shape)))

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        drawn = random.gamma(1 / shape.dispersion, shape.dispersion * self.mean(predictor, shape))
        return np.maximum(drawn, 1e-300)
