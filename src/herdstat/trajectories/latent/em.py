"""The latent class model, fitted by EM to many data sets and from many starts at once.

A herd of cluster g has true coordinates that are normal with mean μ_g and covariance s_g Σ. It is seen through its
own sampling noise. A few herds may be outliers, which come from one wide normal.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from herdstat.runtime.arrays import Bools, Floats, Ints
from herdstat.trajectories.courses import helmert
from herdstat.trajectories.kmeans import kmeans, whitened
from herdstat.trajectories.latent.likelihood import VAST, Batch, Gradients, e_step, first_sites
from herdstat.trajectories.latent.outcomes import Visits

TRIAL_STEPS, STEPS, FINAL_STEPS = 4, 30, 500
_PLACING_SWEEPS = 12
OUTLIER_VARIANCE = 9.0
MOST_OUTLIERS = 0.05
_LEVEL_VARIANCE = 1e3
"""So large that a shape's level counts for nothing."""
# Weak priors: on the means; on the s_g being alike; and, in herds for each dimension, on Σ being plain.
_MEAN_PRECISION, _SPREAD_PRIOR, _PLAIN_PRIOR = 0.01, 15.0, 3.0
_FAINT_PRIOR, _UNSHRINKING_STEPS = 0.4, 100
_STRENGTH_SD = 0.2
"""A start for how much herds differ in the strength of a common course. Shapes hide it, so EM is slow to find it."""


@dataclass(frozen=True)
class Fits:
    """Mixtures with the same number of clusters. The first axis of each array is the mixture."""

    weights: Floats
    """(·, clusters + 1), with that of the outliers last."""
    means: Floats
    """(·, clusters, dim)"""
    covariance: Floats
    """(·, dim, dim)"""
    spreads: Floats
    """(·, clusters): the factor by which each cluster's covariance differs from the shared one."""
    is_parallel: Bools
    """Whether the clusters' means differ in level alone."""
    loglik: Floats
    converged: Bools
    collapsed: Bools
    """Whether a cluster is the likeliest for fewer than two herds."""

    def __getitem__(self, index: Any) -> "Fits":
        return Fits(*(array[index] for array in vars(self).values()))

    def __setitem__(self, index: Any, other: "Fits") -> None:
        for array, new in zip(vars(self).values(), vars(other).values(), strict=True):
            array[index] = new

    @property
    def clusters(self) -> int:
        return self.means.shape[1]

    @property
    def n_parameters(self) -> Ints:
        dim = self.means.shape[2]
        return 1 + dim + dim * (dim + 1) // 2 + (self.clusters - 1) * (2 + np.where(self.is_parallel, 1, dim))

    def score(self, batch: Batch) -> Floats:
        """Minus half of BIC, with the priors' penalties. A fit that collapsed comes far below all others."""
        plain, weight = _plain_covariance(self, batch.is_shape, _PLAIN_PRIOR)
        unevenness = np.linalg.slogdet(self.covariance)[1] - np.linalg.slogdet(plain)[1]
        of_spreads = (np.log(self.spreads) + 1 / self.spreads - 1).sum(axis=1)
        of_means = (self.means**2).sum(axis=(1, 2))
        penalty = weight * unevenness + _SPREAD_PRIOR * of_spreads + _MEAN_PRECISION * of_means
        return self.loglik - (penalty + self.n_parameters * np.log(batch.herds)) / 2 - 1e6 * self.collapsed


