"""All that a fitted model is once its rows are gone: enough to predict with it, and to say where it is on an edge."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from herdstat.errors import FitError
from herdstat.families.family import Family
from herdstat.families.table import MEAN, PREDICTOR_NAMES, ZERO
from herdstat.formula.matrix import INTERCEPT, Matrix
from herdstat.formula.variables import Coding
from herdstat.model.design import describe_design
from herdstat.model.effects import Effects, effects_of
from herdstat.model.estimates import THRESHOLD, Estimates, GroupTerm, root_of
from herdstat.model.estimation import Estimation, Summary
from herdstat.model.extrapolation import predictor_ranges
from herdstat.model.outcome import Meaning
from herdstat.model.sample import family_of
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Bools, Floats, Ints

_MOST_CELLS = 8
EDGE_DROP = -math.log(0.05)
"""Rows that are all zero have probability 1 at the estimate, so where the likelihood has fallen by this they have 5%.
"""


@dataclass(frozen=True)
class Edges:
    """For each coefficient that is infinite, the estimates at its one finite 95% limit."""

    places: Ints
    vectors: Floats
    """After the coefficients' come those at the limits of the groups of rows that they send to infinity."""
    p: Floats


class Particulars(Protocol):
    """These cost passes over the rows, so a fresh fit finds them only when asked. A saved model has them stored."""

    @property
    def effects(self) -> Effects: ...

    @property
    def edges(self) -> Edges: ...

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of the numbers among the predictors."""


@dataclass(frozen=True)
class FromRows:
    estimation: Estimation

    @cached_property
    def effects(self) -> Effects:
        return effects_of(self.estimation)

    @cached_property
    def edges(self) -> Edges:
        estimation, estimates = self.estimation, self.estimation.estimates
        loose = estimates.unbounded
        if estimation.summary.idle_zero_part:
            loose[estimates.blocks.of(ZERO)] = False
        if not loose.any() or estimation.sample.specification.interval == "wald":
            return Edges(np.empty(0, int), np.empty((0, estimates.blocks.size)), np.empty(0))
        profile, places, edges, p = estimation.profile, [], [], []
        jacobian = estimation.vector_at(profile.top.x)[1]

        def edge_of(weights: Floats) -> Floats | None:
            return profile.edge(weights @ jacobian, -math.copysign(1.0, weights @ estimates.vector), EDGE_DROP)

        for place in loose.nonzero()[0].tolist():
            if (edge := edge_of(np.eye(estimates.blocks.size)[place])) is not None:
                held = profile.held(lambda x, row=jacobian[place : place + 1]: (row @ x, row), edge)  # type: ignore[misc]
                if not profile.top.value - held.value < 1e-3:  # if zero fits as well, not even the sign is known
                    places.append(place)
                    edges.append(edge)
                    p.append(math.exp(held.value - profile.top.value))
        edges += [edge for cell in self._cells_at_infinity(loose) if (edge := edge_of(cell)) is not None]
        vectors = np.reshape([estimation.vector_at(edge)[0] for edge in edges], (-1, estimates.blocks.size))
        return Edges(np.array(places, int), vectors, np.array(p, float))

    def _cells_at_infinity(self, loose: Bools) -> list[Floats]:
        """For each set of rows whose predictor has run off together, the weights that give its mean predictor."""
        estimates, cells = self.estimation.estimates, []
        for predictor, matrix in self.estimation.sample.design.fixed.items():
            own = estimates.blocks.of(predictor)
            if loose[own].any():
                moves = np.cos(np.arange(len(estimates.flat))) @ estimates.flat[:, own] @ matrix.values
                codes, distinct = pd.factorize((moves / (np.abs(moves).max() + 1e-300)).round(3))
                for code in distinct.nonzero()[0] if len(distinct) <= _MOST_CELLS else ():
                    cells.append(np.zeros(estimates.blocks.size))
                    cells[-1][own] = matrix.values[:, codes == code].mean(axis=1)
        return cells

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        sample = self.estimation.sample
        return predictor_ranges(sample.variables, sample.specification.formulas)


@dataclass(frozen=True)
class Model:
    specification: Specification
    coding: Coding
    meaning: Meaning
    estimates: Estimates
    summary: Summary
    particulars: Particulars

    @classmethod
    def of(cls, estimation: Estimation) -> "Model":
        sample = estimation.sample
        found = (estimation.estimates, estimation.summary, FromRows(estimation))
        return cls(sample.specification, sample.variables.coding, sample.outcome.meaning, *found)

    @cached_property
    def family(self) -> Family:
        return family_of(self.specification, self.meaning)

    @cached_property
    def columns(self) -> dict[int, Matrix]:
        """By predictor, without any rows."""
        return describe_design(self.specification, self.coding)

    @cached_property
    def labels(self) -> list[str]:
        """What each coefficient means, for people."""
        thresholds = self.estimates.blocks.coefficients.get(THRESHOLD, ())
        return [label for matrix in self.columns.values() for label in matrix.labels] + [
            f"between {name.replace('|', ' and ')}" for name in thresholds
        ]

    def require_converged(self, purpose: str) -> None:
        if not self.summary.converged:
            cause = " ".join(self.boundaries) or "Try fewer terms, or a simpler family."
            raise FitError(f"This fit did not converge, so it cannot be used to {purpose}. {cause}")

    @cached_property
    def boundaries(self) -> tuple[str, ...]:
        """A sentence for each estimate that lies on the edge of what the model allows. They are results."""
        if not self.summary.converged:
            return tuple(self._boundless())
        return (*self._boundless(), *self._variances(), *self._shapes(), *self._coefficients())

    def _boundless(self) -> list[str]:
        effects = [(term, predictor) for term in self.estimates.blocks.terms for predictor in term.predictors]
        return [
            f"The variance of {_where(term, {predictor})} runs to its boundary at infinity (separation): nearly all "
            "of its "
            + (
                "groups are all or nothing. Analyse one row for each group, or drop the term."
                if predictor == MEAN
                else "groups have either no such zeros or nothing else. It is held at a very large value, so read the "
                "overall means, and not the zero part's odds ratios."
            )
            for term, predictor in dict.fromkeys(effects[place] for place in self.summary.boundless)
            if predictor == MEAN or not self.summary.idle_zero_part
        ]

    def _variances(self) -> list[str]:
        blocks, vector = self.estimates.blocks, self.estimates.vector
        found, unidentified = [], self.estimates.unidentified.tolist()
        for number, term in enumerate(blocks.terms):
            kept = [
                at
                for at, predictor in enumerate(term.predictors)
                if predictor == MEAN or not self.summary.idle_zero_part
            ]
            if not kept:
                continue
            covariance = blocks.covariance(vector, number).take(kept, 0).take(kept, 1)
            predictors, is_loose = {term.predictors[at] for at in kept}, unidentified[blocks.covariances[number]]
            where, pivots = _where(term, predictors), root_of(covariance).diagonal().tolist()
            if not any(pivots):
                is_alone = sum(each.group == term.group for each in blocks.terms) == 1
                slope = "" if set(term.names) == {INTERCEPT} else f" for {', '.join(dict.fromkeys(term.names))}"
                found.append(
                    f"The variance of {where}{slope} is at its boundary of zero: its groups differ no more than "
                    f"{'by chance' if is_alone else 'its other terms explain'}."
                )
            elif not all(pivots) and len(predictors) > 1:
                found.append(
                    f"The effects of {where} in the two parts are at a boundary: one has no variance, or they are "
                    "perfectly correlated. That is common where groups are few or small, and the intervals allow for "
                    "it."
                )
            elif not all(pivots):
                found.append(
                    f"The effects of {where} are at a boundary: one has no variance, or they are perfectly correlated."
                )
            elif any(is_loose[at * (at + 3) // 2] for at in kept) and not self.summary.boundless:
                found.append(f"The data put no limit on the variance of {where}: it is at a boundary and means little.")
            elif term.is_serial and unidentified[blocks.correlations[number]]:
                found.append(
                    f"The correlation of {term.names[0]} is at a boundary: a group's effects at different times are "
                    "either all alike or unrelated."
                )
        return found

    def _shapes(self) -> list[str]:
        found = []
        for parameter in self.family.parameters:
            if (place := self.estimates.blocks.place_of(parameter)) is None:
                continue
            free = self.estimates.vector.item(place)
            if parameter.vanishes and free == 0:
                found.append(parameter.at_zero)
            elif self.estimates.unidentified[place]:
                is_high = (abs(free) > 1 if parameter.vanishes else free > 0) == (parameter.power > 0)
                end = (
                    f"its {'upper' if is_high else 'lower'} boundary"
                    if parameter.within
                    else f"its boundary of {'infinity' if is_high else 'zero'}"
                )
                found.append(f"The {parameter.name} is at {end}, and the data cannot fix it more exactly.")
        return found

    def _coefficients(self) -> list[str]:
        estimates, found = self.estimates, list[str]()
        if self.summary.restrained and not self.summary.idle_zero_part:
            found.append(
                "The zero part ran to a boundary, where the chance of an extra zero leaps from 0 to 1 along some "
                "number. A few zeros often allow that by chance, so its slopes were held by a weak prior."
            )
        if not estimates.unidentified.any():
            return found
        aliased = (
            estimates.dropped
            & estimates.moves_along(estimates.aliases, np.eye(estimates.blocks.size))[: len(estimates.dropped)]
        )
        if aliased.any():
            found.append(
                f"These cannot be told apart from earlier terms, as happens when some levels never occur together, and "
                f"were dropped: {self._listed(aliased.nonzero()[0])}. What would rest on them is left empty."
            )
        shapes_are_loose = estimates.unidentified[estimates.blocks.size - len(estimates.blocks.shapes) :].any()
        for part, own in estimates.blocks.parts.items():
            loose = own.start + estimates.unbounded[own].nonzero()[0]
            if not len(loose) or part == THRESHOLD:
                continue
            terms = self._listed(loose)
            if part == PREDICTOR_NAMES[ZERO] and self.summary.no_extra_zeros:
                found.append(
                    "No extra zeros: the zero part is at its boundary, and the fit is that of the count part alone."
                )
            elif part == PREDICTOR_NAMES[ZERO] and self.summary.idle_zero_part:
                found.append(
                    "The zero part has next to no zeros to explain, so it is at a boundary and its coefficients cannot "
                    "be estimated. A family without a zero part suits these data better."
                )
            elif part == PREDICTOR_NAMES[ZERO]:
                found.append(
                    f"The zero part is at a boundary (separation): in some rows the chance of {self.family.zero_name} "
                    f"is 0 or 1, so there is a limit on one side at most for {terms}."
                )
            elif part != PREDICTOR_NAMES[MEAN]:
                found.append(
                    "The dispersion is at a boundary in some rows, so there is a limit on one side at most for "
                    f"{terms}."
                )
            elif shapes_are_loose and [self.labels[place] for place in loose] == ["Intercept"]:
                found.append("At that boundary the intercept of the count part cannot be estimated; its ratios can.")
            else:
                end = "zero" if self.family.link == "log" else "at its lowest, or always at its highest"
                found.append(
                    f"In some groups of rows {self.specification.outcome_name} is always {end} (separation). That is a "
                    f"boundary, at which these coefficients are infinite or unknown, with one limit at most: {terms}. "
                    "Adjusted means and their contrasts can often still be estimated."
                )
        return found

    def _listed(self, places: Ints) -> str:
        labels = list(dict.fromkeys(self.labels[place] for place in places.tolist()))
        return ", ".join(
            [f"'{label}'" for label in labels[:6]] + ([f"and {len(labels) - 6} more"] if len(labels) > 6 else [])
        )


def _where(term: GroupTerm, predictors: set[int]) -> str:
    return f"'{term.name}' in the zero part" if predictors == {ZERO} else f"'{term.name}'"
