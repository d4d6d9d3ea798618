"""Are there clusters at all? A parametric bootstrap of the gain in BIC over one cluster."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from herdstat.runtime.arrays import Floats
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator
from herdstat.trajectories.mixture import best_of, one_cluster, run_em
from herdstat.trajectories.models import Menu, Model
from herdstat.trajectories.one_shape import fit_one_shape
from herdstat.trajectories.sample import Herds, standardised
from herdstat.trajectories.starts import starting_partitions
from herdstat.trajectories.surplus import MOST_HERDS

SIMULATIONS = 99
LEVEL = 0.05
MOST_UNEVEN_SLOPES = 2000
# A short search, the same for the data as for each simulated set, keeps the test both fair and quick.
_COVARIANCES = ("EEI", "EEA", "EVI", "VVA")
_FEWEST_COUNTS = 4
_STARTS = 4
_STEPS = 9


@dataclass(frozen=True)
class Evidence:
    gain: float
    """The BIC of one cluster, less the lowest BIC of several."""
    as_large: int
    """How many of the simulated sets gained as much."""
    simulations: int

    @property
    def p(self) -> float:
        return (1 + self.as_large) / (1 + self.simulations)

    @property
    def supports_clusters(self) -> bool:
        return self.p <= LEVEL


def weigh_evidence(herds: Herds, menu: Menu, proposed: int, seed: int, jobs: int | None) -> Evidence | None:
    """None where there are herds enough for BIC to need no help. Shapes always need it, and take a sample."""
    most = MOST_HERDS if herds.relative_sds is None else MOST_UNEVEN_SLOPES
    if len(herds) > most and not herds.geometry.is_shape:
        return None
    random = generator(seed, 2)
    herds = herds.at_most(most, random)
    single = one_cluster(herds)
    if single.collapsed:
        return None
    covariances = tuple(name for name in menu.covariances if name in _COVARIANCES) or menu.covariances
    counts = tuple(sorted({*menu.clusters[:_FEWEST_COUNTS], proposed}))
    menu = Menu(counts, covariances, means=menu.means[:1] if herds.geometry.is_shape else menu.means)
    observed = _gain(herds, menu, random)
    mean, covariance = fit_one_shape(herds) if herds.geometry.is_shape else (single.means[0], single.covariances[0])
    simulate = partial(_simulated_gain, herds, menu, mean, np.linalg.cholesky(covariance).T, seed)
    gains: list[float] = []
    for batch in (range(19), range(19, 49), range(49, SIMULATIONS)):
        gains += parallel_map(simulate, batch, jobs=jobs, label="Simulating one cluster", threads=True)
        as_large = sum(gain >= observed for gain in gains)
        is_lost = 1 + as_large > LEVEL * (1 + SIMULATIONS)
        is_out_of_reach = observed - max(gains) > max(gains) - min(gains)
        if is_lost or is_out_of_reach:
            break
    return Evidence(observed, as_large, len(gains))


def _simulated_gain(herds: Herds, menu: Menu, mean: Floats, spread: Floats, seed: int, simulation: int) -> float:
    random = generator(seed, 3, simulation)
    deviations = random.standard_normal((len(herds), len(mean))) @ spread
    if herds.relative_sds is not None:
        deviations *= herds.relative_sds[:, None]
    features = (mean + deviations) @ herds.geometry.contrasts
    features[herds.missing] = np.nan
    return _gain(herds.with_values(standardised(features) if herds.geometry.is_shape else features), menu, random)


def _gain(herds: Herds, menu: Menu, random: np.random.Generator) -> float:
    briefly = partial(run_em, herds, steps=_STEPS, tolerance=1e-3)
    lowest = {}
    for clusters in menu.clusters:
        partitions = starting_partitions(herds, clusters, _STARTS, random)
        names = menu.distinct_covariances(clusters, herds.geometry.dim)
        fits = [best_of(briefly(Model(clusters, name, means=menu.means[0]), partitions=partitions)) for name in names]
        # Clusters that differ only in level often beat one cluster only once their means are lines.
        for fit in [fit for fit in fits if not fit.collapsed and len(menu.means) > 1]:
            fits += briefly(replace(fit.model, means="linear"), like=[fit])
        lowest[clusters] = min(fit.bic(len(herds)) for fit in fits)
    # Bounded, since every model of several clusters may have collapsed.
    return float(np.clip(np.nan_to_num(lowest.pop(1) - min(lowest.values())), -1e9, 1e9))
