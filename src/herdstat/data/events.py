"""A two-valued outcome as ones and zeros."""

import numpy as np

from herdstat.data.column import Column
from herdstat.data.labels import label_texts
from herdstat.data.spelling import as_text, label_key, quoted, some, tidy, truth
from herdstat.errors import DataError, did_you_mean
from herdstat.runtime.arrays import Floats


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
