"""The model that the user asked for, checked before any data are read."""

from dataclasses import dataclass
from functools import cached_property

from herdstat.data.checks import checked_multiplier
from herdstat.engine.quadrature import MOST_POINTS
from herdstat.errors import HerdstatError, require_choice, require_flag, require_whole
from herdstat.families.catalogue import FAMILIES, family_named
from herdstat.families.family import Family
from herdstat.formula.parse import Formula, parse

INTERVALS = ("t", "wald", "profile", "bootstrap")


@dataclass(frozen=True)
class Specification:
    """The options are those of `hs.fit`, in plain JSON types so that they can be saved."""

    formula: str
    family_name: str
    zero: str | None = None
    correlate: bool | None = None
    dispersion: str | None = None
    trials: str | None = None
    weights: str | None = None
    multiplier: float | str | None = None
    event: str | None = None
    scores: tuple[str, ...] | None = None
    sensitivity: float | tuple[float, float] | None = None
    specificity: float | tuple[float, float] | None = None
    quadrature: int | None = None
    reml: bool = False
    interval: str = "t"

    def __post_init__(self) -> None:
        family, mean = self.family, self.mean_formula
        require_choice("interval", self.interval, INTERVALS)
        self._require_options_of(family)
        if (self.trials is not None) + (self.event is not None) + (len(mean.outcome) > 1) > 1:
            raise HerdstatError("Give only one of trials, event and cbind().")
        for option, column in (("trials", self.trials), ("weights", self.weights)):
            if not isinstance(column, str | None):
                raise HerdstatError(f"{option} must name a column, not {column!r}. Put the number of {option} in one.")
        object.__setattr__(self, "multiplier", checked_multiplier(self.multiplier))
        if self.quadrature is not None:
            require_whole("quadrature", self.quadrature, 1, MOST_POINTS)
        if self.dispersion_formula and (self.dispersion_formula.random or self.dispersion_formula.serial):
            raise HerdstatError(
                f"A dispersion formula takes fixed terms only, so {self.dispersion!r} cannot be fitted."
            )
        column, *others = mean.outcome[0].columns
        if any(column in formula.columns for formula in self.formulas) and not others:
            raise HerdstatError(f"'{column}' is the outcome, so it cannot be a predictor or a group as well.")

    def _require_options_of(self, family: Family) -> None:
        if self.correlate is not None:
            require_flag("correlate", self.correlate)
        if (self.zero is not None or self.correlate) and not family.zero_name:
            option = "correlate" if self.zero is None else "zero"
            raise HerdstatError(
                f"The {family.title} family has no zero part. Drop {option}=, or use zip, zinb or a hurdle."
            )
        if self.dispersion is not None and not family.dispersion:
            raise HerdstatError(
                f"The {family.title} family has no dispersion to model. Drop dispersion=, or use one of: "
                f"{', '.join(name for name, each in FAMILIES.items() if each.dispersion)}."
            )
        names = ("trials", "event", "multiplier", "scores", "sensitivity", "specificity")
        given = {name: name for name in names if getattr(self, name) is not None}
        for shown, option in (given | ({"cbind()": "trials"} if len(self.mean_formula.outcome) > 1 else {})).items():
            if option not in family.options:
                takers = [f"'{name}'" for name, each in FAMILIES.items() if option in each.options]
                where = "a count family" if option == "multiplier" else f"family={' or '.join(takers)}"
                raise HerdstatError(f"{shown} goes with {where}, not '{family.name}'.")
        if self.reml and "scores" in family.options:
            raise HerdstatError("REML cannot integrate over the thresholds of an ordinal model. Fit it by ML.")

    @cached_property
    def family(self) -> Family:
        """Without an ordinal outcome's scores, which the data give."""
        return family_named(self.family_name).configured(sensitivity=self.sensitivity, specificity=self.specificity)

    @cached_property
    def mean_formula(self) -> Formula:
        return parse(self.formula)

    @property
    def zero_formula(self) -> Formula | None:
        """Only if the user gave one."""
        return None if self.zero is None else parse(self.zero, with_outcome=False, dot=self.mean_formula)

    @property
    def dispersion_formula(self) -> Formula | None:
        return None if self.dispersion is None else parse(self.dispersion, with_outcome=False, dot=self.mean_formula)

    @cached_property
    def formulas(self) -> list[Formula]:
        return [formula for formula in (self.mean_formula, self.zero_formula, self.dispersion_formula) if formula]

    @property
    def is_correlated(self) -> bool:
        """Whether a group's intercepts in the two parts are."""
        return self.zero is None if self.correlate is None else self.correlate

    @property
    def outcome_columns(self) -> list[str]:
        return [column for expression in self.mean_formula.outcome for column in expression.columns]

    @property
    def outcome_name(self) -> str:
        outcome = self.mean_formula.outcome[0]
        return outcome.columns[0] if len(self.mean_formula.outcome) > 1 else outcome.text

    @property
    def has_trials(self) -> bool:
        outcome = self.mean_formula.outcome
        return bool(self.trials or len(outcome) > 1 or ("trials" in self.family.options and outcome[0].ratio))

    @property
    def size_columns(self) -> list[str]:
        """The columns of trials, multipliers and weights."""
        return [column for column in (self.trials, self.multiplier, self.weights) if isinstance(column, str)]

    @property
    def columns(self) -> list[str]:
        read = [column for formula in self.formulas for column in formula.columns]
        return list(dict.fromkeys(self.outcome_columns + read + self.size_columns))
