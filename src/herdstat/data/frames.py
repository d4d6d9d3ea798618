"""Sources whose columns have types: pandas and polars frames, and Parquet, Stata, SPSS and SAS files."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from herdstat.data.column import MAX_BYTES, MAX_CELLS, RawTable, require_within
from herdstat.data.spelling import as_text
from herdstat.errors import DataError
from herdstat.runtime.arrays import Floats
from herdstat.runtime.threads import core_count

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
_START_OF_1960 = np.datetime64("1960-01-01", "s")
_SAS_MOMENTS = re.compile(r"DATETIME|DATEAMPM|DT|MDYAMPM|NLDATM|EURDFDT|(B|E|IS)8601D[NTXZ]")
_SAS_DAYS = re.compile(
    r"DATE|DAY|DDMMYY|DOWNAME|EURDF|JUL|MMDDYY|MMYY|MON(NAME|TH|YY)|NLDATE|QTR|WEEK|WORDDAT|YEAR|YY[MQW]|(B|E|IS)8601DA"
)


def from_pandas(frame: pd.DataFrame, wanted: Sequence[str], source: str, is_file: bool = True) -> RawTable:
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

    place: Callable[[int], str] = (lambda position: f"row {position + 1}") if is_file else by_label
    index = None if is_file else frame.index
    return RawTable(source, [*map(as_text, labels), *in_index], len(frame), cells, place, index=index, has_types=True)


def from_polars(frame: Any, source: str) -> RawTable:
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

    return RawTable(source, frame.columns, len(frame), cells, lambda position: f"row {position}", has_types=True)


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
    use_threads = core_count() > 1
    table = file.read(use_threads=use_threads)
    # Whole numbers with gaps stay whole: floats would round long tag numbers.
    whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = table.to_pandas(types_mapper=whole.get, date_as_object=False, use_threads=use_threads)
    for field in table.schema:
        if pa.types.is_dictionary(field.type) and field.name in frame.columns:
            frame[field.name] = _as_polars_meant(frame[field.name], field, about.created_by)
    return frame


def _as_polars_meant(column: pd.Series, field: pa.Field, writer: str | None) -> pd.Series:
    """polars stores categories in the order in which they appear. An Enum's own order is in the field's metadata."""
    marks = {key.decode(errors="replace"): value for key, value in (field.metadata or {}).items()}
    if listed := next((value for key, value in marks.items() if key.startswith("_PL_ENUM_VALUES")), None):
        levels = []
        while listed:  # each level follows its length in bytes and a semicolon
            size, _, rest = listed.partition(b";")
            levels.append(rest[: int(size)].decode())
            listed = rest[int(size) :]
        return column.cat.set_categories(levels, ordered=True)
    is_from_polars = any(key.startswith("_PL_") for key in marks) or "polars" in (writer or "").lower()
    return column.astype(object) if is_from_polars and not field.type.ordered else column


def read_stats_file(content: bytes, source: str, suffix: str) -> pd.DataFrame:
    try:
        import pyreadstat
    except ImportError:
        raise DataError(
            f"Reading {source} needs an extra: pip install 'herdstat[stats-files]'. Or save it as CSV."
        ) from None
    frame, about = getattr(pyreadstat, STATS_READERS[suffix])(io.BytesIO(content), disable_datetime_conversion=True)
    # pyreadstat knows only some of the formats of dates, and reads a few of the others as the wrong kind.
    as_shown = {".dta": _stata_times, ".sas7bdat": _sas_times, ".xpt": _sas_times}.get(suffix, _spss_times)
    for name, stored_as in about.readstat_variable_types.items():
        if stored_as != "string":
            shown = as_shown(
                frame[name].to_numpy(float, na_value=np.nan), about.original_variable_types.get(name) or ""
            )
            if shown is not None:
                frame[name] = shown
                about.variable_value_labels.pop(name, None)
            elif stored_as == "float":
                frame[name] = frame[name].astype(np.float32)
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    return frame


def _stata_times(numbers: Floats, form: str) -> np.ndarray | None:
    """Stata counts days, milliseconds, weeks, months, quarters or half-years from 1960. A year stays a number."""
    found = re.match(r"%-?(?:t([cCdwmqh])|d)", form)
    if not found:
        return None
    unit = found[1] or "d"
    if unit in "cCd":
        return _START_OF_1960 + _seconds(numbers * 86400 if unit == "d" else numbers / 1000)
    if unit == "w":  # each year has 52, of which the last is longer
        years, weeks = np.divmod(numbers, 52)
        return _months_after_1960(12 * years) + _seconds(weeks * 7 * 86400)
    return _months_after_1960(np.floor(numbers) * {"m": 1, "q": 3, "h": 6}[unit])


def _spss_times(numbers: Floats, form: str) -> np.ndarray | None:
    """SPSS counts seconds, for a date from the start of the Gregorian calendar."""
    if re.match(r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS", form):
        return np.datetime64("1582-10-14", "s") + _seconds(numbers)
    return _seconds(numbers) if re.match(r"[DM]?TIME", form) else None


def _sas_times(numbers: Floats, form: str) -> np.ndarray | None:
    """SAS counts days from 1960 for a date, and seconds for a date with its time."""
    if _SAS_MOMENTS.match(form):
        return _START_OF_1960 + _seconds(numbers)
    if _SAS_DAYS.match(form):
        return _START_OF_1960 + _seconds(numbers * 86400)
    return _seconds(numbers) if re.match(r"TIME|TOD|HHMM|MMSS|HOUR|NLTIM|(B|E|IS)8601T", form) else None


def _seconds(numbers: Floats) -> np.ndarray:
    return np.rint(numbers).astype("timedelta64[s]")


def _months_after_1960(months: Floats) -> np.ndarray:
    return (np.datetime64("1960-01") + months.astype("timedelta64[M]")).astype("datetime64[s]")


def _labelled(codes: pd.Series, labels: dict[Any, str]) -> Any:
    """A factor in the order of its codes if every value has a label. A count with a label for 0 stays a count."""
    used = sorted(codes.dropna().unique().tolist())
    if not all(code in labels for code in used):
        return codes
    return pd.Categorical(codes.map(labels), categories=list(dict.fromkeys(labels[code] for code in used)))
