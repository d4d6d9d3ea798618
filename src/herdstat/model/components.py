"""From a sample to the engine's problems, and from their parameters back to the user's vector."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from herdstat.engine.problem import Autoregression, Problem, Term
from herdstat.engine.small_sample import variance_coordinates
from herdstat.errors import FitError
from herdstat.families.family import Piece
from herdstat.families.table import DISPERSION, MEAN, PREDICTOR_NAMES, ZERO
from herdstat.formula.matrix import INTERCEPT, Matrix
from herdstat.formula.scaling import Basis, involved, orthonormal
from herdstat.model.estimates import THRESHOLD, Blocks, GroupTerm
from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Component:
    """What is maximised on its own: a whole model, or one part of a hurdle."""

    problem: Problem
    order: Ints | None
    """Of the problem's rows among those of its piece."""
    mapping: Floats
    origin: Floats
    """The user's vector gains origin + mapping @ (the parameters in variance coordinates)."""
    terms: tuple[int, ...]
    """The model's number for each of the problem's."""
    transforms: tuple[Floats, ...]
    """For each term, from the engine's effects to the user's."""
    unsupported: Floats
    """(directions, size) of the user's vector that change none of its rows."""
    loglik_shifts: tuple[float, float]
    """What the change of units adds to the log-likelihood, and what it adds besides to REML's."""
    outcome: Floats
    """Of its piece."""
    scale: float = 1.0
    """A linear family's outcome goes to the engine less its least-squares fit, and over this scale."""

    def vector(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Its share of the user's vector, and the Jacobian."""
        values, jacobian = variance_coordinates(self.problem.layout, parameters)
        return self.origin + self.mapping @ values, self.mapping @ jacobian

    def engine_outcome(self, outcome: Floats) -> Floats:
        """Another outcome of its piece, for the same rows."""
        if self.problem.family.linear:
            return self.problem.outcome + (outcome - self.outcome) / self.scale
        return outcome if self.order is None else outcome[self.order]

    def loglik(self, in_engine: float, reml: bool) -> float:
        return in_engine + self.loglik_shifts[0] + (self.loglik_shifts[1] if reml else 0.0)


@dataclass(frozen=True)
class Translation:
    blocks: Blocks
    components: list[Component]
    aliases: Floats
    spreads: Floats
    """Both as in `Estimates`."""

    def vector(self, parameters: list[Floats]) -> tuple[Floats, Floats]:
        """The user's vector, and its Jacobian in all components' parameters end to end."""
        pairs = [component.vector(own) for component, own in zip(self.components, parameters, strict=True)]
        if len(pairs) == 1:
            return pairs[0]
        return pairs[0][0] + pairs[1][0], np.hstack([jacobian for _, jacobian in pairs])


def pieces_of(sample: Sample) -> list[Piece]:
    linked = any(len(set(block.predictors)) > 1 for block in sample.design.blocks)
    return sample.family.pieces(sample.outcome.values, linked)


def translate(sample: Sample) -> Translation:
    design, scores = sample.design, list(sample.outcome.meaning.scores or ())
    names = {PREDICTOR_NAMES[predictor]: matrix.names for predictor, matrix in design.fixed.items()}
    names |= {THRESHOLD: tuple(f"{low}|{high}" for low, high in pairwise(scores))} if scores else {}
    terms = tuple(
        GroupTerm(
            sample.grouping(block).columns,
            block.predictors,
            block.names,
            sample.grouping(block).n_levels,
            block.times is not None,
        )
        for block in design.blocks
    )
    shapes = tuple(each.name for each in sample.family.parameters if each.variable not in design.fixed)
    blocks, bases = Blocks(names, terms, shapes), dict[int, Basis]()
    aliases, spreads = [np.empty((0, blocks.size))], np.ones(blocks.size)
    for predictor, matrix in design.fixed.items():
        if scores and predictor == MEAN:  # the thresholds hold an intercept
            basis = orthonormal(np.vstack([np.ones(sample.n_rows), matrix.values]))
            directions = _in_vector(blocks, predictor, basis.aliases[:, 1:])
            directions[:, blocks.parts[THRESHOLD]] = -basis.aliases[:, :1]
        else:
            basis = bases[predictor] = (
                bases[MEAN] if predictor != MEAN and matrix is design.fixed[MEAN] else orthonormal(matrix.values)
            )
            directions = _in_vector(blocks, predictor, basis.aliases)
        aliases.append(directions)
        spreads[blocks.of(predictor)] = basis.spreads[len(basis.spreads) - len(matrix.names) :]
        if len(directions):
            _refuse_constant_terms(matrix, directions[:, blocks.of(predictor)], spreads[blocks.of(predictor)])
    components = [_component(sample, piece, blocks, bases) for piece in pieces_of(sample)]
    return Translation(blocks, components, np.concatenate(aliases), spreads)


def _in_vector(blocks: Blocks, predictor: int, directions: Floats) -> Floats:
    whole = np.zeros((len(directions), blocks.size))
    whole[:, blocks.of(predictor)] = directions
    return whole


def _refuse_constant_terms(matrix: Matrix, aliases: Floats, spreads: Floats) -> None:
    for direction in aliases:
        names = {
            name
            for name, takes_part in zip(matrix.names, involved(direction[None], spreads), strict=True)
            if takes_part
        }
        if len(rest := names - {INTERCEPT}) == 1 and matrix.variables[matrix.names.index(name := rest.pop())] == (
            name,
        ):
            raise FitError(
                f"The term '{name}' is constant: it has only one value in the rows used, which makes it collinear with "
                "the intercept. Take it out of the formula."
            )


def _component(sample: Sample, piece: Piece, blocks: Blocks, whole_bases: dict[int, Basis]) -> Component:
    design, family, outcome = sample.design, piece.family, piece.outcome
    rows = slice(None) if piece.rows is None else piece.rows
    trials, weights = (None if each is None else each[rows] for each in (sample.outcome.trials, sample.outcome.weights))
    # The model's predictor behind each of the piece's.
    sources = dict(zip((MEAN, ZERO), piece.predictors, strict=False))
    sources |= {DISPERSION: DISPERSION} if DISPERSION in design.fixed and family.dispersion else {}
    bases = {own: _basis(sample, piece, source, whole_bases) for own, source in sources.items()}
    offsets = {own: design.offsets[source][rows] for own, source in sources.items() if source in design.offsets}
    # What each predictor's coefficients on the engine's columns add to the user's vector.
    maps = {
        own: _in_vector(blocks, source, bases[own].transform.T[:, : len(design.fixed[source].names)]).T
        for own, source in sources.items()
        if piece.cuts is None
    }
    thresholds, unsupported = None, [np.empty((0, blocks.size))]
    if piece.cuts is not None:
        own, transform = blocks.parts[THRESHOLD], bases[MEAN].transform
        size, maps[MEAN] = own.stop - own.start, np.zeros((blocks.size, transform.shape[1]))
        maps[MEAN][blocks.of(MEAN)], maps[MEAN][own] = transform[size:], -transform[0]
        maps[MEAN][own][1:] -= transform[1:size]
        is_above = outcome == 1
        counts = np.bincount(piece.cuts[is_above], None if weights is None else weights[is_above], size)
        thresholds = maps[MEAN][own], counts[:-1].astype(float)
    else:
        unsupported += [
            _in_vector(blocks, source, bases[own].aliases)
            for own, source in sources.items()
            if bases[own] is not whole_bases[source]
        ]

    origin, scale = np.zeros(blocks.size), 1.0
    if family.linear:
        columns, offset = bases[MEAN].columns, offsets.pop(MEAN, None)
        outcome = outcome if offset is None else outcome - offset
        coefficients = columns @ outcome / len(outcome)
        fitted, origin = coefficients @ columns, maps[MEAN] @ coefficients
        outcome = np.subtract(outcome, fitted, out=fitted)
        scale = math.sqrt(outcome @ outcome / len(outcome))
        if not scale > 1e-12 * max(piece.outcome.max(), -piece.outcome.min()):
            name = sample.specification.outcome_name
            raise FitError(f"The fixed terms give '{name}' exactly, so no variation is left to model. Use fewer terms.")
        outcome /= scale
        maps[MEAN] *= scale
    if DISPERSION in sources and family.dispersion:
        maps[DISPERSION] = maps[DISPERSION] * family.dispersion.power
        offsets[DISPERSION] = offsets.get(DISPERSION, np.zeros(len(outcome))) / family.dispersion.power - 2 * math.log(
            scale
        )

    numbers = [number for number, block in enumerate(design.blocks) if block.predictors[0] in piece.predictors]
    found = [_term(sample, number, piece, rows) for number in numbers]
    fixed = {own: basis.columns for own, basis in bases.items()}
    problem = Problem(family, outcome, fixed, offsets, tuple(term for term, _, _ in found), trials, weights, thresholds)
    order = problem.group_order() if sample.specification.quadrature != 1 else None
    problem = problem if order is None else problem.take(order)

    layout, transforms = problem.layout, tuple(scale * transform for _, transform, _ in found)
    mapping = np.zeros((blocks.size, layout.size))
    for number, block in layout.fixed.items():
        mapping[:, block] = maps[number]
    for term, (number, transform) in enumerate(zip(numbers, transforms, strict=True)):
        by, cells = transform.tolist(), layout.cells[term]
        mapping[blocks.covariances[number], layout.roots[term]] = [
            [by[i][a] * by[j][b] + (a != b) * by[i][b] * by[j][a] for a, b in cells] for i, j in cells
        ]
        if term in layout.correlations:
            mapping[blocks.correlations[number], layout.correlations[term]] = 1.0
            origin[blocks.correlations[number]] = -math.log(found[term][2])
    for place, parameter in layout.shapes.items():
        mapping[blocks.place_of(parameter), place], origin[blocks.place_of(parameter)] = 1.0, 2 * math.log(scale)

    jacobian = (
        0.0 if piece.log_jacobian is None else float((piece.log_jacobian * (1.0 if weights is None else weights)).sum())
    )
    square = maps[MEAN][maps[MEAN].any(axis=1)] if sample.specification.reml else np.empty((0, 0))
    shifts = jacobian - sample.n * math.log(scale), float(np.linalg.slogdet(square)[1]) if len(square) else 0.0
    return Component(
        problem,
        order,
        mapping,
        origin,
        tuple(numbers),
        transforms,
        np.concatenate(unsupported),
        shifts,
        piece.outcome,
        scale,
    )


def _basis(sample: Sample, piece: Piece, predictor: int, whole: dict[int, Basis]) -> Basis:
    """Orthonormal columns on the piece's rows, without those that these rows cannot tell from earlier ones."""
    values, outcome = sample.design.fixed[predictor].values, sample.outcome.values
    if piece.cuts is not None:
        steps = piece.cuts == np.arange(1, piece.cuts.max() + 1)[:, None]
        return orthonormal(np.vstack([np.ones(len(piece.cuts)), steps, values[:, piece.rows]]))
    if piece.rows is not None:
        return orthonormal(values.take(piece.rows, axis=1))
    if not sample.family.zero_name or (predictor == ZERO if sample.family.zeros_alone else predictor == MEAN):
        return whole[predictor]
    # Where a level has only zeros, one part explains them, and the other is left with nothing to say about it.
    telling = outcome > 0
    if not sample.family.zeros_alone:
        mean = whole[MEAN].columns
        lost = orthonormal(mean.compress(telling, axis=1)).aliases
        if not len(lost):
            return whole[predictor]
        telling = np.abs(lost @ mean).max(axis=0) < 1e-7 * np.abs(lost).max()
    basis = orthonormal(values.compress(telling, axis=1))
    if len(basis.aliases) == len(whole[predictor].aliases):
        return whole[predictor]
    return replace(basis, columns=basis.transform.T @ values)


def _term(sample: Sample, number: int, piece: Piece, rows: Ints | slice) -> tuple[Term, Floats, float]:
    """With the map from its effects to the user's, and the unit of time of a serial one."""
    block = sample.design.blocks[number]
    levels, n_levels = sample.levels(number)
    predictors, name = tuple(map(piece.predictors.index, block.predictors)), sample.grouping(block).name
    if number in sample.series:
        gaps = sample.series[number].gaps
        unit = float(np.median(gaps[np.isfinite(gaps)]))
        return (
            Term(f"{name} {number}", levels[rows], n_levels, predictors, (None,), Autoregression(gaps / unit)),
            np.eye(1),
            unit,
        )
    columns: list[Floats | None] = [None] * len(predictors)
    transform = np.eye(len(predictors))
    for predictor in set(predictors):
        own = slice(first := predictors.index(predictor), first + predictors.count(predictor))
        if block.names[own] == (INTERCEPT,):
            continue
        basis = orthonormal(block.values[own])
        if len(basis.aliases):
            raise FitError(
                f"The terms that vary by '{name}' are constant or collinear, so their effects cannot be told apart. "
                "Take one of them out of the formula."
            )
        transform[own, own] = basis.transform
        for place, column in enumerate(basis.columns, first):
            columns[place] = None if block.names[place] == INTERCEPT else column[rows]
    return Term(name, levels[rows], n_levels, predictors, tuple(columns)), transform, 1.0
