"""Events out of trials whose probability varies from row to row. The natural dispersion is ρ = 1/φ = 1/(α + β)."""

from types import MappingProxyType

import numpy as np
from scipy.special import expit

from herdstat.families.binomial import Binomial
from herdstat.families.elementary import clipped, exp, log, logistic
from herdstat.families.family import Family, Parameter, Shape, Values
from herdstat.families.negbin import NEARLY_POISSON
from herdstat.families.special import rising_logs, rising_terms
from herdstat.families.table import AT_DISPERSION, AT_MEAN, AT_TRIALS, DISPERSION, Terms, added, store
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel


@inlined
def _through(terms: Terms, t1: float, t2: float, t3: float) -> Terms:
    """Derivatives in t as derivatives in η, given the first three of t."""
    value, d1, d2, d3, p0, p1, p2, pp = terms
    third = d1 * t3 + t1 * (3.0 * d2 * t2 + d3 * t1 * t1)
    return value, d1 * t1, d1 * t2 + d2 * t1 * t1, third, p0, p1 * t1, p1 * t2 + p2 * t1 * t1, pp


@lean_kernel
def betabinomial(table: Floats, size: int) -> None:
    """ℓ = Σ_{j<y} log(p + jρ) + Σ_{j<n−y} log(q + jρ)."""
    for i in range(size):
        y, eta, rho = table[i], clipped(table[AT_MEAN + i], 100.0), table[AT_DISPERSION + i]
        softplus, p, q = logistic(eta)
        events = _through(rising_terms(y, eta - softplus, p, rho), q, -p * q, -p * q * (q - p))
        others = _through(rising_terms(table[AT_TRIALS + i] - y, -softplus, q, rho), -p, -p * q, -p * q * (q - p))
        store(table, i, added(events, others))


@lean_kernel
def _tails(values: Floats, trials: Floats, alphas: Floats, betas: Floats, out: Floats) -> None:
    """P(Y > value), by adding the probabilities from the top down: each is the last one times a simple ratio."""
    for i in range(len(out)):
        n, alpha, beta = trials[i], alphas[i], betas[i]
        level = 0.0
        for j in range(int(n)):
            level += log((alpha + j) / (alpha + beta + j))
        out[i] = 0.0
        for k in range(int(n), int(values[i]), -1):
            out[i] += exp(level)
            level += log(k * (beta + n - k) / ((n - k + 1.0) * (alpha + k - 1.0)))


class BetaBinomial(Binomial):
    name = "betabinomial"
    title = "beta-binomial"
    options = frozenset({"trials"})
    kernels = (betabinomial,)
    remedies = MappingProxyType({})
    parameters = (
        Parameter(
            "phi",
            power=-1,
            vanishes=True,
            meaning="A smaller phi means more overdispersion: two animals of one row correlate at 1 / (1 + phi).",
            at_zero="No overdispersion: phi is at its boundary (infinite), and the events are binomial.",
        ),
    )

    def says_nothing(self, outcome: Floats, trials: Values) -> str:
        if np.max(trials) <= 1:
            return "has one trial in each row, which cannot be overdispersed. Give trials, or use family='binomial'."
        return super().says_nothing(outcome, trials)

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...]:
        return tuple(-each for each in rising_logs(np.zeros_like(outcome) + shape.trials, shape.dispersion))

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        return super().start(outcome, trials, weights) | {DISPERSION: 0.1}

    def without_dispersion(self) -> Family:
        return Binomial()

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        return super().variance(predictor, shape) * (1 + shape.trials * shape.dispersion) / (1 + shape.dispersion)

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        inputs = np.broadcast_arrays(value, shape.trials, *_beta(predictor, shape))
        out = np.empty(inputs[0].shape)
        values, trials, alpha, beta = (np.array(each, float).ravel() for each in inputs)
        _tails(values, trials, alpha, beta, out.ravel())
        return np.minimum(out, 1.0)

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        return Family.zero(self, predictor, shape)

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        return random.binomial(np.asarray(shape.trials, np.int64), random.beta(*_beta(predictor, shape))).astype(float)


def _beta(predictor: Floats, shape: Shape) -> tuple[Floats, Floats]:
    dispersion, predictor = np.maximum(shape.dispersion, NEARLY_POISSON), np.clip(predictor, -100, 100)
    return expit(predictor) / dispersion, expit(-predictor) / dispersion
