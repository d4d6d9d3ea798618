"""Files whose columns have types of their own: Parquet, Stata, SPSS and SAS."""

import io
from typing import Any

import pandas as pd
import pyarrow as pa

from herdstat.data.limits import MAX_BYTES, MAX_CELLS, require_within
from herdstat.errors import DataError

STATS_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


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
