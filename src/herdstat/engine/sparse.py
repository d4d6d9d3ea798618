"""Any random terms as sparse matrices.

Each row has one effect in each *slot*, which adds z·b to a predictor. With b = Λu and u normal with precision Q, the
matrix to factor is H = Q + ΛᵀGΛ, where G = ZᵀWZ holds the rows' cross-products. The fixed columns can join as a border.
Effects are numbered with the largest factor first, and level by level.

Everything is a list of operations on runs of numbers, so that three small kernels serve all models.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from herdstat.engine import cholesky
from herdstat.engine.problem import Problem, parents_of
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel

_BLOCK = 1024
_ONE = -1  # in place of a column


class Slot(NamedTuple):
    term: int
    predictor: int
    column: int
    """Its row of `Structure.z`."""
    factor: int
    """Its levels' row of `Structure.index`."""
    first: int
    stride: int
    n_levels: int

    @property
    def effects(self) -> slice:
        return slice(self.first, self.first + self.stride * self.n_levels, self.stride)


def structure_of(problem: Problem, border: tuple[int, ...]) -> "Structure":
    """`border` has the predictor of each column in the border."""
    if border not in problem.structures:
        problem.structures[border] = Structure(problem, border)
    return problem.structures[border]


class Structure:
    """What depends only on the terms.

    `scales` always means the entries of the roots, followed by the border's scale.
    """

    def __init__(self, problem: Problem, border: tuple[int, ...]) -> None:
        self.terms, self.n_border, n_rows = problem.terms, len(border), len(problem.outcome)
        self._index: list[Ints] = []
        self.slots: list[Slot] = []
        slopes = self._lay_out_slots()
        self.z = np.array(slopes, float).reshape(-1, n_rows)
        self.n_effects = sum(slot.n_levels for slot in self.slots)
        self.term_slots = [[k for k, slot in enumerate(self.slots) if slot.term == t] for t in range(len(self.terms))]
        self.cells = [
            (slots[row], slots[column])
            for slots, cells in zip(self.term_slots, problem.layout.cells, strict=True)
            for row, column in cells
        ]
        """For each entry of the roots, the slot whose b it gives and the slot whose u it multiplies."""
        self.vector_steps = _table(
            (
                self.slots[c].first,
                self.slots[c].stride,
                self.slots[k].factor,
                self.slots[k].predictor,
                self.slots[k].column,
                _ONE,
            )
            for k, c in self.cells
        )
        self._lay_out_products(border)
        self.index = np.array(self._index, np.uint32).reshape(-1, n_rows)
        del self._index

    def _lay_out_slots(self) -> list[Floats]:
        slopes: list[Floats] = []
        first = 0
        for factor, n_levels in sorted({(t.factor, t.n_levels) for t in self.terms}, key=lambda f: (-f[1], f[0])):
            own = [(number, term) for number, term in enumerate(self.terms) if term.factor == factor]
            effects = [(number, *effect) for number, t in own for effect in zip(t.predictors, t.columns, strict=True)]
            for place, (number, predictor, column) in enumerate(effects):
                row = _ONE if column is None else len(slopes)
                slopes += [] if column is None else [column]
                self.slots.append(Slot(number, predictor, row, len(self._index), first + place, len(effects), n_levels))
            self._index.append(own[0][1].levels)
            first += n_levels * len(effects)
        return slopes

    def _meetings(self, fine: Slot, coarse: Slot) -> tuple[int, Ints, Ints]:
        """The pairs of levels that share a row: the row of `index` that numbers them, and their two levels."""
        levels, others, every = self._index[fine.factor], self._index[coarse.factor], np.arange(fine.n_levels)
        parents = every if fine.factor == coarse.factor else parents_of(levels, fine.n_levels, others)
        if parents is not None:
            return fine.factor, every, parents.astype(np.int64)
        keys = levels.astype(np.int64) * coarse.n_levels + others
        if fine.n_levels * coarse.n_levels > 16 * len(keys):
            pairs, numbers = np.unique(keys, return_inverse=True)
        else:
            ranks = np.zeros(fine.n_levels * coarse.n_levels, np.uint32)
            ranks[keys] = 1
            pairs = ranks.nonzero()[0]
            ranks[pairs] = np.arange(len(pairs))
            numbers = ranks[keys]
        self._index.append(numbers)
        return len(self._index) - 1, *np.divmod(pairs, coarse.n_levels)

    def _lay_out_products(self, border: tuple[int, ...]) -> None:
        """G is stored as a run for each pair of slots, then for each slot and column of the border."""
        slots, meetings, runs, steps = self.slots, {}, {}, []
        rows, columns, size = list[Ints]([np.empty(0, np.int64)]), list[Ints]([np.empty(0, np.int64)]), 0
        for k, fine in enumerate(slots):
            for other, coarse in enumerate(slots[k:], k):
                if (key := (fine.factor, coarse.factor)) not in meetings:
                    meetings[key] = self._meetings(fine, coarse)
                numbering, levels, others = meetings[key]
                runs[k, other] = size, len(levels)
                steps.append((size, 1, numbering, fine.predictor + coarse.predictor, fine.column, coarse.column))
                columns.append(fine.first + fine.stride * levels)
                rows.append(coarse.first + coarse.stride * others)
                size += len(levels)
        self.product_steps, self.n_pairs = _table(steps), size
        self.pairs = np.concatenate(columns), np.concatenate(rows)
        """The two effects of each of the first `n_pairs` products."""
        links = [
            (slots[own[0]].first, t.precision.links)
            for t, own in zip(self.terms, self.term_slots, strict=True)
            if t.precision
        ]
        columns, rows = ([self.pairs[end], *(first + ends[end] for first, ends in links)] for end in (0, 1))
        self.pattern, places = cholesky.analyse(
            np.concatenate(rows), np.concatenate(columns), self.n_effects, len(border)
        )
        self.link_places = places[size:]
        self.links = np.concatenate(columns)[size:], np.concatenate(rows)[size:]
        self.diagonal = self.pattern.start[: self.n_effects]

        mixes = [
            (runs[c, d][0], *runs[min(k, m), max(k, m)], a, b, 1 + (c != d))
            for a, (k, c) in enumerate(self.cells)
            for b, (m, d) in enumerate(self.cells)
            if c <= d
        ]
        self.n_own_mixes, steps, pieces = len(mixes), [], [places[:size]]
        for k, slot in enumerate(slots):
            runs[k, -1] = size, slot.n_levels * len(border)
            pieces.append((self.pattern.stop[slot.effects] - np.arange(len(border), 0, -1)[:, None]).ravel())
            for column, predictor in enumerate(border):
                steps.append(
                    (size + column * slot.n_levels, 1, slot.factor, slot.predictor + predictor, slot.column, column)
                )
            size += runs[k, -1][1]
        mixes += [(runs[c, -1][0], *runs[k, -1], a, len(self.cells), 2) for a, (k, c) in enumerate(self.cells)]
        self.border_steps, self.mixes, self.places = _table(steps), _table(mixes), np.concatenate(pieces)
        self.border_runs = [runs[k, -1][0] for k in range(len(slots))]

    @cached_property
    def effects_by_cell(self) -> tuple[Ints, Ints, Ints]:
        """The effects of both slots of all `cells`, end to end, and where each cell's start."""
        every = np.arange(self.n_effects)
        given, multiplied = ([every[self.slots[cell[end]].effects] for cell in self.cells] for end in (0, 1))
        return np.concatenate(given), np.concatenate(multiplied), np.cumsum([0, *map(len, given[:-1])])

    def corner(self, values: Floats) -> Floats:
        """The border's own square in a matrix on the pattern, as a view. Only its upper triangle is in use."""
        width, first = len(self.pattern.start) - self.pattern.tail, self.n_effects - self.pattern.tail
        return values[len(values) - width * width :].reshape(width, width)[first:, first:]

    def assemble(self, products: Floats, scales: Floats, prior: "Prior", with_border: bool, out: Floats) -> None:
        """Write H, but for the border's corner."""
        out.fill(0.0)
        out[self.diagonal] = prior.diagonal
        if len(self.link_places):
            out[self.link_places] = prior.links
        mixes = self.mixes if with_border else self.mixes[: self.n_own_mixes]
        _mix(mixes, self.places, scales, products, out, False, products, scales)

    def unmix(self, products: Floats, scales: Floats, inverse: Floats, with_border: bool) -> tuple[Floats, Floats]:
        """For a symmetric S on the pattern, the derivatives of tr(SH) in the products and in the scales."""
        by_product, by_scale = np.zeros(len(products) if with_border else self.n_pairs), np.zeros(len(scales))
        mixes = self.mixes if with_border else self.mixes[: self.n_own_mixes]
        _mix(mixes, self.places, scales, products, inverse, True, by_product, by_scale)
        return by_product, by_scale

    @cached_property
    def effects_in_order(self) -> list[slice]:
        """Of each effect of each term."""
        return [self.slots[k].effects for own in self.term_slots for k in own]


