"""Each group's own effect, and how uncertain it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from herdstat.engine.small_sample import predict_effects
from herdstat.model.estimation import Estimation
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Effects:
    """A term's effects on the user's scale are its transform times its modes."""

    labels: list[list[list[str]]]
    """By term, column of the group and level of the group."""
    places: list[Ints]
    """By term, (levels, effects): positions in `modes`."""
    transforms: list[Floats]
    modes: Floats
    sensitivity: Floats
    """(modes, coefficients): how each mode would move with each coefficient."""
    pairs: Ints
    """Ascending keys i·len(modes) + j, with i ≤ j, of the effects that meet in some row."""
    covariances: Floats
    """For those pairs, given the coefficients. Effects that never meet are taken as independent."""
    groups: dict[int, Ints]
    times: dict[int, Floats]
    """Both by serial term, whose levels are the groups at each of their times."""

    @cached_property
    def variances(self) -> Floats:
        return self.covariance(*[np.arange(len(self.modes))] * 2)

    def covariance(self, first: Ints, second: Ints) -> Floats:
        keys = np.minimum(first, second).astype(np.int64) * len(self.modes) + np.maximum(first, second)
        at = np.minimum(np.searchsorted(self.pairs, keys), len(self.pairs) - 1)
        return np.where(self.pairs[at] == keys, self.covariances[at], 0.0)

    def of_term(self, term: int) -> Floats:
        """(effects, levels) on the user's scale."""
        return self.transforms[term] @ self.modes[self.places[term]].T


def effects_of(estimation: Estimation) -> Effects:
    sample, estimates = estimation.sample, estimation.estimates
    size, spreads = estimates.blocks.n_coefficients, estimates.spreads[: estimates.blocks.n_coefficients]
    parts = zip(estimation.translation.components, estimation.solutions, estimation.adjustments, strict=True)
    found = [
        (component, predict_effects(solution, adjustment))
        for component, solution, adjustment in parts
        if component.terms
    ]
    total, first = sum(len(prediction.effects.modes) for _, prediction in found), 0
    by_term: dict[int, tuple[Ints, Floats]] = {}
    modes, sensitivity, keys, covariances = [np.empty(0)], [np.empty((0, size))], [np.empty(0, np.int64)], [np.empty(0)]
    for component, prediction in found:
        own, mapping = prediction.effects, component.mapping[:size, : component.problem.layout.n_location]
        for number, places, transform in zip(component.terms, prediction.places, component.transforms, strict=True):
            by_term[number] = places + first, transform
        modes.append(own.modes)
        sensitivity.append(own.sensitivity @ (np.linalg.pinv(mapping * spreads[:, None]) * spreads))
        keys.append((prediction.pairs[0] + first) * total + prediction.pairs[1] + first)
        covariances.append(own.covariances)
        first += len(own.modes)
    order = np.argsort(np.concatenate(keys))
    return Effects(
        [sample.grouping(block).labels() for block in sample.design.blocks],
        [by_term[number][0] for number in sorted(by_term)],
        [by_term[number][1] for number in sorted(by_term)],
        np.concatenate(modes),
        np.concatenate(sensitivity),
        np.concatenate(keys)[order],
        np.concatenate(covariances)[order],
        {number: series.groups for number, series in sample.series.items()},
        {number: series.times for number, series in sample.series.items()},
    )
