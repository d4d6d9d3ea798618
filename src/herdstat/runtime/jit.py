"""Compile kernels with numba, once per machine and version of their source."""

import getpass
import hashlib
import logging
import os
import pickle
import re
import secrets
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, compiler, compiler_lock, serialize
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)", re.MULTILINE)
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_VECTOR_MATH = {"contract", "reassoc", "nsz", "arcp"}
_COMMON: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_config: Any = numba.config
_loaded: dict[str, tuple[str, str, Any]] = {}
"""By symbol, the module, name and signature of each kernel in this process."""
_log = logging.getLogger(__name__)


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
    with _jit_enabled():
        return cast(Function, numba.njit(**options)(function))


def _compiled(function: Function, **options: Any) -> Function:
    with _jit_enabled():
        dispatcher: Any = numba.njit(nogil=True, **_COMMON, **options)(function)
    dispatcher._cache = _KernelCache(function)
    compile_for = dispatcher.compile

    def compile_once(types: Any) -> Any:
        with _jit_enabled():
            # numba would compile it again for each constant that another kernel passes.
            entry = compile_for(signature := tuple(map(numba.types.unliteral, types)))
        # Other kernels call it by its symbol. numba would give each a copy, and optimise that all over again.
        description = dispatcher.overloads[signature].fndesc
        dispatcher.targetctx.insert_user_function(entry, description, ())
        _loaded[description.llvm_func_name] = function.__module__, function.__name__, signature
        return entry

    dispatcher.compile = compile_once
    return cast(Function, dispatcher)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's own code. These kernels cannot run as Python."""
    if not (_config.DISABLE_JIT or "NUMBA_DISABLE_JIT" in os.environ):
        yield
        return
    with compiler_lock.global_compiler_lock:
        theirs, _config.DISABLE_JIT = _config.DISABLE_JIT, 0
        try:
            yield
        finally:
            _config.DISABLE_JIT = theirs


class _KernelCache(caching.NullCache):
    """One file for each compiled form of a kernel, named by all that it depends on and sealed with a checksum.

    numba's own cache runs whatever a damaged file holds, and its index, which is shared, can come to point one
    processor at another's code. Here a file that cannot be read, trusted or written only means compiling again.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Now, since the source may be upgraded before the kernel is first called.
        self._fingerprint = _fingerprint(function.__module__) if _file(function.__module__) else None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        path, content = self._path(sig, target_context), b""
        if path:
            with suppress(OSError):
                content = path.read_bytes()
        if path and content[:32] == _seal(path, content[32:]):
            # Loading needs only numba's memory manager. Importing all that compiling needs would double a short run.
            rtsys.initialize(target_context)
            callees, compiled = pickle.loads(content[32:])
            for module, name, signature in callees.values():
                getattr(import_module(module), name).compile(signature)
            if callees.keys() <= _loaded.keys():  # one that was compiled again may have another symbol
                return compiler.CompileResult._rebuild(target_context, *compiled)
        _log.info("Compiling %s", self._function.__qualname__)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            warnings.warn(f"{self._function.__qualname__} holds an address, so it cannot be cached.", stacklevel=1)
        elif path := self._path(sig, cres.target_context):
            declared = (each.name for each in cres.library._final_module.functions if each.is_declaration)
            callees = {symbol: _loaded[symbol] for symbol in declared if symbol in _loaded}
            content = serialize.dumps((callees, cres._reduce()))
            draft = path.with_suffix(f".{secrets.token_hex(8)}.tmp")
            try:
                with suppress(OSError):
                    path.parent.mkdir(exist_ok=True)
                    draft.write_bytes(_seal(path, content) + content)
                    draft.replace(path)
            finally:
                with suppress(OSError):
                    draft.unlink()

    def _path(self, sig: Any, target_context: Any) -> Path | None:
        function, root = self._function, _cache_root()
        if root is None or self._fingerprint is None:
            return None
        machine = target_context.codegen().magic_tuple()  # the processor's name and features
        tools = sys.implementation.cache_tag, numba.__version__, int(_config.OPT), _config.BOUNDSCHECK
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        key = f"{function.__module__} {function.__code__.co_firstlineno} {sig} {machine} {tools}".encode()
        digest = hashlib.sha256(key + (serialize.dumps(captured) if captured else b"")).hexdigest()[:24]
        return root / self._fingerprint / f"{function.__name__.strip('<>')}-{digest}.kernel"


def _seal(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


@cache
def _fingerprint(module: str) -> str:
    """A hash of a module and all that it imports from its own package: numba misses a change in another file."""
    modules = [module]
    for name in modules:
        modules += [imported for imported in _own_imports(name) if imported not in modules]
    return hashlib.sha256(b"".join(map(_source, modules))).hexdigest()[:16]


@cache
def _own_imports(module: str) -> list[str]:
    top, file, found = module.partition(".")[0], _file(module), list[str]()
    package = module if file and file.name == "__init__.py" else module.rpartition(".")[0]
    for base, listed in _IMPORT.findall(_source(module).decode()):
        names = re.findall(r"[\w.]+", re.sub(r"#.*", "", listed))
        if dots := len(base) - len(base.lstrip(".")):
            base = f"{package.rsplit('.', dots - 1)[0]}.{base[dots:]}".rstrip(".")
        found += [base, *(f"{base}.{name}" for name in names)] if base else names
    # The top package is left out: it names every module, and holds nothing that a kernel uses.
    return [name for name in dict.fromkeys(found) if name.startswith(f"{top}.") and _file(name)]


@cache
def _file(module: str) -> Path | None:
    top, *inner = module.split(".")
    home = Path(getattr(sys.modules.get(top), "__file__", None) or "")
    if not inner:
        return home if home.is_file() else None
    # Only a package has modules inside it, so most imported names need no look at the disk.
    parent = _file(module.rpartition(".")[0])
    if parent is None or parent.name != "__init__.py":
        return None
    candidates = parent.with_name(f"{inner[-1]}.py"), parent.parent / inner[-1] / "__init__.py"
    return next(filter(Path.is_file, candidates), None)


@cache
def _source(module: str) -> bytes:
    file = _file(module)
    return file.read_bytes() if file else b""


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
