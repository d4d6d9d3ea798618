"""Where a search starts, and an estimate of the inverse Hessian there."""

import math
from dataclasses import replace

import numpy as np

from herdstat.engine.laplace import Laplace
from herdstat.engine.likelihood import Likelihood, Regression
from herdstat.engine.linear import LinearMixed
from herdstat.engine.maximise import ascend
from herdstat.engine.optimiser import ROUGH, Point, Spectrum
from herdstat.engine.problem import Problem, starts_of_runs
from herdstat.families.normal import logit_attenuation
from herdstat.families.table import DISPERSION, MEAN
from herdstat.runtime.arrays import Floats

_RIDGE = 0.25
_LOOSE = 0.05
_MANY_COLUMNS, _FEW_ROWS = 15, 1000
_RESCALINGS = 3
_WORTH_RESCALING = 2.0  # roughly the log-likelihood to be gained
_SAMPLED_ROWS, _SAMPLED_GROUPS = 4000, 100


def constant_predictor(columns: Floats, level: float) -> Floats:
    """The coefficients of orthonormal `columns` that come nearest to `level` in every row."""
    return level / columns.shape[1] * np.add.reduce(columns, axis=1) if level else np.zeros(len(columns))


def first_guess(problem: Problem, levels: dict[int, float] | None = None) -> Floats:
    """With the same value of each variable in all rows: `levels`, or those that the family suggests."""
    trials, layout = 1.0 if problem.trials is None else problem.trials, problem.layout
    levels = levels or problem.family.start(problem.outcome, trials, problem.weights)
    guess = np.zeros(layout.size)
    for predictor, columns in problem.fixed.items():
        level = math.log(levels[predictor]) if predictor == DISPERSION else levels[predictor]
        offset = float(problem.offsets[predictor].mean()) if predictor in problem.offsets else 0.0
        guess[layout.fixed[predictor]] = constant_predictor(columns, level - offset)
    if problem.terms and problem.family.link == "log" and len(problem.predictors) == 1 and problem.weights is None:
        guess[layout.fixed[MEAN]] += _slopes_of_logarithms(problem)
    if problem.thresholds:
        weights = problem.thresholds[0]
        guess[layout.fixed[MEAN]] = np.linalg.pinv(weights) @ np.linspace(-1.5, 1.5, len(weights) + 2)[1:-1]
    guess[layout.all_roots] = 0.6 * layout.may_vanish[layout.all_roots]
    for place in layout.correlations.values():
        guess[place] = -1.0
    for place, parameter in layout.shapes.items():
        guess[place] = parameter.free(levels[parameter.variable])
    return guess


def _slopes_of_logarithms(problem: Problem) -> Floats:
    """By least squares, about their mean. Newton's method is slow to find a steep trend in a rate."""
    logarithms = np.log(problem.outcome + problem.outcome.mean() / 8) - problem.offsets.get(MEAN, 0.0)
    slopes = problem.fixed[MEAN] @ (logarithms - logarithms.mean()) / len(logarithms)
    return slopes - constant_predictor(problem.fixed[MEAN], float(slopes @ slopes) / 2 + 0.18)


def start(likelihood: Likelihood, guess: Floats, near: bool = False) -> tuple[Point, Floats]:
    """A point from which to climb. `near` says that `guess` is the estimate from data like these."""
    likelihood.forget()
    problem = likelihood.problem
    is_costly = likelihood.method == "quadrature" and len(problem.outcome) > _FEW_ROWS
    if problem.terms and not near and (is_costly or problem.thresholds):
        guess = _without_effects(problem, guess)
    if isinstance(likelihood, Laplace | LinearMixed) and likelihood.method != "propagation":
        return _by_joint_mode(likelihood, guess.copy())
    return likelihood(guess, ROUGH, True), np.eye(len(guess)) / math.sqrt(len(problem.outcome))


