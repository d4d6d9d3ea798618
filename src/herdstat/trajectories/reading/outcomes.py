"""A column of measurements, yes/no results or ordered scores as numbers."""

import numpy as np

from herdstat.data import Table
from herdstat.data.spelling import label_key, quoted, some, truth
from herdstat.runtime.arrays import Floats
from herdstat.trajectories.reading.recipe import Recipe

LARGEST_VALUE = 1e100
"""Squares overflow above this, and vanish below its inverse."""


def read_outcome(table: Table, column: str, recipe: Recipe) -> tuple[Floats, str | None]:
    """The numbers, and for a yes/no outcome the label that counts as 1."""
    if recipe.scores is not None:
        return _ranks(table, column, recipe.scores), None
    if recipe.event is None and table.kind(column) == "number":
        numbers = table.numbers(column)
        if (huge := np.abs(numbers) > LARGEST_VALUE).any():
            raise table.error(column, int(huge.argmax()), f"{numbers[huge.argmax()]:g} is too large to be a result")
        return np.where(np.abs(numbers) < 1 / LARGEST_VALUE, 0.0, numbers), None
    factor = table.factor(column)
    names = factor.levels
    if not names:
        return np.full(len(table), np.nan), None
    if len(names) > 2 and recipe.event is None and any(truth(name) is None for name in names):
        rarest = int(np.bincount(factor.codes[factor.codes >= 0]).argmin())
        raise table.error(
            column,
            int((factor.codes == rarest).argmax()),
            f"{quoted(names[rarest])} is not a number, and the column, which holds {some(names)}, is not a yes/no "
            "outcome. Correct it; or, if these are ordered scores, list them from lowest to highest as scores",
        )
    return table.events(column, recipe.event)


def _ranks(table: Table, column: str, scores: tuple[str, ...]) -> Floats:
    factor = table.factor(column)
    rank_of = {label_key(score): rank for rank, score in enumerate(scores, start=1)}
    for code, name in enumerate(factor.levels):
        if label_key(name) not in rank_of:
            problem = f"{quoted(name)} is not among the scores {some(scores)}"
            raise table.error(column, int((factor.codes == code).argmax()), problem)
    return np.array([*(rank_of[label_key(name)] for name in factor.levels), np.nan])[factor.codes]
