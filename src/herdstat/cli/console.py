"""What the command says on standard error."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from herdstat.report.escapes import harmless
from herdstat.runtime import compiling

COMPILING = "Compiling for this machine. This happens only on first use, and takes up to half a minute."


def tell(message: str) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


def tolerate_any_text() -> None:
    """A console that lacks a letter shows its code instead of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def announcing_compilation() -> Iterator[None]:
    compiling.on_first.append(lambda: tell(COMPILING))
    try:
        yield
    finally:
        compiling.on_first.clear()
