"""From a sample to the engine's problems, and from their parameters back to the user's scale."""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.engine.problem import Problem, Term
from herdstat.errors import FitError
from herdstat.families.densities import BINOMIAL, Density
from herdstat.formula.matrix import INTERCEPT
from herdstat.formula.scaling import Basis, orthonormal
from herdstat.model.design import Block
from herdstat.model.identifiability import require_full_rank
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Bools, Floats


@dataclass(frozen=True)
class Component:
    """What is maximised on its own: a whole model, or one part of a hurdle."""

    problem: Problem
    parts: tuple[int, ...]
    """The model's part for each of the problem's."""
    bases: tuple[Basis, ...]
    root_transforms: tuple[Floats, ...]
    """For each term, from the engine's effects to the user's."""
    scale: float = 1.0
    """A Gaussian outcome is fitted as its least-squares residual over this, and `shift` is that fit."""
    shift: Floats | float = 0.0

    def engine_outcome(self, outcome: Floats, offset: Floats | None) -> Floats:
        """Another outcome for the same rows, in this component's units."""
        if not self.problem.density.gaussian:
            return outcome
        return (outcome - (0.0 if offset is None else offset) - self.shift @ self.bases[0].columns) / self.scale

    def coefficients(self, parameters: Floats) -> list[Floats]:
        """For each part."""
        standard = self.shift + self.scale * parameters[: self.problem.n_fixed]
        first = len(self.problem.fixed[0])
        pieces = (standard[:first], standard[first:])
        return [basis.transform @ piece for basis, piece in zip(self.bases, pieces, strict=False)]

    def roots(self, parameters: Floats) -> list[Floats]:
        """For each term R, with covariance RRᵀ."""
        roots = self.problem.roots(parameters)
        return [self.scale * transform @ root for transform, root in zip(self.root_transforms, roots, strict=True)]

    def dispersion(self, parameters: Floats) -> float:
        density = self.problem.density
        return self.scale**2 * density.dispersion(float(parameters[-1]))[0] if density.dispersed else 0.0

    def loglik_shift(self, reml: bool) -> float:
        """What the change of units takes from the log-likelihood."""
        shift = -len(self.problem.outcome) * math.log(self.scale)
        transform = self.bases[0].transform
        if reml:
            square = transform[np.abs(transform).any(axis=1)]
            shift += len(square) * math.log(self.scale) + np.linalg.slogdet(square)[1]
        return shift


def components_of(sample: Sample) -> list[Component]:
    family, outcome = sample.specification.family, sample.outcome.values
    bases = [orthonormal(sample.parts[0].fixed.values)]
    require_full_rank(bases[0], sample.parts[0].fixed.names, sample.n_rows)
    if family.zeros:
        zero = sample.parts[1].fixed
        bases.append(bases[0] if zero is sample.parts[0].fixed else orthonormal(zero.values))
        require_full_rank(bases[1], zero.names, sample.n_rows, " of the zero part")
    if family.zeros == "hurdle":
        positive = outcome > 0
        among_positive = orthonormal(np.ascontiguousarray(sample.parts[0].fixed.values[:, positive]))
        return [
            _component(sample, family.density, outcome[positive], (0,), [among_positive], positive),
            _component(sample, BINOMIAL, (~positive).astype(float), (1,), bases[1:]),
        ]
    if family.density.gaussian:
        return [_gaussian_component(sample, bases[0])]
    return [_component(sample, family.density, outcome, tuple(range(len(bases))), bases)]


def _component(
    sample: Sample,
    density: Density,
    outcome: Floats,
    parts: tuple[int, ...],
    bases: list[Basis],
    rows: Bools | slice = slice(None),
) -> Component:
    terms, transforms = _terms(sample, parts, rows)
    offsets = [sample.parts[part].offset for part in parts]
    problem = Problem(
        density,
        outcome,
        tuple(basis.columns for basis in bases),
        tuple(None if offset is None else offset[rows] for offset in offsets),
        terms,
        sample.outcome.trials,
    )
    return Component(problem, parts, tuple(bases), transforms)


def _gaussian_component(sample: Sample, basis: Basis) -> Component:
    offset = sample.parts[0].offset
    outcome = sample.outcome.values - (0.0 if offset is None else offset)
    shift = basis.columns @ outcome / sample.n_rows
    residuals = outcome - shift @ basis.columns
    scale = math.sqrt(residuals @ residuals / sample.n_rows)
    if not scale > 1e-12 * np.abs(outcome).max():
        name = sample.specification.outcome_name
        raise FitError(f"The fixed terms give '{name}' exactly, so no variation is left to model. Use fewer terms.")
    terms, transforms = _terms(sample, (0,), slice(None))
    problem = Problem(sample.specification.family.density, residuals / scale, (basis.columns,), (None,), terms)
    return Component(problem, (0,), (basis,), transforms, scale, shift)


def _terms(sample: Sample, parts: tuple[int, ...], rows: Bools | slice) -> tuple[tuple[Term, ...], tuple[Floats, ...]]:
    terms, transforms = [], []
    for place, part in enumerate(parts):
        for block in sample.parts[part].blocks:
            grouping = sample.grouping(block)
            columns, transform = _effect_columns(block, rows)
            terms.append(Term(place, grouping.name, grouping.codes[rows], grouping.n_levels, columns))
            transforms.append(transform)
    return tuple(terms), tuple(transforms)


def _effect_columns(block: Block, rows: Bools | slice) -> tuple[tuple[Floats | None, ...], Floats]:
    if block.names == (INTERCEPT,):
        return (None,), np.ones((1, 1))
    basis = orthonormal(block.values)
    require_full_rank(basis, block.names, len(block.names), f" that vary by '{':'.join(block.group)}'")
    columns = (
        None if name == INTERCEPT else column[rows] for name, column in zip(block.names, basis.columns, strict=True)
    )
    return tuple(columns), basis.transform
