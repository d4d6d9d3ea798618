"""Compile kernels with numba, once per machine and version of their source."""

import getpass
import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

from herdstat.runtime import compiling

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_OWN_IMPORT = re.compile(r"^from herdstat\.([\w.]+) import", re.MULTILINE)
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_VECTOR_MATH = {"contract", "reassoc", "nsz", "arcp"}
_COMMON: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_config: Any = numba.config


def kernel(function: Function) -> Function:
    """A cached, GIL-free numba function."""
    return _compiled(function, fastmath=_VECTOR_MATH)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing and returns no array. It counts no references, so slices are free."""
    return _compiled(function, fastmath=_VECTOR_MATH, _nrt=False)


def inlined(function: Function) -> Function:
    """A helper that is folded into the loops of its callers, and so never called from Python."""
    return _folded(function, {"contract"})


def inlined_sums(function: Function) -> Function:
    """As `inlined`, but its sums may be reordered."""
    return _folded(function, _VECTOR_MATH - {"arcp"})


def _folded(function: Function, fastmath: set[str]) -> Function:
    options: dict[str, Any] = _COMMON | {
        "fastmath": fastmath,
        "_nrt": False,
        "forceinline": True,
        "no_cpython_wrapper": True,
    }
    return cast(Function, numba.njit(**options)(function))


def _compiled(function: Function, **options: Any) -> Function:
    compiling.listen()
    root = _cache_root()
    # numba reads its cache folder while decorating, so other users of numba keep theirs.
    theirs = _config.CACHE_DIR
    _config.CACHE_DIR = str(root / _fingerprint(Path(function.__code__.co_filename))) if root else theirs
    try:
        compiled: Any = numba.njit(cache=bool(root), nogil=True, **_COMMON, **options)(function)
    finally:
        _config.CACHE_DIR = theirs
    # numba would compile it again for each constant that another kernel passes.
    compile_for = compiled.compile
    compiled.compile = lambda types: compile_for(tuple(map(numba.types.unliteral, types)))
    return cast(Function, compiled)


@cache
def _fingerprint(source: Path) -> str:
    """A hash of a file and all that it imports from herdstat: numba itself misses a change in another file."""
    files = [source]
    for file in files:
        imported = (_PACKAGE / f"{name.replace('.', '/')}.py" for name in _OWN_IMPORT.findall(_text(file)))
        files += [path for path in imported if path not in files and path.exists()]
    return hashlib.sha256("".join(map(_text, files)).encode()).hexdigest()[:16]


@cache
def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8")


@cache
def _cache_root() -> Path | None:
    """The first folder that is ours and writable; without one, kernels compile in every process."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    preferred = Path(os.environ.get("HERDSTAT_CACHE") or platformdirs.user_cache_dir("herdstat"))
    for folder in (preferred, Path(tempfile.gettempdir()) / f"herdstat-{user}"):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        # The cache holds machine code, so a folder that someone else planted must not be used.
        if isinstance(user, str) or folder.lstat().st_uid == user:
            return folder
    return None
