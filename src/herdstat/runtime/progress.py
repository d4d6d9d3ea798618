"""A progress bar on a terminal, once work has lasted long enough to want one."""

import os
import sys
from collections.abc import Iterator
from time import monotonic
from typing import TypeVar

Answer = TypeVar("Answer")

_SECONDS_BEFORE_BAR = 1.0


def collect(answers: Iterator[Answer], total: int, label: str) -> list[Answer]:
    if sys.stderr is None or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return list(answers)
    collected = []
    began = monotonic()
    for answer in answers:
        collected.append(answer)
        if monotonic() - began > _SECONDS_BEFORE_BAR and len(collected) < total:
            return collected + _collect_with_bar(answers, len(collected), total, label)
    return collected


def _collect_with_bar(answers: Iterator[Answer], done: int, total: int, label: str) -> list[Answer]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    collected = []
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task(escape(label), total=total, completed=done)
        for answer in answers:
            collected.append(answer)
            progress.advance(bar)
    return collected
