"""One cluster of shapes: a normal whose draws, once standardised, look like the herds (a projected normal)."""

import numpy as np

from herdstat.runtime.arrays import Floats
from herdstat.trajectories.sample import Herds

_ROUNDS = 30
_NODES = np.linspace(0.0, 1.0, 41)[1:]
_LARGEST_SHARE = 2 / 3


def fit_one_shape(herds: Herds) -> tuple[Floats, Floats]:
    """The mean (dim) and covariance (dim, dim) before standardising, by EM over each herd's scale and gaps."""
    contrasts, values = herds.geometry.contrasts, herds.sample.values.T
    in_gap = herds.missing[:, :, None] & herds.missing[:, None, :]
    padding = np.eye(values.shape[1]) * ~herds.missing[:, None, :]
    contrasts_seen = (~herds.missing).sum(axis=1) - 1
    mean, covariance = herds.points.mean(axis=0), herds.points.var(axis=0).mean() * np.eye(len(contrasts))
    for _ in range(_ROUNDS):
        precision = contrasts.T @ np.linalg.inv(covariance) @ contrasts
        pull = precision @ contrasts.T @ mean
        gap_covariance = np.linalg.inv(precision * in_gap + padding) * in_gap
        # A herd's whole course is its scale × direction + offset, give or take the covariance of its gaps.
        direction = values - np.einsum("ijk,ik->ij", gap_covariance, values @ precision)
        offset = gap_covariance @ pull
        scale, scale_variance = _scale_moments(
            ((direction @ precision) * direction).sum(axis=1), direction @ pull, contrasts_seen
        )
        expected = scale[:, None] * direction + offset
        unseen = (direction.T * scale_variance) @ direction / len(herds) + gap_covariance.mean(axis=0)
        mean = contrasts @ expected.mean(axis=0)
        covariance = _not_too_thin(contrasts @ (np.cov(expected.T, bias=True) + unseen) @ contrasts.T)
    return mean, covariance


def _scale_moments(a: Floats, b: Floats, contrasts_seen: np.ndarray) -> tuple[Floats, Floats]:
    """The mean and variance of s > 0 with density ∝ s^(seen − 1) exp(bs − as²/2), on a grid about its mode."""
    mode = (b + np.sqrt(b**2 + 4 * a * (contrasts_seen - 1))) / (2 * a)
    reach = 6 / np.sqrt(a + (contrasts_seen - 1) / mode**2)
    lowest = np.maximum(mode - reach, 0.0)
    grid = lowest + (mode + reach - lowest) * _NODES[:, None]
    log_density = (contrasts_seen - 1) * np.log(grid) + b * grid - a * grid**2 / 2
    weights = np.exp(log_density - log_density.max(axis=0))
    mean = np.average(grid, axis=0, weights=weights)
    return mean, np.average((grid - mean) ** 2, axis=0, weights=weights)


def _not_too_thin(covariance: Floats) -> Floats:
    """Standardising a long, thin cloud leaves a heap at each end, such as rising and falling herds: two clusters.

    So no direction may hold more of the variance than it does in a random walk, which is about two thirds.
    """
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 1e-6 * variances[-1])
    variances[-1] = min(variances[-1], variances[:-1].sum() * _LARGEST_SHARE / (1 - _LARGEST_SHARE))
    return (axes * variances) @ axes.T
