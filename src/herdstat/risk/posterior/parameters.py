"""What fitting finds out."""

from dataclasses import dataclass

import numpy as np

from herdstat.runtime.arrays import Floats, evenly_spaced

SCORING_DRAWS = 256


@dataclass(frozen=True)
class Parameters:
    """The last axis of each array holds the coefficients, the herd SD and the skew."""

    summary: Floats
    """(4, terms + 2): the estimate, its standard error or posterior SD, and the limits of its 95% interval."""
    draws: Floats
    """(SCORING_DRAWS, terms + 2), which stand for the uncertainty in predictions."""
    plug_in: bool
    """Whether risks take the estimate as true, so that only their intervals use the draws."""
    loglik: float
    """At the maximum of the likelihood, or the mode of the posterior."""
    converged: bool
    points_suffice: bool
    sampler: str | None = None
    n_draws: int = 0
    diagnostics: Floats | None = None
    """(3, parameters): see `diagnose`. Without the skew if the effects are normal."""
    prior_led: tuple[int, ...] = ()
    """The terms on which the data say little more than the prior."""
    chains: Floats | None = None
    """(chains, draws, terms + 2). They are not saved."""

    @property
    def estimate(self) -> Floats:
        return self.summary[0]


def representatives(points: Floats, mean: Floats, covariance: Floats) -> Floats:
    """SCORING_DRAWS of `points`, nudged to have exactly these moments, which removes most of their sampling error.

    They are in the order of the first coordinate, the overall level, so that herd effects can be spread evenly on it.
    """
    chosen = points[evenly_spaced(len(points), SCORING_DRAWS)]
    chosen = chosen - chosen.mean(axis=0)
    if 3 * len(mean) < SCORING_DRAWS:
        root = np.linalg.cholesky(covariance)
        scores = np.linalg.solve(root, chosen.T)
        variances, axes = np.linalg.eigh(scores @ scores.T / SCORING_DRAWS)
        chosen = (root @ (axes / np.sqrt(variances)) @ axes.T @ scores).T
    return mean + chosen[np.argsort(chosen[:, 0])]
