"""The model as the kernels see it, and the steps that every pass over the rows shares.

Each row has one random effect in each *slot*. With b = Λu and u standard normal, slot k adds a_k u_k to the predictor
of its part, where a = Λᵀz. Fixed effects are further slots, with a = x and no prior. Rows are taken a chunk at a time,
so that every intermediate stays in the first-level cache; `work` is that chunk's table.
"""

from typing import NamedTuple

from herdstat.families.derivatives import CHUNK, DENSITY_ROWS, OUTCOME, PREDICTOR
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, lean_kernel

# Rows of `work` after those of the density.
ONES = DENSITY_ROWS
SCRATCH = ONES + 1
GATHERED = ONES + 2
PULL = ONES + 3  # by part: the derivative of the objective in the predictor
FREE = ONES + 5  # ten rows that each pass names for itself
SLOTS = FREE + 10  # a for each slot, then for each random slot its z and two more rows

# Columns of `slots`.
PART, Z_ROW, TERM_START = range(3)


class Model(NamedTuple):
    code: int
    response: Floats
    """(1 or 2, rows): outcome, and trials."""
    offset: Floats
    """(parts or 0, rows)"""
    baseline: Floats
    """(parts, rows): offset + Xβ, kept between passes."""
    deferred: Floats
    """(parts, rows): see `defer`."""
    x: Floats
    """(fixed, rows)"""
    n_mean: int
    """How many of those belong to the mean part, which comes first."""
    z: Floats
    """(slopes, rows)"""
    slots: Ints
    """(random slots + fixed, 3): part, row of z (−1 for an intercept), and the first slot of the same term."""
    effect: Ints
    """(random slots, rows)"""
    entry: Ints
    """See `pattern.analyse`."""
    root: Floats
    """Λ, (random slots, random slots)."""
    effects: Floats
    """u, then β."""


@inlined
def z_row(model: Model, slot: int) -> int:
    return ONES if model.slots[slot, Z_ROW] < 0 else SLOTS + len(model.slots) + slot


@inlined
def slot_rows(model: Model, slot: int) -> int:
    """The first of a random slot's two spare rows."""
    return SLOTS + len(model.slots) + len(model.effect) + 2 * slot


@lean_kernel
def fill(work: Floats, out: int, value: float) -> None:
    for i in range(CHUNK):
        work[out, i] = value


