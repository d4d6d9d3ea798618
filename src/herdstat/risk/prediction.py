"""From tables of new animals, opinions and test results to the risks of animals and the outlook of herds."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import DataError, HerdstatError, require_choice, require_proportion
from herdstat.families.accuracy import Accuracy, checked_accuracies, described
from herdstat.formula.variables import Variables
from herdstat.model.extrapolation import far_outside
from herdstat.model.rows import in_input_order
from herdstat.results.result import Result, plain
from herdstat.risk.animals import Animals, in_named_herds, read_animals, read_tested
from herdstat.risk.fitted import SUMMARIES, FittedRisk, StudyFacts
from herdstat.risk.herd_effects import HerdEvidence
from herdstat.risk.opinions import Opinion, read_opinions
from herdstat.risk.scoring import herd_outlook
from herdstat.risk.settings import Settings
from herdstat.risk.trust import Trust, rate_herds, require_trust
from herdstat.runtime.arrays import Floats

MOST_IN_HERD = 10_000_000
MOST_PAGES = 500


@dataclass(frozen=True)
class HerdOutlook:
    """What is expected of one herd's animals, and what was known of the herd."""

    chances: Floats
    """The probabilities of 0, 1, 2, ... cases."""
    has_opinion: bool
    tested: int
    positive: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HerdReport(Result):
    """What to expect in each herd, in percentages and plain words. `RiskModel.herd_report` returns it.

    Its `report` ends with a page for each herd's farmer, which shows no other herd.
    """

    view: ClassVar[str] = "risk_herds.herd_report"

    settings: Settings
    """The options with which the model was fitted."""
    alarm: float
    """The prevalence above which a herd raises an alarm."""
    level: float
    """The coverage of the intervals."""
    outlooks: tuple[HerdOutlook | None, ...]
    """The chance of each number of cases in each of the first 500 herds; None for one that could not be scored."""
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """A row for each herd, as `RiskModel.predict_herds` gives it."""
        return self._table.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the `rows` of `table`, the `alarm` and `level`, and the `notes`, in plain JSON types."""
        return plain({"rows": self._table, "alarm": self.alarm, "level": self.level, "notes": self.origin.notes})


@dataclass(frozen=True)
class ScoringRequest:
    """The arguments that scoring animals and scoring herds share."""

    fitted: FittedRisk
    facts: StudyFacts
    cows: Data
    opinion: Opinion
    tested: Data | None
    trust: Trust
    sensitivity: Accuracy | None
    specificity: Accuracy | None
    summary: str
    level: float
    sheet: str | int | None

    def __post_init__(self) -> None:
        require_choice("summary", self.summary, SUMMARIES)
        require_proportion("level", self.level)
        require_trust(self.trust)
        if self.summary == "fixed" and self._has_evidence:
            raise HerdstatError("summary='fixed' drops the herd effect, so it cannot use opinions or tested animals.")
        if self.tested is None and (self.sensitivity is not None or self.specificity is not None):
            raise HerdstatError(
                "sensitivity and specificity are those of the test behind the tested animals' results. Give tested "
                "too, or leave them out."
            )

    @property
    def _has_evidence(self) -> bool:
        return self.opinion is not None or self.tested is not None

    def of_animals(self, with_inputs: bool) -> pd.DataFrame:
        settings = self.fitted.settings
        animals, variables = read_animals(
            settings, self.facts.coding, self.cows, self.sheet, need_herd=self._has_evidence, need_sizes=False
        )
        evidence, notes = self._evidence(animals, variables)
        risks = self.fitted.risks(animals, evidence, self.summary, self.level)
        frame = pd.DataFrame(risks.T, columns=["risk", "lower", "upper"])
        frame = in_input_order(frame, variables, settings.specification.formulas if with_inputs else [])
        if self._has_evidence and (unnamed := int((animals.herd < 0).sum())):
            notes.append(f"{unnamed:,} rows have no '{settings.herd_column}', so only their predictors were used.")
        if empty := int(np.isnan(risks[0]).sum()):
            notes.append(
                f"{empty:,} of {len(frame):,} rows are left empty: the fitted data cannot estimate their combination "
                "of levels."
            )
        frame.attrs["notes"] += notes
        return frame

    def of_herds(self, alarm: float, cutoff: float | None) -> tuple[pd.DataFrame, tuple[HerdOutlook | None, ...]]:
        """Without a `cutoff`, `fitted` must have its own."""
        require_proportion("alarm", alarm)
        fitted, settings, source = self.fitted, self.fitted.settings, "as given"
        column, nouns = settings.herd_column, settings.nouns
        if cutoff is None:
            cutoff = fitted.cutoffs_of(fitted.plain_method(self.summary))[0]
            source = f"the cut-off that best told cases from others in the model's own {nouns.herds} (Youden's)"
        else:
            require_proportion("cutoff", cutoff)
        animals, variables = read_animals(
            settings, self.facts.coding, self.cows, self.sheet, need_herd=True, need_sizes=True
        )
        animals, notes = in_named_herds(animals, variables, column)
        evidence, more = self._evidence(animals, variables)
        if not (is_known := fitted.estimates.can_score(animals)).all():
            animals = animals.take(is_known)
            more.append(
                f"{(~is_known).sum():,} rows were left out: the fitted data cannot estimate their combination of "
                "levels."
            )
        if animals.sizes[largest := int(animals.sizes.argmax())] > MOST_IN_HERD:
            raise DataError(
                f"In {variables.table.source}, '{animals.labels[largest]}' has {animals.sizes[largest]:,} "
                f"{nouns.animals}; the limit is {MOST_IN_HERD:,}."
            )
        means = fitted.risks(animals, evidence, "mean")[0]
        risks = means if self.summary == "mean" else fitted.risks(animals, evidence, self.summary)[0]
        distributions = fitted.case_distributions(animals, evidence)
        lower, upper, p_alarm = herd_outlook(distributions, len(animals.labels), alarm, self.level)
        prevalence = animals.totals(means * animals.trials) / np.where(animals.sizes > 0, animals.sizes, np.nan)
        columns = {"animals": animals.sizes, "prevalence": prevalence, "lower": lower, "upper": upper}
        columns |= {"p_alarm": p_alarm, "flagged": animals.totals((risks > cutoff) * animals.trials).astype(int)}
        name = f"{column}_id" if column in columns else column
        frame = pd.DataFrame({name: variables.table.as_given(column, animals.labels)} | columns)
        more.append(f"Flagged are the {nouns.animals} whose own risk is above {cutoff:.1%}, {source}.")
        frame.attrs.update(notes=notes + more, cutoff=cutoff)
        first = {
            herd: chances[place]
            for herds, chances in distributions
            for place, herd in zip(np.flatnonzero(herds < MOST_PAGES), herds[herds < MOST_PAGES].tolist(), strict=True)
        }
        return frame, _outlooks(first, evidence, min(len(frame), MOST_PAGES))

    def _evidence(self, animals: Animals, variables: Variables) -> tuple[HerdEvidence, list[str]]:
        """With notes on it, and on predictors that are far from any that were fitted."""
        settings, accuracies = self.fitted.settings, checked_accuracies(self.sensitivity, self.specificity)
        opinions = read_opinions(self.opinion, settings.herd_column, variables.table, animals.labels)
        _, notes = far_outside(self.facts.ranges, variables, "risks")
        notes += opinions.notes
        ratings, tested = None, None
        if len(opinions.frame):
            ratings, how = rate_herds(opinions.frame, self.fitted.experts, self.trust, animals.labels, settings.nouns)
            notes += how
        elif self.trust is not None:
            notes.append("There are no opinions, so trust was not used.")
        if self.tested is not None:
            tested, how = read_tested(settings, self.facts.coding, self.tested, animals.labels)
            quality = "be perfect" if accuracies == (1, 1) else f"have {described(*accuracies)}"
            notes += [*how, f"Their test was taken to {quality}."]
        return HerdEvidence(ratings, tested, *accuracies), notes


def _outlooks(chances: dict[int, Floats], evidence: HerdEvidence, count: int) -> tuple[HerdOutlook | None, ...]:
    ratings, tested, nothing = evidence.ratings, evidence.tested, np.zeros(count, int)
    patterns = nothing if ratings is None else ratings.pattern
    sizes, cases = (nothing, nothing) if tested is None else (tested.sizes, tested.totals(tested.cases))
    return tuple(
        HerdOutlook(chances[herd], bool(patterns[herd]), int(sizes[herd]), int(cases[herd]))
        if herd in chances
        else None
        for herd in range(count)
    )
