"""Amounts with true zeros: a Poisson number of gamma amounts, with variance φμ^p and p between 1 and 2."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import gammaincc, gammaln

from herdstat.families.elementary import exp, log
from herdstat.families.family import Family, Parameter, Shape, Values, average
from herdstat.families.poisson import poisson_counts
from herdstat.families.special import log_gamma
from herdstat.families.table import AT_DISPERSION, AT_EXTRA, DISPERSION, EXTRA, MEAN, log_mean, store, store_extra
from herdstat.runtime.arrays import Bools, Floats
from herdstat.runtime.jit import lean_kernel

_NEGLIGIBLE = 30.0  # a fall in the logarithm of a series' terms


@lean_kernel
def tweedie(table: Floats, size: int) -> None:
    """ℓ = A − B, where A = y e^(aη) / aφ, B = e^(bη) / bφ, a = 1 − p and b = 2 − p."""
    for i in range(size):
        eta, scale, a = log_mean(table, i), 1.0 / table[AT_DISPERSION + i], 1.0 - table[AT_EXTRA + i]
        b = a + 1.0
        seen, expected = scale * table[i] * exp(a * eta), scale * exp(b * eta)
        value, first, second = seen / a - expected / b, seen - expected, a * seen - b * expected
        by_dispersion = (-scale * value, -scale * first, -scale * second, 2.0 * scale * scale * value)
        store(table, i, (value, first, second, a * a * seen - b * b * expected, *by_dispersion))
        from_a, from_b = eta - 1.0 / a, eta - 1.0 / b
        by_power = expected / b * from_b - seen / a * from_a
        twice = seen / a * (from_a * from_a + 1.0 / (a * a)) - expected / b * (from_b * from_b + 1.0 / (b * b))
        store_extra(table, i, (by_power, -eta * first, -eta * second - first, twice), -scale * by_power)


@lean_kernel
def _series(outcome: Floats, dispersions: Floats, p: float, out: Floats) -> None:
    """log(Σ_j W_j / y) and its derivatives, with log W_j = jz − log j! − log Γ(jα) and α = (2 − p)/(p − 1).

    The sum runs outwards from its largest term (Dunn and Smyth 2005). Where it is wide it is smooth, and takes strides.
    """
    alpha, alpha1, alpha2 = (2.0 - p) / (p - 1.0), -1.0 / (p - 1.0) ** 2, 2.0 / (p - 1.0) ** 3
    for i in range(len(outcome)):
        y, phi = outcome[i], dispersions[i]
        if y == 0.0:
            continue
        base = log(y / ((p - 1.0) * phi))
        z = alpha * base - log(phi * (2.0 - p))
        z1 = alpha1 * base - alpha / (p - 1.0) + 1.0 / (2.0 - p)
        z2 = alpha2 * base - 2.0 * alpha1 / (p - 1.0) + alpha / (p - 1.0) ** 2 + 1.0 / (2.0 - p) ** 2
        peak = max(1.0, np.rint(min(exp((2.0 - p) * log(y)) / (phi * (2.0 - p)), 1e14)))
        stride = max(1.0, np.floor(0.6 * math.sqrt(peak * (p - 1.0)))) if peak > 60.0 else 1.0
        top, slope_at_top, _ = log_gamma(peak * alpha)
        top, slope_at_top = peak * z - log_gamma(peak + 1.0)[0] - top, peak * (z1 - alpha1 * slope_at_top)
        total = count = squares = slope = mixed = bend = 0.0
        j, step = peak, stride
        while True:
            value, psi, psi1 = log_gamma(j * alpha)
            level = j * z - log_gamma(j + 1.0)[0] - value - top
            weight, away, by_p = exp(level), j - peak, j * (z1 - alpha1 * psi) - slope_at_top
            total, count, squares = total + weight, count + weight * away, squares + weight * away * away
            slope, mixed = slope + weight * by_p, mixed + weight * by_p * away
            bend += weight * (by_p * by_p + j * (z2 - alpha2 * psi - j * alpha1 * alpha1 * psi1))
            j += step
            if step > 0.0 and not level > -_NEGLIGIBLE:
                j, step = peak - stride, -stride
            elif not level > -_NEGLIGIBLE:
                break
            if j < 1.0:
                break
        count, slope, by_phi = count / total, slope / total, -(alpha + 1.0) / phi
        out[0, i] = top + log(total * stride / y)
        out[1, i] = by_phi * (peak + count)
        out[2, i] = by_phi * by_phi * (squares / total - count * count) - out[1, i] / phi
        out[3, i] = slope_at_top + slope
        out[4, i] = by_phi * (mixed / total - slope * count) - alpha1 / phi * (peak + count)
        out[5, i] = bend / total - slope * slope


class Tweedie(Family):
    name = "tweedie"
    title = "Tweedie"
    has_zeros = True
    kernels = (tweedie,)
    parameters = (
        Parameter("phi", meaning="The variance is phi times the mean raised to the power."),
        # At 1 the amounts would be multiples of phi, and tied values would make the likelihood infinite.
        Parameter("power", variable=EXTRA, within=(1.01, 1.99)),
    )

    def faults(self, outcome: Floats, trials: Values) -> Iterator[tuple[Bools, str]]:
        yield outcome < 0, "{} is negative, which an amount cannot be. If it means missing, empty the cell."

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...]:
        out = np.zeros((6, len(outcome)))
        _series(outcome, np.zeros_like(outcome) + shape.dispersion, shape.extra, out)
        return tuple(out)

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        """At p = 1.5, with the φ that gives the mean deviance."""
        mean = average(outcome, weights)
        deviance = 4 * average((np.sqrt(outcome) - math.sqrt(mean)) ** 2, weights) / math.sqrt(mean)
        return {MEAN: math.log(mean), DISPERSION: deviance, EXTRA: 1.5}

    def _mixture(self, predictor: Floats, shape: Shape) -> tuple[Floats, float, Floats]:
        """The mean number of amounts, and the shape and scale of each."""
        mean, p = self.mean(predictor, shape), shape.extra
        scale = shape.dispersion * (p - 1) * mean ** (p - 1)
        return mean ** (2 - p) / (shape.dispersion * (2 - p)), (2 - p) / (p - 1), scale

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        return [(shape.dispersion, shape.extra)]

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        rate, size, scale = self._mixture(predictor, shape)
        stride = np.maximum(1.0, np.floor(0.5 * np.sqrt(rate / (1 + size))))
        first, total = np.maximum(1.0, np.floor(rate - 7 * np.sqrt(rate))), np.zeros_like(rate)
        for step in range(int(((14 * np.sqrt(rate) + 12) / stride).max(initial=0))):
            count = first + step * stride
            chance = np.exp(count * np.log(rate) - rate - gammaln(count + 1))
            total = total + stride * chance * gammaincc(count * size, value / scale)
        return np.minimum(total, 1.0)

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        return np.exp(-self._mixture(predictor, shape)[0])

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        rate, size, scale = self._mixture(predictor, shape)
        return random.gamma(size * poisson_counts(random, rate), scale)
