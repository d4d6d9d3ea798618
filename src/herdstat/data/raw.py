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
    """Whether the text 1.000 may well be a thousand: in a sheet, or beside semicolons or decimal commas."""
    index: Any = None
    """A pandas frame's own."""
    has_types: bool = False
    """Whether each column has one type, chosen by whoever made it: in a frame, but not in a text file or a sheet."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without its cells: what was needed of them is already typed, and a worker needs nothing else."""
        return RawTable, (self.source, self.headers, self.length, None, _by_position, self.notes, False, self.index)


def _by_position(position: int) -> str:
    return f"data row {position + 1}"
