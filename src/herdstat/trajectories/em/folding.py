"""Helpers that may reorder their sums."""

from typing import Any, cast

import numba

from herdstat.jit import Function


def inlined_sums(function: Function) -> Function:
    """As `jit.inlined`, but its sums vectorise.

    A kernel that calls another kernel runs one build of it when just compiled and another when loaded from the cache,
    and the two add in different orders. Folded in, there is only one build, so a first run has the same last digits.
    """
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "_nrt": False}
    options |= {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
