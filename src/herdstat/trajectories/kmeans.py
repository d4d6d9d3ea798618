"""k-means: the paper's way with slopes, and the source of EM's starts."""

import math

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, lean_kernel


def kmeans(points: Floats, clusters: int, runs: int, rounds: int, random: np.random.Generator) -> tuple[Ints, Floats]:
    """Partitions (runs, n) of `points` (n, dim), and the sum of squares within the clusters of each."""
    labels, squares = np.zeros((runs, len(points)), np.int64), np.empty(runs)
    centres, counts = np.empty((clusters, points.shape[1])), np.empty(clusters)
    draws = random.random((runs, clusters))
    _lloyd(np.ascontiguousarray(points), draws, rounds, labels, squares, centres, counts, np.empty(len(points)))
    return labels, squares


@lean_kernel
def _lloyd(
    points: Floats,
    draws: Floats,
    rounds: int,
    partitions: Ints,
    squares: Floats,
    centres: Floats,
    counts: Floats,
    nearest: Floats,
) -> None:
    """Seed by k-means++ from the uniform `draws` (runs, G), then alternate means and nearest centres."""
    herds, dim = points.shape
    for run in range(len(draws)):
        labels = partitions[run]
        for g in range(len(centres)):
            chosen = _weighted_choice(nearest, draws[run, g]) if g else int(draws[run, g] * herds)
            for k in range(dim):
                centres[g, k] = points[chosen, k]
            for i in range(herds):
                distance = _squared_distance(points, i, centres, g)
                if g == 0 or distance < nearest[i]:
                    nearest[i], labels[i] = distance, g
        for _ in range(rounds):
            _move_centres(points, labels, centres, counts)
            moved = False
            for i in range(herds):
                nearest[i], before = math.inf, labels[i]
                for g in range(len(centres)):
                    distance = _squared_distance(points, i, centres, g)
                    if distance < nearest[i]:
                        nearest[i], labels[i] = distance, g
                moved |= labels[i] != before
            if not moved:
                break
        squares[run] = 0.0
        for i in range(herds):
            squares[run] += nearest[i]


@inlined
def _squared_distance(points: Floats, i: int, centres: Floats, g: int) -> float:
    total = 0.0
    for k in range(points.shape[1]):
        total += (points[i, k] - centres[g, k]) ** 2
    return total


@inlined
def _weighted_choice(weights: Floats, draw: float) -> int:
    left = 0.0
    for i in range(len(weights)):
        left += draw * weights[i]
    for i in range(len(weights)):
        left -= weights[i]
        if left < 0.0:
            return i
    return len(weights) - 1


@inlined
def _move_centres(points: Floats, labels: Ints, centres: Floats, counts: Floats) -> None:
    """A running mean, so that a cluster left empty keeps its centre."""
    for g in range(len(counts)):
        counts[g] = 0.0
    for i in range(len(points)):
        g = labels[i]
        counts[g] += 1.0
        for k in range(points.shape[1]):
            centres[g, k] += (points[i, k] - centres[g, k]) / counts[g]
