"""Ordered scores, by the cumulative logit: the log odds of a score above the j-th are the predictor less threshold j.

For the logistic distribution F(b) − F(a) = F(b)·(1 − F(a))·(1 − e^(a − b)). So a score is two yes/no rows, "above the
threshold below it" and "not above its own", and a term that holds the thresholds alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from herdstat.families.binomial import Binomial, binomial
from herdstat.families.family import Family, Piece, Shape, Values
from herdstat.runtime.arrays import Floats


@dataclass(frozen=True)
class Ordinal(Family):
    """The outcome is the value of a score: the number itself, or its rank from 1 where the scores are words."""

    values: tuple[float, ...] = ()

    name = "ordinal"
    title = "ordinal"
    link = "logit"
    ratio = "odds ratio of a higher score"
    noise = "chance"
    options = frozenset({"scores"})
    discrete = True
    exponential = False
    kernels = (binomial,)

    def configured(self, **options: Any) -> Family:
        return Ordinal(tuple(options.get("scores") or ()))

    def leaves_room_for_row_effects(self, has_trials: bool) -> bool:
        return False

    def pieces(self, outcome: Floats, linked: bool) -> list[Piece]:
        rank = np.searchsorted(self.values, outcome)
        cuts = np.column_stack([rank - 1, rank]).ravel()
        kept = np.flatnonzero((cuts >= 0) & (cuts < len(self.values) - 1))
        return [Piece(self, (1 - kept % 2).astype(float), rows=kept // 2, cuts=cuts[kept])]

    def threshold_terms(self, thresholds: Floats, counts: Floats) -> tuple[float, Floats, Floats]:
        """Σ counts·log(1 − e^−gap), over the gaps between thresholds and the rows whose score lies in each."""
        differences = np.diff(np.eye(len(thresholds)), axis=0)
        with np.errstate(all="ignore"):
            odds = 1 / np.expm1(differences @ thresholds)
            value = -counts @ np.log1p(odds)
        return float(value), counts * odds @ differences, -(differences.T * (counts * odds * (1 + odds))) @ differences

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        return Binomial().start(outcome, trials, weights)

    def mean(self, predictor: Floats, shape: Shape) -> Floats:
        return self._expected(np.array(self.values), predictor, shape)

    def mean_range(self, shape: Shape) -> tuple[Values, Values]:
        return self.values[0], self.values[-1]

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        squares = self._expected(np.square(self.values), predictor, shape)
        return np.maximum(squares - self.mean(predictor, shape) ** 2, 0.0)

    def _expected(self, values: Floats, predictor: Floats, shape: Shape) -> Floats:
        steps = zip(np.diff(values), shape.thresholds, strict=True)
        return values[0] + sum(step * expit(predictor - threshold) for step, threshold in steps)

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        thresholds = np.concatenate([[-np.inf], shape.thresholds, [np.inf]])
        return expit(predictor - thresholds[np.searchsorted(self.values, value, side="right")])

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        return np.array(self.values)[np.searchsorted(shape.thresholds, random.logistic(predictor))]
