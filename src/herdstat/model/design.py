"""A model's rows as arrays: each predictor's fixed columns and offset, and the random terms."""

from dataclasses import dataclass, replace

import numpy as np

from herdstat.errors import DataError, FormulaError, HerdstatError
from herdstat.families.table import DISPERSION, MEAN, ZERO
from herdstat.formula.grouping import group_by
from herdstat.formula.matrix import INTERCEPT, Matrix, build_matrix, describe_matrix
from herdstat.formula.parse import Formula, RandomTerm, intercept_for
from herdstat.formula.scaling import orthonormal
from herdstat.formula.variables import Coding, Variables
from herdstat.model.outcome import multipliers
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats, Ints

MOST_EFFECTS_PER_ROW = 40
# Where the coding keeps what the default zero part learned. Saved models use these names.
ZERO_INTERCEPTS, _ZERO_OFFSET = "hurdle intercepts", "hurdle offset"


@dataclass(frozen=True)
class Block:
    """Correlated random effects."""

    group: tuple[str, ...]
    predictors: tuple[int, ...]
    names: tuple[str, ...]
    values: Floats
    """(effects, rows)"""
    times: Floats | None = None
    """For a serial term, which has an effect for each group at each time."""


@dataclass(frozen=True)
class Design:
    fixed: dict[int, Matrix]
    offsets: dict[int, Floats]
    """Both by predictor."""
    blocks: tuple[Block, ...]

    def __len__(self) -> int:
        return self.fixed[MEAN].values.shape[1]

    def take(self, rows: slice | Ints) -> "Design":
        return Design(
            {predictor: replace(matrix, values=matrix.values[:, rows]) for predictor, matrix in self.fixed.items()},
            {predictor: offset[rows] for predictor, offset in self.offsets.items()},
            tuple(
                replace(block, values=block.values[:, rows], times=None if block.times is None else block.times[rows])
                for block in self.blocks
            ),
        )


def build_design(specification: Specification, variables: Variables) -> Design:
    formula, family = specification.mean_formula, specification.family
    given = {MEAN: formula, ZERO: specification.zero_formula, DISPERSION: specification.dispersion_formula}
    fixed, offsets, blocks = {}, dict[int, Floats](), list[Block]()
    for predictor, own in given.items():
        if own:
            fixed[predictor] = build_matrix(own.fixed, variables)
            offsets |= {predictor: _offset(own, variables)} if own.offsets else {}
            blocks += _random_terms(own, predictor, variables)
        if predictor == MEAN and specification.multiplier is not None:
            offsets[MEAN] = offsets.get(MEAN, np.zeros(len(variables.rows))) - np.log(
                multipliers(specification, variables)
            )
        if predictor == ZERO and family.zero_name and not own:
            fixed[ZERO] = _with_offset(fixed[MEAN], offsets.get(MEAN) if family.zeros_alone else None, variables.coding)
            blocks += _zero_intercepts(formula, variables)
    if family.zero_name and specification.is_correlated:
        blocks = _linked(blocks, required=bool(specification.correlate))
    if "scores" in family.options:
        fixed[MEAN] = _without_intercept(fixed[MEAN])
    return Design(fixed, offsets, tuple(blocks))


def describe_design(specification: Specification, coding: Coding) -> dict[int, Matrix]:
    """The fixed columns of a fitted model without any rows, for their terms and labels."""
    given = {
        MEAN: specification.mean_formula,
        ZERO: specification.zero_formula,
        DISPERSION: specification.dispersion_formula,
    }
    fixed = {predictor: describe_matrix(own.fixed, coding) for predictor, own in given.items() if own}
    if specification.family.zero_name and ZERO not in fixed:
        fixed[ZERO] = _with_offset(fixed[MEAN], np.empty(0) if _ZERO_OFFSET in coding.states else None, coding)
    if "scores" in specification.family.options:
        fixed[MEAN] = _without_intercept(fixed[MEAN])
    return dict(sorted(fixed.items()))


