"""The mean and tail probabilities of rows, averaged over new groups, and their delta-method errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from herdstat.families.distributions import expit
from herdstat.families.normal import normal_rule
from herdstat.model.core import Core
from herdstat.model.rows import Rows
from herdstat.runtime.arrays import Floats

_STEP = 1e-5


@dataclass(frozen=True)
class Quantity:
    given_predictor: Callable[[Floats, float], Floats]
    """From the mean part's predictor and the dispersion, its value in a row that the zero part lets through."""
    if_zero: float = 0.0
    """Its value in a row that the zero part makes zero."""
    is_exponential: bool = False
    """Whether it is proportional to e^predictor, and so averages in closed form."""
    sharpness: float = 1.0
    """How quickly it can change with the predictor, which sets the number of points to average over."""


@dataclass(frozen=True)
class Linearised:
    """A quantity by row, and its derivatives there."""

    value: Floats
    by_centre: Floats
    by_variance: Floats
    """Both (parts, rows)."""
    by_dispersion: Floats


def mean_of(core: Core, rows: Rows) -> Quantity:
    distribution = core.family.distribution
    return Quantity(
        lambda predictor, dispersion: rows.multiplier * distribution.mean(predictor, dispersion, rows.trials),
        is_exponential=core.family.is_count and core.family.zeros != "hurdle",
    )


def zero_of(core: Core, rows: Rows) -> Quantity:
    distribution = core.family.distribution
    return Quantity(lambda predictor, dispersion: distribution.zero(predictor, dispersion, rows.trials), 1.0)


def above(core: Core, rows: Rows, threshold: float) -> Quantity:
    family = core.family
    if family.name == "gaussian":
        count, sharpness = threshold + 0 * rows.multiplier, core.estimates.dispersion**-0.5
    else:
        count = np.floor(threshold / rows.multiplier + 1e-9)
        sharpness = float(np.sqrt(1 + np.max(count)))
    return Quantity(
        lambda predictor, dispersion: family.distribution.above(count, predictor, dispersion, rows.trials),
        sharpness=sharpness,
    )


def normal_average(
    function: Callable[[Floats], Floats], centre: Floats, variance: Floats, sharpness: float = 1
) -> Floats:
    """E f(centre + √variance·z), by a trapezoid rule fine enough for the steepest row."""
    spread = np.sqrt(variance)
    if not (widest := float(spread.max(initial=0.0))):
        return function(centre)
    if widest * sharpness < 1.0:
        nodes, weights = normal_rule(15)
    else:
        # A mean is heaviest `widest` out, so the rule reaches beyond that.
        reach = 6.5 + min(widest, 10.0)
        nodes = np.linspace(-reach, reach, min(401, 1 + int(2 * reach * widest * sharpness / 0.6)))
        weights = np.exp(-0.5 * nodes**2) / np.exp(-0.5 * nodes**2).sum()
    total = np.zeros_like(centre)
    for node, weight in zip(nodes.ravel(), weights, strict=True):
        total += weight * function(centre + node * spread)
    return total


def expected(quantity: Quantity, centre: Floats, variance: Floats, dispersion: float) -> Floats:
    through = _through(quantity, centre[0], variance[0], dispersion)
    if len(centre) == 1:
        return through
    # The two parts' effects are independent, so each is averaged on its own.
    zero = normal_average(expit, centre[1], variance[1])
    return zero * quantity.if_zero + (1 - zero) * through


def _through(quantity: Quantity, centre: Floats, variance: Floats, dispersion: float) -> Floats:
    if quantity.is_exponential:
        return quantity.given_predictor(centre + variance / 2, dispersion)
    return normal_average(lambda x: quantity.given_predictor(x, dispersion), centre, variance, quantity.sharpness)


def linearise(core: Core, quantity: Quantity, centre: Floats, variance: Floats) -> Linearised:
    dispersion = core.estimates.dispersion
    unit = dispersion**0.5 if core.family.name == "gaussian" else 1.0
    through, by_centre, by_variance = _with_slopes(
        lambda centre, variance: _through(quantity, centre, variance, dispersion), centre[0], variance[0], unit
    )
    by_dispersion = np.zeros_like(through)
    if dispersion and not quantity.is_exponential:
        moved = _through(quantity, centre[0], variance[0], dispersion * (1 + _STEP))
        by_dispersion = (moved - through) / (dispersion * _STEP)
    if len(centre) == 1:
        return Linearised(through, by_centre[None], by_variance[None], by_dispersion)
    zero, *slopes = _with_slopes(
        lambda centre, variance: normal_average(expit, centre, variance), centre[1], variance[1]
    )
    gap, share = quantity.if_zero - through, 1 - zero
    return Linearised(
        zero * quantity.if_zero + share * through,
        np.array([share * by_centre, gap * slopes[0]]),
        np.array([share * by_variance, gap * slopes[1]]),
        share * by_dispersion,
    )


def _with_slopes(
    function: Callable[[Floats, Floats], Floats], centre: Floats, variance: Floats, unit: float = 1.0
) -> tuple[Floats, Floats, Floats]:
    """A normal average obeys the heat equation: its slope in the variance is half its curvature in the centre."""
    step = 1e-3 * unit
    low, value, high = (function(centre + shift, variance) for shift in (-step, 0.0, step))
    return value, (high - low) / (2 * step), (high + low - 2 * value) / (2 * step * step)


def gradients(core: Core, rows: Rows, slopes: Linearised) -> tuple[Floats, Floats]:
    """(parameters, rows): derivatives in the estimates; and (rows,): the variance that known groups' effects add."""
    estimates = core.estimates
    gradient = np.zeros((len(estimates.vector), len(rows)))
    for part, design in enumerate(rows.parts):
        np.multiply(design.fixed.values, slopes.by_centre[part], out=gradient[estimates.coefficient_slice(part)])
    gradient[-1] = slopes.by_dispersion
    reaching = []
    for term, (block, loading) in enumerate(zip(rows.blocks, rows.loadings(estimates), strict=True)):
        part, levels = estimates.terms[term].part, rows.levels[term]
        by_root = block.values[:, None] * (loading * (2 * slopes.by_variance[part] * (levels < 0)))
        gradient[estimates.root_slices[term]] = by_root.reshape(-1, len(rows))
        if (levels >= 0).any():
            by_effect = loading * (slopes.by_centre[part] * (levels >= 0))
            reaching += list(zip(core.effects.places[term][levels].T, by_effect, strict=True))
    variance = np.zeros(len(rows))
    for index, (places, slope) in enumerate(reaching):
        for row, moves in zip(gradient, core.effects.sensitivity.T, strict=False):
            row += moves[places] * slope
        variance += slope**2 * core.effects.variances[places]
        for other_places, other_slope in reaching[:index]:
            variance += 2 * slope * other_slope * core.effects.covariance(places, other_places)
    return gradient, variance
