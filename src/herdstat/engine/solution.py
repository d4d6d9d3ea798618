"""A maximum, with its covariance and the directions in which the data fix nothing."""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.engine.likelihood import TIGHT, Likelihood
from herdstat.engine.optimiser import Point, Spectrum
from herdstat.engine.problem import Problem
from herdstat.runtime.arrays import Floats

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


def usable_inverse(solution: Solution) -> Floats:
    """The covariance, with something modest where it is zero, as a starting inverse Hessian."""
    covariance = solution.covariance + solution.unidentified.T @ solution.unidentified
    return covariance + 0.1 * np.diag(covariance.diagonal() == 0)


def solution_at(
    likelihood: Likelihood,
    point: Point,
    information: Spectrum,
    trail: list[Floats],
    reach: Floats,
    converged: bool,
    points_suffice: bool,
) -> Solution:
    problem, implicit = likelihood.space.problem, likelihood.implicit
    values, axes = information
    flat = values * _FLAT_ERROR**2 < (axes**2).T @ reach**2
    for index in (flat & (values > _FLAT_ERROR**-2)).nonzero()[0]:
        flat[index] = values[index] * _FLAT_ERROR**2 < _largest_movement(problem, axes[:, index], implicit) ** 2
    covariance = axes / np.where(flat, np.inf, values) @ axes.T
    step = covariance @ point.gradient * converged * ((point.x != 0) | ~problem.may_vanish[implicit:])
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
    full[:implicit, :implicit] += Spectrum.of(likelihood.mode.fixed_information(implicit)).positive_inverse(1e-300)
    return parameters, full, np.hstack([np.zeros((len(directions), implicit)), directions])