def _without_effects(problem: Problem, guess: Floats) -> Floats:
    """From a few steps of the model without random effects, with SDs from how its residuals differ between groups."""
    regression, layout = Regression(problem.without_terms()), problem.layout
    kept = np.ones(len(guess), bool)
    kept[layout.n_fixed : len(guess) - len(layout.shapes)] = False
    regression.problem.__dict__["reach"], guess = problem.reach[kept], guess.copy()
    first = regression(guess[kept], ROUGH, True)
    guess[kept] = ascend(regression, first, np.eye(len(first.x)), 0.01 * len(problem.outcome), 4)[0].x
    curvatures, most = regression.curvatures(), 2.0 if problem.family.link == "logit" else 1.0
    for term, own, cells in zip(problem.terms, layout.roots, layout.cells, strict=True):
        for row, (predictor, column) in enumerate(zip(term.predictors, term.columns, strict=True)):
            scores, weights = regression.scores(predictor), curvatures[2 * predictor]
            scores, weights = (scores, weights) if column is None else (scores * column, weights * column**2)
            totals, sizes = np.bincount(term.levels, scores), np.abs(np.bincount(term.levels, weights))
            shares = (4 + sizes) ** -2.0
            variance = min(most, max(0.06, 1.3 * float((totals**2 - sizes) @ shares / (sizes**2 @ shares + 1e-9))))
            guess[own.start + cells.index((row, row))] = math.sqrt(variance)
            if predictor == MEAN and column is None:  # effects raise a rate, and draw a chance towards a half
                if problem.family.link == "log":
                    guess[layout.fixed[MEAN]] -= constant_predictor(problem.fixed[MEAN], variance / 2)
                else:
                    guess[layout.fixed[MEAN]] *= logit_attenuation(variance)
    return np.where(layout.may_vanish, np.maximum(np.abs(guess), 0.25), guess)


