"""What is worth saying about a fit that only its rows can tell, in plain JSON."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from herdstat.model.core import Core
from herdstat.model.expectation import expected, gradients, linearise, mean_of, zero_of
from herdstat.model.rows import Rows, fitted_rows
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats

_MOST_ROWS_TO_AVERAGE = 2000


def describe(core: Core, sample: Sample) -> dict[str, Any]:
    """`groups`, the zeros observed and expected, and for two-part models each term's effect on the overall mean."""
    description: dict[str, Any] = {"groups": _groups(sample), "zeros": None, "overall": {}}
    if core.family.name != "gaussian" and core.summary.converged:
        rows = fitted_rows(sample)
        description["zeros"] = {"observed": int((sample.outcome.values == 0).sum()), "expected": _zeros(core, rows)}
        if core.family.zeros:
            description["overall"] = _overall_log_ratios(core, sample, rows)
    return description


def _groups(sample: Sample) -> list[dict[str, Any]]:
    groupings = sorted(sample.groupings.values(), key=lambda grouping: -grouping.n_levels)
    groups = {g.name: {"group": g.name, "levels": g.n_levels, "within": [], "crosses": []} for g in groupings}
    for finer, coarser in combinations(groupings, 2):
        relation = groups[finer.name]["within" if finer.is_nested_in(coarser) else "crosses"]
        assert isinstance(relation, list)
        relation.append(coarser.name)
    return list(groups.values())


def _zeros(core: Core, rows: Rows) -> float:
    return float(expected(zero_of(core, rows), *rows.predictors(core), core.estimates.dispersion).sum())


def _overall_log_ratios(core: Core, sample: Sample, rows: Rows) -> dict[str, list[float]]:
    """By term, the log ratio of mean outcomes and its standard error, averaged over these rows and over groups.

    Every row is set to the level and then to the reference, or has the number raised by one. A term that also enters
    an interaction, a basis or a random slope has no single such ratio.
    """
    if len(rows) > _MOST_ROWS_TO_AVERAGE:
        order = np.argsort(rows.fixed_predictors(core.estimates).sum(axis=0))
        rows = rows.take(
            order[((np.arange(_MOST_ROWS_TO_AVERAGE) + 0.5) * len(rows) / _MOST_ROWS_TO_AVERAGE).astype(int)]
        )
    rows = rows.in_new_groups()
    ratios = {}
    for variable, names in _lone_variables(sample).items():
        is_factor = variable in core.coding.levels
        base = _log_mean(core, _changed(rows, dict.fromkeys(names, 0.0), keep=False) if is_factor else rows)
        for name in names:
            changed = _log_mean(core, _changed(rows, {other: float(other == name) for other in names}, not is_factor))
            gradient = changed[1] - base[1]
            error = float(np.sqrt(abs(gradient @ core.estimates.covariance @ gradient)))
            ratios[name] = [changed[0] - base[0], error]
    return ratios


def _lone_variables(sample: Sample) -> dict[str, list[str]]:
    formulas = sample.specification.formulas
    columns = {expression.text: expression.columns for formula in formulas for expression in formula.predictors}
    sloped = {variable.text for formula in formulas for term in formula.random for variable in term.effects.variables}
    names: dict[str, list[str]] = {}
    for part in sample.parts:
        for name, variables in zip(part.fixed.names, part.fixed.variables, strict=True):
            sloped |= set(variables) if len(variables) > 1 else set()
            if len(variables) == 1 and variables[0] in columns and name not in names.setdefault(variables[0], []):
                names[variables[0]].append(name)
    levels = sample.variables.coding.levels
    return {
        variable: found
        for variable, found in names.items()
        if variable not in sloped
        and (len(found) == len(levels[variable]) - 1 if variable in levels else found == [variable])
        and not any(set(columns[variable]) & set(columns[other]) for other in columns if other != variable)
    }


def _changed(rows: Rows, amounts: dict[str, float], keep: bool) -> Rows:
    parts = []
    for part in rows.parts:
        values = part.fixed.values.copy()
        for index, name in enumerate(part.fixed.names):
            if name in amounts:
                values[index] = keep * values[index] + amounts[name]
        parts.append(replace(part, fixed=replace(part.fixed, values=values)))
    return replace(rows, parts=tuple(parts))


def _log_mean(core: Core, rows: Rows) -> tuple[float, Floats]:
    centre, variance = rows.predictors(core)
    with np.errstate(all="ignore"):
        slopes = linearise(core, mean_of(core, rows), centre, variance)
        total = slopes.value.sum() if np.abs(centre[0]).max() < 80 else np.nan
        return float(np.log(total)), gradients(core, rows, slopes)[0].sum(axis=1) / total
