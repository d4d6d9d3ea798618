"""The interval of an egg count reduction, for many tests at once. docs/methods/reduction.md derives it.

Everything here is about the survival, which is one minus the reduction.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc, gammaincinv, gammaln, ndtr

from herdstat.runtime.arrays import Bools, Floats, Ints, bisect

TAIL = 0.05
"""The guideline's interval is a 90% one."""
MOST_ANIMALS = 1000

_PRIOR_SD = 1.0
_LEAST_TYPICAL = 0.3
_UNRELATED = 0.1
"""The share of eggs after treatment that may turn up in any animal, as when young worms start to lay."""
_GRID = np.linspace(-6, 4.5, 43)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_BLOCK = 200_000


@dataclass(frozen=True)
class EggCounts:
    """One side of every test, with an item for each animal. They are in order of their test, and no test is empty."""

    test: Ints
    eggs: Floats
    """The eggs that were counted, on all of the animal's slides."""
    multiplier: Floats
    """The eggs per gram that one of those eggs stands for."""

    @cached_property
    def animals(self) -> Ints:
        return np.bincount(self.test)

    @cached_property
    def per_gram(self) -> Floats:
        return self.eggs * self.multiplier

    @cached_property
    def mean(self) -> Floats:
        return self.total(self.per_gram) / self.animals

    def total(self, values: Floats) -> Floats:
        """The sum over each test's animals, along the last axis."""
        return np.add.reduceat(values, self.animals.cumsum() - self.animals, axis=-1)


@dataclass(frozen=True)
class Evidence:
    """What each test says about its survival. The arrays have a row for each test."""

    before: Floats
    """The eggs counted before, or in the controls; with unequal multipliers, the number that would be as precise."""
    after: Floats
    scale: Floats
    """The survival is scale × after / before."""
    before_variance: Floats
    """The squared coefficient of variation that the animals add to the total, with a column for each likely value."""
    after_variance: Floats
    weights: Floats
    """The probability of each of those columns."""

    def take(self, tests: Bools) -> "Evidence":
        return replace(self, **{name: values[tests] for name, values in vars(self).items() if name != "weights"})

    def below(self, survival: Floats, after: Floats) -> Floats:
        """The confidence that the survival is below this, with `after` eggs: a mixture of F distributions."""
        before, after = self.before[:, None] + 0.5, np.maximum(after[:, None], 1e-9)
        # An unknown mean is its count's gamma variable over that of the animals, so the two variances change sides.
        top, bottom = 1 / (1 / after + self.before_variance), 1 / (1 / before + self.after_variance)
        odds = (survival / self.scale)[:, None] * before / after * top / bottom
        return betainc(top, bottom, odds / (1 + odds)) @ self.weights

    def limits(self) -> tuple[Floats, Floats]:
        """The lower limit takes the count as it is, as an exact interval does, so that one egg is not resistance."""
        start = np.log(self.scale * (self.after + 0.5) / (self.before + 0.5))
        lower = bisect(lambda log: self.below(np.exp(log), self.after) - TAIL, start - 20, start + 5)
        upper = bisect(lambda log: self.below(np.exp(log), _raised(self.after)) - 1 + TAIL, start - 5, start + 20)
        return np.where(self.after > 0, np.exp(lower), 0.0), np.exp(upper)

    def growth_needed(self, least: Floats, most: Floats) -> Floats:
        """How many times larger a test must be for its interval never to reach from `least` to `most`."""
        variances = self.before_variance @ self.weights, self.after_variance @ self.weights

        def margin(log_growth: Floats) -> Floats:
            growth = np.exp(log_growth)
            first, second = ((variance / growth)[:, None] for variance in variances)
            larger = replace(
                self, before=self.before * growth, before_variance=first, after_variance=second, weights=np.ones(1)
            )
            # Past this count the upper limit is above `most`, so there the lower one must be above `least`.
            highest = np.log(1 + most * larger.before / self.scale)
            count = np.exp(bisect(lambda log: 1 - TAIL - larger.below(most, np.exp(log)), 0 * most, highest, 12))
            return np.minimum(TAIL - larger.below(least, count), larger.below(most, 0 * most + 1) - 1 + TAIL)

        return np.exp(bisect(margin, 0 * most, 0 * most + np.log(MOST_ANIMALS + 1), 12))


