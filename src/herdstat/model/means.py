"""Adjusted means and their contrasts.

A *reference grid* sets some columns in every row, predicts each row for a new group, and averages. It edits the data's
columns and not the design's, so interactions, splines, offsets and both parts all follow.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Factor
from herdstat.data.dates import as_dates
from herdstat.errors import HerdstatError, did_you_mean
from herdstat.families.family import Shape
from herdstat.formula.variables import Variables
from herdstat.model.estimation import Estimation
from herdstat.model.expectation import linearise, mean_of
from herdstat.model.fitted import Model
from herdstat.model.inference import (
    Estimand,
    Inferred,
    Link,
    Quantities,
    by_bootstrap,
    by_profile,
    critical_values,
    fall_to_zero,
    infer,
)
from herdstat.model.outcome import multipliers, weights_of
from herdstat.model.rows import in_new_groups
from herdstat.model.sample import Sample
from herdstat.results.result import Result, plain
from herdstat.results.wording import covariate_value
from herdstat.runtime.arrays import Floats, Ints

MOST_CELLS, MOST_CONTRASTS = 2000, 5000
CURVE_POINTS = 41
_MOST_ROWS, _FEWEST_ROWS, _ROWS_IN_ALL, _PIECE = 20_000, 2000, 400_000, 30_000
_ANGLES = np.linspace(0, 2 * math.pi, 360, endpoint=False)
CONTRAST_COLUMNS = ("ratio", "ratio_lower", "ratio_upper", "difference", "difference_lower", "difference_upper", "p")


class ReferenceGrid:
    """The mean in each cell, as an estimand. `cells` has, for each column that is set, its value in each cell.

    The number `raised` keeps each row's own value in the first cell, and is one higher in each next.
    """

    def __init__(
        self,
        model: Model,
        variables: Variables,
        weights: Floats | None,
        cells: Mapping[str, Any],
        n_cells: int,
        raised: str | None = None,
    ) -> None:
        self._model, family = model, model.family.of_interest
        self.link = Link(*family.mean_range(Shape()))
        chosen, self._weights = representatives(model, variables, weights, set(cells), n_cells)
        self._pieces, per_piece = [], max(1, _PIECE // len(chosen))
        for first in range(0, n_cells, per_piece):
            which = np.repeat(np.arange(first, min(first + per_piece, n_cells)), len(chosen))
            values = {
                name: Factor(each.codes[which], each.levels) if isinstance(each, Factor) else each[which]
                for name, each in cells.items()
            }
            tiled = variables.take(np.resize(chosen, len(which)), keep_levels=True)
            values |= {raised: tiled.numbers[raised] + which} if raised else {}
            self._pieces.append(in_new_groups(model, tiled.with_values(values)))
        self._last: tuple[bytes, Quantities] | None = None

    def __call__(self, vector: Floats) -> Quantities:
        """On the link's scale."""
        if self._last is None or self._last[0] != vector.tobytes():
            found = [
                linearise(self._model, rows, mean_of(self._model.family.of_interest, rows), vector)
                for rows in self._pieces
            ]
            values = np.concatenate([each.values.reshape(-1, len(self._weights)) @ self._weights for each in found])
            gradient = np.hstack(
                [each.gradient.reshape(len(vector), -1, len(self._weights)) @ self._weights for each in found]
            )
            self._last = vector.tobytes(), self.link.of(values, gradient.T)[0]
        return self._last[1]

    def on_scale(self, link: Link) -> Estimand:
        def estimand(vector: Floats) -> Quantities:
            values, jacobian = self(vector)
            means = self.link.back(values)
            return link.of(means, jacobian / self.link.of(means, jacobian)[1][:, None])[0]

        return self if link == self.link else estimand


