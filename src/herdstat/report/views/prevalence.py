"""A prevalence survey in words, tables and figures."""

import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from herdstat import __version__
from herdstat.data.nouns import HERD, Noun, noun_for
from herdstat.families.accuracy import described, value_of
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.results.wording import DASH, covariate_value, group_names, listed, percent, with_limits

if TYPE_CHECKING:
    from herdstat.survey.prevalence import Prevalence

MOST_DRAWN = 40
_FEW_HERDS = 8


def prevalence(result: "Prevalence") -> Document:
    table, overall, coverage = result.table, result.overall.to_dict("records")[0], f"{100 * result.level:g}%"
    names = group_names(table[list(result.by)])
    shown = pd.concat([table, result.overall], ignore_index=True) if result.by else table
    labels = table[list(result.by)].map(covariate_value).rename(columns=lambda name: f"{name} ")
    if result.by:
        labels.loc[len(labels)] = ["All", *[""] * (len(result.by) - 1)]
    noun = _noun(result)
    main = {noun.member.many.capitalize(): shown["n"]}
    main |= {noun.many.capitalize(): shown["herds"]} if result.clustered else {}
    main |= {"Positive": shown["positive"]}
    if "apparent" in table:
        main["Apparent"] = shown["apparent"].map(_share)
    main["True prevalence" if "apparent" in table else "Prevalence"] = shown["prevalence"].map(_share)
    main[f"{coverage} interval"] = list(map(_limits, shown["lower"], shown["upper"]))
    if result.clustered or result.weights:
        main["Design effect"] = shown["design_effect"]
    tables = [ShownTable("Prevalence", labels.assign(**main), {"Design effect": ".1f"})]
    brackets = f"In brackets, {coverage} intervals."
    if "mean" in table:
        means = {
            heading: list(map(with_limits, shown[name], shown[f"{name}_lower"], shown[f"{name}_upper"]))
            for heading, name in (("Mean of all", "mean"), ("Intensity: mean of the positive", "intensity"))
        }
        tables.append(ShownTable(f"Mean {result.column}", labels.assign(**means), note=brackets))
    rest = "" if len(table) <= MOST_DRAWN else f" These are the first {MOST_DRAWN} groups."
    dots = (
        f" Pale points are the shares that tested positive in each {noun.one}, larger for more {noun.member.many}."
        if result.clustered
        else ""
    )
    size = (7.0, 1.3 + 0.42 * min(len(table), MOST_DRAWN))
    caption = f"The {_measure(overall)} with its {coverage} interval.{dots}{rest}"
    plots = [Plot("prevalence", caption, drawn("prevalence.intervals", result, names[:MOST_DRAWN]), size)]
    if len(result.classes):
        note = f"The classes are {listed(dict.fromkeys(class_names(result.classes)))}. {brackets}"
        tables.append(ShownTable("Intensity classes", _classes(result), note=note))
        caption = f"The share of all {noun.member.many} in each class of intensity.{rest}"
        plots.append(Plot("classes", caption, drawn("prevalence.classes", result, names[:MOST_DRAWN]), size))
    return Document(
        f"Prevalence: {result.column}" + (f" by {listed(result.by)}" if result.by else ""),
        [" ".join(filter(None, sentences)) for sentences in _answer(result, overall, names, coverage)],
        tables=tables,
        plots=plots,
        notes=_notes(result, names),
        methods=_methods(result, coverage),
    )


def _noun(result: "Prevalence") -> Noun:
    return noun_for(result.herd[-1]) if result.herd else HERD


def _share(value: float) -> str:
    return f"{value:.0%}" if value in (0, 1) else percent(value, 1 if 0.01 <= value <= 0.99 else 2)


def _limits(lower: float, upper: float) -> str:
    return DASH if math.isnan(lower) else f"{_share(lower)} to {_share(upper)}"


def _measure(row: dict[Any, Any]) -> str:
    return "true prevalence" if "apparent" in row else "prevalence"


