"""Where a result's `str()`, notebook view, `plot()` and `report()` lead. Each imports only what it needs."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from herdstat.errors import HerdstatError, require_choice
from herdstat.report.document import Document
from herdstat.results.calls import Origin
from herdstat.results.files import REPORT_SUFFIXES, PathName, check_destination, write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Viewable(Protocol):
    """All that rendering needs of a result."""

    view: ClassVar[str]

    @property
    def origin(self) -> Origin: ...


def document_of(result: Viewable) -> Document:
    module, _, function = result.view.rpartition(".")
    document = getattr(import_module(f"herdstat.report.views.{module}"), function)(result)
    return replace(document, notes=tuple(dict.fromkeys((*document.notes, *result.origin.notes))))


def text(result: Viewable) -> str:
    from herdstat.report.terminal import render

    return render(document_of(result))


def notebook_html(result: Viewable) -> str:
    from herdstat.report.page import render_fragment

    return render_fragment(document_of(result))


def plot(result: Viewable, name: str | None = None) -> "Figure":
    from herdstat.report.style import figure_of

    plots = {plot.name: plot for plot in document_of(result).plots}
    if not plots:
        raise HerdstatError("This result has no figure.")
    name = next(iter(plots)) if name is None else name
    require_choice("The figure's name", name, plots)
    return figure_of(plots[name])


def write_report(result: Viewable, path: PathName) -> Path:
    path = check_destination(path, inputs=result.origin.inputs, suffixes=REPORT_SUFFIXES)
    return write_whole(path, report_bytes(document_of(result), result.origin))


def report_bytes(document: Document, origin: Origin) -> bytes:
    from herdstat.report.page import render_page

    return render_page(document, origin).encode(errors="replace")
