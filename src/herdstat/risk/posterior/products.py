"""Logistic likelihoods at many herd effects, as products: a logarithm for every eighth cow, and no exponential."""

from herdstat.families.elementary import clipped, exp, log
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import lean_kernel

# Eight factors of up to exp(35 + 45) do not overflow.
LARGEST_PREDICTOR, LARGEST_EFFECT = 35.0, 45.0
_FACTORS = 8


@lean_kernel
def predict_cow(design: Floats, offset: Floats, cow: int, coefficients: Floats, predictor: Floats) -> None:
    """predictor[d] = offset[cow] + Σ_j design[cow, j] coefficients[j, d]."""
    for d in range(len(predictor)):
        predictor[d] = offset[cow]
    for j in range(len(coefficients)):
        value, row = design[cow, j], coefficients[j]
        if value != 0.0:
            for d in range(len(predictor)):
                predictor[d] += value * row[d]


@lean_kernel
def to_odds(predictor: Floats) -> None:
    for d in range(len(predictor)):
        predictor[d] = exp(clipped(predictor[d], LARGEST_PREDICTOR))


@lean_kernel
def subtract_normalisers(odds: Floats, n_cows: int, growth: Floats, total: Floats, product: Floats) -> None:
    """total[d] −= Σ_i log(1 + odds[i, d] growth[d]), over the first `n_cows`. `product` is room to work in."""
    for first in range(0, n_cows, _FACTORS):
        for d in range(len(total)):
            product[d] = 1.0
        for cow in range(first, min(first + _FACTORS, n_cows)):
            row = odds[cow]
            for d in range(len(total)):
                product[d] *= 1.0 + row[d] * growth[d]
        for d in range(len(total)):
            total[d] -= log(product[d])
