"""The validation of a risk model in words, tables and figures."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, Table, Verdict, drawn
from herdstat.report.views.risk import model_methods
from herdstat.report.wording import DASH, percent, plural
from herdstat.risk.validation.methods import LEARNED, NO_OPINION, STATED

if TYPE_CHECKING:
    from herdstat.risk.validation.result import Validation

_SCHEMES = {
    "cross": "by {folds}-fold cross-validation of whole herds",
    "split": "on a fifth of the herds, with the model fitted to the rest",
    "external": "on a second table of animals",
    "apparent": "on the herds that the model was fitted to (apparent accuracy, which is too hopeful for new herds)",
}
_OVERALL = {
    "auc": ("AUC", ".3f"),
    "brier": ("Brier", ".4f"),
    "brier_change": ("Brier change", "+.1%"),
    "calibration_slope": ("Slope", ".2f"),
    "calibration_in_the_large": ("Risk less observed", "+.1%"),
}
_AT_CUTOFFS = {
    "sensitivity": ("Se", ".1%"),
    "specificity": ("Sp", ".1%"),
    "sensitivity_95": ("Se for 95% Sp", ".1%"),
    "sensitivity_90": ("Se for 90% Sp", ".1%"),
}
_KEY = (
    "Brier change is against No opinion, the mean risk over herd effects. FREQ drops the herd effect. Numbered "
    "methods give the median risk: 0 without opinions, others with the expert taken as right on that many levels. "
    "A bound has seen the outcomes, and cannot be had in practice."
)
_BELOW_CHANCE = (
    "An AUC below 0.5 here means that the predictors say little: holding out a herd with many cases lowers the risks "
    "that the other herds predict for it."
)
_CUTOFFS = "Se and Sp are at Youden's cut-off. Cut-offs come from the herds that the model was fitted to."


def validation(result: "Validation") -> Document:
    table, name = result.table, result.settings.specification.outcome_name
    rows = table.set_index("method").to_dict("index")
    plain, how = rows[NO_OPINION], _SCHEMES[result.scheme].format(folds=result.folds)
    answer = [
        f"Measured {how}: {plural(result.n, 'animal')} in {plural(result.n_herds, 'herd')}. Without opinions the AUC "
        f"is {_with_limits(plain, 'auc', '.3f')}, and the mean risk is {percent(plain['mean_risk'], 1)} where "
        f"{percent(result.prevalence, 1)} were cases.",
        *(_verdict(method, rows[method]) for method in (LEARNED, STATED) if method in rows),
    ]
    plots = [
        Plot("roc", "Sensitivity against false positives, over all cut-offs.", drawn("risk.roc", result), (7.0, 4.4)),
        Plot(
            "calibration",
            "Observed against predicted risk, in groups of animals. Well-calibrated risks follow the diagonal.",
            drawn("risk.calibration", result),
            (7.0, 4.4),
        ),
    ]
    if len(result.opinions):
        caption = (
            "Each herd's observed prevalence by the level that the expert gave it. Bars are each level's prevalence."
        )
        plots.append(Plot("experts", caption, drawn("risk.experts", result), (7.0, 3.8)))
    tables = [
        _measures("Accuracy for animals", table, _OVERALL, _KEY),
        _measures("At cut-offs", table, _AT_CUTOFFS, _CUTOFFS),
        _alarms(result),
        *_experts(result),
        _subsets(result),
        *(_intervals(table, measures) for measures in (_OVERALL, _AT_CUTOFFS) if result.resamples),
    ]
    methods = (
        f"{model_methods(result.settings)} Predictions by the methods of Ni et al. (2021), and as the mean risk over "
        f"herd effects, were assessed {how}. Cut-offs and trust were estimated from the herds used for fitting."
    )
    methods += f" Intervals are 95% percentile intervals from {result.resamples:,} resamples of herds." * bool(
        result.resamples
    )
    title = f"{'Apparent accuracy' if result.scheme == 'apparent' else 'Validation'} of the risk of {name}"
    notes = [_BELOW_CHANCE] * (result.scheme == "cross" and plain["auc"] < 0.5)
    return Document(title, answer, tables, plots, _checks(plain), notes, methods)


def _with_limits(row: dict, measure: str, form: str) -> str:
    value, lower, upper = (row.get(f"{measure}{end}", math.nan) for end in ("", "_lower", "_upper"))
    if math.isnan(value):
        return DASH
    return f"{value:{form}}" + f" ({lower:{form}} to {upper:{form}})" * (not math.isnan(lower))


def _verdict(method: str, row: dict) -> str:
    helps, harms = row.get("brier_change_upper", 0) < 0, row.get("brier_change_lower", 0) > 0
    finding = "help" if helps else "do harm" if harms else "make no clear difference"
    change = _with_limits(row, "brier_change", "+.1%")
    return f"With {method.lower()}, the opinions {finding}: the Brier score (lower is better) changes by {change}."


def _checks(row: dict) -> list[Verdict]:
    checks = []
    for measure, ideal, name in (
        ("calibration_in_the_large", 0, "Mean risk less observed"),
        ("calibration_slope", 1, "Calibration slope"),
    ):
        if not math.isnan(lower := row.get(f"{measure}_lower", math.nan)):
            text = f"{_with_limits(row, measure, _OVERALL[measure][1])} without opinions; it should be {ideal}"
            checks.append(Verdict(name, lower <= ideal <= row[f"{measure}_upper"], text))
    return checks


def _names(table: pd.DataFrame) -> pd.Series:
    return table["method"].where(~table["bound"], table["method"] + " (bound)")


def _measures(title: str, table: pd.DataFrame, measures: dict[str, tuple[str, str]], note: str) -> Table:
    columns = {"Method": _names(table)} | {heading: table[key] for key, (heading, _) in measures.items()}
    return Table(title, pd.DataFrame(columns), dict(measures.values()), note)


def _intervals(table: pd.DataFrame, measures: dict[str, tuple[str, str]]) -> Table:
    rows = table.to_dict("records")
    columns = {heading: [_with_limits(row, key, form) for row in rows] for key, (heading, form) in measures.items()}
    title = f"{'Accuracy' if 'auc' in measures else 'At cut-offs'}, with 95% intervals"
    return Table(title, pd.DataFrame({"Method": _names(table), **columns}), in_terminal=False)


def _alarms(result: "Validation") -> Table:
    table = result.alarms
    headings = ["Method", "Rule", "Hits", "Misses", "False alarms", "Rightly quiet", "Exact count", "In interval"]
    frame = table.assign(method=table["method"].map(dict(zip(result.found.names, _names(result.table), strict=True))))
    note = (
        "By count, a herd is alarmed when its share of animals above the cut-off passes the level; by probability, "
        "when passing it is more likely than not. In interval is the share of herds within their 95% interval."
    )
    title = f"Herds above a prevalence of {result.alarm * 100:g}%"
    return Table(title, frame.set_axis(headings, axis=1), {"In interval": percent}, note)


def _experts(result: "Validation") -> list[Table]:
    if result.opinions.empty:
        return []
    levels, agreement, size = result.levels.rename(columns=str.capitalize), result.agreement, result.least_size
    agreement["large"] = agreement["large"].map({True: f"{size} or more", False: f"under {size}"})
    agreement = agreement.rename(columns={"large": "animals"}).rename(columns=str.capitalize)
    return [
        Table("The experts' levels", levels, {"Prevalence": ".1%"}),
        Table("Levels that agree with the observed prevalence", agreement, {"Share": percent}),
    ]


def _subsets(result: "Validation") -> Table:
    table = result.subsets
    headings = {"subset": "Herds with", "herds": "Herds", "herd_variance": "Variance", "icc": "ICC", "method": "Method"}
    frame = table.loc[table["method"].isin([NO_OPINION, LEARNED, STATED]), [*headings, "auc", "brier"]]
    frame = frame.rename(columns=headings | {"herds": "Number", "subset": "Herds", "auc": "AUC", "brier": "Brier"})
    note = "Variance and ICC are by maximum likelihood with normal effects, refitted to those herds."
    return Table("Sensitivity analyses", frame, {"Variance": ".2f", "ICC": ".2f", "AUC": ".3f", "Brier": ".4f"}, note)
