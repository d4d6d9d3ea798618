"""The errors that users can act on."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Real


class HerdstatError(ValueError):
    """Bad input. The message names the cause and says what to do."""


class DataError(HerdstatError):
    """A table that cannot be read, or a value that cannot be used."""


class FormulaError(HerdstatError):
    """A formula that cannot be understood."""


class FitError(HerdstatError):
    """A model that these data cannot support."""


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest choice, or nothing when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise HerdstatError(f"{option} cannot be {value!r}.{hint} Choose from: {', '.join(choices)}.")


def require_whole(option: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value.__index__() <= highest:
        raise HerdstatError(f"{option} must be a whole number from {lowest:,} to {highest:,}, not {value!r}.")


def require_flag(option: str, value: object) -> None:
    if value not in (True, False):
        raise HerdstatError(f"{option} must be True or False, not {value!r}.")


def require_proportion(option: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise HerdstatError(f"{option} must be a number between 0 and 1, not {value!r}.")
