"""The paper's analysis: fit every mixture on the menu and keep the lowest BIC, or run k-means on the slopes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from herdstat.errors import FitError
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator
from herdstat.trajectories.cholesky.e_step import LOG_WEIGHT, MEAN
from herdstat.trajectories.cholesky.em import COLLAPSED, CONVERGED, LEAST_VARIANCE
from herdstat.trajectories.cholesky.mixture import (
    COVARIANCES,
    DISTRIBUTIONS,
    MEANS,
    CholeskyModel,
    Herds,
    Mixture,
    Space,
    best_of,
    blank_row,
    run_em,
)
from herdstat.trajectories.courses import SEARCH_HERDS, coordinates, spread_between_herds
from herdstat.trajectories.kmeans import kmeans, lloyd, whitened
from herdstat.trajectories.partitions import Stability, stability_of

TRIAL_STEPS, HEAT_STEPS, SEARCH_STEPS, FINAL_STEPS = 8, 30, 120, 2000
FIRST_STEPS_ON_ALL, STEPS_ON_ALL = 3, 30
# Gains in log-likelihood for each herd.
HEAT_TOLERANCE, SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-5, 1e-6, 1e-9
PRINCIPAL = ("EEA", "VVA")
"""The other six covariances lie between these two, and gain more from their optima than from more starts."""
BLUR_SHARE = 0.03
"""Shapes lie on a sphere, so a cluster of them has no thickness, and a mixture gains by tiling it with ever flatter
pieces. Giving every herd this share of the overall variance takes that gain away."""
_RESAMPLE_STARTS = 8


@dataclass(frozen=True)
class Menu:
    """The models to try."""

    clusters: tuple[int, ...]
    covariances: tuple[str, ...] = COVARIANCES
    distributions: tuple[str, ...] = DISTRIBUTIONS
    means: tuple[str, ...] = MEANS

    def distinct_covariances(self, clusters: int, dim: int) -> list[str]:
        """With one cluster nothing varies between clusters, and one coordinate has no T and only one D."""
        distinct: dict[str, str] = {}
        # Of names for the same model, the plainest is kept.
        for name in sorted(self.covariances, key=lambda name: dim == 1 and name not in ("EEA", "VVA")):
            distinct.setdefault((name[:2] if clusters > 1 else "")[dim == 1 :] + name[2] * (dim > 1), name)
        return [name for name in COVARIANCES if name in distinct.values()]


def arranged(by: str, times: Floats, values: Floats) -> Herds:
    """The herds in coordinates of about 0 ± 1."""
    features = coordinates(by, values, times)
    if by != "shape":
        return Space(by, times, float(np.nanmean(features)), spread_between_herds(features)).herds(values)
    rough = Space(by, times, blur=BLUR_SHARE * spread_between_herds(features) ** 2).herds(values)
    # Gaps make standardised courses look more varied than they are. A fit allows for that.
    (single,) = run_em(
        rough, CholeskyModel(1), partitions=np.zeros((1, len(rough)), np.int64), steps=200, tolerance=1e-8
    )
    if single.collapsed:
        return rough
    return Space(by, times, blur=BLUR_SHARE * float(np.trace(single.covariances[0])) / single.space.dim).herds(values)


def imputed(values: Floats, random: np.random.Generator) -> Floats:
    """The paper's way with gaps: a normal draw with the herd's own mean and SD. One visit gives no SD, so no draw."""
    missing = np.isnan(values)
    rows = np.flatnonzero(missing.any(axis=1) & ((~missing).sum(axis=1) > 1))
    mean, sd = np.nanmean(values[rows], axis=1), np.nanstd(values[rows], axis=1, ddof=1)
    draws = mean[:, None] + sd[:, None] * random.standard_normal(values[rows].shape)
    filled = values.copy()
    filled[rows] = np.where(missing[rows], draws, values[rows])
    return filled


def search(herds: Herds, menu: Menu, starts: int | None, seed: int, jobs: int | None) -> list[Mixture]:
    """Every model's best fit, from the lowest BIC up. Each number of clusters is searched as if it were alone."""
    few = herds.at_most(SEARCH_HERDS, generator(seed, 0))
    # A short menu or a small table leaves time for more starts.
    affordable = 150_000 // (len(menu.covariances) * len(few) * herds.space.dim)
    starts = starts or int(np.clip(affordable, 48 if len(herds) <= 500 else 24, 400))
    fit = partial(_fit_on_all, herds, few, menu, starts, seed)
    by_size = parallel_map(fit, menu.clusters, jobs=jobs, label="Fitting models", threads=True)
    tolerance = FINAL_TOLERANCE if few is herds else SEARCH_TOLERANCE / 10
    mixtures = _with_leader_finished(herds, [mixture for group in by_size for mixture in group], FINAL_STEPS, tolerance)
    if mixtures[0].collapsed:
        advice = "Check whether one time repeats another, or follows from others exactly."
        raise FitError(
            "No model could be fitted: in each, a cluster shrank onto a few herds or onto herds with equal values. "
            + ("Ask for fewer clusters, or leave clusters and covariance out." if menu.clusters[0] > 1 else advice)
        )
    return mixtures


