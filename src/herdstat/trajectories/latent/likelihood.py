"""The E step of the latent class model, for a batch of mixtures at once.

In cluster g, a herd's visits are normal with mean μ and covariance C = Σ + diag(noise). With W = C⁻¹ and
α = W(y − μ), the gradient of the log density is α for μ, and (ααᵀ − W)/2 for Σ. A missed visit has a vast noise. A
censored one is stood in for by a normal observation, found by expectation propagation. Herds are the last axis of
every array, so that the loops over them run on vector instructions.
"""

import math
from typing import NamedTuple

import numpy as np

from herdstat.families.elementary import exp, log
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, inlined_sums, lean_kernel

VAST = 1e8
_BLOCK = 64
_DAMPING = 0.7


class Batch(NamedTuple):
    """Data sets of the same size, as the kernel takes them."""

    visits: Floats
    """(sets, 3, times, herds): value, noise and side."""
    by_herd: Floats
    """(sets, 3, herds): a constant of the log density; that of an outlier; for shapes, the number of contrasts."""
    contrasts: Floats
    """(dim, times): the directions in which clusters differ. A shape has no level, so it has one fewer."""

    @property
    def is_shape(self) -> bool:
        return len(self.contrasts) < self.visits.shape[2]

    @property
    def herds(self) -> int:
        return self.visits.shape[3]


class Gradients(NamedTuple):
    """Sums over herds, weighted by their membership, for each run and cluster."""

    loglik: Floats
    size: Floats
    members: Floats
    """The number of herds for which the cluster is the likeliest."""
    score: Floats
    """Σα"""
    information: Floats
    """ΣW"""
    scatter: Floats
    """Σααᵀ"""
    log_joint: Floats
    """(runs, clusters, herds) log weight + log density, if it was asked for."""


def first_sites(batch: Batch, sets: Ints, clusters: int) -> np.ndarray:
    """(runs, clusters, 2, times, herds): the precision of each censored visit's stand-in, and that times its value."""
    value, noise, side = batch.visits.transpose(1, 0, 2, 3)
    if not side.any():
        return np.empty((0,) * 5, np.float32)
    precision = 0.5 / (noise + 0.1)
    sites = np.stack([precision, precision * value + 0.5 * side * np.sqrt(precision)], axis=1).astype(np.float32)
    return np.repeat(sites[sets, None], clusters, axis=1)


def e_step(
    batch: Batch,
    sets: Ints,
    log_weights: Floats,
    means: Floats,
    covariances: Floats,
    sites: np.ndarray,
    slots: Ints,
    sweeps: int = 1,
    by_herd: bool = False,
) -> Gradients:
    """Run r is of data set `sets[r]`, and improves `sites[slots[r]]` in `sweeps` rounds. Outliers' weight is last."""
    runs, clusters, times = means.shape
    loglik, members = np.zeros(runs), np.zeros((runs, clusters + 1))
    sums = np.zeros((runs, clusters, 2, times + 1, times))
    log_joint = np.empty((runs, clusters, batch.herds * by_herd))
    _accumulate(
        batch.visits,
        batch.by_herd,
        batch.is_shape,
        sets,
        slots,
        np.ascontiguousarray(log_weights),
        np.ascontiguousarray(means),
        np.ascontiguousarray(covariances),
        sites,
        sweeps if len(sites) else 1,
        np.empty((clusters, times + 2, times, _BLOCK)),
        np.empty((clusters + 1, _BLOCK)),
        np.empty((times + 3, _BLOCK)),
        loglik,
        members,
        sums,
        log_joint,
    )
    score, size = sums[:, :, 0, -1], sums[:, :, 1, -1, 0]
    squares = sums[..., :-1, :] + np.tril(sums[..., :-1, :], -1).swapaxes(-1, -2)
    return Gradients(loglik, size, members[:, :-1], score, squares[:, :, 0], squares[:, :, 1], log_joint)