def _table(steps: object) -> Ints:
    return np.array(list(steps), np.int64).reshape(-1, 6)  # type: ignore[call-overload]


class Prior:
    """Q, the precision of u: the identity, except where a term's levels are correlated."""

    def __init__(self, structure: Structure, problem: Problem, parameters: Floats) -> None:
        self._structure, self.half_log_determinant = structure, 0.0
        self.diagonal: Floats | float = 1.0
        self._slopes: list[tuple[int, slice, slice, Floats, float]] = []
        if not problem.layout.correlations:
            return
        self.diagonal, self.links, first = np.ones(structure.n_effects), np.empty(len(structure.link_places)), 0
        for number, place in problem.layout.correlations.items():
            term, effects = problem.terms[number], structure.slots[structure.term_slots[number][0]].effects
            assert term.precision
            entries, slopes, log_determinant, slope = term.precision.at(parameters.item(place))
            links = slice(first, first := first + len(entries) - term.n_levels)
            self.diagonal[effects], self.links[links] = entries[: term.n_levels], entries[term.n_levels :]
            self.half_log_determinant += log_determinant / 2
            self._slopes.append((place, effects, links, slopes, slope))

    def times(self, u: Floats) -> Floats:
        if not self._slopes:
            return u
        earlier, later = self._structure.links
        size = len(u)
        across = np.bincount(earlier, self.links * u[later], size) + np.bincount(later, self.links * u[earlier], size)
        return self.diagonal * u + across

    def add_gradient(self, gradient: Floats, inverse: Floats, u: Floats, v: Floats, own: float = 1.0) -> None:
        """The derivatives in the correlations of own·½ log det Q − ½ tr(SQ) − uᵀQv, with S = `inverse`."""
        structure = self._structure
        for place, effects, links, slopes, slope in self._slopes:
            earlier, later = (ends[links] for ends in structure.links)
            on = inverse[structure.diagonal[effects]] / 2 + u[effects] * v[effects]
            off = inverse[structure.link_places[links]] + u[earlier] * v[later] + u[later] * v[earlier]
            gradient[place] += own * slope / 2 - slopes @ np.concatenate([on, off])


