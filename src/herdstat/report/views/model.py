"""A fitted model, its checks and its tests in words, tables and figures."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, Table, Verdict, drawn
from herdstat.report.views.model_words import integration, model_methods, model_notes, rows_and_groups
from herdstat.report.wording import DASH, interval, listed, number, p_phrase, p_value

if TYPE_CHECKING:
    from herdstat.model.checks import Checks
    from herdstat.model.nested import LikelihoodRatio
    from herdstat.model.result import Fit

_RATIO_TABLES = {
    "rate ratio": ("Rate ratios", ""),
    "odds ratio": ("Odds ratios", ""),
    "rate ratio within the count part": (
        "Rate ratios within the count part",
        "These compare the count part only; they are not ratios of the overall mean.",
    ),
    "odds ratio of an extra zero": ("Odds ratios of an extra zero", ""),
    "odds ratio of a zero": ("Odds ratios of a zero", ""),
    "ratio of overall means": ("Ratios of overall means", "Both parts together, averaged over the rows and groups."),
}
_INTERVAL_NAMES = {"wald": "Wald", "profile": "profile-likelihood", "bootstrap": "parametric bootstrap percentile"}
CHECK_METHODS = (
    " Fit was checked by comparing the dispersion of Pearson residuals, the number of zeros and the outliers with "
    "those of outcomes simulated from the fitted model, at the 5% level."
)


def fit(result: "Fit") -> Document:
    core = result.core
    title = f"{core.family.title[0].upper()}{core.family.title[1:]} model of {core.specification.outcome_name}"
    notes = [
        *result.boundaries,
        *model_notes(core),
        *([result.found_intervals.note] if result.found_intervals and result.found_intervals.note else []),
    ]
    if not result.converged:
        answer = "The fit did not converge, so it gives no usable estimates. Try fewer terms or a simpler family."
        return Document(f"{title}: failed", [answer], notes=notes, methods=model_methods(core))
    event = f" The event is '{core.event}'." if core.event else ""
    summary = (
        f"Fitted to {rows_and_groups(core)} by {integration(core)}.{event} Log-likelihood {result.loglik:,.2f} with "
        f"{result.n_parameters} parameters; AIC {result.aic:,.1f}, BIC {result.bic:,.1f}."
    )
    return Document(
        title,
        [findings(result), summary],
        tables=[*ratio_tables(result), coefficient_table(result), *variance_tables(result)],
        plots=model_plots(result),
        checks=verdicts(result.checks),
        notes=notes,
        methods=f"{model_methods(core)} {interval_methods(result)}" + CHECK_METHODS * bool(result.checks),
    )


def interval_methods(result: "Fit") -> str:
    method = result.found_intervals.method if result.found_intervals else "wald"
    return f"Intervals are 95% {_INTERVAL_NAMES[method]} intervals."


def findings(result: "Fit") -> str:
    """The terms whose intervals leave out 'no effect'."""
    name, family = result.core.specification.outcome_name, result.core.family
    if family.name == "gaussian":
        rows, neutral = result.coefficients.query("term != '(Intercept)'").rename(columns={"estimate": "ratio"}), 0
        rows, measure = rows.assign(kind=""), f"a difference in {name}"
    else:
        rows, neutral = result.ratios, 1
        measure = f"the mean of {name}" if family.is_count else f"the odds of {name}"
        if (rows["part"] == "overall").any():
            rows, measure = rows[rows["part"] == "overall"], f"the overall mean of {name}"
        elif family.zeros:
            rows, measure = rows[rows["part"] == "mean"], f"{name} within the count part"
    if rows.empty:
        return f"The model has no predictors of {name} to compare."
    clear = rows[(rows["lower"] > neutral) | (rows["upper"] < neutral)]
    if clear.empty:
        return f"No term has a clear link with {measure}."
    lead = (
        f"Clearly linked with {name}, as a difference" if neutral == 0 else f"Clearly linked with {measure}, as a ratio"
    )
    described = [
        f"{row.term} {ratio_text(row.ratio)} ({ratio_text(row.lower)} to {ratio_text(row.upper)})"
        for row in clear.itertuples()
    ]
    return f"{lead} with its 95% interval: {listed(described, most=6)}."


def ratio_text(value: float) -> str:
    """With more digits near 1, where three would hide the effect."""
    gap = abs(value - 1)
    return number(value, min(9, 1 - math.floor(math.log10(gap))) if 0 < gap < 0.01 else 3)


def ratio_tables(result: "Fit") -> list[Table]:
    ratios, tables = result.ratios, []
    for kind, (title, note) in _RATIO_TABLES.items():
        rows = ratios[ratios["kind"] == kind]
        if not len(rows) or (kind.endswith("zero") and result.core.summary.no_extra_zeros):
            continue
        limits = [
            DASH if math.isnan(lower) else f"{ratio_text(lower)} to {ratio_text(upper)}"
            for lower, upper in zip(rows["lower"], rows["upper"], strict=True)
        ]
        frame = pd.DataFrame({"Term": rows["term"], "Ratio": rows["ratio"], "95% interval": limits, "p": rows["p"]})
        tables.append(Table(title, frame, {"Ratio": ratio_text, "p": p_value}, note))
    return tables


def coefficient_table(result: "Fit", in_terminal: bool = True) -> Table:
    rows = result.coefficients
    columns = {
        "Part": rows["part"],
        "Term": rows["term"],
        "Estimate": rows["estimate"].where(rows["se"].notna()),
        "SE": rows["se"],
        "95% interval": list(map(interval, rows["lower"], rows["upper"])),
        "p": rows["p"],
    }
    frame = pd.DataFrame(columns).drop(columns=[] if result.core.family.zeros else ["Part"])
    note = "A dash marks what these data cannot estimate." if rows["se"].isna().any() else ""
    return Table("Coefficients", frame, {"p": p_value}, note, in_terminal)


def variance_tables(result: "Fit") -> list[Table]:
    core, rows = result.core, []
    for row in result.random.to_dict("records"):
        source = row["group"] + " (zero part)" * (row["part"] == "zero")
        term = "SD" if row["term"] == "(Intercept)" else f"SD of {row['term']}"
        rows.append([source, term, row["sd"], row["levels"], ", ".join(map(number, row["correlations"]))])
    if name := core.family.dispersion_name:
        value = core.family.reported_dispersion(core.estimates.dispersion)
        rows.append(["Between rows", name, value, None, ""])
    frame = pd.DataFrame(rows, columns=["Source", "Parameter", "Estimate", "Levels", "Correlations"])
    if result.found_intervals:
        limits = result.found_intervals.limits[:, core.estimates.n_coefficients :]
        frame.insert(3, "95% interval", list(map(interval, *limits)))
    unused = [name for name in ("Levels", "Correlations") if not any(frame[name].dropna())]
    note = {"theta": "A smaller theta means more overdispersion.", "phi": "The variance is 1 + phi times the mean."}
    return [Table("Variation", frame.drop(columns=unused), {"Levels": ",.0f"}, note.get(name or "", ""))] * bool(rows)


def model_plots(result: "Fit") -> list[Plot]:
    core, plots = result.core, []
    size = core.estimates.n_coefficients + len(core.description["overall"])
    what = "Coefficients" if core.family.name == "gaussian" else "Ratios"
    forest = Plot(
        "ratios", f"{what} with 95% intervals.", drawn("model.forest", result), (7.0, 1.8 + 0.3 * min(size, 45))
    )
    has_terms = any(name != "(Intercept)" for names in core.estimates.names for name in names)
    plots += [forest] * has_terms
    if panels := min(6, int((result.random["sd"] > 0).sum())):
        caption = "Each group's own effect, ranked, with a 95% interval. Zero is the typical group."
        plots.append(Plot("effects", caption, drawn("model.effects", result), (7.0, 0.6 + 2.4 * panels)))
    if result.estimation:
        plots += _check_plots(result)
    return plots or [forest]


def _check_plots(subject: "Fit | Checks") -> list[Plot]:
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


ROOTOGRAM = (
    "Observed frequencies hang from the expected curve, on a square-root scale. A bar that ends below the axis shows "
    "more rows than the model expects, and one that ends above it fewer. Bars of larger values span several."
)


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
        plots=_check_plots(result),
        checks=verdicts(result),
        methods=model_methods(result.core) + CHECK_METHODS,
    )


def bin_label(lowest: float, highest: float) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if value == round(value) else number(value)

    if math.isinf(lowest):
        return f"up to {text(highest)}"
    return text(lowest) + ("+" if math.isinf(highest) else "" if lowest == highest else f" to {text(highest)}")


def likelihood_ratio(result: "LikelihoodRatio") -> Document:
    finding = "fits clearly better" if result.p <= 0.05 else "does not fit clearly better"
    reference = {
        "chi-squared": "the chi-squared distribution",
        "boundary mixture": "a mixture of chi-squared distributions, since the smaller model lies on a boundary",
        "bootstrap": "a parametric bootstrap from the smaller model, since no chi-squared distribution applies",
    }[result.reference]
    frame = pd.DataFrame({"Model": ["Smaller", "Larger"], "Terms": result.models, "Log-likelihood": result.logliks})
    answer = (
        f"The larger model {finding}: the likelihood-ratio statistic is {result.statistic:,.2f} for {result.df} more "
        f"parameter{'s' * (result.df > 1)} ({p_phrase(result.p)}). The p-value comes from {reference}."
    )
    return Document(
        "Likelihood-ratio test",
        [answer],
        tables=[Table("", frame, {"Log-likelihood": ",.2f"})],
        plots=[Plot("likelihoods", "The two models' log-likelihoods.", drawn("model.likelihoods", result), (7.0, 2.0))],
        methods=f"Nested models were fitted by maximum likelihood to the same {result.n:,} rows and compared by a "
        f"likelihood-ratio test, against {reference}.",
    )
