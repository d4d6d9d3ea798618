"""Checks on typed columns that several questions share: gaps, and counts that were scaled up."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np

from herdstat.data.labels import Factor
from herdstat.data.table import Table
from herdstat.errors import DataError, HerdstatError
from herdstat.runtime.arrays import Bools, Floats

Names = str | Iterable[str] | None
Fault = tuple[Bools, str]
"""The rows that have a problem, and its description, in which {} stands for the value."""

_CHANCE_OF_DIVISOR = 1e-4
_LARGEST = 1e15


def as_names(names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (str(names),)
    return tuple(dict.fromkeys(map(str, names)))


def refuse(table: Table, column: str, values: Floats, *faults: Fault) -> None:
    """Raise an error about the first cell that has one of the faults."""
    for bad, problem in faults:
        if bad.any():
            raise table.error(column, int(bad.argmax()), problem.replace("{}", f"{values[bad.argmax()]:.10g}"))


def amounts(table: Table, column: str, what: str, whole: bool = False) -> Floats:
    """A column of numbers that cannot be negative."""
    values = table.numbers(column)
    negative = f"{{}} is negative, which {what} cannot be. If it means missing, empty the cell."
    refuse(table, column, values, (values < 0, negative), (values > _LARGEST, f"{{}} is too large for {what}"))
    if whole:
        fraction = np.abs(values - np.rint(values)) > 1e-8
        refuse(table, column, values, (fraction, f"{{}} is not a whole number, as {what} must be"))
    return np.rint(values) if whole else values


def complete_rows(table: Table, columns: Mapping[str, Floats | Factor]) -> tuple[Bools, list[str]]:
    """The rows that have a value in every column, and a note that counts the others."""
    gaps = {name: cells.codes < 0 if isinstance(cells, Factor) else np.isnan(cells) for name, cells in columns.items()}
    gaps = {name: missing for name, missing in gaps.items() if missing.any()}
    if not gaps:
        return np.ones(len(table), bool), []
    dropped = np.logical_or.reduce(list(gaps.values()))
    where = ", ".join(f"{missing.sum():,} in '{name}'" for name, missing in gaps.items())
    if dropped.all():
        raise DataError(f"In {table.source}, every row has a missing value: {where}.")
    verb = "was" if dropped.sum() == 1 else "were"
    return ~dropped, [f"{dropped.sum():,} of {len(table):,} rows {verb} left out for missing values: {where}."]


def checked_multiplier(given: object) -> float | str | None:
    if isinstance(given, Real) and 0 < float(given) < math.inf:
        return float(given)
    if not isinstance(given, str | None):
        raise HerdstatError(f"multiplier must be a number above 0 or a column's name, not {given!r}.")
    return given


def counted(values: Floats, multiplier: Floats | float) -> tuple[Floats, Fault]:
    """What was counted before it was scaled up, and the rows in which that is no whole number."""
    counts = np.rint(values / multiplier)
    # People round scaled counts: one egg at 33.3 per gram is written as 33.
    slack = np.where(multiplier == np.rint(multiplier), 1e-6, np.minimum(0.51 / multiplier + 2e-3 * counts, 0.2))
    bad = (np.abs(values / multiplier - counts) > slack) & (values >= 0)
    size = np.broadcast_to(multiplier, values.shape)[bad.argmax()]
    problem = f"{{}} is not a multiple of the multiplier {size:g}. Correct one of the two."
    return np.where(values < 0, values, counts), (bad, problem)


def events_among(values: Floats, trials: Floats) -> tuple[Floats, Fault]:
    """Numbers of events, from those or from proportions, which may have been rounded to the decimals that they show."""
    known = values[~np.isnan(values)]
    if known.max(initial=0) > 1 or (np.rint(known) == known).all():
        return values, (np.zeros(len(values), bool), "")
    decimals = next((digits for digits in range(2, 6) if np.allclose(known, known.round(digits), 0, 1e-9)), 6)
    events = np.rint(values * trials)
    bad = np.abs(values * trials - events) > 0.51 * 10.0**-decimals * trials
    problem = f"the proportion {{}} is no whole number of events out of {trials[bad.argmax()]:g}."
    return events, (bad, f"{problem} Correct one of the two.")


def common_divisor(counts: Floats) -> int:
    """A divisor of all the counts that chance cannot explain, or else 1.

    k counts share a divisor of g or more with probability about g^(1 − k).
    """
    if np.gcd.reduce(counts[:100].astype(np.int64)) == 1:
        return 1
    positive = counts[counts > 0].astype(np.int64)
    divisor = int(np.gcd.reduce(positive))
    return divisor if divisor > 1 and (len(positive) - 1) * math.log(divisor) > -math.log(_CHANCE_OF_DIVISOR) else 1
