"""What the engine is asked to fit, and where each parameter lies in the optimiser's vector."""

import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from herdstat.families.family import Family, Parameter
from herdstat.families.table import DISPERSION, MEAN, ZERO
from herdstat.runtime.arrays import Bools, Floats, Ints

_LARGEST_SD, _LARGEST_LONE_SD, _LARGEST_ZERO_SD = 25.0, 1000.0, 8.0
_LEAST_RESIDUAL = 1e-6  # a variance, relative to the outcome's or to its squared mean


class Precision(Protocol):
    """The sparse inverse of a correlation matrix among a term's levels, with one free parameter."""

    @property
    def links(self) -> tuple[Ints, Ints]:
        """The earlier and the later level of each entry off the diagonal."""

    def at(self, parameter: float) -> tuple[Floats, Floats, float, float]:
        """The diagonal followed by the links' entries; their derivatives; the log determinant; its derivative."""


@dataclass(frozen=True)
class Autoregression:
    """Levels in series, which correlate at ρ^gap. The parameter is log(−log ρ)."""

    gaps: Floats
    """For each level, the time since the one before it; infinite where a series starts."""

    @cached_property
    def links(self) -> tuple[Ints, Ints]:
        later = np.flatnonzero(np.isfinite(self.gaps))
        return later - 1, later

    def at(self, parameter: float) -> tuple[Floats, Floats, float, float]:
        earlier, later = self.links
        size = len(self.gaps)
        held = max(-14.0, min(8.0, parameter))
        decay = math.exp(held) * self.gaps[later]
        correlation, scale = np.exp(-decay), -1 / np.expm1(-2 * decay)
        excess = correlation**2 * scale
        entries = np.zeros((2, size + len(later)))
        entries[0, :size] = 1.0
        for row, added in zip(entries, (excess, -2 * decay * excess * scale), strict=True):
            row[earlier] += added
            row[later] += added
        entries[:, size:] = -correlation * scale, decay * correlation * scale * (1 + 2 * excess)
        moves = float(held == parameter)
        return entries[0], moves * entries[1], float(np.log(scale).sum()), moves * float(-2 * decay @ excess)


@dataclass(frozen=True)
class Term:
    """Correlated random effects, one set for each level of a factor."""

    factor: str
    """Terms with the same name have the same `levels`."""
    levels: Ints
    """(rows,) codes from 0."""
    n_levels: int
    predictors: tuple[int, ...] = (MEAN,)
    """To which each effect adds. Those of the mean come first."""
    columns: tuple[Floats | None, ...] = (None,)
    """What each effect multiplies; None is the intercept."""
    precision: Precision | None = None
    """For one effect whose levels are not independent."""

    def take(self, rows: Ints) -> "Term":
        columns = tuple(None if column is None else column[rows] for column in self.columns)
        return replace(self, levels=self.levels[rows], columns=columns)


