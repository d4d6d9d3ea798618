"""A model's rows as arrays: for each part, its fixed columns, offset and random terms."""

from dataclasses import dataclass, replace

import numpy as np

from herdstat.errors import DataError, FormulaError
from herdstat.formula.grouping import group_by
from herdstat.formula.matrix import Matrix, build_matrix
from herdstat.formula.parse import Formula, RandomTerm, intercept_for
from herdstat.formula.scaling import orthonormal
from herdstat.formula.variables import Variables
from herdstat.model.outcome import multipliers
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats

PART_NAMES = ("mean", "zero")
MOST_EFFECTS_PER_ROW = 40

_OFFSET_COVARIATE = "offset"


@dataclass(frozen=True)
class Block:
    """Correlated random effects."""

    group: tuple[str, ...]
    names: tuple[str, ...]
    values: Floats
    """(effects, rows)"""


@dataclass(frozen=True)
class Part:
    fixed: Matrix
    offset: Floats | None
    blocks: tuple[Block, ...]


def build_parts(specification: Specification, variables: Variables, mean: Part | None = None) -> tuple[Part, ...]:
    """The mean part, unless it is given, and the zero part if the family has one."""
    formula, zeros = specification.mean_formula, specification.family.zeros
    if mean is None:
        mean = _part(formula, variables)
        if specification.multiplier is not None:
            scaled = np.zeros(len(variables.rows)) - np.log(multipliers(specification, variables))
            mean = replace(mean, offset=scaled if mean.offset is None else mean.offset + scaled)
    if not zeros:
        return (mean,)
    if specification.zero_formula:
        return mean, _part(specification.zero_formula, variables)
    if zeros == "inflated":
        return mean, Part(mean.fixed, None, ())
    return mean, Part(_with_offset(mean, variables), None, _hurdle_intercepts(formula, variables))


def _part(formula: Formula, variables: Variables) -> Part:
    offsets = [variables.evaluate_numbers(expression) for expression in formula.offsets]
    if any(offset.ndim > 1 for offset in offsets):
        raise DataError(f"An offset in {formula.text!r} has several columns; it must have one.")
    blocks = [block for term in formula.random for block in _blocks(term, variables)]
    if sum(len(block.names) for block in blocks) > MOST_EFFECTS_PER_ROW:
        raise FormulaError(
            f"{formula.text!r} gives each row more than {MOST_EFFECTS_PER_ROW} random effects, the limit."
        )
    return Part(
        build_matrix(formula.fixed, variables), sum(offsets[1:], offsets[0]) if offsets else None, tuple(blocks)
    )


def _blocks(term: RandomTerm, variables: Variables) -> list[Block]:
    matrix = build_matrix(term.effects, variables)
    if not matrix.names:
        raise FormulaError(f"The random term for '{':'.join(term.group)}' has no effect in it. Write 1 before the bar.")
    if term.correlated:
        return [Block(term.group, matrix.names, matrix.values)]
    return [Block(term.group, (name,), column[None]) for name, column in zip(matrix.names, matrix.values, strict=True)]


def _hurdle_intercepts(formula: Formula, variables: Variables) -> tuple[Block, ...]:
    """The formula's random intercepts, except those with a level for each row: yes or no cannot be overdispersed."""
    state = variables.coding.states.setdefault("hurdle intercepts", {})
    groups = list(dict.fromkeys(term.group for term in formula.random if term.effects.has_intercept))
    if "kept" not in state:
        state["kept"] = [group_by(group, variables.groups).n_levels < len(variables.rows) for group in groups]
    kept = [group for group, keep in zip(groups, state["kept"], strict=True) if keep]
    return tuple(block for group in kept for block in _blocks(intercept_for(group), variables))


def _with_offset(mean: Part, variables: Variables) -> Matrix:
    """The fixed columns and, where it adds anything, the offset. It is centred, so that its units change nothing."""
    if mean.offset is None:
        return mean.fixed
    state = variables.coding.states.setdefault("hurdle offset", {})
    if "centre" not in state:
        centre = float(mean.offset.mean())
        adds = np.ptp(mean.offset) > 0 and not len(orthonormal(np.vstack([mean.fixed.values, mean.offset])).aliases)
        state["centre"] = centre if adds else None
    if state["centre"] is None:
        return mean.fixed
    name = _OFFSET_COVARIATE if _OFFSET_COVARIATE not in mean.fixed.names else f"({_OFFSET_COVARIATE})"
    return mean.fixed.with_column(name, mean.offset - state["centre"])
