"""The result of `hs.cluster`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from herdstat.data import Data, read_table
from herdstat.errors import HerdstatError
from herdstat.results.files import PathName
from herdstat.results.result import Result, plain
from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.agreement import ClusterAgreement, agreement_between
from herdstat.trajectories.evidence import Evidence
from herdstat.trajectories.herd import HerdVisits, visits_of
from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.placing import place_new
from herdstat.trajectories.profile import ClusterProfile, profile_of
from herdstat.trajectories.reading.courses import Courses, Reading, read_courses
from herdstat.trajectories.reading.recipe import Recipe
from herdstat.trajectories.slopes import fit_lines
from herdstat.trajectories.space import Space
from herdstat.trajectories.stability import Stability
from herdstat.trajectories.surplus import Surplus

Covariates: TypeAlias = Data | pd.Series | list[str] | tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Clustering(Result):
    """Clusters count from 1: from the lowest level up, or for trend and shape from the lowest slope up."""

    view: ClassVar[str] = "trajectories.clustering"
    method: str
    gaps: str
    loglik: float
    recipe: Recipe
    courses: Courses
    """The herds that were clustered, as observed."""
    all_times: Floats
    space: Space
    mixture: Mixture
    posterior: Floats
    tried: tuple[dict[str, Any], ...]
    unplaced: tuple[tuple[object, str], ...]
    evidence: Evidence | None
    """The test against one cluster, where one was run."""
    surplus: Surplus | None
    """The model with a lower BIC, where its further clusters only cut up real ones, or one skewed group."""
    stability: Stability | None
    covariates: ClusterProfile | None = None
    """The profile that was asked for in the call."""
    reading: Reading | None = None
    """The rows behind the courses. They are neither saved nor pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "reading": None}

    @property
    def by(self) -> str:
        return self.space.by

    @property
    def n_clusters(self) -> int:
        return self.mixture.model.clusters

    @property
    def n_herds(self) -> int:
        return len(self.courses)

    @property
    def converged(self) -> bool:
        return self.mixture.converged

    @property
    def labels(self) -> Ints:
        """Each herd's cluster, counting from 0."""
        return self.posterior.argmax(axis=1)

    @property
    def membership(self) -> pd.DataFrame:
        """`id`, `cluster` and the `probability` of that cluster."""
        columns = {"id": self.courses.ids, "cluster": self.labels + 1, "probability": self.posterior.max(axis=1)}
        return pd.DataFrame(columns)

    @property
    def probabilities(self) -> pd.DataFrame:
        """Each herd's probability of every cluster."""
        return pd.DataFrame(self.posterior, pd.Index(self.courses.ids, name="id", copy=True), self._numbers, copy=True)

    @property
    def left_out(self) -> pd.DataFrame:
        """Herds that could not be clustered: `id` and `reason`."""
        return pd.DataFrame(self.unplaced, columns=["id", "reason"])

    @property
    def herds(self) -> pd.DataFrame:
        """Every herd: `membership`, with `slopes` for trend, and then those left out with their `reason`."""
        placed = self.membership.merge(self.slopes) if self.by == "trend" else self.membership
        if not self.unplaced:
            return placed
        return pd.concat([placed.astype({"cluster": "Int64"}), self.left_out], ignore_index=True)

    @property
    def table(self) -> pd.DataFrame:
        """Every model tried, from the lowest BIC, which is the best."""
        return pd.DataFrame(self.tried).astype(dict.fromkeys(["loglik", "bic", "icl", "df"], float))

    @property
    def slopes(self) -> pd.DataFrame:
        """Each herd's least-squares slope, with its 95% interval where it has three visits or more."""
        lines = fit_lines(self.courses.values, self.courses.times.positions)
        lower, upper = lines.interval()
        columns = {"slope": lines.slope, "se": lines.se, "lower": lower, "upper": upper, "visits": lines.visits}
        return self.membership[["id", "cluster"]].assign(**columns)

    @property
    def means(self) -> pd.DataFrame:
        """The observed mean of each cluster (rows) at each time."""
        values = pd.DataFrame(self.courses.values, columns=list(self.courses.times.labels))
        return values.groupby(self.labels + 1).mean().reindex(self._numbers)

    @property
    def summary(self) -> pd.DataFrame:
        """For each cluster: its size and share, its mean, the range of that mean over time, slope and stability."""
        lines = fit_lines(self.courses.values, self.courses.times.positions)
        herds = pd.DataFrame({"mean": lines.mean_value, "slope": lines.slope}).groupby(self.labels + 1)
        means = self.means
        columns = {
            "herds": herds.size(),
            "share": herds.size() / len(self.courses),
            "mean": herds["mean"].mean(),
            "lowest": means.min(axis=1),
            "highest": means.max(axis=1),
            "slope": herds["slope"].mean(),
            "stability": self.stability.jaccard if self.stability else np.nan,
        }
        return pd.DataFrame(columns, index=self._numbers).reset_index()

    def predict(self, new: Data, *, sheet: str | int | None = None) -> pd.DataFrame:
        """`id`, `cluster` and `probability` for each herd in `new`, which is laid out like the first data.

        If a herd cannot be placed its cluster is missing, and a column `reason` says why.
        """
        reading = read_courses(new, self.recipe, sheet)
        frame = place_new(reading.courses, self.space, self.mixture, self.courses.times, self.all_times)
        frame.attrs["notes"] = list(reading.notes)
        return frame

    def profile(self, covariates: Covariates, *, sheet: str | int | None = None) -> ClusterProfile:
        """The clusters against covariates: names of columns in the data, a table of herds, or a Series by herd."""
        if isinstance(covariates, pd.Series):
            covariates = covariates.rename_axis(self.recipe.id).reset_index(name=covariates.name or "covariate")
        is_column = isinstance(covariates, str) and (
            (self.reading is not None and covariates in self.reading.table) or "." not in covariates
        )
        if is_column or isinstance(covariates, list | tuple):
            names = list(map(str, covariates)) if isinstance(covariates, list | tuple) else [str(covariates)]
            table, id_column = self._rows().table, self.recipe.id
        else:
            table, names = read_table(covariates, [], optional=[self.recipe.id, "id"], sheet=sheet), None
            id_column = "id" if "id" in table and self.recipe.id not in table else self.recipe.id
        return profile_of(self.courses.ids, self.labels, table, id_column, names, self.origin)

    def agreement(self, other: Any) -> ClusterAgreement:
        """Compare with another result, a table with `id` and `cluster`, or a dict or Series from herd to cluster."""
        return agreement_between(self.courses.ids, self.labels, self.by, self.recipe.id, other, self.origin)

    def herd(self, id: object, colour: str | None = None) -> HerdVisits:
        """One herd's results at each time. Its `plot()` gives boxplots, coloured by the column `colour`."""
        return visits_of(self._rows(), id, colour, self.origin)

    def save(self, path: PathName) -> Path:
        """Write a JSON file for `hs.load`. It holds each herd's identifier and means."""
        from herdstat.trajectories.saving import save_clustering

        return save_clustering(self, path)

    def to_dict(self) -> dict[str, Any]:
        model = self.mixture.model
        described = {"covariance": model.covariance, "distribution": model.distribution, "means": model.means}
        return plain(
            {
                "by": self.by,
                "method": self.method,
                "n_clusters": self.n_clusters,
                "n_herds": self.n_herds,
                "times": self.courses.times.labels,
                "model": {**described, "df": self.mixture.df},
                "loglik": self.loglik,
                "converged": self.converged,
                "one_cluster_test": self.evidence and {**vars(self.evidence), "p": self.evidence.p},
                "surplus": self.surplus and vars(self.surplus),
                "stability": self.stability and vars(self.stability),
                "summary": self.summary,
                "means": self.means.to_numpy(),
                "membership": self.membership,
                "left_out": self.left_out,
                **({"slopes": self.slopes} if self.by == "trend" else {}),
                **({"profile": self.covariates.table} if self.covariates else {}),
                "table": self.table,
                "notes": self.origin.notes,
            }
        )

    @property
    def _numbers(self) -> pd.Index:
        return pd.RangeIndex(1, self.n_clusters + 1, name="cluster")

    def _rows(self) -> Reading:
        if self.reading is None:
            raise HerdstatError(
                "A saved clustering does not keep the rows of its data. Pass a table, or cluster again."
            )
        return self.reading
