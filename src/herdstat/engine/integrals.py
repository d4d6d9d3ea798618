"""The kernels of adaptive quadrature: for one group after another its mode, its nodes, and the integral's derivatives.

A group has one or two effects b = Λu + shift with u standard normal, and h(u) = Σℓ − ½|u|². Its log integral has the
gradient E[s] and the Hessian E[∇s] + Cov(s), where s is the score at a node (Louis 1982). For a large group those two
nearly cancel. So the nodes are made to follow the mode, u + Jθ with J = (−E h_uu)⁻¹ E h_uθ, which changes no integral
and leaves a score with little variance.

`work` is a flat table with a column for each node. Its rows are those named below, then the sums over the group's data
rows, and then the parameters' scores. The sums are ℓ, then ℓ′·column for each column, then ℓ″·z·column for each effect
and column. The columns are those of the fixed parameters, followed by the z of each effect.
"""

import math
from typing import Any

import numpy as np

from herdstat.engine.lanes import LANES, load, plus_product, repeated, store, times, total
from herdstat.families.elementary import exp, log
from herdstat.families.table import CHUNK, VALUE, call_at
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import inlined, lean_kernel

ONE, U, B, PULL, WEIGHT, SUMS = 0, 1, 3, 5, 7, 8
MOST_NODES, MOST_ON_AXIS = 4096, 256
TILE = CHUNK // LANES

# The entries of `settings`.
FALL, SHARPNESS, LOG_TRIALS, CONCAVE, MODE_TOLERANCE, MOST_USED, CUT_SHORT, N_SETTINGS = range(8)

_STEEP = 1.5  # an SD on the predictor's scale from which a group's integrand is a step times a normal
_LEAST_CURVATURE = 0.25
_MOST_ON_NARROW_AXIS = 64


@lean_kernel
def place_on_axis(
    rules: Floats, settings: Floats, spread: float, scale: float, knee: float, half_width: float, most: int, out: Floats
) -> int:
    """Write nodes and log weights, (2, nodes), in SDs from the mode, and return their number.

    `spread` is that SD on the predictor's scale, and `scale` as a share of the prior's. A log density's curvature
    changes by at most a factor e in a unit of the predictor, so the spread bounds how far from normal the integrand is.
    A row of `rules` is the largest spread that it serves, its size, its nodes and its log weights. Beyond them comes
    the trapezoid rule, and for a step, at `knee` if `half_width` is above 0, a sinh that crowds the nodes there.
    """
    for rule in range(len(rules)):
        if spread <= rules[rule, 0]:
            size = int(rules[rule, 1])
            for k in range(size):
                out[0, k], out[1, k] = rules[rule, 2 + k], rules[rule, 2 + size + k]
            return size
    fall, prior = settings[FALL], min(1.0, scale * scale)
    reach = math.sqrt(2.0 * fall / prior)
    for _ in range(6):
        reach = math.sqrt(fall / (0.5 * prior + settings[CONCAVE] * (1.0 - prior) / (2.0 + spread * reach)))
    step = 2.0 * math.pi / math.sqrt(2.0 * fall + (0.75 * spread * fall) ** 2)
    low, high, bend = -reach, reach, 0.0
    if half_width > 0.0:
        knee, bend, step = max(-reach, min(reach, knee)), half_width + 3.5 / spread, 0.85 * step
        low, high = bend * math.asinh((low - knee) / bend), bend * math.asinh((high - knee) / bend)
    wanted = (high - low) / step
    settings[CUT_SHORT] += 1.0 if wanted > 2.0 * most else 0.0
    size = int(wanted) + 1 if wanted < most else most
    size += -size % LANES if most == MOST_ON_AXIS else 0
    step = (high - low) / size
    for k in range(size):
        at, width = low + (k + 0.5) * step, step
        if bend > 0.0:
            grown = exp(at / bend)
            at, width = knee + 0.5 * bend * (grown - 1.0 / grown), 0.5 * step * (grown + 1.0 / grown)
        out[0, k], out[1, k] = at, log(width) - 0.9189385332046727
    return size


@inlined
def _column(columns: Floats, index: int, row: int) -> float:
    return 1.0 if index < 0 else columns[index, row]


