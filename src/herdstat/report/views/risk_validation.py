"""The validation of a risk model in words, tables and figures."""

import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from herdstat.report.document import Document, Plot, ShownTable, Verdict, drawn
from herdstat.report.views.risk import counted, model_methods
from herdstat.results.wording import DASH, percent
from herdstat.risk.fitted import LEARNED, NO_OPINION, STATED

if TYPE_CHECKING:
    from herdstat.risk.validation import Validation

Row = dict[Any, Any]

IN_WORDS = {NO_OPINION: "Predictors alone", LEARNED: "With opinions", STATED: "With opinions, at the stated trust"}
_SCHEMES = {
    "cross": "in {herds} that it had not seen, by {folds}-fold cross-validation of whole {herds}",
    "split": "in a fifth of the {herds}, after it was fitted to the rest",
    "external": "on a second table",
    "apparent": "in the {herds} that it was fitted to, which is too hopeful for new ones",
}
# Each measure in words, under its heading in the paper's tables, and its format.
_MEASURES = {
    "auc": ("AUC", "AUC", ".3f"),
    "brier": ("Brier score", "Brier", ".4f"),
    "brier_change": ("", "Brier change", "+.1%"),
    "calibration_slope": ("", "Slope", ".2f"),
    "calibration_in_the_large": ("", "Risk less observed", "+.1%"),
    "sensitivity": ("Cases flagged", "Se", ".0%"),
    "specificity": ("Others not flagged", "Sp", ".0%"),
    "sensitivity_95": ("", "Se for 95% Sp", ".0%"),
    "sensitivity_90": ("", "Se for 90% Sp", ".0%"),
}
_PAPER_KEY = (
    "Brier change is against No opinion, the mean risk over herd effects. FREQ drops the herd effect. Numbered "
    "methods give the median risk: 0 without opinions, others with the expert taken as right on that many levels. "
    "A bound has seen the outcomes, and cannot be had in practice."
)


def validation(result: "Validation") -> Document:
    settings, nouns = result.settings, result.settings.nouns
    rows = result.table.set_index("method").to_dict("index")
    alone, how = rows[NO_OPINION], _SCHEMES[result.scheme].format(folds=result.folds, herds=nouns.herds)
    answer = [
        f"The model was tried {how}: {counted(result.n, result.n_herds, settings)}.",
        f"{_ranking(alone)} Its mean risk is {percent(alone['mean_risk'], 1)}, where {percent(result.prevalence, 1)} "
        "were cases.",
        *(_opinions(method, rows[method]) for method in (LEARNED, STATED) if method in rows),
    ]
    plots = [
        Plot(
            "roc",
            "The cases that each cut-off flags, against the others that it flags. Chance gives the diagonal.",
            drawn("risk.roc", result),
            (7.0, 4.4),
        ),
        Plot(
            "calibration",
            f"Observed against predicted risk, in groups of {nouns.animals} of like risk. Risks that can be taken at "
            "face value follow the diagonal.",
            drawn("risk.calibration", result),
            (7.0, 4.4),
        ),
    ]
    tables = _paper_tables(result) if result.paper else [_accuracy(result, rows), _alarms(result)]
    if len(levels := result.levels):
        caption = (
            f"The observed prevalence in each {nouns.herd}, by the expert's level. A bar is that of the whole level."
        )
        plots.append(Plot("experts", caption, drawn("risk.experts", result), (7.0, 3.8)))
        levels = levels.rename(columns={"herds": nouns.herds, "animals": nouns.animals}).rename(columns=str.capitalize)
        tables.append(ShownTable("The experts' levels", levels, {"Prevalence": ".1%"}, in_terminal=result.paper))
    title = f"{'Apparent accuracy' if result.scheme == 'apparent' else 'Validation'} of the risk of "
    return Document(title + settings.outcome_name, answer, tables, plots, _checks(alone), (), _methods(result, how))


def _with_limits(row: Row, measure: str) -> str:
    form = _MEASURES[measure][2]
    value, lower, upper = (row.get(f"{measure}{end}", math.nan) for end in ("", "_lower", "_upper"))
    if math.isnan(value):
        return DASH
    return f"{value:{form}}" if math.isnan(lower) else f"{value:{form}} ({lower:{form}} to {upper:{form}})"


