"""What trials and surveys share: the numbers of herds and animals that are tried."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from herdstat.runtime.arrays import Ints


class Size(NamedTuple):
    herds: int
    animals: int
    """In each herd, on average."""

    def of_herds(self, cv: float, least: int = 1, in_pairs: bool = False) -> Ints:
        """Evenly spaced quantiles of a gamma distribution, which add up to the total. Pairs give two arms alike."""
        count = (self.herds + 1) // 2 if in_pairs else self.herds
        shares = gammaincinv(cv**-2, (np.arange(count) + 0.5) / count) if cv > 1e-3 else np.ones(count)
        shares = np.maximum(shares / shares.mean() * self.animals - least, 0) + 1e-9
        totals = np.rint(np.cumsum(shares / shares.mean() * (self.animals - least)))
        sizes = least + np.diff(totals, prepend=0).astype(int)
        return sizes.repeat(2)[: self.herds] if in_pairs else sizes
