"""The distribution of one herd's effect under each draw, given its opinions and tested cows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from herdstat.families.elementary import exp
from herdstat.risk.cows import Cows
from herdstat.risk.posterior.products import LARGEST_PREDICTOR, subtract_normalisers
from herdstat.risk.scoring.grid import CELLS, EDGE, MIDDLES, WIDTH, Draws
from herdstat.risk.scoring.ratings import Ratings
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel

_TESTED_AT_ONCE = 512


@dataclass(frozen=True)
class Evidence:
    """What is known of each herd. Herds of which the same is known form a group, and share their computation."""

    group: Ints
    """For each herd, and last for a cow whose herd is not named."""
    pattern: Ints
    """For each group, its row of `opinions`."""
    opinions: Floats
    """(patterns, cells)"""
    tested: dict[int, Cows]
    """By group."""

    @classmethod
    def of(cls, n_herds: int, ratings: Ratings | None = None, tested: Cows | None = None) -> "Evidence":
        group, opinions = np.zeros(n_herds + 1, int), np.zeros((1, CELLS))
        if ratings is not None and len(ratings.herd):
            group[:-1], opinions = ratings.patterns(n_herds)
        pattern, by_group = np.arange(len(opinions)), {}
        if tested is not None:
            members = dict(runs(tested.herd))
            herds = list(members)
            pattern, group[herds] = np.append(pattern, group[herds]), len(opinions) + np.arange(len(herds))
            by_group = {int(group[herd]): tested.take(rows) for herd, rows in members.items()}
        return cls(group, pattern, opinions, by_group)

    def cdf(self, group: int, draws: Draws) -> Floats:
        """(cells + 1, draws): the probability that the effect is below each edge of the grid."""
        cdf = np.empty((CELLS + 1, len(draws.sd)))
        logs, room = cdf[1:], np.empty(len(draws.sd))
        logs[:] = draws.log_prior
        if self.pattern[group]:
            _add_opinions(self.opinions[self.pattern[group]], draws.scores, logs)
        if (cows := self.tested.get(group)) is not None:
            for first in range(0, len(cows), _TESTED_AT_ONCE):
                rows = slice(first, first + _TESTED_AT_ONCE)
                predictors = cows.design[rows] @ draws.coefficients + cows.offset[rows, None]
                odds = np.exp(np.clip(predictors, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))
                _add_tested(odds, cows.outcome[rows].sum() * draws.sd, MIDDLES, draws.growth, logs, room)
        _accumulate(cdf, room)
        return cdf


def runs(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key that occurs, with its positions."""
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[rows[0]]), rows


def effects_at(cdf: Floats, draws: Draws, shares: Floats) -> Floats:
    """(points, draws): the effects, in log odds, below which these shares lie. `shares` broadcasts to that shape."""
    effects = np.empty((len(shares), len(draws.sd)))
    effects[:] = shares
    _invert(cdf, effects)
    return effects * draws.sd


@lean_kernel
def _add_opinions(opinions: Floats, scores: Floats, logs: Floats) -> None:
    """logs += opinions, interpolated at scores."""
    for cell in range(CELLS):
        for d in range(scores.shape[1]):
            place = min(max((scores[cell, d] + EDGE) / WIDTH - 0.5, 0.0), CELLS - 1.000001)
            left = int(place)
            logs[cell, d] += opinions[left] + (place - left) * (opinions[left + 1] - opinions[left])


@lean_kernel
def _add_tested(odds: Floats, pull: Floats, middles: Floats, growth: Floats, logs: Floats, room: Floats) -> None:
    """logs[g, d] += pull[d] middles[g] − Σ_i log(1 + odds[i, d] growth[g, d]), where pull is cases × SD."""
    for cell in range(CELLS):
        row, middle = logs[cell], middles[cell]
        for d in range(len(pull)):
            row[d] += pull[d] * middle
        subtract_normalisers(odds, len(odds), growth[cell], row, room)


@lean_kernel
def _accumulate(cdf: Floats, top: Floats) -> None:
    """From log masses in cdf[1:] to cumulative shares."""
    for d in range(len(top)):
        top[d], cdf[0, d] = cdf[1, d], 0.0
    for cell in range(CELLS):
        row = cdf[cell + 1]
        for d in range(len(top)):
            top[d] = row[d] if row[d] > top[d] else top[d]
    for cell in range(CELLS):
        row, before = cdf[cell + 1], cdf[cell]
        for d in range(len(top)):
            row[d] = before[d] + exp(max(row[d] - top[d], -100.0))
    for d in range(len(top)):
        top[d] = 1.0 / cdf[CELLS, d]
    for cell in range(CELLS):
        row = cdf[cell + 1]
        for d in range(len(top)):
            row[d] *= top[d]


@lean_kernel
def _invert(cdf: Floats, shares: Floats) -> None:
    """Each share, which must not fall along the first axis, becomes the place on the grid where cdf reaches it."""
    for d in range(shares.shape[1]):
        cell = 0
        for k in range(len(shares)):
            share = min(max(shares[k, d], 1e-12), 1.0 - 1e-12)
            while cell < CELLS - 1 and cdf[cell + 1, d] < share:
                cell += 1
            shares[k, d] = (cell + (share - cdf[cell, d]) / (cdf[cell + 1, d] - cdf[cell, d])) * WIDTH - EDGE
