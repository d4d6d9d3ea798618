"""`model.predict` and `model.predict_herds`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import HerdstatError, require_choice, require_proportion
from herdstat.formula.variables import Variables
from herdstat.model.rows import in_input_order
from herdstat.risk.cows import Cows
from herdstat.risk.opinions import Opinion, read_opinions
from herdstat.risk.reading import in_named_herds, read_cows, read_tested
from herdstat.risk.scoring.effects import Evidence
from herdstat.risk.scoring.scorer import SUMMARIES
from herdstat.risk.validation.methods import plain_method
from herdstat.risk.weighing import Trust, require_trust, weigh

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel


@dataclass(frozen=True)
class Request:
    data: Data
    opinion: Opinion
    tested: Data | None
    trust: Trust
    summary: str
    level: float
    sheet: str | int | None

    def __post_init__(self) -> None:
        require_choice("summary", self.summary, SUMMARIES)
        require_proportion("level", self.level)
        require_trust(self.trust)
        if self.summary == "fixed" and self.has_evidence:
            raise HerdstatError("summary='fixed' drops the herd effect, so it cannot use opinions or tested animals.")

    @property
    def has_evidence(self) -> bool:
        return self.opinion is not None or self.tested is not None


def predict_cows(model: "RiskModel", request: Request, with_inputs: bool) -> pd.DataFrame:
    cows, variables = read_cows(
        model.settings, model.coding, request.data, request.sheet, with_herd=request.has_evidence
    )
    evidence, notes = _evidence(model, request, cows, variables)
    risk, lower, upper = model.learned.scorer.risks_with_limits(cows, evidence, request.summary, request.level)
    frame = pd.DataFrame({"risk": risk, "lower": lower, "upper": upper})
    frame = in_input_order(frame, variables, model.settings.specification.formulas * with_inputs)
    if request.has_evidence and (unnamed := int((cows.herd < 0).sum())):
        notes.append(f"{unnamed:,} rows name no herd, and were scored as in a herd of which nothing is known.")
    frame.attrs["notes"] += notes
    return frame


def predict_herds(model: "RiskModel", request: Request, alarm: float, cutoff: float | None) -> pd.DataFrame:
    require_proportion("alarm", alarm)
    learned, column, source = model.learned, model.settings.herd_column, "as given"
    if cutoff is None:
        cutoff = model.yardsticks.cutoffs[plain_method(learned, request.summary).name][0]
        source = "Youden's cut-off in the development herds"
    else:
        require_proportion("cutoff", cutoff)
    cows, variables = read_cows(model.settings, model.coding, request.data, request.sheet)
    cows, notes = in_named_herds(cows, variables, column)
    evidence, more = _evidence(model, request, cows, variables)
    means = learned.scorer.risks(cows, evidence, "mean")
    risks = means if request.summary == "mean" else learned.scorer.risks(cows, evidence, request.summary)
    lower, upper, p_alarm = learned.scorer.outlook(cows, evidence, alarm, request.level)
    sizes = np.where(cows.sizes > 0, cows.sizes, np.nan)
    frame = pd.DataFrame(
        {
            "animals": cows.sizes,
            "prevalence": cows.totals(means) / sizes,
            "lower": lower,
            "upper": upper,
            "p_alarm": p_alarm,
            "flagged": cows.totals(risks > cutoff).astype(int),
        }
    )
    frame.insert(0, column + "_id" * (column in frame), variables.table.as_given(column, cows.labels))
    frame.attrs["notes"] = [*notes, *more, f"flagged counts the animals with a risk above {cutoff:.3g}, {source}."]
    frame.attrs["cutoff"] = cutoff
    return frame


def _evidence(model: "RiskModel", request: Request, cows: Cows, variables: Variables) -> tuple[Evidence, list[str]]:
    opinions = read_opinions(request.opinion, model.settings.herd_column, variables.table, cows.labels)
    ratings, notes, tested = None, list(opinions.notes), None
    if len(opinions.frame):
        ratings, how = weigh(opinions.frame, model.learned.experts, request.trust, cows.labels)
        notes += how
    elif request.trust is not None:
        notes.append("There are no opinions, so trust was not used.")
    if request.tested is not None:
        tested, how = read_tested(model.settings, model.coding, request.tested, cows)
        notes += how
    return Evidence.of(len(cows.labels), ratings, tested), notes
