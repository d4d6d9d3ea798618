"""The power curve, which fills an empty matplotlib figure."""

from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from herdstat.report.style import GREY, PALETTE


def curve(figure: Figure, table: pd.DataFrame, heading: str, mark: float) -> None:
    axes = figure.subplots()
    for (animals, rows), colour, marker in zip(table.groupby("animals"), cycle(PALETTE), cycle("osD^vP")):
        axes.plot(
            rows["herds"], rows["power"], marker=marker, markersize=4, color=colour, label=str(animals), clip_on=False
        )
        axes.vlines(rows["herds"], rows["lower"], rows["upper"], colour, linewidth=1)
    axes.axhline(mark, color=GREY, linestyle="--", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="Herds in all", ylabel=heading, ylim=(0, min(1.0, 3 * max(mark, table["upper"].max()))))
    axes.grid(axis="y")
    axes.legend(title="Animals in each herd")
