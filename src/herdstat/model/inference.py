"""Intervals and p-values for any smooth function of the estimates, by t, Wald, profile likelihood or the bootstrap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit, fdtrc, ndtri, stdtrit

from herdstat.errors import require_proportion
from herdstat.families.family import Values
from herdstat.model.estimation import Estimation
from herdstat.model.fitted import EDGE_DROP, Model
from herdstat.runtime.arrays import Floats
from herdstat.runtime.seeds import generator

_LARGE_DF, _GRID = 1e7, 1000
_RETURNED = 3.0  # how far, on the log scale, an infinite quantity must come back at an edge
_DIRECTIONS, _SLICES = 20_000, 100


class Quantities(NamedTuple):
    """On a scale on which their errors are about normal, and zero is no effect."""

    values: Floats
    jacobian: Floats
    """(quantities, size), in the estimates."""


Estimand = Callable[[Floats], Quantities]
"""From the vector of estimates."""


@dataclass(frozen=True)
class Inferred:
    """NaN where the data cannot say. An infinite estimate has no standard error, and one finite limit."""

    estimate: Floats
    se: Floats
    df: Floats
    lower: Floats
    upper: Floats
    p: Floats


@dataclass(frozen=True)
class Link:
    """The scale that respects a range: plain, or log, or logit."""

    low: Values
    high: Values

    def of(self, values: Floats, jacobian: Floats) -> tuple[Quantities, Floats]:
        """With the slope of the scale."""
        if np.all(self.low == -math.inf):
            return Quantities(values, jacobian), np.ones(len(values))
        above, below = np.maximum(values - self.low, 1e-300), np.maximum(self.high - values, 1e-15)
        slope = 1 / above + 1 / below
        linked = np.log(above) if np.all(self.high == math.inf) else np.log(above) - np.log(below)
        return Quantities(linked, jacobian * slope[:, None]), slope

    def back(self, linked: Floats) -> Floats:
        if np.all(self.low == -math.inf):
            return linked
        if np.all(self.high == math.inf):
            return self.low + np.exp(np.where(linked > 700, np.inf, linked))
        return self.low + (self.high - self.low) * expit(linked)


def critical_values(df: Floats, level: float) -> Floats:
    """Student's t."""
    require_proportion("level", level)
    if len(df) > 200:  # the quantile is slow, and smooth in 1/df
        at = np.sqrt(np.fmin(1 / df, 1.0)) * (_GRID - 1)
        places = at.astype(np.intp)
        logs, slopes = _log_critical_values(level)
        return np.exp(logs.take(places) + (at - places) * slopes.take(places))
    return np.where(df < _LARGE_DF, stdtrit(np.fmin(df, _LARGE_DF), (1 + level) / 2), ndtri((1 + level) / 2))


@lru_cache(maxsize=8)
def _log_critical_values(level: float) -> tuple[Floats, Floats]:
    """At even steps of 1/√df, and the rise to the next."""
    df = np.minimum((np.arange(_GRID + 1) / (_GRID - 1) + 1e-9) ** -2.0, _LARGE_DF)
    logs = np.log(stdtrit(df, (1 + level) / 2))
    return logs, np.diff(logs)


def f_tail(statistic: Values, df: float, residual_df: Values) -> Floats:
    finite = np.minimum(residual_df, _LARGE_DF)
    return np.where(finite < _LARGE_DF, fdtrc(df, finite, statistic), chdtrc(df, df * statistic))


