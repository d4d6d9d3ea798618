"""The figures of a prevalence survey. Each fills an empty matplotlib figure."""

from textwrap import shorten
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from herdstat.report.style import INK, PALETTE
from herdstat.report.views.prevalence import class_names

if TYPE_CHECKING:
    from herdstat.survey.prevalence import Prevalence


def intervals(figure: Figure, result: "Prevalence", names: list[str]) -> None:
    axes, table, herds = figure.subplots(), result.table.head(len(names)), result.herds
    if len(herds):
        herds = herds[herds["group"] <= len(names)]
        heights = herds["group"] - 1 + 0.16 + 0.2 * (np.arange(len(herds)) * 0.618 % 1)
        sizes = 6 + 30 * herds["n"] / herds["n"].max()
        axes.scatter(herds["apparent"], heights, sizes, PALETTE[0], alpha=0.35, linewidths=0, clip_on=False)
    axes.hlines(table.index, table["lower"], table["upper"], INK, linewidth=2)
    axes.plot(table["prevalence"], table.index, "o", color=INK, clip_on=False)
    _finish(axes, names, "True prevalence" if "apparent" in table else "Prevalence")


def classes(figure: Figure, result: "Prevalence", names: list[str]) -> None:
    axes, frame = figure.subplots(), result.classes
    count = frame["class"].nunique()
    shares = frame["prevalence"].to_numpy().reshape(-1, count)[: len(names)]
    for place, label in enumerate(class_names(frame.head(count))):
        colour = colormaps["Blues"](0.3 + 0.7 * place / (count - 1))
        axes.barh(range(len(names)), shares[:, place], 0.6, shares[:, :place].sum(axis=1), color=colour, label=label)
    figure.legend(loc="outside upper center", ncols=3)
    _finish(axes, names, "Share of all animals")


def _finish(axes: Axes, names: list[str], label: str) -> None:
    axes.set_yticks(range(len(names)), [shorten(name, 40, placeholder="…") for name in names])
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(0, min(1.0, axes.get_xlim()[1])), ylim=(len(names) - 0.4, -0.5), xlabel=label)
    axes.grid(axis="x")
