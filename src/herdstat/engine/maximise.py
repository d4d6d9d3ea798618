"""From one start to a confirmed maximum."""

import math

import numpy as np

from herdstat.engine.likelihood import BOUNDLESS_SD, TIGHT, Likelihood
from herdstat.engine.optimiser import Objective, Point, Spectrum, climb, curvature
from herdstat.engine.points import POINTS, add_points
from herdstat.engine.solution import Solution, solution_at
from herdstat.runtime.arrays import Bools, Floats

_GAIN = 1e-5
_FLAT_GAIN = 1e-8
_LAPLACE_RUNAWAY = 5.0  # with tiny groups Laplace can race to a huge SD that quadrature would never choose


def maximise(likelihood: Likelihood, point: Point, inverse: Floats, choose_points: bool = False) -> Solution:
    """With `choose_points`, quadrature points are added until more change nothing that is printed."""
    problem = likelihood.space.problem
    reach = problem.reach[likelihood.implicit :]
    vanishing = problem.may_vanish[likelihood.implicit :]
    suffice, converged = True, False
    information = Spectrum(np.ones(len(reach)), np.eye(len(reach)))
    trail: list[Floats] = []

    def recorded(free: Floats, tolerance: float) -> tuple[float, Floats]:
        outcome = likelihood(free, tolerance)
        trail.append(
            likelihood.completed(free) if math.isfinite(outcome[0]) else np.full(likelihood.n_parameters, np.nan)
        )
        return outcome

    if choose_points:
        if problem.density.without_inflation and likelihood.points == 1:
            # Laplace has spikes where a zero-inflated group's peak flattens, and would lead the search to one.
            likelihood.use_points(POINTS[2])
            point = Point(point.x, *likelihood(point.x, 1e-4))
        nearer = climb(likelihood, point, inverse, reach, 0.05, most_steps=15)
        if likelihood.largest_root(nearer[0].x) < _LAPLACE_RUNAWAY:
            point, inverse, _ = nearer
        point, suffice = add_points(likelihood, point, inverse)
    for _ in range(8 if len(reach) else 0):
        if not math.isfinite(point.value):
            break
        point, inverse, _ = climb(likelihood, point, inverse, reach, _GAIN)
        if likelihood.largest_root(point.x) > BOUNDLESS_SD:
            trail.clear()
            break
        if (inverse.diagonal() * reach**2).max() > 25.0:
            point, inverse, _ = climb(likelihood, point, inverse, reach, _FLAT_GAIN)
        if choose_points:
            before = likelihood.points
            point, suffice = add_points(likelihood, point, inverse)
            if likelihood.points > before:
                continue
        point = _polished(likelihood, point, inverse, vanishing)
        trail[:] = [likelihood.completed(point.x)]
        matrix = _information(likelihood, recorded, point, inverse)
        if not math.isfinite(point.value + np.array(trail).sum()):
            trail.clear()
            break
        information = Spectrum.of(matrix)
        inverse = information.positive_inverse(1e-6)
        if escaped := _escape(likelihood, point, information):
            point, inverse = escaped, information.positive_inverse(0.01)
        elif point.gradient @ inverse @ point.gradient < 2 * _GAIN:
            converged = True
            break
    if not len(reach):
        converged, trail[:] = math.isfinite(point.value), [likelihood.completed(point.x)]
    return solution_at(likelihood, point, information, trail, reach, converged, suffice)


def snapped(x: Floats, inverse: Floats, vanishing: Bools) -> Floats:
    """With what is within a fiftieth of a standard error of its boundary put on it."""
    return np.where(vanishing & (np.abs(x) < 0.02) & (x * x < 4e-4 * inverse.diagonal()), 0.0, x)


def _polished(likelihood: Likelihood, point: Point, inverse: Floats, vanishing: Bools) -> Point:
    """One more step, with what is as good as zero set to zero, and an exact mode."""
    if likelihood.is_exact_at(point.x) and (snapped(point.x, inverse, vanishing) == point.x).all():
        return point
    step = inverse @ point.gradient
    x = point.x + (step if step @ point.gradient < 1e-3 else 0.0)
    for candidate in (snapped(x, inverse, vanishing), point.x):
        polished = Point(candidate, *likelihood(candidate, 1e-9))
        if polished.value >= point.value - _GAIN:
            break
    return polished


def _information(likelihood: Likelihood, objective: Objective, point: Point, inverse: Floats) -> Floats:
    space, n_fixed = likelihood.space, likelihood.space.n_fixed
    if space.n_effects or likelihood.implicit or likelihood.integrated:
        return curvature(lambda around: np.array([objective(x, TIGHT)[1] for x in around]), point, inverse)
    # Without random effects one pass gives the block for β.
    information = np.zeros((len(point.x),) * 2)
    likelihood.mode.sweep(False, n_fixed)
    upper = likelihood.mode.factor.reshape(n_fixed, n_fixed)
    information[:n_fixed, :n_fixed] = upper + upper.T - np.diag(upper.diagonal())
    if len(point.x) > n_fixed:
        step = 1e-6 * (np.arange(len(point.x)) == n_fixed)
        information[-1] = information[:, -1] = (point.gradient - objective(point.x + step, TIGHT)[1]) / 1e-6
    return information


def _escape(likelihood: Likelihood, point: Point, information: Spectrum) -> Point | None:
    """A higher point along a direction of upward curvature, as at a variance of zero that is only a saddle."""
    values, axes = information
    if values[0] > -1e-4:
        return None
    for length in (0.3, -0.3, 0.05, -0.05, 0.01, -0.01, 0.001):
        x = point.x + length * axes[:, 0]
        trial = Point(x, *likelihood(x))
        if trial.value > point.value + 2 * _GAIN:  # any less, and polishing would undo it
            return trial
    return None
