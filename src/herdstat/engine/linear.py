"""Linear mixed models from their cross-products: a Gaussian likelihood, and the working model of any other fit.

The rows are passed over once. After that every evaluation is one factoring of H, whose border holds the fixed columns
and, last, the outcome (Bates et al. 2015).
"""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.laplace import fixed_products
from herdstat.engine.likelihood import HALF_LOG_TWO_PI, Likelihood
from herdstat.engine.optimiser import Spectrum
from herdstat.engine.problem import Problem, entries_of
from herdstat.engine.sparse import Prior, new_spare, scatter, structure_of
from herdstat.families.table import DISPERSION, MEAN
from herdstat.runtime.arrays import Floats, Ints

_CERTAIN = 1e70  # a pivot this large makes its coefficient known, not integrated
_FAINT = 1e-9  # added to each coefficient's information, so that one that the data do not fix harms nothing


@dataclass(frozen=True)
class Conditional:
    """The random effects b given the data and the coefficients, by the normal approximation."""

    modes: Floats
    sensitivity: Floats
    """(effects, coefficients): how each mode would move with each."""
    covariances: Floats
    """Of the working model's `pairs`."""


class WorkingModel:
    """A linear mixed model with the rows' `curvatures` as weights, in which the variances can be changed cheaply.

    `scores` are the derivatives of the rows' parabolas where all effects are zero. Only `conditional` needs them.
    """

    def __init__(self, problem: Problem, curvatures: Floats, scores: Floats | None = None) -> None:
        self.problem, self.size = problem, problem.layout.n_location
        border = tuple(predictor for predictor in problem.predictors for _ in problem.fixed[predictor])
        self.structure = structure = structure_of(problem, border if scores is None else (*border, MEAN))
        self.pairs, self.places = structure.pairs, structure.places_by_term
        self.products, self.corner = np.zeros(len(structure.places)), np.zeros((structure.n_border,) * 2)
        self.factor, self.inverse = np.zeros((2, len(structure.pattern.rows)))
        x = (
            np.concatenate([problem.fixed[p] for p in problem.predictors])
            if len(curvatures) > 1
            else problem.fixed[MEAN]
        )
        is_last, spare = structure.border_steps[:, 5] == self.size, new_spare()
        passes = [(structure.product_steps, structure.z, curvatures), (structure.border_steps[~is_last], x, curvatures)]
        if scores is not None:
            passes.append((structure.border_steps[is_last] | [0, 0, 0, 0, 0, -1], x, scores))
        for steps, columns, rows in passes:
            given = (
                steps,
                np.ones(len(steps)),
                structure.index,
                structure.z,
                columns,
                self.products,
                np.ascontiguousarray(rows),
            )
            scatter(*given, 0, rows.shape[1], spare)
        fixed_products(problem, curvatures, self.corner)

    def factor_at(self, parameters: Floats, scale: float, skip: int) -> float:
        """With the weights multiplied by `scale` squared. Returns ½ log det."""
        structure = self.structure
        self.scales = scale * np.concatenate([parameters[self.problem.layout.all_roots], [1.0]])
        self.prior = Prior(structure, self.problem, parameters)
        structure.assemble(self.products, self.scales, self.prior, True, self.factor)
        np.multiply(self.corner, scale * scale, out=structure.corner(self.factor))
        if structure.n_border - skip == self.size:
            self.factor[structure.pattern.start[structure.n_effects :]] += _FAINT
        return cholesky.factor(structure.pattern, self.factor, skip)

    def restricted(self, parameters: Floats, scale: float = 1.0) -> tuple[Floats, Floats]:
        """The coefficients' covariance, and the derivatives in the roots of REML's −½ log det of the outcome's."""
        structure, size, skip = self.structure, self.size, self.structure.n_border - self.size
        if not math.isfinite(self.factor_at(parameters, scale, skip)):
            return np.full((size, size), np.nan), np.full(len(self.scales) - 1, np.nan)
        self.inverse.fill(0.0)  # the outcome's column is skipped
        cholesky.invert(structure.pattern, self.factor, self.inverse, skip)
        upper = structure.corner(self.inverse)[:size, :size]
        covariance = upper + upper.T
        covariance.ravel()[:: size + 1] /= 2
        return covariance, structure.unmix(self.products, self.scales, self.inverse, True)[1][:-1] * (-scale / 2)

    def conditional(self, parameters: Floats) -> Conditional:
        structure, size, n_effects = self.structure, self.size + 1, self.structure.n_effects
        self.factor_at(parameters, 1.0, size)
        cholesky.invert(structure.pattern, self.factor, self.inverse, size)
        doubled = structure.unmix(self.products, self.scales, self.inverse, False)[0]
        right, moves, found = np.zeros((3, size, n_effects + size))
        slots, cells = structure.slots, list(zip(structure.cells, self.scales.tolist(), strict=False))
        for (k, c), scale in cells:
            run = self.products[structure.border_runs[k] :][: size * slots[k].n_levels]
            right[:, slots[c].effects] += scale * run.reshape(size, -1)
        for column, move in zip(right, moves, strict=True):
            cholesky.solve(structure.pattern, self.factor, column, move, size)
        for (k, c), scale in cells:
            found[:, slots[k].effects] += scale * moves[:, slots[c].effects]
        covariances = doubled / (1 + (self.pairs[0] != self.pairs[1]))
        return Conditional(found[-1, :n_effects], -found[:-1, :n_effects].T, covariances)


