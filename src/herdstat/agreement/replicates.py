"""Simulate data sets from a known truth, and estimate the ICC on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from herdstat.agreement.design import Samples, random_terms
from herdstat.agreement.icc import COMPARATORS, LINEAR, estimated, on_scale
from herdstat.agreement.moments import Truth
from herdstat.agreement.pairing import check_differ, pair
from herdstat.agreement.setting import bootstrap_interval, profile_interval, setting_of
from herdstat.errors import HerdstatError, require_choice
from herdstat.families.table import MEAN, ZERO
from herdstat.model.components import translate
from herdstat.model.estimation import Estimation
from herdstat.model.sample import read_sample, require_estimable
from herdstat.model.simulation import ROWS_WORTH_THREADS, batches_of, bootstrap, refitted
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator

ESTIMATORS = {
    "reml": "what icc does by default, with the unit effect",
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
    layout: Samples
    truth: Truth
    differ: tuple[str, ...]
    estimators: tuple[str, ...]
    interval: str | None
    seed: int


class _Estimator:
    def __init__(self, experiment: Experiment, name: str, example: Floats) -> None:
        require_choice("An estimator", name, ESTIMATORS)
        truth, self._interval = experiment.truth, experiment.interval
        if name in COMPARATORS and "multiplier" not in truth.family.options:
            raise HerdstatError(f"The estimator '{name}' is a linear model of counts, so it needs a count family.")
        self._transform, self._method = COMPARATORS.get(name), "ml" if name == "ml" else None
        model = _model(experiment, name)
        check_differ(model, experiment.differ)
        sample = read_sample(
            model, experiment.layout.rows.assign(**{_OUTCOME: example, _TRIALS: truth.raters[0].shape.trials})
        )
        self._sample, pairing = pair(sample, experiment.differ, unit_effect=name == "reml")
        require_estimable(self._sample)
        self._setting = setting_of(self._sample, translate(self._sample).blocks, pairing, None)
        self._first: Estimation | None = None

    def __call__(self, counts: Floats, seed: int) -> tuple[float, float, float]:
        """The estimate and its limits; NaN where they could not be had."""
        outcome, failed = on_scale(counts, self._transform), (math.nan,) * 3
        if outcome.min() == outcome.max():
            return failed
        if self._first:
            refit = refitted(self._first, outcome)
            return (self._setting.icc(refit.vector), math.nan, math.nan) if refit else failed
        try:
            estimation = estimated(self._sample.with_outcome(outcome), self._method)
            if not estimation.summary.converged:
                return failed
            value = self._setting.icc(estimation.estimates.vector)
            if self._interval is None:
                self._first = estimation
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
    shared = [s.columns for s in truth.sources if MEAN in s.predictors and s.factors.isdisjoint(experiment.differ)]
    unit = max(shared, key=len, default=())
    is_unit = {column for columns in shared if columns != unit for column in columns} == set(unit)
    groups = [
        [s.columns for s in truth.sources if predictor in s.predictors and not (is_unit and s.columns == unit)]
        for predictor in (MEAN, ZERO)
    ]
    formula = f"{_OUTCOME} ~ 1{random_terms(groups[0])}"
    if estimator in COMPARATORS:
        return Specification(formula, LINEAR, interval="wald")
    options: dict[str, Any] = {"interval": "wald"} | ({"multiplier": 1} if "multiplier" in truth.family.options else {})
    options |= {"trials": _TRIALS} if np.max(truth.raters[0].shape.trials) > 1 else {}
    if truth.family.zero_name:
        is_linked = any(len(source.predictors) > 1 for source in truth.sources)
        options |= {} if is_linked else {"zero": f"~ 1{random_terms(groups[1])}"}
    return Specification(formula, truth.family.name, **options)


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
    # The model is set up on an outcome that has every kind of value, and then given each simulated one.
    family, size = experiment.truth.family, len(experiment.layout.rows)
    example = np.resize(getattr(family, "values", (0.0, 1.0) if family.has_zeros else (1.0, 2.0)), size)
    estimators = [_Estimator(experiment, name, example) for name in experiment.estimators]
    found = []
    for index in indices:
        random = generator(experiment.seed, number, index)
        counts, seed = simulator.draw(random), int(random.integers(2**62))
        found.append([estimator(counts, seed) for estimator in estimators])
    return np.array(found)
