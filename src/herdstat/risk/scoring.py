"""Each animal's risk, and each herd's number of cases, over sets of parameters and the herd's effect.

It is all numpy, so that scoring with a saved model never waits for a compiler.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy.special import expit, gammaln, ndtr

from herdstat.families.normal import averaging_rule, gauss_hermite
from herdstat.risk.animals import Animals, runs
from herdstat.risk.estimates import spread_evenly
from herdstat.risk.herd_effects import BLOCK, CELLS, EDGE, WIDTH, EffectDistribution, EffectGrid, HerdEvidence, odds_of
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.threads import libraries_on_one_thread, on_threads

Answer = TypeVar("Answer")

LARGEST_EXACT = 40
_ROWS_IN_PIECE = 20_000
_FEWEST_NODES, _MOST_NODES = 10, 64
_LEAST_POINTS, _LEAST_EFFECTS = 1024, 8
_BINS_PER_SD = 4


def animal_risks(
    grid: EffectGrid, animals: Animals, evidence: HerdEvidence, mean: bool, shares: Sequence[float] = ()
) -> Floats:
    """(mean + shares, rows): the mean risk if it is wanted, then its quantiles."""
    found, step, squares = np.empty((mean + len(shares), len(animals))), BLOCK // len(grid.sd), np.mean(grid.sd**2)
    n_nodes = max(int(4 * squares), _FEWEST_NODES)
    nodes, weights = gauss_hermite(n_nodes) if n_nodes <= _MOST_NODES else averaging_rule(math.sqrt(squares))

    def score(piece: Ints) -> None:
        effect = evidence.distribution(grid, animals.herd.item(piece[0]))
        # As shares of a distribution, the normal rule's nodes carry over to one that evidence has changed.
        effects = effect.quantiles(np.append(ndtr(nodes), shares)[:, None])
        for rows in (piece[first : first + step] for first in range(0, len(piece), step)):
            log_odds = animals.log_odds(grid.coefficients, rows)
            if mean:
                found[0, rows] = _mean_risks(log_odds, odds_of(effects[: len(nodes)]), weights)
            for place, (share, guess) in enumerate(zip(shares, effects[len(nodes) :], strict=True), mean):
                found[place, rows] = expit(_quantiles(log_odds, effect, share, guess.mean()))

    _in_pieces(score, evidence.alike(animals.herd), _ROWS_IN_PIECE, len(animals))
    return found


def _in_pieces(work: Callable[[Ints], Answer], groups: Iterator[Ints], size: int, n_rows: int) -> list[Answer]:
    """On threads, if there are enough rows to repay them."""
    pieces = [group[first : first + size] for group in groups for first in range(0, len(group), size)]
    with libraries_on_one_thread("blas"):
        return list((on_threads if n_rows > _ROWS_IN_PIECE else map)(work, pieces))


def _mean_risks(log_odds: Floats, growth: Floats, weights: Floats) -> Floats:
    """The mean over the sets of Σ_k weights[k] g / (g + e^−η), from (rows, sets) η and (nodes, sets) g."""
    against, room, total = odds_of(-log_odds), np.empty(log_odds.shape), np.zeros(len(log_odds))
    for own, weight in zip(growth, weights / growth.shape[1], strict=True):
        total += np.reciprocal(np.add(against, own, out=room), out=room) @ (weight * own)
    return np.minimum(total, 1.0)


def _quantiles(log_odds: Floats, effect: EffectDistribution, share: float, guess: float) -> Floats:
    """For each row, the t at which the mean over the sets of P(η + effect ≤ t) is `share`, by Newton in a bracket."""
    sets, per_cell = log_odds.shape[1], 1 / (effect.sd * WIDTH)
    masses = np.diff(effect.cdf)
    # Within a cell the cdf is a line, so one look-up gives its level and its slope.
    lines = (effect.cdf[:, :-1] - np.arange(CELLS) * masses + 1j * masses).ravel()
    starts, evenly = CELLS * np.arange(len(masses)), np.full(sets, 1 / sets)
    centre, reach = log_odds @ evenly, EDGE * effect.sd.max()
    found, low, high = centre + guess, log_odds.min(axis=1) - reach, log_odds.max(axis=1) + reach
    shifted, rows = CELLS / 2 - log_odds * per_cell, np.arange(len(centre))
    for _ in range(100):
        at = found[rows]
        places = np.multiply.outer(at, per_cell)
        places += shifted
        cells = places.clip(0.0, CELLS - 1e-9, out=places).astype(np.intp)
        line = lines.take(np.add(cells, starts, out=cells) if len(starts) > 1 else cells, mode="clip")
        gap = share - (line @ evenly).real - np.einsum("ij,ij->i", places, line.imag) / sets
        step = gap / np.maximum((line @ per_cell).imag / sets, 1e-300)
        low, high = np.where(gap > 0, at, low), np.where(gap > 0, high, at)
        is_inside = (low <= at + step) & (at + step <= high)
        found[rows] = np.where(is_inside, at + step, (low + high) / 2)
        is_close = is_inside & (np.abs(step) < 0.02) & (np.abs(gap) < 0.03 * min(share, 1 - share, 0.05))
        if not (left := ~is_close & (high - low >= 1e-7)).any():
            break
        if not left.all():
            rows, low, high, shifted = rows[left], low[left], high[left], shifted[left]
    return found


def case_distributions(grid: EffectGrid, animals: Animals, evidence: HerdEvidence) -> list[tuple[Ints, Floats]]:
    """Herds of one size at a time, with the (herds, size + 1) probabilities of 0, 1, 2, ... cases in them."""
    order, counts = np.argsort(animals.herd, kind="stable"), np.bincount(animals.herd, minlength=len(animals.labels))
    present, ends, sets = np.flatnonzero(animals.sizes), counts.cumsum(), len(grid.sd)
    # Each set takes evenly spaced quantiles of the effect, shifted so that together they cover the range finely.
    n_effects = max(_LEAST_POINTS // sets, _LEAST_EFFECTS)
    shares = (np.arange(n_effects)[:, None] + spread_evenly(sets)) / n_effects

    def rows_of(herds: Ints) -> Ints:
        own = counts[herds]
        return order[np.repeat(ends[herds] - own.cumsum(), own) + np.arange(own.sum())]

    def distributions(piece: Ints) -> list[tuple[Ints, Floats]]:
        effects = evidence.distribution(grid, present.item(piece[0])).quantiles(shares)
        found: list[tuple[Ints, Floats]] = []
        for size, places in runs(animals.sizes[present[piece]]):
            step = max(1, BLOCK // (sets * size)) if size <= LARGEST_EXACT else 1
            for herds in (present[piece[places[first : first + step]]] for first in range(0, len(places), step)):
                rows = rows_of(herds)
                if size <= LARGEST_EXACT:
                    each = np.repeat(rows, animals.trials[rows].astype(int))
                    log_odds = animals.log_odds(grid.coefficients, each).reshape(len(herds), size, sets)
                    chances = _exact_chances(log_odds, effects)
                else:
                    chances = _binomial_chances(size, *_moments(grid, animals, rows, odds_of(effects)))[None]
                found.append((herds, chances / chances.sum(axis=1, keepdims=True)))
        return found

    size = max(1, _ROWS_IN_PIECE * len(present) // len(animals))
    return [each for found in _in_pieces(distributions, evidence.alike(present), size, len(animals)) for each in found]


def _exact_chances(log_odds: Floats, effects: Floats) -> Floats:
    """In proportion to those of each number of cases, from (herds, animals, sets) η and (points, sets) effects.

    The distribution is built up animal by animal at an effect of zero. An effect b then tilts k cases by e^kb.
    """
    herds, size, sets = log_odds.shape
    odds, table = odds_of(log_odds.transpose(1, 2, 0), 600 / max(size, 2)), np.zeros((size + 1, sets, herds))
    table[0] = 1.0
    for count, own in enumerate(odds, 1):
        table[1 : count + 1] += own * table[:count]
    table = np.ascontiguousarray((table / table.sum(axis=0)).transpose(1, 0, 2))
    tilts = np.exp(effects.T[:, :, None] * np.arange(size + 1) - size * np.maximum(effects.T[:, :, None], 0.0))
    return np.einsum("skh,skh->hk", table, tilts.transpose(0, 2, 1) @ (1 / (tilts @ table)))


def _moments(grid: EffectGrid, animals: Animals, rows: Ints, growth: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of the number of cases in these rows, at each of the (points, sets) growths of the odds."""
    sums, step = np.zeros((2, growth.size)), max(1, BLOCK // growth.size)
    for own in (rows[first : first + step] for first in range(0, len(rows), step)):
        risks = odds_of(-animals.log_odds(grid.coefficients, own))[:, None] + growth
        risks = np.divide(growth, risks, out=risks).reshape(len(own), -1)
        sums[0] += animals.trials[own] @ risks
        sums[1] += animals.trials[own] @ np.square(risks, out=risks)
    return sums[0], sums[0] - sums[1]


def _binomial_chances(size: int, means: Floats, variances: Floats) -> Floats:
    """The sum of binomials with these moments, each of cases or of non-cases, whichever are fewer.

    Those whose means are within a fraction of an SD are taken together.
    """
    stabilised = 2 * math.sqrt(size) * np.arcsin(np.sqrt(np.clip(means / size, 0.0, 1.0)))
    _, bins, weights = np.unique((_BINS_PER_SD * stabilised).astype(int), return_inverse=True, return_counts=True)
    means, variances = (np.bincount(bins, each)[:, None] / weights[:, None] for each in (means, variances))
    fewer = np.maximum(np.minimum(means, size - means), 1e-12)
    trials = np.rint(fewer / np.maximum(1 - variances / fewer, 1e-12)).clip(np.floor(fewer) + 1, size).astype(int)
    chance, reach, chances = fewer / trials, int(5.5 * math.sqrt(fewer.max())) + 3, np.zeros(size + 1)
    log_factorials, step = gammaln(np.arange(1, size + 2)), max(1, BLOCK // reach)
    for own in (slice(first, first + step) for first in range(0, len(fewer), step)):
        wanted = fewer[own].astype(int) + np.arange(-reach, reach + 1)
        counts, n, p = wanted.clip(0, trials[own]), trials[own], chance[own]
        logs = counts * np.log(p / (1 - p)) - log_factorials[counts] - log_factorials[n - counts]
        masses = np.exp(logs + log_factorials[n] + n * np.log1p(-p)) * (wanted == counts) * weights[own, None]
        chances += np.bincount(np.where(means[own] > size / 2, size - counts, counts).ravel(), masses.ravel(), size + 1)
    return chances


def herd_outlook(distributions: list[tuple[Ints, Floats]], n_herds: int, alarm: float, level: float = 0.95) -> Floats:
    """(3, herds): the limits of each herd's prevalence, and the probability that it is above `alarm`."""
    found = np.full((3, n_herds), np.nan)
    for herds, chances in distributions:
        cdf, size = chances.cumsum(axis=1), chances.shape[1] - 1
        found[:2, herds] = [(cdf[:, :-1] < share).sum(axis=1) / size for share in ((1 - level) / 2, (1 + level) / 2)]
        found[2, herds] = np.maximum(1 - cdf[:, most_without_alarm(size, alarm)], 0.0)
    return found


def most_without_alarm(size: Ints | int, alarm: float) -> Ints:
    """One case in ten does not pass an alarm level of 10%, however the product rounds."""
    return np.floor(np.multiply(size, alarm) + 1e-9).astype(int)
