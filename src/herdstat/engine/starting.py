"""Starting values and a starting Hessian, from the joint mode of fixed and random effects."""

import math

import numpy as np

from herdstat.engine.likelihood import Likelihood
from herdstat.engine.optimiser import Point, Spectrum
from herdstat.engine.problem import Problem
from herdstat.families import derivatives
from herdstat.runtime.arrays import Floats

_RIDGE = 0.25
_LOOSE = 0.05
_USUAL_DISPERSION = 0.5
_MANY_COLUMNS = 15
_RESCALINGS = 3
_WORTH_RESCALING = 2.0  # roughly the log-likelihood to be gained


def constant_predictor(columns: Floats, level: float) -> Floats:
    """The coefficients of orthonormal `columns` that come nearest to `level` in every row."""
    return level * columns.sum(axis=1) / columns.shape[1]


def first_guess(problem: Problem, share_of_zeros: float = 0.5) -> Floats:
    """`share_of_zeros` is how many of the zeros a zero-inflated model starts by calling extra."""
    outcome, density = problem.outcome, problem.density
    total, n_rows = float(outcome.sum()), len(outcome)
    extra = 0.0
    if len(problem.fixed) == 2:
        extra = share_of_zeros * max(1, n_rows - int(np.count_nonzero(outcome))) / (n_rows + 1)
    if density.gaussian:
        level = 0.0
    elif density.code == derivatives.BINOMIAL:
        trials = n_rows if problem.trials is None else problem.trials.sum()
        level = math.log((total + 0.5) / (trials - total + 0.5))
    else:
        level = math.log((total + 0.5) / n_rows / (1 - extra))
    levels = [level] + ([math.log(extra / (1 - extra))] if extra else [])
    fixed = [
        constant_predictor(columns, level - (0.0 if offset is None else offset.mean()))
        for columns, level, offset in zip(problem.fixed, levels, problem.offsets, strict=True)
    ]
    roots = [0.6 * (row == column) for kind, _, row, column in problem.parameter_names if kind == "root"]
    dispersion = [density.parameter(_first_dispersion(problem, math.exp(level)))] if density.dispersed else []
    return np.concatenate([*fixed, roots, dispersion])


def _first_dispersion(problem: Problem, mean: float) -> float:
    """Near the φ of one negative binomial with as many zeros, less what predictors and groups may explain."""
    code, zeros = problem.density.code, 1 - np.count_nonzero(problem.outcome) / len(problem.outcome)
    if code not in (derivatives.NEGBIN, derivatives.NEGBIN1) or not 0 < zeros < 1:
        return _USUAL_DISPERSION
    dispersion = 10.0
    for _ in range(5):
        dispersion = math.log1p(dispersion * mean) / -math.log(zeros)
    return max(min(dispersion - 2, 20.0) * (mean if code == derivatives.NEGBIN1 else 1.0), _USUAL_DISPERSION)


def start(likelihood: Likelihood, guess: Floats) -> tuple[Point, Floats]:
    """A point near `guess` from which to climb, and an estimate of the inverse Hessian there."""
    space, mode, implicit = likelihood.space, likelihood.mode, likelihood.implicit
    n_fixed, guess = space.n_fixed, guess.copy()
    information = np.eye(n_fixed) * len(space.problem.outcome) / 10
    likelihood.forget()
    space.beta[:] = guess[:n_fixed]
    likelihood.place(guess[implicit:])
    if implicit < n_fixed or not space.problem.density.gaussian:
        mode.ridge = 0.0 if space.problem.density.gaussian else _RIDGE
        if n_fixed > _MANY_COLUMNS and space.n_effects:
            mode.find(0, 4 * _LOOSE)  # a joint step costs the square of the columns, and this spares some
        if mode.find(n_fixed, _LOOSE):
            guess[:n_fixed] = space.beta + mode.step[space.n_effects :]
            information = mode.fixed_information(n_fixed)
        else:
            space.u[:], space.beta[:] = 0.0, guess[:n_fixed]
        mode.ridge = 0.0
    point = Point(guess[implicit:], *likelihood(guess[implicit:], _LOOSE))
    learnt = _learnt(likelihood)
    for _ in range(_RESCALINGS):
        if (rescaled := _rescaled(likelihood, point, learnt)) is None:
            break
        point, learnt = rescaled, _learnt(likelihood)
    inverse = np.diag([0.0] * n_fixed + [1 / value for value in _variance_information(likelihood, learnt)])
    if implicit < n_fixed:
        inverse[:n_fixed, :n_fixed] = 1 / information if n_fixed == 1 else Spectrum.of(information).positive_inverse()
    return point, inverse[implicit:, implicit:]


def _learnt(likelihood: Likelihood) -> Floats:
    """By effect, the share of its prior variance that the data remove."""
    space = likelihood.space
    return np.maximum(1.0 - likelihood.inverse[space.pattern.start[: space.n_effects]], 0.0)


def _rescaled(likelihood: Likelihood, point: Point, learnt: Floats) -> Point | None:
    """A higher point by the fixed-point step σ² ← Σb² / Σ learnt, which is good from afar, where Newton's is not."""
    space = likelihood.space
    n_slots, first = len(space.model.effect), space.n_fixed - likelihood.implicit
    if not n_slots or likelihood.points > 1 or not math.isfinite(point.value):
        return None
    totals = np.bincount(space.slot_of, learnt) + 1e-3
    factors = np.minimum(np.maximum(np.sqrt(np.bincount(space.slot_of, space.u**2) / totals), 0.4), 20.0)
    if totals @ np.log(factors) ** 2 < _WORTH_RESCALING:
        return None
    x = point.x.copy()
    x[first : first + len(space.root_cells)] *= factors[space.root_cells % n_slots]
    space.u /= factors[space.slot_of]
    moved = Point(x, *likelihood(x, _LOOSE))
    return moved if moved.value > point.value else None


def _variance_information(likelihood: Likelihood, learnt: Floats) -> list[float]:
    """A diagonal for the covariance roots and the dispersion, as if the design were balanced and Gaussian."""
    space = likelihood.space
    sizes = np.sqrt(np.bincount(space.slot_of, learnt**2)).tolist()
    roots, diagonal = space.model.root.diagonal().tolist(), []
    for row, column in (divmod(cell, len(roots)) for cell in space.root_cells.tolist()):
        diagonal.append(1.0 + (1 + (row == column)) * sizes[row] * sizes[column] / max(roots[row] ** 2, 1e-4))
    if space.problem.density.gaussian:
        diagonal.append(2.0 * max(1.0, len(space.problem.outcome) - learnt.sum()))
    elif space.problem.density.dispersed:
        diagonal.append(1.0 + 0.8 * np.count_nonzero(space.problem.outcome))
    return diagonal
