"""A sparse Cholesky factor: where it is not zero, and how to compute it, solve with it and selectively invert it.

Columns are not reordered, so fill should gather in a trailing block. That block, the tail, is stored as a square. Every
column ends with the same dense rows, the border. `skip` is how many of those to leave out.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from herdstat.errors import FitError
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel

MOST_ENTRIES = 150_000_000
_LAPACK_FROM = 96


class Pattern(NamedTuple):
    start: Ints
    """Where each column begins, with its diagonal."""
    stop: Ints
    rows: Ints
    """(entries,) ascending within a column."""
    tail: int
    """The first column of the square."""


def analyse(rows: Ints, columns: Ints, size: int, n_border: int) -> tuple[Pattern, Ints]:
    """The pattern of a matrix with these entries on or below its diagonal, and where on it each of them lies."""
    order = np.argsort(rows, kind="stable")
    tree, lengths, places = np.full((2, size), -1), np.ones(size, np.int64), np.empty(len(rows), np.int64)
    _walk(rows, columns, order, tree, lengths, np.empty(0, np.uint32), places, size)
    dense = (2 * lengths > np.arange(size, 0, -1)).nonzero()[0]
    tail = int(dense[0]) if len(dense) else size
    width, stop = size + n_border - tail, np.empty(size + n_border, np.int64)
    np.cumsum(lengths[:tail] + n_border, out=stop[:tail])
    corner = int(stop[tail - 1]) if tail else 0
    if max(corner + width**2, lengths.sum()) > MOST_ENTRIES:
        raise FitError(
            f"The grouping factors cross in too many ways: fitting them would take a table of more than "
            f"{MOST_ENTRIES:,} numbers. Drop or coarsen the second largest of the crossed factors."
        )
    steps = np.arange(width)
    stop[tail:] = corner + width * (steps + 1)
    start = stop - np.concatenate([lengths[:tail] + n_border, width - steps])
    below = np.empty(corner + width**2, np.uint32)
    below[corner:].reshape(width, width)[:] = tail + steps
    below[start[:tail]] = np.arange(tail)
    below[stop[:tail, None] - np.arange(n_border, 0, -1)] = np.arange(size, size + n_border)
    tree.fill(-1)
    _walk(rows, columns, order, tree, start[:size] + 1, below, places, tail)
    return Pattern(start, stop, below, tail), np.where(rows == columns, start[columns], places)


@lean_kernel
def _walk(rows: Ints, columns: Ints, order: Ints, tree: Ints, end: Ints, below: Ints, places: Ints, tail: int) -> None:
    """A row of the factor holds the columns met on the way up the elimination tree from its entries.

    Each advances `end`. With an empty `below` that counts them; otherwise `end` starts just past each diagonal, and
    the rows are written. tree[0] is a column's parent, and tree[1] the last row that met it.
    """
    met = 0
    for entry in order:
        row, first = rows[entry], columns[entry]
        column = first
        while column < row and column < tail and tree[1, column] != row:
            if tree[0, column] < 0:
                tree[0, column] = row
            if len(below):
                below[end[column]] = row
            tree[1, column] = row
            end[column] += 1
            column = tree[0, column]
            met += 1
        places[entry] = end[first] - 1 + (row - first if first >= tail else 0)
        if met > MOST_ENTRIES:
            return


def factor(pattern: Pattern, values: Floats, skip: int) -> float:
    """Turn H into L, with H = LLᵀ. Returns ½ log det H, or NaN if H is not positive definite."""
    start, stop, rows, tail = pattern
    size = len(start) - skip
    if size - tail < _LAPACK_FROM:
        return _factor(start, stop, rows, values, size, skip)
    leading = _factor(start, stop, rows, values, tail, skip)
    square = _tail_square(pattern, values, skip)
    failed = dpotrf(square, lower=True, clean=False, overwrite_a=True)[1]
    return math.nan if failed else leading + float(np.log(square.diagonal()).sum())


def invert(pattern: Pattern, values: Floats, inverse: Floats, skip: int) -> None:
    """From L, write the entries of H⁻¹ that lie on the pattern."""
    start, stop, rows, tail = pattern
    columns = len(start) - skip
    if columns - tail >= _LAPACK_FROM:
        inverse[start[tail] :] = values[start[tail] :]
        square = _tail_square(pattern, inverse, skip)
        dpotri(square, lower=True, overwrite_c=True)
        square[len(square) - skip :] = 0.0
        columns = tail
    _invert(start, stop, rows, values, inverse, columns, skip)


def solve(pattern: Pattern, values: Floats, right: Floats, solution: Floats, skip: int) -> float:
    """From L, write H⁻¹ right. Returns its largest magnitude."""
    return _solve(pattern.start, pattern.stop, pattern.rows, values, right, solution, skip)


def _tail_square(pattern: Pattern, values: Floats, skip: int) -> Floats:
    """The tail in Fortran order, with the skipped rows and columns set to the identity's so that no copy is needed."""
    width = len(pattern.start) - pattern.tail
    square = values[pattern.start[pattern.tail] :].reshape(width, width).T
    square[width - skip :] = np.eye(skip, width, width - skip)
    return square


