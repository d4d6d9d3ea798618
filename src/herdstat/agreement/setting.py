"""The ICC as an estimand, at stated values of the model's covariates, and its intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from herdstat.agreement.moments import Rater, Source, Truth, pair_moments
from herdstat.agreement.pairing import Pairing, differs
from herdstat.data import Factor
from herdstat.data.spelling import as_text
from herdstat.engine.problem import lower_triangle
from herdstat.errors import FitError, HerdstatError, did_you_mean
from herdstat.families.family import Family
from herdstat.families.table import DISPERSION
from herdstat.formula.variables import Variables
from herdstat.model.design import build_design
from herdstat.model.estimates import THRESHOLD, Blocks
from herdstat.model.estimation import Estimation
from herdstat.model.inference import Quantities, in_parameters
from herdstat.model.sample import Sample
from herdstat.model.simulation import Bootstrap
from herdstat.runtime.arrays import Floats

_AS_GOOD_AS_NONE = 1e-4  # of agreement, or of disagreement


@dataclass(frozen=True)
class Setting:
    """Linear maps from the estimates to each rater's predictors and to each source's spread."""

    family: Family
    blocks: Blocks
    values: dict[str, float | str]
    """The covariates, as stated to the user."""
    trials: float
    pairing: Pairing
    centres: Floats
    """(raters, predictors, size + 1), where the last is the offset."""
    has_dispersion_formula: bool
    sources: tuple[Source, ...]
    """Without their spreads."""
    spreads: Floats
    """(sources, 3, size)"""
    pools_raters: bool = False
    """Whether, as in Carrasco (2010), fixed raters are taken as one more normal effect."""

    def _raters(self, centres: list[list[float]], vector: Floats) -> list[Rater]:
        cut = -1 if self.has_dispersion_formula else None
        return [
            Rater(own[:cut], self.blocks.shape(self.family, vector, own[-1] if cut else None, self.trials))
            for own in centres
        ]

    def _pooled(self, centres: Floats) -> tuple[list[list[float]], list[float]]:
        """One rater at the mean of all, and their sample variance."""
        variances = centres.var(axis=0, ddof=1).tolist()
        return [centres.mean(axis=0).tolist()], [variances[0], 0.0, variances[1] if self.family.zero_name else 0.0]

    def truth(self, vector: Floats) -> Truth:
        sources = [
            replace(source, spread=spread)
            for source, spread in zip(self.sources, (self.spreads @ vector).tolist(), strict=True)
        ]
        centres, column = self.centres @ np.append(vector, 1.0), self.pairing.rater_column
        if self.pools_raters and column:
            centre, spread = self._pooled(centres)
            return Truth(
                self.family, self._raters(centre, vector), (*sources, Source((column,), frozenset([column]), spread))
            )
        return Truth(self.family, self._raters(centres.tolist(), vector), tuple(sources), column)

    def icc(self, vector: Floats) -> float:
        return self.truth(vector).moments(self.pairing.differ).correlation

    @cached_property
    def _inputs(self) -> tuple[Floats, Floats, list[int]]:
        """The few numbers that the ICC depends on, as a map and an offset, and the entries that it reads besides."""
        apart = np.array([not source.factors.isdisjoint(self.pairing.differ) for source in self.sources])
        centres, size = self.centres.reshape(-1, self.blocks.size + 1), self.blocks.size
        mapping = np.concatenate([self.spreads[~apart].sum(axis=0), self.spreads[apart].sum(axis=0), centres[:, :-1]])
        others = [
            *range(*self.blocks.parts.get(THRESHOLD, slice(0)).indices(size)),
            *range(size - len(self.blocks.shapes), size),
        ]
        return mapping, np.append(np.zeros(6), centres[:, -1]), others

    def _of_inputs(self, inputs: list[float], vector: Floats) -> float:
        width, apart = self.centres.shape[1], inputs[3:6]
        centres = [inputs[first : first + width] for first in range(6, len(inputs), width)]
        if self.pools_raters and len(centres) > 1:
            centres, spread = self._pooled(np.array(centres))
            apart = np.add(apart, spread).tolist()
        return pair_moments(self.family, self._raters(centres, vector), inputs[:3], apart).correlation

    def __call__(self, vector: Floats) -> Quantities:
        """By finite differences in those few numbers, each in the direction that keeps a covariance matrix positive."""
        mapping, offset, others = self._inputs
        inputs, slopes = (mapping @ vector + offset).tolist(), np.zeros(len(offset))
        value = self._of_inputs(inputs, vector)
        unit = (
            math.sqrt(self._raters([inputs[6:][: self.centres.shape[1]]], vector)[0].shape.dispersion)
            if self.family.linear
            else 1.0
        )
        for index in np.flatnonzero(mapping.any(axis=1)).tolist():
            held = inputs[index]
            step = 1e-6 * (
                unit if index >= 6 else math.copysign(abs(held) + 0.1 * unit**2, -held if index % 3 == 1 else 1.0)
            )
            inputs[index] += step
            slopes[index], inputs[index] = (self._of_inputs(inputs, vector) - value) / step, held
        gradient = slopes @ mapping
        for place in others:
            nudged = vector.copy()
            nudged[place] += 1e-7
            gradient[place] += (self._of_inputs(inputs, nudged) - value) / 1e-7
        return Quantities(np.array([value]), gradient[None])


def setting_of(
    sample: Sample, blocks: Blocks, pairing: Pairing, at: Mapping[str, object] | None, pools_raters: bool = False
) -> Setting:
    """Numbers are at their mean and factors in their observed mix, unless `at` says otherwise."""
    variables, values = _placed(sample, pairing, at or {})
    column, weights = pairing.rater_column, sample.outcome.weights
    placed = (
        [variables.with_values({column: level}) for level in variables.coding.levels[pairing.rater]]
        if pairing.rater and column
        else [variables]
    )
    designs = [build_design(sample.specification, each) for each in placed]
    centres = np.zeros((len(designs), len(designs[0].fixed), blocks.size + 1))
    for design, own in zip(designs, centres, strict=True):
        for (predictor, matrix), row in zip(design.fixed.items(), own, strict=True):
            row[blocks.of(predictor)] = np.average(matrix.values, axis=1, weights=weights) if len(matrix.names) else 0.0
            row[-1] = np.average(design.offsets[predictor], weights=weights) if predictor in design.offsets else 0.0
    sources = []
    spreads = np.zeros((len(blocks.terms), 3, blocks.size))
    names = [*sample.variables.groups, *pairing.differ]
    for term, block in enumerate(designs[0].blocks):
        grouping, z = sample.grouping(block), np.average(block.values, axis=1, weights=weights)
        factors = frozenset(name for name in names if differs(grouping, [name], sample.variables))
        sources.append(Source(grouping.columns, factors, (0.0, 0.0, 0.0), tuple(dict.fromkeys(block.predictors))))
        for place, (a, b) in enumerate(lower_triangle(len(z)), blocks.covariances[term].start):
            first, other = block.predictors[a], block.predictors[b]
            spreads[term, first + other, place] = (1 + (a != b and first == other)) * z[a] * z[b]
    trials = 1.0 if sample.outcome.trials is None else float(values[sample.specification.trials or "trials"])
    return Setting(
        sample.family,
        blocks,
        values,
        trials,
        pairing,
        centres,
        DISPERSION in designs[0].fixed,
        tuple(sources),
        spreads,
        pools_raters,
    )


def _placed(sample: Sample, pairing: Pairing, at: Mapping[str, object]) -> tuple[Variables, dict[str, float | str]]:
    specification, variables, weights = sample.specification, sample.variables, sample.outcome.weights
    read = [
        name for formula in specification.formulas for name in formula.predictor_columns if name != pairing.rater_column
    ]
    read += [specification.multiplier] if isinstance(specification.multiplier, str) else []
    columns = {name: variables.column(name) for name in read}
    numbers = {
        name: float(np.average(column, weights=weights))
        for name, column in columns.items()
        if not isinstance(column, Factor)
    }
    values: dict[str, float | str] = {name: numbers.get(name, "the observed mix") for name in columns}
    if sample.outcome.trials is not None:
        values[specification.trials or "trials"] = max(
            1.0, float(np.average(sample.outcome.trials, weights=weights).round())
        )
    for name, value in at.items():
        if name not in values:
            known = f"It has: {', '.join(values)}." if values else "It has none."
            raise HerdstatError(
                f"at names '{name}', which is not a covariate of the model.{did_you_mean(name, values)} {known}"
            )
        is_text = isinstance(values[name], str) or name in variables.date_columns
        values[name] = as_text(value) if is_text else _number(name, value)
    variables = variables.with_values(numbers | {name: at[name] for name in at if name in columns})
    dates = {
        name: str(variables.as_given(name, round(numbers[name])))[:10]
        for name in variables.date_columns
        if name in numbers and name not in at
    }
    return variables, values | dates


def _number(name: str, value: object) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise HerdstatError(f"at must give a number for '{name}', not {value!r}.")
    return number


@dataclass(frozen=True)
class Interval:
    lower: float
    upper: float
    ends: tuple[Floats, Floats]
    """(some, estimates) for each limit: the estimates that give an ICC there."""


def profile_interval(estimation: Estimation, setting: Setting, level: float) -> Interval:
    composed, drop = in_parameters(estimation, setting), ndtri((1 + level) / 2) ** 2 / 2

    def target(parameters: Floats) -> tuple[float, Floats]:
        """−log(1 − ICC), on which good agreement is not crowded against the end of the range."""
        (value,), (gradient,) = composed(parameters)
        return -math.log(1 + 1e-9 - value), gradient / (1 + 1e-9 - value)

    sides = ((-1.0, _AS_GOOD_AS_NONE), (1.0, -math.log(_AS_GOOD_AS_NONE)))
    low, high = (estimation.profile.limit(target, sign, drop, end) for sign, end in sides)
    if math.isnan(low.value) or math.isnan(high.value):
        raise FitError(
            "The profile likelihood of the ICC could not be followed to its limits. Try interval='bootstrap'."
        )
    estimate = setting.icc(estimation.estimates.vector)
    # A search that runs off without the likelihood falling has gone as far as the ICC can.
    lower, upper = (
        -math.expm1(-(target(end.parameters)[0] if math.isinf(end.value) else end.value)) for end in (low, high)
    )
    ends = estimation.vector_at(low.parameters)[0][None], estimation.vector_at(high.parameters)[0][None]
    lower, upper = lower if lower > _AS_GOOD_AS_NONE else 0.0, upper if upper < 1 - _AS_GOOD_AS_NONE else 1.0
    return Interval(min(estimate, lower), max(estimate, upper), ends)


def bootstrap_interval(draws: Bootstrap, setting: Setting, level: float) -> Interval:
    """The paper's percentile interval."""
    values = np.array([setting.icc(vector) for vector in draws.vectors])
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist()
    low, high = (draws.vectors[np.argsort(np.abs(values - limit))[:9]] for limit in (lower, upper))
    return Interval(lower, upper, (low, high))


def width_shares(estimate: Floats, setting: Setting, interval: Interval) -> Floats:
    """By term, how much of the interval's width would go if that term's variance stayed at its estimate."""
    shares = np.zeros(len(setting.blocks.terms))
    for term, cells in enumerate(setting.blocks.covariances):
        for sign, vectors in zip((-1, 1), interval.ends, strict=True):
            held = vectors.copy()
            held[:, cells] = estimate[cells]
            shares[term] += sign * np.mean(
                [setting.icc(a) - setting.icc(b) for a, b in zip(vectors, held, strict=True)]
            )
    return shares / max(interval.upper - interval.lower, 1e-9)
