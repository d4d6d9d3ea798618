"""Where a result came from: the call as a user would type it, so that a report can say how to repeat it."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from inspect import Parameter, signature
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Origin:
    """Where a result came from."""

    call: str
    """The Python call that repeats it."""
    seed: int | None = None
    """The seed of its random numbers, if it drew any."""
    notes: tuple[str, ...] = ()
    """What was tidied or left out of the input."""
    inputs: tuple[Path, ...] = field(default=(), metadata={"saved": False})
    """Files that were read, and so must never be written."""

    def saved(self) -> dict[str, Any]:
        return {"call": self.call, "seed": self.seed, "notes": self.notes}


def call_text(function: Callable[..., Any], arguments: Mapping[str, object]) -> str:
    """`hs.function(...)`, or `.method(...)`, from `locals()` or the like. What is at its default is left out."""
    words = []
    for name, default in _defaults(function).items():
        value = arguments.get(name, default)
        if value is default or (type(value) is type(default) and value == default):
            continue
        words.append(_shown(value, name) if default is Parameter.empty else f"{name}={_shown(value, name)}")
    owner = "" if "." in function.__qualname__ else "hs"
    return f"{owner}.{function.__name__}({', '.join(words)})"


@cache
def _defaults(function: Callable[..., Any]) -> dict[str, object]:
    """Without `jobs`, which changes no result."""
    return {name: each.default for name, each in signature(function).parameters.items() if name not in ("self", "jobs")}


def _shown(value: object, name: str) -> str:
    """A table goes by the name of its argument."""
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        value = value.tolist()
    elif isinstance(value, Set):
        value = sorted(value)
    elif isinstance(value, pd.DataFrame):
        return name
    elif isinstance(path := getattr(value, "path", None), Path):  # a file that is already read
        value = path
    if value is None or isinstance(value, str | int | float | range):
        return repr(value)
    if isinstance(value, PathLike):
        return repr(str(value))
    if isinstance(origin := getattr(value, "origin", None), Origin):
        return origin.call
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_shown(item, name)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_shown(item, name) for item in value)
        return f"({items})" if isinstance(value, tuple) and len(value) > 1 else f"[{items}]"
    return name
