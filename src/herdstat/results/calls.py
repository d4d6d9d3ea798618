"""A call as a user would type it, so that a report can say how to repeat it."""

from collections.abc import Callable, Mapping, Set
from functools import cache
from inspect import Parameter, signature
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data import Table
from herdstat.results.result import Result


def call_text(function: Callable[..., Any], arguments: Mapping[str, object]) -> str:
    """`hs.function(...)`, or `.method(...)`, from `locals()` or the like. What is at its default is left out."""
    words = []
    for name, default in _defaults(function).items():
        value = arguments.get(name, default)
        if value is default or (type(value) is type(default) and value == default):
            continue
        words.append(_shown(value, name) if default is Parameter.empty else f"{name}={_shown(value, name)}")
    return f"{'hs' * ('.' not in function.__qualname__)}.{function.__name__}({', '.join(words)})"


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
    elif isinstance(value, Table) and value.path:
        value = value.path
    if value is None or isinstance(value, str | int | float | range):
        return repr(value)
    if isinstance(value, PathLike):
        return repr(str(value))
    if isinstance(value, Result):
        return value.origin.call
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_shown(item, name)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_shown(item, name) for item in value)
        return f"({items})" if isinstance(value, tuple) and len(value) > 1 else f"[{items}]"
    return name
