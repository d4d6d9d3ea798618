"""The log-likelihood as a function of the optimiser's parameters: all that does not depend on how effects are
integrated.
"""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import combinations_with_replacement, count
from typing import Any

import numpy as np

from herdstat.engine.optimiser import ROUNDING, Point, curvature
from herdstat.engine.problem import Problem
from herdstat.families import table as rows
from herdstat.families.family import Shape
from herdstat.families.table import CHUNK, DISPERSION, EXTRA, FIRST, MEAN, VALUE, VARIABLE, ZERO, call_at
from herdstat.runtime.arrays import Floats, Ints, weighted_product
from herdstat.runtime.jit import lean_kernel
from herdstat.runtime.threads import on_threads, shard_bounds

TIGHT = 1e-7
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

_WALL = 20.0
_NO_WEIGHTS = np.empty(0)


class Likelihood:
    """Subclasses integrate the random effects out. Parameters are as `Problem.layout` has them."""

    method = "exact"
    """How: exact, laplace, quadrature or propagation."""
    points = 1
    """The most quadrature points that any effect had in the last evaluation."""
    points_suffice = True
    error = ROUNDING
    """That of the last evaluation, which is made less exact far from the top."""
    implicit = 0
    """How many leading coefficients follow from the other parameters, and so are not the optimiser's to move."""
    integrated = 0
    """How many leading coefficients are integrated out, as REML does."""
    difference = 1e-4
    """The step, in standard errors, of finite differences of the gradient."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.layout = problem, problem.layout
        self.parameters = np.zeros(self.layout.size)
        self.natural = dict(problem.family.known)
        """By variable, the values that are the same in all rows."""

    @cached_property
    def _free_terms(self) -> "_FreeTerms":
        return _FreeTerms(self.problem)

    def __call__(self, free: Floats, tolerance: float = TIGHT, second: bool = False) -> Point:
        """At the parameters after the implicit ones; −∞ where it cannot be had.

        `tolerance` is for inner iterations. `second` asks for the information too, where that comes cheaply.
        """
        x, layout = self.parameters, self.layout
        sizes = free[layout.n_fixed - self.implicit :].tolist()
        walls = zip(count(layout.n_fixed), sizes, self.problem.largest_roots)
        beyond = [(place, abs(size) / most - 1, most) for place, size, most in walls if abs(size) > most]
        if beyond and max(excess for _, excess, _ in beyond) > 0.6:
            return Point(free, -math.inf, np.zeros(len(free)))
        chains = self.place(free)
        value, gradient, hessian = self._integrate(tolerance, second)
        if math.isfinite(value):
            value += self._free_terms.add(x, self._shape, gradient, hessian)
        for place, (_, slope, bend) in chains.items():
            if hessian is not None:
                hessian[place] *= slope
                hessian[:, place] *= slope
                hessian[place, place] += bend * gradient[place]
            gradient[place] *= slope
        for place, excess, most in beyond:  # a wall, so that a variance that runs off ends at a maximum and is named
            value -= _WALL * excess**3
            gradient[place] -= math.copysign(3 * _WALL * excess**2 / most, x[place])
            if hessian is not None:
                hessian[place, place] -= 6 * _WALL * excess / most**2
        if not math.isfinite(value + gradient.dot(gradient) + (0.0 if hessian is None else np.vdot(hessian, hessian))):
            self._recover()
            return Point(free, -math.inf, np.zeros(len(free)))
        return Point(free, value, gradient[self.implicit :], None if hessian is None else -hessian, self.error)

    def place(self, free: Floats) -> dict[int, tuple[float, float, float]]:
        """Take these parameters. Returns, by position, the natural values of the family's and their derivatives."""
        self.parameters[self.implicit :] = free
        chains = {place: each.natural(self.parameters.item(place)) for place, each in self.layout.shapes.items()}
        for place, parameter in self.layout.shapes.items():
            self.natural[parameter.variable] = chains[place][0]
        return chains

    def information(self, point: Point, inverse: Floats) -> tuple[Floats, Floats]:
        """The negative Hessian at a tightly evaluated point, and how implicit coefficients follow each parameter."""
        if point.information is not None:
            return point.information, np.empty((0, len(point.x)))
        at_point = self.parameters[: self.implicit].copy()

        def differences(x: Floats) -> Floats:
            found = self(x)
            moved = self.parameters[: self.implicit] - at_point
            return np.concatenate([point.gradient - found.gradient, moved]) + 0.0 * found.value

        found = curvature(differences, point.x, inverse, self.difference)
        self.parameters[:] = np.concatenate([at_point, point.x])
        return found

    def refine(self, point: Point) -> bool:
        """Integrate more finely from now on if that changes the value here, and say whether it does."""
        return False

    def curvatures(self) -> Floats:
        """(pairs of predictors, rows): each row's weight in the linear model that is nearest at the last evaluation."""
        raise NotImplementedError

    def curvature_slopes(self, directions: Floats) -> Floats:
        """Their derivatives along these changes of the coefficients and the family's parameters, at the modes."""
        raise NotImplementedError

    def forget(self) -> None:
        """Drop the modes that earlier evaluations left as starting values."""

    def _recover(self) -> None:
        """After an evaluation that failed."""
        self.forget()

    def _shape(self) -> Shape:
        return Shape(self.natural.get(DISPERSION, 0.0), self.natural.get(EXTRA, 0.0))

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        """Without the free terms, and with derivatives in the natural values of the family's parameters."""
        raise NotImplementedError


