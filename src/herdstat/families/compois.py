"""Conway–Maxwell–Poisson counts, P(y) ∝ λ^y / y!^ν, set by their exact mean (Huang 2017).

With c the count nearest to the mean, a count j has the weight exp(τd − νe), where d = j − c and e is log j! less its
tangent at c. That is an exponential family, so every derivative is a cumulant of d and e. The natural dispersion is
1/ν.
"""

import math

import numpy as np
from scipy.special import gammaln

from herdstat.families.elementary import exp, log, log1p
from herdstat.families.family import Family, Parameter, Shape, Values
from herdstat.families.poisson import Counts, Poisson
from herdstat.families.special import log_gamma
from herdstat.families.table import AT_DISPERSION, AT_MEAN, DISPERSION, store
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel

_LOG_FACTORIALS = gammaln(np.arange(1.0, 1025.0))
_NEGLIGIBLE = 1e-15
_MOST_TERMS = 4000
_LEAST_NU, _MOST_NU = 1e-25, 300.0


@inlined
def _log_factorial(j: float) -> float:
    return _LOG_FACTORIALS[int(j)] if j < len(_LOG_FACTORIALS) and j == int(j) else log_gamma(j + 1.0)[0]


@lean_kernel
def _moments(centre: float, tau: float, nu: float, stride: float, growth: float) -> tuple[float, ...]:
    """log Σ weights, the means of d, d², d³, d⁴, e, ed, ed², ed³, e² and e²d, and the least count that matters.

    A smooth sum is an integral, so a wide one takes only every `stride`th count, outwards from the centre. If it also
    reaches zero, the steps start there at one, and their excess over that grows by the factor `growth` each time.
    """
    at_centre, tangent, rate = _log_factorial(centre), log(centre + 0.5), log(growth)
    total = d1 = d2 = d3 = d4 = e0 = e1 = e2 = e3 = ee = eed = 0.0
    count, step, least, excess = 0.0 if rate else centre, stride, centre, 1e-9 if rate else 0.0
    for _ in range(_MOST_TERMS):
        d = count + excess - centre
        e = _log_factorial(count + excess) - at_centre - d * tangent
        w = exp(tau * d - nu * e) * (1.0 + rate * excess)
        wd, we = w * d, w * e
        total, d1, d2, d3, d4 = total + w, d1 + wd, d2 + wd * d, d3 + wd * d * d, d4 + wd * d * d * d
        e0, e1, e2, e3 = e0 + we, e1 + we * d, e2 + we * d * d, e3 + we * d * d * d
        ee, eed, least = ee + we * e, eed + we * e * d, min(least, count)
        if d * step > 0.5 and not w * d * d >= _NEGLIGIBLE * d2:
            if step < 0.0 or rate:
                break
            count, step = centre, -stride
        count, excess = count + step, excess * growth
        if count < 0.0:
            break
    s = 1.0 / total
    return log(total * stride), d1 * s, d2 * s, d3 * s, d4 * s, e0 * s, e1 * s, e2 * s, e3 * s, ee * s, eed * s, least


@lean_kernel
def _solved(mean: float, nu: float) -> tuple[float, float, tuple[float, ...]]:
    """c, τ and the moments. Newton's method finds τ, within a bracket, since for large ν the mean rises in steps."""
    centre, spread = np.rint(mean), min(math.sqrt(mean / nu), mean + 1.0)
    stride = max(1.0, np.floor(0.5 * spread)) if mean > 10.0 * spread else 1.0
    growth = exp(1.0 / (3.0 + 1.6 * mean / spread)) if 10.0 * spread >= mean and spread > 12.0 else 1.0
    near = mean + 0.5 - 0.5 / nu
    log_rate = nu * log(near) if near > 1.0 else log(mean / (1.0 + mean * (1.0 - nu) if nu < 1.0 else 1.0))
    tau, low, high = log_rate - nu * log(centre + 0.5), -math.inf, math.inf
    if nu < 1.0 < mean:  # between the geometric distribution's and the normal limit's
        tau = nu * log((mean + 0.5) / (centre + 0.5)) - log1p(1.0 / mean) * (0.5 + 0.5 / (1.0 + mean * nu))
    moments = _moments(centre, tau, nu, stride, growth)
    for _ in range(100):
        reached, variance = centre + moments[1], moments[2] - moments[1] * moments[1]
        short = mean - centre - moments[1]
        if abs(short) <= 1e-11 * variance + 1e-15 * abs(moments[1]):
            break
        low, high = (tau, high) if short > 0.0 else (low, tau)
        step = (log(mean / reached) * reached if abs(short) > 0.01 * mean else short) / variance
        tau += max(-1.0 - 0.25 * nu, min(1.0 + 0.25 * nu, step))
        tau = tau if low < tau < high else 0.5 * (low + high)
        moments = _moments(centre, tau, nu, stride, growth)
    return centre, tau, moments


