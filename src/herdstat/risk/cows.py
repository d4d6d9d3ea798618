"""Animals as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from herdstat.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Cows:
    design: Floats
    """(cows, terms)"""
    offset: Floats
    herd: Ints
    """Each cow's place in `labels`; −1 where her herd is not named."""
    labels: Sequence[str]
    """A subset keeps them all, so that a herd's number means the same in every subset."""
    outcome: Floats
    """1 or 0; NaN for cows that are only to be scored."""

    def __len__(self) -> int:
        return len(self.herd)

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.herd, minlength=len(self.labels))

    def totals(self, values: Floats | Bools) -> Floats:
        """For each herd, the sum over its cows."""
        return np.bincount(self.herd, values, len(self.labels)).astype(float)

    def take(self, rows: Bools | Ints) -> "Cows":
        return replace(
            self, design=self.design[rows], offset=self.offset[rows], herd=self.herd[rows], outcome=self.outcome[rows]
        )

    def in_herds(self, wanted: Bools) -> "Cows":
        return self.take(wanted[self.herd])

    def by_herd(self) -> tuple["Cows", Ints]:
        """The cows in the order of their herds, and where each herd starts, with the end last."""
        return self.take(np.argsort(self.herd, kind="stable")), np.append(0, self.sizes.cumsum())
