"""What is expected of rows, averaged over the effects of new groups, and its gradient in the estimates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from herdstat.engine.problem import lower_triangle
from herdstat.families.family import Family, Shape, Values
from herdstat.families.normal import averaging_rule
from herdstat.families.table import DISPERSION
from herdstat.model.estimates import THRESHOLD
from herdstat.model.fitted import Model
from herdstat.model.rows import Predictors, Rows
from herdstat.runtime.arrays import Floats

_STEP = 1e-6
_SHARPEST = 40.0


@dataclass(frozen=True)
class Measure:
    """Something about one row's outcome, such as its mean or the chance that it is zero."""

    given: Callable[[Floats, Shape], Floats]
    """From the mean predictor, its value in a row that the zero part lets through."""
    low: Values
    high: Values
    """Its range."""
    if_zero: float = 0.0
    """Its value in a row that the zero part makes zero."""
    is_exponential: bool = False
    """Whether it is proportional to e^predictor."""
    is_linear: bool = False
    sharpness: float = 1.0
    """How many times as quickly as a logistic curve it can turn."""


def mean_of(family: Family, rows: Rows) -> Measure:
    low, high = family.mean_range(Shape(trials=rows.trials))
    return Measure(
        lambda predictor, shape: rows.multiplier * family.mean(predictor, shape),
        low,
        high,
        is_exponential=family.exponential,
        is_linear=family.linear,
    )


def zero_of(family: Family) -> Measure:
    return Measure(family.zero, 0.0, 1.0, if_zero=1.0, sharpness=1.5)


def above(family: Family, rows: Rows, threshold: float, shape: Shape) -> Measure:
    value = (
        np.floor(threshold / rows.multiplier + 1e-9)
        if "multiplier" in family.options or "trials" in family.options
        else threshold
    )
    # The curve is as steep as the outcome's SD is small, on the predictor's scale.
    at = np.array([0.0 if family.link != "log" else np.log(max(float(np.max(value)), 0.5))])
    typical = Shape(
        float(np.min(shape.dispersion)),
        shape.extra,
        float(np.nan_to_num(np.max(shape.trials), nan=1)),
        shape.thresholds,
    )
    slope = (family.mean(at + 0.01, typical) - family.mean(at - 0.01, typical)) / 0.02
    sharpness = float((slope / np.sqrt(family.variance(at, typical) + 1e-12))[0])
    return Measure(
        lambda predictor, shape: family.above(value, predictor, shape),
        0.0,
        1.0,
        sharpness=sharpness if family.linear else max(1.5, sharpness),
    )


class _Average:
    """Nodes for new groups' effects on the mean predictor, and at each the mean chance of passing the zero part."""

    def __init__(self, measure: Measure, predictors: Predictors) -> None:
        centre, *zero = predictors.centres
        variance, *of_zero = predictors.covariances
        sd = np.sqrt(variance)
        self.measure, widest = measure, float(sd.max(initial=0.0))
        if measure.is_exponential or measure.is_linear or not widest:
            # Weighting a normal by e^η only moves it, and with it the zero predictor.
            self.weights, self.nodes = np.ones(1), [centre + variance / 2 if measure.is_exponential else centre]
            moved, left = (
                ([zero[0] + (of_zero[0] if measure.is_exponential else 0.0)], of_zero[1]) if zero else ([], sd)
            )
        else:
            slope = of_zero[0] / np.maximum(sd, 1e-100) if zero else 0 * sd
            spread = max(widest * measure.sharpness, float(np.abs(slope).max()))
            nodes, self.weights = averaging_rule(
                min(spread, 10 * _SHARPEST), widest if np.all(measure.high == np.inf) else 0.0
            )
            self.nodes = [centre + node * sd for node in nodes.tolist()]
            moved = [zero[0] + node * slope for node in (nodes.tolist() if slope.any() else [0.0])] if zero else []
            left = np.maximum(of_zero[1] - slope**2, 0.0) if zero else sd
        self.passing = [_passing(each, np.sqrt(left)) for each in moved] or [np.array([[1.0], [0.0], [0.0]])]

    def __call__(self, shape: Shape, shift: float = 0.0) -> Floats:
        """(3, rows): the average less its value for a zero, and its first two derivatives in the zero predictor."""
        total: Values = 0.0
        for place, (node, weight) in enumerate(zip(self.nodes, self.weights.tolist(), strict=True)):
            value = self.measure.given(node + shift, shape) - self.measure.if_zero
            total = total + self.passing[place % len(self.passing)] * (weight * value)
        return np.asarray(total)


