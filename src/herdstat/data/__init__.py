"""Frames and files as tables whose columns are typed on demand, by the role that they play."""

from herdstat.data.labels import Factor
from herdstat.data.reading import Data, read_table
from herdstat.data.table import Table

__all__ = ["Data", "Factor", "Table", "read_table"]
