"""Two groupings of the same herds side by side: how far they agree, and how well clusters survive resampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Table, read_table
from herdstat.data.nouns import Noun
from herdstat.data.spelling import as_text
from herdstat.errors import DataError
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Ints
from herdstat.trajectories.recipe import Recipe

STABLE = 0.75
_MOST_GROUPS = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClusterAgreement(Result):
    """How far two clusterings of the same herds agree, as `Clustering.agreement` returns it."""

    view: ClassVar[str] = "trajectory_companions.agreement_document"
    names: tuple[str, str]
    """The names of the two clusterings, which are the rows and the columns of `table`."""
    noun: Noun
    """The word for what was clustered."""
    groups: tuple[object, ...]
    """The labels of the other clustering's clusters."""
    counts: tuple[tuple[int, ...], ...]
    """The numbers in `table`."""
    rand: float
    """The share of pairs of herds that both clusterings keep together, or both keep apart."""
    adjusted_rand: float
    """The Rand index, rescaled so that it is 0 by chance and 1 for the same clusters."""

    @property
    def n_herds(self) -> int:
        """The number of herds that are in both clusterings."""
        return sum(map(sum, self.counts))

    @property
    def table(self) -> pd.DataFrame:
        """The number of herds in each cluster of this clustering (rows) and of the other (columns)."""
        rows = pd.RangeIndex(1, len(self.counts) + 1, name=self.names[0])
        return pd.DataFrame(self.counts, index=rows, columns=pd.Index(self.groups, name=self.names[1]))

    def to_dict(self) -> dict[str, Any]:
        indices = {"rand": self.rand, "adjusted_rand": self.adjusted_rand, "n_herds": self.n_herds}
        return plain({**indices, "table": self.counts, "columns": self.groups, "notes": self.origin.notes})


def agreement_between(
    ids: np.ndarray, labels: Ints, by: str, recipe: Recipe, other: Any, origin: Origin
) -> ClusterAgreement:
    table, other_id = _as_table(other, ids, recipe.id)
    position, theirs = table.labels(other_id).places_in(list(map(as_text, ids))), table.labels("cluster")
    shared = (position >= 0) & (theirs.codes >= 0)
    if (repeated := pd.Series(position).duplicated().to_numpy() & shared).any():
        raise table.error(other_id, int(repeated.argmax()), "this herd is listed twice. Give each herd one cluster")
    if shared.sum() < 2 or len(theirs.levels) > _MOST_GROUPS:
        raise DataError(
            f"Agreement needs at least 2 herds in both clusterings, in at most {_MOST_GROUPS:,} clusters. These share "
            f"{shared.sum():,} herds, and the other has {len(theirs.levels):,} clusters."
        )
    counts = cross_counts(labels[position[shared]], theirs.codes[shared], labels.max() + 1, len(theirs.levels))
    alone = len(ids) + len(table) - 2 * int(shared.sum())
    notes = (f"Left out {recipe.noun.counted(alone)} that only one of the clusterings has.",) if alone else ()
    rand, adjusted_rand = rand_indices(counts)
    other_name = getattr(other, "by", None) if isinstance(other, Result) else None
    inputs = origin.inputs + inputs_of(table.path)
    return ClusterAgreement(
        origin=Origin(f"{origin.call}.agreement(other)", origin.seed, notes, inputs),
        names=(by, other_name if other_name and other_name != by else "other"),
        noun=recipe.noun,
        groups=tuple(int(name) if name.isdecimal() and name[0] != "0" else name for name in theirs.levels),
        counts=tuple(map(tuple, counts.tolist())),
        rand=rand,
        adjusted_rand=adjusted_rand,
    )


def _as_table(other: Any, ids: np.ndarray, id_column: str) -> tuple[Table, str]:
    """A table with a column `cluster`, and the name of its column of herds."""
    if isinstance(other, Result):
        other = getattr(other, "membership", other)
    elif isinstance(other, Mapping | pd.Series):
        other = pd.DataFrame(list(other.items()), columns=["id", "cluster"])
    elif isinstance(other, list | tuple | np.ndarray):
        if len(other) != len(ids):
            raise DataError(f"A list of clusters needs one for each of the {len(ids):,} rows of membership.")
        other = pd.DataFrame({"id": ids, "cluster": list(other)})
    table = read_table(other, ["cluster"], optional=[id_column, "id"])
    return table, id_column if id_column in table else "id"


@dataclass(frozen=True)
class Stability:
    """How well each cluster comes back when the herds are resampled (Hennig's cluster-wise Jaccard index)."""

    jaccard: tuple[float, ...]
    """For each cluster, the herds that it shares with its best match in a refit over the herds in either."""
    resamples: int
    """The number of refits that `jaccard` is the mean of."""
    retried: int
    """The number of refits that collapsed, and were done again with one covariance for all clusters."""
    failed: int
    """The number of refits that collapsed for good. They count as zero."""


def stability_of(labels: Ints, refits: Sequence[Ints | None], clusters: int, retried: int = 0) -> Stability:
    """Each refit gives the same herds' labels, or None if it failed."""
    total, fitted = np.zeros(clusters), [again for again in refits if again is not None]
    for again in fitted:
        shared = cross_counts(labels, again, clusters, clusters)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        total += (shared / np.maximum(either, 1)).max(axis=1)
    return Stability(tuple((total / len(refits)).tolist()), len(refits), retried, len(refits) - len(fitted))


def cross_counts(first: Ints, second: Ints, rows: int, columns: int) -> Ints:
    """(rows, columns): the herds in each pair of groups, which count from 0."""
    return np.bincount(first.astype(np.int64) * columns + second, minlength=rows * columns).reshape(rows, columns)


def rand_indices(counts: Ints) -> tuple[float, float]:
    """The share of pairs of herds on which the two agree, and Hubert and Arabie's version that is 0 by chance."""

    def pairs(sizes: np.ndarray) -> int:
        return int((sizes * (sizes - 1) // 2).sum())

    both, first, second, total = (pairs(sizes) for sizes in (counts, counts.sum(1), counts.sum(0), counts.sum()))
    rand = (total + 2 * both - first - second) / total
    room = total * (first + second) - 2 * first * second
    return rand, 2 * (total * both - first * second) / room if room else 1.0
