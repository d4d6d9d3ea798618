"""The array types that pass between modules, and a few small tools for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

BLOCK = 16_384
"""Rows that stay in the processor's cache, where a copy of all would be slow to come by."""
_FEW_COLUMNS = 8


def weighted_product(left: Floats, weights: Floats | None, right: Floats) -> Floats:
    """left · diag(weights) · rightᵀ. For a few long columns, BLAS is quicker at one of them at a time."""
    if weights is not None and len(weights) and not weights.strides[0]:  # all alike
        return weights[0] * weighted_product(left, None, right)
    if left.shape[1] <= BLOCK:
        scaled = left if weights is None else left * weights
        is_narrow = left.shape[1] > BLOCK / 8 and len(left) <= _FEW_COLUMNS
        return (right @ scaled[:, :, None])[:, :, 0] if is_narrow else scaled @ right.T
    blocks = (slice(begin, begin + BLOCK) for begin in range(0, left.shape[1], BLOCK))
    parts = [weighted_product(left[:, at], None if weights is None else weights[at], right[:, at]) for at in blocks]
    return np.add.reduce(parts)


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