def table_row(herds: Herds, mixture: Mixture) -> dict[str, Any]:
    """A fit's criteria, in the units of the data."""
    loglik = entropy = math.nan
    if not mixture.collapsed:
        seen = herds.sample.values.size - herds.sample.gaps[herds.sample.pattern, 0].sum()
        loglik = float(mixture.loglik - seen * math.log(herds.space.scale))
        entropy = float(-np.log(mixture.place(herds)[0].max(axis=1)).sum())
    bic = mixture.n_parameters * math.log(len(herds)) - 2 * loglik
    return vars(mixture.model) | {
        "loglik": loglik,
        "n_parameters": mixture.n_parameters,
        "bic": bic,
        "icl": bic + 2 * entropy,
        "df": mixture.df if mixture.model.distribution == "t" and not mixture.collapsed else math.nan,
        "status": {CONVERGED: "converged", COLLAPSED: "collapsed"}.get(mixture.status, "step limit"),
    }


def fit_kmeans(herds: Herds, clusters: int, runs: int, random: np.random.Generator) -> Mixture:
    """As a mixture of equal weights and one variance, in which the likeliest cluster has the nearest centre."""

    def centres(slopes: Floats, labels: Ints) -> Floats:
        return np.bincount(labels, slopes[:, 0], clusters) / np.bincount(labels, minlength=clusters).clip(1)

    slopes, few = herds.points, herds.at_most(SEARCH_HERDS, random).points
    best = max(kmeans(few, clusters, runs, 500, random), key=lambda labels: centres(few, labels)[labels] @ few[:, 0])
    labels = lloyd(slopes, centres(few, best)[:, None], 500)
    parameters = np.tile(blank_row(1), (clusters, 1))
    parameters[:, LOG_WEIGHT], parameters[:, MEAN] = -math.log(clusters), centres(slopes, labels)
    parameters[:, MEAN + 1] = math.log(max(np.var(slopes[:, 0] - parameters[labels, MEAN]), LEAST_VARIANCE))
    status = CONVERGED if len(np.unique(labels)) == clusters else COLLAPSED
    mixture = Mixture(CholeskyModel(clusters), herds.space, parameters, np.empty(1), status)
    mixture.trace[0] = mixture.place(herds)[1]
    return mixture


def stability(herds: Herds, mixture: Mixture, method: str, resamples: int, seed: int, jobs: int | None) -> Stability:
    few = herds.at_most(SEARCH_HERDS, generator(seed, 0))
    refit = partial(_refit, few, mixture, method, seed)
    refits = parallel_map(refit, range(resamples), jobs=jobs, label="Resampling herds", threads=True)
    labels, retried = zip(*refits, strict=True)
    return stability_of(mixture.labels(few), labels, mixture.model.clusters, sum(retried))


def _refit(herds: Herds, mixture: Mixture, method: str, seed: int, resample: int) -> tuple[Ints | None, bool]:
    random, model, retried = generator(seed, 4, resample), mixture.model, False
    drawn = herds.take(random.integers(len(herds), size=len(herds)))
    if method == "kmeans":
        again = fit_kmeans(drawn, model.clusters, 4 * _RESAMPLE_STARTS, random)
    else:
        partitions = starting_partitions(drawn, model.clusters, _RESAMPLE_STARTS, random)
        again = fit_model(drawn, model, partitions, [mixture])
        if retried := again.collapsed and not (model.equal_t and model.equal_d):
            again = fit_model(drawn, replace(model, covariance="EEA"), partitions, [mixture])
    return None if again.collapsed else again.labels(herds), retried


