"""Every cell of a text file or a sheet, before it is known where the table starts and ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from herdstat.data.spelling import tidy
from herdstat.runtime.arrays import Ints

HEAD_ROWS = 200
"""How far down the header is looked for."""


@dataclass(frozen=True)
class Grid:
    source: str
    columns: Sequence[pa.ChunkedArray]
    """As text, of equal length."""
    place: Callable[[int], str]
    stored: Sequence[np.ndarray] | None = None
    """A sheet's cells with their own types, so that its numbers and dates are never ambiguous."""
    widths: Ints | None = None
    """The number of cells on each line of a text file, if they differ."""
    notes: tuple[str, ...] = ()
    points_may_group: bool = False

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def rows(self, start: int, count: int) -> list[list[str]]:
        """Tidy text."""
        columns = (map(tidy, column.slice(start, count).to_pylist()) for column in self.columns)
        return [list(row) for row in zip(*columns, strict=True)]
