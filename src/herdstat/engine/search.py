"""The best of the maxima worth trying: several starts, and never below a model that this one contains."""

import math
from dataclasses import replace

import numpy as np

from herdstat.engine.likelihood import Likelihood
from herdstat.engine.maximise import maximise
from herdstat.engine.optimiser import Point, climb
from herdstat.engine.problem import Problem
from herdstat.engine.solution import Solution, usable_inverse
from herdstat.engine.starting import constant_predictor, first_guess, start
from herdstat.families.densities import Density
from herdstat.runtime.arrays import Floats

NO_EXTRA_ZEROS = -40.0  # the zero predictor that stands for minus infinity
_WORTHWHILE = 1e-5
_FAR_BELOW = 30.0


class Search:
    """Fits problems that differ only in their density, and remembers them, since some contain others.

    `points` is the number of quadrature points, 1 for Laplace, or None to choose.
    """

    def __init__(self, reml: bool = False, points: int | None = None) -> None:
        self._reml, self._points = reml, points
        self._found: dict[tuple[Density, bool], Solution] = {}

    def solve(self, problem: Problem) -> Solution:
        key = _key(problem)
        if key not in self._found:
            self._found[key] = self._best(problem)
        return self._found[key]

    def _best(self, problem: Problem) -> Solution:
        best = self._from_starts(problem)
        if not best.converged and best.points == 1 and problem.terms and problem.density.without_inflation:
            best = self._from_starts(replace(problem, clipped=True))
        for smaller in self._rivals(problem, best):
            if self._is_hopeless(smaller, best):
                continue
            rival = self.solve(smaller)
            if rival.converged and (rival.loglik > best.loglik - _WORTHWHILE or not best.converged):
                larger = replace(problem, clipped=best.problem.clipped or rival.problem.clipped)
                best = _better(self._beyond(larger, rival), best)
        return best

    def _from_starts(self, problem: Problem) -> Solution:
        likelihood, choose = self._likelihood(problem)
        best = self._maximise(likelihood, *start(likelihood, first_guess(problem)), choose)
        if problem.density.without_inflation and not _inflation_is_clear(best):
            for share_of_zeros in (0.05, 0.95):
                best = self._restarted(likelihood, first_guess(problem, share_of_zeros), choose, best)
        return best

    def _rivals(self, problem: Problem, best: Solution) -> list[Problem]:
        """The contained models that are already fitted, or that this fit has not plainly left behind."""
        density, mixed = problem.density, bool(problem.terms)
        # In standard errors from zero: a variance seldom has a second peak there, the dispersion more often.
        margins = [2.5] * (len(best.parameters) - density.dispersed) + [5.0] * density.dispersed
        clear = np.abs(best.parameters) > margins * np.sqrt(np.abs(best.covariance.diagonal()))
        clear &= best.converged and not len(best.unidentified)
        # Groups with hardly two counts between them can stand in for overdispersion or extra zeros: a second peak.
        tiny = any(2 * term.n_levels > np.count_nonzero(problem.outcome) for term in problem.terms)
        rivals = []
        if density.without_dispersion and (tiny or not clear[-1] or (density.without_dispersion, mixed) in self._found):
            rivals.append(problem.without_dispersion())
        if _can_lose_inflation(problem) and (
            tiny or not _inflation_is_clear(best) or (density.without_inflation, mixed) in self._found
        ):
            rivals.append(problem.without_inflation())
        variances = (clear & problem.may_vanish)[: len(clear) - density.dispersed]
        if mixed and (not variances.any() or (tiny and density.without_dispersion and not clear[-1])):
            rivals.append(replace(problem, terms=()))
        return rivals

    def _is_hopeless(self, smaller: Problem, best: Solution) -> bool:
        """Whether a short climb leaves a contained model so far below `best` that it is not worth fitting."""
        if not best.converged or _key(smaller) in self._found or len(smaller.fixed) > 1 or not smaller.terms:
            return False
        likelihood = Likelihood(smaller, self._reml)
        point, inverse = start(likelihood, first_guess(smaller))
        # Laplace can be out by about a unit for each group, where `best` was integrated exactly.
        bar = best.loglik - _FAR_BELOW - (best.points > 1) * likelihood.space.n_effects
        if not -math.inf < point.value < bar:
            return False
        point, _, settled = climb(
            likelihood, point, inverse, smaller.reach[likelihood.implicit :], (bar - point.value) / 100
        )
        return settled and point.value < bar

    def _likelihood(self, problem: Problem) -> tuple[Likelihood, bool]:
        """The likelihood, and whether its quadrature points are still to be chosen."""
        by_quadrature = problem.allows_quadrature and not problem.density.gaussian and self._points != 1
        choose = by_quadrature and self._points is None
        return Likelihood(problem, self._reml, free_fixed=by_quadrature), choose

    def _restarted(self, likelihood: Likelihood, guess: Floats, choose: bool, best: Solution) -> Solution:
        """The better of `best` and the maximum above `guess`, which is followed to the top only if it promises more."""
        if choose:
            likelihood.use_points(min(likelihood.points, 15))
        point, inverse = start(likelihood, guess)
        point, inverse, _ = climb(likelihood, point, inverse, best.problem.reach[likelihood.implicit :], 1e-3)
        if best.converged and point.value < best.loglik + _WORTHWHILE:
            return best
        other = self._maximise(likelihood, point, inverse, choose)
        if best.converged == other.converged:
            return _better(best, other)
        # A search that failed higher up has run into one of Laplace's spikes, which are no maxima.
        return best if best.converged else other

    def _maximise(self, likelihood: Likelihood, point: Point, inverse: Floats, choose: bool) -> Solution:
        problem = likelihood.space.problem
        if (self._points or 1) > 1 and problem.allows_quadrature and not problem.density.gaussian:
            likelihood.use_points(self._points or 1)
            point = Point(point.x, *likelihood(point.x))
        return maximise(likelihood, point, inverse, choose)

    def _beyond(self, problem: Problem, rival: Solution) -> Solution:
        """The rival as a point on this problem's boundary, or the maximum uphill of that."""
        boundary = _embedded(problem, rival)
        if len(rival.problem.fixed) < len(problem.fixed):
            return boundary  # infinitely far out, where no slope is left to follow
        likelihood, choose = self._likelihood(problem)
        likelihood.space.beta[:] = boundary.parameters[: problem.n_fixed]
        free = boundary.parameters[likelihood.implicit :]
        inverse = usable_inverse(boundary)[likelihood.implicit :, likelihood.implicit :]
        if choose and rival.points > 1:
            likelihood.use_points(rival.points)
        point = Point(free, *likelihood(free))
        return _better(boundary, self._maximise(likelihood, point, inverse, choose))