def _may_be_chance(row: Row) -> bool:
    return bool(row.get("auc_lower", math.nan) <= 0.5 <= row.get("auc_upper", math.nan))


def _ranking(row: Row) -> str:
    auc = f"the AUC is {_with_limits(row, 'auc')}"
    if _may_be_chance(row):
        return f"From its predictors alone it does not clearly tell cases from others: {auc}, and chance gives 0.5."
    pairs = f"gives a case a higher risk than a non-case in {percent(row['auc'])} of such pairs"
    return f"From its predictors alone it {pairs}{', which is less than chance' if row['auc'] < 0.5 else ''}: {auc}."


def _opinions(method: str, row: Row) -> str:
    lower, upper = row.get("brier_change_lower", math.nan), row.get("brier_change_upper", math.nan)
    trusted = "Trusted as far as they have earned" if method == LEARNED else "At the stated trust"
    change = (
        f"change the Brier score, which is the mean squared error of the risks, by {_with_limits(row, 'brier_change')}"
    )
    if math.isnan(lower):
        return f"{trusted}, the opinions {change}."
    finding = "help" if upper < 0 else "do harm" if lower > 0 else "make no clear difference"
    return f"{trusted}, the opinions {finding}. They {change}."


def _checks(row: Row) -> list[Verdict]:
    """Risks that say nothing of the outcome hardly vary, so they have no slope to speak of."""
    checks = []
    if not math.isnan(lower := row.get("calibration_in_the_large_lower", math.nan)):
        text = f"{_with_limits(row, 'calibration_in_the_large')} from the predictors alone; it should be 0"
        checks.append(Verdict("Mean risk less observed", lower <= 0 <= row["calibration_in_the_large_upper"], text))
    if not math.isnan(lower := row.get("calibration_slope_lower", math.nan)) and not _may_be_chance(row):
        upper = row["calibration_slope_upper"]
        text = f"{_with_limits(row, 'calibration_slope')} from the predictors alone; it should be 1"
        if lower > 1 or 0 < upper < 1:
            text += f", so the risks are too {'close together' if lower > 1 else 'extreme'}"
        checks.append(Verdict("Calibration slope", lower <= 1 <= upper, text))
    elif _may_be_chance(row):
        checks.append(
            Verdict("Calibration slope", False, "there is none to judge, as the risks may be no better than chance")
        )
    return checks


def _accuracy(result: "Validation", rows: dict[Any, Row]) -> ShownTable:
    shown, nouns = [key for key, (words, *_) in _MEASURES.items() if words], result.settings.nouns
    columns = {IN_WORDS[method]: [_with_limits(row, key) for key in shown] for method, row in rows.items()}
    note = (
        "An AUC of 1 is perfect. A lower Brier score is better; giving every one the observed prevalence scores "
        f"{result.prevalence * (1 - result.prevalence):.4f}. Flagged are the {nouns.animals} whose risk is above the "
        f"cut-off that was best in the {nouns.herds} used for fitting, about {percent(rows[NO_OPINION]['cutoff'])}."
    )
    title = f"Accuracy for {nouns.animals}{', with 95% intervals' if 'auc_lower' in rows[NO_OPINION] else ''}"
    return ShownTable(title, pd.DataFrame({"Measure": [_MEASURES[key][0] for key in shown]} | columns), note=note)


def _alarms(result: "Validation") -> ShownTable:
    nouns, level = result.settings.nouns, f"{result.alarm * 100:g}%"
    kinds = {"hits": "Above, and alarm raised", "misses": "Above, but missed", "false_alarms": "False alarm"}
    kinds["quiet"] = "Not above, and no alarm"
    columns = {
        IN_WORDS[row["method"]]: [*(f"{row[key]:,}" for key in kinds), percent(row["coverage"])]
        for row in result.alarms.query("rule == 'probability'").to_dict("records")
    }
    frame = pd.DataFrame({nouns.herds.capitalize(): [*kinds.values(), "Within their 95% interval"]} | columns)
    note = f"An alarm is raised where a prevalence above {level} is more likely than not."
    return ShownTable(f"Finding the {nouns.herds} with a prevalence above {level}", frame, note=note)


