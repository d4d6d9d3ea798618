"""`hs.fit`."""

from dataclasses import replace
from functools import partial

from herdstat.data import Data
from herdstat.data.spelling import as_text
from herdstat.errors import require_choice, require_flag
from herdstat.model.core import Core
from herdstat.model.description import describe
from herdstat.model.effects import effects_of
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.intervals import METHODS, find_intervals
from herdstat.model.result import Fit
from herdstat.model.sample import read_sample
from herdstat.model.specification import Specification
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin


def fit(
    formula: str,
    data: Data,
    family: str = "negbin",
    *,
    zero: str | None = None,
    trials: str | None = None,
    multiplier: float | str | None = None,
    event: object = None,
    quadrature: int | None = None,
    reml: bool | None = None,
    interval: str = "wald",
    draws: int = 999,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Fit:
    """Fit a model with any nested and crossed random effects.

    Args:
        formula: As lme4 reads it, such as `"eggs ~ age + offset(log(grams)) + (1|farm/pen)"`.
        data: A pandas or polars frame, or the path of a file.
        family: gaussian, binomial, poisson, negbin, negbin1, zip, zinb, hurdle-poisson or hurdle-negbin.
        zero: The formula for the chance of a zero. By default it has the fixed terms of `formula`; a hurdle's also has
            its random intercepts, and its offset as a covariate.
        trials: The column with the binomial denominator.
        multiplier: The number, or column, by which the counts were scaled up.
        event: Which of a binomial outcome's two values is the event.
        quadrature: Points per random effect; 1 is Laplace. By default as many as matter, where quadrature applies.
        reml: Integrate out the fixed effects. By default only for the Gaussian family.
        interval: wald, profile or bootstrap.
        draws: Refits for the bootstrap.
        sheet: A workbook's sheet.
        seed: For the bootstrap.
        jobs: Cores for the bootstrap.
    """
    require_choice("interval", interval, METHODS)
    require_flag("reml", False if reml is None else reml)
    specification = Specification(
        formula,
        family,
        zero,
        trials,
        multiplier,
        None if event is None else as_text(event),
        quadrature,
        family == "gaussian" if reml is None else bool(reml),
    )
    result = fit_of(estimate(read_sample(specification, data, sheet)), data, sheet)
    if interval == "wald" or not result.converged:
        return result
    found = find_intervals(result.core, result.estimation, interval, 0.95, draws, seed, jobs)
    origin = replace(result.origin, call=call_text(fit, locals()), seed=seed if interval == "bootstrap" else None)
    return replace(result, found_intervals=found, origin=origin)


def fit_of(estimation: Estimation, data: Data, sheet: str | int | None = None) -> Fit:
    """`data` and `sheet` are as the user gave them, to name in the call."""
    sample = estimation.sample
    model, path = sample.specification, sample.variables.table.path
    reml = None if model.reml == (model.family_name == "gaussian") else model.reml
    call = call_text(fit, vars(model) | {"data": data, "family": model.family_name, "reml": reml, "sheet": sheet})
    origin = Origin(call, notes=sample.variables.notes, inputs=inputs_of(path))
    return Fit(origin=origin, core=core_of(estimation), estimation=estimation)


def core_of(estimation: Estimation) -> Core:
    sample = estimation.sample
    return Core(
        sample.specification,
        sample.variables.coding,
        sample.event,
        estimation.estimates,
        estimation.summary,
        partial(effects_of, estimation),
        partial(describe, sample=sample),
    )
