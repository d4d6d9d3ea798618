"""The top of a log density, and the normal distribution that fits there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from herdstat.engine.optimiser import Point, Spectrum, climb, curvature
from herdstat.runtime.arrays import Floats

LogDensity = Callable[[Floats, bool], tuple[Floats, Floats]]
"""From (sets, size) points, and whether gradients are wanted, to values and gradients."""

_LEAST_CURVATURE = 1e-6
_GAIN_LEFT = 1e-4


@dataclass(frozen=True)
class Peak:
    point: Floats
    value: float
    covariance: Floats
    converged: bool


def find_peak(density: LogDensity, start: Floats, covariance: Floats) -> Peak:
    def objective(point: Floats, _: float) -> Point:
        value, gradient = density(point[None], True)
        return Point(point, float(value[0]), gradient[0])

    point = objective(start, 0.0)
    for _ in range(3):
        point, covariance, _ = climb(objective, point, covariance, np.ones(len(start)), 1e-10)
        fall = partial(lambda top, around: top.gradient - objective(around, 0.0).gradient, point)
        information = curvature(fall, point.x, covariance, 1e-3)[0]
        covariance = Spectrum.of(information).positive_inverse(_LEAST_CURVATURE)
        if converged := bool(point.gradient @ covariance @ point.gradient < _GAIN_LEFT):
            break
    return Peak(point.x, point.value, covariance, converged)
