"""The likelihood with the herd effects integrated out. Inner loops run over sets of parameters, and vectorise."""

import math

import numpy as np

from herdstat.families.elementary import clipped, exp, log
from herdstat.risk.posterior.products import (
    LARGEST_EFFECT,
    LARGEST_PREDICTOR,
    predict_cow,
    subtract_normalisers,
    to_odds,
)
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel


def integrate(
    herds: tuple[Floats, Floats, Floats, Ints], parameters: Floats, rule: Floats, with_gradient: bool
) -> tuple[Floats, Floats]:
    """Σ_h log ∫ Π_i Bernoulli(y_i | η_i + σe) f(e; α) de, by adaptive Gauss–Hermite quadrature, and its gradient.

    `herds` is the design (cows, terms), offset, outcome and each herd's start. `parameters` is (terms + 2, sets): the
    coefficients, σ and α. f is the skew-normal density with mean 0 and variance 1. `rule` is (2, points): the nodes z,
    and log(weight) + z²/2.
    """
    sets = parameters.shape[1]
    value, gradient = np.zeros(sets), np.zeros(parameters.shape)
    odds = np.empty((int(np.diff(herds[3]).max()), sets))
    room = odds, np.empty((4, rule.shape[1], sets)), np.empty((7, sets))
    _integrate(*herds, parameters, rule, bool(parameters[-1].any()), with_gradient, value, gradient, *room)
    return value, gradient


@lean_kernel
def _integrate(
    design: Floats,
    offset: Floats,
    outcome: Floats,
    starts: Ints,
    parameters: Floats,
    rule: Floats,
    is_skewed: bool,
    with_gradient: bool,
    value: Floats,
    gradient: Floats,
    odds: Floats,
    at_nodes: Floats,
    room: Floats,
) -> None:
    terms, sets, points = design.shape[1], len(value), rule.shape[1]
    coefficients, sd, skew = parameters[:terms], parameters[terms], parameters[terms + 1]
    effects, growths, weights, skew_slopes = at_nodes[0], at_nodes[1], at_nodes[2], at_nodes[3]
    mode, width, top, total, spare = room[0], room[1], room[2], room[3], room[4]
    for herd in range(len(starts) - 1):
        first, size, cases = starts[herd], starts[herd + 1] - starts[herd], 0.0
        for cow in range(size):
            row, sick = odds[cow], outcome[first + cow]
            predict_cow(design, offset, first + cow, coefficients, row)
            cases += sick
            for d in range(sets):
                value[d] += sick * row[d] - max(row[d] - LARGEST_PREDICTOR, 0.0)
            to_odds(row)
        _find_mode(odds, size, cases, sd, room)
        for k in range(points):
            effect, growth, weight = effects[k], growths[k], weights[k]
            node, log_weight = rule[0, k], rule[1, k]
            for d in range(sets):
                effect[d] = mode[d] + node * width[d]
            for d in range(sets):
                shift = sd[d] * effect[d]
                growth[d] = exp(clipped(shift, LARGEST_EFFECT))
                weight[d] = log_weight + cases * shift - size * max(shift - LARGEST_EFFECT, 0.0) - 0.5 * effect[d] ** 2
            subtract_normalisers(odds, size, growth, weight, spare)
            if is_skewed:
                _add_skew(effect, skew, weight, skew_slopes[k], with_gradient)
            for d in range(sets):
                top[d] = weight[d] if k == 0 or weight[d] > top[d] else top[d]
        for d in range(sets):
            total[d] = 0.0
        for k in range(points):
            weight = weights[k]
            for d in range(sets):
                weight[d] = exp(weight[d] - top[d])
                total[d] += weight[d]
        for d in range(sets):
            value[d] += top[d] + log(total[d] * width[d])
        if with_gradient:
            _add_gradient(design[first : first + size], outcome[first:], odds, at_nodes, total, is_skewed, gradient)


@lean_kernel
def _find_mode(odds: Floats, size: int, cases: float, sd: Floats, room: Floats) -> None:
    """room[0] and room[1] become the mode of e under a normal f, and the SD there. Newton's method, in a bracket."""
    mode, width, low, high, growth, expected, spread = room[0], room[1], room[2], room[3], room[4], room[5], room[6]
    for d in range(len(sd)):
        mode[d] = 0.0
        high[d] = abs(sd[d]) * size + 1.0
        low[d] = -high[d]
    for _ in range(60):
        for d in range(len(sd)):
            growth[d] = exp(clipped(sd[d] * mode[d], LARGEST_EFFECT))
            expected[d] = spread[d] = 0.0
        for cow in range(size):
            row = odds[cow]
            for d in range(len(sd)):
                well = 1.0 / (1.0 + row[d] * growth[d])
                expected[d] += 1.0 - well
                spread[d] += well * (1.0 - well)
        moving = 0
        for d in range(len(sd)):
            slope, bend = sd[d] * (cases - expected[d]) - mode[d], 1.0 + sd[d] ** 2 * spread[d]
            below, above = (mode[d], high[d]) if slope > 0.0 else (low[d], mode[d])
            moved = mode[d] + clipped(slope / bend, 2.5 / abs(sd[d]))
            mode[d] = moved if (moved >= below) & (moved <= above) else 0.5 * (below + above)
            low[d], high[d], width[d] = below, above, 1.0 / math.sqrt(bend)
            moving += slope * slope > 1e-3 * bend
        if not moving:
            break


@lean_kernel
def _add_skew(effect: Floats, skew: Floats, weight: Floats, slope: Floats, with_gradient: bool) -> None:
    """weight += log f(e; α) − log φ(e), and slope is its derivative in α.

    f = 2c φ(z) Φ(αz) with z = m + ce, m = α √(2 / π(1 + α²)) and c² = 1 − m².
    """
    for d in range(len(skew)):
        alpha, e = skew[d], effect[d]
        root = math.sqrt(2.0 / math.pi / (1.0 + alpha * alpha))
        m = alpha * root
        c = math.sqrt(1.0 - m * m)
        z = m + c * e
        twice_cdf = max(math.erfc(-alpha * z * math.sqrt(0.5)), 1e-300)
        weight[d] += 0.5 * (e * e - z * z) + math.log(c * twice_cdf)
        if with_gradient:
            dm = root / (1.0 + alpha * alpha)
            dc = -m * dm / c
            hazard = math.sqrt(2.0 / math.pi) * math.exp(-0.5 * (alpha * z) ** 2) / twice_cdf
            slope[d] = dc / c + (alpha * hazard - z) * (dm + dc * e) + hazard * z


@lean_kernel
def _add_gradient(
    design: Floats, outcome: Floats, odds: Floats, at_nodes: Floats, total: Floats, is_skewed: bool, gradient: Floats
) -> None:
    """One herd's score is the mean, over its nodes, of the score with the effect known."""
    effects, growths, weights, skew_slopes = at_nodes[0], at_nodes[1], at_nodes[2], at_nodes[3]
    terms = design.shape[1]
    for d in range(len(total)):
        for cow in range(len(design)):
            residual = moment = 0.0
            for k in range(len(weights)):
                part = weights[k, d] * (outcome[cow] - 1.0 + 1.0 / (1.0 + odds[cow, d] * growths[k, d]))
                residual += part
                moment += part * effects[k, d]
            for j in range(terms):
                gradient[j, d] += residual / total[d] * design[cow, j]
            gradient[terms, d] += moment / total[d]
        if is_skewed:
            for k in range(len(weights)):
                gradient[terms + 1, d] += weights[k, d] * skew_slopes[k, d] / total[d]
