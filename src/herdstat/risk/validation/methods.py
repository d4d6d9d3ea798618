"""The ways of predicting that a validation sets side by side."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.risk.cows import Cows
from herdstat.risk.development import Learned
from herdstat.risk.scoring.effects import Evidence
from herdstat.risk.scoring.ratings import Ratings
from herdstat.risk.scoring.scorer import fixed_risks
from herdstat.risk.weighing import Trust, equal_slices, learned_for, weigh
from herdstat.runtime.arrays import Floats, Ints

FREQ, NO_OPINION, LEARNED, STATED = "FREQ", "No opinion", "Learned trust", "Stated trust"
_PAPER_SCALES = (2, 3, 5)
_MOST_EXPERTS_SHOWN = 4


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    ratings: Ratings | None = None
    is_bound: bool = False
    """It has seen the outcomes, so it shows only what could at best be had."""

    def evidence(self, cows: Cows) -> Evidence:
        return Evidence.of(len(cows.labels), self.ratings)

    def risks(self, learned: Learned, freq: Floats, cows: Cows) -> Floats:
        if self.name == FREQ:
            return fixed_risks(freq, cows)
        return learned.scorer.risks(cows, self.evidence(cows), self.summary)


def plain_method(learned: Learned, summary: str) -> Method:
    """The method that uses no opinion and has this summary."""
    return Method({"fixed": FREQ, "median": f"{_family(learned)}0", "mean": NO_OPINION}[summary], summary)


def methods_for(learned: Learned, opinions: pd.DataFrame, trust: Trust, ranked: Cows, learns: bool) -> list[Method]:
    """The optimal expert ranks the herds of `ranked`. `learns` says whether there is a row for learned trust."""
    methods = [plain_method(learned, "fixed"), plain_method(learned, "median")]
    for (levels, who), rows in _hard_slices(opinions):
        herd, level = rows["herd"].to_numpy(), rows["level"].to_numpy()
        methods.append(Method(f"{_family(learned)}{levels}{who}", "median", equal_slices(herd, level, level, levels)))
    methods.append(plain_method(learned, "mean"))
    if learns:
        known = [name for name in set(opinions["expert"]) if learned_for(name, learned.experts)]
        ratings, _ = weigh(opinions[opinions["expert"].isin(known)], learned.experts, None, ranked.labels)
        methods.append(Method(LEARNED, "mean", ratings))
    if trust is not None:
        methods.append(Method(STATED, "mean", weigh(opinions, learned.experts, trust, ranked.labels)[0]))
    for levels in sorted({*_PAPER_SCALES, *opinions["levels"].tolist()}):
        methods.append(Method(f"Optimal{levels}", "median", equal_slices(*true_levels(ranked, levels), levels), True))
    return methods


def true_levels(cows: Cows, levels: int) -> tuple[Ints, Ints, Ints]:
    """The herds, and the lowest and highest level that their observed prevalence fits. Tied herds share levels."""
    herds = np.flatnonzero(cows.sizes)
    prevalence = cows.totals(cows.outcome)[herds] / cows.sizes[herds]
    ordered = np.sort(prevalence)
    ranks = np.searchsorted(ordered, prevalence, "left"), np.searchsorted(ordered, prevalence, "right") - 1
    lowest, highest = (1 + (2 * rank + 1) * levels // (2 * len(herds)) for rank in ranks)
    return herds, lowest, highest


def _family(learned: Learned) -> str:
    return "ML" if learned.parameters.plug_in else "Bayes"


def _hard_slices(opinions: pd.DataFrame) -> list[tuple[tuple[int, str], pd.DataFrame]]:
    """By scale; and by expert too where they scored the same herds, since they cannot all be right."""
    found = []
    for levels in sorted(set(opinions["levels"].tolist())):
        rows = opinions[opinions["levels"] == levels]
        if not rows["herd"].duplicated().any():
            found.append(((levels, ""), rows))
            continue
        busiest = rows["expert"].value_counts().sort_index().nlargest(_MOST_EXPERTS_SHOWN).index
        found += [((levels, f" ({name})"), rows[rows["expert"] == name]) for name in sorted(busiest)]
    return found
