"""What a result has to say, in one form that the terminal, the notebook and the HTML report all render."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ShownTable:
    title: str
    frame: pd.DataFrame
    """Column names are the headings. Missing values show as a dash."""
    formats: Mapping[str, str | Callable[[float], str]] = field(default_factory=dict)
    """By heading, a format spec or a function. Other decimal numbers get three significant digits."""
    note: str = ""
    in_terminal: bool = True


@dataclass(frozen=True)
class Plot:
    name: str
    """What `result.plot(name)` calls it."""
    caption: str
    draw: Callable[["Figure"], None]
    """Fills an empty figure. It runs under the house style, in which text is never read as mathematics."""
    size: tuple[float, float] = (7.0, 4.2)


@dataclass(frozen=True)
class Verdict:
    name: str
    passed: bool
    text: str


@dataclass(frozen=True)
class Document:
    title: str
    answer: Sequence[str]
    """Paragraphs in plain words. They come first."""
    tables: Sequence[ShownTable] = ()
    plots: Sequence[Plot] = ()
    """The first is the main figure."""
    checks: Sequence[Verdict] = ()
    notes: Sequence[str] = ()
    """Caveats. The notes of the result's origin are added to them."""
    methods: str = ""
    """A paragraph fit for a paper."""
    handouts: Callable[[], Iterable["Document"]] = tuple
    """Makes the pages that end the report, each to be printed alone: a title, an answer, figures and tables."""


def drawn(name: str, *subjects: object) -> Callable[["Figure"], None]:
    """Draws with `module.function` under `report.figures`, which is imported, with matplotlib, only then."""
    module, _, function = name.rpartition(".")
    return lambda figure: getattr(import_module(f"herdstat.report.figures.{module}"), function)(figure, *subjects)
