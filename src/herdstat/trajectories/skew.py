"""One skewed group, as of egg counts, which a mixture would cut into its bulk and its tail."""

import numpy as np

from herdstat.trajectories.mixture import Mixture, one_cluster
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.search import SEARCH_HERDS

# How far beyond the most extreme value the logarithm's zero lies, as a share of the way back to the median.
_MARGINS = (0.02, 0.06, 0.2, 0.6, 2.0, 6.0)


def unskewed(herds: Herds, best: Mixture, random: np.random.Generator) -> Herds | None:
    """The herds on the logarithmic scale on which one cluster fits best, if that has a lower BIC than `best`."""
    few = herds.at_most(SEARCH_HERDS, random)
    values = np.where(few.missing, np.nan, few.sample.values.T)
    values -= np.nanmedian(values)
    values *= np.copysign(1.0, np.nanmean(values**3))  # a long lower tail, as of prevalences near 100%, is mirrored
    room = -np.nanmin(values) or np.nanmean(values)
    # BIC for all herds, going by the sample, with the logarithm's zero as one more parameter.
    weight, penalty = 2 * len(herds) / len(few), np.log(len(herds))
    lowest, found = penalty * best.n_parameters - weight * best.place(few)[1], None
    for margin in _MARGINS:
        logs = np.log(values - np.nanmin(values) + margin * room)
        scale = np.nanstd(logs)
        candidate = few.with_values((logs - np.nanmean(logs)) / scale)
        single = one_cluster(candidate)
        loglik = single.loglik - np.nansum(logs + np.log(scale))
        if (bic := penalty * (single.n_parameters + 1) - weight * loglik) < lowest:
            lowest, found = bic, candidate
    return found
