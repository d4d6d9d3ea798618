"""Where the Cholesky factor of the random effects' Hessian is not zero, and where each data row adds to it.

Effects are numbered with the largest factor first, so that fill gathers in a trailing block. That block, the tail, is
stored as a square. Every column ends with one entry for each fixed effect, the border, which only REML and
curvature estimates use.
"""

from typing import NamedTuple

import numpy as np

from herdstat.errors import FitError
from herdstat.runtime.arrays import Ints
from herdstat.runtime.jit import lean_kernel

MOST_ENTRIES = 150_000_000


class Pattern(NamedTuple):
    start: Ints
    """(effects + fixed,) where each column begins, with its diagonal."""
    stop: Ints
    rows: Ints
    """(entries,) ascending within a column."""
    tail: int
    """The first column of the square."""


def analyse(effect: Ints, n_effects: int, n_fixed: int) -> tuple[Pattern, Ints]:
    """The pattern, and for each pair of slots the entry to which each data row adds.

    `effect` is (slots, rows) and ascends down each column. The pair k ≤ l is row l(l + 1)/2 + k of the entries; a
    last slot stands for the border.
    """
    n_slots, n_rows = effect.shape
    size = n_effects + n_fixed
    first = np.zeros(n_effects + 2, np.int64)
    members = np.empty((max(n_slots - 1, 0), n_rows), np.uint32).ravel()
    slot_of = np.zeros(n_effects, np.int64)
    _group_rows(effect, first, members, slot_of)

    tree = np.full((2, n_effects), -1, np.int64)
    lengths = np.ones(n_effects, np.int64)
    entry = np.empty(((n_slots + 1) * (n_slots + 2) // 2 - 1, n_rows), np.uint32)
    _walk(effect, first, members, slot_of, tree, lengths, np.empty(0, np.uint32), entry, n_effects)
    dense = np.flatnonzero(2 * lengths > np.arange(n_effects, 0, -1))
    tail = int(dense[0]) if len(dense) else n_effects
    width = size - tail

    stop = np.empty(size, np.int64)
    np.cumsum(lengths[:tail] + n_fixed, out=stop[:tail])
    corner = int(stop[tail - 1]) if tail else 0
    if max(corner + width**2, lengths.sum()) > MOST_ENTRIES:
        raise FitError(
            f"The grouping factors cross in too many ways: fitting them would take a table of more than "
            f"{MOST_ENTRIES:,} numbers. Drop or coarsen the second largest of the crossed factors."
        )
    steps = np.arange(width)
    stop[tail:] = corner + width * (steps + 1)
    start = stop - np.concatenate([lengths[:tail] + n_fixed, width - steps])
    rows = np.empty(corner + width**2, np.uint32)
    rows[corner:].reshape(width, width)[:] = tail + steps

    tree.fill(-1)
    _walk(effect, first, members, slot_of, tree, start[:n_effects] + 1, rows, entry, tail)
    _add_diagonal_and_border(effect, start, stop, rows, entry, n_effects)
    return Pattern(start, stop, rows, tail), entry


@lean_kernel
def _group_rows(effect: Ints, first: Ints, members: Ints, slot_of: Ints) -> None:
    """A counting sort: members[first[e]:first[e + 1]] are the data rows of effect e, for all slots but the first."""
    for slot in range(1, len(effect)):
        for i in range(effect.shape[1]):
            first[effect[slot, i] + 2] += 1
            slot_of[effect[slot, i]] = slot
    for e in range(2, len(first)):
        first[e] += first[e - 1]
    for slot in range(1, len(effect)):
        for i in range(effect.shape[1]):
            members[first[effect[slot, i] + 1]] = i
            first[effect[slot, i] + 1] += 1


@lean_kernel
def _walk(
    effect: Ints, first: Ints, members: Ints, slot_of: Ints, tree: Ints, end: Ints, rows: Ints, entry: Ints, tail: int
) -> None:
    """Row e of the factor holds the columns met on the way up the elimination tree from e's neighbours.

    Each advances `end`. With empty `rows` that counts them; otherwise `end` starts just past each diagonal, and the
    rows and entries are written. tree[0] is a column's parent, and tree[1] the last row that met it.
    """
    writing = len(rows) > 0
    met = 0
    for e in range(len(slot_of)):
        slot = slot_of[e]
        for earlier in range(slot):
            for at in range(first[e], first[e + 1]):
                i = members[at]
                neighbour = column = np.int64(effect[earlier, i])
                while column < e and column < tail and tree[1, column] != e:
                    if tree[0, column] < 0:
                        tree[0, column] = e
                    if writing:
                        rows[end[column]] = e
                    tree[1, column] = e
                    end[column] += 1
                    column = tree[0, column]
                    met += 1
                if writing:
                    below = e - neighbour if neighbour >= tail else 0
                    entry[slot * (slot + 1) // 2 + earlier, i] = end[neighbour] - 1 + below
        if met > MOST_ENTRIES:
            return


@lean_kernel
def _add_diagonal_and_border(effect: Ints, start: Ints, stop: Ints, rows: Ints, entry: Ints, n_effects: int) -> None:
    n_slots, n_fixed = len(effect), len(start) - n_effects
    for column in range(n_effects):
        rows[start[column]] = column
        for fixed in range(n_fixed):
            rows[stop[column] - n_fixed + fixed] = n_effects + fixed
    for slot in range(n_slots):
        for i in range(effect.shape[1]):
            entry[slot * (slot + 3) // 2, i] = start[effect[slot, i]]
            entry[n_slots * (n_slots + 1) // 2 + slot, i] = stop[effect[slot, i]] - n_fixed
