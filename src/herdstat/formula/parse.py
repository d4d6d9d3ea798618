"""Split a formula, as lme4 reads it, into its outcome, fixed terms, offsets and random terms."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from formulaic import Formula as FormulaicFormula
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from herdstat.errors import FormulaError
from herdstat.formula.expression import Expression, column_expression, parse_call

MOST_CHARACTERS = 10_000
MOST_TERMS = 2_000
MOST_WAYS = 6
MOST_RANDOM_TERMS = 20

_EXAMPLE = "eggs ~ age + (1|herd)"

Piece = str | Expression


@dataclass(frozen=True, eq=False)
class Terms:
    """Fixed terms, in which formulaic knows `variables[0]` as `v0`."""

    algebra: SimpleFormula
    variables: tuple[Expression, ...]

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.algebra)


@dataclass(frozen=True)
class RandomTerm:
    group: tuple[str, ...]
    """The columns whose combinations are the levels."""
    effects: Terms
    correlated: bool = True


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: tuple[Expression, ...]
    """None, one, or the successes and failures of `cbind`."""
    fixed: Terms
    offsets: tuple[Expression, ...]
    random: tuple[RandomTerm, ...]

    @property
    def predictors(self) -> list[Expression]:
        return [*self.fixed.variables, *(variable for term in self.random for variable in term.effects.variables)]

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(column for term in self.random for column in term.group))

    @property
    def predictor_columns(self) -> list[str]:
        """With those of the offsets."""
        return [column for expression in (*self.predictors, *self.offsets) for column in expression.columns]

    @property
    def columns(self) -> list[str]:
        """All that the right-hand side reads."""
        return list(dict.fromkeys(self.predictor_columns + self.group_columns))


def parse(text: str, with_outcome: bool = True) -> Formula:
    if not isinstance(text, str):
        raise FormulaError(f'The formula must be text, such as "{_EXAMPLE}". It comes before the data.')
    if len(text) > MOST_CHARACTERS:
        raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}.")
    try:
        return _parse(text, with_outcome)
    except (FormulaicError, SyntaxError, RecursionError, MemoryError):
        raise FormulaError(f"Cannot read the formula {text!r}. Check its brackets, quotes and signs.") from None


@lru_cache(maxsize=256)
def _parse(text: str, with_outcome: bool) -> Formula:
    sides = _split(_pieces(text), {"~"})
    left, right = sides[0][1] if len(sides) > 1 else [], sides[-1][1]
    if len(sides) > 2 or bool(left) != with_outcome or not right:
        example = _EXAMPLE if with_outcome else _EXAMPLE.removeprefix("eggs ")
        raise FormulaError(f"The formula {text!r} must have the form {example!r}.")
    fixed: list[Piece] = []
    offsets: list[Expression] = []
    random: list[RandomTerm] = []
    for sign, summand in _split(right, {"+", "-"}):
        bars = _split(summand[1:-1], {"|", "||"}) if summand[:1] == ["("] and summand[-1] == ")" else []
        if sign != "-" and len(summand) == 2 and summand[0] == "offset" and isinstance(summand[1], Expression):
            offsets.append(summand[1])
        elif sign != "-" and len(bars) == 2:
            effects = _terms(bars[0][1], text)
            random += [RandomTerm(group, effects, bars[1][0] == "|") for group in _groups(bars[1][1], text)]
        elif summand:
            fixed += [sign or "+", *summand]
        elif sign:
            raise FormulaError(f"The formula {text!r} has a '{sign}' with no term after it.")
    if len(random) > MOST_RANDOM_TERMS:
        raise FormulaError(f"The formula has {len(random)} random terms; the limit is {MOST_RANDOM_TERMS}.")
    return Formula(text, _outcome(left, text), _terms(["1", *fixed], text), tuple(offsets), tuple(random))


def intercept_for(group: tuple[str, ...]) -> RandomTerm:
    return RandomTerm(group, parse("~ 1", with_outcome=False).fixed)


def _pieces(text: str) -> list[Piece]:
    pieces: list[Piece] = []
    for token in tokenize(text):
        quoted = token.source_start is not None and text[token.source_start] == "`"
        if token.kind is Token.Kind.NAME and (quoted or token.token != "."):
            pieces.append(column_expression(token.token))
        elif token.kind is Token.Kind.PYTHON:
            wrapper, inside = parse_call(token.token)
            pieces += [wrapper, *inside] if wrapper else inside
        elif token.kind is Token.Kind.OPERATOR:
            pieces += re.findall(r"\|\||\*\*|in|.", token.token)
        elif token.token in ("(", ")") or re.fullmatch("[0-9]{1,2}", token.token):
            pieces.append(token.token)
        else:
            raise FormulaError(
                f"Cannot use {token.token} as a term of {text!r}. Name each column, in backticks if its name is not "
                "one word, and put arithmetic inside I()."
            )
    return pieces


def _split(pieces: Sequence[Piece], separators: set[str]) -> list[tuple[str, list[Piece]]]:
    """Runs between the separators that stand outside brackets, each with the separator before it."""
    runs: list[tuple[str, list[Piece]]] = [("", [])]
    depth = 0
    for piece in pieces:
        depth += (piece == "(") - (piece == ")")
        if depth == 0 and isinstance(piece, str) and piece in separators:
            runs.append((piece, []))
        else:
            runs[-1][1].append(piece)
    return runs


def _outcome(pieces: list[Piece], text: str) -> tuple[Expression, ...]:
    match pieces:
        case []:
            return ()
        case [Expression(as_factor=False) as outcome]:
            return (outcome,)
        case ["cbind", Expression() as successes, Expression() as failures]:
            return successes, failures
    raise FormulaError(
        f"The left side of {text!r} must be one column, in backticks if its name has spaces, or a function of columns."
    )


def _terms(pieces: list[Piece], text: str) -> Terms:
    if "|" in pieces or "||" in pieces:
        raise FormulaError(f"In {text!r}, put each random term in its own brackets and add it: + (1|herd).")
    if "offset" in pieces or "cbind" in pieces:
        raise FormulaError(f"In {text!r}, add an offset as a term of its own, and keep cbind() for the outcome.")
    variables = {piece.text: piece for piece in pieces if isinstance(piece, Expression)}
    aliases = {name: f"v{index}" for index, name in enumerate(variables)}
    spelt = {"in": "%in%", "^": "**"}
    words = [aliases[piece.text] if isinstance(piece, Expression) else spelt.get(piece, piece) for piece in pieces]
    if not set(words) <= {*aliases.values(), *"()+-*/:", "**", "%in%", *map(str, range(MOST_WAYS + 1))}:
        raise FormulaError(f"Cannot read the terms of {text!r}. Join them with +, -, *, : or /.")
    as_python = [{":": "@", "%in%": "@"}.get(word, word) for word in words]
    summands = (" ".join(map(str, run)) for _, run in _split(as_python, {"+", "-"}) if run)
    if sum(_most_terms(ast.parse(summand, mode="eval").body) for summand in summands) > MOST_TERMS:
        raise FormulaError(f"The formula {text!r} expands to more than {MOST_TERMS:,} terms, which is the limit.")
    algebra = FormulaicFormula(" ".join(words))
    assert isinstance(algebra, SimpleFormula)
    for term in algebra:
        if term.degree > MOST_WAYS or (term.degree < len(term.factors) and str(term) != "1"):
            raise FormulaError(f"In {text!r}, a term may join up to {MOST_WAYS} columns, and no numbers.")
    return Terms(algebra, tuple(variables.values()))


def _most_terms(node: ast.expr) -> int:
    """An upper bound on the terms that formulaic would expand, so that a huge formula is refused first."""
    match node:
        case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int() as power)):
            return min(_most_terms(left) ** power, MOST_TERMS + 1)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Div(), right=right):
            return _most_terms(left) + _most_terms(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return (_most_terms(left) + 1) * (_most_terms(right) + 1) - 1
        case ast.BinOp(left=left, op=ast.MatMult(), right=right):
            return _most_terms(left) * _most_terms(right)
        case ast.UnaryOp(operand=operand):
            return _most_terms(operand)
        case ast.Name() | ast.Constant():
            return 1
    raise SyntaxError


def _groups(pieces: list[Piece], text: str) -> list[tuple[str, ...]]:
    """`farm/pen` gives (farm,) and (farm, pen)."""
    terms = _terms(["0", "+", *pieces], text)
    if not terms.algebra or terms.has_intercept or any(variable.tree for variable in terms.variables):
        raise FormulaError(f"In {text!r}, only column names may follow a bar, as in (1|herd) or (1|farm/pen).")
    return [
        tuple(dict.fromkeys(terms.variables[int(factor.expr[1:])].columns[0] for factor in term.factors))
        for term in terms.algebra
    ]
