"""What the herds in each cluster have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Table
from herdstat.errors import DataError
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.seeds import generator
from herdstat.trajectories.covariates import Covariate, UnsuitableCovariate, herd_positions, summarise
from herdstat.trajectories.crossing import cross_counts

PERMUTATIONS = 1999
_MOST_HERDS_PERMUTED = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClusterProfile(Result):
    view: ClassVar[str] = "trajectory_companions.profile_document"
    rows: tuple[tuple[Any, ...], ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each covariate, level and cluster. A number has a `mean` and `sd` in place of levels."""
        columns = ["covariate", "level", "cluster", "herds", "share", "mean", "sd", "p"]
        return pd.DataFrame(self.rows, columns=columns)

    def to_dict(self) -> dict[str, Any]:
        return plain({"table": self.table, "notes": self.origin.notes})


def profile_of(
    ids: np.ndarray, labels: Ints, table: Table, id_column: str, names: Sequence[str] | None, origin: Origin
) -> ClusterProfile:
    """Without `names`, every column that can describe a herd."""
    position = herd_positions(table, id_column, ids)
    used = np.flatnonzero(position >= 0)
    if not len(used):
        raise DataError(f"In {table.source}, column '{id_column}' has none of the clustered herds, such as '{ids[0]}'.")
    rows, notes = [], []
    for name in names or [name for name in table.names if name != id_column]:
        try:
            covariate = summarise(table, name, used, position[used], len(ids))
        except UnsuitableCovariate:
            if names:
                raise
            notes.append(f"'{name}' was passed over: it is empty, or has too many different labels.")
            continue
        unknown = int(np.isnan(covariate.values).sum())
        notes += [covariate.note, f"'{name}' is unknown for {unknown:,} of {len(ids):,} herds." * bool(unknown)]
        rows += _rows(covariate, labels, generator(origin.seed or 0, 5))
    if not rows:
        raise DataError(f"There are no covariates in {table.source}, beside '{id_column}'.")
    call = f"{origin.call}.profile({list(names) if names else 'covariates'})"
    inputs = origin.inputs + inputs_of(table.path)
    return ClusterProfile(
        origin=Origin(call, origin.seed, (*table.notes, *filter(None, notes)), inputs), rows=tuple(rows)
    )


def _rows(covariate: Covariate, labels: Ints, random: np.random.Generator) -> list[tuple[Any, ...]]:
    clusters, known = int(labels.max()) + 1, ~np.isnan(covariate.values)
    values, labels = covariate.values[known], labels[known]
    if covariate.levels is None:
        ranks = pd.Series(values).rank().to_numpy()
        p = _association_p(ranks[:, None], labels, random)
        by_cluster = pd.Series(values).groupby(labels).agg(["count", "mean", "std"]).reindex(range(clusters))
        return [
            (covariate.name, None, cluster, int(np.nan_to_num(count)), np.nan, mean, sd, p)
            for cluster, (count, mean, sd) in enumerate(by_cluster.itertuples(index=False), start=1)
        ]
    counts = cross_counts(values.astype(int), labels, len(covariate.levels), clusters)
    shares = counts / np.where(counts.any(axis=0), counts.sum(axis=0), np.nan)
    p = _association_p((values[:, None] == np.unique(values)[1:]).astype(float), labels, random)
    return [
        (covariate.name, level, cluster + 1, int(counts[code, cluster]), shares[code, cluster], np.nan, np.nan, p)
        for code, level in enumerate(covariate.levels)
        for cluster in range(clusters)
    ]


def _association_p(scores: Floats, labels: Ints, random: np.random.Generator) -> float:
    """Test n × the sum of squared canonical correlations of `scores` (herds, ·) with the clusters.

    On indicators of levels that is Pearson's χ², and on ranks Kruskal and Wallis's statistic.
    """
    groups = labels[:, None] == np.unique(labels)[1:]
    if not groups.size or not scores.size or not np.ptp(scores):
        return np.nan
    first, second = (np.linalg.qr(part - part.mean(axis=0))[0] for part in (scores, groups))
    observed = ((first.T @ second) ** 2).sum()
    if len(labels) > _MOST_HERDS_PERMUTED:
        from scipy.special import chdtrc

        return float(chdtrc(first.shape[1] * second.shape[1], len(labels) * observed))
    shuffled = [((first.T @ second[random.permutation(len(labels))]) ** 2).sum() for _ in range(PERMUTATIONS)]
    return float((1 + (np.array(shuffled) >= observed - 1e-12).sum()) / (1 + PERMUTATIONS))
