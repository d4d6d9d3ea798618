"""The columns that formulas read, typed by their role, on the rows that have them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data import Factor, Table
from herdstat.data.dates import as_dates, as_days, is_date
from herdstat.data.numbers import is_number
from herdstat.data.spelling import as_text, tidy
from herdstat.errors import DataError, FormulaError, did_you_mean
from herdstat.formula.expression import Expression, factor_expression
from herdstat.formula.functions import LEARNING, RowError, State, level_place
from herdstat.formula.parse import Formula
from herdstat.runtime.arrays import Bools, Floats, Ints

_NO_CODES = np.empty(0, int)


@dataclass(frozen=True)
class Coding:
    """What fitting learns from the data and prediction must reuse, in plain JSON types.

    Each variable adds to it when it is first evaluated.
    """

    levels: dict[str, list[str]] = field(default_factory=dict)
    """For each factor, by the text of its expression, with the reference first."""
    states: dict[str, State] = field(default_factory=dict)
    """Knots, means and the like."""
    dates: list[str] = field(default_factory=list)
    """The columns whose numbers are dates, as days since 1 January 1970."""

    def without_rows(self, expression: Expression) -> Factor | Floats:
        """A fitted variable on no rows, which still shows its levels or its number of columns."""
        if expression.text in self.levels:
            return Factor(_NO_CODES, self.levels[expression.text])
        if expression.calls.isdisjoint(("bs", "ns", "poly")):
            return np.empty(0)
        labels = {name: Factor(_NO_CODES, self._levels_of(name)) for name in expression.columns}
        numbers = {name: np.empty(0) for name in expression.columns if not self.holds_text(name)}
        return expression.evaluate(numbers, self.states, labels)

    def holds_text(self, column: str) -> bool:
        """Whether the fitted column was read as a factor, and its levels are neither numbers nor dates."""
        return not all(is_number(level) or is_date(level) for level in self._levels_of(column))

    def _levels_of(self, column: str) -> list[str]:
        return self.levels.get(column) or self.levels.get(factor_expression(column).text, [])


@dataclass(frozen=True)
class Variables:
    table: Table
    rows: Ints
    """Positions in the table."""
    numbers: Mapping[str, Floats]
    """By column. Dates are days."""
    factors: Mapping[str, Factor]
    """Columns that are read as categories, by the text of their expression: `breed`, or `C(year)`."""
    groups: Mapping[str, Factor]
    coding: Coding
    left_out: Mapping[str, int] = field(default_factory=dict)
    """For each column that had gaps, how many."""
    all_groups: Mapping[str, Factor] = field(default_factory=dict)
    """For every row of the table, also those left out."""
    expressions: Sequence[Expression] = ()
    """All that the columns were read for."""
    date_columns: Sequence[str] = ()
    """Those of `numbers` that are dates."""
    set_columns: frozenset[str] = frozenset()
    """Those that `with_values` has changed."""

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
        if column in self.set_columns:
            return DataError(f"Cannot set '{column}' as asked: {problem}{'' if problem.endswith(('.', '?')) else '.'}")
        return self.table.error(column, int(self.rows[bad.argmax()]), problem)

    def take(self, keep: Bools | Ints, keep_levels: bool = False) -> "Variables":
        """These rows, under the same coding. Levels that they lack are dropped, unless `keep_levels` is true.

        Predictors that the coding already knows have all of their fitted levels either way.
        """

        def taken(factors: Mapping[str, Factor]) -> dict[str, Factor]:
            return {
                name: Factor(factor.codes[keep], factor.levels) if keep_levels else factor.take(keep)
                for name, factor in factors.items()
            }

        numbers = {name: values[keep] for name, values in self.numbers.items()}
        return replace(
            self, rows=self.rows[keep], numbers=numbers, factors=taken(self.factors), groups=taken(self.groups)
        )

    def column(self, name: str) -> Factor | Floats:
        """A factor with the model's levels if a formula reads the column as one, else its numbers, else its groups."""
        if declared := self._declarations(name):
            return self._coded(declared[0], self.factors[declared[0].text])
        self._require_column(name)
        return self.numbers[name] if name in self.numbers else self.groups[name]

    def as_given(self, name: str, numbers: Any) -> np.ndarray:
        """Numbers of the column `name` as the user knows them: days become dates again, and others stay."""
        return as_dates(numbers) if name in self.date_columns else np.asarray(numbers)

    def with_values(self, values: Mapping[str, object]) -> "Variables":
        """The same rows with each named column set to one number, level or date, or to one for each row.

        Every variable that reads the column follows, under the fitted coding. A label that is no level of a predictor
        raises a DataError; in a grouping column it is a new group.
        """
        for expression in self.expressions:
            if not values.keys().isdisjoint(expression.columns) and self._has_more_to_learn(expression):
                self.evaluate(expression)
        numbers, factors, groups = dict(self.numbers), dict(self.factors), dict(self.groups)
        changed = replace(
            self, numbers=numbers, factors=factors, groups=groups, set_columns=self.set_columns.union(values)
        )
        for name, value in values.items():
            self._require_column(name)
            is_single = not isinstance(value, Factor) and np.ndim(value) == 0  # type: ignore[arg-type]
            given: Any = [value] if is_single else value
            if not is_single and np.shape(given.codes if isinstance(given, Factor) else given) != self.rows.shape:
                raise DataError(f"Cannot set '{name}': give one value, or one for each of the {len(self.rows):,} rows.")
            if name in numbers:
                numbers[name] = self._for_each_row(self._typed_numbers(name, given))
            if (declared := self._declarations(name)) or name in groups:
                labels = self._typed_labels(name, given)
                labels = Factor(self._for_each_row(labels.codes), labels.levels)
            for expression in declared:
                self._coded(expression, self.factors[expression.text])
                factors[expression.text] = changed._coded(expression, labels)
            if name in groups:
                levels = list(dict.fromkeys([*groups[name].levels, *labels.levels]))
                groups[name] = Factor(labels.places_in(levels), levels)
        return changed

    def evaluate(self, expression: Expression) -> Factor | Floats:
        if expression.tree is None and expression.text in self.factors:
            return self._coded(expression, self.factors[expression.text])
        values = self._computed(expression)
        return self._coded(expression, values) if isinstance(values, Factor) else values

    def evaluate_numbers(self, expression: Expression) -> Floats:
        values = self._computed(expression)
        if isinstance(values, Factor):
            raise FormulaError(f"{expression.text} gives categories, where numbers are needed.")
        return values

    def _computed(self, expression: Expression) -> Factor | Floats:
        for column in self.date_columns:
            if column not in self.coding.dates:
                self.coding.dates.append(column)
        if expression.tree is None:
            return self.numbers[expression.columns[0]]
        labelled = (name for name, role in expression.roles.values() if role == "labels" or name not in self.numbers)
        labels = {name: factor for name in labelled if isinstance(factor := self.column(name), Factor)}
        try:
            values = expression.evaluate(self.numbers, self.coding.states, labels)
            shape = np.shape(values.codes if isinstance(values, Factor) else values)
            if shape[-1:] != self.rows.shape or len(shape) > (1 if isinstance(values, Factor) else 2):
                raise DataError(f"{expression.text} does not give one value for each row.")
            if not isinstance(values, Factor) and not np.isfinite(values).all():
                raise RowError(~np.isfinite(values), "is undefined or infinite")
        except RowError as failure:
            bad = np.resize(np.atleast_2d(failure.bad).any(axis=0), self.rows.shape)
            name = next((name for name in expression.columns if name in self.set_columns), expression.columns[0])
            problem = f"{expression.text} {failure.problem} where {name} is {self._cell(name, int(bad.argmax()))}"
            raise self.error(name, bad, f"{problem}. Correct the value, or change the formula.") from None
        return values

    def _cell(self, name: str, row: int) -> str:
        column = self.column(name)
        if isinstance(column, Factor):
            return f"'{column.levels[column.codes[row]]}'"
        return _date_text(column[row]) if name in self.date_columns else f"{column[row]:g}"

    def _declarations(self, name: str) -> list[Expression]:
        """The expressions under which `factors` holds this column."""
        return [e for e in self.expressions if e.tree is None and e.columns[0] == name and e.text in self.factors]

    def _has_more_to_learn(self, expression: Expression) -> bool:
        if expression.tree is None or expression.text in self.coding.levels:
            return False
        return not any(key.startswith(expression.text) for key in self.coding.states) and (
            not expression.calls.isdisjoint([*LEARNING, "C", "ifelse", "interaction", "relevel"])
        )

    def _require_column(self, name: str) -> None:
        known = dict.fromkeys([*(c for each in self.expressions for c in each.columns), *self.numbers, *self.groups])
        if name not in known:
            hint = did_you_mean(str(name), known)
            raise DataError(f"The model does not use a column '{name}'.{hint} It uses: {', '.join(known)}.")

    def _for_each_row(self, values: np.ndarray) -> np.ndarray:
        return values if len(values) == len(self.rows) else np.repeat(values, len(self.rows))

    def _typed_numbers(self, name: str, given: Any) -> Floats:
        cells = np.asarray(given.texts() if isinstance(given, Factor) else given)
        holds_dates = name in self.date_columns
        try:
            if cells.dtype.kind in "mM" and not holds_dates:
                raise TypeError
            numbers = as_days(cells) if holds_dates and cells.dtype.kind not in "iuf" else cells.astype(float)
        except (TypeError, ValueError):
            numbers = np.full(len(cells), np.nan)
        if not np.isfinite(numbers).all():
            needed = "a date, such as 2021-03-24" if holds_dates else "a number"
            raise DataError(f"Cannot set '{name}' to '{as_text(cells[~np.isfinite(numbers)][0])}': it needs {needed}.")
        return numbers

    def _typed_labels(self, name: str, given: Any) -> Factor:
        if isinstance(given, Factor):
            codes, texts = given.codes, given.levels
        else:
            codes, distinct = pd.factorize(pd.Series(given))
            is_day = name in self.date_columns and distinct.dtype.kind in "iuf"
            texts = [_date_text(each) if is_day else tidy(as_text(each)) for each in distinct.tolist()]
        if (codes < 0).any():
            raise DataError(f"Cannot set '{name}' to a missing value.")
        return Factor(codes, texts)

    def _coded(self, expression: Expression, factor: Factor) -> Factor:
        if expression.text not in self.coding.levels:
            self.coding.levels[expression.text] = self._first_levels(expression, factor)
        levels = self.coding.levels[expression.text]
        if levels == factor.levels:
            return factor
        code_of = {level.casefold(): code for code, level in enumerate(levels)}
        code_of |= {level: code for code, level in enumerate(levels)}
        places = [code_of.get(level, code_of.get(level.casefold(), -1)) for level in factor.levels]
        codes = np.array(places, int)[factor.codes]
        if -1 in places and (unseen := codes < 0).any():
            level = factor.levels[factor.codes[unseen.argmax()]]
            known = ", ".join([*levels[:12], "..."] if len(levels) > 12 else levels)
            name = next((name for name in expression.columns if name in self.set_columns), expression.columns[0])
            problem = (
                f"the level '{level}'{f' of {expression.text}' if expression.tree else ''} was not seen in fitting"
            )
            raise self.error(name, unseen, f"{problem}.{did_you_mean(level, levels)} Use one of: {known}")
        return Factor(codes, levels)

    def _first_levels(self, expression: Expression, factor: Factor) -> list[str]:
        levels = list((factor.take(slice(None)) if expression.tree else factor).levels)
        place = f"In {self.table.source}, " + (
            expression.text if expression.tree else f"column '{expression.columns[0]}'"
        )
        if len(levels) < 2:
            raise DataError(
                f"{place} has only one level, '{levels[0]}', in the rows used, so there is nothing to compare it "
                "with. Take it out of the formula."
            )
        if (reference := expression.reference) is None:
            return levels
        if (first := level_place(levels, reference)) is None:
            raise DataError(f"{place} has no level '{reference}' to be the reference.{did_you_mean(reference, levels)}")
        return [levels.pop(first), *levels]


