"""Design matrices, by formulaic, from variables that are already evaluated."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
from formulaic import FactorValues, ModelSpec
from formulaic.materializers import FormulaMaterializer

from herdstat.arrays import Floats
from herdstat.errors import FormulaError
from herdstat.formula.parse import Terms
from herdstat.formula.variables import Factor, Variables

INTERCEPT = "(Intercept)"
MOST_COLUMNS = 1_000
MOST_CELLS = 1_000_000_000

_COLUMN = re.compile(r"v(\d+)(?:\[(\d+)\])?")


@dataclass(frozen=True)
class Matrix:
    values: Floats
    """(columns, rows)"""
    names: tuple[str, ...]
    variables: tuple[tuple[str, ...], ...]
    """For each column, the text of the variables that it multiplies."""


def build_matrix(terms: Terms, variables: Variables) -> Matrix:
    n_rows = len(variables.rows)
    if not terms.variables:
        size = len(terms.algebra)
        return Matrix(np.ones((size, n_rows)), (INTERCEPT,) * size, ((),) * size)
    values = [variables.evaluate(variable) for variable in terms.variables]
    _refuse_if_huge(terms, values, n_rows)
    data = {f"v{index}": _for_formulaic(value) for index, value in enumerate(values)}
    built = _ArrayMaterializer(data, n_rows=n_rows).get_model_matrix(ModelSpec(terms.algebra, na_action="ignore"))
    names, parts = [], []
    for column in built.model_spec.column_names:
        found = [(int(index), field) for index, field in _COLUMN.findall(column)]
        names.append(":".join(_name(terms.variables[index].text, values[index], field) for index, field in found))
        parts.append(tuple(terms.variables[index].text for index, _ in found))
    return Matrix(built.__wrapped__, tuple(name or INTERCEPT for name in names), tuple(parts))


def _name(text: str, value: Factor | Floats, field: str) -> str:
    if not field:
        return text
    return f"{text}[{value.levels[int(field)] if isinstance(value, Factor) else int(field) + 1}]"


def _for_formulaic(value: Factor | Floats) -> Any:
    if isinstance(value, Factor):
        return FactorValues(value, kind="categorical", spans_intercept=True)
    return FactorValues(dict(enumerate(value)) if value.ndim == 2 else value, kind="numerical")


def _refuse_if_huge(terms: Terms, values: list[Factor | Floats], n_rows: int) -> None:
    widths = [len(value.levels) if isinstance(value, Factor) else len(np.atleast_2d(value)) for value in values]
    size = sum(prod(widths[int(f.expr[1:])] for f in term.factors if term.degree) for term in terms.algebra)
    if size > MOST_COLUMNS or size * n_rows > MOST_CELLS:
        widest = int(np.argmax(widths))
        raise FormulaError(
            f"The fixed terms make about {size:,} columns on {n_rows:,} rows; the limits are {MOST_COLUMNS:,} columns "
            f"and {MOST_CELLS:,} cells. The widest is '{terms.variables[widest].text}', with {widths[widest]:,}. "
            "A factor with many levels belongs in a random term, such as (1|herd)."
        )


class _ArrayMaterializer(FormulaMaterializer):
    """formulaic decides which columns each term needs; this computes them without going through pandas."""

    INTERFACE_EXPLICIT_OVERRIDES = False
    INTERFACE_SKIPPED_NAMES = frozenset({"REGISTER_NAME", "REGISTER_OUTPUTS"})
    REGISTER_NAME = "herdstat"
    REGISTER_OUTPUTS: Sequence[str] = ("numpy",)

    @property
    def nrows(self) -> int:
        return self.params["n_rows"]

    def _encode_constant(self, value: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return np.float64(value)

    def _encode_numerical(self, values: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return values

    def _encode_categorical(
        self, values: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any, reduced_rank: bool = False
    ) -> Any:
        indicators = {level: values.codes == level for level in range(len(values.levels))}
        return FactorValues(indicators, kind="categorical", spans_intercept=True, drop_field=0, encoded=True)

    def _get_columns_for_term(self, factors: list[dict[str, Any]], spec: Any, scale: float = 1) -> dict[str, Any]:
        # As in R, the first factor varies fastest.
        combinations = (reversed(items) for items in product(*(factor.items() for factor in reversed(factors))))
        named: list[Mapping[str, Any]] = [dict(items) for items in combinations]
        return {":".join(items): reduce(np.multiply, map(_unwrapped, items.values())) for items in named}

    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: Any, drop_rows: Any) -> Any:
        matrix = np.empty((len(cols), self.nrows))
        for row, (_, values) in zip(matrix, cols, strict=True):
            row[:] = values
        return matrix


def _unwrapped(values: Any) -> Any:
    return getattr(values, "__wrapped__", values)