class Layout:
    """The optimiser's vector: coefficients, then each term's covariance root and correlation, then the family's own."""

    def __init__(self, problem: "Problem") -> None:
        self.names: list[tuple[Any, ...]] = []
        """Entry by entry, the same in all problems that contain one another."""
        self.fixed = {
            predictor: self._add([("fixed", predictor, column) for column in range(len(columns))])
            for predictor, columns in problem.fixed.items()
        }
        self.n_fixed = len(self.names)
        self.n_location = sum(len(problem.fixed[predictor]) for predictor in problem.predictors)
        """The coefficients of the predictors that can hold random effects, which come first."""
        self.cells = [lower_triangle(len(term.columns)) for term in problem.terms]
        self.roots = [self._add([("root", term, *cell) for cell in cells]) for term, cells in enumerate(self.cells)]
        """For each term, its lower-triangular root row by row."""
        firsts = accumulate((len(term.columns) for term in problem.terms), initial=0)
        self.effect_cells = [
            (at + row, at + column) for at, own in zip(firsts, self.cells, strict=False) for row, column in own
        ]
        """The same, in one root of all terms' effects."""
        self.all_roots = slice(self.n_fixed, len(self.names))
        self.correlations = {
            number: self._add([("correlation", number)]).start for number, t in enumerate(problem.terms) if t.precision
        }
        # A series can explain every row, so the residual may vanish. The floor keeps rounding errors small then.
        self.floor = floor = _LEAST_RESIDUAL if self.correlations and not problem.family.discrete else 0.0
        self.shapes: dict[int, Parameter] = {
            self._add([("shape", parameter.variable)]).start: replace(parameter, floor=floor) if floor else parameter
            for parameter in problem.family.parameters
            if parameter.variable not in problem.fixed
        }
        """By position, the family's parameters that are the same in all rows."""
        self.size = len(self.names)
        vanishing = [name[0] == "root" and name[2] == name[3] for name in self.names[: self.size - len(self.shapes)]]
        self.may_vanish: Bools = np.array(vanishing + [parameter.vanishes for parameter in self.shapes.values()], bool)
        """The parameters whose zero is a boundary. The likelihood is even in them, so zero is always stationary."""

    def _add(self, names: list[tuple[Any, ...]]) -> slice:
        self.names += names
        return slice(len(self.names) - len(names), len(self.names))

    def root(self, parameters: Floats, term: int) -> Floats:
        return triangle(parameters[self.roots[term]])


@cache
def lower_triangle(size: int) -> tuple[tuple[int, int], ...]:
    return tuple((row, column) for row in range(size) for column in range(row + 1))


def triangle(entries: Floats, mirrored: bool = False) -> Floats:
    """The square matrix whose lower triangle is `entries`, row by row."""
    size = math.isqrt(2 * len(entries))
    square = np.zeros((size, size))
    for (row, column), entry in zip(lower_triangle(size), entries.tolist(), strict=True):
        square[row, column] = entry
        square[column, row] = entry if mirrored or row == column else 0.0
    return square


def entries_of(square: Floats) -> list[float]:
    """The lower triangle, row by row."""
    return [entry for place, row in enumerate(square.tolist()) for entry in row[: place + 1]]


