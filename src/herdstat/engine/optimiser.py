"""Newton and quasi-Newton ascent, and the curvature that confirms a maximum."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyev, dsyevd

from herdstat.runtime.arrays import Floats

ROUGH = 3e-2
"""The tolerance of inner iterations far from the top."""
_LEAST_CURVATURE = 1e-9
_STRETCH = 4.0
ROUNDING = 1e-4


class Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats
    information: Floats | None = None
    """The negative Hessian, where the objective gives it."""
    error: float = ROUNDING
    """How far off the value may be."""


Objective = Callable[[Floats, float], Point]
"""From parameters and a tolerance for inner iterations."""


class Spectrum(NamedTuple):
    """A symmetric matrix by its eigenvalues, which rise, and its axes."""

    values: Floats
    axes: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Spectrum":
        # Straight from LAPACK, as numpy's wrapper takes longer than a small matrix does.
        if len(matrix) < 2:
            return cls(matrix.diagonal(), np.ones(matrix.shape))
        values, axes, _ = (dsyev if len(matrix) < 30 else dsyevd)(matrix)
        return cls(values, axes)

    def positive_inverse(self, least: Floats | float = _LEAST_CURVATURE) -> Floats:
        """The inverse with each eigenvalue made positive, which turns Newton's step uphill."""
        return (self.axes / np.maximum(np.abs(self.values), least)).dot(self.axes.T)


def climb(
    objective: Objective,
    point: Point,
    inverse: Floats,
    reach: Floats,
    tolerance: float,
    most_steps: int = 200,
    vanishing: Sequence[int] = (),
    until: Callable[[Floats], bool] | None = None,
) -> tuple[Point, Floats, bool]:
    """Until the gain in sight is under `tolerance`. Returns the point, the updated `inverse`, and whether it was.

    Steps are Newton's where points come with their information, and otherwise by BFGS from `inverse`, an estimate of
    its inverse. A unit step in a parameter moves a predictor by `reach`. The objective is even in the `vanishing`
    parameters. The climb is given up if `until` holds of where it is heading.
    """
    radius, on_tail = 2.0, 0
    for _ in range(most_steps):
        # Towards a maximum at infinity each of Newton's steps cuts the slope by only a factor e, so they are stretched.
        stretch = _STRETCH if on_tail > 1 and point.information is not None else 1.0
        if point.information is not None:
            inverse = _newton_inverse(point.information, point.gradient, reach, radius, stretch)
        direction = inverse.dot(point.gradient)
        # From too large an SD the objective is convex, and a step overshoots zero. One of half the way is better.
        overshot = [at for at in vanishing if abs(x := point.x.item(at)) > 0.1 and direction.item(at) / x < -1.15]
        if overshot and point.information is not None:
            damped = point.information.copy()
            damped[overshot, overshot] = np.maximum(
                damped[overshot, overshot], 2 * np.abs(point.gradient[overshot] / point.x[overshot])
            )
            direction = _newton_inverse(damped, point.gradient, reach, radius) @ point.gradient
            overshot = [at for at in overshot if direction[at] / point.x[at] < -1.15]
        if overshot:
            direction *= 0.6 * np.abs(point.x[overshot] / direction[overshot]).min()
        if until and until(point.x + direction):
            break
        slope = float(point.gradient.dot(direction))
        longest = max(map(abs, (direction * reach).tolist()), default=0.0)
        if not unforeseen_gain(point, slope, longest) >= tolerance:
            return point, inverse, slope >= 0.0
        first_length = min(1.0, (radius if point.information is None else 2 * radius) / longest)
        # A short step of Newton's leaves little to gain, so its point may be the last and is worth finding exactly.
        left = slope if point.information is None else slope * min(1.0, 4 * longest) ** 2
        inner_tolerance = min(ROUGH, max(1e-6, 2e-2 * math.sqrt(left)))
        furthest = max(8.0, 4 * radius) / longest
        found = _line_search(objective, point, direction, slope, first_length, furthest, inner_tolerance)
        if found is None:
            return point, inverse, False
        higher, length, new_slope = found
        radius = max(radius if length >= first_length else 0.25, 2 * length * longest)
        on_tail = on_tail + 1 if 0.2 ** (length * stretch) < new_slope / slope < 0.55 ** (length * stretch) else 0
        bend = length * (slope - new_slope)
        if higher.information is None and new_slope < 0.98 * slope:
            inverse = by_bfgs(inverse, length * direction, point.gradient - higher.gradient, bend)
        point = higher
        if length * longest < 1e-3 * first_length * min(longest, 1.0):  # against a cliff, as at a spike of Laplace's
            break
    return point, inverse, False


