"""The figures of risk models, their validation and their forecasts. Each fills an empty matplotlib figure."""

from collections.abc import Iterator
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from herdstat.report.figures.model import forest_panel
from herdstat.report.style import GREY, INK, LIGHT, PALETTE, legend
from herdstat.report.views.risk import MOST_RATIOS, MOST_TRACES
from herdstat.report.views.risk_validation import IN_WORDS
from herdstat.risk import accuracy
from herdstat.risk.scoring import most_without_alarm
from herdstat.runtime.arrays import Floats, evenly_spaced

if TYPE_CHECKING:
    from herdstat.risk.prediction import HerdReport
    from herdstat.risk.result import RiskModel
    from herdstat.risk.validation import Validation

_MOST_POINTS, _MOST_SCALES, _MOST_BARS = 500, 4, 60


def ratios(figure: Figure, result: "RiskModel") -> None:
    rows = result.ratios.query("lower > 1e-100 and upper < 1e100")
    if rows.empty:
        figure.text(0.5, 0.5, "The model has no odds ratio to show.", ha="center")
        return
    label = "Odds ratio" + (f" (first {MOST_RATIOS} of {len(rows)} terms)" if len(rows) > MOST_RATIOS else "")
    forest_panel(figure.subplots(), rows.assign(term=rows["label"]).head(MOST_RATIOS), label, PALETTE[0], True)