def read_variables(
    table: Table,
    formulas: Iterable[Formula],
    numbers: Mapping[str, Floats],
    coding: Coding | None = None,
    outcome: Sequence[Expression] = (),
) -> Variables:
    """The right-hand sides of `formulas`, beside `numbers` that the caller has read, without incomplete rows.

    What the expressions of `outcome` need and `numbers` lacks is read too. With the `coding` of a fitted model this
    reads new rows, whose groups may be missing: they are new groups.
    """
    formulas, columns = list(formulas), _Columns(table, dict(numbers), coding)
    predictors = [expression for formula in formulas for expression in formula.predictors]
    others = [*outcome, *(expression for formula in formulas for expression in formula.numeric)]
    for expression in predictors:
        if expression.tree is None:
            columns.read_predictor(expression)
    for expression in others:
        if expression.tree is None:
            columns.read_numbers(expression.columns[0])
    for expression in (*predictors, *others):
        for name, role in expression.roles.values():
            if role == "labels" or (role == "either" and columns.holds_labels(name)):
                columns.read_labels(name)
            else:
                columns.read_numbers(name)
    wanted = (column for formula in formulas for column in formula.group_columns)
    groups = {column: table.labels(column) for column in dict.fromkeys(wanted) if column in table}

    gaps = {column: np.isnan(values) for column, values in columns.numbers.items()}
    gaps |= {expression.columns[0]: factor.codes < 0 for expression, factor in columns.factors.items()}
    if coding is None:
        gaps |= {column: group.codes < 0 for column, group in groups.items()}
    left_out = {column: count for column, missing in gaps.items() if (count := int(np.count_nonzero(missing)))}
    variables = Variables(
        table,
        np.arange(len(table), dtype=np.int32),
        columns.numbers,
        {expression.text: factor for expression, factor in columns.factors.items()},
        groups,
        coding or Coding(),
        left_out,
        groups,
        [*columns.factors, *(each for each in (*predictors, *others) if each not in columns.factors)],
        columns.dates,
    )
    if not left_out:
        return variables
    variables = variables.take(~np.logical_or.reduce([gaps[column] for column in left_out]), coding is not None)
    if coding is None and not len(variables.rows):
        worst = max(left_out, key=left_out.__getitem__)
        raise DataError(
            f"No row of {table.source} has all the columns that the model needs: '{worst}' is missing in "
            f"{left_out[worst]:,} of {len(table):,}. Fill it in, or take it out of the formula."
        )
    return variables


