"""Eight numbers as one value inside a kernel, which the processor adds or multiplies at once.

Quadrature works on eight nodes at a time. Its loops are too short for the compiler to vectorise, so they are written
with these. An index is that of the first of the eight in a flat array, and is not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from herdstat.families.table import operation

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ("contract",)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("herdstat_lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES, _FLAT = _Lanes(), types.float64[::1]


def _coded(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, _, arguments: emit(context, builder, *arguments)


def _pointer(context: Any, builder: Any, array: Any, index: Any) -> Any:
    data = context.make_array(_FLAT)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), order))


@operation
def load(typing_context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, array: Any, index: Any) -> Any:
        return builder.load(_pointer(context, builder, array, index), align=8)

    return _coded(_LANES(_FLAT, types.int64), emit)


@operation
def store(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, array: Any, index: Any, values: Any) -> Any:
        builder.store(values, _pointer(context, builder, array, index), align=8)
        return context.get_dummy_value()

    return _coded(types.none(_FLAT, types.int64, _LANES), emit)


@operation
def repeated(typing_context: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, number: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), number, ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * LANES)

    return _coded(_LANES(types.float64), emit)


@operation
def times(typing_context: Any, a: Any, b: Any) -> Any:
    return _coded(_LANES(_LANES, _LANES), lambda _, builder, a, b: builder.fmul(a, b, flags=_FLAGS))


@operation
def plus_product(typing_context: Any, start: Any, a: Any, b: Any) -> Any:
    """start + a·b."""

    def emit(context: Any, builder: Any, start: Any, a: Any, b: Any) -> Any:
        return builder.fadd(start, builder.fmul(a, b, flags=_FLAGS), flags=_FLAGS)

    return _coded(_LANES(_LANES, _LANES, _LANES), emit)


@operation
def total(typing_context: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any) -> Any:
        for half in (4, 2, 1):
            values = builder.fadd(values, _shuffled(builder, values, [(lane + half) % LANES for lane in range(LANES)]))
        return builder.extract_element(values, ir.IntType(32)(0))

    return _coded(types.float64(_LANES), emit)