@lean_kernel
def _find_mode(
    addresses: Ints,
    table: Floats,
    inputs: Floats,
    input_rows: Ints,
    columns: Floats,
    weights: Floats,
    effects: Ints,
    root: Floats,
    shift: float,
    begin: int,
    end: int,
    tolerance: float,
    mode: Floats,
) -> tuple[float, float, float]:
    """Newton's method from `mode`, which it moves. Returns −h_uu. A row of `effects` is as `integrate` describes."""
    l00, l10, l11, last = root[0, 0], root[1, 0], root[1, 1], len(effects) - 1
    z0, z1, two = effects[0, 0], effects[last, 0], float(last)
    first0 = effects[0, 2]
    first1 = effects[last, 2]
    second0 = effects[0, 3]
    second1 = effects[last, 4]
    mixed = effects[0, 4]
    u0, u1, step0, step1, best = mode[0], mode[1], 0.0, 0.0, -math.inf
    a00, a01, a11 = 1.0, 0.0, 1.0
    for _ in range(200):
        value, g0, g1, h00, h01, h11 = -0.5 * (u0 * u0 + u1 * u1), 0.0, 0.0, 0.0, 0.0, 0.0
        for low in range(begin, end, CHUNK):
            size = min(CHUNK, end - low)
            for j in range(len(inputs)):
                source, target = inputs[j, low:], table[input_rows[j] * CHUNK :]
                for i in range(size):
                    target[i] = source[i]
            for r in range(len(effects)):
                b, z, target = l10 * u0 + l11 * u1 if r else l00 * u0 + shift, effects[r, 0], table[effects[r, 1] :]
                for i in range(size):
                    target[i] += b * _column(columns, z, low + i)
            for address in addresses:
                call_at(address, table, size)
            for i in range(np.uint64(size)):
                row: Any = np.uint64(low) + i
                weight = weights[row] if len(weights) else 1.0
                a, c = _column(columns, z0, row), _column(columns, z1, row)
                value += weight * table[np.uint64(VALUE * CHUNK) + i]
                g0 += weight * a * table[np.uint64(first0) + i]
                g1 += weight * c * table[np.uint64(first1) + i]
                h00 -= weight * a * a * table[np.uint64(second0) + i]
                h01 -= weight * a * c * table[np.uint64(mixed) + i]
                h11 -= weight * c * c * table[np.uint64(second1) + i]
        if not value >= best - 1e-11 * (1.0 + abs(best)):
            step0, step1 = 0.5 * step0, 0.5 * step1
            u0, u1 = u0 - step0, u1 - step1
            continue
        best, g1, h01, h11 = value, two * g1, two * h01, two * h11
        g0, g1 = l00 * g0 + l10 * g1 - u0, l11 * g1 - u1
        a11 = max(1.0 + l11 * l11 * h11, _LEAST_CURVATURE)
        a01 = l11 * (l00 * h01 + l10 * h11)
        left = max(1.0 + l00 * (l00 * h00 + 2.0 * l10 * h01) + l10 * l10 * h11 - a01 * a01 / a11, _LEAST_CURVATURE)
        a00 = left + a01 * a01 / a11
        step0 = (g0 - a01 * g1 / a11) / left
        step1 = (g1 - a01 * step0) / a11
        gain, moved = step0 * g0 + step1 * g1, max(abs(l00 * step0), abs(l10 * step0 + l11 * step1))
        longest = 3.0 + abs(l00 * u0)
        if moved > longest:
            step0, step1 = step0 * longest / moved, step1 * longest / moved
        u0, u1 = u0 + step0, u1 + step1
        if not (gain > tolerance * tolerance or moved > tolerance):
            break
    mode[0], mode[1] = u0, u1
    return a00, a01, a11


