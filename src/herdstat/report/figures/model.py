"""The figures of fitted models. Each fills an empty matplotlib figure."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from herdstat.model.checks import frequency_table, quantile_residuals
from herdstat.model.description import DescribedRows
from herdstat.report.style import GREY, INK, LIGHT, PALETTE
from herdstat.report.views.checks import bin_label
from herdstat.runtime.arrays import evenly_spaced

if TYPE_CHECKING:
    from herdstat.model.checks import Checks
    from herdstat.model.hypotheses import LikelihoodRatio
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
    usable = rows[rows[["ratio", "lower", "upper"]].notna().all(axis=1)]
    kinds = [
        (str(kind), _with_references(table, float(as_ratios))) for kind, table in usable.groupby("kind", sort=False)
    ]
    if not kinds:
        figure.text(0.5, 0.5, "No term could be estimated.", ha="center")
        return
    most = _MOST_TERMS * 3 // len(kinds)
    heights = [min(len(table), most) + 1 for _, table in kinds]
    panels = figure.subplots(len(kinds), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (kind, table), colour in zip(panels, kinds, PALETTE, strict=False):
        label = f"{kind.capitalize()} (first {most} of {len(table)} terms)" if len(table) > most else kind.capitalize()
        forest_panel(axes, table.head(most), label, colour, as_ratios)


def _with_references(rows: pd.DataFrame, neutral: float) -> pd.DataFrame:
    """Labelled for people, with a row for the reference before each factor's other levels."""
    found, last = [], None
    for row in rows[["term", "label", "ratio", "lower", "upper"]].to_dict("records"):
        level = row["term"].partition("[")[2].removesuffix("]")
        subject, is_contrast, reference = row["label"].partition(f" {level} against ")
        if is_contrast and "]:" not in row["term"] and " × " not in row["label"] and (subject, reference) != last:
            found.append(
                {"term": f"{subject} {reference} (reference)", "ratio": neutral, "lower": math.nan, "upper": math.nan}
            )
        last = subject, reference
        found.append(row | {"term": row["label"]})
    return pd.DataFrame(found)


def forest_panel(axes: Axes, rows: pd.DataFrame, label: str, colour: str, as_ratios: bool) -> None:
    """A point and its interval for each term.

    A reference is hollow, and an infinite estimate an arrowhead at the edge.
    """
    places, values = np.arange(len(rows)), rows[["ratio", "lower", "upper"]].to_numpy(float)
    with np.errstate(divide="ignore"):
        scaled = np.log(values) if as_ratios else values
    finite = np.append(scaled[np.isfinite(scaled)], 0.0)
    margin = 0.25 * np.ptp(finite) or 1.0
    held = np.clip(scaled, finite.min() - margin, finite.max() + margin)
    ratio, lower, upper = (np.exp(held) if as_ratios else held).T
    axes.axvline(float(as_ratios), color=GREY, linewidth=0.8)
    axes.hlines(places, lower, upper, color=colour)
    for chosen, marker, fill in (
        (np.isfinite(scaled[:, 0]) & ~np.isnan(lower), "o", colour),
        (np.isnan(lower), "o", "white"),
        (scaled[:, 0] == -np.inf, "<", colour),
        (scaled[:, 0] == np.inf, ">", colour),
    ):
        axes.plot(ratio[chosen], places[chosen], marker, color=colour, markerfacecolor=fill)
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
        axes.set_xlabel(
            f"{group}, ranked" + (f" ({len(shown)} of {len(ranked):,} shown)" if len(shown) < len(ranked) else "")
        )
        scale = {"identity": "", "logit": " (log odds)", "log": " (log scale)"}[result.model.family.link]
        scale = " (log odds of a zero)" if part == "zero" else scale
        axes.set_ylabel(
            ("Effect" if term == "(Intercept)" or str(term).startswith("ar1(") else f"Slope of {term}") + scale
        )


def _described(model: "Fit | Checks") -> DescribedRows:
    assert isinstance(model.description, DescribedRows)
    return model.description


def rootograms(figure: Figure, models: Sequence["Fit | Checks"]) -> None:
    columns = min(2, len(models))
    panels = figure.subplots(math.ceil(len(models) / columns), columns, squeeze=False, sharey=True).ravel()
    for axes in panels[len(models) :]:
        axes.remove()
    for axes, model in zip(panels, models, strict=False):
        bins = frequency_table(described := _described(model))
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
        axes.set_title(described.model.family.name if len(models) > 1 else "")
    figure.supxlabel(f"{described.model.specification.outcome_name} (each bar is labelled by its lowest value)")
    figure.supylabel("Square root of the number of rows")


def residuals(figure: Figure, model: "Fit | Checks") -> None:
    table = quantile_residuals(described := _described(model), 199, model.origin.seed or 0, _MOST_POINTS)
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
    right.set_xlabel(f"Fitted {described.model.specification.outcome_name}, as a rank")


def likelihoods(figure: Figure, result: "LikelihoodRatio") -> None:
    axes = figure.subplots()
    axes.plot(result.logliks, [0, 1], "o")
    axes.set_yticks([0, 1], ["Smaller model", "Larger model"])
    axes.set(xlabel="Log-likelihood", ylim=(-0.6, 1.6))
