"""Cells as dates, with the order of day and month that the column itself settles."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data.column import Column
from herdstat.data.spelling import as_text, header_key, quoted
from herdstat.errors import DataError

_MONTH_NAMES = [
    "january januar janvier enero januari janv",
    "february februar février febrero februari févr",
    "march märz mars marzo maart mär mrz mrt",
    "april avril abril avr abr",
    "may mai mayo mei",
    "june juni juin junio",
    "july juli juillet julio juil",
    "august août agosto augustus ago",
    "september septembre septiembre sept",
    "october oktober octobre octubre okt",
    "november novembre noviembre",
    "december dezember décembre diciembre dez déc dic",
]
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in (names[:3], *names.split())}
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)? ?(?P<half>[ap]m)?"
_TIME = rf"(?:(?:t|,? ){_CLOCK}(?:z|utc|[-+]\d\d:?\d\d)?)?"
_YEAR, _NAME, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<name>[^\W\d]+)\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_FORMS = [
    re.compile(form + _TIME)
    for form in (
        r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?)/(?P<year>\d{4})",
        rf"(?P<left>\d\d?)(?P<gap>[-/.]) ?(?P<right>\d\d?)(?P=gap) ?{_YEAR}",
        rf"{_DAY}[-/ ]?{_NAME}[-/, ]*{_YEAR}",
        rf"{_NAME} {_DAY},? (?P<year>\d{{4}})",
        rf"{_NAME}[- ](?P<year>\d{{4}})",
    )
]
_COMPACT = re.compile(r"(?P<year>19\d\d|20\d\d)(?P<month>\d\d)(?P<day>\d\d)")
_SERIAL = re.compile(r"[2-6]\d{4}(\.\d+)?")  # 1954 to 2091, as spreadsheets count days
_DATE_WORDS = frozenset({"date", "datum", "fecha", "dato"})
_SERIAL_ORIGIN = datetime(1899, 12, 30)
_EPOCH = np.datetime64("1970-01-01", "s")

Parts = dict[str, str]


def to_dates(column: Column) -> np.ndarray:
    """datetime64 in seconds, NaT where missing. Times stay as the clock showed them, whatever their zone."""
    if column.storage == "M":
        return pd.DatetimeIndex(column.cells).tz_localize(None).to_numpy("datetime64[s]")
    return column.distinct.spread(distinct_dates(column), np.datetime64("NaT"), "datetime64[s]")


def as_days(dates: Any) -> Any:
    """Dates, or their year-month-day text, as days since 1 January 1970, which is how R counts. NaN where missing."""
    if np.asarray(dates).dtype.kind != "M":
        cells = np.asarray(dates, object)
        try:
            parsed = pd.to_datetime([as_text(cell) for cell in cells.flat], format="ISO8601").tz_localize(None)
        except ValueError:
            raise DataError(f"{quoted(cells.flat[0])} is not a date such as 2021-03-24, nor a number.") from None
        dates = parsed.to_numpy().reshape(cells.shape)
    return (dates - _EPOCH) / np.timedelta64(1, "D")


def as_dates(days: Any) -> np.ndarray:
    """The reverse of `as_days`, as datetime64 in seconds."""
    return _EPOCH + np.round(np.asarray(days, float) * 86400).astype("timedelta64[s]")


def distinct_dates(column: Column) -> list[datetime]:
    texts = list(map(as_text, column.distinct.values))
    parts = [_parts(text) for text in texts]
    day_first = _day_comes_first(column, texts, parts)
    dates = []
    for index, (text, found) in enumerate(zip(texts, parts, strict=True)):
        try:
            dates.append(_assemble(found, day_first) if found else _from_number(column, text))
        except ValueError:
            problem = f"{quoted(text)} is not a date. Write it as year-month-day, such as 2021-03-24."
            raise column.error_at_value(index, problem) from None
    return dates


def is_date(cell: object) -> bool:
    text = as_text(cell)
    return not text.isalpha() and _parts(text) is not None


def is_mostly_dates(column: Column) -> bool:
    if column.storage != "O":
        return column.storage == "M"
    dated = [is_date(value) for value in column.distinct.values]
    return any(dated) and bool(2 * column.distinct.counts()[dated].sum() > column.distinct.counts().sum())


def holds_dates_as_numbers(column: Column) -> bool:
    """Whether a column that is called a date has lost its format in a spreadsheet, or is written as 20210324."""
    if not is_called_date(column.name):
        return False
    texts = list(map(as_text, column.distinct.values))
    return bool(texts) and all(_SERIAL.fullmatch(text) or _COMPACT.fullmatch(text) for text in texts)


@lru_cache(maxsize=1024)
def is_called_date(name: str) -> bool:
    return not _DATE_WORDS.isdisjoint(header_key(as_text(name)).split())


def _parts(text: str) -> Parts | None:
    for form in _FORMS:
        if match := form.fullmatch(text.lower()):
            parts = {name: part for name, part in match.groupdict().items() if part}
            return parts if parts.get("name", "may") in _MONTHS else None
    return None


def _day_comes_first(column: Column, texts: list[str], parts: list[Parts | None]) -> bool:
    pairs = {index: (int(p["left"]), int(p["right"])) for index, p in enumerate(parts) if p and "left" in p}
    day_first = next((index for index, (left, right) in pairs.items() if left > 12 >= right), None)
    month_first = next((index for index, (left, right) in pairs.items() if right > 12 >= left), None)
    fix = "Write the dates as year-month-day, such as 2021-03-24."
    if day_first is not None and month_first is not None:
        other = f"{quoted(texts[day_first])} in {column.raw.place(column.distinct.first_row(day_first))}"
        problem = f"{quoted(texts[month_first])} has the month first, but {other} has the day first. {fix}"
        raise column.error_at_value(month_first, problem)
    if day_first is not None or month_first is not None:
        column.note(f"dates were read with the {'month' if day_first is None else 'day'} first")
        return month_first is None
    for index, (left, right) in pairs.items():
        if left != right and max(left, right) <= 12:
            problem = "is ambiguous: no date in the column shows whether the day or the month comes first."
            raise column.error_at_value(index, f"{quoted(texts[index])} {problem} {fix}")
    return True


def _assemble(parts: Parts, day_first: bool) -> datetime:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if "left" in parts:
        day, month = (int(parts[side]) for side in (("left", "right") if day_first else ("right", "left")))
    else:
        day, month = int(parts.get("day", 1)), _MONTHS[parts["name"]] if "name" in parts else int(parts["month"])
    hour, minute, second = (int(parts.get(unit, 0)) for unit in ("hour", "minute", "second"))
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    return datetime(year, month, day, hour, minute, second)


def _from_number(column: Column, text: str) -> datetime:
    if match := _COMPACT.fullmatch(text):
        return _assemble(match.groupdict(), day_first=True)
    if not _SERIAL.fullmatch(text):
        raise ValueError(text)
    column.note("numbers were read as spreadsheet dates, in which 44197 is 1 January 2021")
    return _SERIAL_ORIGIN + timedelta(seconds=round(float(text) * 86400))
