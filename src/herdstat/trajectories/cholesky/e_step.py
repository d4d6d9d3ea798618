"""The E step of the paper's mixtures: memberships, the log-likelihood of what was observed, and the M step's totals.

There are n herds, p times and G clusters. The mixture lives in `dim` coordinates: the p times themselves, or for
shapes their p − 1 contrasts. A cluster's parameters are one row of numbers, so that a whole mixture can be copied or
extrapolated at once: log weight, log ν, mean (dim), log D (dim), T (dim × dim, by rows).
"""

import math
from typing import NamedTuple

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, inlined_sums, lean_kernel

LOG_WEIGHT, LOG_DF, MEAN = 0, 1, 2
BLOCK = 128
"""Herds taken at a time, so that their residuals stay in the processor's cache."""


class PackedHerds(NamedTuple):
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


def workspace(sample: PackedHerds, clusters: int) -> tuple[Totals, Scratch]:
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


@lean_kernel
def place(
    sample: PackedHerds, parameters: Floats, heavy_tails: bool, totals: Totals, scratch: Scratch, memberships: Floats
) -> float:
    """`expect`, for callers in Python."""
    return expect(sample, parameters, heavy_tails, totals, scratch, memberships)


@inlined
def expect(
    sample: PackedHerds, parameters: Floats, heavy_tails: bool, totals: Totals, scratch: Scratch, memberships: Floats
) -> float:
    """Σ_i log Σ_g π_g f_g(observed part of y_i). Fills `totals`, and `memberships` (n, G) unless that is empty."""
    df = math.exp(parameters[0, LOG_DF]) if heavy_tails else math.inf
    _unpack(sample, parameters, df, scratch)
    _clear(totals)
    herds, clusters = len(sample.pattern), len(parameters)
    loglik = 0.0
    for start in range(0, herds, BLOCK):
        size = min(BLOCK, herds - start)
        for g in range(clusters):
            _log_densities(sample, g, start, size, df, scratch)
        loglik += _normalise(scratch.by_herd[0], size)
        for g in range(clusters):
            _add_block(sample, g, start, size, df, totals, scratch)
            if len(memberships):
                for i in range(size):
                    memberships[start + i, g] = scratch.by_herd[0, g, i]
    return loglik


@inlined
def tally_partition(filled: Floats, labels: Ints, totals: Totals) -> None:
    """The totals of a hard partition, about a mean of zero."""
    _clear(totals)
    for i in range(len(labels)):
        g = labels[i]
        totals.size[g] += 1.0
        totals.mass[g] += 1.0
        for j in range(filled.shape[1]):
            totals.first[g, j] += filled[i, j]
            for k in range(j + 1):
                totals.second[g, j, k] += filled[i, j] * filled[i, k]


@inlined
def _clear(totals: Totals) -> None:
    totals.tails[0] = 0.0
    for g in range(len(totals.size)):
        totals.size[g] = totals.mass[g] = 0.0
        for j in range(totals.first.shape[1]):
            totals.first[g, j] = 0.0
            for k in range(j + 1):
                totals.second[g, j, k] = 0.0


