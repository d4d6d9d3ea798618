"""Rows placed in a fitted model: their predictors, with known groups' effects and the spread of new ones.

Rows that users give, the fitted rows, and the rows of a reference grid all take this form.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from herdstat.data import Data, Factor, read_table
from herdstat.families.family import Shape, Values
from herdstat.families.table import DISPERSION
from herdstat.formula.grouping import match_levels
from herdstat.formula.parse import Formula
from herdstat.formula.variables import Variables, read_variables
from herdstat.model.design import Design, build_design
from herdstat.model.fitted import Model
from herdstat.model.outcome import multipliers, trials_of
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats, Ints


class Placement(NamedTuple):
    """What is known of rows' effects in one term."""

    levels: Ints
    """(1 or 2, rows): the row's level or, in a series, the nearest before and after; −1 where there is none."""
    gaps: Floats | None = None
    """For a series, the times from those two."""

    def shares(self, decay: float) -> tuple[Floats, Floats]:
        """The weights of those levels' effects, and the share of the term's variance that is left unknown."""
        if self.gaps is None:
            return (self.levels >= 0).astype(float), (self.levels[0] < 0).astype(float)
        correlations = np.exp(-decay * self.gaps)
        weights = correlations * (1 - correlations[::-1] ** 2) / (1 - correlations.prod(axis=0) ** 2)
        return weights, np.maximum(1 - (weights * correlations).sum(axis=0), 0.0)


class Predictors(NamedTuple):
    centres: Floats
    """(1 or 2, rows): the mean and zero predictors, with the known groups' effects."""
    covariances: Floats
    """(1 or 3, rows): of what new groups add to the mean, to both, and to the zero predictor."""
    shape: Shape


@dataclass(frozen=True)
class Rows:
    design: Design
    placements: list[Placement]
    """By random term; empty if all groups are new."""
    multiplier: Values = 1.0
    trials: Values = 1.0

    def __len__(self) -> int:
        return len(self.design)

    def take(self, rows: slice | Ints) -> "Rows":
        placements = [
            Placement(levels[:, rows], None if gaps is None else gaps[:, rows]) for levels, gaps in self.placements
        ]
        multiplier, trials = (
            size if isinstance(size, float) else size[rows] for size in (self.multiplier, self.trials)
        )
        return Rows(self.design.take(rows), placements, multiplier, trials)

    def in_pieces(self, size: int) -> Iterator["Rows"]:
        return (self.take(slice(begin, begin + size)) for begin in range(0, len(self), size))

    def fixed(self, model: Model, vector: Floats) -> tuple[Floats, Shape]:
        """The mean and zero predictors without any effects, and the rest of the distribution."""
        blocks, design = model.estimates.blocks, self.design
        found = {
            predictor: vector[blocks.of(predictor)] @ matrix.values + design.offsets.get(predictor, 0.0)
            for predictor, matrix in design.fixed.items()
        }
        shape = blocks.shape(model.family, vector, found.pop(DISPERSION, None), self.trials)
        return np.array(list(found.values())), shape

    def shares(self, model: Model, vector: Floats, term: int) -> tuple[Floats, Values]:
        """As `Placement.shares`."""
        blocks = model.estimates.blocks
        if not self.placements:
            return np.empty((0, len(self))), 1.0
        return self.placements[term].shares(blocks.decay(vector, term) if term in blocks.correlations else 0.0)

    def predictors(self, model: Model, vector: Floats) -> Predictors:
        centres, shape = self.fixed(model, vector)
        covariances = np.zeros((2 * len(centres) - 1, len(self)))
        for term, block in enumerate(self.design.blocks):
            weights, unknown = self.shares(model, vector, term)
            if weights.any():
                effects = model.particulars.effects.of_term(term)
                for predictor, z, own in zip(block.predictors, block.values, effects, strict=True):
                    centres[predictor] += z * (weights * own[self.placements[term].levels]).sum(axis=0)
            if np.any(unknown):
                covariance = model.estimates.blocks.covariance(vector, term)
                for (a, b), entry in np.ndenumerate(covariance):
                    if block.predictors[a] <= block.predictors[b]:
                        covariances[block.predictors[a] + block.predictors[b]] += (
                            entry * unknown * block.values[a] * block.values[b]
                        )
        return Predictors(centres, np.maximum(covariances, [[0.0], [-np.inf], [0.0]][: len(covariances)]), shape)


