"""The passes over the rows that the Laplace approximation and its exact gradient need.

With ℓ the row log densities, H = I − Aᵀℓ″A and û the mode, the objective is f = Σℓ − ½|û|² − ½ log det H.
Each pass covers rows `begin` to `end` and overwrites `sums`, which is laid out as one scalar, a vector over u and β,
and a last block. `flat` is `work`, flattened. The first `joint` entries of β count among the effects.
"""

from herdstat.engine.chunks import (
    FREE,
    GATHERED,
    ONES,
    PART,
    PULL,
    SCRATCH,
    SLOTS,
    Model,
    add_dots,
    add_product,
    add_root_gradient,
    clear,
    columns_of,
    defer,
    dot_rows,
    fill,
    gather,
    load,
    multiply,
    project,
    project_deferred,
    scatter,
    slot_rows,
)
from herdstat.families.derivatives import (
    BY_DISPERSION,
    CHUNK,
    FIRST,
    FIRST_BY_DISPERSION,
    GAUSSIAN,
    LOG_DENSITY,
    SECOND,
    SECOND_BY_DISPERSION,
    THIRD,
    differentiate,
)
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel


@inlined
def _pair(model: Model, k: int, other: int) -> tuple[int, int]:
    """The row of `entry` for random slot k ≤ other, and how far along the border to shift."""
    later = min(other, len(model.effect))
    return later * (later + 1) // 2 + k, other - later


@inlined
def _corner(model: Model, n_entries: int, width: int, k: int, other: int) -> int:
    """The entry for the fixed slots k ≤ other, in a tail `width` wide."""
    last = len(model.slots) - 1
    return n_entries - 1 - (last - k) * width - (last - other)


@lean_kernel
def _clip_curvature(work: Floats, size: int) -> None:
    """Drop ℓ″ between the two parts, and within each wherever it bends upwards, along with its derivatives."""
    for i in range(size):
        for part in range(2):
            keep = 1.0 if work[SECOND + 2 * part, i] < 0.0 else 0.0
            for row in (SECOND, SECOND_BY_DISPERSION, THIRD, THIRD + 1):
                work[row + 2 * part, i] *= keep
        work[SECOND + 1, i] = work[SECOND_BY_DISPERSION + 1, i] = 0.0


@lean_kernel
def newton_pass(
    model: Model,
    work: Floats,
    flat: Floats,
    begin: int,
    end: int,
    sums: Floats,
    dispersion: float,
    width: int,
    refresh: bool,
    joint: int,
    clipped: bool,
) -> None:
    """sums = Σℓ, Aᵀℓ′ and −Aᵀℓ″A on the pattern. `clipped` makes that positive definite."""
    clear(sums)
    vector, matrix = sums[1 : 1 + len(model.effects)], sums[1 + len(model.effects) :]
    n_random = len(model.effect)
    n_slots = n_random + joint
    for low in range(begin, end, CHUNK):
        high = min(low + CHUNK, end)
        size = high - low
        load(model, work, low, high, refresh, joint)
        differentiate(model.code, flat, size, dispersion)
        sums[0] += dot_rows(work, LOG_DENSITY, ONES, size)
        project(model, work, low, high, FIRST, True, joint > 0 or n_random == 0, vector)
        if clipped:
            _clip_curvature(work, size)
        for k in range(n_slots):
            for part in range(len(model.baseline)):
                multiply(work, FREE + part, -1.0, SLOTS + k, SECOND + model.slots[k, PART] + part, size)
            if k < n_random:
                for other in range(k, n_slots):
                    pair, shift = _pair(model, k, other)
                    weighted = FREE + model.slots[other, PART]
                    scatter(matrix[shift:], model.entry[pair, low:high], work, weighted, SLOTS + other)
            else:
                column = matrix[_corner(model, len(matrix), width, k, n_random) :]
                for part in range(len(model.baseline)):
                    first, last = columns_of(model, part)
                    first, last = max(first, k - n_random), min(last, joint)
                    add_dots(column, work[FREE + part, :size], work[SLOTS + n_random :], first, last, 0)


