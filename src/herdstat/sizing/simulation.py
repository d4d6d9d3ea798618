"""Simulate trials, and count those in which `fit` would find the arm significant.

A fit is slow beside a rough test on the herds' means, and the two differ only in trials that are nearly significant. So
trials are fitted from the most doubtful outwards, until the rest are further from doubt than the two tests were seen to
differ. A few more, from over the whole range, check that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr

from herdstat.errors import HerdstatError
from herdstat.families.table import MEAN
from herdstat.model.estimation import estimate
from herdstat.model.fitted import Model
from herdstat.model.hypotheses import column_test
from herdstat.model.sample import Sample
from herdstat.model.simulation import ROWS_WORTH_THREADS, Simulator
from herdstat.runtime.arrays import Floats, Ints, evenly_spaced
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator

_STREAM = 1  # apart from the draws of a fit's `simulate`, which may have made the pilot
_ROUGH_STEPS = 8
_FITTED_FIRST, _AUDITED = 40, 20
_TIMES_LARGEST, _TIMES_TYPICAL = 1.25, 4.0
_ROWS_PER_BATCH = 15_000


@dataclass(frozen=True)
class SimulatedTrial:
    """One design, laid out once. A cell is the animals of one arm in one herd."""

    sample: Sample
    arm: str
    simulator: Simulator
    seed: int
    cells: Ints
    """(rows,): twice the herd, plus the arm."""
    control: Floats
    """(rows,): the mean predictor without the treatment and without herd effects."""
    herd_sd: float

    def outcome(self, trial: int) -> Floats:
        """Designs share their random numbers, which makes the curve smoother."""
        return self.simulator.draw(generator(self.seed, _STREAM, trial))

    def fitted(self, trials: Ints) -> Floats:
        """The p-value of the arm as the z that has it; NaN where the fit fails."""
        return -ndtri(np.array([self._p_value(self.outcome(trial)) for trial in trials.tolist()]) / 2)

    def rough(self, trials: Ints) -> Floats:
        """The same by penalised quasi-likelihood on the cells' means, for all of these trials at once.

        It is NaN where that does not settle, as when an arm has no case at all.
        """
        family, fixed, size = self.simulator.family, self.simulator.fixed[MEAN], 2 * (self.cells.max() // 2 + 1)
        shape, counts = self.simulator.shape, self.simulator.shape.trials + 0 * fixed
        animals = np.bincount(self.cells, counts, size)
        centres, expected, *sums = (
            (np.bincount(self.cells, values, size) / np.maximum(animals, 1)).reshape(-1, 2)
            for values in (self.control * counts, family.mean(self.control, shape), *map(self.outcome, trials.tolist()))
        )
        shape, animals = replace(shape, dispersion=float(np.mean(shape.dispersion)), trials=1.0), animals.reshape(-1, 2)
        observed, within_herds = np.array(sums), animals.all()
        if family.link == "log":  # rows of unlike exposure have a higher mean than their middle row
            observed *= family.mean(centres, shape) / np.maximum(expected, 1e-300)
        moved, variance = 0 * observed, np.full((len(trials), 1, 1), self.herd_sd**2)
        with np.errstate(all="ignore"):
            for _ in range(_ROUGH_STEPS):
                mean = family.mean(centres + moved, shape)
                slope = mean if family.link == "log" else mean * (1 - mean) if family.link == "logit" else 1.0
                own = animals * slope**2 / family.variance(centres + moved, shape)
                steps = (observed - mean) / slope
                values = moved + (steps if family.linear else np.clip(steps, -2, 2))
                # Each herd's cells share its effect, so their inverse covariance is diag(own) less a term of rank one.
                total = own.sum(axis=2, keepdims=True)
                weights = own / (1 + variance * total)
                information = own.sum(axis=1)[..., None] * np.eye(2) - variance * weights.mT @ own
                pulled = (own * values).sum(axis=2, keepdims=True)
                inverse = np.linalg.pinv(np.nan_to_num(information, posinf=0.0), hermitian=True)
                arms = (inverse @ (own * values - variance * weights * pulled).sum(axis=1)[..., None]).mT
                scores = (weights * (values - arms)).sum(axis=2, keepdims=True)
                before, moved = moved, arms + variance * scores
                left = weights.sum(axis=2, keepdims=True) - (weights @ inverse * weights).sum(axis=2, keepdims=True)
                step = (scores**2 - left).sum(axis=1) / (left * weights.sum(axis=2, keepdims=True)).sum(axis=1)
                variance = np.maximum(variance + step[..., None], 0.0)
            contrast = np.array([-1.0, 1.0])
            statistic = np.abs(arms[:, 0] @ contrast) / np.sqrt(inverse @ contrast @ contrast)
            statistic[(not family.linear) & (np.abs(moved - before).max(axis=(1, 2)) > 0.05)] = np.nan
        return statistic if within_herds else -ndtri(stdtr(len(animals) - 2, -statistic))

    def _p_value(self, outcome: Floats) -> float:
        if self.sample.family.says_nothing(outcome, self.simulator.shape.trials):
            return math.nan
        try:
            estimation = estimate(self.sample.with_outcome(outcome))
            if estimation.summary.converged:
                return column_test(Model.of(estimation), estimation, frozenset({self.arm})).p
        except HerdstatError:
            pass
        return math.nan


def count_significant(
    experiments: Sequence[SimulatedTrial], alpha: float, replicates: int, jobs: int | None
) -> list[dict[str, Any]]:
    """For each experiment, the trials that `reached` significance, were `fitted`, and whose fit `failed`."""
    critical, everything = -ndtri(alpha / 2), np.arange(replicates)
    rough = np.array(_mapped(SimulatedTrial.rough, experiments, [everything] * len(experiments), 20, jobs))
    found, is_fitted, distances = rough.copy(), np.zeros(rough.shape, bool), np.abs(rough - critical)
    nearest, wanted = np.argsort(distances, axis=1, kind="stable"), []
    for order, own in zip(nearest, rough, strict=True):
        audited = order[evenly_spaced(replicates, _AUDITED)]
        wanted.append(np.unique(np.concatenate([order[:_FITTED_FIRST], audited, np.flatnonzero(np.isnan(own))])))
    doubts = distances[np.arange(len(rough)), nearest[:, min(_FITTED_FIRST, replicates) - 1]]
    while any(map(len, wanted)):
        for at, scores in enumerate(_mapped(SimulatedTrial.fitted, experiments, wanted, 1, jobs)):
            found[at, wanted[at]], is_fitted[at, wanted[at]] = scores, True
            is_overturned = (found[at] > critical) != (rough[at] > critical)
            is_telling = ((distances[at] <= doubts[at]) | is_overturned | np.isnan(found[at])) & ~np.isnan(rough[at])
            # A fit that failed without warning might fail anywhere, so then all are fitted.
            gaps = np.nan_to_num(np.abs(found[at] - rough[at])[is_fitted[at] & is_telling], nan=1e3, posinf=1e3)
            if len(gaps):
                doubts[at] = max(doubts[at], _TIMES_LARGEST * gaps.max(), _TIMES_TYPICAL * np.sqrt(np.mean(gaps**2)))
            wanted[at] = np.flatnonzero(~is_fitted[at] & (distances[at] <= doubts[at]))
    return [
        {"reached": int((scores > critical).sum()), "fitted": int(own.sum()), "failed": int(np.isnan(scores).sum())}
        for scores, own in zip(found, is_fitted, strict=True)
    ]


Task = Callable[[SimulatedTrial, Ints], Floats]


def _mapped(
    task: Task, experiments: Sequence[SimulatedTrial], trials: Sequence[Ints], quickness: int, jobs: int | None
) -> list[Floats]:
    work = []
    for experiment, own in zip(experiments, trials, strict=True):
        size = quickness * max(2, min(25, _ROWS_PER_BATCH // len(experiment.cells)))
        work += [(task, experiment, own[first : first + size]) for first in range(0, len(own), size)]
    threads = min(len(experiment.cells) for experiment in experiments) >= ROWS_WORTH_THREADS
    found = np.concatenate(parallel_map(_done, work, jobs=jobs, label="Simulating trials", threads=threads))
    return np.split(found, np.cumsum(list(map(len, trials)))[:-1])


def _done(work: tuple[Task, SimulatedTrial, Ints]) -> Floats:
    return work[0](*work[1:])
