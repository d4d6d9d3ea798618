"""A comparison of count models in words, tables and figures."""

import pandas as pd

from herdstat.counts.compare import CRITERIA, Comparison
from herdstat.report.document import Document, Plot, Table, drawn
from herdstat.report.views import checks, model
from herdstat.report.views.model_words import model_methods, model_notes, rows_and_groups
from herdstat.report.wording import listed, percent

# Differences in a criterion, as Chipeta et al. (2014) read them.
_INDISTINGUISHABLE, _CLEAR = 4.0, 10.0


def comparison(result: Comparison) -> Document:
    best, name = result.best, result.criterion.upper()
    failures = [f"The {family} model failed and is not ranked: {reason}" for family, reason in result.failures]
    at_boundary = [fit.family for fit in result.ranked[1:] if fit.boundaries]
    edges = [f"Some estimates of {listed(at_boundary)} are at a boundary; fit one alone to see which."]
    rootograms = Plot("rootograms", checks.ROOTOGRAM, drawn("model.rootograms", result.ranked), (7.0, 7.0))
    return Document(
        f"Count models of {best.core.specification.outcome_name}",
        [_choice(result), model.findings(best)],
        tables=[
            _ranking(result),
            *model.ratio_tables(best),
            model.coefficient_table(best, in_terminal=False),
            *model.variance_tables(best),
        ],
        plots=[rootograms, *(plot for plot in model.model_plots(best) if plot.name != "rootogram")],
        checks=checks.verdicts(best.checks),
        notes=[*failures, *best.boundaries, *edges * bool(at_boundary), *model_notes(best.core)],
        methods="Poisson and negative binomial models, each plain, zero-inflated and with a hurdle, were fitted to the "
        f"same rows and ranked by {name} (Chipeta et al. 2014, BMC Research Notes 7:856). The best was as follows. "
        f"{model_methods(best.core)} {model.interval_methods(best)}" + checks.CHECK_METHODS * bool(best.checks),
    )


def _choice(result: Comparison) -> str:
    best, name = result.best, result.criterion.upper()
    text = f"Use the {best.core.family.title} model ({best.family})."
    gaps = {fit.family: getattr(fit, result.criterion) - getattr(best, result.criterion) for fit in result.ranked[1:]}
    if not gaps:
        return f"{text} It is the only one that converged, on {rows_and_groups(best.core)}."
    runner_up, gap = next(iter(gaps.items()))
    lead = f"its {name} is {abs(gap):,.1f} below that of the next, {runner_up}"
    if gap > _CLEAR:
        text += f" It wins clearly: {lead}."
    elif gap >= _INDISTINGUISHABLE:
        text += f" It is moderately better than the rest: {lead}."
    else:
        close = [family for family, gap in gaps.items() if gap < _INDISTINGUISHABLE]
        text += f" It does not win clearly: {lead}, and a gap under 4 leaves {listed(close)} in the running."
    dissent: dict[str, list[str]] = {}
    for other in CRITERIA:
        scores = [round(getattr(fit, other), 4) for fit in result.ranked]
        dissent.setdefault(result.ranked[scores.index(min(scores))].family, []).append(other.upper())
    text += "".join(
        f" {listed(names)} would choose {family}." for family, names in dissent.items() if family != best.family
    )
    return f"{text} All were fitted to the same {rows_and_groups(best.core)}."


def _ranking(result: Comparison) -> Table:
    table = result.table
    columns = {
        "Model": table["family"].where(table["converged"], table["family"] + " (failed)"),
        "Log-lik.": table["loglik"],
        "q": table["n_parameters"],
        "AIC": table["aic"],
        "BIC": table["bic"],
        "CAIC": table["caic"],
        "Gap": table["delta"],
        "Weight": table["weight"],
        "Zeros": table["expected_zeros"],
    }
    formats = dict.fromkeys(["Log-lik.", "AIC", "BIC", "CAIC", "Gap"], ".1f") | {"q": ".0f", "Zeros": ".0f"}
    note = (
        f"q counts the parameters. Gap and weight are by {result.criterion.upper()}. Zeros is how many the model "
        f"expects; {table['observed_zeros'].iloc[0]:,} were seen."
    )
    return Table("Ranking", pd.DataFrame(columns), {**formats, "Weight": percent}, note)