@inlined
def _limited(log_mean: float, dispersion: float) -> tuple[float, float]:
    return exp(max(-60.0, min(28.0, log_mean))), max(_LEAST_NU, min(_MOST_NU, 1.0 / dispersion))


@lean_kernel
def compois(table: Floats, size: int) -> None:
    """ℓ′ = (y − μ)w with w = μ/V. V, k3 and k4 are cumulants of d, and c1 to c3 those with one e more."""
    for i in range(size):
        y = table[i]
        mu, nu = _limited(table[AT_MEAN + i], table[AT_DISPERSION + i])
        centre, tau, (log_total, m, d2, d3, d4, e0, e1, e2, e3, ee, eed, _) = _solved(mu, nu)
        v, k3 = d2 - m * m, d3 - m * (3.0 * d2 - 2.0 * m * m)
        k4 = d4 - m * (4.0 * d3 - m * (6.0 * d2 - 3.0 * m * m)) - 3.0 * v * v
        c1 = e1 - e0 * m
        c2 = e2 - e0 * d2 - 2.0 * m * c1
        c3 = e3 - e0 * d3 - 3.0 * m * c2 - 3.0 * d2 * c1
        beta, r, w, a = c1 / v, y - mu, mu / v, mu * k3 / (v * v)
        w1 = w * (1.0 - a)
        w2 = w1 * (1.0 - a) - w * (a + w * w * k4 / v - 2.0 * a * a)
        v_nu = beta * k3 - c2
        w_nu, a_nu = -w * v_nu / v, (w * (beta * k4 - c3) - 2.0 * a * v_nu) / v
        beta_nu = (beta * (c2 - v_nu) - (eed - ee * m - 2.0 * e0 * c1)) / v
        e = _log_factorial(y) - _log_factorial(centre) - (y - centre) * log(centre + 0.5)
        by_nu, twice = e0 - e + beta * r, beta * c1 - (ee - e0 * e0) + r * beta_nu
        chain = -nu * nu if _LEAST_NU < nu < _MOST_NU else 0.0
        terms = (
            tau * (y - centre) - nu * e - log_total,
            r * w,
            r * w1 - mu * w,
            r * w2 - mu * (w + 2.0 * w1),
            chain * by_nu,
            chain * r * w_nu,
            chain * (r * (w_nu * (1.0 - a) - w * a_nu) - mu * w_nu),
            chain * (chain * twice - 2.0 * nu * by_nu),
        )
        store(table, i, terms)


@lean_kernel
def _accumulate(predictors: Floats, dispersions: Floats, values: Floats, chances: Floats, out: Floats) -> None:
    """Add the probabilities upwards until a value or a chance is reached: out = (variance, that count, their sum)."""
    for i in range(len(predictors)):
        mu, nu = _limited(predictors[i], dispersions[i])
        centre, tau, moments = _solved(mu, nu)
        j, total, tangent, at_centre = moments[-1] - 1.0, 0.0, log(centre + 0.5), _log_factorial(centre)
        while j < values[i] and total < chances[i]:
            j += 1.0
            chance = exp((tau + nu * tangent) * (j - centre) - nu * (_log_factorial(j) - at_centre) - moments[0])
            total += chance
            if j > centre and chance < _NEGLIGIBLE:
                break
        out[0, i], out[1, i], out[2, i] = moments[2] - moments[1] * moments[1], j, total


class ConwayMaxwellPoisson(Counts):
    name = "compois"
    title = "Conway–Maxwell–Poisson"
    kernels = (compois,)
    parameters = (Parameter("nu", power=-1, meaning="Counts with a nu above 1 vary less than Poisson counts."),)

    def constants(self, outcome: Floats, trials: Values) -> Values:
        return 0.0

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        return super().start(outcome, trials, weights) | {DISPERSION: 1.0}

    def sharpness(self, shape: Shape) -> float:
        return float(np.clip(0.6 / np.min(shape.dispersion), 1.0, 20.0))

    def contains(self, other: Family) -> bool:
        return other in (self, Poisson())

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        return _accumulated(predictor, shape, -1.0, 0.0)[0]

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        return np.maximum(1 - _accumulated(predictor, shape, value, 2.0)[2], 0.0)

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        return _accumulated(predictor, shape, math.inf, 1 - random.random(predictor.shape))[1]


def _accumulated(predictor: Floats, shape: Shape, value: Values, chance: Values) -> Floats:
    inputs = np.broadcast_arrays(predictor, shape.dispersion, value, chance)
    out = np.empty((3, inputs[0].size))
    predictors, dispersions, values, chances = (np.array(each, float).ravel() for each in inputs)
    _accumulate(predictors, dispersions, values, chances, out)
    return out.reshape(3, *inputs[0].shape)
