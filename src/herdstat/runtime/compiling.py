"""Lets the command hear when numba compiles, without importing numba in commands that never need it."""

from collections.abc import Callable
from functools import cache
from typing import Any

on_first: list[Callable[[], None]] = []
"""Each is called once, when a kernel is not in the cache."""


@cache
def listen() -> None:
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, event: Any) -> None:
            while on_first:
                on_first.pop()()

        def on_end(self, event: Any) -> None:
            pass

    event.register("numba:compile", Listener())
