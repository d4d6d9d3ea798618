"""How well each cluster comes back when the herds are resampled (Hennig's cluster-wise Jaccard index)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator
from herdstat.trajectories.crossing import cross_counts
from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.search import SEARCH_HERDS, fit_model
from herdstat.trajectories.slope_kmeans import fit_kmeans
from herdstat.trajectories.starts import starting_partitions

STABLE = 0.75
_STARTS = 8


@dataclass(frozen=True)
class Stability:
    jaccard: tuple[float, ...]
    """By cluster: herds shared with its best match in a refit, over herds in either; the mean over refits."""
    resamples: int
    retried: int
    """Refits that collapsed, and were done again with one covariance for all clusters."""
    failed: int
    """Refits that collapsed then too. They count as zero."""


def resampled_stability(
    herds: Herds, mixture: Mixture, method: str, resamples: int, seed: int, jobs: int | None
) -> Stability | None:
    if mixture.model.clusters == 1 or resamples == 0:
        return None
    refit = partial(_refit, herds, mixture, mixture.labels(herds), method, seed)
    refits = parallel_map(refit, range(resamples), jobs=jobs, label="Resampling herds", threads=True)
    jaccards, retried, failed = zip(*refits, strict=True)
    return Stability(tuple(np.mean(jaccards, axis=0).tolist()), resamples, sum(retried), sum(failed))


def _refit(
    herds: Herds, mixture: Mixture, labels: Ints, method: str, seed: int, resample: int
) -> tuple[Floats, bool, bool]:
    random, clusters = generator(seed, 4, resample), mixture.model.clusters
    drawn = herds.take(random.integers(len(herds), size=min(len(herds), SEARCH_HERDS)))
    retried = False
    if method == "kmeans":
        again = fit_kmeans(drawn, clusters, 4 * _STARTS, random)
    else:
        partitions = starting_partitions(drawn, clusters, _STARTS, random)
        again = fit_model(drawn, mixture.model, partitions, [mixture])
        if retried := again.collapsed and not (mixture.model.equal_t and mixture.model.equal_d):
            again = fit_model(drawn, replace(mixture.model, covariance="EEA"), partitions, [mixture])
    if again.collapsed:
        return np.zeros(clusters), retried, True
    shared = cross_counts(labels, again.labels(herds), clusters, clusters)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return (shared / np.maximum(either, 1)).max(axis=1), retried, False
