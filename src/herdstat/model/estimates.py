"""A model's parameters on the user's scale, in one vector with its covariance."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from herdstat.engine.likelihood import BOUNDLESS_SD
from herdstat.engine.solution import Solution
from herdstat.formula.scaling import involved
from herdstat.model.components import Component
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Bools, Floats


@dataclass(frozen=True)
class TermLayout:
    part: int
    group: tuple[str, ...]
    names: tuple[str, ...]
    n_levels: int


@dataclass(frozen=True)
class Estimates:
    """The vector holds each part's coefficients, each random term's covariance root, and the dispersion."""

    names: tuple[tuple[str, ...], ...]
    """Of the coefficients, by part."""
    terms: tuple[TermLayout, ...]
    vector: Floats
    covariance: Floats
    unidentified: Bools
    """Entries that the data do not fix: they could be moved, mostly to infinity, at no cost in likelihood."""

    @property
    def n_coefficients(self) -> int:
        return sum(map(len, self.names))

    def coefficient_slice(self, part: int) -> slice:
        return slice(0, len(self.names[0])) if part == 0 else slice(len(self.names[0]), self.n_coefficients)

    @cached_property
    def root_slices(self) -> list[slice]:
        ends = accumulate((len(term.names) ** 2 for term in self.terms), initial=self.n_coefficients)
        return [slice(begin, end) for begin, end in pairwise(ends)]

    def root(self, term: int) -> Floats:
        size = len(self.terms[term].names)
        return self.vector[self.root_slices[term]].reshape(size, size)

    @property
    def dispersion(self) -> float:
        return float(self.vector[-1])

    @cached_property
    def errors(self) -> Floats:
        return np.where(self.unidentified, np.nan, np.sqrt(np.abs(self.covariance.diagonal())))


def natural_vector(components: list[Component], parameters: list[Floats]) -> Floats:
    pairs = list(zip(components, parameters, strict=True))
    coefficients = [piece for component, values in pairs for piece in component.coefficients(values)]
    roots = [root.ravel() for component, values in pairs for root in component.roots(values)]
    return np.concatenate([*coefficients, *roots, [components[0].dispersion(parameters[0])]])


def jacobians(components: list[Component], parameters: list[Floats]) -> list[Floats]:
    """For each component, the derivatives of the whole vector in its parameters."""
    n_coefficients = sum(len(basis.transform) for component in components for basis in component.bases)
    size = n_coefficients + sum(transform.size for component in components for transform in component.root_transforms)
    next_coefficient, next_root = 0, n_coefficients
    found = []
    for component, values in zip(components, parameters, strict=True):
        jacobian, column = np.zeros((size + 1, len(values))), 0
        for basis in component.bases:
            rows, rank = basis.transform.shape
            jacobian[next_coefficient : next_coefficient + rows, column : column + rank] = basis.transform
            next_coefficient, column = next_coefficient + rows, column + rank
        for transform in component.root_transforms:
            width = len(transform)
            for row in range(width):
                for place in range(row + 1):
                    jacobian[next_root + place : next_root + width**2 : width, column] = transform[:, row]
                    column += 1
            next_root += width**2
        if component.problem.density.dispersed:
            jacobian[-1, -1] = component.scale * component.problem.density.dispersion(float(values[-1]))[1]
        found.append(component.scale * jacobian)
    return found


def estimates_of(sample: Sample, components: list[Component], solutions: list[Solution]) -> Estimates:
    parameters = [solution.parameters for solution in solutions]
    vector = natural_vector(components, parameters)
    covariance, unidentified = np.zeros((len(vector),) * 2), np.zeros(len(vector), bool)
    first = 0
    for component, solution, jacobian in zip(components, solutions, jacobians(components, parameters), strict=True):
        covariance += jacobian @ solution.covariance @ jacobian.T
        n_fixed = sum(len(basis.transform) for basis in component.bases)
        if solution.converged and (len(solution.unidentified) or len(component.bases[0].aliases)):
            unidentified[first : first + n_fixed] = _loose_coefficients(component, solution, jacobian[first:][:n_fixed])
            loose = np.abs(solution.unidentified).max(axis=0, initial=0.0) > 0.05
            loose[: component.problem.n_fixed] = False
            unidentified |= jacobian[:, loose].any(axis=1)
        if component.problem.terms and not component.problem.density.gaussian:
            roots = slice(component.problem.n_fixed, len(solution.parameters) - component.problem.density.dispersed)
            unidentified |= jacobian[:, roots][:, np.abs(solution.parameters[roots]) > BOUNDLESS_SD].any(axis=1)
        first += n_fixed
    if not all(solution.converged for solution in solutions):
        covariance[:] = math.nan
    terms = tuple(
        TermLayout(number, sample.grouping(block).columns, block.names, sample.grouping(block).n_levels)
        for number, part in enumerate(sample.parts)
        for block in part.blocks
    )
    return Estimates(tuple(part.fixed.names for part in sample.parts), terms, vector, covariance, unidentified)


def _loose_coefficients(component: Component, solution: Solution, jacobian: Floats) -> Bools:
    spreads = np.concatenate([basis.spreads for basis in component.bases])
    flat = solution.unidentified
    moves_fixed = np.linalg.norm(flat[:, : component.problem.n_fixed], axis=1) > 0.05
    loose = involved(flat[moves_fixed] @ jacobian.T, spreads)
    aliases = component.bases[0].aliases
    loose[: aliases.shape[1]] |= involved(aliases, component.bases[0].spreads)
    return loose
