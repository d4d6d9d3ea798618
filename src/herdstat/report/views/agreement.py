"""An ICC and a sampling plan in words, tables and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from herdstat import __version__
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.report.views import checks, model
from herdstat.report.views.methods import model_methods, model_notes, rows_and_groups
from herdstat.results.wording import DASH, covariate_value, listed, number, percent

if TYPE_CHECKING:
    from herdstat.agreement.plan import Plan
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
    caption = (
        "Each pair's difference against its mean (Bland and Altman 1986). The lines are the mean difference under the "
        f"model, and the limits of agreement, which hold {100 * result.level:g}% of the differences."
    )
    plots.append(Plot("differences", caption, drawn("agreement.differences", result)))
    if result.comparators:
        plots.append(Plot("comparators", "The ICC by each model.", drawn("agreement.comparators", result), (7.0, 2.4)))
    has_terms = fit.model.estimates.blocks.has_terms or bool(fit.found_intervals)
    boundaries = (
        ["The results always agreed, so the estimate is at its boundary of 1."] if result.is_perfect else fit.boundaries
    )
    return Document(
        f"Agreement in {result.outcome}",
        [_estimate(result, name), _pair(result), *_observed(result), *_width(result), family_fit(result)],
        tables=[
            _sources(result),
            *_comparators(result),
            model.coefficient_table(fit, in_terminal=has_terms and not result.is_perfect),
            *(model.variance_tables(fit) if fit.found_intervals else ()),
        ],
        plots=[*plots, *(plot for plot in model.model_plots(fit) if plot.name != "means")],
        checks=checks.verdicts(result.checks),
        notes=[*_unit(result), *boundaries, *model_notes(fit.model, fit.description, result.pairing.differ)],
        methods=_methods(result, name),
    )


def limits_text(result: "Agreement") -> str:
    return f"{result.lower:.3f} to {result.upper:.3f}" if result.limits else DASH


def _estimate(result: "Agreement", name: str) -> str:
    scale = f" of the {SCALES[result.transform]}" if result.transform else ""
    limits = f" ({100 * result.level:g}% {result.interval} interval {limits_text(result)})" if result.limits else ""
    rows = rows_and_groups(result.fit.model, result.fit.description)
    if result.columns:
        rows = f"{result.fit.n:,} measurements in {result.fit.description.groups[0].levels:,} rows"
    text = f"The {name}{scale} is {result.estimate:.3f}{limits}, from {rows}."
    return text + (
        f" On the latent scale of the log odds it is {result.latent:.3f}." if result.latent is not None else ""
    )


def _pair(result: "Agreement") -> str:
    differ = result.pairing.differ
    shared = [s for s in result.truth.sources if s.factors.isdisjoint(differ)]
    same = listed(dict.fromkeys(column for source in shared for column in source.columns))
    contrast = f"but a different {listed(differ)}" if differ else "taken as plain repeats"
    text = f"It compares two measurements with the same {same}, {contrast}."
    raters = f"the levels of {result.pairing.rater_column}"
    if result.columns:
        text, raters = f"It compares {listed(result.columns)} within each row.", "them"
    text += f" A steady difference between {raters} counts as disagreement." if result.pairing.rater else ""
    if result.setting.values:
        values = (
            f"{name} at {value if isinstance(value, str) else covariate_value(value)}"
            for name, value in result.setting.values.items()
        )
        text += f" It holds with {listed(values)}."
    return text


def _observed(result: "Agreement") -> list[str]:
    """What two fixed raters' own pairs show, since a model of skewed values can put its coefficient far from theirs."""
    if len(result.raters) != 2 or result.fit.model.meaning.scores or len(pairs := result.pairs) < 3:
        return []
    first, second = result.raters
    differences = pairs["second"] - pairs["first"]
    covariance = pairs.cov(ddof=0).iloc[0, 1]
    plain = 2 * covariance / (2 * covariance + (differences**2).mean() or 1.0)
    return [
        f"That is the coefficient under the fitted model. In the {len(pairs):,} observed pairs, the mean is "
        f"{number(pairs['first'].mean())} for {first} and {number(pairs['second'].mean())} for {second}, and Lin's "
        f"plain coefficient is {plain:.3f}."
    ]


def _width(result: "Agreement") -> list[str]:
    few = result.limiting_factors
    if not few:
        return []
    counted = listed(f"{levels} levels of {name}" for name, levels in few.items())
    return [
        f"The interval is wide because there are only {counted}: so few say little about how much they vary. More "
        f"levels of {listed(few)} would narrow it; more samples from the same ones would not do much."
    ]


def family_fit(result: "Agreement") -> str:
    """Which family was used, and whether it fits."""
    title, failed = result.fit.model.family.title, [test for test in result.checks.tests if not test.passed]
    others = [name for name in result.chosen_from if name != result.fit.family]
    text = f"No family was named, and the {title} ({result.fit.family}) was chosen" if result.chosen_from else ""
    text += f" over {listed(others)}. " if others else " as suiting the outcome. " if text else ""
    if not failed:
        return f"{text}The checks found no sign that the {title} family misfits."
    misfit = f"The {title} model does not fit the data's {listed(test.name for test in failed)}, so this may mislead."
    return f"{text}{misfit} {failed[0].verdict} {failed[0].advice}"


