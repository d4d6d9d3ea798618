"""A fitted model in words, tables and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, Table, drawn
from herdstat.report.views.checks import CHECK_METHODS, check_plots, verdicts
from herdstat.report.views.model_words import integration, model_methods, model_notes, rows_and_groups
from herdstat.report.wording import interval, listed, number, p_value, ratio_interval, ratio_text

if TYPE_CHECKING:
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


def ratio_tables(result: "Fit") -> list[Table]:
    ratios, tables = result.ratios, []
    for kind, (title, note) in _RATIO_TABLES.items():
        rows = ratios[ratios["kind"] == kind]
        if not len(rows) or (kind.endswith("zero") and result.core.summary.no_extra_zeros):
            continue
        limits = list(map(ratio_interval, rows["lower"], rows["upper"]))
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
        plots += check_plots(result)
    return plots or [forest]
