"""One value of a covariate for each herd, or each visit, from however many rows it has."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.data import Table
from herdstat.data.spelling import as_text, truth
from herdstat.errors import DataError
from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.crossing import cross_counts

MOST_LEVELS = 30


class UnsuitableCovariate(DataError):
    """A column, such as a name or a tag number, with too many different labels to describe herds."""


@dataclass(frozen=True)
class Covariate:
    name: str
    values: Floats
    """A number, or an index into `levels`; NaN where unknown."""
    levels: tuple[str, ...] | None
    note: str
    """How rows that differ were combined, if any did."""


def herd_positions(table: Table, id_column: str, ids: np.ndarray) -> Ints:
    """Each row's index into `ids`, or −1."""
    return table.labels(id_column).places_in(list(map(as_text, ids)))


def summarise(table: Table, name: str, rows: Ints, group: Ints, groups: int) -> Covariate:
    """Numbers are averaged, yes/no is yes if it ever is, and other labels take the commonest."""
    if table.kind(name) == "number":
        numbers = table.numbers(name)
        if not np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
            by_group = pd.Series(numbers[rows]).groupby(group)
            note = f"'{name}' is each herd's mean." * bool((by_group.max() > by_group.min()).any())
            return Covariate(name, by_group.mean().reindex(range(groups)).to_numpy(), None, note)
    factor = table.factor(name)
    levels, codes = tuple(factor.levels), factor.codes[rows]
    if not 0 < len(levels) <= MOST_LEVELS:
        raise UnsuitableCovariate(
            f"In {table.source}, column '{name}' has {len(levels):,} different labels. A covariate needs from 1 to "
            f"{MOST_LEVELS}, or numbers."
        )
    counts = cross_counts(group[codes >= 0], codes[codes >= 0], groups, len(levels))
    varies = bool(((counts > 0).sum(axis=1) > 1).any())
    meanings = [truth(level) for level in levels]
    if len(levels) == 2 and set(meanings) == {True, False}:
        yes = meanings.index(True)
        chosen, rule = np.where(counts[:, yes] > 0, yes, 1 - yes), f"'{levels[yes]}' for a herd in which it ever is"
    else:
        chosen, rule = counts.argmax(axis=1), "each herd's commonest value"
    return Covariate(name, np.where(counts.any(axis=1), chosen, np.nan), levels, f"'{name}' is {rule}." * varies)
