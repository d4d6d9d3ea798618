"""exp and log in plain arithmetic, which LLVM vectorises; calls into libm would stop that."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from herdstat.runtime.jit import inlined

_LOG2_HIGH = 0.693147180369123816490
_LOG2_LOW = 1.90821492927058770002e-10
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def _bitcast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda typing_context, value: (target(source), generate))


_bits = _bitcast(types.float64, types.int64)
_from_bits = _bitcast(types.int64, types.float64)


@inlined
def clipped(x: float, limit: float) -> float:
    x = limit if x > limit else x
    return -limit if x < -limit else x


@inlined
def exp_and_expm1(x: float) -> tuple[float, float]:
    """eˣ = 2ᵏ eʳ with |r| ≤ ½ log 2, and eʳ by its series."""
    x = clipped(x, 700.0)
    k = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - k * _LOG2_HIGH - k * _LOG2_LOW
    r2 = r * r
    odd = 1 / 6 + r2 * (1 / 120 + r2 * (1 / 5040 + r2 * (1 / 362880 + r2 * (1 / 39916800))))
    even = 1 / 2 + r2 * (1 / 24 + r2 * (1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800 + r2 * (1 / 479001600)))))
    series = r + r2 * (even + r * odd)
    scale = _from_bits((np.int64(np.int32(k)) + 1023) << 52)
    return scale * series + scale, scale * series + (scale - 1.0)


@inlined
def exp(x: float) -> float:
    return exp_and_expm1(x)[0]


@inlined
def _log(x: float, x_less_one: float) -> float:
    """log x = k log 2 + 2 artanh(f / (2 + f)), where x = 2ᵏ(1 + f) and 1 + f lies within a factor √2 of 1."""
    k = (_bits(x) - _ROOT_HALF_BITS) >> 52
    f = x_less_one if k == 0 else _from_bits(_bits(x) - (k << 52)) - 1.0
    s = f / (2.0 + f)
    s2 = s * s
    s4 = s2 * s2
    first = 2 / 3 + s4 * (2 / 7 + s4 * (2 / 11 + s4 * (2 / 15 + s4 * (2 / 19))))
    second = 2 / 5 + s4 * (2 / 9 + s4 * (2 / 13 + s4 * (2 / 17)))
    return float(np.int32(k)) * 0.6931471805599453 + s * (2.0 + s2 * first + s4 * second)


@inlined
def log(x: float) -> float:
    return _log(x, x - 1.0)


@inlined
def log1p(x: float) -> float:
    return _log(1.0 + x, x)


@inlined
def logistic(x: float) -> tuple[float, float, float]:
    """log(1 + eˣ), p = 1 / (1 + e⁻ˣ) and 1 − p, each to full precision in both tails."""
    small = exp(-abs(x))
    larger = 1.0 / (1.0 + small)
    positive = x > 0.0
    return (
        log1p(small) + (x if positive else 0.0),
        larger if positive else small * larger,
        small * larger if positive else larger,
    )


@inlined
def log1p_bend(x: float) -> tuple[float, float, float, float]:
    """log(1 + x), 1 / (1 + x), the bend (log(1 + x) − x / (1 + x)) / x², which tends to ½ at 0, and its derivative."""
    logarithm = log1p(x)
    over_x, inverse, is_small = 1.0 / x, 1.0 / (1.0 + x), x < 0.005
    series = 1 / 2 - x * (2 / 3 - x * (3 / 4 - x * (4 / 5 - x * (5 / 6 - x * (6 / 7 - x * (7 / 8))))))
    slope_series = -2 / 3 + x * (3 / 2 - x * (12 / 5 - x * (10 / 3 - x * (30 / 7))))
    bend = (logarithm - x * inverse) * over_x * over_x
    slope = (inverse * inverse - 2.0 * bend) * over_x
    return logarithm, inverse, series if is_small else bend, slope_series if is_small else slope
