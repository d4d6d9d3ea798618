"""The figures of a clustering. Each fills an empty matplotlib figure."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from herdstat.report.style import GREY, INK, LIGHT, PALETTE, legend
from herdstat.report.views.trajectories import MOST_LINES
from herdstat.runtime.arrays import Floats, evenly_spaced
from herdstat.trajectories.courses import fit_lines, standardised

if TYPE_CHECKING:
    from herdstat.trajectories.clustering import Clustering
    from herdstat.trajectories.partitions import ClusterAgreement
    from herdstat.trajectories.profile import ClusterProfile, HerdVisits
    from herdstat.trajectories.times import Times

_MOST_TICKS = 6
_MARKERS = "osD^vPX*"


def courses(figure: Figure, result: "Clustering") -> None:
    """A panel for each cluster: its herds, and their mean in bold."""
    times, is_shape = result.courses.times, result.by == "shape"
    values = standardised(result.courses.values) if is_shape else result.courses.values
    labels, noun = result.labels, result.recipe.noun
    means = pd.DataFrame(values).groupby(labels).mean().reindex(range(result.n_clusters)).to_numpy()
    for cluster, axes in enumerate(_panels(figure, result.n_clusters)):
        members = np.flatnonzero(labels == cluster)
        paths = [np.column_stack([times.positions, row])[~np.isnan(row)] for row in values[_spread_out(members)]]
        axes.add_collection(LineCollection(paths, colors=_colour(cluster), alpha=0.45, linewidths=0.8))
        if lone := [path[0] for path in paths if len(path) == 1]:
            axes.plot(*np.transpose(lone), ".", color=_colour(cluster))
        seen = ~np.isnan(means[cluster])
        axes.plot(times.positions[seen], means[cluster, seen], color=INK, linewidth=2.2)
        axes.set_title(f"Cluster {cluster + 1}: {noun.counted(len(members))}")
        _time_ticks(axes, times)
    figure.supxlabel(result.recipe.time or "time")
    figure.supylabel(result.courses.value_name + (f", standardised within {noun.one}" if is_shape else ""))


def trends(figure: Figure, result: "Clustering") -> None:
    """Each herd's fitted line, beside the histogram of slopes."""
    times, labels = result.courses.times, result.labels
    lines = fit_lines(result.courses.values, times.positions)
    left, right = figure.subplots(1, 2)
    for cluster in range(result.n_clusters):
        shown = _spread_out(np.flatnonzero(labels == cluster))
        seen = np.where(np.isnan(result.courses.values[shown]), np.nan, times.positions)
        ends = np.column_stack([np.nanmin(seen, axis=1), np.nanmax(seen, axis=1)])
        heights = lines.mean_value[shown, None] + lines.slope[shown, None] * (ends - lines.mean_time[shown, None])
        paths = list(np.stack([ends, heights], axis=2))
        left.add_collection(LineCollection(paths, colors=_colour(cluster), alpha=0.7, linewidths=1))
    left.autoscale()
    left.set(xlabel=result.recipe.time or "time", ylabel=f"{result.courses.value_name}, fitted")
    _time_ticks(left, times)
    _stacked_histogram(right, lines.slope, result)
    right.set(xlabel=f"slope ({result.courses.value_name} per {times.unit})", ylabel=result.recipe.noun.many)
    _cluster_legend(figure, result)


def herd_means(figure: Figure, result: "Clustering") -> None:
    """The histogram of herd means at each time, or at some where there are many."""
    values, times = result.courses.values, result.courses.times
    shown = _spread_out(np.arange(len(times)), 6)
    limits = (np.nanmin(values), np.nanmax(values))
    for time, axes in zip(shown, _panels(figure, len(shown)), strict=True):
        _stacked_histogram(axes, values[:, time], result, limits)
        axes.set_title(f"{result.recipe.time or 'time'} {times.labels[time]}")
    figure.supxlabel(result.courses.value_name)
    figure.supylabel(result.recipe.noun.many)
    _cluster_legend(figure, result)


def bic(figure: Figure, result: "Clustering") -> None:
    """For each covariance model, its best BIC at each number of clusters."""
    table, axes = result.table.dropna(subset="bic"), figure.subplots()
    for index, (name, rows) in enumerate(table.groupby("covariance")):
        best, name = rows.groupby("clusters")["bic"].min(), "best fit" if "dip" in table else name
        axes.plot(best.index, best, marker=_MARKERS[index], markersize=5, linewidth=1, color=PALETTE[index], label=name)
    chosen = table[table["chosen"]]
    if len(chosen):
        axes.plot(chosen["clusters"], chosen["bic"], "o", markersize=14, fillstyle="none", color=INK, label="chosen")
    axes.set(xlabel="number of clusters", ylabel="BIC (lower is better)", xticks=sorted(set(table["clusters"])))
    figure.legend(loc="outside right upper")