@lean_kernel
def _mix(
    mixes: Ints,
    places: Ints,
    scales: Floats,
    products: Floats,
    matrix: Floats,
    backwards: bool,
    by_product: Floats,
    by_scale: Floats,
) -> None:
    """Add ΛᵀGΛ to `matrix` or, `backwards`, take the derivatives of its trace with `matrix`.

    A mix is the starts of a run of H and a run of G, their length, two scales, and how often each entry counts.
    """
    for m in range(len(mixes)):
        at, first, length, a, b = places[mixes[m, 0] :], mixes[m, 1], mixes[m, 2], mixes[m, 3], mixes[m, 4]
        source, scale, total = products[first:], scales[a] * scales[b], 0.0
        if backwards:
            target = by_product[first:]
            for i in range(length):
                entry = mixes[m, 5] * matrix[np.uint64(at[i])]
                target[i] += scale * entry
                total += source[i] * entry
            by_scale[a] += total * scales[b]
            by_scale[b] += total * scales[a]
        else:
            for i in range(length):
                matrix[np.uint64(at[i])] += scale * source[i]


@lean_kernel
def gather(
    steps: Ints, scales: Floats, index: Ints, z: Floats, x: Floats, source: Floats, rows: Floats, begin: int, end: int
) -> None:
    """rows[r] += scale · z[a] · x[b] · source[first + stride·index[f]], for each step (first, stride, f, r, a, b)."""
    for low in range(begin, end, _BLOCK):
        size = min(_BLOCK, end - low)
        for s in range(len(steps)):
            run, stride, levels = source[steps[s, 0] :], np.uint64(steps[s, 1]), index[steps[s, 2], low:]
            target, a, b, scale = rows[steps[s, 3], low:], steps[s, 4], steps[s, 5], scales[s]
            left, right = z[a, low:] if a >= 0 else target, x[b, low:] if b >= 0 else target
            for i in range(size):
                value = scale * run[stride * levels[i]]
                target[i] += value * (left[i] if a >= 0 else 1.0) * (right[i] if b >= 0 else 1.0)


@lean_kernel
def scatter(
    steps: Ints,
    scales: Floats,
    index: Ints,
    z: Floats,
    x: Floats,
    target: Floats,
    rows: Floats,
    begin: int,
    end: int,
    spare: Floats,
) -> None:
    """The transpose of `gather`. It adds in four strands, since neighbouring rows usually add to the same entry."""
    for low in range(begin, end, _BLOCK):
        size = min(_BLOCK, end - low)
        for s in range(len(steps)):
            run, stride, levels = target[steps[s, 0] :], np.uint64(steps[s, 1]), index[steps[s, 2], low:]
            source, a, b, scale = rows[steps[s, 3], low:], steps[s, 4], steps[s, 5], scales[s]
            left, right = z[a, low:] if a >= 0 else source, x[b, low:] if b >= 0 else source
            for i in range(size):
                spare[i] = scale * source[i] * (left[i] if a >= 0 else 1.0) * (right[i] if b >= 0 else 1.0)
            quarter = np.uint64(size // 4)
            for i in range(quarter):
                for strand in range(4):
                    own = i + np.uint64(strand) * quarter
                    run[stride * levels[own]] += spare[own]
            for at in range(np.uint64(4) * quarter, np.uint64(size)):
                run[stride * levels[at]] += spare[at]


def new_spare() -> Floats:
    return np.empty(_BLOCK)
