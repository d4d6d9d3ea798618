"""Events out of trials, or yes and no; also as an imperfect test sees them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy.special import betainc, expit, gammaln

from herdstat.families.accuracy import Accuracy, checked_accuracies
from herdstat.families.elementary import log, logistic
from herdstat.families.family import Family, Parameter, Shape, Values, average, whole_number_faults
from herdstat.families.table import (
    AT_DISPERSION,
    AT_EXTRA,
    AT_MEAN,
    AT_TRIALS,
    DISPERSION,
    EXTRA,
    MEAN,
    store,
    store_extra,
)
from herdstat.runtime.arrays import Bools, Floats
from herdstat.runtime.jit import lean_kernel


@lean_kernel
def binomial(table: Floats, size: int) -> None:
    """ℓ = yη − n log(1 + e^η)."""
    for i in range(size):
        y, trials, eta = table[i], table[AT_TRIALS + i], table[AT_MEAN + i]
        softplus, p, q = logistic(eta)
        first, second = y * q - (trials - y) * p, -trials * p * q
        store(table, i, (y * eta - trials * softplus, first, second, second * (q - p), 0.0, 0.0, 0.0, 0.0))


class Binomial(Family):
    name = "binomial"
    title = "binomial"
    link = "logit"
    ratio = "odds ratio"
    noise = "chance"
    options = frozenset({"trials", "event", "sensitivity", "specificity"})
    discrete = True
    has_zeros = True
    exponential = False
    kernels = (binomial,)
    remedies = MappingProxyType({"wide": "betabinomial", "zeros": "betabinomial"})

    def configured(self, **options: Any) -> Family:
        accuracies = [options.get(name) for name in ("sensitivity", "specificity")]
        if accuracies == [None, None]:
            return self
        return ImperfectlyTested(*checked_accuracies(*accuracies))

    def faults(self, outcome: Floats, trials: Values) -> Iterator[tuple[Bools, str]]:
        yield from whole_number_faults(outcome, "number of events", " If it is a percentage, divide it by 100.")
        if (bad := outcome > trials).any():
            yield bad, f"{{}} events is more than the {np.broadcast_to(trials, bad.shape)[bad][0]:g} trials"

    def says_nothing(self, outcome: Floats, trials: Values) -> str:
        if outcome.any() and (outcome != trials).any():
            return ""
        which = "every" if outcome.any() else "no"
        return f"has only one value: the event happened in {which} row. A model needs both outcomes."

    def leaves_room_for_row_effects(self, has_trials: bool) -> bool:
        return has_trials

    def constants(self, outcome: Floats, trials: Values) -> Values:
        return gammaln(trials + 1) - gammaln(outcome + 1) - gammaln(trials - outcome + 1)

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        events, half = average(outcome, weights), 0.5 / len(outcome)
        return {MEAN: math.log((events + half) / (average(trials, weights) - events + half))}

    def probability(self, predictor: Floats, shape: Shape) -> Floats:
        """That one trial is recorded as an event."""
        return expit(predictor)

    def mean(self, predictor: Floats, shape: Shape) -> Floats:
        return shape.trials * self.probability(predictor, shape)

    def mean_range(self, shape: Shape) -> tuple[Values, Values]:
        return 0.0, shape.trials

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        return self.mean(predictor, shape) * (1 - self.probability(predictor, shape))

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        beyond = betainc(value + 1, np.maximum(shape.trials - value, 1), self.probability(predictor, shape))
        return np.where(value < shape.trials, beyond, 0.0)

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        return (1 - self.probability(predictor, shape)) ** shape.trials

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        probability = self.probability(predictor, shape)
        if np.all(shape.trials == 1):
            return (random.random(probability.shape) < probability).astype(float)
        return random.binomial(np.asarray(shape.trials, np.int64), probability).astype(float)


@lean_kernel
def imperfectly_tested(table: Floats, size: int) -> None:
    """ℓ = y log(se·p + (1 − sp) q) + (n − y) log((1 − se) p + sp·q), with se and sp as dispersion and extra.

    a and b are the chances that a positive and a negative animal are infected.
    """
    for i in range(size):
        y, rest = table[i], table[AT_TRIALS + i] - table[i]
        se, sp = table[AT_DISPERSION + i], table[AT_EXTRA + i]
        _, p, q = logistic(max(-200.0, min(200.0, table[AT_MEAN + i])))
        positive, negative = se * p + (1.0 - sp) * q, (1.0 - se) * p + sp * q
        pa, qa, pb, qb = p / positive, q / positive, p / negative, q / negative
        a, b, not_a, not_b = se * pa, (1.0 - se) * pb, (1.0 - sp) * qa, sp * qb
        spread = (y + rest) * p * q
        by_se, by_sp = (y * pa * not_a, -rest * pb * not_b), (y * qa * a, -rest * qb * b)
        terms = (
            y * log(positive) + rest * log(negative),
            y * (a - p) + rest * (b - p),
            y * a * not_a + rest * b * not_b - spread,
            y * a * not_a * (not_a - a) + rest * b * not_b * (not_b - b) - spread * (q - p),
            y * pa - rest * pb,
            by_se[0] + by_se[1],
            by_se[0] * (not_a - a) + by_se[1] * (not_b - b),
            -y * pa * pa - rest * pb * pb,
        )
        store(table, i, terms)
        bent = by_sp[0] * (not_a - a) + by_sp[1] * (not_b - b)
        extra = (rest * qb - y * qa, by_sp[0] + by_sp[1], bent, -y * qa * qa - rest * qb * qb)
        store_extra(table, i, extra, y * pa * qa + rest * pb * qb)


@dataclass(frozen=True)
class ImperfectlyTested(Binomial):
    """The predictor is that of true infection. An accuracy that comes as counts is estimated along with the rest."""

    sensitivity: Accuracy
    specificity: Accuracy

    multimodal = True
    kernels = (imperfectly_tested,)

    @property
    def _accuracies(self) -> tuple[tuple[str, int, Accuracy], ...]:
        return ("sensitivity", DISPERSION, self.sensitivity), ("specificity", EXTRA, self.specificity)

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        # Half an error keeps a test that never erred from being taken as perfect.
        return tuple(
            Parameter(name, variable=variable, within=(0, 1), evidence=(given[0], max(given[1] - given[0], 0.5)))
            for name, variable, given in self._accuracies
            if isinstance(given, tuple)
        )

    @property
    def known(self) -> dict[int, float]:  # type: ignore[override]
        return {variable: given for _, variable, given in self._accuracies if not isinstance(given, tuple)}

    @property
    def of_interest(self) -> Family:
        return Binomial()

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        estimated = {each.variable: each.evidence[0] / sum(each.evidence) for each in self.parameters if each.evidence}
        return super().start(outcome, trials, weights) | estimated

    def probability(self, predictor: Floats, shape: Shape) -> Floats:
        return 1 - shape.extra + (shape.dispersion + shape.extra - 1) * expit(predictor)
