"""One variable of a formula, such as `age` or `log(grams + 1)`. It is interpreted here, and never run as Python."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from herdstat.data import Factor
from herdstat.errors import FormulaError, HerdstatError, did_you_mean
from herdstat.formula.functions import (
    LEARNING,
    OF_ANYTHING,
    OF_FACTORS,
    OF_NUMBERS,
    State,
    as_numbers,
    is_among,
    is_equal,
)
from herdstat.runtime.arrays import Floats

Role = Literal["numbers", "labels", "either"]
"""How an expression reads a column. `either` is numbers if the column holds them, and labels if it does not."""

QUOTED = r""""[^"]*"|'[^']*'|`[^`]+`"""
FUNCTIONS = {**OF_NUMBERS, **OF_ANYTHING, **OF_FACTORS, **LEARNING}
SYNONYMS = {"factor": "C", "as.factor": "C", "as.character": "C", "as.double": "as.numeric"}
MOST_NODES = 300

_CONSTANTS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False", "pi": repr(np.pi), "Inf": "1e999"}
_SIGNS = {"^": "**", "%in%": " in ", "%%": "%", "%/%": "//", "!": " not ", "&": " and ", "|": " or "}
_PIECE = re.compile(
    r"""(?P<range>\d+ *: *\d+)|(?P<keep>"[^"]*"|'[^']*'|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))"""
    r"|`(?P<quoted>[^`]+)`|(?:\w+::)?(?P<word>[\w.]+)(?P<follows>\s*(?:\(|=(?!=)))?"
    r"|(?P<sign>\^|%in%|%/?%|!(?!=)|&|\|)"
)
# T and F may be columns, such as a temperature. They are TRUE and FALSE after an equals sign, or side by side.
_SHORT_TRUTH = re.compile(rf"{QUOTED}|(?<![<>])=\s*[TF](?=\s*(?:[,)&|]|$))|,\s*[TF]\s*,\s*[TF](?=\s*\))")
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_MATCHING: dict[type, Callable[..., Any]] = {
    ast.Eq: is_equal,
    ast.NotEq: lambda left, right: np.logical_not(is_equal(left, right)),
    ast.In: is_among,
}


