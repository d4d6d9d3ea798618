"""Run EM from a batch of starts."""

import math

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, lean_kernel
from herdstat.trajectories.em.expectation import expect, tally_partition
from herdstat.trajectories.em.layout import (
    FEWEST_DF,
    LOG_DF,
    LOG_WEIGHT,
    MEAN,
    MOST_DF,
    Constraints,
    Sample,
    Scratch,
    Totals,
)
from herdstat.trajectories.em.maximisation import maximise

COLLAPSED, STOPPED, CONVERGED = 0, 1, 2
# A small cluster that is this much tighter than the rest, in any direction, is a chance alignment of its herds.
NARROWEST_RATIO = 0.01
SMALL_CLUSTER_FACTOR = 3.0


@lean_kernel
def iterate(
    sample: Sample,
    constraints: Constraints,
    starts: Floats,
    partitions: Ints,
    tolerance: float,
    totals: Totals,
    scratch: Scratch,
    history: Floats,
    traces: Floats,
    outcomes: Ints,
) -> None:
    """Improve each of `starts` (S, G, ·) in place, until an EM step gains less than `tolerance`.

    The first len(partitions) starts begin from those hard partitions (·, n), and the others from their parameters,
    which may be another model's. After every two steps it tries a leap along their path (SQUAREM; Varadhan and Roland
    2008), and keeps it only if the likelihood rose. `traces` (S, most steps) gets the log-likelihood after each step,
    and `outcomes` (S, 2) how the run ended and its number of steps. `history` (3, G, ·) is working space.
    """
    no_memberships = history[0, :0]
    for s in range(len(starts)):
        parameters = starts[s]
        if s < len(partitions):
            tally_partition(sample.filled, partitions[s], totals)
        else:
            expect(sample, parameters, constraints.heavy_tails, totals, scratch, no_memberships)
        outcome, steps, previous, reach = STOPPED, 0, -math.inf, 4.0
        while outcome == STOPPED and steps < traces.shape[1]:
            phase = steps % 3
            if phase:
                _copy(parameters, history[phase - 1])
            if not maximise(sample, constraints, totals, scratch, parameters):
                outcome = COLLAPSED
                break
            leapt = False
            if phase == 2:
                _copy(parameters, history[2])
                leapt = _leap(history, reach, parameters)
            while True:
                loglik = expect(sample, parameters, constraints.heavy_tails, totals, scratch, no_memberships)
                if not leapt or loglik >= previous:
                    break
                _copy(history[2], parameters)
                leapt, reach = False, max(2.0, reach / 4.0)
            if leapt:
                reach *= 2.0
            elif not math.isfinite(loglik):
                outcome = COLLAPSED
            elif loglik - previous < tolerance:
                outcome = CONVERGED
            traces[s, steps] = previous = loglik
            steps += 1
        if _has_collapsed(constraints.fewest_herds, totals.size, len(sample.contrasts), parameters):
            outcome = COLLAPSED
        outcomes[s, 0], outcomes[s, 1] = outcome, steps


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for g in range(len(source)):
        for k in range(source.shape[1]):
            target[g, k] = source[g, k]


@inlined
def _leap(history: Floats, reach: float, parameters: Floats) -> bool:
    """θ₀ + 2αr + α²v, with r and v the first and second differences of three iterates and α = |r|/|v| up to `reach`.

    Every constraint is linear in the stored parameters, so the result is still in the model.
    """
    clusters, length = parameters.shape
    speed = bend = 0.0
    for g in range(clusters):
        for k in range(length):
            speed += (history[1, g, k] - history[0, g, k]) ** 2
            bend += (history[2, g, k] - 2.0 * history[1, g, k] + history[0, g, k]) ** 2
    if not speed > bend:
        return False
    alpha, weights = min(math.sqrt(speed / bend), reach), 0.0
    for g in range(clusters):
        for k in range(length):
            r = history[1, g, k] - history[0, g, k]
            v = history[2, g, k] - history[1, g, k] - r
            parameters[g, k] = history[0, g, k] + alpha * (2.0 * r + alpha * v)
        parameters[g, LOG_DF] = min(max(parameters[g, LOG_DF], math.log(FEWEST_DF)), math.log(MOST_DF))
        weights += math.exp(parameters[g, LOG_WEIGHT])
    for g in range(clusters):
        parameters[g, LOG_WEIGHT] -= math.log(weights)
    return True


@inlined
def _has_collapsed(fewest_herds: float, count: Floats, dim: int, parameters: Floats) -> bool:
    for g in range(len(parameters)):
        # Half a herd of slack, since memberships are never quite one.
        if not count[g] > fewest_herds - 0.5:
            return True
        for column in range(MEAN + dim, MEAN + 2 * dim if count[g] < SMALL_CLUSTER_FACTOR * fewest_herds else 0):
            pooled = herds = 0.0
            for h in range(len(parameters)):
                pooled += count[h] * math.exp(parameters[h, column])
                herds += count[h]
            if math.exp(parameters[g, column]) < NARROWEST_RATIO * pooled / herds:
                return True
    return False
