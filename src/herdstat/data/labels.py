"""Cells as the levels of an identifier or a factor, or as a yes/no outcome."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.data.column import Column
from herdstat.data.spelling import as_text, label_key, quoted, some, tidy, truth
from herdstat.errors import DataError, did_you_mean
from herdstat.runtime.arrays import Bools, Floats, Ints

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)", re.ASCII)
_BOOLEANS = {"true": "True", "false": "False"}
_FALSE_IDENTIFIERS = (
    (
        "total",
        re.compile(r"(.* )?(sub-?)?totals?:?", re.IGNORECASE),
        "looks like a row of totals, which would count its animals twice. Delete such rows, or rename it.",
    ),
    (
        "e+1",
        re.compile(r"\d[.,]\d{1,5}E\+1\d"),
        "is a long number whose last digits a spreadsheet has dropped. Export it again with the column as text.",
    ),
)
_HETEROZYGOTE = re.compile(r"([A-Z])(?![A-Z])(?i:\1)")


@dataclass(frozen=True)
class Factor:
    codes: Ints
    """−1 where missing."""
    levels: Sequence[str]

    def texts(self) -> np.ndarray:
        """Each row's label, or None."""
        return np.array([*self.levels, None], object)[self.codes]

    def places_in(self, labels: Sequence[str]) -> Ints:
        """Each row's position among distinct `labels`; −1 where it has no label or another."""
        found = pd.Index(labels, dtype=object).get_indexer(pd.Index(self.levels, dtype=object))
        return np.append(found, -1)[self.codes]

    def take(self, keep: Bools | Ints | slice) -> "Factor":
        """These rows, none of them missing, without the levels that they lack."""
        codes = self.codes[keep]
        present = np.bincount(codes, minlength=len(self.levels)) > 0
        if present.all():
            return Factor(codes, self.levels)
        return Factor((present.cumsum() - 1)[codes], [self.levels[index] for index in present.nonzero()[0].tolist()])


def to_identifiers(column: Column) -> Factor:
    """Levels as typed. What may or may not be another herd is refused."""
    texts = label_texts(column)
    if column.storage == "O" and not column.is_categorical:
        _require_one_case(column, texts)
        _require_real_identifiers(column, texts)
    return as_factor(column, texts)


def to_factor(column: Column) -> Factor:
    """Levels in which the spellings of one word are merged into the commonest."""
    texts = label_texts(column)
    # In the genotypes AA, Aa and aa, letter case is the meaning.
    if column.storage == "O" and not column.is_categorical and not any(map(_HETEROZYGOTE.fullmatch, texts)):
        is_yes_no = {truth(text) for text in texts} == {True, False}
        texts = _merge_spellings(column, texts, truth if is_yes_no else label_key)
    return as_factor(column, texts)


def label_texts(column: Column) -> list[str]:
    """The label of each distinct value, the same whichever kind of file or frame held it."""
    values = column.distinct.values
    if column.storage in "iub":
        return list(map(str, values))
    if column.storage == "f":
        return [str(int(value)) if value.is_integer() else str(value) for value in values]
    texts = values if column.is_arrow_text else list(map(as_text, values))
    if all(text.lower() in _BOOLEANS for text in texts):
        return [_BOOLEANS[text.lower()] for text in texts]
    if ".0\n" in "\n".join([*texts, ""]) and all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return [text.removesuffix(".0") or text for text in texts]
    return texts


def as_factor(column: Column, texts: list[str]) -> Factor:
    """The column with `texts` in place of its distinct values."""
    codes = column.distinct.codes
    if column.storage in "iufb":
        return Factor(codes, texts)
    levels = list(dict.fromkeys(texts))
    if column.storage == "O" and not column.is_categorical:
        levels.sort()
        levels.sort(key=float if all(map(_PLAIN_NUMBER.fullmatch, levels)) else str.casefold)
    if levels != texts:
        code_of = dict(zip(levels, range(len(levels)), strict=True))
        codes = column.distinct.spread(list(map(code_of.__getitem__, texts)), -1, np.int32)
    return Factor(codes, levels)


