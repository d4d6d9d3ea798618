"""How far an outcome lies from a fitted model, measured the same way for real and simulated outcomes."""

import numpy as np

from herdstat.arrays import Bools, Floats
from herdstat.engine.conditional import at_mode, places_of
from herdstat.engine.problem import Problem, Term
from herdstat.families.densities import BINOMIAL, Density
from herdstat.families.distributions import expit
from herdstat.model.simulation import Simulator

OUTLYING = 0.001
"""A row is an outlier if so extreme a value has less than this chance."""

DISPERSION, ZERO_SCORE, SURPRISE, OUTLIERS = range(4)


def predictors_given(model: Simulator, outcome: Floats) -> Floats:
    """The linear predictors with the group effects that suit `outcome` best, at the fitted parameters."""
    predictors, family = model.fixed.copy(), model.family
    if family.zeros == "hurdle":
        _add_effects(model, family.density, outcome, (0,), outcome > 0, predictors)
        _add_effects(model, BINOMIAL, 1.0 * (outcome == 0), (1,), slice(None), predictors)
    else:
        _add_effects(model, family.density, outcome, tuple(range(len(predictors))), slice(None), predictors)
    return predictors


def _add_effects(
    model: Simulator, density: Density, outcome: Floats, parts: tuple[int, ...], rows: Bools | slice, predictors: Floats
) -> None:
    chosen = [term for term in model.terms if term[0] in parts]
    if not chosen or not (n_rows := len(outcome[rows])):
        return
    terms = tuple(
        Term(parts.index(part), str(number), levels[rows], n_levels, tuple(loading[:, rows]))
        for number, (part, levels, n_levels, loading) in enumerate(chosen)
    )
    offsets = tuple(model.fixed[part][rows] for part in parts)
    trials = None if isinstance(model.trials, float) else model.trials
    problem = Problem(density, outcome[rows], (np.empty((0, n_rows)),) * len(parts), offsets, terms, trials)
    # The loadings already hold the covariance roots, so the engine's are identities.
    parameters = [
        density.parameter(model.dispersion) if kind == "dispersion" else float(row == column)
        for kind, _, row, column in problem.parameter_names
    ]
    likelihood = at_mode(problem, np.array(parameters))
    for (part, levels, _, loading), places in zip(chosen, places_of(likelihood), strict=True):
        predictors[part] += np.einsum("ki,ik->i", loading, likelihood.space.u[places][levels])


def discrepancies(model: Simulator, outcome: Floats, predictors: Floats) -> Floats:
    """The mean squared Pearson residual, the excess of zeros in SDs, and the outliers' weight and number."""
    distribution, dispersion, trials = model.family.distribution, model.dispersion, model.trials
    through = expit(-predictors[1]) if model.family.zeros else np.ones(len(outcome))
    mean = distribution.mean(predictors[0], dispersion, trials)
    variance = through * (distribution.variance(predictors[0], dispersion, trials) + (1 - through) * mean**2)
    pearson = (outcome - through * mean) / np.sqrt(np.maximum(variance, 1e-12))
    zero = 1 - through + through * distribution.zero(predictors[0], dispersion, trials)
    excess = (np.count_nonzero(outcome == 0) - zero.sum()) / np.sqrt(max(float(zero @ (1 - zero)), 1e-12))

    # Tail probabilities are slow, and only rows this far out can have a small one.
    far = np.flatnonzero(np.abs(pearson) > 2.0)
    values, high = outcome[far], pearson[far] > 0
    edge = values if model.family.name == "gaussian" else np.where(high, values - 1, values)
    trials = trials if isinstance(trials, float) else trials[far]
    beyond = through[far] * distribution.above(edge, predictors[0][far], dispersion, trials)
    surprise = np.log(OUTLYING / np.maximum(2 * np.where(high, beyond, 1 - beyond), 1e-300))
    return np.array([pearson @ pearson / len(outcome), excess, surprise[surprise > 0].sum(), (surprise > 0).sum()])
