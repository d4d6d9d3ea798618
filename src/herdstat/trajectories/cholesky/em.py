"""EM for the paper's eight covariance models: the driver, and an M step under which the likelihood never falls."""

import math
from typing import NamedTuple

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, lean_kernel
from herdstat.trajectories.cholesky.e_step import (
    LOG_DF,
    LOG_WEIGHT,
    MEAN,
    PackedHerds,
    Scratch,
    Totals,
    expect,
    log_minus_digamma,
    tally_partition,
)

FEWEST_DF, FIRST_DF, MOST_DF = 2.0, 10.0, 200.0
COLLAPSED, STOPPED, CONVERGED = 0, 1, 2
# A small cluster that is this much tighter than the rest, in any direction, is a chance alignment of its herds.
NARROWEST_RATIO = 0.01
SMALL_CLUSTER_FACTOR = 3.0
LEAST_VARIANCE = 1e-10
"""On data scaled to a variance of about one, anything less is a tie or rounding."""


class Constraints(NamedTuple):
    equal_t: bool
    equal_d: bool
    isotropic: bool
    heavy_tails: bool
    basis: Floats
    """(0, dim) for free means; otherwise the one or two vectors that span them."""
    fewest_herds: float
    """A cluster with less weight than this has collapsed."""


@lean_kernel
def iterate(
    sample: PackedHerds,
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
            if not _maximise(sample, constraints, totals, scratch, parameters):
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


@inlined
def _maximise(
    sample: PackedHerds, constraints: Constraints, totals: Totals, scratch: Scratch, parameters: Floats
) -> bool:
    """Update `parameters` (G, ·) in place. False if a cluster is empty or a covariance singular."""
    herds, dim = len(sample.pattern), len(sample.contrasts)
    for g in range(len(parameters)):
        if not totals.size[g] > 0.5:
            return False
        parameters[g, LOG_WEIGHT] = math.log(totals.size[g] / herds)
        _update_mean_and_scatter(sample, constraints.basis, totals, g, scratch, parameters[g])
    # A hard partition has no t weights, and leaves ν as it is.
    if constraints.heavy_tails and totals.tails[0] != 0.0:
        log_df = math.log(_best_df(totals.tails[0] / herds))
        for g in range(len(parameters)):
            parameters[g, LOG_DF] = log_df
    if not _update_t(constraints, totals.size, scratch.matrices, dim, parameters):
        return False
    return _update_d(constraints, totals.size, scratch.matrices, dim, parameters)


@inlined
def _update_mean_and_scatter(
    sample: PackedHerds, basis: Floats, totals: Totals, g: int, scratch: Scratch, row: Floats
) -> None:
    """Move the mean, and write the covariance S_g about the new mean to `scratch.matrices[g]`."""
    contrasts, scatter, half = sample.contrasts, scratch.matrices[g], scratch.matrices[-1]
    first, shift, mass = scratch.line[0], scratch.line[1], totals.mass[g]
    dim, p = contrasts.shape
    for r in range(dim):
        first[r] = 0.0
        for k in range(p):
            first[r] += contrasts[r, k] * totals.first[g, k]
            total = 0.0
            for j in range(r + 1 + p - dim):
                total += contrasts[r, j] * totals.second[g, max(j, k), min(j, k)]
            half[r, k] = total
        shift[r] = row[MEAN + r] + first[r] / mass
    if len(basis):
        _project(shift, basis, row)
    for r in range(dim):
        shift[r] -= row[MEAN + r]
        row[MEAN + r] += shift[r]
        for j in range(r + 1):
            total = mass * shift[r] * shift[j] - first[r] * shift[j] - shift[r] * first[j]
            for k in range(j + 1 + p - dim):
                total += half[r, k] * contrasts[j, k]
            scatter[r, j] = scatter[j, r] = (total + (mass * sample.blur if j == r else 0.0)) / totals.size[g]


@inlined
def _project(mean: Floats, basis: Floats, row: Floats) -> None:
    """Generalised least squares in place: X (XᵀΣ⁻¹X)⁻¹ XᵀΣ⁻¹ mean, where X has one or two columns."""
    dim = basis.shape[1]
    aa = ab = bb = ay = by = 0.0
    for r in range(dim):
        a = b = y = 0.0
        for j in range(r + 1):
            t = row[MEAN + (2 + r) * dim + j]
            a, b, y = a + t * basis[0, j], b + t * basis[-1, j], y + t * mean[j]
        w = math.exp(-row[MEAN + dim + r])
        aa, ab, bb, ay, by = aa + w * a * a, ab + w * a * b, bb + w * b * b, ay + w * a * y, by + w * b * y
    second = (aa * by - ab * ay) / (aa * bb - ab * ab) if len(basis) == 2 else 0.0
    first = (ay - ab * second) / aa
    for r in range(dim):
        mean[r] = first * basis[0, r] + second * basis[-1, r]


@inlined
def _update_t(constraints: Constraints, count: Floats, matrices: Floats, dim: int, parameters: Floats) -> bool:
    """Row r of T is −M[<r,<r]⁻¹ M[<r,r], with M = S_g, or Σ n_g S_g / d_gr where T is shared."""
    clusters, pooled = len(parameters), matrices[-1]
    # Only where T is shared and D is not does each row have a matrix of its own.
    by_row = constraints.equal_t and not constraints.equal_d
    for g in range(1 if constraints.equal_t else clusters):
        for r in range(1, dim):
            if by_row or r == 1:
                size = r + 1 if by_row else dim
                for j in range(size):
                    for k in range(j + 1):
                        pooled[j, k] = 0.0
                for h in range(g, clusters if constraints.equal_t else g + 1):
                    weight = count[h] * math.exp(-parameters[h, MEAN + dim + r]) if by_row else count[h]
                    for j in range(size):
                        for k in range(j + 1):
                            pooled[j, k] += weight * matrices[h, j, k]
                if not _factorise(pooled, size):
                    return False
            t = parameters[g, MEAN + (2 + r) * dim :]
            for j in range(r - 1, -1, -1):
                total = 0.0
                for k in range(j + 1, r + 1):
                    total -= t[k] * pooled[k, j]
                t[j] = total
    for g in range(1, clusters if constraints.equal_t else 0):
        for k in range(MEAN + 2 * dim, parameters.shape[1]):
            parameters[g, k] = parameters[0, k]
    return True


@inlined
def _factorise(matrix: Floats, size: int) -> bool:
    """LDLᵀ in place, with L below the diagonal and D on it. False if the matrix is singular."""
    for j in range(size):
        for k in range(j):
            total = matrix[j, k]
            for m in range(k):
                total -= matrix[j, m] * matrix[k, m] * matrix[m, m]
            matrix[j, k] = total / matrix[k, k]
        pivot = matrix[j, j]
        for k in range(j):
            pivot -= matrix[j, k] * matrix[j, k] * matrix[k, k]
        if not pivot > LEAST_VARIANCE * matrix[j, j]:
            return False
        matrix[j, j] = pivot
    return True


@inlined
def _update_d(constraints: Constraints, count: Floats, matrices: Floats, dim: int, parameters: Floats) -> bool:
    """d_gr = (T_g S_g T_gᵀ)_rr, averaged over r where D is isotropic and pooled over g where it is equal."""
    clusters = len(parameters)
    for g in range(clusters):
        d, mean = parameters[g, MEAN + dim :], 0.0
        for r in range(dim):
            t, total = parameters[g, MEAN + (2 + r) * dim :], 0.0
            for j in range(r + 1):
                for k in range(r + 1):
                    total += t[j] * matrices[g, j, k] * t[k]
            d[r] = total
            mean += total / dim
        for r in range(dim if constraints.isotropic else 0):
            d[r] = mean
    for column in range(MEAN + dim, MEAN + 2 * dim):
        pooled = herds = 0.0
        for g in range(clusters):
            pooled += count[g] * parameters[g, column]
            herds += count[g]
        for g in range(clusters):
            variance = pooled / herds if constraints.equal_d else parameters[g, column]
            if not variance > LEAST_VARIANCE:
                return False
            parameters[g, column] = math.log(variance)
    return True


@inlined
def _best_df(mean_tails: float) -> float:
    """The ν that solves log(ν/2) − ψ(ν/2) + 1 + mean E[log u − u] = 0, within its bounds."""
    target = max(-1.0 - mean_tails, 1e-9)
    half = 0.5 / target
    # x (log x − ψ(x)) stays between ½ and 1, so this settles in a few rounds.
    for _ in range(20):
        ratio = log_minus_digamma(half) / target
        half *= ratio
        if abs(ratio - 1.0) < 1e-10:
            break
    return min(max(2.0 * half, FEWEST_DF), MOST_DF)
