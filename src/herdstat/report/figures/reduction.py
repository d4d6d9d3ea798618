"""The figures of an egg count reduction test. Each fills an empty matplotlib figure."""

import math
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from herdstat.reduction.guideline import INCONCLUSIVE, LOW_RESISTANT, RESISTANT, SUSCEPTIBLE
from herdstat.report.style import GREY, INK, LIGHT, PALETTE

if TYPE_CHECKING:
    from herdstat.reduction.fecrt import Reduction

_COLOURS = {SUSCEPTIBLE: PALETTE[2], LOW_RESISTANT: PALETTE[4], RESISTANT: PALETTE[1], INCONCLUSIVE: GREY}
_TICKS = np.array([0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1])


def intervals(figure: Figure, rows: list[dict[str, Any]], names: list[str]) -> None:
    """On the square root of what survives, where 95%, 99% and 100% are far enough apart to be seen."""

    def place(reduction: Any) -> Any:
        return -np.sqrt(1 - np.maximum(reduction, 0))

    axes = figure.subplots()
    for height, row in enumerate(rows):
        colour = _COLOURS[row["verdict"]]
        band = place(row["threshold"]), place(row["target"])
        axes.fill_betweenx([height - 0.5, height + 0.5], *band, color=LIGHT, linewidth=0)
        axes.hlines(height, place(row["lower"]), place(row["upper"]), colour, linewidth=2)
        axes.plot(place(row["reduction"]), height, "<" if row["reduction"] < 0 else "o", color=colour, clip_on=False)
        axes.text(1.02, height, row["verdict"], transform=axes.get_yaxis_transform(), va="center", color=INK)
    lowest = np.nanmin([[row["lower"], row["threshold"] - 0.05] for row in rows])
    ticks = _TICKS[max(np.searchsorted(_TICKS, lowest) - 1, 0) :]
    axes.set_xticks(place(ticks), [f"{tick:.0%}" if tick else "0% or less" for tick in ticks])
    axes.set_yticks(range(len(rows)), [shorten(name, 40, placeholder="…") for name in names])
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=(place(ticks[0]), 0.01), ylim=(len(rows) - 0.5, -0.5), xlabel="Reduction in egg count")
    axes.grid(axis="x")


def animals(figure: Figure, result: "Reduction", names: list[str]) -> None:
    panels = figure.subplots(math.ceil(len(names) / 3), min(3, len(names)), squeeze=False).ravel()
    for axes, name, (_, own) in zip(panels, names, result.animals.groupby("test"), strict=False):
        sides = {str(side).capitalize(): rows["per_gram"].to_numpy() for side, rows in own.groupby("side", sort=False)}
        for position, values in enumerate(sides.values()):
            spread = 0 if result.paired else np.linspace(-0.12, 0.12, len(values))
            axes.plot(position + spread + 0 * values, values, "o", color=PALETTE[0], alpha=0.5, markersize=4)
        if result.paired:
            ends = np.column_stack([*sides.values(), np.full(len(own) // 2, np.nan)])
            axes.plot(np.tile([0, 1, np.nan], len(ends)), ends.ravel(), color=PALETTE[0], alpha=0.4, linewidth=0.8)
        axes.plot([0, 1], [values.mean() for values in sides.values()], color=INK, linewidth=2.5)
        axes.set_yscale("function", functions=(lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda y: y * np.abs(y)))
        top = max(1.0, 1.1 * own["per_gram"].max())
        axes.set_yticks([0, *(float(f"{top * part:.1g}") for part in (0.05, 0.25, 0.65))])
        axes.set_xticks([0, 1], list(sides))
        axes.set(title=shorten(name, 28, placeholder="…"), xlim=(-0.3, 1.3), ylim=(-top / 1000, top))
    for axes in panels[len(names) :]:
        axes.remove()
    figure.supylabel("Eggs per gram")
