"""A clustering to and from plain JSON types."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from herdstat.errors import require_choice
from herdstat.results import saved
from herdstat.results.files import PathName
from herdstat.results.result import Origin
from herdstat.runtime.arrays import Floats
from herdstat.trajectories.choice import cluster_counts, menu_from
from herdstat.trajectories.clustering import Clustering
from herdstat.trajectories.em.layout import row_length
from herdstat.trajectories.evidence import Evidence
from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.models import Model
from herdstat.trajectories.reading.courses import Courses
from herdstat.trajectories.reading.recipe import Recipe
from herdstat.trajectories.reading.times import Times
from herdstat.trajectories.space import WAYS, Space
from herdstat.trajectories.stability import Stability
from herdstat.trajectories.surplus import Surplus


def save_clustering(result: Clustering, path: PathName) -> Path:
    mixture = result.mixture
    payload = {
        **{name: getattr(result, name) for name in ("method", "gaps", "loglik", "all_times", "posterior")},
        "origin": result.origin.saved(),
        "recipe": asdict(result.recipe),
        "courses": asdict(result.courses),
        "space": {name: getattr(result.space, name) for name in ("by", "centre", "scale", "blur")},
        "model": asdict(mixture.model),
        "parameters": mixture.parameters,
        "trace": mixture.trace,
        "outcome": mixture.outcome,
        "tried": result.tried,
        "unplaced": result.unplaced,
        "evidence": result.evidence and asdict(result.evidence),
        "surplus": result.surplus and asdict(result.surplus),
        "stability": result.stability and asdict(result.stability),
    }
    return saved.save(path, "cluster", payload, inputs=result.origin.inputs)


def restore(payload: Mapping[str, Any], version: int) -> Clustering:
    """Kernels check no bounds, so every shape is checked here."""
    courses = _courses(payload["courses"])
    require_choice("by", payload["space"]["by"], WAYS)
    centre, scale, blur = _finite([payload["space"][name] for name in ("centre", "scale", "blur")], 3).tolist()
    space = Space(payload["space"]["by"], courses.times.positions, centre, scale, blur)
    model = Model(**payload["model"])
    cluster_counts(model.clusters)
    menu_from(model.covariance, model.distribution, model.means)
    parameters = _finite(payload["parameters"], model.clusters, row_length(space.geometry.dim))
    trace = _finite(payload["trace"], -1)
    return Clustering(
        origin=Origin.restored(payload["origin"]),
        method=str(payload["method"]),
        gaps=str(payload["gaps"]),
        loglik=float(payload["loglik"]),
        recipe=Recipe(**_with_tuples(payload["recipe"])),
        courses=courses,
        all_times=_finite(payload["all_times"], -1),
        space=space,
        mixture=Mixture(model, space.geometry, parameters, trace, int(payload["outcome"])),
        posterior=_finite(payload["posterior"], len(courses), model.clusters),
        tried=tuple(map(dict, payload["tried"])),
        unplaced=tuple((herd, reason) for herd, reason in payload["unplaced"]),
        evidence=payload["evidence"] and Evidence(**payload["evidence"]),
        surplus=payload["surplus"] and Surplus(**payload["surplus"]),
        stability=payload["stability"] and Stability(**_with_tuples(payload["stability"])),
    )


def _courses(stored: Mapping[str, Any]) -> Courses:
    labels, ids = tuple(map(str, stored["times"]["labels"])), stored["ids"]
    times = Times(_finite(stored["times"]["positions"], len(labels)), labels, str(stored["times"]["unit"]))
    values = np.array(stored["values"], float).reshape(len(ids), len(times))
    return Courses(pd.Index(ids).to_numpy(), times, values, str(stored["value_name"]))


def _finite(stored: Any, *shape: int) -> Floats:
    """Unlike a fit's, none of a clustering's arrays can be empty."""
    array = saved.finite_array(stored, *shape)
    if not array.size:
        raise ValueError("a number is missing")
    return array


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
