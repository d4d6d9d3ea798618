"""The figures of fitted models. Each fills an empty matplotlib figure."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from herdstat.model.frequencies import frequency_table
from herdstat.model.residuals import quantile_residuals
from herdstat.report.style import GREY, INK, LIGHT, PALETTE
from herdstat.report.views.checks import bin_label
from herdstat.runtime.arrays import evenly_spaced

if TYPE_CHECKING:
    from herdstat.model.checks import Checks
    from herdstat.model.nested import LikelihoodRatio
    from herdstat.model.result import Fit

_MOST_TERMS = 15
_MOST_LABELS = 45
_MOST_POINTS = 3000


def forest(figure: Figure, result: "Fit") -> None:
    rows = result.ratios
    as_ratios = len(rows) > 0
    if not as_ratios:
        rows = result.coefficients.rename(columns={"estimate": "ratio"}).assign(kind="coefficient")
        rows = rows[(rows["term"] != "(Intercept)") | (rows["term"] == "(Intercept)").all()]
    usable = rows[np.isfinite(rows[["ratio", "lower", "upper"]]).all(axis=1) & ((rows["lower"] > 0) | (not as_ratios))]
    kinds = [(str(kind), table) for kind, table in usable.groupby("kind", sort=False)]
    if not kinds:
        figure.text(0.5, 0.5, "No term could be estimated.", ha="center")
        return
    most = _MOST_TERMS * 3 // len(kinds)
    heights = [min(len(table), most) + 1 for _, table in kinds]
    panels = figure.subplots(len(kinds), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (kind, table), colour in zip(panels, kinds, PALETTE, strict=False):
        label = kind.capitalize() + f" (first {most} of {len(table)} terms)" * (len(table) > most)
        forest_panel(axes, table.head(most), label, colour, as_ratios)


def forest_panel(axes: Axes, rows: pd.DataFrame, label: str, colour: str, as_ratios: bool) -> None:
    """A point and its interval for each term."""
    places = np.arange(len(rows))
    axes.axvline(float(as_ratios), color=GREY, linewidth=0.8)
    axes.hlines(places, rows["lower"], rows["upper"], color=colour)
    axes.plot(rows["ratio"], places, "o", color=colour)
    axes.set_yticks(places, rows["term"].tolist())
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=label)
    if as_ratios:
        _ratio_axis(axes)


def _ratio_axis(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    decades = math.log10(high / low)
    axes.xaxis.set_major_locator(
        MaxNLocator(6) if decades < 0.9 else LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    )
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def effects(figure: Figure, result: "Fit") -> None:
    groups = list(result.effects.query("sd > 0").groupby(["part", "group", "term"], sort=False))[:6]
    for axes, ((part, group, term), table) in zip(
        figure.subplots(len(groups), squeeze=False)[:, 0], groups, strict=True
    ):
        ranked = table.sort_values("effect").assign(rank=np.arange(1, len(table) + 1))
        shown = ranked.iloc[evenly_spaced(len(ranked), _MOST_POINTS // 6)]
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.vlines(shown["rank"], shown["lower"], shown["upper"], color=PALETTE[5], linewidth=1)
        axes.plot(shown["rank"], shown["effect"], "o", color=PALETTE[0], markersize=4 if len(shown) < 80 else 2)
        if len(ranked) <= _MOST_LABELS:
            axes.set_xticks(ranked["rank"], ranked["level"].tolist(), rotation=90 if len(ranked) > 8 else 0, fontsize=8)
        axes.set_xlabel(f"{group}, ranked" + f" ({len(shown)} of {len(ranked):,} shown)" * (len(shown) < len(ranked)))
        scale = {"gaussian": "", "binomial": " (log odds)"}.get(result.family, " (log rate)")
        scale = " (log odds of a zero)" if part == "zero" else scale
        axes.set_ylabel(("Effect" if term == "(Intercept)" else f"Slope of {term}") + scale)


def rootograms(figure: Figure, models: Sequence["Fit | Checks"]) -> None:
    columns = min(2, len(models))
    panels = figure.subplots(math.ceil(len(models) / columns), columns, squeeze=False, sharey=True).ravel()
    for axes in panels[len(models) :]:
        axes.remove()
    for axes, model in zip(panels, models, strict=False):
        assert model.estimation
        bins = frequency_table(model.core, model.estimation.sample)
        places, expected, observed = np.arange(len(bins)), np.sqrt(bins["expected"].clip(0)), np.sqrt(bins["observed"])
        axes.bar(places, observed, bottom=expected - observed, color=LIGHT, edgecolor=GREY, linewidth=0.5)
        for bar in axes.patches:
            bar.sticky_edges.y.clear()
        axes.plot(places, expected, "o-", color=PALETTE[1], markersize=3)
        axes.axhline(0, color=INK, linewidth=0.8)
        ticks = places[::-1][:: math.ceil(len(bins) / (12 // columns))][::-1]
        ticks = np.append(0, ticks[ticks > 1]) if len(bins) > 6 else places
        tops = bins["from"].where(np.isfinite(bins["to"]), math.inf)
        starts = bins["from"].where(np.isfinite(bins["from"]), bins["to"])
        axes.set_xticks(ticks, [bin_label(starts[tick], max(starts[tick], tops[tick])) for tick in ticks])
        axes.set_title(model.core.family.name if len(models) > 1 else "")
    figure.supxlabel(f"{models[0].core.specification.outcome_name} (each bar is labelled by its lowest value)")
    figure.supylabel("Square root of the number of rows")


def residuals(figure: Figure, model: "Fit | Checks") -> None:
    assert model.estimation
    table = quantile_residuals(model.core, model.estimation.sample, 199, model.origin.seed or 0, _MOST_POINTS)
    left, right = figure.subplots(1, 2, sharey=True)
    left.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    left.plot((np.arange(len(table)) + 0.5) / len(table), np.sort(table["residual"]), ".", markersize=3)
    left.set(xlabel="Expected quantile", ylabel="Quantile residual")
    rank = table["fitted"].rank(pct=True, method="first")
    right.plot(rank, table["residual"], ".", markersize=3, alpha=0.4)
    bands = table.assign(rank=rank).groupby(np.ceil(rank * min(8, max(1, len(table) // 40))))
    for quartile in (0.25, 0.5, 0.75):
        right.axhline(quartile, color=GREY, linewidth=0.8, linestyle="--")
        right.plot(bands["rank"].mean(), bands["residual"].quantile(quartile), "o-", color=PALETTE[1], markersize=3)
    right.set_xlabel(f"Fitted {model.core.specification.outcome_name}, as a rank")


def likelihoods(figure: Figure, result: "LikelihoodRatio") -> None:
    axes = figure.subplots()
    axes.plot(result.logliks, [0, 1], "o")
    axes.set_yticks([0, 1], ["Smaller model", "Larger model"])
    axes.set(xlabel="Log-likelihood", ylim=(-0.6, 1.6))
