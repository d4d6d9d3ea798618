"""The distribution of a herd's effect, given opinions on the herd and the results of its animals.

The effect, in units of its SD, lies on one fixed grid of cells. An expert sees trust × score + √(1 − trust²) × noise,
where the herd's normal score and the noise are standard normal, and reports the slice in which that lies.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, log_ndtr, ndtri, softmax

from herdstat.families.accuracy import Accuracy
from herdstat.risk.animals import Animals, runs
from herdstat.risk.estimates import Parameters, spread_evenly
from herdstat.runtime.arrays import Floats, Ints

CELLS, EDGE = 300, 6.0
WIDTH = 2 * EDGE / CELLS
MIDDLES = (np.arange(CELLS) + 0.5) * WIDTH - EDGE
BLOCK = 65_536
"""How many numbers are worked on at a time, so that they stay in the processor's cache."""

_LEAST_SD = 1e-9
_LEAST_NOISE = WIDTH / 2  # a hard slice's edge is blurred by half a cell, so that it need not fall between two
_LARGEST_LOG = 300.0


def odds_of(log_odds: Floats, limit: float = _LARGEST_LOG) -> Floats:
    """Two of them can be multiplied without overflow."""
    return np.exp(np.clip(log_odds, -limit, limit))


def log_chance(score: Floats, lower: Floats, upper: Floats, trust: Floats | float) -> Floats:
    """Of a report between `lower` and `upper`, for a herd with this score. The arguments broadcast."""
    noise = np.maximum(np.sqrt(1 - np.square(trust)), _LEAST_NOISE)
    low, high = (lower - trust * score) / noise, (upper - trust * score) / noise
    # Far above the mean both probabilities round to 1, so work in the lower tail.
    low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
    larger = log_ndtr(high)
    return larger + np.log1p(-np.exp(log_ndtr(low) - larger))


