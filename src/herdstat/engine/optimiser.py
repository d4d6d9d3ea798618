"""Quasi-Newton ascent, and the curvature that confirms a maximum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from herdstat.runtime.arrays import Floats

# From parameters and a tolerance for inner iterations to the value and its gradient.
Objective = Callable[[Floats, float], tuple[float, Floats]]

_DIFFERENCE = 1e-4  # of a standard error
_LEAST_CURVATURE = 1e-9
_ROUNDING = 1e-4


class Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats


def climb(
    objective: Objective, point: Point, inverse: Floats, reach: Floats, tolerance: float, most_steps: int = 200
) -> tuple[Point, Floats, bool]:
    """BFGS, until the gain in sight is under `tolerance`. Returns the point, the updated `inverse`, and whether it was.

    `inverse` estimates the inverse of the negative Hessian. A unit step in a parameter moves a predictor by `reach`.
    """
    radius = 2.0
    for _ in range(most_steps):
        direction = inverse @ point.gradient
        slope = float(point.gradient @ direction)
        if not slope >= 2 * tolerance:
            return point, inverse, slope >= 0.0
        longest = max(map(abs, (direction * reach).tolist()))
        first_length = min(1.0, radius / longest)
        found = _line_search(objective, point, direction, slope, first_length, max(8.0, 4 * radius) / longest)
        if found is None:
            return point, inverse, False
        higher, length, new_slope = found
        radius = max(radius if length >= first_length else 0.25, 2 * length * longest)
        bend = length * (slope - new_slope)
        if new_slope < 0.98 * slope:
            step, change = length * direction, point.gradient - higher.gradient
            mapped = inverse @ change
            update = ((1 + float(change @ mapped) / bend) / 2 * step - mapped)[:, None] * (step / bend)
            inverse = inverse + update + update.T
        point = higher
    return point, inverse, False


def _line_search(
    objective: Objective, point: Point, direction: Floats, slope: float, length: float, furthest: float
) -> tuple[Point, float, float] | None:
    """A higher point, its step length and its slope. It backs off from a fall, and presses on up a steady rise."""
    inner_tolerance = min(3e-2, max(1e-6, 2e-2 * math.sqrt(slope)))
    found, backed_off = None, False
    for _ in range(20):
        x = point.x + length * direction
        value, gradient = objective(x, inner_tolerance)
        gain, new_slope = value - point.value, float(gradient @ direction)
        if found and not value > found[0].value - _ROUNDING:
            break
        # Near the top, rounding hides the gain, but the slope still tells.
        if gain >= 1e-4 * length * slope or (abs(gain) < _ROUNDING and abs(new_slope) < 0.9 * slope):
            found = Point(x, value, gradient), length, new_slope
            if backed_off or new_slope < 0.8 * slope or length >= furthest:
                break
            length = min(4 * length, furthest)
        else:
            shrink = 0.5 * length * slope / (length * slope - gain) if gain > -math.inf else 0.25
            length *= min(0.6, max(0.1, shrink))
            inner_tolerance, backed_off = max(1e-7, inner_tolerance / 10), True
    return found


def curvature(gradients_at: Callable[[Floats], Floats], point: Point, inverse: Floats) -> Floats:
    """The negative Hessian, from differences of the gradient along the axes of the estimate `inverse`.

    Along those axes, in standard errors, the result is near the identity, so correlated parameters lose no digits.
    """
    variances, axes = np.linalg.eigh(inverse)
    lengths = _DIFFERENCE * np.sqrt(np.minimum(np.maximum(variances, 1e-14), 1.0))
    changes = point.gradient - gradients_at(point.x + (axes * lengths).T)
    rotated = changes @ axes / lengths[:, None]
    # Of the two estimates of a cross term, trust the one taken with the longer step.
    squares = lengths**2
    rotated *= squares[:, None] / (squares[:, None] + squares)
    return axes @ (rotated + rotated.T) @ axes.T


class Spectrum(NamedTuple):
    """An information matrix by its eigenvalues, which rise, and its axes."""

    values: Floats
    axes: Floats

    @classmethod
    def of(cls, information: Floats) -> "Spectrum":
        return cls(*np.linalg.eigh(information))

    def positive_inverse(self, least: float = _LEAST_CURVATURE) -> Floats:
        """The inverse with each eigenvalue made positive, which turns Newton's step uphill."""
        return (self.axes / np.maximum(np.abs(self.values), least)) @ self.axes.T
