"""A problem laid out for the kernels, with every buffer that repeated evaluation needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from herdstat.engine.chunks import ONES, SLOTS, Model
from herdstat.engine.pattern import analyse
from herdstat.engine.problem import Problem
from herdstat.families.derivatives import CHUNK, TRIALS
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.threads import on_threads, shard_bounds


class Sums(NamedTuple):
    """A pass's totals: `whole` is cut into a scalar at [0], a `vector` over u and β, and a last `block`."""

    whole: Floats
    vector: Floats
    block: Floats
    by_shard: Floats


class Workspace:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.n_fixed = problem.n_fixed
        n_rows, n_parts = len(problem.outcome), len(problem.fixed)
        self.term_slots: list[int] = [0] * len(problem.terms)
        """Each term's first slot."""
        self.slot_effects: list[slice] = []
        """Where each slot's effects lie in u, level by level."""
        slots, slopes, effect, self.n_effects = self._lay_out_effects(n_rows)
        self.slot_of = np.empty(self.n_effects, np.intp)
        for slot, effects in enumerate(self.slot_effects):
            self.slot_of[effects] = slot
        slots += [(part, -1, -1) for part, matrix in enumerate(problem.fixed) for _ in matrix]
        self.pattern, entry = analyse(effect, self.n_effects, self.n_fixed)
        self.width = len(self.pattern.start) - self.pattern.tail
        has_offset = any(offset is not None for offset in problem.offsets)
        offsets = [np.zeros(n_rows) if offset is None else offset for offset in problem.offsets] if has_offset else []
        self.model = Model(
            code=problem.density.code,
            response=np.array([problem.outcome] + ([] if problem.trials is None else [problem.trials]), float),
            offset=np.array(offsets, float).reshape(-1, n_rows),
            baseline=np.empty((n_parts, n_rows)),
            deferred=np.zeros((n_parts, n_rows)),
            x=np.require(problem.fixed[0], float, ["C", "W"]) if n_parts == 1 else np.concatenate(problem.fixed),
            n_mean=len(problem.fixed[0]),
            z=np.array(slopes, float).reshape(-1, n_rows),
            slots=np.array(slots, np.int64).reshape(-1, 3),
            effect=effect,
            entry=entry,
            root=np.zeros((len(effect), len(effect))),
            effects=np.zeros(self.n_effects + self.n_fixed),
        )
        self.u, self.beta = self.model.effects[: self.n_effects], self.model.effects[self.n_effects :]
        self.dispersion = 0.0
        self.remainder = problem.density.remainder(problem.outcome, problem.trials)
        self.root_cells = np.array(
            [
                (self.term_slots[term] + row) * len(effect) + self.term_slots[term] + column
                for kind, term, row, column in problem.parameter_names
                if kind == "root"
            ],
            np.intp,
        )
        """Where the optimiser's covariance parameters go in the flattened Λ."""
        self._shards = []
        for begin, end in shard_bounds(n_rows, len(self.pattern.rows)):
            work = _aligned_zeros(SLOTS + len(slots) + 3 * len(effect))
            work[ONES] = work[TRIALS] = 1.0
            self._shards.append((self.model, work, work.ravel(), begin, end))

    def _lay_out_effects(self, n_rows: int) -> tuple[list[tuple[int, int, int]], list[Floats], Ints, int]:
        terms = self.problem.terms
        slots: list[tuple[int, int, int]] = []
        slopes: list[Floats] = []
        effect = np.empty((sum(len(term.columns) for term in terms), n_rows), np.uint32)
        n_effects = 0
        for factor, n_levels in sorted({(t.factor, t.n_levels) for t in terms}, key=lambda pair: (-pair[1], pair[0])):
            first_slot = len(slots)
            for number, term in enumerate(terms):
                if term.factor == factor:
                    levels = term.levels
                    self.term_slots[number] = len(slots)
                    for column in term.columns:
                        slots.append((term.part, -1 if column is None else len(slopes), self.term_slots[number]))
                        slopes += [] if column is None else [column]
            per_level = len(slots) - first_slot
            for place, row in enumerate(effect[first_slot : len(slots)]):
                row[:] = levels
                row *= np.uint32(per_level)
                row += np.uint32(n_effects + place)
                self.slot_effects.append(slice(n_effects + place, n_effects + n_levels * per_level, per_level))
            n_effects += n_levels * per_level
        return slots, slopes, effect, n_effects

    def replace_outcome(self, outcome: Floats) -> None:
        """Keep the structure for another draw of the outcome."""
        self.problem = replace(self.problem, outcome=outcome)
        self.model.response[0] = outcome
        self.remainder = self.problem.density.remainder(outcome, self.problem.trials)

    def new_sums(self, block_size: int) -> Sums:
        size = 1 + len(self.model.effects)
        by_shard = np.zeros((len(self._shards), size + block_size))
        return Sums(by_shard[0], by_shard[0, 1:size], by_shard[0, size:], by_shard)

    def run(self, kernel: Callable[..., None], sums: Sums, *arguments: object) -> float:
        """One pass over all rows. Returns the scalar of `sums`."""
        if len(self._shards) == 1:
            kernel(*self._shards[0], sums.whole, self.dispersion, *arguments)
        else:
            on_threads(
                lambda shard: kernel(*self._shards[shard], sums.by_shard[shard], self.dispersion, *arguments),
                range(len(self._shards)),
            )
            for other in sums.by_shard[1:]:
                np.add(sums.whole, other, out=sums.whole)
        return sums.whole.item(0)


def _aligned_zeros(n_rows: int) -> Floats:
    """A chunk's table that starts on a cache line, so that no vector load straddles two."""
    spare = np.zeros(n_rows * CHUNK + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + n_rows * CHUNK].reshape(n_rows, CHUNK)
