"""From one start to a confirmed maximum, with its covariance and its boundaries."""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.arrays import Bools, Floats
from herdstat.engine.likelihood import TIGHT, Likelihood
from herdstat.engine.optimiser import Objective, Point, climb, curvature, positive_inverse
from herdstat.engine.problem import Problem

POINTS = (3, 5, 7, 11, 15, 21, 31, 45, 67, 101, 151)
MOST_NODES = 1000
MOST_NODE_VALUES = 100_000_000

_GAIN = 1e-5
_FLAT_GAIN = 1e-8
_FLAT_ERROR = 100.0  # a standard error on the predictor's scale from which the data say nothing


@dataclass(frozen=True)
class Solution:
    problem: Problem
    reml: bool
    parameters: Floats
    covariance: Floats
    """Zero along the directions in which the likelihood is flat."""
    unidentified: Floats
    """(directions, parameters): those directions."""
    loglik: float
    converged: bool
    points: int
    points_suffice: bool
    modes: Floats | None
    """The random effects there, to start from: a zero-inflated group can have more than one mode."""


def reach_of(problem: Problem) -> Floats:
    """How far a unit of each parameter can move a predictor."""
    fixed = [np.maximum(columns.max(axis=1), -columns.min(axis=1)) for columns in problem.fixed]
    return np.concatenate([*fixed, np.ones(len(problem.parameter_names()) - problem.n_fixed)])


def may_vanish(problem: Problem) -> Bools:
    """The parameters whose zero is a boundary. The likelihood is even in them, so zero is always stationary."""
    return np.array(
        [
            (kind == "root" and row == column) or (kind == "dispersion" and not problem.density.gaussian)
            for kind, _, row, column in problem.parameter_names()
        ],
        bool,
    )


def usable_inverse(solution: Solution) -> Floats:
    """The covariance, with something modest where it is zero, as a starting inverse Hessian."""
    covariance = solution.covariance + solution.unidentified.T @ solution.unidentified
    return covariance + 0.1 * np.diag(covariance.diagonal() == 0)


def maximise(likelihood: Likelihood, point: Point, inverse: Floats, choose_points: bool = False) -> Solution:
    """With `choose_points`, quadrature points are added until more change nothing that is printed."""
    problem = likelihood.space.problem
    reach = reach_of(problem)[likelihood.implicit :]
    vanishing = may_vanish(problem)[likelihood.implicit :]
    suffice, converged = True, False
    information = np.eye(len(reach))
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
        point, inverse, _ = climb(likelihood, point, inverse, reach, 0.05, most_steps=15)
        point, suffice = _add_points(likelihood, point, inverse)
    for _ in range(8 if len(reach) else 0):
        if not math.isfinite(point.value):
            break
        point, inverse, _ = climb(likelihood, point, inverse, reach, _GAIN)
        if (inverse.diagonal() * reach**2).max() > 25.0:
            point, inverse, _ = climb(likelihood, point, inverse, reach, _FLAT_GAIN)
        if choose_points:
            before = likelihood.points
            point, suffice = _add_points(likelihood, point, inverse)
            if likelihood.points > before:
                continue
        point = _polished(likelihood, point, inverse, vanishing)
        trail[:] = [likelihood.completed(point.x)]
        information = _information(likelihood, recorded, point, inverse)
        if not math.isfinite(point.value + np.sum(trail)):
            trail.clear()
            break
        inverse = positive_inverse(information, 1e-6)
        if escaped := _escape(likelihood, point, information):
            point, inverse = escaped, positive_inverse(information, 0.01)
        elif point.gradient @ inverse @ point.gradient < 2 * _GAIN:
            converged = True
            break
    if not len(reach):
        converged, trail[:] = math.isfinite(point.value), [likelihood.completed(point.x)]
    return _solution(likelihood, point, information, trail, reach, converged, suffice)