@lean_kernel
def leverage_pass(
    model: Model,
    work: Floats,
    flat: Floats,
    begin: int,
    end: int,
    sums: Floats,
    dispersion: float,
    width: int,
    inverse: Floats,
    joint: int,
    direct: float,
    refresh: bool,
    clipped: bool,
) -> None:
    """The derivatives of direct·Σℓ − ½ tr(SH) with S = `inverse` and the mode held still.

    With leverages h = aᵀSa, sums = (direct·ℓ_φ + ½ hℓ″_φ summed, [A X]ᵀ(direct·ℓ′ + ½ hℓ‴), the derivative in Λ).
    Where `mode_shift_pass` follows, it adds the share of X, so that those columns are read once.
    """
    clear(sums)
    vector, by_root = sums[1 : 1 + len(model.effects)], sums[1 + len(model.effects) :]
    n_random, n_parts = len(model.effect), len(model.baseline)
    n_slots = n_random + joint
    is_deferred = joint == 0 < n_random and model.code != GAUSSIAN  # `mode_shift_pass` follows
    leverage = FREE  # by the number of times that the zero part enters
    for low in range(begin, end, CHUNK):
        high = min(low + CHUNK, end)
        size = high - low
        load(model, work, low, high, refresh, joint)
        differentiate(model.code, flat, size, dispersion)
        if clipped:
            _clip_curvature(work, size)
        for order in range(2 * n_parts - 1):
            fill(work, leverage + order, 0.0)
        for k in range(n_random):
            for part in range(n_parts):
                fill(work, slot_rows(model, k) + part, 0.0)
        # Each random slot's spare rows collect (Sa)_k, by part.
        for k in range(n_slots):
            for other in range(k, n_slots):
                part, other_part = model.slots[k, PART], model.slots[other, PART]
                twice = 1.0 if other == k else 2.0
                if k >= n_random:
                    known = twice * inverse[_corner(model, len(inverse), width, k, other)]
                    add_product(work, leverage + part + other_part, known, SLOTS + k, SLOTS + other, size)
                    continue
                pair, shift = _pair(model, k, other)
                gather(work, inverse[shift:], model.entry[pair, low:high])
                add_product(work, slot_rows(model, k) + other_part, 1.0, GATHERED, SLOTS + other, size)
                if other >= n_random:
                    multiply(work, SCRATCH, 1.0, GATHERED, SLOTS + other, size)
                    add_product(work, leverage + part + other_part, 1.0, SCRATCH, SLOTS + k, size)
                elif other > k:
                    add_product(work, slot_rows(model, other) + part, 1.0, GATHERED, SLOTS + k, size)
        for k in range(n_random):
            for part in range(n_parts):
                order = model.slots[k, PART] + part
                add_product(work, leverage + order, 1.0, SLOTS + k, slot_rows(model, k) + part, size)
        sums[0] += direct * dot_rows(work, BY_DISPERSION, ONES, size)
        for part in range(n_parts):
            multiply(work, PULL + part, direct, FIRST + part, ONES, size)
        for order in range(0, 2 * n_parts - 1, 2 if clipped else 1):
            sums[0] += 0.5 * dot_rows(work, leverage + order, SECOND_BY_DISPERSION + order, size)
            for part in range(n_parts):
                add_product(work, PULL + part, 0.5, leverage + order, THIRD + order + part, size)
        project(model, work, low, high, PULL, True, not is_deferred, vector)
        if is_deferred:
            defer(model, work, low, high)
        for k in range(n_random):
            gather(work, model.effects, model.effect[k, low:high])
            multiply(work, SCRATCH, 1.0, GATHERED, PULL + model.slots[k, PART], size)
            for part in range(n_parts):
                add_product(work, SCRATCH, 1.0, SECOND + model.slots[k, PART] + part, slot_rows(model, k) + part, size)
            add_root_gradient(model, work, k, size, by_root)


@lean_kernel
def _pull_of(model: Model, work: Floats, low: int, high: int, move: Floats, joint: int) -> None:
    """The free rows get s = A·move, by part, and the pull rows ℓ″s."""
    n_random, n_parts, size = len(model.effect), len(model.baseline), high - low
    for part in range(n_parts):
        fill(work, FREE + part, 0.0)
        fill(work, PULL + part, 0.0)
    for k in range(n_random):
        gather(work, move, model.effect[k, low:high])
        add_product(work, FREE + model.slots[k, PART], 1.0, SLOTS + k, GATHERED, size)
    for k in range(n_random, n_random + joint):
        add_product(work, FREE + model.slots[k, PART], move[len(move) - len(model.slots) + k], SLOTS + k, ONES, size)
    for part in range(n_parts):
        for other in range(n_parts):
            add_product(work, PULL + part, 1.0, SECOND + part + other, FREE + other, size)


@lean_kernel
def mode_shift_pass(
    model: Model,
    work: Floats,
    flat: Floats,
    begin: int,
    end: int,
    sums: Floats,
    dispersion: float,
    adjoint: Floats,
    untaken: Floats,
    joint: int,
) -> None:
    """What the movement of the mode adds: the derivatives of vᵀAᵀℓ′, where v = `adjoint` = H⁻¹ ∂f/∂û.

    With s = Av, sums = (Σ sℓ′_φ, Xᵀ(ℓ″s + what was deferred), the derivative in Λ). With large counts even a tiny
    `untaken` Newton step changes ℓ′ a lot, so ℓ′ is carried along it first.
    """
    clear(sums)
    vector, by_root = sums[1 : 1 + len(model.effects)], sums[1 + len(model.effects) :]
    for low in range(begin, end, CHUNK):
        high = min(low + CHUNK, end)
        size = high - low
        load(model, work, low, high, False, joint)
        differentiate(model.code, flat, size, dispersion)
        _pull_of(model, work, low, high, untaken, joint)
        for part in range(len(model.baseline)):
            add_product(work, FIRST + part, 1.0, PULL + part, ONES, size)
        _pull_of(model, work, low, high, adjoint, joint)
        for part in range(len(model.baseline)):
            sums[0] += dot_rows(work, FREE + part, FIRST_BY_DISPERSION + part, size)
        if joint < len(model.x):
            defer(model, work, low, high)
            project_deferred(model, low, high, vector)
        for k in range(len(model.effect)):
            gather(work, adjoint, model.effect[k, low:high])
            multiply(work, SCRATCH, 1.0, GATHERED, FIRST + model.slots[k, PART], size)
            gather(work, model.effects, model.effect[k, low:high])
            add_product(work, SCRATCH, 1.0, GATHERED, PULL + model.slots[k, PART], size)
            add_root_gradient(model, work, k, size, by_root)
