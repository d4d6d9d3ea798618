"""Which models to try, and which one to keep."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from herdstat.errors import FitError, HerdstatError, require_choice, require_whole
from herdstat.runtime.seeds import generator
from herdstat.trajectories.evidence import Evidence, weigh_evidence
from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.models import COVARIANCES, DISTRIBUTIONS, MEANS, Menu
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.search import Tried, search
from herdstat.trajectories.skew import unskewed
from herdstat.trajectories.surplus import MOST_HERDS, Surplus, overlap, without_surplus

MOST_CLUSTERS = 30
Names = str | Iterable[str] | None
Counts = int | Iterable[int] | None


@dataclass(frozen=True)
class Choice:
    mixture: Mixture
    tried: list[Tried]
    evidence: Evidence | None = None
    surplus: Surplus | None = None


def cluster_counts(clusters: Counts) -> tuple[int, ...] | None:
    """A number, a range or a list. A tuple of two is a range with both its ends."""
    if clusters is None:
        return None
    counts = _items(clusters, MOST_CLUSTERS)
    for count in counts or [clusters]:
        require_whole("clusters", count, 1, MOST_CLUSTERS)
    if isinstance(clusters, tuple) and len(counts) == 2:
        return tuple(range(min(counts), max(counts) + 1))
    return tuple(sorted(set(map(int, counts))))


def chosen_names(option: str, given: Names, choices: Collection[str]) -> tuple[str, ...]:
    if given is None:
        return tuple(choices)
    names = _items(given, 100)
    for name in names or [given]:
        require_choice(option, name, choices)
    return tuple(name for name in choices if name in names)


def _items(given: object, most: int) -> list[Any]:
    """One more than `most` at the outside, so that a vast range is refused rather than listed."""
    return list(islice(given, most + 1)) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def menu_from(covariance: Names, distribution: Names, means: Names) -> Menu:
    """The menu, as yet without its numbers of clusters."""
    return Menu(
        (),
        chosen_names("covariance", covariance, COVARIANCES),
        chosen_names("distribution", distribution, DISTRIBUTIONS),
        chosen_names("means", means, MEANS),
    )


def menu_for(herds: Herds, menu: Menu, counts: tuple[int, ...] | None) -> Menu:
    """Cut the menu to what these herds can support."""
    dim = herds.geometry.dim
    asked = counts or tuple(range(1, int(np.clip(len(herds) // 6, 4, 9)) + 1))
    possible = tuple(count for count in asked if len(herds) >= _herds_needed(count, dim))
    if not possible:
        raise HerdstatError(
            f"{asked[0]} clusters need at least {_herds_needed(asked[0], dim)} herds, and there are {len(herds)}. "
            "Ask for fewer clusters."
        )
    # A line through two points constrains nothing.
    means = menu.means if dim > len(herds.geometry.line) else MEANS[:1]
    return Menu(possible, menu.covariances, menu.distributions, means)


def _herds_needed(clusters: int, dim: int) -> int:
    return max(2 * clusters, clusters + dim + 1)


def choose(herds: Herds, menu: Menu, starts: int, seed: int, jobs: int | None) -> Choice:
    """The lowest BIC without surplus clusters; but one, if it is on the menu and chance or skew explains the rest."""
    tried = search(herds, menu, starts, seed, jobs)
    usable = [entry.mixture for entry in tried if not entry.mixture.collapsed]
    if not usable:
        raise FitError(
            "No model could be fitted: in each, a cluster shrank onto a few herds or onto herds with equal values. "
            + (
                "Ask for fewer clusters, or leave clusters and covariance out."
                if menu.clusters[0] > 1
                else "Check whether one time repeats another, or follows from others exactly."
            )
        )
    best, surplus = without_surplus(herds, usable)
    single = next((mixture for mixture in usable if mixture.model.clusters == 1), None)
    if single is None or single is best:
        return Choice(best, tried, None, surplus)
    is_magnitude = herds.geometry.dim > 1 and not herds.geometry.is_shape
    evidence = weigh_evidence(herds, menu, best.model.clusters, seed, jobs)
    if evidence and not evidence.supports_clusters:
        return Choice(single, tried, evidence)
    if is_magnitude and _is_one_skewed_group(herds, menu, best, seed, jobs):
        return Choice(single, tried, None, Surplus(usable[0].model.clusters, overlap(herds, usable[0]), is_skew=True))
    return Choice(best, tried, evidence, surplus)


def _is_one_skewed_group(herds: Herds, menu: Menu, best: Mixture, seed: int, jobs: int | None) -> bool:
    """One cluster without the skew must fit better than `best`, and leave no sign of clusters on that scale either."""
    random = generator(seed, 8)
    evened = unskewed(herds, best, random)
    evidence = evened and weigh_evidence(evened.at_most(MOST_HERDS, random), menu, best.model.clusters, seed, jobs)
    return isinstance(evidence, Evidence) and not evidence.supports_clusters