def _require_one_case(column: Column, texts: list[str]) -> None:
    together = "".join(texts)
    is_one_case = together.isascii() and together in (together.lower(), together.upper())
    if is_one_case or len(set(map(str.casefold, texts))) == len(texts):
        return
    first: dict[str, int] = {}
    for index, folded in enumerate(map(str.casefold, texts)):
        other = first.setdefault(folded, index)
        if other != index and texts[other] != texts[index]:
            raise column.error_at_value(
                index,
                f"{quoted(texts[index])} differs only in letter case from {quoted(texts[other])} in "
                f"{column.raw.place(column.distinct.first_row(other))}. Spell them alike if they are the same, "
                "and rename one if they are not.",
            )


def _require_real_identifiers(column: Column, texts: list[str]) -> None:
    together = "\n".join(texts).lower()
    for hint, pattern, problem in _FALSE_IDENTIFIERS:
        for index, text in enumerate(texts) if hint in together else ():
            if pattern.fullmatch(text):
                raise column.error_at_value(index, f"{quoted(text)} {problem}")


def _merge_spellings(column: Column, texts: list[str], meaning: Callable[[str], object]) -> list[str]:
    if len(set(map(meaning, texts))) == len(set(texts)):
        return texts
    rows: dict[object, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for text, count in zip(texts, column.distinct.counts().tolist(), strict=True):
        rows[meaning(text)][text] += count
    # Ties go by spelling, so that the order of the rows does not matter.
    commonest = {
        key: max(sorted(counts, key=lambda text: (len(text), text)), key=counts.__getitem__)
        for key, counts in rows.items()
    }
    merged = [commonest[meaning(text)] for text in texts]
    changed = sorted({(old, new) for old, new in zip(texts, merged, strict=True) if old != new})
    olds, news = [old for old, _ in changed], list(dict.fromkeys(new for _, new in changed))
    column.note(f"{some(olds)} {'was' if len(olds) == 1 else 'were'} read as {some(news)}")
    return merged


def to_events(column: Column, event: object = None) -> tuple[Floats, str]:
    """1 for the event, 0 for the other value and NaN where missing, and the event's label."""
    texts = label_texts(column)
    wanted = None if event is None else tidy(as_text(event))
    is_yes_no = all(truth(text) is not None for text in texts)
    if is_yes_no and (wanted is None or truth(wanted) is not None):
        happened = [truth(text) == truth(wanted or "yes") for text in texts]
    else:
        _require_two_values(column, texts)
        _require_event(column, texts, wanted)
        happened = [label_key(text) == label_key(wanted or "") for text in texts]
    spellings = sorted(text for text, is_event in zip(texts, happened, strict=True) if is_event)
    if len(set(spellings)) > 1:
        column.note(f"{some(spellings)} were all read as the event")
    label = spellings[0] if spellings else wanted or ("1" if texts == ["0"] else "yes")
    return column.distinct.spread(happened, np.nan, np.float64), label


def _require_two_values(column: Column, texts: list[str]) -> None:
    meanings = [label_key(text) if truth(text) is None else truth(text) for text in texts]
    if len(set(meanings)) <= 2:
        return
    commonest_first = np.argsort(-column.distinct.counts(), kind="stable").tolist()
    spelling: dict[object, int] = {}
    for index in commonest_first:
        spelling.setdefault(meanings[index], index)
    first, second, third, *_ = spelling.values()
    raise column.error_at_value(
        third,
        f"{quoted(texts[third])} is a third value beside {quoted(texts[first])} and {quoted(texts[second])}, but a "
        "yes/no outcome has two. Correct it or leave the cell empty; for counts out of a total, give trials.",
    )


def _require_event(column: Column, texts: list[str], wanted: str | None) -> None:
    holds = f"In {column.raw.source}, column '{column.name}' holds {some(sorted(set(texts)))}"
    if wanted is None:
        raise DataError(f"{holds}. Say which is the event, as in event={max(texts)!r} (--event in the command).")
    keys = set(map(label_key, texts))
    # A column of one value may be a batch of animals in which the event did not occur.
    if len(keys) > 1 and label_key(wanted) not in keys:
        raise DataError(f"{holds}, but not the event {quoted(wanted)}.{did_you_mean(wanted, texts)}")
