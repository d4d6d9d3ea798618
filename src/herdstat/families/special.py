"""Log-gamma functions for kernels, and their ratios in a form that stays exact as overdispersion vanishes."""

import math

import numpy as np

from herdstat.families.elementary import log, log1p, log1p_bend
from herdstat.families.table import Terms
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel

_SMOOTH_FROM = 20.0


@lean_kernel
def _rising_sums(count: float, ratio: float) -> tuple[float, float, float, float]:
    """Over j < count, with q = 1 / (1 + j·ratio): Σ −log q, Σ jq, Σ jq² and Σ jq³.

    The first terms are added one by one, and the smooth rest by Euler and Maclaurin's formula.
    """
    head = count if count <= 8.0 else min(count, math.ceil(max(0.0, _SMOOTH_FROM - 1.0 / ratio)))
    logs = first = second = third = grown = 0.0
    for j in range(1, int(head)):
        q = 1.0 / (1.0 + j * ratio)
        grown += (1.0 + grown) * j * ratio  # the product less one, so that one logarithm serves many terms
        if grown > 1e100:
            logs, grown = logs + log(grown), 0.0
        first += j * q
        second += j * q * q
        third += j * q * q * q
    logs, rest = logs + log1p(grown), count - head
    if rest > 0.0:
        shrink = 1.0 / (1.0 + head * ratio)
        e = ratio * shrink
        x = rest * e
        logarithm, q, bend, _ = log1p_bend(x)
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


@inlined
def rising_terms(count: float, log_base: float, base: float, step: float) -> Terms:
    """The terms of Σ_{j<count} log(base + j·step), with log(base) as the predictor and the step as the dispersion."""
    ratio = step / base
    logs, sum1, sum2, sum3 = _rising_sums(count, ratio)
    return (
        count * log_base + logs,
        count - ratio * sum1,
        ratio * sum2,
        ratio * (sum2 - 2.0 * sum3),
        sum1 / base,
        -sum2 / base,
        (2.0 * sum3 - sum2) / base,
        (sum2 - sum1) / (max(step, 1e-100) * base),
    )


def rising_logs(counts: Floats, step: Floats | float) -> tuple[Floats, ...]:
    """Σ_{j<count} log(1 + j·step) and its first two derivatives in the step."""
    out = np.empty((3, len(counts)))
    out[0] = step
    _rising_logs(counts, out)
    return tuple(out)


@lean_kernel
def _rising_logs(counts: Floats, out: Floats) -> None:
    for i in range(len(counts)):
        step = out[0, i]
        logs, sum1, sum2, _ = _rising_sums(counts[i], step)
        out[0, i], out[1, i], out[2, i] = logs, sum1, (sum2 - sum1) / max(step, 1e-100)


@lean_kernel
def log_gamma(x: float) -> tuple[float, float, float]:
    """log Γ(x) and its first two derivatives, by Stirling's series once x has been raised to 10."""
    product, first, second = 1.0, 0.0, 0.0
    while x < 10.0:
        product, first, second, x = product * x, first - 1.0 / x, second + 1.0 / (x * x), x + 1.0
    r, logarithm = 1.0 / x, log(x)
    s = r * r
    value = (x - 0.5) * logarithm - x + 0.9189385332046727 - log(product)
    value += r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188)))))
    first += logarithm - 0.5 * r - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132)))))
    second += r + 0.5 * s + r * s * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66)))))
    return value, first, second