@dataclass(frozen=True)
class Expression:
    text: str
    columns: tuple[str, ...]
    tree: ast.expr | None = field(default=None, compare=False)
    """None for a bare column, or one declared a factor. In it, the name `c0` is `columns[0]`."""
    as_factor: bool = False
    reference: str | None = None

    @cached_property
    def roles(self) -> dict[ast.Name, tuple[str, Role]]:
        """For each mention of a column in the tree, the column and how it is read there."""
        mentions = _roles(self.tree, "numbers") if self.tree else ()
        return {node: (self.columns[int(node.id[1:])], role) for node, role in mentions}

    @cached_property
    def calls(self) -> frozenset[str]:
        """The functions that it calls, at any depth."""
        nodes = ast.walk(self.tree) if self.tree else ()
        return frozenset(_name(node.func) for node in nodes if isinstance(node, ast.Call))

    @property
    def is_logical(self) -> bool:
        """Whether it is a condition, such as `eggs > 0`, whose value is 1 where it holds and 0 elsewhere."""
        match _without_i(self.tree):
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return True
        return False

    @cached_property
    def ratio(self) -> "tuple[Expression, Expression] | None":
        """The numerator and the denominator, if it is a quotient of columns or their functions, such as `sick / n`."""
        match _without_i(self.tree):
            case ast.BinOp(left=left, op=ast.Div(), right=right) if _mentions(left) and _mentions(right):
                return self._part(left), self._part(right)
        return None

    @cached_property
    def function(self) -> str | None:
        """The outermost function, other than `I`."""
        node = _without_i(self.tree)
        return _name(node.func) if isinstance(node, ast.Call) else None

    @cached_property
    def arguments(self) -> "tuple[Expression, ...]":
        """Those unnamed arguments of the outermost function that read a column."""
        node = _without_i(self.tree)
        return tuple(self._part(each) for each in node.args if _mentions(each)) if isinstance(node, ast.Call) else ()

    def _part(self, node: ast.expr) -> "Expression":
        if isinstance(node, ast.Name):
            return column_expression(self.columns[int(node.id[1:])])

        def as_r(piece: re.Match[str]) -> str:
            return written(self.columns[int(piece[1])]) if piece[1] else _FROM_PYTHON.get(piece[0], piece[0])

        return parse_expression(re.sub(rf"{QUOTED}|\bc(\d+)\b|1e309|\*\*|//|[\w%]+", as_r, ast.unparse(node)))

    def evaluate(
        self, numbers: Mapping[str, Floats], states: dict[str, State], labels: Mapping[str, Factor] | None = None
    ) -> Floats | Factor:
        """A factor, numbers of shape (rows,), or (columns, rows) for a basis. `labels` has the factors by column."""
        if self.tree is None:
            return numbers[self.columns[0]]
        try:
            with np.errstate(all="ignore"):
                value = self._value(self.tree, numbers, states, labels or {})
                return value if isinstance(value, Factor) else np.asarray(value, float)
        except HerdstatError as error:
            raise FormulaError(f"In {self.text}: {error}") from None
        except (TypeError, ValueError, ArithmeticError, AttributeError, IndexError):
            raise FormulaError(
                f"Cannot compute {self.text}. Check its arguments, and that its columns take enough different values."
            ) from None

    def _value(
        self, tree: ast.AST, numbers: Mapping[str, Floats], states: dict[str, State], labels: Mapping[str, Factor]
    ) -> Any:
        def number(node: ast.AST) -> Any:
            found = as_numbers(value(node))
            return float(found) if isinstance(found, bool) else found

        def value(node: ast.AST) -> Any:
            match node:
                case ast.Constant(value=bool() | str() as constant):
                    return constant
                case ast.Constant(value=int() | float() as amount):
                    return np.float64(amount)
                case ast.Name():
                    column, role = self.roles[node]
                    return labels[column] if role == "labels" or column not in numbers else numbers[column]
                case ast.UnaryOp(op=sign, operand=operand):
                    return 1.0 * _ARITHMETIC[type(sign)](number(operand))
                case ast.Compare(left=left, ops=[sign], comparators=[right]) if type(sign) in _MATCHING:
                    return 1.0 * _MATCHING[type(sign)](value(left), value(right))
                case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                    return 1.0 * _ARITHMETIC[type(sign)](number(left), number(right))
                case ast.BoolOp(op=sign, values=conditions):
                    return 1.0 * reduce(_ARITHMETIC[type(sign)], map(number, conditions))
                case ast.List(elts=items):
                    return list(map(value, items))
                case ast.Call(func=function, args=arguments, keywords=keywords):
                    name, options = _name(function), {str(each.arg): value(each.value) for each in keywords}
                    if name in LEARNING:
                        state = states.setdefault(f"{self.text} at {node.col_offset}", {})
                        return LEARNING[name](state, number(arguments[0]), *map(value, arguments[1:]), **options)
                    return FUNCTIONS[name](*map(number if name in OF_NUMBERS else value, arguments), **options)
            raise TypeError(node)

        return value(tree)


_FROM_PYTHON = {python.strip(): r for r, python in _SIGNS.items()} | {"1e309": "Inf"}
_FROM_PYTHON |= {name.replace(".", "_"): name for name in FUNCTIONS}


def column_expression(name: str) -> Expression:
    return Expression(name, (name,))


def factor_expression(name: str, reference: str | None = None) -> Expression:
    return Expression(f"C({name})", (name,), as_factor=True, reference=reference)


def written(column: str) -> str:
    """A column's name as a formula must have it."""
    return column if column.isidentifier() and column not in _CONSTANTS else f"`{column}`"


def parse_expression(text: str) -> Expression:
    """R's spelling is turned into Python's, so that Python's parser can build the tree."""
    columns: list[str] = []

    def as_python(piece: re.Match[str]) -> str:
        word, follows = piece["word"], piece["follows"]
        if piece["range"]:
            first, last = map(int, piece["range"].split(":"))
            return f"seq({first}, {last}, {1 if first <= last else -1})"
        if piece["keep"] or piece["sign"]:
            return piece["keep"] or _SIGNS[piece["sign"]]
        if follows:
            return (_function(word, text) if "(" in follows else word).replace(".", "_") + follows
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        name = piece["quoted"] or word
        if name not in columns:
            columns.append(name)
        return f"c{columns.index(name)}"

    def spelt_out(found: re.Match[str]) -> str:
        return found[0] if found[0][0] in "\"'`" else found[0].replace("T", "TRUE").replace("F", "FALSE")

    code = _SHORT_TRUTH.sub(spelt_out, " ".join(text.splitlines()))
    # R's way to the numbers that a factor's labels spell, which as.numeric gives here without the detour.
    code = _PIECE.sub(as_python, re.sub(r"as\.numeric\(\s*as\.character\(", "as.numeric(I(", code))
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormulaError(f"Cannot read {text} in the formula. Put column names with spaces in backticks.") from None
    _require_harmless(text, tree)
    if not columns:
        raise FormulaError(f"{text} names no column.")
    if isinstance(tree, ast.Name):
        return column_expression(columns[0])
    return _declared_factor(tree, columns[0]) or Expression(text, tuple(columns), tree)


