"""What the latent class model clusters: a herd's visits, its slope or its shape, each with its sampling noise."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.courses import Courses
from herdstat.trajectories.latent.likelihood import VAST
from herdstat.trajectories.latent.outcomes import ObservationModel, Visits

_MOST_PATTERN_TIMES = 24
_CENSORED_NOISE = 0.1
"""As a share of a herd's variance. Without it, herds that leave a floor only once would have just the same shape."""


class VisitSamples(NamedTuple):
    """The visits to some herds. Each array is (herds, visits), but simulated `means` are (sets, herds, visits)."""

    means: Floats
    """NaN where a visit was missed."""
    animals: Floats
    """1 where a visit was missed."""
    times: Floats

    @classmethod
    def of(cls, courses: Courses, by: str) -> "VisitSamples":
        """For trend, where each herd may have times of its own, its visits are moved up to close the gaps."""
        seen = ~np.isnan(courses.values)
        parts = courses.values, np.maximum(courses.animals, 1.0), np.broadcast_to(courses.times.positions, seen.shape)
        if by != "trend" or seen.mean() > 0.5:
            return cls(*parts)
        columns = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(axis=1).max()]
        return cls(*(np.take_along_axis(part, columns, axis=1) for part in parts))

    def take(self, herds: Ints) -> "VisitSamples":
        return VisitSamples(*(part[herds] for part in self))


class WeightedLines(NamedTuple):
    """Each array is (..., herds, 1), but for `weight`, `offset` and `residual`, which are (..., herds, visits)."""

    level: Floats
    slope: Floats
    variance: Floats
    weight: Floats
    offset: Floats
    """Each visit's time from the herd's weighted mean time."""
    residual: Floats


@dataclass(frozen=True)
class Features:
    """The map from herds' visits to the coordinates of a mixture, and back. New herds go through the same one."""

    by: str
    outcome: ObservationModel
    centre: float = 0.0
    scale: float = 1.0
    scatter: float = 0.0
    """For trend: the variance of a herd's true values about its line."""
    least_noise: float = 0.0
    """For trend: what that scatter adds to every slope's variance. It is left to the clusters' own variance."""
    pattern: tuple[tuple[float, ...], tuple[float, ...]] = ((0.0,), (0.0,))
    """For trend: some times, and how far all herds lie above their lines at each."""
    amplitude: float = 0.0
    """For shape: the usual variance of a herd's true values."""

    def of(self, sampling: VisitSamples) -> tuple[Visits, Floats]:
        """The coordinates, and what each herd adds to a log-likelihood of them to make it one in the data's units."""
        visits, constants = self.outcome.observe(sampling.means, sampling.animals)
        if self.by == "shape":
            return self._shapes(visits), np.zeros(constants.shape[:-1])
        if self.by == "trend":
            lines = self._lines(visits, sampling.times)
            visits = Visits(lines.slope, np.maximum(lines.variance - self.least_noise, 0), np.zeros_like(lines.slope))
            constants = visits.side
        value, noise = (visits.value - self.centre) / self.scale, visits.variance / self.scale**2
        constants = np.where(np.isnan(value), 0.0, constants - np.log(self.scale) * (visits.side == 0))
        return Visits(np.clip(value, -1e3, 1e3), noise, visits.side), constants.sum(axis=-1)

    def simulate(self, sampling: VisitSamples, drawn: Floats, random: np.random.Generator) -> VisitSamples:
        """The same visits to herds whose true coordinates are `drawn` (sets, herds, ·).

        What is not clustered stays each herd's own: its level, and for shapes the size of its ups and downs.
        """
        visits = self.outcome.observe(sampling.means, sampling.animals)[0]
        true = self.centre + self.scale * drawn
        if self.by == "shape":
            level, variance, noise = _moments(visits.uncensored())
            true = level + np.sqrt(np.maximum(variance - noise, 0.1 * variance)) * drawn
        elif self.by == "trend":
            lines = self._lines(visits, sampling.times)
            scatter = np.sqrt(self.scatter) * random.standard_normal((len(drawn), *sampling.means.shape))
            tilt = (lines.weight * lines.offset * scatter).sum(axis=-1, keepdims=True) * lines.variance
            of_scatter = self.scatter * ((lines.weight * lines.offset * lines.variance) ** 2).sum(
                axis=-1, keepdims=True
            )
            slopes = true - tilt * (1 - np.sqrt(np.maximum(1 - self.least_noise / of_scatter, 0)))
            true = lines.level + np.interp(sampling.times, *self.pattern) + slopes * lines.offset + scatter
        means = self.outcome.simulate(true, sampling.animals, random)
        return sampling._replace(means=np.where(np.isnan(sampling.means), np.nan, means))

    def sizes(self, sampling: VisitSamples) -> Floats:
        """(herds, 1): the SD that each herd's shape was divided by, as a share of a large one and at most 1."""
        sizes = np.sqrt(_moments(self.outcome.observe(sampling.means, sampling.animals)[0].uncensored())[1])
        return np.minimum(sizes / np.quantile(sizes, 0.9, method="lower"), 1)

    def _lines(self, visits: Visits, times: Floats) -> WeightedLines:
        """By weighted least squares. A censored visit could lie anywhere beyond its limit, so it counts for less."""
        value, noise, _ = visits.uncensored()
        seen, value = ~np.isnan(value), np.nan_to_num(value - np.interp(times, *self.pattern))
        weight = np.where(seen, 1 / (noise + self.scatter * (1 + np.abs(visits.side))), 0.0)
        share = weight / weight.sum(axis=-1, keepdims=True)
        level, mean_time = ((share * part).sum(axis=-1, keepdims=True) for part in (value, times))
        offset = times - mean_time
        variance = 1 / (weight * offset**2).sum(axis=-1, keepdims=True)
        slope = (weight * offset * (value - level)).sum(axis=-1, keepdims=True) * variance
        return WeightedLines(level, slope, variance, weight, offset, seen * (value - level - slope * offset))

    def _shapes(self, visits: Visits) -> Visits:
        censored, visits = np.abs(visits.side), visits.uncensored()
        level, variance, noise = _moments(visits)
        relative_noise = visits.variance / np.maximum(variance - noise, self.amplitude) + _CENSORED_NOISE * censored
        # A simulated herd can be flat. It gets any shape, with so much noise that it counts for nothing.
        is_flat, ramp = variance < 1e-24 * level**2 + 1e-300, np.arange(visits.value.shape[-1])
        shapes = np.where(is_flat, ramp + 0 * visits.value, (visits.value - level) / np.sqrt(variance + is_flat))
        return Visits(shapes, np.where(is_flat, np.sqrt(VAST), relative_noise), visits.side)


