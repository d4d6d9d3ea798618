"""The rows that a model is fitted to, read and checked once."""

from dataclasses import dataclass, replace

from herdstat.data import Data, read_table
from herdstat.formula.grouping import Grouping, group_by
from herdstat.formula.variables import Coding, Variables, read_variables
from herdstat.model.design import Block, Part, build_parts
from herdstat.model.outcome import Outcome, outcome_of, read_outcome_columns
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    specification: Specification
    variables: Variables
    outcome: Outcome
    parts: tuple[Part, ...]
    groupings: dict[frozenset[str], Grouping]
    event: str | None = None

    @property
    def n_rows(self) -> int:
        return len(self.outcome.values)

    def grouping(self, block: Block) -> Grouping:
        return self.groupings[frozenset(block.group)]

    def for_model(self, specification: Specification) -> "Sample":
        """The same rows under another family or method. The formula's own part is reused where it is the same."""
        mean = self.parts[0] if specification.formula == self.specification.formula else None
        return _with_parts(replace(self, specification=specification), mean)

    def by_ml(self) -> "Sample":
        return replace(self, specification=replace(self.specification, reml=False))

    def with_outcome(self, values: Floats) -> "Sample":
        return replace(self, outcome=replace(self.outcome, values=values))

    def take(self, positions: Ints) -> "Sample":
        variables = self.variables.take(positions)
        variables = replace(variables, coding=Coding())
        return sample_of(self.specification, variables, self.event)


def read_sample(specification: Specification, data: Data, sheet: str | int | None = None) -> Sample:
    table = read_table(data, specification.columns, sheet=sheet)
    numbers, event = read_outcome_columns(specification, table)
    variables = read_variables(table, specification.formulas, numbers, outcome=specification.mean_formula.outcome)
    return sample_of(specification, variables, event)


def sample_of(specification: Specification, variables: Variables, event: str | None = None) -> Sample:
    return _with_parts(Sample(specification, variables, outcome_of(specification, variables), (), {}, event), None)


def _with_parts(sample: Sample, mean: Part | None) -> Sample:
    parts = build_parts(sample.specification, sample.variables, mean)
    groupings = {}
    for block in (block for part in parts for block in part.blocks):
        key = frozenset(block.group)
        if key not in groupings:
            groupings[key] = sample.groupings.get(key) or group_by(block.group, sample.variables.groups)
    return replace(sample, parts=parts, groupings=groupings)
