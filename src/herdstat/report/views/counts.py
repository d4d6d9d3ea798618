"""A comparison of families in words, tables and figures."""

import math
from dataclasses import replace

import pandas as pd

from herdstat.counts.compare import CRITERIA, Comparison
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.report.views import checks, model
from herdstat.report.views.findings import headline
from herdstat.report.views.methods import integration, model_notes, rows_and_groups
from herdstat.results.wording import listed, percent

# Differences in a criterion, as Chipeta et al. (2014) read them.
_INDISTINGUISHABLE, _CLEAR = 4.0, 10.0


def comparison(result: Comparison) -> Document:
    best, name = result.best, result.criterion.upper()
    notes = [f"The {family} model failed and is not ranked: {reason}" for family, reason in result.failures] + list(
        best.boundaries
    )
    if at_boundary := [fit.family for fit in result.ranked[1:] if fit.boundaries]:
        notes.append(f"Some estimates of {listed(at_boundary)} are at a boundary; fit one alone to see which.")
    ranked_by = integration(
        max((fit.model for fit in result.ranked), key=lambda each: each.summary.integration != "exact")
    )
    if abs(best.loglik - result.ranked[0].loglik) > 0.01:
        notes.append(
            f"To be comparable, all families were ranked by {ranked_by}. The estimates are those of the best fitted "
            "on its own."
        )
    size = (7.0, 1.0 + 2.0 * math.ceil(len(result.ranked) / 2))
    plots = [Plot("rootograms", checks.ROOTOGRAM, drawn("model.rootograms", result.ranked), size)]
    plots += [plot for plot in model.model_plots(best) if plot.name != "rootogram"]
    return Document(
        f"Models of {best.model.specification.outcome_name}",
        [_choice(result), *model.misfit(best), *headline(best.model, best.description.findings)],
        tables=[
            *model.term_tables(best),
            _ranking(result),
            *(replace(table, in_terminal=False) for table in model.ratio_tables(best)),
            model.coefficient_table(best, in_terminal=False),
            *model.variance_tables(best),
        ],
        plots=plots,
        checks=checks.verdicts(best.checks),
        notes=[*notes, *model_notes(best.model, best.description)],
        methods=f"Models of these families were fitted to the same rows by {ranked_by} and ranked by {name}: "
        f"{listed(fit.model.family.title for fit in result.ranked)}. The best was as follows. "
        f"{model.fit_methods(best)}",
    )


def _choice(result: Comparison) -> str:
    best, name = result.ranked[0], result.criterion.upper()
    text = f"Use the {best.model.family.title} model ({best.family})."
    rows = rows_and_groups(best.model, best.description)
    gaps = {fit.family: getattr(fit, result.criterion) - getattr(best, result.criterion) for fit in result.ranked[1:]}
    if not gaps:
        return f"{text} It is the only one that {'converged' if result.failures else 'was tried'}, on {rows}."
    runner_up, gap = next(iter(gaps.items()))
    lead = f"its {name} is {f'{gap:,.1f} below' if gap >= 0.05 else 'level with'} that of the next, {runner_up}"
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
    return f"{text} All were fitted to the same {rows}."


def _ranking(result: Comparison) -> ShownTable:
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
    note = f"q counts the parameters. Gap and weight are by {result.criterion.upper()}."
    if (zeros := result.best.description.zeros) is None:
        del columns["Zeros"]
    else:
        note += f" Zeros is how many the model expects; {zeros[0]:,} were seen."
    return ShownTable("Ranking", pd.DataFrame(columns), {**formats, "Weight": percent}, note)
