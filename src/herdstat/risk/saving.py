"""A risk model as JSON and back. It holds no animal and no herd."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from herdstat.formula.parse import from_version_1
from herdstat.formula.variables import Coding
from herdstat.results import saved
from herdstat.results.files import PathName
from herdstat.results.result import Origin
from herdstat.results.saved import finite_array
from herdstat.risk.development import Learned
from herdstat.risk.posterior.parameters import SCORING_DRAWS, Parameters
from herdstat.risk.result import RiskModel
from herdstat.risk.settings import Settings
from herdstat.risk.summary import Summary
from herdstat.risk.trust import Expert
from herdstat.risk.validation.methods import plain_method
from herdstat.risk.validation.yardsticks import Yardsticks


def save_model(model: RiskModel, path: PathName) -> Path:
    payload = {
        "settings": asdict(model.settings),
        "coding": asdict(model.coding),
        "summary": asdict(model.summary),
        "parameters": asdict(replace(model.learned.parameters, chains=None)),
        "experts": list(map(asdict, model.learned.experts)),
        "yardsticks": asdict(model.yardsticks),
        "origin": model.origin.saved(),
    }
    return saved.save(path, "risk", payload, inputs=model.origin.inputs)


def restore(payload: dict[str, Any], version: int) -> RiskModel:
    if version == 1:
        payload["settings"]["formula"] = from_version_1(payload["settings"]["formula"], payload["summary"]["terms"])
    settings, summary, stored = Settings(**payload["settings"]), Summary(**payload["summary"]), payload["parameters"]
    size = len(summary.terms) + 2
    arrays = {
        "summary": finite_array(stored["summary"], 4, size),
        "draws": finite_array(stored["draws"], SCORING_DRAWS, size),
        "diagnostics": stored["diagnostics"]
        and finite_array(stored["diagnostics"], 3, size - (not settings.is_skewed)),
        "prior_led": tuple(range(size - 2)[term] for term in stored["prior_led"]),
    }
    learned = Learned(Parameters(**stored | arrays), tuple(map(_expert, payload["experts"])))
    cutoffs = {name: finite_array(values, 3).tolist() for name, values in payload["yardsticks"]["cutoffs"].items()}
    if any(plain_method(learned, name).name not in cutoffs for name in ("mean", "median", "fixed")):
        raise ValueError("some of its cut-offs are missing")
    return RiskModel(
        origin=Origin.restored(payload["origin"]),
        settings=settings,
        coding=saved.decode(payload["coding"], Coding),
        summary=summary,
        learned=learned,
        survey=None,
        saved_yardsticks=Yardsticks(finite_array(payload["yardsticks"]["freq"], size - 2), cutoffs),
    )


def _expert(stored: dict[str, Any]) -> Expert:
    expert = Expert(**stored)
    if not 0 <= expert.trust <= 1 or (np.diff(finite_array(expert.cuts, expert.levels - 1)) <= 0).any():
        raise ValueError("an expert's trust or cuts are out of range")
    return expert