def _add_points(likelihood: Likelihood, point: Point, inverse: Floats) -> tuple[Point, bool]:
    """Move to the fewest points that agree with the next number. Says whether any did."""
    space = likelihood.space
    allowed = min(1e-3, max(1e-4, 1e-8 * len(space.problem.outcome)))
    most_nodes = min(MOST_NODES, MOST_NODE_VALUES // space.n_effects)
    ladder = [points for points in POINTS if points ** len(space.model.effect) <= most_nodes] or [1]
    if len(space.problem.outcome) < 200 * space.n_effects:
        ladder = ladder[1:] or ladder  # three points are enough only for large groups
    # From the top of the ladder, the only comparison left is with the rung below.
    for points in [points for points in ladder if points > likelihood.points] or ladder[-2:-1]:
        before = likelihood.points
        likelihood.use_points(points)
        other = Point(point.x, *likelihood(point.x, 1e-6))
        change = other.gradient - point.gradient
        # The rung below the top has a larger error than the top, so it need only agree to the digits printed.
        slack = 10 if points < before else 1
        moved = math.sqrt(abs(change @ inverse @ change))
        agree = before > 1 and abs(other.value - point.value) < slack * allowed and moved < slack * 1e-3
        if agree or points < before:
            likelihood.use_points(before)
            return point, bool(agree)
        point = other
    return point, False


def snapped(x: Floats, inverse: Floats, vanishing: Bools) -> Floats:
    """With what is within a fiftieth of a standard error of its boundary put on it."""
    return np.where(vanishing & (np.abs(x) < 0.02) & (x * x < 4e-4 * inverse.diagonal()), 0.0, x)


def _polished(likelihood: Likelihood, point: Point, inverse: Floats, vanishing: Bools) -> Point:
    """One more step, with what is as good as zero set to zero, and an exact mode."""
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
        return curvature(objective, point, inverse, TIGHT)
    # Without random effects one pass gives the block for β.
    information = np.zeros((len(point.x),) * 2)
    likelihood.mode.sweep(False, n_fixed)
    upper = np.triu(likelihood.mode.factor.reshape(n_fixed, n_fixed))
    information[:n_fixed, :n_fixed] = upper + np.triu(upper, 1).T
    if len(point.x) > n_fixed:
        step = 1e-6 * (np.arange(len(point.x)) == n_fixed)
        information[-1] = information[:, -1] = (point.gradient - objective(point.x + step, TIGHT)[1]) / 1e-6
    return information


def _escape(likelihood: Likelihood, point: Point, information: Floats) -> Point | None:
    """A higher point along a direction of upward curvature, as at a variance of zero that is only a saddle."""
    values, axes = np.linalg.eigh(information)
    if values[0] > -1e-4:
        return None
    for length in (0.3, -0.3, 0.05, -0.05, 0.01, -0.01, 0.001):
        x = point.x + length * axes[:, 0]
        trial = Point(x, *likelihood(x))
        if trial.value > point.value + 2 * _GAIN:  # any less, and polishing would undo it
            return trial
    return None


def _solution(
    likelihood: Likelihood,
    point: Point,
    information: Floats,
    trail: list[Floats],
    reach: Floats,
    converged: bool,
    points_suffice: bool,
) -> Solution:
    problem, implicit = likelihood.space.problem, likelihood.implicit
    values, axes = np.linalg.eigh(information)
    flat = values * _FLAT_ERROR**2 < (axes**2).T @ reach**2
    for index in np.flatnonzero(flat & (values > _FLAT_ERROR**-2)):
        flat[index] = values[index] * _FLAT_ERROR**2 < _largest_movement(problem, axes[:, index], implicit) ** 2
    covariance = (axes[:, ~flat] / values[~flat]) @ axes[:, ~flat].T
    step = covariance @ point.gradient * converged * ((point.x != 0) | ~may_vanish(problem)[implicit:])
    parameters, directions = point.x + step, axes[:, flat].T
    if implicit:
        parameters, covariance, directions = _with_implicit(likelihood, point, step, covariance, directions, trail)
    loglik = point.value + 0.5 * step @ point.gradient
    reml, modes = likelihood.integrated > 0, likelihood.space.u.copy()
    return Solution(
        problem, reml, parameters, covariance, directions, loglik, converged, likelihood.points, points_suffice, modes
    )


def _largest_movement(problem: Problem, direction: Floats, implicit: int) -> float:
    pieces = np.split(np.pad(direction, (implicit, 0)), np.cumsum([len(columns) for columns in problem.fixed]))
    moved = [np.abs(piece @ columns).max() for piece, columns in zip(pieces, problem.fixed, strict=False)]
    return max(*moved, np.abs(pieces[-1]).max(initial=0.0))


def _with_implicit(
    likelihood: Likelihood, point: Point, step: Floats, covariance: Floats, directions: Floats, trail: list[Floats]
) -> tuple[Floats, Floats, Floats]:
    """Add the β that follows from the rest. `trail` holds all parameters at the point and at steps around it."""
    implicit, n_free = likelihood.implicit, len(point.x)
    if not trail or not math.isfinite(point.value):
        size = implicit + n_free
        return likelihood.completed(point.x), np.full((size, size), np.nan), np.empty((0, size))
    moves = np.array(trail[1:]).reshape(-1, implicit + n_free) - trail[0]
    follows = (
        np.linalg.solve(moves[:, implicit:], moves).T if len(moves) else np.eye(implicit + n_free, n_free, -implicit)
    )
    parameters = np.concatenate([trail[0][:implicit] + follows[:implicit] @ step, point.x + step])
    likelihood.place(parameters[implicit:])
    likelihood.mode.find(implicit, TIGHT)
    if likelihood.space.problem.density.gaussian:  # the usual generalised least-squares errors
        follows[:implicit] = 0.0
    full = follows @ covariance @ follows.T
    full[:implicit, :implicit] += positive_inverse(likelihood.mode.fixed_information(implicit), 1e-300)
    return parameters, full, np.pad(directions, ((0, 0), (implicit, 0)))
