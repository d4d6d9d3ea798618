"""The ICC as a function of a model's estimates, at stated values of its covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from herdstat.agreement.pairing import Pairing, differs
from herdstat.agreement.truth import Source, Truth
from herdstat.data import Factor
from herdstat.data.spelling import as_text
from herdstat.errors import HerdstatError, did_you_mean
from herdstat.families.catalogue import Family
from herdstat.formula.variables import Variables
from herdstat.model.design import build_parts
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats


@dataclass(frozen=True)
class Setting:
    """Linear maps from `Estimates.vector` to the predictors' centres and to the variance of each source."""

    family: Family
    values: dict[str, float | str]
    """The covariates, as stated to the user."""
    trials: float
    differ: tuple[str, ...]
    centres: Floats
    """(parts, vector), with `offsets` to be added."""
    offsets: Floats
    sources: tuple[Source, ...]
    """The model's random terms and then any fixed rater, without their variances."""
    loadings: Floats
    """(effects, vector). A source's variance is the sum of the squares of its effects' loadings."""
    membership: Floats
    """(sources, effects)"""

    def truth(self, vector: Floats) -> Truth:
        variances = (self.membership @ (self.loadings @ vector) ** 2).tolist()
        sources = tuple(replace(source, variance=value) for source, value in zip(self.sources, variances, strict=True))
        centres = tuple((self.centres @ vector + self.offsets).tolist())
        return Truth(self.family, centres, sources, float(vector[-1]), self.trials)

    def icc(self, vector: Floats) -> float:
        return self.truth(vector).moments(self.differ).correlation


def setting_of(sample: Sample, pairing: Pairing, at: Mapping[str, object] | None) -> Setting:
    """Numbers are at their mean and factors in their observed mix, unless `at` says otherwise."""
    variables, values = _placed(sample, pairing, at or {})
    raters = variables.coding.levels[pairing.rater] if pairing.rater else [""]
    built = [build_parts(sample.specification, _at_level(variables, pairing.rater, level)) for level in raters]
    blocks = [(number, block) for number, part in enumerate(built[0]) for block in part.blocks]
    firsts = np.cumsum([0, *(len(part.fixed.names) for part in built[0]), *(len(b.names) ** 2 for _, b in blocks)])
    size, n_parts = int(firsts[-1]) + 1, len(built[0])

    centres = np.zeros((n_parts, len(raters), size))
    for rater, parts in enumerate(built):
        for number, part in enumerate(parts):
            centres[number, rater, firsts[number] : firsts[number + 1]] = part.fixed.values.mean(axis=1)
    sources, loadings = [], []
    names = [*sample.variables.groups, *pairing.differ]
    for term, (number, block) in enumerate(blocks):
        grouping, width = sample.grouping(block), len(block.names)
        factors = frozenset(name for name in names if differs(grouping, [name], sample.variables))
        sources.append(Source(number, grouping.columns, 0.0, factors))
        loadings.append(np.zeros((width, size)))
        cells = slice(firsts[n_parts + term], firsts[n_parts + term + 1])
        loadings[-1][:, cells] = np.kron(block.values.mean(axis=1), np.eye(width))
    # As in Carrasco (2010), the spread of fixed raters counts as one more variance that is not shared.
    for number in range(n_parts) if pairing.rater_column else ():
        if (spread := centres[number] - centres[number].mean(axis=0)).any():
            sources.append(Source(number, (str(pairing.rater_column),), 0.0, frozenset([str(pairing.rater_column)])))
            loadings.append(spread / np.sqrt(len(raters) - 1))
    return Setting(
        sample.specification.family,
        values,
        1.0 if sample.outcome.trials is None else float(values[sample.specification.trials or "trials"]),
        pairing.differ,
        centres.mean(axis=1),
        np.array([0.0 if part.offset is None else part.offset.mean() for part in built[0]]),
        tuple(sources),
        np.vstack(loadings),
        np.repeat(np.eye(len(sources)), list(map(len, loadings)), axis=1),
    )


def _placed(sample: Sample, pairing: Pairing, at: Mapping[str, object]) -> tuple[Variables, dict[str, float | str]]:
    specification, variables = sample.specification, sample.variables
    numbers = {name: column for name, column in variables.numbers.items() if name not in specification.outcome_columns}
    values: dict[str, float | str] = {name: float(column.mean()) for name, column in numbers.items()}
    if sample.outcome.trials is not None:
        values[specification.trials or "trials"] = max(1.0, float(sample.outcome.trials.mean().round()))
    factors = {
        expression.text: expression.columns[0]
        for formula in specification.formulas
        for expression in formula.predictors
        if expression.text in variables.factors and expression.text != pairing.rater
    }
    values |= dict.fromkeys(factors.values(), "the observed mix")
    for name, value in at.items():
        if name not in values:
            known = f"It has: {', '.join(values)}." if values else "It has none."
            raise HerdstatError(
                f"at names '{name}', which is not a covariate of the model.{did_you_mean(name, values)} {known}"
            )
        values[name] = as_text(value) if name in factors.values() else _number(name, value)
        for text in (text for text, column in factors.items() if column == name):
            variables = _at_level(variables, text, str(values[name]))
    placed = {name: np.full(len(variables.rows), values[name]) for name in numbers if name not in factors.values()}
    return replace(variables, numbers={**variables.numbers, **placed}), values


def _number(name: str, value: object) -> float:
    try:
        number = float(value) if isinstance(value, Real | str) else np.nan
    except ValueError:
        number = np.nan
    if not np.isfinite(number):
        raise HerdstatError(f"at must give a number for '{name}', not {value!r}.")
    return number


def _at_level(variables: Variables, text: str | None, level: str) -> Variables:
    if text is None:
        return variables
    levels = variables.coding.levels[text]
    if level not in levels:
        raise HerdstatError(
            f"{text} has no level '{level}'.{did_you_mean(level, levels)} It has: {', '.join(levels[:12])}."
        )
    factor = Factor(np.full(len(variables.rows), levels.index(level)), levels)
    return replace(variables, factors={**variables.factors, text: factor})
