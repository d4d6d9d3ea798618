"""From rows about animals or herds to each herd's mean at each time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data import Data, Table, read_table
from herdstat.data.spelling import label_key, quoted, some, truth
from herdstat.errors import DataError
from herdstat.runtime.arrays import Bools, Floats, Ints
from herdstat.trajectories.courses import LARGEST_COUNT, Courses
from herdstat.trajectories.recipe import Recipe, parse_conditions
from herdstat.trajectories.times import Times, has_number, read_times, times_in_labels

MOST_CELLS = 30_000_000
LARGEST_VALUE = 1e100
"""Squares overflow above this, and vanish below its inverse."""
_PIECES, _BITS_PER_PIECE = 3, 30


@dataclass(frozen=True)
class HerdResults:
    """The courses, and the single results that were averaged into them: each one's row, herd, time and value."""

    recipe: Recipe
    """With what the table itself settled, such as the columns of a wide table, filled in."""
    table: Table
    courses: Courses
    notes: tuple[str, ...]
    row: Ints
    herd: Ints
    time: Ints
    value: Floats

    def squares(self) -> Floats:
        """(herds, times): the sum of squares of each visit's results about their mean."""
        means = self.courses.values
        if self.recipe.trials or len(self.value) == (~np.isnan(means)).sum():
            return np.zeros_like(means)
        cell = self.herd.astype(np.int64) * means.shape[1] + self.time
        return _sums(cell, (self.value - means.ravel()[cell]) ** 2, means.size).reshape(means.shape)


def read_courses(data: Data, recipe: Recipe, sheet: str | int | None) -> HerdResults:
    if isinstance(data, pd.DataFrame):
        data = data.copy(deep=False)  # profiles read it later, when the user may have changed it
    table = read_table(data, recipe.columns, sheet=sheet)
    notes: list[str] = []
    recipe = _completed(recipe, table, notes)
    herds = table.labels(recipe.id)
    values, is_control, value_name = _read_values(table, recipe, notes)
    trials = np.column_stack([table.numbers(name) for name in recipe.trials]) if recipe.trials else None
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
    if trials is not None:
        values = np.where(np.isnan(trials) | ((trials == 0) & (values == 0)), np.nan, values)
        rules += [(~np.isnan(values).all(axis=1), "with no animals tested")]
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
    value, tested = values[row, column], None if trials is None else trials[row, column]
    _require_possible(table, recipe, row, column, value, tested)
    means, animals = _cell_means(herd, time, value, tested, (len(ids), len(times)))
    courses = Courses(ids, times, means, value_name, animals)
    if len(value) > (visits := int((~np.isnan(means)).sum())):
        noun = recipe.noun.one
        notes.append(f"{len(value):,} results were averaged within {noun} and time, into {visits:,} visits.")
    return HerdResults(
        recipe,
        table,
        courses,
        (*table.notes, *notes),
        row.astype(np.int32),
        herd.astype(np.int32),
        time.astype(np.int32),
        value if tested is None else value / tested,
    )


def _require_possible(
    table: Table, recipe: Recipe, row: Ints, column: Ints, value: Floats, tested: Floats | None
) -> None:
    """Refuse the first result that its kind of outcome cannot have."""

    def refuse(numbers: Floats, is_wrong: Bools, names: tuple[str, ...], problem: str) -> None:
        if is_wrong[at := int(is_wrong.argmax())]:
            raise table.error(names[column[at]], row[at], f"{numbers[at]:g} {problem}")

    if tested is not None:
        is_wrong = (tested < 1) | (tested > LARGEST_COUNT) | (tested % 1 != 0)
        refuse(tested, is_wrong, recipe.trials, "is not a number of animals tested. Correct it")
    if recipe.outcome in ("prevalence", "count"):
        advice = "Give value as the number positive or counted, with trials; or set outcome to measurement"
        is_wrong = (value < 0) | (value > LARGEST_COUNT) | (value % 1 != 0)
        refuse(value, is_wrong, recipe.values, f"is not a count, which a {recipe.outcome} needs. {advice}")
    if recipe.outcome == "prevalence":
        advice = "Name the number tested as trials" if tested is None else "Correct it, or set outcome to count"
        most = 1 if tested is None else tested
        refuse(value, value > most, recipe.values, f"is more positive animals than were tested. {advice}")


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
    if recipe.trials:
        return replace(recipe, outcome=recipe.outcome or "prevalence")
    order = table.order(recipe.values[0])
    if order and (recipe.scores, recipe.event) == (None, None) and table.kind(recipe.values[0]) == "text":
        recipe = replace(recipe, scores=order)
    implied = "score" if recipe.scores else "measurement" if recipe.positive_control else None
    return replace(recipe, outcome=recipe.outcome or implied)


def _read_values(table: Table, recipe: Recipe, notes: list[str]) -> tuple[Floats, Bools, str]:
    """The values (rows, columns), which rows are control wells, and what the values are called."""
    if recipe.positive_control is not None:
        positivity, is_control = _percent_positivity(table, recipe)
        wells = f", from {is_control.sum():,} control wells" if recipe.well else ""
        one_plate = " All rows were taken as one plate, since plate was not given." * bool(wells and not recipe.plate)
        notes.append(f"Optical densities were turned into percent positivity{wells}.{one_plate}")
        return positivity[:, None], is_control, "percent positivity"
    columns, events = zip(*(_read_outcome(table, name, recipe) for name in recipe.values), strict=True)
    name = recipe.values[0] if recipe.time else "value"
    if event := next(filter(None, events), None):
        notes.append(f"A result counts as positive if it is '{event}'.")
        name = f"prevalence of {name}" if recipe.time else "prevalence"
    if recipe.trials:
        name = f"{name} / {recipe.trials[0]}" if recipe.time else "prevalence" if recipe.outcome != "count" else name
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


