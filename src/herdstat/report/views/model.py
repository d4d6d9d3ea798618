"""A fitted model in words, tables and figures, and the test between two."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.formula.matrix import INTERCEPT
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.report.views.checks import check_methods, check_plots, verdicts
from herdstat.report.views.findings import averaging, effects_table, headline, measure, score_coding
from herdstat.report.views.methods import (
    integration,
    interval_methods,
    means_methods,
    model_methods,
    model_notes,
    rows_and_groups,
)
from herdstat.results.wording import DASH, interval, number, p_phrase, p_value, plural, told_apart

if TYPE_CHECKING:
    from herdstat.model.hypotheses import LikelihoodRatio
    from herdstat.model.result import Fit

MOST_PANELS = 6


def fit(result: "Fit") -> Document:
    model, description = result.model, result.description
    title = f"{model.family.title[0].upper()}{model.family.title[1:]} model of {model.specification.outcome_name}"
    notes = [*result.boundaries, *model_notes(model, description)]
    notes += [result.found_intervals.note] if result.found_intervals and result.found_intervals.note else []
    if not result.converged:
        answer = "The fit did not converge, so it gives no usable estimates. Try fewer terms or a simpler family."
        return Document(f"{title}: failed", [answer], notes=notes, methods=model_methods(model, description))
    meaning = f" The event is '{model.meaning.event}'." if model.meaning.event else ""
    meaning += score_coding(model)
    summary = (
        f"Fitted to {rows_and_groups(model, description)} by {integration(model)}.{meaning} "
        f"{'Restricted log' if model.specification.reml else 'Log'}-likelihood "
        f"{result.loglik:,.2f} with {plural(result.n_parameters, 'parameter')}; AIC {result.aic:,.1f}, BIC "
        f"{result.bic:,.1f}."
    )
    return Document(
        title,
        [*misfit(result), *headline(model, description.findings), summary],
        tables=[*term_tables(result), *ratio_tables(result), coefficient_table(result), *variance_tables(result)],
        plots=model_plots(result),
        checks=verdicts(result.checks),
        notes=notes,
        methods=fit_methods(result),
    )


def misfit(result: "Fit") -> list[str]:
    failed = [test for test in result.checks.tests if not test.passed] if result.checks else []
    return (
        [
            f"The model failed {'a check' if len(failed) == 1 else f'{len(failed)} checks'}, so read what follows "
            f"with care. {failed[0].verdict} {failed[0].advice}"
        ]
        if failed
        else []
    )


def fit_methods(result: "Fit") -> str:
    model, tests = result.model, result.description.tests
    sentences = [model_methods(model, result.description), interval_methods(model, result.interval)]
    if tests:
        kind = "F tests" if any(test.residual_df < math.inf for test in tests) else "Wald tests"
        sentences.append(
            f"Terms were assessed by type II {kind}{', in both parts jointly' if model.family.zero_name else ''}."
        )
    if len(model.particulars.edges.places):
        sentences.append("Infinite estimates have one-sided profile-likelihood limits, and likelihood-ratio tests.")
    if any(finding.means for finding in result.description.findings):
        sentences.append(means_methods(model))
    return " ".join(sentences) + check_methods(result.checks)


def term_tables(result: "Fit") -> list[ShownTable]:
    tests = result.tests
    frame = pd.DataFrame(
        {
            "Term": tests["label"],
            "df": tests["df"],
            "F": tests["statistic"],
            "Residual df": tests["residual_df"],
            "p": tests["p"],
        }
    )
    has_two_parts = result.model.family.zero_name and not result.model.summary.idle_zero_part
    notes = ["Each term is tested in both parts at once."] if has_two_parts else []
    if (is_ratio := tests["by_likelihood"]).any():
        frame.loc[is_ratio, "Term"] += " *"
        frame.loc[is_ratio, ["F", "Residual df"]] = math.nan
        notes.append(
            "* By a likelihood-ratio test, with a weak prior on the zero part, since an F test fails where few zeros "
            "fix that part."
            if result.model.family.without_zero_part() and not result.model.summary.idle_zero_part
            else "* By a likelihood-ratio test, since an infinite coefficient has no F test."
        )
    table = ShownTable("Tests of terms", frame, {"Residual df": _freedom, "p": p_value}, " ".join(notes))
    return [*effects_table(result.model, result.description.findings), *([table] if len(tests) else [])]


def _freedom(df: float) -> str:
    return DASH if math.isnan(df) else "∞" if df >= 1e6 else f"{df:,.0f}" if df >= 100 else f"{df:.1f}"


def ratio_tables(result: "Fit") -> list[ShownTable]:
    tables, model = [], result.model
    for (part, kind), rows in result.ratios.groupby(["part", "kind"], sort=False):
        if rows["ratio"].isna().all():
            continue
        texts = [told_apart(*values, null=1) for values in rows[["ratio", "lower", "upper"]].to_numpy().tolist()]
        limits = [DASH if lower == upper == DASH else f"{lower} to {upper}" for _, lower, upper in texts]
        frame = pd.DataFrame(
            {"Term": rows["label"], "Ratio": [text[0] for text in texts], "95% interval": limits, "p": rows["p"]}
        )
        note = (
            "These compare the count part only; they are not ratios of the overall mean."
            if part == "mean" and model.family.zero_name
            else ""
        )
        note = f"Both parts together, {averaging(model)}." if part == "overall" else note
        tables.append(
            ShownTable(
                str(kind).replace("ratio", "ratios", 1).capitalize(),
                frame,
                {"p": p_value},
                note,
                in_terminal=part != "overall" or not any(each.means for each in result.description.findings),
            )
        )
    return tables


def coefficient_table(result: "Fit", in_terminal: bool = True) -> ShownTable:
    rows = result.coefficients
    columns = {
        "Part": rows["part"],
        "Term": rows["label"],
        "Estimate": rows["estimate"].where(rows["se"].notna() | (rows["estimate"].abs() == math.inf)),
        "SE": rows["se"],
        "95% interval": list(map(interval, rows["lower"], rows["upper"])),
        "p": rows["p"],
    }
    frame = pd.DataFrame(columns).drop(columns=[] if rows["part"].nunique() > 1 else ["Part"])
    frame = frame[rows["part"] != "zero"] if result.model.summary.idle_zero_part else frame
    notes = ["A dash marks what these data cannot estimate."] if rows["se"].isna().any() else []
    if (rows["part"] == "dispersion").any() and result.model.family.dispersion:
        notes.append(f"The dispersion part is the logarithm of the {result.model.family.dispersion.name}.")
    return ShownTable("Coefficients", frame, {"p": p_value}, " ".join(notes), in_terminal)


def variance_tables(result: "Fit") -> list[ShownTable]:
    rows, notes = [], [parameter.meaning for parameter in result.model.family.parameters if parameter.meaning]
    for row in result.random.to_dict("records"):
        if row["part"] == "zero" and result.model.summary.idle_zero_part:
            continue
        source = f"{row['group']} (zero part)" if row["part"] == "zero" else row["group"]
        term = "SD" if row["term"] == INTERCEPT else f"SD of {row['term']}"
        rows.append(
            [
                source,
                term,
                row["sd"],
                interval(row["lower"], row["upper"]),
                row["levels"],
                ", ".join(map(number, row["correlations"])),
            ]
        )
        if not math.isnan(rho := row.get("rho", math.nan)):
            rows.append([source, "rho", told_apart(rho, null=1)[0], "", None, ""])
            notes.append(f"Effects of {row['term']} that are t apart correlate at rho^t.")
    rows += [
        ["Between rows", row.term, row.estimate, interval(row.lower, row.upper), None, ""]
        for row in result.shapes.itertuples()
    ]
    frame = pd.DataFrame(rows, columns=["Source", "Parameter", "Estimate", "95% interval", "Levels", "Correlations"])
    unused = [name for name in ("Levels", "Correlations") if not any(frame[name].dropna())]
    return [ShownTable("Variation", frame.drop(columns=unused), {"Levels": ",.0f"}, " ".join(notes))] if rows else []


def model_plots(result: "Fit") -> list[Plot]:
    model, plots = result.model, []
    if panels := min(MOST_PANELS, sum(finding.means is not None for finding in result.description.findings)):
        caption = f"The adjusted {measure(model)} by each predictor, with 95% intervals."
        plots.append(
            Plot(
                "means",
                caption,
                drawn("means.findings", result),
                (7.0, 3.8 if panels == 1 else 2.9 * math.ceil(panels / 2)),
            )
        )
    size = 1.3 * model.estimates.blocks.n_coefficients + len(result.description.overall)
    caption = f"{'Ratios' if model.family.ratio else 'Coefficients'} with 95% intervals."
    forest = Plot("ratios", caption, drawn("model.forest", result), (7.0, 1.8 + 0.26 * min(size, 55)))
    plots += [forest] if result.description.tests else []
    if panels := min(MOST_PANELS, int((result.random["sd"] > 0).sum())):
        caption = "Each group's own effect, ranked, with a 95% interval. Zero is the typical group."
        plots.append(Plot("effects", caption, drawn("model.effects", result), (7.0, 0.6 + 2.4 * panels)))
    if result.estimation:
        plots += check_plots(result)
    return plots or [forest]


def likelihood_ratio(result: "LikelihoodRatio") -> Document:
    finding = "fits clearly better" if result.p <= 0.05 else "does not fit clearly better"
    reference = {
        "F": (
            f"the F distribution on {result.df} and {_freedom(result.residual_df)} degrees of freedom, which allows "
            "for the size of the study"
        ),
        "chi-squared": "the chi-squared distribution",
        "boundary mixture": "a mixture of chi-squared distributions, since the smaller model lies on a boundary",
        "bootstrap": "a parametric bootstrap from the smaller model, since no chi-squared distribution applies",
    }[result.reference]
    frame = pd.DataFrame({"Model": ["Smaller", "Larger"], "Terms": result.models, "Log-likelihood": result.logliks})
    answer = (
        f"The larger model {finding}: the likelihood-ratio statistic is {result.statistic:,.2f} for "
        f"{plural(result.df, 'more parameter')} ({p_phrase(result.p)}). The p-value comes from {reference}."
    )
    return Document(
        "Likelihood-ratio test",
        [answer],
        tables=[ShownTable("", frame, {"Log-likelihood": ",.2f"})],
        plots=[Plot("likelihoods", "The two models' log-likelihoods.", drawn("model.likelihoods", result), (7.0, 2.0))],
        methods=f"Nested models were fitted by maximum likelihood to the same {result.n:,} rows and compared by a "
        f"likelihood-ratio test, against {reference}.",
    )
