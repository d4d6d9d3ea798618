"""Adaptive quadrature for one grouping factor with one or two effects, and for two nested intercepts.

The rows must be in `Problem.group_order`. Each group gets only the nodes that it needs.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from herdstat.engine import integrals
from herdstat.engine.integrals import MOST_NODES, MOST_ON_AXIS, SUMS, TILE, U, place_on_axis
from herdstat.engine.likelihood import TIGHT, Likelihood, RowLikelihood, of_predictors
from herdstat.engine.optimiser import ROUGH, ROUNDING, Point
from herdstat.engine.problem import Problem, starts_of_runs
from herdstat.families.normal import gauss_hermite
from herdstat.families.table import CHUNK, FIRST, VALUE, VARIABLE, second
from herdstat.runtime.arrays import Floats, Ints

MOST_POINTS = 151
MOST_POINTS_OF_TWO = 31

# By number of points: Gauss–Hermite is within e of a log-gamma integral up to the spread a·e^b. No group is further
# from normal than that, and `tests/engine` holds the result to brute force.
_REACH_OF_RULES = {
    3: (3.4, 1 / 2),
    5: (2.1, 1 / 4),
    8: (1.78, 1 / 6),
    10: (1.6, 1 / 8),
    13: (1.6, 1 / 9.5),
    16: (1.6, 1 / 10.7),
}
_ERROR_IN_ALL, _ROUGH_ERROR, _LEAST_ERROR = 2e-4, 0.1, 1e-7
_FEW_ROWS = 300
_KEPT = 2**19
_GROUPS_TO_CHECK = 100
_NO_PARAMETERS, _NO_PAIRS = np.empty((0, 2), np.int64), np.empty(0, np.int64)


@cache
def _rules(sizes: tuple[int, ...], fall: float) -> Floats:
    """As `place_on_axis` takes them, for an error of e^−fall; a single size serves every group, and 0 asks only for the
    modes.
    """
    rules = np.zeros((len(sizes), 2 + 2 * max(sizes)))
    for rule, size in zip(rules, sizes, strict=True):
        nodes, weights = gauss_hermite(size) if size else np.empty((2, 0))
        factor, power = _REACH_OF_RULES[size] if len(sizes) > 1 else (math.inf, 0.0)
        rule[: 2 + 2 * size] = factor * math.exp(-fall * power), size, *nodes, *(np.log(weights) + nodes**2 / 2)
    return rules


class Quadrature(RowLikelihood):
    method = "quadrature"

    def __init__(self, problem: Problem, points: int | None = None) -> None:
        super().__init__(problem)
        layout, inner = self.layout, problem.quadrature_terms[0]
        self._given_points = points
        self.bounds = starts_of_runs(inner.levels)
        self.modes = np.zeros((len(self.bounds) - 1, 2))
        own = [number for number, term in enumerate(problem.terms) if term.factor == inner.factor]
        predictors = [predictor for number in own for predictor in problem.terms[number].predictors]
        slopes = [column for number in own for column in problem.terms[number].columns]
        matrices = [*problem.fixed.values(), *(slope[None] for slope in slopes if slope is not None)]
        self._columns = np.concatenate(matrices) if len(matrices) > 1 else matrices[0]
        numbers = iter(range(layout.n_fixed, len(self._columns)))
        z = [-1 if slope is None else next(numbers) for slope in slopes]
        self._reaches = np.ones((1 if max(z) < 0 else len(self.modes), 2))
        for reach, slope in zip(self._reaches.T, slopes, strict=False):
            reach[:] = 1.0 if slope is None else np.maximum.reduceat(np.abs(slope), self.bounds[:-1])

        # The kernel's parameters are the fixed ones, the shifts, and then the entries of the root.
        variables = [predictor for predictor, columns in problem.fixed.items() for _ in columns]
        columns = list(zip(variables, range(layout.n_fixed), strict=True))
        columns += [(parameter.variable, -1) for parameter in layout.shapes.values()]
        self._shift = len(columns)
        columns += zip(predictors, z, strict=True)
        self._cells = [(first + row, first + at) for first, term in enumerate(own) for row, at in layout.cells[term]]
        self._roots = [place for term in own for place in range(layout.roots[term].start, layout.roots[term].stop)]
        self._parameters = np.array(
            [(column, integrals.ONE) for column in range(len(columns))]
            + [(self._shift + row, U + at) for row, at in self._cells]
        )
        self._in_kernel = np.full(layout.size, len(self._parameters))
        """For each parameter of the layout. An outer root comes after all of the kernel's."""
        self._in_kernel[[*range(layout.n_fixed), *layout.shapes]] = range(self._shift)
        self._in_kernel[self._roots] = range(len(columns), len(self._parameters))
        self._effects = np.array(
            [
                (
                    column,
                    *(
                        row * CHUNK
                        for row in (VARIABLE + at, FIRST + at, second(at, predictors[0]), second(at, predictors[-1]))
                    ),
                )
                for column, at in zip(z, predictors, strict=True)
            ]
        )
        self._sums = np.array(
            [(VALUE * CHUNK, 0, 3)]
            + [((FIRST + variable) * CHUNK, 0, 4 + column) for variable, column in columns]
            + [
                (second(at, variable) * CHUNK, 1 + r, 4 + column)
                for r, at in enumerate(predictors)
                for variable, column in columns
            ]
        )
        self._pair_rows = np.array([second(*pair) * CHUNK for pair in self.pairs])
        self._expected = np.empty((len(self.pairs), len(problem.outcome)))
        most_nodes = MOST_ON_AXIS if len(z) == 1 else MOST_NODES
        self._buffers = [
            (
                np.empty((SUMS + len(self._sums) + len(self._parameters)) * most_nodes),
                np.empty((2, 2, MOST_ON_AXIS)),
                np.ones((4 + len(self._columns), TILE)),
                np.empty((7, len(self._parameters))),
                np.empty(min(_KEPT, self._expected.size * most_nodes)),
            )
            for _ in self.shards
        ]
        self._root = np.zeros((2, 2))
        self._settings = np.zeros((len(self.shards), integrals.N_SETTINGS))
        self._settings[:, integrals.CONCAVE] = not problem.family.multimodal
        self._settings[:, integrals.LOG_TRIALS] = (
            0.0 if problem.trials is None else math.log(max(1, problem.trials.max()))
        )
        self._sizes = (points,) if points else (8, 16) if len(z) == 1 else tuple(_REACH_OF_RULES)
        self._firsts = np.searchsorted(self.bounds, [begin for begin, _ in self.shards] + [len(problem.outcome)])
        self._segments = np.array([self._firsts[:-1], self._firsts[1:]]).T.copy()
        self._unshifted = np.array([[0.0, 1.0]] * len(self.shards))
        self._fineness, self._is_costly = 1.0, len(layout.names[layout.all_roots]) > 1

    def forget(self) -> None:
        self.modes[:] = 0.0

    def curvatures(self) -> Floats:
        return of_predictors(self.pairs, self._expected)

    def refine(self, point: Point) -> bool:
        """Extra zeros and low counts can stand in for each other along a curved ridge, which no bound foresees."""
        if not self.problem.family.multimodal or len(self._effects) < 2 or self._given_points or self._fineness > 4:
            return False
        some, values = np.array([[0, min(len(self.modes), _GROUPS_TO_CHECK)]]), []
        for factor in (1, 2):
            self._prepare(TIGHT)
            self._settings[:, integrals.SHARPNESS] *= factor
            values.append(
                self._run(some, self._unshifted[:1], np.minimum(np.arange(len(self.shards) + 1), 1), 0)[0].item()
            )
        self._fineness *= 1 if (agree := abs(values[1] - values[0]) < 5 * _ERROR_IN_ALL) else 2
        return not agree

    def own_effects(self, parameters: Floats, tolerance: float = 1e-10) -> Floats:
        """(predictors, rows): what the modes at these parameters add. Leaves the predictors with them."""
        self.place(parameters)
        self._prepare(0.0)
        # The last of Newton's steps is taken, and leaves an error of about its square.
        self._sizes, self._settings[:, integrals.MODE_TOLERANCE] = (0,), math.sqrt(tolerance)
        self._run(self._segments, self._unshifted, np.arange(len(self.shards) + 1), 0)
        return self._add_modes()

    def curvature_slopes(self, directions: Floats) -> Floats:
        self._add_modes()
        return super().curvature_slopes(directions)

    def _add_modes(self) -> Floats:
        moves = np.zeros((len(self.problem.predictors), self.inputs.shape[1]))
        for (z, start, *_), effects in zip(self._effects.tolist(), self._root @ self.modes.T, strict=False):
            moves[start // CHUNK - VARIABLE] += np.repeat(effects, np.diff(self.bounds)) * (
                1.0 if z < 0 else self._columns[z]
            )
        self.inputs[: len(moves)] += moves
        return moves

    def _prepare(self, tolerance: float) -> None:
        """`tolerance` says how far the optimiser still has to go, and so how rough the integral may be."""
        for cell, place in zip(self._cells, self._roots, strict=True):
            self._root[cell] = self.parameters[place]
        is_rough = tolerance >= ROUGH / 2 and (len(self.inputs[0]) > _FEW_ROWS or self._is_costly)
        self.error, largest = (_ROUGH_ERROR, 3e-3) if is_rough else (ROUNDING, 1e-4)
        error = (_ROUGH_ERROR if is_rough else _ERROR_IN_ALL) / len(self.modes)
        self._fall = math.ceil(-2 * math.log(min(max(error, _LEAST_ERROR), largest))) / 2
        settings = self._settings
        settings[:, integrals.FALL] = self._fall
        settings[:, integrals.SHARPNESS] = self._fineness * self.problem.family.sharpness(self._shape())
        settings[:, integrals.MODE_TOLERANCE] = 1e-6 if self._given_points or tolerance < TIGHT else 0.2
        settings[:, integrals.MOST_USED :] = 0.0

    def _run(self, segments: Ints, placings: Floats, firsts: Ints, order: int) -> tuple[Floats, Floats]:
        """The kernel's `out` and `hessian`, with derivatives up to `order`. Shards take the segments from `firsts`."""
        size, rules = len(self._parameters), _rules(self._sizes, self._fall)
        out, hessians = np.zeros((len(segments), 1 + 2 * size * (order > 0))), np.zeros((len(self.shards), size, size))
        if order > 1:
            self._expected[:] = 0.0
        rows: Any = (self.inputs, self.input_rows, self._columns, self.weights, self._effects)
        plan: Any = (self._sums, self._pair_rows if order > 1 else _NO_PAIRS, self._parameters)
        plan = plan if order else (self._sums[:1], _NO_PAIRS, _NO_PARAMETERS)

        def run(shard: int) -> None:
            own = slice(firsts[shard], firsts[shard + 1])
            arguments: Any = (
                self.addresses, self.tables[shard].ravel(), *rows, *plan, self._root, rules, self._settings[shard],
                self.bounds, self._reaches, self.modes, segments[own], placings[own], out[own], hessians[shard],
                self._expected, *self._buffers[shard],
            )  # fmt: skip
            integrals.integrate(*arguments)

        self.on_shards(run)
        most_used, cut_short = map(max, self._settings[:, integrals.MOST_USED :].T.tolist())
        self.points, self.points_suffice = int(most_used), not cut_short
        if order > 1 and len(self.weights):
            self._expected *= self.weights
        lower = np.add.reduce(hessians)
        hessian = lower + lower.T
        hessian.ravel()[:: size + 1] *= 0.5
        return out, hessian

    def _placed(self, gradient: Floats, hessian: Floats | None) -> tuple[Floats, Floats | None]:
        """From the kernel's order into the layout's, with the rows' part of the Hessian."""
        if hessian is not None:
            hessian = hessian.take(self._in_kernel, 0).take(self._in_kernel, 1)
            self.add_products(self._expected, hessian)
        return gradient.take(self._in_kernel), hessian

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        self._prepare(tolerance)
        out, hessian = self._run(self._segments, self._unshifted, np.arange(len(self.shards) + 1), 1 + second)
        totals = np.add.reduce(out)
        return totals.item(0), *self._placed(totals[1:], hessian if second else None)


