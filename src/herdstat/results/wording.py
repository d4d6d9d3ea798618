"""Numbers and lists as they are written in sentences and tables."""

import math
from collections.abc import Iterable
from datetime import date
from numbers import Real

import numpy as np
import pandas as pd

DASH = "–"
_MOST_DIGITS = 9


def number(value: float | None, digits: int = 3) -> str:
    """To `digits` significant digits, but whole units are never rounded away: 0.0123, 1.50, 1,234."""
    if value is None or math.isnan(value):
        return DASH
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}" if -4 <= exponent < 9 else scientific


def told_apart(*values: float | None, null: float | None = None) -> list[str]:
    """All with the same number of digits: three, or as many as show which differ, also from `null`.

    >>> told_apart(1.00312, 1.00271, 1.00353)
    ['1.0031', '1.0027', '1.0035']
    """

    def distinct(digits: int) -> int:
        return len({number(value, digits) for value in (*values, null)})

    needed = distinct(_MOST_DIGITS)
    digits = next(digits for digits in range(3, _MOST_DIGITS + 1) if distinct(digits) >= needed)
    return [number(value, digits) for value in values]


def with_limits(estimate: float | None, lower: float | None, upper: float | None, null: float | None = None) -> str:
    """An estimate and its interval, with enough digits to tell the three apart. For a ratio, `null` is 1.

    >>> with_limits(0.641, 0.41, 0.9996, null=1)
    '0.6410 (0.4100 to 0.9996)'
    """
    middle, *ends = told_apart(estimate, lower, upper, null=null)
    return middle if ends == [DASH, DASH] else f"{middle} ({' to '.join(ends)})"


def covariate_value(value: object) -> str:
    """A value of a predictor as a person would type it: a year has no comma, and a whole number no decimals.

    >>> [covariate_value(value) for value in (2003.0, 2003.46, 0.25, 4.5678, 25000, np.datetime64("2021-03-24T00"))]
    ['2003', '2003.5', '0.25', '4.57', '25,000', '2021-03-24']
    """
    if isinstance(value, np.datetime64 | date):
        return str(np.array(value, "datetime64[m]")).replace("NaT", DASH).removesuffix("T00:00").replace("T", " ")
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    size = abs(float(value))
    text = number(float(value), 3 if size < 100 else 4 if size < 1000 else 5)
    text = text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
    return text.replace(",", "") if size < 10_000 else text


def group_names(labels: pd.DataFrame) -> list[str]:
    """Each row's labels, as 'Hill, year 2012'. A number or a letter alone would not say what it stands for."""
    texts = {name: map(covariate_value, column) for name, column in labels.items()}
    parts = [
        [f"{name} {text}" if text[:1].isdigit() or len(text) < 3 else text for text in own]
        for name, own in texts.items()
    ]
    return list(map(", ".join, zip(*parts, strict=True))) or [""]


def p_value(p: float | None) -> str:
    """For a table: <0.001, 0.004, 0.27."""
    if p is None or math.isnan(p):
        return DASH
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def p_phrase(p: float) -> str:
    """For a sentence: 'p < 0.001', 'p = 0.27'."""
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def percent(share: float | None, decimals: int = 0) -> str:
    """0.123 as 12%. A share that is nearly none or all is not rounded to 0% or 100%."""
    if share is None or math.isnan(share):
        return DASH
    step = 10.0**-decimals
    if 0 < 100 * share <= step / 2:
        return f"<{step:.{decimals}f}%"
    if 100 - step / 2 <= 100 * share < 100:
        return f">{100 - step:.{decimals}f}%"
    return f"{share:.{decimals}%}"


def interval(lower: float | None, upper: float | None) -> str:
    """'0.412 to 1.30'."""
    ends = told_apart(lower, upper)
    return DASH if ends == [DASH, DASH] else " to ".join(ends)


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """'1 herd', '1,200 herds'."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def listed(items: Iterable[object], last: str = "and", most: int | None = None) -> str:
    """'a, b and c'; past `most` items, 'a, b and 7 more'."""
    words = list(map(str, items))
    if most is not None and len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)
