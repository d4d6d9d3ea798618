"""The table through which the engine asks a family for log densities and their derivatives.

A table has CHUNK columns, one for each data row, and the rows named below. Kernels get it flat: with constant offsets
the compiler can see that the rows do not overlap, and vectorises. A log density ℓ is a function of up to four
variables, of which the first two, the predictors, can hold random effects.

The engine calls a family's kernels by their addresses. So it is compiled once for all families, and a family only
when it is used.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from herdstat.families.elementary import clipped
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel

CHUNK = 256

MEAN, ZERO, DISPERSION, EXTRA = range(4)
PREDICTOR_NAMES = ("mean", "zero", "dispersion")

OUTCOME, TRIALS = 0, 1
VARIABLE = 2  # and then one row for each variable
VALUE = 6
FIRST = 7  # by variable
_SECOND = 11
_THIRD = 21
TABLE_ROWS = 31

_LARGEST_LOG_MEAN = 100.0
_SIGNATURE = (types.float64[::1], types.int64)

Terms = tuple[float, float, float, float, float, float, float, float]
"""ℓ and its first three derivatives in the mean predictor η; those of ℓ, ℓ′ and ℓ″ in the dispersion φ; and ∂²ℓ/∂φ²."""


def second(a: int, b: int) -> int:
    """The row of ∂²ℓ/∂a∂b."""
    return _SECOND + max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


def third(a: int, b: int, c: int) -> int:
    """The row of ∂³ℓ/∂a∂b∂c, where a and b are predictors."""
    return _THIRD + a + b + (c if c <= ZERO else 3 * c - 2)


def _starts(*rows: int) -> tuple[int, ...]:
    return tuple(row * CHUNK for row in rows)


def starts_of_terms(variable: int) -> tuple[int, ...]:
    """Where the last four of `Terms` go in the flat table, for this variable in the place of the dispersion."""
    return _starts(FIRST + variable, second(MEAN, variable), third(MEAN, MEAN, variable), second(variable, variable))


_L0, _L1, _L2, _L3 = _starts(VALUE, FIRST, second(MEAN, MEAN), third(MEAN, MEAN, MEAN))
_D0, _D1, _D2, _DD = starts_of_terms(DISPERSION)
_E0, _E1, _E2, _EE = starts_of_terms(EXTRA)
_DE = second(DISPERSION, EXTRA) * CHUNK
AT_TRIALS, AT_MEAN, AT_ZERO, AT_DISPERSION, AT_EXTRA = _starts(*range(TRIALS, VALUE))
"""Where the inputs start in the flat table. The outcome starts at 0."""


@inlined
def log_mean(table: Floats, i: int) -> float:
    return clipped(table[AT_MEAN + i], _LARGEST_LOG_MEAN)


@inlined
def store(table: Floats, i: int, terms: Terms) -> None:
    table[_L0 + i], table[_L1 + i], table[_L2 + i], table[_L3 + i] = terms[0], terms[1], terms[2], terms[3]
    table[_D0 + i], table[_D1 + i], table[_D2 + i], table[_DD + i] = terms[4], terms[5], terms[6], terms[7]


@inlined
def stored(table: Floats, i: int) -> Terms:
    return (
        table[_L0 + i],
        table[_L1 + i],
        table[_L2 + i],
        table[_L3 + i],
        table[_D0 + i],
        table[_D1 + i],
        table[_D2 + i],
        table[_DD + i],
    )


@inlined
def store_extra(table: Floats, i: int, terms: tuple[float, float, float, float], with_dispersion: float) -> None:
    """The last four of `Terms` for the extra variable, and the mixed derivative in it and the dispersion."""
    table[_E0 + i], table[_E1 + i], table[_E2 + i], table[_EE + i] = terms
    table[_DE + i] = with_dispersion


@inlined
def added(a: Terms, b: Terms) -> Terms:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]


@inlined
def chained(g0: float, g1: float, g2: float, g3: float, inner: Terms) -> Terms:
    """The terms of g(inner), from g and its first three derivatives."""
    _, d1, d2, d3, p0, p1, p2, pp = inner
    return (
        g0,
        g1 * d1,
        g1 * d2 + g2 * d1 * d1,
        g1 * d3 + d1 * (3.0 * g2 * d2 + g3 * d1 * d1),
        g1 * p0,
        g1 * p1 + g2 * d1 * p0,
        g1 * p2 + g2 * (p0 * d2 + 2.0 * d1 * p1) + g3 * p0 * d1 * d1,
        g1 * pp + g2 * p0 * p0,
    )


_WITH_DISPERSION = _starts(
    FIRST + DISPERSION,
    *(second(variable, DISPERSION) for variable in (MEAN, ZERO, EXTRA)),
    *(third(MEAN, MEAN, DISPERSION) + pair for pair in range(3)),
)


@lean_kernel
def to_log_dispersion(table: Floats, size: int) -> None:
    """Turn derivatives in φ into derivatives in log φ, which is what a dispersion formula predicts."""
    for i in range(size):
        dispersion = table[AT_DISPERSION + i]
        table[_DD + i] = dispersion * (dispersion * table[_DD + i] + table[_D0 + i])
        for start in _WITH_DISPERSION:
            table[start + i] *= dispersion


def new_table() -> Floats:
    """(TABLE_ROWS, CHUNK), starting on a cache line so that no vector load straddles two."""
    spare = np.zeros(TABLE_ROWS * CHUNK + 8)
    skip = -spare.__array_interface__["data"][0] % 64 // 8
    table = spare[skip : skip + TABLE_ROWS * CHUNK].reshape(TABLE_ROWS, CHUNK)
    table[TRIALS] = 1.0
    return table


@cache
def address_of(kernel: Any) -> int:
    """Of a kernel's machine code, for `call_at`. This compiles it."""
    kernel.compile(_SIGNATURE)
    compiled = kernel.overloads[_SIGNATURE]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


operation: Callable[[Any], Callable[..., Any]] = intrinsic  # callers do not pass the typing context


@operation
def call_at(typing_context: Any, address: Any, table: Any, size: Any) -> Any:
    """Inside a kernel: run the family's kernel at `address` on the first `size` columns of the flat table."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, _SIGNATURE)
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        context.call_conv.call_function(builder, function, types.none, _SIGNATURE, arguments[1:])
        return context.get_dummy_value()

    return types.none(types.int64, *_SIGNATURE), generate