def _function(word: str, text: str) -> str:
    name, known = word.removeprefix("np."), sorted([*FUNCTIONS, *SYNONYMS], key=str.casefold)
    if name == "offset" and re.match(r"offset\s*\(", text):
        return "I".ljust(len(name))  # what a saved model has learned is filed under its place in the text
    if name in ("offset", "cbind", "ar1"):
        raise FormulaError(f"In {text}: add an offset or ar1() as a term of its own, and keep cbind() for the outcome.")
    if name not in known:
        hint = did_you_mean(name, [*known, "offset", "cbind", "ar1"])
        raise FormulaError(f"A formula cannot call {word}(), as in {text}.{hint} It can call: {', '.join(known)}.")
    return SYNONYMS.get(name, name)


def _declared_factor(tree: ast.expr, column: str) -> Expression | None:
    """`C(x)`, `C(x, ref="b")` and `relevel(factor(x), "b")` all give the column's own labels."""
    match tree:
        case ast.Name():
            return factor_expression(column)
        case ast.Call(func=ast.Name(id="C"), args=[inner], keywords=[]):
            return _declared_factor(inner, column)
        case ast.Call(
            ast.Name(id="C" | "relevel"), [inner], [ast.keyword(arg="ref", value=ast.Constant(value=level))]
        ) | ast.Call(ast.Name(id="relevel"), [inner, ast.Constant(value=level)], []) if found := _declared_factor(
            inner, column
        ):
            return replace(found, reference=str(level))
    return None


def _require_harmless(text: str, tree: ast.expr) -> None:
    allowed = (ast.Name, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.List, ast.keyword, ast.Load)
    for count, node in enumerate(ast.walk(tree)):
        match node:
            case ast.Call(func=ast.Name(id=name)):
                harmless = _FROM_PYTHON.get(name, name) in FUNCTIONS
            case ast.Constant(value=constant):
                harmless = isinstance(constant, int | float | str)
            case _:
                harmless = isinstance(node, (*allowed, *_ARITHMETIC, *_MATCHING))
        if not harmless or count >= MOST_NODES:
            raise FormulaError(
                f"Cannot use {text} in a formula. Inside a function there may be only columns, numbers, quoted "
                "levels, arithmetic and comparisons. Compute anything else as a column of its own."
            )


def _name(function: ast.expr) -> str:
    assert isinstance(function, ast.Name)
    return _FROM_PYTHON[function.id]


def _without_i(node: ast.expr | None) -> ast.expr | None:
    match node:
        case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
            return _without_i(inner)
    return node


def _mentions(node: ast.expr) -> bool:
    return any(_roles(node, "numbers"))


def _roles(node: ast.AST, role: Role) -> Iterator[tuple[ast.Name, Role]]:
    """`role` is that of the node itself, should it be a column."""
    children: list[ast.expr] = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    inner: Role = "numbers"
    match node:
        case ast.Name():
            yield node, role
        case ast.Call(func=function, args=arguments, keywords=keywords):
            name, children = _name(function), [*arguments, *(keyword.value for keyword in keywords)]
            inner = (
                "labels" if name in OF_FACTORS else role if name == "I" else "either" if name in OF_ANYTHING else inner
            )
        case ast.Compare(ops=[sign]) if type(sign) in _MATCHING:
            inner = "labels" if any(map(_is_quoted, children)) else "either"
        case ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            inner = "either"
    for child in children:
        yield from _roles(child, inner)


def _is_quoted(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="c"), args=items) | ast.List(elts=items):
            return any(map(_is_quoted, items))
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
