"""The functions that a formula may call, with R's arguments. Those that learn from the data keep that in `state`.

formulaic is imported only for a polynomial or a spline, since importing it takes longer than a small analysis.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from herdstat.data import Factor
from herdstat.data.dates import as_days
from herdstat.data.spelling import as_text, truth
from herdstat.errors import FormulaError, did_you_mean, require_whole
from herdstat.runtime.arrays import Floats

State = dict[str, Any]

MOST_BASIS_COLUMNS = 50
MOST_CLASSES = 1_000


class RowError(Exception):
    """Some rows cannot be computed. `bad` marks them."""

    def __init__(self, bad: np.ndarray, problem: str) -> None:
        self.bad, self.problem = bad, problem


def as_numbers(value: Any) -> Any:
    """A date in quotes becomes days, and a yes/no factor becomes ones and zeros."""
    if isinstance(value, str):
        return as_days(value)
    if isinstance(value, Factor):
        truths = list(map(truth, value.levels))
        if None in truths:
            raise FormulaError(f"'{value.levels[truths.index(None)]}' is a category, where a number is needed.")
        return np.array(truths, float)[value.codes]
    return value


def as_factor(value: Any) -> Factor:
    if isinstance(value, Factor):
        return value
    if isinstance(value, str):
        return Factor(np.zeros((), int), [value])
    if isinstance(value, list) or np.ndim(value) > 1:
        raise TypeError("only one value for each row can be a factor")
    if not np.isfinite(value).all():
        raise RowError(~np.isfinite(value), "is undefined or infinite")
    distinct, codes = np.unique(value, return_inverse=True)
    return Factor(codes.reshape(np.shape(value)), [as_text(float(f"{number:.15g}")) for number in distinct])


def level_place(levels: Sequence[str], label: object) -> int | None:
    """Where a label that the user typed stands among `levels`, whatever its letter case."""
    text = as_text(label)
    if text in levels:
        return levels.index(text)
    return next((place for place, level in enumerate(levels) if level.casefold() == text.casefold()), None)


def _required_place(levels: Sequence[str], label: object) -> int:
    place = level_place(levels, label)
    if place is None:
        raise FormulaError(f"there is no level '{as_text(label)}'.{did_you_mean(as_text(label), levels)}")
    return place


def is_equal(left: Any, right: Any) -> Any:
    if isinstance(right, Factor) and not isinstance(left, Factor):
        left, right = right, left
    if not isinstance(left, Factor):
        return as_numbers(left) == as_numbers(right)
    if isinstance(right, Factor):
        return left.places_in(right.levels) == right.codes
    if isinstance(right, str) or (np.ndim(right) == 0 and as_text(right) in left.levels):
        return left.codes == _required_place(left.levels, right)
    return as_numbers(left) == right


def is_among(value: Any, choices: Any) -> Any:
    return reduce(np.logical_or, (is_equal(value, each) for each in _listed(choices)))


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _combined(*values: Any) -> list[Any]:
    items = [item for value in values for item in _listed(value)]
    if not items or any(isinstance(item, Factor) or np.ndim(item) for item in items):
        raise FormulaError("c() lists numbers or levels, not columns. For a factor, write C() with a capital.")
    return items


def _log(x: Floats, base: float | None = None) -> Floats:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Floats, digits: float = 0) -> Floats:
    return np.round(x, int(digits))


def _ifelse(test: Any, yes: Any, no: Any) -> Floats | Factor:
    chosen = as_numbers(test) != 0
    if not isinstance(yes, str | Factor) and not isinstance(no, str | Factor):
        return np.where(chosen, yes, no)
    yes, no = as_factor(yes), as_factor(no)
    levels = sorted({*yes.levels, *no.levels}, key=lambda level: (level.casefold(), level))
    return Factor(np.where(chosen, yes.places_in(levels), no.places_in(levels)), levels)


def _as_numeric(x: Any) -> Any:
    """A factor's levels count from 1, as in R, except that no and yes are 0 and 1."""
    return x.codes + 1.0 if isinstance(x, Factor) and None in map(truth, x.levels) else as_numbers(x)