class _FreeTerms:
    """The terms of the log-likelihood that hold no predictor. Rows with the same outcome are taken together."""

    def __init__(self, problem: Problem) -> None:
        self._problem, family = problem, problem.family
        outcome, weights = problem.outcome, problem.weights
        trials = 1.0 if problem.trials is None else problem.trials
        if family.discrete and problem.trials is None and DISPERSION not in problem.fixed:
            if outcome.max() > 4 * len(outcome):
                values, codes = np.unique(outcome, return_inverse=True)
                outcome, weights = values, np.bincount(codes, weights).astype(float)
            else:
                counts = np.bincount(outcome.astype(np.intp), weights)
                seen = counts.nonzero()[0]
                outcome, weights = seen.astype(float), counts[seen].astype(float)
        self._outcome, self._trials, self._weights = outcome, trials, weights
        self._total = len(outcome) if weights is None else float(weights.sum())
        self._constant = self._sum(family.constants(outcome, trials))

    def _sum(self, values: Any) -> float:
        if isinstance(values, float):
            return values * self._total
        return float(np.add.reduce(values) if self._weights is None else values.dot(self._weights))

    def add(self, x: Floats, shape_of: Callable[[], Shape], gradient: Floats, hessian: Floats | None) -> float:
        """Returns their sum, and adds their derivatives."""
        problem, layout, value = self._problem, self._problem.layout, self._constant
        hessian = np.zeros((len(x), len(x))) if hessian is None else hessian
        if problem.thresholds:
            weights, counts = problem.thresholds
            cuts = layout.fixed[MEAN]
            terms = problem.family.threshold_terms(weights @ x[cuts], counts)
            value += terms[0]
            gradient[cuts] += terms[1] @ weights
            hessian[cuts, cuts] += weights.T @ terms[2] @ weights
        own: Any
        if problem.restraint:
            own = layout.fixed[ZERO]
            pull = problem.zero_prior @ x[own]
            value -= float(pull @ x[own]) / 2
            gradient[own] -= pull
            hessian[own, own] -= problem.zero_prior
        for place, parameter in layout.shapes.items():
            if parameter.evidence:
                right, wrong = parameter.evidence
                chance = parameter.natural(x.item(place))[0]
                value += right * math.log(chance) + wrong * math.log1p(-chance)
                gradient[place] += right / chance - wrong / (1 - chance)
                hessian[place, place] -= right / chance**2 + wrong / (1 - chance) ** 2
        if not problem.family.parameters:
            return value
        shape = shape_of()
        found = problem.family.free_terms(self._outcome, Shape(shape.dispersion, shape.extra, self._trials))
        if found is None:
            return value
        if DISPERSION in problem.fixed:
            own, columns = layout.fixed[DISPERSION], problem.fixed[DISPERSION]
            slopes = columns * ((shape.dispersion - layout.floor) * (1.0 if self._weights is None else self._weights))
            gradient[own] += slopes @ found[1]
            hessian[own, own] += (slopes * (shape.dispersion * found[2] + found[1])) @ columns.T
            mixed = slopes @ found[4] if len(found) > 3 else 0.0
        else:
            own = next(iter(layout.shapes))
            gradient[own] += self._sum(found[1])
            hessian[own, own] += self._sum(found[2])
            mixed = self._sum(found[4]) if len(found) > 3 else 0.0
        if len(found) > 3:
            extra = max(layout.shapes)
            gradient[extra] += self._sum(found[3])
            hessian[own, extra] += mixed
            hessian[extra, own] += mixed
            hessian[extra, extra] += self._sum(found[5])
        return value + self._sum(found[0])


