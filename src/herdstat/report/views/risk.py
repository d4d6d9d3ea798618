"""A risk model in words, tables and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from herdstat import __version__
from herdstat.report.document import Document, Plot, ShownTable, Verdict, drawn
from herdstat.results.wording import DASH, interval, listed, percent, plural, told_apart
from herdstat.risk.diagnostics import LARGEST_RHAT, LEAST_ESS
from herdstat.risk.settings import Settings

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel

MOST_TRACES, MOST_RATIOS = 12, 45
_VARIATION = {"herd_sd": "SD", "herd_variance": "Variance", "icc": "Latent ICC", "skew": "Skew"}
_PRIORS = {
    "weak": "normal with SD 2.5 on the coefficients of standardised numbers and SD 5 on those of levels, and "
    "exponential(1) on the SD of the random intercepts",
    "vague": "normal with variance 10,000 on the coefficients, and inverse gamma(0.001, 0.001) on the variance of the "
    "random intercepts",
}
_INTERVALS = {
    "credible": "Intervals are 95% credible intervals.",
    "t": "Intervals are 95% t intervals, with standard errors from REML variances and Satterthwaite's degrees of "
    "freedom.",
    "wald": "Intervals are 95% Wald intervals.",
}


def model(result: "RiskModel") -> Document:
    facts, settings, sampling = result.facts, result.settings, result.fitted.estimates.sampling
    nouns, plots = settings.nouns, []
    title = f"Risk of {settings.outcome_name} in new {nouns.herds}"
    if sampling and sampling.chains is not None:
        rows = (min(len(result.diagnostics.dropna()), MOST_TRACES) + 1) // 2
        caption = "Each chain's draws, in its own colour. Chains that have mixed overlap, with no drift."
        plots.append(Plot("traces", caption, drawn("risk.traces", result), (7.0, 0.6 + 1.2 * max(rows, 1))))
    if not result.converged:
        answer = f"The fit did not converge, so it gives no usable estimates. {result.remedy}"
        return Document(f"{title}: failed", [answer], plots=plots, checks=_checks(result))
    size = (7.0, 1.6 + 0.3 * min(len(facts.terms), MOST_RATIOS))
    caption = f"Odds ratios within one {nouns.herd}, with 95% intervals."
    plots.insert(0, Plot("ratios", caption, drawn("risk.ratios", result), size))
    how = f"by Bayesian sampling with {settings.priors} priors" if sampling else "by maximum likelihood"
    fitted = [
        f"The model was fitted {how} to {counted(facts.n, facts.n_herds, settings)}, with "
        f"{plural(facts.n_cases, 'case')} ({percent(facts.n_cases / facts.n, 1)}).",
        f"The event is '{facts.event}'." if facts.event else "",
        f"Nagelkerke's R² is {percent(result.nagelkerke_r2, 1)}. Validate the model to see how it does in new "
        f"{nouns.herds}.",
    ]
    answer_paragraphs = list(filter(None, [result.caution, _findings(result), " ".join(filter(None, fitted))]))
    return Document(title, answer_paragraphs, _tables(result), plots, _checks(result), _notes(result), _methods(result))


def counted(n: int, n_herds: int, settings: Settings) -> str:
    """'1,678 animals in 118 herds'."""
    nouns = settings.nouns
    link = "from" if nouns.animal == "result" else "in"
    return f"{plural(n, nouns.animal)} {link} {plural(n_herds, nouns.herd, nouns.herds)}"


def _findings(result: "RiskModel") -> str:
    ratios, herds = result.ratios, result.settings.nouns.herds
    _, (icc, lower, upper) = next(result.variation.set_index("parameter").loc[["icc"]].iterrows())
    clear = ratios.query("lower > 1 or upper < 1")["label"].tolist()
    more = f"; and {len(clear) - 6} more" if len(clear) > 6 else ""
    terms = f"Clearly linked with the risk: {'; '.join(clear[:6])}{more}. "
    if not clear:
        terms = "No term is clearly linked with the risk. " if len(ratios) else ""
    return (
        f"{terms}Differences between {herds} make up {percent(icc)} ({percent(lower)} to {percent(upper)}) of the "
        f"variation{' that the predictors leave' if len(ratios) else ''} (the latent ICC)."
    )


def _tables(result: "RiskModel") -> list[ShownTable]:
    ratios, variation, experts, rows = result.ratios, result.variation, result.experts, result.coefficients
    herds = result.settings.nouns.herds
    texts = [told_apart(*row, null=1) for row in ratios[["ratio", "lower", "upper"]].to_numpy().tolist()]
    odds = {"Term": ratios["label"], "Ratio": [ratio.rjust(max(len(each[0]) for each in texts)) for ratio, *_ in texts]}
    odds["95% interval"] = [DASH if lower == DASH else f"{lower} to {upper}" for _, lower, upper in texts]
    spread = {"Measure": variation["parameter"].map(_VARIATION), "Estimate": variation["estimate"]} | _limits(variation)
    trust = {"Expert": experts["expert"], "Levels": experts["levels"], herds.capitalize(): experts["herds"]}
    trust["Trust"] = experts["trust"]
    trust["95% interval"] = [f"{low:.2f} to {high:.2f}" for low, high in experts[["lower", "upper"]].to_numpy()]
    logs = {"Term": rows["label"], "Estimate": rows["estimate"], "SE": rows["se"]} | _limits(rows)
    chains = result.diagnostics.dropna().set_axis(["Parameter", "R-hat", "Bulk ESS", "Tail ESS"], axis=1)
    scale = "An expert with a trust of 0 is no better than chance, and one with 1 is never wrong."
    tables = [
        ShownTable("Odds ratios", pd.DataFrame(odds)),
        ShownTable(f"Variation between {herds}", pd.DataFrame(spread)),
        ShownTable("Trust in the experts", pd.DataFrame(trust), {"Trust": ".2f"}, scale),
        ShownTable("Coefficients, in log odds", pd.DataFrame(logs), in_terminal=False),
        ShownTable("Sampling", chains, {"R-hat": ".3f", "Bulk ESS": ",.0f", "Tail ESS": ",.0f"}, in_terminal=False),
    ]
    return [table for table in tables if len(table.frame)]


def _limits(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {"95% interval": pd.Series(map(interval, rows["lower"], rows["upper"]))}


def _checks(result: "RiskModel") -> list[Verdict]:
    if (sampling := result.fitted.estimates.sampling) is None:
        return []
    found = result.diagnostics.drop(result.fitted.estimates.dropped.nonzero()[0])
    rhat, ess = found["rhat"].max(skipna=False), found[["ess_bulk", "ess_tail"]].to_numpy().min()
    chains = f"{result.settings.chains} chains of {sampling.draws:,} draws"
    checks = [
        Verdict(
            "R-hat", bool(rhat < LARGEST_RHAT), f"at most {rhat:.3f} over {chains}; it must be below {LARGEST_RHAT}"
        ),
        Verdict("Effective sample size", bool(ess >= LEAST_ESS), f"at least {ess:,.0f}; it must reach {LEAST_ESS}"),
    ]
    if (count := result.divergences) is not None:
        text = f"{count:,} of the Hamiltonian sampler's {result.settings.chains * sampling.draws:,} paths went astray"
        advice = "the weak priors" if result.settings.priors == "vague" else "fewer terms, or merge rare levels"
        text += f", so the far ends of the intervals may be off. Try {advice}" if count else ""
        checks.append(Verdict("Divergences", not count, text))
    return checks


def _notes(result: "RiskModel") -> list[str]:
    estimates, nouns, notes = result.fitted.estimates, result.settings.nouns, []
    labels = "'" + result.coefficients["label"] + "'"
    if estimates.dropped.any():
        notes.append(
            "These cannot be told apart from earlier terms, as happens when some levels never occur together, and were "
            f"dropped: {listed(labels[estimates.dropped], most=6)}. A risk that would rest on them is left empty."
        )
    if estimates.unbounded.any():
        notes.append(
            f"The data put little limit on {listed(labels[estimates.unbounded], most=6)}, as under separation (a level "
            "with no cases, or only cases) or near collinearity, so the prior sets the estimate. Merge such a level "
            "with another."
        )
    if not result.herd_sd:
        notes.append(
            f"The variance between {nouns.herds} is at its boundary of zero, so opinions and tested {nouns.animals} "
            "will change no risk, only its limits. The Bayesian method allows for a variance that is merely small."
        )
    if backwards := sorted({f"'{expert.name}'" for expert in result.fitted.experts if expert.seems_reversed}):
        notes.append(f"The levels of {listed(backwards)} fall as the risk rises. Check that 1 is the lowest risk.")
    return notes


def model_methods(settings: Settings) -> str:
    """What is true of every fit with these settings."""
    by_ml = settings.method == "ml"
    sentences = [
        f"A logistic model ({settings.formula}) with {settings.effects} random intercepts for {settings.nouns.herds} "
        f"was fitted by {'maximum likelihood' if by_ml else 'Markov chain Monte Carlo'} in herdstat {__version__}, "
        "with the random intercepts integrated out by adaptive quadrature.",
        "" if by_ml else f"Priors were {_PRIORS[settings.priors]}.",
        "The skew had a standard normal prior." if settings.is_skewed else "",
    ]
    return " ".join(filter(None, sentences))


def _methods(result: "RiskModel") -> str:
    settings, facts, estimates = result.settings, result.facts, result.fitted.estimates
    sentences = [model_methods(settings), f"The data were {counted(facts.n, facts.n_herds, settings)}."]
    if sampling := estimates.sampling:
        sentences.append(
            f"The posterior was sampled by {sampling.sampler} in {settings.chains} chains of {sampling.draws:,} draws, "
            "which were checked by rank-normalised R-hat and effective sample size."
        )
        if sampling.divergences is not None:
            sentences.append(f"{plural(sampling.divergences, 'transition')} diverged.")
        if sampling.herds_in_subsample:
            sentences.append(
                f"The log-likelihood's slope and curvature at the mode came from all {settings.nouns.herds}, and its "
                f"departure from a quadratic from {sampling.herds_in_subsample:,} of them."
            )
    sentences.append(_INTERVALS[estimates.intervals])
    if settings.is_skewed and estimates.intervals == "t":
        sentences.append("They were taken from the fit with normal intercepts, and moved to these estimates.")
    if result.fitted.experts:
        sentences.append(
            "Each expert's levels were modelled as slices of a normal variable whose correlation with the random "
            "intercept, the trust, was estimated."
        )
    return " ".join(sentences)
