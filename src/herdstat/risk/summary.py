"""Figures that describe a fitted risk model as a whole."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from herdstat.risk.cows import Cows


@dataclass(frozen=True)
class Summary:
    """Plain JSON."""

    terms: list[str]
    event: str | None
    n: int
    n_herds: int
    n_cases: int
    nagelkerke_r2: float

    @classmethod
    def of(cls, cows: Cows, terms: list[str], event: str | None, loglik: float) -> "Summary":
        null, n = _null_loglik(cows), len(cows)
        r2 = math.expm1(2 * (null - loglik) / n) / math.expm1(2 * null / n)
        return cls(terms, event, n, len(cows.labels), int(cows.outcome.sum()), max(r2, 0.0))


def latent_icc(variance: float) -> float:
    return variance / (variance + math.pi**2 / 3)


def _null_loglik(cows: Cows) -> float:
    """With an intercept and the offset, but no predictor and no herd effect."""
    log_odds = logit(cows.outcome.mean()) + cows.offset - cows.offset.mean()
    for _ in range(100):
        risk = expit(log_odds)
        step = float(np.clip((cows.outcome - risk).sum() / (risk @ (1 - risk)), -1, 1))
        log_odds += step
        if abs(step) < 1e-8:
            break
    return float(cows.outcome @ log_odds - np.logaddexp(0, log_odds).sum())