class _Columns:
    """Reads each column once in each role. A fitted coding decides what the table would otherwise."""

    def __init__(self, table: Table, numbers: dict[str, Floats], coding: Coding | None) -> None:
        self.numbers, self.dates = numbers, list[str]()
        self.factors: dict[Expression, Factor] = {}
        self._table, self._coding = table, coding

    def read_predictor(self, expression: Expression) -> None:
        name = expression.columns[0]
        if expression in self.factors:
            return
        if expression.as_factor or (self._coding is not None and expression.text in self._coding.levels):
            self.factors[expression] = self._table.factor(name)
        elif self._coding is not None or name in self.numbers:
            self.read_numbers(name)
        elif isinstance(values := self._table.predictor(name), Factor):
            self.factors[expression] = values
        else:
            self.numbers[name] = values
            if self._table.holds_dates(name):
                self.dates.append(name)

    def read_numbers(self, name: str) -> None:
        if name in self.numbers:
            return
        if self._table.holds_dates(name) if self._coding is None else name in self._coding.dates:
            self.numbers[name] = self._table.days(name)
            self.dates.append(name)
        else:
            self.numbers[name] = self._table.numbers(name)

    def read_labels(self, name: str) -> None:
        if not any(expression.columns[0] == name for expression in self.factors):
            self.factors[factor_expression(name)] = self._table.factor(name)

    def holds_labels(self, name: str) -> bool:
        if self._coding is None:
            return self._table.kind(name) == "text"
        return self._coding.holds_text(name)


def _date_text(days: float) -> str:
    return as_text(as_dates(days).item())
