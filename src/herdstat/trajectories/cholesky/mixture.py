"""One of the paper's mixtures: its model, the coordinates it lives in, fitting it and placing herds in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from herdstat.errors import require_choice
from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.cholesky.e_step import LOG_DF, LOG_WEIGHT, MEAN, PackedHerds, place, row_length, workspace
from herdstat.trajectories.cholesky.em import COLLAPSED, CONVERGED, FIRST_DF, Constraints, iterate
from herdstat.trajectories.courses import Courses, canonical_order, coordinates, helmert

NO_PARTITIONS = np.empty((0, 0), np.int64)
COVARIANCES = ("EEI", "EEA", "EVI", "VEI", "VEA", "VVI", "EVA", "VVA")
"""T Equal or Variable, D Equal or Variable, D Isotropic or Anisotropic. Each comes after those that it contains."""
DISTRIBUTIONS = ("normal", "t")
MEANS = ("free", "linear")


@dataclass(frozen=True)
class CholeskyModel:
    clusters: int
    covariance: str = "EEA"
    distribution: str = "normal"
    means: str = "free"

    def __post_init__(self) -> None:
        require_choice("covariance", self.covariance, COVARIANCES)

    @property
    def equal_t(self) -> bool:
        return self.covariance[0] == "E"

    @property
    def equal_d(self) -> bool:
        return self.covariance[1] == "E"

    @property
    def isotropic(self) -> bool:
        return self.covariance[2] == "I"

    def contains(self, other: "CholeskyModel") -> bool:
        """Whether `other` is this model with as many constraints or more."""
        pairs = zip(self.covariance, other.covariance, strict=True)
        return (
            (self.clusters, self.distribution) == (other.clusters, other.distribution)
            and other.means in (self.means, "linear")
            and all(ours == theirs or ours in "VA" for ours, theirs in pairs)
        )

    def n_parameters(self, dim: int, line_terms: int) -> int:
        """`line_terms` is the number of coefficients in a linear mean."""
        t_terms = dim * (dim - 1) // 2 * (1 if self.equal_t else self.clusters)
        d_terms = (1 if self.isotropic else dim) * (1 if self.equal_d else self.clusters)
        mean_terms = (dim if self.means == "free" else line_terms) * self.clusters
        return self.clusters - 1 + mean_terms + t_terms + d_terms + (self.distribution == "t")

    def fewest_herds(self, dim: int, complete_share: float = 1.0) -> float:
        """The smallest cluster that has not collapsed.

        A regression on the earlier times fits `dim` herds exactly, and it is herds without gaps that pin it down.
        """
        if self.equal_t and self.equal_d:
            return 2.0
        if self.equal_t and self.isotropic:
            return 4.0
        return max(4, dim + 2) / max(complete_share, 1 / 3)


@dataclass(frozen=True)
class Space:
    """The map from herds' values to a mixture's coordinates. New herds go through the same one."""

    by: str
    times: Floats
    centre: float = 0.0
    scale: float = 1.0
    """One scale for all times, since an isotropic model compares them."""
    blur: float = 0.0
    """A variance that is added to every coordinate of every herd."""

    @cached_property
    def contrasts(self) -> Floats:
        """(dim, columns). Shapes sum to zero, so they take Helmert's contrasts."""
        return helmert(len(self.times)) if self.by == "shape" else np.eye(1 if self.by == "trend" else len(self.times))

    @property
    def dim(self) -> int:
        return len(self.contrasts)

    @cached_property
    def line(self) -> Floats:
        """The vectors that span straight lines in time. A shape has no level, so it has only the slope."""
        slope = (self.times - self.times.mean())[: self.contrasts.shape[1]] / (np.ptp(self.times) or 1.0)
        return np.array([slope] if self.by == "shape" else [np.ones_like(slope), slope]) @ self.contrasts.T

    def herds(self, values: Floats) -> "Herds":
        """`values` is (herds, times), with NaN in the gaps."""
        features = (coordinates(self.by, values, self.times) - self.centre) / self.scale
        missing, rows = np.isnan(features), canonical_order(features)
        filled = known = np.nan_to_num(features)
        if missing.any():
            rows = rows[np.lexsort((*np.packbits(missing[rows], axis=1).T, missing[rows].sum(axis=1)))]
            filled = _interpolated(known, missing, self.times)
        missing = missing[rows]
        is_new = np.r_[True, (missing[1:] != missing[:-1]).any(axis=1)]
        gaps = np.column_stack([missing[is_new].sum(axis=1), np.argsort(~missing[is_new], axis=1, kind="stable")])
        by_time, filled, gaps = map(np.ascontiguousarray, (known[rows].T, filled[rows], gaps))
        packed = PackedHerds(by_time, filled, np.cumsum(is_new) - 1, gaps, self.contrasts, float(self.blur))
        return Herds(self, packed, rows)


