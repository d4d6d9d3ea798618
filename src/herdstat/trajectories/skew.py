"""One skewed group, as of egg counts, which a mixture would cut into its bulk and its tail."""

from itertools import product

import numpy as np

from herdstat.trajectories.mixture import Mixture, one_cluster
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.search import SEARCH_HERDS

# How far beyond the most extreme value the scale's zero lies, as a share of the way back to the median.
_MARGINS = (0.02, 0.06, 0.2, 0.6, 2.0, 6.0)
_POWERS = (0.0, 0.25, 0.5)


def unskewed(herds: Herds, best: Mixture, random: np.random.Generator) -> Herds | None:
    """The herds on the Box–Cox scale on which one cluster fits best, if that has a lower BIC than `best`."""
    few = herds.at_most(SEARCH_HERDS, random)
    values = np.where(few.missing, np.nan, few.sample.values.T)
    values -= np.nanmedian(values)
    values *= np.copysign(1.0, np.nanmean(values**3))  # a long lower tail, as of prevalences near 100%, is mirrored
    room = -np.nanmin(values) or np.nanmean(values)
    # BIC for all herds, going by the sample, with the scale's zero and power as two more parameters.
    weight, penalty = 2 * len(herds) / len(few), np.log(len(herds))
    lowest, found = penalty * best.n_parameters - weight * best.place(few)[1], None
    for margin, power in product(_MARGINS, _POWERS):
        logs = np.log(values - np.nanmin(values) + margin * room)
        bent = np.expm1(power * logs) / power if power else logs
        scale = np.nanstd(bent)
        candidate = few.with_values((bent - np.nanmean(bent)) / scale)
        single = one_cluster(candidate)
        loglik = single.loglik - np.nansum((1 - power) * logs + np.log(scale))
        if (bic := penalty * (single.n_parameters + 2) - weight * loglik) < lowest:
            lowest, found = bic, candidate
    return found
