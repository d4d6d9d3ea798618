"""Read a formula as R and lme4 do: its outcome, fixed terms, offsets, random terms and serial terms."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from herdstat.errors import FormulaError
from herdstat.formula.expression import FUNCTIONS, QUOTED, SYNONYMS, Expression, column_expression, parse_expression

INTERCEPT = "(Intercept)"
MOST_CHARACTERS = 10_000
MOST_TERMS = 2_000
MOST_WAYS = 6
MOST_RANDOM_TERMS = 20

_EXAMPLE = "eggs ~ age + (1|herd)"
_TOKEN = re.compile(rf"{QUOTED}|(?:\w+::)?[\w.]+|%in%|\*\*|\|\||\S")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 5, "**": 5}


@dataclass(frozen=True)
class Terms:
    """The terms of one design matrix."""

    algebra: tuple[tuple[int, ...], ...]
    """For each term, the places in `variables` of those that it multiplies. The intercept, which has none, is first."""
    variables: tuple[Expression, ...]

    @property
    def has_intercept(self) -> bool:
        return () in self.algebra[:1]


@dataclass(frozen=True)
class RandomTerm:
    group: tuple[str, ...]
    """The columns whose combinations are the levels."""
    effects: Terms
    correlated: bool = True


@dataclass(frozen=True)
class SerialTerm:
    """`ar1(day|animal)`: each level of the group has an effect at each time."""

    time: Expression
    group: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"ar1({self.time.text})"


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    outcome: tuple[Expression, ...]
    """None, one, or the successes and failures of `cbind`."""
    fixed: Terms
    offsets: tuple[Expression, ...]
    random: tuple[RandomTerm, ...]
    serial: tuple[SerialTerm, ...] = ()

    @cached_property
    def predictors(self) -> tuple[Expression, ...]:
        return (*self.fixed.variables, *(variable for term in self.random for variable in term.effects.variables))

    @cached_property
    def numeric(self) -> tuple[Expression, ...]:
        """The offsets and the times of serial terms, which are never factors."""
        return (*self.offsets, *(term.time for term in self.serial))

    @property
    def group_columns(self) -> list[str]:
        groups = [term.group for term in self.random] + [term.group for term in self.serial]
        return list(dict.fromkeys(column for group in groups for column in group))

    @property
    def predictor_columns(self) -> list[str]:
        """With those of the offsets and times."""
        return [column for expression in (*self.predictors, *self.numeric) for column in expression.columns]

    @property
    def columns(self) -> list[str]:
        """All that the right-hand side reads."""
        return list(dict.fromkeys(self.predictor_columns + self.group_columns))


@dataclass(frozen=True)
class _Offset:
    expression: Expression


_Product = tuple[Expression, ...]
_Summand = _Product | _Offset | RandomTerm | SerialTerm


def parse(text: str, with_outcome: bool = True, dot: Formula | None = None) -> Formula:
    """The formula that `text` spells. A `.` in it stands for the right-hand side of `dot`, without its offsets."""
    if not isinstance(text, str):
        raise FormulaError(f'The formula must be text, such as "{_EXAMPLE}". It comes before the data.')
    if len(text) > MOST_CHARACTERS:
        raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}.")
    try:
        return _parse(text, with_outcome, dot)
    except RecursionError:
        raise _unreadable(text) from None


def intercept_for(group: tuple[str, ...]) -> RandomTerm:
    return RandomTerm(group, Terms(((),), ()))


def from_version_1(text: str, names: Sequence[str], with_outcome: bool = True) -> str:
    """A formula from a model saved in format 1, respelt so that it still gives the coefficients `names`.

    That version kept an intercept that was removed inside brackets, and read `b %in% a` as `a / b` and `+ -` as `-`.
    """
    operand = r"`[^`]+`|[\w.]*\([^()]*\)|[\w.]+"
    text = re.sub(rf"({operand})\s*%in%\s*({operand})", r"(\2 / \1)", text)
    text = re.sub(rf"({QUOTED}|[\w.]+\([^()]*\))|\+\s*(?=-)", lambda found: found[1] or "", text)
    return f"{text} + 1" if INTERCEPT in names and not parse(text, with_outcome).fixed.has_intercept else text


@lru_cache(maxsize=256)
def _parse(text: str, with_outcome: bool, dot: Formula | None) -> Formula:
    *left, right = _split(text, "~")
    if len(left) > 1 or any(map(str.strip, left)) != with_outcome or not right.strip():
        example = _EXAMPLE if with_outcome else _EXAMPLE.removeprefix("eggs ")
        raise FormulaError(f"The formula {text!r} must have the form {example!r}.")
    summands, has_intercept = _Reader(right, text, dot).read()
    random = tuple(summand for summand in summands if isinstance(summand, RandomTerm))
    serial = tuple(summand for summand in summands if isinstance(summand, SerialTerm))
    if (count := len(random) + len(serial)) > MOST_RANDOM_TERMS:
        raise FormulaError(f"The formula has {count} random terms; the limit is {MOST_RANDOM_TERMS}.")
    return Formula(
        text,
        _outcome(left[0].strip(), text) if with_outcome else (),
        _terms([summand for summand in summands if isinstance(summand, tuple)], has_intercept),
        tuple(summand.expression for summand in summands if isinstance(summand, _Offset)),
        random,
        serial,
    )


def _unreadable(text: str) -> FormulaError:
    return FormulaError(f"Cannot read the formula {text!r}. Check its brackets, quotes and signs.")


def _split(text: str, separator: str) -> list[str]:
    """At each separator that stands outside brackets and quotes."""
    pieces, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token[0] == separator:
            pieces.append(text[start : token.start()])
            start = token.end()
    return [*pieces, text[start:]]


def _outcome(side: str, text: str) -> tuple[Expression, ...]:
    if re.fullmatch(r"[\w.]+", side) and not side.isdecimal():
        return (column_expression(side),)
    bound = re.fullmatch(r"cbind\s*\((.*)\)", side, re.DOTALL)
    parts = _split(bound[1], ",") if bound else [side]
    if bound and len(parts) != 2:
        raise FormulaError(
            f"In {text!r}, cbind() takes the animals with the event and those without: cbind(sick, well)."
        )
    return tuple(_as_column(parse_expression(part.strip())) for part in parts)


def _as_column(expression: Expression) -> Expression:
    """R needs `factor(x)` for an outcome, a time or a group. Here the column itself will do."""
    is_declared = expression.as_factor and expression.reference is None
    return column_expression(expression.columns[0]) if is_declared else expression


def _terms(products: Iterable[_Product], has_intercept: bool) -> Terms:
    products = list(products)
    variables = {variable.text: variable for product in products for variable in product}
    places = {text: place for place, text in enumerate(variables)}
    algebra = [tuple(places[variable.text] for variable in product) for product in sorted(products, key=len)]
    return Terms(((), *algebra) if has_intercept else tuple(algebra), tuple(variables.values()))


def _key(summand: _Summand) -> object:
    """`a:b` and `b:a` are one term."""
    return frozenset(variable.text for variable in summand) if isinstance(summand, tuple) else summand


class _Reader:
    """Expands a right-hand side, by precedence climbing.

    As in R, a 0 or 1 is no term. Wherever it stands it switches the intercept, the other way round if it is being
    subtracted, and the last switch holds.
    """

    def __init__(self, side: str, formula: str, dot: Formula | None = None) -> None:
        self._side, self._formula, self._dot = side, formula, dot
        self._tokens = list(_TOKEN.finditer(side))
        self._place = 0
        self._has_intercept = self._is_adding = True

    def read(self) -> tuple[list[_Summand], bool]:
        summands = self._expanded(1)
        if self._next() in ("|", "||"):
            raise self._error("put each random term in its own brackets and add it: + (1|herd)")
        if self._next():
            raise FormulaError(
                f"Cannot read the terms of {self._formula!r} at {self._next()!r}. Join them with +, -, *, : or /, put "
                "names with spaces in backticks, and put arithmetic and comparisons inside I()."
            )
        return summands, self._has_intercept

    def _error(self, advice: str) -> FormulaError:
        return FormulaError(f"In {self._formula!r}, {advice}.")

    def _next(self) -> str:
        return self._tokens[self._place][0] if self._place < len(self._tokens) else ""

    def _take(self) -> str:
        token = self._next()
        self._place += 1
        return token

    def _expanded(self, lowest: int) -> list[_Summand]:
        left = [] if self._next() in ("+", "-") and lowest <= 2 else self._operand()
        while _PRECEDENCE.get(self._next(), 0) >= lowest or (not left and lowest == 2 and self._is_at_sign()):
            sign = self._take()
            if not self._next():
                raise FormulaError(f"The formula {self._formula!r} has a '{sign}' with no term after it.")
            if sign in ("^", "**"):
                left = self._power(left, self._take())
                continue
            self._is_adding ^= sign == "-"
            right = self._expanded(_PRECEDENCE[sign] + 1)
            self._is_adding ^= sign == "-"
            left = self._joined(sign, left, right)
        return left

    def _is_at_sign(self) -> bool:
        """Whether a sign follows another, as in `x + -1`."""
        return self._next() in ("+", "-") and self._tokens[self._place - 1][0] in ("+", "-")

    def _joined(self, sign: str, left: list[_Summand], right: list[_Summand]) -> list[_Summand]:
        if sign == "-":
            removed = set(map(_key, right))
            return [summand for summand in left if _key(summand) not in removed]
        if sign == "+":
            return self._distinct(left + right)
        if sign == "%in%":
            return self._crossed([self._all_in_one(right)], left)
        if sign == "/":
            return self._distinct(left + self._crossed([self._all_in_one(left)], right))
        return self._distinct(left + right + self._crossed(left, right)) if sign == "*" else self._crossed(left, right)

    def _power(self, base: list[_Summand], exponent: str) -> list[_Summand]:
        if exponent not in map(str, range(1, MOST_WAYS + 1)):
            raise self._error(f"^ takes a whole number from 1 to {MOST_WAYS}. For a power of a column, write I(x^2)")
        terms = base
        for _ in range(int(exponent) - 1):
            terms = self._crossed(terms, base)
        return terms

    def _products(self, summands: Sequence[_Summand]) -> list[_Product]:
        products = [summand for summand in summands if isinstance(summand, tuple)]
        if len(products) < len(summands):
            raise self._error("add each offset and random term on its own, in its own brackets: + (1|herd)")
        if not products:
            raise self._error("an interaction joins columns, and no numbers")
        return products

    def _all_in_one(self, summands: list[_Summand]) -> _Product:
        return tuple(variable for product in self._products(summands) for variable in product)

    def _crossed(self, left: Sequence[_Summand], right: Sequence[_Summand]) -> list[_Summand]:
        firsts, seconds = self._products(left), self._products(right)
        return self._distinct(tuple({v.text: v for v in a + b}.values()) for a in firsts for b in seconds)

    def _distinct(self, summands: Iterable[_Summand]) -> list[_Summand]:
        distinct: dict[object, _Summand] = {}
        for summand in summands:
            distinct.setdefault(_key(summand), summand)
            if len(distinct) > MOST_TERMS or (isinstance(summand, tuple) and len(summand) > MOST_WAYS):
                raise FormulaError(
                    f"The formula {self._formula!r} expands past the limit of {MOST_TERMS:,} terms, each of which may "
                    f"join up to {MOST_WAYS} columns."
                )
        return list(distinct.values())

    def _operand(self) -> list[_Summand]:
        start, token = self._place, self._take()
        if token == "(":
            return self._bracketed()
        if token == "{":
            text = self._inside().strip()
            return [(parse_expression(text),)]
        if token in ("0", "1"):
            self._has_intercept = (token == "1") == self._is_adding
            return []
        if token == "." and self._dot:
            fixed = self._dot.fixed
            self._has_intercept &= fixed.has_intercept
            products = [tuple(fixed.variables[place] for place in term) for term in fixed.algebra if term]
            return [*products, *self._dot.random, *self._dot.serial]
        if len(token) > 2 and token[0] == "`":
            return [(column_expression(token[1:-1]),)]
        if not re.match(r"[\w.\"']", token) or token in "\"'":
            raise _unreadable(self._formula)
        if self._next() == "(" and (self._touches_next() or token in (*FUNCTIONS, *SYNONYMS, "offset", "ar1")):
            self._take()
            inside = self._inside()
            text = self._side[self._tokens[start].start() : self._tokens[self._place - 1].end()]
            if token == "ar1":
                return self._serial(inside)
            expression = parse_expression(text)
            return [_Offset(expression) if token == "offset" else (expression,)]
        if re.fullmatch(r"[\d.]+|[\"'].*|\w+::.*", token, re.DOTALL):
            raise FormulaError(
                f"Cannot use {token} as a term of {self._formula!r}. Name each column, in backticks if its name is not "
                "one word, and put arithmetic inside I()."
            )
        return [(column_expression(token),)]

    def _touches_next(self) -> bool:
        return self._tokens[self._place - 1].end() == self._tokens[self._place].start()

    def _inside(self) -> str:
        """The text up to the bracket that closes the one just taken, which is taken too."""
        start, depth = self._tokens[self._place - 1].end(), 1
        while depth:
            if not (token := self._take()):
                raise _unreadable(self._formula)
            depth += (token in "([{") - (token in ")]}")
        return self._side[start : self._tokens[self._place - 1].start()]

    def _bracketed(self) -> list[_Summand]:
        start, inside = self._place, self._inside()
        for bar in ("|", "||"):
            if len(sides := _split(inside, bar)) == 2:
                summands, has_intercept = _Reader(sides[0], self._formula).read()
                effects = _terms(self._products(summands) if summands else [], has_intercept)
                return [RandomTerm(group, effects, bar == "|") for group in self._groups(sides[1])]
        self._place = start
        summands = self._expanded(1)
        if self._take() != ")":
            raise _unreadable(self._formula)
        return summands

    def _groups(self, side: str) -> list[tuple[str, ...]]:
        """`farm/pen` gives (farm,) and (farm, pen)."""
        groups = []
        for summand in _Reader(side, self._formula).read()[0] or [()]:
            members = summand if isinstance(summand, tuple) else ()
            parts = [
                part for each in members for part in (each.arguments if each.function == "interaction" else [each])
            ]
            if not parts or any(part.tree for part in parts):
                raise self._error("only column names may follow a bar, as in (1|herd) or (1|farm/pen)")
            groups.append(tuple(dict.fromkeys(part.columns[0] for part in parts)))
        return sorted(groups, key=len)

    def _serial(self, inside: str) -> list[_Summand]:
        time, *bars = _split(inside, "|")
        match _Reader(time, self._formula).read()[0], [group for side in bars for group in self._groups(side)]:
            case [(Expression() as variable,)], [group]:
                return [SerialTerm(_as_column(variable), group)]
        raise self._error("a serial term has one time and one group, as in ar1(day|animal) or ar1(day|farm:animal)")
