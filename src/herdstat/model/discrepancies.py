"""How far an outcome lies from a fitted model, measured the same way for real and simulated outcomes."""

import numpy as np

from herdstat.families.distributions import expit
from herdstat.model.simulation import Simulator
from herdstat.runtime.arrays import Floats

OUTLYING = 0.001
"""A row is an outlier if so extreme a value has less than this chance."""

DISPERSION, ZERO_SCORE, SURPRISE, OUTLIERS = range(4)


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
