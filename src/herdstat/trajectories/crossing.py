"""Two ways of grouping the same herds, side by side."""

import numpy as np

from herdstat.runtime.arrays import Ints


def cross_counts(first: Ints, second: Ints, rows: int, columns: int) -> Ints:
    """(rows, columns): the herds in each pair of groups, which count from 0."""
    return np.bincount(first.astype(np.int64) * columns + second, minlength=rows * columns).reshape(rows, columns)


def rand_indices(counts: Ints) -> tuple[float, float]:
    """The share of pairs of herds on which the two agree, and Hubert and Arabie's version that is 0 by chance."""

    def pairs(sizes: np.ndarray) -> int:
        return int((sizes * (sizes - 1) // 2).sum())

    both, first, second, total = (pairs(sizes) for sizes in (counts, counts.sum(1), counts.sum(0), counts.sum()))
    rand = (total + 2 * both - first - second) / total
    room = total * (first + second) - 2 * first * second
    return rand, 2 * (total * both - first * second) / room if room else 1.0