def _factor(x: Any, levels: Any = None, labels: Any = None, ref: Any = None) -> Factor:
    factor = as_factor(x)
    if levels is not None:
        listed = list(dict.fromkeys(map(as_text, _listed(levels))))
        places = [level_place(listed, level) for level in factor.levels]
        factor = Factor(np.array([-1 if place is None else place for place in places], int)[factor.codes], listed)
        if (factor.codes < 0).any():
            raise RowError(factor.codes < 0, "does not list the level")
    if labels is not None:
        factor = _relabelled(factor, labels)
    return factor if ref is None else _relevel(factor, ref)


def _relabelled(factor: Factor, labels: Any) -> Factor:
    texts = list(map(as_text, _listed(labels)))
    if len(texts) != len(factor.levels):
        raise FormulaError(f"there are {len(texts)} labels for {len(factor.levels)} levels.")
    levels = list(dict.fromkeys(texts))
    return Factor(Factor(factor.codes, texts).places_in(levels), levels)


def _relevel(x: Any, ref: Any) -> Factor:
    factor = as_factor(x)
    first = factor.levels[_required_place(factor.levels, ref)]
    levels = sorted(factor.levels, key=lambda level: level != first)
    return Factor(factor.places_in(levels), levels)


def _interaction(*values: Any, sep: str = ".", drop: bool = True) -> Factor:
    """The first factor varies fastest, as in R. Combinations that do not occur are always dropped."""
    joined, *others = map(as_factor, values)
    for factor in others:
        size = len(joined.levels)
        keys, codes = np.unique(factor.codes.astype(np.int64) * size + joined.codes, return_inverse=True)
        joined = Factor(codes, [f"{joined.levels[key % size]}{sep}{factor.levels[key // size]}" for key in keys])
    if len(set(joined.levels)) < len(joined.levels):
        raise FormulaError('two combinations get the same label. Add sep="_".')
    return joined


def _summary(compute: Callable[..., Any]) -> Callable[..., Any]:
    """A summary of the fitted rows, so that a new row is compared with those and not with its own batch."""

    def learned(state: State, x: Floats, *arguments: Any, na_rm: bool = True, **options: Any) -> Any:
        if not state:
            if np.ndim(x) != 1 or len(x) < 2:
                raise TypeError("only a column has a summary")
            state["value"] = compute(x, *arguments, **options).tolist()
        return state["value"]

    return learned


def _quantile(x: Floats, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs if isinstance(probs, list | tuple) else float(probs))


def _center(state: State, x: Floats) -> Floats:
    if "mean" not in state:
        state["mean"] = float(x.mean())
    return x - state["mean"]


def _scale(state: State, x: Floats, center: bool | float = True, scale: bool | float = True) -> Floats:
    centred = _center(state, x) if center is True else x - center
    if scale is True and "sd" not in state:
        state["sd"] = float(np.sqrt(centred @ centred / (len(x) - 1)))
    return centred / (state["sd"] if scale is True else scale or 1.0)


def _cut(
    state: State, x: Floats, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True
) -> Floats | Factor:
    if isinstance(breaks, list):
        edges = np.sort(list(map(as_numbers, breaks)))
    else:
        if not state:
            require_whole("the number of classes", _whole(breaks), 2, MOST_CLASSES)
            edges = np.linspace(x.min(), x.max(), int(breaks) + 1)
            edges[[0, -1]] += np.ptp(x) * np.array([-0.001, 0.001])
            state["breaks"] = edges.tolist()
        edges = np.array(state["breaks"])
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise FormulaError("it needs two or more breaks, all different.")
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    marks = _break_texts(edges)
    levels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(marks)]
    if include_lowest:
        end = 0 if right else -1
        codes[x == edges[end]] = end % len(levels)
        levels[end] = f"[{levels[end][1:-1]}]"
    if (outside := (codes < 0) | (codes >= len(levels))).any():
        raise RowError(outside, f"has no class (they run from {levels[0]} to {levels[-1]})")
    if labels is False:
        return np.asarray(codes + 1, float)
    return Factor(codes, levels) if labels is None else _relabelled(Factor(codes, levels), labels)