def infer(
    model: Model,
    estimand: Estimand,
    level: float = 0.95,
    *,
    together: bool = False,
    tested: bool = True,
    found: Quantities | None = None,
    known_variance: Values = 0.0,
) -> Inferred:
    """By t, which for a model with Wald's intervals is the normal.

    `together` makes the intervals and p-values simultaneous, and only what is `tested` gets a p-value. `found` is the
    estimand at the estimates, if it is at hand, and `known_variance` is what the errors of known groups' effects add.
    """
    estimates = model.estimates
    values, jacobian = found or estimand(estimates.vector)
    own = estimates.variances(jacobian)
    se = np.sqrt(own + known_variance)
    estimate, df, is_usable = values.copy(), estimates.degrees_of_freedom(jacobian), np.isfinite(values)
    if np.ndim(known_variance):
        df *= np.square(1 + known_variance / np.maximum(own, 1e-100))
    is_loose = estimates.moves_along(estimates.flat, jacobian, se)
    if len(estimates.aliases) or len(estimates.flat):
        is_aliased = estimates.moves_along(estimates.aliases, jacobian)
        is_loose &= ~is_aliased
        is_usable &= ~(is_aliased | is_loose)
    if not is_usable.all():
        estimate[~is_usable] = se[~is_usable] = df[~is_usable] = np.nan
    critical, p = critical_values(df, level), np.full(len(values), np.nan)
    if tested or together:
        scores = np.abs(estimate) / np.maximum(se, 1e-300)
        p = f_tail(np.minimum(scores, 1e100) ** 2, 1, df) if tested else p
    if together and (chosen := is_usable & (se > 0)).sum() > 1:
        shape = jacobian[chosen] @ estimates.covariance @ jacobian[chosen].T / np.outer(se[chosen], se[chosen])
        critical[chosen], p[chosen] = _simultaneous(shape, df[chosen], scores[chosen], p[chosen], level)
    critical *= se
    lower, upper = estimate - critical, estimate + critical
    # Without an error, it is so far out that its gradient has underflowed.
    if (
        len(estimates.flat)
        and (is_loose := is_loose | (se == 0)).any()
        and len(edges := model.particulars.edges.vectors)
    ):
        at_edges = np.array([estimand(edge).values for edge in edges])
        rises, falls = at_edges.max(axis=0) > values + _RETURNED, at_edges.min(axis=0) < values - _RETURNED
        # Far out, the likelihood's fall is proportional to the rate.
        further = math.log(-math.log((1 - level) / (len(values) if together else 1)) / EDGE_DROP)
        for own_side, end, limit, limits in (
            (is_loose & rises & ~falls, -np.inf, at_edges.max(axis=0) + further, (lower, upper)),
            (is_loose & falls & ~rises, np.inf, at_edges.min(axis=0) - further, (upper, lower)),
        ):
            estimate[own_side], limits[0][own_side], limits[1][own_side] = end, end, limit[own_side]
    return Inferred(estimate, se, df, lower, upper, p)


@lru_cache(maxsize=8)
def _directions(rank: int) -> Floats:
    draws = generator(0, rank).standard_normal((_DIRECTIONS, rank))
    return (draws / np.linalg.norm(draws, axis=1, keepdims=True)).astype(np.float32)


