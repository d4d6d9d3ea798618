"""The parametric bootstrap: draw outcomes from a fitted model and fit again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from herdstat.engine.refit import Refitter
from herdstat.errors import FitError, HerdstatError, require_whole
from herdstat.model.estimates import natural_vector
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.rows import fitted_rows
from herdstat.model.simulation import Simulator
from herdstat.runtime.arrays import Floats
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator

Answer = TypeVar("Answer")

MOST_DRAWS = 100_000
ROWS_WORTH_THREADS = 10_000
"""From here a fit spends its time in kernels, which release the GIL."""
_LARGEST_BATCH, _ROWS_PER_BATCH = 25, 100_000


@dataclass(frozen=True)
class Refit:
    vector: Floats
    """As `Estimates.vector`."""
    loglik: float


@dataclass(frozen=True)
class Bootstrap:
    vectors: Floats
    """(successful draws, estimates)"""
    failed: int

    @property
    def note(self) -> str:
        return failure_note(len(self.vectors) + self.failed, self.failed)


class Refits:
    """Fits an estimation's model to other outcomes: quickly from its estimates, and failing that from scratch."""

    def __init__(self, estimation: Estimation) -> None:
        self._estimation = estimation
        # A hurdle's count part has other rows each time, and zero inflation needs several starts.
        self._quick = None if estimation.sample.specification.family.zeros else Refitter(estimation.solutions[0])

    def __call__(self, outcome: Floats) -> Refit | None:
        sample, (component, *_) = self._estimation.sample, self._estimation.components
        if outcome.min() == outcome.max() and (sample.outcome.trials is None or not outcome.any()):
            return None
        if self._quick and (found := self._quick(component.engine_outcome(outcome, sample.parts[0].offset))):
            shift = component.loglik_shift(self._estimation.solutions[0].reml)
            return Refit(natural_vector([component], [found[0]]), found[1] + shift)
        try:
            again = estimate(sample.with_outcome(outcome))
        except HerdstatError:
            return None
        return Refit(again.estimates.vector, again.summary.loglik) if again.summary.converged else None


def simulator_of(estimation: Estimation) -> Simulator:
    sample = estimation.sample
    return Simulator.of(sample.specification.family, estimation.estimates, fitted_rows(sample))


def in_batches(
    task: Callable[[range], Sequence[Answer]], draws: int, n_rows: int, jobs: int | None, label: str
) -> list[Answer]:
    """`task` answers for a range of draws, so that it can set up once for all of them."""
    found = parallel_map(task, batches_of(draws, n_rows), jobs=jobs, label=label, threads=n_rows >= ROWS_WORTH_THREADS)
    return [answer for batch in found for answer in batch]


def batches_of(draws: int, n_rows: int) -> list[range]:
    """Smaller for large data, so that every core soon has work."""
    size = max(2, min(_LARGEST_BATCH, _ROWS_PER_BATCH // n_rows))
    return [range(first, min(first + size, draws)) for first in range(0, draws, size)]


def bootstrap(estimation: Estimation, draws: int, seed: int, jobs: int | None) -> Bootstrap:
    require_whole("draws", draws, 39, MOST_DRAWS)
    refits = in_batches(partial(_refit_batch, estimation, seed), draws, estimation.summary.n, jobs, "Bootstrap")
    vectors = [refit.vector for refit in refits if refit]
    require_enough(draws, len(vectors))
    return Bootstrap(np.array(vectors), draws - len(vectors))


def require_enough(draws: int, succeeded: int) -> None:
    if succeeded < draws / 2:
        raise FitError(
            f"Only {succeeded} of {draws} bootstrap refits converged, which is too few to trust. The data are too "
            "sparse for this model; try a simpler one."
        )


def failure_note(draws: int, failed: int) -> str:
    if not failed:
        return f"All {draws:,} bootstrap refits converged."
    return f"{failed:,} of {draws:,} bootstrap refits failed, also when tried again from scratch, and were left out."


def _refit_batch(estimation: Estimation, seed: int, draws: range) -> list[Refit | None]:
    simulator, refits = simulator_of(estimation), Refits(estimation)
    return [refits(simulator.draw(generator(seed, draw))) for draw in draws]