def _fit_on_all(herds: Herds, few: Herds, menu: Menu, starts: int, seed: int, clusters: int) -> list[Mixture]:
    """A sample's optimum is close to that of all herds, so a few steps show which models are worth more."""
    mixtures = _fit_models(few, menu, starts, seed, clusters)
    if few is herds:
        return _with_leader_finished(herds, mixtures, FINAL_STEPS, SEARCH_TOLERANCE / 10)
    principal = [CholeskyModel(clusters, name) for name in PRINCIPAL]
    mixtures = [
        _continued(herds, STEPS_ON_ALL if mixture.model in principal else FIRST_STEPS_ON_ALL, SEARCH_TOLERANCE, mixture)
        for mixture in mixtures
    ]
    return _with_leader_finished(herds, mixtures, STEPS_ON_ALL, SEARCH_TOLERANCE)


def _with_leader_finished(herds: Herds, mixtures: list[Mixture], steps: int, tolerance: float) -> list[Mixture]:
    """Sort by BIC, and run the first on. A cluster that is the likeliest for under two herds has collapsed too."""
    while True:
        leader, *others = sorted(mixtures, key=lambda mixture: round(mixture.bic(len(herds)), 6))
        if leader.collapsed:
            return [leader, *others]
        leader = _continued(herds, steps, tolerance, leader)
        if not leader.collapsed and np.bincount(leader.labels(herds), minlength=leader.model.clusters).min() >= 2:
            return [leader, *others]
        mixtures = [*others, replace(leader, status=COLLAPSED)]