def features_for(by: str, outcome: ObservationModel, sampling: VisitSamples) -> Features:
    """The map under which these herds' coordinates are about 0 ± 1."""
    features, visits = Features(by, outcome), outcome.observe(sampling.means, sampling.animals)[0]
    if by == "shape":
        _, variance, noise = _moments(visits.uncensored())
        return replace(features, amplitude=float(max(np.median(variance - noise), 0.1 * np.median(variance))))
    if by == "trend":
        features = _with_scatter(features, visits, sampling.times)
        values = features._lines(visits, sampling.times).slope
    else:
        values = visits.uncensored().value
    centre, scale = _centre_and_scale(values)
    return replace(features, centre=centre, scale=scale)


def _centre_and_scale(values: Floats) -> tuple[float, float]:
    """Without the extremes, so that one mistyped value does not set them."""
    values = values[~np.isnan(values)]
    inner = np.clip(values, np.quantile(values, 0.02, method="higher"), np.quantile(values, 0.98, method="lower"))
    return float(inner.mean()), float(inner.std() if np.ptp(inner) else values.std() or 1)


def _with_scatter(features: Features, visits: Visits, times: Floats) -> Features:
    """Find the pattern that all herds share, and the scatter at which the residuals are as large as expected."""
    seen = ~np.isnan(visits.value)
    knots = np.unique(times[seen])
    knots = np.quantile(knots, np.linspace(0, 1, max(min(len(knots), _MOST_PATTERN_TIMES, seen.sum() // 10), 2)))
    nearest, pattern = np.searchsorted((knots[1:] + knots[:-1]) / 2, times).ravel(), np.zeros(len(knots))
    leaves_limit = np.abs(visits.side.sum(axis=1)) < seen.sum(axis=1)  # a herd that stays at a floor shows no scatter
    counted = seen & leaves_limit[:, None] if leaves_limit.any() else seen
    spare = np.maximum(counted.sum(axis=1) - 2, 0).sum()
    scatter = total = _centre_and_scale(visits.uncensored().value)[1] ** 2
    for _ in range(20):
        features = replace(features, scatter=scatter, pattern=(tuple(knots.tolist()), tuple(pattern.tolist())))
        lines = features._lines(visits, times)
        weight, limit = lines.weight * counted, 4 / np.sqrt(np.where(seen, lines.weight, 1))
        residual = np.clip(lines.residual, -limit, limit)
        pattern += np.bincount(nearest, (weight * residual).ravel(), len(knots)) / np.maximum(
            np.bincount(nearest, weight.ravel(), len(knots)), 1e-300
        )
        # With no herd of three visits, all the differences between slopes are put down to scatter.
        misfit = (weight * residual**2).sum() / spare if spare else lines.slope.var() / lines.variance.mean()
        scatter = max(scatter + (misfit - 1) * weight.sum() / (weight**2).sum(), scatter / 10, 1e-12 * total)
    squares = (seen * (times - np.average(times, axis=1, weights=seen, keepdims=True)) ** 2).sum(axis=1)
    return replace(features, least_noise=float(features.scatter / squares.max()))


def _moments(visits: Visits) -> tuple[Floats, Floats, Floats]:
    """Each herd's mean, variance and mean noise, as (..., herds, 1)."""
    seen = ~np.isnan(visits.value)
    count = seen.sum(axis=-1, keepdims=True)
    level, noise = (np.sum(part, axis=-1, where=seen, keepdims=True) / count for part in visits[:2])
    return level, np.sum((visits.value - level) ** 2, axis=-1, where=seen, keepdims=True) / (count - 1), noise