@dataclass(frozen=True)
class Herds:
    """Herds in an order that depends on their values alone, so that the order of the input changes nothing."""

    space: Space
    sample: PackedHerds
    rows: Ints
    """Each herd's row in the array that it came from."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def complete_share(self) -> float:
        """The share of herds that missed no visit."""
        return float((self.sample.gaps[self.sample.pattern, 0] == 0).mean())

    @cached_property
    def points(self) -> Floats:
        """(herds, dim), with a rough guess in the gaps."""
        return self.sample.filled @ self.space.contrasts.T

    def take(self, chosen: Ints) -> "Herds":
        """The herds at these positions, which may repeat."""
        chosen, whole = np.sort(chosen), self.sample
        values = np.ascontiguousarray(whole.values[:, chosen])
        part = whole._replace(values=values, filled=whole.filled[chosen], pattern=whole.pattern[chosen])
        return Herds(self.space, part, self.rows[chosen])

    def at_most(self, most: int, random: np.random.Generator) -> "Herds":
        return self if len(self) <= most else self.take(random.choice(len(self), most, replace=False))


@dataclass(frozen=True)
class Mixture:
    model: CholeskyModel
    space: Space
    parameters: Floats
    """One row for each cluster, laid out as `e_step` says."""
    trace: Floats
    """The log-likelihood after each EM step."""
    status: int

    @property
    def collapsed(self) -> bool:
        return self.status == COLLAPSED

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED

    @property
    def loglik(self) -> float:
        return -math.inf if self.collapsed else float(self.trace[-1])

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters(self.space.dim, len(self.space.line))

    @property
    def weights(self) -> Floats:
        return np.exp(self.parameters[:, LOG_WEIGHT])

    @property
    def df(self) -> float:
        return math.exp(self.parameters[0, LOG_DF]) if self.model.distribution == "t" else math.inf

    @property
    def means(self) -> Floats:
        """(clusters, dim)"""
        return self.parameters[:, MEAN : MEAN + self.space.dim]

    @property
    def covariances(self) -> Floats:
        """(clusters, dim, dim): T⁻¹DT⁻ᵀ, which for the t is its scale matrix."""
        dim = self.space.dim
        inverse_t = np.linalg.inv(self.parameters[:, MEAN + 2 * dim :].reshape(-1, dim, dim))
        variances = np.exp(self.parameters[:, None, MEAN + dim : MEAN + 2 * dim])
        return (inverse_t * variances) @ inverse_t.transpose(0, 2, 1)

    def bic(self, herds: int) -> float:
        return -2.0 * self.loglik + self.n_parameters * math.log(herds)

    def place(self, herds: Herds) -> tuple[Floats, float]:
        """Memberships (herds, clusters) in the order of `herds`, and their log-likelihood."""
        memberships = np.empty((len(herds), self.model.clusters))
        totals, scratch = workspace(herds.sample, self.model.clusters)
        loglik = place(herds.sample, self.parameters, self.model.distribution == "t", totals, scratch, memberships)
        return memberships, loglik

    def labels(self, herds: Herds) -> Ints:
        return self.place(herds)[0].argmax(axis=1)

    def probabilities(self, courses: Courses) -> Floats:
        """(herds, clusters), in the order of `courses`."""
        herds = replace(self.space, times=courses.times.positions).herds(courses.values)
        return self.place(herds)[0][np.argsort(herds.rows)]

    def reordered(self, order: Ints) -> "Mixture":
        return replace(self, parameters=self.parameters[order])


def run_em(
    herds: Herds,
    model: CholeskyModel,
    *,
    partitions: Ints = NO_PARTITIONS,
    like: Sequence[Mixture] = (),
    steps: int,
    tolerance: float,
) -> list[Mixture]:
    """EM from each partition (·, herds), then from each mixture in `like`. `tolerance` is the gain for each herd."""
    space, count = herds.space, len(partitions) + len(like)
    starts = np.empty((count, model.clusters, row_length(space.dim)))
    starts[:] = blank_row(space.dim)
    for start, mixture in zip(starts[len(partitions) :], like, strict=True):
        start[:] = mixture.parameters
    basis = space.line if model.means == "linear" else space.line[:0]
    fewest = model.fewest_herds(space.dim, herds.complete_share)
    constraints = Constraints(model.equal_t, model.equal_d, model.isotropic, model.distribution == "t", basis, fewest)
    totals, scratch = workspace(herds.sample, model.clusters)
    history, traces = np.empty((3, *starts.shape[1:])), np.empty((count, steps))
    statuses = np.empty((count, 2), np.int64)
    iterate(
        herds.sample,
        constraints,
        starts,
        partitions,
        tolerance * len(herds),
        totals,
        scratch,
        history,
        traces,
        statuses,
    )
    return [
        Mixture(model, space, starts[run], traces[run, :taken], status)
        for run, (status, taken) in enumerate(statuses.tolist())
    ]


def best_of(mixtures: Sequence[Mixture]) -> Mixture:
    return max(mixtures, key=lambda mixture: mixture.loglik)


@cache
def blank_row(dim: int) -> Floats:
    """The parameters of a standard normal."""
    row = np.zeros(row_length(dim))
    row[LOG_DF] = math.log(FIRST_DF)
    row[MEAN + 2 * dim :] = np.eye(dim).ravel()
    row.flags.writeable = False
    return row


def _interpolated(values: Floats, missing: np.ndarray, times: Floats) -> Floats:
    """Fill each gap with that time's mean, plus the herd's own distance from the mean at its nearest visits."""
    means = values.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
    nearness = 1.0 / (np.subtract.outer(times, times) ** 2 + np.eye(len(times)))
    seen = (~missing).astype(float)
    return np.where(missing, means + ((values - means) * seen) @ nearness / (seen @ nearness), values)