def representatives(
    model: Model, variables: Variables, weights: Floats | None, fixed: set[str], n_cells: int
) -> tuple[Ints, Floats]:
    """Rows to average over, and their shares. Rows that agree in all other columns are taken once.

    Of a great many different rows some are chosen, evenly along the mean predictor.
    """
    specification, size = model.specification, len(variables.rows)
    weights = np.ones(size) if weights is None else weights
    read = [name for formula in specification.formulas for name in formula.predictor_columns]
    most, codes, count = max(_FEWEST_ROWS, min(_MOST_ROWS, _ROWS_IN_ALL // n_cells)), np.zeros(size, np.int64), 1
    for name in dict.fromkeys(name for name in read if name not in fixed):
        column = variables.column(name)
        if not isinstance(column, Factor) and len(pd.unique(column[: 4 * most])) > most:
            count = size
            break
        own, distinct = (column.codes, column.levels) if isinstance(column, Factor) else pd.factorize(column)
        codes, combinations = pd.factorize(codes * len(distinct) + own)
        if (count := len(combinations)) > most:
            break
    if count <= most:
        firsts = np.empty(count, np.intp)
        firsts[codes] = np.arange(size)
        return firsts, np.bincount(codes, weights) / weights.sum()
    order = np.argsort(in_new_groups(model, variables).fixed(model, model.estimates.vector)[0][0])
    cumulative = np.cumsum(weights[order])
    return order[np.searchsorted(cumulative, (np.arange(most) + 0.5) * cumulative[-1] / most)], np.full(most, 1 / most)


@dataclass(frozen=True)
class Axis:
    """The values that one column takes in a grid."""

    name: str
    levels: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    """One of the two."""
    is_date: bool = False

    def __len__(self) -> int:
        return len(self.levels or self.numbers)

    def at(self, places: Ints) -> Factor | Floats:
        return Factor(places, self.levels) if self.levels else np.array(self.numbers)[places]

    def given(self, variables: Variables) -> np.ndarray:
        """With the type that the column has in the data."""
        return (
            variables.table.as_given(self.name, self.levels)
            if self.levels
            else variables.as_given(self.name, self.numbers)
        )

    def texts(self) -> list[str]:
        return list(self.levels) or [covariate_value(as_dates(each) if self.is_date else each) for each in self.numbers]


@dataclass(frozen=True)
class Adjusted:
    """Means in the cells of `by` and, fastest, of `of`. It holds no rows, so a saved model can keep it."""

    of: Axis
    by: tuple[Axis, ...]
    at: tuple[Axis, ...]
    means: Floats
    """(cells, 3): with the limits."""
    pairs: Ints
    """(contrasts, 2): a cell, and the one that it is set against."""
    contrasts: Floats
    """(contrasts, `CONTRAST_COLUMNS`)"""

    def places(self) -> Ints:
        """(cells, axes): each cell's place along each of `by`, and last along `of`."""
        return np.array(list(product(*(range(len(axis)) for axis in (*self.by, self.of)))))

    def cell_names(self) -> list[tuple[str, str]]:
        """For each cell, its value of `of`, and where it lies among the other columns."""
        others = [[f"{axis.name} {text}" for text in axis.texts()] for axis in self.by]
        return [(own, " and ".join(where)) for *where, own in product(*others, self.of.texts())]

    def contrast_labels(self) -> list[str]:
        """As in "B against A, at year 2014"."""
        names = self.cell_names()
        return [
            ", at ".join(filter(None, [f"{names[own][0]} against {names[other][0]}", names[own][1]]))
            for own, other in self.pairs.tolist()
        ]


def axis_of(model: Model, variables: Variables, name: str, given: object = None, default: str = "typical") -> Axis:
    """A number takes the values `given`, or else a `curve` through its range, or its `typical` low, middle and high."""
    specification = model.specification
    known = [column for formula in specification.formulas for column in formula.predictor_columns]
    known += [specification.multiplier] if isinstance(specification.multiplier, str) else []
    if name not in known:
        is_group = any(name in formula.group_columns for formula in specification.formulas)
        hint = (
            " It is a grouping factor, and means average over its groups."
            if is_group
            else did_you_mean(str(name), known)
        )
        raise HerdstatError(
            f"'{name}' is no predictor of the model.{hint} Choose from: {', '.join(dict.fromkeys(known)) or 'none'}."
        )
    column, is_date = variables.column(name), name in variables.date_columns
    if given is not None:
        listed = (
            list(given)
            if isinstance(given, Sequence | np.ndarray | pd.Series | pd.Index) and not isinstance(given, str)
            else [given]
        )
        if not listed:
            raise HerdstatError(f"at gives no value for '{name}'.")
        column = variables.take(np.zeros(len(listed), int), keep_levels=True).with_values({name: listed}).column(name)
        values = column.texts().tolist() if isinstance(column, Factor) else column.tolist()
        return Axis(
            name,
            **{"levels" if isinstance(column, Factor) else "numbers": tuple(dict.fromkeys(values))},
            is_date=is_date,
        )
    if isinstance(column, Factor):
        return Axis(name, tuple(column.levels))
    distinct = np.unique(column[:: 1 + len(column) // 50_000])
    if default == "curve":
        values = distinct if len(distinct) <= 2 else np.linspace(column.min(), column.max(), CURVE_POINTS)
    elif len(distinct) <= 3:
        values = distinct
    else:
        values = np.quantile(column[:: 1 + len(column) // 50_000], [0.1, 0.5, 0.9], method="nearest")
        values = values if values[0] < values[-1] else distinct[[0, len(distinct) // 2, -1]]
        digits = 1 - math.floor(math.log10(values[-1] - values[0]))
        values = np.unique(np.clip(values.round(max(digits, 0)), distinct[0], distinct[-1]))
    return Axis(name, numbers=tuple((np.unique(values.round()) if is_date else values).tolist()), is_date=is_date)


@dataclass(frozen=True)
class Procedure:
    """How intervals are found. Only t and Wald's can do without the fit's rows."""

    level: float = 0.95
    estimation: Estimation | None = None
    is_profile: bool = False
    refits: Floats | None = None

    def infer(self, model: Model, estimand: Estimand, together: bool = False) -> Inferred:
        found = infer(model, estimand, self.level, together=together)
        if self.is_profile and self.estimation:
            return by_profile(self.estimation, estimand, found)
        return found if self.refits is None else by_bootstrap(model, estimand, found, self.refits, self.level)

    def means(self, model: Model, grid: ReferenceGrid) -> Floats:
        """(cells, 3): with the limits."""
        linked = self.infer(model, grid)
        return grid.link.back(np.array([linked.estimate, linked.lower, linked.upper]).T)


def adjusted_means(
    model: Model,
    variables: Variables,
    of: Axis,
    by: Sequence[Axis],
    at: Sequence[Axis],
    against: int | str | None,
    method: Procedure,
) -> Adjusted:
    """`against` is the place of the reference along `of`, "pairs" for all of them, or None for no contrasts."""
    n_cells = math.prod(map(len, (of, *by)))
    within = (
        [(later, earlier) for earlier in range(len(of)) for later in range(earlier + 1, len(of))]
        if against == "pairs" and len(of) <= 100
        else []
    )
    within = [(other, against) for other in range(len(of)) if other != against] if isinstance(against, int) else within
    if (
        n_cells > MOST_CELLS
        or n_cells // len(of) * len(within) > MOST_CONTRASTS
        or (against == "pairs" and len(of) > 100)
    ):
        raise HerdstatError(
            f"That makes {n_cells:,} means; the limits are {MOST_CELLS:,} means and {MOST_CONTRASTS:,} contrasts. "
            "Choose fewer levels with at, or one reference with against."
        )
    found = Adjusted(
        of, tuple(by), tuple(at), np.empty((0, 3)), np.empty((0, 2), int), np.empty((0, len(CONTRAST_COLUMNS)))
    )
    cells = {axis.name: axis.at(places) for axis, places in zip((*by, of), found.places().T, strict=True)}
    cells |= {axis.name: axis.at(np.zeros(n_cells, int)) for axis in at}
    grid = ReferenceGrid(model, variables, weights_of(model.specification, variables), cells, n_cells)
    means = method.means(model, grid)
    if not within:
        return replace(found, means=means)
    families = [first + np.array(within) for first in range(0, n_cells, len(of))]
    contrasts = np.concatenate([contrast(model, grid, means, pairs, method) for pairs in families])
    return replace(found, means=means, pairs=np.concatenate(families), contrasts=contrasts)


def contrast(
    model: Model, grid: ReferenceGrid, means: Floats, pairs: Ints, method: Procedure, together: bool = True
) -> Floats:
    """(pairs, `CONTRAST_COLUMNS`). Ratios lead, unless the means are on a plain scale or are scores."""
    own, other = pairs.T
    found = np.full((len(pairs), len(CONTRAST_COLUMNS)), np.nan)
    logs, plain_scale = grid.on_scale(Link(0.0, math.inf)), grid.on_scale(Link(-math.inf, math.inf))

    def differences(of: Estimand, chosen: Ints | slice = slice(None)) -> Estimand:
        def estimand(vector: Floats) -> Quantities:
            values, jacobian = of(vector)
            return Quantities(
                values[own[chosen]] - values[other[chosen]], jacobian[own[chosen]] - jacobian[other[chosen]]
            )

        return estimand

    at_end = (means[:, 0] <= grid.link.low) | (means[:, 0] >= grid.link.high)
    is_known, is_pinned = np.isfinite(means[pairs, 0]).all(axis=1), at_end[pairs].any(axis=1)
    with np.errstate(invalid="ignore"):  # two infinite means have no difference
        found[:, 3] = means[own, 0] - means[other, 0]
    if not leads_with_ratios(model):
        inferred = method.infer(model, differences(plain_scale), together)
        found[:, 3:] = np.transpose([inferred.estimate, inferred.lower, inferred.upper, inferred.p])
    if (means[:, 0] >= 0)[pairs].all() if not leads_with_ratios(model) and is_known.all() else leads_with_ratios(model):
        with np.errstate(all="ignore"):
            ratios = method.infer(model, differences(logs), together)
            found[:, :3] = np.exp([ratios.estimate, ratios.lower, ratios.upper]).T
        if leads_with_ratios(model):
            found[:, 4:] = np.column_stack(
                [*_difference_limits(model, logs(model.estimates.vector), pairs, ratios, method.level), ratios.p]
            )
    for place in (is_pinned & is_known).nonzero()[0].tolist():
        # Each mean's own distance to its limit, added in squares (Zou and Donner 2008).
        (first, low, high), (second, other_low, other_high) = means[pairs[place]].tolist()
        found[place, 3:6] = (
            first
            - second
            + np.array([0, -math.hypot(first - low, other_high - second), math.hypot(high - first, second - other_low)])
        )
        if first == second:
            found[place, [0, 1, 2, 6]] = np.nan
        elif method.estimation:
            fall = fall_to_zero(method.estimation, differences(grid, np.array([place])))
            found[place, 6] = min(1.0, math.exp(-fall) * (len(pairs) if together else 1))
        if first != second and max(first, second) >= grid.link.high:  # the ratio is finite, but its error is not normal
            shortfalls = np.maximum(1 - np.sign(first - second) * found[place, 3:6] / max(first, second), 0.0)
            with np.errstate(divide="ignore"):
                found[place, :3] = 1 / shortfalls if first > second else shortfalls
    if not leads_with_ratios(model):
        found[~is_known] = np.nan
    return found


def leads_with_ratios(model: Model) -> bool:
    return model.family.of_interest.mean_range(Shape())[0] == 0 and not model.meaning.scores


def _difference_limits(
    model: Model, logs: Quantities, pairs: Ints, ratios: Inferred, level: float
) -> tuple[Floats, Floats]:
    """The extremes of the difference over the ellipse in which the two log means lie, so that it is zero just where the
    ratio is 1.
    """
    estimates = model.estimates
    own, other = pairs.T
    apart, both = logs.jacobian[own] - logs.jacobian[other], (logs.jacobian[own] + logs.jacobian[other]) / 2
    with np.errstate(all="ignore"):
        slope = np.nan_to_num(np.einsum("ij,ij->i", apart @ estimates.covariance, both) / estimates.variances(apart))
        rest = both - slope[:, None] * apart
        widening = (ratios.upper - ratios.lower) / (
            2 * np.maximum(ratios.se, 1e-300) * critical_values(ratios.df, level)
        )
        across = (
            widening * critical_values(estimates.degrees_of_freedom(rest), level) * np.sqrt(estimates.variances(rest))
        )
        along = np.cos(_ANGLES) * np.where(
            np.cos(_ANGLES) > 0, (ratios.upper - ratios.estimate)[:, None], (ratios.estimate - ratios.lower)[:, None]
        )
        middle = (
            ((logs.values[own] + logs.values[other]) / 2)[:, None]
            + slope[:, None] * along
            + across[:, None] * np.sin(_ANGLES)
        )
        ceiling, ratio = np.log(model.family.of_interest.mean_range(Shape())[1]), ratios.estimate[:, None] + along
        differences = 2 * np.exp(np.minimum(middle, ceiling - np.abs(ratio) / 2)) * np.sinh(ratio / 2)
    return differences.min(axis=1), differences.max(axis=1)


def observed_means(sample: Sample, found: Adjusted) -> pd.DataFrame:
    """The raw means in the grid's cells, with a number cut into classes, for a figure to show."""
    variables, trials = sample.variables, 1.0 if sample.outcome.trials is None else sample.outcome.trials
    keys: list[Any] = []
    x: Any = None
    weights = trials * (np.ones(sample.n_rows) if sample.outcome.weights is None else sample.outcome.weights)
    outcome = sample.outcome.values * multipliers(sample.specification, variables) / np.maximum(trials, 1.0)
    for axis in (*found.by, found.of):
        column = variables.column(axis.name)
        if isinstance(column, Factor):
            keys.append(x := column.places_in(axis.levels))
        elif axis is found.of:
            edges = np.unique(np.quantile(x := column, np.linspace(0, 1, 2 + min(11, len(column) // 20))))
            keys.append(column if len(pd.unique(column)) <= 15 else np.searchsorted(edges[1:-1], column))
        else:
            keys.append(np.abs(column[:, None] - np.array(axis.numbers)).argmin(axis=1))
    panel = (
        np.ravel_multi_index([np.maximum(key, 0) for key in keys[:-1]], [len(axis) for axis in found.by])
        if found.by
        else 0 * x
    )
    sums = pd.DataFrame({"panel": panel, "class": keys[-1], "x": x * weights, "mean": outcome * weights, "n": weights})
    is_inside = np.logical_and.reduce(
        [key >= 0 for key, axis in zip(keys, (*found.by, found.of), strict=True) if axis.levels] or [x == x]
    )
    sums = sums[is_inside].groupby(["panel", "class"], as_index=False).sum().query("n > 0")
    return sums.assign(x=sums["x"] / sums["n"], mean=sums["mean"] / sums["n"]).drop(columns="class")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Means(Result):
    """Adjusted means and their contrasts. `Fit.means` returns them."""

    view: ClassVar[str] = "means.means"

    model: Model
    """The fitted model, without its rows."""
    adjusted: Adjusted
    """The grid and its numbers as arrays. `table` and `contrasts` give them as frames."""
    level: float
    """The coverage of the intervals, such as 0.95."""
    interval: str
    """How the intervals were found: t, wald, profile or bootstrap."""
    n: int
    """The number of rows that each mean is averaged over."""
    sample: Sample | None
    """The fitted rows, whose raw means the figure shows; None where other rows were averaged or `at` fixed a column."""
    given: Mapping[str, np.ndarray]
    """Each column's values in the grid, with the types that they have in the data."""

    @property
    def observed(self) -> pd.DataFrame | None:
        """The raw `mean` and `n` at each `x` in each `panel` of `by`, with a number cut into classes; None without
        `sample`.
        """
        return self.sample and observed_means(self.sample, self.adjusted)

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        axes = zip((*self.adjusted.by, self.adjusted.of), self.adjusted.places().T, strict=True)
        taken = ("mean", "lower", "upper", "level", "against", *CONTRAST_COLUMNS)
        return {
            f"{axis.name} (input)" if axis.name in taken else axis.name: self.given[axis.name][places]
            for axis, places in axes
        }

    @property
    def table(self) -> pd.DataFrame:
        """The columns that were set, and each cell's `mean`, `lower` and `upper`.

        A cell that cannot be estimated is empty.
        """
        *by, of = self._columns.items()
        return pd.DataFrame(
            dict([of, *by]) | dict(zip(("mean", "lower", "upper"), self.adjusted.means.T.copy(), strict=True))
        )

    @property
    def contrasts(self) -> pd.DataFrame:
        """Each `level` set `against` another, as a `ratio` and a `difference` with their limits, and its `p`.

        Limits and p-values are simultaneous within each level of `by`. A curve has no contrasts.
        """
        *by, (_, of) = self._columns.items()
        own, other = self.adjusted.pairs.T
        named = {"level": of[own], "against": of[other]} | {name: values[own] for name, values in by}
        return pd.DataFrame(named | dict(zip(CONTRAST_COLUMNS, self.adjusted.contrasts.T.copy(), strict=True)))

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the means and, if there are any, the contrasts."""
        return {"means": self.table} | ({"contrasts": self.contrasts} if len(self.adjusted.pairs) else {})

    def to_dict(self) -> dict[str, Any]:
        """Return what was set, the two tables and the notes in plain JSON types."""
        found = self.adjusted
        at = {axis.name: self.given[axis.name][0] for axis in found.at}
        return plain(
            {"of": found.of.name, "by": [axis.name for axis in found.by], "at": at, "level": self.level}
            | {
                "interval": self.interval,
                "n": self.n,
                "table": self.table,
                "contrasts": self.contrasts,
                "notes": self.origin.notes,
            }
        )
