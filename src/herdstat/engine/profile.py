"""Profile-likelihood limits for any smooth function of the parameters.

A limit is the furthest that the function g gets while the log-likelihood drops by no more than c. For a weight w,
maximising w·g − ψ(drop) lands on the profile curve, so only w has to be searched for. ψ is a cubic wall, which keeps
the maximum finite where the profile flattens. A function that reaches the end of its range first simply stops there.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from herdstat.arrays import Floats
from herdstat.engine.likelihood import Likelihood
from herdstat.engine.maximise import Solution, may_vanish, reach_of, usable_inverse
from herdstat.engine.optimiser import Point, climb

# From all parameters to the function's value and gradient.
Target = Callable[[Floats], tuple[float, Floats]]

_CLOSE = 0.01  # in log-likelihood; the rest of the way is extrapolated
_GAIN = 1e-5


class Profile:
    def __init__(self, solution: Solution, level: float) -> None:
        self._likelihood = Likelihood(solution.problem, solution.reml, solution.points, free_fixed=True)
        self._drop = NormalDist().inv_cdf((1 + level) / 2) ** 2 / 2
        self._reach, self._vanishing = reach_of(solution.problem), may_vanish(solution.problem)
        self._inverse = usable_inverse(solution)
        top = Point(solution.parameters, *self._likelihood(solution.parameters))
        self.top = climb(self._likelihood, top, self._inverse, self._reach, 1e-7)[0]
        self._effects_at_top = self._likelihood.space.model.effects.copy()
        self._nudges = np.minimum(0.3, 0.4 * np.sqrt(self._inverse.diagonal())) * self._vanishing

    def limits(self, target: Target) -> tuple[float, float]:
        """Infinite where the function grows without the likelihood falling; NaN where the search failed."""
        return self.limit(target, -1.0), self.limit(target, 1.0)

    def limit(self, target: Target, sign: float) -> float:
        self._likelihood.space.model.effects[:] = self._effects_at_top
        x, drop = self._off_boundaries(self.top.x), self._drop
        slope = target(x)[1]
        step = self._inverse @ slope
        spread = math.sqrt(slope @ step)
        if not spread > 1e-12:
            return target(self.top.x)[0]
        weight = math.sqrt(2 * drop) / spread
        step *= sign * weight
        x = x + step * min(1.0, 1.5 / np.abs(step * self._reach).max())
        inverse = self._inverse - 0.8 * np.outer(step, step) / (2 * drop)
        reached = furthest = -math.inf
        short, far = None, None  # (log weight, log of drop over its target) on either side
        for _ in range(30):
            x, inverse, fallen = self._lean(target, sign * weight, x, inverse)
            value = sign * target(x)[0]
            if not math.isfinite(fallen + value):
                return math.nan
            if abs(fallen - drop) < _CLOSE:
                return sign * (value + (drop - fallen) * _wall_slope(fallen / drop) / weight)
            here = math.log(weight), math.log(max(fallen, 1e-3) / drop)
            if fallen < drop and far is None:
                if abs(value - reached) < 1e-5 * spread and here[0] > math.log(30 / spread):
                    return sign * value
                if np.abs(x - self.top.x).max() > 30.0:
                    return sign * math.inf
            previous = short if fallen < drop else far
            if fallen < drop:
                short, reached = here, value
            else:
                far, furthest = here, value
            if short and far and abs(short[0] - far[0]) < 1e-3:
                return sign * furthest  # the search jumps between two branches: take the further, to be safe
            weight = math.exp(_next_log_weight(here, previous, short, far))
            x = self._off_boundaries(x)
        return math.nan

    def _off_boundaries(self, x: Floats) -> Floats:
        """Zero is stationary for these parameters, so a search that starts there could never leave."""
        return np.where(np.abs(x) < self._nudges, np.copysign(self._nudges, x), x)

    def _lean(self, target: Target, weight: float, x: Floats, inverse: Floats) -> tuple[Floats, Floats, float]:
        falls: dict[bytes, float] = {}

        def objective(x: Floats, tolerance: float) -> tuple[float, Floats]:
            loglik, gradient = self._likelihood(x, tolerance)
            if not math.isfinite(loglik):
                return loglik, gradient
            value, slope = target(x)
            fallen = falls[x.tobytes()] = self.top.value - loglik
            share = max(fallen, 0.0) / self._drop
            wall = 0.1 * fallen + 0.3 * self._drop * share**3
            return weight * value - wall, weight * slope + _wall_slope(share) * gradient

        point = Point(x, *objective(x, 1e-4))
        for _ in range(6):  # a first step that lands far up the wall is drawn back
            if falls.get(point.x.tobytes(), math.inf) < 2 * self._drop:
                break
            x = self.top.x + 0.6 * (point.x - self.top.x)
            point = Point(x, *objective(x, 1e-4))
        point, inverse, _ = climb(objective, point, inverse, self._reach, _GAIN, most_steps=60)
        return point.x, inverse, falls.get(point.x.tobytes(), math.nan)


def _wall_slope(share: float) -> float:
    return 0.1 + 0.9 * max(share, 0.0) ** 2


Trial = tuple[float, float]


def _next_log_weight(here: Trial, previous: Trial | None, short: Trial | None, far: Trial | None) -> float:
    if short and far:
        share = short[1] / (short[1] - far[1])
        edge = 0.2 if previous and abs(here[1]) > 0.5 * abs(previous[1]) else 0.01
        return short[0] + min(1 - edge, max(edge, share)) * (far[0] - short[0])
    # For a quadratic likelihood the drop grows as the weight to the power 0.43.
    rate = (here[1] - previous[1]) / (here[0] - previous[0]) if previous else 0.43
    return here[0] + min(3.0, max(-3.0, -here[1] / min(1.0, max(rate, 0.02))))
