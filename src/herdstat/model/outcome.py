"""The outcome as the engine needs it, or a message that says what is wrong with it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from herdstat.data import Table
from herdstat.data.checks import common_divisor, counted, events_among
from herdstat.data.numbers import is_number
from herdstat.data.spelling import as_text
from herdstat.errors import DataError, did_you_mean
from herdstat.families.family import Values, whole_number_faults
from herdstat.formula.variables import Variables
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Bools, Floats

MOST_SCORES = 50


@dataclass(frozen=True)
class Meaning:
    """What the outcome's numbers stand for."""

    event: str | None = None
    scores: dict[str, float] | None = None
    """The value of each score that was seen, from the lowest up."""


@dataclass(frozen=True)
class Outcome:
    values: Floats
    """For counts, what was counted: the column over its multiplier."""
    trials: Floats | None = None
    weights: Floats | None = None
    meaning: Meaning = Meaning()


def read_outcome_columns(specification: Specification, table: Table) -> tuple[dict[str, Floats], Meaning]:
    """The numbers of the trials, multipliers, weights and an outcome that is a bare column."""
    outcome, options = specification.mean_formula.outcome, specification.family.options
    numbers, name = {column: table.numbers(column) for column in specification.size_columns}, outcome[0].text
    if outcome[0].tree is None and "event" in options and not specification.has_trials:
        numbers[name], event = table.events(name, specification.event)
        return numbers, Meaning(event)
    if outcome[0].tree is None and "scores" in options:
        numbers[name], scores = _scores(table, name, specification.scores)
        return numbers, Meaning(scores=scores)
    return numbers | {each.text: table.numbers(each.text) for each in outcome if each.tree is None}, Meaning()


def _scores(table: Table, name: str, given: tuple[str, ...] | None) -> tuple[Floats, dict[str, float] | None]:
    order = given or table.order(name)
    if not order and table.kind(name) == "number":
        return table.numbers(name), None
    factor = table.factor(name)
    if not order:
        raise DataError(
            f"In {table.source}, the scores of '{name}' are words, whose order must be given. List them from the "
            f"lowest up, as in scores={list(factor.levels[:5])} (--scores in the command), in the right order."
        )
    if len(set(order)) < len(order):
        raise DataError(f"scores lists a score twice: {list(order)}.")
    places = factor.places_in(order)
    if (unknown := (places < 0) & (factor.codes >= 0)).any():
        label = factor.levels[factor.codes[unknown.argmax()]]
        problem = f"'{label}' is not one of the scores.{did_you_mean(label, order)} They are: {', '.join(order)}"
        raise table.error(name, int(unknown.argmax()), problem)
    values = np.array([float(each) for each in order]) if all(map(is_number, order)) else np.zeros(len(order))
    values = values if (np.diff(values) > 0).all() else np.arange(1.0, len(order) + 1)
    return np.append(values, np.nan)[places], dict(zip(order, values.tolist(), strict=True))


def multipliers(specification: Specification, variables: Variables) -> Values:
    given = specification.multiplier
    if not isinstance(given, str):
        return float(given or 1.0)
    values = variables.numbers[given]
    _refuse(variables, given, values, [(values <= 0, "a multiplier must be above 0, not {}")])
    return values


def weights_of(specification: Specification, variables: Variables) -> Floats | None:
    if specification.weights not in variables.numbers:
        return None
    assert specification.weights is not None
    advice = " Weights are the numbers of animals that rows stand for; survey weights are for hs.prevalence."
    return _whole(variables, specification.weights, variables.numbers[specification.weights], "weight", advice)


