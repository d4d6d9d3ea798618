"""The look of every figure. Nothing here touches pyplot or leaves matplotlib's settings changed."""

import io
import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import LogFormatter

from herdstat.report.document import Plot

PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
"""Okabe and Ito's colours, which colour-blind readers can tell apart; grey stands in for their pale yellow."""
INK = "#222222"
GREY = "#777777"
LIGHT = "#D9D9D9"

_MOST_VECTOR_MARKS = 10_000
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.labelsize": 10,
    "font.size": 10,
    "grid.color": "#E8E8E8",
    "image.cmap": "cividis",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
}


class HouseFigure(Figure):
    """Ticks are made while drawing, so the style has to hold then too, or a herd called $x_1$ turns into maths."""

    def draw(self, renderer: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """A notebook shows the figure even though pyplot was never imported."""
        return png(self)


def figure_of(plot: Plot) -> Figure:
    with matplotlib.rc_context(_STYLE):
        figure = HouseFigure(figsize=plot.size, layout="constrained")
        plot.draw(figure)
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                _plain_log_ticks(axis)
                axis.get_major_ticks()  # made now, under the style
    return figure


def legend(owner: Axes | Figure, handles: Iterable[Artist], labels: Iterable[object], **options: Any) -> Legend:
    """A legend of users' labels. matplotlib's own drops those that start with an underscore."""
    handles = list(handles)
    box = owner.legend(handles, [" "] * len(handles), **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(str(label))
    return box


def is_crowded(figure: Figure) -> bool:
    marks = 0
    for axes in figure.axes:
        marks += len(axes.patches) + sum(len(line.get_path()) for line in axes.lines)
        marks += sum(np.size(group.get_offsets()) // 2 + len(group.get_paths()) for group in axes.collections)
    return marks > _MOST_VECTOR_MARKS


def png(figure: Figure) -> bytes:
    return _saved(figure, "png", {}, dpi=150)


def svg(figure: Figure) -> bytes:
    """Text stays text, so the browser finds a font for any script. The same figure gives the same bytes."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        settings = {"svg.fonttype": "none", "svg.hashsalt": "herdstat"}
        return _saved(figure, "svg", settings, dpi=200, metadata={"Date": None, "Creator": None})


def _saved(figure: Figure, form: str, settings: dict[Any, Any], **options: Any) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE | settings):
        figure.savefig(content, format=form, **options)
    return content.getvalue()


class _PlainLogFormatter(LogFormatter):
    """Labels the same ticks as matplotlib does, as 0.5 and 1,000."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:,.10g}" if super().__call__(x, pos) else ""


def _plain_log_ticks(axis: Any) -> None:
    """The usual labels of a log axis are written as maths, which the style would show as source."""
    if isinstance(axis.get_major_formatter(), LogFormatter):
        axis.set_major_formatter(_PlainLogFormatter() if axis.get_scale() == "log" else "{x:,.10g}")
    if isinstance(axis.get_minor_formatter(), LogFormatter):
        axis.set_minor_formatter(_PlainLogFormatter())
