"""Newton's method for the most likely random effects."""

import math

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.passes import newton_pass
from herdstat.engine.workspace import Workspace
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel

_MOST_STEPS = 200
_LONGEST_STEP = 3.0


class Mode:
    """Maximises Σℓ − ½|u|² over u, and the first `joint` entries of β, from wherever the workspace has them.

    After `find`, `factor` is the Cholesky factor there, `gradient` is what is left of the gradient and `step` is the
    Newton step that was too small to take.
    """

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self._sums = space.new_sums(len(space.pattern.rows))
        self.gradient, self.factor = self._sums.vector, self._sums.block
        self.step = np.zeros(len(space.model.effects))
        self.value = self.half_log_determinant = math.nan
        self.ridge = 0.0
        """The precision of a normal prior on β, which keeps starting values finite."""

    def find(self, joint: int, tolerance: float) -> bool:
        space, effects, step = self.space, self.space.model.effects, self.step
        skip = space.n_fixed - joint
        quadratic = space.problem.density.gaussian
        value = self.sweep(True, joint)
        for taken in range(_MOST_STEPS):
            self.half_log_determinant = cholesky.factor(space.pattern, self.factor, skip)
            concave = math.isfinite(self.half_log_determinant)
            if not concave and not math.isfinite(self.factor_clipped(joint)):
                return False
            size = cholesky.solve(space.pattern, self.factor, self.gradient, step, skip)
            if not math.isfinite(size + value):
                return False
            if quadratic:
                self.value = value + 0.5 * float(step @ self.gradient)
                effects += step
                step[:] = self.gradient[:] = 0.0
                return True
            if size < (tolerance if taken else 1e-12):
                self.value = value
                return concave
            if size > _LONGEST_STEP:
                step *= _LONGEST_STEP / size
            effects += step
            floor = value - 1e-11 * (1.0 + abs(value))
            for _ in range(30):
                value = self.sweep(joint > 0, joint)
                if value >= floor:
                    break
                step *= 0.5
                effects -= step
            else:
                return False
        return False

    def sweep(self, refresh: bool, joint: int, clipped: bool = False) -> float:
        """The penalised log-likelihood, leaving its gradient and its negative Hessian, not yet factored."""
        space = self.space
        total = space.run(newton_pass, self._sums, space.width, refresh, joint, clipped)
        effects = space.model.effects[: space.n_effects + joint]
        return total - _add_prior(effects, space.n_effects, self.ridge, space.pattern.start, self.gradient, self.factor)

    def factor_clipped(self, joint: int) -> float:
        """Factor a positive definite stand-in for the Hessian, as zero-inflated densities are not log-concave."""
        self.sweep(False, joint, clipped=True)
        return cholesky.factor(self.space.pattern, self.factor, self.space.n_fixed - joint)

    def fixed_information(self, joint: int) -> Floats:
        """After a joint factoring, the information on that much of β, with u integrated out."""
        width = self.space.width
        border = slice(width - self.space.n_fixed, width - self.space.n_fixed + joint)
        square = self.factor[len(self.factor) - width * width :].reshape(width, width)
        upper = square[border, border]  # nothing is ever written below its diagonal
        return upper.T @ upper


@lean_kernel
def _add_prior(effects: Floats, n_effects: int, ridge: float, start: Ints, gradient: Floats, hessian: Floats) -> float:
    """Add the normal priors to the gradient and Hessian, and return ½|u|² + ½ ridge |β|²."""
    total = 0.0
    for j in range(len(effects)):
        precision = 1.0 if j < n_effects else ridge
        total += precision * effects[j] * effects[j]
        gradient[j] -= precision * effects[j]
        hessian[start[j]] += precision
    return 0.5 * total
