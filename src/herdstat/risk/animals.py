"""Tables of animals as arrays: those that a model is fitted to, those that it scores, and those that were tested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from herdstat.data import Data, Factor, read_table
from herdstat.data.frames import IN_MEMORY
from herdstat.data.spelling import label_key, quoted, truth
from herdstat.errors import DataError, did_you_mean
from herdstat.families.binomial import Binomial
from herdstat.families.family import Values
from herdstat.families.table import MEAN
from herdstat.formula.variables import Coding, Variables, read_variables
from herdstat.model.design import Design, build_design
from herdstat.model.outcome import outcome_of, read_outcome_columns, trials_of
from herdstat.model.sample import Sample
from herdstat.model.specification import Specification
from herdstat.risk.settings import Settings
from herdstat.runtime.arrays import Bools, Floats, Ints

_OUTCOME = "risk outcome"  # where the coding keeps the outcome's words; saved models use this name


@dataclass(frozen=True)
class Animals:
    """Each row is one animal, or several of a herd that have the same predictors."""

    columns: Floats
    """(terms, rows)"""
    offset: Floats
    herd: Ints
    """Each row's place in `labels`; −1 where its herd is not named."""
    labels: Sequence[str]
    """A subset keeps them all, so that a herd's number means the same in every subset."""
    cases: Floats
    """NaN for rows that are only to be scored."""
    trials: Floats

    def __len__(self) -> int:
        return len(self.herd)

    @cached_property
    def sizes(self) -> Ints:
        """The number of animals in each herd."""
        return self.totals(self.trials).astype(int)

    @property
    def has_both_outcomes(self) -> bool:
        return bool(0 < self.cases.sum() < self.trials.sum())

    @property
    def has_mixed_herd(self) -> bool:
        """Whether some herd has both cases and others. If none has, the data put no limit on the herd variance."""
        cases = self.totals(self.cases)
        return bool(((cases > 0) & (cases < self.sizes)).any())

    def totals(self, values: Floats | Bools) -> Floats:
        """For each herd, the sum over its rows."""
        return np.bincount(self.herd, values, len(self.labels)).astype(float, copy=False)

    def take(self, rows: Bools | Ints) -> "Animals":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = self.columns.take(rows, axis=1)
        return Animals(columns, self.offset[rows], self.herd[rows], self.labels, self.cases[rows], self.trials[rows])

    def log_odds(self, coefficients: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """(rows, sets), at a herd effect of zero, from (sets, terms) coefficients."""
        return self.columns[:, rows].T @ coefficients.T + self.offset[rows, None]


def runs(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key that occurs, with its positions."""
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[rows[0]]), rows


def fitted_animals(sample: Sample, settings: Settings) -> Animals:
    """Where the outcome is in words of the user's own, the coding learns them."""
    variables, outcome = sample.variables, sample.outcome
    column, is_computed = settings.specification.outcome_columns[0], settings.specification.mean_formula.outcome[0].tree
    if settings.event is not None or (is_computed and column not in variables.numbers):
        variables.coding.states[_OUTCOME] = {"words": list(_outcome_words(settings, variables).levels)}
    return _animals(settings, variables, sample.design, outcome.values, outcome.trials)


def coding_of_version_1(coding: Coding, settings: Settings) -> Coding:
    """It kept only the word that is not the event."""
    if _OUTCOME in coding.states:
        coding.states[_OUTCOME] = {"words": [str(settings.event), str(coding.states[_OUTCOME]["other"])]}
    return coding


def read_animals(
    settings: Settings, coding: Coding, data: Data, sheet: str | int | None, *, need_herd: bool, need_sizes: bool
) -> tuple[Animals, Variables]:
    """Rows to be scored, less those that lack a column that is needed. Without sizes each row is one animal."""
    specification, herd = settings.specification, settings.herd_column
    formula = specification.mean_formula
    needed = [*formula.predictor_columns, herd] if need_herd else formula.predictor_columns
    sizes = (specification.size_columns or specification.outcome_columns) if specification.has_trials else []
    table = read_table(data, dict.fromkeys(needed), optional=[herd, *sizes], sheet=sheet)
    numbers = {name: table.numbers(name) for name in sizes if need_sizes and name in table}
    # Cases that are still to be counted are no gap.
    if np.isnan(numbers.get(specification.outcome_columns[0], 0.0)).any():
        del numbers[specification.outcome_columns[0]]
    variables = read_variables(table, [formula], numbers, coding)
    trials = trials_of(specification, variables) if need_sizes else None
    if need_sizes and sizes and trials is None:
        raise DataError(
            f"In {table.source}, the number of {settings.nouns.animals} in each row is missing. Give it as in the "
            f"table that the model was fitted to, in the column '{sizes[-1]}'."
        )
    return _animals(settings, variables, build_design(specification, variables), np.nan, trials), variables


class _AnyResults(Binomial):
    def says_nothing(self, outcome: Floats, trials: Values) -> str:
        return ""


class _OfNewResults(Specification):
    """A model cannot be fitted to animals that are all healthy, but it can be told of them."""

    family = _AnyResults()


def read_results(
    settings: Settings, coding: Coding, data: Data, sheet: str | int | None = None, called: str = IN_MEMORY
) -> tuple[Animals, Variables]:
    """New rows with their outcomes, less those that lack a column."""
    specification = _OfNewResults(settings.formula, "binomial", event=settings.event, trials=settings.trials)
    table, formula = read_table(data, specification.columns, sheet=sheet, called=called), specification.mean_formula
    numbers, meaning = read_outcome_columns(specification, table)
    variables = read_variables(table, [formula], numbers, coding, formula.outcome)
    _require_rows(len(variables.rows), variables)
    if _OUTCOME in coding.states:
        _require_known_words(settings, variables, coding.states[_OUTCOME]["words"])
    outcome, design = outcome_of(specification, variables, meaning), build_design(specification, variables)
    return _animals(settings, variables, design, outcome.values, outcome.trials), variables


def in_named_herds(animals: Animals, variables: Variables, column: str) -> tuple[Animals, list[str]]:
    """Without the rows whose herd is missing, and all that is to be said about the rows."""
    unnamed, notes = int((animals.herd < 0).sum()), list(variables.notes)
    _require_rows(len(animals) - unnamed, variables)
    if not unnamed:
        return animals, notes
    notes.append(f"{unnamed:,} of {len(variables.table):,} rows had no '{column}' and were left out.")
    return animals.take(animals.herd >= 0), notes


def read_tested(settings: Settings, coding: Coding, data: Data, labels: Sequence[str]) -> tuple[Animals, list[str]]:
    """Animals with known results, numbered by the herds `labels`, and notes on them."""
    tested, variables = read_results(settings, coding, data, called="the tested animals")
    tested, notes = in_named_herds(tested, variables, settings.herd_column)
    places, nouns = Factor(tested.herd, tested.labels).places_in(labels), settings.nouns
    if (elsewhere := places < 0).any():
        label = tested.labels[tested.herd[elsewhere.argmax()]]
        if elsewhere.all():
            raise DataError(
                f"None of the tested {nouns.animals} is in one of the {nouns.herds} that are being scored: in "
                f"{variables.table.source}, the first is in '{label}'.{did_you_mean(label, labels[:5000])} Spell the "
                f"{nouns.herds} alike in both tables."
            )
        notes.append(
            f"{elsewhere.sum():,} rows were left out because their {nouns.herds}, such as '{label}', are not being "
            "scored."
        )
    tested = replace(tested, herd=places, labels=labels).take(~elsewhere)
    where = f", in {np.count_nonzero(tested.sizes):,} of {len(labels):,} {nouns.herds}" if len(labels) > 1 else ""
    notes.append(f"{tested.sizes.sum():,} {'was' if tested.sizes.sum() == 1 else 'were'} used{where}.")
    return tested, [f"Tested {nouns.animals}: {note}" for note in notes]


def _require_rows(count: int, variables: Variables) -> None:
    if not count:
        raise DataError(f"No row of {variables.table.source} has all the columns that the model needs.")


def _outcome_words(settings: Settings, variables: Variables) -> Factor:
    return variables.table.factor(settings.specification.outcome_columns[0]).take(variables.rows)


def _require_known_words(settings: Settings, variables: Variables, known: list[str]) -> None:
    """A batch marked 'yes' must not pass for healthy just because the model's event is 'lame'."""
    words, keys = _outcome_words(settings, variables), set(map(label_key, known))
    # Any spelling of 'no' will do for a 'no' that is not the event.
    truths = {truth(word) for word in known if label_key(word) != label_key(settings.event or word)} - {None}
    is_known = np.array([label_key(word) in keys or truth(word) in truths for word in words.levels])
    if (strange := ~is_known[words.codes]).any():
        raise variables.error(
            settings.specification.outcome_columns[0],
            strange,
            f"{quoted(words.texts()[strange.argmax()])} is none of the outcomes that the model was fitted to. Write "
            f"{' or '.join(map(quoted, known[:12]))}",
        )


def _animals(settings: Settings, variables: Variables, design: Design, cases: Values, trials: Floats | None) -> Animals:
    size, herds = len(variables.rows), variables.groups.get(settings.herd_column)
    return Animals(
        design.fixed[MEAN].values,
        np.zeros(size) + design.offsets.get(MEAN, 0.0),
        np.full(size, -1) if herds is None else herds.codes.astype(np.int64, copy=False),
        [] if herds is None else herds.levels,
        np.zeros(size) + cases,
        np.ones(size) if trials is None else trials,
    )
