"""Outcomes drawn from a model, and the parametric bootstrap that fits them again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from herdstat.engine.search import refit
from herdstat.errors import FitError, HerdstatError, require_whole
from herdstat.families.family import Family, Shape
from herdstat.model.components import pieces_of
from herdstat.model.estimates import root_of
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.fitted import Model
from herdstat.model.rows import fitted_rows
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.parallel import in_ranges, parallel_map
from herdstat.runtime.seeds import generator

Answer = TypeVar("Answer")

MOST_DRAWS = 100_000
ROWS_WORTH_THREADS = 10_000
"""From here a fit spends its time in kernels, which release the GIL."""
_LARGEST_BATCH, _ROWS_PER_BATCH = 25, 40_000


class SimulatedTerm(NamedTuple):
    levels: Ints
    n_levels: int
    root: Floats
    """Of the covariance of a level's effects."""
    predictors: tuple[int, ...]
    values: Floats
    """(effects, rows): what each multiplies."""
    decays: Floats | None = None
    """For a series, −log of each level's correlation with the one before."""

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        """(effects, count, levels)"""
        effects = random.standard_normal((len(self.root), count, self.n_levels))
        if self.decays is not None:
            # x ← ρ·(the x before) + noise, for all levels at once: each round doubles how far back it has looked.
            carried, step = np.exp(-self.decays), 1
            effects *= np.sqrt(1 - carried**2)
            while carried.any():
                effects[..., step:] += carried[step:] * effects[..., :-step]
                carried, step = np.concatenate([np.zeros(step), carried[step:] * carried[:-step]]), 2 * step
        return (self.root @ effects.reshape(len(effects), -1)).reshape(effects.shape)


@dataclass(frozen=True)
class Simulator:
    """Draws outcomes as the engine takes them, before any multiplier."""

    family: Family
    shape: Shape
    fixed: Floats
    """(1 or 2, rows): the mean and zero predictors without effects."""
    terms: list[SimulatedTerm]

    @classmethod
    def of(cls, estimation: Estimation) -> "Simulator":
        sample, blocks, vector = estimation.sample, estimation.estimates.blocks, estimation.estimates.vector
        fixed, shape = fitted_rows(sample).fixed(Model.of(estimation), vector)
        terms = [
            SimulatedTerm(
                *sample.levels(number),
                root_of(blocks.covariance(vector, number)),
                block.predictors,
                block.values,
                blocks.decay(vector, number) * sample.series[number].gaps if number in sample.series else None,
            )
            for number, block in enumerate(sample.design.blocks)
        ]
        return cls(sample.family, shape, fixed, terms)

    def predictors(self, random: np.random.Generator, count: int) -> Floats:
        """(1 or 2, count, rows), with new effects for every group."""
        predictors = np.repeat(self.fixed[:, None], count, axis=1)
        for term in self.terms:
            for predictor, values, effects in zip(term.predictors, term.values, term.draw(random, count), strict=True):
                moves = effects.take(term.levels, axis=1)
                moves *= values
                predictors[predictor] += moves
        return predictors

    def draws(self, random: np.random.Generator, count: int) -> Floats:
        """(count, rows)"""
        centre, *zero = self.predictors(random, count)
        outcomes = self.family.sample(random, centre, self.shape)
        if zero:
            outcomes *= random.random(centre.shape) * (1 + np.exp(np.minimum(zero[0], 100.0))) < 1
        return outcomes

    def draw(self, random: np.random.Generator) -> Floats:
        return self.draws(random, 1)[0]

    def batch(self, seed: int, draws: range) -> Floats:
        """The same whichever core draws it."""
        return self.draws(generator(seed, draws.start), len(draws))


class Refit(NamedTuple):
    vector: Floats
    loglik: float


def refitted(estimation: Estimation, outcome: Floats) -> Refit | None:
    """The same model of another outcome: quickly from its estimates, and failing that from scratch."""
    sample = estimation.sample.with_outcome(outcome)
    component = estimation.translation.components[0]
    solution = estimation.solutions[0]
    family, trials = sample.family, 1.0 if sample.outcome.trials is None else sample.outcome.trials
    if family.says_nothing(outcome, trials) or len(np.unique(outcome) if sample.outcome.meaning.scores else ()) < len(
        sample.outcome.meaning.scores or ()
    ):
        return None
    piece = pieces_of(sample)[0]
    # Some pieces have other rows for each outcome, and a likelihood with several peaks needs several starts.
    if (
        piece.rows is None
        and not family.multimodal
        and (found := refit(solution, component.engine_outcome(piece.outcome)))
    ):
        new, old = (
            each.log_jacobian.sum() if each.log_jacobian is not None else 0.0
            for each in (piece, pieces_of(estimation.sample)[0])
        )
        return Refit(component.vector(found[0])[0], component.loglik(found[1], solution.method.reml) + new - old)
    try:
        again = estimate(
            sample.with_options(interval="wald"), corrected=any(each.method.corrected for each in estimation.solutions)
        )
    except HerdstatError:
        return None
    return Refit(again.estimates.vector, again.summary.loglik) if again.summary.converged else None


@dataclass(frozen=True)
class Bootstrap:
    vectors: Floats
    """(successful draws, estimates)"""
    failed: int

    @property
    def note(self) -> str:
        return failure_note(len(self.vectors) + self.failed, self.failed)


def in_batches(
    task: Callable[[range], Sequence[Answer]], draws: int, n_rows: int, jobs: int | None, label: str
) -> list[Answer]:
    """`task` answers for a range of draws, so that it can set up once for all of them."""
    found = parallel_map(task, batches_of(draws, n_rows), jobs=jobs, label=label, threads=n_rows >= ROWS_WORTH_THREADS)
    return [answer for batch in found for answer in batch]


def batches_of(draws: int, n_rows: int, done: int = 0) -> list[range]:
    """Smaller for large data, so that every core soon has work."""
    return in_ranges(range(done, draws), min(_LARGEST_BATCH, _ROWS_PER_BATCH // n_rows))


def bootstrap(estimation: Estimation, draws: int, seed: int, jobs: int | None) -> Bootstrap:
    require_whole("draws", draws, 39, MOST_DRAWS)
    estimation = estimation.repeated("bootstrap")
    refits = in_batches(partial(_refit_batch, estimation, seed), draws, estimation.summary.n, jobs, "Bootstrap")
    vectors = [each.vector for each in refits if each]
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
    return [refitted(estimation, outcome) for outcome in Simulator.of(estimation).batch(seed, draws)]
