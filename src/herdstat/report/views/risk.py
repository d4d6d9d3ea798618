"""A risk model in words, tables and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from herdstat import __version__
from herdstat.report.document import Document, Plot, Table, Verdict, drawn
from herdstat.report.wording import interval, listed, number, percent, plural, ratio_interval, ratio_text
from herdstat.risk.posterior.diagnostics import LARGEST_RHAT, LEAST_ESS
from herdstat.risk.settings import Settings

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel

MOST_TRACES = 12
_VARIATION = {"herd_sd": "SD", "herd_variance": "Variance", "icc": "Latent ICC", "skew": "Skew"}
_PRIORS = {
    "weak": "normal with SD 2.5 on the coefficients of standardised predictors, and exponential(1) on the herd SD",
    "vague": "normal with variance 10,000 on the coefficients, and inverse gamma(0.001, 0.001) on the herd variance",
}


def model(result: "RiskModel") -> Document:
    summary, settings, parameters = result.summary, result.settings, result.learned.parameters
    title, plots = f"Risk of {settings.specification.outcome_name} in new herds", []
    if parameters.chains is not None:
        rows = (min(len(result.parameter_names), MOST_TRACES) + 1) // 2
        caption = "Each chain's draws, in its own colour. Chains that have mixed overlap, with no drift."
        plots.append(Plot("traces", caption, drawn("risk.traces", result), (7.0, 0.6 + 1.2 * rows)))
    if not result.converged:
        answer = f"The fit did not converge, so it gives no usable estimates. {result.remedy}"
        return Document(f"{title}: failed", [answer], plots=plots, checks=_checks(result), methods=_methods(result))
    size = (7.0, 1.6 + 0.3 * min(len(summary.terms), 45))
    plots.insert(
        0, Plot("ratios", "Odds ratios within a herd, with 95% intervals.", drawn("risk.ratios", result), size)
    )
    how = "by maximum likelihood" if parameters.plug_in else f"by Bayesian sampling with {settings.priors} priors"
    fitted = (
        f"Fitted {how} to {plural(summary.n, 'animal')} in {plural(summary.n_herds, 'herd')}, of which "
        f"{summary.n_cases:,} ({percent(summary.n_cases / summary.n, 1)}) are cases."
        + f" The event is '{summary.event}'." * bool(summary.event)
        + f" Nagelkerke's R² is {percent(result.nagelkerke_r2, 1)}. Validate the model to see how it does in new herds."
    )
    return Document(
        title, [_findings(result), fitted], _tables(result), plots, _checks(result), _notes(result), _methods(result)
    )


def _findings(result: "RiskModel") -> str:
    clear = result.ratios.query("lower > 1 or upper < 1")["term"]
    terms = (
        f"Clearly linked with the risk: {listed(clear, most=6)}."
        if len(clear)
        else "No term is clearly linked with the risk."
    )
    herds = f"Herds account for {percent(result.icc)} of the variation that the predictors leave (latent ICC)."
    return f"{terms} {herds}"


def _tables(result: "RiskModel") -> list[Table]:
    ratios, variation, experts, rows = result.ratios, result.variation, result.experts, result.coefficients
    odds = pd.DataFrame({"Term": ratios["term"], "Ratio": ratios["ratio"]})
    odds["95% interval"] = list(map(ratio_interval, ratios["lower"], ratios["upper"]))
    herds = {"Measure": variation["parameter"].map(_VARIATION), "Estimate": variation["estimate"]} | _limits(variation)
    trust = {
        "Expert": experts["expert"],
        "Levels": experts["levels"],
        "Herds": experts["herds"],
        "Trust": experts["trust"],
    }
    trust["95% interval"] = [
        f"{low:.2f} to {high:.2f}" for low, high in zip(experts["lower"], experts["upper"], strict=True)
    ]
    logs = {"Term": rows["term"], "Estimate": rows["estimate"], "SE": rows["se"]} | _limits(rows)
    chains = result.diagnostics.set_axis(["Parameter", "R-hat", "Bulk ESS", "Tail ESS"], axis=1)
    tables = [
        Table("Odds ratios", odds, {"Ratio": ratio_text}),
        Table("Variation between herds", pd.DataFrame(herds)),
        Table(
            "Trust in the experts",
            pd.DataFrame(trust),
            {"Trust": ".2f"},
            "0 is no better than chance; 1 is never wrong.",
        ),
        Table("Coefficients, in log odds", pd.DataFrame(logs), in_terminal=False),
        Table("Sampling", chains, {"R-hat": ".3f", "Bulk ESS": ",.0f", "Tail ESS": ",.0f"}, in_terminal=False),
    ]
    return [table for table in tables if len(table.frame)]


def _limits(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {"95% interval": pd.Series(map(interval, rows["lower"], rows["upper"]))}


def _checks(result: "RiskModel") -> list[Verdict]:
    found, draws = result.diagnostics, result.learned.parameters.n_draws
    if found.empty:
        return []
    rhat, ess = found["rhat"].max(skipna=False), found[["ess_bulk", "ess_tail"]].to_numpy().min()
    chains = f"{result.settings.chains} chains of {draws:,} draws"
    return [
        Verdict(
            "R-hat", bool(rhat < LARGEST_RHAT), f"at most {rhat:.3f} over {chains}; it must be below {LARGEST_RHAT}"
        ),
        Verdict("Effective sample size", bool(ess >= LEAST_ESS), f"at least {ess:,.0f}; it must reach {LEAST_ESS}"),
    ]


def _notes(result: "RiskModel") -> list[str]:
    parameters, notes = result.learned.parameters, []
    if led := [f"'{result.summary.terms[term]}'" for term in parameters.prior_led]:
        notes.append(
            f"The data put little limit on {listed(led, most=6)}, as under separation (a level with no cases, or only "
            "cases) or near collinearity, so the estimate rests on the prior. Merge such a level with another."
        )
    if not result.herd_sd:
        notes.append(
            "The herd variance is at its boundary of zero, so opinions and tested animals will change no risk."
        )
    if not parameters.points_suffice:
        notes.append(f"The herd SD of {number(result.herd_sd)} is so large that the estimates are only approximate.")
    if backwards := sorted({f"'{expert.name}'" for expert in result.learned.experts if expert.seems_reversed}):
        notes.append(f"The levels of {listed(backwards)} fall as the risk rises. Check that 1 is the lowest risk.")
    return notes


def model_methods(settings: Settings) -> str:
    text = (
        f"A logistic model, {settings.formula}, with {settings.effects} herd effects was fitted in "
        f"herdstat {__version__}. The effects were integrated out by adaptive Gauss-Hermite quadrature."
    )
    priors = "The likelihood was maximised." if settings.method == "ml" else f"Priors were {_PRIORS[settings.priors]}."
    return f"{text} {priors}" + " The skew had a standard normal prior." * settings.is_skewed


def _methods(result: "RiskModel") -> str:
    parameters = result.learned.parameters
    sampling = (
        f" The posterior was sampled by {parameters.sampler} in {result.settings.chains} chains of "
        f"{parameters.n_draws:,} draws, and checked by rank-normalised R-hat and effective sample size. "
        "Intervals are 95% credible intervals."
    )
    trust = (
        " Each expert's levels were modelled as slices of a normal variable whose correlation with the herd effect, "
        "the trust, was estimated; a trust of 1 gives the method of Ni et al. (2021)."
    )
    intervals = sampling if parameters.sampler else " Intervals are 95% Wald intervals."
    return model_methods(result.settings) + intervals + trust * bool(result.learned.experts)
