"""The figures of risk models and their validation. Each fills an empty matplotlib figure."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from herdstat.report.figures.model import forest_panel
from herdstat.report.style import GREY, INK, LIGHT, PALETTE, legend
from herdstat.report.views.risk import MOST_TRACES
from herdstat.risk.validation import measures
from herdstat.runtime.arrays import Floats, evenly_spaced

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel
    from herdstat.risk.validation.result import Validation

_MOST_TERMS, _MOST_POINTS, _MOST_SCALES = 45, 500, 4


def ratios(figure: Figure, result: "RiskModel") -> None:
    rows = result.ratios.query("lower > 1e-100 and upper < 1e100").head(_MOST_TERMS)
    if rows.empty:
        figure.text(0.5, 0.5, "The model has no odds ratio to show.", ha="center")
        return
    forest_panel(figure.subplots(), rows, "Odds ratio, per unit or against the reference level", PALETTE[0], True)


def traces(figure: Figure, result: "RiskModel") -> None:
    chains, names = result.learned.parameters.chains, result.parameter_names
    assert chains is not None
    worst = np.sort(np.argsort(result.diagnostics["ess_bulk"].to_numpy())[:MOST_TRACES])
    panels = figure.subplots((len(worst) + 1) // 2, 2, squeeze=False).ravel()
    draws = evenly_spaced(chains.shape[1], _MOST_POINTS)
    for axes, place in zip(panels, worst, strict=False):
        axes.plot(draws + 1, chains[:, draws, place].T, linewidth=0.4, alpha=0.7)
        axes.set_title(names[place])
    for axes in panels[len(worst) :]:
        axes.remove()
    figure.supxlabel("Draw" + f" (the {len(worst)} parameters that mix worst)" * (len(worst) < len(names)))


def _curves(result: "Validation") -> Iterator[tuple[str, Floats, dict[str, Any]]]:
    """The methods that can be told apart in one figure: of each series on several scales, only the finest."""
    found = result.found
    series = {name.split(" (")[0].rstrip("0123456789") + "0" * name.endswith("0"): name for name in found.names}
    for name, colour in zip(series.values(), PALETTE, strict=False):
        place = found.names.index(name)
        style = {"color": GREY, "linestyle": "--"} if found.bounds[place] else {"color": colour}
        yield name + " (bound)" * found.bounds[place], found.risks[place], style | {"linewidth": 1.3}


def roc(figure: Figure, result: "Validation") -> None:
    axes, lines = figure.subplots(), {}
    axes.plot([0, 1], [0, 1], color=LIGHT)
    for name, risk, style in _curves(result):
        _, sensitivity, specificity = measures.roc(risk, result.found.cows.outcome)
        shown = evenly_spaced(len(sensitivity), 2 * _MOST_POINTS)
        (lines[name],) = axes.plot(np.append(1, 1 - specificity[shown]), np.append(1, sensitivity[shown]), **style)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    legend(axes, lines.values(), lines, loc="lower right")


def calibration(figure: Figure, result: "Validation") -> None:
    axes, lines, outcome = figure.subplots(), {}, result.found.cows.outcome
    for name, risk, style in _curves(result):
        groups = np.array_split(np.argsort(risk), int(np.clip(len(risk) // 30, 2, 10)))
        means = np.array([(risk[rows].mean(), outcome[rows].mean()) for rows in groups])
        (lines[name],) = axes.plot(*means.T, marker="o", markersize=3, **style)
    top = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([0, top], [0, top], color=LIGHT, zorder=0)
    axes.set(xlabel="Predicted risk", ylabel=f"Observed {result.settings.specification.outcome_name}", aspect="equal")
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
