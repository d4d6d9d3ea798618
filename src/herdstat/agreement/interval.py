"""Intervals for the ICC."""

import math
from dataclasses import dataclass

import numpy as np

from herdstat.agreement.moments import Predictor, pair_moments
from herdstat.agreement.setting import Setting
from herdstat.engine.profile import Profile
from herdstat.errors import FitError
from herdstat.model.bootstrap import Bootstrap
from herdstat.model.estimates import jacobians, natural_vector
from herdstat.model.estimation import Estimation
from herdstat.runtime.arrays import Floats


@dataclass(frozen=True)
class Interval:
    lower: float
    upper: float
    ends: tuple[Floats, Floats]
    """(some, estimates) for each limit: the estimates that give an ICC there."""


class _Target:
    """The ICC and its gradient in the engine's parameters."""

    def __init__(self, estimation: Estimation, setting: Setting) -> None:
        self._components, self._setting = estimation.components, setting
        sizes = [len(solution.parameters) for solution in estimation.solutions]
        self._splits, origins = np.cumsum(sizes)[:-1], [np.zeros(size) for size in sizes]
        # All but the dispersion is linear in the parameters.
        jacobian, base = np.hstack(jacobians(self._components, origins)), natural_vector(self._components, origins)
        self._centres, self._offsets = setting.centres @ jacobian, setting.centres @ base + setting.offsets
        pools = [2 * source.part + (not source.factors.isdisjoint(setting.differ)) for source in setting.sources]
        self._loadings = setting.loadings @ jacobian
        self._pooling = np.eye(2 * len(self._offsets))[:, pools] @ setting.membership
        self._density, self._last = self._components[0].problem.density, sizes[0] - 1
        self._unit = self._components[0].scale

    def vector(self, parameters: Floats) -> Floats:
        return natural_vector(self._components, np.split(parameters, self._splits))

    def _icc(self, inputs: list[float]) -> float:
        """From the centres, each part's shared and other variance, and the dispersion."""
        size, setting = len(self._offsets), self._setting
        predictors = [Predictor(inputs[part], *inputs[size + 2 * part : size + 2 * part + 2]) for part in range(size)]
        return pair_moments(setting.family, predictors, inputs[-1], setting.trials).correlation

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        effects, size, unit = self._loadings @ parameters, len(self._offsets), self._unit
        dispersion, slope = self._density.dispersion(parameters.item(self._last)) if self._density.dispersed else (0, 0)
        centres, variances = self._centres @ parameters + self._offsets, self._pooling @ effects**2
        inputs = [*centres.tolist(), *variances.tolist(), unit**2 * dispersion]
        value, slopes = self._icc(inputs), []
        for index, held in enumerate(inputs):
            step = 1e-6 * (unit if index < size else held + 0.1 * unit**2)
            inputs[index] += step
            slopes.append((self._icc(inputs) - value) / step)
            inputs[index] = held
        gradient = slopes[:size] @ self._centres + (2 * (slopes[size:-1] @ self._pooling) * effects) @ self._loadings
        gradient[self._last] += slopes[-1] * unit**2 * slope
        return value, gradient


def profile_interval(estimation: Estimation, setting: Setting, level: float) -> Interval:
    profile, target = Profile(estimation.solutions, level), _Target(estimation, setting)
    low, high = profile.limit(target, -1.0), profile.limit(target, 1.0)
    if math.isnan(low.value + high.value):
        raise FitError(
            "The profile likelihood of the ICC could not be followed to its limits. Try interval='bootstrap'."
        )
    estimate = setting.icc(estimation.estimates.vector)
    # A search that runs off without the likelihood falling has gone as far as the ICC can.
    lower, upper = (target(end.parameters)[0] if math.isinf(end.value) else end.value for end in (low, high))
    ends = target.vector(low.parameters)[None], target.vector(high.parameters)[None]
    return Interval(min(estimate, lower if lower > 1e-5 else 0.0), min(1.0, max(estimate, upper)), ends)


def bootstrap_interval(draws: Bootstrap, setting: Setting, level: float) -> Interval:
    """The paper's percentile interval."""
    values = np.array([setting.icc(vector) for vector in draws.vectors])
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist()
    low, high = (draws.vectors[np.argsort(np.abs(values - limit))[:9]] for limit in (lower, upper))
    return Interval(lower, upper, (low, high))


def width_shares(estimation: Estimation, setting: Setting, interval: Interval) -> Floats:
    """By term, how much of the interval's width would go if that term's variance stayed at its estimate."""
    estimates = estimation.estimates
    shares = np.zeros(len(estimates.terms))
    for term, cells in enumerate(estimates.root_slices):
        for sign, vectors in zip((-1, 1), interval.ends, strict=True):
            held = vectors.copy()
            held[:, cells] = estimates.vector[cells]
            shares[term] += sign * np.mean(
                [setting.icc(a) - setting.icc(b) for a, b in zip(vectors, held, strict=True)]
            )
    return shares / max(interval.upper - interval.lower, 1e-9)
