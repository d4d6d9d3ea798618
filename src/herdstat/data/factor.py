"""Labels as codes into their levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.runtime.arrays import Bools, Ints


@dataclass(frozen=True)
class Factor:
    codes: Ints
    """−1 where missing."""
    levels: Sequence[str]

    def texts(self) -> np.ndarray:
        """Each row's label, or None."""
        return np.array([*self.levels, None], object)[self.codes]

    def places_in(self, labels: Sequence[str]) -> Ints:
        """Each row's position among distinct `labels`; −1 where it has no label or another."""
        found = pd.Index(labels, dtype=object).get_indexer(pd.Index(self.levels, dtype=object))
        return np.append(found, -1)[self.codes]

    def take(self, keep: Bools | Ints | slice) -> "Factor":
        """These rows, none of them missing, without the levels that they lack."""
        codes = self.codes[keep]
        present = np.bincount(codes, minlength=len(self.levels)) > 0
        if present.all():
            return Factor(codes, self.levels)
        return Factor((present.cumsum() - 1)[codes], [self.levels[index] for index in present.nonzero()[0].tolist()])
