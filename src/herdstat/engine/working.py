"""Linear mixed models from their cross-products: a Gaussian model itself, or the one nearest to any other fit.

The rows are passed over once. After that every evaluation is one factoring of H, whose border holds the fixed columns
and, last, the outcome (Bates et al. 2015).
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from herdstat.engine import cholesky
from herdstat.engine.laplace import fixed_products
from herdstat.engine.optimiser import Spectrum
from herdstat.engine.problem import Problem, Term, entries_of, starts_of_runs
from herdstat.engine.sparse import Prior, new_spare, scatter, structure_of
from herdstat.families.table import MEAN
from herdstat.runtime.arrays import BLOCK, Floats, Ints, weighted_product

_FAINT = 1e-9  # added to each coefficient's information, so that one that the data do not fix harms nothing
_FEW_LEVELS, _MOST_DENSE_LEVELS = 200, 100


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

    `scores` are the derivatives of the rows' parabolas where all effects are zero. They are the border's last column,
    which `skip` leaves out.
    """

    corner: Floats
    """The border's own cross-products, on and above the diagonal."""
    upper: Floats
    """The border's part of the last factor, which may be changed before `invert`."""
    pairs: tuple[Ints, ...]

    def __init__(self, problem: Problem, has_scores: bool) -> None:
        self.problem, self.size, self.n_scores = problem, problem.layout.n_location, int(has_scores)

    def factor_at(self, parameters: Floats, scale: float, skip: int) -> float:
        """With the weights multiplied by `scale` squared. Returns ½ log det H, less that of the effects' precision."""
        raise NotImplementedError

    def invert(self, skip: int) -> tuple[Floats, Floats]:
        """The border's part of H⁻¹, and the derivatives of −½ log det in the roots and then the correlations."""
        raise NotImplementedError

    def effect_squares(self) -> list[float]:
        """|û|² for each effect of each term, once H was inverted with the outcome's pivot set to 1."""
        raise NotImplementedError

    def conditional(self, parameters: Floats) -> Conditional:
        raise NotImplementedError

    def places(self) -> list[Ints]:
        """For each term, (levels, effects): positions among the modes."""
        raise NotImplementedError

    def restricted(self, parameters: Floats, scale: float = 1.0) -> tuple[Floats, Floats]:
        """The coefficients' covariance, and the derivatives in the roots of REML's −½ log det of the outcome's."""
        size, n_roots = self.size, self.problem.layout.all_roots.stop - self.problem.layout.n_fixed
        if not math.isfinite(self.factor_at(parameters, scale, self.n_scores)):
            return np.full((size, size), np.nan), np.full(n_roots, np.nan)
        inverse, slopes = self.invert(self.n_scores)
        return inverse[:size, :size], slopes[:n_roots]


def working_model(problem: Problem, curvatures: Floats, scores: Floats | None = None) -> WorkingModel:
    """Dense where all factors but the largest are small. With few levels the sparse one is quicker, once compiled."""
    largest, others = _split(problem.terms)
    most, levels = largest[0].n_levels if largest else 0, sum(term.n_levels for term in others)
    is_dense = (
        (most > _FEW_LEVELS or not (others or problem.family.linear or problem.structures))
        and not any(term.precision for term in problem.terms)
        and all(len(term.columns) == 1 for term in others)
        and levels <= min(_MOST_DENSE_LEVELS, 2 * len(problem.outcome) / max(most, 1))
    )
    return (DenseModel if is_dense else SparseModel)(problem, curvatures, scores)


def effects_model(problem: Problem, curvatures: Floats, scores: Floats) -> WorkingModel:
    """One that gives the effects' `conditional` distribution."""
    return (SparseModel if _split(problem.terms)[1] else working_model)(problem, curvatures, scores)


@cache
def _half_of(rows: int, columns: int) -> Floats:
    """Keeps the half of a symmetric matrix that adds up to it with its mirror, whatever lies below the diagonal."""
    return 1 - np.tri(rows, columns) + np.eye(rows, columns) / 2


def _split(terms: tuple[Term, ...]) -> tuple[list[Term], list[Term]]:
    """Those of the factor with the most levels, and the others."""
    largest = max(terms, key=lambda term: term.n_levels).factor if terms else ""
    return [term for term in terms if term.factor == largest], [term for term in terms if term.factor != largest]


