"""A fitted latent class model, and the way there: the outcome's scale, each number of clusters, and stability."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from herdstat.errors import FitError
from herdstat.runtime.arrays import Bools, Floats, Ints, evenly_spaced
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator
from herdstat.trajectories.courses import SEARCH_HERDS, Courses, canonical_order, coordinates
from herdstat.trajectories.latent import em
from herdstat.trajectories.latent.em import Fits
from herdstat.trajectories.latent.features import Features, VisitSamples, features_for
from herdstat.trajectories.latent.likelihood import Batch
from herdstat.trajectories.latent.outcomes import ObservationModel, Visits
from herdstat.trajectories.latent.selection import SimulationTest, batch_for, choose_number, dip, split
from herdstat.trajectories.partitions import Stability, stability_of

STARTS = 12
_FEW_STARTS, _FIRST_STEPS_ON_ALL = 4, 2
_SCALE_HERDS, _SCALE_VISITS, _SCALE_CLUSTERS = 300, 8, 4
_CLEARLY = 1.5
"""In standard errors, which come from how the herds differ, so that no single herd decides."""


@dataclass(frozen=True)
class LatentModel:
    """One fit, with the map from herds' visits to its coordinates."""

    features: Features
    fit: Fits

    def place(self, courses: Courses) -> tuple[Floats, Bools]:
        """Probabilities (herds, clusters), and whether each herd is likelier an outlier than of any one cluster."""
        joint = em.log_joint(batch_for(self.features, VisitSamples.of(courses, self.features.by)), self.fit)
        return em.memberships(joint)[0].T, joint[0].argmax(axis=0) == self.fit.clusters

    def reordered(self, order: Ints) -> "LatentModel":
        fit, with_outliers = self.fit, [*order, len(order)]
        weights, means, spreads = fit.weights[:, with_outliers], fit.means[:, order], fit.spreads[:, order]
        return replace(self, fit=replace(fit, weights=weights, means=means, spreads=spreads))


class LatentSearch(NamedTuple):
    model: LatentModel
    table: list[dict[str, Any]]
    """The best fit for each number of clusters, from the lowest BIC up."""
    tests: tuple[SimulationTest, ...]


def search(
    courses: Courses,
    scales: list[ObservationModel],
    by: str,
    counts: tuple[int, ...],
    starts: int,
    seed: int,
    jobs: int | None,
) -> LatentSearch:
    """Each fit grows from the one before, so that a number of clusters has the same fit whatever else is tried."""
    everyone, sampling = _samples(courses, by, seed)
    features = features_for(by, _best_scale(scales, sampling, by, generator(seed, 3)), sampling)
    batch = batch_for(features, sampling)
    fits = {1: em.one_cluster(batch)}
    for clusters in range(2, counts[-1] + 1):
        fits[clusters] = em.search(batch, clusters, fits[clusters - 1], starts, generator(seed, 1, clusters))
    usable = {clusters: fits[clusters] for clusters in counts if not fits[clusters].collapsed[0]}
    if not usable:
        raise FitError(
            f"These data cannot fill {counts[0]} clusters: in every fit, one was left with under two members. "
            "Ask for fewer clusters, or leave clusters out."
        )
    dips = {clusters: dip(features, sampling, batch, fit) for clusters, fit in usable.items()}
    chosen, tests = choose_number(features, sampling, batch, usable, dips, starts, seed, jobs)

    if len(everyone.means) > batch.herds:
        batch = batch_for(features, everyone)
        on_all = partial(em.improve, batch, np.zeros(1, int), steps=_FIRST_STEPS_ON_ALL)
        refits = parallel_map(on_all, usable.values(), jobs=jobs, label="Fitting on all herds", threads=True)
        usable = dict(zip(usable, refits, strict=True))
    if not usable[chosen].converged[0]:
        usable[chosen] = em.improve(batch, np.zeros(1, int), usable[chosen], em.FINAL_STEPS)
    table = [
        _table_row(batch, usable.get(clusters, fits[clusters]), dips.get(clusters), clusters == chosen)
        for clusters in counts
    ]
    table.sort(key=lambda row: np.nan_to_num(row["bic"], nan=np.inf))
    return LatentSearch(LatentModel(features, usable[chosen]), table, tests)


def stability(courses: Courses, model: LatentModel, resamples: int, seed: int, jobs: int | None) -> Stability:
    sampling = _samples(courses, model.features.by, seed)[1]
    batch = batch_for(model.features, sampling)
    refit = partial(_refit, batch, model.fit, seed)
    batches = split(range(resamples), sampling.means.size)
    refits = parallel_map(refit, batches, jobs=jobs, label="Resampling herds", threads=True)
    labels = em.log_joint(batch, model.fit)[0, :-1].argmax(axis=0)
    return stability_of(labels, [again for group in refits for again in group], model.fit.clusters)


