"""The observation model: what the mean of a visit's animals says about the herd's true value at that time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from herdstat.runtime.arrays import Floats
from herdstat.trajectories.courses import LARGEST_COUNT

MOST_SCORES = 12
# How far beyond the most extreme visit a logarithm's zero may lie, as multiples of the way back to the median.
_MARGINS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


class Visits(NamedTuple):
    """Visits on the model's scale. Each array is (..., herds, times)."""

    value: Floats
    """NaN where a visit was missed."""
    variance: Floats
    """The sampling noise of the value."""
    side: Floats
    """0, or for a censored visit −1 or 1: the true value plus its noise lies below, or above, `value`."""

    def uncensored(self) -> "Visits":
        """Each censored visit as a value just beyond its limit, with twice the noise."""
        beyond = 0.8 * self.side * np.sqrt(self.variance)
        return Visits(self.value + beyond, self.variance * (1 + np.abs(self.side)), np.zeros_like(self.side))


@dataclass(frozen=True)
class ObservationModel:
    """A kind of result, and the scale on which the herds of one cluster vary normally."""

    kind: str
    """measurement, prevalence, count or score."""
    step: float = 1.0
    """The least difference between two animals' results."""
    scores: tuple[float, ...] = ()
    """The scores that occur. The model takes them as evenly spaced, from 1 up."""
    floor: float | None = None
    ceiling: float | None = None
    below: float | None = None
    above: float | None = None
    """The scale is log(value − below) − log(above − value), less each part that is None. With neither, it is plain."""
    nearest: float = 1e-200
    """A new herd's value counts as at least this far from `below` and `above`."""
    dispersion: float = 0.0
    """How the animals of one visit differ: their variance on the model's scale, or for counts 1/θ."""

    def observe(self, means: Floats, animals: Floats) -> tuple[Visits, Floats]:
        """The visits, and what each adds to a log-likelihood on the model's scale to make it one of the data."""
        if self.kind == "prevalence":
            positive = np.rint(means * animals)
            side = (positive == animals) * 1.0 - (positive == 0)
            value, variance = _logit_beta(np.maximum(positive, 1), np.maximum(animals - positive, 1))
            slope = animals / np.maximum(positive * (animals - positive), 1)
        elif self.kind == "count":
            total, shape = np.rint(means * animals / self.step), animals / max(self.dispersion, 1e-9)
            side = -1.0 * (total == 0)
            log_odds, variance = _logit_beta(np.maximum(total, 1), shape)
            rate = self.step * np.exp(log_odds) * shape / animals
            value, slope = self._scaled(rate)
            variance, slope = variance * (slope * rate) ** 2, slope * rate / np.maximum(total, 1)
        else:
            means, grid = self._positions(means)[0], self.step / animals
            lowest, highest = self._limits
            side = (means > highest - grid / 2) * 1.0 - (means < lowest + grid / 2)
            value, slope = self._scaled(np.clip(means, lowest + grid / 2, highest - grid / 2))
            variance = self.dispersion / animals + (slope * grid) ** 2 / 12
            slope = slope * grid if self.kind == "score" else slope
        return Visits(value, variance, side), np.where(side == 0, np.log(slope), 0.0)

    def simulate(self, true: Floats, animals: Floats, random: np.random.Generator) -> Floats:
        """The means of `animals` animals, in herds whose values on the model's scale are `true`."""
        if self.kind == "prevalence":
            return random.binomial(animals.astype(np.int64), 0.5 + 0.5 * np.tanh(true / 2)) / animals
        if self.kind == "count":
            shape = animals / max(self.dispersion, 1e-9)
            expected = self._unscaled(true) * animals / self.step * random.gamma(shape, 1 / shape, true.shape)
            return self.step * random.poisson(np.clip(expected, 0, 1e15)) / animals
        means = self._unscaled(true + np.sqrt(self.dispersion / animals) * random.standard_normal(true.shape))
        lowest, highest = self._limits
        start, grid = lowest if np.isfinite(lowest) else 0.0, self.step / animals
        means = np.clip(start + np.rint((means - start) / grid) * grid, lowest, highest)
        return np.interp(means, np.arange(len(self.scores)) + 1.0, self.scores) if self.scores else means

    def on_each_scale(self, means: Floats, animals: Floats, squares: Floats) -> list["ObservationModel"]:
        """This outcome on its usual scale and then on others, with the dispersion that goes with each.

        `squares` holds each visit's sum of squares about its mean. All three arrays list the visits that were made.
        """
        if self.kind == "prevalence":
            return [self]
        positions, stretch = self._positions(means)
        low, middle, high = np.quantile(positions, (0, 0.5, 1))
        down, up = (side or np.ptp(positions) / 4 for side in (middle - low, high - middle))
        if self.kind == "count":
            counts, weight = means / self.step, 1 / (1 + means / self.step) ** 2
            excess = weight @ (squares / self.step**2 - (animals - 1) * counts)
            squared_means = weight @ ((animals - 1) * counts**2 - squares / self.step**2 / animals)
            dispersion = max(float(excess / squared_means), 0.0) if squared_means > 0 else 0.0
            shifts = (0.0, *(float(f"{margin * down:.1g}") for margin in _MARGINS))
            return [replace(self, below=-shift, dispersion=dispersion) for shift in shifts]
        grid = self.step / np.median(animals)
        lows = [_rounded_beyond(low, -margin * down) for margin in _MARGINS if margin * down > grid / 2]
        highs = [_rounded_beyond(high, margin * up) for margin in _MARGINS if margin * up > grid / 2]
        ends: list[tuple[float | None, float | None]] = [(0.0, None)] if low > 0 else []
        ends += [(end, None) for end in lows] + [(None, end) for end in highs]
        if self.floor is not None and self.ceiling is not None:
            margins = [float(f"{margin * (self.ceiling - self.floor):.1g}") for margin in (0.3, 0.03, 0.1)]
            ends += [(self.floor - margin, self.ceiling + margin) for margin in margins]
        scales = [self]
        for below, above in ends:
            room = min(np.inf if below is None else low - below, np.inf if above is None else above - high)
            scales.append(replace(self, below=below, above=above, nearest=float(room) / 2))
        if self.kind == "score":  # mean scores bunch up towards both ends, as prevalences do
            scales.insert(0, scales.pop())
        inside = (positions > self._limits[0]) & (positions < self._limits[1])
        spare = max(float((animals - 1) @ inside), 1.0)
        return [
            replace(scale, dispersion=float((scale._scaled(positions)[1] * stretch) ** 2 @ squares / spare))
            for scale in scales
        ]

    @property
    def _limits(self) -> tuple[float, float]:
        return -np.inf if self.floor is None else self.floor, np.inf if self.ceiling is None else self.ceiling

    def _positions(self, means: Floats) -> tuple[Floats, Floats | float]:
        """Means with scores evenly spaced, as doubling titres are by their logarithm, and the slope of that."""
        if not self.scores:
            return means, 1.0
        positions = np.interp(means, self.scores, np.arange(len(self.scores)) + 1.0)
        return positions, 1 / np.interp(means, self.scores, np.gradient(self.scores))

    def _scaled(self, values: Floats) -> tuple[Floats, Floats]:
        """The values on the model's scale, and its slope there."""
        scaled, slope = np.zeros_like(values), np.zeros_like(values)
        for sign, end in ((1, self.below), (-1, self.above)):
            if end is not None:
                distance = np.maximum(sign * (values - end), self.nearest)
                scaled, slope = scaled + sign * np.log(distance), slope + 1 / distance
        return (values, slope + 1) if self.below is None and self.above is None else (scaled, slope)

    def _unscaled(self, values: Floats) -> Floats:
        odds = np.exp(np.clip(values, -300, 300))
        if self.above is None:
            return values if self.below is None else self.below + odds
        return self.above - (1 / odds if self.below is None else (self.above - self.below) / (1 + odds))


