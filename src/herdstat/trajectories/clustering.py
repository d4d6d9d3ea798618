"""The result of `hs.cluster`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from herdstat.data import Data, read_table
from herdstat.data.spelling import some
from herdstat.errors import DataError, HerdstatError, require_choice
from herdstat.results import saved
from herdstat.results.files import PathName
from herdstat.results.result import Result, plain
from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.cholesky.e_step import row_length
from herdstat.trajectories.cholesky.mixture import Mixture
from herdstat.trajectories.courses import WAYS, Courses, dimensions, fit_lines, obstacles
from herdstat.trajectories.latent.model import LatentModel
from herdstat.trajectories.latent.selection import SimulationTest
from herdstat.trajectories.partitions import ClusterAgreement, Stability, agreement_between
from herdstat.trajectories.profile import ClusterProfile, HerdVisits, profile_of, visits_of
from herdstat.trajectories.reading import HerdResults, read_courses
from herdstat.trajectories.recipe import Recipe

METHODS = ("latent", "mixture", "kmeans")
Covariates: TypeAlias = Data | pd.Series | list[str] | tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Clustering(Result):
    """Herds grouped by their course over time, as `hs.cluster` returns them.

    Clusters count from 1: from the lowest level up, or for trend and shape from the lowest slope up.

    Examples
    --------
    >>> import herdstat as hs
    >>> animals = hs.example("antibodies")
    >>> levels = hs.cluster(animals, "herd", "year", "pp", where="age_months > 12", resamples=0)
    >>> levels.n_clusters, levels.outcome
    (4, 'measurement')
    >>> levels.predict(animals[animals["herd"] == "H03"])["cluster"].tolist()
    [4]
    >>> levels.profile("vaccinated").table.query("level == 'yes'")["herds"].tolist()
    [6, 6, 4, 5]
    >>> levels.agreement(levels).adjusted_rand
    1.0
    >>> len(levels.herd("H03").table)
    4
    """

    view: ClassVar[str] = "trajectories.clustering"
    by: str
    """The herds were clustered by trend, magnitude or shape."""
    method: str
    """The method was latent, mixture or kmeans."""
    outcome: str | None = None
    """The results were taken as a measurement, prevalence, count or score. The paper's methods take no kind."""
    gaps: str
    """Missed visits were passed over (observed) or filled at random (impute)."""
    loglik: float
    """The log-likelihood of the chosen model. For shapes it compares only with those in the same `table`."""
    converged: bool
    """Whether the fit had stopped improving when it ended."""
    recipe: Recipe
    """How the table was read, and how `predict` reads a new one."""
    courses: Courses
    """The herds that were clustered, with their mean at each time."""
    all_times: Floats
    """Every time in the data, including those that were left out."""
    latent: LatentModel | None = None
    """The fitted model, if the method was latent."""
    mixture: Mixture | None = None
    """The fitted model, if the method was mixture or kmeans."""
    posterior: Floats
    """The numbers in `probabilities`."""
    tried: tuple[dict[str, Any], ...]
    """The rows of `table`."""
    tests: tuple[SimulationTest, ...] = ()
    """The tests against simulated data that chose the number of clusters, in the order in which they were run."""
    unplaced: tuple[tuple[Any, str], ...]
    """The rows of `left_out`."""
    outliers: tuple[Any, ...] = ()
    """The herds that fit no cluster well. Each is put in the nearest, with a low probability."""
    stability: Stability | None = None
    """How well the clusters came back in resamples. It is None for one cluster, or without resamples."""
    covariates: ClusterProfile | None = field(default=None, metadata={"saved": False})
    """The profile that was asked for in the call. It is not saved."""
    reading: HerdResults | None = field(default=None, metadata={"saved": False})
    """The rows behind the courses. They are neither saved nor pickled."""

    def __post_init__(self) -> None:
        """Kernels check no bounds, so the shapes in a saved file are checked here."""
        require_choice("by", self.by, WAYS)
        require_choice("method", self.method, METHODS)
        times, clusters = len(self.courses.times), self.n_clusters
        dim = dimensions(self.by, times)
        saved.require_shape("times", self.courses.times.positions, times)
        saved.require_shape("values", self.courses.values, self.n_herds, times, finite=False)
        saved.require_shape("posterior", self.posterior, self.n_herds, clusters)
        if self.latent:
            saved.require_shape("means", self.latent.fit.means, 1, clusters, dim)
            saved.require_shape("weights", self.latent.fit.weights, 1, clusters + 1)
            saved.require_shape("spreads", self.latent.fit.spreads, 1, clusters)
        elif self.mixture:
            saved.require_shape("parameters", self.mixture.parameters, self.mixture.model.clusters, row_length(dim))
            saved.require_shape("means", self.mixture.means, clusters, self.mixture.space.dim)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "reading": None}

    @property
    def n_clusters(self) -> int:
        """The number of clusters, which may be one."""
        return self.posterior.shape[1]

    @property
    def n_herds(self) -> int:
        """The number of herds that were clustered."""
        return len(self.courses)

    @property
    def labels(self) -> Ints:
        """This array has each herd's cluster, counting from 0."""
        return self.posterior.argmax(axis=1)

    @property
    def membership(self) -> pd.DataFrame:
        """Each herd has a row, with its `id`, its `cluster` and the `probability` that it belongs there."""
        columns = {"id": self.courses.ids, "cluster": self.labels + 1, "probability": self.posterior.max(axis=1)}
        return pd.DataFrame(columns)

    @property
    def probabilities(self) -> pd.DataFrame:
        """Each herd has a row, with its probability of every cluster."""
        return pd.DataFrame(self.posterior, pd.Index(self.courses.ids, name="id", copy=True), self._numbers, copy=True)

    @property
    def left_out(self) -> pd.DataFrame:
        """Each herd that could not be clustered has a row, with its `id` and the `reason`."""
        return pd.DataFrame(self.unplaced, columns=["id", "reason"])

    @property
    def herds(self) -> pd.DataFrame:
        """This is `membership`, with `slopes` for trend, followed by the herds in `left_out`."""
        placed = self.membership.merge(self.slopes) if self.by == "trend" else self.membership
        if not self.unplaced:
            return placed
        return pd.concat([placed.astype({"cluster": "Int64"}), self.left_out], ignore_index=True)

    @property
    def table(self) -> pd.DataFrame:
        """Each model that was tried has a row, from the lowest BIC up. The column `chosen` marks the one kept."""
        return pd.DataFrame(
            [{name: np.nan if cell is None else cell for name, cell in row.items()} for row in self.tried]
        )

    @property
    def slopes(self) -> pd.DataFrame:
        """Each herd has a row with its least-squares slope, and with three visits or more its 95% interval."""
        lines = fit_lines(self.courses.values, self.courses.times.positions)
        lower, upper = lines.interval()
        columns = {"slope": lines.slope, "se": lines.se, "lower": lower, "upper": upper, "visits": lines.visits}
        return self.membership[["id", "cluster"]].assign(**columns)

    @property
    def means(self) -> pd.DataFrame:
        """Each cluster has a row, with the mean of its herds at each time."""
        values = pd.DataFrame(self.courses.values, columns=list(self.courses.times.labels))
        return values.groupby(self.labels + 1).mean().reindex(self._numbers)

    @property
    def summary(self) -> pd.DataFrame:
        """Each cluster has a row: its size, share, mean, lowest and highest mean over time, slope and stability."""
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

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return `herds`, `summary`, `means`, `probabilities` and `table` by name, and `profile` if there is one."""
        tables = {"herds": self.herds, "summary": self.summary, "means": self.means.reset_index()}
        tables |= {"probabilities": self.probabilities.rename(columns=str).reset_index(), "table": self.table}
        return tables | ({"profile": self.covariates.table} if self.covariates else {})

    def predict(self, new: Data, *, sheet: str | int | None = None) -> pd.DataFrame:
        """Place the herds of `new`, a table that is laid out like the first one, in these clusters.

        Returns a frame with each herd's `id`, `cluster` and `probability`. If a herd cannot be placed, its cluster is
        missing and a column `reason` says why. If any is far from every cluster, a column `outlier` marks it. A
        DataError is raised for a value that cannot be used and, except by trend, for a time that the first table did
        not have.
        """
        reading = read_courses(new, self.recipe, sheet)
        courses = reading.courses
        if self.by != "trend":
            if len(unknown := courses.times.take(np.flatnonzero(~np.isin(courses.times.positions, self.all_times)))):
                raise DataError(
                    f"The new {self.recipe.noun.many} were seen at {some(unknown.labels)}, and the clusters know only "
                    f"{some(self.courses.times.labels)}. Leave those visits out, or cluster them all again."
                )
            courses = courses.at_times(self.courses.times)
        reasons = obstacles(self.by, courses.values)
        usable, probabilities = reasons == "", np.full((len(courses), self.n_clusters), np.nan)
        far = np.zeros(len(courses), bool)
        if self.latent and usable.any():
            probabilities[usable], far[usable] = self.latent.place(courses.of_herds(usable))
        elif self.mixture and usable.any():
            probabilities[usable] = self.mixture.probabilities(courses.of_herds(usable))
        cluster = pd.Series(probabilities.argmax(axis=1) + 1, dtype="Int64").where(usable)
        frame = pd.DataFrame({"id": courses.ids, "cluster": cluster, "probability": probabilities.max(axis=1)})
        frame = frame.astype({"cluster": int}) if usable.all() else frame.assign(reason=reasons)
        frame.attrs["notes"] = list(reading.notes)
        if far.any():
            frame["outlier"] = far
            frame.attrs["notes"].append(
                f"Far from every cluster: {some(list(map(str, courses.ids[far])))}. Check the values and their "
                "units, and do not rely on the cluster that is given."
            )
        return frame

    def profile(self, covariates: Covariates, *, sheet: str | int | None = None) -> ClusterProfile:
        """Return the clusters set against covariates: names of columns, a table of herds, or a Series by herd.

        A DataError is raised if a covariate has over 30 labels, or the table has none of the herds. A saved
        clustering has no columns to name, and raises a HerdstatError for names.
        """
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
        return profile_of(self.courses.ids, self.labels, table, id_column, names, self.recipe.noun, self.origin)

    def agreement(self, other: Any) -> ClusterAgreement:
        """Return how far these clusters agree with others.

        `other` is a clustering, a table with `id` and `cluster`, or a dict or Series from herd to cluster. A DataError
        is raised if it lists a herd twice, or shares fewer than two herds with this one.
        """
        return agreement_between(self.courses.ids, self.labels, self.by, self.recipe, other, self.origin)

    def herd(self, id: object, colour: str | None = None) -> HerdVisits:
        """Return one herd's results at each time. Their `plot()` gives boxplots, coloured by the column `colour`.

        A HerdstatError is raised for an unknown herd, and by a saved clustering, which keeps no single results.
        """
        return visits_of(self._rows(), id, colour, self.origin)

    def save(self, path: PathName) -> Path:
        """Write a JSON file for `hs.load`, and return its path. It holds each herd's identifier and means.

        A HerdstatError is raised if the path does not end in .json, is one of the inputs or cannot be written.
        """
        return saved.save(path, "cluster", self, inputs=self.origin.inputs)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in plain JSON types, as `--json` prints it."""
        if self.mixture:
            chosen = vars(self.mixture.model) | {"df": self.mixture.df}
        else:
            (chosen,) = (row for row in self.tried if row["chosen"])
        return plain(
            {
                **{name: getattr(self, name) for name in ("by", "method", "outcome", "n_clusters", "n_herds")},
                "times": self.courses.times.labels,
                "model": {name: chosen.get(name) for name in ("covariance", "distribution", "means", "df")},
                "observation_model": self.latent and vars(self.latent.features.outcome),
                "loglik": self.loglik,
                "converged": self.converged,
                "tests": [vars(test) | {"passed": test.passed} for test in self.tests],
                "stability": self.stability and vars(self.stability),
                "summary": self.summary,
                "means": self.means.to_numpy(),
                "membership": self.membership,
                "outliers": self.outliers,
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

    def _rows(self) -> HerdResults:
        if self.reading is None:
            raise HerdstatError(
                "A saved clustering does not keep the rows of its data. Pass a table, or cluster again."
            )
        return self.reading
