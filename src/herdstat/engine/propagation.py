"""Expectation propagation (Minka 2001), which corrects Laplace's bias where groups are tiny and sparse.

Laplace replaces each row's log density by the parabola that touches it at the mode. Here the parabola, the row's
*site*, is the one that fits best over the range in which that row's predictor is uncertain. At the sites' fixed point
the gradient needs no more than the sites themselves.
"""

import math
from dataclasses import replace

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.laplace import Laplace
from herdstat.engine.likelihood import TIGHT, Likelihood
from herdstat.engine.optimiser import Point
from herdstat.engine.problem import Problem
from herdstat.engine.quadrature import quadrature_of
from herdstat.families.normal import averaging_rule
from herdstat.families.table import FIRST, VALUE
from herdstat.runtime.arrays import Floats

_MOST_SWEEPS = 200
_LEAST_SD = 1e-4
_SMALL_SD = 1.0  # below it, propagation leaves an SD less than 1% too small


class Propagation(Laplace):
    """Each predictor has sites of its own, which is right where the log density is a sum over the predictors."""

    method = "propagation"
    difference = 0.02

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._rows = np.array([VALUE, *(FIRST + variable for variable in self._variables)])
        self._weights = 1.0 if problem.weights is None else problem.weights
        self._sites: Floats | None = None
        """(2, predictors, rows): ν and τ of the parabola νη − ½τη², for one copy of the row."""

    def forget(self) -> None:
        super().forget()
        self._sites = None

    _recover = forget

    def curvatures(self) -> Floats:
        assert self._sites is not None
        curvatures = np.zeros(self._seconds.shape)
        curvatures[::2] = self._sites[1] * self._weights
        return curvatures

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        failed, pattern, skip = (math.nan, np.zeros(self.layout.size), None), self.structure.pattern, len(self.beta)
        if self._sites is None:
            if not self.find_mode(0, 0.01):
                return failed
            precisions = np.maximum(-self._seconds[::2], 0.0)
            self._sites = (
                np.array([self._firsts[: len(precisions)] + precisions * self._predictors, precisions]) / self._weights
            )
        sites, share, change = self._sites, 1.0, math.inf
        for _ in range(_MOST_SWEEPS):
            half_log_determinant = self._factor(-self.curvatures(), 0)
            if not math.isfinite(half_log_determinant):
                return failed
            self._project((sites[0] - sites[1] * self._fixed_part) * self._weights, 0, self._slope)
            cholesky.solve(pattern, self.factor, self._slope, self.step, skip)
            self.u[:] = self.step[: len(self.u)]
            cholesky.invert(pattern, self.factor, self.inverse, skip)
            leverages, by_scale = self._leverages(self.inverse, 0)
            means = self._fixed_part + self._expand(self.effects, 0)
            sds = np.sqrt(np.maximum(leverages[::2], _LEAST_SD**2))
            slopes = sites[0] - sites[1] * means
            value, pulls, better = self._tilt(means, sds, slopes, sites[1])
            moved = (np.abs(better[0] - better[1] * means - slopes) + np.abs(better[1] - sites[1]) * sds) * sds
            before, change = change, float(np.sqrt((moved**2 * self._weights).sum()))
            if not change > max(tolerance, 2e-5):
                break
            share = min(1.0, 1.1 * share) if change < 0.8 * before else max(0.2, 0.7 * share)
            sites += share * (better - sites)
        else:
            return failed
        slopes *= self._weights
        pulls[: len(slopes)] = slopes
        gradient = self.by_parameter(pulls)
        gradient[self.layout.all_roots] = self._by_root(slopes, self.u) - by_scale / 2
        self._prior.add_gradient(gradient, self.inverse, self.u, self.u / 2)
        value += (
            self._prior.half_log_determinant - half_log_determinant - 0.5 * float(self.u @ self._prior.times(self.u))
        )
        return value, gradient, None

    def _tilt(self, means: Floats, sds: Floats, slopes: Floats, precisions: Floats) -> tuple[float, Floats, Floats]:
        """Put each row's log density in the place of its site.

        Returns what that makes of Σℓ, the rows' mean derivatives, and the sites that would give the same two moments.
        """
        self._predictors[:] = means
        centre, better = np.empty((1, means.shape[1])), np.empty((2, *means.shape))
        self.differentiate(self.inputs, self._rows[:1], centre, weighted=False)
        total, pulls = centre[0].copy(), np.empty(0)
        for predictor, (mean, sd) in enumerate(zip(means, sds, strict=True)):
            sharpness = self.problem.family.sharpness(self._shape())
            nodes, weights = averaging_rule(min(max(float(sd.max()) * sharpness, 0.3), 8.0))
            found, moves = np.empty((len(nodes), len(self._rows), len(mean))), nodes[:, None] * sd
            for move, out in zip(moves, found, strict=True):
                np.add(mean, move, out=self._predictors[predictor])
                self.differentiate(self.inputs, self._rows, out, weighted=False)
            self._predictors[predictor] = mean
            shares = found[:, 0] - centre + moves * (0.5 * precisions[predictor] * moves - slopes[predictor])
            peak = shares.max(axis=0)
            shares = np.exp(shares - peak)
            mass, first, squares = np.array([weights, weights * nodes, weights * nodes**2]) @ shares
            total += peak + np.log(mass)
            shares *= weights[:, None] / mass
            averages, shift = np.einsum("ki,kvi->vi", shares, found[:, 1:]), first / mass
            covariance = nodes @ (shares * found[:, 1 + predictor]) - averages[predictor] * shift
            precision = np.maximum(-covariance / (sd * np.maximum(squares / mass - shift**2, 0.01)), -0.5 / sd**2)
            better[:, predictor] = averages[predictor] + precision * (mean + sd * shift), precision
            pulls = pulls if predictor else averages * self._weights
        return float((total * self._weights).sum()), pulls, better


