"""A fit as JSON and back."""

from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from herdstat.engine.problem import entries_of
from herdstat.families.table import PREDICTOR_NAMES
from herdstat.formula.parse import from_version_1
from herdstat.formula.variables import Coding
from herdstat.model.description import Description, Finding, Group, OverallRatio, column_sets
from herdstat.model.design import ZERO_INTERCEPTS, groups_with_intercepts
from herdstat.model.effects import Effects
from herdstat.model.estimates import Blocks, Estimates, GroupTerm
from herdstat.model.estimation import Summary
from herdstat.model.fitted import Edges, Model
from herdstat.model.hypotheses import TermTest, column_test, term_tests
from herdstat.model.inference import critical_values, f_tail
from herdstat.model.outcome import Meaning
from herdstat.model.parameters import Intervals
from herdstat.model.specification import Specification
from herdstat.results import saved
from herdstat.results.result import Origin


@dataclass(frozen=True)
class SavedFit:
    """It serves a loaded fit as its `Particulars` and its `Description`."""

    origin: Origin
    specification: Specification
    coding: Coding
    meaning: Meaning
    summary: Summary
    estimates: Estimates
    intervals: Intervals | None
    effects: Effects
    edges: Edges
    ranges: dict[str, tuple[float, float]]
    groups: list[Group]
    zeros: tuple[int, float] | None
    overall: list[OverallRatio]
    tests: list[TermTest]
    findings: list[Finding]

    def __post_init__(self) -> None:
        blocks, effects = self.estimates.blocks, self.effects
        saved.require_shape("vector", self.estimates.vector, blocks.size)
        saved.require_shape("covariance", self.estimates.wald, blocks.size, blocks.size)
        saved.require_shape("sensitivity", effects.sensitivity, len(effects.modes), blocks.n_coefficients)
        saved.require_shape("modes", effects.modes, None)
        saved.require_shape("covariances", effects.covariances, len(effects.pairs))
        for term, places, labels in zip(blocks.terms, effects.places, effects.labels, strict=True):
            saved.require_shape(
                "places", effects.modes[places], None if term.is_serial else term.n_levels, len(term.names)
            )
            if [len(set(zip(*labels, strict=True))), len(labels)] != [term.n_levels, len(term.group)]:
                raise ValueError("its groups' labels do not match their effects")
        if [matrix.names for matrix in self.model.columns.values()] != list(blocks.coefficients.values())[
            : len(self.model.columns)
        ]:
            raise ValueError("its formula does not give its coefficients")

    @property
    def model(self) -> Model:
        return Model(self.specification, self.coding, self.meaning, self.estimates, self.summary, self)


def save_model(
    path: str | PathLike[str], model: Model, description: Description, intervals: Intervals | None, origin: Origin
) -> Path:
    sources = (model, model.particulars, description)
    found: dict[str, Any] = {
        each.name: getattr(source, each.name)
        for each in fields(SavedFit)
        for source in sources
        if hasattr(source, each.name)
    }
    found |= {"origin": origin, "intervals": intervals}
    return saved.save(path, "fit", SavedFit(**found), inputs=origin.inputs)


def restore_model(payload: dict[str, Any], version: int) -> tuple[Model, Description, Intervals | None, Origin]:
    stored = _from_version_1(payload) if version == 1 else saved.decode(payload, SavedFit)
    return stored.model, stored, stored.intervals, stored.origin