@dataclass(frozen=True)
class Problem:
    """Columns should be orthonormal in mean square, and the outcome of a linear family should have unit spread."""

    family: Family
    outcome: Floats
    fixed: dict[int, Floats]
    """By predictor, (coefficients, rows). The dispersion's predictor is the logarithm of its natural value."""
    offsets: dict[int, Floats] = field(default_factory=dict)
    terms: tuple[Term, ...] = ()
    trials: Floats | None = None
    weights: Floats | None = None
    """How many times each row counts."""
    thresholds: tuple[Floats, Floats] | None = None
    """For ordered scores: the map from the mean's coefficients to the thresholds, and the rows between each two."""
    clipped: bool = False
    """Leave upward curvature out of Laplace's determinant, which otherwise has a spike wherever a mode flattens."""
    restraint: float = 0.0
    """The precision of a normal prior on how much the zero predictor differs between rows."""
    structures: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What was worked out from the terms alone. Copies with another family or outcome share it."""

    @cached_property
    def layout(self) -> Layout:
        return Layout(self)

    @cached_property
    def predictors(self) -> list[int]:
        """Those that can hold random effects."""
        return [predictor for predictor in self.fixed if predictor != DISPERSION]

    @cached_property
    def columns(self) -> Floats:
        """Those predictors' fixed columns, end to end."""
        return np.concatenate([self.fixed[MEAN], self.fixed[ZERO]]) if ZERO in self.fixed else self.fixed[MEAN]

    @cached_property
    def zero_prior(self) -> Floats:
        """The precision of the zero part's coefficients that `restraint` gives."""
        return self.restraint * np.atleast_2d(np.cov(self.fixed[ZERO], aweights=self.weights, ddof=0))

    @cached_property
    def reach(self) -> Floats:
        """How far a unit of each parameter can move a predictor."""
        if self.family.linear and DISPERSION not in self.fixed:  # no step is too long for a parabola
            return np.ones(self.layout.size)
        fixed = [np.maximum(columns.max(axis=1), -columns.min(axis=1)) for columns in self.fixed.values()]
        return np.concatenate([*fixed, np.ones(self.layout.size - self.layout.n_fixed)])

    @cached_property
    def largest_roots(self) -> list[float]:
        """For each entry of the roots, where groups are as good as all or nothing, and the search is stopped."""
        if self.family.linear:
            return []
        lone = len(self.terms) == 1 and self.terms[0].columns[0] is None and len(self.terms[0].columns) == 1
        usual = _LARGEST_LONE_SD if lone and self.family.link == "logit" else _LARGEST_SD
        cells = zip(self.terms, self.layout.cells, strict=True)
        return [_LARGEST_ZERO_SD if term.predictors[row] == ZERO else usual for term, own in cells for row, _ in own]

    @cached_property
    def quadrature_terms(self) -> tuple[Term, ...]:
        """Its innermost and outermost terms if quadrature can integrate it: one factor, or two nested intercepts."""
        terms = sorted(self.terms, key=lambda term: -term.n_levels)
        if self.family.linear or sum(len(term.columns) for term in terms) > 2 or any(t.precision for t in terms):
            return ()
        if len({term.factor for term in terms}) < 2:
            return tuple(terms[:1])
        inner, outer = terms
        intercepts = inner.columns[0] is outer.columns[0] is None and inner.predictors == outer.predictors == (MEAN,)
        return (
            (inner, outer) if intercepts and parents_of(inner.levels, inner.n_levels, outer.levels) is not None else ()
        )

    def group_order(self) -> Ints | None:
        """The order of the rows that quadrature needs, with each group's together; None if they are in it."""
        order = None
        for term in self.quadrature_terms:
            levels = term.levels if order is None else term.levels[order]
            if (levels[1:] < levels[:-1]).any():
                by_level = np.argsort(levels.astype(np.min_scalar_type(term.n_levels)), kind="stable")
                order = by_level if order is None else order[by_level]
        return order

    def take(self, rows: Ints) -> "Problem":
        return replace(
            self,
            outcome=self.outcome[rows],
            fixed={predictor: columns.take(rows, axis=1) for predictor, columns in self.fixed.items()},
            offsets={predictor: offset[rows] for predictor, offset in self.offsets.items()},
            terms=tuple(term.take(rows) for term in self.terms),
            trials=None if self.trials is None else self.trials[rows],
            weights=None if self.weights is None else self.weights[rows],
            structures={},
        )

    def without_terms(self) -> "Problem":
        return replace(self, terms=(), structures={})

    def without_zero_part(self) -> "Problem":
        family = self.family.without_zero_part()
        assert family
        terms = tuple(
            replace(term, predictors=term.predictors[:kept], columns=term.columns[:kept])
            for term in self.terms
            if (kept := term.predictors.count(MEAN))
        )
        fixed, offsets = ({key: each[key] for key in each if key != ZERO} for each in (self.fixed, self.offsets))
        return Problem(family, self.outcome, fixed, offsets, terms, self.trials, self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"structures": {}}


def starts_of_runs(levels: Ints) -> Ints:
    """With the end after them."""
    changes = np.ones(len(levels) + 1, bool)
    np.not_equal(levels[1:], levels[:-1], out=changes[1:-1])
    return changes.nonzero()[0]


def parents_of(levels: Ints, n_levels: int, coarser: Ints) -> Ints | None:
    """For each level, the coarser one that holds all its rows; None unless they are nested so."""
    parents = np.zeros(n_levels, coarser.dtype)
    parents[levels] = coarser
    return parents if (parents[levels] == coarser).all() else None
