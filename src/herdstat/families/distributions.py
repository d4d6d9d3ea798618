"""Moments, tails and samplers of one row's distribution, given its linear predictor and the dispersion.

The dispersion is 1/θ for the negative binomial, φ for its linear-variance form, and the variance for the Gaussian.
"""

import numpy as np

from herdstat.runtime.arrays import Floats

_LARGEST_LOG_MEAN = 34.0  # numpy cannot draw a Poisson count much beyond this


def expit(x: Floats) -> Floats:
    return 1.0 / (1.0 + np.exp(-np.maximum(x, -700.0)))


class Distribution:
    def mean(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        raise NotImplementedError

    def variance(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        raise NotImplementedError

    def above(
        self, count: Floats | float, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        """P(Y > count), for a whole count from 0."""
        raise NotImplementedError

    def zero(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        """P(Y = 0)."""
        return np.zeros_like(predictor)

    def sample(
        self, random: np.random.Generator, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        raise NotImplementedError


class Gaussian(Distribution):
    def mean(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return predictor

    def variance(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return np.full_like(predictor, dispersion)

    def above(
        self, count: Floats | float, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        from scipy.special import ndtr

        return ndtr((predictor - count) / np.sqrt(dispersion))

    def sample(
        self, random: np.random.Generator, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        return random.normal(predictor, np.sqrt(dispersion))


class Binomial(Distribution):
    def mean(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return trials * expit(predictor)

    def variance(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return trials * expit(predictor) * expit(-predictor)

    def above(
        self, count: Floats | float, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        from scipy.special import betainc

        return np.where(count < trials, betainc(count + 1, np.maximum(trials - count, 1), expit(predictor)), 0.0)

    def zero(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return expit(-predictor) ** trials

    def sample(
        self, random: np.random.Generator, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        return random.binomial(np.asarray(trials, np.int64), expit(predictor)).astype(float)


class Counts(Distribution):
    """A Poisson count whose rate is gamma distributed, with variance μ + φμ^power. φ = 0 is the Poisson."""

    def __init__(self, power: int) -> None:
        self.power = power

    def mean(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return _rate(predictor)

    def variance(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        rate = _rate(predictor)
        return rate + dispersion * rate**self.power

    def above(
        self, count: Floats | float, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        from scipy.special import betainc, gammainc

        if dispersion < 1e-12:
            return gammainc(count + 1, _rate(predictor))
        shape, scale = self._gamma(_rate(predictor), dispersion)
        return betainc(count + 1, shape, scale / (1 + scale))

    def zero(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return np.exp(self.log_zero(_rate(predictor), dispersion))

    def log_zero(self, rate: Floats, dispersion: float) -> Floats:
        if not dispersion:
            return -rate
        shape, scale = self._gamma(rate, dispersion)
        return -shape * np.log1p(scale)

    def sample(
        self, random: np.random.Generator, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        rate = _rate(predictor)
        return _poisson(random, random.gamma(*self._gamma(rate, dispersion)) if dispersion else rate)

    def _gamma(self, rate: Floats, dispersion: float) -> tuple[Floats | float, Floats]:
        if self.power == 2:
            return 1 / dispersion, dispersion * rate
        return rate / dispersion, np.full_like(rate, dispersion)


class Truncated(Distribution):
    """The negative binomial, or at φ = 0 the Poisson, given that it is not zero."""

    _whole = Counts(2)

    def _positive(self, predictor: Floats, dispersion: float) -> Floats:
        return -np.expm1(self._whole.log_zero(_rate(predictor), dispersion))

    def mean(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        return _rate(predictor) / self._positive(predictor, dispersion)

    def variance(self, predictor: Floats, dispersion: float, trials: Floats | float = 1.0) -> Floats:
        mean = self.mean(predictor, dispersion)
        return np.maximum(mean * (1 + (1 + dispersion) * _rate(predictor) - mean), 0.0)

    def above(
        self, count: Floats | float, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        return np.minimum(self._whole.above(count, predictor, dispersion) / self._positive(predictor, dispersion), 1.0)

    def sample(
        self, random: np.random.Generator, predictor: Floats, dispersion: float, trials: Floats | float = 1.0
    ) -> Floats:
        """As events in a unit of time: when the first came, given that one did, and then how many followed."""
        rate = _rate(predictor)
        hazard = -np.log1p(-random.random(rate.shape) * self._positive(predictor, dispersion))
        if not dispersion:
            return 1 + _poisson(random, np.maximum(rate - hazard, 0.0))
        spent = np.expm1(dispersion * hazard)
        left = np.maximum(dispersion * rate - spent, 0.0) / (1 + spent)
        return 1 + _poisson(random, random.gamma(1 / dispersion + 1, left))


def _rate(predictor: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(predictor, -100.0), 100.0))


def _poisson(random: np.random.Generator, rate: Floats) -> Floats:
    return random.poisson(np.minimum(rate, np.exp(_LARGEST_LOG_MEAN))).astype(float)
