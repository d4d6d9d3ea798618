"""Fit every model on the menu."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from herdstat.arrays import Ints
from herdstat.parallel import parallel_map
from herdstat.trajectories.em.driver import COLLAPSED
from herdstat.trajectories.mixture import Mixture, best_of, run_em
from herdstat.trajectories.models import Menu, Model
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.starts import shaken, starting_partitions

SEARCH_HERDS = 2000
"""With more herds than this, starts are tried on a sample, and the best start of each model goes on to them all."""
TRIAL_STEPS = 8
HEAT_STEPS = 30
SEARCH_STEPS = 120
STEPS_ON_ALL = 12
FINAL_STEPS = 2000
# Gains in log-likelihood for each herd.
HEAT_TOLERANCE = 1e-5
SEARCH_TOLERANCE = 1e-6
FINAL_TOLERANCE = 1e-9
LEADERS = 3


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
    few = herds.at_most(SEARCH_HERDS, np.random.default_rng([seed, 0]))
    fit = partial(_fit_models, few, menu, starts, seed)
    by_size = parallel_map(fit, menu.clusters, jobs=jobs, label="Fitting models", threads=True)
    mixtures = [mixture for group in by_size for mixture in group]
    if few is not herds:
        go_on = partial(_continued, herds, STEPS_ON_ALL, SEARCH_TOLERANCE)
        mixtures = parallel_map(go_on, mixtures, jobs=jobs, label="Fitting on all herds", threads=True)
    mixtures = _with_leaders_finished(herds, mixtures, jobs)
    return parallel_map(partial(_with_entropy, herds), mixtures, jobs=jobs, label="Computing ICL", threads=True)


def fit_model(herds: Herds, model: Model, partitions: Ints, like: list[Mixture]) -> Mixture:
    """A few steps from every start, more from the best third, and then the leader to the end."""
    trials = run_em(herds, model, partitions=partitions, like=like, steps=TRIAL_STEPS, tolerance=SEARCH_TOLERANCE)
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
    random = np.random.default_rng([seed, 1, clusters])
    partitions = starting_partitions(herds, clusters, starts, random)
    some, hardly_any = partitions[::6].copy(), partitions[:: max(1, len(partitions) // 4)].copy()
    variants = list(product(menu.distributions, menu.means))
    fitted: dict[Model, Mixture] = {}
    firsts: list[Mixture] = []
    for covariance in menu.distinct_covariances(clusters, herds.geometry.dim):
        first, *others = (Model(clusters, covariance, *variant) for variant in variants)
        # The other six lie between these two, and gain more from their neighbours' optima than from more starts.
        if covariance in ("EEA", "VVA") or len(menu.covariances) < 4:
            siblings = [_shaken_up(herds, fit_model(herds, first, partitions, _usable(firsts)), starts // 6, random)]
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


def _shaken_up(herds: Herds, best: Mixture, count: int, random: np.random.Generator) -> Mixture:
    """Look for a higher optimum near the best one, for as long as that finds one."""
    while count and best.model.clusters > 1 and not best.collapsed:
        nearby = fit_model(herds, best.model, shaken(best.labels(herds), best.model.clusters, count, random), [])
        if nearby.loglik < best.loglik + 0.01:
            break
        best = nearby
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


def _with_leaders_finished(herds: Herds, mixtures: list[Mixture], jobs: int | None) -> list[Mixture]:
    """Sort by BIC, and run the leaders to a tight tolerance until the leaders are all ones that have been."""
    tolerance = max(FINAL_TOLERANCE, 1e-7 * (len(herds) > SEARCH_HERDS))
    finish = partial(_finished, herds, tolerance)
    finished: set[Model] = set()
    while True:
        mixtures = sorted(mixtures, key=lambda mixture: round(mixture.bic(len(herds)), 6))
        waiting = [mixture for mixture in mixtures[:LEADERS] if mixture.model not in finished]
        if not waiting:
            return mixtures
        finished |= {mixture.model for mixture in waiting}
        done = parallel_map(finish, waiting, jobs=jobs, label="Finishing the best models", threads=True)
        by_model = {mixture.model: mixture for mixture in done}
        mixtures = [by_model.get(mixture.model, mixture) for mixture in mixtures]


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
