"""Clusters that BIC adds only to mend the fit of another.

No real group is exactly normal or t. Given enough herds, BIC mends the slightest misfit by laying a further cluster
over the group.
"""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.sample import Herds

MOST_HERDS = 500
"""Up to this many herds, BIC's fault is to find clusters in noise. Beyond it, its fault is to cut up real ones."""
# A cluster that mends the tails of slopes or values lies on top of another. The pieces of one shape lie side by side
# round a sphere, and overlap far less.
MOST_OVERLAP, MOST_SHAPE_OVERLAP = 1 / 3, 0.05


@dataclass(frozen=True)
class Surplus:
    """Why the lowest BIC was passed over."""

    clusters: int
    overlap: float
    is_skew: bool = False
    """Whether the herds are one group once their skew is taken out."""


def without_surplus(herds: Herds, ranked: list[Mixture]) -> tuple[Mixture, Surplus | None]:
    """Step down from the first of `ranked` until the clusters stand apart, or are few enough not to need to."""
    supported = _most_overlapping(herds, ranked)
    limit = MOST_SHAPE_OVERLAP if herds.geometry.is_shape else MOST_OVERLAP
    kept = ranked[0]
    # Only fewer clusters are an answer: a worse model of as many, or more, can stand apart merely by fitting badly.
    while kept.model.clusters > supported and overlap(herds, kept) > limit:
        kept = next(mixture for mixture in ranked if mixture.model.clusters < kept.model.clusters)
    return kept, None if kept is ranked[0] else Surplus(ranked[0].model.clusters, overlap(herds, ranked[0]))


def overlap(herds: Herds, mixture: Mixture) -> float:
    """The largest share of one cluster's herds that can be expected to be placed in one other."""
    memberships = mixture.place(herds)[0]
    placed = memberships.T @ np.eye(mixture.model.clusters)[memberships.argmax(axis=1)]
    np.fill_diagonal(placed, 0.0)
    return float((placed.max(axis=1) / memberships.sum(axis=0)).max())


def _most_overlapping(herds: Herds, ranked: list[Mixture]) -> int:
    """As many clusters as BIC would choose for `MOST_HERDS` such herds. Slopes get no such allowance.

    Herds with few visits have noisier slopes, so a wide cluster around a narrow one is no difference in trend.
    """
    if herds.geometry.dim == 1:
        return min(mixture.model.clusters for mixture in ranked)
    if len(herds) <= MOST_HERDS:
        return ranked[0].model.clusters
    share, penalty = MOST_HERDS / len(herds), math.log(MOST_HERDS)
    return min(ranked, key=lambda mixture: penalty * mixture.n_parameters - 2 * share * mixture.loglik).model.clusters
