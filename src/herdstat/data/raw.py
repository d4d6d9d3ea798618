"""A table before its columns have types: what every kind of source is turned into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RawTable:
    source: str
    headers: Sequence[str]
    length: int
    cells: Callable[[int], Any]
    """The column at an index: a numpy, pandas or Arrow array."""
    place: Callable[[int], str]
    """The row at a position as the user would look for it, such as 'line 7'."""
    notes: tuple[str, ...] = ()
    points_may_group: bool = False
    """Whether the file looks as if it comes from a country that writes a thousand as 1.000."""
