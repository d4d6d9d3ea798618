"""The power of a trial, or the precision of a survey, in words, a table and a curve."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from herdstat import __version__
from herdstat.families.accuracy import described
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.results.wording import covariate_value, listed, percent, plural

if TYPE_CHECKING:
    from herdstat.sizing.power import Power


def power(result: "Power") -> Document:
    table, assumed = result.table, result.assumptions
    is_survey = "precision" in assumed
    has_effect = is_survey or len(set(assumed["means"])) > 1 or len(set(assumed.get("zero", ()))) > 1
    heading = "Precise enough" if is_survey else "Power" if has_effect else "False alarms"
    frame = pd.DataFrame(
        {
            "Herds": table["herds"],
            "Animals in each": table["animals"],
            "Animals in all": table["herds"] * table["animals"],
            heading: table["power"],
            "95% interval": [
                f"{percent(low, 1)} to {percent(high, 1)}" for low, high in table[["lower", "upper"]].to_numpy()
            ],
        }
        | ({"Typical margin": table["margin"]} if is_survey else {})
    )
    formats = {heading: lambda share: percent(share, 1), "Typical margin": lambda share: f"±{100 * share:.3g}"}
    runs = f"{result.replicates:,} simulated {'surveys' if is_survey else 'trials'}"
    note = f"Each row is from {runs}, and its interval is the error of that simulation."
    note += " Margins are in percentage points." if is_survey else ""
    truth = _survey(assumed, result.alpha) if is_survey else _trial(assumed, result.alpha)
    rates = " to ".join(dict.fromkeys(percent(table["power"].agg(end), 1) for end in ("min", "max")))
    lead = _needed(result) if has_effect else f"With no effect, {rates} of trials were significant all the same."
    mark = result.target if has_effect else result.alpha
    share = "surveys that were precise enough" if is_survey else "trials that were significant"
    caption = f"The share of simulated {share}, with the error of the simulation. Dashes mark {100 * mark:g}%."
    return Document(
        "Size of a prevalence survey" if is_survey else "Power of a trial",
        [lead, truth],
        tables=[ShownTable("Designs", frame, formats, note)],
        plots=[Plot("power", caption, drawn("power.curve", table, heading, mark))],
        notes=[] if is_survey else _notes(result),
        methods=f"Each design was judged from {runs}. {truth} The calculation used herdstat {__version__}.",
    )


def _needed(result: "Power") -> str:
    assumed, table, sentences = result.assumptions, result.table, []
    goal = f"{100 * result.target:g}% power"
    if "precision" in assumed:
        goal = f"a margin of ±{100 * assumed['precision']:g} percentage points in {100 * result.target:g}% of surveys"
    reached = result.needed.dropna()
    designs = [
        f"{herds:,} herds of {plural(animals, 'animal')}" for animals, herds in reached[["animals", "herds"]].to_numpy()
    ]
    if designs:
        sentences.append(f"Of the designs tried, the fewest herds that give {goal} are {listed(designs, 'or')}.")
        sentences += ["That counts both arms together."] if assumed.get("randomise") == "herds" else []
    short = table[~table["animals"].isin(reached["animals"])]
    if len(short):
        best, which = short.sort_values(["herds", "animals"]).iloc[-1], listed(short["animals"].unique(), "or")
        sentences.append(
            (
                f"With {which} animals in a herd, no design does."
                if designs
                else f"No design that was tried gives {goal}."
            )
            + f" The largest, {best['herds']:,.0f} herds of {best['animals']:,.0f}, gives {percent(best['power'])}."
        )
    return " ".join(sentences)


def _sizes(assumed: Mapping[str, Any]) -> str:
    if not assumed["size_cv"]:
        return "All herds are of one size."
    return f"The herds' sizes vary, with an SD that is {percent(assumed['size_cv'])} of their mean."


def _survey(assumed: Mapping[str, Any], alpha: float) -> str:
    accuracies = assumed["sensitivity"], assumed["specificity"]
    test = "" if accuracies == (1, 1) else f", and the test has {described(*accuracies)}"
    return (
        f"The true prevalence is taken as {100 * assumed['prevalence']:g}%, with a correlation of {assumed['icc']:g} "
        f"within herds{test}. {_sizes(assumed)} The margin is half the width of the {100 * (1 - alpha):g}% interval."
    )


def _trial(assumed: Mapping[str, Any], alpha: float) -> str:
    first, second = (
        percent(mean, 1) if assumed["link"] == "logit" else covariate_value(mean) for mean in assumed["means"]
    )
    scale = "" if assumed["link"] == "identity" else f" on the {assumed['link']} scale"
    spread = [f"an SD of {covariate_value(assumed['herd_sd'])} between herds{scale}"]
    spread += [f"{name} {covariate_value(value)}" for name, value in assumed["parameters"].items()]
    if "zero" in assumed:
        chances = " and ".join(dict.fromkeys(map(percent, assumed["zero"])))
        spread.append(f"a zero part of {chances}, whose SD between herds is {covariate_value(assumed['zero_sd'])}")
    who = "Whole herds are randomised" if assumed["randomise"] == "herds" else "Animals are randomised within each herd"
    return (
        f"{who}, half to each arm. The {'prevalence' if assumed['link'] == 'logit' else 'mean'} is {first} in the "
        f"control arm and {second} in the treated one. The outcome is {assumed['title']}, with {listed(spread)}. "
        f"{_sizes(assumed)} The analysis is the mixed model {assumed['formula']}, with a two-sided test at the "
        f"{100 * alpha:g}% level that allows for few herds."
    )


def _notes(result: "Power") -> list[str]:
    assumed, notes = result.assumptions, []
    if "herd_sd_limits" in assumed:
        low, high = map(covariate_value, assumed["herd_sd_limits"])
        control = f" The control arm is as its '{assumed['control']}' arm." if assumed["control"] is not None else ""
        notes.append(
            f"The pilot's estimates are taken as true.{control} Its SD between levels of '{assumed['herd']}' could be "
            f"anything from {low} to {high}, and in a trial that randomises herds a higher one needs more of them."
        )
    if assumed.get("other_groups"):
        notes.append(
            f"Each herd has the levels of {listed(assumed['other_groups'])} that a pilot herd had. Its animals are "
            "rows of data, shared among those."
        )
    if failed := int(result.table["failed"].sum()):
        total = result.replicates * len(result.table)
        notes.append(f"{failed:,} of {total:,} simulated trials could not be fitted, and count as not significant.")
    return notes
