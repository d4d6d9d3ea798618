"""Sources whose columns have types: pandas and polars frames, and Parquet, Stata, SPSS and SAS files."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from herdstat.data.column import MAX_BYTES, MAX_CELLS, RawTable, require_within
from herdstat.data.spelling import as_text
from herdstat.errors import DataError

IN_MEMORY = "the data"
_AS_NUMPY = (pd.arrays.NumpyExtensionArray, pd.arrays.SparseArray)
_HAS_SHORTCUT = hasattr(pd.DataFrame, "_get_column_array")
STATS_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def from_pandas(frame: pd.DataFrame, wanted: Sequence[str], source: str = IN_MEMORY) -> RawTable:
    if frame.columns.nlevels > 1:
        raise DataError(f"The header of {source} is spread over several rows. Give each column one name.")
    labels = frame.columns.tolist()
    in_index = [name for name in frame.index.names if name in wanted and name not in labels]

    def cells(index: int) -> Any:
        if index >= len(labels):
            return _cells(frame.index.get_level_values(in_index[index - len(labels)]).array)
        # Making a Series of each column would be a twentieth of a small fit.
        return _cells(frame._get_column_array(index) if _HAS_SHORTCUT else frame.iloc[:, index].array)

    def by_label(position: int) -> str:
        return f"row {frame.index[position]}"

    place: Callable[[int], str] = by_label if source == IN_MEMORY else lambda position: f"row {position + 1}"
    index = frame.index if source == IN_MEMORY else None
    return RawTable(source, [*map(as_text, labels), *in_index], len(frame), cells, place, index=index, has_types=True)


def from_polars(frame: Any) -> RawTable:
    if hasattr(frame, "collect"):
        frame = frame.collect()

    def cells(index: int) -> Any:
        series = frame.to_series(index)
        # Only an Enum has an order of its own; a Categorical's is the order of appearance.
        if str(series.dtype).startswith("Categorical"):
            series = series.cast(str)
        if series.dtype.is_integer() and series.null_count():
            return series.to_pandas(use_pyarrow_extension_array=True).array  # floats would round long tag numbers
        return _cells(series.to_pandas().array)

    return RawTable(IN_MEMORY, frame.columns, len(frame), cells, lambda position: f"row {position}", has_types=True)


def _cells(array: Any) -> Any:
    if type(array) is np.ndarray:
        return array
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        arrow = array.__arrow_array__()
        if pa.types.is_string(arrow.type) or pa.types.is_large_string(arrow.type):
            return arrow
        return array if array.dtype.kind in "iufb" else _cells(arrow.to_pandas().array)
    if isinstance(array, _AS_NUMPY):
        return np.asarray(array)
    return array


def read_parquet(content: bytes, source: str) -> pd.DataFrame:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    about = file.metadata
    require_within(source, about.num_rows * about.num_columns, MAX_CELLS, "cells")
    unpacked = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    require_within(source, unpacked, MAX_BYTES, "bytes when unpacked")
    # Whole numbers with gaps stay whole: floats would round long tag numbers.
    return file.read().to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def read_stats_file(content: bytes, source: str, suffix: str) -> pd.DataFrame:
    try:
        import pyreadstat
    except ImportError:
        raise DataError(
            f"Reading {source} needs an extra: pip install 'herdstat[stats-files]'. Or save it as CSV."
        ) from None
    frame, about = getattr(pyreadstat, STATS_READERS[suffix])(io.BytesIO(content))
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    return frame


def _labelled(codes: pd.Series, labels: dict[Any, str]) -> Any:
    """A factor in the order of its codes if every value has a label. A count with a label for 0 stays a count."""
    used = sorted(codes.dropna().unique())
    if not all(code in labels for code in used):
        return codes
    return pd.Categorical(codes.map(labels), categories=list(dict.fromkeys(labels[code] for code in used)))
