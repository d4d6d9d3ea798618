"""From one start to a confirmed maximum, with its covariance and the directions in which the data fix nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from herdstat.engine.laplace import Laplace, Restricted
from herdstat.engine.likelihood import TIGHT, Likelihood, Regression
from herdstat.engine.linear import LinearMixed
from herdstat.engine.optimiser import ROUNDING, Objective, Point, Spectrum, climb, unforeseen_gain
from herdstat.engine.problem import Problem
from herdstat.engine.propagation import RefinedPropagation
from herdstat.engine.quadrature import FixedRule, quadrature_of
from herdstat.families.table import DISPERSION, ZERO
from herdstat.runtime.arrays import Bools, Floats

GAIN = 1e-5
_FLAT_GAIN = 1e-8
_MOST_STUCK = 3  # climbs that end short of a top
_FLAT_ERROR = 100.0  # a standard error on the predictor's scale from which the data say nothing


@dataclass(frozen=True)
class Method:
    """How a likelihood is to be had."""

    reml: bool = False
    points: int | None = None
    """For quadrature, where it applies: 1 is Laplace, and None gives each group as many as it needs."""
    corrected: bool | None = None
    """Whether Laplace gives way to expectation propagation; None where it is biased, unless one point was asked for."""

    def likelihood(self, problem: Problem, free_fixed: bool = False) -> Likelihood:
        """With `free_fixed`, coefficients that are not integrated out are all the optimiser's to move."""
        if problem.family.linear and DISPERSION not in problem.fixed:
            return LinearMixed(problem, self.reml, free_fixed and not self.reml)
        found: Likelihood
        if self.points != 1 and problem.quadrature_terms:
            found = FixedRule(problem, self.points) if self.points else quadrature_of(problem)
        elif self.corrected and can_be_corrected(problem):
            found = RefinedPropagation(problem)
        else:
            return Laplace(problem, self.reml) if problem.terms or self.reml else Regression(problem)
        return Restricted(found) if self.reml else found


def can_be_corrected(problem: Problem) -> bool:
    return bool(problem.terms) and not problem.family.linear and not problem.family.multimodal


@dataclass(frozen=True)
class Solution:
    problem: Problem
    method: Method
    parameters: Floats
    covariance: Floats
    """Zero along the directions in which the likelihood is flat."""
    flat: Floats
    """(directions, parameters): those directions."""
    loglik: float
    converged: bool
    integration: str
    points: int
    points_suffice: bool
    likelihood: Likelihood | None = field(default=None, repr=False)
    """The one that found it, whose modes are good starts. It is large, so it is dropped when the fit is finished."""

    @property
    def boundless(self) -> list[int]:
        """The places of the roots' entries that ran to their wall."""
        walls = enumerate(self.problem.largest_roots, self.problem.layout.n_fixed)
        return [place for place, most in walls if abs(self.parameters.item(place)) > 0.98 * most]

    @property
    def penalty(self) -> float:
        """What the problem's restraint takes from `loglik`."""
        if not self.problem.restraint:
            return 0.0
        coefficients = self.parameters[self.problem.layout.fixed[ZERO]]
        return float(coefficients @ self.problem.zero_prior @ coefficients) / 2

    @property
    def usable_inverse(self) -> Floats:
        """The covariance, with something modest where it is zero, as a starting inverse Hessian."""
        covariance = self.covariance + self.flat.T @ self.flat
        return covariance + 0.1 * np.diag(covariance.diagonal() == 0)

    def evaluated(self) -> Likelihood:
        """A likelihood whose last evaluation was here."""
        likelihood = self.likelihood or self.method.likelihood(self.problem)
        if not self.likelihood or np.abs(likelihood.parameters - self.parameters).max() > 0.02:
            likelihood.parameters[:] = self.parameters
            likelihood(self.parameters[likelihood.implicit :], 1e-4, True)
        return likelihood

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"likelihood": None}


def with_information(likelihood: Likelihood) -> Objective:
    return partial(likelihood, second=True)


def ascend(
    likelihood: Likelihood,
    point: Point,
    inverse: Floats,
    tolerance: float,
    most_steps: int = 200,
    until: Callable[[Floats], bool] | None = None,
) -> tuple[Point, Floats, bool]:
    """`climb`, for a likelihood."""
    reach = likelihood.problem.reach[likelihood.implicit :]
    vanishing = likelihood.layout.may_vanish[likelihood.implicit :]
    return climb(
        with_information(likelihood),
        point,
        inverse,
        reach,
        tolerance,
        most_steps,
        vanishing.nonzero()[0].tolist(),
        until,
    )


