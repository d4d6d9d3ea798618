"""Counts with extra zeros: a row is zero with probability π, and otherwise a count that may be zero too."""

import math
from types import MappingProxyType

from herdstat.families.elementary import logistic
from herdstat.families.family import Family, Piece, Values, average
from herdstat.families.negbin import NegativeBinomial, negbin
from herdstat.families.poisson import Counts, Poisson, poisson
from herdstat.families.table import (
    AT_ZERO,
    CHUNK,
    DISPERSION,
    FIRST,
    MEAN,
    ZERO,
    chained,
    second,
    store,
    stored,
    third,
)
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import lean_kernel

_Z, _ZM, _ZZ, _ZD = (row * CHUNK for row in (FIRST + ZERO, *(second(ZERO, other) for other in range(3))))
_ZMM, _ZMZ, _ZMD = (third(ZERO, MEAN, other) * CHUNK for other in range(3))
_ZZZ, _ZZD = (third(ZERO, ZERO, other) * CHUNK for other in (ZERO, DISPERSION))


@lean_kernel
def inflate(table: Floats, size: int) -> None:
    """From log f in the table, ℓ = log(π[y = 0] + (1 − π) f(y)). r is the chance that the row came from f."""
    for i in range(size):
        count, zeta = stored(table, i), table[AT_ZERO + i]
        softplus, p, q = logistic(zeta)
        gain, extra, r = logistic(zeta - count[0])
        if table[i] > 0.0:
            gain, extra, r = 0.0, 0.0, 1.0
        r1 = r * extra
        r2 = r1 * (extra - r)
        _, d1, d2, _, p0, p1, _, _ = count
        value = (zeta if zeta - count[0] > 40.0 and r < 1.0 else count[0] + gain) - softplus
        store(table, i, chained(value, r, r1, r2, count))
        table[_Z + i], table[_ZM + i], table[_ZZ + i], table[_ZD + i] = extra - p, -r1 * d1, r1 - p * q, -r1 * p0
        table[_ZMM + i], table[_ZMZ + i], table[_ZMD + i] = -r1 * d2 - r2 * d1 * d1, r2 * d1, -r2 * p0 * d1 - r1 * p1
        table[_ZZZ + i], table[_ZZD + i] = -r2 - p * q * (q - p), r2 * p0


class Inflated(Counts):
    zero_name = "an extra zero"
    ratio = "rate ratio within the count part"
    multimodal = True

    def pieces(self, outcome: Floats, linked: bool) -> list[Piece]:
        return [Piece(self, outcome, (MEAN, ZERO))]

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        return self._calling_extra(0.5, outcome, weights)

    def other_starts(self, outcome: Floats, weights: Floats | None) -> list[dict[int, float]]:
        return [self._calling_extra(share, outcome, weights) for share in (0.05, 0.95)]

    def _calling_extra(self, share_of_zeros: float, outcome: Floats, weights: Floats | None) -> dict[int, float]:
        extra = share_of_zeros * max(average(outcome == 0, weights), 1 / (len(outcome) + 1))
        level = Counts.start(self, outcome, 1.0, weights)[MEAN] - math.log(1 - extra)
        return {MEAN: level, ZERO: math.log(extra / (1 - extra)), DISPERSION: 0.5}


class InflatedPoisson(Inflated, Poisson):
    name = "zip"
    title = "zero-inflated Poisson"
    kernels = (poisson, inflate)
    remedies = MappingProxyType({"wide": "zinb"})

    def without_zero_part(self) -> Family:
        return Poisson()


class InflatedNegativeBinomial(Inflated, NegativeBinomial):
    name = "zinb"
    title = "zero-inflated negative binomial"
    kernels = (negbin, inflate)
    remedies = MappingProxyType({})

    def without_dispersion(self) -> Family:
        return InflatedPoisson()

    def without_zero_part(self) -> Family:
        return NegativeBinomial()