class Ratings(NamedTuple):
    """What opinions say of each herd. Herds with the same opinions share a pattern, and its computation."""

    pattern: Ints
    """For each herd, and last for a row whose herd is not named."""
    logs: Floats
    """(patterns, cells): the log-likelihood at the scores MIDDLES. Pattern 0 is that of no opinion."""

    @classmethod
    def of(cls, n_herds: int, herd: Ints, kind: Ints, logs: Floats) -> "Ratings":
        """From each opinion's herd and its row of `logs`."""
        turns = pd.Series(herd).groupby(herd).cumcount().to_numpy()
        pattern, total = np.zeros(n_herds + 1, int), np.zeros((1, CELLS))
        logs = np.vstack([total, logs])
        for _, opinions in runs(turns):
            pattern *= len(logs)
            pattern[herd[opinions]] += kind[opinions] + 1
            distinct, pattern = np.unique(pattern, return_inverse=True)
            total = total[distinct // len(logs)] + logs[distinct % len(logs)]
        return cls(pattern, total)


class EffectDistribution(NamedTuple):
    """Of one herd's effect under each set of parameters."""

    cdf: Floats
    """(sets or 1, cells + 1): the probability below each edge of the grid."""
    sd: Floats

    def quantiles(self, shares: Floats) -> Floats:
        """(points, sets): the effects, in log odds, below which these shares lie. `shares` broadcasts to that shape."""
        apart = 2.0 * np.arange(len(self.cdf))  # so that one interpolation serves all the sets
        edges = np.tile(np.linspace(-EDGE, EDGE, CELLS + 1), len(apart))
        return np.interp(shares.clip(1e-12, 1 - 1e-12) + apart, (self.cdf + apart[:, None]).ravel(), edges) * self.sd


class EffectGrid:
    """What sets of parameters say of any herd's effect."""

    def __init__(self, parameters: Parameters) -> None:
        self.coefficients, self.sd = parameters.coefficients, np.maximum(parameters.herd_sd, _LEAST_SD)
        self.log_prior, self.scores = -0.5 * MIDDLES[None] ** 2, MIDDLES[None]
        """Both (sets or 1, cells). The normal scores of the cells are the scale on which experts judge."""
        if (skew := parameters.skew[:, None]).any():
            mean = skew * np.sqrt(2 / np.pi / (1 + skew**2))
            standard = mean + np.sqrt(1 - mean**2) * MIDDLES
            self.log_prior = log_ndtr(skew * standard) - 0.5 * standard**2
            mass = softmax(self.log_prior, axis=1)
            self.scores = ndtri(np.clip(mass.cumsum(axis=1) - mass / 2, 1e-12, 1 - 1e-12))

    @cached_property
    def growth(self) -> Floats:
        """(sets, cells): by how much each cell's effect multiplies the odds."""
        return odds_of(self.sd[:, None] * MIDDLES)

    @cached_property
    def at_mean(self) -> "EffectGrid":
        """With as many sets, which all have the mean coefficients and SD, and normal effects."""
        coefficients = np.broadcast_to(self.coefficients.mean(axis=0), self.coefficients.shape)
        return EffectGrid(Parameters(coefficients, np.full(len(self.sd), self.sd.mean()), np.zeros(len(self.sd))))

    def log_likelihoods(self, animals: Animals, rows: Ints, place: Ints, accuracy: Floats | None = None) -> Floats:
        """(places, sets, cells), less constants, of the results in these rows, whose `place` rises from 0.

        `accuracy` is (2, sets): the sensitivity and specificity of a test that is not perfect.
        """
        found, step = np.zeros((place[-1] + 1, self.growth.size)), max(1, BLOCK // self.growth.size)
        for first in range(0, len(rows), step):
            own, places = rows[first : first + step], place[first : first + step]
            members, logs = places == np.arange(places[0], places[-1] + 1)[:, None], found[places[0] : places[-1] + 1]
            cases, trials = members * animals.cases[own], members * animals.trials[own]
            odds = odds_of(animals.log_odds(self.coefficients, own))[:, :, None] * self.growth
            if accuracy is None:
                logs += cases.sum(axis=1)[:, None] * (self.sd[:, None] * MIDDLES).ravel()
            else:
                se, sp = accuracy[:, :, None]
                for counts, if_well, if_sick in ((cases, 1 - sp, se), (trials - cases, sp, 1 - se)):
                    if counts.any():
                        logs += counts @ np.log(if_well + if_sick * odds).reshape(len(own), -1)
            odds += 1.0
            logs -= trials @ np.log(odds, out=odds).reshape(len(own), -1)
        return found.reshape(-1, *self.growth.shape)


@dataclass(frozen=True)
class HerdEvidence:
    """What is known of the herds that are scored."""

    ratings: Ratings | None = None
    tested: Animals | None = None
    sensitivity: Accuracy = 1.0
    specificity: Accuracy = 1.0

    @property
    def has_uncertain_test(self) -> bool:
        return isinstance(self.sensitivity, tuple) or isinstance(self.specificity, tuple)

    @cached_property
    def _tested_rows(self) -> dict[int, Ints]:
        return {} if self.tested is None else dict(runs(self.tested.herd))

    def alike(self, herd: Ints) -> Iterator[Ints]:
        """The positions in `herd`, in groups of which the same is known."""
        keys = np.zeros(len(herd), int) if self.ratings is None else self.ratings.pattern[herd]
        return (rows for _, rows in runs(np.where(np.isin(herd, list(self._tested_rows)), -1 - herd, keys)))

    def distribution(self, grid: EffectGrid, herd: int) -> EffectDistribution:
        logs, ratings = grid.log_prior, self.ratings
        if ratings is not None and ratings.pattern[herd]:
            logs = logs + np.interp(grid.scores, MIDDLES, ratings.logs[ratings.pattern[herd]])
        if self.tested is not None and (rows := self._tested_rows.get(herd)) is not None:
            place, accuracy = np.zeros(len(rows), int), self._accuracies(len(grid.sd))
            if accuracy is not None and self.has_uncertain_test:
                # The herd's own results say which accuracies are likely, so the sets take those more often.
                joint = logs.mean(axis=0) + grid.at_mean.log_likelihoods(self.tested, rows, place, accuracy)[0]
                chosen = np.searchsorted(softmax(joint).sum(axis=1).cumsum(), spread_evenly(len(grid.sd)))
                accuracy = accuracy[:, chosen]
            logs = logs + grid.log_likelihoods(self.tested, rows, place, accuracy)[0]
        cdf = np.zeros((len(logs), CELLS + 1))
        np.cumsum(np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -100.0)), axis=1, out=cdf[:, 1:])
        return EffectDistribution(cdf / cdf[:, -1:], grid.sd)

    def _accuracies(self, sets: int) -> Floats | None:
        """(2, sets). One that was estimated is spread over its posterior, from Jeffreys' prior."""
        if self.sensitivity == self.specificity == 1:
            return None
        shares = spread_evenly(sets, math.sqrt(2) - 1), (np.arange(sets) + 0.5) / sets
        return np.array(
            [
                betaincinv(each[0] + 0.5, each[1] - each[0] + 0.5, own) if isinstance(each, tuple) else each + 0 * own
                for each, own in zip((self.sensitivity, self.specificity), shares, strict=True)
            ]
        )
