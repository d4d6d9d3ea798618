"""The errors that users can act on."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Real


class HerdstatError(ValueError):
    """Raised for bad input, with a message that names the cause and says what to do.

    Catching it catches `DataError`, `FormulaError` and `FitError` too. The command prints the message and exits with
    status 2.

    Examples
    --------
    >>> import herdstat as hs
    >>> try:
    ...     hs.fit("eggs ~ aeg", hs.example("eggs"), family="negbin")
    ... except hs.HerdstatError as error:
    ...     print(error)
    There is no column 'aeg' in the data. Did you mean 'age'? ...
    """


class DataError(HerdstatError):
    """Raised when a table cannot be read or a value cannot be used. The message names the file, column and row."""


class FormulaError(HerdstatError):
    """Raised when a formula cannot be understood, or one of its terms cannot be computed."""


class FitError(HerdstatError):
    """Raised when the data cannot support the model, or when a fit that failed is asked for its estimates."""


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


def require_number(option: str, value: object, lowest: float, highest: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not lowest <= float(value) <= highest:
        raise HerdstatError(f"{option} must be a number from {lowest:g} to {highest:g}, not {value!r}.")
    return float(value)


def require_flag(option: str, value: object) -> None:
    if value not in (True, False):
        raise HerdstatError(f"{option} must be True or False, not {value!r}.")


def require_proportion(option: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise HerdstatError(f"{option} must be a number between 0 and 1, not {value!r}.")
