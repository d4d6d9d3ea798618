"""The rows that a model is fitted to, read and checked once."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from herdstat.data import Data, read_table
from herdstat.data.numbers import is_number
from herdstat.errors import DataError, FitError, FormulaError, HerdstatError
from herdstat.families.family import Family
from herdstat.families.table import MEAN, ZERO
from herdstat.formula.grouping import Grouping, group_by
from herdstat.formula.matrix import INTERCEPT
from herdstat.formula.variables import Coding, Variables, read_variables
from herdstat.model.design import Block, Design, build_design
from herdstat.model.outcome import Meaning, Outcome, outcome_of, read_outcome_columns, weights_of
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats, Ints

MOST_REPEATED_ROWS = 20_000_000
_ROWS_TO_LEARN_FROM = 2_000_000
_LARGEST_LOG_EXPOSURE = 30.0
_NAME_OF_LABEL = re.compile(
    r"(.*[ _.])?(id|herd|farm|flock|pen|village|animal|cow|tag)([ _.]?(id|no|nr|number))?", re.I
)


@dataclass(frozen=True)
class Series:
    """The levels of a serial term: each group at each of its times, in order."""

    codes: Ints
    """(rows,)"""
    groups: Ints
    times: Floats
    """Both by level."""

    @classmethod
    def of(cls, grouping: Grouping, times: Floats) -> "Series":
        distinct, ranks = np.unique(times, return_inverse=True)
        keys, codes = np.unique(grouping.codes.astype(np.int64) * len(distinct) + ranks, return_inverse=True)
        return cls(codes, keys // len(distinct), distinct[keys % len(distinct)])

    @property
    def gaps(self) -> Floats:
        """The time since the level before; infinite at a group's first."""
        return np.where(np.diff(self.groups, prepend=-1) == 0, np.diff(self.times, prepend=0.0), np.inf)


@dataclass(frozen=True)
class Sample:
    specification: Specification
    variables: Variables
    outcome: Outcome
    design: Design
    groupings: dict[frozenset[str], Grouping]
    weightless: int = 0
    """How many rows were left out for a weight of zero."""

    @property
    def n_rows(self) -> int:
        return len(self.outcome.values)

    @property
    def n(self) -> int:
        """With each row counted as often as its weight says."""
        return self.n_rows if self.outcome.weights is None else int(self.outcome.weights.sum())

    @cached_property
    def family(self) -> Family:
        return family_of(self.specification, self.outcome.meaning)

    def grouping(self, block: Block) -> Grouping:
        return self.groupings[frozenset(block.group)]

    @cached_property
    def series(self) -> dict[int, Series]:
        """By the number of each serial block."""
        blocks = enumerate(self.design.blocks)
        return {
            number: Series.of(self.grouping(block), block.times) for number, block in blocks if block.times is not None
        }

    def levels(self, number: int) -> tuple[Ints, int]:
        """Each row's level in a block, and the number of levels."""
        if number in self.series:
            return self.series[number].codes, len(self.series[number].times)
        grouping = self.grouping(self.design.blocks[number])
        return grouping.codes, grouping.n_levels

    @property
    def notes(self) -> tuple[str, ...]:
        """What was tidied and left out, and what looks like a slip."""
        variables, notes = self.variables, list[str]()
        if self.weightless:
            variables = replace(variables, rows=np.arange(self.n_rows + self.weightless))
            notes.append(
                f"{self.weightless:,} of {len(variables.table):,} rows stand for no animal, and were left out."
            )
        return (*_slips(self), *variables.notes, *notes)

    def for_model(self, specification: Specification) -> "Sample":
        """The same rows and outcome under another formula or family."""
        return _designed(replace(self, specification=specification))

    def with_options(self, **options: object) -> "Sample":
        """Under options that change no column."""
        return replace(self, specification=replace(self.specification, **options))  # type: ignore[arg-type]

    def with_outcome(self, values: Floats) -> "Sample":
        return replace(self, outcome=replace(self.outcome, values=values))

    def take(self, positions: Ints) -> "Sample":
        variables = replace(self.variables.take(positions), coding=Coding())
        return sample_of(self.specification, variables, self.outcome.meaning)

    def repeated(self, purpose: str) -> "Sample":
        """With a row for each animal, in place of weights."""
        if self.outcome.weights is None:
            return self
        if self.n > MOST_REPEATED_ROWS:
            raise HerdstatError(
                f"The weights add up to {self.n:,} animals; the limit to {purpose} is {MOST_REPEATED_ROWS:,}."
            )
        rows, outcome = np.repeat(np.arange(self.n_rows), self.outcome.weights.astype(int)), self.outcome
        outcome = Outcome(
            outcome.values[rows], None if outcome.trials is None else outcome.trials[rows], None, outcome.meaning
        )
        specification = replace(self.specification, weights=None)
        return _designed(Sample(specification, self.variables.take(rows, keep_levels=True), outcome, self.design, {}))