@lean_kernel
def _sum_at_nodes(
    addresses: Ints,
    table: Floats,
    inputs: Floats,
    input_rows: Ints,
    columns: Floats,
    weights: Floats,
    effects: Ints,
    sums: Ints,
    pair_rows: Ints,
    begin: int,
    end: int,
    width: int,
    work: Floats,
    tile: Floats,
    kept: Floats,
) -> None:
    """Add these data rows to the `sums` in `work`, and keep their second derivatives as (pairs, rows, nodes).

    A row of `sums` is a start in the family's table and two rows of `tile`, which holds a few data rows' weights, those
    times each z, then ones and the columns.
    """
    n_rows = end - begin
    tile_rows = min(n_rows, TILE)
    tile_width = TILE // tile_rows * LANES
    for low in range(begin, end, tile_rows):
        size = min(tile_rows, end - low)
        for i in range(size):
            weight = weights[low + i] if len(weights) else 1.0
            tile[0, i] = weight
            for r in range(len(effects)):
                tile[1 + r, i] = weight * _column(columns, effects[r, 0], low + i)
            for c in range(len(columns) if len(sums) > 1 else 0):
                tile[4 + c, i] = columns[c, low + i]
        for first in range(0, width, tile_width):
            last = min(first + tile_width, width)
            for node in range(first, last, LANES):
                at = (node - first) * size
                for j in range(len(inputs)):
                    source, start = inputs[j, low:], input_rows[j] * CHUNK + at
                    for i in range(size):
                        store(table, start + i * LANES, repeated(source[i]))
                for r in range(len(effects)):
                    b, z, start = load(work, (B + r) * width + node), effects[r, 0], effects[r, 1] + at
                    for i in range(size):
                        moved = plus_product(load(table, start + i * LANES), repeated(_column(columns, z, low + i)), b)
                        store(table, start + i * LANES, moved)
            for address in addresses:
                call_at(address, table, (last - first) * size)
            for node in range(first, last, LANES):
                at = (node - first) * size
                for s in range(len(sums)):
                    start, a, c = sums[s, 0] + at, tile[sums[s, 1]], tile[sums[s, 2]]
                    added = load(work, (SUMS + s) * width + node)
                    for i in range(size):
                        added = plus_product(added, repeated(a[i] * c[i]), load(table, start + i * LANES))
                    store(work, (SUMS + s) * width + node, added)
                for pair in range(len(pair_rows)):
                    start, target = pair_rows[pair] + at, (pair * n_rows + low - begin) * width + node
                    for i in range(size):
                        store(kept, target + i * width, load(table, start + i * LANES))


@inlined
def _mean(work: Floats, width: int, a: int, b: int, c: int) -> float:
    """The weighted mean over the nodes of the product of three rows."""
    added = repeated(0.0)
    for node in range(0, width, LANES):
        weighted = times(load(work, WEIGHT * width + node), load(work, a * width + node))
        added = plus_product(added, weighted, times(load(work, b * width + node), load(work, c * width + node)))
    return total(added)


@lean_kernel
def _add_derivatives(
    work: Floats,
    width: int,
    parameters: Ints,
    n_fixed: int,
    n_effects: int,
    root: Floats,
    weight: float,
    follow: Floats,
    out: Floats,
    hessian: Floats,
) -> None:
    """Add the gradient and the first shift's row of the Hessian to `out`, and `weight` times its lower triangle.

    A row of `parameters` is a column and the row of `work` that multiplies it: a shift is z, and an entry of Λ is z·u.
    The part of E[∇s] among the fixed parameters is left to the caller, who adds it for all groups at once.
    """
    size, n_columns = len(parameters), n_fixed + n_effects
    l00, l10, l11, two = root[0, 0], root[1, 0], root[1, 1], float(n_effects - 1)
    first0 = SUMS + 1 + n_fixed
    first1, second0 = first0 + n_effects - 1, SUMS + 1 + n_columns
    second1, scores = second0 + (n_effects - 1) * n_columns, second0 + n_effects * n_columns
    for node in range(0, width, LANES):
        g0, g1, minus = load(work, first0 * width + node), load(work, first1 * width + node), repeated(-1.0)
        pull = plus_product(times(minus, load(work, U * width + node)), repeated(l00), g0)
        store(work, PULL * width + node, plus_product(pull, repeated(l10), g1))
        pull = plus_product(times(minus, load(work, (U + 1) * width + node)), repeated(l11), g1)
        store(work, (PULL + 1) * width + node, pull)
    for p in range(size):
        column, by = parameters[p, 0], parameters[p, 1]
        follow[0, p] = _mean(work, width, by, ONE, second0 + column)
        follow[1, p] = _mean(work, width, by, ONE, second1 + column) if n_effects > 1 else 0.0
    h00, h01, h11 = follow[0, n_fixed], two * follow[1, n_fixed], two * follow[1, n_columns - 1]
    a11, a01 = max(1.0 - l11 * l11 * h11, _LEAST_CURVATURE), -l11 * (l00 * h01 + l10 * h11)
    exact = 1.0 - l00 * (l00 * h00 + 2.0 * l10 * h01) - l10 * l10 * h11
    left = max(exact - a01 * a01 / a11, _LEAST_CURVATURE)
    for p in range(size):
        column, by = parameters[p, 0], parameters[p, 1]
        t0, t1 = l00 * follow[0, p] + l10 * follow[1, p], l11 * follow[1, p]
        direct = _mean(work, width, ONE, ONE, SUMS + 1 + column) if by != ONE else 0.0
        t0, t1 = t0 + (direct if by == U else 0.0), t1 + (direct if by == U + 1 else 0.0)
        j0 = (t0 - a01 * t1 / a11) / left
        j1 = (t1 - a01 * j0) / a11
        # What is left of h_uθ once the nodes follow: nothing, unless the curvature was raised to its floor.
        follow[2, p], follow[3, p] = t0 - exact * j0 - a01 * j1, t1 - a01 * j0 - (1.0 - l11 * l11 * h11) * j1
        follow[0, p], follow[1, p], follow[4, p], follow[5, p] = t0, t1, j0, j1
        row = (scores + p) * width
        for node in range(0, width, LANES):
            score = times(load(work, by * width + node), load(work, (SUMS + 1 + column) * width + node))
            score = plus_product(score, repeated(j0), load(work, PULL * width + node))
            store(work, row + node, plus_product(score, repeated(j1), load(work, (PULL + 1) * width + node)))
        follow[6, p] = _mean(work, width, ONE, ONE, scores + p)
        out[1 + p] += follow[6, p]
        for q in range(p + 1):
            entry = _mean(work, width, ONE, scores + p, scores + q) - follow[6, p] * follow[6, q]
            entry += t0 * follow[4, q] + t1 * follow[5, q] + j0 * follow[2, q] + j1 * follow[3, q]
            if p >= n_fixed:
                entry += _mean(
                    work, width, by, parameters[q, 1], (second1 if column > n_fixed else second0) + parameters[q, 0]
                )
            hessian[p, q] += weight * entry
            if p == n_fixed or q == n_fixed:
                out[1 + size + p + q - n_fixed] += entry


