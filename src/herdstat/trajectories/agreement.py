"""How far two clusterings of the same herds agree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Table, read_table
from herdstat.errors import DataError
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Ints
from herdstat.trajectories.covariates import herd_positions
from herdstat.trajectories.crossing import cross_counts, rand_indices

_MOST_GROUPS = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClusterAgreement(Result):
    view: ClassVar[str] = "trajectory_companions.agreement_document"
    names: tuple[str, str]
    """What the rows and the columns are clusters of."""
    groups: tuple[object, ...]
    """The other clustering's labels."""
    counts: tuple[tuple[int, ...], ...]
    rand: float
    adjusted_rand: float

    @property
    def n_herds(self) -> int:
        return sum(map(sum, self.counts))

    @property
    def table(self) -> pd.DataFrame:
        """Herds by this clustering (rows) and the other (columns)."""
        rows = pd.RangeIndex(1, len(self.counts) + 1, name=self.names[0])
        return pd.DataFrame(self.counts, index=rows, columns=pd.Index(self.groups, name=self.names[1]))

    def to_dict(self) -> dict[str, Any]:
        indices = {"rand": self.rand, "adjusted_rand": self.adjusted_rand, "n_herds": self.n_herds}
        return plain({**indices, "table": self.counts, "columns": self.groups, "notes": self.origin.notes})


def agreement_between(
    ids: np.ndarray, labels: Ints, by: str, id_column: str, other: Any, origin: Origin
) -> ClusterAgreement:
    table, other_id = _as_table(other, ids, id_column)
    position, theirs = herd_positions(table, other_id, ids), table.labels("cluster")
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
    notes = (f"Herds that are in only one of the two clusterings were left out: {alone:,}.",) * bool(alone)
    rand, adjusted_rand = rand_indices(counts)
    other_name = getattr(other, "by", None) if isinstance(other, Result) else None
    inputs = origin.inputs + inputs_of(table.path)
    return ClusterAgreement(
        origin=Origin(f"{origin.call}.agreement(other)", origin.seed, notes, inputs),
        names=(by, other_name if other_name and other_name != by else "other"),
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
