"""What opinions say about herd effects.

An expert sees z = trust × score + √(1 − trust²) × noise, where the herd's score and the noise are standard normal, and
reports the slice in which z lies.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from herdstat.risk.scoring.grid import CELLS, MIDDLES, WIDTH
from herdstat.runtime.arrays import Floats, Ints

# A hard slice's edge is blurred by half a cell, so that it need not fall between two of them.
_LEAST_NOISE = WIDTH / 2


@dataclass(frozen=True)
class Ratings:
    """One item for each opinion that counts."""

    herd: Ints
    lower: Floats
    upper: Floats
    trust: Floats

    def patterns(self, n_herds: int) -> tuple[Ints, Floats]:
        """Each herd's pattern, and (patterns, cells) their log-likelihoods at the scores MIDDLES. Pattern 0 is none."""
        slices = pd.DataFrame({"lower": self.lower, "upper": self.upper, "trust": self.trust})
        kinds = slices.groupby(list(slices)).ngroup().to_numpy()
        _, examples = np.unique(kinds, return_index=True)
        logs = log_chance(MIDDLES, *slices.to_numpy()[examples].T[:, :, None])
        turns = pd.Series(self.herd).groupby(self.herd).cumcount().to_numpy()
        held = np.zeros((n_herds + 1, turns.max() + 1), int)
        held[self.herd, turns] = kinds + 1
        distinct, pattern = np.unique(np.sort(held, axis=1), axis=0, return_inverse=True)
        logs, total = np.vstack([np.zeros(CELLS), logs]), np.zeros((len(distinct), CELLS))
        for column in distinct.T:
            total += logs[column]
        return pattern.ravel()[:n_herds], total


def log_chance(score: Floats, lower: Floats, upper: Floats, trust: Floats | float) -> Floats:
    """Of a report between `lower` and `upper`, for a herd with this score. The arguments broadcast."""
    noise = np.maximum(np.sqrt(1 - np.square(trust)), _LEAST_NOISE)
    low, high = (lower - trust * score) / noise, (upper - trust * score) / noise
    # Far above the mean both probabilities round to 1, so work in the lower tail.
    low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
    larger = log_ndtr(high)
    return larger + np.log1p(-np.exp(log_ndtr(low) - larger))
