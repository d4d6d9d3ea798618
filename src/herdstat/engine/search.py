"""The best maximum: from several starts, never below a model that this one contains, and integrated well."""

import math
from dataclasses import replace

import numpy as np

from herdstat.engine.laplace import Laplace
from herdstat.engine.likelihood import Likelihood
from herdstat.engine.maximise import Method, Solution, ascend, can_be_corrected, maximise, snapped
from herdstat.engine.optimiser import ROUGH, Point, Spectrum
from herdstat.engine.problem import Problem
from herdstat.engine.starting import first_guess, sample_of_groups, start
from herdstat.families.family import Family
from herdstat.families.table import DISPERSION, ZERO
from herdstat.runtime.arrays import Floats

NO_EXTRA_ZEROS = -40.0  # the zero predictor that stands for minus infinity
_WORTHWHILE = 1e-4
_FAR_BELOW, _BELOW = 30.0, 1.0
_TRUSTED_SD = 4.0
_BIAS, _LEAST_BIAS = 0.03, 0.015  # in an SD: as a share of it, and on the predictor's scale


class Search:
    """Fits problems that differ only in their family, and remembers them, since some contain others."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._found: dict[tuple[Family, bool], Solution] = {}
        self._by_laplace = Search(replace(method, points=1)) if method.points != 1 else self

    def solve(self, problem: Problem) -> Solution:
        """The rows must be in `Problem.group_order`."""
        if _key(problem) not in self._found:
            self._found[_key(problem)] = self._integrated_well(problem)
        return self._found[_key(problem)]

    def _integrated_well(self, problem: Problem) -> Solution:
        method = self._method
        by_quadrature = method.points != 1 and problem.quadrature_terms
        if method.reml and (by_quadrature or (method.corrected and can_be_corrected(problem))):
            return _continued(Search(replace(method, reml=False)).solve(problem), method)
        # The models that it contains must be integrated as it is, also where they would allow quadrature.
        solution = (self if by_quadrature else self._by_laplace)._best(problem)
        may_correct = method.corrected is None and method.points is None and can_be_corrected(problem)
        return _corrected(solution) if may_correct and not by_quadrature else solution

    def _best(self, problem: Problem) -> Solution:
        best = self._from_starts(problem)
        if not best.converged and best.integration == "laplace" and problem.family.multimodal:
            best = self._from_starts(replace(problem, clipped=True))
        for smaller in self._rivals(problem, best):
            if self._is_hopeless(smaller, best):
                continue
            if _key(smaller) not in self._found:
                self._found[_key(smaller)] = self._best(smaller)
            rival = self._found[_key(smaller)]
            if rival.converged and (rival.loglik > best.loglik - _WORTHWHILE or not best.converged):
                larger = replace(problem, clipped=best.problem.clipped or rival.problem.clipped)
                best = _better(self._beyond(larger, rival, best), best)
        return best

    def _from_starts(self, problem: Problem) -> Solution:
        likelihood = self._method.likelihood(problem)
        sample = sample_of_groups(problem) if likelihood.method == "quadrature" else None
        best = maximise(likelihood, self._method, *self._first_start(likelihood, sample))
        # A peak that matters shows in the sample, which had every start. Others are chance, and very slow to climb.
        if not _zero_part_is_clear(best) and not (sample and best.converged):
            for levels in problem.family.other_starts(problem.outcome, problem.weights):
                best = self._restarted(likelihood, levels, best)
        return best

    def _first_start(self, likelihood: Likelihood, sample: Problem | None) -> tuple[Point, Floats]:
        problem = likelihood.problem
        if likelihood.method == "propagation":
            rough = Search(replace(self._method, corrected=False))._from_starts(problem)
            return _start_from(rough, likelihood)
        if sample:
            rough = Search(Method())._from_starts(sample)
            variances = (rough.usable_inverse.diagonal() * problem.reach**2)[: problem.layout.n_fixed]
            if rough.converged and not len(rough.flat) and variances.max(initial=0.0) < 4:
                return start(likelihood, _off_boundaries(problem, rough.parameters, 0.05), near=True)
        if len(problem.quadrature_terms) > 1 and likelihood.method == "quadrature":
            laplace = Laplace(problem)
            point, _, settled = ascend(laplace, *start(laplace, first_guess(problem)), 0.01, 30)
            if settled and np.abs(point.x[problem.layout.all_roots]).max() < _TRUSTED_SD:
                return start(likelihood, _off_boundaries(problem, point.x, 0.1), near=True)
        return start(likelihood, first_guess(problem))

    def _rivals(self, problem: Problem, best: Solution) -> list[Problem]:
        """The contained models that are already fitted, or that this fit has not plainly left behind."""
        family, layout, mixed = problem.family, problem.layout, bool(problem.terms)
        # In standard errors from zero: a variance seldom has a second peak there, the dispersion more often.
        distances = np.abs(best.parameters) / np.sqrt(np.abs(best.covariance.diagonal()) + 1e-300)
        distances *= best.converged and not len(best.flat)
        rivals, doubted, tiny = [], False, _has_tiny_groups(problem)
        if DISPERSION not in problem.fixed and (simpler := family.without_dispersion()):
            doubted = not distances[min(layout.shapes)] > 5.0
            if tiny or doubted or (simpler, mixed) in self._found:
                rivals.append(replace(problem, family=simpler))
        if _can_lose_zero_part(problem) and (
            tiny or not _zero_part_is_clear(best) or (family.without_zero_part(), mixed) in self._found
        ):
            rivals.append(problem.without_zero_part())
        if mixed and (not (distances * layout.may_vanish)[layout.all_roots].max() > 2.5 or (tiny and doubted)):
            rivals.append(problem.without_terms())
        return rivals

    def _is_hopeless(self, smaller: Problem, best: Solution) -> bool:
        """Whether a short climb leaves a contained model so far below `best` that it is not worth fitting."""
        if not best.converged or _key(smaller) in self._found:
            return False
        likelihood = self._method.likelihood(smaller)
        point, inverse = start(likelihood, first_guess(smaller))
        bar = best.loglik - (_FAR_BELOW if smaller.family.multimodal or _has_tiny_groups(smaller) else _BELOW)
        if not -math.inf < point.value < bar:
            return False
        point, _, settled = ascend(likelihood, point, inverse, (bar - point.value) / 100)
        return settled and point.value < bar

    def _restarted(self, likelihood: Likelihood, levels: dict[int, float], best: Solution) -> Solution:
        """The better of `best` and the maximum above another start, which is climbed only while it promises more."""
        problem, own = best.problem, slice(likelihood.implicit, None)
        precision = Spectrum.of(best.covariance[own, own]).positive_inverse(1e-12) if not len(best.flat) else None

        def returns_to_best(x: Floats) -> bool:
            away = (
                np.where(problem.layout.may_vanish[own], np.copysign(x, best.parameters[own]), x) - best.parameters[own]
            )
            return best.converged and precision is not None and float(away @ precision @ away) < 2.0

        point, inverse, _ = ascend(
            likelihood, *start(likelihood, first_guess(problem, levels)), 3e-3, 40, returns_to_best
        )
        if best.converged and point.value < best.loglik + _WORTHWHILE:
            return best
        other = maximise(likelihood, self._method, point, inverse)
        if best.converged == other.converged:
            return _better(best, other)
        # A search that failed higher up has run into one of Laplace's spikes, which are no maxima.
        return best if best.converged else other

    def _beyond(self, problem: Problem, rival: Solution, best: Solution) -> Solution:
        """The rival as a point on this problem's boundary, or the maximum uphill of that."""
        boundary = _embedded(problem, rival, best)
        if len(rival.problem.fixed) < len(problem.fixed):
            return boundary  # infinitely far out, where no slope is left to follow
        if best.converged and not best.parameters[boundary.parameters == 0].any():
            return best
        return _better(boundary, _continued(boundary, self._method, 0.0))