def _passing(centre: Floats, sd: Floats) -> Floats:
    nodes, weights = averaging_rule(float(sd.max(initial=0.0)))
    passing = expit(-(centre + nodes[:, None] * sd))
    spread = passing * (1 - passing)
    return np.array([weights @ passing, -weights @ spread, weights @ (spread * (1 - 2 * passing))])


def expected(measure: Measure, predictors: Predictors) -> Floats:
    return measure.if_zero + _Average(measure, predictors)(predictors.shape)[0]


class Linearised(NamedTuple):
    values: Floats
    gradient: Floats
    """(size, rows), in the estimates."""
    variance: Floats
    """What the errors of known groups' effects add."""


def linearise(model: Model, rows: Rows, measure: Measure, vector: Floats) -> Linearised:
    """A normal average obeys the heat equation: its slope in a variance is half its curvature in the centre."""
    blocks, predictors = model.estimates.blocks, rows.predictors(model, vector)
    average, shape = _Average(measure, predictors), predictors.shape
    here = average(shape)
    if measure.is_exponential or measure.is_linear:
        slopes, bend = (here, here[0]) if measure.is_exponential else (1 + 0 * here, 0 * here[0])
    else:
        step = 1e-3 / measure.sharpness
        up, down = average(shape, step), average(shape, -step)
        slopes, bend = (up - down) / (2 * step), (up[0] + down[0] - 2 * here[0]) / step**2
    by_centre, by_covariance = [slopes[0], here[1]], [bend / 2, slopes[1], here[2] / 2]
    gradient = np.zeros((blocks.size, len(rows)))
    for predictor, matrix in rows.design.fixed.items():
        if predictor != DISPERSION:
            np.multiply(matrix.values, by_centre[predictor], out=gradient[blocks.of(predictor)])
        elif model.family.dispersion and not measure.is_linear:
            moved = average(replace(shape, dispersion=shape.dispersion * (1 + _STEP)))[0]
            gradient[blocks.of(predictor)] = matrix.values * (
                (moved - here[0]) / (_STEP * model.family.dispersion.power)
            )
    others = [
        *range(*blocks.parts.get(THRESHOLD, slice(0)).indices(blocks.size)),
        *range(blocks.size - len(blocks.shapes), blocks.size),
    ]
    for place in others if not measure.is_linear else ():
        nudged = vector + _STEP * (np.arange(blocks.size) == place)
        moved_shape = blocks.shape(model.family, nudged, trials=shape.trials)
        moved_shape = (
            replace(moved_shape, dispersion=shape.dispersion) if DISPERSION in rows.design.fixed else moved_shape
        )
        gradient[place] = (
            (average(moved_shape)[0] - here[0]) / _STEP if vector[place] or place < blocks.n_coefficients else 0.0
        )

    reaching: list[Any] = []
    for term, block in enumerate(rows.design.blocks):
        weights, unknown = rows.shares(model, vector, term)
        for place, (a, b) in enumerate(
            lower_triangle(len(block.names)) if np.any(unknown) else (), blocks.covariances[term].start
        ):
            first, other = block.predictors[a], block.predictors[b]
            gradient[place] = (
                (1 + (a != b and first == other))
                * by_covariance[first + other]
                * unknown
                * block.values[a]
                * block.values[b]
            )
        if not weights.any():
            continue
        effects = model.particulars.effects
        by_mode = effects.transforms[term].T @ (block.values * [by_centre[predictor] for predictor in block.predictors])
        for levels, weight in zip(rows.placements[term].levels, weights, strict=True):
            reaching += zip(effects.places[term][levels].T, by_mode * weight, strict=True)
        if rows.placements[term].gaps is not None:
            nudged = vector + _STEP * (np.arange(blocks.size) == blocks.correlations[term])
            gradient[blocks.correlations[term]] = (
                expected(measure, rows.predictors(model, nudged)) - measure.if_zero - here[0]
            ) / _STEP
    variance = np.zeros(len(rows))
    for index, (places, slope) in enumerate(reaching):
        gradient[: blocks.n_coefficients] += effects.sensitivity.T.take(places, axis=1) * slope
        variance += slope**2 * effects.variances[places]
        for other_places, other_slope in reaching[:index]:
            variance += 2 * slope * other_slope * effects.covariance(places, other_places)
    return Linearised(measure.if_zero + here[0], gradient, variance)
