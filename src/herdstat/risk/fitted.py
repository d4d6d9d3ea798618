"""All that is learned from the development herds, and the ways of predicting with it.

A fold of a validation learns it as the model did.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.formula.variables import Coding, Variables
from herdstat.model.sample import Sample
from herdstat.results.files import inputs_of
from herdstat.risk.accuracy import find_cutoffs
from herdstat.risk.animals import Animals
from herdstat.risk.estimates import Parameters, RiskEstimates
from herdstat.risk.estimation import flat_mode, maximise_likelihood, rows_of, sample_posterior
from herdstat.risk.herd_effects import EffectGrid, HerdEvidence
from herdstat.risk.opinions import Opinions
from herdstat.risk.scoring import animal_risks, case_distributions
from herdstat.risk.settings import Settings
from herdstat.risk.trust import Expert, Trust, equal_slices, learn_experts, learned_for, rate_herds
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.seeds import generator
from herdstat.runtime.threads import libraries_on_one_thread

SUMMARIES = ("mean", "median", "fixed")
FREQ, NO_OPINION, LEARNED, STATED = "FREQ", "No opinion", "Learned trust", "Stated trust"

_PAPER_SCALES = (2, 3, 5)
_MOST_EXPERTS_SHOWN = 4
_ENOUGH_FOR_CUTOFFS = 10_000  # rows with a case, and as many without


@dataclass(frozen=True)
class StudyData:
    """Animals whose outcomes are known, and opinions on their herds."""

    variables: Variables
    animals: Animals
    opinions: Opinions
    notes: tuple[str, ...]
    sample: Sample | None = None
    """For the rows that a model was fitted to."""

    @property
    def inputs(self) -> tuple[Path, ...]:
        return inputs_of(self.variables.table.path) + self.opinions.inputs


@dataclass(frozen=True)
class StudyFacts:
    """What a model keeps of its development herds."""

    coding: Coding
    terms: tuple[str, ...]
    event: str | None
    n: int
    n_herds: int
    n_cases: int
    nagelkerke_r2: float
    ranges: dict[str, tuple[float, float]]
    """Of the numbers among the predictors."""


@dataclass(frozen=True)
class PredictionMethod:
    """One row of a validation."""

    name: str
    summary: str
    evidence: HerdEvidence = field(default_factory=HerdEvidence)
    is_bound: bool = False
    """It has seen the outcomes, so it shows only what could at best be had."""


@dataclass(frozen=True)
class FittedRisk:
    settings: Settings
    estimates: RiskEstimates
    experts: tuple[Expert, ...] = ()
    cutoffs: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """By method: Youden's, and those for 95% and 90% specificity. They are found only when they are needed."""
    by_ml: Parameters | None = None
    """For the paper's FREQ, and found with its cut-offs."""

    @cached_property
    def _grid(self) -> EffectGrid:
        return EffectGrid(self.estimates.draws)

    def risks(self, animals: Animals, evidence: HerdEvidence, summary: str, level: float | None = None) -> Floats:
        """(1 or 3, rows): the risk and, given a level, its limits. NaN where the fitted rows cannot say."""
        estimate, limits = self.estimates.estimate, [(1 - level) / 2, (1 + level) / 2] if level else []
        wanted = (True, []) if summary == "mean" else (False, [0.5])
        if summary != "fixed" and self.settings.method == "bayes":  # in one pass, since tested animals make it slow
            found = animal_risks(self._grid, animals, evidence, wanted[0], wanted[1] + limits)
        else:
            if summary == "fixed":
                found = expit(animals.log_odds(estimate.coefficients).T)
            else:
                # The estimates are taken as true, but a test's accuracy may need a set for each of its values.
                sets = np.repeat(estimate.table(), len(self.estimates.draws) if evidence.has_uncertain_test else 1, 0)
                found = animal_risks(EffectGrid(Parameters.from_table(sets)), animals, evidence, *wanted)
            if limits:
                found = np.vstack([found, animal_risks(self._grid, animals, evidence, False, limits)])
        return np.where(self.estimates.can_score(animals), found, np.nan)

    def case_distributions(self, animals: Animals, evidence: HerdEvidence) -> list[tuple[Ints, Floats]]:
        return case_distributions(self._grid, animals, evidence)

    def risks_by(self, method: PredictionMethod, animals: Animals) -> Floats:
        if method.name == FREQ and self.by_ml is not None:
            return expit(animals.log_odds(self.by_ml.coefficients)[:, 0])
        return self.risks(animals, method.evidence, method.summary)[0]

    def plain_method(self, summary: str) -> PredictionMethod:
        """The one that uses no opinion and has this summary."""
        return PredictionMethod({"fixed": FREQ, "median": f"{self._prefix}0", "mean": NO_OPINION}[summary], summary)

    @property
    def _prefix(self) -> str:
        return "ML" if self.settings.method == "ml" else "Bayes"

    def methods(
        self, opinions: pd.DataFrame, trust: Trust, ranked: Animals, learns: bool, paper: bool
    ) -> list[PredictionMethod]:
        """Those that a user can choose, and the `paper`'s, whose optimal expert ranks the herds of `ranked`.

        `learns` says whether there is one with a learned trust.
        """
        methods, labels, nouns = [self.plain_method("mean")], ranked.labels, self.settings.nouns
        if learns:
            known = [name for name in opinions["expert"].unique() if learned_for(name, self.experts)]
            ratings, _ = rate_herds(opinions[opinions["expert"].isin(known)], self.experts, None, labels, nouns)
            methods.append(PredictionMethod(LEARNED, "mean", HerdEvidence(ratings)))
        if trust is not None:
            ratings, _ = rate_herds(opinions, self.experts, trust, labels, nouns)
            methods.append(PredictionMethod(STATED, "mean", HerdEvidence(ratings)))
        if not paper:
            return methods
        before = [self.plain_method("fixed"), self.plain_method("median")]
        for levels, who, rows in _unquestioned(opinions):
            herd, level = rows["herd"].to_numpy(), rows["level"].to_numpy()
            evidence = HerdEvidence(equal_slices(len(labels), herd, level, level, levels))
            before.append(PredictionMethod(f"{self._prefix}{levels}{who}", "median", evidence))
        for levels in sorted({*_PAPER_SCALES, *opinions["levels"].unique().tolist()}):
            evidence = HerdEvidence(equal_slices(len(labels), *true_levels(ranked, levels), levels))
            methods.append(PredictionMethod(f"Optimal{levels}", "median", evidence, True))
        return before + methods

    def with_cutoffs(self, animals: Animals, opinions: pd.DataFrame, trust: Trust, paper: bool) -> "FittedRisk":
        """From the development herds."""
        fitted = replace(self, by_ml=flat_mode(animals)) if paper and self.settings.method == "bayes" else self
        methods = fitted.methods(opinions, trust, animals, bool(self.experts), paper)
        cases, others = animals.cases, animals.trials - animals.cases
        if len(animals) > 2 * _ENOUGH_FOR_CUTOFFS:
            # Cut-offs depend only on the risks among cases and among the others, so each can be thinned by itself.
            luck = generator(self.settings.seed, 1).random(len(animals))
            cases, others = (each * (luck * np.count_nonzero(each) < _ENOUGH_FOR_CUTOFFS) for each in (cases, others))
            rows = np.flatnonzero(cases + others)
            animals, cases, others = animals.take(rows), cases[rows], others[rows]
        cutoffs = {method.name: find_cutoffs(fitted.risks_by(method, animals), cases, others) for method in methods}
        return replace(fitted, cutoffs=cutoffs)

    def cutoffs_of(self, method: PredictionMethod) -> tuple[float, float, float]:
        """A method that the development herds did not try borrows those of the same summary without opinions."""
        return self.cutoffs.get(method.name) or self.cutoffs[self.plain_method(method.summary).name]

    def with_experts(self, animals: Animals, opinions: pd.DataFrame) -> "FittedRisk":
        return replace(self, experts=learn_experts(self.estimates.estimate, animals, opinions))