def has_no_extra_zeros(solution: Solution) -> bool:
    """Whether a zero-inflated fit is that of the model without inflation."""
    problem = solution.problem
    if len(problem.fixed) == 1 or not len(solution.unidentified):
        return False
    return bool((solution.parameters[len(problem.fixed[0]) : problem.n_fixed] @ problem.fixed[1]).max() < -30.0)


def _key(problem: Problem) -> tuple[Density, bool]:
    return problem.density, bool(problem.terms)


def _better(first: Solution, second: Solution) -> Solution:
    """The first, unless the second is worth changing for. A failed search counts only if it got much higher."""
    handicap = 1e-3 * (first.converged - second.converged)
    return second if second.loglik > first.loglik + _WORTHWHILE + handicap or math.isnan(first.loglik) else first


def _can_lose_inflation(problem: Problem) -> bool:
    """Whether there is a zero part that can be lowered in every row at once, which takes an intercept."""
    return len(problem.fixed) == 2 and float(np.sum(constant_predictor(problem.fixed[1], 1.0) ** 2)) > 1 - 1e-8


def _inflation_is_clear(solution: Solution) -> bool:
    zero_part = slice(len(solution.problem.fixed[0]), solution.problem.n_fixed)
    precise = solution.covariance.diagonal()[zero_part].max(initial=0.0) < 0.3**2
    return bool(solution.converged and precise and not len(solution.unidentified))


def _embedded(problem: Problem, smaller: Solution) -> Solution:
    """The same fit in the parameters of a problem that contains it. Mean-part terms come first in both."""
    names = {name: index for index, name in enumerate(problem.parameter_names)}
    into = np.eye(len(names))[[names[name] for name in smaller.problem.parameter_names]]
    parameters, unidentified = smaller.parameters @ into, smaller.unidentified @ into
    if len(smaller.problem.fixed) < len(problem.fixed):
        zero_part = slice(len(problem.fixed[0]), problem.n_fixed)
        parameters[zero_part] = constant_predictor(problem.fixed[1], NO_EXTRA_ZEROS)
        unidentified = np.vstack([unidentified, np.eye(len(names))[zero_part]])
    covariance = into.T @ smaller.covariance @ into
    modes = smaller.modes if len(smaller.problem.terms) == len(problem.terms) else None
    return replace(
        smaller, modes=modes, problem=problem, parameters=parameters, covariance=covariance, unidentified=unidentified
    )