def paired(before: EggCounts, after: EggCounts, shapes: tuple[Floats, Floats]) -> Evidence:
    """The same animals twice. Their burdens cancel, and what is left is how the survival varies between them."""
    test, mean = before.test, before.mean[before.test]
    spread = _between_animals(before, mean, 0.0, 1 / shapes[0]) @ _WEIGHTS
    # An animal's burden given its own count is gamma, so one that had no eggs before may well have some after.
    shape = 1 / spread[test] + before.eggs
    burden = shape / (1 / (spread[test] * mean) + 1 / before.multiplier)
    share = burden / before.total(burden)[test]
    expected = ((1 - _UNRELATED) * share * after.animals[test] + _UNRELATED) * after.mean[test]
    concentration = before.total(share**2 * (1 + 1 / shape))[:, None]
    variance = _between_animals(after, expected, 1 / shape, _typical_response(shapes)) * concentration
    return _evidence(before, after, (share, share), (np.zeros_like(variance), variance), _WEIGHTS)


def controlled(controls: EggCounts, treated: EggCounts, shapes: tuple[Floats, Floats]) -> Evidence:
    """Two groups of animals. The treated vary as the controls do, and in their response as well."""
    spread = _between_animals(controls, controls.mean[controls.test], 0.0, 1 / shapes[0])
    typical = (1 + spread @ _WEIGHTS) * (1 + _typical_response(shapes)) - 1
    spread_after = _between_animals(treated, treated.mean[treated.test], 0.0, typical)
    variances = (
        np.repeat(spread, len(_NODES), axis=1) / controls.animals[:, None],
        np.tile(spread_after, len(_NODES)) / treated.animals[:, None],
    )
    shares = 1 / controls.animals[controls.test], 1 / treated.animals[treated.test]
    return _evidence(controls, treated, shares, variances, np.outer(_WEIGHTS, _WEIGHTS).ravel())


def usual_limits(before: EggCounts, after: EggCounts, is_paired: bool) -> tuple[Floats, Floats]:
    """Levecke's delta method: a gamma distribution with the ratio's estimated mean and variance. NaN without them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second = (side.per_gram / side.mean[side.test] - 1 for side in (before, after))
        parts = [(before, first - second)] if is_paired else [(before, first), (after, second)]
        variance = sum(side.total(gaps**2) / (side.animals * (side.animals - 1)) for side, gaps in parts)
        scale = np.where(variance > 1e-20, after.mean / before.mean * variance, np.nan)
        return scale * gammaincinv(1 / variance, TAIL), scale * gammaincinv(1 / variance, 1 - TAIL)


def _evidence(
    before: EggCounts,
    after: EggCounts,
    shares: tuple[Floats, Floats],
    variances: tuple[Floats, Floats],
    weights: Floats,
) -> Evidence:
    first, second = (
        side.total(share * side.multiplier) / side.animals for side, share in zip((before, after), shares, strict=True)
    )
    return Evidence(before.mean / first, after.mean / second, second / first, *variances, weights)


def _typical_response(shapes: tuple[Floats, Floats]) -> Floats:
    """The squared coefficient of variation of an animal's survival. Counts also vary from day to day, hence a floor."""
    return np.maximum((1 + 1 / shapes[1]) / (1 + 1 / shapes[0]) - 1, _LEAST_TYPICAL)


def _between_animals(counts: EggCounts, expected: Floats, known: Floats | float, typical: Floats) -> Floats:
    """Likely values of each test's squared coefficient of variation around `expected`, beyond what is `known`.

    They are quantiles of its posterior. The prior is lognormal around `typical`, and the likelihood is negative
    binomial, with Cox and Reid's adjustment for the estimated mean.
    """
    eggs, mean = counts.eggs, np.maximum(expected / counts.multiplier, 1e-12)
    blocks = []
    for steps in np.array_split(_GRID, min(len(_GRID), 1 + len(eggs) * len(_GRID) // _BLOCK)):
        shape = 1 / (known + (1 + known) * typical[counts.test] * np.exp(steps)[:, None])
        terms = gammaln(eggs + shape) - gammaln(shape) - eggs * np.log(shape) - (eggs + shape) * np.log1p(mean / shape)
        blocks.append(counts.total(terms) - np.log(counts.total(mean / (1 + mean / shape))) / 2)
    log_density = np.concatenate(blocks).T - (_GRID / _PRIOR_SD) ** 2 / 2
    mass = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    mass /= mass.sum(axis=1, keepdims=True)
    # Each grid point's mass is spread evenly over its cell.
    wanted = ndtr(_NODES)[:, None, None] - (mass.cumsum(axis=1) - mass)
    cells = np.clip(wanted / np.maximum(mass, 1e-300), 0, 1).sum(axis=2).T
    return typical[:, None] * np.exp(_GRID[0] + (cells - 0.5) * (_GRID[1] - _GRID[0]))


def _raised(after: Floats) -> Floats:
    """Half an egg more, as in Jeffreys's interval; but a whole one at zero, where that gives the exact limit."""
    return np.maximum(after + 0.5, 1.0)
