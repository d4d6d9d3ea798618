"""Adaptive Gauss–Hermite quadrature for one grouping factor with one or two effects per level.

A level's nodes are u = û + Cz, where C = L⁻ᵀ comes from its block of the Laplace factor. The gradient is exact for the
rule: it follows the nodes as û and C move, by handing the Laplace passes another matrix in place of H⁻¹.
"""

import math

import numpy as np

from herdstat.engine.chunks import (
    FREE,
    GATHERED,
    ONES,
    PART,
    PULL,
    SCRATCH,
    SLOTS,
    Model,
    add_product,
    add_root_gradient,
    clear,
    defer,
    dot_rows,
    fill,
    gather,
    load,
    multiply,
    project,
    scatter,
)
from herdstat.engine.workspace import Sums, Workspace
from herdstat.families.derivatives import BY_DISPERSION, CHUNK, FIRST, LOG_DENSITY, PREDICTOR, differentiate
from herdstat.families.normal import normal_rule
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, lean_kernel

_CENTRE = FREE  # by part: the predictor at the mode
_REACH = FREE + 2  # by part, then by coordinate of z: the predictor's slope in z
_TILT = FREE + 6  # likewise: E[ℓ′z]


class Quadrature:
    def __init__(self, space: Workspace, points: int) -> None:
        self.space = space
        self.dimensions = len(space.model.effect)
        # A zero-inflated group can have two peaks with a flat shoulder, whose curvature would fling the nodes far out.
        self._floor = 0.25 if space.problem.density.without_inflation else 0.0
        self.nodes, weights = normal_rule(points, self.dimensions)
        squares = (self.nodes[:, :, None] * self.nodes[:, None, :]).reshape(len(weights), -1)
        self._monomials = np.hstack([self.nodes, squares])
        self._log_weights = (np.log(weights) + 0.5 * (self.nodes**2).sum(axis=1))[:, None]
        self._densities = space.new_sums(len(weights) * space.n_effects)
        self._scores: Sums = space.new_sums(self.dimensions * (self.dimensions + space.n_effects))

    def _spread(self, factor: Floats, start: Ints) -> Floats:
        """C[k, c, level], with CCᵀ the inverse of the level's block of H plus the floor."""
        size = self.dimensions
        spread = np.zeros((size, size, len(start) // size))
        first = factor[start[::size]]
        spread[0, 0] = (first**2 + self._floor) ** -0.5
        if size == 2:
            below, second = factor[start[::2] + 1], factor[start[1::2]]
            new_below = below * first * spread[0, 0]
            spread[1, 1] = (second**2 + self._floor * (1 + (below * spread[0, 0]) ** 2)) ** -0.5
            spread[0, 1] = -new_below * spread[0, 0] * spread[1, 1]
        return spread

    def integrate(self, factor: Floats, inverse: Floats, sums: Sums) -> float:
        """The log-likelihood. Writes the stand-in for H⁻¹, and into `sums` the direct derivatives."""
        space, size, start = self.space, self.dimensions, self.space.pattern.start[: self.space.n_effects]
        mode = space.u.reshape(-1, size).T
        spread = self._spread(factor, start)
        by_effect = np.ascontiguousarray(spread.transpose(1, 2, 0)).reshape(size, -1)

        space.run(_density_pass, self._densities, by_effect, self.nodes)
        weights = self._densities.block.reshape(len(self.nodes), -1)
        posterior = weights[:, ::size]
        prior = [np.einsum("kcg,kg->cg", spread, mode), 0.5 * np.einsum("kag,kbg->abg", spread, spread)]
        posterior += self._log_weights
        posterior -= self._monomials @ np.vstack([prior[0], prior[1].reshape(size * size, -1)])
        peak = posterior.max(axis=0)
        posterior -= peak
        np.exp(posterior, out=posterior)
        mass = posterior.sum(axis=0)
        posterior /= mass
        value = float(peak.sum() + np.log(mass * spread.diagonal().prod(axis=1)).sum() - 0.5 * space.u @ space.u)
        if not math.isfinite(value):
            return math.nan

        space.run(_score_pass, self._scores, by_effect, self.nodes, weights)
        sums.whole[:] = self._scores.whole[: len(sums.whole)]
        moments = self._monomials.T @ posterior
        mean, second = moments[:size], moments[size:].reshape(size, size, -1)
        sums.vector[: space.n_effects] -= (mode + np.einsum("kcg,cg->kg", spread, mean)).T.ravel()
        # M = E[∇h zᵀ] for the penalised log density h. The stand-in is C N Cᵀ, with N mirrored from CᵀM + I.
        tilt = self._scores.block[size * size :].reshape(size, -1, size).transpose(2, 0, 1)
        tilt = tilt - mode[:, None] * mean - np.einsum("kag,acg->kcg", spread, second)
        middle = np.einsum("kag,kcg->acg", spread, tilt) + np.eye(size)[:, :, None]
        middle[-1, 0] = middle[0, -1]
        stand_in = np.einsum("kag,acg,lcg->klg", spread, middle, spread)
        for k in range(size):
            for other in range(k, size):
                inverse[start[k::size] + other - k] = stand_in[k, other]
        return value


@lean_kernel
def _load_reach(model: Model, work: Floats, low: int, high: int, spread: Floats) -> None:
    load(model, work, low, high, False, 0)
    for part in range(len(model.baseline)):
        multiply(work, _CENTRE + part, 1.0, PREDICTOR + part, ONES, high - low)
        for c in range(len(spread)):
            fill(work, _REACH + 2 * part + c, 0.0)
    for k in range(len(spread)):
        for c in range(k, len(spread)):
            gather(work, spread[c], model.effect[k, low:high])
            add_product(work, _REACH + 2 * model.slots[k, PART] + c, 1.0, SLOTS + k, GATHERED, high - low)


@inlined
def _move_to_node(work: Floats, n_parts: int, node: Floats, size: int) -> None:
    for part in range(n_parts):
        multiply(work, PREDICTOR + part, 1.0, _CENTRE + part, ONES, size)
        for c in range(len(node)):
            add_product(work, PREDICTOR + part, node[c], _REACH + 2 * part + c, ONES, size)


@lean_kernel
def _density_pass(
    model: Model,
    work: Floats,
    flat: Floats,
    begin: int,
    end: int,
    sums: Floats,
    dispersion: float,
    spread: Floats,
    nodes: Floats,
) -> None:
    """The block of `sums`, as (nodes, effects), gets each level's Σℓ at each node, under the level's first effect."""
    clear(sums)
    for low in range(begin, end, CHUNK):
        high = min(low + CHUNK, end)
        _load_reach(model, work, low, high, spread)
        for m in range(len(nodes)):
            _move_to_node(work, len(model.baseline), nodes[m], high - low)
            differentiate(model.code, flat, high - low, dispersion)
            at_node = sums[1 + len(model.effects) + m * spread.shape[1] :]
            scatter(at_node, model.effect[0, low:high], work, LOG_DENSITY, ONES)


@lean_kernel
def _score_pass(
    model: Model,
    work: Floats,
    flat: Floats,
    begin: int,
    end: int,
    sums: Floats,
    dispersion: float,
    spread: Floats,
    nodes: Floats,
    weights: Floats,
) -> None:
    """Posterior means: sums = (Σℓ_φ, Aᵀℓ′, the derivative in Λ, then Aᵀℓ′z_c for each c). ℓ′ is deferred."""
    clear(sums)
    vector, block = sums[1 : 1 + len(model.effects)], sums[1 + len(model.effects) :]
    n_parts, dimensions = len(model.baseline), len(spread)
    for low in range(begin, end, CHUNK):
        high = min(low + CHUNK, end)
        size = high - low
        _load_reach(model, work, low, high, spread)
        for part in range(n_parts):
            fill(work, PULL + part, 0.0)
            for c in range(dimensions):
                fill(work, _TILT + 2 * part + c, 0.0)
        for m in range(len(nodes)):
            _move_to_node(work, n_parts, nodes[m], size)
            differentiate(model.code, flat, size, dispersion)
            gather(work, weights[m], model.effect[0, low:high])
            sums[0] += dot_rows(work, GATHERED, BY_DISPERSION, size)
            for part in range(n_parts):
                add_product(work, PULL + part, 1.0, GATHERED, FIRST + part, size)
                for c in range(dimensions):
                    add_product(work, _TILT + 2 * part + c, nodes[m, c], GATHERED, FIRST + part, size)
        project(model, work, low, high, PULL, True, False, vector)
        defer(model, work, low, high)
        for k in range(dimensions):
            part, index = model.slots[k, PART], model.effect[k, low:high]
            gather(work, model.effects, index)
            multiply(work, SCRATCH, 1.0, GATHERED, PULL + part, size)
            for c in range(dimensions):
                gather(work, spread[c], index)
                add_product(work, SCRATCH, 1.0, GATHERED, _TILT + 2 * part + c, size)
                tilts = block[dimensions * dimensions + c * spread.shape[1] :]
                scatter(tilts, index, work, SLOTS + k, _TILT + 2 * part + c)
            add_root_gradient(model, work, k, size, block)
