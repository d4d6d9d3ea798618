"""The random effects given the data, by the normal approximation at their mode."""

from dataclasses import dataclass

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.likelihood import TIGHT, Likelihood
from herdstat.engine.solution import Solution
from herdstat.errors import FitError
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Conditional:
    modes: Floats
    places: list[Ints]
    """By term, (levels, effects): positions in `modes`."""
    sensitivity: Floats
    """(modes, fixed): ∂û/∂β."""
    rows: Ints
    columns: Ints
    covariances: Floats
    """H⁻¹ at (rows, columns), in that order, for the pairs of effects that share a data row."""


def find_mode(likelihood: Likelihood, start: Floats | None, tolerance: float) -> None:
    likelihood.space.u[:] = 0.0 if start is None else start
    if not likelihood.mode.find(0, tolerance):
        raise FitError("The groups' own effects could not be found, because the fit did not converge.")


def places_of(likelihood: Likelihood) -> list[Ints]:
    space = likelihood.space
    every = np.arange(space.n_effects)
    return [
        np.column_stack([every[effects] for effects in space.slot_effects[slot : slot + len(term.columns)]])
        for slot, term in zip(space.term_slots, space.problem.terms, strict=True)
    ]


def conditional_distribution(solution: Solution) -> Conditional:
    likelihood = Likelihood(solution.problem, free_fixed=True)
    likelihood.place(solution.parameters)
    find_mode(likelihood, solution.modes, TIGHT)
    space, mode = likelihood.space, likelihood.mode
    pattern, n_effects, n_fixed = space.pattern, space.n_effects, space.n_fixed
    mode.sweep(True, n_fixed)
    border = np.zeros((n_fixed, n_effects + n_fixed))
    border[:, :n_effects] = mode.factor[pattern.stop[:n_effects] - n_fixed + np.arange(n_fixed)[:, None]]
    cholesky.factor(pattern, mode.factor, n_fixed)
    moves = np.empty_like(border)
    for right, move in zip(border, moves, strict=True):
        cholesky.solve(pattern, mode.factor, right, move, n_fixed)
    cholesky.invert(pattern, mode.factor, likelihood.inverse, n_fixed)

    n_slots = len(space.model.effect)
    shared = np.zeros(len(pattern.rows), bool)
    shared[pattern.start[:n_effects]] = True
    for entries in space.model.entry[: n_slots * (n_slots + 1) // 2]:
        shared[entries] = True
    entries = np.flatnonzero(shared)
    rows = np.searchsorted(pattern.start, entries, side="right") - 1
    columns = pattern.rows[entries].astype(np.int64)
    sensitivity = -moves[:, :n_effects].T
    return Conditional(space.u.copy(), places_of(likelihood), sensitivity, rows, columns, likelihood.inverse[entries])
