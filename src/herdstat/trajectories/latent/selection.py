"""The rule for the number of clusters.

Starting from one cluster, move to more only if they stand apart, and if they gain more than a further cluster does in
data simulated from the present fit. Stop when no larger number passes both.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from herdstat.runtime.arrays import Floats
from herdstat.runtime.parallel import in_ranges, parallel_map
from herdstat.runtime.seeds import generator
from herdstat.trajectories.latent import em
from herdstat.trajectories.latent.em import Fits
from herdstat.trajectories.latent.features import Features, VisitSamples
from herdstat.trajectories.latent.likelihood import Batch
from herdstat.trajectories.latent.outcomes import Visits

LEAST_DIP = 0.33
"""Two equal normal clusters have this dip when they are a little over three SDs apart."""
SIMULATIONS = 99
FIRST_LEVEL, LATER_LEVEL = 0.05, 0.03
"""Later tests are stricter, since any of several clusters can be the one that chance cuts in two."""
_ROUNDS = (9, 19, 45, SIMULATIONS)
_VISITS_IN_A_BATCH = 50_000


@dataclass(frozen=True)
class SimulationTest:
    """A parametric bootstrap of the gain from more clusters."""

    clusters: int
    """The number of clusters that the data sets were simulated from."""
    against: int
    """The larger number that stood apart and gained most."""
    gain: float
    """How much lower its BIC was, with the priors' penalties, over the root of the number of clusters added."""
    as_large: int
    """The number of simulated sets in which one more cluster gained as much."""
    simulations: int
    """The number of simulated sets. It is under 99 where the verdict was clear sooner."""

    @property
    def passed(self) -> bool:
        """Whether the gain is more than chance gives."""
        return (1 + self.as_large) / (1 + SIMULATIONS) <= (FIRST_LEVEL if self.clusters == 1 else LATER_LEVEL)


def choose_number(
    features: Features,
    sampling: VisitSamples,
    batch: Batch,
    fits: dict[int, Fits],
    dips: dict[int, float],
    starts: int,
    seed: int,
    jobs: int | None,
) -> tuple[int, tuple[SimulationTest, ...]]:
    """Which of `fits` to keep, by its number of clusters, and the tests that led there."""
    chosen, tests = min(fits), []
    scores = {clusters: 2 * float(fit.score(batch)[0]) for clusters, fit in fits.items()}
    while apart := [clusters for clusters in fits if clusters > chosen and dips[clusters] >= LEAST_DIP]:
        gained = {}
        for more in apart:
            # A fit whose clusters overlap only mends the present ones. What it gains is no credit to a larger fit.
            gain = scores[more] - max(scores[few] for few in fits if chosen <= few < more and few not in apart)
            gained[more] = gain / (more - chosen) ** 0.5  # so that a longer step compares with a step of one
        best = max(apart, key=gained.__getitem__)
        gain = gained[best]
        population = em.unshrunk(batch, fits[chosen]) if batch.is_shape else fits[chosen]
        simulate = partial(_simulated_gains, features, sampling, population, fits[chosen], starts, seed)
        gains = np.empty(0)
        for total in _ROUNDS:
            batches = split(range(len(gains), total), sampling.means.size)
            gains = np.hstack([gains, *parallel_map(simulate, batches, jobs=jobs, label="Simulating", threads=True)])
            test = SimulationTest(chosen, best, gain, int((gains >= gain).sum()), total)
            is_out_of_reach = gain - gains.max() > 2 * (gains.max() - np.median(gains)) + 6
            if not test.passed or is_out_of_reach:
                break
        tests.append(test)
        if not test.passed:
            break
        # The fewest clusters that do as well against chance as the best.
        chosen = next(more for more in apart if (gains >= gained[more]).sum() <= test.as_large)
    return chosen, tuple(tests)


def split(sets: range, visits: int) -> list[range]:
    """Data sets in batches that are large enough to repay Python's overhead, and small enough to share out."""
    return in_ranges(sets, _VISITS_IN_A_BATCH // visits)


def batch_for(features: Features, sampling: VisitSamples) -> Batch:
    means = sampling.means.reshape(-1, *sampling.animals.shape)
    return em.batch_of(*features.of(sampling._replace(means=means)), features.by == "shape")


def dip(features: Features, sampling: VisitSamples, batch: Batch, fit: Fits) -> float:
    """How much thinner the herds lie between the two closest clusters than in the sparser of them: from 0 to 1.

    It is read from the herds themselves, since the fitted normals would show a dip in any group that is not normal.
    """
    joint = em.log_joint(batch, fit)[0]
    shares = np.exp(joint - np.logaddexp.reduce(joint))  # outliers have no share in any cluster
    value, noise, _ = Visits(*batch.visits[0].swapaxes(1, 2)).uncensored()
    covariance = em.over_time(batch, fit.covariance[0], fit.spreads.mean())
    precision = np.linalg.inv(covariance + noise[..., None] * np.eye(len(covariance)))
    # Herds that hardly change have shapes in every direction. They stand apart by the size of their changes.
    sizes = [1.0, features.sizes(sampling)[:, 0]] if batch.is_shape else [1.0]
    means, least = fit.means[0] @ batch.contrasts, 1.0
    for pair in map(list, combinations(range(fit.clusters), 2)):
        line = means[pair[1]] - means[pair[0]]
        direction = precision @ line
        information = direction @ line + 1e-100
        position, weights = (value * direction).sum(axis=1) / information, shares[pair] * information + 1e-200
        if batch.is_shape:
            # Gaps give each herd its own direction, so a course that both clusters share would move herds unequally.
            shared = direction @ means[pair].mean(axis=0) / information
            position -= shared - np.median(shared)
        least = min(least, max(_dip_along(position * size, weights) for size in sizes))
    return least


def _dip_along(position: Floats, weights: Floats) -> float:
    """By a kernel density between the centres of two clusters, whose herds have these `weights` (2, herds)."""
    centres = weights @ position / weights.sum(axis=1)
    spread = np.sqrt((weights * (position - centres[:, None]) ** 2).sum(axis=1) / weights.sum(axis=1))
    width = max(0.5 * spread.max(), np.ptp(centres) / 32, 1e-9)
    density = np.exp(-0.5 * ((np.linspace(centres[0], centres[1], 17)[:, None] - position) / width) ** 2) @ weights.sum(
        axis=0
    )
    lowest = density.argmin()
    return float(1 - density[lowest] / min(density[: lowest + 1].max(), density[lowest:].max()))


def _simulated_gains(
    features: Features, sampling: VisitSamples, population: Fits, fit: Fits, starts: int, seed: int, sets: range
) -> Floats:
    """The same visits to the same numbers of animals, in herds from `population`, searched as the real ones were."""
    random, herds = generator(seed, 2, fit.clusters, sets[0]), len(sampling.means)
    drawn = em.draw(population, len(sets), herds, features.by == "shape", random)
    batch = batch_for(features, features.simulate(sampling, drawn, random))
    refits = em.improve(batch, np.arange(len(sets)), fit[np.zeros(len(sets), int)], em.STEPS)
    refits.collapsed[:] = False
    return 2 * (em.search(batch, fit.clusters + 1, refits, starts, random).score(batch) - refits.score(batch))