def batch_of(visits: Visits, constants: Floats, is_shape: bool) -> Batch:
    """The coordinates are (sets, herds, times). A shape's likelihood is relative to that of a shape at random."""
    missed = np.isnan(visits.value)
    sets, herds, times = visits.value.shape
    parts = [np.where(missed, gap, part).swapaxes(1, 2) for gap, part in zip((0.0, VAST, 0.0), visits, strict=True)]
    seen, by_herd = times - missed.sum(axis=2), np.zeros((sets, 3, herds))
    by_herd[:, 0] = constants + (times - seen) * np.log(VAST) / 2 - seen * np.log(2 * np.pi) / 2
    by_herd[:, 2] = seen - 1
    batch = Batch(np.ascontiguousarray(np.stack(parts, axis=1)), by_herd, helmert(times) if is_shape else np.eye(times))
    outliers = _standard(sets, 1, len(batch.contrasts))
    outliers.covariance[:] *= 1.0 if is_shape else OUTLIER_VARIANCE
    by_herd[:, 1] = _expect(batch, np.arange(sets), outliers, sweeps=3, by_herd=True).log_joint[:, 0]
    by_herd[:, :2] -= by_herd[:, 1:2] if is_shape else 0.0
    return batch


def log_joint(batch: Batch, fits: Fits, sets: Ints | None = None) -> Floats:
    """(fits, clusters + 1, herds): log weight + log density, the outliers' last. By default, fit i is of set i."""
    sets = np.arange(len(fits.loglik)) if sets is None else sets
    outlying = np.log(fits.weights[:, -1:, None]) + batch.by_herd[sets, 1:2]
    in_clusters = _expect(batch, sets, fits, sweeps=_PLACING_SWEEPS, by_herd=True).log_joint
    return np.concatenate([in_clusters, outlying], axis=1)


def memberships(joint: Floats) -> Floats:
    """(fits, clusters, herds). An outlier could be of any cluster, though the nearest keeps a slight lead."""
    in_any = np.logaddexp.reduce(joint[:, :-1], axis=1, keepdims=True)
    outlying = 0.999 * np.exp(joint[:, -1:] - np.logaddexp(in_any, joint[:, -1:]))
    return (1 - outlying) * np.exp(joint[:, :-1] - in_any) + outlying / (joint.shape[1] - 1)


def one_cluster(batch: Batch) -> Fits:
    sets, points = np.arange(len(batch.visits)), _points(batch)
    fits = _from_partitions(batch, points, np.zeros((len(sets), 1, batch.herds), int), 1, np.zeros(1, bool))
    return improve(batch, sets, fits, STEPS)


