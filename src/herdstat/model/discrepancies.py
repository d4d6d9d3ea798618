"""How far an outcome lies from a fitted model, measured the same way for real and simulated outcomes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.data import Factor
from herdstat.engine.laplace import Laplace
from herdstat.engine.problem import Autoregression, Problem, Term, entries_of, starts_of_runs
from herdstat.engine.quadrature import Quadrature
from herdstat.families.table import DISPERSION, MEAN
from herdstat.formula.expression import written
from herdstat.formula.grouping import Grouping
from herdstat.formula.scaling import orthonormal
from herdstat.model.estimation import Estimation
from herdstat.model.fitted import Model
from herdstat.model.sample import Sample
from herdstat.model.simulation import Simulator
from herdstat.runtime.arrays import Floats, Ints

OUTLYING = 0.001
"""A row is an outlier if so extreme a value has less than this chance."""
_TAMED = 3.0  # SDs, at which residuals are cut off so that one row cannot raise every alarm
_CLOSE_ENOUGH = 0.02
_MOST_COLUMNS, _MOST_LEVELS = 12, 12
_NAME_OF_TIME = re.compile("day|week|month|year|time|date|visit|period|round|occasion|dim", re.I)


class Discrepancies:
    """`subjects` says, by check, what each of its statistics is about."""

    def __init__(self, model: Model, estimation: Estimation) -> None:
        sample, self.simulator = estimation.sample, Simulator.of(estimation)
        family, self._stacked = model.family, dict[int, tuple[Problem, Floats, Ints | None]]()
        varies = not family.discrete or not family.has_zeros or sample.outcome.values.max() > 1
        is_count = family.has_zeros and varies
        read = dict.fromkeys(
            name for formula in model.specification.formulas for each in formula.predictors for name in each.columns
        )
        columns = {name: sample.variables.column(name) for name in list(read)[:_MOST_COLUMNS]}
        self.written = {
            name: f"C({written(name)})" if f"C({name})" in model.coding.levels else written(name) for name in columns
        }
        herds = [g for g in sample.groupings.values() if 4 * g.n_levels <= sample.n_rows and is_count]
        self._herds = max(herds, key=lambda grouping: grouping.n_levels, default=None)
        if self._herds:
            codes = self._herds.codes
            self._by_herd = slice(None) if (np.diff(codes) >= 0).all() else np.argsort(codes, kind="stable")
            self._herd_starts = starts_of_runs(codes[self._by_herd])[:-1]
        self._neighbours, self.series_names, term = _neighbours(sample, columns)
        self._spreads = {name: _contrasts(column) for name, column in columns.items()} if varies else {}
        self._curves = _curves(sample, columns)
        subjects: dict[str, list[str]] = {
            "dispersion": [""] if is_count and family.discrete else [],
            "zeros": [""] if is_count else [],
            "zeros by group": [":".join(map(written, self._herds.columns))] if self._herds else [],
            "serial correlation": [term] if self._neighbours is not None else [],
            "changing spread": ["", *(name for name, rows in self._spreads.items() for _ in rows)] if varies else [],
            "curve": list(self._curves),
            "outliers": [""],
        }
        self.subjects = {name: own for name, own in subjects.items() if own}

    def of(self, outcomes: Floats, names: list[str]) -> dict[str, Floats]:
        """For each of these checks (outcomes, statistics), from (outcomes, rows)."""
        family, shape, found = self.simulator.family, self.simulator.shape, dict[str, list[Floats]]()
        centre, *zero = self._own_predictors(outcomes)
        through = expit(-zero[0]) if zero else np.float64(1.0)
        if any(name.startswith("zeros") for name in names):
            chance = 1 - through + through * family.zero(centre, shape) if zero else family.zero(centre, shape)
            excess, spread = (outcomes == 0) - chance, chance * (1 - chance)
            found["zeros"] = [excess.sum(axis=1) / np.sqrt(spread.sum(axis=1) + 1e-12)]
            if self._herds:
                sums = [np.add.reduceat(each[:, self._by_herd], self._herd_starts, axis=1) for each in (excess, spread)]
                found["zeros by group"] = [(sums[0] ** 2 / (sums[1] + 0.25)).mean(axis=1)]
        if not found.keys() >= set(names):
            mean, variance = family.mean(centre, shape), family.variance(centre, shape)
            if zero:
                mean, variance = through * mean, through * (variance + (1 - through) * mean**2)
            pearson = (outcomes - mean) / np.sqrt(np.maximum(variance, 1e-12))
            tamed = pearson.clip(-_TAMED, _TAMED)
        if "dispersion" in names:
            found["dispersion"] = [np.einsum("ij,ij->i", pearson, pearson) / outcomes.shape[1]]
        if "serial correlation" in names and self._neighbours is not None:
            earlier, later = (tamed.take(rows, axis=1) for rows in self._neighbours)
            found["serial correlation"] = [(earlier * later).mean(axis=1) / (np.square(tamed).mean(axis=1) + 1e-12)]
        if "changing spread" in names:
            sizes, level = np.abs(tamed), centre - centre.mean(axis=1, keepdims=True)
            with_mean = np.einsum("ij,ij->i", sizes, level) / np.sqrt(np.einsum("ij,ij->i", level, level) + 1e-9)
            found["changing spread"] = [with_mean, *(sizes @ contrasts.T for contrasts in self._spreads.values())]
        if "curve" in names:
            found["curve"] = [np.linalg.norm(tamed @ bends.T, axis=1) for bends in self._curves.values()]
        if "outliers" in names:
            found["outliers"] = self._outliers(outcomes, pearson, centre, through)
        return {name: np.column_stack(found[name]) for name in names}

    def _outliers(self, outcomes: Floats, pearson: Floats, centre: Floats, through: Any) -> list[Any]:
        """Their weight, which is how far they lie under the chance of 1 in 1,000 on the log scale, and their number."""
        family = self.simulator.family
        # Tail probabilities are slow, and only rows this far out can have a small one.
        far = ((pearson > (3.2 if family.link == "log" else 2.5)) | (pearson < -2.5)).nonzero()
        values, is_high = outcomes[far], pearson[far] > 0
        edge = (
            np.where(is_high, values - 1 if family.has_zeros else np.nextafter(values, -np.inf), values)
            if family.discrete
            else values
        )
        beyond = (through[far] if np.ndim(through) else 1.0) * family.above(
            edge, centre[far], self.simulator.shape.take(far[1])
        )
        surprise = np.maximum(np.log(OUTLYING / np.maximum(2 * np.where(is_high, beyond, 1 - beyond), 1e-300)), 0.0)
        return [np.bincount(far[0], each, len(outcomes)) for each in (surprise, 1.0 * (surprise > 0))]

    def _own_predictors(self, outcomes: Floats) -> Floats:
        """(predictors, outcomes, rows), with the group effects that suit each outcome best.

        The outcomes are stacked as one data set with groups of their own, so that the engine is set up only once.
        """
        simulator = self.simulator
        count, size = outcomes.shape
        fixed = np.tile(simulator.fixed, count)
        if not simulator.terms:
            return fixed.reshape(-1, count, size)
        piece = simulator.family.pieces(outcomes.ravel(), True)[0]
        rows = np.arange(count * size) if piece.rows is None else piece.rows
        if piece.rows is not None or count not in self._stacked:
            self._stacked[count] = _stacked(replace(simulator, family=piece.family), count, rows, piece.cuts)
        problem, parameters, order = self._stacked[count]
        problem = replace(problem, outcome=piece.outcome if order is None else piece.outcome[order])
        moves = (Quadrature if len(problem.quadrature_terms) == 1 else Laplace)(problem).own_effects(
            parameters,
            _CLOSE_ENOUGH if piece.family.discrete else 1e-6,  # an amount's noise can be tiny
        )
        fixed[:, rows if order is None else rows[order]] += moves
        return fixed.reshape(-1, count, size)


def _stacked(simulator: Simulator, count: int, rows: Ints, cuts: Ints | None) -> tuple[Problem, Floats, Ints | None]:
    """A problem of that many copies with nothing left to estimate, its parameters, and the order of its rows."""
    copy, source = np.divmod(rows, simulator.fixed.shape[1])
    family = simulator.family
    shape = simulator.shape
    offsets = {predictor: values[source] for predictor, values in enumerate(simulator.fixed)}
    if cuts is not None:
        offsets[MEAN] = offsets[MEAN] - shape.thresholds[cuts]
    if np.ndim(shape.dispersion):
        offsets[DISPERSION] = np.log(shape.take(source).dispersion)
    names = [
        next(str(first) for first, other in enumerate(simulator.terms) if other.levels is term.levels)
        for term in simulator.terms
    ]
    terms = tuple(
        Term(
            name,
            term.levels[source] + copy * term.n_levels,
            count * term.n_levels,
            term.predictors,
            tuple(None if (values == 1).all() else values[source] for values in term.values),
            None if term.decays is None else Autoregression(np.tile(np.maximum(term.decays, 1e-6), count)),
        )
        for name, term in zip(names, simulator.terms, strict=True)
    )
    fixed = {predictor: np.empty((0, len(rows))) for predictor in offsets}
    trials = shape.take(source).trials if np.ndim(shape.trials) else None
    problem = Problem(family, np.zeros(len(rows)), fixed, offsets, terms, trials)  # type: ignore[arg-type]
    order = problem.group_order() if len(problem.quadrature_terms) == 1 else None
    parameters = np.zeros(problem.layout.size)
    parameters[problem.layout.all_roots] = [entry for term in simulator.terms for entry in entries_of(term.root)]
    for place, parameter in problem.layout.shapes.items():
        parameters[place] = parameter.free(shape.dispersion if parameter.variable == DISPERSION else shape.extra)  # type: ignore[arg-type]
    return problem if order is None else problem.take(order), parameters, order


def _contrasts(column: Factor | Floats) -> Floats:
    """(1 or levels, rows), of unit length: a number's ranks, or whether a row has each level."""
    if isinstance(column, Factor) and len(column.levels) <= _MOST_LEVELS:
        values = 1.0 * (column.codes == np.arange(len(column.levels) == 2, len(column.levels))[:, None])
    else:
        values = pd.Series(column.codes if isinstance(column, Factor) else column).rank().to_numpy()[None]
    values = values - values.mean(axis=1, keepdims=True)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12)


