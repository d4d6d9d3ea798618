"""Partitions from which EM sets out."""

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.kmeans import kmeans
from herdstat.trajectories.sample import Herds


def starting_partitions(herds: Herds, clusters: int, count: int, random: np.random.Generator) -> Ints:
    """Up to `count` distinct partitions (·, herds), of several kinds, since no one kind finds every sort of cluster."""
    if clusters == 1:
        return np.zeros((1, len(herds)), np.int64)
    points = herds.points
    # Where herds differ mostly in level, plain distances hide clusters that differ in their course.
    whitened = _whitened(points)
    kinds = [(points, 30), (whitened, 30), (points, 0), (whitened, 0)]
    partitions = [
        kmeans(coordinates, clusters, runs, rounds, random)[0]
        for kind, (coordinates, rounds) in enumerate(kinds)
        if (runs := len(range(kind, count, len(kinds))))
    ]
    return _distinct(np.concatenate(partitions), clusters)


def shaken(labels: Ints, clusters: int, count: int, random: np.random.Generator) -> Ints:
    """Copies (count, herds) of a good partition, in which a tenth to a half of the herds move at random."""
    moves = random.random((count, len(labels))) < random.uniform(0.1, 0.5, (count, 1))
    return np.where(moves, random.integers(clusters, size=moves.shape), labels)


def replanted(herds: Herds, memberships: Floats, fewest: int, count: int, random: np.random.Generator) -> Ints:
    """Copies (count, herds) of a good partition, in which one cluster is dissolved and begins again elsewhere.

    It takes one herd's neighbours: from the fewest that a cluster may have, up to an even share.
    """
    points, clusters = _whitened(herds.points), memberships.shape[1]
    second, first = np.argsort(memberships, axis=1)[:, -2:].T
    # Small clusters are the cheapest to lose.
    odds = 1.0 / memberships.sum(axis=0)
    dissolved = random.choice(clusters, (count, 1), p=odds / odds.sum())
    sizes = np.geomspace(fewest, max(fewest, len(herds) / clusters), count).astype(int).clip(max=len(herds) - 1)
    distances = (points**2).sum(axis=1) - 2.0 * points[random.integers(len(herds), size=count)] @ points.T
    is_near = distances < np.sort(distances, axis=1)[np.arange(count), sizes, None]
    return np.where(is_near, dissolved, np.where(first == dissolved, second, first))


def _whitened(points: Floats) -> Floats:
    centred = points - points.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return centred @ axes / np.sqrt(variances + 0.01 * variances.mean() + 1e-12)


def _distinct(partitions: Ints, clusters: int) -> Ints:
    """Drop partitions that only rename the clusters of an earlier one."""
    first_member = (partitions[:, None, :] == np.arange(clusters)[:, None]).argmax(axis=2)
    names = np.take_along_axis(first_member, partitions, axis=1)
    return partitions[sorted({row.tobytes(): run for run, row in enumerate(names)}.values())]
