"""Measurements that are normal about their mean. The natural dispersion is the variance."""

import math

import numpy as np
from scipy.special import ndtr

from herdstat.families.family import Family, Parameter, Shape, Values
from herdstat.families.table import AT_DISPERSION, AT_MEAN, DISPERSION, MEAN, store
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import lean_kernel


@lean_kernel
def gaussian(table: Floats, size: int) -> None:
    """ℓ = −(y − η)² / 2φ."""
    for i in range(size):
        residual, precision = table[i] - table[AT_MEAN + i], 1.0 / table[AT_DISPERSION + i]
        slope = residual * precision
        by_variance = (0.5 * slope * slope, -slope * precision, precision * precision, -slope * slope * precision)
        store(table, i, (-0.5 * residual * slope, slope, -precision, 0.0, *by_variance))


class Gaussian(Family):
    name = "gaussian"
    title = "Gaussian"
    link = "identity"
    ratio = ""
    linear = True
    exponential = False
    kernels = (gaussian,)
    parameters = (Parameter("residual SD", power=0.5),)

    def leaves_room_for_row_effects(self, has_trials: bool) -> bool:
        return False

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...]:
        variance = shape.dispersion
        return -0.5 * np.log(2 * math.pi * variance), -0.5 / variance, 0.5 / variance**2

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        """The engine gets the outcome as residuals of unit spread."""
        return {MEAN: 0.0, DISPERSION: 0.5}

    def mean(self, predictor: Floats, shape: Shape) -> Floats:
        return predictor

    def mean_range(self, shape: Shape) -> tuple[Values, Values]:
        return -math.inf, math.inf

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        return np.zeros_like(predictor) + shape.dispersion

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        return ndtr((predictor - value) / np.sqrt(shape.dispersion))

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        return predictor + np.sqrt(shape.dispersion) * random.standard_normal(predictor.shape)
