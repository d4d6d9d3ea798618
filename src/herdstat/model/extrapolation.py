"""New rows that lie far outside the numbers a model was fitted to, which usually means other units."""

from collections.abc import Iterable

from herdstat.formula.parse import Formula
from herdstat.formula.variables import Variables
from herdstat.runtime.arrays import Bools

Ranges = dict[str, tuple[float, float]]

_FAR_OUTSIDE = 0.5  # of the fitted range's width


def predictor_ranges(variables: Variables, formulas: Iterable[Formula]) -> Ranges:
    """The least and the greatest of each number among the predictors."""
    read = {name for formula in formulas for each in formula.predictors for name in each.columns}
    return {name: (float(each.min()), float(each.max())) for name, each in variables.numbers.items() if name in read}


def far_outside(ranges: Ranges, variables: Variables, predicted: str) -> tuple[list[Bools], list[str]]:
    """For each number that has such rows: which they are, and a sentence that warns of what is `predicted`."""
    found, notes = [], []
    for name, (low, high) in ranges.items():
        values, margin = variables.numbers[name], _FAR_OUTSIDE * (high - low)
        rows = (values < low - margin) | (values > high + margin)
        if rows.any():
            ends = variables.as_given(name, [low, high])
            span = " to ".join(str(end)[:10] if name in variables.date_columns else f"{end:g}" for end in ends)
            found.append(rows)
            notes.append(
                f"In {rows.sum():,} of {len(rows):,} rows '{name}' is far outside the fitted range of {span}. The data "
                f"say nothing about such values, so check the units and do not rely on those {predicted}."
            )
    return found, notes
