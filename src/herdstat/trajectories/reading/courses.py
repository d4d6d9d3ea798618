"""Each herd's course: its mean at each time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data import Data, Table, read_table
from herdstat.data.spelling import some
from herdstat.errors import DataError
from herdstat.runtime.arrays import Bools, Floats, Ints
from herdstat.trajectories.reading.elisa import percent_positivity
from herdstat.trajectories.reading.filters import parse_conditions
from herdstat.trajectories.reading.outcomes import read_outcome
from herdstat.trajectories.reading.recipe import Recipe
from herdstat.trajectories.reading.times import Times, has_number, read_times, times_in_labels

MOST_CELLS = 30_000_000
_PIECES, _BITS_PER_PIECE = 3, 30


@dataclass(frozen=True)
class Courses:
    ids: np.ndarray
    """Text as typed, or numbers where a frame held those."""
    times: Times
    values: Floats
    """(herds, times), with NaN where a herd was not visited."""
    value_name: str

    def __len__(self) -> int:
        return len(self.ids)

    def of_herds(self, chosen: Bools) -> "Courses":
        return replace(self, ids=self.ids[chosen], values=self.values[chosen])

    def at_times(self, chosen: Ints) -> "Courses":
        return replace(self, times=self.times.take(chosen), values=self.values[:, chosen])


@dataclass(frozen=True)
class Reading:
    """The courses, and the single results that were averaged into them."""

    recipe: Recipe
    """With what the table itself settled, such as the columns of a wide table, filled in."""
    table: Table
    courses: Courses
    notes: tuple[str, ...]
    row: Ints
    herd: Ints
    time: Ints
    value: Floats


def read_courses(data: Data, recipe: Recipe, sheet: str | int | None) -> Reading:
    if isinstance(data, pd.DataFrame):
        data = data.copy(deep=False)  # profiles read it later, when the user may have changed it
    table = read_table(data, recipe.columns, sheet=sheet)
    notes: list[str] = []
    recipe = _completed(recipe, table, notes)
    herds = table.labels(recipe.id)
    values, is_control, value_name = _read_values(table, recipe, notes)
    if recipe.time is None:
        times = _wide_times(recipe, notes)
        time_codes: Ints = np.arange(len(times))[None, :]
    else:
        codes, times = read_times(table, recipe.time, recipe.period)
        time_codes = codes[:, None]

    kept = ~is_control
    conditions = parse_conditions(recipe.where)
    rules: list[tuple[Any, str]] = [(condition.holds(table), f"not meeting {condition}") for condition in conditions]
    rules += [(herds.codes >= 0, f"with no {recipe.id}"), ((time_codes >= 0).all(axis=1), f"with no {recipe.time}")]
    rules += [(~np.isnan(values).all(axis=1), f"with no {recipe.values[0] if recipe.time else 'values'}")]
    for passes, failing in rules:
        if count := int((kept & ~passes).sum()):
            notes.append(f"Left out {count:,} of {len(table):,} rows, {failing}.")
        kept &= passes
    if not kept.any():
        raise DataError(f"No rows of {table.source} are left to cluster. {' '.join(notes)}")

    row, column = np.nonzero(kept[:, None] & ~np.isnan(values))
    sampled = np.bincount(herds.codes[~is_control & (herds.codes >= 0)], minlength=len(herds.levels)) > 0
    herd = (np.cumsum(sampled) - 1)[herds.codes[row]]
    time, times = _in_order(np.broadcast_to(time_codes, values.shape)[row, column], times)
    ids = table.as_given(recipe.id, herds.levels)[sampled]
    value = values[row, column]
    courses = Courses(ids, times, _cell_means(herd, time, value, (len(ids), len(times))), value_name)
    if len(value) > (visits := int((~np.isnan(courses.values)).sum())):
        notes.append(f"{len(value):,} results were averaged within herd and time, into {visits:,} visits.")
    return Reading(
        recipe,
        table,
        courses,
        (*table.notes, *notes),
        row.astype(np.int32),
        herd.astype(np.int32),
        time.astype(np.int32),
        value,
    )


def _completed(recipe: Recipe, table: Table, notes: list[str]) -> Recipe:
    if not recipe.values:
        columns = [name for name in table.names if name not in recipe.columns and has_number(name)]
        if len(columns) < 2 or times_in_labels(columns, "") is None:
            raise DataError(
                f"Say which columns of {table.source} to cluster: time and value for a table with a row for each "
                "visit, or a list as value for one with a column for each time."
            )
        notes.append(f"The columns {some(columns)} were taken as the times.")
        recipe = replace(recipe, values=tuple(columns))
    order = table.order(recipe.values[0])
    if order and (recipe.scores, recipe.event) == (None, None) and table.kind(recipe.values[0]) == "text":
        return replace(recipe, scores=order)
    return recipe


def _read_values(table: Table, recipe: Recipe, notes: list[str]) -> tuple[Floats, Bools, str]:
    """The values (rows, columns), which rows are control wells, and what the values are called."""
    if recipe.positive_control is not None:
        positivity, is_control = percent_positivity(table, recipe)
        wells = f", from {is_control.sum():,} control wells" if recipe.well else ""
        one_plate = " All rows were taken as one plate, since plate was not given." * bool(wells and not recipe.plate)
        notes.append(f"Optical densities were turned into percent positivity{wells}.{one_plate}")
        return positivity[:, None], is_control, "percent positivity"
    columns, events = zip(*(read_outcome(table, name, recipe) for name in recipe.values), strict=True)
    name = recipe.values[0] if recipe.time else "value"
    if event := next(filter(None, events), None):
        notes.append(f"The values are prevalences: the share of results that were '{event}'.")
        name = f"prevalence of {name}" if recipe.time else "prevalence"
    if recipe.scores:
        notes.append(f"Scores count from 1 for '{recipe.scores[0]}' to {len(recipe.scores)} for '{recipe.scores[-1]}'.")
    return np.column_stack(columns), np.zeros(len(table), bool), name


def _wide_times(recipe: Recipe, notes: list[str]) -> Times:
    if recipe.times is not None:
        return Times(np.array(recipe.times, float), recipe.values, "unit of time")
    if times := times_in_labels(recipe.values, "unit of time"):
        return times
    notes.append("The columns were taken as evenly spaced times, in the order given. If they are not, give times.")
    return Times(np.arange(1.0, len(recipe.values) + 1), recipe.values, "visit")


def _in_order(codes: Ints, times: Times) -> tuple[Ints, Times]:
    """Only the times that occur, from first to last."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(times)))
    used = used[np.argsort(times.positions[used])]
    renumbered = np.zeros(len(times), int)
    renumbered[used] = np.arange(len(used))
    return renumbered[codes], times.take(used)


def _cell_means(herd: Ints, time: Ints, value: Floats, shape: tuple[int, int]) -> Floats:
    size = shape[0] * shape[1]
    if size > MOST_CELLS:
        raise DataError(
            f"{shape[0]:,} herds at {shape[1]:,} different times are more than the limit of {MOST_CELLS:,} herd-times. "
            "Bin dates with period, or round the times."
        )
    cell = herd * shape[1] + time
    counts = np.bincount(cell, minlength=size)
    return (_sums(cell, value, size) / np.where(counts, counts, np.nan)).reshape(shape)


def _sums(cell: Ints, value: Floats, size: int) -> Floats:
    """In pieces short enough to add up exactly, so that the order of the rows cannot change the last digit."""
    unit, total = 2.0 ** np.frexp(np.abs(value).max())[1], np.zeros(size)
    for _ in range(_PIECES):
        unit /= 2.0**_BITS_PER_PIECE
        piece = np.rint(value / unit) * unit
        total += np.bincount(cell, piece, size)
        value = value - piece
    return total + np.bincount(cell, value, size)  # what is left counts only beside a code such as 1e30
