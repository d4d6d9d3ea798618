"""Rows placed in a fitted model: their predictors, with known groups' effects and the spread of new ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from herdstat.data import Data, Factor, read_table
from herdstat.formula.grouping import match_levels
from herdstat.formula.parse import Formula
from herdstat.formula.variables import Variables, read_variables
from herdstat.model.core import Core
from herdstat.model.design import Block, Part, build_parts
from herdstat.model.estimates import Estimates
from herdstat.model.outcome import multipliers, trials_of
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Rows:
    parts: tuple[Part, ...]
    levels: list[Ints]
    """By random term, each row's level; −1 for a new group."""
    multiplier: Floats | float
    trials: Floats | float

    def __len__(self) -> int:
        return self.parts[0].fixed.values.shape[1]

    @property
    def blocks(self) -> list[Block]:
        return [block for part in self.parts for block in part.blocks]

    def in_new_groups(self) -> "Rows":
        return replace(self, levels=[np.full(len(self), -1)] * len(self.levels))

    def take(self, rows: slice | Ints) -> "Rows":
        parts = tuple(
            Part(
                replace(part.fixed, values=part.fixed.values[:, rows]),
                None if part.offset is None else part.offset[rows],
                tuple(replace(block, values=block.values[:, rows]) for block in part.blocks),
            )
            for part in self.parts
        )
        multiplier, trials = (
            size if isinstance(size, float) else size[rows] for size in (self.multiplier, self.trials)
        )
        return Rows(parts, [levels[rows] for levels in self.levels], multiplier, trials)

    def in_pieces(self, size: int) -> Iterator["Rows"]:
        return (self.take(slice(begin, begin + size)) for begin in range(0, len(self), size))

    def fixed_predictors(self, estimates: Estimates) -> Floats:
        """(parts, rows)"""
        return np.array(
            [
                estimates.vector[estimates.coefficient_slice(number)] @ part.fixed.values
                + (0.0 if part.offset is None else part.offset)
                for number, part in enumerate(self.parts)
            ]
        )

    def loadings(self, estimates: Estimates) -> list[Floats]:
        """By random term, (effects, rows): what each standard normal effect adds to the predictor."""
        return [estimates.root(term).T @ block.values for term, block in enumerate(self.blocks)]

    def predictors(self, core: Core) -> tuple[Floats, Floats]:
        """(parts, rows) twice: the predictors with the known groups' effects, and the variance of the new groups'."""
        centre = self.fixed_predictors(core.estimates)
        variance = np.zeros_like(centre)
        for term, loading in enumerate(self.loadings(core.estimates)):
            part, known = core.estimates.terms[term].part, self.levels[term] >= 0
            if known.any():
                modes = core.effects.modes[core.effects.places[term]]
                centre[part] += known * np.einsum("ki,ik->i", loading, modes[self.levels[term]])
            if not known.all():
                variance[part] += ~known * np.einsum("ki,ki->i", loading, loading)
        return centre, variance


def fitted_rows(sample: Sample) -> Rows:
    levels = [sample.grouping(block).codes for part in sample.parts for block in part.blocks]
    trials = 1.0 if sample.outcome.trials is None else sample.outcome.trials
    return Rows(sample.parts, levels, multipliers(sample.specification, sample.variables), trials)


def read_rows(core: Core, data: Data, sheet: str | int | None = None) -> tuple[Rows, Variables]:
    """New rows, less those that lack a predictor. Group and trials columns may be absent."""
    specification = core.specification
    needed = [column for formula in specification.formulas for column in formula.predictor_columns]
    needed += [specification.multiplier] if isinstance(specification.multiplier, str) else []
    table = read_table(data, dict.fromkeys(needed), optional=specification.columns, sheet=sheet)
    sizes = {column: table.numbers(column) for column in specification.size_columns if column in table}
    variables = read_variables(table, specification.formulas, sizes, core.coding)
    levels = [
        match_levels(term.group, labels, variables.groups, len(variables.rows))
        for term, labels in zip(core.estimates.terms, core.effects.labels, strict=True)
    ]
    trials = trials_of(specification, variables)
    parts = build_parts(specification, variables)
    return Rows(parts, levels, multipliers(specification, variables), 1.0 if trials is None else trials), variables


def in_input_order(frame: pd.DataFrame, variables: Variables, inputs: Sequence[Formula]) -> pd.DataFrame:
    """Predictions behind the columns of `inputs`, with the user's index. A row left out keeps only its groups."""
    groups = {name: _categorical(group) for name, group in variables.all_groups.items()} if inputs else {}
    predictors: dict[str, object] = {}
    for formula in inputs:
        factors = (each for each in formula.predictors if each.text in variables.factors)
        predictors |= {each.columns[0]: _categorical(variables.factors[each.text]) for each in factors}
        predictors |= {name: variables.numbers[name] for name in formula.columns if name in variables.numbers}
    frame = _behind({name: values for name, values in predictors.items() if name not in groups}, frame)
    if len(frame) < len(variables.table):
        frame = frame.astype({"new_group": "boolean"} if "new_group" in frame else {})
        frame = frame.set_axis(pd.Index(variables.rows)).reindex(range(len(variables.table)))
    frame = _behind(groups, frame).set_axis(variables.table.index)
    frame.attrs["notes"] = list(variables.notes)
    return frame


def _categorical(factor: Factor) -> pd.Categorical:
    return pd.Categorical.from_codes(factor.codes, pd.Index(factor.levels, dtype=object))


def _behind(columns: Mapping[str, object], frame: pd.DataFrame) -> pd.DataFrame:
    named = {f"{name} (input)" if name in frame else name: values for name, values in columns.items()}
    return pd.concat([pd.DataFrame(named, index=frame.index), frame], axis=1) if named else frame
