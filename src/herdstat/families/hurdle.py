"""Counts behind a hurdle: a row is zero with probability π, and otherwise a count that cannot be zero."""

import math
from types import MappingProxyType
from typing import ClassVar

import numpy as np

from herdstat.families.binomial import Binomial
from herdstat.families.elementary import exp_and_expm1, log, logistic
from herdstat.families.family import Family, Kernels, Piece, Shape, Values
from herdstat.families.negbin import NegativeBinomial, negbin_terms
from herdstat.families.poisson import Counts, poisson_counts
from herdstat.families.table import (
    AT_DISPERSION,
    AT_ZERO,
    CHUNK,
    DISPERSION,
    FIRST,
    MEAN,
    VALUE,
    ZERO,
    added,
    chained,
    log_mean,
    second,
    store,
    third,
)
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import lean_kernel

_WHOLE = NegativeBinomial()
_L, _Z, _ZZ, _ZZZ = (row * CHUNK for row in (VALUE, FIRST + ZERO, second(ZERO, ZERO), third(ZERO, ZERO, ZERO)))


@lean_kernel
def truncated(table: Floats, size: int) -> None:
    """ℓ = log f(y) − log(1 − f(0)) for the negative binomial f, and 0 where y = 0."""
    for i in range(size):
        eta, phi = log_mean(table, i), table[AT_DISPERSION + i]
        zero = negbin_terms(0.0, eta, phi)
        at_zero, at_zero_less_one = exp_and_expm1(zero[0])
        odds = -at_zero / at_zero_less_one
        spread = odds * (1.0 + odds)
        lost = chained(-log(-at_zero_less_one), odds, spread, spread * (1.0 + 2.0 * odds), zero)
        terms = added(negbin_terms(table[i], eta, phi), lost)
        store(table, i, terms if table[i] > 0.0 else (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0))


@lean_kernel
def add_hurdle(table: Floats, size: int) -> None:
    """ℓ += ζ[y = 0] − log(1 + e^ζ)."""
    for i in range(size):
        zeta, is_zero = table[AT_ZERO + i], table[i] == 0.0
        softplus, p, q = logistic(zeta)
        table[_L + i] += (zeta if is_zero else 0.0) - softplus
        table[_Z + i], table[_ZZ + i], table[_ZZZ + i] = q if is_zero else -p, -p * q, -p * q * (q - p)


class TruncatedPoisson(Counts):
    """A count that cannot be zero. With the dispersion at zero, the negative binomial's formulas are the Poisson's."""

    name = "truncated-poisson"
    ratio = "rate ratio within the count part"
    exponential = False
    kernels: ClassVar[Kernels] = (truncated,)

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        positive = outcome > 0
        level = super().start(outcome[positive], trials, None if weights is None else weights[positive])[MEAN]
        zero_level = Binomial().start((~positive).astype(float), trials, weights)[MEAN]
        return {MEAN: math.log(math.exp(level) - 0.8), ZERO: zero_level, DISPERSION: 0.5}

    def mean(self, predictor: Floats, shape: Shape) -> Floats:
        return _WHOLE.mean(predictor, shape) / _positive(predictor, shape)

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        mean = self.mean(predictor, shape)
        return np.maximum(mean * (1 + (1 + shape.dispersion) * _WHOLE.mean(predictor, shape) - mean), 0.0)

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        return np.minimum(_WHOLE.above(value, predictor, shape) / _positive(predictor, shape), 1.0)

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        return np.zeros_like(predictor)

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        """As events in a unit of time: when the first came, given that one did, and then how many followed."""
        size, scale = _WHOLE.gamma(predictor, shape)
        spent = np.expm1(-np.log1p(-random.random(scale.shape) * _positive(predictor, shape)) / size)
        return 1 + poisson_counts(random, random.gamma(size + 1, np.maximum(scale - spent, 0.0) / (1 + spent)))


class TruncatedNegativeBinomial(TruncatedPoisson):
    name = "truncated-negbin"
    parameters = _WHOLE.parameters

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...] | None:
        return _WHOLE.free_terms(outcome, shape)

    def without_dispersion(self) -> Family:
        return TruncatedPoisson()


class HurdlePoisson(TruncatedPoisson):
    name = "hurdle-poisson"
    title = "hurdle Poisson"
    zero_name = "a zero"
    zeros_alone = True
    kernels = (truncated, add_hurdle)
    remedies = MappingProxyType({"wide": "hurdle-negbin"})
    _above_zero: Family = TruncatedPoisson()

    def pieces(self, outcome: Floats, linked: bool) -> list[Piece]:
        if linked:
            return [Piece(self, outcome, (MEAN, ZERO))]
        rows = np.flatnonzero(outcome)
        return [Piece(self._above_zero, outcome[rows], rows=rows), Piece(Binomial(), 1.0 * (outcome == 0), (ZERO,))]


class HurdleNegativeBinomial(HurdlePoisson, TruncatedNegativeBinomial):
    name = "hurdle-negbin"
    title = "hurdle negative binomial"
    remedies = MappingProxyType({})
    _above_zero = TruncatedNegativeBinomial()

    def without_dispersion(self) -> Family:
        return HurdlePoisson()


def _positive(predictor: Floats, shape: Shape) -> Floats:
    return -np.expm1(_WHOLE.log_zero(predictor, shape))