def _curves(sample: Sample, columns: dict[str, Factor | Floats]) -> dict[str, Floats]:
    """For each number, the part of a cubic in its ranks that the model's columns leave out."""
    found, fitted = {}, np.empty((0, sample.n_rows))
    for name, column in columns.items():
        if isinstance(column, Factor) or len(pd.unique(column[:10_000])) < 3:
            continue
        if not len(fitted):
            fitted = orthonormal(np.vstack([np.ones(sample.n_rows), sample.design.fixed[MEAN].values])).columns
        bends = np.polynomial.legendre.legvander(2 * pd.Series(column).rank(pct=True).to_numpy() - 1, 3).T[1:]
        bends = bends - bends @ fitted.T / sample.n_rows @ fitted
        sizes, axes = np.linalg.eigh(bends @ bends.T)
        if (kept := sizes > 2e-3 * sample.n_rows).any():
            found[name] = (axes[:, kept] / np.sqrt(sizes[kept])).T @ bends
    return found


def _neighbours(
    sample: Sample, columns: dict[str, Factor | Floats]
) -> tuple[tuple[Ints, Ints] | None, tuple[str, str], str]:
    """Rows that follow each other in time within a group; the names of the two; and the term that would join them.

    Time is a serial term's, or else a predictor whose values recur from group to group but not within one.
    """
    for number, series in sample.series.items():
        block = sample.design.blocks[number]
        return (
            _in_turn(sample.grouping(block), series.times[series.codes]),
            (block.names[0][4:-1], sample.grouping(block).name),
            "",
        )
    for grouping in sorted(sample.groupings.values(), key=lambda grouping: -grouping.n_levels):
        for name, column in columns.items() if sample.n_rows >= 3 * grouping.n_levels else ():
            is_named = bool(_NAME_OF_TIME.search(name)) or name in sample.variables.date_columns
            if isinstance(column, Factor) and f"C({name})" not in sample.variables.factors:
                continue
            times = column.codes if isinstance(column, Factor) else column
            if not is_named and len(pd.unique(times[:10_000])) > 2 * sample.n_rows / grouping.n_levels:
                continue
            earlier, later = _in_turn(grouping, times)
            if len(earlier) >= 0.95 * (sample.n_rows - grouping.n_levels):
                return (
                    (earlier, later),
                    (name, grouping.name),
                    f"ar1({written(name)}|{':'.join(map(written, grouping.columns))})",
                )
    return None, ("", ""), ""


def _in_turn(grouping: Grouping, times: Floats | Ints) -> tuple[Ints, Ints]:
    order = np.lexsort((times, grouping.codes))
    follows = (np.diff(grouping.codes[order]) == 0) & (np.diff(times[order]) != 0)
    return order[:-1][follows], order[1:][follows]