class RefinedPropagation(Propagation):
    """Less the error that propagation makes within the smallest groups, which grows with their SD.

    That error is measured where quadrature can measure it: in the model that keeps only those groups, and the factor
    that they are nested in, with all other effects held at their means.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._kept, self._anchor = _innermost_terms(problem), np.full(self.layout.size, np.inf)
        self._exact: Likelihood | None = None

    def __call__(self, free: Floats, tolerance: float = TIGHT, second: bool = False) -> Point:
        point = super().__call__(free, tolerance)
        if math.isfinite(point.value) and not np.isfinite(self._anchor[0]):
            self.refine(point)
        if self._exact is None or not math.isfinite(point.value):
            return point
        exact, rough = (each(free[self._places], min(tolerance, 0.01)) for each in (self._exact, self._rough))
        point.gradient[self._places] += exact.gradient - rough.gradient
        return Point(
            free, point.value + exact.value - rough.value if math.isfinite(rough.value) else -math.inf, point.gradient
        )

    def refine(self, point: Point) -> bool:
        """Hold the other effects where they were at the last evaluation, unless they have hardly moved."""
        problem, roots = self.problem, self.layout.all_roots
        if not self._kept or (np.abs(point.x - self._anchor) < 0.02 * (1 + np.abs(point.x)))[roots].all():
            return False
        self._anchor, held = point.x.copy(), self.effects.copy()
        sd = np.linalg.norm(point.x[self.layout.roots[self._kept[0]]]) * problem.family.sharpness(self._shape())
        if self._exact is None and sd < _SMALL_SD:
            return False
        for slot in (slot for term in self._kept for slot in self.structure.term_slots[term]):
            held[self.structure.slots[slot].effects] = 0.0
        moves = zip(problem.predictors, self._expand(held, 0), strict=True)
        offsets = problem.offsets | {predictor: move + problem.offsets.get(predictor, 0.0) for predictor, move in moves}
        local = replace(problem, terms=tuple(problem.terms[at] for at in self._kept), offsets=offsets, structures={})
        local = local if (order := local.group_order()) is None else local.take(order)
        names = [("root", self._kept[name[1]], *name[2:]) if name[0] == "root" else name for name in local.layout.names]
        self._places = list(map(self.layout.names.index, names))
        self._exact, self._rough = quadrature_of(local), Propagation(local)
        return True


def _innermost_terms(problem: Problem) -> list[int]:
    """The term with the most levels, and the next that quadrature can integrate beside it; none if it cannot."""
    first, *others = sorted(range(len(problem.terms)), key=lambda term: -problem.terms[term].n_levels)
    for kept in (*([first, other] for other in others), [first]):
        if replace(problem, terms=tuple(problem.terms[term] for term in kept)).quadrature_terms:
            return kept
    return []
