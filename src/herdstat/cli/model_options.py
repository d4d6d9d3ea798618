"""Options that the commands for mixed models share, and the reading of their values."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from herdstat.cli.options import Several, Sheet
from herdstat.errors import HerdstatError

Formula = Annotated[str, Parameter(help='As lme4 reads it, in quotes: "eggs ~ age + (1|farm/pen)".')]
Family = Annotated[
    str | None,
    Parameter(
        help="For counts: poisson, negbin, negbin1, compois, zip, zinb, hurdle-poisson or hurdle-negbin. For yes/no "
        "results and proportions: binomial or betabinomial. For measurements: gaussian, lognormal, gamma or tweedie. "
        "For scores: ordinal."
    ),
]
Trials = Annotated[str | None, Parameter(help="The column with the number of animals tested.")]
Weights = Annotated[str | None, Parameter(help="The column with the number of animals that each row stands for.")]
Multiplier = Annotated[str | None, Parameter(help="The number or column by which the counts were scaled up.")]
Zero = Annotated[str | None, Parameter(help='A formula for the chance of a zero, such as "~ age + (1|farm)".')]
Scores = Annotated[Several, Parameter(help="An ordinal outcome's scores from the lowest up, where they are words.")]
Event = Annotated[str | None, Parameter(help="Which of the outcome's two values is the event.")]
Accuracy = Annotated[str | None, Parameter(help="That of the test, as a proportion or as right results: 196/200.")]
Check = Annotated[bool, Parameter(help="Check the model's fit, as a report does.", negative=(), show_default=False)]
Differ = Annotated[Several, Parameter(help="The factors in which two measurements differ.")]


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    zero: Zero = None
    correlate: bool | None = None
    """Whether a group's effects in the two parts are correlated. By default they are unless --zero is given."""
    dispersion: str | None = None
    """A formula for the logarithm of the dispersion, such as "~ breed"."""
    trials: Trials = None
    weights: Weights = None
    multiplier: Multiplier = None
    event: Event = None
    quadrature: int | None = None
    """Points for each random effect; 1 is the Laplace approximation. By default as many as matter."""
    sheet: Sheet = None

    @property
    def keywords(self) -> dict[str, Any]:
        return vars(self) | {"multiplier": number_or_column(self.multiplier)}


MODEL = ModelOptions()


def number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def accuracy_from(option: str, text: str | None) -> Any:
    """From `0.9`, or from `196/200`, which gives a pair."""
    if text is None:
        return None
    try:
        return tuple(map(int, text.split("/"))) if "/" in text else float(text)
    except ValueError:
        raise HerdstatError(
            f"{option} takes a proportion such as 0.9, or results such as 196/200, not {text!r}."
        ) from None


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
