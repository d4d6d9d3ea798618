"""The number of cases that a herd's cows will turn out to have."""

import math

import numpy as np

from herdstat.risk.cows import Cows
from herdstat.risk.posterior.products import LARGEST_EFFECT, predict_cow, to_odds
from herdstat.risk.scoring.animals import for_each
from herdstat.risk.scoring.effects import Evidence, effects_at, runs
from herdstat.risk.scoring.grid import Draws
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel

LARGEST_EXACT = 40
_EFFECTS_PER_DRAW = 8
_HERDS_PER_PIECE = 200
_GOLDEN = (math.sqrt(5) - 1) / 2


def herd_outlook(draws: Draws, cows: Cows, evidence: Evidence, alarm: float, level: float) -> Floats:
    """(3, herds): the limits of each herd's prevalence, and the probability that it is above `alarm`."""
    ordered, starts = cows.by_herd()
    n_draws, present = len(draws.sd), np.flatnonzero(cows.sizes)
    # Each draw takes evenly spaced quantiles of the effect, shifted so that together they cover the range finely.
    shifts = (np.argsort(np.argsort(np.arange(n_draws) * _GOLDEN % 1)) + 0.5) / n_draws
    shares = (np.arange(_EFFECTS_PER_DRAW)[:, None] + shifts) / _EFFECTS_PER_DRAW
    found = np.full((3, len(cows.labels)), np.nan)

    def score(piece: tuple[int, Ints]) -> None:
        group, herds = piece
        growth = np.exp(np.minimum(effects_at(evidence.cdf(group, draws), draws, shares), LARGEST_EFFECT))
        for herd in herds.tolist():
            rows = slice(starts[herd], starts[herd + 1])
            cdf = case_chances(ordered.design[rows], ordered.offset[rows], draws.coefficients, growth).cumsum()
            size = len(cdf) - 1
            found[:2, herd] = np.searchsorted(cdf, [(1 - level) / 2, (1 + level) / 2]).clip(0, size) / size
            found[2, herd] = max(1 - cdf[most_without_alarm(size, alarm)], 0.0)

    pieces = [
        (group, present[places[first : first + _HERDS_PER_PIECE]])
        for group, places in runs(evidence.group[present])
        for first in range(0, len(places), _HERDS_PER_PIECE)
    ]
    for_each(score, pieces, len(cows))
    return found


def most_without_alarm(size: Ints | int, alarm: float) -> Ints:
    """One case in ten does not pass an alarm level of 10%, however the product rounds."""
    return np.floor(np.multiply(size, alarm) + 1e-9).astype(int)


def case_chances(design: Floats, offset: Floats, coefficients: Floats, growth: Floats) -> Floats:
    """The probabilities of 0, 1, 2, ... cases, averaged over `growth`, which is (effects, draws)."""
    size, n_draws = len(design), growth.shape[1]
    chances = np.zeros(size + 1)
    if size <= LARGEST_EXACT:
        _convolve(design, offset, coefficients, growth, chances, np.empty((2 * size + 2, n_draws)))
    else:
        moments = np.zeros((2, *growth.shape))
        _add_moments(design, offset, coefficients, growth, moments, np.empty(n_draws))
        _add_binomials(moments[0].ravel(), moments[1].ravel(), chances)
    return chances / chances.sum()


@lean_kernel
def _convolve(
    design: Floats, offset: Floats, coefficients: Floats, growth: Floats, chances: Floats, room: Floats
) -> None:
    """chances += the exact distribution of a sum of Bernoulli outcomes, built up cow by cow, at each point."""
    size, n_draws = len(design), growth.shape[1]
    odds, table, risk = room[:size], room[size:], room[2 * size + 1]
    for cow in range(size):
        predict_cow(design, offset, cow, coefficients, odds[cow])
        to_odds(odds[cow])
    for k in range(len(growth)):
        for d in range(n_draws):
            table[0, d] = 1.0
        for cow in range(size):
            own, shared, newest, none = odds[cow], growth[k], table[cow + 1], table[0]
            for d in range(n_draws):
                risk[d] = own[d] * shared[d] / (1.0 + own[d] * shared[d])
                newest[d] = 0.0
            for cases in range(cow + 1, 0, -1):
                row, fewer = table[cases], table[cases - 1]
                for d in range(n_draws):
                    row[d] += risk[d] * (fewer[d] - row[d])
            for d in range(n_draws):
                none[d] -= risk[d] * none[d]
        for cases in range(size + 1):
            row, total = table[cases], 0.0
            for d in range(n_draws):
                total += row[d]
            chances[cases] += total


@lean_kernel
def _add_moments(
    design: Floats, offset: Floats, coefficients: Floats, growth: Floats, moments: Floats, odds: Floats
) -> None:
    """moments[:, k, d] += the mean Σp and the variance Σp(1 − p) of the number of cases."""
    for cow in range(len(design)):
        predict_cow(design, offset, cow, coefficients, odds)
        to_odds(odds)
        for k in range(len(growth)):
            row, mean, variance = growth[k], moments[0, k], moments[1, k]
            for d in range(len(odds)):
                well = 1.0 / (1.0 + odds[d] * row[d])
                mean[d] += 1.0 - well
                variance[d] += well * (1.0 - well)


@lean_kernel
def _add_binomials(means: Floats, variances: Floats, chances: Floats) -> None:
    """chances += at each point a binomial with that mean and variance, of cases or non-cases, whichever are fewer."""
    size = len(chances) - 1
    for point in range(len(means)):
        is_mirrored = means[point] > size / 2
        mean = max(size - means[point] if is_mirrored else means[point], 1e-12)
        trials = min(max(round(mean / max(1.0 - variances[point] / mean, 1e-12)), math.floor(mean) + 1), size)
        chance, peak = mean / trials, int(mean)
        odds = chance / (1.0 - chance)
        ways = math.lgamma(trials + 1.0) - math.lgamma(peak + 1.0) - math.lgamma(trials - peak + 1.0)
        top = math.exp(ways + peak * math.log(odds) + trials * math.log1p(-chance))
        count, mass = peak, top
        while count <= trials and mass > 1e-7:
            chances[size - count if is_mirrored else count] += mass
            mass *= odds * (trials - count) / (count + 1)
            count += 1
        count, mass = peak, top
        while count > 0 and mass > 1e-7:
            mass *= count / (odds * (trials - count + 1))
            count -= 1
            chances[size - count if is_mirrored else count] += mass
