"""Metropolis–Hastings with proposals from one multivariate t. They are known in advance, so they cost little."""

from dataclasses import dataclass

import numpy as np

from herdstat.risk.posterior.peak import LogDensity
from herdstat.runtime.arrays import Floats

_PILOT, _PILOT_ROUNDS = 768, 4
_GOOD_ENOUGH = 0.6
_WIDENING = 1.15


@dataclass(frozen=True)
class Proposal:
    centre: Floats
    root: Floats
    """Lower triangular; times its transpose it is about the posterior's covariance."""

    def draw(self, random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Points, and their log density less a constant."""
        size = len(self.centre)
        # With more dimensions the same degrees of freedom would waste more of the draws on the tails.
        freedom = 4 + 0.6 * size
        steps = random.standard_normal((count, size)) / np.sqrt(random.chisquare(freedom, (count, 1)) / freedom)
        log_density = -(freedom + size) / 2 * np.log1p((steps**2).sum(axis=1) / freedom)
        return self.centre + steps @ self.root.T, log_density

    def moved_to(self, points: Floats, weights: Floats, worth: float) -> "Proposal":
        """Towards the moments of `points`, as far as `worth` independent draws justify. `weights` sum to 1."""
        size = len(self.centre)
        steps = np.linalg.solve(self.root, (points - self.centre).T).T
        mean = weights @ steps
        covariance = (steps - mean).T * weights @ (steps - mean)
        faith, faith_in_pairs = worth / (worth + 20), worth / (worth + 20 + size**2)
        variances = 1 + faith * (covariance.diagonal() - 1)
        covariance = faith_in_pairs * covariance + np.diag(variances - faith_in_pairs * covariance.diagonal())
        return Proposal(self.centre + faith * self.root @ mean, self.root @ np.linalg.cholesky(covariance))

    def widened(self, points: Floats) -> "Proposal":
        """Stretched wherever `points` spread further. Chains stick where the proposal's tail is too thin."""
        steps = np.linalg.solve(self.root, (points - self.centre).T)
        variances, axes = np.linalg.eigh(steps @ steps.T / len(points))
        stretch = (axes * np.maximum(variances, 1.0)) @ axes.T
        return Proposal(self.centre, _WIDENING * self.root @ np.linalg.cholesky(stretch))


def tune(density: LogDensity, proposal: Proposal, random: np.random.Generator) -> tuple[Proposal, float]:
    """A proposal improved by importance sampling, and the share of the last pilot's draws that were of use."""
    efficiency = 0.0
    for _ in range(_PILOT_ROUNDS):
        points, proposed = proposal.draw(random, _PILOT)
        log_weights = density(points, False)[0] - proposed
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        worth = 1 / (weights @ weights)
        proposal, earlier, efficiency = proposal.moved_to(points, weights, worth), efficiency, worth / _PILOT
        if efficiency > _GOOD_ENOUGH or 0.3 < efficiency < 1.2 * earlier:
            break
    return proposal, float(efficiency)


class IndependenceChains:
    name = "independence Metropolis-Hastings"

    def __init__(self, density: LogDensity, proposal: Proposal, chains: int, random: np.random.Generator) -> None:
        self._density, self._proposal, self._random = density, proposal, random
        self._points, self._weights = np.tile(proposal.centre, (chains, 1)), np.full(chains, -np.inf)
        self.advance(32)

    def advance(self, draws: int) -> Floats:
        """(chains, draws, size)"""
        chains = len(self._points)
        points, proposed = self._proposal.draw(self._random, chains * draws)
        weights = (self._density(points, False)[0] - proposed).reshape(chains, draws)
        bars = weights + self._random.standard_exponential((chains, draws))
        kept = np.empty((chains, draws, points.shape[1]))
        for chain, offered in enumerate(points.reshape(kept.shape)):
            held, weight, places = 0, float(self._weights[chain]), []
            for step, (bar, new) in enumerate(zip(bars[chain].tolist(), weights[chain].tolist(), strict=True), 1):
                if bar > weight:
                    held, weight = step, new
                places.append(held)
            kept[chain] = np.vstack([self._points[chain], offered])[places]
            self._points[chain], self._weights[chain] = kept[chain, -1], weight
        return kept
