"""Measures of accuracy. Each is a function of sums within herds, which makes resampling herds a matrix product."""

import math

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from herdstat.risk.animals import Animals
from herdstat.risk.estimation import logistic_regression
from herdstat.runtime.arrays import Bools, Floats

SPECIFICITIES = (0.95, 0.90)
MEASURES = {
    "auc": (0, 1),
    "brier": (0, 1),
    "brier_change": (-1, math.inf),
    "calibration_slope": (-math.inf, math.inf),
    "mean_risk": (0, 1),
    "calibration_in_the_large": (-1, 1),
    **{f"{name}{target}": (0, 1) for target in ("", "_95", "_90") for name in ("sensitivity", "specificity")},
}
"""Each with its range."""

_LEAST_RISK = 1e-12
_MOST_WEIGHTS = 4_000_000
_PER_NOISE, _MOST_ADDED = 2.0, 3.0  # set by simulating weak and useless predictors in 10 and 30 herds


def rounded_log_odds(risk: Floats) -> Floats:
    """Equal risks stay equal, whatever the order in which their sums were taken."""
    return logit(np.clip(risk, _LEAST_RISK, 1 - _LEAST_RISK)).round(9)


def roc(score: Floats, cases: Floats, others: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct scores, rising, and the sensitivity and specificity when animals above each are called positive."""
    values, places = np.unique(score, return_inverse=True)
    cases, others = (np.bincount(places, weights).cumsum() for weights in (cases, others))
    return values, 1 - cases / cases[-1], others / others[-1]


def find_cutoffs(risk: Floats, cases: Floats, others: Floats) -> tuple[float, float, float]:
    """Youden's, then one for each of SPECIFICITIES. They lie midway between two risks."""
    values, sensitivity, specificity = roc(rounded_log_odds(risk), cases, others)
    between = (expit(values) + np.append(expit(values[1:]), 1.0)) / 2
    places = [np.argmax(sensitivity + specificity), *np.searchsorted(specificity, np.subtract(SPECIFICITIES, 1e-12))]
    youden, stricter, looser = between[places].tolist()
    return youden, stricter, looser


def shares_below(score: Floats, reference: Floats, weights: Floats) -> Floats:
    """For each score, the share of the weighted `reference` that lies below it. Ties count half."""
    values, places = np.unique(reference, return_inverse=True)
    below = np.append(0.0, np.bincount(places, weights).cumsum()) / weights.sum()
    return (below[np.searchsorted(values, score, "left")] + below[np.searchsorted(values, score, "right")]) / 2


class HerdSums:
    """Of one method's predictions.

    The AUC is that of `rank`, and the slope is on `log_odds`. `flags` is (3, rows), by each cut-off, and `baseline`
    holds the risks without opinions.
    """

    def __init__(
        self, animals: Animals, risk: Floats, rank: Floats, log_odds: Floats, flags: Bools, baseline: Floats
    ) -> None:
        cases, trials = animals.cases, animals.trials
        others, log_odds = trials - cases, log_odds - log_odds.mean()
        intercept, self._slope = _calibration_line(log_odds, cases, trials)
        fitted = expit(intercept + self._slope * log_odds)
        residual, spread = cases - trials * fitted, trials * fitted * (1 - fitted)
        _, places = np.unique(rank, return_inverse=True)
        sick, well = (np.bincount(places, weights) for weights in (cases, others))
        # The share of the other kind that each animal is on the right side of; ties count half.
        outranks = ((well.cumsum() - well / 2) / well.sum())[places]
        outranked = (1 - (sick.cumsum() - sick / 2) / sick.sum())[places]
        self._auc = cases @ outranks / cases.sum()
        columns = [cases, others, cases * outranks, others * outranked]
        columns += [cases * (1 - each) ** 2 + others * each**2 for each in (risk, baseline)]
        columns += [trials * risk, residual, residual * log_odds, spread, spread * log_odds, spread * log_odds**2]
        columns += [right for flagged in flags for right in (cases * flagged, others * ~flagged)]
        self.sums = np.array([animals.totals(column) for column in columns])[:, animals.sizes > 0]
        """(sums, herds)"""

    def measures(self, totals: Floats) -> Floats:
        """From totals of `sums` to MEASURES, both on the first axis.

        Away from the data's own totals, the AUC is right to first order and the slope takes one Newton step.
        """
        cases, others, outranks, outranked, squares, base, risk, score, tilt, w0, w1, w2, *right = totals
        size = cases + others
        with np.errstate(divide="ignore", invalid="ignore"):
            auc = np.clip(outranks / cases + outranked / others - self._auc, 0, 1)
            slope = self._slope + (w0 * tilt - w1 * score) / (w0 * w2 - w1**2)
            shares = [count / kind for count, kind in zip(right, (cases, others) * 3, strict=True)]
            return np.array(
                [auc, squares / size, squares / base - 1, slope, risk / size, (risk - cases) / size, *shares]
            )


def resampled_limits(methods: list[HerdSums], noise: Floats, resamples: int, random: np.random.Generator) -> Floats:
    """(methods, MEASURES, 2): 95% limits, from the same resamples of herds for every method.

    Percentile limits are stretched as a t interval on the herds would be. `noise` is, for each method, the share of
    its predictions' variance that the luck of the training herds makes. Folds that train on each other share that luck,
    which resampling cannot see, and which adds to the variance of the AUC and the slope.
    """
    sums = np.array([method.sums for method in methods])
    n_herds, totals = sums.shape[2], []
    step, limits = max(1, _MOST_WEIGHTS // n_herds), np.full((len(methods), len(MEASURES), 2), np.nan)
    if n_herds < 2:
        return limits
    for first in range(0, resamples, step):
        picks = random.integers(0, n_herds, (min(step, resamples - first), n_herds))
        totals.append(sums @ np.array([np.bincount(row, minlength=n_herds) for row in picks], float).T)
    # Herds of uneven sizes count for fewer.
    sizes = sums[0, 0] + sums[0, 1]
    worth = max(sizes.sum() ** 2 / (sizes @ sizes), 2.0)
    stretch = math.sqrt(worth / (worth - 1)) * stdtrit(worth - 1, 0.975) / ndtri(0.975)
    for method, share, total, found in zip(methods, noise, np.concatenate(totals, axis=2), limits, strict=True):
        estimates, added = method.measures(method.sums.sum(axis=1)), min(_PER_NOISE * share, _MOST_ADDED)
        for place, ((name, bounds), values) in enumerate(zip(MEASURES.items(), method.measures(total), strict=True)):
            if np.isfinite(values).any():
                away = np.quantile(values[np.isfinite(values)], [0.025, 0.975]) - estimates[place]
                wider = stretch * math.sqrt(1 + added if name in ("auc", "calibration_slope") else 1)
                found[place] = np.clip(estimates[place] + wider * away, *bounds)
    return limits


def _calibration_line(log_odds: Floats, cases: Floats, trials: Floats) -> tuple[float, float]:
    """Its intercept and slope; NaN where the predictions are all equal or sort the animals perfectly."""
    sick, well, spread = log_odds[cases > 0], log_odds[cases < trials], log_odds.std()
    if sick.min() >= well.max() or sick.max() <= well.min() or spread < 1e-7:
        return math.nan, math.nan
    found = logistic_regression(np.array([np.ones(len(cases)), log_odds / spread]), np.zeros(len(cases)), cases, trials)
    intercept, slope = found.parameters if found.converged else (math.nan, math.nan)
    return intercept, slope / spread