@lean_kernel
def _accumulate(
    visits: Floats,
    by_herd: Floats,
    is_shape: bool,
    sets: Ints,
    slots: Ints,
    log_weights: Floats,
    means: Floats,
    covariances: Floats,
    sites: np.ndarray,
    sweeps: int,
    work: Floats,
    share: Floats,
    spare: Floats,
    loglik: Floats,
    members: Floats,
    sums: Floats,
    log_joint: Floats,
) -> None:
    """`work[g]` holds the lower triangle of W in its first p rows, then α, then what a shape's scale adds to ααᵀ."""
    clusters, p, herds = len(work), visits.shape[2], visits.shape[3]
    for run in range(len(sets)):
        data, slot = sets[run], slots[run]
        for start in range(0, herds, _BLOCK):
            size = min(_BLOCK, herds - start)
            for g in range(clusters):
                for _ in range(sweeps):
                    for i in range(size):
                        share[g, i] = log_weights[run, g] + by_herd[data, 0, start + i]
                        spare[p, i] = 0.0
                    for j in range(p):
                        for k in range(j + 1):
                            entry = covariances[run, g, j, k]
                            for i in range(size):
                                work[g, j, k, i] = entry
                        for i in range(size):
                            value, noise = visits[data, 0, j, start + i], visits[data, 1, j, start + i]
                            if visits[data, 2, j, start + i] != 0.0:
                                noise = 1.0 / sites[slot, g, 0, j, start + i]
                                value = noise * sites[slot, g, 1, j, start + i]
                            work[g, j, j, i] += noise
                            work[g, p + 1, j, i] = value - means[run, g, j]
                    _invert(work, g, size, spare, share)
                    _multiply(work, g, size, spare)
                    for j in range(p if len(sites) else 0):
                        for i in range(size):
                            side = visits[data, 2, j, start + i]
                            if side != 0.0:
                                limit, noise = visits[data, 0, j, start + i], visits[data, 1, j, start + i]
                                precision, pull = sites[slot, g, 0, j, start + i], sites[slot, g, 1, j, start + i]
                                correction, precision, pull = _propagate(
                                    limit, noise, side, precision, pull, work[g, j, j, i], work[g, p, j, i]
                                )
                                share[g, i] += correction
                                sites[slot, g, 0, j, start + i], sites[slot, g, 1, j, start + i] = precision, pull
                if is_shape:
                    _integrate_scale(visits[data, 0], by_herd[data, 2], start, work, g, size, spare, share)
                for i in range(size):
                    share[g, i] -= 0.5 * spare[p, i]
                    if log_joint.shape[2]:
                        log_joint[run, g, start + i] = share[g, i]
            for i in range(size):
                share[clusters, i] = log_weights[run, clusters] + by_herd[data, 1, start + i]
            loglik[run] += _normalise(share, size, spare, members[run])
            for g in range(clusters):
                _add(work, share, g, size, is_shape, sums[run, g])


@inlined
def _invert(work: Floats, g: int, size: int, spare: Floats, share: Floats) -> None:
    """Gauss–Jordan elimination on the lower triangle of C, in place. Takes ½ log det C from `share[g]`."""
    p = work.shape[2]
    for k in range(p):
        for i in range(size):
            share[g, i] -= 0.5 * log(work[g, k, k, i])
            spare[p + 1, i] = work[g, k, k, i] = 1.0 / work[g, k, k, i]
        for j in range(p):
            if j == k:
                continue
            # Among the rows already eliminated, the table holds the inverse; elsewhere, what is left of C.
            sign, row, column = (-1.0, k, j) if j < k else (1.0, j, k)
            for i in range(size):
                spare[j, i] = work[g, row, column, i]
                work[g, row, column, i] = sign * spare[j, i] * spare[p + 1, i]
            for m in range(j + 1):
                if m != k:
                    for i in range(size):
                        work[g, j, m, i] -= work[g, row, column, i] * spare[m, i]


@inlined
def _multiply(work: Floats, g: int, size: int, spare: Floats) -> None:
    """Row p becomes W times row p + 1, and the product of the two rows is added to `spare[p]`."""
    p = work.shape[2]
    for j in range(p):
        for k in range(p):
            row, column = max(j, k), min(j, k)
            for i in range(size):
                spare[j, i] = (spare[j, i] if k else 0.0) + work[g, row, column, i] * work[g, p + 1, k, i]
        for i in range(size):
            work[g, p, j, i] = spare[j, i]
            spare[p, i] += spare[j, i] * work[g, p + 1, j, i]


