"""The Laplace approximation with its exact gradient, for any random terms, and REML's term for any likelihood.

With û the mode of Σℓ − ½uᵀQu, the approximation is that maximum + ½ log det Q − ½ log det H. Its gradient comes from
the entries of H⁻¹ that lie on the pattern of the factor, and from one more solve for the movement of û.
"""

import math
from functools import cache

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.likelihood import HALF_LOG_TWO_PI, TIGHT, Likelihood, RowLikelihood
from herdstat.engine.optimiser import Point, Spectrum, curvature
from herdstat.engine.problem import Problem
from herdstat.engine.sparse import Prior, gather, new_spare, scatter, structure_of
from herdstat.errors import FitError
from herdstat.families.table import FIRST, MEAN, ZERO, second, third
from herdstat.runtime.arrays import Floats, Ints, weighted_product

_MOST_STEPS = 200
_LONGEST_STEP = 3.0
_FADING = 0.01
# Laplace's SDs are off by under 3% while a typical level's own estimate has a smaller variance than the first, and its
# mode is nearer to its mean than the second, in squared SDs of the factor.
_SPARSE, _SKEWED = 0.3, 0.04


class Laplace(RowLikelihood):
    """With `reml` the mean's coefficients are found along with u and integrated out with it, as glmmTMB does.

    The first `joint` coefficients count among the effects in every method that takes it.
    """

    method = "laplace"

    def __init__(self, problem: Problem, reml: bool = False) -> None:
        super().__init__(problem)
        self.integrated = self.implicit = len(problem.fixed[MEAN]) if reml else 0
        self.method = "exact" if problem.family.linear or not problem.terms else self.method
        predictors, n_rows = problem.predictors, len(problem.outcome)
        self.structure = structure = structure_of(problem, tuple(p for p in predictors for _ in problem.fixed[p]))
        self._x = problem.columns
        self._variables = sorted(self.blocks)
        own_pairs = [(MEAN, MEAN), (MEAN, ZERO), (ZERO, ZERO)][: 2 * len(predictors) - 1]
        wanted = [FIRST + variable for variable in self._variables] + [second(*pair) for pair in own_pairs]
        # With one predictor the first mixed derivative is the own pair just listed, and the two share a row.
        wanted += [second(predictor, v) for predictor in predictors for v in self._variables][len(predictors) == 1 :]
        wanted += [third(*pair, variable) for pair in own_pairs for variable in self._variables]
        self._wanted, self._derivatives = np.array(wanted), np.empty((len(wanted), n_rows))
        size, ends = len(self._variables), len(self._variables) + len(own_pairs)
        self._firsts, self._seconds = self._derivatives[:size], self._derivatives[size:ends]
        first = size if len(predictors) == 1 else ends
        self._mixed = list(self._derivatives[first:][: len(predictors) * size].reshape(-1, size, n_rows))
        self._thirds = self._derivatives[len(wanted) - size * len(own_pairs) :].reshape(len(own_pairs), size, n_rows)
        self._fixed_part = np.empty((len(predictors), n_rows))
        self._predictors = self.inputs[: len(predictors)]
        self.effects, self.step, self._slope, self._last_good = np.zeros((4, structure.n_effects + len(self._x)))
        """u, followed by the coefficients; and Newton's step from there that was too small to take."""
        self.u, self.beta = self.effects[: structure.n_effects], self.effects[structure.n_effects :]
        self.factor, self.inverse = np.zeros((2, len(structure.pattern.rows)))
        self._products, self._scales = np.zeros(len(structure.places)), np.ones(len(structure.cells) + 1)
        self._ones = np.ones(max(len(structure.product_steps), len(structure.border_steps), len(structure.cells)))
        self._minus_ones, self._corner = -self._ones, structure.corner(self.factor)
        self._adjoint = np.zeros(len(self.effects))
        self._spares = [new_spare() for _ in self.shards]
        self._slot_steps = np.array([(s.first, s.stride, s.factor, s.predictor, s.column, -1) for s in structure.slots])
        self._prior = Prior(structure, problem, self.parameters)
        self._joined: dict[int, list[tuple[int, slice, Floats]]] = {0: []}
        """By the number of joint coefficients, their predictors with their places in `effects` and their columns."""
        for p, own in ((p, self.layout.fixed[p]) for p in predictors if len(problem.fixed[p])):
            places = slice(len(self.u) + own.start, len(self.u) + own.stop)
            self._joined[own.stop] = [*self._joined[own.start], (p, places, problem.fixed[p])]
        self.ridge = 0.0
        """The precision of a normal prior on the joint coefficients, which keeps starting values finite."""

    def place(self, free: Floats) -> dict[int, tuple[float, float, float]]:
        chains = super().place(free)
        self.beta[:] = self.parameters[: len(self.beta)]
        self._fixed_part[:] = self._predictors
        self._scales[:-1] = self.parameters[self.layout.all_roots]
        if self.layout.correlations:
            self._prior = Prior(self.structure, self.problem, self.parameters)
        return chains

    def forget(self) -> None:
        self.effects[:] = self._last_good[:] = 0.0

    def _recover(self) -> None:
        self.effects[:] = self._last_good
        self.parameters[: self.implicit] = self.beta[: self.implicit]

    def curvatures(self) -> Floats:
        return -self._seconds

    # Passes over the rows.

    def _gather(self, steps: Ints, scales: Floats, source: Floats, rows: Floats) -> None:
        index, z = self.structure.index, self.structure.z
        x = self._x if steps is self.structure.border_steps else z
        if len(self.shards) == 1:
            gather(steps, scales, index, z, x, source, rows, 0, rows.shape[1])
        else:
            self.on_shards(lambda shard: gather(steps, scales, index, z, x, source, rows, *self.shards[shard]))

    def _scatter(self, steps: Ints, scales: Floats, rows: Floats, target: Floats) -> None:
        given = (steps, scales, self.structure.index, self.structure.z)
        x = self._x if steps is self.structure.border_steps else self.structure.z
        if len(self.shards) == 1:
            return scatter(*given, x, target, rows, *self.shards[0], self._spares[0])
        sums = np.zeros((len(self.shards), len(target)))
        self.on_shards(lambda shard: scatter(*given, x, sums[shard], rows, *self.shards[shard], self._spares[shard]))
        target += np.add.reduce(sums)
        return None

    def _project(self, pulls: Floats, joint: int, out: Floats) -> None:
        """out = [ZΛ X]ᵀ pulls."""
        out.fill(0.0)
        self._scatter(self.structure.vector_steps, self._scales, pulls, out)
        for p, own, columns in self._joined[joint]:
            np.dot(columns, pulls[p], out=out[own])

    def _expand(self, move: Floats, joint: int) -> Floats:
        """[ZΛ X] move, by predictor."""
        rows = np.zeros(self._predictors.shape)
        self._gather(self.structure.vector_steps, self._scales, move, rows)
        for p, own, columns in self._joined[joint]:
            rows[p] += move[own].dot(columns)
        return rows

    def _by_root(self, pulls: Floats, effects: Floats) -> Floats:
        """The derivatives in the roots of Σ pulls·ZΛ effects."""
        sums = np.zeros(len(self.u))
        given, multiplied, starts = self.structure.effects_by_cell
        self._scatter(self._slot_steps, self._ones, pulls, sums)
        return np.add.reduceat(sums[given] * effects[multiplied], starts)

    # The mode.

    def sweep(self, joint: int) -> float:
        """The penalised log-likelihood at `effects`, leaving the rows' derivatives."""
        if joint:
            self.parameters[:joint] = self.beta[:joint]
            self.predict_fixed()
            self._fixed_part[:] = self._predictors
        self._predictors[:] = self._fixed_part
        self._gather(self.structure.vector_steps, self._scales, self.effects, self._predictors)
        self._pulled = self._prior.times(self.u)
        value = self.differentiate(self.inputs, self._wanted, self._derivatives) - 0.5 * float(self.u.dot(self._pulled))
        return value - 0.5 * self.ridge * float(self.beta @ self.beta) if self.ridge else value

    def _factor(self, seconds: Floats, joint: int) -> float:
        """Factor H for these second derivatives. Returns ½ log det H, or NaN if it is not positive definite."""
        structure, products = self.structure, self._products
        products[: len(products) if joint else structure.n_pairs] = 0.0
        self._scatter(structure.product_steps, self._minus_ones, seconds, products[: structure.n_pairs])
        if joint:
            self._scatter(structure.border_steps, self._minus_ones, seconds, products)
        structure.assemble(products, self._scales, self._prior, joint > 0, self.factor)
        if joint:
            fixed_products(self.problem, -seconds, self._corner)
            if self.ridge:
                self._corner += self.ridge * np.eye(len(self._corner))
        return cholesky.factor(structure.pattern, self.factor, len(self.beta) - joint)

    def _clipped(self) -> tuple[Floats, Floats]:
        """Without the second derivatives that bend upwards or join the parts, which keeps H positive definite.

        Also returns their slopes in the whole ones. They fade out smoothly, since a maximum would settle on a kink.
        """
        squares = np.square(np.minimum(self._seconds, 0.0))
        squares[1:2] = 0.0
        kept = squares / (squares + _FADING**2)
        return kept * self._seconds, kept * (3 - 2 * kept)

    def find_mode(self, joint: int, tolerance: float) -> bool:
        """By Newton's method from `effects`. Leaves the factor there, and `step`."""
        effects, step, slope, size = self.effects, self.step, self._slope, len(self.u)
        self._value, step[:] = self.sweep(joint), np.inf
        for taken in range(_MOST_STEPS):
            self._half_log_determinant = self._factor(self._seconds, joint)
            concave = math.isfinite(self._half_log_determinant)
            if not concave and not math.isfinite(self._factor(self._clipped()[0], joint)):
                return False
            self._project(self._firsts, joint, slope)
            slope[:size] -= self._pulled
            if self.ridge:
                slope[size:] -= self.ridge * self.beta
            longest = cholesky.solve(self.structure.pattern, self.factor, slope, step, len(self.beta) - joint)
            if not math.isfinite(longest + self._value):
                return False
            if longest < (tolerance if taken else 1e-12):
                return concave
            if longest > _LONGEST_STEP and not self.problem.family.linear:
                step *= _LONGEST_STEP / longest
            effects += step
            floor = self._value - 1e-11 * (1.0 + abs(self._value))
            for _ in range(30):
                self._value = self.sweep(joint)
                if self._value >= floor:
                    break
                step *= 0.5
                effects -= step
            else:
                return False
        return False

    def own_effects(self, parameters: Floats, tolerance: float = TIGHT) -> Floats:
        """(predictors, rows): what the modes at these parameters add. Leaves the predictors with them."""
        self.place(parameters)
        if not self.find_mode(0, tolerance) and not np.abs(self.step).max() < tolerance:  # a shoulder will do
            raise FitError("The groups' own effects could not be found, because the fit did not converge.")
        return self._predictors - self._fixed_part

    def fixed_information(self, joint: int) -> Floats:
        """After a joint factoring, the information on that many coefficients, with u integrated out."""
        upper = np.triu(self._corner[:joint, :joint])
        return upper.T @ upper

    def fixed_covariance(self) -> Floats:
        return Spectrum.of(self.fixed_information(self.implicit)).positive_inverse(1e-300)

    def may_be_biased(self) -> bool:
        """Whether, at the last evaluation, some factor's levels hold little information or lie far from their means.

        The second is what many small groups do to the few levels that cross them, as their skews add up.
        """
        structure, information = self.structure, np.zeros(len(self.u))
        own = structure.pairs[0] == structure.pairs[1]
        information[structure.pairs[0][own]] = np.maximum(self._products[: structure.n_pairs][own], 0.0)
        weights = (1.0 - self.inverse[structure.diagonal]) ** 2
        return any(
            weights[each].sum() > 1e-9 + _SPARSE * (weights[each] @ information[each])
            or np.mean(self._adjoint[each] ** 2) > _SKEWED
            for each in (slot.effects for slot in structure.slots)
        )

    # The approximation.

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        joint, pattern = self.implicit, self.structure.pattern
        if not self.find_mode(joint, tolerance):
            return math.nan, np.zeros(self.layout.size), None
        value, kept, exact = -self._half_log_determinant, None, self.factor
        if self.problem.clipped:
            seconds, kept = self._clipped()
            exact = self.factor.copy()
            value = -self._factor(seconds, joint)
        cholesky.invert(pattern, self.factor, self.inverse, len(self.beta) - joint)
        gradient, untaken = self._gradient(self.inverse, exact, joint, True, kept)
        self._last_good[:] = self.effects
        value += self._value + self._prior.half_log_determinant + self.integrated * HALF_LOG_TWO_PI
        return value + untaken + 0.5 * float(self.step.dot(self._slope)), gradient, None

    def restriction(self, parameters: Floats, tolerance: float) -> tuple[float, Floats]:
        """−½ log det of the information on the mean's coefficients at the joint mode, which REML adds."""
        joint, pattern = self.implicit, self.structure.pattern
        chains = self.place(parameters[joint:])
        if not self.find_mode(joint, tolerance):
            self._recover()
            return math.nan, np.zeros(len(parameters))
        self._last_good[:] = self.effects
        with_border, without = np.zeros((2, len(self.inverse)))
        cholesky.invert(pattern, self.factor, with_border, len(self.beta) - joint)
        cholesky.invert(pattern, self.factor, without, len(self.beta))
        gradient, untaken = self._gradient(with_border - without, self.factor, joint, False, None)
        gradient[:joint] = 0.0
        for place, (_, slope, _) in chains.items():
            gradient[place] *= slope
        value = -float(np.log(self._corner.diagonal()[:joint]).sum())
        return value + untaken + joint * HALF_LOG_TWO_PI, gradient

    def _leverages(self, inverse: Floats, joint: int) -> tuple[Floats, Floats]:
        """For each row and pair of predictors aᵀSa, where a = [Λᵀz x]; and the derivatives of tr(SH) in the scales."""
        structure, leverages = self.structure, np.zeros(self._seconds.shape)
        by_product, by_scale = structure.unmix(self._products, self._scales, inverse, joint > 0)
        self._gather(structure.product_steps, self._ones, by_product, leverages)
        if joint:
            self._gather(structure.border_steps, self._ones, by_product, leverages)
            x = self._x[:joint]
            leverages[0] += np.einsum(
                "ji,ji->i", (structure.corner(inverse)[:joint, :joint] * _twice_above(joint)) @ x, x
            )
        return leverages, by_scale[:-1]

    def _gradient(
        self, inverse: Floats, factor: Floats, joint: int, whole: bool, kept: Floats | None
    ) -> tuple[Floats, float]:
        """Of −½ tr(SH) as the mode moves, with S = `inverse`; if `whole`, with the rest of the approximation.

        Also returns what the untaken step would add to that trace.
        """
        leverages, by_scale = self._leverages(inverse, joint)
        leverages *= 0.5 if kept is None else 0.5 * kept
        pulls = leverages[0] * self._thirds[0]
        for pair in range(1, len(leverages)):
            pulls += leverages[pair] * self._thirds[pair]
        right, adjoint = np.empty(len(self.effects)), self._adjoint
        self._project(pulls, joint, right)
        untaken = float(self.step.dot(right))
        cholesky.solve(self.structure.pattern, factor, right, adjoint, len(self.beta) - joint)
        if whole:  # the mode is a step short, and the rest of the way is taken to first order
            adjoint += self.step
            pulls += self._firsts
        moves = self._expand(adjoint, joint)
        for place, mixed in enumerate(self._mixed):
            pulls += moves[place] * mixed
        gradient = self.by_parameter(pulls)
        if len(self.u):
            # With large counts even a tiny step changes ℓ′ a lot, so ℓ′ is carried along it.
            firsts, moves = self._firsts[: len(self._mixed)], self._expand(self.step, joint)
            for place in range(len(moves)):
                firsts = firsts + moves[place] * self._seconds[place : place + len(moves)]
            gradient[self.layout.all_roots] = (
                self._by_root(pulls, self.u) + self._by_root(firsts, adjoint) - by_scale / 2
            )
        if self.layout.correlations:
            self._prior.add_gradient(gradient, inverse, self.u, adjoint[: len(self.u)] + whole * self.u / 2, whole)
        return gradient, untaken