class RowLikelihood(Likelihood):
    """A likelihood that passes over the rows, through the family's kernels."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        n_rows, layout = len(problem.outcome), self.layout
        given = {rows.OUTCOME: problem.outcome} | ({} if problem.trials is None else {rows.TRIALS: problem.trials})
        self.input_rows = np.array([*(VARIABLE + predictor for predictor in problem.fixed), *given])
        self.inputs = np.empty((len(self.input_rows), n_rows))
        """What differs between rows. The predictors come first, so that the mean's is `inputs[MEAN]`."""
        for row, values in zip(self.inputs[len(problem.fixed) :], given.values(), strict=True):
            row[:] = values
        self.weights = _NO_WEIGHTS if problem.weights is None else problem.weights
        kernels = problem.family.kernels + ((rows.to_log_dispersion,) if DISPERSION in problem.fixed else ())
        self.addresses = np.array([rows.address_of(kernel) for kernel in kernels])
        self.blocks: dict[int, tuple[slice, Floats | None]] = {
            predictor: (layout.fixed[predictor], columns) for predictor, columns in problem.fixed.items()
        } | {each.variable: (slice(place, place + 1), None) for place, each in layout.shapes.items()}
        """By variable, its parameters and the columns that they multiply; None for a constant."""
        self.pairs = list(combinations_with_replacement(sorted(self.blocks), 2))
        self.shards = shard_bounds(n_rows, 0)
        self.tables = [rows.new_table() for _ in self.shards]

    def place(self, free: Floats) -> dict[int, tuple[float, float, float]]:
        chains = super().place(free)
        self.predict_fixed()
        for table in self.tables:
            for variable, value in self.natural.items():
                table[VARIABLE + variable] = value
        return chains

    def predict_fixed(self) -> None:
        """Set the predictors to what the coefficients and offsets give."""
        problem = self.problem
        for place, (predictor, columns) in enumerate(problem.fixed.items()):
            row = self.inputs[place]
            np.dot(self.parameters[self.layout.fixed[predictor]], columns, out=row)
            if predictor in problem.offsets:
                row += problem.offsets[predictor]
            if predictor == DISPERSION:
                np.exp(np.clip(row, -60.0, 60.0), out=row)
                if floor := self.layout.floor:
                    row += floor
                    self.blocks[DISPERSION] = self.layout.fixed[DISPERSION], columns * (1 - floor / row)

    def _shape(self) -> Shape:
        shape = super()._shape()
        return (
            Shape(self.inputs[len(self.problem.fixed) - 1], shape.extra) if DISPERSION in self.problem.fixed else shape
        )

    def on_shards(self, task: Callable[[int], Any]) -> list[Any]:
        return [task(0)] if len(self.shards) == 1 else on_threads(task, range(len(self.shards)))

    def differentiate(self, inputs: Floats, wanted: Ints, out: Floats, weighted: bool = True) -> float:
        """Write the `wanted` rows of the family's table into `out`, and return the sum of the log densities."""
        given = (self.addresses, inputs, self.input_rows, wanted, self.weights if weighted else _NO_WEIGHTS, out)
        if len(self.shards) == 1:
            return _differentiate(*given, self.tables[0].ravel(), 0, inputs.shape[1])
        return sum(
            self.on_shards(lambda shard: _differentiate(*given, self.tables[shard].ravel(), *self.shards[shard]))
        )

    def curvature_slopes(self, directions: Floats) -> Floats:
        pairs = [pair for pair in self.pairs if max(pair) < DISPERSION]
        thirds = np.empty((len(self.blocks), len(pairs), self.inputs.shape[1]))
        wanted = np.array([rows.third(*pair, variable) for variable in self.blocks for pair in pairs])
        self.differentiate(self.inputs, wanted, thirds.reshape(len(wanted), -1))
        found = np.zeros((len(directions), *thirds.shape[1:]))
        for (own, columns), third in zip(self.blocks.values(), thirds, strict=True):
            if columns is None:
                moves = directions[:, own] * self.layout.shapes[own.start].natural(self.parameters.item(own.start))[1]
            else:
                moves = directions[:, own] @ columns
            found -= moves[:, None] * third
        return found

    def by_parameter(self, slopes: Floats) -> Floats:
        """From each row's derivative in each variable, the gradient in the coefficients and the family's parameters."""
        gradient = np.zeros(self.layout.size)
        for place, variable in enumerate(sorted(self.blocks)):
            own, columns = self.blocks[variable]
            gradient[own] = np.add.reduce(slopes[place]) if columns is None else columns.dot(slopes[place])
        return gradient

    def add_products(self, seconds: Floats, hessian: Floats) -> None:
        """From each row's second derivatives in `pairs`, add those in the same parameters."""
        for (first, other), values in zip(self.pairs, seconds, strict=True):
            down, left = self.blocks[first]
            across, right = self.blocks[other]
            if left is None:
                block: Any = np.add.reduce(values)
            else:
                block = (left @ values)[:, None] if right is None else weighted_product(left, values, right)
            hessian[down, across] += block
            if first != other:
                hessian[across, down] += block.T