def traces(figure: Figure, result: "RiskModel") -> None:
    draws, sizes = result.draws, result.diagnostics["ess_bulk"].dropna()
    worst, chains = sizes.nsmallest(MOST_TRACES).index.sort_values(), result.settings.chains
    panels = figure.subplots(max((len(worst) + 1) // 2, 1), 2, squeeze=False).ravel()
    shown = evenly_spaced(len(draws) // chains, _MOST_POINTS)
    for axes, place in zip(panels, worst, strict=False):
        axes.plot(shown + 1, draws.iloc[:, place].to_numpy().reshape(chains, -1).T[shown], linewidth=0.4, alpha=0.7)
        axes.set_title(draws.columns[place])
    for axes in panels[len(worst) :]:
        axes.remove()
    figure.supxlabel(f"Draw (the {len(worst)} parameters that mix worst)" if len(worst) < len(sizes) else "Draw")


def _curves(result: "Validation") -> Iterator[tuple[str, int, dict[str, Any]]]:
    """The methods that can be told apart in one figure: of each series on several scales, only the finest."""
    scores = result.scores
    series = {(name.split(" (")[0].rstrip("0123456789"), name[-2:] in ("s0", "L0")): name for name in scores.names}
    for name, colour in zip(series.values(), PALETTE, strict=False):
        place = scores.names.index(name)
        if scores.bounds[place]:
            yield f"{name} (bound)", place, {"color": GREY, "linestyle": "--", "linewidth": 1.3}
        else:
            yield name if result.paper else IN_WORDS[name], place, {"color": colour, "linewidth": 1.3}


def roc(figure: Figure, result: "Validation") -> None:
    axes, lines, animals = figure.subplots(), {}, result.scores.animals
    axes.plot([0, 1], [0, 1], color=LIGHT)
    for name, place, style in _curves(result):
        _, found, cleared = accuracy.roc(result.scores.ranks[place], animals.cases, animals.trials - animals.cases)
        shown = evenly_spaced(len(found), 2 * _MOST_POINTS)
        (lines[name],) = axes.plot(np.append(1, 1 - cleared[shown]), np.append(1, found[shown]), **style)
    axes.set(xlabel="Others flagged (1 − specificity)", ylabel="Cases flagged (sensitivity)", aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    legend(axes, lines.values(), lines, loc="lower right")


def calibration(figure: Figure, result: "Validation") -> None:
    """The groups are by rank, since raw risks from different folds do not compare."""
    axes, lines, animals = figure.subplots(), {}, result.scores.animals
    for name, place, style in _curves(result):
        ranks, count = result.scores.ranks[place], np.clip(result.n // 30, 2, 10)
        groups = (accuracy.shares_below(ranks, ranks, animals.trials) * count).astype(int)
        sums = np.array(
            [
                np.bincount(groups, each)
                for each in (animals.trials * result.scores.risks[place], animals.cases, animals.trials)
            ]
        )
        sums = sums[:, sums[2] > 0]
        (lines[name],) = axes.plot(*sums[:2] / sums[2], marker="o", markersize=3, **style)
    top = min(1.1 * max(axes.get_xlim()[1], axes.get_ylim()[1]), 1.0)
    axes.plot([0, top], [0, top], color=LIGHT, zorder=0)
    axes.set(xlabel="Predicted risk", ylabel=f"Observed {result.settings.outcome_name}", aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    legend(axes, lines.values(), lines, loc="lower right")


def experts(figure: Figure, result: "Validation") -> None:
    scales = list(result.opinions.groupby(["expert", "levels"]))[:_MOST_SCALES]
    panels = figure.subplots(1, len(scales), squeeze=False, sharey=True)[0]
    for axes, ((name, levels), rows) in zip(panels, scales, strict=True):
        shown = rows.iloc[evenly_spaced(len(rows), _MOST_POINTS)]
        spread = (np.arange(len(shown)) * 0.618 % 1 - 0.5) / 2
        axes.plot(shown["level"] + spread, shown["prevalence"], "o", markersize=3, alpha=0.5)
        totals = rows.groupby("level")[["cases", "animals"]].sum()
        axes.hlines(totals["cases"] / totals["animals"], totals.index - 0.35, totals.index + 0.35, color=INK)
        axes.set_xticks(totals.index[:: max(1, len(totals) // 7)])
        axes.set_title(f"{name}, {levels} levels")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel("Observed prevalence")
    figure.supxlabel("Level (1 is the lowest risk)")


def herds(figure: Figure, result: "HerdReport", rows: list[dict[str, Any]]) -> None:
    axes, places = figure.subplots(), np.arange(len(rows))
    expected, lower, upper, chance = ([row[key] for row in rows] for key in ("prevalence", "lower", "upper", "p_alarm"))
    colours = [PALETTE[1] if each > 0.5 else PALETTE[0] for each in chance]
    axes.axvline(result.alarm, color=INK, linewidth=0.8, linestyle="--")
    axes.hlines(places, lower, upper, colours)
    axes.scatter(expected, places, 20, colours, zorder=3)
    axes.set_yticks(places, [shorten(row["name"], 30, placeholder="…") for row in rows])
    axes.set(xlim=(0, None), ylim=(len(rows) - 0.4, -0.6), xlabel=f"Expected {result.settings.outcome_name}")
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.grid(axis="x")


def cases(figure: Figure, result: "HerdReport", chances: Floats) -> None:
    """In a large herd, neighbouring numbers share a bar, but never across the alarm level."""
    axes, size, cdf = figure.subplots(), len(chances) - 1, chances.cumsum()
    most = int(most_without_alarm(size, result.alarm))
    last = min(size, max(int(np.searchsorted(cdf, 0.995)), most + 2))
    width = 1 + last // _MOST_BARS
    bars = (np.arange(last + 1) - most - 1) // width
    heights, numbers = np.bincount(bars - bars[0], chances[: last + 1]), np.arange(bars[0], bars[-1] + 1)
    colours = [PALETTE[1] if number >= 0 else PALETTE[0] for number in numbers]
    axes.bar(most + 1 + numbers * width + (width - 1) / 2, heights, 0.85 * width, color=colours)
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0 if heights.max() > 0.08 else 1))
    axes.set(xlabel=f"Cases among the {size:,} {result.settings.nouns.animals}", ylabel="Chance")
    axes.set_xlim(-0.6 * width, last + 0.6 * width)
