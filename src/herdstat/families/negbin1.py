"""The negative binomial whose variance is μ(1 + φ)."""

import math

import numpy as np

from herdstat.families.elementary import exp, log1p_bend
from herdstat.families.family import Parameter, Shape, Values
from herdstat.families.negbin import NEARLY_POISSON, NegativeBinomial
from herdstat.families.special import rising_terms
from herdstat.families.table import AT_DISPERSION, DISPERSION, MEAN, added, log_mean, store
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import lean_kernel


@lean_kernel
def negbin1(table: Floats, size: int) -> None:
    """ℓ = Σ_{j<y} log(μ + jφ) − (y + μ/φ) log(1 + φ)."""
    for i in range(size):
        y, eta, phi = table[i], log_mean(table, i), table[AT_DISPERSION + i]
        mu = exp(eta)
        logarithm, q, bend, bend_slope = log1p_bend(phi)
        decay, by_phi = -mu * (q + phi * bend), mu * bend
        rest = (decay - y * logarithm, decay, decay, decay, by_phi - y * q, by_phi, by_phi, mu * bend_slope + y * q * q)
        store(table, i, added(rising_terms(y, eta, mu, phi), rest))


class LinearNegativeBinomial(NegativeBinomial):
    name = "negbin1"
    title = "linear-variance negative binomial"
    kernels = (negbin1,)
    parameters = (
        Parameter(
            "phi",
            vanishes=True,
            meaning="The variance is 1 + phi times the mean.",
            at_zero="No overdispersion: phi is at its boundary (zero), and the counts are Poisson.",
        ),
    )

    def free_terms(self, outcome: Floats, shape: Shape) -> None:
        return None

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        found = super().start(outcome, trials, weights)
        return found | {DISPERSION: max(found[DISPERSION] * math.exp(found[MEAN]), 0.5)}

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        return [(1 + shape.dispersion, 1)]

    def gamma(self, predictor: Floats, shape: Shape) -> tuple[Values, Floats]:
        dispersion = np.maximum(shape.dispersion, NEARLY_POISSON)
        return self.mean(predictor, shape) / dispersion, np.zeros_like(predictor) + dispersion