def maximise(likelihood: Likelihood, method: Method, point: Point, inverse: Floats) -> Solution:
    problem, objective = likelihood.problem, with_information(likelihood)
    reach, vanishing = problem.reach[likelihood.implicit :], problem.layout.may_vanish[likelihood.implicit :]
    information, follows, converged = Spectrum(np.ones(len(reach)), np.eye(len(reach))), None, False
    stuck = 0
    for _ in range(8 if len(reach) else 0):
        if not math.isfinite(point.value):
            break
        point, inverse, settled = ascend(likelihood, point, inverse, GAIN)
        if (stuck := stuck + (not settled)) > _MOST_STUCK:
            follows = None
            break
        if (inverse.diagonal() * reach**2).max() > 25.0:
            point, inverse, _ = ascend(
                likelihood, point, inverse, _FLAT_GAIN if point.information is None else GAIN / 5
            )
        point = _polished(likelihood, point, inverse, vanishing)
        if likelihood.refine(point):
            point = objective(point.x, 1e-6)
            continue
        matrix, follows = likelihood.information(point, inverse)
        if not math.isfinite(point.value + matrix.sum()):
            follows = None
            break
        information = Spectrum.of(matrix)
        inverse = information.positive_inverse(1e-6)
        step = inverse @ point.gradient
        if escaped := _escape(objective, point, information):
            point, inverse = escaped, information.positive_inverse(0.01)
        elif unforeseen_gain(point, float(step @ point.gradient), float(np.abs(step * reach).max())) < 2 * GAIN:
            converged = True
            break
    if not len(reach):
        converged, follows = math.isfinite(point.value), np.empty((likelihood.implicit, 0))
    return _solution(likelihood, method, point, information, follows, converged)


def snapped(x: Floats, inverse: Floats, vanishing: Bools) -> Floats:
    """With what is within a fiftieth of a standard error of its boundary put on it."""
    return np.where(vanishing & (np.abs(x) < 0.02) & (x * x < 4e-4 * inverse.diagonal()), 0.0, x)


def _polished(likelihood: Likelihood, point: Point, inverse: Floats, vanishing: Bools) -> Point:
    """One more step, with what is as good as zero set to zero, and exact inner iterations."""
    step = inverse @ point.gradient
    is_exact = (
        point.error == ROUNDING
        if point.information is not None
        else (isinstance(likelihood, LinearMixed) and step @ point.gradient < GAIN / 10)
    )
    is_last = is_exact and (likelihood.parameters[likelihood.implicit :] == point.x).all()
    if is_last and (snapped(point.x, inverse, vanishing) == point.x).all():
        return point
    x = point.x + (step if step @ point.gradient < 1e-3 else 0.0)
    for candidate in (snapped(x, inverse, vanishing), point.x):
        polished = likelihood(candidate, 1e-9 if point.information is None else 1e-6, True)
        if polished.value >= point.value - (GAIN if point.information is None else 20 * GAIN):
            break
    return polished


def _escape(objective: Objective, point: Point, information: Spectrum) -> Point | None:
    """A higher point along a direction of upward curvature, as at a variance of zero that is only a saddle."""
    values, axes = information
    if values[0] > -1e-4:
        return None
    for length in (0.3, -0.3, 0.05, -0.05, 0.01, -0.01, 0.001):
        trial = objective(point.x + length * axes[:, 0], TIGHT)
        if trial.value > point.value + 20 * GAIN:  # any less, and polishing would undo it
            return trial
    objective(point.x, TIGHT)
    return None


def _solution(
    likelihood: Likelihood, method: Method, point: Point, information: Spectrum, follows: Floats | None, converged: bool
) -> Solution:
    problem, implicit, size = likelihood.problem, likelihood.implicit, likelihood.layout.size
    values, axes = information
    # Where groups differ enormously, coefficients and their errors are large with them.
    roots = point.x[problem.layout.n_fixed - implicit :][: len(problem.largest_roots)].tolist()
    squares = (_FLAT_ERROR * max([5.0, *map(abs, roots)]) / 5) ** 2
    flat = values * squares < (axes**2).T @ problem.reach[implicit:] ** 2
    for index in (flat & (values * squares > 1)).nonzero()[0]:
        flat[index] = values[index] * squares < _largest_movement(problem, axes[:, index], implicit) ** 2
    for place, parameter in problem.layout.shapes.items():
        if parameter.floor and parameter.natural(point.x[place - implicit])[0] < 10 * parameter.floor:
            flat |= axes[place - implicit] ** 2 > 0.5  # what curvature it shows is rounding error
    covariance = axes / np.where(flat, np.inf, values) @ axes.T
    step = covariance @ point.gradient * converged * ((point.x != 0) | ~problem.layout.may_vanish[implicit:])
    parameters, directions = np.concatenate([likelihood.parameters[:implicit], point.x + step]), axes[:, flat].T
    if implicit and follows is not None:
        assert isinstance(likelihood, Laplace | LinearMixed)
        parameters[:implicit] += follows @ step
        # A Gaussian model gets the usual errors of generalised least squares.
        moves = np.concatenate([follows * (not problem.family.linear), np.eye(len(step))])
        covariance = moves @ covariance @ moves.T
        directions = np.hstack([np.zeros((len(directions), implicit)), directions])
        covariance[:implicit, :implicit] += likelihood.fixed_covariance()
    elif implicit:
        covariance, directions = np.full((size, size), np.nan), np.empty((0, size))
    loglik = point.value + 0.5 * float(step @ point.gradient)
    found = (likelihood.method, likelihood.points, likelihood.points_suffice, likelihood)
    method = replace(method, corrected=likelihood.method == "propagation")
    return Solution(problem, method, parameters, covariance, directions, loglik, converged, *found)


def _largest_movement(problem: Problem, direction: Floats, implicit: int) -> float:
    whole, layout = np.pad(direction, (implicit, 0)), problem.layout
    moved = [np.abs(whole[layout.fixed[predictor]] @ columns).max() for predictor, columns in problem.fixed.items()]
    return max(*moved, np.abs(whole[layout.n_fixed :]).max(initial=0.0))
