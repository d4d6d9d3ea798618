"""What the command says on standard error."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from herdstat.report.escapes import harmless

COMPILING = "Compiling for this machine. This happens only on first use, and takes up to half a minute."


def tell(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):  # there is nowhere left to say so
            print(harmless(message), file=sys.stderr, flush=True)


def tolerate_any_text() -> None:
    """A console that lacks a letter shows its code instead of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Say once that kernels are being compiled. The log tells of it, so that no command need import numba to ask."""
    log = logging.getLogger("herdstat.runtime.jit")

    def announce(record: logging.LogRecord) -> bool:
        tell(COMPILING)
        log.setLevel(logging.WARNING)
        return False

    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(announce)
    try:
        yield
    finally:
        log.removeFilter(announce)
        log.setLevel(level)
