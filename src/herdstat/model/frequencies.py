"""How often each count was seen, and how often a fitted model expects it."""

import numpy as np
import pandas as pd

from herdstat.families.distributions import expit
from herdstat.model.core import Core
from herdstat.model.rows import fitted_rows
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats

_MOST_BINS = 24
_EXACT_UP_TO = 5000  # rows; beyond that, rows with nearly the same predictor are taken together


def frequency_table(core: Core, sample: Sample) -> pd.DataFrame:
    """Bins `from` and `to` a value, on the user's scale where the multiplier is one number; the last is open."""
    outcome, rows, family = sample.outcome.values, fitted_rows(sample), core.family
    predictors = rows.predictors(core)[0]
    centre, trials = predictors[0], rows.trials
    weights = expit(-predictors[1]) if family.zeros else np.ones(len(rows))
    if len(rows) > _EXACT_UP_TO and isinstance(trials, float):
        step = 1e-3 * (core.estimates.dispersion**0.5 if family.name == "gaussian" else 1.0)
        groups, distinct = pd.factorize(np.rint(centre / step))
        centre, weights = distinct * step, np.bincount(groups, weights).astype(float)
    tops = _bin_tops(outcome, family.name == "gaussian")
    beyond = [weights @ family.distribution.above(top, centre, core.estimates.dispersion, trials) for top in tops]
    expected = -np.diff([len(rows), *beyond, 0.0])
    observed = np.bincount(np.searchsorted(tops, outcome), minlength=len(expected))
    bottoms = np.append(-np.inf, tops) if family.name == "gaussian" else np.append(0.0, tops + 1)
    unit = rows.multiplier if isinstance(rows.multiplier, float) else 1.0
    return pd.DataFrame(
        {"from": bottoms * unit, "to": np.append(tops, np.inf) * unit, "observed": observed, "expected": expected}
    )


def _bin_tops(outcome: Floats, continuous: bool) -> Floats:
    """One count to a bin near zero, and wider bins where counts are large."""
    low, high = np.quantile(outcome, [0.005, 0.995])
    if continuous:
        return np.linspace(low, high, _MOST_BINS // 2)
    if high < _MOST_BINS:
        return np.arange(max(1.0, np.ceil(high)))
    spaced = np.floor(np.geomspace(max(low, 1.0) + 3, high + 3, _MOST_BINS) - 3 + 1e-9)
    return np.unique(np.append(0.0, spaced[:-1]))
