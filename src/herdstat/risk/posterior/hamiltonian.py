"""Hamiltonian Monte Carlo, for a posterior that no single t distribution resembles."""

import math

import numpy as np

from herdstat.risk.posterior.independence import Proposal
from herdstat.risk.posterior.peak import LogDensity
from herdstat.runtime.arrays import Floats

_WINDOWS = (50, 75, 150)
_ACCEPTANCE = 0.85
_PATH = 2.0  # in posterior SDs: a little more than the quarter turn that makes normal draws independent
_MOST_LEAPS = 48


class HamiltonianChains:
    name = "Hamiltonian Monte Carlo"

    def __init__(self, density: LogDensity, shape: Proposal, chains: int, random: np.random.Generator) -> None:
        self._density, self._shape, self._random = density, shape, random
        self._points = shape.centre + random.uniform(-1, 1, (chains, len(shape.centre))) @ shape.root.T
        self._values, self._gradients = density(self._points, True)
        self._step = 0.5
        for draws in _WINDOWS:
            points = self.advance(draws, tuning=True)[:, draws // 5 :].reshape(-1, len(shape.centre))
            self._shape = self._shape.moved_to(points, np.full(len(points), 1 / len(points)), len(points) / 2)
        self.advance(_WINDOWS[0], tuning=True)

    def advance(self, draws: int, tuning: bool = False) -> Floats:
        """(chains, draws, size)"""
        kept = []
        for draw in range(draws):
            acceptance = self._move()
            if tuning:
                self._step *= math.exp(2 * (acceptance - _ACCEPTANCE) / math.sqrt(draw + 4))
            kept.append(self._points)
        return np.stack(kept, axis=1)

    def _move(self) -> float:
        random, root = self._random, self._shape.root
        # Steps of many lengths get into narrow corners, and break the rhythm of a periodic path.
        step = self._step * random.uniform(0.3, 1.3, (len(self._points), 1))
        points, values, gradients = self._points, self._values, self._gradients
        momentum = random.standard_normal(points.shape)
        energy = 0.5 * (momentum**2).sum(axis=1) - values
        with np.errstate(all="ignore"):
            for _ in range(min(math.ceil(_PATH / self._step), _MOST_LEAPS)):
                momentum = momentum + step / 2 * (gradients @ root)
                points = points + step * (momentum @ root.T)
                values, gradients = self._density(points, True)
                momentum = momentum + step / 2 * (gradients @ root)
            chance = np.nan_to_num(np.exp(np.minimum(energy + values - 0.5 * (momentum**2).sum(axis=1), 0.0)))
        moved = random.random(len(chance)) < chance
        self._points = np.where(moved[:, None], points, self._points)
        self._gradients = np.where(moved[:, None], gradients, self._gradients)
        self._values = np.where(moved, values, self._values)
        return float(chance.mean())
