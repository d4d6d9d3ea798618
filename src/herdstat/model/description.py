"""What is worth saying about a fit that only its rows can tell. A saved model keeps all of it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Protocol

import numpy as np

from herdstat.data import Factor
from herdstat.families.table import DISPERSION
from herdstat.model.estimation import Estimation
from herdstat.model.expectation import expected, zero_of
from herdstat.model.fitted import Model
from herdstat.model.hypotheses import TermTest, column_test, fixed_terms, term_tests
from herdstat.model.means import Adjusted, Axis, Procedure, ReferenceGrid, adjusted_means, axis_of, contrast
from herdstat.model.rows import fitted_rows

CLEAR = 0.05
"""The p-value under which a link is called clear."""
_MOST_DESCRIBED, _MOST_LEVELS, _MOST_CELLS = 12, 30, 200


@dataclass(frozen=True)
class Group:
    group: str
    levels: int
    within: list[str]
    crosses: list[str]


@dataclass(frozen=True)
class OverallRatio:
    term: str
    ratio: float
    lower: float
    upper: float
    p: float


@dataclass(frozen=True)
class Finding:
    """A test of all terms that read the same columns, and the means that show what they do."""

    test: TermTest
    means: Adjusted | None = None
    is_curved: bool = False


class Description(Protocol):
    @property
    def groups(self) -> list[Group]:
        """The grouping factors, from the largest down."""

    @property
    def zeros(self) -> tuple[int, float] | None:
        """How many were seen, and how many are expected."""

    @property
    def overall(self) -> list[OverallRatio]:
        """In a two-part model, what the terms that stand alone do to the overall mean."""

    @property
    def tests(self) -> list[TermTest]: ...

    @property
    def findings(self) -> list[Finding]: ...


def column_sets(model: Model) -> list[frozenset[str]]:
    return list(dict.fromkeys(term.columns for term in fixed_terms(model)))


@dataclass(frozen=True)
class DescribedRows:
    """Finds each part of a `Description` when it is first asked for."""

    model: Model
    estimation: Estimation

    @cached_property
    def groups(self) -> list[Group]:
        groupings = sorted(self.estimation.sample.groupings.values(), key=lambda grouping: -grouping.n_levels)
        groups = {grouping.name: Group(grouping.name, grouping.n_levels, [], []) for grouping in groupings}
        for finer, coarser in combinations(groupings, 2):
            (groups[finer.name].within if finer.is_nested_in(coarser) else groups[finer.name].crosses).append(
                coarser.name
            )
        return list(groups.values())

    @cached_property
    def zeros(self) -> tuple[int, float] | None:
        model, outcome = self.model, self.estimation.sample.outcome
        if not (model.family.has_zeros and model.summary.converged):
            return None
        chances = expected(
            zero_of(model.family), fitted_rows(self.estimation.sample).predictors(model, model.estimates.vector)
        )
        weights = np.ones(len(chances)) if outcome.weights is None else outcome.weights
        return int(weights @ (outcome.values == 0)), float(weights @ chances)

    @cached_property
    def overall(self) -> list[OverallRatio]:
        """Each level is set against the reference, and a number is raised by one."""
        model, sample, found = self.model, self.estimation.sample, list[OverallRatio]()
        terms, variables, method = fixed_terms(model), sample.variables, Procedure(estimation=self.estimation)
        sloped = {
            name
            for formula in model.specification.formulas
            for term in formula.random
            for each in term.effects.variables
            for name in each.columns
        }
        for term in terms if model.family.zero_name and model.summary.converged else ():
            name, *others = term.columns
            is_alone = sum(bool(other.columns & term.columns) for other in terms) == 1
            column = variables.column(name)
            names = [
                each
                for matrix in model.columns.values()
                for each, own in zip(matrix.names, matrix.terms, strict=True)
                if own == term
            ]
            if others or not is_alone or name in sloped:
                continue
            if (
                isinstance(column, Factor)
                and f"{term.text}[{column.levels[0]}]" not in names
                and f"{term.text}[{column.levels[1]}]" in names
            ):
                size = len(column.levels)
                grid = ReferenceGrid(
                    model, variables, sample.outcome.weights, {name: Factor(np.arange(size), column.levels)}, size
                )
            elif not isinstance(column, Factor) and term.text.strip("`") == name:
                grid = ReferenceGrid(model, variables, sample.outcome.weights, {}, size := 2, raised=name)
            else:
                continue
            pairs = np.array([(level, 0) for level in range(1, size)])
            ratios = contrast(model, grid, method.means(model, grid), pairs, method, together=False)[:, [0, 1, 2, 6]]
            found += [
                OverallRatio(each, *row)
                for each, row in zip(dict.fromkeys(names), ratios.tolist(), strict=True)
                if not math.isnan(row[0])
            ]
        return found

    @cached_property
    def tests(self) -> list[TermTest]:
        return term_tests(self.model, self.estimation)

    @cached_property
    def findings(self) -> list[Finding]:
        """Means go with each column that stands alone, and with each interaction that no other contains.

        An interaction shows the effect of its factor with the fewest levels. Where it has one other column with a
        clear effect, that is shown too: within the first if the interaction is clear, and otherwise averaged over it.
        """
        model, variables, sets = self.model, self.estimation.sample.variables, column_sets(self.model)
        tests = {columns: column_test(model, self.estimation, columns) for columns in sets}
        outermost = [columns for columns in sets if not any(columns < other for other in sets)]
        found = {columns: Finding(test) for columns, test in tests.items()}
        for columns in sorted(outermost, key=lambda own: np.nan_to_num(tests[own].p, nan=2.0))[:_MOST_DESCRIBED]:
            axes = (axis_of(model, variables, name) for name in tests[columns].columns)
            of, *by = sorted(axes, key=lambda axis: len(axis.levels) or math.inf)
            found[columns] = self._finding(tests[columns], of, by)
            other = found.get(frozenset(axis.name for axis in by)) if len(by) == 1 else None
            if other and other.means is None and other.test.p < CLEAR:
                within = [of] if tests[columns].p < CLEAR else []
                found[frozenset(other.test.columns)] = self._finding(other.test, by[0], within)
        return list(found.values())

    def _finding(self, test: TermTest, of: Axis, by: list[Axis]) -> Finding:
        model, variables = self.model, self.estimation.sample.variables
        own = [
            term
            for predictor, matrix in model.columns.items()
            if predictor != DISPERSION
            for term in matrix.terms
            if term.columns == {of.name}
        ]
        is_curved = bool(of.numbers) and len(own) > len(model.columns.keys() - {DISPERSION})
        if is_curved:
            values = np.quantile(variables.numbers[of.name], [0.05, 0.25, 0.5, 0.75, 0.95], method="nearest")
            of = axis_of(
                model, variables, of.name, values.round(max(0, 1 - math.floor(math.log10(np.ptp(values) or 1.0))))
            )
        elif of.numbers:
            of = Axis(of.name, numbers=(of.numbers[0], of.numbers[-1]), is_date=of.is_date)
        if len(of) > _MOST_LEVELS or math.prod(map(len, (of, *by))) > _MOST_CELLS:
            return Finding(test)
        return Finding(
            test,
            adjusted_means(
                model, variables, of, by, [], None if is_curved else 0, Procedure(estimation=self.estimation)
            ),
            is_curved,
        )