class Regression(RowLikelihood):
    """Without random effects, or with any left out."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        firsts = [FIRST + variable for variable in sorted(self.blocks)]
        self._wanted = np.array(firsts + [rows.second(*pair) for pair in self.pairs])
        self._derivatives = np.empty((len(self._wanted), len(problem.outcome)))

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        value, hessian = self.differentiate(self.inputs, self._wanted, self._derivatives), None
        if second:
            hessian = np.zeros((self.layout.size,) * 2)
            self.add_products(self._derivatives[len(self.blocks) :], hessian)
        return value, self.by_parameter(self._derivatives), hessian

    def scores(self, predictor: int) -> Floats:
        return self._derivatives[predictor]

    def curvatures(self) -> Floats:
        return of_predictors(self.pairs, self._derivatives[len(self.blocks) :])


def of_predictors(pairs: list[tuple[int, int]], seconds: Floats) -> Floats:
    """From second derivatives in all pairs of variables, the curvatures in the pairs of predictors."""
    return -seconds[[place for place, pair in enumerate(pairs) if max(pair) < DISPERSION]]


@lean_kernel
def _differentiate(
    addresses: Ints,
    inputs: Floats,
    input_rows: Ints,
    wanted: Ints,
    weights: Floats,
    out: Floats,
    table: Floats,
    begin: int,
    end: int,
) -> float:
    total = 0.0
    for low in range(begin, end, CHUNK):
        size = min(CHUNK, end - low)
        for j in range(len(inputs)):
            source, target = inputs[j, low:], table[input_rows[j] * CHUNK :]
            for i in range(size):
                target[i] = source[i]
        for address in addresses:
            call_at(address, table, size)
        scales, weighted = weights[low:], len(weights) > 0
        for i in range(size):
            total += table[VALUE * CHUNK + i] * (scales[i] if weighted else 1.0)
        for j in range(len(wanted)):
            source, target = table[wanted[j] * CHUNK :], out[j, low:]
            for i in range(size):
                target[i] = source[i] * (scales[i] if weighted else 1.0)
    return total
