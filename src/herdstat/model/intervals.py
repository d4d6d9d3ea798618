"""Intervals for every coefficient, standard deviation and dispersion of a fit."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from herdstat.engine.profile import Profile
from herdstat.errors import require_choice, require_proportion
from herdstat.families.normal import normal_quantile
from herdstat.model import tables
from herdstat.model.bootstrap import Bootstrap, bootstrap
from herdstat.model.boundaries import require_converged
from herdstat.model.core import Core
from herdstat.model.estimates import Estimates, jacobians, natural_vector
from herdstat.model.estimation import Estimation, estimate
from herdstat.runtime.arrays import Floats

METHODS = ("wald", "profile", "bootstrap")


@dataclass(frozen=True)
class Intervals:
    method: str
    limits: Floats
    """(2, coefficients + standard deviations + 1 for a dispersion)"""
    note: str = ""

    def applied(self, rows: list[tables.Row], first: int) -> list[tables.Row]:
        """`rows`, which start at parameter `first`, with these limits."""
        limits = self.limits[:, first:].T.tolist()
        return [row | {"lower": lower, "upper": upper} for row, (lower, upper) in zip(rows, limits, strict=False)]

    def table(self, core: Core) -> pd.DataFrame:
        rows = [row | {"kind": "coefficient", "group": ""} for row in tables.coefficient_rows(core)]
        rows += [row | {"kind": "sd", "estimate": row["sd"]} for row in tables.random_rows(core)]
        if name := core.family.dispersion_name:
            value = core.family.reported_dispersion(core.estimates.dispersion)
            rows.append({"kind": "dispersion", "part": "mean", "group": "", "term": name, "estimate": value})
        table = pd.DataFrame(self.applied(rows, 0))[["kind", "part", "group", "term", "estimate", "lower", "upper"]]
        table.attrs["notes"] = [self.note] * bool(self.note)
        return table


def find_intervals(
    core: Core, estimation: Estimation | None, method: str, level: float, draws: int, seed: int, jobs: int | None
) -> Intervals:
    require_choice("method", method, METHODS)
    require_converged(core, "find intervals")
    require_proportion("level", level)
    if method == "wald" or estimation is None:
        return Intervals("wald", _reported(core, _wald(core, level)))
    if method == "bootstrap":
        return bootstrap_intervals(core, bootstrap(estimation, draws, seed, jobs), level)
    by_ml = estimate(estimation.sample.by_ml()) if core.specification.reml else estimation
    note = "Profile intervals compare likelihoods, so they come from the ML fit." * core.specification.reml
    return Intervals(method, _reported(core, _profile(by_ml, level)), note)


def bootstrap_intervals(core: Core, draws: Bootstrap, level: float) -> Intervals:
    estimates, vectors = core.estimates, draws.vectors
    sds = [np.linalg.norm(vectors[:, cells], axis=1) for cells in _root_rows(estimates)]
    values = np.column_stack([vectors[:, : estimates.n_coefficients], *sds, vectors[:, -1]])
    limits = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    limits[:, np.flatnonzero(estimates.unidentified[: estimates.n_coefficients])] = np.nan
    return Intervals("bootstrap", _reported(core, limits), draws.note)


def _root_rows(estimates: Estimates) -> list[slice]:
    """For each standard deviation, the entries of the vector whose norm it is."""
    return [
        slice(first, first + len(term.names))
        for term, cells in zip(estimates.terms, estimates.root_slices, strict=True)
        for first in range(cells.start, cells.stop, len(term.names))
    ]


def _reported(core: Core, limits: Floats) -> Floats:
    """With the last column turned from the engine's dispersion into the family's, or dropped."""
    if not core.family.dispersion_name:
        return limits[:, :-1]
    ends = np.array([core.family.reported_dispersion(end) for end in limits[:, -1].tolist()])
    return np.column_stack([limits[:, :-1], ends[::-1] if core.family.dispersion_name == "theta" else ends])


def _wald(core: Core, level: float) -> Floats:
    """Standard deviations and the dispersion on the log scale; at zero they have no Wald interval."""
    estimates, signs = core.estimates, normal_quantile(level) * np.array([-1.0, 1.0])
    limits = [np.array([row["lower"], row["upper"]]) for row in tables.coefficient_rows(core, level)]
    with np.errstate(all="ignore"):
        for cells in [*_root_rows(estimates), slice(-1, None)]:
            entries = estimates.vector[cells]
            relative_error = np.sqrt(entries @ estimates.covariance[cells, cells] @ entries) / (entries @ entries)
            usable = np.nan if estimates.unidentified[cells].any() else 1.0
            limits.append(usable * np.linalg.norm(entries) * np.exp(signs * relative_error))
    return np.array(limits).T


def _profile(estimation: Estimation, level: float) -> Floats:
    estimates, components = estimation.estimates, estimation.components
    parameters = [solution.parameters for solution in estimation.solutions]
    at_origin = natural_vector(components, [0 * values for values in parameters])
    sd_cells = _root_rows(estimates)
    limits = np.full((estimates.n_coefficients + len(sd_cells) + 1, 2), np.nan)
    for component, solution, jacobian in zip(
        components, estimation.solutions, jacobians(components, parameters), strict=True
    ):
        profile = Profile([solution], level)
        for index in range(estimates.n_coefficients):
            if jacobian[index].any() and not estimates.unidentified[index]:
                limits[index] = profile.limits(partial(_linear, jacobian[index])) + at_origin[index]
        for index, cells in enumerate(sd_cells, estimates.n_coefficients):
            if unit := 0.1 * float(np.abs(jacobian[cells]).max()):
                limits[index] = unit * _norms(profile.limits(partial(_log_norm, jacobian[cells] / unit)))
        density, last = component.problem.density, np.eye(len(solution.parameters))[-1:]
        if density.dispersed:
            if density.gaussian:
                ends = np.array(profile.limits(partial(_linear, last[0])))
            else:
                ends = 0.1 * _norms(profile.limits(partial(_log_norm, last / 0.1)))
            limits[-1] = [component.scale**2 * density.dispersion(end)[0] if end < math.inf else end for end in ends]
    return limits.T


def _linear(weights: Floats, parameters: Floats) -> tuple[float, Floats]:
    return float(weights @ parameters), weights


def _log_norm(matrix: Floats, parameters: Floats) -> tuple[float, Floats]:
    """log(1 + |Mx|²): smooth at zero, and far out a scale on which the profile is nearly a parabola."""
    mapped = matrix @ parameters
    return math.log1p(mapped @ mapped), 2 * mapped @ matrix / (1 + mapped @ mapped)


def _norms(log_norms: tuple[float, float]) -> Floats:
    found = np.array(log_norms)
    return np.sqrt(np.expm1(np.where(found < 1e-4, 0.0, found)))
