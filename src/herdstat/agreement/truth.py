"""A model with known parameters: what a pilot found, or what a user states."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real

import numpy as np

from herdstat.agreement.moments import Moments, Predictor, pair_moments
from herdstat.errors import HerdstatError, require_choice
from herdstat.families.catalogue import Family, family_named

STATED_FAMILIES = ("negbin", "negbin1", "poisson", "gaussian", "binomial")


@dataclass(frozen=True)
class Source:
    """One random term, or the spread between fixed raters."""

    part: int
    columns: tuple[str, ...]
    variance: float
    factors: frozenset[str]
    """Its columns, and the factors in which it is nested."""

    @property
    def name(self) -> str:
        return ":".join(self.columns) + " (zero part)" * self.part


@dataclass(frozen=True)
class Truth:
    family: Family
    centres: tuple[float, ...]
    """The linear predictor of each part."""
    sources: tuple[Source, ...]
    dispersion: float
    trials: float = 1.0

    @property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(column for source in self.sources for column in source.columns))

    def moments(self, differ: Collection[str]) -> Moments:
        """Of two measurements that differ in these factors."""
        pools = np.zeros((len(self.centres), 2))
        for source in self.sources:
            pools[source.part, int(not source.factors.isdisjoint(differ))] += source.variance
        predictors = [Predictor(centre, *pool) for centre, pool in zip(self.centres, pools.tolist(), strict=True)]
        return pair_moments(self.family, predictors, self.dispersion, self.trials)


def stated_truth(
    variances: Mapping[str, float], family: str, intercept: float, dispersion: float | None, parents: Mapping[str, str]
) -> Truth:
    """`variances` are by term: `dairy`, `dairy/pen` or `dairy:pen:day`. `parents` says what is nested in what."""
    require_choice("With stated variances, family", family, STATED_FAMILIES)
    if not isinstance(variances, Mapping) or not variances:
        raise HerdstatError("variances must give each term's variance, as in {'pen': 0.5, 'vet': 0.1}.")
    parents = {**nesting(variances), **parents}
    sources = []
    for term, variance in variances.items():
        columns = with_ancestors(term, parents)
        sources.append(Source(0, columns, _within(f"The variance of '{term}'", variance, 0, 1e12), frozenset(columns)))
    known = family_named(family)
    if known.dispersion_name is None and dispersion is not None:
        raise HerdstatError(f"The {known.title} family has no dispersion. Leave it out, or use negbin.")
    if known.dispersion_name and dispersion is None:
        raise HerdstatError(f"Give dispersion: the {known.title} family's {known.dispersion_name}.")
    value = 0.0 if dispersion is None else _within("dispersion", dispersion, 1e-6, np.inf)
    engine = {"theta": 1 / value if value else 0.0, "residual SD": value**2}.get(known.dispersion_name or "", value)
    bound = np.inf if family == "gaussian" else 25
    return Truth(known, (_within("intercept", intercept, -bound, bound),), tuple(sources), engine)


def nesting(terms: Collection[str]) -> dict[str, str]:
    """From `dairy/pen`, that pen is nested in dairy."""
    chains = [[name.strip() for name in str(term).split("/")] for term in terms]
    return {child: parent for chain in chains for parent, child in pairwise(chain)}


def with_ancestors(term: str, parents: Mapping[str, str]) -> tuple[str, ...]:
    columns: list[str] = []
    for name in str(term).replace("/", ":").split(":"):
        line = [name.strip()]
        while line[0] in parents and parents[line[0]] not in line:
            line.insert(0, parents[line[0]])
        columns += line
    return tuple(dict.fromkeys(columns))


def _within(what: str, value: object, lowest: float, highest: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not lowest <= float(value) <= highest:
        raise HerdstatError(f"{what} must be a number from {lowest:g} to {highest:g}, not {value!r}.")
    return float(value)
