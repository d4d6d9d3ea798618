"""The likelihood with the herd effects integrated out, for many sets of parameters at once.

A sampler needs thousands of values on the same rows, and skewed effects, neither of which the engine offers. Herds of
like size are laid side by side in blocks, and the kernels' inner loops run over a block's *lanes*, one for each herd
and set of parameters, so that they vectorise however few the sets are.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from herdstat.families.elementary import clipped, exp, log, logistic
from herdstat.risk.animals import Animals
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.jit import lean_kernel
from herdstat.runtime.threads import on_threads

_LANES = 128
_MANY_HERDS = 1000
_ROWS_IN_PIECE = 4096
_CELLS_WORTH_THREADS = 4_000_000
_SPARSE_FROM = 10  # cells of the design for each that is not zero
_NEVER = -1e4  # the log odds of the healthy animals that pad a block, and change no likelihood
_LARGEST_LOG = 600.0

# The rows of the kernels' `lanes`.
SD, SKEW, CASES, SIZE, MODE, STEP, TOTAL, BY_SD, BY_SKEW, N_ROWS = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
_SPARE_ROWS = 8


class _Blocks(NamedTuple):
    """Some blocks end to end. Within one, the first rows of all its herds come first, then the second rows."""

    design: Any
    """(rows, terms + 1), with the offset last. It is sparse where a factor has many levels."""
    transposed: Any
    trials: Floats
    cases: Floats
    """By herd."""
    shapes: Ints
    """(blocks, 2): the rows of each herd, and the herds."""


class HerdLikelihood:
    """Σ_h log ∫ Π_i Bernoulli(y_i | η_i + σe) f(e; α) de, where f is the skew normal with mean 0 and variance 1."""

    def __init__(self, animals: Animals) -> None:
        counts = np.bincount(animals.herd)
        herds = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        self._width = 32 if len(herds) > _MANY_HERDS else 8
        self._pieces = _lay_out(animals, herds, counts, self._width)
        self._by_cases = np.append(animals.columns @ animals.cases, animals.offset @ animals.cases)
        self._has_trials, self._rows = bool((animals.trials != 1).any()), len(animals)
        self.fall = 8 + math.log(len(herds)) / 2
        """Each integral is good to about e^−fall, which keeps their summed error far below a standard error."""

    def __call__(self, coefficients: Floats, sd: Floats, skew: Floats, with_gradient: bool) -> tuple[Floats, Floats]:
        """The values, and (sets, terms + 2) the gradients in the coefficients, σ and α, if those are asked for."""
        sets, options = max(1, _LANES // self._width), (self.fall, self._has_trials, bool(skew.any()), with_gradient)
        extended = np.ones((len(sd), len(self._by_cases)))
        extended[:, :-1] = coefficients

        def of_piece(piece: _Blocks) -> Floats:
            found, largest = np.zeros((len(sd), extended.shape[1] + 2)), int(piece.shapes.prod(axis=1).max())
            cells, lanes = np.empty((3, largest * min(sets, len(sd)))), np.empty((N_ROWS + _SPARE_ROWS, _LANES))
            for first in range(0, len(sd), sets):
                own = slice(first, first + sets)
                table = piece.design @ extended[own].T
                given = table.ravel(), piece.trials, piece.cases, piece.shapes, sd[own], skew[own]
                _integrate(*given, *options, found[own], cells, lanes)
                if with_gradient:
                    found[own, 3:] = (piece.transposed @ table)[:-1].T
            return found

        shared = len(sd) * self._rows > _CELLS_WORTH_THREADS
        found = np.add.reduce(list((on_threads if shared else map)(of_piece, self._pieces)))
        return found[:, 0] + extended @ self._by_cases, np.hstack([self._by_cases[:-1] - found[:, 3:], found[:, 1:3]])


def _lay_out(animals: Animals, herds: Ints, counts: Ints, width: int) -> list[_Blocks]:
    """`herds` are in falling order of their `counts` of rows. A block ends early rather than be half padding."""
    sizes, firsts = counts[herds], [0]
    ends = np.searchsorted(-sizes, -(sizes // 2 - 8), "right").tolist()
    while firsts[-1] < len(herds):
        firsts.append(min(firsts[-1] + width, ends[firsts[-1]]))
    shapes = np.column_stack([sizes[firsts[:-1]], np.diff(firsts)])
    starts, block = np.append(0, shapes.prod(axis=1).cumsum()), np.repeat(np.arange(len(shapes)), shapes[:, 1])
    first_row, stride = np.zeros((2, len(counts)), int)
    first_row[herds], stride[herds] = starts[block] + np.arange(len(herds)) - np.take(firsts, block), shapes[block, 1]
    order = np.argsort(animals.herd, kind="stable")
    herd = animals.herd[order]
    places = np.empty(len(order), int)
    places[order] = first_row[herd] + (np.arange(len(order)) - (counts.cumsum() - counts)[herd]) * stride[herd]
    design, trials = np.zeros((starts[-1], len(animals.columns) + 1)), np.ones(starts[-1])
    design[:, -1] = _NEVER
    design[places, :-1], design[places, -1], trials[places] = animals.columns.T, animals.offset, animals.trials
    cases = animals.totals(animals.cases)[herds]
    cuts = [*np.unique(starts[:-1] // _ROWS_IN_PIECE, return_index=True)[1].tolist(), len(shapes)]
    if design.size > _SPARSE_FROM * np.count_nonzero(design):
        from scipy.sparse import csr_array

        design = csr_array(design)
    pieces = [(design[starts[a] : starts[b]], a, b) for a, b in pairwise(cuts)]
    return [
        _Blocks(own, own.T, trials[starts[a] : starts[b]], cases[firsts[a] : firsts[b]], shapes[a:b])
        for own, a, b in pieces
    ]


@lean_kernel
def _integrate(
    table: Floats,
    trials: Floats,
    cases: Floats,
    shapes: Ints,
    sd: Floats,
    skew: Floats,
    fall: float,
    has_trials: bool,
    is_skewed: bool,
    with_gradient: bool,
    found: Floats,
    cells: Floats,
    lanes: Floats,
) -> None:
    """Add to each set's row of `found` the log-likelihood less Σyη, and its derivatives in σ and α.

    `table` is (rows, sets) and flat. It comes with the predictors η, and leaves with each row's expected cases.
    """
    sets, row, herd, counts, sick, well = len(sd), 0, 0, cells[0], cells[1], cells[2]
    for block in range(len(shapes)):
        size, herds = shapes[block, 0], shapes[block, 1]
        width, own = herds * sets, table[row * sets :]
        for h in range(herds):
            animals = 0.0
            for i in range(size):
                animals += trials[row + i * herds + h]
                for d in range(sets):
                    counts[i * width + h * sets + d] = trials[row + i * herds + h]
            for d in range(sets):
                lane = h * sets + d
                lanes[SD, lane], lanes[SKEW, lane] = sd[d], skew[d]
                lanes[CASES, lane], lanes[SIZE, lane] = cases[herd + h], animals
        _find_modes(own, counts, sick, size, width, fall, lanes)
        mode, sds, level, total = lanes[MODE], lanes[SD], lanes[N_ROWS], lanes[TOTAL]
        for lane in range(width):
            level[lane] = lanes[CASES, lane] * sds[lane] * mode[lane] - 0.5 * mode[lane] ** 2 - 0.9189385332046727
        for i in range(size):
            eta, n, p, q = own[i * width :], counts[i * width :], sick[i * width :], well[i * width :]
            for lane in range(width):
                softplus, p[lane], q[lane] = logistic(eta[lane] + sds[lane] * mode[lane])
                level[lane] -= n[lane] * softplus
                eta[lane] = 0.0
        _sum_nodes(own, counts, sick, well, size, width, fall, has_trials, is_skewed, with_gradient, lanes)
        for lane in range(width):
            level[lane] += log(total[lane] * lanes[STEP, lane])
            total[lane] = 1.0 / total[lane]
        for h in range(herds):
            for d in range(sets):
                found[d, 0] += level[h * sets + d]
                found[d, 1] += lanes[BY_SD, h * sets + d] * total[h * sets + d]
                found[d, 2] += lanes[BY_SKEW, h * sets + d] * total[h * sets + d]
        for i in range(size if with_gradient else 0):
            expected, n = own[i * width :], counts[i * width :]
            for lane in range(width):
                expected[lane] *= n[lane] * total[lane]
        row, herd = row + size * herds, herd + herds


@lean_kernel
def _find_modes(table: Floats, counts: Floats, odds: Floats, size: int, width: int, fall: float, lanes: Floats) -> None:
    """Set the rough MODE of e under a normal f, by Newton's method in a bracket, and the trapezoid rule's STEP.

    The step resolves both the peak's width and, where a herd's outcomes are all alike, the logistic curve's turn.
    """
    sd, cases, mode, spare = lanes[SD], lanes[CASES], lanes[MODE], lanes[N_ROWS:]
    low, high, growth, expected, bend = spare[0], spare[1], spare[2], spare[3], spare[4]
    for cell in range(size * width):
        odds[cell] = exp(clipped(table[cell], _LARGEST_LOG / 2))
    for lane in range(width):
        mode[lane], high[lane] = 0.0, sd[lane] * lanes[SIZE, lane] + 1.0
        low[lane] = -high[lane]
    for _ in range(100):
        for lane in range(width):
            growth[lane] = exp(clipped(sd[lane] * mode[lane], _LARGEST_LOG / 2))
            expected[lane] = bend[lane] = 0.0
        for i in range(size):
            own, n = odds[i * width :], counts[i * width :]
            for lane in range(width):
                q = 1.0 / (1.0 + own[lane] * growth[lane])
                expected[lane] += n[lane] * (1.0 - q)
                bend[lane] += n[lane] * q * (1.0 - q)
        moving = 0
        for lane in range(width):
            at, bend[lane] = mode[lane], 1.0 + sd[lane] ** 2 * bend[lane]
            slope = sd[lane] * (cases[lane] - expected[lane]) - at
            low[lane], high[lane] = (at, high[lane]) if slope > 0.0 else (low[lane], at)
            at += clipped(slope / bend[lane], 2.5 / sd[lane])
            mode[lane] = at if (at >= low[lane]) & (at <= high[lane]) else 0.5 * (low[lane] + high[lane])
            moving += slope * slope > 0.1 * bend[lane]
        if not moving:
            break
    for lane in range(width):
        curvature = bend[lane] + lanes[SKEW, lane] ** 2
        lanes[STEP, lane] = 2.0 * math.pi / math.sqrt(2.0 * fall * curvature + (0.6 * sd[lane] * fall) ** 2)


@lean_kernel
def _sum_nodes(
    risks: Floats,
    counts: Floats,
    sick: Floats,
    well: Floats,
    size: int,
    width: int,
    fall: float,
    has_trials: bool,
    is_skewed: bool,
    with_gradient: bool,
    lanes: Floats,
) -> None:
    """Walk each way from the mode until the weights vanish, and sum them, and the weighted derivatives and `risks`.

    With p and q the chances at the mode, a fall of t in the log odds multiplies a row's likelihood by
    e^(−ty) / (q + p e^−t)ⁿ, and a rise likewise. No factor exceeds 1, and many share one logarithm.
    """
    sd, cases, mode, step, total = lanes[SD], lanes[CASES], lanes[MODE], lanes[STEP], lanes[TOTAL]
    spare, least, longest = lanes[N_ROWS + 1 :], exp(-fall), 1e-9
    effect, decay, weight, product, by_skew, expected = spare[0], spare[1], spare[2], spare[3], spare[4], spare[5]
    for lane in range(width):
        total[lane] = lanes[BY_SD, lane] = lanes[BY_SKEW, lane] = by_skew[lane] = 0.0
        longest = max(longest, sd[lane] * step[lane])
    for rising in range(2):
        kept, decayed = (sick, well) if rising else (well, sick)
        for node in range(rising, 100_000):
            for lane in range(width):
                effect[lane] = mode[lane] + (2 * rising - 1) * node * step[lane]
                distance = min(sd[lane] * node * step[lane], _LARGEST_LOG)
                decay[lane], product[lane] = exp(-distance), 1.0
                against = lanes[SIZE, lane] - cases[lane] if rising else cases[lane]
                weight[lane] = 0.5 * (mode[lane] ** 2 - effect[lane] ** 2) - against * distance
            most_factors, factors = 1.0 if has_trials else _LARGEST_LOG / (longest * node) - 1.0, 0
            for i in range(size):
                a, b, n = kept[i * width :], decayed[i * width :], counts[i * width :]
                for lane in range(width):
                    product[lane] *= a[lane] + b[lane] * decay[lane]
                factors += 1
                if factors >= most_factors:
                    for lane in range(width):
                        weight[lane] -= n[lane] * log(product[lane])
                        product[lane] = 1.0
                    factors = 0
            if is_skewed:
                _add_skew(effect, lanes[SKEW], width, weight, by_skew)
            left = 0
            for lane in range(width):
                weight[lane], expected[lane] = exp(weight[lane]) / product[lane], 0.0
                total[lane] += weight[lane]
                left += weight[lane] * (1.0 + 0.01 * node * node) > least * total[lane]
            if with_gradient:
                for i in range(size):
                    a, b, n, summed = kept[i * width :], decayed[i * width :], counts[i * width :], risks[i * width :]
                    for lane in range(width):
                        share = a[lane] / (a[lane] + b[lane] * decay[lane])
                        risk = share if rising else 1.0 - share
                        summed[lane] += weight[lane] * risk
                        expected[lane] += n[lane] * risk
                for lane in range(width):
                    lanes[BY_SD, lane] += weight[lane] * effect[lane] * (cases[lane] - expected[lane])
                    lanes[BY_SKEW, lane] += weight[lane] * by_skew[lane]
            if not left:
                break


@lean_kernel
def _add_skew(effect: Floats, skew: Floats, width: int, level: Floats, slope: Floats) -> None:
    """level += log f(e; α) − log φ(e), and slope is its derivative in α.

    f = 2c φ(z) Φ(αz) with z = m + ce, m = α √(2 / π(1 + α²)) and c² = 1 − m².
    """
    for lane in range(width):
        alpha, e = skew[lane], effect[lane]
        root = math.sqrt(2.0 / math.pi / (1.0 + alpha * alpha))
        m, dm = alpha * root, root / (1.0 + alpha * alpha)
        c = math.sqrt(1.0 - m * m)
        z, dc = m + c * e, -m * dm / c
        twice_cdf = max(math.erfc(-alpha * z * math.sqrt(0.5)), 1e-300)
        hazard = math.sqrt(2.0 / math.pi) * math.exp(-0.5 * (alpha * z) ** 2) / twice_cdf
        level[lane] += 0.5 * (e * e - z * z) + math.log(c * twice_cdf)
        slope[lane] = dc / c + (alpha * hazard - z) * (dm + dc * e) + hazard * z
