"""Design matrices, with a name for programs and a label for people on each column and term."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from herdstat.data import Factor
from herdstat.errors import FormulaError
from herdstat.formula.expression import Expression
from herdstat.formula.parse import INTERCEPT, Terms
from herdstat.formula.variables import Coding, Variables
from herdstat.runtime.arrays import Floats

__all__ = ["INTERCEPT", "FixedTerm", "Matrix", "build_matrix", "describe_matrix"]

MOST_COLUMNS = 1_000
MOST_CELLS = 1_000_000_000

_CURVES = {"ns": "spline", "bs": "spline", "poly": "polynomial"}
_DEGREES = ("linear", "quadratic", "cubic")


@dataclass(frozen=True)
class FixedTerm:
    """One term of a formula, which may take several columns of the matrix."""

    text: str
    """Such as `arm:C(year)`."""
    label: str
    """Such as 'arm × year'."""
    variables: frozenset[str]
    """The text of the variables that it multiplies, such as `arm` and `C(year)`. The intercept has none."""
    columns: frozenset[str]
    """The columns of the data that those read, such as `arm` and `year`."""


@dataclass(frozen=True)
class Matrix:
    values: Floats
    """(columns, rows)"""
    names: tuple[str, ...]
    variables: tuple[tuple[str, ...], ...]
    """For each column, the text of the variables that it multiplies."""
    terms: tuple[FixedTerm, ...]
    """For each column, the term that it belongs to."""
    labels: tuple[str, ...]
    """For each column, what its coefficient means, such as 'year 2014 against 2012'."""

    def with_column(self, name: str, values: Floats, label: str | None = None) -> "Matrix":
        """This matrix with one more column, which is a term of its own."""
        term = FixedTerm(name, label or name, frozenset([name]), frozenset())
        return Matrix(
            np.vstack([self.values, values]),
            (*self.names, name),
            (*self.variables, (name,)),
            (*self.terms, term),
            (*self.labels, term.label),
        )

    def select(self, places: Iterable[int]) -> "Matrix":
        """Only the columns at these places."""
        kept = list(places)
        described = (self.names, self.variables, self.terms, self.labels)
        return Matrix(self.values[kept], *(tuple(items[place] for place in kept) for items in described))  # type: ignore[arg-type]


class _Shape(NamedTuple):
    """A variable's levels if it is a factor, or the number of its columns if it is a basis."""

    levels: tuple[str, ...] | None = None
    basis: int | None = None
    is_date: bool = False

    @property
    def width(self) -> int:
        return len(self.levels) if self.levels else self.basis or 1


_Recipe = tuple[tuple[int, int], ...]
"""The variables that a column multiplies, each with the place of its level or basis column."""
_Contrast = dict[int, bool]
"""The variables of a set of columns, each with whether its first level is left out."""


def build_matrix(terms: Terms, variables: Variables) -> Matrix:
    n_rows = len(variables.rows)
    values = [variables.evaluate(variable) for variable in terms.variables]
    described, recipes = _layout(terms, _shapes(terms, values, variables.coding))
    if len(recipes) * n_rows > MOST_CELLS:
        raise FormulaError(
            f"The fixed terms make {len(recipes):,} columns on {n_rows:,} rows; the limit is {MOST_CELLS:,} cells. "
            "Use fewer terms."
        )
    matrix = np.empty((len(recipes), n_rows))
    for column, recipe in zip(matrix, recipes, strict=True):
        column[:] = _piece(values[recipe[0][0]], recipe[0][1]) if recipe else 1.0
        for index, place in recipe[1:]:
            column *= _piece(values[index], place)
    return Matrix(matrix, described.names, described.variables, described.terms, described.labels)


def describe_matrix(terms: Terms, coding: Coding) -> Matrix:
    """The matrix of a fitted model without any rows, for its names, terms and labels."""
    values = [coding.without_rows(variable) for variable in terms.variables]
    return _layout(terms, _shapes(terms, values, coding))[0]


def _piece(value: Factor | Floats, place: int) -> np.ndarray:
    if isinstance(value, Factor):
        return value.codes == place
    return value[place] if value.ndim == 2 else value


def _shapes(terms: Terms, values: Sequence[Factor | Floats], coding: Coding) -> tuple[_Shape, ...]:
    return tuple(
        _Shape(levels=tuple(value.levels))
        if isinstance(value, Factor)
        else _Shape(basis=len(value) if value.ndim > 1 else None, is_date=variable.columns[0] in coding.dates)
        for variable, value in zip(terms.variables, values, strict=True)
    )


@lru_cache(maxsize=256)
def _layout(terms: Terms, shapes: tuple[_Shape, ...]) -> tuple[Matrix, list[_Recipe]]:
    size = sum(prod(shapes[index].width for index in term) for term in terms.algebra)
    if size > MOST_COLUMNS:
        widest = max(range(len(shapes)), key=lambda index: shapes[index].width)
        raise FormulaError(
            f"The fixed terms make about {size:,} columns; the limit is {MOST_COLUMNS:,}. The widest is "
            f"'{terms.variables[widest].text}', with {shapes[widest].width:,}. A factor with many levels belongs in a "
            "random term, such as (1|herd)."
        )
    recipes: list[_Recipe] = []
    names, texts, owners, labels = [], [], [], []
    for members, contrast in _contrasts(terms, shapes):
        term = _term([terms.variables[index] for index in members])
        choices = [[(index, place) for place in range(contrast[index], shapes[index].width)] for index in contrast]
        for backwards in product(*reversed(choices)):  # the first variable changes fastest, as in R
            recipes.append(backwards[::-1])
            pieces = [_Piece(terms.variables[i], shapes[i], place, contrast[i]) for i, place in recipes[-1]]
            names.append(":".join(piece.name for piece in pieces) or INTERCEPT)
            texts.append(tuple(piece.variable.text for piece in pieces))
            owners.append(term)
            labels.append(_column_label(pieces))
    return Matrix(np.empty((len(names), 0)), tuple(names), tuple(texts), tuple(owners), tuple(labels)), recipes


