"""Models as versioned JSON files. Loading one runs no code from it.

Each kind of model has a module, named in `_RESTORERS`, that holds a typed dataclass and a `restore` function:

    @dataclass(frozen=True)
    class SavedCurve:
        origin: Origin
        terms: tuple[str, ...]
        estimates: Floats
        theta: float

        def __post_init__(self) -> None:
            saved.require_shape("estimates", self.estimates, len(self.terms))

    def restore(payload: dict[str, Any], version: int) -> Curve:
        stored = saved.decode(_from_version_1(payload) if version == 1 else payload, SavedCurve)
        return Curve(...)

`save(path, kind, SavedCurve(...))` writes it, and msgspec checks every type as it is read. A field may be whatever
msgspec knows (numbers, text, `Literal`, tuples, lists, dicts, optional values and other dataclasses), or an array
annotated as `Floats`, `Ints` or `Bools`. NaN and infinity come back as they were; version 1 wrote both as null. A field
with `metadata={"saved": False}` is left out, and needs a default. A ValueError from `__post_init__` or `restore` is
reported as damage to the file.

Since version 2 a file has a checksum, because a model that was edited by hand may still fit its types and predict
wrongly. To change what is stored, raise `VERSION` and convert the older payloads in `restore`.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_origin

import numpy as np

from herdstat import __version__
from herdstat.errors import HerdstatError
from herdstat.results.files import MODEL_SUFFIXES, PathName, as_path, check_destination, read_whole, write_whole
from herdstat.results.result import plain
from herdstat.runtime.arrays import Floats

FORMAT = "herdstat model"
VERSION = 2
MAX_BYTES = 1_000_000_000

_RESTORERS = {
    "fit": "herdstat.model.fitting",
    "risk": "herdstat.risk.fitting",
    "cluster": "herdstat.trajectories.saving",
}
# JSON has no such numbers, and a list cannot show the shape of an array without rows.
_NOT_FINITE, _EMPTY = "$number", "$empty"

Stored = TypeVar("Stored")


def save(path: PathName, kind: str, payload: object, *, inputs: Iterable[PathName] = ()) -> Path:
    """Write `payload`, a dataclass, for the `restore` of its kind, and return the path."""
    path, model = check_destination(path, inputs=inputs, suffixes=MODEL_SUFFIXES), _encoded(payload)
    saved = {"format": FORMAT, "version": VERSION, "herdstat": __version__, "kind": kind, "sha256": _checksum(model)}
    return write_whole(path, json.dumps(saved | {"model": model}, allow_nan=False).encode() + b"\n")


def load(path: PathName) -> Any:
    """Read a model that was written by its `save` method or by `--save`, with this or any earlier herdstat.

    Parameters
    ----------
    path
        The path of the .json file.

    Returns
    -------
    The fit, risk model or clustering. It prints and predicts as before, but holds none of the fitted rows.

    Raises
    ------
    HerdstatError
        If the file is missing, is no saved model, was edited or damaged, or comes from a newer herdstat.

    Examples
    --------
    >>> import herdstat as hs
    >>> path = hs.fit("eggs ~ age", hs.example("eggs"), family="negbin").save("eggs.json")
    >>> hs.load(path).to_dict()["family"]
    'negbin'
    """
    path = as_path(path)
    saved = _read(path)
    restore = import_module(_RESTORERS[saved["kind"]]).restore
    try:
        if saved["version"] > 1 and saved.get("sha256") != _checksum(saved["model"]):
            raise ValueError("it was changed after it was saved")
        model = restore(_revived(saved["model"]), saved["version"])
        if saved["version"] == 1:  # with no checksum, an edit is best found by using the model
            model.to_dict(), str(model)
    except MemoryError:
        raise
    except Exception as error:  # whatever an edited file may lead to
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")[:300]
        raise HerdstatError(
            f"The model in '{path}' is damaged or was edited ({detail or type(error).__name__}). Use the file as it "
            "was saved, or fit and save the model again."
        ) from error
    return model


def decode(payload: object, kind: type[Stored]) -> Stored:
    """`payload` as the dataclass `kind`, or a ValueError that says where it does not fit."""
    import msgspec

    try:
        return msgspec.convert(payload, kind, str_keys=True, dec_hook=_array)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def require_shape(name: str, array: np.ndarray, *shape: int | None, finite: bool = True) -> None:
    """Raise a ValueError unless `array` has this shape, in which None is any length, and by default no NaN."""
    if array.ndim != len(shape) or any(
        size not in (None, found) for size, found in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"'{name}' has the shape {array.shape}, not {shape}")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"some numbers of '{name}' are missing")


def finite_array(stored: Any, *shape: int) -> Floats:
    """Stored numbers in this shape, or a ValueError. Version 1 did not keep the shape of an empty array."""
    array = np.array(stored, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("some of its numbers are missing")
    return array


def _encoded(value: Any) -> Any:
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else {_NOT_FINITE: str(float(value))}
    if isinstance(value, np.ndarray):
        if not value.size and value.ndim > 1:
            return {_EMPTY: list(value.shape)}
        return value.tolist() if value.dtype.kind in "iubf" and np.isfinite(value).all() else _encoded(value.tolist())
    if is_dataclass(value):
        kept = (each.name for each in fields(value) if each.metadata.get("saved", True))
        return {name: _encoded(getattr(value, name)) for name in kept}
    if isinstance(value, Mapping):
        return {str(key): _encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_encoded, sorted(value) if isinstance(value, set | frozenset) else value))
    return plain(value)


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_revived, value)) if {list, dict}.intersection(map(type, value)) else value
    if not isinstance(value, dict):
        return value
    if value.keys() == {_NOT_FINITE}:
        return float(value[_NOT_FINITE])
    if value.keys() == {_EMPTY}:
        return np.empty(0).reshape(value[_EMPTY])
    return {key: _revived(item) for key, item in value.items()}


def _array(kind: Any, stored: Any) -> np.ndarray:
    """msgspec asks this for the types that it does not know."""
    if get_origin(kind) is not np.ndarray or not isinstance(stored, list | np.ndarray):
        raise TypeError("expected an array of numbers")
    (scalar,) = get_args(get_args(kind)[1])
    scalar = get_origin(scalar) or scalar
    array = np.array(stored)
    if array.dtype == object and scalar is np.float64:  # with nulls, from version 1
        return array.astype(float)
    dtype = np.int64 if scalar is np.integer else scalar
    return array.astype(dtype, casting="same_kind" if array.size else "unsafe", copy=False)


def _checksum(model: object) -> str:
    """Of the content alone, so that indenting a file or changing its line ends does no harm."""
    return hashlib.sha256(json.dumps(model).encode()).hexdigest()


def _read(path: Path) -> dict[str, Any]:
    content = read_whole(path, MAX_BYTES)
    try:
        saved = json.loads(content, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        saved = None
    version = saved.get("version") if isinstance(saved, dict) and saved.get("format") == FORMAT else None
    if type(version) is not int or version < 1:
        raise HerdstatError(
            f"'{path}' is not a saved herdstat model, or it is damaged. Models are written by --save or .save(path)."
        )
    if version > VERSION or str(saved.get("kind")) not in _RESTORERS:
        raise HerdstatError(
            f"'{path}' was saved by a newer herdstat ({saved.get('herdstat')}) than this one ({__version__}). "
            "Upgrade herdstat to load it."
        )
    return saved


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
