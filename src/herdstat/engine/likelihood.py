"""The marginal log-likelihood and its exact gradient, as a function of the optimiser's parameters."""

import math

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.mode import Mode
from herdstat.engine.passes import leverage_pass, mode_shift_pass
from herdstat.engine.problem import Problem
from herdstat.engine.quadrature import Quadrature
from herdstat.engine.workspace import Workspace
from herdstat.runtime.arrays import Floats

TIGHT = 1e-7
BOUNDLESS_SD = 25.0  # on the log or logit scale the groups are then all or nothing, and the search is given up
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Likelihood:
    """Parameters are as `Problem.parameter_names` lists them.

    REML integrates out the mean part's β. By Laplace it is found along with u, so it follows from the other parameters
    and is `implicit`, as it always is in a Gaussian model. With quadrature, or on request, β stays free, and REML adds
    its Laplace term to the ML log-likelihood: −½ log det of the information on β at the joint mode.
    """

    def __init__(self, problem: Problem, reml: bool = False, points: int = 1, free_fixed: bool = False) -> None:
        self.space = space = Workspace(problem)
        self.mode = Mode(space)
        self.integrated = len(problem.fixed[0]) if reml else 0
        self._free_fixed = free_fixed
        self._gaussian, self._dispersed = problem.density.gaussian, problem.density.dispersed
        self.inverse = np.zeros(len(space.pattern.rows))
        """After a Laplace evaluation, H⁻¹ on the pattern."""
        self._sums, self._more = space.new_sums(space.model.root.size), space.new_sums(space.model.root.size)
        self._adjoint, self._last_good, self._joint_mode = np.zeros((3, len(space.model.effects)))
        self._root = space.model.root.reshape(-1)
        self._roots = slice(space.n_fixed, space.n_fixed + len(space.root_cells))
        self._dispersion_slope = 0.0
        self._placed: list[float] = []
        self.n_parameters = self._roots.stop + self._dispersed
        self.use_points(points)

    def use_points(self, points: int) -> None:
        self.points = points
        self._quadrature = Quadrature(self.space, points) if points > 1 else None
        follows = self.space.n_fixed if self._gaussian else self.integrated
        self.implicit = follows if points == 1 and not self._free_fixed else 0
        """How many leading parameters are not the optimiser's to move."""

    def __call__(self, free: Floats, tolerance: float = TIGHT) -> tuple[float, Floats]:
        """Value and gradient at the parameters after the implicit ones; −∞ where they cannot be had."""
        space = self.space
        if self.largest_root(free) > 1.6 * BOUNDLESS_SD:
            return -math.inf, np.zeros(len(free))
        self.place(free)
        gradient = np.zeros(self.n_parameters)
        value = self._restriction(tolerance, gradient) if self.integrated and not self.implicit else 0.0
        value += self._marginal(tolerance, gradient)
        remainder, slope = space.remainder(space.dispersion)
        if self._dispersed:
            gradient[-1] = (gradient[-1] + slope) * self._dispersion_slope
        if not math.isfinite(value + gradient @ gradient):
            space.model.effects[:] = self._joint_mode[:] = self._last_good
            return -math.inf, np.zeros(len(free))
        self._last_good[:] = space.model.effects
        return value + remainder + self.integrated * _HALF_LOG_TWO_PI, gradient[self.implicit :]

    def is_exact_at(self, free: Floats) -> bool:
        """Whether the last evaluation was there, and its mode exact, as a Gaussian one is after a single step."""
        return self._gaussian and self._placed == free.tolist()

    def largest_root(self, free: Floats) -> float:
        """On the log or logit scale; 0 for a Gaussian model, whose effects are in the outcome's units."""
        roots = free[self._roots.start - self.implicit : self._roots.stop - self.implicit]
        return 0.0 if self._gaussian else max(map(abs, roots.tolist()), default=0.0)

    def place(self, free: Floats) -> None:
        space, implicit, self._placed = self.space, self.implicit, free.tolist()
        space.beta[implicit:] = free[: space.n_fixed - implicit]
        self._root[space.root_cells] = free[self._roots.start - implicit : self._roots.stop - implicit]
        if self._dispersed:
            space.dispersion, self._dispersion_slope = space.problem.density.dispersion(free.item(-1))

    def forget(self) -> None:
        """Drop the modes that earlier evaluations left as starting values."""
        self.space.model.effects[:] = self._last_good[:] = self._joint_mode[:] = 0.0

    def completed(self, free: Floats) -> Floats:
        """All parameters, just after an evaluation at `free`."""
        return np.concatenate([self.space.beta[: self.implicit], free])

    def _marginal(self, tolerance: float, gradient: Floats) -> float:
        space, mode, sums, joint = self.space, self.mode, self._sums, self.implicit
        if not joint and not space.n_effects:
            return self._without_effects(gradient)
        if not mode.find(joint, tolerance if self._quadrature is None else min(tolerance, 1e-4)):
            return math.nan
        if self._quadrature:
            value = self._quadrature.integrate(mode.factor, self.inverse, sums)
            space.run(leverage_pass, self._more, space.width, self.inverse, 0, 0.0, False, False)
            np.add(sums.whole, self._more.whole, out=sums.whole)
        else:
            value = -mode.half_log_determinant
            if joint > self.integrated:  # Gaussian ML: β is maximised, not integrated
                value += self._border_log_root(joint)
                joint = 0
            if clipped := space.problem.clipped:
                exact = mode.factor.copy()
                value = -mode.factor_clipped(joint)
            cholesky.invert(space.pattern, mode.factor, self.inverse, space.n_fixed - joint)
            space.run(leverage_pass, sums, space.width, self.inverse, joint, 1.0, self._gaussian, clipped)
            if clipped:  # the mode still moves by the true curvature
                mode.factor[:] = exact
            sums.vector[: space.n_effects] -= space.u
            # With what the last, untaken Newton step would have added.
            value += mode.value + float(mode.step @ (sums.vector - 0.5 * mode.gradient))
        self._follow_mode(joint, gradient)
        return value

    def _without_effects(self, gradient: Floats) -> float:
        space = self.space
        value = self.mode.sweep(True, 0)
        gradient[: space.n_fixed] += self.mode.gradient
        if self._dispersed:
            gradient[-1] += space.run(leverage_pass, self._sums, space.width, self.inverse, 0, 1.0, False, False)
        return value

    def _border_log_root(self, joint: int) -> float:
        first = self.space.n_effects
        return float(np.log(self.mode.factor[self.space.pattern.start[first : first + joint]]).sum())

    def _restriction(self, tolerance: float, gradient: Floats) -> float:
        """−½ log det of the information on β: the difference of the log determinants with and without the border."""
        space, mode, joint = self.space, self.mode, self.integrated
        moving = space.model.effects[: space.n_effects + joint]
        as_found = moving.copy()
        moving[:] = self._joint_mode[: len(moving)] if self._joint_mode.any() else moving
        if not mode.find(joint, tolerance):
            return math.nan
        self._joint_mode[:] = space.model.effects
        value = -self._border_log_root(joint)
        with_border, without_border = np.zeros((2, len(self.inverse)))
        cholesky.invert(space.pattern, mode.factor, with_border, space.n_fixed - joint)
        cholesky.invert(space.pattern, mode.factor, without_border, space.n_fixed)
        space.run(
            leverage_pass, self._sums, space.width, with_border - without_border, joint, 0.0, self._gaussian, False
        )
        value += float(mode.step @ self._sums.vector)
        self._follow_mode(joint, gradient)
        moving[:] = as_found
        return value

    def _follow_mode(self, joint: int, gradient: Floats) -> None:
        """Add the direct derivatives in `_sums`, and those that act through the mode, to `gradient`."""
        space, sums = self.space, self._sums
        # A Gaussian Hessian does not depend on the mode, which therefore passes nothing on.
        if not self._gaussian:
            cholesky.solve(space.pattern, self.mode.factor, sums.vector, self._adjoint, space.n_fixed - joint)
            space.run(mode_shift_pass, self._more, self._adjoint, self.mode.step, joint)
            np.add(sums.whole, self._more.whole, out=sums.whole)
        gradient[joint : space.n_fixed] += sums.vector[space.n_effects + joint :]
        gradient[self._roots] += sums.block[space.root_cells]
        if self._dispersed:
            gradient[-1] += sums.whole[0]
