"""Tables of animals as `Cows`."""

from dataclasses import replace

import numpy as np

from herdstat.data import Data, Factor, read_table
from herdstat.data.frames import IN_MEMORY
from herdstat.data.spelling import label_key, quoted, truth
from herdstat.errors import DataError, did_you_mean
from herdstat.families.table import MEAN
from herdstat.formula.variables import Coding, Variables, read_variables
from herdstat.model.design import Design, build_design
from herdstat.model.outcome import read_outcome_columns
from herdstat.model.sample import Sample
from herdstat.risk.cows import Cows
from herdstat.risk.settings import Settings
from herdstat.runtime.arrays import Floats

_OUTCOME = "risk outcome"


def development_cows(sample: Sample, settings: Settings) -> Cows:
    variables, outcome = sample.variables, sample.outcome.values.astype(float)
    if settings.event is not None and sample.outcome.meaning.event is not None:
        variables.coding.states[_OUTCOME] = {"other": _outcome_labels(settings, variables).texts()[outcome.argmin()]}
    return replace(_cows(settings, variables, sample.design), outcome=outcome)


def read_cows(
    settings: Settings,
    coding: Coding,
    data: Data,
    sheet: str | int | None = None,
    *,
    with_herd: bool = True,
    with_outcome: bool = False,
    called: str = IN_MEMORY,
) -> tuple[Cows, Variables]:
    """New rows, less those that lack a column that is needed."""
    specification, herd = settings.specification, settings.herd_column
    formula = specification.mean_formula
    needed = formula.predictor_columns + [herd] * with_herd + specification.outcome_columns * with_outcome
    table = read_table(data, dict.fromkeys(needed), optional=[herd], sheet=sheet, called=called)
    numbers = read_outcome_columns(specification, table)[0] if with_outcome else {}
    variables = read_variables(table, [formula], numbers, coding, formula.outcome if with_outcome else ())
    cows = _cows(settings, variables, build_design(specification, variables))
    if not with_outcome:
        return cows, variables
    outcome = variables.evaluate_numbers(formula.outcome[0]).astype(float)
    if (bad := (outcome != 0) & (outcome != 1)).any():
        raise variables.error(specification.outcome_columns[0], bad, f"{specification.outcome_name} must be 0 or 1")
    if _OUTCOME in coding.states:
        _require_known_outcomes(settings, variables, outcome, coding.states[_OUTCOME]["other"])
    return replace(cows, outcome=outcome), variables


def _outcome_labels(settings: Settings, variables: Variables) -> Factor:
    return variables.table.factor(settings.specification.outcome_columns[0]).take(variables.rows)


def _require_known_outcomes(settings: Settings, variables: Variables, outcome: Floats, other: str) -> None:
    """A batch marked 'yes' must not pass for healthy just because the model's event is 'lame'."""
    labels = _outcome_labels(settings, variables)
    is_other = [
        label_key(label) == label_key(other) or truth(label) == truth(other) is not None for label in labels.levels
    ]
    if (strange := (outcome == 0) & ~np.array(is_other, bool)[labels.codes]).any():
        raise variables.error(
            settings.specification.outcome_columns[0],
            strange,
            f"{quoted(labels.texts()[strange.argmax()])} is neither of the outcomes that the model was fitted to. "
            f"Write '{settings.event}' or {quoted(other)}",
        )


def in_named_herds(cows: Cows, variables: Variables, column: str) -> tuple[Cows, list[str]]:
    """Without the cows whose herd is missing, and all that is to be said about the rows."""
    unnamed, notes = int((cows.herd < 0).sum()), list(variables.notes)
    if unnamed == len(cows):
        raise DataError(f"No row of {variables.table.source} has all the columns that the model needs.")
    if not unnamed:
        return cows, notes
    notes.append(f"{unnamed:,} of {len(variables.table):,} rows had no '{column}' and were left out.")
    return cows.take(cows.herd >= 0), notes


def read_tested(settings: Settings, coding: Coding, data: Data, scored: Cows) -> tuple[Cows, list[str]]:
    """Cows with known outcomes, numbered by the herds of `scored`."""
    tested, variables = read_cows(settings, coding, data, with_outcome=True, called="the tested animals")
    tested, notes = in_named_herds(tested, variables, settings.herd_column)
    places = Factor(tested.herd, tested.labels).places_in(scored.labels)
    if (elsewhere := places < 0).any():
        label = tested.labels[tested.herd[elsewhere.argmax()]]
        if elsewhere.all():
            raise DataError(
                f"None of the tested animals is in a herd that is being scored: in {variables.table.source}, the first "
                f"is in '{label}'.{did_you_mean(label, scored.labels[:5000])} Spell the herds alike in both tables."
            )
        notes.append(f"{elsewhere.sum():,} were left out because their herds, such as '{label}', are not being scored.")
    tested = replace(tested, herd=places, labels=scored.labels).take(~elsewhere)
    notes.append(f"{len(tested):,} were used, in {np.count_nonzero(tested.sizes):,} of {len(scored.labels):,} herds.")
    return tested, [f"Tested animals: {note}" for note in notes]


def _cows(settings: Settings, variables: Variables, design: Design) -> Cows:
    size, herds = len(variables.rows), variables.groups.get(settings.herd_column)
    return Cows(
        np.ascontiguousarray(design.fixed[MEAN].values.T),
        np.zeros(size) + design.offsets.get(MEAN, 0.0),
        np.full(size, -1) if herds is None else herds.codes.astype(np.int64),
        [] if herds is None else herds.levels,
        np.full(size, np.nan),
    )
