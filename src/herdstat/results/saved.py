"""Models as versioned JSON files. Loading one runs no code from it."""

import json
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from herdstat import __version__
from herdstat.errors import HerdstatError
from herdstat.results.files import MODEL_SUFFIXES, PathName, as_path, check_destination, read_whole, write_whole
from herdstat.results.result import plain
from herdstat.runtime.arrays import Floats

FORMAT = "herdstat model"
VERSION = 1
MAX_BYTES = 1_000_000_000
_RESTORERS = {
    "fit": "herdstat.model.saving",
    "risk": "herdstat.risk.saving",
    "cluster": "herdstat.trajectories.saving",
}


def save(path: PathName, kind: str, payload: Mapping[str, Any], *, inputs: Iterable[PathName] = ()) -> Path:
    """Write `payload` for the `restore` of its kind. Arrays become lists, and NaN and infinity become null."""
    path = check_destination(path, inputs=inputs, suffixes=MODEL_SUFFIXES)
    saved = {"format": FORMAT, "version": VERSION, "herdstat": __version__, "kind": kind, "model": plain(payload)}
    return write_whole(path, json.dumps(saved, allow_nan=False).encode() + b"\n")


def load(path: PathName) -> Any:
    """The model that `save` wrote to `path`."""
    path = as_path(path)
    saved = _read(path)
    restore = import_module(_RESTORERS[saved["kind"]]).restore
    try:
        model = restore(saved["model"])
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise HerdstatError(f"The model in '{path}' is damaged ({detail}). Fit and save it again.") from error
    return model


def finite_array(stored: Any, *shape: int) -> Floats:
    """For a `restore`: stored numbers in this shape, or a ValueError."""
    array = np.array(stored, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("some of its numbers are missing")
    return array


def _read(path: Path) -> dict[str, Any]:
    content = read_whole(path, MAX_BYTES)
    try:
        saved = json.loads(content, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        saved = None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT or not isinstance(saved.get("version"), int):
        raise HerdstatError(
            f"'{path}' is not a saved herdstat model, or it is damaged. Models are written by --save or .save(path)."
        )
    if saved["version"] > VERSION or str(saved.get("kind")) not in _RESTORERS:
        raise HerdstatError(
            f"'{path}' was saved by a newer herdstat ({saved.get('herdstat')}) than this one ({__version__}). "
            "Upgrade herdstat to load it."
        )
    return saved


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
