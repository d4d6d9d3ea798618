"""Each cow's risk: its mean and quantiles over the parameters and her herd's effect."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from scipy.special import expit, ndtr

from herdstat.families.normal import gauss_hermite
from herdstat.risk.cows import Cows
from herdstat.risk.posterior.products import LARGEST_EFFECT, predict_cow, to_odds
from herdstat.risk.scoring.effects import Evidence, effects_at, runs
from herdstat.risk.scoring.grid import CELLS, EDGE, WIDTH, Draws
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel
from herdstat.runtime.threads import on_threads

Item = TypeVar("Item")

_PIECE = 20_000


def cow_risks(draws: Draws, cows: Cows, evidence: Evidence, mean: bool, shares: Sequence[float] = ()) -> Floats:
    """(mean + shares, cows): the mean if it is wanted, then the quantiles."""
    found, wanted = np.empty((mean + len(shares), len(cows))), np.array(shares, float)
    nodes, weights = _rule(int(np.clip(4 * np.mean(draws.sd**2), 10, 64)))

    def score(piece: tuple[int, Ints]) -> None:
        group, rows = piece
        cdf, room = evidence.cdf(group, draws), np.empty(len(draws.sd))
        herd, risks = (cows.design[rows], cows.offset[rows], draws.coefficients), np.empty(len(rows))
        if mean:
            growth = np.exp(np.minimum(effects_at(cdf, draws, nodes), LARGEST_EFFECT))
            _means(*herd, growth, weights, risks, room)
            found[0, rows] = risks
        for place, share in enumerate(wanted, mean):
            guess = float(effects_at(cdf, draws, np.array([[share]])).mean())
            _quantiles(*herd, cdf, 1 / (draws.sd * WIDTH), share, guess, risks, room)
            found[place, rows] = expit(risks)

    groups = runs(evidence.group[cows.herd])
    pieces = [(group, rows[first : first + _PIECE]) for group, rows in groups for first in range(0, len(rows), _PIECE)]
    for_each(score, pieces, len(cows))
    return found


def for_each(work: Callable[[Item], None], pieces: list[Item], n_cows: int) -> None:
    """On threads, if there are enough cows to repay them."""
    list((on_threads if n_cows > _PIECE else map)(work, pieces))


@cache
def _rule(points: int) -> tuple[Floats, Floats]:
    """Gauss–Hermite nodes as shares of a distribution, which carries the rule over to a slice or an update."""
    nodes, weights = gauss_hermite(points)
    return ndtr(nodes[:, None]), weights


@lean_kernel
def _means(
    design: Floats, offset: Floats, coefficients: Floats, growth: Floats, weights: Floats, risks: Floats, odds: Floats
) -> None:
    """risks[i] = the mean over d of Σ_k weights[k] o / (1 + o), where o = exp(η[i, d]) growth[k, d]."""
    for cow in range(len(design)):
        predict_cow(design, offset, cow, coefficients, odds)
        to_odds(odds)
        risk = 0.0
        for k in range(len(weights)):
            row, total = growth[k], 0.0
            for d in range(len(odds)):
                total += odds[d] * row[d] / (1.0 + odds[d] * row[d])
            risk += weights[k] * total
        risks[cow] = min(risk / len(odds), 1.0)


@lean_kernel
def _quantiles(
    design: Floats,
    offset: Floats,
    coefficients: Floats,
    cdf: Floats,
    per_cell: Floats,
    share: float,
    guess: float,
    found: Floats,
    predictor: Floats,
) -> None:
    """found[i] = the t at which the mean over d of P(η[i, d] + effect ≤ t) is `share`, by bracketed Newton steps."""
    n_draws, reach = len(predictor), 0.0
    for d in range(n_draws):
        reach = max(reach, EDGE / WIDTH / per_cell[d])
    for cow in range(len(design)):
        predict_cow(design, offset, cow, coefficients, predictor)
        centre = squares = 0.0
        for d in range(n_draws):
            centre += predictor[d] / n_draws
        for d in range(n_draws):
            squares += (predictor[d] - centre) ** 2
        low, high, at = centre - math.sqrt(squares) - reach, centre + math.sqrt(squares) + reach, centre + guess
        for _ in range(100):
            below = slope = 0.0
            for d in range(n_draws):
                place = min(max((at - predictor[d]) * per_cell[d] + CELLS / 2, 0.0), CELLS - 1e-9)
                cell = np.uint32(place)
                left = cdf[cell, d]
                mass = cdf[cell + np.uint32(1), d] - left
                below += left + (place - cell) * mass
                slope += mass * per_cell[d]
            gap, step = share - below / n_draws, (share * n_draws - below) / slope
            low, high = (at, high) if gap > 0.0 else (low, at)
            is_inside = low <= at + step <= high
            at = at + step if is_inside else 0.5 * (low + high)
            if (
                is_inside and abs(step) < 0.02 and abs(gap) < 0.03 * min(share, 1.0 - share, 0.05)
            ) or high - low < 1e-7:
                break
        found[cow] = at