def boxplots(figure: Figure, herds: Sequence["HerdVisits"]) -> None:
    """The animals' results at each visit, in a panel for each herd, with a line through the medians."""
    states = sorted({state for herd in herds for state in herd.states})
    for herd, axes in zip(herds, _panels(figure, len(herds)), strict=True):
        positions = herd.times.positions
        width = 0.6 * (np.diff(positions).min() if len(positions) > 1 else 1.0)
        drawn = axes.boxplot(
            list(herd.results),
            positions=positions,
            widths=width,
            patch_artist=True,
            manage_ticks=False,
            medianprops={"color": INK},
            flierprops={"markersize": 3, "markeredgecolor": GREY},
        )
        for visit, box in enumerate(drawn["boxes"]):
            box.set_facecolor(_colour(states.index(herd.states[visit])) if states else LIGHT)
        axes.plot(positions, [np.median(results) for results in herd.results], color=INK, linewidth=1, zorder=3)
        axes.set_title(f"{herd.noun.one.capitalize()} {herd.herd}")
    _time_ticks(figure.axes[0], max((herd.times for herd in herds), key=len))
    figure.supxlabel(herds[0].time_name)
    figure.supylabel(herds[0].value_name)
    if states:
        patches = [Patch(color=_colour(index)) for index in range(len(states))]
        legend(figure, patches, states, title=herds[0].colour, loc="outside right upper")


def profile(figure: Figure, result: "ClusterProfile") -> None:
    """A panel for each covariate: the shares of its levels, or its mean and SD, by cluster."""
    covariates = list(result.table.groupby("covariate", sort=False))[:9]
    for (name, rows), axes in zip(covariates, _panels(figure, len(covariates), shared=False), strict=True):
        axes.set_xticks(sorted(set(rows["cluster"])))
        axes.set_title(str(name))
        if rows["level"].isna().all():
            axes.errorbar(rows["cluster"], rows["mean"], rows["sd"].fillna(0), fmt="o", color=PALETTE[0])
            axes.set_ylabel("mean ± SD")
            axes.ticklabel_format(axis="y", useOffset=False)
            continue
        shares = rows.pivot(index="cluster", columns="level", values="share").fillna(0)
        below = shares.cumsum(axis=1) - shares
        for index, level in enumerate(shares):
            axes.bar(shares.index, shares[level], bottom=below[level], color=_colour(index))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylabel(f"share of {result.noun.many}")
        patches = [Patch(color=_colour(index)) for index in range(shares.shape[1])]
        legend(axes, patches, shares.columns, loc="upper left", bbox_to_anchor=(1, 1), handlelength=0.8)
    figure.supxlabel("cluster")


def cross_table(figure: Figure, result: "ClusterAgreement") -> None:
    counts, axes = np.array(result.counts)[:, :30], figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center", color="white" if count > counts.max() / 2 else INK)
    axes.set_xticks(range(counts.shape[1]), list(map(str, result.groups[:30])))
    axes.set_yticks(range(len(counts)), [str(row + 1) for row in range(len(counts))])
    axes.set(ylabel=f"{result.names[0]} cluster", xlabel=f"{result.names[1]} cluster")


def _colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def _panels(figure: Figure, count: int, shared: bool = True) -> list[Axes]:
    columns = count if count <= 3 else 2 if count == 4 else 3
    grid = figure.subplots(math.ceil(count / columns), columns, sharex=shared, sharey=shared, squeeze=False).ravel()
    for spare in range(count, len(grid)):
        grid[spare].remove()
        grid[spare - columns].tick_params(labelbottom=True)
    return list(grid[:count])


def _spread_out(indices: np.ndarray, most: int = MOST_LINES) -> np.ndarray:
    return indices[evenly_spaced(len(indices), most)]


def _time_ticks(axes: Axes, times: "Times") -> None:
    """Label visits, leaving out those that would run into the last label."""
    room = np.ptp(times.positions) / (_MOST_TICKS if max(map(len, times.labels)) <= 4 else 2.5)
    shown = [0]
    for index, position in enumerate(times.positions):
        if position - times.positions[shown[-1]] > room:
            shown.append(index)
    axes.set_xticks(times.positions[shown], [times.labels[index] for index in shown])


def _stacked_histogram(
    axes: Axes, values: Floats, result: "Clustering", limits: tuple[float, float] | None = None
) -> None:
    seen, labels = ~np.isnan(values), result.labels
    edges = np.histogram_bin_edges(values[seen], int(np.clip(2.5 * len(values) ** 0.5, 8, 40)), limits)
    groups = [values[seen & (labels == cluster)] for cluster in range(result.n_clusters)]
    colours = list(map(_colour, range(result.n_clusters)))
    axes.hist(groups, edges.tolist(), stacked=True, color=colours, edgecolor="white", linewidth=0.4)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _cluster_legend(figure: Figure, result: "Clustering") -> None:
    marks = [Line2D([], [], color=_colour(cluster), linewidth=4) for cluster in range(result.n_clusters)]
    legend(figure, marks, range(1, result.n_clusters + 1), title="cluster", loc="outside right upper")