def fit_model(herds: Herds, model: CholeskyModel, partitions: Ints, like: list[Mixture], effort: int = 1) -> Mixture:
    """A few steps from every start (with more `effort`, twice as many), more from the best third, then the leader."""
    steps = TRIAL_STEPS * min(effort, 2)
    trials = run_em(herds, model, partitions=partitions, like=like, steps=steps, tolerance=SEARCH_TOLERANCE)
    hopeful = _ranked(trials)
    if len(hopeful) > 2:
        kept = max(2, len(trials) // 3)
        heat = run_em(herds, model, like=hopeful[:kept], steps=HEAT_STEPS, tolerance=HEAT_TOLERANCE)
        hopeful = _ranked(heat) + hopeful[kept:]
    for trial in hopeful:
        if not (mixture := _continued(herds, SEARCH_STEPS, SEARCH_TOLERANCE, trial)).collapsed:
            return mixture
    return replace(trials[0], status=COLLAPSED)


def _ranked(mixtures: list[Mixture]) -> list[Mixture]:
    """From the best down. Starts that have met on the way count once."""
    by_loglik = {round(mixture.loglik, 3): mixture for mixture in _usable(mixtures)}
    return [by_loglik[loglik] for loglik in sorted(by_loglik, reverse=True)]


def _fit_models(herds: Herds, menu: Menu, starts: int, seed: int, clusters: int) -> list[Mixture]:
    """The models with this many clusters. Each also starts from the earlier ones, which lends it their optima."""
    random = generator(seed, 1, clusters)
    partitions = starting_partitions(herds, clusters, starts, random)
    some, hardly_any = partitions[::6].copy(), partitions[:: max(1, len(partitions) // 4)].copy()
    # A line through two points constrains nothing.
    variants = list(product(menu.distributions, menu.means if herds.space.dim > len(herds.space.line) else MEANS[:1]))
    fitted: dict[CholeskyModel, Mixture] = {}
    firsts: list[Mixture] = []
    thorough = []
    for covariance in menu.distinct_covariances(clusters, herds.space.dim):
        first, *others = (CholeskyModel(clusters, covariance, *variant) for variant in variants)
        if covariance in PRINCIPAL or len(menu.covariances) < 4:
            siblings = [_fit_thoroughly(herds, first, partitions, _usable(firsts), starts, random)]
            thorough.append(first)
        else:
            siblings = [fit_model(herds, first, some, _usable(firsts))]
        # A t or linear model lies close to the normal, free one, so that is start enough unless it collapsed.
        for model in others:
            like = _usable(siblings)
            siblings.append(fit_model(herds, model, partitions[:0] if like else hardly_any, like or _usable(firsts)))
        firsts.append(siblings[0])
        fitted |= {mixture.model: mixture for mixture in siblings}
    leader = min(fitted.values(), key=lambda mixture: mixture.bic(len(herds)))
    if not leader.collapsed and leader.model not in thorough:
        fitted[leader.model] = _fit_thoroughly(herds, leader.model, partitions, [leader], starts, random)
    _lift_above_nested(herds, fitted)
    return list(fitted.values())


def _fit_thoroughly(
    herds: Herds, model: CholeskyModel, partitions: Ints, like: list[Mixture], starts: int, random: np.random.Generator
) -> Mixture:
    """Fit, and then look for a higher optimum near the best one. The more starts, the later that gives up."""
    count, effort, failures = starts // 6, min(max(starts // 16, 1), 3), 0
    best = fit_model(herds, model, partitions, like, effort)
    fewest = math.ceil(model.fewest_herds(herds.space.dim, herds.complete_share))
    while count and failures < effort and model.clusters > 1 and not best.collapsed:
        memberships = best.place(herds)[0]
        moved = _shaken(memberships.argmax(axis=1), model.clusters, count, random)
        partitions = np.concatenate([moved, replanted(herds, memberships, fewest, 2 * count, random)])
        nearby = fit_model(herds, model, partitions, [], effort)
        best, failures = (nearby, 0) if nearby.loglik > best.loglik + 0.01 else (best, failures + 1)
    return best


def _usable(mixtures: list[Mixture]) -> list[Mixture]:
    return [mixture for mixture in mixtures if not mixture.collapsed]


def _lift_above_nested(herds: Herds, fitted: dict[CholeskyModel, Mixture]) -> None:
    """Refit any model that ended below one that it contains, from there."""
    for model in sorted(fitted, key=lambda model: model.means == "free"):
        nested = best_of([mixture for other, mixture in fitted.items() if model.contains(other)])
        if nested.loglik > fitted[model].loglik:
            lifted = run_em(herds, model, like=[nested], steps=SEARCH_STEPS, tolerance=SEARCH_TOLERANCE)
            fitted[model] = best_of([fitted[model], *lifted])


def _continued(herds: Herds, steps: int, tolerance: float, mixture: Mixture) -> Mixture:
    if mixture.collapsed:
        return mixture
    return run_em(herds, mixture.model, like=[mixture], steps=steps, tolerance=tolerance)[0]


def starting_partitions(herds: Herds, clusters: int, count: int, random: np.random.Generator) -> Ints:
    """Up to `count` distinct partitions (·, herds), of several kinds, since no one kind finds every sort of cluster."""
    if clusters == 1:
        return np.zeros((1, len(herds)), np.int64)
    points = herds.points
    kinds = list(product((30, 0), (points, whitened(points))))
    partitions = [
        kmeans(view, clusters, runs, rounds, random)
        for kind, (rounds, view) in enumerate(kinds)
        if (runs := len(range(kind, count, len(kinds))))
    ]
    return _distinct(np.concatenate(partitions), clusters)


def _shaken(labels: Ints, clusters: int, count: int, random: np.random.Generator) -> Ints:
    """Copies (count, herds) of a good partition, in which a tenth to a half of the herds move at random."""
    moves = random.random((count, len(labels))) < random.uniform(0.1, 0.5, (count, 1))
    return np.where(moves, random.integers(clusters, size=moves.shape), labels)


def replanted(herds: Herds, memberships: Floats, fewest: int, count: int, random: np.random.Generator) -> Ints:
    """Copies (count, herds) of a good partition, in which one cluster is dissolved and begins again elsewhere.

    It takes one herd's neighbours: from the fewest that a cluster may have, up to an even share.
    """
    points, clusters = whitened(herds.points), memberships.shape[1]
    second, first = np.argsort(memberships, axis=1)[:, -2:].T
    # Small clusters are the cheapest to lose.
    odds = 1.0 / memberships.sum(axis=0)
    dissolved = random.choice(clusters, (count, 1), p=odds / odds.sum())
    sizes = np.geomspace(fewest, max(fewest, len(herds) / clusters), count).astype(int).clip(max=len(herds) - 1)
    distances = (points**2).sum(axis=1) - 2.0 * points[random.integers(len(herds), size=count)] @ points.T
    is_near = distances < np.sort(distances, axis=1)[np.arange(count), sizes, None]
    return np.where(is_near, dissolved, np.where(first == dissolved, second, first))


def _distinct(partitions: Ints, clusters: int) -> Ints:
    """Drop partitions that only rename the clusters of an earlier one."""
    first_member = (partitions[:, None, :] == np.arange(clusters)[:, None]).argmax(axis=2)
    names = np.take_along_axis(first_member, partitions, axis=1)
    return partitions[sorted({row.tobytes(): run for run, row in enumerate(names)}.values())]
