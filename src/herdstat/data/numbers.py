"""Cells as numbers, with the decimal mark that the column itself settles."""

import re
import unicodedata
from datetime import time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from herdstat.data.column import Column, map_chunks, may_hold, translated
from herdstat.data.spelling import MISSING, quoted
from herdstat.runtime.arrays import Floats


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    in_lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}" if grouping == "," else "(?!)"  # 1,00,000
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+|{in_lakhs}"
    return re.compile(rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_WITH_POINT = _number_pattern(".", ",")
_WITH_COMMA = _number_pattern(",", ".")
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_BOUND = re.compile(r"[<>≤≥]=? ?[\d.,]+|[\d.,]+\+|tntc|tmtc|[<>] ?lo[dq]", re.IGNORECASE)
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_COMMA_NOTE = "the comma was read as the decimal mark"
_DAYS_NOTE = "durations and times were read as numbers of days, so that 12 hours is 0.5"
_COMMA_TO_POINT = bytes.maketrans(b",.", b".?")  # beside decimal commas a point must fail, and get a closer look
_GAPS = pa.array(sorted(MISSING))


def to_numbers(column: Column, advice: str = "") -> Floats:
    """NaN where missing. `advice` is added to the message about a cell that is not a number."""
    numbers = plain_numbers(column)
    if numbers is None:
        numbers = _finite(column, column.distinct.spread(_parse(column, advice), np.nan, np.float64))
    return numbers


def plain_numbers(column: Column) -> Floats | None:
    """The column if it is stored as numbers or written in plain ones, which needs no look at single values."""
    cells = column.cells
    if column.storage in "iufb":
        numbers = cells.astype(float) if isinstance(cells, np.ndarray) else cells.to_numpy(float, True, np.nan)
        return _finite(column, numbers) if column.storage == "f" else numbers
    if column.storage == "m":
        column.note(_DAYS_NOTE)
        return np.asarray(cells / np.timedelta64(1, "D"), float)
    return _cast(column) if isinstance(cells, pa.ChunkedArray) else None


def starts_with_numbers(column: Column) -> bool:
    first = _first_cells(column)
    return bool(first) and all(map(is_number, first))


def _first_cells(column: Column) -> list[str]:
    return [cell for cell in column.cells[:8].to_pylist() if cell is not None and cell not in MISSING]


def _cast(column: Column) -> Floats | None:
    cells, first = column.cells, _first_cells(column)
    if not all(map(is_number, first)) or (column.raw.points_may_group and _points_are_open(cells)):
        return None
    decimal_comma = any(_WITH_COMMA.fullmatch(cell) and not _WITH_POINT.fullmatch(cell) for cell in first)
    numbers, spellings = np.empty(len(cells)), []

    def convert(chunk: pa.Array, start: int) -> None:
        plain = translated(chunk, _COMMA_TO_POINT) if decimal_comma and len(chunk) else chunk
        try:
            converted = plain.cast(pa.float64())
        except pa.ArrowInvalid:
            gaps = pc.is_in(chunk, _GAPS)
            spellings.extend(chunk.filter(gaps).unique().to_pylist())
            converted = pc.if_else(gaps, None, plain).cast(pa.float64())
        numbers[start : start + len(chunk)] = converted.to_numpy(zero_copy_only=False)

    try:
        map_chunks(convert, cells)
    except pa.ArrowInvalid:
        return None
    column.note_missing(spellings)
    if decimal_comma:
        column.note(_COMMA_NOTE)
    return _finite(column, numbers)


def is_number(cell: object) -> bool:
    """Whether a cell is a number under either decimal mark."""
    if not isinstance(cell, str):
        return isinstance(cell, Real | Decimal | timedelta | time) and not isinstance(cell, bool)
    text = _in_ascii(cell)
    return bool(_WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text))


def is_mostly_numbers(column: Column) -> bool:
    """Whether the column was meant to hold numbers, so that its other cells are mistakes."""
    values = [value.removesuffix("%").rstrip() if isinstance(value, str) else value for value in column.distinct.values]
    if not any(map(is_number, values)):
        return not values
    if _ends_in_open_class(values):
        return False
    numeric = [is_number(value) or bool(_BOUND.fullmatch(str(value))) for value in values]
    counts = column.distinct.counts()
    return bool(2 * counts[numeric].sum() >= counts.sum())