@inlined
def _propagate(
    limit: float, noise: float, side: float, precision: float, pull: float, w: float, alpha: float
) -> tuple[float, float, float]:
    """The log of a censored visit's probability over its stand-in's density, and a better stand-in.

    The herd's other visits put the true value at `mean`, with a `variance`. The stand-in is the normal observation
    that would change those two as the censored visit does.
    """
    mean, variance = pull / precision - alpha / w, max(1.0 / w - 1.0 / precision, 0.0)
    sd = math.sqrt(variance + noise)
    u = min(side * (mean - limit) / sd, 5.0)
    if u > -25.0:
        tail = 0.5 * math.erfc(-u / math.sqrt(2.0))
        hazard, log_tail = math.exp(-0.5 * u * u) / math.sqrt(2.0 * math.pi) / tail, math.log(tail)
    else:
        hazard = -u - 1.0 / u
        log_tail = -0.5 * u * u - math.log(hazard * math.sqrt(2.0 * math.pi))
    better = 1.0 / max(sd * sd / (hazard * (hazard + u)) - variance, 0.5 * noise + 1e-12)
    value = mean + side * sd / (hazard + u)
    correction = log_tail + 0.5 * (alpha * alpha / w - math.log(w / (2.0 * math.pi)))
    return correction, precision + _DAMPING * (better - precision), pull + _DAMPING * (better * value - pull)


@inlined
def _integrate_scale(
    values: Floats, contrasts: Floats, start: int, work: Floats, g: int, size: int, spare: Floats, share: Floats
) -> None:
    """A shape y is known only up to a factor r. Its density is ∫ rᵈ f(ry) d log r, by Laplace's method."""
    p = work.shape[2]
    for j in range(p):
        for k in range(p):
            row, column = max(j, k), min(j, k)
            for i in range(size):
                spare[j, i] = (spare[j, i] if k else 0.0) + work[g, row, column, i] * values[k, start + i]
        for i in range(size):
            spare[p + 1, i] = (spare[p + 1, i] if j else 0.0) + values[j, start + i] * spare[j, i]
            spare[p + 2, i] = (spare[p + 2, i] if j else 0.0) + values[j, start + i] * work[g, p, j, i]
    for i in range(size):
        a, cross, d = spare[p + 1, i], spare[p + 2, i], contrasts[start + i]
        r = (a - cross + math.sqrt((a - cross) ** 2 + 4.0 * a * d)) / (2.0 * a)
        curvature = a * r * r + d
        bias = a * r**3 / curvature**2
        share[g, i] += d * log(r) - 0.5 * log(curvature)
        spare[p, i] += (r - 1.0) * (2.0 * cross + (r - 1.0) * a)
        spare[p + 1, i], spare[p + 2, i] = r - bias - 1.0, math.sqrt(r * r / curvature - bias * bias)
    for j in range(p):
        for i in range(size):
            work[g, p, j, i] += spare[p + 1, i] * spare[j, i]
            work[g, p + 1, j, i] = spare[p + 2, i] * spare[j, i]


@inlined_sums
def _normalise(share: Floats, size: int, spare: Floats, members: Floats) -> float:
    """Turn log densities into memberships in place. Returns their log-likelihood."""
    for g in range(len(share)):
        for i in range(size):
            spare[0, i] = max(spare[0, i], share[g, i]) if g else share[g, i]
    for g in range(len(share)):
        likeliest = 0.0
        for i in range(size):
            likeliest += 1.0 if share[g, i] == spare[0, i] else 0.0
            share[g, i] = exp(max(share[g, i] - spare[0, i], -100.0))
            spare[1, i] = (spare[1, i] if g else 0.0) + share[g, i]
        members[g] += likeliest
    for g in range(len(share)):
        for i in range(size):
            share[g, i] /= spare[1, i]
    loglik = 0.0
    for i in range(size):
        loglik += spare[0, i] + log(spare[1, i])
    return loglik


@inlined_sums
def _add(work: Floats, share: Floats, g: int, size: int, is_shape: bool, sums: Floats) -> None:
    """`sums[0]` gets ΣW with Σα below it, and `sums[1]` gets Σααᵀ with the cluster's size below it."""
    p, of_scale = work.shape[2], 1.0 if is_shape else 0.0
    for j in range(p):
        count = score = 0.0
        for k in range(j + 1):
            count = score = information = scatter = 0.0
            for i in range(size):
                count += share[g, i]
                score += share[g, i] * work[g, p, j, i]
                information += share[g, i] * work[g, j, k, i]
                added = of_scale * work[g, p + 1, j, i] * work[g, p + 1, k, i]
                scatter += share[g, i] * (work[g, p, j, i] * work[g, p, k, i] + added)
            sums[0, j, k] += information
            sums[1, j, k] += scatter
        sums[0, p, j] += score
        sums[1, p, j] += count
