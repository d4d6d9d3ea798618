"""Simulate data sets from a known truth, and estimate the ICC on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from herdstat.agreement.interval import bootstrap_interval, profile_interval
from herdstat.agreement.layout import Layout, random_terms
from herdstat.agreement.pairing import check_differ, pair
from herdstat.agreement.setting import setting_of
from herdstat.agreement.transforms import COMPARATORS, on_scale
from herdstat.agreement.truth import Truth
from herdstat.errors import HerdstatError, require_choice
from herdstat.model.bootstrap import ROWS_WORTH_THREADS, Refits, batches_of, bootstrap
from herdstat.model.estimation import estimate
from herdstat.model.identifiability import require_distinct_effects
from herdstat.model.sample import read_sample
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator

ESTIMATORS = {
    "reml": "the default: REML, with the unit effect",
    "reml-paper": "REML on the paper's model, without the unit effect",
    "ml": "the paper's estimator: ML, without the unit effect",
    "raw": "a linear model of the counts",
    "sqrt": "a linear model of their square roots",
    "log": "a linear model of their logarithms",
}
MOST_REPLICATES = 100_000

_BOOTSTRAP_DRAWS = 199
_OUTCOME, _TRIALS = "simulated_outcome", "simulated_trials"


@dataclass(frozen=True)
class Experiment:
    layout: Layout
    truth: Truth
    differ: tuple[str, ...]
    estimators: tuple[str, ...]
    interval: str | None
    seed: int


class _Estimator:
    def __init__(self, experiment: Experiment, name: str) -> None:
        require_choice("An estimator", name, ESTIMATORS)
        truth, self._interval = experiment.truth, experiment.interval
        if name in COMPARATORS and not truth.family.is_count:
            raise HerdstatError(f"The estimator '{name}' is a linear model of counts, so it needs a count family.")
        self._transform = COMPARATORS.get(name)
        model = _model(experiment, name)
        check_differ(model, experiment.differ)
        placeholder = {_OUTCOME: np.arange(len(experiment.layout.rows)) % 2, _TRIALS: truth.trials}
        sample = read_sample(model, experiment.layout.rows.assign(**placeholder))
        self._sample, pairing = pair(sample, experiment.differ, unit_effect=name == "reml")
        require_distinct_effects(self._sample)
        self._setting = setting_of(self._sample, pairing, None)
        self._refits: Refits | None = None

    def __call__(self, counts: Floats, seed: int) -> tuple[float, float, float]:
        """The estimate and its limits; NaN where they could not be had."""
        outcome, failed = on_scale(counts, self._transform), (math.nan,) * 3
        if outcome.min() == outcome.max():
            return failed
        if self._refits:
            refit = self._refits(outcome)
            return (self._setting.icc(refit.vector), math.nan, math.nan) if refit else failed
        try:
            estimation = estimate(self._sample.with_outcome(outcome))
            if not estimation.summary.converged:
                return failed
            value = self._setting.icc(estimation.estimates.vector)
            if self._interval is None:
                self._refits = Refits(estimation)
                return value, math.nan, math.nan
            if self._interval == "profile":
                limits = profile_interval(estimation, self._setting, 0.95)
            else:
                limits = bootstrap_interval(bootstrap(estimation, _BOOTSTRAP_DRAWS, seed, 1), self._setting, 0.95)
        except HerdstatError:
            return failed
        return value, limits.lower, limits.upper


def _model(experiment: Experiment, estimator: str) -> Specification:
    """The truth's terms, less its unit effect: whether that is fitted is the estimator's choice."""
    truth = experiment.truth
    shared = [s.columns for s in truth.sources if not s.part and s.factors.isdisjoint(experiment.differ)]
    unit = max(shared, key=len, default=())
    is_unit = {column for columns in shared if columns != unit for column in columns} == set(unit)
    groups = [[s.columns for s in truth.sources if s.part == part] for part in (0, 1)]
    formula = f"{_OUTCOME} ~ 1{random_terms([columns for columns in groups[0] if not (is_unit and columns == unit)])}"
    if estimator in COMPARATORS:
        return Specification(formula, "gaussian", reml=True)
    zero = f"~ 1{random_terms(groups[1])}" if truth.family.zeros else None
    return Specification(
        formula, truth.family.name, zero, _TRIALS if truth.trials > 1 else None, reml=estimator != "ml"
    )


def replicate(experiments: Sequence[Experiment], replicates: int, jobs: int | None) -> list[Floats]:
    """For each experiment, (replicates, estimators, 3): the estimate and its two limits."""
    for experiment in experiments[:1] if len({id(each.layout) for each in experiments}) == 1 else experiments:
        _batch((experiment, 0, range(0)))  # so that a mistake is named before the long work
    batches = [
        (experiment, number, batch)
        for number, experiment in enumerate(experiments)
        for batch in batches_of(replicates, len(experiment.layout.rows))
    ]
    threads = min(len(experiment.layout.rows) for experiment in experiments) >= ROWS_WORTH_THREADS
    found = np.concatenate(parallel_map(_batch, batches, jobs=jobs, label="Simulating", threads=threads))
    return list(found.reshape(len(experiments), replicates, -1, 3))


def _batch(work: tuple[Experiment, int, range]) -> Floats:
    experiment, number, indices = work
    simulator = experiment.layout.simulator(experiment.truth)
    estimators = [_Estimator(experiment, name) for name in experiment.estimators]
    found = []
    for index in indices:
        random = generator(experiment.seed, number, index)
        counts, seed = simulator.draw(random), int(random.integers(2**62))
        found.append([estimator(counts, seed) for estimator in estimators])
    return np.array(found)