def _simultaneous(
    correlation: Floats, df: Floats, scores: Floats, alone: Floats, level: float
) -> tuple[Floats, Floats]:
    """Critical values and p-values of the largest |t|, each on its own degrees of freedom.

    A multivariate t is a radius, whose square is F, times a direction. Only the directions need be sampled.
    """
    variances, axes = np.linalg.eigh(correlation)
    kept = variances > 1e-8 * variances[-1]
    rank, loadings = int(kept.sum()), (axes[:, kept] * np.sqrt(variances[kept])).T.astype(np.float32)
    blocks = np.array_split(_directions(rank), 1 + len(df) // 100)
    largest = np.sort(np.concatenate([np.abs(loadings.T @ block.T).max(axis=0) for block in blocks]))
    squares = np.square(largest.reshape(_SLICES, -1).mean(axis=1, dtype=float))

    def beyond(limits: Floats, df: Floats) -> Floats:
        return f_tail(limits[:, None] ** 2 / (rank * squares), rank, df[:, None]).mean(axis=1)

    distinct, which = np.unique(np.round(1 / df, 3), return_inverse=True)
    distinct = 1 / (distinct + 1e-300)
    ends = [critical_values(distinct, 1 - (1 - level) / count) for count in (1, len(df))]
    misses = [np.log(beyond(end, distinct) / (1 - level)) for end in ends]
    for _ in range(3):  # by secants, as the logarithm of the tail is nearly straight
        slope = np.minimum((misses[1] - misses[0]) / np.where(ends[1] == ends[0], 1.0, ends[1] - ends[0]), -1e-9)
        ends = [ends[1], ends[1] - np.where(np.abs(misses[1]) < 1e-7, 0.0, misses[1] / slope)]
        misses = [misses[1], np.log(beyond(ends[1], distinct) / (1 - level))]
    widening = ends[1] / critical_values(distinct, level)
    return widening[which] * critical_values(df, level), np.clip(
        beyond(scores, df), alone, np.minimum(len(df) * alone, 1.0)
    )


def likelihood_drop(critical: float, df: float, inflation: float) -> float:
    """The fall in the log-likelihood that makes a profile limit as sure as a t limit (exactly, if balanced)."""
    return critical**2 / 2 if not df < _LARGE_DF else inflation * df / 2 * math.log1p(critical**2 / df)


def in_parameters(estimation: Estimation, estimand: Estimand) -> Callable[[Floats], tuple[Floats, Floats]]:
    """The estimand as a function of the engine's parameters."""

    def composed(parameters: Floats) -> tuple[Floats, Floats]:
        vector, jacobian = estimation.vector_at(parameters)
        values, gradient = estimand(vector)
        return values, gradient @ jacobian

    return composed


def profile_limits(estimation: Estimation, estimand: Estimand, place: int, drop: float) -> tuple[float, float]:
    """Of one of the estimand's quantities."""
    composed = in_parameters(estimation, estimand)

    def target(parameters: Floats) -> tuple[float, Floats]:
        values, jacobian = composed(parameters)
        return values.item(place), jacobian[place]

    return estimation.profile.limit(target, -1.0, drop).value, estimation.profile.limit(target, 1.0, drop).value


def fall_to_zero(estimation: Estimation, estimand: Estimand) -> float:
    """How far the log-likelihood falls where all of the estimand's quantities are zero."""
    profile = estimation.profile
    return max(profile.top.value - profile.held(in_parameters(estimation, estimand)).value, 0.0)


def by_profile(estimation: Estimation, estimand: Estimand, by_t: Inferred) -> Inferred:
    """With limits from the ML fit's profile likelihood, allowing for few groups as `by_t` does."""
    by_ml = estimation.by_ml
    inflations = by_ml.estimates.inflations(estimand(by_ml.estimates.vector).jacobian)
    lower, upper = by_t.lower.copy(), by_t.upper.copy()
    for place in (by_t.se > 0).nonzero()[0].tolist():
        critical = (by_t.upper[place] - by_t.estimate[place]) / by_t.se[place]
        drop = likelihood_drop(critical, by_t.df[place], inflations[place])
        lower[place], upper[place] = profile_limits(by_ml, estimand, place, drop)
    return replace(by_t, lower=lower, upper=upper)


def by_bootstrap(model: Model, estimand: Estimand, by_t: Inferred, vectors: Floats, level: float) -> Inferred:
    """With percentile limits from refitted `vectors`, stretched as far as the t interval is wider than Wald's.

    Refits are drawn from the estimated variances, so they cannot show what few groups leave unknown about those.
    """
    values = np.array([estimand(vector).values for vector in vectors])
    limits = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    stretch = (by_t.upper - by_t.estimate) / np.maximum(by_t.se, 1e-300) / ndtri((1 + level) / 2)
    stretch *= np.sqrt(model.estimates.inflations(estimand(model.estimates.vector).jacobian))
    with np.errstate(invalid="ignore"):
        lower, upper = np.where(
            by_t.se > 0, by_t.estimate + stretch * (limits - by_t.estimate), [by_t.lower, by_t.upper]
        )
    return replace(by_t, lower=lower, upper=upper)
