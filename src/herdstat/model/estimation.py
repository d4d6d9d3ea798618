"""Maximise a sample's likelihood."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from herdstat.engine.maximise import Method, Solution
from herdstat.engine.profile import Profile
from herdstat.engine.quadrature import MOST_POINTS_OF_TWO
from herdstat.engine.search import Search, has_no_extra_zeros
from herdstat.engine.small_sample import Adjustment, adjust, mean_squares
from herdstat.errors import FitError, HerdstatError
from herdstat.families.normal import logit_attenuation
from herdstat.families.table import MEAN, ZERO
from herdstat.formula.matrix import INTERCEPT
from herdstat.formula.scaling import indicators, orthonormal
from herdstat.model.components import Component, Translation, translate
from herdstat.model.estimates import Estimates, FewGroups
from herdstat.model.sample import Sample, require_estimable
from herdstat.runtime.arrays import Floats
from herdstat.runtime.threads import sharing_cores

_NO_RESIDUAL = 3e-10  # a variance, relative to the outcome's or to its squared mean
_FEW_ZEROS = 3.0
# In log odds of an extra zero, for one SD of a predictor: the prior's SD, a step, and an error that says little.
_ZERO_PRIOR_SD, _STEP, _VAGUE = 1.5, 5.0, 0.5
_ROUGHEST_FIRST = ("laplace", "propagation", "quadrature", "exact")


@dataclass(frozen=True)
class Summary:
    """How the fit came out, in plain JSON types."""

    n: int
    loglik: float
    n_parameters: int
    converged: bool
    integration: str
    """exact, quadrature, propagation or laplace."""
    points: int
    """The most for any random effect; 1 without quadrature."""
    points_suffice: bool
    no_extra_zeros: bool
    clipped: bool
    """See `Problem.clipped`."""
    boundless: tuple[int, ...] = ()
    """The variances, counted through all terms, that ran off towards infinity."""
    idle_zero_part: bool = False
    """Whether the zero part has so few zeros to explain that the data fix none of its coefficients."""
    restrained: bool = False
    """Whether a weak prior holds the zero part's slopes."""


@dataclass(frozen=True)
class Estimation:
    sample: Sample
    translation: Translation
    solutions: list[Solution]
    adjustments: list[Adjustment | None]
    estimates: Estimates
    summary: Summary

    @cached_property
    def profile(self) -> Profile:
        return Profile(self.solutions)

    @property
    def has_vague_zero_part(self) -> bool:
        """Whether few extra zeros leave that part's slopes so unsure that Wald's test is blind and χ² too ready."""
        estimates, summary = self.estimates, self.summary
        if not self.sample.family.without_zero_part() or summary.idle_zero_part or not summary.converged:
            return False
        own, (solution,) = estimates.blocks.of(ZERO), self.solutions
        variances = solution.covariance.diagonal()[solution.problem.layout.fixed[ZERO]][1:]
        is_unsure = self.sample.specification.interval != "wald" and variances.max(initial=0.0) > _VAGUE**2
        return bool(summary.restrained or is_unsure or estimates.unbounded[own].any())

    @cached_property
    def restrained(self) -> "Estimation":
        """With a weak prior on the zero part's slopes."""
        if self.summary.restrained or not self.sample.family.without_zero_part():
            return self
        return _finished(self.sample, self.translation, [_restrained(self.solutions[0])])

    def vector_at(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The user's vector and its Jacobian, at the parameters of all solutions end to end."""
        first = len(self.solutions[0].parameters)
        return self.translation.vector([parameters[:first], parameters[first:]][: len(self.solutions)])

    @cached_property
    def by_ml(self) -> "Estimation":
        return estimate(self.sample.with_options(reml=False)) if self.sample.specification.reml else self

    @cached_property
    def for_few_groups(self) -> "Estimation":
        """With the adjustment, which a fit with Wald's intervals lacks."""
        is_wald = self.sample.specification.interval == "wald"
        return _finished(self.sample.with_options(interval="t"), self.translation, self.solutions) if is_wald else self

    def repeated(self, purpose: str) -> "Estimation":
        """With a row for each animal, which is what can be simulated."""
        return self if self.sample.outcome.weights is None else estimate(self.sample.repeated(purpose))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name not in ("profile", "restrained")}