@lean_kernel
def integrate(
    addresses: Ints,
    table: Floats,
    inputs: Floats,
    input_rows: Ints,
    columns: Floats,
    weights: Floats,
    effects: Ints,
    sums: Ints,
    pair_rows: Ints,
    parameters: Ints,
    root: Floats,
    rules: Floats,
    settings: Floats,
    bounds: Ints,
    reaches: Floats,
    modes: Floats,
    segments: Ints,
    placings: Floats,
    out: Floats,
    hessian: Floats,
    expected: Floats,
    work: Floats,
    axes: Floats,
    tile: Floats,
    follow: Floats,
    kept: Floats,
) -> None:
    """Integrate each segment, a range of groups, with the shift and weight in its row of `placings`.

    Its row of `out` gets the log integral and then, unless `parameters` is empty, what `_add_derivatives` adds.
    `expected` gets each data row's mean second derivatives, times the weight. A row of `effects` is the column of its z
    or −1, then the starts in the family's table of its predictor, of ℓ′, and of ℓ″ with the first and last effect's.
    `reaches` is the largest size of each z, by group or for all.
    """
    n_effects = len(effects)
    for segment in range(len(segments)):
        shift, weight = placings[segment, 0], placings[segment, 1]
        for group in range(segments[segment, 0], segments[segment, 1]):
            begin, end, mode, reach = bounds[group], bounds[group + 1], modes[group], reaches[group % len(reaches)]
            a00, a01, a11 = _find_mode(
                addresses, table, inputs, input_rows, columns, weights, effects, root, shift, begin, end,
                settings[MODE_TOLERANCE], mode,
            )  # fmt: skip
            if rules[0, 1] == 0.0:
                continue
            # The nodes are u = mode + Cx, with CCᵀ = (−h_uu)⁻¹. Effect r moves by m_r0·x0 + m_r1·x1.
            c00, c01, c11 = 1.0 / math.sqrt(a00 - a01 * a01 / a11), 0.0, 1.0 / math.sqrt(a11)
            c10, slope, volume = -c00 * a01 / a11, root[0, 0] * c00, c00 * c11
            m00, m10 = reach[0] * slope, reach[1] * (root[1, 0] * c00 + root[1, 1] * c10)
            m11 = reach[1] * root[1, 1] * c11
            spread, narrow = math.sqrt(m10 * m10 + m11 * m11), abs(m11)
            if spread > abs(m00) and len(rules) > 1:  # turned so that the wider effect takes its nodes on one axis only
                cosine, sine = m10 / spread, m11 / spread
                c00, c01, c10, c11 = c00 * cosine, -c00 * sine, c10 * cosine + c11 * sine, c11 * cosine - c10 * sine
                narrow = abs(m00 * sine)
            spread = settings[SHARPNESS] * max(spread, abs(m00))
            low, high = math.inf, -math.inf
            if spread > _STEEP and n_effects == 1 and effects[0, 0] < 0 and settings[CONCAVE] > 0.0:
                margin = (log(float(end - begin)) + settings[LOG_TRIALS]) / abs(slope)
                centre = root[0, 0] * mode[0] + shift
                for row in range(begin, end):
                    knee = -(inputs[0, row] + centre) / slope
                    low, high = min(low, knee - margin), max(high, knee + margin)
                if c00 < 0.7:
                    low, high = min(low, 0.0), max(high, 0.0)
            size1, most, axes[1, 0, 0], axes[1, 1, 0] = 1, MOST_ON_AXIS, 0.0, 0.0
            if n_effects > 1:
                narrow, scale = settings[SHARPNESS] * narrow, math.sqrt(c01 * c01 + c11 * c11)
                size1 = place_on_axis(rules, settings, narrow, scale, 0.0, 0.0, _MOST_ON_NARROW_AXIS, axes[1])
                most = min(MOST_ON_AXIS - 1, MOST_NODES // size1)
            scale, half_width = math.sqrt(c00 * c00 + c10 * c10), 0.5 * (high - low) + 1e-9
            size0 = place_on_axis(rules, settings, spread, scale, 0.5 * (low + high), half_width, most, axes[0])
            settings[MOST_USED] = max(settings[MOST_USED], float(max(size0, size1)))
            width = size0 * size1 + -(size0 * size1) % LANES
            k0 = k1 = 0
            for node in range(width):
                x0, x1 = axes[0, 0, k0], axes[1, 0, k1]
                u0, u1 = mode[0] + c00 * x0 + c01 * x1, mode[1] + c10 * x0 + c11 * x1
                work[node], work[U * width + node], work[(U + 1) * width + node] = 1.0, u0, u1
                work[B * width + node] = root[0, 0] * u0 + shift
                work[(B + 1) * width + node] = root[1, 0] * u0 + root[1, 1] * u1
                level = axes[0, 1, k0] + axes[1, 1, k1] - 0.5 * (u0 * u0 + u1 * u1)
                work[SUMS * width + node] = level if node < size0 * size1 else -1e300
                k0, k1 = (k0 + 1, k1) if k0 + 1 < size0 else (0, min(k1 + 1, size1 - 1))
            for at in range((SUMS + 1) * width, (SUMS + len(sums)) * width, LANES):
                store(work, at, repeated(0.0))
            # A group too large to keep its second derivatives is passed over again, in pieces, once the weights are
            # known.
            fitting = len(kept) // (width * max(1, len(pair_rows)))
            fits = end - begin <= fitting
            _sum_at_nodes(
                addresses, table, inputs, input_rows, columns, weights, effects, sums,
                pair_rows[: len(pair_rows) if fits else 0], begin, end, width, work, tile, kept,
            )  # fmt: skip
            levels, shares, peak, mass = work[SUMS * width :], work[WEIGHT * width :], -math.inf, 0.0
            for node in range(width):
                peak = levels[node] if levels[node] > peak else peak
            for node in range(width):
                shares[node] = exp(levels[node] - peak)
                mass += shares[node]
            out[segment, 0] += peak + log(mass * volume) + 0.0 * mass
            if not len(parameters):
                continue
            for node in range(0, width, LANES):
                store(shares, node, times(load(shares, node), repeated(1.0 / mass)))
            n_fixed = (len(sums) - 1) // (1 + n_effects) - n_effects
            _add_derivatives(work, width, parameters, n_fixed, n_effects, root, weight, follow, out[segment], hessian)
            for first in range(begin, end if len(pair_rows) else begin, fitting):
                n_rows = min(fitting, end - first)
                if not fits:
                    _sum_at_nodes(
                        addresses, table, inputs, input_rows, columns, weights, effects, sums[:0], pair_rows,
                        first, first + n_rows, width, work, tile, kept,
                    )  # fmt: skip
                for pair in range(len(pair_rows)):
                    target = expected[pair, first:]
                    for i in range(n_rows):
                        added = repeated(0.0)
                        for node in range(0, width, LANES):
                            added = plus_product(
                                added, load(shares, node), load(kept, (pair * n_rows + i) * width + node)
                            )
                        target[i] += weight * total(added)
