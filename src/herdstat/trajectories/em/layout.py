"""The arrays that the kernels share.

There are n herds, p times and G clusters. The mixture lives in `dim` coordinates: the p times themselves, or for
shapes their p − 1 contrasts. A cluster's parameters are one row of numbers, so that a whole mixture can be copied or
extrapolated at once: log weight, log ν, mean (dim), log D (dim), T (dim × dim, by rows).
"""

from typing import NamedTuple

import numpy as np

from herdstat.runtime.arrays import Floats, Ints

LOG_WEIGHT, LOG_DF, MEAN = 0, 1, 2
FEWEST_DF, FIRST_DF, MOST_DF = 2.0, 10.0, 200.0
BLOCK = 128
"""Herds taken at a time, so that their residuals stay in the processor's cache."""


class Sample(NamedTuple):
    """Herds, sorted so that those with the same gaps are neighbours."""

    values: Floats
    """(p, n), with zero in the gaps."""
    filled: Floats
    """(n, p), with a rough guess in the gaps. Only starts use it."""
    pattern: Ints
    """(n,) each herd's row in `gaps`."""
    gaps: Ints
    """(patterns, p + 1): the number of missed times, then those times."""
    contrasts: Floats
    """(dim, p): the identity, or Helmert's contrasts. Row r is zero beyond column r + p − dim."""
    blur: float
    """A variance added to every coordinate of every herd."""


class Constraints(NamedTuple):
    equal_t: bool
    equal_d: bool
    isotropic: bool
    heavy_tails: bool
    basis: Floats
    """(0, dim) for free means; otherwise the one or two vectors that span them."""
    fewest_herds: float
    """A cluster with less weight than this has collapsed."""


class Totals(NamedTuple):
    """What the E step hands to the M step. τ is a herd's membership, u its t weight, r its residual."""

    size: Floats
    """(G,) Στ"""
    mass: Floats
    """(G,) Στu"""
    first: Floats
    """(G, p) Στur"""
    second: Floats
    """(G, p, p) lower triangle of Στ(urrᵀ + covariance of the gaps)"""
    tails: Floats
    """(1,) Στ E[log u − u]"""


class Scratch(NamedTuple):
    whitener: Floats
    """(G, dim, p) W = D^(−1/2) T × contrasts"""
    precision: Floats
    """(G, p, p) K = WᵀW"""
    centre: Floats
    """(G, 2, p) the mean μ at each time, and Kμ"""
    constants: Floats
    """(G, 2) log π − ½ log det D, and blur × trace K"""
    by_dimension: Floats
    """(2, p + 1) by the number of coordinates seen: the density's log constant, and E[log u] − log E[u]"""
    residual: Floats
    """(G, p, BLOCK)"""
    by_herd: Floats
    """(3, G, BLOCK) log density and then τ; u; log u"""
    line: Floats
    """(2, max(BLOCK, p))"""
    inverses: Floats
    """(G, ·) the covariance of the gaps, for each run of like herds in the block"""
    matrices: Floats
    """(G + 1, p, p)"""


def row_length(dim: int) -> int:
    return MEAN + 2 * dim + dim * dim


def workspace(sample: Sample, clusters: int) -> tuple[Totals, Scratch]:
    dim, times = sample.contrasts.shape
    totals = Totals(
        np.empty(clusters), np.empty(clusters), np.empty((clusters, times)), np.empty((clusters, times, times)),
        np.empty(1),
    )  # fmt: skip
    scratch = Scratch(
        whitener=np.empty((clusters, dim, times)),
        precision=np.empty((clusters, times, times)),
        centre=np.empty((clusters, 2, times)),
        constants=np.empty((clusters, 2)),
        by_dimension=np.empty((2, times + 1)),
        residual=np.empty((clusters, times, BLOCK)),
        by_herd=np.empty((3, clusters, BLOCK)),
        line=np.empty((2, max(BLOCK, times))),
        inverses=np.empty((clusters, min(BLOCK, len(sample.gaps)) * times * times)),
        matrices=np.empty((clusters + 1, times, times)),
    )
    return totals, scratch