def _has_tiny_groups(problem: Problem) -> bool:
    """Groups with hardly two counts between them can stand in for overdispersion or extra zeros: a second peak."""
    counts = np.count_nonzero(problem.outcome) if problem.family.discrete else len(problem.outcome)
    return any(2 * term.n_levels > counts for term in problem.terms)


def _key(problem: Problem) -> tuple[Family, bool]:
    return problem.family, bool(problem.terms)


def _better(first: Solution, second: Solution) -> Solution:
    """The first, unless the second is worth changing for. A failed search counts only if it got much higher."""
    handicap = 1e-3 * (first.converged - second.converged)
    return second if second.loglik > first.loglik + _WORTHWHILE + handicap or math.isnan(first.loglik) else first


def _off_boundaries(problem: Problem, parameters: Floats, least: float) -> Floats:
    return np.where(problem.layout.may_vanish & (np.abs(parameters) < least), least, parameters)


def _start_from(solution: Solution, likelihood: Likelihood, least: float = 0.2) -> tuple[Point, Floats]:
    """For another likelihood of the same problem."""
    problem, implicit = solution.problem, likelihood.implicit
    parameters, inverse = _off_boundaries(problem, solution.parameters, least), solution.usable_inverse
    largest = np.abs(parameters[problem.layout.all_roots]).max(initial=0.0)
    if solution.integration == "laplace" and (largest > _TRUSTED_SD or not solution.converged):
        # With tiny groups Laplace can race to a huge SD that no better integral would choose.
        parameters, inverse = first_guess(problem), np.eye(len(parameters)) / len(problem.outcome) ** 0.5
    likelihood.parameters[:] = parameters
    return likelihood(parameters[implicit:], 1e-4, True), np.nan_to_num(inverse)[implicit:, implicit:]


