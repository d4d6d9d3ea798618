"""The columns that formulas read, typed by their role, on the rows that have them all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from herdstat.data import Factor, Table
from herdstat.errors import DataError, did_you_mean
from herdstat.formula.expression import Expression
from herdstat.formula.functions import State
from herdstat.formula.parse import Formula
from herdstat.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Coding:
    """What fitting learns from the data and prediction must reuse. Both are plain JSON."""

    levels: dict[str, list[str]] = field(default_factory=dict)
    """For each factor among the predictors, with the reference first."""
    states: dict[str, State] = field(default_factory=dict)
    """Knots, means and the like."""


@dataclass(frozen=True)
class Variables:
    table: Table
    rows: Ints
    """Positions in the table."""
    numbers: Mapping[str, Floats]
    factors: Mapping[str, Factor]
    """Predictors, by the text of their expression."""
    groups: Mapping[str, Factor]
    coding: Coding
    left_out: Mapping[str, int] = field(default_factory=dict)
    """For each column that had gaps, how many."""
    all_groups: Mapping[str, Factor] = field(default_factory=dict)
    """For every row of the table, also those left out."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What was tidied, and how many rows were left out."""
        dropped = len(self.table) - len(self.rows)
        if not dropped or not self.left_out:
            return self.table.notes
        gaps = ", ".join(f"{count:,} in '{column}'" for column, count in self.left_out.items())
        verb = "was" if dropped == 1 else "were"
        return (
            *self.table.notes,
            f"{dropped:,} of {len(self.table):,} rows {verb} left out for missing values: {gaps}.",
        )

    @property
    def index(self) -> pd.Index:
        """Of these rows, in the user's frame."""
        return self.table.index[self.rows]

    def error(self, column: str, bad: Bools, problem: str) -> DataError:
        """About the first of the rows that are `bad`."""
        return self.table.error(column, int(self.rows[bad.argmax()]), problem)

    def take(self, keep: Bools | Ints, groups_too: bool = True) -> "Variables":
        return replace(
            self,
            rows=self.rows[keep],
            numbers={name: values[keep] for name, values in self.numbers.items()},
            factors={name: factor.take(keep) for name, factor in self.factors.items()},
            groups={
                name: group.take(keep) if groups_too else Factor(group.codes[keep], group.levels)
                for name, group in self.groups.items()
            },
        )

    def evaluate(self, expression: Expression) -> Factor | Floats:
        if expression.text in self.factors and expression.tree is None:
            return self._coded(expression)
        return self.evaluate_numbers(expression)

    def evaluate_numbers(self, expression: Expression) -> Floats:
        values = expression.evaluate(self.numbers, self.coding.states)
        if expression.tree is None:
            return values
        if values.ndim not in (1, 2) or values.shape[-1] != len(self.rows):
            raise DataError(f"{expression.text} does not give one value for each row.")
        if not np.isfinite(values).all():
            bad, column = np.asarray(~np.isfinite(np.atleast_2d(values)).all(axis=0)), expression.columns[0]
            problem = f"{expression.text} is undefined or infinite where {column} is {self.numbers[column][bad][0]:g}"
            raise self.error(column, bad, f"{problem}. Correct the value, or change the formula.")
        return values

    def _coded(self, expression: Expression) -> Factor:
        factor, column = self.factors[expression.text], expression.columns[0]
        if expression.text not in self.coding.levels:
            self.coding.levels[expression.text] = self._first_levels(expression, factor)
        levels = self.coding.levels[expression.text]
        if levels == factor.levels:
            return factor
        code_of = {level.casefold(): code for code, level in enumerate(levels)}
        code_of |= {level: code for code, level in enumerate(levels)}
        codes = np.array([code_of.get(level, code_of.get(level.casefold(), -1)) for level in factor.levels], int)
        unseen: Bools = codes[factor.codes] < 0
        if unseen.any():
            level = factor.levels[factor.codes[unseen.argmax()]]
            known = ", ".join(levels[:12]) + ", ..." * (len(levels) > 12)
            hint = did_you_mean(level, levels)
            raise self.error(column, unseen, f"the level '{level}' was not seen in fitting.{hint} Use one of: {known}")
        return Factor(codes[factor.codes], levels)

    def _first_levels(self, expression: Expression, factor: Factor) -> list[str]:
        levels, reference = list(factor.levels), expression.reference
        place = f"In {self.table.source}, column '{expression.columns[0]}'"
        if len(levels) < 2:
            raise DataError(
                f"{place} has only one level, '{levels[0]}', in the rows used, so there is nothing to compare it "
                "with. Take it out of the formula."
            )
        if reference is not None and reference not in levels:
            raise DataError(f"{place} has no level '{reference}' to be the reference.{did_you_mean(reference, levels)}")
        return sorted(levels, key=lambda level: level != reference)


def read_variables(
    table: Table, formulas: Iterable[Formula], numbers: Mapping[str, Floats], coding: Coding | None = None
) -> Variables:
    """The right-hand sides of `formulas`, beside `numbers` that the caller has read, without incomplete rows.

    With the `coding` of a fitted model this reads new rows, whose groups may be missing: they are new groups.
    """
    numbers = dict(numbers)
    factors: dict[str, Factor] = {}
    groups: dict[str, Factor] = {}
    gaps: dict[str, Bools] = {}
    for formula in formulas:
        for expression in formula.predictors:
            column = expression.columns[0]
            if expression.tree is not None or expression.text in factors:
                continue
            if expression.as_factor or (coding is not None and expression.text in coding.levels):
                values: Floats | Factor = table.factor(column)
            elif column in numbers:
                continue
            else:
                values = table.predictor(column) if coding is None else table.numbers(column)
            if isinstance(values, Factor):
                factors[expression.text] = values
                gaps[column] = values.codes < 0
            else:
                numbers[column] = values
        computed = [expression for expression in formula.predictors if expression.tree is not None]
        for column in (column for expression in (*computed, *formula.offsets) for column in expression.columns):
            if column not in numbers:
                numbers[column] = table.numbers(column)
        for column in formula.group_columns:
            if column not in groups and column in table:
                groups[column] = table.labels(column)
                gaps |= {column: groups[column].codes < 0} if coding is None else {}
    gaps = {column: np.isnan(values) for column, values in numbers.items()} | gaps
    left_out = {column: count for column, missing in gaps.items() if (count := int(np.count_nonzero(missing)))}
    variables = Variables(table, np.arange(len(table)), numbers, factors, groups, coding or Coding(), left_out, groups)
    if not left_out:
        return variables
    variables = variables.take(~np.logical_or.reduce([gaps[column] for column in left_out]), coding is None)
    if coding is None and not len(variables.rows):
        worst = max(left_out, key=left_out.__getitem__)
        raise DataError(
            f"No row of {table.source} has all the columns that the model needs: '{worst}' is missing in "
            f"{left_out[worst]:,} of {len(table):,}. Fill it in, or take it out of the formula."
        )
    return variables
