"""The M step of all eight covariance models. Each part maximises given the others, so the likelihood never falls."""

import math

from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined
from herdstat.trajectories.em.layout import LOG_DF, LOG_WEIGHT, MEAN, Constraints, Sample, Scratch, Totals
from herdstat.trajectories.em.tails import best_df

LEAST_VARIANCE = 1e-10
"""On data scaled to a variance of about one, anything less is a tie or rounding."""


@inlined
def maximise(sample: Sample, constraints: Constraints, totals: Totals, scratch: Scratch, parameters: Floats) -> bool:
    """Update `parameters` (G, ·) in place. False if a cluster is empty or a covariance singular."""
    herds, dim = len(sample.pattern), len(sample.contrasts)
    for g in range(len(parameters)):
        if not totals.size[g] > 0.5:
            return False
        parameters[g, LOG_WEIGHT] = math.log(totals.size[g] / herds)
        _update_mean_and_scatter(sample, constraints.basis, totals, g, scratch, parameters[g])
    # A hard partition has no t weights, and leaves ν as it is.
    if constraints.heavy_tails and totals.tails[0] != 0.0:
        log_df = math.log(best_df(totals.tails[0] / herds))
        for g in range(len(parameters)):
            parameters[g, LOG_DF] = log_df
    if not _update_t(constraints, totals.size, scratch.matrices, dim, parameters):
        return False
    return _update_d(constraints, totals.size, scratch.matrices, dim, parameters)


@inlined
def _update_mean_and_scatter(
    sample: Sample, basis: Floats, totals: Totals, g: int, scratch: Scratch, row: Floats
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