class NestedQuadrature(Quadrature):
    """Inner groups are independent given the outer effect, which shifts them all: a quadrature inside a quadrature."""

    def __init__(self, problem: Problem, points: int | None = None) -> None:
        super().__init__(problem, points)
        outer = problem.quadrature_terms[1]
        self._outer_root = next(self.layout.roots[at].start for at, term in enumerate(problem.terms) if term is outer)
        starts = starts_of_runs(outer.levels[self.bounds[:-1]])
        self._members = np.array([starts[:-1], starts[1:]]).T.copy()
        self._firsts = np.searchsorted(starts, self._firsts)
        self._outer_modes = np.zeros(len(self._members))

    def forget(self) -> None:
        super().forget()
        self._outer_modes[:] = 0.0

    def _add_modes(self) -> Floats:
        self._find_outer_modes(root := self.parameters.item(self._outer_root))
        moves = np.repeat(root * self._outer_modes, np.diff(self.bounds[self._members])[:, 0])
        self.inputs[0] += moves
        return moves + super()._add_modes()

    def _find_outer_modes(self, root: float) -> Floats:
        """By Newton's method within a bracket. Returns the SDs there."""
        modes, size = self._outer_modes, len(self._parameters)
        low, high, placings = np.full(len(modes), -np.inf), np.full(len(modes), np.inf), np.ones((len(modes), 2))
        for _ in range(60):
            placings[:, 0] = root * modes
            out = self._run(self._members, placings, self._firsts, 1)[0]
            slope = root * out[:, 1 + self._shift] - modes
            bend = np.maximum(1 - root**2 * out[:, 1 + size + self._shift], 0.25)
            longest = 3 / max(abs(root), 1.0) + np.abs(modes)
            low, high = np.where(slope > 0, modes, low), np.where(slope < 0, modes, high)
            modes += np.clip(slope / bend, -longest, longest)
            outside = (modes < low) | (modes > high)
            modes[outside] = (low[outside] + high[outside]) / 2
            if not (slope**2 / bend).max() > self._settings[0, integrals.MODE_TOLERANCE] ** 2:
                break
        return bend**-0.5

    def _outer_nodes(self, root: float, scales: Floats) -> tuple[Ints, Floats, Floats]:
        """Each node's group, its place, and its log weight with the prior. The inner effects smooth what it meets."""
        sizes = (self._given_points,) if self._given_points else tuple(_REACH_OF_RULES)
        settings, axis = self._settings[0].copy(), np.empty((2, MOST_ON_AXIS))
        settings[integrals.FALL] = fall = min(self._fall, math.ceil(math.log(max(len(scales), 2) / _ERROR_IN_ALL)))
        sharpness = abs(root) / math.hypot(1 / settings[integrals.SHARPNESS], 0.4 * self._root[0, 0])
        rules, placed = _rules(sizes, fall), []
        for scale in scales.tolist():
            size = place_on_axis(rules, settings, sharpness * scale, scale, 0.0, 0.0, MOST_ON_AXIS - 1, axis)
            placed.append(axis[:, :size].copy())
        groups = np.repeat(np.arange(len(scales)), [each.shape[1] for each in placed])
        nodes, log_weights = np.concatenate(placed, axis=1)
        nodes = self._outer_modes[groups] + scales[groups] * nodes
        return groups, nodes, log_weights + np.log(scales)[groups] - nodes**2 / 2

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        self._prepare(tolerance)
        root, size, shift = self.parameters.item(self._outer_root), len(self._parameters), self._shift
        scales = self._find_outer_modes(root)
        if not np.isfinite(scales).all():
            return math.nan, np.zeros(self.layout.size), None
        groups, nodes, levels = self._outer_nodes(root, scales)
        placings = np.array([root * nodes, np.ones(len(nodes))]).T.copy()
        levels += self._run(self._members[groups], placings, np.searchsorted(groups, self._firsts), 0)[0][:, 0]
        starts = starts_of_runs(groups)[:-1]
        peaks = np.maximum.reduceat(levels, starts)
        shares = np.exp(levels - peaks[groups])
        masses = np.add.reduceat(shares, starts)
        value = float(peaks.sum() + np.log(masses).sum())
        if not math.isfinite(value):
            return math.nan, np.zeros(self.layout.size), None

        placings[:, 1] = shares / masses[groups]
        kept = placings[:, 1] > 1e-10
        groups, nodes, placings = groups[kept], nodes[kept], placings[kept]
        out, inner = self._run(self._members[groups], placings, np.searchsorted(groups, self._firsts), 1 + second)
        shares, starts = placings[:, 1:], starts_of_runs(groups)[:-1]
        # As in the kernel, with the outer root as one more parameter: the shift times the node.
        scores = np.column_stack([out[:, 1 : 1 + size], nodes * out[:, 1 + shift]])
        by_shift = np.column_stack([out[:, 1 + size :], nodes * out[:, 1 + size + shift]])
        mixed = root * np.add.reduceat(shares * by_shift, starts)
        bend = 1 - root * mixed[:, shift : shift + 1]
        mixed[:, -1] += np.add.reduceat(shares[:, 0] * scores[:, shift], starts)
        follow = mixed / np.maximum(bend, 0.25)
        scores += follow[groups] * (root * scores[:, shift] - nodes)[:, None]
        means = np.add.reduceat(shares * scores, starts)
        hessian = np.zeros((size + 1, size + 1))
        hessian[:size, :size] = inner
        hessian[-1] = hessian[:, -1] = (shares[:, 0] * nodes) @ by_shift
        hessian += (shares * scores).T @ scores - means.T @ means + follow.T @ (2 * mixed - bend * follow)
        return value, *self._placed(np.add.reduce(means), hessian if second else None)


