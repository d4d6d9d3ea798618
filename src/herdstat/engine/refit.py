"""Fit one problem to outcome after outcome, reusing its sparse structure and starting from a known solution."""

import numpy as np

from herdstat.engine.likelihood import Likelihood
from herdstat.engine.maximise import snapped
from herdstat.engine.optimiser import climb
from herdstat.engine.solution import Solution
from herdstat.engine.starting import start
from herdstat.runtime.arrays import Floats

_GAIN = 1e-3  # with one more step, about a hundredth of a standard error
_NEAR_ZERO = 0.2  # standard errors


class Refitter:
    def __init__(self, solution: Solution) -> None:
        problem = solution.problem
        self._likelihood = Likelihood(problem, solution.reml, solution.points)
        implicit = self._likelihood.implicit
        vanishing = problem.may_vanish
        self._guess = np.where(vanishing, np.maximum(np.abs(solution.parameters), 0.3), solution.parameters)
        self._reach, self._vanishing = problem.reach[implicit:], vanishing[implicit:]

    def __call__(self, outcome: Floats) -> tuple[Floats, float] | None:
        """Parameters and log-likelihood, without standard errors; None where this quick way cannot vouch for them."""
        likelihood = self._likelihood
        likelihood.space.replace_outcome(outcome)
        point, inverse = start(likelihood, self._guess)
        point, inverse, converged = climb(likelihood, point, inverse, self._reach, _GAIN, most_steps=60)
        if not (converged and np.isfinite(point.value)) or (inverse.diagonal() * self._reach**2).max(initial=0) > 400:
            return None
        # Near zero the likelihood is a parabola about zero, so a slope that leads outwards shows a saddle.
        step = inverse @ point.gradient
        near_zero = self._vanishing & (point.x**2 < _NEAR_ZERO**2 * inverse.diagonal())
        if (near_zero & (point.gradient * inverse.diagonal() * point.x > 0.2 * point.x**2)).any():
            return None
        x = snapped(point.x + step, 10 * inverse, self._vanishing)
        return likelihood.completed(x), point.value + 0.5 * float(step @ point.gradient)
