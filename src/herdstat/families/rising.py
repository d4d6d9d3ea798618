"""The log-gamma ratios of the negative binomials, in a form that stays exact as overdispersion vanishes."""

import math

from herdstat.families.elementary import log1p, log1p_bend
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel

_SMOOTH_FROM = 20.0


@lean_kernel
def rising_sums(count: float, ratio: float) -> tuple[float, float, float, float]:
    """Over j < count, with q = 1 / (1 + j·ratio): Σ −log q, Σ jq, Σ jq² and Σ jq³.

    The first terms are added one by one, and the smooth rest by Euler and Maclaurin's formula.
    """
    head = count if count <= 8.0 else min(count, math.ceil(max(0.0, _SMOOTH_FROM - 1.0 / ratio)))
    logs = first = second = third = 0.0
    for j in range(1, int(head)):
        q = 1.0 / (1.0 + j * ratio)
        logs += log1p(j * ratio)
        first += j * q
        second += j * q * q
        third += j * q * q * q
    rest = count - head
    if rest > 0.0:
        shrink = 1.0 / (1.0 + head * ratio)
        e = ratio * shrink
        x = rest * e
        logarithm, q, bend = log1p_bend(x)
        logs += rest * (log1p(head * ratio) + x * (1.0 + x) * bend) - 0.5 * logarithm
        logs += e * ((q - 1.0) / 12 - e * e * ((q * q * q - 1.0) / 360 - e * e * (q * q * q * q * q - 1.0) / 1260))
        tail1 = rest * rest * (q - bend) + _end_corrections(1.0, q, q, rest, e)
        tail2 = rest * rest * bend + _end_corrections(2.0, q * q, q, rest, e)
        tail3 = rest * rest * q * q / 2 + _end_corrections(3.0, q * q * q, q, rest, e)
        first += shrink * (head * (rest - e * tail1) + tail1)
        second += shrink * shrink * (head * (rest - e * (tail1 + tail2)) + tail2)
        third += shrink * shrink * shrink * (head * (rest - e * (tail1 + tail2 + tail3)) + tail3)
    return logs, first, second, third


@inlined
def _end_corrections(n: float, q_to_n: float, q: float, count: float, e: float) -> float:
    """Σ jqⁿ over j < count, less the integral of jqⁿ."""
    fall = 1.0 - q
    factor3 = e * e * n * (n + 1.0)
    factor5 = factor3 * e * e * (n + 2.0) * (n + 3.0)
    return (
        -0.5 * count * q_to_n
        + (q_to_n * (1.0 - n * fall) - 1.0) / 12
        - factor3 * (q_to_n * q * q * (3.0 - (n + 2.0) * fall) - 3.0) / 720
        + factor5 * (q_to_n * q * q * q * q * (5.0 - (n + 4.0) * fall) - 5.0) / 30240
    )


@lean_kernel
def tabled_rising_sum(counts: Floats, frequencies: Floats, ratio: float) -> tuple[float, float]:
    """Σ log Γ(y + θ) − log Γ(θ) − y log θ over a frequency table of y, and its derivative in ratio = 1/θ."""
    value = slope = 0.0
    for i in range(len(counts)):
        sums = rising_sums(counts[i], ratio)
        value += frequencies[i] * sums[0]
        slope += frequencies[i] * sums[1]
    return value, slope


@lean_kernel
def log_factorials(counts: Floats, frequencies: Floats) -> float:
    total = 0.0
    for i in range(len(counts)):
        total += frequencies[i] * math.lgamma(counts[i] + 1.0)
    return total
