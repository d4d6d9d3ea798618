"""Profile-likelihood limits for any smooth function of the parameters.

A limit is the furthest that the function g gets while the log-likelihood drops by no more than c. For a weight w,
maximising w·g − ψ(drop) lands on the profile curve, so only w has to be searched for. ψ is a wall, which keeps
the maximum finite where the profile flattens. A function that reaches the end of its range first simply stops there.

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
from herdstat.engine.optimiser import Point, Spectrum, climb
from herdstat.runtime.arrays import Floats

# From all parameters to the function's value and gradient.
Target = Callable[[Floats], tuple[float, Floats]]

# The log of a weight, and the log of the drop that it gave over the drop that is wanted.
Trial = tuple[float, float]

_CLOSE = 0.01  # in log-likelihood; the rest of the way is extrapolated
_GAIN = 1e-5
_WALL, _STEEP_WALL = 3, 12  # powers; only a steep wall holds a search on a branch that bends away
_FEW_LEVELS = 15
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
        self._surfaces = [_Surface(solution) for solution in solutions]
        self._reach = np.concatenate([solution.problem.reach for solution in solutions])
        ends = np.cumsum([0, *(len(solution.parameters) for solution in solutions)]).tolist()
        self._slices = [slice(begin, end) for begin, end in pairwise(ends)]
        self._inverse, self._along_flat = np.zeros((2, ends[-1], ends[-1]))
        for own, solution in zip(self._slices, solutions, strict=True):
            self._inverse[own, own], self._along_flat[own, own] = (
                solution.usable_inverse,
                solution.flat.T @ solution.flat,
            )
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
        x, point = self._off_boundaries(self.top.x if start is None else start), None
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
        fallen, slope = 0.0, 0.0
        for _ in range(80):
            step = math.log(drop / fallen) * fallen / slope if fallen > 1e-3 and slope > 0 else math.inf
            stride = 3 * unit * self._stride(x)
            value += min(step, stride) if math.isfinite(fallen) else math.inf
            value = value if short < value < far else (max(short, far - 2 * stride) + far) / 2
            point = self.held(lambda x, at=value: (np.array([sign * weights @ x - at]), sign * weights[None]), x)  # type: ignore[misc]
            fallen, slope = self.top.value - point.value, -float(point.gradient @ direction)
            if abs(fallen - drop) < 0.3 * _CLOSE:
                return point.x
            short, far = (value, far) if fallen < drop else (short, value)
            x = point.x if math.isfinite(fallen) else x
        return None

    def limit(self, target: Target, sign: float, drop: float) -> Limit:
        """The lower limit for `sign` −1 and the upper for 1, where the likelihood may fall by `drop`."""
        x, self._drop = self._off_boundaries(self.top.x), drop
        slope = target(x)[1]
        step = self._inverse @ slope
        spread = math.sqrt(slope @ step)
        if not spread > 1e-12:
            return Limit(target(self.top.x)[0], self.top.x)
        weight = math.sqrt(2 * drop) / spread
        step *= sign * weight
        x = x + step * min(1.0, max(1.5, 0.3 * np.abs(x).max()) / np.abs(step * self._reach).max())
        inverse = self._inverse - 0.8 * np.outer(step, step) / (2 * drop)
        best = self._search(target, sign, x, weight, inverse, spread, _WALL)
        for lever in self._levers:
            if start := self._along(lever, target, sign, best):
                other = self._search(target, sign, *start, spread, _STEEP_WALL)
                best = other if sign * other.value > sign * best.value or math.isnan(best.value) else best
        # On a surface as rough as this, a limit on the wrong side of the estimate is no limit at all.
        return Limit(math.nan, x) if sign * (best.value - target(self.top.x)[0]) < -1e-3 * spread else best

    def _along(self, lever: int, target: Target, sign: float, best: Limit) -> tuple[Floats, float, Floats] | None:
        """A start with this one standard deviation raised as far as it can go, if that promises another branch."""
        x, at_top = self.top.x.copy(), sign * target(self.top.x)[0]
        size, x[lever] = abs(x[lever]), abs(x[lever]) + 0.1
        if not sign * target(x)[0] > at_top + 1e-9:
            return None
        size = 2.5 * size + 2 * self._nudges[lever]
        for _ in range(5):
            x[lever] = size
            loglik, gradient = self._likelihood(x, 1e-3)[1:3]
            short_by = self._drop - (self.top.value - loglik)
            if abs(short_by) < 0.2 or not math.isfinite(loglik):
                break
            size *= math.exp(min(1.2, max(-1.0, short_by / max(0.5, -gradient[lever] * size))))
        value, slope = target(x)
        is_known = abs(best.parameters[lever]) > 0.7 * x[lever]
        if is_known or sign * value - at_top < 0.25 * (sign * best.value - at_top) or not gradient[lever] < 0:
            return None
        inverse = self._inverse.copy()
        inverse[lever] = inverse[:, lever] = 0.0
        inverse[lever, lever] = 0.05 * x[lever] ** 2
        return self._off_boundaries(x), -gradient[lever] / max(sign * slope[lever], 1e-6), inverse

    def _search(
        self, target: Target, sign: float, x: Floats, weight: float, inverse: Floats, spread: float, power: int
    ) -> Limit:
        drop = self._drop
        reached = furthest = -math.inf
        short: Trial | None = None
        far: Trial | None = None
        for _ in range(30):
            x, inverse, fallen = self._lean(target, sign * weight, x, inverse, power)
            value = sign * target(x)[0]
            if not math.isfinite(fallen + value):
                return Limit(math.nan, x)
            if abs(fallen - drop) < _CLOSE:
                return Limit(sign * (value + (drop - fallen) * _wall_slope(fallen / drop, power) / weight), x)
            here = math.log(weight), math.log(max(fallen, 1e-3) / drop)
            if fallen < drop and far is None:
                if np.abs(x - self.top.x).max() > self._far:
                    return Limit(sign * math.inf, x)
                if abs(value - reached) < 1e-5 * spread and here[0] > math.log(30 / spread):
                    return Limit(sign * value, x)
            previous = short if fallen < drop else far
            if fallen < drop:
                short, reached = here, value
            else:
                far, furthest = here, value
            if short and far and abs(short[0] - far[0]) < 1e-3:
                return Limit(sign * furthest, x)  # the search jumps between two branches: the further is safe
            weight = math.exp(_next_log_weight(here, previous, short, far, power))
            x = self._off_boundaries(x)
        return Limit(math.nan, x)

    def _off_boundaries(self, x: Floats) -> Floats:
        """Zero is stationary for these parameters, so a search that starts there could never leave."""
        return np.where(np.abs(x) < self._nudges, np.copysign(self._nudges, x), x)

    def _lean(
        self, target: Target, weight: float, x: Floats, inverse: Floats, power: int
    ) -> tuple[Floats, Floats, float]:
        falls: dict[bytes, float] = {}

        def objective(x: Floats, tolerance: float) -> Point:
            loglik, gradient = self._likelihood(x, tolerance)[1:3]
            if not math.isfinite(loglik):
                return Point(x, loglik, gradient)
            value, slope = target(x)
            fallen = falls[x.tobytes()] = self.top.value - loglik
            share = min(max(fallen, 0.0) / self._drop, 1e6)
            wall = 0.1 * fallen + 0.9 * self._drop * share**power / power
            return Point(x, weight * value - wall, weight * slope + _wall_slope(share, power) * gradient)

        point = objective(x, 1e-4)
        for _ in range(6):  # a first step that lands far up the wall is drawn back
            if falls.get(point.x.tobytes(), math.inf) < 2 * self._drop:
                break
            x = self.top.x + 0.6 * (point.x - self.top.x)
            point = objective(x, 1e-4)
        point, inverse, _ = climb(objective, point, inverse, self._reach, _GAIN, most_steps=60)
        return point.x, inverse, falls.get(point.x.tobytes(), math.nan)


def _wall_slope(share: float, power: int) -> float:
    return 0.1 + 0.9 * max(share, 0.0) ** (power - 1)


def _next_log_weight(here: Trial, previous: Trial | None, short: Trial | None, far: Trial | None, power: int) -> float:
    if short and far:
        share = short[1] / (short[1] - far[1])
        edge = 0.2 if previous and abs(here[1]) > 0.5 * abs(previous[1]) else 0.01
        return short[0] + min(1 - edge, max(edge, share)) * (far[0] - short[0])
    # Without a previous trial, the rate is that of a quadratic likelihood.
    rate = (here[1] - previous[1]) / (here[0] - previous[0]) if previous else 1 / (0.9 * power - 0.4)
    return here[0] + min(3.0, max(-3.0, -here[1] / min(1.0, max(rate, 0.02))))
