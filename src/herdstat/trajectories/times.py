"""Times as numbers, from numbers, dates or labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.data import Table
from herdstat.data.spelling import some
from herdstat.errors import DataError
from herdstat.runtime.arrays import Floats, Ints

PERIODS = {"month": 1, "quarter": 3, "year": 12}
"""Their lengths in months."""
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_MONTH = re.compile(r"(\d{4})[-/_](0[1-9]|1[0-2])(?!\d)", re.ASCII)
_QUARTER = re.compile(r"(\d{4})[-_ ]?Q([1-4])", re.ASCII | re.IGNORECASE)
_SEASON = re.compile(r"(\d{4})[-/_](?:\d\d)?(\d\d)(?!\d)", re.ASCII)


@dataclass(frozen=True)
class Times:
    positions: Floats
    labels: tuple[str, ...]
    unit: str
    """What a slope is for each of."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: Ints) -> "Times":
        return Times(self.positions[chosen], tuple(self.labels[index] for index in chosen), self.unit)


def read_times(table: Table, name: str, period: str | None) -> tuple[Ints, Times]:
    """Each row's index into the distinct times, or −1. Dates become years, so that slopes are for each year."""
    kind = table.kind(name)
    if kind == "date" or (period and kind == "text"):
        return _from_dates(table.dates(name), period)
    if period:
        raise DataError(f"period bins dates, but in {table.source}, column '{name}' holds numbers. Leave period out.")
    if kind == "number":
        codes, distinct = pd.factorize(table.numbers(name), sort=True)
        return codes, Times(distinct, tuple(f"{time:.10g}" for time in distinct), name)
    factor = table.factor(name)
    labels = tuple(factor.levels)
    if times := times_in_labels(labels, name):
        return factor.codes, times
    if table.order(name):
        return factor.codes, Times(np.arange(1.0, len(labels) + 1), labels, name)
    raise DataError(
        f"In {table.source}, column '{name}' holds {some(labels)}, which cannot be placed in time. "
        "Give times as numbers or dates."
    )


def times_in_labels(labels: Sequence[str], unit: str) -> Times | None:
    """The times in labels such as pp_2007, day 14, 2007/08, 2021-03 or 2021 Q2, if all are of one form and differ."""
    if len({_NUMBER.sub("", label).casefold() for label in labels}) != 1:
        return None
    years = _years_in(labels)
    numbers = np.array([list(map(float, _NUMBER.findall(label))) for label in labels]) if years is None else years
    varying = [column for column in numbers.reshape(len(labels), -1).T if len(labels) == 1 or np.ptp(column) > 0]
    if len(varying) != 1 or len(set(varying[0])) < len(labels):
        return None
    is_years = years is not None or bool(((varying[0] > 1900) & (varying[0] < 2200)).all())
    return Times(varying[0], tuple(labels), "year" if is_years else unit)


def has_number(label: str) -> bool:
    return _NUMBER.search(label) is not None


def _years_in(labels: Sequence[str]) -> Floats | None:
    def found(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        matches = [match for label in labels if (match := pattern.search(label))]
        return matches if len(matches) == len(labels) else []

    if days := found(_DAY):
        dates = pd.to_datetime([match[0] for match in days], errors="coerce").to_numpy()
        return None if np.isnat(dates).any() else _as_years(dates.astype("datetime64[D]"))
    if (seasons := found(_SEASON)) and all((int(match[1]) + 1) % 100 == int(match[2]) for match in seasons):
        return np.array([float(match[1]) for match in seasons])
    for pattern, per_year in ((_MONTH, 12), (_QUARTER, 4)):
        if parts := found(pattern):
            return np.array([int(match[1]) + (int(match[2]) - 1) / per_year for match in parts])
    return None


def _from_dates(dates: np.ndarray, period: str | None) -> tuple[Ints, Times]:
    steps = dates.astype("datetime64[M]" if period else "datetime64[D]").astype(np.int64)
    steps -= steps % PERIODS[period] * ~np.isnat(dates) if period else 0
    codes, distinct = pd.factorize(np.where(np.isnat(dates), np.nan, steps), sort=True)
    if period is None:
        days = distinct.astype(np.int64).astype("datetime64[D]")
        return codes, Times(_as_years(days), tuple(map(str, days)), "year")
    form = {"month": "{0}-{1:02}", "quarter": "{0} Q{2}", "year": "{0}"}[period]
    labels = tuple(form.format(1970 + m // 12, m % 12 + 1, m % 12 // 3 + 1) for m in distinct.astype(int).tolist())
    return codes, Times(1970 + distinct / 12, labels, "year")


def _as_years(days: np.ndarray) -> Floats:
    return 1970 + days.astype(np.int64) / 365.2425
