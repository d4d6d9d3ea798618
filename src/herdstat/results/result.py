"""What every result can do: print, plot, report and turn into JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Origin:
    """Where a result came from."""

    call: str
    """The Python call that repeats it."""
    seed: int | None = None
    notes: tuple[str, ...] = ()
    """What was tidied or left out of the input."""
    inputs: tuple[Path, ...] = ()
    """Files that were read, and so must never be written."""

    def saved(self) -> dict[str, Any]:
        return {"call": self.call, "seed": self.seed, "notes": self.notes}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Origin":
        return cls(stored["call"], stored["seed"], tuple(stored["notes"]))


def plain(value: Any) -> Any:
    """`value` in strict JSON types: frames become lists of rows, and NaN and infinity become None."""
    if type(value) is float:  # by far the commonest, so it comes first
        return value if math.isfinite(value) else None
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is pd.NA or value is pd.NaT:
        return None
    return value if isinstance(value, str | int) else str(value)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """Subclasses are frozen dataclasses too, and hand out a fresh frame each time a table is asked for."""

    view: ClassVar[str]
    """`module.function` under `herdstat.report.views` that turns this result into a document."""
    origin: Origin

    def to_dict(self) -> dict[str, Any]:
        """The result in plain JSON types."""
        raise NotImplementedError

    def plot(self, name: str | None = None) -> "Figure":
        """The main figure, or the one called `name`."""
        return _presenter().plot(self, name)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page."""
        return _presenter().write_report(self, path)

    def __repr__(self) -> str:
        return _presenter().text(self)

    def _repr_html_(self) -> str:
        return _presenter().notebook_html(self)


def _presenter() -> ModuleType:
    """The one place where results reach up to `report`."""
    return import_module("herdstat.report.present")