def fitted_rows(sample: Sample) -> Rows:
    placements = [Placement(sample.levels(number)[0][None]) for number in range(len(sample.design.blocks))]
    trials = 1.0 if sample.outcome.trials is None else sample.outcome.trials
    return Rows(sample.design, placements, multipliers(sample.specification, sample.variables), trials)


def in_new_groups(model: Model, variables: Variables) -> Rows:
    """Of one trial each."""
    return Rows(build_design(model.specification, variables), [], multipliers(model.specification, variables))


def read_predictors(model: Model, data: Data, sheet: str | int | None = None) -> Variables:
    """New rows, less those that lack a predictor. The columns of groups, trials and weights may be absent."""
    specification = model.specification
    needed = [column for formula in specification.formulas for column in formula.predictor_columns]
    needed += [specification.multiplier] if isinstance(specification.multiplier, str) else []
    table = read_table(data, dict.fromkeys(needed), optional=specification.columns, sheet=sheet)
    sizes = specification.size_columns + (
        specification.outcome_columns if specification.has_trials and not specification.trials else []
    )
    numbers = {column: table.numbers(column) for column in sizes if column in table}
    # Events that are still to be counted are no gap, and nor are weights or trials that were not filled in at all.
    events = specification.outcome_columns[0]
    numbers = {
        name: values
        for name, values in numbers.items()
        if name in needed or not (np.isnan(values).any() if name == events else np.isnan(values).all())
    }
    return read_variables(table, specification.formulas, numbers, model.coding)


def placed_rows(model: Model, variables: Variables) -> Rows:
    """Trials that are not given are NaN."""
    rows, effects, placements = in_new_groups(model, variables), model.particulars.effects, []
    for term, block in enumerate(rows.design.blocks):
        levels = match_levels(
            model.estimates.blocks.terms[term].group, effects.labels[term], variables.groups, len(rows)
        )
        if block.times is None:
            placements.append(Placement(levels[None]))
        else:
            placements.append(_in_series(levels, block.times, effects.groups[term], effects.times[term]))
    trials = trials_of(model.specification, variables)
    return replace(
        rows,
        placements=placements,
        trials=(np.nan if model.specification.has_trials else 1.0) if trials is None else trials,
    )


def _in_series(groups: Ints, times: Floats, level_groups: Ints, level_times: Floats) -> Placement:
    distinct = np.unique(np.concatenate([times, level_times]))
    asked, known = (
        each.astype(np.int64) * len(distinct) + np.searchsorted(distinct, at)
        for each, at in ((groups, times), (level_groups, level_times))
    )
    nearest = np.searchsorted(known, asked, side="right") + np.array([[-1], [0]])
    is_own = (nearest >= 0) & (np.append(level_groups, -2)[nearest] == groups)
    return Placement(
        np.where(is_own, nearest, -1), np.where(is_own, np.abs(np.append(level_times, 0.0)[nearest] - times), np.inf)
    )


def in_input_order(frame: pd.DataFrame, variables: Variables, inputs: Sequence[Formula]) -> pd.DataFrame:
    """Predictions behind the columns of `inputs`, with the user's index. A row left out keeps only its groups."""
    groups = {name: _categorical(group) for name, group in variables.all_groups.items()} if inputs else {}
    predictors: dict[str, object] = {}
    for name in (name for formula in inputs for name in formula.predictor_columns if name not in groups):
        column = variables.column(name)
        predictors[name] = _categorical(column) if isinstance(column, Factor) else variables.as_given(name, column)
    frame = _behind(predictors, frame)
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
