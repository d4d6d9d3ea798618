"""The counts of each test, from any of the ways in which people lay them out."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.data import Factor, Table
from herdstat.data.checks import amounts, as_names, common_divisor, complete_rows, counted, refuse
from herdstat.data.spelling import as_text, label_key, quoted, some, tidy
from herdstat.errors import DataError, HerdstatError, did_you_mean
from herdstat.formula.grouping import group_by
from herdstat.reduction.interval import EggCounts
from herdstat.runtime.arrays import Bools, Floats, Ints

_LEAST_USUAL_MULTIPLIER = 5


@dataclass(frozen=True)
class CountColumns:
    """Which columns hold what. With `time`, `before` and `after` are its values and not columns."""

    before: object
    after: object
    value: tuple[str, ...]
    time: str | None
    animal: str | None
    group: str | None
    control: object
    multipliers: tuple[float | str | None, float | str | None]

    def __post_init__(self) -> None:
        given = {name for name in ("before", "after", "time", "group", "control") if getattr(self, name) is not None}
        given |= {"value"} if self.value else set()
        is_long = given - {"before", "after"} == {"value", "time"} and self.animal is not None
        if not (is_long or given in ({"before", "after"}, {"value", "group", "control"})) or not all(self.counts):
            raise HerdstatError(
                "Say where the counts are, in one of three ways: before and after, for two columns; value, time and "
                "animal, for a row to each count; or value, group and control, for untreated controls."
            )
        if not self.value and set(self.counts[0]) & set(self.counts[1]):
            raise HerdstatError("before and after name the same column. Give each its own.")

    @property
    def counts(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The columns of each side: before or control, and after or treated."""
        return self.value or as_names(self.before), self.value or as_names(self.after)  # type: ignore[arg-type]

    @property
    def columns(self) -> list[str]:
        named = (*self.counts[0], *self.counts[1], self.time, self.animal, self.group, *self.multipliers)
        return list(dict.fromkeys(name for name in named if isinstance(name, str)))


@dataclass(frozen=True)
class Tests:
    labels: dict[str, list[str]]
    """By column, the label of each test."""
    rows: Ints
    """The first row of each test."""
    first_before: int
    """The first row with a count before treatment, or of a control."""
    before: EggCounts
    after: EggCounts
    animals: tuple[np.ndarray, np.ndarray]
    """The name of each animal on the two sides, or the number of its row."""
    left_out: Ints
    """In each test, the animals that lack a count."""
    notes: list[str]


