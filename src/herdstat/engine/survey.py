"""Means and proportions of a clustered, weighted sample, in every group at once. See docs/methods/prevalence.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from herdstat.data.column import factorize_numbers
from herdstat.families.accuracy import Accuracy, exact_limits, value_of
from herdstat.runtime.arrays import Bools, Floats, Ints, bisect

_CAUTIOUS_CORRELATION = 0.2
_ENOUGH_HERDS = 16


class Estimate(NamedTuple):
    value: Floats
    se: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Survey:
    """Rows of like animals, each in a cluster: one herd's animals in one group."""

    cluster: Ints
    """(rows,)"""
    group: Ints
    """(clusters,)"""
    n_groups: int
    animals: Floats
    """(rows,)"""
    weights: Floats
    """(rows,): of each of the row's animals."""
    level: float

    @classmethod
    def of(
        cls, group: Ints, n_groups: int, herd: Ints | None, animals: Floats, weights: Floats, level: float
    ) -> "Survey":
        """Without herds each group is one cluster, in which animals are independent."""
        if herd is None:
            return cls(group, np.arange(n_groups), n_groups, animals, weights, level)
        count = int(herd.max()) + 1
        cluster, keys = factorize_numbers(group.astype(np.int64) * count + herd)
        return cls(cluster, keys // count, n_groups, animals, weights, level)

    def take(self, rows: Bools) -> "Survey":
        return Survey(self.cluster[rows], self.group, self.n_groups, self.animals[rows], self.weights[rows], self.level)

    def by_cluster(self, values: Floats | Bools) -> Floats:
        return np.bincount(self.cluster, values, len(self.group)).astype(float, copy=False)

    def by_group(self, of_clusters: Floats | Bools) -> Floats:
        return np.bincount(self.group, of_clusters, self.n_groups).astype(float, copy=False)

    def count(self, rows: Bools) -> Ints:
        """The animals in these rows."""
        return self.by_group(self.by_cluster(self.animals * rows)).astype(int)

    @cached_property
    def n(self) -> Floats:
        return self.by_group(self.by_cluster(self.animals))

    @cached_property
    def sizes(self) -> Floats:
        """The total weight of each cluster."""
        return self.by_cluster(self.animals * self.weights)

    @cached_property
    def herds(self) -> Floats:
        return self.by_group(self.sizes > 0)

    @cached_property
    def effective_n(self) -> Floats:
        """Kish's: the equally weighted animals that would be as precise."""
        return self.by_group(self.sizes) ** 2 / self.by_group(self.by_cluster(self.animals * self.weights**2))

    def critical(self, units: Floats) -> Floats:
        distinct, which = np.unique(units, return_inverse=True)
        return stdtrit(distinct - 1, (1 + self.level) / 2)[which]

    def mean(self, values: Floats, within: "Survey | None" = None) -> Estimate:
        """With a t interval on the log scale. `within` is the whole survey, if these rows are a part of it."""
        value, variance = self._ratio(values, self.by_cluster(self.animals * self.weights * values), within or self)
        units = np.where((within or self).herds > 1, self.herds, self.n)
        factor = np.exp(self.critical(units) * np.sqrt(variance) / value)
        return Estimate(value, np.where(units > 1, np.sqrt(variance), np.nan), value / factor, value * factor)

    def proportion(self, is_case: Bools, within: "Survey | None" = None) -> Estimate:
        """With Korn and Graubard's interval, which is the exact binomial one for an effective number of animals."""
        cases = self.by_cluster(self.animals * self.weights * is_case)
        value, variance = self._ratio(is_case, cases, within or self)
        value, observed = np.minimum(value, 1.0), np.nan_to_num(variance / (value * (1 - value)), posinf=0.0)
        sizes = [self._size(observed, each) for each in (np.maximum(self.sizes - cases, 0), cases)]
        # One herd out of several cannot speak for the others.
        is_mute = (self.herds == 1) & ((within or self).herds > 1)
        lower, upper = (
            np.where(is_mute, np.nan, exact_limits(value * size, size, self.level)[end])
            for end, size in enumerate(sizes)
        )
        return Estimate(value, np.sqrt(variance), lower, upper)

    def upper_without_cases(self) -> Floats:
        size = self._size(np.zeros(self.n_groups), np.zeros(len(self.group)))
        return exact_limits(0 * size, size, self.level)[1]

    def _ratio(self, values: Floats | Bools, totals: Floats, whole: "Survey") -> tuple[Floats, Floats]:
        """The weighted mean, and its variance by linearisation: between herds, or between the animals of a lone one."""
        size = self.by_group(self.sizes)
        mean = self.by_group(totals) / size
        squares = self.by_group((totals - mean[self.group] * self.sizes) ** 2) * whole.herds / (whole.herds - 1)
        if (is_lone := whole.herds <= 1).any():
            gaps = self.weights * (values - mean[self.group][self.cluster])
            own = self.by_group(self.by_cluster(self.animals * gaps**2)) * whole.n / (whole.n - 1)
            squares = np.where(is_lone, own, squares)
        return mean, squares / size**2

    def _size(self, observed: Floats, cases: Floats) -> Floats:
        """The effective number of animals for the upper limit of these cases.

        While the cases come from a few of the herds, the survey may have missed the worst ones, and then the variation
        that it saw is too small. So some correlation within herds is assumed, which fades as more herds have cases.
        """
        herds = self.by_group(self.sizes) ** 2 / self.by_group(self.sizes**2)
        with_cases = np.nan_to_num(self.by_group(cases) ** 2 / self.by_group(cases**2))
        doubt = np.sqrt(np.maximum(1 - with_cases / herds, 0)) / (1 + (with_cases / _ENOUGH_HERDS) ** 2)
        correlation = _CAUTIOUS_CORRELATION * doubt
        least = (1 - correlation) / self.effective_n + correlation / herds
        size = (self.critical(self.n) / self.critical(self.herds)) ** 2 / np.maximum(observed, least)
        return np.where(self.herds > 1, size, self.effective_n)


def true_prevalence(
    apparent: Estimate, unseen: Floats, accuracies: tuple[Accuracy, Accuracy], level: float
) -> Estimate:
    """Rogan and Gladen's estimate, and the values that the apparent prevalence and the test's own trials allow.

    `unseen` is the prevalence that a survey of this size could miss altogether, within which no interval collapses.
    """
    sensitivity, specificity = map(value_of, accuracies)
    (least_se, most_se), (least_sp, most_sp) = (
        exact_limits(*each, level) if isinstance(each, tuple) else (each, each) for each in accuracies
    )
    youden = sensitivity + specificity - 1
    value = np.clip((apparent.value + specificity - 1) / youden, 0, 1)

    def beyond(true: Floats, sign: int, own: Floats, by_se: float, by_sp: float) -> Floats:
        """How much further the apparent prevalence is from what `true` predicts than the three errors explain."""
        margin = np.sqrt((own - apparent.value) ** 2 + (true * by_se) ** 2 + ((1 - true) * by_sp) ** 2)
        return sign * (true * youden + 1 - specificity - apparent.value) - margin

    below = (-1, apparent.lower, most_se - sensitivity, specificity - least_sp)
    above = (1, apparent.upper, sensitivity - least_se, most_sp - specificity)
    lower = np.where(beyond(0 * value, *below) > 0, bisect(lambda x: -beyond(x, *below), 0 * value, value, 45), 0.0)
    upper = np.where(
        beyond(0 * value + 1, *above) > 0, bisect(lambda x: beyond(x, *above), value, 0 * value + 1, 45), 1.0
    )
    lower = np.minimum(lower, np.maximum(1 - unseen / specificity, 0))
    upper = np.maximum(upper, np.minimum(unseen / sensitivity, 1))
    shares = zip(accuracies, (sensitivity, specificity), (value, 1 - value), strict=True)
    added = sum(weight**2 * p * (1 - p) / each[1] for each, p, weight in shares if isinstance(each, tuple))
    return Estimate(value, np.sqrt(apparent.se**2 + added) / youden, lower, upper)
