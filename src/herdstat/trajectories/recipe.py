"""How a table is to be read. A saved model keeps this, so that new herds are read in the same way."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from herdstat.data import Table
from herdstat.data.nouns import Noun, noun_for
from herdstat.data.spelling import label_key, some
from herdstat.errors import HerdstatError, require_choice
from herdstat.runtime.arrays import Bools
from herdstat.trajectories.times import PERIODS

OUTCOMES = ("measurement", "prevalence", "count", "score")
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(
    rf"(`[^`]+`|[^<>=!`]+)\s*({'|'.join(_COMPARISONS)})\s*(\"[^\"]*\"|'[^']*'|[^<>=!&|]+?)(?:\s+and\s+|\s*&\s*|$)"
)
_LONGEST = 1000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    id: str
    time: str | None
    """None for a wide table, which has a column of values for each time."""
    values: tuple[str, ...]
    times: tuple[float, ...] | None = None
    trials: tuple[str, ...] = ()
    """For each column of `values`, the one with the number of animals that it is out of."""
    outcome: str | None = None
    """One of `OUTCOMES`. None leaves it to the values."""
    period: str | None = None
    where: tuple[str, ...] = ()
    event: str | None = None
    scores: tuple[str, ...] | None = None
    positive_control: str | None = None
    negative_control: str | None = None
    well: str | None = None
    plate: str | None = None

    def __post_init__(self) -> None:
        if self.period is not None:
            require_choice("period", self.period, PERIODS)
        if self.outcome is not None:
            require_choice("outcome", self.outcome, OUTCOMES)
        parse_conditions(self.where)
        roles = [self.id, *([self.time] if self.time else []), *self.values]
        is_elisa = self.positive_control is not None
        problems = {
            "With time, value must name the one column of measurements. For a table with a column for each time, "
            "leave time out.": self.time is not None and len(self.values) != 1,
            "Name the column of times with time; or, for a table with a column for each time, list those columns as "
            "value.": self.time is None and len(self.values) == 1,
            "id, time and value must be different columns.": len(set(roles)) < len(roles),
            "times goes with a wide table, and needs a different number for each column in value.": (
                self.times is not None and (self.time is not None or len(set(self.times)) != len(self.values))
            ),
            "period needs a column of dates, named as time.": self.period is not None and self.time is None,
            "negative_control, well and plate go with positive_control.": (
                not is_elisa and (self.negative_control, self.well, self.plate) != (None, None, None)
            ),
            "plate goes with well, the column that marks control wells. Controls that stand in columns beside each "
            "sample need no plate.": self.plate is not None and self.well is None,
            "Optical densities need a long table, with a column of times.": is_elisa and self.time is None,
            "Give only one of trials, event, scores and positive_control.": (
                sum(map(bool, (self.trials, self.event, self.scores, self.positive_control))) > 1
            ),
            "trials needs one column for each column in value, and not the same ones.": (
                bool(self.trials) and (len(self.trials) != len(self.values) or not set(self.trials).isdisjoint(roles))
            ),
            "With trials, value is a number of positive animals or a total count. Leave outcome out, or make it "
            "prevalence or count.": bool(self.trials) and self.outcome in ("measurement", "score"),
        }
        for message, applies in problems.items():
            if applies:
                raise HerdstatError(message)

    @property
    def columns(self) -> list[str]:
        controls = (self.well, self.plate) if self.well else (self.positive_control, self.negative_control)
        filtered = [condition.column for condition in parse_conditions(self.where)]
        names = [self.id, self.time, *self.values, *self.trials, *controls, *filtered]
        return list(dict.fromkeys(name for name in names if name is not None))

    @property
    def noun(self) -> Noun:
        return noun_for(self.id)


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    target: str

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {self.target}"

    def holds(self, table: Table) -> Bools:
        """False where the cell is missing."""
        compare, kind = _COMPARISONS[self.sign], table.kind(self.column)
        try:
            if kind == "number":
                numbers, target = table.numbers(self.column), float(self.target)
                return compare(numbers, target) & ~np.isnan(numbers) & (not math.isnan(target))
            if kind == "date":
                dates = table.dates(self.column)
                return compare(dates, np.datetime64(self.target)) & ~np.isnat(dates)
        except HerdstatError:
            raise
        except ValueError:
            wanted = "a number" if kind == "number" else "a date written as 2021-03-31"
            raise HerdstatError(f"In where, '{self}' must compare '{self.column}' with {wanted}.") from None
        factor = table.factor(self.column)
        matches = np.array([label_key(level) == label_key(self.target) for level in factor.levels])
        if compare not in (operator.eq, operator.ne) or not matches.any():
            raise HerdstatError(
                f"In where, '{self}' cannot be used: the column holds {some(factor.levels)}. "
                "Compare it with one of those, by == or !=."
            )
        return compare(matches[factor.codes], True) & (factor.codes >= 0)


def parse_conditions(texts: Iterable[str]) -> list[Condition]:
    """Conditions such as `age > 12`. Nothing in one is ever run."""
    conditions = []
    for text in texts:
        rest = text.strip()
        while True:
            match = _CONDITION.match(rest) if len(rest) <= _LONGEST else None
            if match is None:
                raise HerdstatError(
                    f"where cannot be {text[:_LONGEST]!r}. Write a column, one of < <= > >= == !=, and a value, as in "
                    "'age > 12'. Join several with 'and'."
                )
            conditions.append(Condition(match[1].strip().strip("`"), match[2], match[3].strip().strip("'\"")))
            if not (rest := rest[match.end() :]):
                break
    return conditions
