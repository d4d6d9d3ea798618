"""Options that the commands for agreement share."""

from typing import Annotated

from cyclopts import Parameter

from herdstat.errors import HerdstatError

Differ = Annotated[
    list[str] | None, Parameter(help="The factors in which two measurements differ.", consume_multiple=True)
]


def assignments(option: str, words: list[str]) -> dict[str, str]:
    """From `a=1 b=2`."""
    pairs = [word.rpartition("=") for word in words]
    if not all(name and value for name, _, value in pairs):
        raise HerdstatError(f"{option} takes NAME=VALUE pairs with spaces between them, not {' '.join(words)!r}.")
    return {name: value for name, _, value in pairs}


def numbers_by_name(option: str, words: list[str], kind: type = float) -> dict[str, list]:
    """From `a=1 b=2,3`."""
    try:
        return {name: list(map(kind, text.split(","))) for name, text in assignments(option, words).items()}
    except ValueError:
        sort = "whole numbers" if kind is int else "numbers"
        raise HerdstatError(f"{option} takes {sort}, as in pen=3 or pen=2,4, not {' '.join(words)!r}.") from None


def design_from(option: str, words: list[str]) -> dict[str, list] | str:
    """Levels by factor, or the name of a file."""
    return words[0] if len(words) == 1 and "=" not in words[0] else numbers_by_name(option, words, int)
