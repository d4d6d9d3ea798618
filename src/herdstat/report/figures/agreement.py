"""The figures of agreement, simulation studies and plans. Each fills an empty matplotlib figure."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from herdstat.report.style import GREY, PALETTE, legend
from herdstat.report.views.agreement import model_label, over_label
from herdstat.report.views.agreement_study import surface_axes, truth_label
from herdstat.runtime.arrays import evenly_spaced

if TYPE_CHECKING:
    from herdstat.agreement.plan import Plan
    from herdstat.agreement.result import Agreement
    from herdstat.agreement.study import Study

_MARKERS = "osD^vP"


def sources(figure: Figure, result: "Agreement") -> None:
    table, axes = result.sources.sort_values("shared", ascending=False, kind="stable"), figure.subplots()
    places = np.arange(len(table))
    bars = axes.barh(places, table["share"], color=np.where(table["shared"], PALETTE[0], PALETTE[4]))
    axes.bar_label(bars, [f"{share:.0%}" for share in table["share"]], padding=3, fontsize=9)
    axes.set_yticks(places, table["source"].tolist())
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel=f"Share of the variance of {result.outcome}", xlim=(0, 1.1 * table["share"].max()))
    handles = [Patch(color=PALETTE[0]), Patch(color=PALETTE[4])]
    legend(figure, handles, ["Shared: agreement", "Not shared: disagreement"], loc="outside upper left", ncols=2)


def differences(figure: Figure, result: "Agreement") -> None:
    """Pairs that coincide, as small counts do, are one larger point."""
    pairs, limits, axes = result.pairs, result.limits_of_agreement, figure.subplots()
    points = pairs.assign(mean=pairs.mean(axis=1), difference=pairs["second"] - pairs["first"]).value_counts(
        ["mean", "difference"]
    )
    points = points.iloc[evenly_spaced(len(points), 3000)].reset_index()
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.scatter(points["mean"], points["difference"], 12 * points["count"] ** 0.5, alpha=0.45, linewidths=0)
    middle, outer, _ = (
        axes.plot(limits["mean"], limits[name], style, color=PALETTE[1])[0]
        for name, style in (("difference", "-"), ("lower", "--"), ("upper", "--"))
    )
    first, second, *_ = result.raters or (f"the first {result.outcome}", "the second")
    axes.set(xlabel=f"Mean of {first} and {second}", ylabel=f"Difference: {second} minus {first}")
    legend(
        figure,
        [middle, outer],
        ["Mean difference", f"{100 * result.level:g}% limits of agreement"],
        loc="outside upper left",
        ncols=2,
    )


def comparators(figure: Figure, result: "Agreement") -> None:
    table, axes = result.table, figure.subplots()
    places = np.arange(len(table))
    if result.limits:
        axes.hlines(places, table["lower"], table["upper"])
    axes.plot(table["estimate"], places, "o")
    axes.set_yticks(places, [model_label(each) for each in (result, *result.comparators)])
    axes.set(xlabel="ICC", xlim=(0, 1), ylim=(len(table) - 0.4, -0.6))


def errors(figure: Figure, result: "Study") -> None:
    table = result.table.assign(rmse=lambda table: np.sqrt(table["mse"]))
    measures = {"bias": ("Bias", 0.0), "rmse": ("Root MSE", 0.0)} | (
        {"coverage": ("Coverage", 0.95)} if result.interval else {}
    )
    panels, estimators = figure.subplots(len(measures), sharex=True), list(table.groupby("estimator", sort=False))
    for axes, (name, (label, ideal)) in zip(panels, measures.items(), strict=True):
        axes.axhline(ideal, color=GREY, linewidth=0.8)
        for place, (_, rows) in enumerate(estimators):
            shift = 0.12 * (place - (len(estimators) - 1) / 2)
            axes.plot(rows["scenario"] + shift, rows[name], _MARKERS[place], color=PALETTE[place], markersize=4)
        axes.set_ylabel(label)
    panels[-1].set_xlabel("Scenario")
    panels[-1].xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    legend(figure, panels[0].lines[1:], [name for name, _ in estimators], loc="outside upper left", ncols=6)


def surface(figure: Figure, result: "Study") -> None:
    """For the first estimator, a panel for each combination of the other truths."""
    table = result.table
    across, along = surface_axes(result)
    table = table[table["estimator"] == table["estimator"].iloc[0]]
    others = [name for name in result.varied if name not in (across, along)]
    panels = list(table.groupby(others))[:4] if others else [((), table)]
    for place, (values, rows) in enumerate(panels, 1):
        axes: Any = figure.add_subplot(1 + (len(panels) > 2), min(2, len(panels)), place, projection="3d")
        for column, colour in (("truth", GREY), ("mean", PALETTE[0])):
            grid = rows.pivot_table(index=along, columns=across, values=column)
            axes.plot_surface(
                *np.meshgrid(grid.columns, grid.index),
                grid.to_numpy(),
                color=colour,
                edgecolor=colour,
                alpha=0.35,
                linewidth=0.6,
            )
        axes.set(xlabel=truth_label(across), ylabel=truth_label(along), zlabel="ICC")
        axes.view_init(elev=18, azim=155)
        axes.set_box_aspect(None, zoom=0.78)
        axes.locator_params(nbins=3)
        axes.set_title(", ".join(f"{truth_label(name)} {value:g}" for name, value in zip(others, values, strict=True)))
    handles = [Patch(color=GREY, alpha=0.6), Patch(color=PALETTE[0], alpha=0.6)]
    legend(
        figure,
        handles,
        ["True ICC", f"Mean estimate ({table['estimator'].iloc[0]})"],
        loc="outside lower center",
        ncols=2,
    )


def reliability(figure: Figure, result: "Plan") -> None:
    table, axes = result.table, figure.subplots()
    axes.plot(table["samples"], table["reliability"], "o-")
    lines = [
        axes.axhline(result.target, color=PALETTE[1], linestyle="--"),
        axes.axhline(result.ceiling, color=GREY, linestyle=":"),
    ]
    axes.set(xlabel=f"Number of {over_label(result)} in the mean", ylabel="Reliability", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes, lines, ["Target", "The most that can be reached"], loc="lower right")
