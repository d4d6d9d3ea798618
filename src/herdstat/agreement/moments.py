"""The covariance and variance of two measurements on the observed scale, under a model with known parameters.

A measurement is B·C: B is 1 unless the zero part makes it 0, and C comes from the family's distribution.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.families.family import Family, Shape
from herdstat.families.normal import averaging_rule
from herdstat.families.table import MEAN, ZERO
from herdstat.model.estimates import root_of
from herdstat.runtime.arrays import Floats

_LARGEST_VARIANCE = 150.0  # beyond it e^(2·variance) overflows, and the ICC has long stopped changing

Spread = Sequence[float]
"""The variance that some effects add to the mean predictor, their covariance with the zero predictor, and its variance.
"""


class Rater(NamedTuple):
    """A level of a fixed factor in which measurements differ. Without such a factor there is one."""

    centres: Sequence[float]
    """The mean predictor, and the zero predictor if there is one."""
    shape: Shape


class Moments(NamedTuple):
    covariance: float
    variance: float
    within: float
    """The part of `variance` that the family's distribution leaves, given all effects."""
    zeros: float
    """The part that comes from the zero part's coin toss."""
    bias: float
    """The part that comes from steady differences between fixed raters."""

    @property
    def correlation(self) -> float:
        return min(1.0, max(0.0, self.covariance / self.variance)) if self.variance > 0 else 0.0


def pair_moments(
    family: Family, raters: Sequence[Rater], shared: Spread, apart: Spread, same_rater: bool = False
) -> Moments:
    """With several raters their correlation is Lin's concordance, in Barnhart's form for more than two."""
    if family.linear or (family.exponential and not family.zero_name and family.variance_powers(raters[0].shape)):
        means, products, variances, within, zeros = _closed_form(family, raters, shared[0], apart[0])
    else:
        means, products, variances, within, zeros = _numerical(family, raters, shared, apart)
    size, pairs = len(raters), [(j, k) for j in range(len(raters)) for k in range(j)]
    bias = sum((means[j] - means[k]) ** 2 for j, k in pairs) / max(1, 2 * len(pairs))
    if pairs and not same_rater:
        covariance = sum(products[j][k] for j, k in pairs) / len(pairs)
    else:
        covariance = sum(products[j][j] for j in range(size)) / size + bias
    return Moments(covariance, sum(variances) / size + bias, sum(within) / size, sum(zeros) / size, bias)


def _closed_form(family: Family, raters: Sequence[Rater], shared: float, apart: float) -> tuple[list, ...]:
    """By rater: the mean, the covariance with each other, the variance, and its two parts."""
    size, total = len(raters), shared + apart
    if family.linear:
        within = [float(rater.shape.dispersion) for rater in raters]
        return (
            [rater.centres[0] for rater in raters],
            [[shared] * size] * size,
            [total + each for each in within],
            within,
            [0.0] * size,
        )
    shrink = _LARGEST_VARIANCE / max(total, _LARGEST_VARIANCE)
    total, shared = total * shrink, shared * shrink
    means = [float(family.mean(np.float64(min(rater.centres[0], 25.0) + total / 2), rater.shape)) for rater in raters]  # type: ignore[arg-type]
    within = [
        sum(
            float(factor) * mean**power * math.exp(power * (power - 1) * total / 2)
            for factor, power in family.variance_powers(rater.shape)
        )
        for mean, rater in zip(means, raters, strict=True)
    ]
    variances = [mean * mean * math.expm1(total) + own for mean, own in zip(means, within, strict=True)]
    return means, [[a * b * math.expm1(shared) for a in means] for b in means], variances, within, [0.0] * size


def _nodes(spread: Spread, grows: bool) -> tuple[Floats, Floats, Floats, Floats]:
    """Moves of the mean predictor (n,) and of the zero predictor (n, m), and the weights of the two directions."""
    sd = math.sqrt(min(max(spread[0], 0.0), _LARGEST_VARIANCE if grows else math.inf))
    slope = math.copysign(min(abs(spread[1]) / sd, math.sqrt(max(spread[2], 0.0))), spread[1]) if sd else 0.0
    rest = math.sqrt(max(spread[2] - slope**2, 0.0))
    # A squared mean is heaviest two SDs out for each unit of SD.
    first, first_weights = averaging_rule(max(sd, abs(slope)), 2 * sd * grows)
    other, other_weights = averaging_rule(rest)
    return sd * first, np.add.outer(slope * first, rest * other), first_weights, other_weights


