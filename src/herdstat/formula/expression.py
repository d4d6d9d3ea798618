"""One variable of a formula, such as `age` or `log(grams + 1)`. It is interpreted here, and never run as Python."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from herdstat.errors import FormulaError, HerdstatError, did_you_mean
from herdstat.formula.functions import LEARNING, PLAIN, State
from herdstat.runtime.arrays import Floats

_AS_FACTOR = ("C", "factor", "as.factor")
_WRAPPERS = ("offset", "cbind", *_AS_FACTOR)
_CONSTANTS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False", "pi": repr(np.pi)}
_PIECE = re.compile(
    r"""(?P<keep>"[^"]*"|'[^']*'|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))"""
    r"|`(?P<quoted>[^`]+)`|(?P<word>[\w.]+)(?P<follows>\s*(?:\(|=(?!=)))?"
)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


@dataclass(frozen=True)
class Expression:
    text: str
    columns: tuple[str, ...]
    tree: ast.expr | None = None
    """None for a bare column, or one declared a factor. In it, the name `c0` is `columns[0]`."""
    as_factor: bool = False
    reference: str | None = None

    def evaluate(self, numbers: Mapping[str, Floats], states: dict[str, State]) -> Floats:
        """(rows,), or (columns, rows) for a basis."""
        if self.tree is None:
            return numbers[self.columns[0]]
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._value(self.tree, numbers, states), float)
        except HerdstatError as error:
            raise FormulaError(f"In {self.text}: {error}") from None
        except (TypeError, ValueError, ArithmeticError, AttributeError, IndexError):
            raise FormulaError(
                f"Cannot compute {self.text}. Check its arguments, and that its columns take enough different values."
            ) from None

    def _value(self, node: ast.AST, numbers: Mapping[str, Floats], states: dict[str, State]) -> Any:
        def value(child: ast.AST) -> Any:
            return self._value(child, numbers, states)

        match node:
            case ast.Constant(value=bool() | int() | float() as number):
                return np.float64(number)
            case ast.Name(id=name):
                return numbers[self.columns[int(name[1:])]]
            case ast.UnaryOp(op=sign, operand=operand):
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left=left, op=sign, right=right) | ast.Compare(left=left, ops=[sign], comparators=[right]):
                return 1.0 * _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(func=ast.Name(id="c"), args=items) | ast.List(elts=items):
                return [float(value(item)) for item in items]
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in PLAIN:
                return PLAIN[name](value(argument))
            case (
                ast.Call(func=ast.Name(id="log"), args=[x, base], keywords=[])
                | ast.Call(func=ast.Name(id="log"), args=[x], keywords=[ast.keyword(arg="base", value=base)])
            ):
                return np.log(value(x)) / np.log(value(base))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name in LEARNING:
                state = states.setdefault(f"{self.text} at {node.col_offset}", {})
                options = {str(keyword.arg): value(keyword.value) for keyword in keywords}
                return LEARNING[name](state, *map(value, arguments), **options)
        raise TypeError(node)


def column_expression(name: str) -> Expression:
    return Expression(name, (name,))


def parse_call(text: str) -> tuple[str | None, list[Expression]]:
    """A function call as its wrapper (`offset`, `cbind` or None) and the expressions inside."""
    columns: list[str] = []

    def as_python(piece: re.Match[str]) -> str:
        word, follows = piece["word"], piece["follows"]
        if piece["keep"]:
            return piece["keep"]
        if follows:
            return ("C" if word in _AS_FACTOR else _function(word, text) if "(" in follows else word) + follows
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        name = piece["quoted"] or word
        columns.extend([name] * (name not in columns))
        return f"c{columns.index(name)}"

    code = _PIECE.sub(as_python, " ".join(text.splitlines()))
    try:
        tree = ast.parse(re.sub(r"""("[^"]*"|'[^']*')|\^""", lambda found: found[1] or "**", code), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormulaError(f"Cannot read {text} in the formula. Put column names with spaces in backticks.") from None
    match tree:
        case ast.Call(func=ast.Name(id="C"), args=arguments, keywords=keywords):
            return None, [_factor(text, columns, arguments, keywords)]
        case ast.Call(func=ast.Name(id="offset" | "cbind" as wrapper), args=[_, *_] as arguments, keywords=[]):
            return wrapper, [_checked(text, columns, argument) for argument in arguments]
    return None, [_checked(text, columns, tree)]


def _function(word: str, text: str) -> str:
    name, known = word.removeprefix("np."), [*PLAIN, *LEARNING, *_WRAPPERS]
    if name != "c" and name not in known:
        raise FormulaError(
            f"A formula cannot call {word}(), as in {text}.{did_you_mean(name, known)} It can call: {', '.join(known)}."
        )
    return name


def _factor(text: str, columns: list[str], arguments: list[ast.expr], keywords: list[ast.keyword]) -> Expression:
    match arguments, keywords:
        case [ast.Name()], []:
            return Expression(f"C({columns[0]})", (columns[0],), as_factor=True)
        case [ast.Name()], [ast.keyword(arg="ref", value=ast.Constant(value=str() | int() | float() as level))]:
            return Expression(f"C({columns[0]})", (columns[0],), as_factor=True, reference=str(level))
    raise FormulaError(f'Cannot read {text}. Write C(column), or C(column, ref="level") to choose the reference level.')


def _checked(text: str, columns: list[str], tree: ast.expr) -> Expression:
    allowed = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Compare, ast.List, ast.keyword, ast.Load, *_OPERATORS)
    nodes = list(ast.walk(tree))
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name)) if name not in _WRAPPERS:
                continue
            case ast.Constant(value=bool() | int() | float()):
                continue
        if not isinstance(node, allowed) or len(nodes) > 300:
            raise FormulaError(
                f"Cannot use {text} in a formula. Inside a function there may be only columns of numbers, numbers, "
                "arithmetic and comparisons. Compute anything else as a column of its own."
            )
    if not columns:
        raise FormulaError(f"{text} names no column.")
    return Expression(text, tuple(columns), tree)
