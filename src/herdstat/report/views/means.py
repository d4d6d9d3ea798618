"""Adjusted means in words, tables and figures."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.model.means import Adjusted, leads_with_ratios
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.report.views import findings
from herdstat.report.views.methods import interval_methods, means_methods
from herdstat.results.wording import listed, p_value, plural, with_limits

if TYPE_CHECKING:
    from herdstat.model.means import Means

MOST_SERIES = 6


def means(result: "Means") -> Document:
    model, found = result.model, result.adjusted
    measure, names, coverage = findings.measure(model), found.cell_names(), f"{100 * result.level:g}%"
    groups = findings.grouping_names(model)
    held = listed(f"{axis.name} at {axis.texts()[0]}" for axis in found.at)
    meaning = f"Each mean sets {listed(axis.name for axis in (found.of, *found.by))} in all {plural(result.n, 'row')}"
    meaning += f", with {held}," if held else ""
    meaning += " and averages their predictions" + (f" for a new {groups}." if groups else ".")
    meaning += f" So each {groups} counts alike, however many rows it has." if groups and " and " not in groups else ""
    meaning += findings.score_coding(model) + findings.exposure(model, result.given.keys())
    lead = findings.contrast_sentence(model, found) if len(found.pairs) else findings.curve_sentence(model, found)
    empty = [
        " at ".join(filter(None, [f"{found.of.name} {own}", where]))
        for (own, where), mean in zip(names, found.means[:, 0].tolist(), strict=True)
        if math.isnan(mean)
    ]
    notes = (
        [
            f"These data cannot estimate the mean for {listed(empty, 'or', most=8)}, which is left empty. It needs a "
            "combination of levels that the data lack, so try by or at."
        ]
        if empty
        else []
    )
    places = found.places()
    columns = {
        axis.name: [axis.texts()[at] for at in own] for axis, own in zip((*found.by, found.of), places.T, strict=True)
    }
    table = pd.concat(
        [
            pd.DataFrame(columns),
            pd.DataFrame(
                [
                    [findings.mean_text(model, mean), findings.mean_limits(model, *limits)]
                    for mean, *limits in found.means.tolist()
                ],
                columns=["Prevalence" if findings.is_prevalence(model) else "Mean", f"{coverage} interval"],
            ),
        ],
        axis=1,
    )
    caption = f"The adjusted {measure} with its {coverage} {'band' if is_curve(found) else 'interval'}."
    caption += (
        " Pale points are the raw means of the data, and larger where they hold more rows." if result.sample else ""
    )
    return Document(
        f"Adjusted {measure} by {listed(axis.name for axis in (found.of, *found.by))}",
        [f"{lead}.", meaning],
        tables=[ShownTable("Adjusted means", table), *_contrasts(result, coverage)],
        plots=[Plot("means", caption, drawn("means.means", result), figure_size(found))],
        notes=[*notes, *model.boundaries],
        methods=f"{means_methods(model)} {interval_methods(model, result.interval, result.level)}",
    )


def _contrasts(result: "Means", coverage: str) -> list[ShownTable]:
    model, found = result.model, result.adjusted
    scale = 100 if findings.is_prevalence(model) else 1
    rows = [
        [
            label,
            with_limits(row[0], row[1], row[2], 1),
            with_limits(scale * row[3], scale * row[4], scale * row[5], 0),
            row[6],
        ]
        for label, row in zip(found.contrast_labels(), found.contrasts.tolist(), strict=True)
    ]
    headings = ["Ratio", "Difference", "p"]
    frame = pd.DataFrame(rows, columns=["Contrast" if found.of.name in headings else found.of.name, *headings])
    note = f"In brackets, {coverage} intervals."
    if len(found.pairs) > len(found.means) // len(found.of):
        note += (
            " They and the p-values are "
            f"simultaneous{' within each ' + listed(axis.name for axis in found.by) if found.by else ''}."
        )
    note += " Differences are in percentage points." if scale > 1 else ""
    frame = frame if leads_with_ratios(model) else frame.drop(columns="Ratio")
    return [ShownTable("Contrasts", frame, {"p": p_value}, note)] if rows else []


def is_curve(found: Adjusted) -> bool:
    return len(found.of.numbers) > 8


def figure_size(found: Adjusted) -> tuple[float, float]:
    panels = len(found.means) // len(found.of)
    return (
        (7.0, 4.0)
        if panels <= MOST_SERIES or (found.of.levels and len(found.of) <= MOST_SERIES)
        else (7.0, 0.8 + 2.0 * math.ceil(min(panels, 24) / 3))
    )
