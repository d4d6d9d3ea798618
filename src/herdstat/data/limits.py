"""Sizes past which input is refused before it is loaded."""

from herdstat.errors import DataError

MAX_BYTES = 4_000_000_000
"""Of a file, once unpacked."""
MAX_CELLS = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000
"""From A1 to the last cell in use: a sheet is held in memory as one rectangle."""
MAX_COLUMNS = 20_000
MAX_LEVELS = 20_000_000


def require_within(source: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(
            f"{source} is too large: it has more than {limit:,} {unit}. Keep only the rows and columns that you need."
        )