def read_tests(table: Table, layout: CountColumns, by: tuple[str, ...], of_treated: tuple[str, ...]) -> Tests:
    """A test is a combination of `by` and `of_treated`. Controls are shared by the tests with the same `by`."""
    keys = tuple(dict.fromkeys((*by, *as_names(layout.group), *of_treated)))
    factors = {name: table.factor(name) for name in (*keys, *as_names(layout.time))}
    factors |= {name: table.labels(name) for name in as_names(layout.animal)}
    is_control = np.zeros(len(table), bool)
    if layout.group:
        is_control = _rows_with(table, layout.group, factors[layout.group], layout.control, "control")
    # A control has no drug, so its cell there may well be empty.
    needed = {name: factors[name].codes < 0 for name in factors}
    needed |= {name: needed[name] & ~is_control for name in of_treated if name not in by}
    kept, notes = complete_rows(table, {name: np.where(gaps, np.nan, 0.0) for name, gaps in needed.items()})
    if not (treated := kept & ~is_control).any():
        raise DataError(
            f"In {table.source}, every animal is a control. Column '{layout.group}' needs treated ones too."
        )
    test = _numbered(keys, factors, treated)
    rows = np.flatnonzero(treated)[np.unique(test[treated], return_index=True)[1]]
    labels = {name: factors[name].texts()[rows].tolist() for name in keys}

    sides = (kept & is_control, treated) if layout.group else (kept, kept)
    if layout.time:
        sides = _times(table, layout, factors[layout.time], test, kept)
        if others := int((kept & ~sides[0] & ~sides[1]).sum()):
            notes.append(f"Rows with another '{layout.time}' were not used: {others:,}.")
    farm = _numbered(tuple(name for name in by if name != layout.group), factors, kept) if layout.group else test
    animal = factors[layout.animal].codes if layout.animal else np.arange(len(table))
    before, after = (
        _by_animal(table, layout, side, sides[side], (farm, test)[side], animal, notes) for side in range(2)
    )
    if layout.group:
        shared = pd.DataFrame({"test": np.arange(len(rows)), "farm": farm[rows]})
        before = shared.merge(before.rename(columns={"test": "farm"}), on="farm").drop(columns="farm")
        gaps = pd.concat([before, after]).query("eggs.isna()", engine="python")
        before, after = before.dropna(), after.dropna()
    else:
        both = before.merge(after, "outer", ["test", "animal"], suffixes=("", "_after"))
        is_whole = both["eggs"].notna() & both["eggs_after"].notna()
        gaps = both.assign(row=both["row"].fillna(both["row_after"]))[~is_whole]
        before = both[is_whole]
        after = before[["test", "animal"]].assign(**{name: before[f"{name}_after"] for name in ("eggs", "multiplier")})
    if len(gaps):
        notes.append(_left_out(table, layout, gaps))
    for side, frame in enumerate((before, after)):
        if (is_empty := np.bincount(frame["test"], minlength=len(rows)) == 0).any():
            lacking = (
                ("control", "treated animal")[side] + " with a count" if layout.group else "animal with both counts"
            )
            problem = (
                f"{name_of(labels, int(is_empty.argmax()))} has no {lacking}. Add the counts, or take its rows out."
            )
            raise table.error(layout.counts[side][0], rows[is_empty.argmax()], problem)

    names = np.array(factors[layout.animal].levels, object) if layout.animal else np.arange(1, len(table) + 1)
    first, second = (
        EggCounts(*(side[name].to_numpy() for name in ("test", "eggs", "multiplier"))) for side in (before, after)
    )
    left_out = np.bincount(gaps["test"], minlength=len(rows))
    animals = names[before["animal"]], names[after["animal"]]
    return Tests(labels, rows, int(before["row"].min()), first, second, animals, left_out, notes)


def name_of(labels: dict[str, list[str]], test: int) -> str:
    own = ", ".join(f"{column} {quoted(texts[test])}" for column, texts in labels.items())
    return f"the test of {own}" if own else "the test"


def _numbered(columns: tuple[str, ...], factors: dict[str, Factor], rows: Bools) -> Ints:
    """The combinations of labels in these rows, from 0 in order of first appearance; −1 in other rows."""
    numbers = np.where(rows, 0, -1)
    if columns:
        numbers[rows] = pd.factorize(group_by(columns, {name: factors[name].take(rows) for name in columns}).codes)[0]
    return numbers


def _rows_with(table: Table, column: str, factor: Factor, label: object, option: str) -> Bools:
    wanted = tidy(as_text(label))
    places = [place for place, level in enumerate(factor.levels) if label_key(level) == label_key(wanted)]
    if not places:
        raise DataError(
            f"In {table.source}, column '{column}' holds {some(factor.levels)}, but not {quoted(wanted)}, which was "
            f"given as {option}.{did_you_mean(wanted, factor.levels)}"
        )
    return np.isin(factor.codes, places)


