"""Rank-normalised split R-hat and effective sample sizes, as defined by Vehtari et al. (2021).

ArviZ has these too, but importing it takes longer than reading a survey and fitting its model.
"""

import numpy as np
from scipy.special import ndtri

from herdstat.runtime.arrays import Floats

LARGEST_RHAT, LEAST_ESS = 1.01, 400


def diagnose(chains: Floats) -> Floats:
    """From (chains, draws, parameters) to (3, parameters): R-hat, and bulk and tail effective sample size."""
    half = chains.shape[1] // 2
    split = np.moveaxis(np.concatenate([chains[:, :half], chains[:, -half:]]), 2, 0)
    low, median, high = np.quantile(split, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
    scores, folded = _normal_scores(split), _normal_scores(np.abs(split - median))
    with np.errstate(divide="ignore", invalid="ignore"):
        tail = np.minimum(_effective_size(1.0 * (split <= low)), _effective_size(1.0 * (split <= high)))
        return np.array([np.maximum(_rhat(scores), _rhat(folded)), _effective_size(scores), tail])


def are_good(diagnostics: Floats) -> bool:
    return bool((diagnostics[0] < LARGEST_RHAT).all() and (diagnostics[1:] >= LEAST_ESS).all())


def _normal_scores(split: Floats) -> Floats:
    scores = np.empty(split.shape)
    for draws, found in zip(split, scores, strict=True):
        _, places, counts = np.unique(draws, return_inverse=True, return_counts=True)
        ranks = counts.cumsum() - (counts - 1) / 2
        found[:] = ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[places].reshape(draws.shape)
    return scores


def _variances(split: Floats) -> tuple[Floats, Floats]:
    """Within chains, and overall."""
    within = split.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / split.shape[2]) + split.mean(axis=2).var(axis=1, ddof=1)


def _rhat(split: Floats) -> Floats:
    within, overall = _variances(split)
    return np.sqrt(overall / within)


def _effective_size(split: Floats) -> Floats:
    """Autocorrelations are summed in pairs, for as long as the pairs are positive and falling."""
    _, n_chains, length = split.shape
    within, overall = _variances(split)
    power = np.abs(np.fft.rfft(split - split.mean(axis=2, keepdims=True), 2 * length)) ** 2
    covariances = np.fft.irfft(power.mean(axis=1))[:, : length // 2 * 2] / length
    correlations = 1 - (within[:, None] - covariances) / overall[:, None]
    correlations[:, 0] = 1.0
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    total = n_chains * length
    return total / np.maximum(2 * pairs.clip(0).sum(axis=1) - 1, 1 / np.log10(total))
