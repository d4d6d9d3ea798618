"""A model's checks in words, tables and figures."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, ShownTable, Verdict, drawn
from herdstat.report.views.methods import model_methods
from herdstat.results.wording import listed, number, p_phrase

if TYPE_CHECKING:
    from herdstat.model.checks import Checks
    from herdstat.model.result import Fit

_SUBJECTS = {
    "dispersion": "the dispersion of Pearson residuals",
    "zeros": "the number of zeros",
    "zeros by group": "the zeros in each group",
    "serial correlation": "the serial correlation of residuals",
    "changing spread": "changes in the spread of residuals",
    "curve": "curvature in the numeric predictors",
    "outliers": "the outliers",
}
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
    return [
        Verdict(
            test.name.capitalize(),
            test.passed,
            test.verdict if test.passed else f"{test.verdict[:-1]} ({p_phrase(test.p)}). {test.advice}",
        )
        for test in tests
    ]


def check_methods(found: "Checks | None") -> str:
    """A sentence to add to the methods, which names only the checks that were made."""
    if found is None:
        return ""
    subjects = listed(_SUBJECTS[test.name] for test in found.tests)
    return (
        f" Fit was checked by comparing {subjects} with those of {found.simulations:,} outcomes simulated from the "
        "fitted model."
    )


def checks(result: "Checks") -> Document:
    failed, model = [test for test in result.tests if not test.passed], result.description.model
    answer = (
        f"The model does not fit the data's {listed(test.name for test in failed)}. {failed[0].advice}"
        if failed
        else f"No alarm was raised about the data's {listed((test.name for test in result.tests), 'or')}."
    )
    answer += "" if failed else " The checks cannot show that a predictor or a grouping is missing."
    bins = result.frequencies
    frame = pd.DataFrame(
        {
            "Value": list(map(bin_label, bins["from"], bins["to"])),
            "Observed": bins["observed"],
            "Expected": bins["expected"],
        }
    )
    return Document(
        f"Checks of the {model.family.title} model of {model.specification.outcome_name}",
        [answer],
        tables=[ShownTable("Rows by size of outcome", frame, {"Expected": ",.1f"})],
        plots=check_plots(result),
        checks=verdicts(result),
        methods=model_methods(model, result.description) + check_methods(result),
    )


def bin_label(lowest: float, highest: float) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if value == round(value) else number(value)

    if math.isinf(lowest):
        return f"up to {text(highest)}"
    return text(lowest) + ("+" if math.isinf(highest) else "" if lowest == highest else f" to {text(highest)}")