def fit_to(
    study: StudyData, settings: Settings, random: np.random.Generator, rows: Ints | None = None
) -> tuple[FittedRisk, Animals]:
    """To all of the study, or to these rows of it, which are returned too."""
    animals = study.animals if rows is None else study.animals.take(rows)
    if settings.method == "bayes":
        with libraries_on_one_thread("blas"):  # its idle threads would spin between the sampler's small products
            estimates = sample_posterior(animals, settings, random)
    else:
        assert study.sample
        sample = study.sample if rows is None else rows_of(study.sample, rows)
        estimates = maximise_likelihood(sample, animals, settings, random)
    fitted = FittedRisk(settings, estimates)
    return fitted.with_experts(animals, study.opinions.frame) if estimates.converged else fitted, animals


def true_levels(animals: Animals, levels: int) -> tuple[Ints, Ints, Ints]:
    """The herds, and the lowest and highest level that their observed prevalence fits. Tied herds share levels."""
    herds = np.flatnonzero(animals.sizes)
    prevalence = animals.totals(animals.cases)[herds] / animals.sizes[herds]
    ordered = np.sort(prevalence)
    ranks = np.searchsorted(ordered, prevalence, "left"), np.searchsorted(ordered, prevalence, "right") - 1
    lowest, highest = (1 + (2 * rank + 1) * levels // (2 * len(herds)) for rank in ranks)
    return herds, lowest, highest


def _unquestioned(opinions: pd.DataFrame) -> list[tuple[int, str, pd.DataFrame]]:
    """Opinions by scale; and by expert too where they scored the same herds, since they cannot all be right."""
    found = []
    for levels in sorted(opinions["levels"].unique().tolist()):
        rows = opinions[opinions["levels"] == levels]
        if not rows["herd"].duplicated().any():
            found.append((levels, "", rows))
            continue
        busiest = rows["expert"].value_counts().sort_index().nlargest(_MOST_EXPERTS_SHOWN).index
        found += [(levels, f" ({name})", rows[rows["expert"] == name]) for name in sorted(busiest)]
    return found
