"""The array types that pass between modules, and two small tools for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def evenly_spaced(count: int, most: int) -> Ints:
    """Up to `most` of `count` positions, from the first to the last."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)


def bisect(rising: Callable[[Floats], Floats], low: Floats, high: Floats, steps: int = 28) -> Floats:
    """Where each of many functions crosses zero. scipy.optimize would take longer to import than this takes to run."""
    for _ in range(steps):
        middle = (low + high) / 2
        is_past = rising(middle) > 0
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return (low + high) / 2