def _without_intercept(matrix: Matrix) -> Matrix:
    """Thresholds take its place."""
    return matrix.select(place for place, name in enumerate(matrix.names) if name != INTERCEPT)


def _offset(formula: Formula, variables: Variables) -> Floats:
    offsets = [variables.evaluate_numbers(expression) for expression in formula.offsets]
    if any(offset.ndim > 1 for offset in offsets):
        raise DataError(f"An offset in {formula.text!r} has several columns; it must have one.")
    return sum(offsets[1:], offsets[0])


def _random_terms(formula: Formula, predictor: int, variables: Variables) -> list[Block]:
    blocks = [block for term in formula.random for block in _blocks(term, predictor, variables)]
    for term in formula.serial:
        times = variables.evaluate_numbers(term.time)
        blocks.append(Block(term.group, (predictor,), (term.name,), np.ones((1, len(variables.rows))), times))
    if sum(len(block.names) for block in blocks) > MOST_EFFECTS_PER_ROW:
        raise FormulaError(
            f"{formula.text!r} gives each row more than {MOST_EFFECTS_PER_ROW} random effects, the limit."
        )
    return blocks


def _blocks(term: RandomTerm, predictor: int, variables: Variables) -> list[Block]:
    matrix = build_matrix(term.effects, variables)
    if not matrix.names:
        raise FormulaError(f"The random term for '{':'.join(term.group)}' has no effect in it. Write 1 before the bar.")
    if term.correlated:
        return [Block(term.group, (predictor,) * len(matrix.names), matrix.names, matrix.values)]
    columns = zip(matrix.names, matrix.values, strict=True)
    return [Block(term.group, (predictor,), (name,), column[None]) for name, column in columns]


def groups_with_intercepts(formula: Formula) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(term.group for term in formula.random if term.effects.has_intercept))


def _zero_intercepts(formula: Formula, variables: Variables) -> list[Block]:
    """The formula's random intercepts, except those with a level for each row: yes or no cannot be overdispersed."""
    state, groups = variables.coding.states.setdefault(ZERO_INTERCEPTS, {}), groups_with_intercepts(formula)
    if "kept" not in state:
        state["kept"] = [group_by(group, variables.groups).n_levels < len(variables.rows) for group in groups]
    kept = [group for group, keep in zip(groups, state["kept"], strict=True) if keep]
    return [block for group in kept for block in _blocks(intercept_for(group), ZERO, variables)]


def _linked(blocks: list[Block], required: bool) -> list[Block]:
    """With each group's intercept in the zero part joined to its intercept in the mean part."""
    found: list[Block] = []
    for block in blocks:
        partners = (
            place
            for place, earlier in enumerate(found)
            if set(earlier.group) == set(block.group)
            and earlier.names[0] == INTERCEPT
            and ZERO not in earlier.predictors
        )
        if block.predictors[0] == ZERO and block.names[0] == INTERCEPT and (place := next(partners, None)) is not None:
            first = found[place]
            values = np.concatenate([first.values, block.values])
            found[place] = Block(first.group, first.predictors + block.predictors, first.names + block.names, values)
        else:
            found.append(block)
    if required and len(found) == len(blocks):
        raise HerdstatError(
            "correlate=True needs the same random intercept, such as (1|herd), in the formula and in zero."
        )
    return found


def _with_offset(mean: Matrix, offset: Floats | None, coding: Coding) -> Matrix:
    """The fixed columns and, where it adds anything, the offset. It is centred, so that its units change nothing."""
    if offset is None:
        return mean
    state = coding.states.setdefault(_ZERO_OFFSET, {})
    if "centre" not in state:
        ranks = [len(orthonormal(values).columns) for values in (mean.values, np.vstack([mean.values, offset]))]
        state["centre"] = float(offset.mean()) if np.ptp(offset) > 0 and ranks[1] > ranks[0] else None
    if state["centre"] is None:
        return mean
    return mean.with_column("offset" if "offset" not in mean.names else "(offset)", offset - state["centre"])
