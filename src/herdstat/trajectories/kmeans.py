"""k-means: the paper's way with slopes, and the source of EM's starts."""

import numpy as np

from herdstat.runtime.arrays import Floats, Ints


def kmeans(
    points: Floats, clusters: int, runs: int, rounds: int, random: np.random.Generator, first: Floats | None = None
) -> Ints:
    """Partitions (..., runs, n) of `points` (..., n, dim), from the centres `first` and more chosen by k-means++."""
    points = np.broadcast_to(points[..., None, :, :], (*points.shape[:-2], runs, *points.shape[-2:]))
    centres = np.zeros((*points.shape[:-2], clusters, points.shape[-1]))
    given = 0 if first is None else first.shape[-2]
    squares, nearest = (points**2).sum(axis=-1), np.full(points.shape[:-1], np.inf)
    for cluster in range(clusters):
        if first is not None and cluster < given:
            centres[..., cluster, :] = first[..., None, cluster, :]
        else:
            odds = np.cumsum(nearest if cluster else np.ones_like(nearest), axis=-1)
            chosen = (odds >= random.random((*odds.shape[:-1], 1)) * odds[..., -1:]).argmax(axis=-1)
            centres[..., cluster, :] = np.take_along_axis(points, chosen[..., None, None], axis=-2)[..., 0, :]
        nearest = np.minimum(nearest, np.abs(squares + _distances(points, centres[..., [cluster], :])[..., 0]))
    return lloyd(points, centres, rounds)


def lloyd(points: Floats, centres: Floats, rounds: int) -> Ints:
    """Alternate between nearest centres and means. A cluster left empty keeps its centre."""
    labels = _distances(points, centres).argmin(axis=-1)
    for _ in range(rounds):
        members = (labels[..., None, :] == np.arange(centres.shape[-2])[:, None]).astype(float)
        sizes = members.sum(axis=-1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
        before, labels = labels, _distances(points, centres).argmin(axis=-1)
        if (labels == before).all():
            break
    return labels


def whitened(points: Floats) -> Floats:
    """Where herds differ mostly in level, plain distances hide clusters that differ in their course."""
    centred = points - points.mean(axis=-2, keepdims=True)
    variances, axes = np.linalg.eigh(centred.swapaxes(-1, -2) @ centred)
    return centred @ axes / np.sqrt(variances + 0.01 * variances.mean(axis=-1, keepdims=True) + 1e-12)[..., None, :]


def _distances(points: Floats, centres: Floats) -> Floats:
    """(..., n, clusters): squared distances, less each point's own square."""
    return (centres**2).sum(axis=-1)[..., None, :] - points @ (2.0 * centres.swapaxes(-1, -2))
