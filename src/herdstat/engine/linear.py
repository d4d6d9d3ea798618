"""The Gaussian likelihood with a constant variance, which needs only the rows' cross-products."""

import math

import numpy as np

from herdstat.engine.likelihood import HALF_LOG_TWO_PI, Likelihood
from herdstat.engine.problem import Problem
from herdstat.engine.working import working_model
from herdstat.families.table import DISPERSION, MEAN
from herdstat.runtime.arrays import Floats

_CERTAIN = 1e70  # a pivot this large makes its coefficient known, not integrated


class LinearMixed(Likelihood):
    """The coefficients follow from the other parameters, unless `free_fixed`."""

    def __init__(self, problem: Problem, reml: bool, free_fixed: bool = False) -> None:
        super().__init__(problem)
        x, size = problem.fixed[MEAN], self.layout.n_fixed
        self.integrated, self.implicit = size if reml else 0, 0 if free_fixed else size
        self._weights = np.broadcast_to(1.0 if problem.weights is None else problem.weights, (1, len(problem.outcome)))
        self.n_rows = len(problem.outcome) if problem.weights is None else float(problem.weights.sum())
        scores = problem.outcome if problem.weights is None else problem.outcome * problem.weights
        self.model = working_model(problem, self._weights, scores[None])
        self.model.corner[:size, size], self.model.corner[size, size] = x @ scores, scores @ problem.outcome

    def curvatures(self) -> Floats:
        weights = 1.0 if self.problem.weights is None else self.problem.weights
        return np.broadcast_to(weights / self.natural[DISPERSION], self._weights.shape)

    def _integrate(self, tolerance: float, second: bool) -> tuple[float, Floats, Floats | None]:
        """With the outcome's pivot set to 1, the inverse is H⁻¹ + wwᵀ for w = (−û, −β, 1), as the gradient needs."""
        model, upper, size = self.model, self.model.upper, self.layout.n_fixed
        variance, gradient = self.natural[DISPERSION], np.zeros(self.layout.size)
        half_log_determinant = model.factor_at(self.parameters, variance**-0.5, 0)
        if not math.isfinite(half_log_determinant):
            return math.nan, gradient, None
        pivots = upper.diagonal().tolist()
        self.squares = pivots[-1] ** 2
        """The penalised sum of squared residuals, in units of the variance."""
        upper[size, size] = 1.0
        if not self.implicit:
            triangle = np.triu(upper[:size, :size])
            short = upper[:size, size] - triangle @ self.parameters[:size]
            self.squares, gradient[:size] = self.squares + float(short @ short), short @ triangle
            upper[:size, size] -= short
        if not self.integrated:
            upper[:size] *= _CERTAIN
        inverse, gradient[size:-1] = model.invert(0)
        self.parameters[: self.implicit] = -inverse[: self.implicit, size]
        # Scaling all SDs together only scales the residuals, which gives the residual variance's derivative.
        by_roots = float(gradient[self.layout.all_roots] @ self.parameters[self.layout.all_roots])
        gradient[-1] = (self.integrated + self.squares - by_roots) / (2 * variance)
        value = self.integrated * HALF_LOG_TWO_PI - half_log_determinant - self.squares / 2
        return value + sum(map(math.log, pivots[self.integrated :])), gradient, None

    def fixed_covariance(self) -> Floats:
        return self.model.restricted(self.parameters, self.natural[DISPERSION] ** -0.5)[0]
