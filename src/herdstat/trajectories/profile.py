"""Covariates beside the clusters: what the herds of each have in common, and one herd's visits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Table
from herdstat.data.nouns import Noun
from herdstat.data.spelling import as_text, truth
from herdstat.errors import DataError, HerdstatError, did_you_mean
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.seeds import generator
from herdstat.trajectories.partitions import cross_counts
from herdstat.trajectories.reading import HerdResults
from herdstat.trajectories.times import Times

MOST_LEVELS = 30
PERMUTATIONS = 1999
_MOST_HERDS_PERMUTED = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClusterProfile(Result):
    """The clusters set against covariates, as `Clustering.profile` returns them."""

    view: ClassVar[str] = "trajectory_companions.profile_document"
    noun: Noun
    """The word for what was clustered."""
    rows: tuple[tuple[Any, ...], ...]
    """The rows of `table`."""

    @property
    def table(self) -> pd.DataFrame:
        """There is a row for each covariate, level and cluster. A number has a `mean` and `sd` in place of levels."""
        columns = ["covariate", "level", "cluster", "herds", "share", "mean", "sd", "p"]
        return pd.DataFrame(self.rows, columns=columns)

    def to_dict(self) -> dict[str, Any]:
        return plain({"table": self.table, "notes": self.origin.notes})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HerdVisits(Result):
    """One herd's results, visit by visit, as `Clustering.herd` returns them."""

    view: ClassVar[str] = "trajectory_companions.herd_document"
    herd: str
    """The herd's identifier."""
    noun: Noun
    """The word for what was clustered."""
    value_name: str
    """What the results are called."""
    time_name: str
    """What the times are called."""
    times: Times
    """The times of the visits."""
    results: tuple[Floats, ...]
    """The animals' results at each visit."""
    colour: str | None
    """The column that colours the boxplots, if one was named."""
    states: tuple[str, ...]
    """The value of that column at each visit."""

    @property
    def table(self) -> pd.DataFrame:
        """There is a row for each visit, with the number of results, their mean and their quartiles."""
        quartiles = np.array([np.quantile(results, (0.25, 0.5, 0.75)) for results in self.results]).T
        columns: dict[str, Any] = {"time": self.times.labels, "results": list(map(len, self.results))}
        columns["mean"] = [results.mean() for results in self.results]
        columns |= dict(zip(("lower_quartile", "median", "upper_quartile"), quartiles, strict=True))
        return pd.DataFrame(columns | ({"colour": self.states} if self.colour else {}))

    def to_dict(self) -> dict[str, Any]:
        return plain({"herd": self.herd, "colour": self.colour, "table": self.table})


class UnsuitableCovariate(DataError):
    """A column, such as a name or a tag number, with too many different labels to describe herds."""


@dataclass(frozen=True)
class Covariate:
    """One value for each herd, or each visit, from however many rows it has."""

    name: str
    values: Floats
    """A number, or an index into `levels`; NaN where unknown."""
    levels: tuple[str, ...] | None
    note: str
    """How rows that differ were combined, if any did."""


def _summarise(table: Table, name: str, rows: Ints, group: Ints, groups: int, herd: str) -> Covariate:
    """Numbers are averaged, yes/no is yes if it ever is, and other labels take the commonest."""
    if table.kind(name) == "number":
        numbers = table.numbers(name)
        if not np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
            by_group = pd.Series(numbers[rows]).groupby(group)
            note = f"'{name}' is each {herd}'s mean." if (by_group.max() > by_group.min()).any() else ""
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
        chosen = np.where(counts[:, yes] > 0, yes, 1 - yes)
        rule = f"'{levels[yes]}' for each {herd} in which it ever is"
    else:
        chosen, rule = counts.argmax(axis=1), f"each {herd}'s commonest value"
    note = f"'{name}' is {rule}." if varies else ""
    return Covariate(name, np.where(counts.any(axis=1), chosen, np.nan), levels, note)


def visits_of(reading: HerdResults, herd: object, colour: str | None, origin: Origin) -> HerdVisits:
    name, names = as_text(herd), list(map(as_text, reading.courses.ids))
    chosen = np.flatnonzero(reading.herd == names.index(name)) if name in names else np.empty(0, int)
    if not len(chosen):
        hint = "" if name in names else did_you_mean(name, names[:10_000])
        raise HerdstatError(f"There are no results for the {reading.recipe.noun.one} '{name}'.{hint}")
    times, visit = np.unique(reading.time[chosen], return_inverse=True)
    states: tuple[str, ...] = ()
    if colour is not None:
        covariate = _summarise(reading.table, colour, reading.row[chosen], visit, len(times), "visit")
        states = tuple(
            "unknown" if np.isnan(value) else covariate.levels[int(value)] if covariate.levels else f"{value:.4g}"
            for value in covariate.values
        )
    return HerdVisits(
        origin=Origin(f"{origin.call}.herd({name!r}, colour={colour!r})", None, (), origin.inputs),
        herd=name,
        noun=reading.recipe.noun,
        value_name=reading.courses.value_name,
        time_name=reading.recipe.time or "time",
        times=reading.courses.times.take(times),
        results=tuple(reading.value[chosen[visit == index]] for index in range(len(times))),
        colour=colour,
        states=states,
    )


def profile_of(
    ids: np.ndarray, labels: Ints, table: Table, id_column: str, names: Sequence[str] | None, noun: Noun, origin: Origin
) -> ClusterProfile:
    """Without `names`, every column that can describe a herd."""
    position = table.labels(id_column).places_in(list(map(as_text, ids)))
    used = np.flatnonzero(position >= 0)
    if not len(used):
        raise DataError(f"In {table.source}, column '{id_column}' has none of the clustered herds, such as '{ids[0]}'.")
    rows, notes = [], []
    for name in names or [name for name in table.names if name != id_column]:
        try:
            covariate = _summarise(table, name, used, position[used], len(ids), noun.one)
        except UnsuitableCovariate:
            if names:
                raise
            notes.append(f"'{name}' was passed over: it is empty, or has too many different labels.")
            continue
        unknown = int(np.isnan(covariate.values).sum())
        notes += [
            covariate.note,
            f"'{name}' is unknown for {unknown:,} of {noun.counted(len(ids))}." if unknown else "",
        ]
        rows += _rows(covariate, labels, generator(origin.seed or 0, 5))
    if not rows:
        raise DataError(f"There are no covariates in {table.source}, beside '{id_column}'.")
    call = f"{origin.call}.profile({list(names) if names else 'covariates'})"
    inputs = origin.inputs + inputs_of(table.path)
    return ClusterProfile(
        origin=Origin(call, origin.seed, (*table.notes, *filter(None, notes)), inputs), noun=noun, rows=tuple(rows)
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
