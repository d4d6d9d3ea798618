"""What to expect in each herd, in the words of a vet to a farmer."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.report.views.risk import model_methods
from herdstat.results.wording import DASH, listed, percent, plural

if TYPE_CHECKING:
    from herdstat.risk.prediction import HerdOutlook, HerdReport

Row = dict[Any, Any]

MOST_DRAWN = 40
_OUTLOOKS = {0.9: "very likely", 2 / 3: "likely", 1 / 3: "uncertain", 0.1: "unlikely", 0.0: "very unlikely"}


def outlook_of(chance: float) -> str:
    return next((words for least, words in _OUTLOOKS.items() if chance >= least), DASH)


def herd_report(result: "HerdReport") -> Document:
    settings, nouns, table, alarm = result.settings, result.settings.nouns, result.table, _stated(result.alarm)
    table.columns = ["name", *table.columns[1:]]
    rows = table.assign(name=table["name"].astype(str)).to_dict("records")
    pages = [(row, outlook) for row, outlook in zip(rows, result.outlooks, strict=False) if outlook]
    if len(rows) == len(pages) == 1:
        page = _page(result, *pages[0], with_figure=True)
        return Document(page.title, [*page.answer, *page.notes], plots=page.plots, methods=_methods(result))
    rows.sort(key=lambda row: -row["p_alarm"] if row["animals"] else 1)
    likely, scored = [row["name"] for row in rows if row["p_alarm"] > 0.5], [row for row in rows if row["animals"]]
    unsure = sum(outlook_of(row["p_alarm"]) == "uncertain" for row in scored)
    answer = [
        f"In {f'{len(likely):,}' if likely else 'none'} of {plural(len(scored), nouns.herd, nouns.herds)} "
        f"{'it is' if likely else 'is it'} more "
        f"likely than not that over {alarm} of the listed {nouns.animals} are cases"
        f"{': ' + listed(likely, most=8) if likely else ''}."
    ]
    if unsure:
        answer.append(
            f"In {plural(unsure, nouns.herd, nouns.herds)} it could well go either way. Test results from there would "
            "help to settle it."
        )
    columns = {
        settings.herd_column: [row["name"] for row in rows],
        f"{nouns.animals.capitalize()} ": [row["animals"] for row in rows],
        "Expected": [row["prevalence"] for row in rows],
        "Could be": [f"{percent(row['lower'])} to {percent(row['upper'])}" if row["animals"] else DASH for row in rows],
        f"Chance of over {alarm}": [row["p_alarm"] for row in rows],
        "In words": [outlook_of(row["p_alarm"]) for row in rows],
        "Flagged": [row["flagged"] for row in rows],
    }
    note = (
        f"Expected is the share of the listed {nouns.animals} that are cases. It lies in the range beside it at least "
        f"{_times(result.level)}. The highest chances come first. Flagged {nouns.animals} have the highest risks, "
        "which picks out cases only as well as the model's validation shows."
    )
    formats: dict[str, Callable[[float], str]] = {"Expected": percent, f"Chance of over {alarm}": _chance}
    shown = scored[:MOST_DRAWN]
    caption = (
        f"The dot is the expected share of cases, and the line is what it could be. The dashed line is at {alarm}."
    )
    if len(shown) < len(scored):
        caption += f" These are the {len(shown)} {nouns.herds} that are most likely to be above it."
    notes = [f"A report has a page for each of the first {len(pages):,}."] if len(result.outlooks) < len(rows) else []
    return Document(
        f"How much {settings.outcome_name} to expect in each {nouns.herd}",
        answer,
        [ShownTable("", pd.DataFrame(columns), formats, note)],
        [Plot("herds", caption, drawn("risk.herds", result, shown), (7.0, 1.0 + 0.22 * max(len(shown), 3)))],
        notes=notes,
        methods=_methods(result),
        handouts=lambda: _pages(result, pages, {row["name"] for row in shown}),
    )


def _stated(share: float) -> str:
    return f"{100 * share:g}%"


def _chance(chance: float) -> str:
    """A model is never certain."""
    return percent(min(max(chance, 1e-9), 1 - 1e-9))


def _times(level: float) -> str:
    return {0.95: "19 times in 20", 0.9: "9 times in 10"}.get(level, f"{_stated(level)} of the time")


def _pages(result: "HerdReport", pages: list[tuple[Row, "HerdOutlook"]], drawn_for: set[str]) -> Iterator[Document]:
    """Figures take long to draw, so in a long report only the herds of its main figure have one."""
    return (_page(result, row, outlook, row["name"] in drawn_for) for row, outlook in pages)


def _page(result: "HerdReport", row: Row, outlook: "HerdOutlook", with_figure: bool) -> Document:
    nouns = result.settings.nouns
    name = result.settings.outcome_name
    alarm = _stated(result.alarm)
    size = row["animals"]
    expected = row["prevalence"] * size
    low, high = (round(row[end] * size) for end in ("lower", "upper"))
    words = outlook_of(row["p_alarm"])
    over = f"more than {alarm} of these {nouns.animals} are cases of {name}"
    headline = f"It is uncertain whether {over}" if words == "uncertain" else f"It is {words} that {over}"
    count = "less than one case" if expected < 0.75 else f"about {plural(round(expected), 'case')}"
    span = (
        f"{low:,}" if low == high else f"from {low:,} to {high:,} ({percent(row['lower'])} to {percent(row['upper'])})"
    )
    sources = [f"the records of these {nouns.animals}", f"what was seen in other {nouns.herds}"]
    if outlook.has_opinion:
        sources.append(f"expert opinion of this {nouns.herd}")
    if outlook.tested:
        sources.append(f"the {outlook.tested:,} tested here, of which {outlook.positive:,} tested positive")
    notes = [f"This is a forecast, not a diagnosis. It rests on {listed(sources)}."]
    if 0.1 <= row["p_alarm"] < 0.9:
        notes.append(f"{'More test' if outlook.tested else 'Test'} results from this {nouns.herd} would make it surer.")
    caption = f"How likely each number of cases is. Orange is more than {alarm} of the {nouns.animals}."
    figure = Plot("herds", caption, drawn("risk.cases", result, outlook.chances), (7.0, 2.6))
    return Document(
        f"How much {name} to expect in {nouns.herd} {row['name']}",
        [
            f"{headline}: the chance is {_chance(row['p_alarm'])}.",
            f"Among the {plural(size, nouns.animal)} listed, expect {count} ({percent(row['prevalence'])}). At least "
            f"{_times(result.level)}, the true number is {span}.",
        ],
        plots=[figure] if with_figure else [],
        notes=notes,
    )


def _methods(result: "HerdReport") -> str:
    nouns, outlooks = result.settings.nouns, [each for each in result.outlooks if each]
    known = ["expert opinion"] if any(each.has_opinion for each in outlooks) else []
    known += [f"the results of tested {nouns.animals}"] if any(each.tested for each in outlooks) else []
    return (
        f"{model_methods(result.settings)} The distribution of each {nouns.herd}'s number of cases was averaged over "
        f"the uncertainty in the parameters and in its own intercept{', given ' + listed(known) if known else ''}. "
        f"Ranges are its central {_stated(result.level)} intervals."
    )
