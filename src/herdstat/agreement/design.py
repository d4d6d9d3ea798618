"""A sampling design as rows, a model that a user states for it, and outcomes simulated on it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from herdstat.agreement.moments import Rater, Source, Truth
from herdstat.agreement.pairing import quoted_group
from herdstat.data import Data, read_table
from herdstat.errors import HerdstatError, did_you_mean, require_choice, require_number, require_whole
from herdstat.families.catalogue import FAMILIES, family_named
from herdstat.families.family import Shape
from herdstat.formula.grouping import group_by
from herdstat.model.simulation import SimulatedTerm, Simulator

Design = Mapping[str, int | Sequence[int]] | Data

PAPER_DESIGN = {"dairy": 4, "dairy/pen": (8, 11, 7, 4), "day": 3, "vet": 2}
REPEATS = "repeats"
MOST_ROWS = 1_000_000
STATED_FAMILIES = [
    name
    for name, family in FAMILIES.items()
    if not family.zero_name
    and len(family.parameters) < 2
    and family.options != {"trials"}
    and "scores" not in family.options
]
"""Those that an intercept and a dispersion describe."""


@dataclass(frozen=True)
class Samples:
    rows: pd.DataFrame
    """A column of whole numbers for each factor."""
    name: str

    def simulator(self, truth: Truth) -> Simulator:
        if truth.rater_column:
            raise HerdstatError(
                f"Designs are simulated with new samplers each time, but '{truth.rater_column}' is a fixed factor. "
                f"Fit the pilot with (1|{truth.rater_column}) in its place, or as plain repeats."
            )
        for name in truth.factors:
            if name not in self.rows:
                raise HerdstatError(
                    f"The design has no factor '{name}'.{did_you_mean(name, self.rows)} Give its number of levels."
                )
        table = read_table(self.rows, truth.factors)
        factors = {name: table.labels(name) for name in truth.factors}
        size = len(self.rows)
        terms = []
        (centres, shape), *_ = truth.raters
        for source in truth.sources:
            grouping, ones = group_by(source.columns, factors), np.ones((len(source.predictors), size))
            terms.append(SimulatedTerm(grouping.codes, grouping.n_levels, source.root, source.predictors, ones))
        return Simulator(truth.family, shape, np.repeat([centres], size, axis=0).T.copy(), terms)


def random_terms(groups: Sequence[Sequence[str]]) -> str:
    return "".join(f" + (1|{quoted_group(columns)})" for columns in groups)


def parents_in(design: Design) -> dict[str, str]:
    return nesting(design) if isinstance(design, Mapping) else {}


def lay_out(design: Design, factors: Sequence[str], parents: Mapping[str, str]) -> Samples:
    """`design` gives each factor's number of levels, for a nested one within each parent; or it is a table of rows."""
    if not isinstance(design, Mapping):
        table = read_table(design, factors, called="the design table")
        rows = pd.DataFrame({name: table.labels(name).codes.astype(int) for name in factors})
        for name in factors:
            if (missing := rows[name].to_numpy() < 0).any():
                raise table.error(name, int(missing.argmax()), "a design needs a label in every row")
        return Samples(rows, table.source)
    rows = pd.DataFrame(index=range(1))
    sizes = {str(term).split("/")[-1].strip(): size for term, size in design.items()}
    for name in sorted(sizes, key=lambda name: _depth(name, parents)):
        rows = _expanded(rows, name, sizes[name], parents.get(name))
    described = (f"{name} {'+'.join(map(str, np.atleast_1d(size)))}" for name, size in sizes.items())
    return Samples(rows, ", ".join(described))


def _depth(name: str, parents: Mapping[str, str]) -> int:
    depth = 0
    while name in parents and depth <= len(parents):
        name, depth = parents[name], depth + 1
    return depth


def _expanded(rows: pd.DataFrame, name: str, size: int | Sequence[int], parent: str | None) -> pd.DataFrame:
    """Each row once for each level. The levels of a nested factor are numbered across all its parents."""
    listed = list(size) if isinstance(size, Sequence | np.ndarray) and not isinstance(size, str) else [size]
    for each in listed:
        require_whole(f"The number of levels of '{name}'", each, 1, MOST_ROWS)
    if parent is not None and parent not in rows:
        raise HerdstatError(f"'{name}' is nested in '{parent}', so the design must give the levels of '{parent}' too.")
    above = np.zeros(len(rows), int) if parent is None else rows[parent].to_numpy()
    if len(listed) not in (1, above.max() + 1):
        whose = f"one for each of the {above.max() + 1} levels of '{parent}'" if parent else f"write 'parent/{name}'"
        raise HerdstatError(f"The design gives {len(listed)} numbers for '{name}'. Give one, or {whose}.")
    per_parent = np.broadcast_to(listed, above.max() + 1)
    counts = per_parent[above]
    if counts.sum() > MOST_ROWS:
        raise HerdstatError(f"The design has more than {MOST_ROWS:,} samples, which is the limit.")
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    firsts = (per_parent.cumsum() - per_parent)[above]
    return (
        rows.loc[rows.index.repeat(counts)].reset_index(drop=True).assign(**{name: np.repeat(firsts, counts) + within})
    )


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
        spread = (require_number(f"The variance of '{term}'", variance, 0, 1e12), 0.0, 0.0)
        sources.append(Source(columns, frozenset(columns), spread))
    known = family_named(family)
    if known.dispersion is None and dispersion is not None:
        raise HerdstatError(f"The {known.title} family has no dispersion. Leave it out, or use negbin.")
    if known.dispersion and dispersion is None:
        raise HerdstatError(f"Give dispersion: the {known.title} family's {known.dispersion.name}.")
    natural = (
        require_number("dispersion", dispersion, 1e-6, np.inf) ** (1 / known.dispersion.power)
        if known.dispersion
        else 0.0
    )
    bound = np.inf if known.linear else 25
    return Truth(
        known, [Rater([require_number("intercept", intercept, -bound, bound)], Shape(natural))], tuple(sources)
    )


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
