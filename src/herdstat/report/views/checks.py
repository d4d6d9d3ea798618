"""A model's checks in words, tables and figures."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, Table, Verdict, drawn
from herdstat.report.views.model_words import model_methods
from herdstat.report.wording import listed, number, p_phrase

if TYPE_CHECKING:
    from herdstat.model.checks import Checks
    from herdstat.model.result import Fit

CHECK_METHODS = (
    " Fit was checked by comparing the dispersion of Pearson residuals, the number of zeros and the outliers with "
    "those of outcomes simulated from the fitted model, at the 5% level."
)
ROOTOGRAM = (
    "Observed frequencies hang from the expected curve, on a square-root scale. A bar that ends below the axis shows "
    "more rows than the model expects, and one that ends above it fewer. Bars of larger values span several."
)


def check_plots(subject: "Fit | Checks") -> list[Plot]:
    return [
        Plot("rootogram", ROOTOGRAM, drawn("model.rootograms", [subject]), (7.0, 3.6)),
        Plot(
            "residuals",
            "Each row's place among outcomes simulated for it. If the model fits, the points follow the diagonal on "
            "the left, and the quartile lines on the right lie flat.",
            drawn("model.residuals", subject),
            (7.0, 3.4),
        ),
    ]


def verdicts(found: "Checks | None") -> list[Verdict]:
    tests = found.tests if found else ()
    return [Verdict(test.name.capitalize(), test.passed, f"{test.verdict} ({p_phrase(test.p)})") for test in tests]


def checks(result: "Checks") -> Document:
    failed = [test.name for test in result.tests if not test.passed]
    answer = (
        f"The model does not fit the data's {listed(failed)}."
        if failed
        else "The data look like data simulated from the model: no check raised an alarm."
    )
    bins = result.frequencies
    frame = pd.DataFrame(
        {
            "Value": list(map(bin_label, bins["from"], bins["to"])),
            "Observed": bins["observed"],
            "Expected": bins["expected"],
        }
    )
    return Document(
        f"Checks of the {result.core.family.title} model of {result.core.specification.outcome_name}",
        [answer],
        tables=[Table("Rows by size of outcome", frame, {"Expected": ",.1f"})],
        plots=check_plots(result),
        checks=verdicts(result),
        methods=model_methods(result.core) + CHECK_METHODS,
    )


def bin_label(lowest: float, highest: float) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if value == round(value) else number(value)

    if math.isinf(lowest):
        return f"up to {text(highest)}"
    return text(lowest) + ("+" if math.isinf(highest) else "" if lowest == highest else f" to {text(highest)}")
