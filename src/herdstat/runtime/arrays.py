"""The array types that pass between modules, and thinning them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def evenly_spaced(count: int, most: int) -> Ints:
    """Up to `most` of `count` positions, from the first to the last."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)
