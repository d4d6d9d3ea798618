"""Keep the rows that meet conditions such as `age > 12`. Nothing in a condition is ever run."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from herdstat.data import Table
from herdstat.data.spelling import label_key, some
from herdstat.errors import HerdstatError
from herdstat.runtime.arrays import Bools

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
