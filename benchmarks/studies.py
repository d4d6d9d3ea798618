"""Simulated trials in herds, for every family. The outcomes are drawn with numpy and scipy, not with herdstat."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, softmax

import herdstat as hs

DISPERSIONS = {
    "gaussian": 1.0,
    "lognormal": 0.7,
    "gamma": 2.0,
    "tweedie": 1.5,
    "binomial": None,
    "betabinomial": 5.0,
    "ordinal": None,
    "poisson": None,
    "negbin": 1.5,
    "negbin1": 2.0,
    "compois": 2.0,
    "zip": None,
    "zinb": 1.5,
    "hurdle-poisson": None,
    "hurdle-negbin": 1.5,
}
TWO_PART = ("zip", "zinb", "hurdle-poisson", "hurdle-negbin")
ON_LOGITS = ("binomial", "betabinomial", "ordinal")
TRIALS = 8


def outcomes(family, random, predictor, zero=None, dispersion=None):
    mean, size, own = np.exp(predictor), len(predictor), dispersion or DISPERSIONS[family]
    if family in TWO_PART:
        count_family = "negbin" if own else "poisson"
        counts = outcomes(count_family, random, predictor, dispersion=own)
        while family.startswith("hurdle") and (again := counts == 0).any():
            counts[again] = outcomes(count_family, random, predictor[again], dispersion=own)
        return counts * (random.random(size) > expit(zero))
    return {
        "gaussian": lambda: random.normal(predictor, own),
        "lognormal": lambda: random.lognormal(predictor, own),
        "gamma": lambda: random.gamma(own, mean / own),
        "tweedie": lambda: random.gamma(random.poisson(2 * mean**0.5 / own), own * mean**0.5 / 2),
        "binomial": lambda: random.binomial(1, expit(predictor)),
        "betabinomial": lambda: random.binomial(TRIALS, random.beta(own * expit(predictor), own * expit(-predictor))),
        "ordinal": lambda: 1 + np.searchsorted([-1.5, 0, 1.2], predictor + random.logistic(size=size)),
        "poisson": lambda: random.poisson(mean),
        "negbin": lambda: random.poisson(random.gamma(own, mean / own)),
        "negbin1": lambda: random.poisson(random.gamma(mean / own, own)),
        "compois": lambda: conway_maxwell_poisson(random, mean, own),
    }[family]()


def conway_maxwell_poisson(random, mean, nu):
    counts = np.arange(int(2 * mean.max() + 30))
    rate = nu * np.log(mean + 0.25)
    for _ in range(12):
        chances = softmax(rate[:, None] * counts - nu * gammaln(counts + 1), axis=1)
        reached = chances @ counts
        rate += np.log(mean / reached) * reached / (chances @ counts**2 - reached**2)
    return (chances.cumsum(axis=1) < random.random((len(mean), 1))).sum(axis=1)


@dataclass(frozen=True)
class Study:
    """Herds are given an `arm`, which has no effect, and animals an `x`."""

    family: str
    herds: int
    size: int = 20
    sd: float = 0.6
    uneven: bool = True
    """Herd sizes are then log-normal, and the largest is often ten times the smallest."""
    level: float = 0.0
    """What is added to the family's usual intercept."""
    slope: float = 0.0
    slope_sd: float = 0.0
    zero_sd: float = 0.6
    correlation: float = 0.0
    arms: int = 2
    dispersion: float | None = None
    """By default the family's usual one."""

    @property
    def levels(self):
        """The intercepts of the mean and of the zero part."""
        return np.array([self.level + (-0.5 if self.family in ON_LOGITS else 1.5), -0.5])

    def effects(self, random, herds):
        first, second = random.normal(size=(2, herds))
        mixed = self.correlation * first + (1 - self.correlation**2) ** 0.5 * second
        return np.array([self.sd * first, self.zero_sd * mixed])

    def simulate(self, random):
        sizes = np.maximum(2, self.size * random.lognormal(-0.245, 0.7, self.herds)) if self.uneven else self.size
        herd = np.repeat(np.arange(self.herds), np.round(sizes).astype(int))
        x, (effect, zero) = random.normal(size=len(herd)), self.effects(random, self.herds)[:, herd]
        predictor = self.levels[0] + effect + x * random.normal(self.slope, self.slope_sd, self.herds)[herd]
        y, arm = (
            outcomes(self.family, random, predictor, self.levels[1] + zero, self.dispersion),
            np.array(list("ABC"))[herd % self.arms],
        )
        return pd.DataFrame({"y": y, "arm": arm, "x": x, "herd": herd, "effect": effect, "tested": TRIALS})

    def mean_at(self, effect, zero_effect=0.0):
        predictor = self.levels[0] + effect
        mean = predictor if self.family == "gaussian" else (expit if self.family in ON_LOGITS else np.exp)(predictor)
        if self.family == "hurdle-negbin":
            theta = self.dispersion or DISPERSIONS[self.family]
            mean = mean / (1 - (1 + mean / theta) ** -theta)
        return mean * expit(-self.levels[1] - zero_effect) if self.family in TWO_PART else mean


def random_study(random):
    return Study(
        str(random.choice(list(DISPERSIONS))),
        herds=int(random.integers(7, 31)),
        size=int(random.integers(6, 50)),
        sd=random.uniform(0.1, 1.1),
        level=random.uniform(-1, 1),
        zero_sd=random.uniform(0, 1.5),
        correlation=random.uniform(-0.9, 0.3),
    )


def options_for(family):
    if family == "betabinomial":
        return {"trials": "tested"}
    return {"multiplier": 1} if family in ("poisson", "negbin", "negbin1", "compois", *TWO_PART) else {}


def fit_to(study, data, terms="arm + x"):
    formula = f"y ~ {terms} + ({'1 + x' if study.slope_sd else '1'}|herd)"
    fit = hs.fit(formula, data, study.family, **options_for(study.family))
    fit.model.require_converged("be judged")
    return fit