def _break_texts(edges: Floats) -> list[str]:
    """With at least three digits, as in R, but never fewer than a whole number needs."""
    finite = np.abs(edges[np.isfinite(edges)])
    for digits in range(max(3, len(str(int(finite.max(initial=0))))), 18):
        texts = [np.format_float_positional(edge, digits, fractional=False, trim="-") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    return [text.replace("inf", "Inf") for text in texts]


def _poly(state: State, x: Floats, degree: float = 1, raw: bool = False) -> Floats:
    from formulaic.transforms import poly

    # JSON has no integer keys, so formulaic's state is kept as lists.
    theirs = {name: dict(enumerate(values)) for name, values in state.items()}
    basis = poly(x, _count("degree", degree), raw=bool(raw), _state=theirs)
    state.update({name: [float(values[k]) for k in range(len(values))] for name, values in theirs.items()})
    return np.asarray(basis).T


def _bs(
    state: State, x: Floats, df: float | None = None, knots: Any = None, degree: float = 3, Boundary_knots: Any = None
) -> Floats:
    from formulaic.transforms import basis_spline

    size, inner = None if df is None else _count("df", df), None if knots is None else sorted(_knots(knots))
    ends = (
        {} if Boundary_knots is None else dict(zip(("lower_bound", "upper_bound"), _knots(Boundary_knots), strict=True))
    )
    basis = basis_spline(x, size, inner, _count("degree", degree), extrapolation="extend", _state=state, **ends)
    return np.array(list(basis.values()))


def _ns(state: State, x: Floats, df: float = 1, knots: Any = None, Boundary_knots: Any = None) -> Floats:
    """The natural cubic splines of R's `ns`, with the same knots. Column k is 1 at knot k and 0 at the others."""
    from formulaic.transforms import natural_cubic_spline

    if not state:
        low, high = (x.min(), x.max()) if Boundary_knots is None else _knots(Boundary_knots)
        shares = np.linspace(0, 1, _count("df", df) + 1)[1:-1]
        inner = np.quantile(x[(low <= x) & (x <= high)], shares) if knots is None else _knots(knots)
        state["knots"] = np.unique([low, *inner, high]).tolist()
    low, *inner, high = state["knots"]
    if not inner:
        return ((x - low) / (high - low))[None]
    return np.array(list(natural_cubic_spline(x, knots=inner, lower_bound=low, upper_bound=high).values()))[1:]


def _knots(knots: Any) -> list[float]:
    return [float(as_numbers(knot)) for knot in _listed(knots)]


def _whole(value: float) -> float:
    return int(value) if value == int(value) else float(value)


def _count(name: str, value: float) -> int:
    require_whole(name, _whole(value), 1, MOST_BASIS_COLUMNS)
    return int(value)


def _seq(start: float, to: float, by: float = 1) -> list[float]:
    count = int((to - start) / by + 1e-10) + 1
    require_whole("the length of a sequence", count, 1, MOST_CLASSES)
    return (start + by * np.arange(count)).tolist()


def _one_argument(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """numpy would take a second argument for the array to write to."""
    return lambda x: function(x)


_UFUNCS = ("abs", "cos", "exp", "floor", "log10", "log1p", "log2", "sin", "sqrt")

OF_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: _one_argument(getattr(np, name)) for name in _UFUNCS},
    "as.Date": lambda x: x,
    "ceiling": _one_argument(np.ceil),
    "log": _log,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "round": _round,
    "seq": _seq,
}
OF_ANYTHING: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "c": _combined,
    "as.numeric": _as_numeric,
    "ifelse": _ifelse,
}
OF_FACTORS: dict[str, Callable[..., Factor]] = {"C": _factor, "interaction": _interaction, "relevel": _relevel}
LEARNING: dict[str, Callable[..., Any]] = {
    "bs": _bs,
    "center": _center,
    "cut": _cut,
    "max": _summary(lambda x: x.max()),
    "mean": _summary(lambda x: x.mean()),
    "median": _summary(lambda x: np.median(x)),
    "min": _summary(lambda x: x.min()),
    "ns": _ns,
    "poly": _poly,
    "quantile": _summary(_quantile),
    "scale": _scale,
    "sd": _summary(lambda x: x.std(ddof=1)),
}