def _unit(result: "Agreement") -> list[str]:
    if not result.pairing.unit:
        return []
    return [
        f"An effect was added for the sampled unit, {':'.join(result.pairing.unit)}. Both measurements share it, so "
        "leaving it out would count it as disagreement."
    ]


def _sources(result: "Agreement") -> ShownTable:
    table = result.sources.set_axis(["Source", "Shared", "Variance", "Share"], axis=1)
    note = "Variance is on the model's scale, and share on the observed one. The shared sources add up to the ICC."
    return ShownTable("Where the variance comes from", table, {"Share": lambda share: percent(share, 1)}, note)


def model_label(result: "Agreement") -> str:
    if result.fit.model.family.linear:
        return f"linear, {SCALES[result.transform]}"
    return result.fit.model.family.title


def _comparators(result: "Agreement") -> list[ShownTable]:
    rows = [(model_label(each), each.estimate, limits_text(each)) for each in (result, *result.comparators)]
    note = "A linear model of transformed counts measures agreement on that scale, which is another quantity."
    table = ShownTable(
        "Beside linear models", pd.DataFrame(rows, columns=["Model", "ICC", "Interval"]), {"ICC": ".3f"}, note
    )
    return [table] if result.comparators else []


def _methods(result: "Agreement", name: str) -> str:
    source = (
        "Aly et al. 2014"
        if not result.pairing.rater
        else "Carrasco 2010"
        if result.setting.pools_raters
        else "Lin 1989"
    )
    text = model_methods(result.fit.model, result.fit.description)
    if len(result.chosen_from) > 1:
        text += (
            f" The family was {result.chosen_from[0]} unless the AIC of {listed(result.chosen_from[1:], 'or')} was "
            "over 4 lower."
        )
    text += f" The {name} was derived from its estimates on the observed scale ({source})."
    if result.interval:
        kind = "profile-likelihood" if result.interval == "profile" else "parametric bootstrap percentile"
        text += f" Its interval is a {100 * result.level:g}% {kind} interval."
    return text + checks.check_methods(result.checks)


def plan(result: "Plan") -> Document:
    over = over_label(result)
    needed = result.samples_needed

    def shown(reliability: float) -> str:
        """With the digits to show that it falls short of the target, if it does."""
        digits = next(
            (at for at in range(3, 8) if (round(reliability, at) < result.target) == (reliability < result.target)), 8
        )
        return f"{reliability:.{digits}f}"

    if needed == 1:
        answer = f"One sample reaches the target reliability of {result.target:g}: it gives {result.between:.3f}."
    elif needed:
        answer = f"A mean over {needed:,} {over} reaches the target reliability of {result.target:g}"
        answer += f": it gives {result.reliability(needed):.3f}, where one sample gives {result.between:.3f}."
    else:
        answer = f"No number of {over} reaches the target reliability of {result.target:g}. One sample gives "
        answer += f"{result.between:.3f}, and the most that they can give is {result.ceiling:.3f}."
    kept = [name for name in result.differ if name not in result.over]
    meaning = f"Reliability is the correlation between two such means, each over its own {over}"
    meaning += f" and with a different {listed(kept)}, whose effect never averages out." if kept else "."
    tables = [ShownTable("Reliability of a mean", result.table.rename(columns=str.capitalize), {"Reliability": shown})]
    paragraphs = [answer, meaning]
    if result.pilot:  # a plan is no better than its pilot's model, so a misfit comes first
        paragraphs.insert(len(paragraphs) if result.pilot.checks.passed else 0, family_fit(result.pilot))
    if result.candidates:
        designs = result.designs
        note = f"The mean width of the ICC's 95% interval in {result.replicates:,} simulated studies, with its error."
        headings = ["Design", "Samples", "Width", "Error", "Failed"]
        tables.append(
            ShownTable("Candidate designs", designs.set_axis(headings, axis=1), {"Width": ".3f", "Error": ".3f"}, note)
        )
        if designs["width"].notna().any():
            best = designs.loc[designs["width"].idxmin()]
            paragraphs.append(
                f"The narrowest interval for the ICC, {best['width']:.2f} wide, comes from {best['design']}."
            )
    return Document(
        "Sampling plan",
        paragraphs,
        tables=tables,
        plots=[
            Plot(
                "reliability",
                "The reliability of a mean, by its number of samples.",
                drawn("agreement.reliability", result),
            )
        ],
        methods=f"The reliability of a mean over k {over} was computed as k·b / (1 + (k − 1)·w), where b and w are the "
        "correlations on the observed scale of two samples in different means and in the same mean, in herdstat "
        f"{__version__}."
        + (" Interval widths were found by simulating and refitting each design." if result.candidates else ""),
    )


def over_label(result: "Plan") -> str:
    return f"levels of {listed(result.over)}" if result.over else "repeats"