def _paper_tables(result: "Validation") -> list[ShownTable]:
    table, size, nouns = result.table, result.least_size, result.settings.nouns
    names = table["method"].where(~table["bound"], table["method"] + " (bound)")
    keys, rows, tables = list(_MEASURES), table.to_dict("records"), []
    cutoffs = f"Se and Sp are at Youden's cut-off. Cut-offs come from the {nouns.herds} used for fitting."
    for title, own, note in (("Accuracy", keys[:5], _PAPER_KEY), ("At cut-offs", keys[5:], cutoffs)):
        frame = pd.DataFrame({"Method": names} | {_MEASURES[key][1]: table[key] for key in own})
        if "Slope" in frame:
            frame["Slope"] = frame["Slope"].mask(list(map(_may_be_chance, rows)))
        tables.append(ShownTable(title, frame, {_MEASURES[key][1]: _MEASURES[key][2] for key in own}, note))
        if result.resamples:
            limits = {_MEASURES[key][1]: [_with_limits(row, key) for row in rows] for key in own}
            frame = pd.DataFrame({"Method": names} | limits)
            tables.append(ShownTable(f"{title}, with 95% intervals", frame, in_terminal=False))
    alarms = result.alarms.replace({"method": dict(zip(table["method"], names, strict=True))})
    alarms.columns = ["Method", "Rule", "Hits", "Misses", "False alarms", "Rightly quiet", "Exact count", "In interval"]
    note = (
        "By count, an alarm is raised when the share above the cut-off passes the level; by probability, when passing "
        f"it is more likely than not. In interval is the share of {nouns.herds} within their 95% interval."
    )
    title = f"{nouns.herds.capitalize()} above a prevalence of {result.alarm * 100:g}%"
    tables.append(ShownTable(title, alarms, {"In interval": percent}, note))
    subsets = result.subsets[lambda rows: rows["method"].isin(IN_WORDS)]
    headings = {"subset": "Subset", "herds": nouns.herds.capitalize(), "herd_variance": "Variance", "icc": "ICC"}
    headings |= {"method": "Method", "auc": "AUC", "brier": "Brier"}
    formats = {"Variance": ".2f", "ICC": ".2f", "AUC": ".3f", "Brier": ".4f"}
    note = "Variance and ICC are by maximum likelihood with normal effects, refitted to the subset."
    tables.append(
        ShownTable("Sensitivity analyses", subsets.reindex(columns=headings).rename(columns=headings), formats, note)
    )
    if len(agreement := result.agreement):
        agreement["large"] = agreement["large"].map({True: f"{size} or more", False: f"under {size}"})
        agreement = agreement.rename(columns={"large": nouns.animals, "herds": nouns.herds})
        title = "Levels that agree with the observed prevalence"
        tables.append(ShownTable(title, agreement.rename(columns=str.capitalize), {"Share": percent}))
    return tables


def _methods(result: "Validation", how: str) -> str:
    herds, names = result.settings.nouns.herds, result.scores.names
    sentences = [
        model_methods(result.settings),
        f"It was assessed {how}, by the mean risk over the distribution of the random intercepts.",
        "The methods of Ni et al. (2021) were assessed beside that." if result.paper else "",
        f"Cut-offs{' and the trust in each expert' if LEARNED in names else ''} were estimated from the {herds} used "
        "for fitting.",
    ]
    if result.folds > 1:
        sentences.append(
            "So that folds could be pooled, the AUC was computed from the rank of each held-out risk among those that "
            "its fold's model gave to the whole study, and the calibration slope from log odds centred on their mean."
        )
    if result.resamples and result.n_herds > 1:
        refits = " and, for the AUC and the slope, for the variation between folds' models" if result.folds > 1 else ""
        sentences.append(
            f"Intervals are 95% percentile intervals from {result.resamples:,} resamples of {herds}, widened for their "
            f"number{refits}."
        )
    return " ".join(filter(None, sentences))