def _from_version_1(payload: dict[str, Any]) -> SavedFit:
    """It had Wald's intervals, independent parts, and no random effects in the default zero part of zip and zinb."""
    options, old, described = payload["specification"], payload["estimates"], payload["description"]
    for key, names in zip(("formula", "zero"), old["names"], strict=False):
        options[key] = options[key] and from_version_1(options[key], names, with_outcome=key == "formula")
    specification = saved.decode(options | {"interval": "wald", "correlate": False}, Specification)
    family, coding = specification.family, saved.decode(payload["coding"], Coding)
    if family.zero_name and not specification.zero:
        groups = groups_with_intercepts(specification.mean_formula)
        state = coding.states.setdefault(ZERO_INTERCEPTS, {"kept": [False] * len(groups)})
        if sum(state["kept"]) != sum(term["part"] for term in old["terms"]) or len(state["kept"]) != len(groups):
            raise ValueError("its zero part's terms do not match their effects")
    terms = tuple(
        saved.decode(term | {"predictors": [term["part"]] * len(term["names"])}, GroupTerm) for term in old["terms"]
    )
    names = dict(zip(PREDICTOR_NAMES, map(tuple, old["names"]), strict=False))
    estimates, roots = _estimates_of_version_1(
        old, Blocks(names, terms, tuple(each.name for each in family.parameters)), specification
    )
    effects = payload["effects"] | {"transforms": roots, "groups": {}, "times": {}}
    effects["sensitivity"] = saved.finite_array(
        effects["sensitivity"], len(effects["modes"]), estimates.blocks.n_coefficients
    )
    integration = (
        "exact" if family.linear or not terms else "laplace" if payload["summary"]["points"] == 1 else "quadrature"
    )
    z, zeros, intervals = critical_values(np.array([np.inf]), 0.95).item(), described["zeros"], payload["intervals"]
    stored = SavedFit(
        saved.decode(payload["origin"], Origin),
        specification,
        coding,
        Meaning(payload["event"]),
        saved.decode(
            payload["summary"] | {"integration": integration, "idle_zero_part": payload["summary"]["no_extra_zeros"]},
            Summary,
        ),
        estimates,
        intervals and Intervals(intervals["method"], np.array(intervals["limits"], float), intervals["note"]),
        saved.decode(effects, Effects),
        Edges(np.empty(0, int), np.empty((0, estimates.blocks.size)), np.empty(0)),
        {},
        saved.decode(described["groups"], list[Group]),
        zeros and (int(zeros["observed"]), float(zeros["expected"])),
        [
            OverallRatio(
                term,
                float(np.exp(value)),
                float(np.exp(value - z * error)),
                float(np.exp(value + z * error)),
                float(f_tail((value / error) ** 2, 1, np.inf)),
            )
            for term, (value, error) in described["overall"].items()
            if value is not None and error and abs(value) < 13
        ],
        [],
        [],
    )
    findings = [Finding(column_test(stored.model, None, columns)) for columns in column_sets(stored.model)]
    return replace(stored, tests=term_tests(stored.model, None), findings=findings)


def _estimates_of_version_1(
    old: dict[str, Any], blocks: Blocks, specification: Specification
) -> tuple[Estimates, list[np.ndarray]]:
    """Its vector held the coefficients, a square root of each term's covariance, and the natural dispersion."""
    first, size = blocks.n_coefficients, blocks.n_coefficients + sum(len(term.names) ** 2 for term in blocks.terms) + 1
    values, covariance = saved.finite_array(old["vector"], size), saved.finite_array(old["covariance"], size, size)
    vector, jacobian, roots = np.zeros(blocks.size), np.zeros((blocks.size, size)), []
    vector[:first], jacobian[:first, :first] = values[:first], np.eye(first)
    for term, own in zip(blocks.terms, blocks.covariances, strict=True):
        width = len(term.names)
        roots.append(root := values[first : first + width**2].reshape(width, width))
        vector[own] = entries_of(root @ root.T)
        for unit in np.eye(width**2).reshape(-1, width, width):
            jacobian[own, first], first = entries_of(unit @ root.T + root @ unit.T), first + 1
    for parameter in specification.family.parameters:
        vector[-1] = parameter.free(values[-1])
        jacobian[-1, -1] = 1 / parameter.natural(vector[-1])[1] if values[-1] else 0.0
    unidentified = np.asarray(jacobian[:, np.array(old["unidentified"], bool).reshape(size)].any(axis=1))
    none, dropped = np.empty((0, blocks.size)), np.zeros(blocks.n_coefficients, bool)
    covariance = jacobian @ covariance @ jacobian.T
    return Estimates(blocks, vector, covariance, none, none, dropped, unidentified, np.ones(blocks.size)), roots