@lean_kernel
def _factor(start: Ints, stop: Ints, rows: Ints, values: Floats, columns: int, skip: int) -> float:
    """Right-looking: scale column j, then subtract its outer product from the later columns."""
    size = len(start)
    log_root, product = 0.0, 1.0
    for j in range(columns):
        column, below = values[start[j] : stop[j] - skip], rows[start[j] : stop[j] - skip]
        if not 0.0 < column[0] < 1e200:
            return math.nan
        scale = 1.0 / math.sqrt(column[0])
        for a in range(len(column)):
            column[a] *= scale
        product *= column[0]
        if not 1e-100 < product < 1e100:
            log_root, product = log_root + math.log(product), 1.0
        length = np.uint64(len(column))
        for b in range(np.uint64(1), length):
            target, weight = below[b], column[b]
            at = np.uint64(start[target])
            if stop[target] - start[target] == size - target:
                at -= target
                for a in range(b, length):
                    values[at + below[a]] -= weight * column[a]
            else:
                for a in range(b, length):
                    while rows[at] != below[a]:
                        at += np.uint64(1)
                    values[at] -= weight * column[a]
    return log_root + math.log(product)


@lean_kernel
def _invert(start: Ints, stop: Ints, rows: Ints, values: Floats, inverse: Floats, columns: int, skip: int) -> None:
    """Takahashi's recurrence, last column first: S_ij = (δ_ij / L_jj − Σ_{k>j} S_ik L_kj) / L_jj."""
    size = len(start)
    for j in range(columns - 1, -1, -1):
        column, below = values[start[j] : stop[j] - skip], rows[start[j] : stop[j] - skip]
        sums = inverse[start[j] : stop[j] - skip]
        for a in range(len(sums)):
            sums[a] = 0.0
        length = np.uint64(len(column))
        for b in range(np.uint64(1), length):
            source, weight = below[b], column[b]
            at = np.uint64(start[source])
            total = inverse[at] * weight
            if stop[source] - start[source] == size - source:
                at -= source
                for a in range(b + np.uint64(1), length):
                    known = inverse[at + below[a]]
                    sums[a] += known * weight
                    total += known * column[a]
            else:
                for a in range(b + np.uint64(1), length):
                    while rows[at] != below[a]:
                        at += np.uint64(1)
                    sums[a] += inverse[at] * weight
                    total += inverse[at] * column[a]
            sums[b] += total
        scale = 1.0 / column[0]
        diagonal = scale
        for a in range(1, len(sums)):
            sums[a] *= -scale
            diagonal -= sums[a] * column[a]
        sums[0] = diagonal * scale


@lean_kernel
def _solve(start: Ints, stop: Ints, rows: Ints, values: Floats, right: Floats, solution: Floats, skip: int) -> float:
    size = len(start) - skip
    for j in range(len(start)):
        solution[j] = right[j] if j < size else 0.0
    for j in range(size):
        known = solution[j] = solution[j] / values[start[j]]
        for at in range(np.uint64(start[j] + 1), np.uint64(stop[j] - skip)):
            solution[rows[at]] -= values[at] * known
    largest = 0.0
    for j in range(size - 1, -1, -1):
        total = solution[j]
        for at in range(np.uint64(start[j] + 1), np.uint64(stop[j] - skip)):
            total -= values[at] * solution[rows[at]]
        solution[j] = total / values[start[j]]
        largest = max(largest, abs(solution[j]))
    return largest
