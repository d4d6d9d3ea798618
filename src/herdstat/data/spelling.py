"""When two spellings are the same word or header, and which words mean missing, yes or no."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import numpy as np

from herdstat.errors import DataError, did_you_mean

# "None" is absent on purpose: it is a treatment as often as a gap. "Nan" and "Na" are names.
MISSING = frozenset(
    {"", ".", "..", "...", "-", "--", "–", "—", "?", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>"}
    | {"NaN", "nan", "NAN", "NaT", "NULL", "null", "Null", "\\N", "missing", "Missing", "MISSING"}
    | {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
_YES = "1 true t yes y positive pos + +ve ja j oui si sí sim wahr vrai waar positiv positif positivo"
_NO = "0 false f no n negative neg - -ve nein nee nej non não nao falsch faux onwaar negativ négatif negativo"
_TRUTH = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_TIDY = re.compile(r"[!-&(-~]*")  # ASCII without spaces, apostrophes and control characters
_WORD_GAP = re.compile(r"[ _.]+")


def tidy(text: str) -> str:
    """Without the differences that a reader cannot see: spacing, invisible marks, how accents are stored."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    # The apostrophe that keeps =1+1 from being a formula, in a spreadsheet and in our own CSV files.
    return " ".join(text.removeprefix("'").split() if text.startswith(("'=", "'+", "'-", "'@")) else text.split())


def tidy_all(values: list[Any]) -> list[Any]:
    """With the text among them tidied. One look at them all usually shows that nothing needs it."""
    if set(map(type, values)) == {str} and _TIDY.fullmatch("".join(values)):
        return values
    return [tidy(value) if isinstance(value, str) else value for value in values]


def label_key(text: str) -> str:
    """Equal for tidy labels that differ only in letter case, letter width, apostrophe or a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").removesuffix(".")


def header_key(text: str) -> str:
    """As `label_key`, and `Body weight` is also `body_weight` and R's `body.weight`."""
    return _WORD_GAP.sub(" ", label_key(tidy(text))).strip()


def truth(label: str) -> bool | None:
    """True for a spelling of yes, False for one of no, None for any other word."""
    return _TRUTH.get(label_key(label))


def as_text(cell: object) -> str:
    """A cell as a person would type it, so that 3, 3.0 and "3" are one herd."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating | Decimal) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def quoted(cell: object) -> str:
    """A cell for a message: in quotes, on one line, and cut short."""
    text = tidy(as_text(cell))
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def some(cells: Sequence[str], most: int = 8) -> str:
    """The first few of `cells`, for a message."""
    more = f" and {len(cells) - most:,} more" if len(cells) > most else ""
    return ", ".join(map(quoted, cells[:most])) + more


def matching(headers: Sequence[str], name: str) -> list[int]:
    """The columns called `name` or, failing that, the same but for spacing and letter case."""
    if headers.count(name) == 1:
        return [headers.index(name)]
    for spelling in (tidy, header_key):
        key = spelling(name)
        if key and (found := [index for index, header in enumerate(headers) if spelling(header) == key]):
            return found
    return []


def locate(source: str, headers: Sequence[str], name: str) -> int:
    """The one column that `name` means."""
    found = matching(headers, name)
    if not found:
        present = [header for header in headers if header]
        listed = f" Its columns are {some(present, 20)}." if present else ""
        raise DataError(f"There is no column '{name}' in {source}.{did_you_mean(name, present)}{listed}")
    if len(found) > 1:
        raise DataError(
            f"In {source}, the header '{name}' is repeated: it heads columns {found[0] + 1} and {found[1] + 1}. "
            "Give each column a name of its own, in a header of one row."
        )
    return found[0]
