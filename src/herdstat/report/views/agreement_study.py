"""A simulation study in words, tables and figures."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat import __version__
from herdstat.agreement.replicates import ESTIMATORS
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.results.wording import DASH, listed, percent, plural

if TYPE_CHECKING:
    from herdstat.agreement.study import Study

_MEASURES = {
    "bias": ("Bias", 3),
    "variance": ("Variance", 4),
    "mse": ("MSE", 4),
    "coverage": ("Coverage", 3),
    "width": ("Width", 3),
}


def study(result: "Study") -> Document:
    table, summary = result.table, result.summary
    scenarios = plural(table["scenario"].nunique(), "scenario")
    answer = [f"In each of {scenarios}, {result.replicates:,} data sets were simulated on the design {result.design}."]
    if summary["mse"].notna().any():
        best = summary.loc[summary["mse"].idxmin()]
        lead = (
            f"{best['estimator']} has the smallest mean squared error"
            if len(summary) > 1
            else "The mean squared error is"
        )
        answer[0] += (
            f" {lead}{',' if len(summary) > 1 else ''} {best['mse']:.4f}, with a mean bias of {best['bias']:+.3f}."
        )
    if result.interval:
        covered = (
            f"{row.estimator} {percent(row.coverage, 1)} (at worst {percent(row.least_coverage, 1)})"
            for row in summary.itertuples()
        )
        answer.append(f"The 95% {result.interval} intervals covered the true ICC as follows: {listed(covered)}.")
    truths = table[["scenario", *result.varied, "truth"]].rename(columns=truth_label)
    note = "In brackets, the Monte Carlo standard error."
    plots = [
        Plot(
            "errors",
            "Each scenario's bias, root mean squared error and coverage.",
            drawn("agreement.errors", result),
            (7.0, 5.5),
        )
    ]
    if surface_axes(result):
        caption = "The true ICC (grey) and the mean estimate (blue) over the grid of variances."
        plots.insert(0, Plot("surface", caption, drawn("agreement.surface", result), (7.6, 4.2)))
    return Document(
        "Estimators of the ICC, by simulation",
        answer,
        tables=[
            ShownTable("Mean over the scenarios", _with_errors(summary, result), note=note),
            ShownTable("Scenarios", truths.drop_duplicates("Scenario"), in_terminal=len(table) == len(summary)),
            ShownTable(
                "By scenario",
                pd.concat([truths["Scenario"], _with_errors(table, result)], axis=1),
                note=note,
                in_terminal=False,
            ),
        ],
        plots=plots,
        notes=[f"{name} is {ESTIMATORS[name]}." for name in summary["estimator"]],
        methods=f"Outcomes were simulated from a {result.family} mixed model on the design {result.design}, "
        f"{result.replicates:,} times in each of {scenarios}, in herdstat {__version__}. Every estimator was applied "
        "to the same data sets, and compared with the true ICC on the observed scale (Aly et al. 2014).",
    )


def truth_label(column: str) -> str:
    if column.startswith("variance_"):
        return f"Variance of {column.removeprefix('variance_')}"
    return "True ICC" if column == "truth" else column.capitalize()


def surface_axes(result: "Study") -> list[str]:
    """The two truths that form a grid, if there are two with three values or more."""
    table = result.table
    gridded = [name for name in result.varied if table[name].nunique() > 2]
    return gridded if len(gridded) == 2 else []


def _with_errors(table: pd.DataFrame, result: "Study") -> pd.DataFrame:
    columns = {"Estimator": table["estimator"].tolist()}
    for name, (heading, digits) in list(_MEASURES.items())[: 5 if result.interval else 3]:
        columns[heading] = [
            DASH if math.isnan(value) else f"{value:.{digits}f} ({error:.{digits}f})".replace("(0.", "(.")
            for value, error in zip(table[name], table[f"{name}_se"], strict=True)
        ]
    return pd.DataFrame(columns)
