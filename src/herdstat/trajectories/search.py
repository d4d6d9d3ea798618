"""Fit every model on the menu."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from herdstat.runtime.arrays import Ints
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator
from herdstat.trajectories.em.driver import COLLAPSED
from herdstat.trajectories.mixture import Mixture, best_of, run_em
from herdstat.trajectories.models import Menu, Model
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.starts import replanted, shaken, starting_partitions
from herdstat.trajectories.surplus import without_surplus

SEARCH_HERDS = 2000
"""With more herds than this, starts are tried on a sample, and the best start of each model goes on to them all."""
TRIAL_STEPS = 8
HEAT_STEPS = 30
SEARCH_STEPS = 120
FIRST_STEPS_ON_ALL = 3
STEPS_ON_ALL = 30
FINAL_STEPS = 2000
# Gains in log-likelihood for each herd.
HEAT_TOLERANCE = 1e-5
SEARCH_TOLERANCE = 1e-6
FINAL_TOLERANCE = 1e-9
LEADERS = 3
PRINCIPAL = ("EEA", "VVA")
"""The other six covariances lie between these two, and gain more from their optima than from more starts."""


@dataclass(frozen=True)
class Tried:
    mixture: Mixture
    entropy: float
    """−Σ log of each herd's highest membership. ICL is BIC plus twice this."""