@inlined
def _unpack(sample: PackedHerds, parameters: Floats, df: float, scratch: Scratch) -> None:
    """Everything that depends on the parameters and not on the herd."""
    contrasts, whitener, precision, centre = sample.contrasts, scratch.whitener, scratch.precision, scratch.centre
    dim, p = contrasts.shape
    has_gaps = len(sample.gaps) > 1 or sample.gaps[0, 0] > 0
    for g in range(len(parameters)):
        row = parameters[g]
        log_constant, trace = row[LOG_WEIGHT], 0.0
        for k in range(p):
            centre[g, 0, k] = 0.0
        for r in range(dim):
            log_constant -= 0.5 * row[MEAN + dim + r]
            scale = math.exp(-0.5 * row[MEAN + dim + r])
            for k in range(p):
                total = 0.0
                for j in range(r + 1):
                    total += row[MEAN + (2 + r) * dim + j] * contrasts[j, k]
                whitener[g, r, k] = scale * total
                trace += (scale * total) ** 2
                centre[g, 0, k] += row[MEAN + r] * contrasts[r, k]
        scratch.constants[g, 0] = log_constant
        scratch.constants[g, 1] = sample.blur * trace
        for j in range(p if has_gaps else 0):
            centre[g, 1, j] = 0.0
            for k in range(p):
                total = 0.0
                for r in range(dim):
                    total += whitener[g, r, j] * whitener[g, r, k]
                precision[g, j, k] = total
                centre[g, 1, j] += total * centre[g, 0, k]
    for seen in range(1 if has_gaps else dim, dim + 1):
        if df == math.inf:
            scratch.by_dimension[0, seen] = -0.5 * seen * math.log(2.0 * math.pi)
        else:
            half = 0.5 * (df + seen)
            gammas = math.lgamma(half) - math.lgamma(0.5 * df)
            scratch.by_dimension[0, seen] = gammas - 0.5 * seen * math.log(df * math.pi)
            scratch.by_dimension[1, seen] = -log_minus_digamma(half)


@inlined
def _log_densities(sample: PackedHerds, g: int, start: int, size: int, df: float, scratch: Scratch) -> None:
    """log π_g f_g for a block of herds, with their residuals and t weights u = (ν + seen)/(ν + δ)."""
    dim, p = sample.contrasts.shape
    residual, whitener, precision = scratch.residual[g], scratch.whitener[g], scratch.precision[g]
    log_density, weight, log_weight = scratch.by_herd[0, g], scratch.by_herd[1, g], scratch.by_herd[2, g]
    distance, spare, blur = scratch.line[0], scratch.line[1], scratch.constants[g, 1]
    for k in range(p):
        values, mean = sample.values[k, start:], scratch.centre[g, 0, k]
        for i in range(size):
            residual[k, i] = values[i] - mean

    first = used = 0
    while first < size:
        last, gap = _run_end(sample.pattern, start, first, size), sample.gaps[sample.pattern[start + first]]
        constant = scratch.constants[g, 0] + scratch.by_dimension[0, dim - gap[0]]
        if gap[0]:
            constant -= 0.5 * _invert_gap_block(precision, gap, scratch.inverses[g, used:])
            _fill_gaps(residual, precision, gap, scratch.inverses[g, used:], first, last, spare)
        for i in range(first, last):
            log_density[i] = constant
        first, used = last, used + gap[0] * gap[0]

    for i in range(size):
        distance[i] = 0.0
    for r in range(dim):
        _add_squared_combination(whitener[r], residual, r + 1 + p - dim, size, spare, distance)

    first = used = 0
    while first < size and (dim < p or df < math.inf):
        last, gap = _run_end(sample.pattern, start, first, size), sample.gaps[sample.pattern[start + first]]
        if gap[0] and dim < p:
            centre, inverse = scratch.centre[g], scratch.inverses[g, used:]
            _fit_scales(residual, distance, log_density, centre, gap, inverse, first, last, 1.0 / df, blur, spare)
        if df < math.inf:
            seen = dim - gap[0]
            top = math.log(1.0 + seen / df) + scratch.by_dimension[1, seen]
            for i in range(first, last):
                spread = 1.0 + (distance[i] + blur) / df
                log_spread = math.log(spread)
                log_density[i] -= 0.5 * (df + seen) * log_spread
                weight[i] = (1.0 + seen / df) / spread
                log_weight[i] = top - log_spread
        first, used = last, used + gap[0] * gap[0]
    if df == math.inf:
        for i in range(size):
            log_density[i] -= 0.5 * (distance[i] + blur)