def trials_of(specification: Specification, variables: Variables) -> Floats | None:
    """None also for new rows that lack what they are worked out from."""
    first, *others = specification.mean_formula.outcome
    if specification.trials:
        values = variables.numbers.get(specification.trials)
        return None if values is None else _whole(variables, specification.trials, values, "number of trials")
    if not specification.has_trials:
        return None
    parts = [first, *others] if others else list(first.ratio or ())[1:]
    # In cbind(sick, n - sick) the events cancel, so new rows need only n.
    absent = [column for part in parts for column in part.columns if column not in variables.numbers]
    totals = []
    for stand_in in (1.0, 2.0) if absent else (0.0,):
        filled = dict.fromkeys(absent, np.full(len(variables.rows), stand_in))
        totals.append(sum(map(replace(variables, numbers={**variables.numbers, **filled}).evaluate_numbers, parts)))
    known = [column for part in parts for column in part.columns if column not in absent]
    if not known or not np.allclose(totals[0], totals[-1]):
        return None
    return _whole(variables, known[-1], np.asarray(totals[0]), "number of trials")


def outcome_of(specification: Specification, variables: Variables, meaning: Meaning) -> Outcome:
    first, *others = specification.mean_formula.outcome
    family = specification.family
    is_quotient = specification.has_trials and first.ratio and not (others or specification.trials)
    values = variables.evaluate_numbers(first.ratio[0] if first.ratio and is_quotient else first)
    column = first.columns[0]
    place = f"In {variables.table.source}, the outcome '{specification.outcome_name}'"
    if values.ndim > 1:
        raise DataError(f"{place} has several columns; it must have one.")
    for failures in others:
        _whole(variables, column, values, "number of events")
        _whole(variables, failures.columns[0], variables.evaluate_numbers(failures), "number without the event")
    trials = trials_of(specification, variables)
    if specification.trials and trials is not None:
        events, fault = events_among(values, trials)
        _refuse(variables, column, values, [fault])
        values = events
    if specification.multiplier is not None:
        counts, fault = counted(values, multipliers(specification, variables))
        _refuse(variables, column, values, [fault])
        values = counts
    _refuse(variables, column, values, family.faults(values, 1.0 if trials is None else trials))
    if "scores" in family.options:
        meaning = Meaning(scores=_seen_scores(values, meaning.scores, place))
    elif family.discrete:
        values = np.rint(values)
    if "multiplier" in family.options and specification.multiplier is None:
        _refuse_common_divisor(values, place)
    if reason := family.says_nothing(values, 1.0 if trials is None else trials):
        raise DataError(f"{place} {reason}")
    if first.is_logical and "event" in family.options:
        meaning = Meaning(first.text)
    return Outcome(values, trials, weights_of(specification, variables), meaning)


def _seen_scores(values: Floats, scores: dict[str, float] | None, place: str) -> dict[str, float]:
    seen = np.unique(values).tolist()
    if len(seen) > MOST_SCORES:
        raise DataError(
            f"{place} has {len(seen):,} different values; the limit for scores is {MOST_SCORES}. Group them."
        )
    return (
        {label: value for label, value in scores.items() if value in seen}
        if scores
        else {as_text(each): each for each in seen}
    )


def _whole(variables: Variables, column: str, values: Floats, what: str, advice: str = "") -> Floats:
    _refuse(variables, column, values, whole_number_faults(values, what, advice))
    return np.rint(values)


def _refuse(variables: Variables, column: str, values: Floats, faults: Iterable[tuple[Bools, str]]) -> None:
    for bad, problem in faults:
        if bad.any():
            raise variables.error(column, bad, problem.replace("{}", f"{values[bad][0]:.10g}"))


def _refuse_common_divisor(counts: Floats, place: str) -> None:
    if (divisor := common_divisor(counts)) > 1:
        raise DataError(
            f"{place} is a multiple of {divisor} in all {(counts > 0).sum():,} rows above zero, so it looks like a "
            "count that was scaled up, such as eggs per gram. Fitting that as a count misjudges the overdispersion and "
            f"the zeros. Give the factor: multiplier={divisor} (--multiplier {divisor} in the command), or "
            "multiplier=1 if these are the numbers that were counted."
        )
