"""A fit as JSON and back."""

from dataclasses import asdict, fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from herdstat.formula.parse import from_version_1
from herdstat.formula.variables import Coding
from herdstat.model.boundaries import require_converged
from herdstat.model.core import Core
from herdstat.model.effects import Effects
from herdstat.model.estimates import Estimates, TermLayout
from herdstat.model.estimation import Summary
from herdstat.model.intervals import Intervals
from herdstat.model.result import Fit
from herdstat.model.specification import Specification
from herdstat.results import saved
from herdstat.results.result import Origin
from herdstat.runtime.arrays import Ints


def save_fit(fit: Fit, path: str | PathLike[str]) -> Path:
    core = fit.core
    require_converged(core, "save a model")
    payload = {
        "specification": asdict(core.specification),
        "coding": asdict(core.coding),
        "event": core.event,
        "summary": asdict(core.summary),
        "estimates": asdict(core.estimates),
        "effects": {field.name: getattr(core.effects, field.name) for field in fields(Effects)},
        "description": core.description,
        "intervals": fit.found_intervals and _intervals_payload(fit.found_intervals),
        "origin": fit.origin.saved(),
    }
    return saved.save(path, "fit", payload, inputs=fit.origin.inputs)


def _intervals_payload(intervals: Intervals) -> dict[str, Any]:
    """The limits as text, since JSON has no infinity."""
    return asdict(intervals) | {"limits": intervals.limits.astype(str)}


def restore(payload: dict[str, Any], version: int) -> Fit:
    estimates = _estimates(payload["estimates"])
    if version == 1:
        for key, names in zip(("formula", "zero"), estimates.names, strict=False):
            if text := payload["specification"][key]:
                payload["specification"][key] = from_version_1(text, names, with_outcome=key == "formula")
    effects = _effects(payload["effects"], estimates)
    description = {name: payload["description"][name] for name in ("groups", "zeros", "overall")}
    core = Core(
        Specification(**payload["specification"]),
        saved.decode(payload["coding"], Coding),
        payload["event"],
        estimates,
        Summary(**payload["summary"]),
        partial(_known, effects),
        partial(_known, description),
    )
    intervals = payload["intervals"]
    return Fit(
        origin=Origin.restored(payload["origin"]),
        core=core,
        estimation=None,
        found_intervals=intervals and Intervals(**intervals | {"limits": np.array(intervals["limits"], float)}),
    )


def _known(value: Any, *_: object) -> Any:
    """In place of a lambda, so that a loaded model can be pickled."""
    return value


def _estimates(stored: dict[str, Any]) -> Estimates:
    names = tuple(map(tuple, stored["names"]))
    terms = tuple(TermLayout(t["part"], tuple(t["group"]), tuple(t["names"]), t["n_levels"]) for t in stored["terms"])
    size = sum(map(len, names)) + sum(len(term.names) ** 2 for term in terms) + 1
    vector, covariance = (
        saved.finite_array(stored["vector"], size),
        saved.finite_array(stored["covariance"], size, size),
    )
    return Estimates(names, terms, vector, covariance, np.array(stored["unidentified"], bool).reshape(size))


def _effects(stored: dict[str, Any], estimates: Estimates) -> Effects:
    size = sum(term.n_levels * len(term.names) for term in estimates.terms)
    places: list[Ints] = []
    for term, positions, labels in zip(estimates.terms, stored["places"], stored["labels"], strict=True):
        places.append(np.arange(size)[np.array(positions, np.int64).reshape(term.n_levels, len(term.names))])
        if [len(column) for column in labels] != [term.n_levels] * len(term.group):
            raise ValueError("its groups' labels do not match their effects")
    pairs = np.array(stored["pairs"], np.int64)
    modes, sensitivity = (
        saved.finite_array(stored["modes"], size),
        saved.finite_array(stored["sensitivity"], size, estimates.n_coefficients),
    )
    return Effects(
        stored["labels"], places, modes, sensitivity, pairs, saved.finite_array(stored["covariances"], len(pairs))
    )
