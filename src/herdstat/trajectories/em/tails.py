"""The degrees of freedom of the t distribution."""

import math

from herdstat.runtime.jit import inlined
from herdstat.trajectories.em.layout import FEWEST_DF, MOST_DF


@inlined
def log_minus_digamma(x: float) -> float:
    """log x − ψ(x), by recurrence up to 10 and then the asymptotic series."""
    shifted, total = x, 0.0
    while shifted < 10.0:
        total += 1.0 / shifted
        shifted += 1.0
    s = 1.0 / (shifted * shifted)
    series = 0.5 / shifted + s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return total + series + math.log(x / shifted)


@inlined
def best_df(mean_tails: float) -> float:
    """The ν that solves log(ν/2) − ψ(ν/2) + 1 + mean E[log u − u] = 0, within its bounds."""
    target = max(-1.0 - mean_tails, 1e-9)
    half = 0.5 / target
    # x (log x − ψ(x)) stays between ½ and 1, so this settles in a few rounds.
    for _ in range(20):
        ratio = log_minus_digamma(half) / target
        half *= ratio
        if abs(ratio - 1.0) < 1e-10:
            break
    return min(max(2.0 * half, FEWEST_DF), MOST_DF)
