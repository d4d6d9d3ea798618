"""Pairs of measurements as Bland and Altman show them, with the limits of agreement that the model gives."""

import numpy as np
import pandas as pd

from herdstat.agreement.moments import Source, Truth
from herdstat.agreement.pairing import Pairing, differs
from herdstat.data import Factor
from herdstat.formula.grouping import group_by
from herdstat.model.outcome import multipliers
from herdstat.model.sample import Sample
from herdstat.model.simulation import Simulator
from herdstat.runtime.arrays import Floats
from herdstat.runtime.seeds import generator

_PAIRS, _CLASSES = 100_000, 14


def observed_pairs(sample: Sample, pairing: Pairing) -> pd.DataFrame:
    """The `first` and `second` measurement of each unit that has two, in the order of the levels that differ."""
    variables = sample.variables
    shared = [grouping for grouping in sample.groupings.values() if not differs(grouping, pairing.differ, variables)]
    units = group_by(
        list(dict.fromkeys(column for grouping in shared for column in grouping.columns)), variables.groups
    ).codes
    levels = [column.codes for name in pairing.differ if isinstance(column := variables.column(name), Factor)]
    order = np.lexsort((*levels, units))
    repeats = np.diff(units[order]) == 0
    if levels:  # a second measurement by the same sampler is no pair
        order = order[np.append(True, ~repeats | np.any([np.diff(codes[order]) != 0 for codes in levels], axis=0))]
        repeats = np.diff(units[order]) == 0
    firsts = (repeats & np.append(True, ~repeats[:-1])).nonzero()[0]
    values = sample.outcome.values * multipliers(sample.specification, variables)
    return pd.DataFrame({"first": values[order[firsts]], "second": values[order[firsts + 1]]})


def limits_of_agreement(
    truth: Truth, pairing: Pairing, unit: float, observed: Floats, level: float, seed: int
) -> pd.DataFrame:
    """By the `mean` of a pair: the mean `difference`, second less first, and the limits that hold `level` of the
    differences.

    They come from pairs simulated under the model, so they widen with the count just where it says so.
    """
    random = generator(seed, 1986)
    shared, apart = truth.spreads(pairing.differ)
    size = len(truth.raters[0].centres)

    def effects(spread: tuple) -> Floats:
        return Source((), frozenset(), spread, tuple(range(size))).root @ random.standard_normal((size, _PAIRS))

    common, raters = effects(tuple(shared)), (truth.raters[0], truth.raters[min(1, len(truth.raters) - 1)])
    first, second = (
        unit
        * Simulator(truth.family, shape, common + effects(tuple(apart)) + np.array(centres)[:, None], []).draw(random)
        for centres, shape in raters
    )
    if raters[0] is raters[1]:  # either could have come first, so the mean difference is exactly zero
        first, second = np.append(first, second), np.append(second, first)
    pairs = pd.DataFrame({"mean": (first + second) / 2, "difference": second - first})
    low, high = (observed.min(), observed.max()) if len(observed) else pairs["mean"].quantile([0.01, 0.99])
    pairs = pairs[pairs["mean"].between(low, high)]
    # Evenly on the square-root scale, so that neither the many small counts nor the few large ones go without.
    classes = pairs.groupby(np.floor(_CLASSES * np.sqrt((pairs["mean"] - low) / (1.0001 * (high - low) or 1.0))))
    table = classes.mean().assign(
        **{
            name: classes["difference"].quantile(share)
            for name, share in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2))
        }
    )
    return table[classes.size() >= 200].reset_index(drop=True)
