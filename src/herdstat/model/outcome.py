"""The outcome as the engine needs it, or a message that says what is wrong with it."""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.data import Table
from herdstat.errors import DataError
from herdstat.formula.variables import Variables
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats

LARGEST_COUNT = 1e12
_CHANCE_OF_DIVISOR = 1e-4


@dataclass(frozen=True)
class Outcome:
    values: Floats
    """For counts, what was counted: the column over its multiplier."""
    trials: Floats | None = None


def read_outcome_columns(specification: Specification, table: Table) -> tuple[dict[str, Floats], str | None]:
    """The numbers that make up the outcome, and the label of the event if it has two values."""
    outcome = specification.mean_formula.outcome
    numbers = {column: table.numbers(column) for column in specification.size_columns}
    if (
        specification.family_name == "binomial"
        and not specification.trials
        and len(outcome) == 1
        and not outcome[0].tree
    ):
        events, label = table.events(outcome[0].text, specification.event)
        return numbers | {outcome[0].text: events}, label
    return numbers | {each.text: table.numbers(each.text) for each in outcome if each.tree is None}, None


def multipliers(specification: Specification, variables: Variables) -> Floats | float:
    given = specification.multiplier
    if not isinstance(given, str):
        return float(given or 1.0)
    values = variables.numbers[given]
    if (bad := values <= 0).any():
        raise variables.error(given, bad, f"a multiplier must be above 0, not {values[bad][0]:g}")
    return values


def trials_of(specification: Specification, variables: Variables) -> Floats | None:
    """None also for new rows that lack the column."""
    if specification.trials not in variables.numbers:
        return None
    assert specification.trials is not None
    return _whole(variables, specification.trials, variables.numbers[specification.trials], "number of trials")


def outcome_of(specification: Specification, variables: Variables) -> Outcome:
    expressions = specification.mean_formula.outcome
    values, column = variables.evaluate_numbers(expressions[0]), expressions[0].columns[0]
    place = f"In {variables.table.source}, the outcome '{specification.outcome_name}'"
    if values.ndim > 1:
        raise DataError(f"{place} has several columns; it must have one.")
    if specification.family.is_count:
        return Outcome(_counts(specification, variables, values, column, place))
    if specification.family_name == "gaussian":
        if values.min() == values.max():
            raise DataError(f"{place} is {values[0]:g} in every row, so there is nothing to model.")
        return Outcome(values)
    values, trials = _whole(variables, column, values, "number of events"), trials_of(specification, variables)
    if len(expressions) > 1:
        failures = variables.evaluate_numbers(expressions[1])
        trials = values + _whole(variables, expressions[1].columns[0], failures, "number without the event")
    limit = 1.0 if trials is None else trials
    if (bad := values > limit).any():
        most = np.broadcast_to(limit, values.shape)[bad][0]
        raise variables.error(column, bad, f"{values[bad][0]:g} events is more than the {most:g} trials")
    if not values.any() or (values == limit).all():
        which = "every" if values.any() else "no"
        raise DataError(f"{place} has only one value: the event happened in {which} row. A model needs both outcomes.")
    return Outcome(values, trials)


def _counts(specification: Specification, variables: Variables, values: Floats, column: str, place: str) -> Floats:
    if specification.multiplier is None:
        advice = (
            " If it was scaled up, as eggs per gram are, give multiplier; if it is no count, use family='gaussian'."
        )
        counts = _whole(variables, column, values, "count", advice)
        _refuse_common_divisor(counts, place)
    else:
        factor = multipliers(specification, variables)
        counts = np.rint(values / factor)
        # People round scaled counts: one egg at 33.3 per gram is written as 33.
        slack = np.where(factor == np.rint(factor), 1e-6, np.minimum(0.51 / factor + 2e-3 * counts, 0.2))
        if (bad := (np.abs(values / factor - counts) > slack) & (values >= 0)).any():
            size = np.broadcast_to(factor, values.shape)[bad][0]
            problem = f"{values[bad][0]:g} is not a multiple of the multiplier {size:g}. Correct one of the two."
            raise variables.error(column, bad, problem)
        _whole(variables, column, np.where(values < 0, values, counts), "count")
    if not counts.any():
        raise DataError(f"{place} is zero in every row. A count model needs some counts above zero.")
    return counts


def _whole(variables: Variables, column: str, values: Floats, what: str, advice: str = "") -> Floats:
    if values.min(initial=0) < 0:
        bad = values < 0
        problem = f"{values[bad][0]:g} is negative, which a {what} cannot be. If it means missing, empty the cell."
        raise variables.error(column, bad, problem)
    if values.max(initial=0) > LARGEST_COUNT:
        raise variables.error(column, values > LARGEST_COUNT, f"the limit for a {what} is {LARGEST_COUNT:,.0f}")
    whole = np.rint(values)
    if (whole != values).any() and (bad := np.abs(whole - values) > 1e-8).any():
        raise variables.error(column, bad, f"{values[bad][0]:.10g} is not a whole number, as a {what} must be.{advice}")
    return whole


def _refuse_common_divisor(counts: Floats, place: str) -> None:
    """k counts share a divisor of g or more with probability about g^(1 − k)."""
    early = counts[:100]
    if np.gcd.reduce(early.astype(np.int64)) == 1:
        return
    positive = counts[counts > 0].astype(np.int64)
    divisor = int(np.gcd.reduce(positive))
    if divisor > 1 and (len(positive) - 1) * math.log(divisor) > -math.log(_CHANCE_OF_DIVISOR):
        raise DataError(
            f"{place} is a multiple of {divisor} in all {len(positive):,} rows above zero, so it looks like a count "
            "that was scaled up, such as eggs per gram. Fitting that as a count misjudges the overdispersion and the "
            f"zeros. Give the factor: multiplier={divisor} (--multiplier {divisor} in the command), or multiplier=1 "
            "if these are the numbers that were counted."
        )