def family_of(specification: Specification, meaning: Meaning) -> Family:
    return specification.family.configured(scores=meaning.scores.values()) if meaning.scores else specification.family


def read_sample(specification: Specification, data: Data, sheet: str | int | None = None) -> Sample:
    table = read_table(data, specification.columns, sheet=sheet)
    numbers, meaning = read_outcome_columns(specification, table)
    variables = read_variables(table, specification.formulas, numbers, outcome=specification.mean_formula.outcome)
    return sample_of(specification, variables, meaning)


def sample_of(specification: Specification, variables: Variables, meaning: Meaning) -> Sample:
    weightless, weights = 0, weights_of(specification, variables)
    if weights is not None:
        if not weights.any():
            raise DataError(
                f"In {variables.table.source}, '{specification.weights}' is 0 in every row, so no animal is left."
            )
        weightless, variables, weights = int((weights == 0).sum()), variables.take(weights > 0), weights[weights > 0]
        if (
            any(each.tree for formula in specification.formulas for each in formula.predictors)
            or specification.family.zero_name
        ):
            # Knots, centres and the like are learned from the rows as if they were repeated.
            copies = np.ceil(weights * min(1.0, _ROWS_TO_LEARN_FROM / weights.sum())).astype(int)
            build_design(specification, variables.take(np.repeat(np.arange(len(weights)), copies)))
    outcome = outcome_of(specification, variables, meaning)
    return _designed(Sample(specification, variables, outcome, Design({}, {}, ()), {}, weightless))


def _designed(sample: Sample) -> Sample:
    design, groupings = build_design(sample.specification, sample.variables), {}
    for block in design.blocks:
        if (key := frozenset(block.group)) not in groupings:
            groupings[key] = sample.groupings.get(key) or group_by(block.group, sample.variables.groups)
    return Sample(sample.specification, sample.variables, sample.outcome, design, groupings, sample.weightless)


