"""The model that the user asked for, checked before any data are read."""

import math
from dataclasses import dataclass
from numbers import Real

from herdstat.engine.points import POINTS
from herdstat.errors import HerdstatError, require_whole
from herdstat.families.catalogue import Family, family_named
from herdstat.formula.parse import Formula, parse


@dataclass(frozen=True)
class Specification:
    """Plain JSON, so that it can be saved."""

    formula: str
    family_name: str
    zero: str | None = None
    trials: str | None = None
    multiplier: float | str | None = None
    event: str | None = None
    quadrature: int | None = None
    reml: bool = False

    def __post_init__(self) -> None:
        family, mean = self.family, self.mean_formula
        if self.zero is not None and not family.zeros:
            raise HerdstatError(
                f"The {family.title} family has no zero part. Drop zero=, or use zip, zinb or a hurdle."
            )
        for option, given in (("trials", self.trials), ("event", self.event), ("cbind()", mean.outcome[1:] or None)):
            if given is not None and family.name != "binomial":
                raise HerdstatError(f"{option} goes with family='binomial', not '{family.name}'.")
        if (self.trials is not None) + (self.event is not None) + (len(mean.outcome) > 1) > 1:
            raise HerdstatError("Give only one of trials, event and cbind().")
        if not isinstance(self.trials, str | None):
            raise HerdstatError(f"trials must name a column, not {self.trials!r}. Put the number of trials in one.")
        if self.multiplier is not None and not family.is_count:
            raise HerdstatError(f"multiplier goes with a count family, not '{family.name}'.")
        if not isinstance(self.multiplier, str | None) and not (
            isinstance(self.multiplier, Real) and 0 < self.multiplier < math.inf
        ):
            raise HerdstatError(f"multiplier must be a number above 0 or a column's name, not {self.multiplier!r}.")
        if isinstance(self.multiplier, Real):
            object.__setattr__(self, "multiplier", float(self.multiplier))
        if self.quadrature is not None:
            require_whole("quadrature", self.quadrature, 1, POINTS[-1])
        if any(formula.serial for formula in self.formulas):
            raise HerdstatError("ar1() cannot be fitted yet. Use a random slope, such as (1 + day|animal).")
        column, *others = mean.outcome[0].columns
        if any(column in formula.columns for formula in self.formulas) and not others:
            raise HerdstatError(f"'{column}' is the outcome, so it cannot be a predictor or a group as well.")

    @property
    def family(self) -> Family:
        return family_named(self.family_name)

    @property
    def mean_formula(self) -> Formula:
        return parse(self.formula)

    @property
    def zero_formula(self) -> Formula | None:
        """Only if the user gave one."""
        return None if self.zero is None else parse(self.zero, with_outcome=False, dot=self.mean_formula)

    @property
    def formulas(self) -> list[Formula]:
        return [formula for formula in (self.mean_formula, self.zero_formula) if formula]

    @property
    def outcome_columns(self) -> list[str]:
        return [column for expression in self.mean_formula.outcome for column in expression.columns]

    @property
    def outcome_name(self) -> str:
        outcome = self.mean_formula.outcome[0]
        return outcome.columns[0] if len(self.mean_formula.outcome) > 1 else outcome.text

    @property
    def size_columns(self) -> list[str]:
        """The columns of trials and multipliers."""
        return [column for column in (self.trials, self.multiplier) if isinstance(column, str)]

    @property
    def columns(self) -> list[str]:
        read = [column for formula in self.formulas for column in formula.columns]
        return list(dict.fromkeys(self.outcome_columns + read + self.size_columns))