class SparseModel(WorkingModel):
    """For any terms."""

    def __init__(self, problem: Problem, curvatures: Floats, scores: Floats | None = None) -> None:
        super().__init__(problem, scores is not None)
        border = tuple(predictor for predictor in problem.predictors for _ in problem.fixed[predictor])
        self.structure = structure = structure_of(problem, border if scores is None else (*border, MEAN))
        self.pairs = structure.pairs
        self.products, self.corner = np.zeros(len(structure.places)), np.zeros((structure.n_border,) * 2)
        self.factor, self.inverse = np.zeros((2, len(structure.pattern.rows)))
        self.upper, self._none = structure.corner(self.factor), np.zeros(structure.n_effects)
        is_last, spare = structure.border_steps[:, 5] == self.size, new_spare()
        passes = [
            (structure.product_steps, structure.z, curvatures),
            (structure.border_steps[~is_last], problem.columns, curvatures),
        ]
        if scores is not None:
            passes.append((structure.border_steps[is_last] | [0, 0, 0, 0, 0, -1], problem.columns, scores))
        for steps, columns, rows in passes:
            given = (steps, np.ones(len(steps)), structure.index, structure.z, columns, self.products)
            scatter(*given, np.ascontiguousarray(rows), 0, rows.shape[1], spare)
        fixed_products(problem, curvatures, self.corner)

    def factor_at(self, parameters: Floats, scale: float, skip: int) -> float:
        structure = self.structure
        self.scales = scale * np.concatenate([parameters[self.problem.layout.all_roots], [1.0]])
        self.prior = Prior(structure, self.problem, parameters)
        structure.assemble(self.products, self.scales, self.prior, True, self.factor)
        np.multiply(self.corner, scale * scale, out=self.upper)
        if structure.n_border - skip == self.size:
            self.factor[structure.pattern.start[structure.n_effects :]] += _FAINT
        return cholesky.factor(structure.pattern, self.factor, skip) - self.prior.half_log_determinant

    def invert(self, skip: int) -> tuple[Floats, Floats]:
        structure, layout, slopes = self.structure, self.problem.layout, np.zeros(self.problem.layout.size)
        if skip:
            self.inverse.fill(0.0)
        cholesky.invert(structure.pattern, self.factor, self.inverse, skip)
        by_scale = structure.unmix(self.products, self.scales, self.inverse, True)[1]
        slopes[layout.all_roots] = by_scale[:-1] * (-self.scales.item(-1) / 2)
        self.prior.add_gradient(slopes, self.inverse, self._none, self._none)
        half = structure.corner(self.inverse) * _half_of(structure.n_border, structure.n_border)
        return half + half.T, slopes[layout.n_fixed : layout.size - len(layout.shapes)]

    def effect_squares(self) -> list[float]:
        structure = self.structure
        u = self.inverse[structure.pattern.stop[: structure.n_effects] - 1]
        return [float(u[own] @ u[own]) for own in structure.effects_in_order]

    def places(self) -> list[Ints]:
        structure, every = self.structure, np.arange(self.structure.n_effects)
        return [np.column_stack([every[structure.slots[k].effects] for k in own]) for own in structure.term_slots]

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