def require_estimable(sample: Sample) -> None:
    """Refuse, with the cause, designs from which no fit could tell the terms apart."""
    source, blocks = sample.variables.table.source, sample.design.blocks
    for matrix in sample.design.fixed.values():
        if len(matrix.names) >= max(0.9 * sample.n, 10):
            widest = max(set(matrix.terms), key=matrix.terms.count)
            if widest.text in sample.variables.coding.levels and matrix.terms.count(widest) >= 0.8 * sample.n:
                raise FitError(
                    f"In {source}, '{widest.label}' has a different value in nearly every row, so it looks like an "
                    "id. As a fixed factor it would explain everything. Take it out of the formula."
                )
        if len(matrix.names) > sample.n:
            raise FitError(f"There are {len(matrix.names)} coefficients but only {sample.n} rows. Use fewer terms.")
    if sample.family.link == "log" and sample.specification.mean_formula.offsets:
        _require_logged_offsets(sample)
    has_room = sample.family.leaves_room_for_row_effects(sample.outcome.trials is not None)
    for number, block in enumerate(blocks):
        grouping = sample.grouping(block)
        if number in sample.series and not np.isfinite(sample.series[number].gaps).any():
            raise FitError(
                f"In {source}, no level of '{grouping.name}' is seen at two times, so {block.names[0]} cannot be "
                "fitted."
            )
        if number not in sample.series and grouping.n_levels < 2:
            label = ":".join(labels[0] for labels in grouping.labels())
            raise FitError(
                f"In {source}, the grouping factor '{grouping.name}' has only one level, '{label}', so its "
                "variance cannot be estimated. Take its term out of the formula."
            )
        if grouping.n_levels == sample.n and INTERCEPT in block.names and (ZERO in block.predictors or not has_room):
            raise FitError(
                f"In {source}, each level of '{grouping.name}' has one row, so its variance cannot be told from "
                f"the variation between rows. Take its term out of the formula.{_measurement(sample, grouping)}"
            )
    for first, second in combinations(blocks, 2):
        a, b = sample.grouping(first), sample.grouping(second)
        shared = set(zip(first.predictors, first.names, strict=True)) & set(
            zip(second.predictors, second.names, strict=True)
        )
        if a.n_levels == b.n_levels and shared and a.is_nested_in(b):
            raise FitError(
                f"In {source}, '{a.name}' and '{b.name}' split the rows into the same groups, so their variances "
                "cannot be told apart. Keep one of the two terms."
            )


def _bare_offsets(sample: Sample) -> list[tuple[str, Floats]]:
    offsets = sample.specification.mean_formula.offsets if sample.family.link == "log" else ()
    names = [name for each in offsets for name in each.columns if each.text.replace("`", "") == f"offset({name})"]
    return [(name, sample.variables.numbers[name]) for name in names]


def _require_logged_offsets(sample: Sample) -> None:
    for name, values in _bare_offsets(sample):
        if values.max() > _LARGEST_LOG_EXPOSURE:
            raise FormulaError(
                f"offset({name}) adds '{name}' to the logarithm of the mean, but it reaches {values.max():g}, so it "
                f"looks like an exposure without its log. Write offset(log({name}))."
            )


def _measurement(sample: Sample, grouping: Grouping) -> str:
    """A sentence, if the labels look measured."""
    labels = grouping.members[0].levels[:200]
    fractional = [label for label in labels if "." in label and is_number(label)]
    if len(grouping.columns) > 1 or len(labels) < 8 or 2 * len(fractional) < len(labels):
        return ""
    return (
        f" '{grouping.name}' holds numbers such as {fractional[0]}, so it looks like a measurement, not a label of "
        f"groups. If it is one, write + {grouping.name} in place of (1|{grouping.name})."
    )


def _slips(sample: Sample) -> list[str]:
    """What may be meant, but usually is not."""
    slips = [sentence.strip() for grouping in sample.groupings.values() if (sentence := _measurement(sample, grouping))]
    for name, values in _bare_offsets(sample):
        looks_raw = (
            values.min() > 0 and np.ptp(values) > 0 and np.allclose(values[:500], values[:500].round(2), 0, 1e-9)
        )
        if looks_raw and not re.search("log|ln|off", name, re.I):
            slips.append(
                f"offset({name}) is added to the logarithm of the mean as it stands. If '{name}' is an exposure, such "
                f"as grams or days, write offset(log({name}))."
            )
    for term in dict.fromkeys(sample.design.fixed[MEAN].terms):
        if len(term.variables) == len(term.columns) == 1:
            (name,) = term.columns
            levels = sample.variables.coding.levels.get(term.text, ())
            is_label = bool(_NAME_OF_LABEL.fullmatch(name))
            if len(levels) >= 10 and (is_label or sample.n < 4 * len(levels)):
                slips.append(
                    f"'{name}' is a fixed factor with {len(levels):,} levels, so it looks like an id. Each level gets "
                    f"a coefficient of its own; if they are animals or herds, write (1|{name}) instead."
                )
            elif is_label and term.text == name and not levels and name not in sample.variables.groups:
                slips.append(
                    f"'{name}' looks like an id, but it is fitted as a number with a slope. For groups, write "
                    f"(1|{name})."
                )
    return slips