def _continued(solution: Solution, method: Method, least: float = 0.2) -> Solution:
    likelihood = method.likelihood(solution.problem)
    return maximise(likelihood, method, *_start_from(solution, likelihood, least))


def _corrected(laplace: Solution) -> Solution:
    """By expectation propagation if some factor's groups are sparse and a step of it moves their SD."""
    problem, method = laplace.problem, replace(laplace.method, corrected=True)
    roots = problem.layout.all_roots
    if laplace.converged:
        found = laplace.evaluated()
        assert isinstance(found, Laplace)
        if not found.may_be_biased():
            return laplace
        point = method.likelihood(problem)(laplace.parameters, 0.03)
        is_biased = np.abs(laplace.covariance @ point.gradient) > np.maximum(_BIAS * np.abs(point.x), _LEAST_BIAS)
        if math.isfinite(point.value) and not is_biased[roots].any():
            return laplace
    corrected = _continued(laplace, method, 0.0)
    return corrected if corrected.converged else laplace


def has_no_extra_zeros(solution: Solution) -> bool:
    """Whether a zero-inflated fit is that of the model without inflation."""
    problem = solution.problem
    if not problem.family.without_zero_part() or not len(solution.flat):
        return False
    return bool((solution.parameters[problem.layout.fixed[ZERO]] @ problem.fixed[ZERO]).max() < -30.0)


def _can_lose_zero_part(problem: Problem) -> bool:
    """Whether there is a zero part that can be lowered in every row at once, which takes an intercept."""
    if not problem.family.without_zero_part():
        return False
    columns = problem.fixed[ZERO]
    return bool(np.ptp(np.linalg.solve(columns @ columns.T, columns.sum(axis=1)) @ columns) < 1e-6 < abs(columns.sum()))


def _zero_part_is_clear(solution: Solution) -> bool:
    if not solution.problem.family.without_zero_part():
        return True
    errors = np.sqrt(np.abs(solution.covariance.diagonal()[solution.problem.layout.fixed[ZERO]]))
    return bool(solution.converged and errors.max(initial=0.0) < 0.45 and not len(solution.flat))


def _embedded(problem: Problem, smaller: Solution, like: Solution) -> Solution:
    """The same fit in the parameters of a problem that contains it."""
    layout, names = problem.layout, {name: index for index, name in enumerate(problem.layout.names)}
    into = np.eye(layout.size)[[names[name] for name in smaller.problem.layout.names]]
    parameters, flat = smaller.parameters @ into, smaller.flat @ into
    if len(smaller.problem.fixed) < len(problem.fixed):
        columns = problem.fixed[ZERO]
        parameters[layout.fixed[ZERO]] = np.linalg.solve(columns @ columns.T, NO_EXTRA_ZEROS * columns.sum(axis=1))
        flat = np.vstack([flat, np.eye(layout.size)[layout.fixed[ZERO]]])
    found = smaller if smaller.problem.terms else like
    return replace(
        found,
        problem=problem,
        parameters=parameters,
        covariance=into.T @ smaller.covariance @ into,
        flat=flat,
        loglik=smaller.loglik,
        converged=True,
        likelihood=None,
    )


def refit(solution: Solution, outcome: Floats) -> tuple[Floats, float] | None:
    """Parameters and log-likelihood for another outcome, from this solution; None where this quick way cannot vouch."""
    problem = replace(solution.problem, outcome=outcome)
    problem.__dict__.update(layout=solution.problem.layout, reach=solution.problem.reach)
    likelihood = solution.method.likelihood(problem)
    reach, vanishing = problem.reach[likelihood.implicit :], problem.layout.may_vanish[likelihood.implicit :]
    guess = np.where(problem.layout.may_vanish, np.maximum(np.abs(solution.parameters), 0.3), solution.parameters)
    if likelihood.method == "propagation" or (likelihood.integrated and not likelihood.implicit):
        point, inverse = likelihood(guess, ROUGH), solution.usable_inverse
    else:
        point, inverse = start(likelihood, guess, near=True)
    point, inverse, converged = ascend(likelihood, point, inverse, 1e-3, 60)
    if not (converged and math.isfinite(point.value)) or (inverse.diagonal() * reach**2).max(initial=0) > 400:
        return None
    # Near zero the likelihood is a parabola about zero, so a slope that leads outwards shows a saddle.
    step = inverse @ point.gradient
    near_zero = vanishing & (point.x**2 < 0.04 * inverse.diagonal())
    if (near_zero & (point.gradient * inverse.diagonal() * point.x > 0.2 * point.x**2)).any():
        return None
    x = snapped(point.x + step, 10 * inverse, vanishing)
    return np.concatenate([likelihood.parameters[: likelihood.implicit], x]), point.value + 0.5 * float(
        step @ point.gradient
    )