class DenseModel(WorkingModel):
    """For one factor and any small others, in plain numpy, so that nothing need be compiled.

    The largest factor's levels are independent, so each column of its root is eliminated from all of them at once. What
    is left is a small square, of the other factors' effects and the border.
    """

    def __init__(self, problem: Problem, curvatures: Floats, scores: Floats | None = None) -> None:
        super().__init__(problem, scores is not None)
        self._largest, others = _split(problem.terms)
        layout = problem.layout
        self._counts = [term.n_levels for term in others]
        self._n_others = n_others = sum(self._counts)
        width = n_others + self.size + self.n_scores
        self._square, self._factor = np.zeros((width, width)), np.empty((width, width), order="F")
        self.corner, self.upper = self._square[n_others:, n_others:], self._factor[n_others:, n_others:]
        fixed_products(problem, curvatures, self.corner)

        self._products = np.zeros((0, width, 0))
        """(effects, effects + width, levels) of the largest factor."""
        if self._largest:
            self._products = _products_by_level(problem, self._largest, others, curvatures, scores)
        self._left, self._spares = np.empty_like(self._products), np.empty((3, *self._products.shape[1:]))
        self._starts = [0]
        for place, term in enumerate(others):
            own, *rest = _products_by_level(problem, [term], others[place + 1 :], curvatures, scores)[0]
            rows = np.arange(self._starts[-1], self._starts[-1] + term.n_levels)
            self._square[rows, rows], self._square[rows, rows[-1] + 1 :] = own, np.transpose(rest)
            self._starts.append(rows[-1] + 1)

        self._in_root: list[int] = []
        self._of_largest: list[int] = []
        self._of_others: list[int] = []
        """The places among the roots of each of those, and of the largest factor's in its one root."""
        first, size = 0, len(self._products)
        for term, own, cells in zip(problem.terms, layout.roots, layout.cells, strict=True):
            places = range(own.start - layout.n_fixed, own.stop - layout.n_fixed)
            if term.factor == self._largest[0].factor:
                self._in_root += [(first + row) * size + first + column for row, column in cells]
                self._of_largest += places
                first += len(term.columns)
            else:
                self._of_others += places

    def _root_at(self, roots: Floats) -> Floats:
        root = np.zeros((len(self._products),) * 2)
        root.put(self._in_root, roots.take(self._of_largest))
        return root

    def factor_at(self, parameters: Floats, scale: float, skip: int) -> float:
        roots, size, n_others = parameters[self.problem.layout.all_roots] * scale, len(self._products), self._n_others
        self._root, self._scale, square, logarithm = self._root_at(roots), scale, self._square, 0.0
        left = self._products
        moved, solved, spare = self._spares
        for column in self._root.T:
            np.dot(column, left.reshape(size, -1), out=moved.ravel())
            pivots = column @ moved[:size] + 1.0
            logarithm += np.add.reduce(np.log(np.abs(pivots)))
            np.divide(moved, pivots, out=solved)
            square = square - weighted_product(solved[size:], None, moved[size:])
            for row in range(size):
                np.subtract(left[row], np.multiply(solved, moved[row], out=spare), out=self._left[row])
            left = self._left
        self._reduced = square
        """That and `_left` are the products in the inverse of the covariance that the largest factor and the rows have.
        """

        factor, width = self._factor, len(square)
        self._scales = scales = np.full(width, scale)
        if n_others:
            scales[:n_others] = roots.take(self._of_others).repeat(self._counts)
        np.multiply(square, scales * scales[:, None], out=factor)
        diagonal, is_restricted = factor.T.ravel()[:: width + 1], skip == self.n_scores
        diagonal += self._priors[int(is_restricted)]
        if skip:
            factor[:, -1], diagonal[-1] = 0.0, 1.0
        whole = factor.copy()
        if dpotrf(factor, overwrite_a=True)[1]:
            if not (is_restricted and math.isfinite(whole.sum())):
                return math.nan
            # Extra zeros can bend a working model upwards.
            values, axes = Spectrum.of(whole)
            factor[:] = np.linalg.qr((axes * np.sqrt(np.maximum(np.abs(values), _FAINT))).T, "r")
        return logarithm / 2 + sum(map(math.log, map(abs, diagonal.tolist())))

    @cached_property
    def _priors(self) -> Floats:
        """For the diagonal, without and with the coefficients' faint one."""
        border = len(self._square) - self._n_others
        return np.array([[1.0] * self._n_others + [faint] * border for faint in (0.0, _FAINT)])

    def invert(self, skip: int) -> tuple[Floats, Floats]:
        size, n_others, left = len(self._products), self._n_others, self._left
        undone = dtrtri(self._factor)[0][:, : len(self._factor) - skip]
        self._inverse = inverse = undone @ undone.T
        middle = inverse * self._scales * self._scales[:, None]
        slopes = np.empty(len(self._of_largest) + len(self._of_others))
        if size:
            across = left[:, size:]
            traces = left[:, :size].sum(axis=2) - (middle @ across).reshape(size, -1) @ across.reshape(size, -1).T
            slopes.put(self._of_largest, (traces @ self._root).take(self._in_root))
        if n_others:
            rows = self._reduced[:n_others] * _half_of(n_others, len(middle))
            rows[:, :n_others] += rows[:, :n_others].T
            traces = (rows.diagonal() - ((rows @ middle) * rows).sum(axis=1)) * self._scales[:n_others]
            slopes.put(self._of_others, np.add.reduceat(traces, self._starts[:-1]))
        return inverse[n_others:, n_others:], slopes * -self._scale

    def effect_squares(self) -> list[float]:
        size, last = len(self._products), self._inverse[-1]
        largest = iter(np.square(self._root.T @ ((last * self._scales) @ self._left[:, size:])).sum(axis=1).tolist())
        others = iter(np.add.reduceat(last * last, self._starts).tolist())
        factor = self._largest[0].factor if size else ""
        return [next(largest if t.factor == factor else others) for t in self.problem.terms for _ in t.columns]

    # Only for one factor.

    @cached_property
    def pairs(self) -> tuple[Ints, ...]:  # type: ignore[override]
        every = np.hstack(self.places())
        return tuple(every[:, ends].ravel() for ends in np.triu_indices(every.shape[1]))

    def places(self) -> list[Ints]:
        every = np.arange(self._products[:, 0].size).reshape(-1, len(self._products))
        return np.hsplit(every, np.cumsum([len(term.columns) for term in self._largest[:-1]], dtype=int))

    def conditional(self, parameters: Floats) -> Conditional:
        root, products = self._root_at(parameters[self.problem.layout.all_roots]), self._products.transpose(2, 0, 1)
        size = len(root)
        blocks = np.eye(size) + root.T @ products[:, :, :size] @ root
        covariances = root @ (1 / blocks if size == 1 else np.linalg.inv(blocks)) @ root.T
        moves = (covariances @ products[:, :, size:]).reshape(len(products) * size, -1)
        return Conditional(moves[:, -1], -moves[:, :-1], covariances[(slice(None), *np.triu_indices(size))].ravel())