def _answer(result: "Prevalence", row: dict[Any, Any], names: list[str], coverage: str) -> list[list[str]]:
    table, noun = result.table, _noun(result)
    lead = [
        f"The {'overall ' if result.by else ''}{_measure(row)} is {_share(row['prevalence'])} ({coverage} interval "
        f"{_limits(row['lower'], row['upper'])})."
    ]
    if table["prevalence"].nunique() > 1:
        ends = (table["prevalence"].idxmin(), table["prevalence"].idxmax())
        lead.append(
            "It ranges from {} to {}.".format(*(f"{_share(table['prevalence'][at])} ({names[at]})" for at in ends))
        )
    rule = (
        f" ('{result.column}' is {result.event})"
        if result.event
        else f" ('{result.column}' above zero)"
        if "mean" in row
        else ""
    )
    herds = f", in {row['positive_herds']:,} of {noun.counted(row['herds'])}" if result.clustered else ""
    counted = [f"{row['positive']:,} of {noun.member.counted(row['n'])} tested positive{rule}{herds}."]
    if result.weights:
        counted.append(f"The estimates are weighted by '{result.weights}'.")
    if "apparent" in row:
        counted.append(
            f"The apparent prevalence of {_share(row['apparent'])} was corrected for a test with "
            f"{described(result.sensitivity, result.specificity)}."
        )
    if row["design_effect"] >= 1.05 and (result.clustered or result.weights):
        counted.append(
            f"The design effect is {row['design_effect']:.1f}: the survey is as precise as one of "
            f"{noun.member.counted(round(row['n'] / row['design_effect']))} picked singly at random."
        )
    if not ("mean" in row and row["positive"]):
        return [lead, counted]
    mean, intensity = (
        with_limits(row[name], row[f"{name}_lower"], row[f"{name}_upper"]) for name in ("mean", "intensity")
    )
    return [
        lead,
        counted,
        [f"The mean of '{result.column}' is {mean} in all {noun.member.many}, and {intensity} in the positive ones."],
    ]


def class_names(classes: pd.DataFrame) -> list[str]:
    def span(low: float, high: float) -> str:
        first, last = covariate_value(low), covariate_value(high)
        return f"{first} or more" if high == math.inf else f"{first} to under {last}" if low else f"under {last}"

    return [f"{name} ({span(low, high)})" for name, low, high in classes[["class", "from", "below"]].to_numpy()]


def _classes(result: "Prevalence") -> pd.DataFrame:
    frame = result.classes
    columns = {"Class": frame["class"], _noun(result).member.many.capitalize(): frame["n"]}
    for heading, name, prefix in (
        ("Share of the positive", "share", ""),
        ("Share of all", "prevalence", "prevalence_"),
    ):
        columns[heading] = [
            DASH if math.isnan(value) else f"{_share(value)} ({_limits(lower, upper)})"
            for value, lower, upper in frame[[name, f"{prefix}lower", f"{prefix}upper"]].to_numpy()
        ]
    return frame[list(result.by)].map(covariate_value).rename(columns=lambda name: f"{name} ").assign(**columns)


def _notes(result: "Prevalence", names: list[str]) -> list[str]:
    table = result.table
    herd, herds = _noun(result)
    notes = []

    def where(is_so: pd.Series) -> str:
        chosen = [name for name, flag in zip(names, is_so, strict=True) if flag]
        more = f"; and {len(chosen) - 4:,} more" if len(chosen) > 4 else ""
        return f" ({'; '.join(chosen[:4])}{more})" if result.by else ""

    if not result.clustered:
        notes.append(
            "Animals were taken as independent. If they come from several herds, give herd, or the interval is "
            "too narrow."
        )
    elif not result.herd:
        notes.append("Each row was taken as one herd. If a herd has several rows, give herd.")
    if (is_lone := table["herds"] == 1).any():
        notes.append(f"With one {herd}{where(is_lone)}, the interval is for that {herd} alone, and not for others.")
    if (is_few := table["herds"].between(2, _FEW_HERDS - 1)).any():
        notes.append(
            f"With under {_FEW_HERDS} {herds}{where(is_few)}, the interval is wide. More {herds} would narrow it most."
        )
    if "apparent" in table:
        if (is_low := table["apparent_upper"] < 1 - value_of(result.specificity)).any():
            notes.append(
                f"Fewer tested positive{where(is_low)} than false positives alone would give. Check the specificity."
            )
        if (is_high := table["apparent_lower"] > value_of(result.sensitivity)).any():
            notes.append(f"More tested positive{where(is_high)} than if all were infected. Check the sensitivity.")
        if "mean" in table:
            notes.append("The means and classes are of the counts as they were found, with no correction for the test.")
    return notes


def _methods(result: "Prevalence", coverage: str) -> str:
    weighted = f", weighted by {result.weights}" if result.weights else ""
    sentences = [f"Prevalence was the proportion of {_noun(result).member.many} that tested positive{weighted}."]
    if result.clustered:
        sentences.append(
            f"Its variance was found by linearisation with {listed(result.herd) or 'rows'} as clusters, and its "
            f"{coverage} interval by Korn and Graubard's method, with a floor on the design effect where few clusters "
            "had cases."
        )
    else:
        sentences.append(
            f"Its {coverage} interval was Clopper and Pearson's{', for the effective sample size' if weighted else ''}."
        )
    if "apparent" in result.table:
        sentences.append(
            f"True prevalence was estimated as by Rogan and Gladen, for "
            f"{described(result.sensitivity, result.specificity)}."
        )
    if isinstance(result.sensitivity, tuple) or isinstance(result.specificity, tuple):
        sentences.append("The test's uncertainty entered the interval by the method of variance estimates recovery.")
    if "mean" in result.table:
        sentences.append("Arithmetic means have t intervals on the log scale.")
    return " ".join([*sentences, f"The analysis used herdstat {__version__}."])
