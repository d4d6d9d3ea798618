"""Orthonormal columns for the engine, whatever the units and correlations of the user's."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from herdstat.runtime.arrays import BLOCK, Bools, Floats, weighted_product

_COLLINEAR = 1e-11  # the share of a column's variance that the earlier ones leave


@dataclass(frozen=True)
class Basis:
    columns: Floats
    """(rank, rows), with unit mean square. An intercept that came first still does."""
    transform: Floats
    """(original columns, rank): from coefficients of `columns` to those of the original ones."""
    aliases: Floats
    """(directions, original columns) along which coefficients can move without changing any row."""
    spreads: Floats
    """(original columns,) the size of each, by which their coefficients compare."""


def orthonormal(original: Floats) -> Basis:
    """Gram–Schmidt on the rows of `original`, by a Cholesky factor. Columns that add nothing are dropped."""
    size, n_rows = original.shape
    has_intercept = size > 0 and original[0, 0] == 1.0 and bool((original[0] == 1.0).all())
    if size == has_intercept:
        return Basis(original, np.eye(size), np.empty((0, size)), np.ones(size))
    means = np.add.reduce(original, axis=1) / n_rows if has_intercept else np.zeros(size)
    means[0] = 0.0
    centred = original - means[:, None]
    gram = weighted_product(centred, None, centred) / n_rows
    spreads = np.sqrt(gram.diagonal())
    # What centring leaves of a constant column is rounding error.
    varies = spreads > 1e-13 * np.abs(means)
    if not varies.all():
        spreads = np.where(varies, spreads, np.where(means == 0, 1.0, np.abs(means)))
    scales = varies / spreads
    mixing, aliases = _whitening(gram * scales * scales[:, None])
    mixing, aliases = mixing / spreads[:, None], aliases / spreads
    columns = centred[: mixing.shape[1]]  # overwritten block by block, which saves a copy of a large design
    for begin in range(0, n_rows, BLOCK):
        columns[:, begin : begin + BLOCK] = mixing.T @ centred[:, begin : begin + BLOCK]
    mixing[0] -= means @ mixing
    aliases[:, 0] -= aliases @ means
    return Basis(columns, mixing, aliases, spreads)


def _whitening(correlation: Floats) -> tuple[Floats, Floats]:
    size = len(correlation)
    upper, failed = dpotrf(correlation)
    if not failed and min(upper.diagonal().tolist()) ** 2 > _COLLINEAR:
        return dtrtri(upper)[0], np.empty((0, size))
    kept, aliases = np.empty((size, 0)), []
    for column, unit in enumerate(np.eye(size)):
        rest = unit - kept @ (kept.T @ correlation[column])
        left = rest @ correlation @ rest
        if left > _COLLINEAR:
            kept = np.column_stack([kept, rest / np.sqrt(left)])
        else:
            aliases.append(rest)
    return kept, np.array(aliases).reshape(-1, size)


def indicators(columns: Floats) -> Bools:
    """Which of (columns, rows) hold nothing but 0 and 1."""
    return np.array([((column == 0) | (column == 1)).all() for column in columns], bool)


def involved(directions: Floats, spreads: Floats) -> np.ndarray:
    """Which coefficients take a real part in any of `directions`, (directions, columns)."""
    sizes = np.abs(directions) * spreads
    return (sizes > 1e-3 * sizes.max(axis=1, initial=0.0, keepdims=True)).any(axis=0)
