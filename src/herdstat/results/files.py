"""Read and write whole files, with errors that say what to do."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from herdstat.errors import DataError, HerdstatError, did_you_mean

PathName = str | os.PathLike[str]
REPORT_SUFFIXES = (".html", ".htm")
TABLE_SUFFIXES = (".csv", ".xlsx")
MODEL_SUFFIXES = (".json",)


def as_path(name: PathName) -> Path:
    if not isinstance(name, str | os.PathLike) or "\0" in str(name):
        raise HerdstatError(f"{name!r} is not the path of a file.")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for Excel's "~$book.xlsx")


def read_whole(path: Path, most_bytes: int) -> bytes:
    try:
        if path.stat().st_size > most_bytes:
            raise DataError(f"{path} is too large: the limit is {most_bytes:,} bytes.")
        return path.read_bytes()
    except FileNotFoundError:
        neighbours = [file.name for file in path.parent.glob("*")]
        raise DataError(f"There is no file '{path}'.{did_you_mean(path.name, neighbours)}") from None
    except OSError as error:
        raise DataError(f"Cannot read '{str(path)[:200]}': {_reason(error)}.") from None


def check_destination(name: PathName, *, inputs: Iterable[PathName] = (), suffixes: Collection[str] = ()) -> Path:
    """The path, if a file may be written there. Cheap, so call it before long work as well."""
    path = as_path(name)
    try:
        if any(same_file(path, as_path(source)) for source in inputs):
            problem = "it is an input. Choose another name"
        elif path.exists() and not path.is_file():
            problem = "it is a folder or a device. Give the name of a file"
        elif suffixes and path.suffix.lower() not in suffixes:
            problem = f"its name must end in {' or '.join(suffixes)}"
        elif not path.parent.is_dir():
            problem = f"there is no folder '{path.parent}'. Create it first"
        elif not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            problem = "it or its folder is read-only. Choose another place"
        else:
            return path
    except OSError as error:
        problem = _reason(error)
    raise HerdstatError(f"Cannot write '{path}': {problem}.")


def same_file(first: Path, second: Path) -> bool:
    """Also through links, and for files that do not exist yet."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def write_whole(name: PathName, content: bytes, *, inputs: Iterable[PathName] = ()) -> Path:
    """Write all of `content` or leave the path as it was. Never writes over one of `inputs`."""
    path = check_destination(name, inputs=inputs)
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.with_name(f".herdstat-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        hint = " If it is open in another program, close it." if isinstance(error, PermissionError) else ""
        raise HerdstatError(f"Cannot write '{path}': {_reason(error)}.{hint}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return path


def _reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def inputs_of(*sources: object) -> tuple[Path, ...]:
    """Those of `sources` that are paths, and not frames or the like."""
    return tuple(Path(source) for source in sources if isinstance(source, str | os.PathLike))