@inlined
def _add_squared_combination(factors: Floats, rows: Floats, terms: int, size: int, spare: Floats, sums: Floats) -> None:
    """sums += (Σ_k factors[k] rows[k])² over k < terms. Four rows at a time, since memory traffic is the cost."""
    top = terms - 1
    for k in range(0, terms, 4):
        a, b, c, d = rows[k], rows[min(k + 1, top)], rows[min(k + 2, top)], rows[min(k + 3, top)]
        fa = factors[k]
        fb = factors[k + 1] if k + 1 < terms else 0.0
        fc = factors[k + 2] if k + 2 < terms else 0.0
        fd = factors[k + 3] if k + 3 < terms else 0.0
        for i in range(size):
            total = (spare[i] if k else 0.0) + fa * a[i] + fb * b[i] + fc * c[i] + fd * d[i]
            if k + 4 < terms:
                spare[i] = total
            else:
                sums[i] += total * total


@inlined
def _normalise(log_densities: Floats, size: int) -> float:
    """Turn (G, size) log densities into memberships in place. Returns their log-likelihood."""
    loglik, product = 0.0, 1.0
    for i in range(size):
        top = log_densities[0, i]
        for g in range(1, len(log_densities)):
            top = max(top, log_densities[g, i])
        total = 0.0
        for g in range(len(log_densities)):
            below = log_densities[g, i] - top
            log_densities[g, i] = 0.0 if below < -40.0 else math.exp(below)
            total += log_densities[g, i]
        share = 1.0 / total
        for g in range(len(log_densities)):
            log_densities[g, i] *= share
        loglik += top
        product *= total  # at most G^BLOCK, which a float holds
    return loglik + math.log(product)


@inlined_sums
def _add_block(sample: PackedHerds, g: int, start: int, size: int, df: float, totals: Totals, scratch: Scratch) -> None:
    residual, second = scratch.residual[g], totals.second[g]
    membership, weight, log_weight = scratch.by_herd[0, g], scratch.by_herd[1, g], scratch.by_herd[2, g]
    if df == math.inf:
        weight = membership
    else:
        tails = 0.0
        for i in range(size):
            tails += membership[i] * (log_weight[i] - weight[i])
            weight[i] *= membership[i]
        totals.tails[0] += tails
    count = mass = 0.0
    for i in range(size):
        count += membership[i]
        mass += weight[i]
    totals.size[g] += count
    totals.mass[g] += mass

    for j in range(len(residual)):
        total = 0.0
        # Four sums at a time, since memory traffic is the cost. Those past the diagonal are dropped.
        for k in range(0, j + 1, 4):
            a, b, c, d = residual[k], residual[min(k + 1, j)], residual[min(k + 2, j)], residual[min(k + 3, j)]
            total = sum_a = sum_b = sum_c = sum_d = 0.0
            for i in range(size):
                weighted = weight[i] * residual[j, i]
                total += weighted
                sum_a += weighted * a[i]
                sum_b += weighted * b[i]
                sum_c += weighted * c[i]
                sum_d += weighted * d[i]
            sums = (sum_a, sum_b, sum_c, sum_d)
            for offset in range(min(4, j + 1 - k)):
                second[j, k + offset] += sums[offset]
        totals.first[g, j] += total

    # Complete herds come first, so a block whose last herd is complete has no gaps.
    first = used = 0
    while first < size and sample.gaps[sample.pattern[start + size - 1], 0]:
        last, gap = _run_end(sample.pattern, start, first, size), sample.gaps[sample.pattern[start + first]]
        m, total = gap[0], 0.0
        for i in range(first, last):
            total += membership[i]
        for j in range(m):
            for k in range(j + 1):
                second[gap[1 + j], gap[1 + k]] += total * scratch.inverses[g, used + j * m + k]
        first, used = last, used + m * m


# Missed visits. Herds `first` to `last` of a block share the gaps `gap`, a row of `PackedHerds.gaps`.


@inlined
def _run_end(pattern: Ints, start: int, first: int, size: int) -> int:
    """Where the run of herds with the same gaps as herd `first` of the block ends."""
    last = first + 1
    while last < size and pattern[start + last] == pattern[start + first]:
        last += 1
    return last