def _times(table: Table, layout: CountColumns, time: Factor, test: Ints, kept: Bools) -> tuple[Bools, Bools]:
    """The rows before and after. Unless they are named, each test has two times of its own."""
    column = str(layout.time)
    if layout.before is not None and layout.after is not None:
        first, second = (
            kept & np.any([_rows_with(table, column, time, label, side) for label in as_names(labels)], axis=0)  # type: ignore[arg-type]
            for side, labels in (("before", layout.before), ("after", layout.after))
        )
        if (first & second).any():
            raise HerdstatError(f"before and after name the same value of '{column}'. Give each its own.")
        return first, second
    if table.kind(column) == "text":
        words = [re.match(r"(pre|before)|(post|after)", level, re.IGNORECASE) for level in time.levels]
        order = np.array([word.lastindex if word else np.nan for word in words], float)[time.codes]
    else:
        order = table.days(column) if table.holds_dates(column) else table.numbers(column)
    within = pd.Series(order).groupby(test)
    first, second = (kept & (order == within.transform(end).to_numpy()) for end in ("min", "max"))
    if (kept & (first == second)).any() or layout.before is not None or layout.after is not None:
        raise DataError(
            f"In {table.source}, column '{column}' holds {some(time.levels)}, which is not plainly one time before "
            "and one after in each test. Name both, as in before=0, after=14 (--before 0 --after 14 in the command)."
        )
    return first, second


def _by_animal(
    table: Table, layout: CountColumns, side: int, rows: Bools, test: Ints, animal: Ints, notes: list[str]
) -> pd.DataFrame:
    """The eggs on all of each animal's slides, NaN if it has none, and what one of them stands for."""
    given = layout.multipliers[side]
    factor = table.numbers(given) if isinstance(given, str) else np.full(len(table), given or 1.0)
    eggs, grams, slides = np.zeros((3, len(table)))
    for column in layout.counts[side]:
        values = np.where(rows, amounts(table, column, "an egg count"), np.nan)
        is_read = ~np.isnan(values)
        if isinstance(given, str):
            refuse(table, given, factor, (is_read & ~(factor > 0), "a count needs a multiplier above 0 in this cell"))
        own = np.where(is_read, factor, 1.0)
        counts, fault = counted(values, own)
        if given is None:
            _require_unscaled(table, column, values, fault[0])
        refuse(table, column, values, fault)
        if (divisor := common_divisor(counts[is_read])) > 1 and given != 1:
            notes.append(
                f"In '{column}', every count is a multiple of {divisor} times the multiplier. If the real one is "
                "larger than the one given, fewer eggs were counted, and the intervals here are too narrow."
            )
        eggs, grams, slides = eggs + np.where(is_read, counts, 0), grams + is_read / own, slides + is_read
    frame = pd.DataFrame({"test": test, "animal": animal, "eggs": eggs, "grams": grams, "slides": slides})[rows]
    grouped = frame.assign(row=frame.index).groupby(["test", "animal"])
    sums = grouped[["eggs", "grams"]].sum().where(grouped["slides"].sum() > 0)
    if len(sums) < len(frame):
        notes.append(
            f"Rows with the same '{layout.animal}' in one test were taken as repeat slides of one animal. If they "
            "are animals of different farms, add the farm to by."
        )
    return sums.assign(multiplier=1 / sums.pop("grams"), row=grouped["row"].min()).reset_index()


def _require_unscaled(table: Table, column: str, values: Floats, is_fraction: Bools) -> None:
    """Eggs per gram that passed for eggs counted would make a test look many times as precise as it is."""
    advice = (
        "Give the eggs per gram that one counted egg stands for, as in multiplier=50 (--multiplier 50 in the command), "
        "or multiplier=1 if these are the eggs that were counted."
    )
    refuse(table, column, values, (is_fraction, f"{{}} is not a whole number of eggs. {advice}"))
    positive = values[values > 0]
    divisor = int(np.gcd.reduce(positive.astype(np.int64)))
    if common_divisor(positive) > 1 or (divisor >= _LEAST_USUAL_MULTIPLIER and len(positive) > 2):
        raise DataError(
            f"In {table.source}, every count in '{column}' is a multiple of {divisor}, so they look like eggs per "
            f"gram. {advice}"
        )


def _left_out(table: Table, layout: CountColumns, gaps: pd.DataFrame) -> str:
    count = gaps["row"].nunique()
    lack = "a count" if layout.group else "a count before or after"
    animals = "1 animal was" if count == 1 else f"{count:,} animals were"
    place = table.place(int(gaps["row"].min()))
    return f"{animals} left out for lack of {lack}: {'see' if count == 1 else 'the first is in'} {place}."