def by_bfgs(inverse: Floats, step: Floats, change: Floats, bend: float) -> Floats:
    """The inverse that maps this fall in the gradient to this step. `bend` is their product."""
    mapped = inverse.dot(change)
    update = ((1 + float(change.dot(mapped)) / bend) / 2 * step - mapped)[:, None] * (step / bend)
    return inverse + update + update.T


def _newton_inverse(
    information: Floats, gradient: Floats, reach: Floats, radius: float, stretch: float = 1.0
) -> Floats:
    """Each axis is held within the radius on its own, so that a flat one does not stall the others.

    Only long steps are stretched.
    """
    values, axes = Spectrum.of(information)
    pulls = np.abs(gradient.dot(axes)) * np.sqrt((reach * reach).dot(axes * axes))
    if stretch > 1:
        values = np.where(pulls > 0.5 * np.abs(values), values / stretch, values)
    return Spectrum(values, axes).positive_inverse(pulls / (2 * radius) + _LEAST_CURVATURE)


def unforeseen_gain(point: Point, slope: float, longest: float) -> float:
    """How far off the top may be after one more step. A short Newton step lands on it, however many rows there are."""
    return slope / 2 * (1.0 if point.information is None else min(20.0, max(2 * longest, (50 * longest) ** 2, 1e-4)))


def _line_search(
    objective: Objective,
    point: Point,
    direction: Floats,
    slope: float,
    length: float,
    furthest: float,
    inner_tolerance: float,
) -> tuple[Point, float, float] | None:
    """A higher point, its step length and its slope. It backs off from a fall, and presses on up a steady rise."""
    found, backed_off = None, False
    for _ in range(20):
        trial = objective(point.x + length * direction, inner_tolerance)
        gain, new_slope = trial.value - point.value, float(trial.gradient.dot(direction))
        error = max(point.error, trial.error)
        if found and not trial.value > found[0].value - error:
            break
        # Near the top, rounding hides the gain, but the slope still tells.
        if gain >= 1e-4 * length * slope or (abs(gain) < error and abs(new_slope) < 0.9 * slope):
            found = trial, length, new_slope
            if backed_off or new_slope < 0.8 * slope or length >= furthest:
                break
            length = min(4 * length, furthest)
        else:
            shrink = 0.5 * length * slope / (length * slope - gain) if gain > -math.inf else 0.25
            length *= min(0.6, max(0.1, shrink))
            inner_tolerance, backed_off = max(1e-7, inner_tolerance / 10), True
    return found


def curvature(
    differences: Callable[[Floats], Floats], x: Floats, inverse: Floats, step: float
) -> tuple[Floats, Floats]:
    """The negative Hessian, and the derivatives of whatever else `differences` returns after the fall in the gradient.

    Steps are along the axes of the estimate `inverse` and in its standard errors. There the result is near the
    identity, so correlated parameters lose no digits.
    """
    variances, axes = Spectrum.of(inverse)
    lengths = step * np.sqrt(np.minimum(np.maximum(variances, 1e-14), 1.0))
    changes = np.array([differences(moved) for moved in x + (axes * lengths).T]) / lengths[:, None]
    rotated = changes[:, : len(x)] @ axes
    # Of the two estimates of a cross term, trust the one taken with the longer step.
    squares = lengths**2
    rotated *= squares[:, None] / (squares[:, None] + squares)
    return axes @ (rotated + rotated.T) @ axes.T, (axes @ changes[:, len(x) :]).T
