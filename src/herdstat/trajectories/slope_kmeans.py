"""The paper's k-means on slopes, as a mixture, so that it predicts and saves like the others."""

import math

import numpy as np

from herdstat.trajectories.em.driver import COLLAPSED, CONVERGED
from herdstat.trajectories.em.layout import LOG_WEIGHT, MEAN
from herdstat.trajectories.em.maximisation import LEAST_VARIANCE
from herdstat.trajectories.kmeans import kmeans
from herdstat.trajectories.mixture import Mixture, blank_row
from herdstat.trajectories.models import Model
from herdstat.trajectories.sample import Herds


def fit_kmeans(herds: Herds, clusters: int, runs: int, random: np.random.Generator) -> Mixture:
    """With equal weights and one variance, the likeliest cluster is the one with the nearest centre."""
    slopes = herds.sample.filled
    partitions, squares = kmeans(slopes, clusters, runs, 500, random)
    labels = partitions[squares.argmin()]
    sizes = np.bincount(labels, minlength=clusters)
    parameters = np.tile(blank_row(1), (clusters, 1))
    parameters[:, LOG_WEIGHT] = -math.log(clusters)
    parameters[:, MEAN] = np.bincount(labels, slopes[:, 0], clusters) / np.maximum(sizes, 1)
    parameters[:, MEAN + 1] = math.log(max(squares.min() / len(herds), LEAST_VARIANCE))
    mixture = Mixture(Model(clusters), herds.geometry, parameters, np.empty(1), CONVERGED if sizes.all() else COLLAPSED)
    mixture.trace[0] = mixture.place(herds)[1]
    return mixture