def quadrature_of(problem: Problem, points: int | None = None) -> Quadrature:
    return (NestedQuadrature if len(problem.quadrature_terms) > 1 else Quadrature)(problem, points)


class FixedRule(Likelihood):
    """Gauss–Hermite with the number of points that the user chose, as lme4 has it.

    With few points the rule's value moves with its nodes in a way that the kernel's gradient leaves out, so where that
    matters the gradient is taken by finite differences.
    """

    method = "quadrature"

    def __init__(self, problem: Problem, points: int) -> None:
        self._rule, self._exact = quadrature_of(problem, points), quadrature_of(problem)
        self.problem, self.layout, self.parameters = problem, problem.layout, self._exact.parameters
        self.points = points

    def __call__(self, free: Floats, tolerance: float = TIGHT, second: bool = False) -> Point:
        point, exact = self._rule(free, tolerance), self._exact(free, min(tolerance, ROUGH / 4), True)
        if abs(point.value - exact.value) < _ERROR_IN_ALL or not math.isfinite(point.value + exact.value):
            return exact._replace(value=point.value + 0.0 * exact.value)
        assert exact.information is not None
        steps = np.diag(0.01 / np.sqrt(1 + np.abs(exact.information.diagonal())))
        slopes = [(self._rule(free + step).value - self._rule(free - step).value) / (2 * step.sum()) for step in steps]
        return Point(free, point.value, np.array(slopes), exact.information)

    def forget(self) -> None:
        self._rule.forget()
        self._exact.forget()

    def curvatures(self) -> Floats:
        return self._exact.curvatures()

    def curvature_slopes(self, directions: Floats) -> Floats:
        return self._exact.curvature_slopes(directions)