def _cell_means(
    herd: Ints, time: Ints, value: Floats, tested: Floats | None, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """The mean of each visit, and its number of animals."""
    size = shape[0] * shape[1]
    if size > MOST_CELLS:
        raise DataError(
            f"{shape[0]:,} herds at {shape[1]:,} different times are more than the limit of {MOST_CELLS:,} herd-times. "
            "Bin dates with period, or round the times."
        )
    cell = herd * shape[1] + time
    animals = np.bincount(cell, tested, size).reshape(shape).astype(float)
    return _sums(cell, value, size).reshape(shape) / np.where(animals, animals, np.nan), animals


def _sums(cell: Ints, value: Floats, size: int) -> Floats:
    """In pieces short enough to add up exactly, so that the order of the rows cannot change the last digit."""
    unit, total = 2.0 ** np.frexp(np.abs(value).max())[1], np.zeros(size)
    for _ in range(_PIECES):
        unit /= 2.0**_BITS_PER_PIECE
        piece = np.rint(value / unit) * unit
        total += np.bincount(cell, piece, size)
        value = value - piece
    return total + np.bincount(cell, value, size)  # what is left counts only beside a code such as 1e30


def _read_outcome(table: Table, column: str, recipe: Recipe) -> tuple[Floats, str | None]:
    """The numbers, and for a yes/no outcome the label that counts as 1."""
    if recipe.scores is not None:
        return _ranks(table, column, recipe.scores), None
    if recipe.event is None and table.kind(column) == "number":
        numbers = table.numbers(column)
        if (huge := np.abs(numbers) > LARGEST_VALUE).any():
            raise table.error(column, int(huge.argmax()), f"{numbers[huge.argmax()]:g} is too large to be a result")
        return np.where(np.abs(numbers) < 1 / LARGEST_VALUE, 0.0, numbers), None
    factor = table.factor(column)
    names = factor.levels
    if not names:
        return np.full(len(table), np.nan), None
    if len(names) > 2 and recipe.event is None and any(truth(name) is None for name in names):
        rarest = int(np.bincount(factor.codes[factor.codes >= 0]).argmin())
        raise table.error(
            column,
            int((factor.codes == rarest).argmax()),
            f"{quoted(names[rarest])} is not a number, and the column, which holds {some(names)}, is not a yes/no "
            "outcome. Correct it; or, if these are ordered scores, list them from lowest to highest as scores",
        )
    return table.events(column, recipe.event)


def _ranks(table: Table, column: str, scores: tuple[str, ...]) -> Floats:
    factor = table.factor(column)
    rank_of = {label_key(score): rank for rank, score in enumerate(scores, start=1)}
    for code, name in enumerate(factor.levels):
        if label_key(name) not in rank_of:
            problem = f"{quoted(name)} is not among the scores {some(scores)}"
            raise table.error(column, int((factor.codes == code).argmax()), problem)
    return np.array([*(rank_of[label_key(name)] for name in factor.levels), np.nan])[factor.codes]


def _percent_positivity(table: Table, recipe: Recipe) -> tuple[Floats, Bools]:
    """Each row's 100 (sample − negative) / (positive − negative), plate by plate, and whether it is a control."""
    column = recipe.values[0]
    density = table.numbers(column)
    is_control = np.zeros(len(table), bool)
    controls = []
    for name in (recipe.positive_control, recipe.negative_control):
        if name is None:
            controls.append(np.zeros(len(table)))
        elif recipe.well is None:
            controls.append(table.numbers(name))
        else:
            wells = _wells_marked(table, recipe.well, name)
            controls.append(_plate_means(table, recipe.plate, density, wells))
            is_control |= wells
        lacking = np.isnan(controls[-1]) & ~np.isnan(density)
        if lacking.any():
            problem = f"its plate has no '{name}' well" if recipe.well else f"there is no value for '{name}'"
            raise table.error(column, int(lacking.argmax()), f"{problem}. Add the control, or leave the sample out")
    positive, negative = controls
    failed = ~(positive > negative) & ~np.isnan(density)
    if failed.any():
        row = int(failed.argmax())
        raise table.error(
            column,
            row,
            f"the positive control ({positive[row]:g}) is not above the negative ({negative[row]:g}), so the plate "
            "failed or the controls are swapped. Correct them, or leave the plate out",
        )
    return 100.0 * (density - negative) / np.where(np.isnan(density), 1.0, positive - negative), is_control


def _wells_marked(table: Table, column: str, mark: str) -> Bools:
    wells = table.factor(column)
    codes = [code for code, level in enumerate(wells.levels) if label_key(level) == label_key(mark)]
    if not codes:
        raise DataError(
            f"In {table.source}, column '{column}' marks no well as '{mark}'. It holds {some(wells.levels)}."
        )
    return np.isin(wells.codes, codes)


def _plate_means(table: Table, plate: str | None, density: Floats, wells: Bools) -> Floats:
    """For each row, the mean density of `wells` on its plate."""
    plates = np.zeros(len(table), int) if plate is None else table.labels(plate).codes.astype(int)
    unplaced = (plates < 0) & ~np.isnan(density)
    if plate is not None and unplaced.any():
        raise table.error(plate, int(unplaced.argmax()), "the plate is missing, so the controls are unknown")
    used, size = wells & ~np.isnan(density), plates.max() + 1
    with np.errstate(invalid="ignore"):
        return (np.bincount(plates[used], density[used], size) / np.bincount(plates[used], minlength=size))[plates]
