"""The herd effect, in units of its SD, on one fixed grid of cells."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from herdstat.risk.posterior.products import LARGEST_EFFECT
from herdstat.runtime.arrays import Floats

CELLS, EDGE = 300, 6.0
WIDTH = 2 * EDGE / CELLS
MIDDLES = (np.arange(CELLS) + 0.5) * WIDTH - EDGE
_LEAST_SD = 1e-9


@dataclass(frozen=True)
class Draws:
    """Sets of parameters, laid out for the kernels."""

    coefficients: Floats
    """(terms, draws)"""
    sd: Floats
    log_prior: Floats
    """(cells, draws), less a constant."""
    scores: Floats
    """(cells, draws): the normal score of each cell's middle, which is the scale on which experts judge."""
    growth: Floats
    """(cells, draws): by how much the cell's effect multiplies the odds."""

    @classmethod
    def of(cls, parameters: Floats) -> "Draws":
        """From (draws, terms + 2)."""
        sd, skew = np.maximum(parameters[:, -2], _LEAST_SD), parameters[:, -1]
        mean = skew * np.sqrt(2 / np.pi / (1 + skew**2))
        scores = mean + np.sqrt(1 - mean**2) * MIDDLES[:, None]
        log_prior = -0.5 * scores**2
        if skew.any():
            log_prior += log_ndtr(skew * scores)
            mass = np.exp(log_prior) / np.exp(log_prior).sum(axis=0)
            scores = ndtri(np.clip(mass.cumsum(axis=0) - mass / 2, 1e-12, 1 - 1e-12))
        growth = np.exp(np.clip(MIDDLES[:, None] * sd, -LARGEST_EFFECT, LARGEST_EFFECT))
        return cls(parameters[:, :-2].T.copy(), sd, log_prior, scores, growth)
