"""Maximise a sample's likelihood."""

from dataclasses import dataclass

from herdstat.engine.search import Search, has_no_extra_zeros
from herdstat.engine.solution import Solution
from herdstat.errors import FitError
from herdstat.formula.matrix import INTERCEPT
from herdstat.model.components import Component, components_of
from herdstat.model.estimates import Estimates, estimates_of
from herdstat.model.identifiability import points_for, require_distinct_effects
from herdstat.model.sample import Sample
from herdstat.runtime.threads import sharing_cores

_NO_RESIDUAL = -13.0  # the log of the residual SD over the outcome's


@dataclass(frozen=True)
class Summary:
    """How the fit came out, in plain JSON."""

    n: int
    loglik: float
    n_parameters: int
    converged: bool
    points: int
    """Per random effect; 1 is Laplace."""
    points_suffice: bool
    no_extra_zeros: bool
    clipped: bool
    """See `Problem.clipped`."""


@dataclass(frozen=True)
class Estimation:
    sample: Sample
    components: list[Component]
    solutions: list[Solution]
    estimates: Estimates
    summary: Summary


def estimate(sample: Sample, search: Search | None = None) -> Estimation:
    """`search` may hold models of the same formula on the same rows, which then are not fitted again."""
    require_distinct_effects(sample)
    reml, points = sample.specification.reml, points_for(sample)
    with sharing_cores(sample.n_rows, (grouping.n_levels for grouping in sample.groupings.values())):
        components = components_of(sample)
        # REML integrates the coefficients of the mean part alone.
        solutions = [(search or Search(reml and each.parts[0] == 0, points)).solve(each.problem) for each in components]
    if components[0].problem.density.gaussian and solutions[0].parameters[-1] < _NO_RESIDUAL:
        raise FitError(
            f"Within groups, the model gives '{sample.specification.outcome_name}' exactly, so the residual SD is zero "
            "and there is no likelihood to maximise. If repeated rows are copies, keep one of each."
        )
    if reml and not solutions[0].converged:
        _require_finite_coefficients(estimate(sample.by_ml()))
    pairs = list(zip(components, solutions, strict=True))
    summary = Summary(
        n=sample.n_rows,
        loglik=float(sum(solution.loglik + component.loglik_shift(solution.reml) for component, solution in pairs)),
        n_parameters=sum(len(solution.parameters) for solution in solutions),
        converged=all(solution.converged for solution in solutions),
        points=max(solution.points for solution in solutions),
        points_suffice=all(solution.points_suffice for solution in solutions),
        no_extra_zeros=has_no_extra_zeros(solutions[0]),
        clipped=solutions[0].problem.clipped and not has_no_extra_zeros(solutions[0]),
    )
    estimation = Estimation(sample, components, solutions, estimates_of(sample, components, solutions), summary)
    if sample.specification.family_name == "binomial":
        _require_finite_coefficients(estimation)
    return estimation


def _require_finite_coefficients(estimation: Estimation) -> None:
    estimates, specification = estimation.estimates, estimation.sample.specification
    loose = [name for name, is_loose in zip(estimates.names[0], estimates.unidentified, strict=False) if is_loose]
    if not loose or (loose == [INTERCEPT] and specification.family.is_count):
        return
    terms = ", ".join(f"'{name}'" for name in [name for name in loose if name != INTERCEPT][:8] or loose)
    if specification.family.is_count:
        raise FitError(
            f"Separation: {terms} marks out rows in which '{specification.outcome_name}' is always at its lowest, so "
            "the coefficient is infinite and REML cannot integrate over it. Merge the level with another, or fit by ML."
        )
    raise FitError(
        f"Separation: {terms} predicts '{specification.outcome_name}' perfectly in some or all rows, so the odds ratio "
        "is zero or infinite and has no standard error. Merge the level with another, or take the term out."
    )
