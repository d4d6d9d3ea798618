"""What fitting finds out, by either method."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from herdstat.risk.animals import Animals
from herdstat.runtime.arrays import Bools, Floats, Ints, evenly_spaced

Intervals = Literal["credible", "t", "wald"]

_MOST_DRAWS, _FEWEST_DRAWS = 256, 64
_ENOUGH_HERDS, _ENOUGH_PER_TERM = 50, 10


@dataclass(frozen=True)
class Parameters:
    """One or more sets of the model's parameters."""

    coefficients: Floats
    """(sets, terms), with zero for a term that was dropped."""
    herd_sd: Floats
    skew: Floats

    def __len__(self) -> int:
        return len(self.herd_sd)

    @classmethod
    def from_table(cls, table: Floats) -> "Parameters":
        """From the rows of what `table` gives."""
        *coefficients, herd_sd, skew = table.T
        return cls(np.column_stack(coefficients), herd_sd.copy(), skew.copy())

    def table(self) -> Floats:
        """(sets, terms + 2)"""
        return np.column_stack([self.coefficients, self.herd_sd, self.skew])


@dataclass(frozen=True)
class Sampling:
    """How the posterior was sampled."""

    sampler: str
    draws: int
    """In each chain."""
    diagnostics: Floats
    """(3, parameters), as `diagnose` gives them; NaN for a dropped term. The skew comes only if there is one."""
    divergences: int | None = None
    """None for a sampler that follows no paths."""
    herds_in_subsample: int | None = None
    """None where every draw took all the herds."""
    chains: Parameters | None = field(default=None, metadata={"saved": False})
    """End to end."""


@dataclass(frozen=True)
class RiskEstimates:
    """The first four are one set each. For a Bayesian model they are the posterior's mean, SD and quantiles."""

    estimate: Parameters
    se: Parameters
    lower: Parameters
    upper: Parameters
    draws: Parameters
    """These stand for the uncertainty in predictions."""
    aliases: Floats
    """(directions, terms) along which the coefficients can move without changing any fitted row."""
    dropped: Bools
    """The terms that earlier ones stand for."""
    unbounded: Bools
    """The terms on which the data put little or no limit, as under separation."""
    loglik: float
    """At the maximum of the likelihood, or the mode of the posterior."""
    converged: bool
    intervals: Intervals
    sampling: Sampling | None = None
    """None for maximum likelihood."""

    def can_score(self, animals: Animals) -> Bools:
        """False for rows with a combination of levels that the fitted rows lack, which must not pass for another."""
        columns, aliases = animals.columns, self.aliases
        return (np.abs(aliases @ columns) < 1e-6 * (1 + np.abs(aliases) @ np.abs(columns))).all(axis=0)


def latent_icc(variance: float) -> float:
    return variance / (variance + math.pi**2 / 3)


def number_of_draws(animals: Animals, n_terms: int, unbounded: Bools) -> int:
    """Fewer will do for predictions where the parameters are nearly normal, so that two moments say all."""
    rarer = min(animals.cases.sum(), (animals.trials - animals.cases).sum())
    is_ample = np.count_nonzero(animals.sizes) >= _ENOUGH_HERDS and rarer >= _ENOUGH_PER_TERM * n_terms
    return _FEWEST_DRAWS if is_ample and 3 * (n_terms + 2) < _FEWEST_DRAWS and not unbounded.any() else _MOST_DRAWS


def representatives(points: Floats, count: int, mean: Floats, covariance: Floats) -> Floats:
    """`count` of `points`, nudged to have exactly these moments, which removes most of their sampling error.

    They are in the order of the first coordinate, the overall level, so that herd effects can be spread evenly on it.
    """
    chosen = points[evenly_spaced(len(points), count)]
    chosen = chosen - chosen.mean(axis=0)
    if 3 * len(mean) < count:
        root = np.linalg.cholesky(covariance)
        scores = np.linalg.solve(root, chosen.T)
        variances, axes = np.linalg.eigh(scores @ scores.T / count)
        chosen = (root @ (axes / np.sqrt(variances)) @ axes.T @ scores).T
    return mean + chosen[np.argsort(chosen[:, 0])]


def spread_evenly(count: int, step: float = (math.sqrt(5) - 1) / 2) -> Floats:
    """The middles of `count` equal slices of 0 to 1, in an order in which any run of them covers the range."""
    ranks: Ints = np.argsort(np.argsort(np.arange(count) * step % 1))
    return (ranks + 0.5) / count