class OneFactorModel:
    """The same for one factor whose rows are in order, where H is block diagonal and nothing need be compiled."""

    def __init__(self, problem: Problem, bounds: Ints | None, curvatures: Floats, scores: Floats | None = None) -> None:
        """`bounds` are where the groups' rows start and end; None for a problem without terms."""
        self.problem, layout = problem, problem.layout
        effects = [each for term in problem.terms for each in zip(term.predictors, term.columns, strict=True)]
        size, n_effects, n_levels = layout.n_location, len(effects), max((t.n_levels for t in problem.terms), default=0)
        self._products = np.zeros((n_levels, n_effects, n_effects + size + 1))
        for row, (predictor, column) in enumerate(effects):
            assert bounds is not None
            weights = curvatures[predictor:] if column is None else curvatures[predictor:] * column
            blocks = [(weights[other] if z is None else weights[other] * z)[None] for other, z in effects]
            blocks += [problem.fixed[other] * weights[other] for other in problem.predictors]
            if scores is not None:
                blocks.append((scores[predictor] if column is None else scores[predictor] * column)[None])
            sums = np.concatenate([np.add.reduceat(block, bounds[:-1], axis=1) for block in blocks])
            self._products[problem.terms[0].levels[bounds[:-1]], row, : len(sums)] = sums.T
        fixed_products(problem, curvatures, corner := np.zeros((size, size)))
        self.corner = np.triu(corner) + np.triu(corner, 1).T + _FAINT * np.eye(size)
        self._cells = [(first + row, first + at) for first, cells in enumerate(layout.cells) for row, at in cells]
        self._every = np.arange(n_levels * n_effects).reshape(n_levels, n_effects)
        self._upper = [0, 0, 1][: n_effects**2], [0, 1, 1][: n_effects**2]
        self.pairs = tuple(self._every[:, ends].ravel() for ends in self._upper)

    def places(self) -> list[Ints]:
        return [self._every] if len(self.problem.terms) == 1 else [self._every[:, :1], self._every[:, 1:]]

    def _solved(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Λ, and each level's covariance ΛH⁻¹Λᵀ."""
        size = self._products.shape[1]
        root = np.zeros((size, size))
        for cell, entry in zip(self._cells, parameters[self.problem.layout.all_roots].tolist(), strict=True):
            root[cell] = entry
        blocks = np.eye(size) + root.T @ self._products[:, :, :size] @ root
        return root, root @ (1 / blocks if size == 1 else np.linalg.inv(blocks)) @ root.T

    def restricted(self, parameters: Floats, scale: float = 1.0) -> tuple[Floats, Floats]:
        if not self._cells:
            return Spectrum.of(self.corner).positive_inverse(_FAINT), np.empty(0)
        root, covariances = self._solved(parameters)
        size, products = len(root), self._products[:, :, :-1]
        moves = covariances @ products
        borders, width = products[:, :, size:], len(self.corner)
        information = self.corner - borders.reshape(-1, width).T @ moves[:, :, size:].reshape(-1, width)
        covariance = Spectrum.of(information).positive_inverse(_FAINT)
        left = products - products[:, :, :size] @ moves
        by_effect = left[:, :, size:].transpose(1, 0, 2)
        traces = (
            left[:, :, :size].sum(axis=0) - (by_effect @ covariance).reshape(size, -1) @ by_effect.reshape(size, -1).T
        )
        slopes = -traces @ root
        return covariance, np.array([slopes[cell] for cell in self._cells])

    def conditional(self, parameters: Floats) -> Conditional:
        root, covariances = self._solved(parameters)
        moves = (covariances @ self._products[:, :, len(root) :]).reshape(self._every.size, -1)
        return Conditional(moves[:, -1], -moves[:, :-1], covariances[:, self._upper[0], self._upper[1]].ravel())


class LinearMixed(Likelihood):
    """The Gaussian likelihood with a constant variance. The coefficients follow from the rest unless `free_fixed`."""

    def __init__(self, problem: Problem, reml: bool, free_fixed: bool = False) -> None:
        super().__init__(problem)
        x, size = problem.fixed[MEAN], self.layout.n_fixed
        self.integrated, self.implicit = size if reml else 0, 0 if free_fixed else size
        self._weights = np.broadcast_to(1.0 if problem.weights is None else problem.weights, (1, len(problem.outcome)))
        self.n_rows = len(problem.outcome) if problem.weights is None else float(problem.weights.sum())
        scores = problem.outcome if problem.weights is None else problem.outcome * problem.weights
        self.model = WorkingModel(problem, self._weights, scores[None])
        self.model.corner[:size, size], self.model.corner[size, size] = x @ scores, scores @ problem.outcome
        self.structure, self.inverse = self.model.structure, self.model.inverse
        self._corner, self._none = self.structure.corner(self.model.factor), np.zeros(self.structure.n_effects)
        self._twice = np.triu(self.model.corner) + np.triu(self.model.corner, 1)

    @property
    def u(self) -> Floats:
        return -self.inverse[self.structure.pattern.stop[: self.structure.n_effects] - 1]

    def curvatures(self) -> Floats:
        return self._weights / self.natural[DISPERSION]

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        """With the outcome's pivot set to 1, the inverse is H⁻¹ + wwᵀ for w = (−û, −β, 1), as the gradient needs."""
        model, structure, corner, size = self.model, self.structure, self._corner, self.layout.n_fixed
        variance, gradient = self.natural[DISPERSION], np.zeros(self.layout.size)
        half_log_determinant = model.factor_at(self.parameters, variance**-0.5, 0)
        if not math.isfinite(half_log_determinant):
            return math.nan, gradient, None
        pivots = corner.diagonal().tolist()
        self.squares = pivots[-1] ** 2
        """The penalised sum of squared residuals, in units of the variance."""
        value = model.prior.half_log_determinant + self.integrated * HALF_LOG_TWO_PI - half_log_determinant
        value += sum(map(math.log, pivots[self.integrated :])) - self.squares / 2
        corner[size, size] = 1.0
        if not self.implicit:
            upper = np.triu(corner[:size, :size])
            short = corner[:size, size] - upper @ self.parameters[:size]
            value, gradient[:size] = value - float(short @ short) / 2, short @ upper
            corner[:size, size] -= short
        if not self.integrated:
            corner[:size] *= _CERTAIN
        cholesky.invert(structure.pattern, model.factor, self.inverse, 0)
        inverse_corner = structure.corner(self.inverse)
        self.parameters[: self.implicit] = -inverse_corner[: self.implicit, size]
        by_scale = structure.unmix(model.products, model.scales, self.inverse, True)[1]
        gradient[self.layout.all_roots] = by_scale[:-1] * (-0.5 * variance**-0.5)
        gradient[-1] = (by_scale @ model.scales / 4 + np.vdot(self._twice, inverse_corner) / (2 * variance)) / variance
        model.prior.add_gradient(gradient, self.inverse, self._none, self._none)
        return value, gradient, None

    def fixed_covariance(self) -> Floats:
        return self.model.restricted(self.parameters, self.natural[DISPERSION] ** -0.5)[0]


def with_covariances(problem: Problem, parameters: Floats, covariances: list[Floats]) -> Floats:
    """The parameters with these positive definite covariances of the terms' effects."""
    moved = parameters.copy()
    for own, covariance in zip(problem.layout.roots, covariances, strict=True):
        moved[own] = (
            covariance[0] ** 0.5
            if len(covariance) == 1
            else entries_of(np.asarray(np.linalg.cholesky(covariance), float))
        )
    return moved
