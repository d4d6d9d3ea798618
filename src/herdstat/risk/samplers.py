"""Two samplers that start from a normal approximation, and the rule for which runs and for how long."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from herdstat.risk.diagnostics import LEAST_ESS, are_good
from herdstat.risk.posterior import LogDensity
from herdstat.runtime.arrays import Floats

MOST_DRAWS = 8000
"""For each chain, unless more were asked for."""

_PILOT, _PILOT_ROUNDS = 768, 4
_GOOD_EFFICIENCY, _LEAST_EFFICIENCY = 0.6, 0.25
_WIDENING = 1.15

_WINDOWS = (30, 50, 100)
_ACCEPTANCE = 0.8
_TURN = 0.55 * math.pi  # a little more than the quarter turn that makes normal draws independent
_MOST_LEAPS = 48
_DIVERGENT = 1000.0  # an error in the energy, as in Stan


@dataclass(frozen=True)
class Approximation:
    """The posterior's centre and spread, as far as they are known."""

    centre: Floats
    root: Floats
    """Lower triangular; times its transpose it is the covariance."""

    def propose(self, random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Points from a multivariate t, and their log density less a constant."""
        size = len(self.centre)
        # With more dimensions the same degrees of freedom would waste more of the draws on the tails.
        freedom = 4 + 0.6 * size
        steps = random.standard_normal((count, size)) / np.sqrt(random.chisquare(freedom, (count, 1)) / freedom)
        log_density = -(freedom + size) / 2 * np.log1p((steps**2).sum(axis=1) / freedom)
        return self.centre + steps @ self.root.T, log_density

    def whitened(self, points: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.root, (points - self.centre).T).T, float)

    def moved_to(self, points: Floats, weights: Floats, worth: float) -> "Approximation":
        """Towards the moments of `points`, as far as `worth` independent draws justify. `weights` sum to 1."""
        size, steps = len(self.centre), self.whitened(points)
        mean = weights @ steps
        covariance = (steps - mean).T * weights @ (steps - mean)
        faith, faith_in_pairs = worth / (worth + 20), worth / (worth + 20 + size**2)
        variances = 1 + faith * (covariance.diagonal() - 1)
        covariance = faith_in_pairs * covariance + np.diag(variances - faith_in_pairs * covariance.diagonal())
        return Approximation(self.centre + faith * self.root @ mean, self.root @ np.linalg.cholesky(covariance))

    def widened(self, points: Floats) -> "Approximation":
        """Stretched wherever `points` spread further. Chains stick where the proposal's tail is too thin."""
        steps = self.whitened(points)
        variances, axes = np.linalg.eigh(steps.T @ steps / len(points))
        stretch = (axes * np.maximum(variances, 1.0)) @ axes.T
        return Approximation(self.centre, _WIDENING * self.root @ np.linalg.cholesky(stretch))


class IndependenceChains:
    """Metropolis–Hastings with proposals from one multivariate t. They are known in advance, so they cost little."""

    name = "independence Metropolis-Hastings"
    divergences: int | None = None

    def __init__(self, density: LogDensity, shape: Approximation, chains: int, random: np.random.Generator) -> None:
        self._density, self._shape, self._random = density, shape, random
        self._points, self._weights = np.tile(shape.centre, (chains, 1)), np.full(chains, -np.inf)
        self.advance(32)

    def advance(self, draws: int) -> Floats:
        """(chains, draws, size)"""
        chains = len(self._points)
        points, proposed = self._shape.propose(self._random, chains * draws)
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


class HamiltonianChains:
    """For a posterior that no single t distribution resembles.

    The paths of the normal approximation are circles, and are followed exactly. Only the posterior's departure from it
    needs small steps, so a few will do (split Hamiltonian Monte Carlo).
    """

    name = "Hamiltonian Monte Carlo"

    def __init__(self, density: LogDensity, shape: Approximation, chains: int, random: np.random.Generator) -> None:
        self._density, self._shape, self._random = density, shape, random
        self._points = shape.centre + random.uniform(-1, 1, (chains, len(shape.centre))) @ shape.root.T
        self._step, self.divergences = 0.5, 0
        for draws in _WINDOWS:
            points = self.advance(draws, tuning=True)[:, draws // 5 :].reshape(-1, len(shape.centre))
            self._shape = self._shape.moved_to(points, np.full(len(points), 1 / len(points)), len(points) / 2)
        self.advance(_WINDOWS[1], tuning=True)
        self.divergences = 0

    def advance(self, draws: int, tuning: bool = False) -> Floats:
        """(chains, draws, size)"""
        random, places = self._random, self._shape.whitened(self._points)
        kept = np.empty((len(places), draws, places.shape[1]))
        values, forces = self._departure(places)
        for draw in range(draws):
            # Steps of many lengths get into narrow corners, and break the rhythm of a periodic path.
            leaps = min(math.ceil(_TURN / self._step - random.random()), _MOST_LEAPS) or 1
            step = min(self._step, _TURN / leaps) * random.uniform(0.6, 1.3, (len(places), 1))
            place, force, momentum = places, forces, random.standard_normal(places.shape)
            half, cosine, sine = step / 2, np.cos(step), np.sin(step)
            energy = 0.5 * np.add.reduce(momentum * momentum, axis=1) - values
            with np.errstate(all="ignore"):
                for _ in range(leaps):
                    momentum = momentum + half * force
                    place, momentum = cosine * place + sine * momentum, cosine * momentum - sine * place
                    value, force = self._departure(place)
                    momentum += half * force
                error = np.fmin(0.5 * np.add.reduce(momentum * momentum, axis=1) - value - energy, np.inf)
            moved = error < random.standard_exponential(len(error))
            places, forces = np.where(moved[:, None], place, places), np.where(moved[:, None], force, forces)
            values, kept[:, draw] = np.where(moved, value, values), places
            self.divergences += int(np.count_nonzero(error > _DIVERGENT))
            if tuning:
                surplus = np.exp(-np.maximum(error, 0.0)).mean() - _ACCEPTANCE
                self._step = min(self._step * math.exp(2 * surplus / math.sqrt(draw + 4)), _TURN)
        kept = self._shape.centre + kept @ self._shape.root.T
        self._points = kept[:, -1]
        return kept

    def _departure(self, places: Floats) -> tuple[Floats, Floats]:
        """The log density at whitened points, and its gradient less that of a standard normal."""
        values, gradients = self._density(self._shape.centre + places @ self._shape.root.T, True)
        return values, gradients @ self._shape.root + places


Sampler = IndependenceChains | HamiltonianChains


def run_chains(
    density: LogDensity,
    size: int,
    chains: int,
    draws: int,
    diagnose: Callable[[Floats], Floats],
    random: np.random.Generator,
) -> tuple[Sampler, Floats, Floats]:
    """The sampler that ran last, its (chains, draws, size) points, and their diagnostics.

    Chains are doubled in length until they are good, or it is clear that they will not be. Then the next sampler tries.
    """
    shape, efficiency = _tuned(density, Approximation(np.zeros(size), np.eye(size)), random)
    kinds: list[type[Sampler]] = [IndependenceChains, IndependenceChains, HamiltonianChains]
    for kind in kinds if efficiency > _LEAST_EFFICIENCY else [HamiltonianChains]:
        sampler = kind(density, shape, chains, random)
        points = sampler.advance(draws)
        while not are_good(diagnostics := diagnose(points)):
            is_hopeless = not diagnostics[1:].min() * MOST_DRAWS / points.shape[1] > LEAST_ESS / 2
            if is_hopeless or 2 * points.shape[1] > MOST_DRAWS:
                break
            points = np.concatenate([points, sampler.advance(points.shape[1])], axis=1)
        else:
            break
        shape = shape.widened(points.reshape(-1, points.shape[2]))
    return sampler, points, diagnostics


def _tuned(density: LogDensity, shape: Approximation, random: np.random.Generator) -> tuple[Approximation, float]:
    """Improved by importance sampling, with the share of the last pilot's draws that were of use."""
    efficiency = 0.0
    for _ in range(_PILOT_ROUNDS):
        points, proposed = shape.propose(random, _PILOT)
        log_weights = density(points, False)[0] - proposed
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        worth = 1 / (weights @ weights)
        shape, earlier, efficiency = shape.moved_to(points, weights, worth), efficiency, worth / _PILOT
        is_hopeless = earlier > 0 and max(earlier, efficiency) < 0.6 * _LEAST_EFFICIENCY
        if efficiency > _GOOD_EFFICIENCY or 0.3 < efficiency < 1.2 * earlier or is_hopeless:
            break
    return shape, float(efficiency)