@inlined
def _invert_gap_block(precision: Floats, gap: Ints, inverse: Floats) -> float:
    """Write K_mm⁻¹, the covariance of the m gaps given the rest, to `inverse` (m × m, flat). Returns log det K_mm."""
    m = gap[0]
    for a in range(m):
        for b in range(m):
            inverse[a * m + b] = precision[gap[1 + a], gap[1 + b]]
    log_det = 0.0
    for k in range(m):
        log_det += math.log(inverse[k * m + k])
        pivot = 1.0 / inverse[k * m + k]
        inverse[k * m + k] = 1.0
        for b in range(m):
            inverse[k * m + b] *= pivot
        for a in range(m):
            if a != k:
                factor = inverse[a * m + k]
                inverse[a * m + k] = 0.0
                for b in range(m):
                    inverse[a * m + b] -= factor * inverse[k * m + b]
    return log_det


@inlined
def _fill_gaps(
    residual: Floats, precision: Floats, gap: Ints, inverse: Floats, first: int, last: int, spare: Floats
) -> None:
    """r_m = −K_mm⁻¹ K_mo r_o, the expected residual. Then rᵀKr is the Mahalanobis distance of what was observed."""
    m = gap[0]
    for i in range(first, last):
        for a in range(m):
            residual[gap[1 + a], i] = 0.0
        for a in range(m):
            total = 0.0
            for k in range(len(precision)):
                total += precision[gap[1 + a], k] * residual[k, i]
            spare[a] = total
        for a in range(m):
            total = 0.0
            for b in range(m):
                total -= inverse[a * m + b] * spare[b]
            residual[gap[1 + a], i] = total


@inlined
def _fit_scales(
    residual: Floats,
    distance: Floats,
    log_density: Floats,
    centre: Floats,
    gap: Ints,
    inverse: Floats,
    first: int,
    last: int,
    inverse_df: float,
    blur: float,
    spare: Floats,
) -> None:
    """Rescale shapes with gaps, whose own SD is not that of the whole course.

    With d contrasts seen, the scale s maximises sᵈ f(sy). The distance is as² − 2bs + c, so for the normal (1/ν = 0)
    and the t alike s is the positive root of as² − (1 − d/ν) bs − d(1 + (c + blur)/ν).
    It is at most √((p − 1)/d), since part of a standardised course has no larger a sum of squares than the whole.
    """
    p, m = centre.shape[1], gap[0]
    d = p - 1 - m
    for k in range(p):
        spare[k] = centre[0, k]
    for j in range(m):
        for k in range(m):
            spare[gap[1 + j]] -= inverse[j * m + k] * centre[1, gap[1 + k]]
    c = 0.0
    for k in range(p):
        c += spare[k] * centre[1, k]
    constant = d * (1.0 + (c + blur) * inverse_df)
    largest = math.sqrt((p - 1) / d)
    for i in range(first, last):
        b = c
        for k in range(p):
            b += residual[k, i] * centre[1, k]
        a = distance[i] + 2.0 * b - c
        linear = (1.0 - d * inverse_df) * b
        s = min((linear + math.sqrt(linear * linear + 4.0 * a * constant)) / (2.0 * a), largest)
        for k in range(p):
            residual[k, i] += (s - 1.0) * (residual[k, i] + spare[k])
        distance[i] = (a * s - 2.0 * b) * s + c
        log_density[i] += d * math.log(s)


@inlined
def log_minus_digamma(x: float) -> float:
    """log x − ψ(x), by recurrence up to 10 and then the asymptotic series."""
    shifted, total = x, 0.0
    while shifted < 10.0:
        total += 1.0 / shifted
        shifted += 1.0
    s = 1.0 / (shifted * shifted)
    series = 0.5 / shifted + s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return total + series + math.log(x / shifted)
