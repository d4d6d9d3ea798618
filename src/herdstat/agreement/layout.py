"""A sampling design as rows, and outcomes simulated on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.agreement.pairing import quoted_group
from herdstat.agreement.truth import Truth, nesting
from herdstat.data import Data, read_table
from herdstat.errors import HerdstatError, did_you_mean, require_whole
from herdstat.formula.grouping import group_by
from herdstat.model.simulation import Simulator

Design = Mapping[str, int | Sequence[int]] | Data

PAPER_DESIGN = {"dairy": 4, "dairy/pen": (8, 11, 7, 4), "day": 3, "vet": 2}
REPEATS = "repeats"
MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class Layout:
    rows: pd.DataFrame
    """A column of whole numbers for each factor."""
    name: str

    def simulator(self, truth: Truth) -> Simulator:
        for name in truth.factors:
            if name not in self.rows:
                raise HerdstatError(
                    f"The design has no factor '{name}'.{did_you_mean(name, self.rows)} Give its number of levels."
                )
        table = read_table(self.rows, truth.factors)
        factors = {name: table.labels(name) for name in truth.factors}
        size, terms = len(self.rows), []
        for source in truth.sources:
            grouping = group_by(source.columns, factors)
            terms.append(
                (source.part, grouping.codes, grouping.n_levels, np.full((1, size), math.sqrt(source.variance)))
            )
        trials = truth.trials if truth.trials == 1 else np.full(size, truth.trials)
        return Simulator(
            truth.family, truth.dispersion, trials, np.repeat([truth.centres], size, axis=0).T.copy(), terms
        )


def random_terms(groups: Sequence[Sequence[str]]) -> str:
    return "".join(f" + (1|{quoted_group(columns)})" for columns in groups)


def parents_in(design: Design) -> dict[str, str]:
    return nesting(design) if isinstance(design, Mapping) else {}


def lay_out(design: Design, factors: Sequence[str], parents: Mapping[str, str]) -> Layout:
    """`design` gives each factor's number of levels, for a nested one within each parent; or it is a table of rows."""
    if not isinstance(design, Mapping):
        table = read_table(design, factors, called="the design table")
        rows = pd.DataFrame({name: table.labels(name).codes.astype(int) for name in factors})
        for name in factors:
            if (missing := rows[name].to_numpy() < 0).any():
                raise table.error(name, int(missing.argmax()), "a design needs a label in every row")
        return Layout(rows, table.source)
    rows = pd.DataFrame(index=range(1))
    sizes = {str(term).split("/")[-1].strip(): size for term, size in design.items()}
    for name in sorted(sizes, key=lambda name: _depth(name, parents)):
        rows = _expanded(rows, name, sizes[name], parents.get(name))
    described = (f"{name} {'+'.join(map(str, np.atleast_1d(size)))}" for name, size in sizes.items())
    return Layout(rows, ", ".join(described))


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