@cache
def _twice_above(size: int) -> Floats:
    """What turns the upper triangle of a symmetric matrix into one with the same quadratic form."""
    return 2 * np.tri(size).T - np.eye(size)


def fixed_products(problem: Problem, curvatures: Floats, out: Floats) -> None:
    """Write XᵀWX for the predictors' coefficients, on and above the diagonal at least."""
    for first in problem.predictors:
        for other in problem.predictors[first:]:
            block = weighted_product(problem.fixed[first], curvatures[first + other], problem.fixed[other])
            out[problem.layout.fixed[first], problem.layout.fixed[other]] = block


class Restricted(Likelihood):
    """REML for a likelihood that is more exact than Laplace's: it gains Laplace's term for the mean's coefficients."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, self._laplace = likelihood, Laplace(likelihood.problem, reml=True)
        self.problem, self.layout, self.parameters = likelihood.problem, likelihood.layout, likelihood.parameters
        self.integrated = self._laplace.integrated
        self.method = likelihood.method
        self.difference = likelihood.difference

    def __call__(self, free: Floats, tolerance: float = TIGHT, second: bool = False) -> Point:
        point = self._likelihood(free, tolerance)
        if not math.isfinite(point.value):
            return point
        self.points, self.points_suffice = self._likelihood.points, self._likelihood.points_suffice
        if not self._laplace.effects.any():
            self._laplace.parameters[:] = free
        value, gradient = self._laplace.restriction(free, tolerance)
        return Point(
            free,
            point.value + value if math.isfinite(value) else -math.inf,
            point.gradient + gradient,
            None,
            point.error,
        )

    def information(self, point: Point, inverse: Floats) -> tuple[Floats, Floats]:
        own, centre = slice(self.integrated, None), self._laplace.restriction(point.x, TIGHT)[1]

        def differences(x: Floats) -> Floats:
            return (centre - self._laplace.restriction(np.concatenate([point.x[: own.start], x]), TIGHT)[1])[own]

        information, follows = self._likelihood.information(self._likelihood(point.x, TIGHT, True), inverse)
        information[own, own] += curvature(differences, point.x[own], inverse[own, own], Laplace.difference)[0]
        return information, follows

    def refine(self, point: Point) -> bool:
        return self._likelihood.refine(point)

    def forget(self) -> None:
        self._likelihood.forget()
        self._laplace.forget()

    def curvatures(self) -> Floats:
        return self._likelihood.curvatures()

    def curvature_slopes(self, directions: Floats) -> Floats:
        return self._likelihood.curvature_slopes(directions)
