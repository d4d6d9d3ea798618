"""A document as HTML: a whole page that works offline, or a fragment for a notebook."""

import base64
import re
from functools import cache

import jinja2

from herdstat import __version__
from herdstat.report.cells import cells_of
from herdstat.report.document import Document, Plot
from herdstat.results.calls import Origin

_PAGE_ROWS = 2000
_NOTEBOOK_ROWS = 60
_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def render_page(document: Document, origin: Origin) -> str:
    main, *handouts = (
        {
            "document": each,
            "tables": [cells_of(table, _PAGE_ROWS) for table in each.tables],
            "figures": [(plot, _image(plot)) for plot in each.plots],
        }
        for each in (document, *document.handouts())
    )
    return _templates().get_template("page.html").render(main, handouts=handouts, origin=origin, version=__version__)


def render_fragment(document: Document) -> str:
    tables = [cells_of(table, _NOTEBOOK_ROWS) for table in document.tables if table.in_terminal]
    return _templates().get_template("notebook.html").render(document=document, tables=tables)


def _image(plot: Plot) -> str:
    from herdstat.report import style

    figure = style.figure_of(plot)
    # Many thousands of points or lines make a vector image slow to write and to open.
    kind, content = (
        ("png", style.png(figure)) if style.is_crowded(figure) else ("svg+xml", _NOT_XML.sub(b"", style.svg(figure)))
    )
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("herdstat.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
