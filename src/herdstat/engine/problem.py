"""What the engine is asked to fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from herdstat.families.densities import Density
from herdstat.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Term:
    """Correlated random effects, one set for each level of a factor."""

    part: int
    """0 for the mean predictor, 1 for the zero predictor."""
    factor: str
    """Terms with the same name have the same `levels`."""
    levels: Ints
    """(rows,) codes from 0."""
    n_levels: int
    columns: tuple[Floats | None, ...] = (None,)
    """What each effect multiplies; None is the intercept."""


@dataclass(frozen=True)
class Problem:
    """Columns should be orthonormal in mean square (see `scaling`), and a Gaussian outcome of unit spread."""

    density: Density
    outcome: Floats
    fixed: tuple[Floats, ...]
    """For each part, (coefficients, rows)."""
    offsets: tuple[Floats | None, ...]
    terms: tuple[Term, ...] = ()
    trials: Floats | None = None
    clipped: bool = False
    """Leave upward curvature out of Laplace's determinant, which otherwise has a spike wherever a mode flattens."""

    @cached_property
    def n_fixed(self) -> int:
        return sum(map(len, self.fixed))

    @property
    def allows_quadrature(self) -> bool:
        one_factor = len({term.factor for term in self.terms}) == 1
        return one_factor and sum(len(term.columns) for term in self.terms) <= 2

    @cached_property
    def parameter_names(self) -> list[tuple[str, int, int, int]]:
        """The optimiser's vector, entry by entry, named so that nested problems share names.

        ("fixed", part, column, 0), then ("root", term, row, column) for each term's lower-triangular covariance
        root, then ("dispersion", 0, 0, 0).
        """
        names = [("fixed", part, column, 0) for part, matrix in enumerate(self.fixed) for column in range(len(matrix))]
        for number, term in enumerate(self.terms):
            names += [("root", number, row, column) for row in range(len(term.columns)) for column in range(row + 1)]
        return names + [("dispersion", 0, 0, 0)] * self.density.dispersed

    @cached_property
    def reach(self) -> Floats:
        """How far a unit of each parameter can move a predictor."""
        fixed = [np.maximum(columns.max(axis=1), -columns.min(axis=1)) for columns in self.fixed]
        return np.concatenate([*fixed, np.ones(len(self.parameter_names) - self.n_fixed)])

    @cached_property
    def may_vanish(self) -> Bools:
        """The parameters whose zero is a boundary. The likelihood is even in them, so zero is always stationary."""
        return np.array(
            [
                (kind == "root" and row == column) or (kind == "dispersion" and not self.density.gaussian)
                for kind, _, row, column in self.parameter_names
            ],
            bool,
        )

    def roots(self, parameters: Floats) -> list[Floats]:
        """Each term's covariance root."""
        roots = [np.zeros((len(term.columns),) * 2) for term in self.terms]
        for (kind, number, row, column), value in zip(self.parameter_names, parameters, strict=True):
            if kind == "root":
                roots[number][row, column] = value
        return roots

    def without_inflation(self) -> "Problem":
        assert self.density.without_inflation
        terms = tuple(term for term in self.terms if term.part == 0)
        return Problem(self.density.without_inflation, self.outcome, self.fixed[:1], self.offsets[:1], terms)

    def without_dispersion(self) -> "Problem":
        assert self.density.without_dispersion
        return replace(self, density=self.density.without_dispersion)
