"""The E step: memberships, the log-likelihood of what was observed, and the totals for the M step."""

import math

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, inlined_sums, lean_kernel
from herdstat.trajectories.em.gaps import fill_gaps, fit_scales, invert_gap_block, run_end
from herdstat.trajectories.em.layout import BLOCK, LOG_DF, LOG_WEIGHT, MEAN, Sample, Scratch, Totals
from herdstat.trajectories.em.tails import log_minus_digamma


@lean_kernel
def place(
    sample: Sample, parameters: Floats, heavy_tails: bool, totals: Totals, scratch: Scratch, memberships: Floats
) -> float:
    """`expect`, for callers in Python."""
    return expect(sample, parameters, heavy_tails, totals, scratch, memberships)


@inlined
def expect(
    sample: Sample, parameters: Floats, heavy_tails: bool, totals: Totals, scratch: Scratch, memberships: Floats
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
def _unpack(sample: Sample, parameters: Floats, df: float, scratch: Scratch) -> None:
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
def _log_densities(sample: Sample, g: int, start: int, size: int, df: float, scratch: Scratch) -> None:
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
        last, gap = run_end(sample.pattern, start, first, size), sample.gaps[sample.pattern[start + first]]
        constant = scratch.constants[g, 0] + scratch.by_dimension[0, dim - gap[0]]
        if gap[0]:
            constant -= 0.5 * invert_gap_block(precision, gap, scratch.inverses[g, used:])
            fill_gaps(residual, precision, gap, scratch.inverses[g, used:], first, last, spare)
        for i in range(first, last):
            log_density[i] = constant
        first, used = last, used + gap[0] * gap[0]

    for i in range(size):
        distance[i] = 0.0
    for r in range(dim):
        _add_squared_combination(whitener[r], residual, r + 1 + p - dim, size, spare, distance)

    first = used = 0
    while first < size and (dim < p or df < math.inf):
        last, gap = run_end(sample.pattern, start, first, size), sample.gaps[sample.pattern[start + first]]
        if gap[0] and dim < p:
            centre, inverse = scratch.centre[g], scratch.inverses[g, used:]
            fit_scales(residual, distance, log_density, centre, gap, inverse, first, last, 1.0 / df, blur, spare)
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
def _add_block(sample: Sample, g: int, start: int, size: int, df: float, totals: Totals, scratch: Scratch) -> None:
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
        last, gap = run_end(sample.pattern, start, first, size), sample.gaps[sample.pattern[start + first]]
        m, total = gap[0], 0.0
        for i in range(first, last):
            total += membership[i]
        for j in range(m):
            for k in range(j + 1):
                second[gap[1 + j], gap[1 + k]] += total * scratch.inverses[g, used + j * m + k]
        first, used = last, used + m * m
