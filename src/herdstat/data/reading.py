"""The one way in for every `data=` and every command's FILE."""

import gzip
import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, Union

import pandas as pd

from herdstat.data.column import MAX_BYTES, RawTable, require_within
from herdstat.data.frames import IN_MEMORY, STATS_READERS, from_pandas, from_polars, read_parquet, read_stats_file
from herdstat.data.layout import cut_table
from herdstat.data.spelling import as_text
from herdstat.data.table import Table
from herdstat.errors import DataError, HerdstatError
from herdstat.results.files import as_path, read_whole

if TYPE_CHECKING:
    import polars as pl

Data: TypeAlias = Union[pd.DataFrame, "pl.DataFrame", str, os.PathLike[str], Table]

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    data: Data,
    columns: Iterable[str],
    *,
    optional: Iterable[str] = (),
    sheet: str | int | None = None,
    called: str = IN_MEMORY,
) -> Table:
    """A frame, a file or standard input ('-') as a table with at least one row.

    `columns` must be there, and show which row of a file is its header; `optional` ones may be. `sheet` is a
    workbook's sheet, by name or counting from 1; by default it is the first that has the columns. `called` is
    what messages call a frame, where a function takes several.
    """
    if isinstance(data, Table):
        return data
    columns, optional, path = list(columns), list(optional), None
    if isinstance(data, str | os.PathLike):
        path = None if str(data) == "-" else as_path(data)
        raw = _from_file(path, list(map(as_text, columns)), list(map(as_text, optional)), sheet)
    else:
        raw = _from_frame(data, [*columns, *optional], called)
    if not raw.length:
        raise DataError(f"The table in {raw.source} is empty: it has no rows of data.")
    return Table(raw, path, columns, optional)


def _from_frame(data: object, wanted: Sequence[str], called: str) -> RawTable:
    if isinstance(data, pd.DataFrame):
        return from_pandas(data, wanted, called, is_file=False)
    if type(data).__module__.startswith("polars.") and hasattr(data, "lazy"):
        return from_polars(data, called)
    hint = " Wrap it in pd.DataFrame(...)." if isinstance(data, Mapping | list) else ""
    raise DataError(
        f"{called.capitalize()} must be a pandas or polars frame, or a file's path, not {type(data).__name__}.{hint}"
    )


def _from_file(path: Path | None, needed: list[str], optional: list[str], sheet: str | int | None) -> RawTable:
    source = path.name if path else "standard input"
    content = read_whole(path, MAX_BYTES) if path else _standard_input()
    try:
        return _from_bytes(content, source, needed, optional, sheet)
    except (HerdstatError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # each format's library has errors of its own, and Rust's panics are no Exception
        raise DataError(
            f"{source} could not be read ({str(error)[:200]}). It may be damaged, cut short, too large or protected "
            "by a password: open it and save it again as CSV or xlsx."
        ) from error


def _standard_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise DataError("'-' reads a table from standard input, but nothing was piped in.")
    return _read_within_limit(sys.stdin.buffer, "standard input")


def _read_within_limit(stream: gzip.GzipFile | BinaryIO, source: str) -> bytes:
    content = io.BytesIO()
    while block := stream.read(1 << 24):
        require_within(source, content.tell() + len(block), MAX_BYTES, "bytes when unpacked")
        content.write(block)
    return content.getvalue()


def _from_bytes(
    content: bytes, source: str, needed: list[str], optional: list[str], sheet: str | int | None
) -> RawTable:
    """The content decides the format where it can, since exports often carry the wrong extension."""
    wanted, suffix = [*needed, *optional], Path(source).suffix.lower()
    if content.startswith(b"\x1f\x8b"):
        content = _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)), source)
    if content.startswith(_WORKBOOK_STARTS):
        from herdstat.data.workbooks import read_workbook

        return cut_table(read_workbook(content, source, wanted, sheet), needed, optional)
    if sheet is not None:
        raise DataError(f"{source} is not a workbook, so it has no sheet {sheet!r}. Leave sheet out.")
    if content.startswith(b"PAR1") and (suffix == ".parquet" or content.endswith(b"PAR1")):
        return from_pandas(read_parquet(content, source), wanted, source)
    if suffix in STATS_READERS:
        return from_pandas(read_stats_file(content, source, suffix), wanted, source)
    from herdstat.data.delimited import read_delimited

    return cut_table(read_delimited(content, source, wanted), needed, optional)