def _products_by_level(
    problem: Problem, terms: list[Term], others: list[Term], curvatures: Floats, scores: Floats | None
) -> Floats:
    """(effects, columns, levels) for one factor's terms. The columns are its effects, the others', and the border."""
    levels, n_levels = terms[0].levels, terms[0].n_levels
    effects = [each for term in terms for each in zip(term.predictors, term.columns, strict=True)]
    crossings = [other.levels * np.intp(n_levels) + levels for other in others]
    summed, found = _LevelSums(levels, n_levels), []
    is_unweighted = not curvatures.strides[1] and curvatures.item(0) == 1
    for predictor, column in effects:
        weights = [_times(column, None if is_unweighted else each) for each in curvatures[predictor:]]
        blocks: list[np.ndarray] = [summed(z, weights[other]) for other, z in effects]
        for other, crossing in zip(others, crossings, strict=True):
            values = _times(other.columns[0], weights[other.predictors[0]])
            blocks.append(np.bincount(crossing, values, other.n_levels * n_levels).reshape(-1, n_levels))
        blocks += [summed(problem.fixed[other], weights[other]) for other in problem.predictors]
        blocks += [] if scores is None else [summed(column, scores[predictor])]
        found.append(np.concatenate(blocks))
    return found[0][None] if len(found) == 1 else np.array(found)


def _times(values: Floats | None, weights: Floats | None) -> Floats | None:
    """None stands for ones."""
    return weights if values is None else values if weights is None else values * weights


class _LevelSums:
    """By run where each level's rows are together, which is several times as quick."""

    def __init__(self, levels: Ints, n_levels: int) -> None:
        self._n_levels, self._bounds = n_levels, starts_of_runs(levels)
        self._spare = np.empty(len(levels))
        self._by_run = len(self._bounds) <= n_levels + 1 and np.bincount(levels[self._bounds[:-1]]).max(initial=0) == 1
        self._levels = (levels[self._bounds[:-1]] if self._by_run else levels).astype(np.intp, copy=False)

    def __call__(self, columns: Floats | None, weights: Floats | None) -> Floats:
        """(columns, levels)"""
        if columns is not None and columns.ndim > 1 and len(columns) and (not self._by_run or columns.shape[1] > BLOCK):
            return np.concatenate([self(column, weights) for column in columns])
        if columns is not None and weights is not None and columns.shape == self._spare.shape:
            columns, weights = np.multiply(columns, weights, out=self._spare), None
        values = _times(columns, weights)
        sums = np.zeros((1 if values is None or values.ndim == 1 else len(values), self._n_levels))
        if self._by_run:
            runs = np.diff(self._bounds) if values is None else np.add.reduceat(values, self._bounds[:-1], axis=-1)
            sums[:, self._levels] = runs
        elif len(sums):
            sums[0] = np.bincount(self._levels, values, self._n_levels)
        return sums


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