def _numerical(family: Family, raters: Sequence[Rater], shared: Spread, apart: Spread) -> tuple[list, ...]:
    """The same by quadrature, over the shared effects and within them over the others."""
    grows = family.mean_range(raters[0].shape)[1] == math.inf
    moves, zero_moves, *outer = _nodes(shared, grows)
    own_moves, own_zero_moves, inner, last = _nodes(apart, grows)
    weights, given, found = np.outer(*outer), [], []
    for (centre, *zero), shape in raters:
        predictors = np.add.outer(centre + moves, own_moves)[:, None]
        mean, passing, twice = family.mean(predictors, shape), 1.0, 1.0
        if zero:
            chances = expit(-np.add.outer(zero[0] + zero_moves, own_zero_moves))
            passing, twice = chances @ last, chances**2 @ last
        given.append((passing * mean) @ inner)
        parts = (
            passing * mean,
            passing * mean**2,
            passing * family.variance(predictors, shape),
            (passing - twice) * mean**2,
        )
        found.append([float((weights * (part @ inner)).sum()) for part in parts])
    means, squares, within, zeros = map(list, zip(*found, strict=True))
    products = [
        [float((weights * (a - m) * (b - n)).sum()) for a, m in zip(given, means, strict=True)]
        for b, n in zip(given, means, strict=True)
    ]
    return (
        means,
        products,
        [square + own - mean**2 for square, own, mean in zip(squares, within, means, strict=True)],
        within,
        zeros,
    )


@dataclass(frozen=True)
class Source:
    """One random term."""

    columns: tuple[str, ...]
    factors: frozenset[str]
    """Its columns, and the factors in which it is nested."""
    spread: Spread
    predictors: tuple[int, ...] = (MEAN,)

    @property
    def name(self) -> str:
        return ":".join(self.columns) + ("" if MEAN in self.predictors else " (zero part)")

    @property
    def root(self) -> Floats:
        own = list(self.predictors)
        return root_of(np.array([self.spread[:2], self.spread[1:]])[np.ix_(own, own)])


@dataclass(frozen=True)
class Truth:
    """A model with known parameters: what a pilot found, or what a user states."""

    family: Family
    raters: Sequence[Rater]
    sources: tuple[Source, ...]
    rater_column: str | None = None

    @property
    def factors(self) -> list[str]:
        """Those in which two measurements can differ."""
        columns = [column for source in self.sources for column in source.columns]
        return list(dict.fromkeys(columns + ([self.rater_column] if self.rater_column else [])))

    def spreads(self, differ: Collection[str]) -> list[Spread]:
        """Of the effects that two measurements share, and of the others."""
        pools = np.zeros((2, 3))
        for source in self.sources:
            pools[int(not source.factors.isdisjoint(differ))] += source.spread
        return list(pools.tolist())

    def moments(self, differ: Collection[str]) -> Moments:
        """Of two measurements that differ in these factors."""
        shared, apart = self.spreads(differ)
        return pair_moments(self.family, self.raters, shared, apart, self.rater_column not in differ)

    def shares(self, differ: Collection[str]) -> pd.DataFrame:
        """Where the variance of one measurement comes from, on the observed scale. The shared terms add up to the ICC.

        Effects multiply, so their joint variance has no one right division. It is divided in proportion to their
        variances, each weighted by how strongly its part of the model acts on the outcome.
        """
        moments, family = self.moments(differ), self.family
        rest = {family.noise: moments.within}
        if family.without_dispersion():
            plain = [rater._replace(shape=replace(rater.shape, dispersion=0.0)) for rater in self.raters]
            noise = min(replace(self, raters=plain).moments(differ).within, moments.within)
            rest = {"overdispersion": moments.within - noise, family.noise: noise}
        if family.zero_name:
            rest = {"zero or not" if family.zeros_alone else "extra zeros": moments.zeros} | rest
        if self.rater_column:
            # Raters that differ by a factor are further apart on some subjects than on others, which is bias too.
            common, apart = self.spreads(differ)
            alike = pair_moments(family, self.raters, common, apart, True).covariance - moments.covariance
            rest = {f"bias of {self.rater_column}": alike if self.rater_column in differ else moments.bias} | rest
        totals = {True: moments.covariance, False: max(0.0, moments.variance - moments.covariance - sum(rest.values()))}
        shared = [source.factors.isdisjoint(differ) for source in self.sources]
        alone = [self._strength(source.spread) for source in self.sources]
        rows = []
        for source, is_shared, own in zip(self.sources, shared, alone, strict=True):
            together = sum(value for value, other in zip(alone, shared, strict=True) if other == is_shared)
            variance = source.spread[0 if MEAN in source.predictors else 2 * ZERO]
            rows.append((source.name, is_shared, variance, totals[is_shared] * own / (together or 1.0)))
        rows += [(name, False, math.nan, value) for name, value in rest.items()]
        table = pd.DataFrame(rows, columns=["source", "shared", "variance", "share"])
        return table.assign(share=table["share"] / moments.variance)

    def _strength(self, spread: Spread) -> float:
        size = 100 * (spread[0] + spread[2])
        return (
            size
            and size
            * pair_moments(self.family, self.raters[:1], np.divide(spread, size).tolist(), (0, 0, 0)).covariance
        )
