"""The densities that the engine maximises. A hurdle model is two of them, fitted apart."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from herdstat.families import derivatives
from herdstat.families.rising import log_factorials, tabled_rising_sum
from herdstat.runtime.arrays import Floats

# From the dispersion to the summed terms that hold no predictor, and their derivative.
Remainder = Callable[[float], tuple[float, float]]


@dataclass(frozen=True)
class Density:
    code: int
    """Which loop of `derivatives.differentiate` computes it."""
    dispersed: bool = False
    without_dispersion: "Density | None" = None
    without_inflation: "Density | None" = None

    @property
    def gaussian(self) -> bool:
        return self.code == derivatives.GAUSSIAN

    def dispersion(self, parameter: float) -> tuple[float, float]:
        """φ for the optimiser's free parameter, and its derivative.

        For counts, sinh² is a logarithmic scale far out and makes φ = 0 an ordinary point.
        """
        parameter = max(-40.0, min(40.0, parameter))
        if self.gaussian:
            return math.exp(2 * parameter), 2 * math.exp(2 * parameter)
        return math.sinh(parameter) ** 2, math.sinh(2 * parameter)

    def parameter(self, dispersion: float) -> float:
        return math.log(dispersion) / 2 if self.gaussian else math.asinh(math.sqrt(dispersion))

    def remainder(self, outcome: Floats, trials: Floats | None) -> Remainder:
        if self.gaussian:
            rows = len(outcome)
            return lambda variance: (-rows / 2 * math.log(2 * math.pi * variance), -rows / 2 / variance)
        if self.code == derivatives.BINOMIAL:
            ways = 0.0 if trials is None else _factorials(trials) - _factorials(outcome) - _factorials(trials - outcome)
            return lambda _: (ways, 0.0)
        counts, frequencies = _frequency_table(outcome)
        constant = -log_factorials(counts, frequencies)
        if not self.dispersed or self.code == derivatives.NEGBIN1:
            return lambda _: (constant, 0.0)

        def with_gamma_ratios(dispersion: float) -> tuple[float, float]:
            value, slope = tabled_rising_sum(counts, frequencies, dispersion)
            return constant + value, slope

        return with_gamma_ratios


def _frequency_table(counts: Floats) -> tuple[Floats, Floats]:
    if counts.max() > 4 * len(counts):
        values, frequencies = np.unique(counts, return_counts=True)
        return values, frequencies.astype(float)
    frequencies = np.bincount(counts.astype(np.intp))
    seen = frequencies.nonzero()[0]
    return seen.astype(float), frequencies[seen].astype(float)


def _factorials(counts: Floats) -> float:
    return log_factorials(*_frequency_table(counts))


GAUSSIAN = Density(derivatives.GAUSSIAN, dispersed=True)
BINOMIAL = Density(derivatives.BINOMIAL)
POISSON = Density(derivatives.POISSON)
NEGBIN = Density(derivatives.NEGBIN, dispersed=True, without_dispersion=POISSON)
NEGBIN1 = Density(derivatives.NEGBIN1, dispersed=True, without_dispersion=POISSON)
TRUNCATED_POISSON = Density(derivatives.TRUNCATED)
TRUNCATED_NEGBIN = Density(derivatives.TRUNCATED, dispersed=True, without_dispersion=TRUNCATED_POISSON)
INFLATED_POISSON = Density(derivatives.INFLATED, without_inflation=POISSON)
INFLATED_NEGBIN = Density(
    derivatives.INFLATED, dispersed=True, without_dispersion=INFLATED_POISSON, without_inflation=NEGBIN
)
