"""The figures of adjusted means. Each fills an empty matplotlib figure."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from herdstat.data.dates import as_dates
from herdstat.data.numbers import is_number
from herdstat.model.fitted import Model
from herdstat.model.means import Adjusted, Axis
from herdstat.report.style import PALETTE, legend
from herdstat.report.views.findings import is_prevalence, measure
from herdstat.report.views.means import MOST_SERIES, is_curve
from herdstat.report.views.model import MOST_PANELS

if TYPE_CHECKING:
    from herdstat.model.means import Means
    from herdstat.model.result import Fit

_MARKERS = "osD^vP"


def means(figure: Figure, result: "Means") -> None:
    """Interactions are lines in one panel while they are few, and otherwise panels."""
    found, observed = _upright(result.adjusted, result.observed)
    count = len(found.means) // len(found.of)
    if count <= MOST_SERIES:
        return _panel(figure.subplots(), result.model, found, range(count), observed)
    shown = min(count, 24)
    panels = figure.subplots(math.ceil(shown / 3), 3, sharex=True, sharey=True, squeeze=False).ravel()
    for series, axes in enumerate(panels[:shown]):
        _panel(axes, result.model, found, [series], observed)
        axes.set(title=found.cell_names()[series * len(found.of)][1], xlabel="", ylabel="")
    for axes in panels[shown:]:
        axes.remove()
    figure.supxlabel(found.of.name + (f" (the first {shown} of {count} panels)" if shown < count else ""))
    figure.supylabel(_capital(measure(result.model)))
    return None


def findings(figure: Figure, result: "Fit") -> None:
    """A panel for each predictor. With the rows at hand, a number gets its whole curve."""
    described = sorted((each for each in result.description.findings if each.means), key=lambda each: each.test.p)[
        :MOST_PANELS
    ]
    grids = [each.means for each in result.description.findings if each in described and each.means]
    panels = figure.subplots(math.ceil(len(grids) / 2), min(2, len(grids)), squeeze=False).ravel()
    for axes, found in zip(panels, grids, strict=False):
        along, *others = sorted((found.of, *found.by), key=lambda axis: -len(axis.levels) if axis.levels else -math.inf)
        if result.estimation and along.numbers:
            found = result.means(along.name, [axis.name for axis in others]).adjusted
        found = _upright(found, None)[0]
        _panel(axes, result.model, found, range(min(MOST_SERIES, len(found.means) // len(found.of))), None)
    for axes in panels[len(grids) :]:
        axes.remove()


def _upright(found: Adjusted, observed: pd.DataFrame | None) -> tuple[Adjusted, pd.DataFrame | None]:
    """With time or the longer column along the axis, and the few levels that are compared as lines."""
    if len(found.by) != 1 or not found.of.levels or len(found.of) > MOST_SERIES:
        return found, observed
    (by,) = found.by
    if len(by) < len(found.of) or (len(by) == len(found.of) and not _is_ordered(by)):
        return found, observed
    turned = found.means.reshape(len(by), len(found.of), 3).transpose(1, 0, 2).reshape(-1, 3)
    if observed is not None:
        places = observed["panel"].astype(int)
        observed = observed.assign(panel=observed["x"].round(), x=places if by.levels else np.array(by.numbers)[places])
    return Adjusted(by, (found.of,), found.at, turned, found.pairs[:0], found.contrasts[:0]), observed


def _is_ordered(axis: Axis) -> bool:
    return all(map(is_number, axis.levels))


def _panel(axes: Axes, model: Model, found: Adjusted, series: Any, observed: pd.DataFrame | None) -> None:
    of, handles = found.of, []
    x = np.array(of.numbers or (list(map(float, of.levels)) if _is_ordered(of) else range(len(of))), float)
    room = float(np.diff(np.sort(x)).min()) if len(x) > 1 else 1.0
    for place, index in enumerate(series):
        mean, lower, upper = found.means[index * len(of) : (index + 1) * len(of)].T
        colour, marker = PALETTE[place], _MARKERS[place]
        shift = 0.0 if is_curve(found) else room * min(0.12, 0.5 / len(series)) * (place - (len(series) - 1) / 2)
        at = as_dates(x + shift) if of.is_date else x + shift
        if is_curve(found):
            axes.fill_between(at, lower, upper, color=colour, alpha=0.18, linewidth=0)
            handles += axes.plot(at, mean, color=colour, linestyle=("-", "--", "-.", ":")[place % 4])
        else:
            axes.vlines(at, lower, upper, color=colour)
            handles += axes.plot(
                at, mean, marker, color=colour, linestyle="-" if _is_ordered(of) else "none", linewidth=1
            )
        if observed is not None and len(own := observed[observed["panel"] == index]):
            where = own["x"].to_numpy() if of.numbers else x[own["x"].round().astype(int)] + shift + 0.04 * room
            sizes = 8 + 40 * np.sqrt(own["n"] / observed["n"].max())
            where = as_dates(where) if of.is_date else where
            axes.scatter(where, own["mean"], sizes, colour, marker=marker, alpha=0.3, linewidths=0)
    if of.is_date:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator := AutoDateLocator(maxticks=7)))
        axes.xaxis.set_major_locator(locator)
    elif is_curve(found):
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=bool(np.ptp(x) > 3)))
    else:
        labels = of.texts()
        axes.set_xticks(x, labels, rotation=90 if sum(len(label) + 2 for label in labels) > 45 else 0)
        axes.set_xlim(x.min() - room / 2, x.max() + room / 2)
    if model.family.link != "identity" and not model.meaning.scores:
        axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    if is_prevalence(model):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=of.name, ylabel=_capital(measure(model)))
    if len(handles) > 1:
        legend(axes, handles, [found.cell_names()[index * len(of)][1] for index in series])


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
