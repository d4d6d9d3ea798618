"""Quasi-Newton ascent, and the curvature that confirms a maximum."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from herdstat.arrays import Floats

# From parameters and a tolerance for inner iterations to the value and its gradient.
Objective = Callable[[Floats, float], tuple[float, Floats]]

_DIFFERENCE = 1e-4  # of a standard error
_LEAST_CURVATURE = 1e-9


@dataclass(frozen=True)
class Point:
    x: Floats
    value: float
    gradient: Floats


def climb(
    objective: Objective, point: Point, inverse: Floats, reach: Floats, tolerance: float, most_steps: int = 200
) -> tuple[Point, Floats, bool]:
    """BFGS, until the gain in sight is under `tolerance`. Returns the point, the updated `inverse`, and whether it was.

    `inverse` estimates the inverse of the negative Hessian. A unit step in a parameter moves a predictor by `reach`.
    """
    x, value, gradient = point.x, point.value, point.gradient
    radius = 2.0
    for _ in range(most_steps):
        direction = inverse @ gradient
        slope = float(gradient @ direction)
        if not slope >= 2 * tolerance:
            return Point(x, value, gradient), inverse, slope >= 0.0
        longest = float(np.abs(direction * reach).max())
        length = first_length = min(1.0, radius / longest)
        inner_tolerance = min(1e-2, max(1e-6, 1e-3 * math.sqrt(slope)))
        for _ in range(25):
            trial = x + length * direction
            new_value, new_gradient = objective(trial, inner_tolerance)
            gain = new_value - value
            new_slope = float(new_gradient @ direction)
            # Near the top, rounding hides the gain, but the slope still tells.
            if gain >= 1e-4 * length * slope or (abs(gain) < 1e-4 and abs(new_slope) < 0.9 * slope):
                break
            shrink = 0.5 * length * slope / (length * slope - gain) if gain > -math.inf else 0.25
            length *= min(0.6, max(0.1, shrink))
            if length * longest < 1e-12:
                return Point(x, value, gradient), inverse, False
            inner_tolerance = max(1e-7, inner_tolerance / 10)
        else:
            return Point(x, value, gradient), inverse, False
        radius = max(radius, 2 * length * longest) if length == first_length else max(0.5, length * longest)
        step, change = trial - x, gradient - new_gradient
        expected, observed = length * length * slope, length * (slope - new_slope)
        if observed < 0.2 * expected:  # Powell's damping keeps the estimate positive definite
            blend = 0.8 * expected / (expected - observed)
            change = blend * change + (1 - blend) * length * gradient
            observed = 0.2 * expected
        mapped = inverse @ change
        half = ((1 + change @ mapped / observed) / 2 * step - mapped) / observed
        update = half[:, None] * step
        inverse = inverse + update + update.T
        x, value, gradient = trial, new_value, new_gradient
    return Point(x, value, gradient), inverse, False


def curvature(objective: Objective, point: Point, inverse: Floats, tolerance: float) -> Floats:
    """The negative Hessian, from differences of the gradient along the axes of the estimate `inverse`.

    Along those axes, in standard errors, the result is near the identity, so correlated parameters lose no digits.
    """
    variances, axes = np.linalg.eigh(inverse)
    lengths = _DIFFERENCE * np.sqrt(np.clip(variances, 1e-14, 1.0))
    changes = np.array([point.gradient - objective(point.x + step, tolerance)[1] for step in (axes * lengths).T])
    rotated = changes @ axes / lengths[:, None]
    # Of the two estimates of a cross term, trust the one taken with the longer step.
    weights = lengths[:, None] ** 2 / (lengths[:, None] ** 2 + lengths**2)
    return axes @ (weights * rotated + (weights * rotated).T) @ axes.T


def positive_inverse(information: Floats, least: float = _LEAST_CURVATURE) -> Floats:
    """The inverse with each eigenvalue made positive, which turns Newton's step uphill."""
    values, axes = np.linalg.eigh(information)
    return (axes / np.maximum(np.abs(values), least)) @ axes.T
