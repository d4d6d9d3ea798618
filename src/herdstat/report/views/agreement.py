"""An ICC in words, tables and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, Table, drawn
from herdstat.report.views import checks, model
from herdstat.report.views.model_words import model_methods, model_notes, rows_and_groups
from herdstat.report.wording import DASH, listed, number, percent

if TYPE_CHECKING:
    from herdstat.agreement.result import Agreement

SCALES = {None: "counts", "sqrt": "square roots", "log": "logarithms"}


def icc(result: "Agreement") -> Document:
    fit, name = result.fit, "concordance coefficient" if result.pairing.rater else "ICC"
    plots = [
        Plot(
            "sources",
            "The share of one measurement's variance from each source.",
            drawn("agreement.sources", result),
            (7.0, 3.2),
        )
    ]
    if result.comparators:
        plots.append(Plot("comparators", "The ICC by each model.", drawn("agreement.comparators", result), (7.0, 2.4)))
    has_terms = len(fit.core.estimates.names[0]) > 1 or bool(fit.found_intervals)
    return Document(
        f"Agreement in {result.outcome}",
        [_estimate(result, name), _pair(result), *_width(result), _family(result)],
        tables=[
            _sources(result),
            *_comparators(result),
            model.coefficient_table(fit, in_terminal=has_terms),
            *model.variance_tables(fit) * bool(fit.found_intervals),
        ],
        plots=[*plots, *model.model_plots(fit)],
        checks=checks.verdicts(result.checks),
        notes=[*_unit(result), *fit.boundaries, *model_notes(fit.core, result.pairing.differ)],
        methods=_methods(result, name),
    )


def limits_text(result: "Agreement") -> str:
    return f"{result.lower:.3f} to {result.upper:.3f}" if result.limits else DASH


def _estimate(result: "Agreement", name: str) -> str:
    scale = f" of the {SCALES[result.transform]}" if result.transform else ""
    limits = f" ({100 * result.level:g}% {result.interval} interval {limits_text(result)})" if result.limits else ""
    text = f"The {name}{scale} is {result.estimate:.3f}{limits}, from {rows_and_groups(result.fit.core)}."
    return text + (
        f" On the latent scale of the log odds it is {result.latent:.3f}." if result.latent is not None else ""
    )


def _pair(result: "Agreement") -> str:
    differ = result.pairing.differ
    shared = [s for s in result.truth.sources if s.factors.isdisjoint(differ)]
    same = listed(dict.fromkeys(column for source in shared for column in source.columns))
    contrast = f"but a different {listed(differ)}" if differ else "taken as plain repeats"
    text = f"It compares two measurements with the same {same}, {contrast}."
    if result.pairing.rater:
        text += f" A steady difference between the levels of {result.pairing.rater_column} counts as disagreement."
    if result.setting.values:
        values = (
            f"{name} at {value if isinstance(value, str) else number(value)}"
            for name, value in result.setting.values.items()
        )
        text += f" It holds with {listed(values)}."
    return text


def _width(result: "Agreement") -> list[str]:
    few = result.limiting_factors
    if not few:
        return []
    counted = listed(f"{levels} levels of {name}" for name, levels in few.items())
    return [
        f"The interval is wide because there are only {counted}: so few say little about how much they vary. More "
        f"levels of {listed(few)} would narrow it; more samples from the same ones would not do much."
    ]


def _family(result: "Agreement") -> str:
    title, failed = result.fit.core.family.title, [test.name for test in result.checks.tests if not test.passed]
    if any(t.name == "dispersion" and not t.passed and t.observed < t.expected for t in result.checks.tests):
        return (
            f"The {title} family does not fit: the measurements agree more closely than independent counts could, as "
            "when one specimen is counted twice. This ICC is then too low; use the Gaussian family."
        )
    if failed:
        return f"The {title} family does not fit the data's {listed(failed)}, so this may mislead. Try another family."
    return f"The checks found no sign that the {title} family misfits."


def _unit(result: "Agreement") -> list[str]:
    if not result.pairing.unit:
        return []
    return [
        f"An effect was added for the sampled unit, {':'.join(result.pairing.unit)}. Both measurements share it, so "
        "leaving it out would count it as disagreement."
    ]


def _sources(result: "Agreement") -> Table:
    table = result.sources.set_axis(["Source", "Shared", "Variance", "Share"], axis=1)
    note = "Variance is on the model's scale, and share on the observed one. The shared sources add up to the ICC."
    return Table("Where the variance comes from", table, {"Share": lambda share: percent(share, 1)}, note)


def model_label(result: "Agreement") -> str:
    if result.fit.family == "gaussian":
        return f"linear, {SCALES[result.transform]}"
    return result.fit.core.family.title


def _comparators(result: "Agreement") -> list[Table]:
    rows = [(model_label(each), each.estimate, limits_text(each)) for each in (result, *result.comparators)]
    note = "A linear model of transformed counts measures agreement on that scale, which is another quantity."
    table = Table(
        "Beside linear models", pd.DataFrame(rows, columns=["Model", "ICC", "Interval"]), {"ICC": ".3f"}, note
    )
    return [table] * bool(result.comparators)


def _methods(result: "Agreement", name: str) -> str:
    source = "Carrasco 2010" if result.pairing.rater else "Aly et al. 2014"
    text = (
        f"{model_methods(result.fit.core)} The {name} was derived from its estimates on the observed scale ({source})."
    )
    if result.interval:
        kind = "profile-likelihood" if result.interval == "profile" else "parametric bootstrap percentile"
        text += f" Its interval is a {100 * result.level:g}% {kind} interval."
    return text + checks.CHECK_METHODS