def recognise(results: Floats) -> str:
    """The kind of outcome that the animals' results look like."""
    distinct, repeats = np.unique(results, return_counts=True)
    if np.isin(distinct, (0, 1)).all():
        return "prevalence"
    units = distinct / _step(distinct)
    is_few = len(distinct) <= min(MOST_SCORES, len(results) / 3)
    # Counts start near zero and tail off, and they vary at least as much as the Poisson distribution does.
    is_whole = not (distinct % 1).any() and not (units % 1).any() and distinct[-1] <= LARGEST_COUNT
    has_tail = not is_few or (distinct[0] == 0 and repeats[-1] < max(0.02 * len(results), 2))
    if is_whole and 0 <= units[0] <= 2 and has_tail and results.var() > 0.7 * _step(distinct) * results.mean():
        return "count"
    return "score" if is_few else "measurement"


def observation_model(kind: str, results: Floats, means: Floats) -> ObservationModel:
    """The outcome before its scale is chosen. An extreme value that several visits share is a floor or a ceiling."""
    distinct = np.unique(results)
    if kind == "prevalence":
        return ObservationModel(kind)
    if kind == "count":
        return ObservationModel(kind, step=float(np.gcd.reduce(distinct.astype(np.int64)) or 1))
    if kind == "score":
        return ObservationModel(kind, scores=tuple(distinct.tolist()), floor=1.0, ceiling=float(len(distinct)))
    step = _step(distinct)
    floor, ceiling = (
        float(end) if (np.abs(means - end) < step * 1e-4).sum() > 1 else None for end in distinct[[0, -1]]
    )
    return ObservationModel(kind, step, floor=floor, ceiling=ceiling)


def _step(distinct: Floats) -> float:
    """Smaller gaps than 10⁻¹² of the usual value are the computer's rounding."""
    gaps = np.diff(distinct)
    return float(gaps[gaps > 1e-12 * np.median(np.abs(distinct))].min(initial=np.ptp(distinct)))


def _rounded_beyond(end: float, margin: float) -> float:
    return round(float(end + margin), 1 - int(np.floor(np.log10(2 * abs(margin)))))


def _logit_beta(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of the logit of a beta variable: ψ(a) − ψ(b) and ψ′(a) + ψ′(b).

    Its density is the binomial likelihood of the log odds, and its tail that of no positives. With b = nθ, the same
    holds for the total count of n negative binomial animals.
    """
    from scipy.special import digamma

    def trigamma(x: Floats) -> Floats:
        return 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 1.5 + 1 / (12 * (x + 1.5)))

    return digamma(a) - digamma(b), trigamma(a) + trigamma(b)
