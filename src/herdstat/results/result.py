"""What every result can do: print, plot, report and turn into JSON."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.errors import HerdstatError
from herdstat.results.calls import Origin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Origin", "Result", "labelled", "plain"]

_FRAME = re.compile(r"(<class ')?[\w.]*DataFrame('>| \| None)?")


def plain(value: Any) -> Any:
    """`value` in strict JSON types: frames become lists of rows, and NaN and infinity become None."""
    if type(value) is float:  # by far the commonest, so it comes first
        return value if math.isfinite(value) else None
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is dict or isinstance(value, Mapping):
        return {str(key): item if type(item) is str else plain(item) for key, item in value.items()}
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is pd.NA or value is pd.NaT:
        return None
    return value if isinstance(value, str | int) else str(value)


def labelled(labels: Mapping[str, Any], columns: Mapping[str, Any]) -> pd.DataFrame:
    """A table that starts with users' columns. One that is called as one of ours gets `by_` before its name."""
    return pd.DataFrame(
        {f"by_{name}" if name in columns else name: each for name, each in labels.items()} | {**columns}
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """What every analysis returns. It never changes, and each table that it hands out is a fresh frame."""

    view: ClassVar[str]
    """The `module.function` under `herdstat.report.views` that turns this result into a document."""
    origin: Origin
    """The call that made this result, with its seed and the notes on its input."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result in plain JSON types, as `--json` prints it. Missing and infinite numbers are None."""
        raise NotImplementedError

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return every table of the result by name, at full precision, with the main one first.

        These are the sheets of the workbook that `--out` writes; a CSV file gets the first.
        """
        # Unless a result says otherwise: its properties that are frames, less those that are empty or refused.
        found = {}
        for name in sorted(_frame_properties(type(self)), key=lambda name: name != "table"):
            with suppress(HerdstatError):
                frame = getattr(self, name)
                if frame is not None and not frame.empty:
                    found[name] = frame
        return found

    def plot(self, name: str | None = None) -> "Figure":
        """Return the main figure, or the one called `name`, as a matplotlib figure.

        A HerdstatError lists the names if there is no such figure.
        """
        return _presenter().plot(self, name)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page, and return its path.

        A HerdstatError is raised if the path does not end in .html, is one of the inputs or cannot be written.
        """
        return _presenter().write_report(self, path)

    def __repr__(self) -> str:
        return _presenter().text(self)

    def _repr_html_(self) -> str:
        return _presenter().notebook_html(self)


def _frame_properties(kind: type) -> list[str]:
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    getters = {name: getattr(member, "fget", None) or getattr(member, "func", None) for name, member in members.items()}
    returned = {name: str(getattr(getter, "__annotations__", {}).get("return")) for name, getter in getters.items()}
    return [name for name, text in returned.items() if name[0] != "_" and _FRAME.fullmatch(text)]


def _presenter() -> ModuleType:
    """The one place where results reach up to `report`. Its renderers know nothing of this module."""
    return import_module("herdstat.report.present")