def estimate(sample: Sample, search: Search | None = None, corrected: bool | None = None) -> Estimation:
    """`search` may hold models of the same formula on the same rows, which then are not fitted again."""
    require_estimable(sample)
    specification, levels = sample.specification, (grouping.n_levels for grouping in sample.groupings.values())
    with sharing_cores(sample.n_rows, levels):
        translation = translate(sample)
        _require_points_apply(translation, specification.quadrature)
        solutions = [
            # REML integrates the coefficients of the mean part alone, which is in the first component.
            (search or Search(Method(specification.reml and not place, specification.quadrature, corrected))).solve(
                each.problem
            )
            for place, each in enumerate(translation.components)
        ]
        first = solutions[0]
        if _has_no_maximum(first, sample.n):
            raise FitError(
                f"Within groups, the model gives '{specification.outcome_name}' exactly, so no noise is left "
                "and there is no likelihood to maximise. If repeated rows are copies, keep one of each."
            )
        if specification.reml and not first.problem.family.linear and (len(first.flat) or not first.converged):
            _require_finite_coefficients(estimate(sample.with_options(reml=False, interval="wald")))
        if sample.family.without_zero_part() and _has_step(sample, translation, first):
            solutions = [_restrained(first)]
        return _finished(sample, translation, solutions)


def _has_step(sample: Sample, translation: Translation, solution: Solution) -> bool:
    """Whether the chance of an extra zero leaps from 0 to 1 along some number.

    A few zeros at one end allow that by chance. It gains far more than its parameters cost, and has no usable errors.
    """
    columns = sample.design.fixed[ZERO].values
    is_indicator = indicators(columns)
    if is_indicator.all():
        return False
    own, (vector, jacobian) = translation.blocks.of(ZERO), translation.vector([solution.parameters])
    logits, levels = vector[own] @ columns, orthonormal(columns[is_indicator]).columns
    logits -= levels @ logits / len(logits) @ levels
    if not (steepness := float(np.std(logits))) > _STEP:
        return False
    # A skewed number can be this steep and yet have a slope that the data fix.
    slope = columns @ (logits - logits.mean()) / (len(logits) * steepness) @ jacobian[own]
    is_flat = np.abs(solution.flat @ slope).max(initial=0.0) > 0.1
    return bool(is_flat or not solution.converged or steepness**2 < 4 * slope @ solution.covariance @ slope)


def _restrained(solution: Solution) -> Solution:
    return Search(solution.method).solve(replace(solution.problem, restraint=_ZERO_PRIOR_SD**-2))


def _has_no_maximum(solution: Solution, n: int) -> bool:
    """Whether a continuous outcome's noise vanished. A series with a level for every row can take its place."""
    problem = solution.problem
    if problem.family.discrete or any(term.precision and term.n_levels == n for term in problem.terms):
        return False
    return any(
        parameter.natural(solution.parameters.item(place))[0] < max(2 * parameter.floor, _NO_RESIDUAL)
        for place, parameter in problem.layout.shapes.items()
    )


def _require_points_apply(translation: Translation, points: int | None) -> None:
    for problem in (component.problem for component in translation.components if (points or 1) > 1):
        if problem.terms and not problem.family.linear and not problem.quadrature_terms:
            raise HerdstatError(
                f"quadrature={points} needs one grouping factor with at most two effects per group, or two nested "
                "intercepts. Leave it out, and this model is integrated by the Laplace approximation, corrected if "
                "need be."
            )
        if sum(len(term.columns) for term in problem.terms) > 1 and (points or 1) > MOST_POINTS_OF_TWO:
            raise HerdstatError(f"With two effects per group, quadrature can be at most {MOST_POINTS_OF_TWO}.")


def _require_finite_coefficients(by_ml: Estimation) -> None:
    blocks = by_ml.estimates.blocks
    infinite = by_ml.estimates.unbounded[blocks.of(MEAN)]
    loose = [
        name
        for name, is_loose in zip(blocks.coefficients["mean"], infinite, strict=True)
        if is_loose and name != INTERCEPT
    ]
    if loose and by_ml.summary.converged:
        raise FitError(
            f"Separation: {', '.join(map(repr, loose[:8]))} marks out rows in which "
            f"'{by_ml.sample.specification.outcome_name}' is always at the end of its range, so the coefficient is "
            "infinite and REML cannot integrate over it. Fit by ML, which gives it a one-sided limit."
        )