def sample_of_groups(problem: Problem) -> Problem | None:
    """A twelfth or so of a large quadrature problem's groups, whose estimates leave few steps to take on all."""
    if len(problem.outcome) < 5 * _SAMPLED_ROWS:
        return None
    sizes = np.diff(starts_of_runs(problem.quadrature_terms[-1].levels))
    stride = min(len(problem.outcome) // _SAMPLED_ROWS, len(sizes) // _SAMPLED_GROUPS, 30)
    if stride < 5:
        return None
    stride = math.ceil(stride / 2) | 1 if stride > 14 else stride | 1  # odd, as arms often alternate
    sample = problem.take(np.flatnonzero(np.repeat(np.arange(len(sizes)) % stride == 0, sizes)))
    if problem.thresholds:
        weights, counts = problem.thresholds
        sample = replace(sample, thresholds=(weights, counts * len(sample.outcome) / len(problem.outcome)))
    return sample if len(sample.outcome) and np.ptp(sample.outcome) else None


def _by_joint_mode(likelihood: Laplace | LinearMixed, guess: Floats) -> tuple[Point, Floats]:
    """From the joint mode of the coefficients and the effects, with each variance rescaled to suit it."""
    problem, layout, implicit = likelihood.problem, likelihood.layout, likelihood.implicit
    size, information = layout.n_location, np.eye(layout.n_location) * len(problem.outcome) / 10
    if isinstance(likelihood, Laplace):
        likelihood.parameters[:] = guess
        likelihood.place(guess[implicit:])
        likelihood.ridge = _RIDGE
        if size > _MANY_COLUMNS and problem.terms:
            likelihood.find_mode(0, 4 * _LOOSE)  # a joint step costs the square of the columns, and this spares some
        if likelihood.find_mode(size, math.inf if problem.thresholds else _LOOSE):
            information = likelihood.fixed_information(size)
            guess[:size] = (
                guess[:size] if problem.thresholds else likelihood.beta + likelihood.step[len(likelihood.u) :]
            )
        else:
            likelihood.forget()
        likelihood.ridge, likelihood.parameters[:] = 0.0, guess
    point = likelihood(guess[implicit:], _LOOSE)
    learnt = _learnt(likelihood, point)
    for _ in range(_RESCALINGS):
        if (rescaled := _rescaled(likelihood, point, learnt)) is None:
            break
        point, learnt = rescaled, _learnt(likelihood, rescaled)
    inverse = np.diag([0.0] * size + [1 / value for value in _variance_information(likelihood, point, learnt)])
    if implicit < size:
        inverse[:size, :size] = Spectrum.of(information).positive_inverse()
    return point, inverse[implicit:, implicit:]


def _learnt(likelihood: Laplace | LinearMixed, point: Point) -> list[tuple[float, float, float]]:
    """For each effect of each term, the sum of the shares of their prior variance that the data take from its levels,
    the sum of their squares, and |u|².
    """
    if isinstance(likelihood, Laplace):
        shares = np.maximum(1.0 - likelihood.inverse[likelihood.structure.diagonal], 0.0)
        pieces = ((shares[own], likelihood.u[own]) for own in likelihood.structure.effects_in_order)
        return [(float(np.add.reduce(share)), float(share @ share), float(u @ u)) for share, u in pieces]
    # Stretching a column of a root gains |u|² and loses the shares, which are taken to be even.
    layout, levels = likelihood.layout, [term.n_levels for term in likelihood.problem.terms for _ in term.columns]
    squares = likelihood.model.effect_squares() if math.isfinite(point.value) else [0.0] * len(levels)
    totals, gains = squares.copy(), (point.x * point.gradient)[layout.n_fixed - likelihood.implicit :].tolist()
    for (_, column), gain in zip(layout.effect_cells, gains, strict=False):
        totals[column] -= gain
    return [(max(total, 0.0), total**2 / count, own) for total, count, own in zip(totals, levels, squares, strict=True)]


def _rescaled(
    likelihood: Laplace | LinearMixed, point: Point, learnt: list[tuple[float, float, float]]
) -> Point | None:
    """A higher point by the fixed-point step σ² ← Σb² / Σ shares, which is good from afar, where Newton's is not."""
    if not math.isfinite(point.value):
        return None
    factors = [min(max(math.sqrt(squares / (total + 1e-3)), 0.4), 20.0) for total, _, squares in learnt]
    gain = sum(each[0] * math.log(factor) ** 2 for each, factor in zip(learnt, factors, strict=True))
    x, cells = point.x.copy(), likelihood.layout.effect_cells
    first = likelihood.layout.n_fixed - likelihood.implicit
    if isinstance(likelihood, LinearMixed) and not likelihood.layout.correlations:
        left = max(1.0, likelihood.n_rows - likelihood.integrated - sum(each[0] for each in learnt))
        shrink = math.log(max((likelihood.squares - sum(each[2] for each in learnt)) / left, 1e-6))
        x[-1], gain = x[-1] + shrink, gain + 4 * left * shrink**2 + 20 * gain
    if gain < _WORTH_RESCALING:
        return None
    x[first : first + len(cells)] *= [factors[c] for _, c in cells]
    if isinstance(likelihood, Laplace):
        for own, factor in zip(likelihood.structure.effects_in_order, factors, strict=True):
            likelihood.u[own] /= factor
    moved = likelihood(x, _LOOSE)
    return moved if moved.value > point.value else None


def _variance_information(
    likelihood: Laplace | LinearMixed, point: Point, learnt: list[tuple[float, float, float]]
) -> list[float]:
    """A diagonal for all but the predictors' coefficients, as if the design were balanced and Gaussian."""
    problem, layout, cells = likelihood.problem, likelihood.layout, likelihood.layout.effect_cells
    entries = point.x[layout.n_fixed - likelihood.implicit :].tolist()
    sds = {k: entry for (k, c), entry in zip(cells, entries, strict=False) if k == c}
    roots = [1.0 + (1 + (k == c)) * math.sqrt(learnt[k][1] * learnt[c][1]) / max(sds[k] ** 2, 1e-4) for k, c in cells]
    correlations = [
        1.0 + learnt[cells[layout.roots[term].start - layout.n_fixed][0]][1] / 4 for term in layout.correlations
    ]
    n_rows = len(problem.outcome) if problem.weights is None else float(problem.weights.sum())
    by_log = 1.0 + 0.5 * max(0.0, n_rows - sum(each[0] for each in learnt))
    shapes = [
        1.0 + 0.8 * n_rows * np.count_nonzero(problem.outcome) / len(problem.outcome) if parameter.vanishes else by_log
        for parameter in layout.shapes.values()
    ]
    return [by_log / 2] * (layout.n_fixed - layout.n_location) + roots + correlations + shapes
