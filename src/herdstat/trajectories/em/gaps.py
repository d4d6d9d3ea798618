"""Missed visits in the E step. Herds `first` to `last` of a block share the gaps `gap`, a row of `Sample.gaps`."""

import math

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined


@inlined
def run_end(pattern: Ints, start: int, first: int, size: int) -> int:
    """Where the run of herds with the same gaps as herd `first` of the block ends."""
    last = first + 1
    while last < size and pattern[start + last] == pattern[start + first]:
        last += 1
    return last


@inlined
def invert_gap_block(precision: Floats, gap: Ints, inverse: Floats) -> float:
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
def fill_gaps(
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
def fit_scales(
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