def _finished(sample: Sample, translation: Translation, solutions: list[Solution]) -> Estimation:
    blocks, pairs = translation.blocks, list(zip(translation.components, solutions, strict=True))
    vector, covariance, flat = np.zeros(blocks.size), np.zeros((blocks.size,) * 2), list[Floats]()
    moved, boundless = np.zeros(blocks.size, bool), set[int]()
    for component, solution in pairs:
        share, jacobian = component.vector(solution.parameters)
        vector, covariance = vector + share, covariance + jacobian @ solution.covariance @ jacobian.T
        flat.append(component.unsupported)
        if len(solution.flat):  # a root can turn without changing its covariance matrix, which loses no information
            directions = solution.flat @ jacobian.T
            flat.append(directions[np.abs(directions * translation.spreads).max(axis=1) > 1e-4 * component.scale])
        moved |= component.mapping.any(axis=1)
        for name in (solution.problem.layout.names[place] for place in solution.boundless):
            boundless.add(sum(len(term.names) for term in blocks.terms[: component.terms[name[1]]]) + name[2])
    predictors = [predictor for term in blocks.terms for predictor in term.predictors]
    converged = all(solution.converged for solution in solutions)
    summary = Summary(
        n=sample.n,
        loglik=float(
            sum(
                component.loglik(solution.loglik + solution.penalty, solution.method.reml)
                for component, solution in pairs
            )
        ),
        n_parameters=sum(len(solution.parameters) for solution in solutions),
        converged=converged and not any(predictors[place] == MEAN for place in boundless),
        integration=min((solution.integration for solution in solutions), key=_ROUGHEST_FIRST.index),
        points=max(solution.points for solution in solutions),
        points_suffice=all(solution.points_suffice for solution in solutions),
        no_extra_zeros=has_no_extra_zeros(solutions[0]),
        clipped=solutions[0].problem.clipped and not has_no_extra_zeros(solutions[0]),
        boundless=tuple(sorted(boundless)),
        restrained=bool(solutions[0].problem.restraint),
    )
    wanted = sample.specification.interval != "wald" and summary.converged
    adjustments = [adjust(solution) if wanted else None for solution in solutions]
    estimates = Estimates(
        blocks,
        vector,
        covariance if converged else covariance * math.nan,
        translation.aliases,
        np.concatenate(flat),
        ~moved[: blocks.n_coefficients],
        ~moved,
        translation.spreads,
        _few_groups(sample, translation, vector, adjustments) if any(adjustments) else None,
    )
    if len(estimates.flat):
        loose = estimates.moves_along(estimates.flat, np.eye(blocks.size), np.sqrt(np.abs(covariance.diagonal())))
        estimates = replace(estimates, unidentified=loose | ~moved)
    if sample.family.zero_name and not (sample.family.zeros_alone and (sample.outcome.values == 0).any()):
        is_idle = estimates.unidentified[blocks.of(ZERO)].all() and _extra_zeros(sample, estimates) < _FEW_ZEROS
        summary = replace(summary, idle_zero_part=bool(is_idle))
    kept = [replace(solution, likelihood=None) for solution in solutions]
    return Estimation(sample, translation, kept, adjustments, estimates, summary)


def _extra_zeros(sample: Sample, estimates: Estimates) -> float:
    """About how many rows the zero part accounts for, by the probit approximation to its average over groups."""
    blocks, weights = estimates.blocks, 1.0 if sample.outcome.weights is None else sample.outcome.weights
    predictors = [predictor for term in blocks.terms for predictor in term.predictors]
    variance = float(estimates.vector[blocks.variances] @ np.equal(predictors, ZERO))
    logits = estimates.vector[blocks.of(ZERO)] @ sample.design.fixed[ZERO].values + sample.design.offsets.get(ZERO, 0.0)
    return float((weights * expit(logits / logit_attenuation(variance))).sum())


def _few_groups(
    sample: Sample, translation: Translation, vector: Floats, adjustments: list[Adjustment | None]
) -> FewGroups:
    blocks = translation.blocks
    size, squares = blocks.n_coefficients, np.full((len(blocks.variances), 3), np.nan)
    added, components = np.zeros((size, size)), []
    for component, adjustment in zip(translation.components, adjustments, strict=True):
        if adjustment:
            mapping = component.mapping[:size, : len(adjustment.added)]
            added += mapping @ adjustment.added @ mapping.T
            components.append(mapping @ adjustment.components @ mapping.T)
            _add_mean_squares(translation, component, adjustment, vector, squares)
    residual = sample.n - sum(component.problem.layout.n_location for component in translation.components)
    return FewGroups(
        added, np.concatenate(components), squares, max(residual, 1) if sample.family.dispersion else math.inf
    )


def _add_mean_squares(
    translation: Translation, component: Component, adjustment: Adjustment, vector: Floats, out: Floats
) -> None:
    mapping = component.mapping[:, component.problem.layout.all_roots]
    own = np.flatnonzero(mapping.any(axis=1))
    if not len(own):
        return
    mapping = mapping[own]
    traces = np.linalg.solve(mapping.T, adjustment.traces) if len(own) > 1 else adjustment.traces / mapping[0]
    columns = (
        vector[own],
        mapping @ adjustment.unbounded,
        (mapping @ adjustment.covariance * mapping).sum(axis=1),
        traces,
    )
    for place, *values in zip(own.tolist(), *(column.tolist() for column in columns), strict=True):
        if place in translation.blocks.variances:
            out[translation.blocks.variances.index(place)] = mean_squares(*values)
