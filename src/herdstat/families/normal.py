"""Averages over the normal distribution, which random effects have."""

import math
from functools import cache

import numpy as np

from herdstat.runtime.arrays import Floats

_MOST_NODES = 4001


@cache
def gauss_hermite(points: int) -> tuple[Floats, Floats]:
    """Nodes and weights that average over the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


def logit_attenuation(variance: float) -> float:
    """About how many times nearer to zero a logit comes when its chance is averaged over effects of this variance."""
    return math.sqrt(1 + 0.346 * variance)


def averaging_rule(spread: float, growth: float = 0.0) -> tuple[Floats, Floats]:
    """Nodes z and weights for E f(spread·z), good to about seven digits if f turns no more sharply than a logistic
    curve.

    If f grows like e^x its average is heaviest `spread` SDs out, and `growth` says how many SDs to add for that.
    """
    if spread <= 1.0 and growth <= 2.0:
        return gauss_hermite(1 if spread == 0 else 3 + math.ceil(14 * spread + 2 * growth))
    reach = 6.0 + min(growth, 12.0)
    nodes = np.linspace(-reach, reach, min(_MOST_NODES, 1 + math.ceil(2 * reach * max(spread, 1.0) / 0.9)))
    weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()
