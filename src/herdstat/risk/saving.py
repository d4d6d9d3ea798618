"""A risk model as JSON and back. It holds no animal and no herd."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from herdstat.formula.matrix import describe_matrix
from herdstat.formula.parse import from_version_1
from herdstat.results import saved
from herdstat.results.result import Origin
from herdstat.risk.animals import coding_of_version_1
from herdstat.risk.estimates import Parameters
from herdstat.risk.fitted import SUMMARIES, FittedRisk, StudyFacts


@dataclass(frozen=True)
class SavedRisk:
    origin: Origin
    fitted: FittedRisk
    facts: StudyFacts

    def __post_init__(self) -> None:
        fitted, estimates, terms = self.fitted, self.fitted.estimates, self.facts.terms
        if describe_matrix(fitted.settings.specification.mean_formula.fixed, self.facts.coding).names != terms:
            raise ValueError("its formula does not give its coefficients")
        for sets in (estimates.estimate, estimates.lower, estimates.upper, estimates.draws, fitted.by_ml):
            if sets is not None:
                saved.require_shape("parameters", sets.table(), None, len(terms) + 2)
                if not len(sets) or (sets.herd_sd < 0).any():
                    raise ValueError("its herd SD is missing or negative")
        is_complete = all(fitted.plain_method(summary).name in fitted.cutoffs for summary in SUMMARIES)
        if not is_complete or not all(0 <= each <= 1 for cutoffs in fitted.cutoffs.values() for each in cutoffs):
            raise ValueError("some of its cut-offs are missing or out of range")


def restore_model(payload: dict[str, Any], version: int) -> SavedRisk:
    if version > 1:
        return saved.decode(payload, SavedRisk)
    stored = saved.decode(_from_version_1(payload), SavedRisk)
    coding_of_version_1(stored.facts.coding, stored.fitted.settings)
    return stored


def _from_version_1(payload: dict[str, Any]) -> dict[str, Any]:
    """Its parameters were rows of the coefficients, the herd SD and the skew. It took a learned trust as certain."""
    summary, old, settings = payload["summary"], payload["parameters"], payload["settings"]
    size = len(summary["terms"])

    def sets(rows: list[list[float]]) -> dict[str, Any]:
        return vars(Parameters.from_table(saved.finite_array(rows, len(rows), size + 2)))

    estimates: dict[str, Any] = {
        name: sets([row]) for name, row in zip(("estimate", "se", "lower", "upper"), old["summary"], strict=True)
    }
    estimates |= {"draws": sets(old["draws"]), "aliases": np.empty((0, size)), "dropped": [False] * size}
    estimates |= {"unbounded": [term in old["prior_led"] for term in range(size)]}
    estimates |= {"loglik": old["loglik"], "converged": old["converged"], "intervals": "wald"}
    if settings["method"] == "bayes":
        estimates["intervals"] = "credible"
        estimates["sampling"] = {"sampler": old["sampler"], "draws": old["n_draws"], "diagnostics": old["diagnostics"]}
    fitted = {
        "settings": settings | {"formula": from_version_1(settings["formula"], summary["terms"])},
        "estimates": estimates,
        "experts": [expert | {"posterior": [(expert["trust"], 1.0)]} for expert in payload["experts"]],
        "cutoffs": payload["yardsticks"]["cutoffs"],
        "by_ml": sets([[*payload["yardsticks"]["freq"], 0.0, 0.0]]),
    }
    facts = summary | {"coding": payload["coding"], "ranges": {}}
    return {"origin": payload["origin"], "fitted": fitted, "facts": facts}