def search(batch: Batch, clusters: int, known: Fits, starts: int, random: np.random.Generator) -> Fits:
    """The best fit to each data set. Half the starts keep the centres of the clusters in `known`, one fit a set."""
    points = _points(batch)
    sets, dim = known.means.shape[::2]
    views = [points] if dim == 1 else [points, whitened(points)]
    if dim > 1 and not batch.is_shape:
        views.append(points.mean(axis=2, keepdims=True))  # these starts are for parallel clusters
    runs = -(-starts // (2 * len(views)))
    joint = log_joint(batch, known)
    shares = memberships(joint) + 1e-9
    shares /= shares.sum(axis=2, keepdims=True)
    partitions = np.concatenate(
        [kmeans(view, clusters, runs, 3, random, first) for view in views for first in (None, shares @ view)], axis=1
    )
    # One start makes the new cluster of the herds that fit worst, since k-means overlooks a rare cluster.
    misfit = joint[:, -1] - joint[:, :-1].max(axis=1)
    is_worst = misfit >= np.minimum(np.sort(misfit, axis=1)[:, -3:-2], 0)
    partitions[:, 2 * runs - 1] = np.where(
        is_worst & (clusters > known.clusters), clusters - 1, joint[:, :-1].argmax(axis=1)
    )
    is_parallel = np.arange(partitions.shape[1]) >= 4 * runs
    fits = _from_partitions(batch, points, partitions, clusters, is_parallel)
    for steps, kept in ((min(TRIAL_STEPS, 1 + starts // 2), 1 + starts // 6), (STEPS, 1)):
        each = len(fits.loglik) // sets
        fits = improve(batch, np.arange(sets).repeat(each), fits, steps)
        ranked = np.argsort(-fits.score(batch).reshape(sets, each), axis=1, kind="stable")
        fits = fits[(ranked[:, :kept] + each * np.arange(sets)[:, None]).ravel()]
    return fits


def improve(
    batch: Batch, sets: Ints, fits: Fits, steps: int, tolerance: float = 0.01, prior: float = _PLAIN_PRIOR
) -> Fits:
    """Take each fit up to `steps` steps on its set, until one gains less than `tolerance` for every 500 herds.

    A fit also ends just before a step that would make it collapse.
    """
    tolerance *= max(batch.herds / 500, 1)
    active, sites = np.arange(len(sets)), first_sites(batch, sets, fits.clusters)
    fits = fits[active]
    fits.loglik[:], fits.collapsed[:] = -np.inf, True
    moved = fits[active]
    for step in range(steps + 1):
        totals = _expect(batch, sets[active], moved, sites, active, sweeps=1 if step else 3)
        loglik, collapsed = np.nan_to_num(totals.loglik, nan=-np.inf), totals.members.min(axis=1) < 2
        is_taken = fits.collapsed[active] | ~collapsed
        converged = ~is_taken | (np.abs(loglik - fits.loglik[active]) < tolerance)
        fits[active[is_taken]] = replace(moved, loglik=loglik, collapsed=collapsed)[is_taken]
        fits.converged[active], goes_on = converged, ~converged & np.isfinite(totals.loglik)
        active = active[goes_on]
        if step == steps or not len(active):
            break
        moved = _m_step(batch, fits[active], Gradients(*(total[goes_on] for total in totals)), prior)
    return fits


def unshrunk(batch: Batch, fit: Fits) -> Fits:
    """One fit with Σ as uneven as the herds are. Data drawn from the prior's rounder Σ gain too little from a cut."""
    return improve(batch, np.zeros(1, int), fit, _UNSHRINKING_STEPS, prior=_FAINT_PRIOR)


def over_time(batch: Batch, covariance: Floats, spreads: Floats) -> Floats:
    """Covariances (..., dim, dim) times their spreads, as covariances of the herds' coordinates."""
    level = _LEVEL_VARIANCE if batch.is_shape else 0.0
    return spreads[..., None, None] * (batch.contrasts.T @ covariance @ batch.contrasts) + level


def _expect(
    batch: Batch, sets: Ints, fits: Fits, sites: Any = None, slots: Any = None, sweeps: int = 1, by_herd: bool = False
) -> Gradients:
    if sites is None:
        sites, slots = first_sites(batch, sets, fits.clusters), np.arange(len(sets))
    means, covariances = fits.means @ batch.contrasts, over_time(batch, fits.covariance[:, None], fits.spreads)
    return e_step(batch, sets, np.log(fits.weights), means, covariances, sites, slots, sweeps, by_herd)


def _m_step(batch: Batch, fits: Fits, totals: Gradients, prior: float) -> Fits:
    """Newton's step for the means. The variances grow by the ratio of the scatter seen to the scatter expected.

    Plain EM would crawl wherever the sampling noise is larger than the differences between herds.
    """
    contrasts, dim, size = batch.contrasts, fits.means.shape[2], totals.size + 1e-6
    outliers = np.clip(1 - size.sum(axis=1, keepdims=True) / batch.herds, 1e-6, MOST_OUTLIERS)
    weights = np.hstack([size * (1 - outliers) / size.sum(axis=1, keepdims=True), outliers])

    score = totals.score @ contrasts.T
    expected, seen = (contrasts @ total @ contrasts.T for total in (totals.information, totals.scatter))
    gradient, curvature = score - _MEAN_PRECISION * fits.means, expected + _MEAN_PRECISION * np.eye(dim)
    shift = np.linalg.solve(curvature, gradient[..., None])[..., 0]
    if fits.is_parallel.any():
        shift[fits.is_parallel] = _parallel_shift(gradient[fits.is_parallel], curvature[fits.is_parallel])
    # The scatter is wanted about the new means.
    means, left = fits.means + shift, score[..., None] - expected @ shift[..., None]
    seen += (left * left.swapaxes(2, 3) - score[..., None] * score[..., None, :]) / size[..., None, None]

    # From here on, in coordinates in which Σ is the identity. What all clusters lack goes to Σ, and the rest to s_g.
    root = np.linalg.cholesky(fits.covariance)[:, None]
    expected, seen = (fits.spreads[..., None, None] * root.swapaxes(2, 3) @ part @ root for part in (expected, seen))
    by_cluster = [np.trace(part, axis1=2, axis2=3) for part in (expected, seen)]
    overall = (by_cluster[1].sum(axis=1, keepdims=True) + 1e-9) / (by_cluster[0].sum(axis=1, keepdims=True) + 1e-9)
    spreads = (fits.spreads * by_cluster[1] / overall + _SPREAD_PRIOR) / (by_cluster[0] + _SPREAD_PRIOR)

    root = root[:, 0]
    inverse = np.linalg.inv(root)
    plain, weight = _plain_covariance(fits, batch.is_shape, prior)
    variances, axes = np.linalg.eigh(expected.sum(axis=1) + weight * np.eye(dim))
    root = root @ (axes / np.sqrt(variances)[:, None]) @ axes.swapaxes(1, 2)
    covariance = root @ (seen.sum(axis=1) + weight * inverse @ plain @ inverse.swapaxes(1, 2)) @ root.swapaxes(1, 2)
    return _constrained(batch, replace(fits, weights=weights, means=means, covariance=covariance, spreads=spreads))


def _plain_covariance(fits: Fits, is_shape: bool, prior: float) -> tuple[Floats, float]:
    """The nearest covariance that is just a herd's level plus independent visits, and its weight as a prior.

    In place of a level, a shape has how strongly the herd follows the common course. It has one dimension fewer to
    vary in, since it has no size.
    """
    dim, precision = fits.means.shape[2], np.linalg.inv(fits.covariance)
    course = (fits.weights[:, :-1, None] * fits.means).sum(axis=1) + 1e-9 if is_shape else np.ones((1, dim))
    level = course[:, :, None] * course[:, None] / (course**2).sum(axis=1)[:, None, None]
    parts = [(part, rank) for part, rank in ((level, 1), (np.eye(dim) - level, dim - 1)) if rank]
    plain = [part * rank / (precision * part).sum(axis=(1, 2), keepdims=True) for part, rank in parts]
    return np.sum(plain, axis=0), prior * (dim - is_shape)


def _parallel_shift(gradient: Floats, curvature: Floats) -> Floats:
    """Newton's step for a course that all clusters share, and a level for each."""
    rows = curvature.sum(axis=3)
    pull = rows / rows.sum(axis=2, keepdims=True)
    reduced = (curvature - rows[..., None] * pull[..., None, :]).sum(axis=1)
    reduced += curvature.mean(axis=(1, 2, 3))[:, None, None] + 1  # so that the shared course takes up no level
    shared = np.linalg.solve(reduced, (gradient - pull * gradient.sum(axis=2, keepdims=True)).sum(axis=1)[..., None])
    return shared.swapaxes(1, 2) + gradient.sum(axis=2, keepdims=True) / rows.sum(axis=2, keepdims=True) - pull @ shared


def _constrained(batch: Batch, fits: Fits) -> Fits:
    """Keep Σ positive. Give shapes, whose size means nothing, a variance of 1 over time."""
    variances, axes = np.linalg.eigh(fits.covariance)
    variances = np.maximum(variances, 1e-7 if batch.is_shape else 1e-12)
    if batch.is_shape:
        # Standardising a long, thin cloud leaves a heap at each end, such as rising and falling herds. Those are two
        # shapes, so no direction may stand out further than it does in a random walk. A cloud whose mean is two
        # of its largest SDs from a flat course stays one heap, however thin it is.
        walk = np.sin(np.pi / 2 * np.arange(1, variances.shape[1] + 1) / (variances.shape[1] + 1)) ** -2
        squares, as_walk = (fits.means**2).sum(axis=2), variances[:, :-1].sum(axis=1) * walk[0] / walk[1:].sum()
        longest = np.maximum(as_walk, (squares / fits.spreads).min(axis=1) / 4)
        variances[:, -1] = np.minimum(variances[:, -1], longest)
        size = (squares + fits.spreads * variances.sum(axis=1, keepdims=True)) / variances.shape[1]
        shared = (size / fits.spreads).mean(axis=1, keepdims=True)
        fits = replace(fits, means=fits.means / np.sqrt(size)[..., None], spreads=fits.spreads * shared / size)
        variances /= shared
    return replace(fits, covariance=(axes * variances[:, None]) @ axes.swapaxes(1, 2))


def _points(batch: Batch) -> Floats:
    """(sets, herds, dim) for starts. A missed or noisy visit is drawn towards the time's mean plus the herd's level."""
    value, noise, _ = Visits(*batch.visits.transpose(1, 0, 3, 2)).uncensored()
    value, weight = np.clip(value, -6, 6), 1 / (1 + noise)
    course = np.average(value, axis=1, weights=weight, keepdims=True)
    level = (weight * (value - course)).sum(axis=2, keepdims=True) / (0.2 + 0.8 * weight).sum(axis=2, keepdims=True)
    return (weight * value + (1 - weight) * (course + level)) @ batch.contrasts.T


def _from_partitions(batch: Batch, points: Floats, partitions: Ints, clusters: int, is_parallel: Bools) -> Fits:
    """`partitions` is (sets, starts, herds), and `is_parallel` (starts,)."""
    sets, herds, dim = points.shape
    starts = partitions.shape[1]
    members = (partitions[:, :, None] == np.arange(clusters)[:, None]).astype(float)
    sizes = members.sum(axis=3) + 1e-3
    means = members @ points[:, None] / sizes[..., None]
    course = points.mean(axis=1)[:, None, None]
    means = np.where(is_parallel[:, None, None], course + (means - course).mean(axis=3, keepdims=True), means)
    residuals = points[:, None] - members.swapaxes(2, 3) @ means
    covariance = (residuals.swapaxes(2, 3) @ residuals / herds).reshape(-1, dim, dim)
    covariance += (0.05 * np.trace(covariance, axis1=1, axis2=2) / dim + 1e-4)[:, None, None] * np.eye(dim)
    if batch.is_shape:
        covariance += _STRENGTH_SD**2 * (course.swapaxes(2, 3) @ course)[:, 0].repeat(starts, axis=0)
    fits = _standard(sets * starts, clusters, dim)
    fits.weights[:] = np.column_stack([0.99 * sizes.reshape(-1, clusters) / herds, np.full(sets * starts, 0.01)])
    fits.means[:], fits.covariance[:] = means.reshape(-1, clusters, dim), covariance
    fits.is_parallel[:] = np.tile(is_parallel, sets)
    return _constrained(batch, fits)


def _standard(count: int, clusters: int, dim: int) -> Fits:
    return Fits(
        weights=np.ones((count, clusters + 1)),
        means=np.zeros((count, clusters, dim)),
        covariance=np.tile(np.eye(dim), (count, 1, 1)),
        spreads=np.ones((count, clusters)),
        is_parallel=np.zeros(count, bool),
        loglik=np.zeros(count),
        converged=np.zeros(count, bool),
        collapsed=np.zeros(count, bool),
    )


def draw(fit: Fits, sets: int, herds: int, is_shape: bool, random: np.random.Generator) -> Floats:
    """(sets, herds, times) true coordinates from the first of `fit`."""
    dim = fit.means.shape[2]
    labels = random.choice(fit.clusters + 1, (sets, herds), p=fit.weights[0] / fit.weights[0].sum())
    normal, cluster = random.standard_normal((sets, herds, dim)), labels % fit.clusters
    deviations = np.sqrt(fit.spreads[0, cluster])[..., None] * normal @ np.linalg.cholesky(fit.covariance[0]).T
    outliers = normal if is_shape else normal * np.sqrt(OUTLIER_VARIANCE)
    drawn = np.where((labels < fit.clusters)[..., None], fit.means[0, cluster] + deviations, outliers)
    return drawn @ helmert(dim + 1) if is_shape else drawn
