"""Measures of accuracy. Each is a function of sums within herds, which makes resampling herds a matrix product."""

import numpy as np
from scipy.special import expit, logit

from herdstat.runtime.arrays import Bools, Floats, Ints

SPECIFICITIES = (0.95, 0.90)
MEASURES = (
    "auc",
    "brier",
    "brier_change",
    "calibration_slope",
    "mean_risk",
    "calibration_in_the_large",
    "sensitivity",
    "specificity",
    "sensitivity_95",
    "specificity_95",
    "sensitivity_90",
    "specificity_90",
)
_LEAST_RISK = 1e-12
_MOST_WEIGHTS = 4_000_000


def roc(risk: Floats, outcome: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct risks, rising, and the sensitivity and specificity when cows above each are called positive."""
    values, places = np.unique(risk, return_inverse=True)
    cases, others = (np.bincount(places, weights).cumsum() for weights in (outcome, 1 - outcome))
    return values, 1 - cases / cases[-1], others / others[-1]


def find_cutoffs(risk: Floats, outcome: Floats) -> list[float]:
    """Youden's, then one for each of SPECIFICITIES. They lie midway between two risks."""
    values, sensitivity, specificity = roc(risk, outcome)
    between = (values + np.append(values[1:], 1.0)) / 2
    places = [np.argmax(sensitivity + specificity), *np.searchsorted(specificity, np.subtract(SPECIFICITIES, 1e-12))]
    return between[places].tolist()


class Accuracy:
    """Of one method's risks. `flags` is (3, cows), by each cut-off; `baseline` are the risks without opinions."""

    def __init__(self, herd: Ints, outcome: Floats, risk: Floats, flags: Bools, baseline: Floats) -> None:
        well, log_odds = 1 - outcome, logit(np.clip(risk, _LEAST_RISK, 1 - _LEAST_RISK))
        log_odds -= log_odds.mean()
        intercept, self._slope = _recalibrate(log_odds, outcome)
        fitted = expit(intercept + self._slope * log_odds)
        residual, spread = outcome - fitted, fitted * (1 - fitted)
        _, places = np.unique(risk, return_inverse=True)
        cases, others = (np.bincount(places, weights) for weights in (outcome, well))
        # The share of the other kind that each cow is on the right side of; ties count half.
        outranks = ((others.cumsum() - others / 2) / others.sum())[places]
        outranked = (1 - (cases.cumsum() - cases / 2) / cases.sum())[places]
        self._auc = outcome @ outranks / outcome.sum()
        columns = [
            outcome,
            well,
            outcome * outranks,
            well * outranked,
            (risk - outcome) ** 2,
            (baseline - outcome) ** 2,
        ]
        columns += [risk, residual, residual * log_odds, spread, spread * log_odds, spread * log_odds**2]
        columns += [right for flagged in flags for right in (outcome * flagged, well * ~flagged)]
        self.sums = np.array([np.bincount(herd, column) for column in columns])[:, np.bincount(herd) > 0]
        """(sums, herds)"""

    def measures(self, totals: Floats) -> Floats:
        """From totals of `sums` to MEASURES, both on the first axis.

        Away from the data's own totals, the AUC is right to first order and the slope takes one Newton step.
        """
        cases, others, outranks, outranked, squares, base, risk, score, tilt, w0, w1, w2, *right = totals
        cows = cases + others
        with np.errstate(divide="ignore", invalid="ignore"):
            auc = np.clip(outranks / cases + outranked / others - self._auc, 0, 1)
            slope = self._slope + (w0 * tilt - w1 * score) / (w0 * w2 - w1**2)
            shares = [count / size for count, size in zip(right, (cases, others) * 3, strict=True)]
            return np.array(
                [auc, squares / cows, squares / base - 1, slope, risk / cows, (risk - cases) / cows, *shares]
            )


def resampled_limits(methods: list[Accuracy], resamples: int, random: np.random.Generator) -> Floats:
    """(methods, MEASURES, 2): 95% percentile limits. Every method gets the same resamples of herds."""
    sums = np.array([method.sums for method in methods])
    n_herds, totals = sums.shape[2], []
    step = max(1, _MOST_WEIGHTS // n_herds)
    for first in range(0, resamples, step):
        picks = random.integers(0, n_herds, (min(step, resamples - first), n_herds))
        totals.append(sums @ np.array([np.bincount(row, minlength=n_herds) for row in picks], float).T)
    limits = np.full((len(methods), len(MEASURES), 2), np.nan)
    for method, total, found in zip(methods, np.concatenate(totals, axis=2), limits, strict=True):
        for place, values in enumerate(method.measures(total)):
            if np.isfinite(values).any():
                found[place] = np.quantile(values[np.isfinite(values)], [0.025, 0.975])
    return limits


def _recalibrate(log_odds: Floats, outcome: Floats) -> tuple[float, float]:
    """The intercept and slope of a logistic regression; NaN where the risks are equal or sort the cows perfectly."""
    sick, well = log_odds[outcome == 1], log_odds[outcome == 0]
    if sick.min() >= well.max() or sick.max() <= well.min():
        return np.nan, np.nan
    design, line = np.array([np.ones(len(outcome)), log_odds]), np.array([logit(outcome.mean()), 0.0])
    for _ in range(100):
        fitted = expit(line @ design)
        step = np.linalg.lstsq(design * (fitted * (1 - fitted)) @ design.T, design @ (outcome - fitted))[0]
        change = np.sqrt(np.mean((step @ design) ** 2))
        line += step / max(1.0, change / 2)
        if change < 1e-7:
            return float(line[0]), float(line[1])
    return np.nan, np.nan