@lean_kernel
def clear(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@lean_kernel
def copy(out: Floats, source: Floats) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@inlined
def columns_of(model: Model, part: int) -> tuple[int, int]:
    """The range of the fixed columns of one part."""
    return (0, model.n_mean) if part == 0 else (model.n_mean, len(model.x))


@inlined
def _four(x: Floats, first: int, last: int, low: int, high: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Four columns from `first`, repeating the last where they run out. One at a time would wait on memory."""
    b, c, d = min(first + 1, last - 1), min(first + 2, last - 1), min(first + 3, last - 1)
    return x[first, low:high], x[b, low:high], x[c, low:high], x[d, low:high]


@lean_kernel
def add_combination(out: Floats, weights: Floats, x: Floats, first: int, last: int, low: int) -> None:
    """out += Σ weights[k] x[k, low:], over k from `first` to `last`."""
    for k in range(first, last, 4):
        a, b, c, d = _four(x, k, last, low, low + len(out))
        weight_a = weights[k]
        weight_b = weights[k + 1] if k + 1 < last else 0.0
        weight_c = weights[k + 2] if k + 2 < last else 0.0
        weight_d = weights[k + 3] if k + 3 < last else 0.0
        for i in range(len(out)):
            out[i] += weight_a * a[i] + weight_b * b[i] + weight_c * c[i] + weight_d * d[i]


@lean_kernel
def add_dots(out: Floats, values: Floats, x: Floats, first: int, last: int, low: int) -> None:
    """out[k] += values · x[k, low:], for k from `first` to `last`."""
    for k in range(first, last, 4):
        a, b, c, d = _four(x, k, last, low, low + len(values))
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(values)):
            sum_a += values[i] * a[i]
            sum_b += values[i] * b[i]
            sum_c += values[i] * c[i]
            sum_d += values[i] * d[i]
        sums = (sum_a, sum_b, sum_c, sum_d)
        for place in range(min(4, last - k)):
            out[k + place] += sums[place]


@lean_kernel
def multiply(work: Floats, out: int, scale: float, a: int, b: int, size: int) -> None:
    for i in range(size):
        work[out, i] = scale * work[a, i] * work[b, i]


@lean_kernel
def add_product(work: Floats, out: int, scale: float, a: int, b: int, size: int) -> None:
    for i in range(size):
        work[out, i] += scale * work[a, i] * work[b, i]


@lean_kernel
def dot_rows(work: Floats, a: int, b: int, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += work[a, i] * work[b, i]
    return total


@lean_kernel
def gather(work: Floats, source: Floats, index: Ints) -> None:
    for i in range(len(index)):
        work[GATHERED, i] = source[index[i]]


@lean_kernel
def scatter(target: Floats, index: Ints, work: Floats, a: int, b: int) -> None:
    """target[index] += work[a] · work[b]. Four strands, since neighbouring rows usually add to the same entry."""
    size = len(index)
    multiply(work, GATHERED, 1.0, a, b, size)
    for i in range(size // 4):
        for strand in range(4):
            at = (i + strand * (size // 4)) & (CHUNK - 1)
            target[index[at]] += work[GATHERED, at]
    for i in range(size // 4 * 4, size):
        target[index[i]] += work[GATHERED, i]


@lean_kernel
def load(model: Model, work: Floats, low: int, high: int, refresh: bool, joint: int) -> None:
    """Put rows low to high in `work`: outcomes, slot values and predictors. `refresh` says that β has changed."""
    size, n_random, n_effects = high - low, len(model.effect), len(model.effects) - len(model.x)
    for row in range(len(model.response)):
        copy(work[OUTCOME + row], model.response[row, low:high])
    for part in range(len(model.baseline)):
        baseline = model.baseline[part, low:high]
        if refresh:
            if len(model.offset):
                copy(baseline, model.offset[part, low:high])
            else:
                clear(baseline)
            first, last = columns_of(model, part)
            add_combination(baseline, model.effects[n_effects:], model.x, first, last, low)
        copy(work[PREDICTOR + part], baseline)
    for c in range(joint):
        copy(work[SLOTS + n_random + c], model.x[c, low:high])
    for k in range(n_random):
        z = z_row(model, k)
        if z != ONES:
            copy(work[z], model.z[model.slots[k, Z_ROW], low:high])
        multiply(work, SLOTS + k, model.root[k, k], z, ONES, size)
        for c in range(model.slots[k, TERM_START], k):
            add_product(work, SLOTS + c, model.root[k, c], z, ONES, size)
    for k in range(n_random):
        gather(work, model.effects, model.effect[k, low:high])
        add_product(work, PREDICTOR + model.slots[k, PART], 1.0, SLOTS + k, GATHERED, size)


@lean_kernel
def project(model: Model, work: Floats, low: int, high: int, pull: int, random: bool, fixed: bool, out: Floats) -> None:
    """out += [A X]ᵀ r, where r is the rows of `work` from `pull`, one for each part."""
    n_random, n_effects = len(model.effect), len(model.effects) - len(model.x)
    for k in range(n_random if random else 0):
        scatter(out, model.effect[k, low:high], work, SLOTS + k, pull + model.slots[k, PART])
    for part in range(len(model.baseline) if fixed else 0):
        first, last = columns_of(model, part)
        add_dots(out[n_effects:], work[pull + part, : high - low], model.x, first, last, low)


@lean_kernel
def defer(model: Model, work: Floats, low: int, high: int) -> None:
    """Keep the pull rows for `project_deferred` in a later pass, so that X is read once for all of them."""
    for part in range(len(model.baseline)):
        kept = model.deferred[part, low:high]
        for i in range(high - low):
            kept[i] += work[PULL + part, i]


@lean_kernel
def project_deferred(model: Model, low: int, high: int, out: Floats) -> None:
    """out += Xᵀ (all that was deferred), which is then forgotten."""
    for part in range(len(model.baseline)):
        first, last = columns_of(model, part)
        add_dots(out[len(out) - len(model.x) :], model.deferred[part, low:high], model.x, first, last, low)
        clear(model.deferred[part, low:high])


@lean_kernel
def add_root_gradient(model: Model, work: Floats, slot: int, size: int, out: Floats) -> None:
    """With the derivative in a_slot in the scratch row, add that in each Λ[r, slot] to the flat matrix `out`."""
    n_random = len(model.effect)
    for r in range(slot, n_random):
        if model.slots[r, TERM_START] == model.slots[slot, TERM_START]:
            out[r * n_random + slot] += dot_rows(work, SCRATCH, z_row(model, r), size)
