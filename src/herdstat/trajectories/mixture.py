"""One mixture: fit it from several starts, and place herds in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.em.driver import COLLAPSED, CONVERGED, iterate
from herdstat.trajectories.em.expectation import place
from herdstat.trajectories.em.layout import FIRST_DF, LOG_DF, LOG_WEIGHT, MEAN, Constraints, row_length, workspace
from herdstat.trajectories.models import Model
from herdstat.trajectories.sample import Geometry, Herds

NO_PARTITIONS = np.empty((0, 0), np.int64)


@dataclass(frozen=True)
class Mixture:
    model: Model
    geometry: Geometry
    parameters: Floats
    """One row for each cluster, laid out as `em.layout` says."""
    trace: Floats
    """The log-likelihood after each EM step."""
    outcome: int

    @property
    def collapsed(self) -> bool:
        return self.outcome == COLLAPSED

    @property
    def converged(self) -> bool:
        return self.outcome == CONVERGED

    @property
    def loglik(self) -> float:
        return -math.inf if self.collapsed else float(self.trace[-1])

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters(self.geometry.dim, len(self.geometry.line))

    @property
    def weights(self) -> Floats:
        return np.exp(self.parameters[:, LOG_WEIGHT])

    @property
    def df(self) -> float:
        return math.exp(self.parameters[0, LOG_DF]) if self.model.distribution == "t" else math.inf

    @property
    def means(self) -> Floats:
        """(clusters, dim)"""
        return self.parameters[:, MEAN : MEAN + self.geometry.dim]

    @property
    def covariances(self) -> Floats:
        """(clusters, dim, dim): T⁻¹DT⁻ᵀ, which for the t is its scale matrix."""
        dim = self.geometry.dim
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

    def reordered(self, order: Ints) -> "Mixture":
        return replace(self, parameters=self.parameters[order])


def run_em(
    herds: Herds,
    model: Model,
    *,
    partitions: Ints = NO_PARTITIONS,
    like: Sequence[Mixture] = (),
    steps: int,
    tolerance: float,
) -> list[Mixture]:
    """EM from each partition (·, herds), then from each mixture in `like`. `tolerance` is the gain for each herd."""
    geometry, count = herds.geometry, len(partitions) + len(like)
    starts = np.empty((count, model.clusters, row_length(geometry.dim)))
    starts[:] = blank_row(geometry.dim)
    for start, mixture in zip(starts[len(partitions) :], like, strict=True):
        start[:] = mixture.parameters
    basis = geometry.line if model.means == "linear" else geometry.line[:0]
    fewest = model.fewest_herds(geometry.dim, herds.complete_share)
    constraints = Constraints(model.equal_t, model.equal_d, model.isotropic, model.distribution == "t", basis, fewest)
    totals, scratch = workspace(herds.sample, model.clusters)
    history, traces = np.empty((3, *starts.shape[1:])), np.empty((count, steps))
    outcomes = np.empty((count, 2), np.int64)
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
        outcomes,
    )
    return [
        Mixture(model, geometry, starts[run], traces[run, :taken], outcome)
        for run, (outcome, taken) in enumerate(outcomes.tolist())
    ]


def best_of(mixtures: Sequence[Mixture]) -> Mixture:
    return max(mixtures, key=lambda mixture: mixture.loglik)


def one_cluster(herds: Herds) -> Mixture:
    """The multivariate normal that fits best."""
    everyone = np.zeros((1, len(herds)), np.int64)
    return run_em(herds, Model(1), partitions=everyone, steps=200, tolerance=1e-8)[0]


@cache
def blank_row(dim: int) -> Floats:
    """The parameters of a standard normal."""
    row = np.zeros(row_length(dim))
    row[LOG_DF] = math.log(FIRST_DF)
    row[MEAN + 2 * dim :] = np.eye(dim).ravel()
    row.flags.writeable = False
    return row
