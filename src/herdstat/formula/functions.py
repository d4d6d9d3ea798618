"""The functions that a formula may call. Those that learn from the data keep what they learn in `state`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from formulaic.transforms import basis_spline, natural_cubic_spline, poly

from herdstat.errors import require_whole
from herdstat.runtime.arrays import Floats

State = dict[str, Any]

_MOST_COLUMNS = 50

PLAIN: dict[str, Callable[[Floats], Floats]] = {
    "I": np.asarray,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}


def _center(state: State, x: Floats) -> Floats:
    return x - state.setdefault("mean", float(x.mean()))


def _scale(state: State, x: Floats) -> Floats:
    if "sd" not in state:
        state["sd"] = float(x.std(ddof=1))
    return _center(state, x) / state["sd"]


def _poly(state: State, x: Floats, degree: float = 1, raw: bool = False) -> Floats:
    # JSON has no integer keys, so formulaic's state is kept as lists.
    theirs = {name: dict(enumerate(values)) for name, values in state.items()}
    basis = poly(x, _count("degree", degree), raw=bool(raw), _state=theirs)
    state.update({name: [float(values[k]) for k in range(len(values))] for name, values in theirs.items()})
    return np.asarray(basis).T


def _bs(
    state: State, x: Floats, df: float | None = None, knots: Sequence[float] | None = None, degree: float = 3
) -> Floats:
    size = None if df is None else _count("df", df)
    basis = basis_spline(x, size, knots, _count("degree", degree), extrapolation="extend", _state=state)
    return np.array(list(basis.values()))


def _ns(state: State, x: Floats, df: float = 1, knots: Sequence[float] | None = None) -> Floats:
    """The natural cubic splines of R's `ns`, with the same knots. Column k is 1 at knot k and 0 at the others."""
    if not state:
        inner = np.quantile(x, np.linspace(0, 1, _count("df", df) + 1)[1:-1]) if knots is None else knots
        state["knots"] = np.unique([x.min(), *inner, x.max()]).tolist()
    low, *inner, high = state["knots"]
    if not inner:
        return ((x - low) / (high - low))[None]
    return np.array(list(natural_cubic_spline(x, knots=inner, lower_bound=low, upper_bound=high).values()))[1:]


def _count(name: str, value: float) -> int:
    require_whole(name, int(value) if value == int(value) else value, 1, _MOST_COLUMNS)
    return int(value)


LEARNING: dict[str, Callable[..., Floats]] = {"center": _center, "scale": _scale, "poly": _poly, "bs": _bs, "ns": _ns}
