"""Design matrices. formulaic says which columns each term needs, and they are multiplied out here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from formulaic import FactorValues, ModelSpec
from formulaic.materializers import FormulaMaterializer

from herdstat.data import Factor
from herdstat.errors import FormulaError
from herdstat.formula.parse import Terms
from herdstat.formula.variables import Variables
from herdstat.runtime.arrays import Floats

INTERCEPT = "(Intercept)"
MOST_COLUMNS = 1_000
MOST_CELLS = 1_000_000_000

_COLUMN = re.compile(r"v(\d+)\[(\d+)\]")


@dataclass(frozen=True)
class Matrix:
    values: Floats
    """(columns, rows)"""
    names: tuple[str, ...]
    variables: tuple[tuple[str, ...], ...]
    """For each column, the text of the variables that it multiplies."""


class _Shape(NamedTuple):
    is_factor: bool
    width: int


def _shape(value: Factor | Floats) -> _Shape:
    if isinstance(value, Factor):
        return _Shape(True, len(value.levels))
    return _Shape(False, len(value) if value.ndim > 1 else 1)


def build_matrix(terms: Terms, variables: Variables) -> Matrix:
    n_rows = len(variables.rows)
    values = [variables.evaluate(variable) for variable in terms.variables]
    shapes = tuple(map(_shape, values))
    recipes = _recipes(terms, shapes)
    if len(recipes) * n_rows > MOST_CELLS:
        raise FormulaError(
            f"The fixed terms make {len(recipes):,} columns on {n_rows:,} rows; the limit is {MOST_CELLS:,} cells. "
            "Use fewer terms."
        )
    matrix, names = np.ones((len(recipes), n_rows)), []
    for column, recipe in zip(matrix, recipes, strict=True):
        labels = []
        for index, field in recipe:
            value, text = values[index], terms.variables[index].text
            if isinstance(value, Factor):
                column *= value.codes == field
                labels.append(f"{text}[{value.levels[field]}]")
            else:
                column *= value[field] if value.ndim == 2 else value
                labels.append(f"{text}[{field + 1}]" if value.ndim == 2 else text)
        names.append(":".join(labels) or INTERCEPT)
    return Matrix(matrix, tuple(names), tuple(tuple(terms.variables[i].text for i, _ in recipe) for recipe in recipes))


@lru_cache(maxsize=256)
def _recipes(terms: Terms, shapes: tuple[_Shape, ...]) -> list[list[tuple[int, int]]]:
    """For each column, the variables that it multiplies and the level or basis column of each."""
    size = sum(prod(shapes[int(f.expr[1:])].width for f in term.factors if term.degree) for term in terms.algebra)
    if size > MOST_COLUMNS:
        widest = max(range(len(shapes)), key=lambda index: shapes[index].width)
        raise FormulaError(
            f"The fixed terms make about {size:,} columns; the limit is {MOST_COLUMNS:,}. The widest is "
            f"'{terms.variables[widest].text}', with {shapes[widest].width:,}. A factor with many levels belongs in a "
            "random term, such as (1|herd)."
        )
    placeholders = {
        f"v{index}": FactorValues(shape, kind="categorical", spans_intercept=True)
        if shape.is_factor
        else FactorValues(dict.fromkeys(range(shape.width), 1.0), kind="numerical")
        for index, shape in enumerate(shapes)
    }
    built = _WithoutRows(placeholders).get_model_matrix(ModelSpec(terms.algebra, na_action="ignore"))
    return [[(int(i), int(field)) for i, field in _COLUMN.findall(name)] for name in built.model_spec.column_names]


class _WithoutRows(FormulaMaterializer):
    """Runs formulaic's coding of terms on placeholders, for the names of the columns alone."""

    INTERFACE_EXPLICIT_OVERRIDES = False
    REGISTER_NAME = "herdstat"
    REGISTER_OUTPUTS: Sequence[str] = ("numpy",)

    def _encode_constant(self, value: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return value

    def _encode_numerical(self, values: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return values

    def _encode_categorical(
        self, values: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any, reduced_rank: bool = False
    ) -> Any:
        levels = dict.fromkeys(range(values.width), 1.0)
        return FactorValues(levels, kind="categorical", spans_intercept=True, drop_field=0, encoded=True)

    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: Any, drop_rows: Any) -> Any:
        return np.empty((0, len(cols)))