def default_starts(menu: Menu, herds: Herds) -> int:
    """A short menu or a small table leaves time for more starts."""
    work = len(menu.covariances) * sum(menu.clusters) * min(len(herds), SEARCH_HERDS) * herds.geometry.dim
    return int(np.clip(3_000_000 // work, 48 if len(herds) <= 500 else 24, 400))


def search(herds: Herds, menu: Menu, starts: int, seed: int, jobs: int | None) -> list[Tried]:
    """Every model's best fit, from the lowest BIC to the highest. Those that collapsed come last."""
    few = herds.at_most(SEARCH_HERDS, generator(seed, 0))
    fit = partial(_fit_models, few, menu, starts, seed)
    by_size = parallel_map(fit, menu.clusters, jobs=jobs, label="Fitting models", threads=True)
    mixtures = [mixture for group in by_size for mixture in group]
    if few is not herds:
        mixtures = _on_all_herds(herds, mixtures, jobs)
    mixtures = _with_leaders_finished(herds, mixtures, jobs)
    return parallel_map(partial(_with_entropy, herds), mixtures, jobs=jobs, label="Computing ICL", threads=True)


def fit_model(herds: Herds, model: Model, partitions: Ints, like: list[Mixture], effort: int = 1) -> Mixture:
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
    return replace(trials[0], outcome=COLLAPSED)


def _ranked(mixtures: list[Mixture]) -> list[Mixture]:
    """From the best down. Starts that have met on the way count once."""
    by_loglik = {round(mixture.loglik, 3): mixture for mixture in _usable(mixtures)}
    return [by_loglik[loglik] for loglik in sorted(by_loglik, reverse=True)]


def _fit_models(herds: Herds, menu: Menu, starts: int, seed: int, clusters: int) -> list[Mixture]:
    """The models with this many clusters. Each also starts from the earlier ones, which lends it their optima."""
    random = generator(seed, 1, clusters)
    partitions = starting_partitions(herds, clusters, starts, random)
    some, hardly_any = partitions[::6].copy(), partitions[:: max(1, len(partitions) // 4)].copy()
    variants = list(product(menu.distributions, menu.means))
    fitted: dict[Model, Mixture] = {}
    firsts: list[Mixture] = []
    for covariance in menu.distinct_covariances(clusters, herds.geometry.dim):
        first, *others = (Model(clusters, covariance, *variant) for variant in variants)
        if covariance in PRINCIPAL or len(menu.covariances) < 4:
            siblings = [_fit_thoroughly(herds, first, partitions, _usable(firsts), starts, random)]
        else:
            siblings = [fit_model(herds, first, some, _usable(firsts))]
        # A t or linear model lies close to the normal, free one, so that is start enough unless it collapsed.
        for model in others:
            like = _usable(siblings)
            siblings.append(fit_model(herds, model, partitions[:0] if like else hardly_any, like or _usable(firsts)))
        firsts.append(siblings[0])
        fitted |= {mixture.model: mixture for mixture in siblings}
    _lift_above_nested(herds, fitted)
    return list(fitted.values())


def _fit_thoroughly(
    herds: Herds, model: Model, partitions: Ints, like: list[Mixture], starts: int, random: np.random.Generator
) -> Mixture:
    """Fit, and then look for a higher optimum near the best one. The more starts, the later that gives up."""
    count, effort, failures = starts // 6, min(max(starts // 16, 1), 3), 0
    best = fit_model(herds, model, partitions, like, effort)
    fewest = math.ceil(model.fewest_herds(herds.geometry.dim, herds.complete_share))
    while count and failures < effort and model.clusters > 1 and not best.collapsed:
        memberships = best.place(herds)[0]
        moved = shaken(memberships.argmax(axis=1), model.clusters, count, random)
        partitions = np.concatenate([moved, replanted(herds, memberships, fewest, 2 * count, random)])
        nearby = fit_model(herds, model, partitions, [], effort)
        best, failures = (nearby, 0) if nearby.loglik > best.loglik + 0.01 else (best, failures + 1)
    return best


def _usable(mixtures: list[Mixture]) -> list[Mixture]:
    return [mixture for mixture in mixtures if not mixture.collapsed]


def _lift_above_nested(herds: Herds, fitted: dict[Model, Mixture]) -> None:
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


def _on_all_herds(herds: Herds, mixtures: list[Mixture], jobs: int | None) -> list[Mixture]:
    """A sample's optimum is close to that of all herds, so a few steps show which models are worth more."""
    begin = partial(_continued, herds, FIRST_STEPS_ON_ALL, SEARCH_TOLERANCE)
    mixtures = parallel_map(begin, mixtures, jobs=jobs, label="Fitting on all herds", threads=True)
    best_by_size = {mixture.model.clusters: mixture.model for mixture in reversed(_by_bic(herds, mixtures))}
    wanted = {*best_by_size.values(), *(Model(size, name) for size in best_by_size for name in PRINCIPAL)}
    worthy = [mixture for mixture in mixtures if mixture.model in wanted]
    go_on = partial(_continued, herds, STEPS_ON_ALL, SEARCH_TOLERANCE)
    return _updated(mixtures, parallel_map(go_on, worthy, jobs=jobs, label="Refining models", threads=True))


def _by_bic(herds: Herds, mixtures: list[Mixture]) -> list[Mixture]:
    return sorted(mixtures, key=lambda mixture: round(mixture.bic(len(herds)), 6))


def _updated(mixtures: list[Mixture], refitted: list[Mixture]) -> list[Mixture]:
    by_model = {mixture.model: mixture for mixture in refitted}
    return [by_model.get(mixture.model, mixture) for mixture in mixtures]


def _with_leaders_finished(herds: Herds, mixtures: list[Mixture], jobs: int | None) -> list[Mixture]:
    """Sort by BIC, and run the leaders to a tight tolerance until the leaders are all ones that have been.

    They are the lowest BICs, and the models that may be kept in their place.
    """
    tolerance = max(FINAL_TOLERANCE, 1e-7 * (len(herds) > SEARCH_HERDS))
    finish = partial(_finished, herds, tolerance)
    finished: set[Model] = set()
    while True:
        mixtures = _by_bic(herds, mixtures)
        usable = _usable(mixtures)
        leaders = usable[:LEADERS] + [mixture for mixture in usable if mixture.model.clusters == 1][:1]
        leaders += [without_surplus(herds, usable)[0]] if usable else []
        waiting = list({mixture.model: mixture for mixture in leaders if mixture.model not in finished}.values())
        if not waiting:
            return mixtures
        finished |= {mixture.model for mixture in waiting}
        done = parallel_map(finish, waiting, jobs=jobs, label="Finishing the best models", threads=True)
        mixtures = _updated(mixtures, done)


def _finished(herds: Herds, tolerance: float, mixture: Mixture) -> Mixture:
    """A cluster that has weight, but is the likeliest for fewer than two herds, has collapsed too."""
    mixture = _continued(herds, FINAL_STEPS, tolerance, mixture)
    if mixture.collapsed or np.bincount(mixture.labels(herds), minlength=mixture.model.clusters).min() >= 2:
        return mixture
    return replace(mixture, outcome=COLLAPSED)


def _with_entropy(herds: Herds, mixture: Mixture) -> Tried:
    if mixture.collapsed:
        return Tried(mixture, np.nan)
    return Tried(mixture, float(-np.log(mixture.place(herds)[0].max(axis=1)).sum()))
