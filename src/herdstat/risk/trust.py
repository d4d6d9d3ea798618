"""Learn how far an expert can be trusted, from herds whose outcomes are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from herdstat.families.elementary import logistic
from herdstat.risk.cows import Cows
from herdstat.risk.scoring.grid import MIDDLES, Draws
from herdstat.risk.scoring.ratings import log_chance
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel

_TRUSTS = np.linspace(-1, 1, 101)
_NONE = len(_TRUSTS) // 2
_CLEARLY_REVERSED = 3.0  # in log-likelihood


@dataclass(frozen=True)
class Expert:
    """One expert on one scale, in plain JSON."""

    name: str
    levels: int
    herds: int
    trust: float
    lower: float
    upper: float
    cuts: list[float]
    """Between the levels, as normal scores."""
    seems_reversed: bool


def learn_experts(estimate: Floats, cows: Cows, opinions: pd.DataFrame) -> tuple[Expert, ...]:
    if opinions.empty or (opinions := opinions[cows.sizes[opinions["herd"]] > 0]).empty:
        return ()
    draws = Draws.of(estimate[None])
    herds, places = np.unique(opinions["herd"], return_inverse=True)
    place_of = np.full(len(cows.labels), -1)
    place_of[herds] = np.arange(len(herds))
    logs = np.tile(draws.log_prior[:, 0], (len(herds), 1))
    predictor = cows.design @ estimate[:-2] + cows.offset
    _add_outcomes(predictor, cows.outcome, place_of[cows.herd], draws.sd[0] * MIDDLES, logs)
    beliefs, level = softmax(logs, axis=1), opinions["level"].to_numpy()
    return tuple(
        _learn(str(name), int(levels), level[rows], beliefs[places[rows]], draws.scores[:, 0])
        for (name, levels), rows in sorted(opinions.groupby(["expert", "levels"]).indices.items())
    )


def _learn(name: str, levels: int, level: Ints, beliefs: Floats, scores: Floats) -> Expert:
    """`beliefs` is (herds, cells): where each herd's effect lies, by its cows alone."""
    # Whatever the trust, what the expert sees is standard normal, so the levels' shares fix the cuts.
    counts = np.bincount(level - 1, minlength=levels) + 0.5
    edges = ndtri(np.append(0, counts.cumsum()) / counts.sum())
    loglik = np.zeros(len(_TRUSTS))
    for given in np.unique(level):
        chances = np.exp(log_chance(scores[:, None], edges[given - 1], edges[given], _TRUSTS))
        loglik += np.log(beliefs[level == given] @ chances + 1e-300).sum(axis=0)
    # Half the prior is on an expert who knows nothing, so that a few lucky guesses earn little.
    trusts = _TRUSTS[_NONE:]
    posterior = softmax(loglik[_NONE:] + np.log(np.append(_NONE, np.ones(_NONE))))
    lower, upper = trusts[np.searchsorted(posterior.cumsum(), [0.025, 0.975])]
    trust, seems_reversed = float(posterior @ trusts), bool(loglik.max() - loglik[_NONE:].max() > _CLEARLY_REVERSED)
    lower, upper = min(round(float(lower), 2), trust), max(round(float(upper), 2), trust)
    return Expert(name, levels, len(level), trust, lower, upper, edges[1:-1].tolist(), seems_reversed)


@lean_kernel
def _add_outcomes(predictor: Floats, outcome: Floats, place: Ints, effects: Floats, logs: Floats) -> None:
    """logs[place[i], g] += log Bernoulli(outcome[i] | predictor[i] + effects[g]), unless place[i] is −1."""
    for cow in range(len(predictor)):
        if place[cow] >= 0:
            row, sign, own = logs[place[cow]], 1.0 - 2.0 * outcome[cow], predictor[cow]
            for cell in range(len(effects)):
                row[cell] -= logistic(sign * (own + effects[cell]))[0]