def _refit(batch: Batch, fit: Fits, seed: int, resamples: range) -> list[Ints | None]:
    random, first = generator(seed, 4, resamples[0]), np.zeros(len(resamples), int)
    herds = random.integers(batch.herds, size=(len(resamples), batch.herds))
    visits, by_herd = (np.ascontiguousarray(np.moveaxis(part[0][..., herds], -2, 0)) for part in batch[:2])
    refits = em.search(Batch(visits, by_herd, batch.contrasts), fit.clusters, fit[first], _FEW_STARTS, random)
    labels = em.log_joint(batch, refits, first)[:, :-1].argmax(axis=1)
    return [again if np.isfinite(loglik) else None for again, loglik in zip(labels, refits.loglik, strict=True)]


def _samples(courses: Courses, by: str, seed: int) -> tuple[VisitSamples, VisitSamples]:
    """All herds and those to search, in an order that owes nothing to their names or to the order of the rows."""
    everyone = VisitSamples.of(courses, by)
    features = coordinates(by, courses.values, courses.times.positions)
    everyone = everyone.take(canonical_order(np.hstack([features / np.nanstd(features), everyone.animals])))
    return everyone, everyone.take(generator(seed, 0).permutation(len(courses))[:SEARCH_HERDS])


def _best_scale(
    scales: list[ObservationModel], sampling: VisitSamples, by: str, random: np.random.Generator
) -> ObservationModel:
    """The scale that fits the visits best. A simpler one is kept unless it is clearly worse, or needs more clusters."""
    if by == "shape" and scales[0].kind in ("measurement", "score"):
        # On the plain scale a herd can be shifted and stretched freely, so leave it only if the shapes are skewed.
        shapes = features_for(by, scales[0], sampling).of(sampling)[0].value
        if abs(_t_statistic(np.nansum((shapes - np.nanmean(shapes, axis=0)) ** 3, axis=1))) < _CLEARLY:
            return scales[0]
    columns = evenly_spaced(sampling.means.shape[1], _SCALE_VISITS)
    sampling = VisitSamples(*(part[:_SCALE_HERDS, columns] for part in sampling))
    simple = [scales[0], *(scale for scale in scales if not scale.below and scale.above is None)]
    best_for_one = scales[em.one_cluster(_on_scales(scales, sampling)).loglik.argmax()]
    scales = list(dict.fromkeys([*simple, best_for_one]))
    if len(scales) == 1:
        return scales[0]
    # Clusters of unlike size look like skew, so the finalists are compared with clusters allowed for.
    batch = _on_scales(scales, sampling)
    fits, by_size, sets = em.one_cluster(batch), [], np.arange(len(scales))
    of_ends = np.log(batch.herds) * np.array([scale not in simple for scale in scales])
    for clusters in range(1, _SCALE_CLUSTERS + 1):
        if clusters > 1:
            fits = em.search(batch, clusters, fits, STARTS // 2, random)
            # Every scale also starts from the leader's fit, so that none wins by a lucky start.
            lent = em.improve(batch, sets, fits[fits.score(batch).argmax().repeat(len(sets))], em.STEPS)
            is_better = lent.score(batch) > fits.score(batch)
            fits[is_better] = lent[is_better]
        penalty = (fits.loglik - fits.score(batch) + of_ends)[:, None] / batch.herds
        by_size.append(np.logaddexp.reduce(em.log_joint(batch, fits), axis=1) - penalty)
    sizes = np.sum(by_size, axis=2).argmax(axis=0)
    by_herd = np.array(by_size)[sizes, sets]
    best = by_herd.sum(axis=1).argmax()
    is_as_good = (sizes <= sizes[best]) & [_t_statistic(by_herd[best] - other) < _CLEARLY for other in by_herd]
    return scales[is_as_good.argmax()]


def _on_scales(scales: list[ObservationModel], sampling: VisitSamples) -> Batch:
    visits, constants = zip(*(features_for("magnitude", each, sampling).of(sampling) for each in scales), strict=True)
    return em.batch_of(Visits(*np.stack(visits, axis=1)), np.array(constants), False)


def _t_statistic(by_herd: Floats) -> float:
    return float(by_herd.sum() / np.sqrt(len(by_herd) * by_herd.var() + 1e-12))


def _table_row(batch: Batch, fit: Fits, depth: float | None, is_chosen: bool) -> dict[str, Any]:
    """A fit without a `depth`, its dip, has collapsed."""
    loglik, n_parameters = math.nan if depth is None else float(fit.loglik[0]), int(fit.n_parameters[0])
    bic = n_parameters * math.log(batch.herds) - 2 * loglik
    return {
        "clusters": fit.clusters,
        "covariance": "proportional",
        "distribution": "normal",
        "means": "parallel" if fit.is_parallel[0] else "free",
        "loglik": loglik,
        "n_parameters": n_parameters,
        "bic": bic,
        "icl": bic - 2 * float(np.log(em.memberships(em.log_joint(batch, fit))[0].max(axis=0)).sum()),
        "dip": math.nan if depth is None or fit.clusters == 1 else depth,
        "status": "collapsed" if depth is None else "converged" if fit.converged[0] else "step limit",
        "chosen": is_chosen,
    }
