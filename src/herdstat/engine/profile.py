"""Profile-likelihood limits for any smooth function of the parameters.

A limit is the furthest that the function g gets while the log-likelihood ℓ falls by no more than c. There ℓ + w·g is
level for some weight w. Each step takes the w at which a quadratic model of ℓ falls by just c (after Venzon and
Moolgavkar 1988), and the model learns by BFGS. A function that reaches the end of its range first simply stops there.

The variance of a factor with few levels can grow enormously at little cost, which gives the profile a second branch
that no search from the maximum would find. Each such variance gets a search of its own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from herdstat.engine.likelihood import TIGHT
from herdstat.engine.maximise import Solution
from herdstat.engine.optimiser import Point, Spectrum, by_bfgs, climb
from herdstat.runtime.arrays import Floats

# From all parameters to the function's value and gradient.
Target = Callable[[Floats], tuple[float, Floats]]

_CLOSE = 0.01  # in log-likelihood; the rest of the way is extrapolated
_GAIN, _GAIN_AT_LIMIT = 1e-5, 2e-4
_FEW_LEVELS, _MOST_STEPS = 15, 150
_PATIENCE = 300  # evaluations, after which a search is lost among flat directions and is given up
_FREELY = 1e4  # the variance given to flat directions, along which a constraint is met at no cost
_FURTHEST_STEP = 4.0


@dataclass(frozen=True)
class Limit:
    value: float
    """Infinite where the function grows without the likelihood falling; NaN where the search failed."""
    parameters: Floats


class _Surface:
    """One solution's log-likelihood in all of its parameters.

    Where REML has integrated β out, β keeps the normal distribution that this leaves it.
    """

    def __init__(self, solution: Solution) -> None:
        self._likelihood = solution.method.likelihood(solution.problem, free_fixed=True)
        self._likelihood.parameters[:] = solution.parameters
        self._implicit = implicit = self._likelihood.implicit
        self._centre = solution.parameters[:implicit]
        self._precision = Spectrum.of(solution.covariance[:implicit, :implicit]).positive_inverse()

    def __call__(self, x: Floats, tolerance: float) -> Point:
        point = self._likelihood(x[self._implicit :], min(tolerance, 0.01))
        if not self._implicit:
            return Point(x, point.value, point.gradient)
        away = x[: self._implicit] - self._centre
        pull = self._precision @ away
        return Point(x, point.value - 0.5 * float(away @ pull), np.concatenate([-pull, point.gradient]))


class Profile:
    """Of independent solutions, such as the two parts of a hurdle, with their parameters end to end."""

    def __init__(self, solutions: Sequence[Solution]) -> None:
        self._patience = _PATIENCE
        self._surfaces = [_Surface(solution) for solution in solutions]
        self._reach = np.concatenate([solution.problem.reach for solution in solutions])
        ends = np.cumsum([0, *(len(solution.parameters) for solution in solutions)]).tolist()
        self._slices = [slice(begin, end) for begin, end in pairwise(ends)]
        self._inverse, self._along_flat = np.zeros((2, ends[-1], ends[-1]))
        for own, solution in zip(self._slices, solutions, strict=True):
            self._inverse[own, own] = solution.usable_inverse
            self._along_flat[own, own] = solution.flat.T @ solution.flat
        self.top = self._likelihood(np.concatenate([solution.parameters for solution in solutions]), TIGHT)
        vanishing = np.concatenate([solution.problem.layout.may_vanish for solution in solutions])
        self._nudges = np.minimum(0.3, 0.4 * np.sqrt(self._inverse.diagonal())) * vanishing
        self._levers = [
            own.start + index
            for own, solution in zip(self._slices, solutions, strict=True)
            for index, name in enumerate(solution.problem.layout.names)
            if name[0] == "root" and name[2] == name[3] and solution.problem.terms[name[1]].n_levels < _FEW_LEVELS
        ]
        self._far = 30.0 + max(max(solution.problem.largest_roots, default=0.0) for solution in solutions)

    def _likelihood(self, x: Floats, tolerance: float) -> Point:
        self._patience -= 1
        if self._patience < 0:
            return Point(x, -math.inf, 0 * x)
        if len(self._surfaces) == 1:
            return self._surfaces[0](x, tolerance)
        found = [surface(x[own], tolerance) for surface, own in zip(self._surfaces, self._slices, strict=True)]
        return Point(x, sum(each.value for each in found), np.concatenate([each.gradient for each in found]))

    def _stride(self, x: Floats) -> float:
        """Where a number separates the outcomes, its slope runs to thousands, and steps must grow with it."""
        return max(1.0, float(np.abs(x * self._reach).max()) / 20)

    def held(self, constraints: Callable[[Floats], tuple[Floats, Floats]], start: Floats | None = None) -> Point:
        """The highest point at which some functions are zero. `constraints` gives them and their Jacobian.

        Each round steps onto the constraints, in the way that costs least, and then climbs along them.
        """
        self._patience = _PATIENCE
        return self._held(constraints, self.top.x if start is None else start)

    def _held(self, constraints: Callable[[Floats], tuple[Floats, Floats]], start: Floats) -> Point:
        x, point = self._off_boundaries(start), None
        metric = self._inverse + _FREELY * self._along_flat
        for _ in range(60):
            values, jacobian = constraints(x)
            step = metric @ jacobian.T @ np.linalg.pinv(jacobian @ metric @ jacobian.T, 1e-12, hermitian=True) @ values
            longest = float(np.abs(step * self._reach).max())
            if point is not None and not abs(point.gradient @ step) + longest > 1e-3:
                return point
            furthest = _FURTHEST_STEP * self._stride(x)
            x = x - step * min(1.0, furthest / max(longest, 1e-300))
            if longest > furthest:
                point = None
                continue
            jacobian = constraints(x)[1]
            across = self._inverse @ jacobian.T
            along = self._inverse - across @ np.linalg.pinv(jacobian @ across, 1e-12, hermitian=True) @ across.T
            point = climb(self._likelihood, self._likelihood(x, 1e-4), along, self._reach, _GAIN, most_steps=80)[0]
            x = point.x
            if not math.isfinite(point.value):
                break
        return Point(x, math.nan, 0 * x)

    def edge(self, weights: Floats, sign: float, drop: float) -> Floats | None:
        """Where the likelihood has fallen by `drop`, as a linear function that has run off returns in direction `sign`.

        Far out the fall grows exponentially, so Newton's method works on its logarithm. None if it never falls.
        """
        direction = self._along_flat @ weights
        direction *= sign / float(weights @ direction)
        unit = 1 / float(np.abs(direction * self._reach).max())
        x, value, short, far = self.top.x, sign * float(weights @ self.top.x), -math.inf, math.inf
        fallen, slope, self._patience = 0.0, 0.0, _PATIENCE
        while self._patience > 0:
            self._patience -= 1
            step = math.log(drop / fallen) * fallen / slope if fallen > 1e-3 and slope > 0 else math.inf
            stride = 3 * unit * self._stride(x)
            value += min(step, stride) if math.isfinite(fallen) else math.inf
            value = value if short < value < far else (max(short, far - 2 * stride) + far) / 2
            point = self._held(lambda x, at=value: (np.array([sign * weights @ x - at]), sign * weights[None]), x)  # type: ignore[misc]
            fallen, slope = self.top.value - point.value, -float(point.gradient @ direction)
            if abs(fallen - drop) < 0.3 * _CLOSE:
                return point.x
            short, far = (value, far) if fallen < drop else (short, value)
            x = point.x if math.isfinite(fallen) else x
        return None

    def limit(self, target: Target, sign: float, drop: float, end: float | None = None) -> Limit:
        """The lower limit for `sign` −1 and the upper for 1, where the likelihood may fall by `drop`.

        A function that gets past `end` is as good as at the end of its range, and its limit is infinite.
        """
        ceiling = math.inf if end is None else sign * end

        def rising(x: Floats) -> tuple[float, Floats]:
            value, slope = target(x)
            return sign * value, sign * slope

        x, at_top = self._off_boundaries(self.top.x), rising(self.top.x)[0]
        slope = rising(x)[1]
        step = self._inverse @ slope
        spread = math.sqrt(slope @ step)
        if not spread > 1e-12:
            return Limit(sign * at_top, self.top.x)
        step *= math.sqrt(2 * drop) / spread
        x = x + step * min(1.0, max(1.5, 0.3 * np.abs(x).max()) / np.abs(step * self._reach).max())
        best = self._search(rising, drop, spread, ceiling, x, self._inverse)
        for lever in self._levers:
            if best.value != math.inf and (start := self._along(lever, rising, drop, best)):
                other = self._search(rising, drop, spread, ceiling, *start, best)
                best = other if other.value > best.value or math.isnan(best.value) else best
        # On a surface as rough as this, a limit on the wrong side of the estimate is no limit at all.
        return Limit(math.nan if best.value - at_top < -1e-3 * spread else sign * best.value, best.parameters)

    def _along(self, lever: int, rising: Target, drop: float, best: Limit) -> tuple[Floats, Floats] | None:
        """A start with this one standard deviation raised as far as it can go, if that promises another branch."""
        self._patience = _PATIENCE
        x, at_top = self.top.x.copy(), rising(self.top.x)[0]
        size, x[lever] = abs(x[lever]), abs(x[lever]) + 0.1
        if not rising(x)[0] > at_top + 1e-9:
            return None
        size = 2.5 * size + 2 * self._nudges[lever]
        for _ in range(5):
            x[lever] = size
            loglik, gradient = self._likelihood(x, 0.01)[1:3]
            short_by = drop - (self.top.value - loglik)
            if abs(short_by) < 0.3 or not math.isfinite(loglik):
                break
            size *= math.exp(min(1.2, max(-1.0, short_by / max(0.5, -gradient[lever] * size))))
        is_known = abs(best.parameters[lever]) > 0.7 * x[lever]
        if is_known or rising(x)[0] - at_top < 0.25 * (best.value - at_top) or not gradient[lever] < 0:
            return None
        inverse = self._inverse.copy()
        inverse[lever] = inverse[:, lever] = 0.0
        inverse[lever, lever] = 0.2 * x[lever] ** 2
        return self._off_boundaries(x), inverse

    def _search(
        self,
        rising: Target,
        drop: float,
        spread: float,
        ceiling: float,
        x: Floats,
        inverse: Floats,
        known: Limit | None = None,
    ) -> Limit:
        """It is given up if it comes near a `known` limit."""
        self._patience = _PATIENCE
        for _ in range(8):  # a start that lies far too low is drawn back
            point = self._likelihood(x, 0.01)
            if self.top.value - point.value < 3 * drop:
                break
            x = self.top.x + 0.6 * (x - self.top.x)
        value, slope = rising(point.x)
        weight, radius = math.inf, 1.0
        unescaped = self._nudges > 0
        for _ in range(_MOST_STEPS):
            x, short_by = point.x, drop - (self.top.value - point.value)
            if not math.isfinite(short_by + value):
                break
            back, out = inverse @ point.gradient, inverse @ slope
            wanted = math.sqrt(max(2 * short_by + float(point.gradient @ back), 0.0) / (slope @ out + 1e-300))
            weight = min(max(wanted, 0.2 * weight if weight < math.inf else 0.01 / spread), 5 * weight, 1e5 / spread)
            step, pull = back + weight * out, point.gradient + weight * slope
            gain = float(step @ pull)
            on_saddle = (
                unescaped & (np.abs(x) < 2 * self._nudges) & (pull * x * self._inverse.diagonal() > 0.02 * x * x)
            )
            if gain < _GAIN_AT_LIMIT and on_saddle.any():
                step, unescaped = step + np.copysign(self._nudges, x) * on_saddle, unescaped & ~on_saddle
            elif gain < _GAIN_AT_LIMIT and (abs(short_by) < _CLOSE or (short_by > 0 and weight * spread > 9e4)):
                return Limit(value + (short_by * (short_by < _CLOSE) + gain / 2) / weight, x)
            if short_by > 0 and (value > ceiling or np.abs(x - self.top.x).max() > self._far):
                return Limit(math.inf, x)
            if known and value < known.value and self._are_near(x + step, known.parameters):
                return known
            longest = float(np.abs(step * self._reach).max())
            length = min(1.0, radius / max(longest, 1e-300))
            for _ in range(8):
                trial = self._likelihood(x + length * step, min(0.01, gain))
                new_value, new_slope = rising(x + length * step)
                beyond = [max(self.top.value - each.value - drop, 0.0) for each in (point, trial)]
                risen = weight * (new_value - value) + trial.value - point.value
                if risen - (beyond[1] ** 2 - beyond[0] ** 2) / drop > -1e-3 - 0.02 * length * gain:
                    break
                length, radius = length / 3, length * longest / 3
            else:  # the integral's own roughness hides any further gain
                return Limit(value + short_by / weight if abs(short_by) < 0.2 * drop else math.nan, x)
            radius = max(radius, 2 * length * longest)
            inverse = _updated(inverse, length * step, pull - trial.gradient - weight * new_slope, length * pull)
            point, value, slope = trial, new_value, new_slope
        return Limit(math.nan, point.x)

    def _are_near(self, first: Floats, second: Floats) -> bool:
        apart = np.where(self._nudges > 0, np.abs(first) - np.abs(second), first - second)
        return bool((apart**2 < 0.1 * self._inverse.diagonal()).all())

    def _off_boundaries(self, x: Floats) -> Floats:
        """Zero is stationary for these parameters, so a search that starts there could never leave."""
        return np.where(np.abs(x) < self._nudges, np.copysign(self._nudges, x), x)


def _updated(inverse: Floats, step: Floats, change: Floats, foreseen: Floats) -> Floats:
    """By BFGS, damped towards the `foreseen` fall in the gradient where the objective bends upwards (Powell 1978)."""
    bend, expected = float(step @ change), float(step @ foreseen)
    if bend < 0.2 * expected:
        share = 0.8 * expected / (expected - bend)
        change, bend = share * change + (1 - share) * foreseen, 0.2 * expected
    return by_bfgs(inverse, step, change, bend) if bend > 1e-14 else inverse