def _ends_in_open_class(values: list[object]) -> bool:
    """Whether the values are classes like the parities 1, 2 and 3+."""
    classes = [re.fullmatch(r"([0-9]{1,2})(\+?)", str(value)) for value in values[:20]]
    ordered = sorted((int(found[1]), found[2]) for found in classes if found)
    return len(ordered) == len(values) and "".join(sign for _, sign in ordered) == ordered[-1][1] == "+"


def _finite(column: Column, numbers: Floats) -> Floats:
    infinite = np.isinf(numbers)
    if infinite.any():
        raise column.error(int(infinite.argmax()), "the value is infinite. Correct it, or leave the cell empty.")
    return numbers


def _points_are_open(cells: pa.ChunkedArray) -> bool:
    """Whether there are points, and each could as well separate thousands."""
    if not may_hold(cells, b"."):
        return False
    for part in (cells[:1000], cells):
        pointed = part.filter(pc.match_substring(part, "."))
        if len(pointed) and not pc.all(pc.match_substring_regex(pointed, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")).as_py():
            return False
    return len(pointed) > 0


def _in_ascii(text: str) -> str:
    # Only full-width digits: a general normalisation would turn 10³ into 103.
    if text.isascii():
        return text
    narrow = (unicodedata.normalize("NFKC", sign) if "！" <= sign <= "～" else sign for sign in text)
    return "".join(narrow).replace("−", "-")


def _in_days(cell: object) -> object:
    """A duration or a time of day in days, which is how a spreadsheet stores both."""
    if isinstance(cell, time):
        cell = timedelta(hours=cell.hour, minutes=cell.minute, seconds=cell.second, microseconds=cell.microsecond)
    return cell / timedelta(days=1) if isinstance(cell, timedelta) else cell


def _parse(column: Column, advice: str) -> list[float]:
    values: list[Any] = column.distinct.values
    if any(isinstance(value, timedelta | time) for value in values):
        values = list(map(_in_days, values))
        column.note(_DAYS_NOTE)
    texts = {index: _in_ascii(value) for index, value in enumerate(values) if isinstance(value, str)}
    if texts and all(text.endswith("%") for text in texts.values()) and len(texts) == len(values):
        texts = {index: text[:-1].rstrip() for index, text in texts.items()}
        column.note("percent signs were dropped, so that 12% is 12")
    for index, value in enumerate(values):
        if not (is_number(texts.get(index, value)) or isinstance(value, bool | np.bool_)):
            raise column.error_at_value(index, _not_a_number(value) + advice)
    mark = _decimal_mark(column, texts)
    plain = {index: text.translate(_TO_PLAIN[mark]) for index, text in texts.items()}
    if mark == ",":
        column.note(_COMMA_NOTE)
    if any(len(plain[index]) < len(text) for index, text in texts.items()):
        column.note("thousands separators were dropped")
    # Through text, a whole number too large for a float is infinite instead of an exception.
    return [float(plain.get(index, str(value) if type(value) is int else value)) for index, value in enumerate(values)]


def _decimal_mark(column: Column, texts: dict[int, str]) -> str:
    marked = {index: text for index, text in texts.items() if "," in text or "." in text}
    only_point = next((index for index, text in marked.items() if not _WITH_COMMA.fullmatch(text)), None)
    only_comma = next((index for index, text in marked.items() if not _WITH_POINT.fullmatch(text)), None)
    if only_point is not None and only_comma is not None:
        earlier, later = sorted((only_point, only_comma))
        raise column.error_at_value(
            later,
            f"{quoted(texts[later])} has another decimal mark than {quoted(texts[earlier])} in "
            f"{column.raw.place(column.distinct.first_row(earlier))}. Use one mark in the whole column.",
        )
    if only_comma is not None:
        return ","
    for index, text in marked.items() if only_point is None else ():
        either = [text.translate(_TO_PLAIN[mark]) for mark in ".,"]
        if either[0] != either[1] and ("," in text or column.raw.points_may_group):
            raise column.error_at_value(
                index,
                f"{quoted(text)} is ambiguous: its mark may separate thousands or decimals, and the rest of the "
                "column does not settle which. Write the numbers without thousands separators or with one more "
                "decimal, or store them as numbers in an xlsx file.",
            )
    return "."


def _not_a_number(cell: object) -> str:
    if _BOUND.fullmatch(str(cell)):
        return (
            f"{quoted(cell)} is a limit, not a number. Replace it with the number that it should count as, "
            "or leave the cell empty to treat it as missing."
        )
    what = "is infinite" if _INFINITE.fullmatch(str(cell)) else "is not a number"
    return f"{quoted(cell)} {what}. Correct it, or leave the cell empty."
