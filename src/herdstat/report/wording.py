"""Numbers and lists as they are written in sentences and tables."""

import math
from collections.abc import Iterable

DASH = "–"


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


def ratio_text(value: float) -> str:
    """With more digits near 1, where three would hide the effect."""
    gap = abs(value - 1)
    return number(value, min(9, 1 - math.floor(math.log10(gap))) if 0 < gap < 0.01 else 3)


def ratio_interval(lower: float, upper: float) -> str:
    return DASH if math.isnan(lower) else f"{ratio_text(lower)} to {ratio_text(upper)}"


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
    ends = number(lower), number(upper)
    return DASH if ends == (DASH, DASH) else " to ".join(ends)


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """'1 herd', '1,200 herds'."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def listed(items: Iterable[object], last: str = "and", most: int | None = None) -> str:
    """'a, b and c'; past `most` items, 'a, b and 7 more'."""
    words = list(map(str, items))
    if most is not None and len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)