def _contrasts(terms: Terms, shapes: Sequence[_Shape]) -> Iterator[tuple[tuple[int, ...], _Contrast]]:
    """Each term's sets of columns, which add just what the earlier terms lack.

    A factor is its contrasts plus a constant, so a term is the sum of one part for each subset of its factors. This
    is the method of patsy and formulaic. It gives R's columns wherever those are not collinear.
    """
    spanned: set[frozenset[int]] = set()
    for term in terms.algebra:
        choices = [(True, False) if shapes[index].levels else (True,) for index in term]
        subsets = [[index for index, kept in zip(term, keep, strict=True) if kept] for keep in product(*choices)]
        parts = [{i: bool(shapes[i].levels) for i in subset} for subset in subsets if frozenset(subset) not in spanned]
        spanned.update(map(frozenset, subsets))
        yield from ((term, contrast) for contrast in _merged(parts))


def _merged(parts: list[_Contrast]) -> list[_Contrast]:
    """A part, and that part times a factor's contrasts, make that part times all of the factor's levels."""
    merged: list[_Contrast] = []
    for part in sorted(parts, key=len):
        for earlier in merged:
            extra = part.items() - earlier.items()
            if len(part) == len(earlier) + 1 and len(extra) == 1 and (factor := extra.pop())[1]:
                merged = _merged([*(other for other in merged if other is not earlier), part | {factor[0]: False}])
                break
        else:
            merged.append(part)
    return merged


class _Piece(NamedTuple):
    """What one variable gives to a column."""

    variable: Expression
    shape: _Shape
    place: int
    is_contrast: bool

    @property
    def name(self) -> str:
        if self.shape.levels:
            return f"{self.variable.text}[{self.shape.levels[self.place]}]"
        return f"{self.variable.text}[{self.place + 1}]" if self.shape.basis else self.variable.text

    @property
    def label(self) -> str:
        variable, levels, subject = self.variable, self.shape.levels, _subject(self.variable)
        if levels:
            level = f"{subject} {levels[self.place]}"
            return f"{level} against {levels[0]}" if self.is_contrast else level
        if variable.function == "poly":
            return f"{subject} ({_DEGREES[self.place] if self.place < len(_DEGREES) else f'degree {self.place + 1}'})"
        if self.shape.basis:
            return f"{subject} ({_CURVES.get(variable.function or '', 'part')} {self.place + 1} of {self.shape.basis})"
        if variable.is_logical:
            return f"{subject}, yes against no"
        if _is_standardised(variable):
            return f"{subject}, per SD"
        return f"{subject}, per day" if self.shape.is_date and subject == variable.columns[0] else subject


def _column_label(pieces: Sequence[_Piece]) -> str:
    """A factor with all of its levels says where the effect of the other variables holds."""
    within = [piece.label for piece in pieces if piece.shape.levels and not piece.is_contrast]
    effects = [piece.label for piece in pieces if not piece.shape.levels or piece.is_contrast]
    parts = [" × ".join(effects), " and ".join(within)]
    return ", in ".join(filter(None, parts)) or "Intercept"


def _term(variables: Sequence[Expression]) -> FixedTerm:
    labels = [
        f"{_subject(variable)} ({kind})" if (kind := _kind(variable)) else _subject(variable) for variable in variables
    ]
    return FixedTerm(
        ":".join(variable.text for variable in variables) or INTERCEPT,
        " × ".join(labels) or "Intercept",
        frozenset(variable.text for variable in variables),
        frozenset(column for variable in variables for column in variable.columns),
    )


def _kind(variable: Expression) -> str | None:
    return {**_CURVES, "cut": "classes"}.get(variable.function or "")


def _is_standardised(variable: Expression) -> bool:
    return variable.function == "scale" and bool(re.fullmatch(r"scale\s*\([^,]*\)", variable.text))


def _subject(variable: Expression) -> str:
    """What a variable is about, without the functions that only code it."""
    if variable.tree is None:
        return variable.columns[0]
    only_centres = variable.function == "center" or re.fullmatch(
        r"scale\s*\([^,]*,\s*scale\s*=\s*F(ALSE)?\s*\)", variable.text
    )
    only_codes = variable.function in ("C", "relevel", "interaction", "as.numeric", "as.Date") or _kind(variable)
    if variable.arguments and (only_centres or only_codes or _is_standardised(variable)):
        return " and ".join(map(_subject, variable.arguments[: None if variable.function == "interaction" else 1]))
    text = re.sub(r"^I\s*\((.*)\)$", r"\1", variable.text, flags=re.DOTALL)
    return " ".join(re.sub(r"[`\"]", "", text).replace("==", " = ").split())
