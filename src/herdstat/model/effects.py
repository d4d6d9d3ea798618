"""Each group's own effect, and how uncertain it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from herdstat.engine.conditional import conditional_distribution
from herdstat.model.estimation import Estimation
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Effects:
    """In standard units u: a term's effects on the user's scale are its covariance root times these."""

    labels: list[list[list[str]]]
    """By term, column of the group and level."""
    places: list[Ints]
    """By term, (levels, effects): positions in `modes`."""
    modes: Floats
    sensitivity: Floats
    """(modes, coefficients): how each mode would move with each coefficient."""
    pairs: Ints
    """Ascending keys i·len(modes) + j, with i ≤ j, of the effects that meet in some row."""
    covariances: Floats
    """For those pairs, given the coefficients. Effects that never meet are taken as independent."""

    @cached_property
    def variances(self) -> Floats:
        return self.covariance(*[np.arange(len(self.modes))] * 2)

    def covariance(self, first: Ints, second: Ints) -> Floats:
        keys = np.minimum(first, second).astype(np.int64) * len(self.modes) + np.maximum(first, second)
        at = np.minimum(np.searchsorted(self.pairs, keys), len(self.pairs) - 1)
        return np.where(self.pairs[at] == keys, self.covariances[at], 0.0)


def effects_of(estimation: Estimation) -> Effects:
    sample, n_coefficients = estimation.sample, estimation.estimates.n_coefficients
    fitted = [
        (component, conditional_distribution(solution) if component.problem.terms else None)
        for component, solution in zip(estimation.components, estimation.solutions, strict=True)
    ]
    total = sum(len(found.modes) for _, found in fitted if found)
    modes, sensitivity = np.zeros(total), np.zeros((total, n_coefficients))
    places, pairs, covariances = [], [np.empty(0, np.int64)], [np.empty(0)]
    first = 0
    for component, found in fitted:
        if not found:
            continue
        these = slice(first, first + len(found.modes))
        modes[these] = found.modes
        pieces = np.split(found.sensitivity, [len(component.problem.fixed[0])], axis=1)
        for part, basis, piece in zip(component.parts, component.bases, pieces, strict=False):
            columns = estimation.estimates.coefficient_slice(part)
            sensitivity[these, columns] = (
                piece @ np.linalg.pinv(basis.transform * basis.spreads[:, None]) * basis.spreads
            )
        sensitivity[these] /= component.scale
        places += [place + first for place in found.places]
        pairs.append((found.rows + first) * total + found.columns + first)
        covariances.append(found.covariances)
        first = these.stop
    labels = [sample.grouping(block).labels() for part in sample.parts for block in part.blocks]
    return Effects(labels, places, modes, sensitivity, np.concatenate(pairs), np.concatenate(covariances))
