"""`hs.fit`, and the making of a `Fit` from an estimation or from a saved file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from herdstat.data import Data
from herdstat.data.spelling import as_text
from herdstat.errors import HerdstatError, require_flag
from herdstat.families.accuracy import Accuracy, checked_accuracies
from herdstat.families.catalogue import family_named
from herdstat.model.description import DescribedRows
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.fitted import Model
from herdstat.model.parameters import find_intervals
from herdstat.model.result import Fit
from herdstat.model.sample import read_sample
from herdstat.model.saving import restore_model
from herdstat.model.selection import implied_family, require_usual_family_suits
from herdstat.model.specification import Specification
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin
from herdstat.runtime.threads import keeps_to_jobs


@keeps_to_jobs
def fit(
    formula: str,
    data: Data,
    family: str | None = None,
    *,
    zero: str | None = None,
    correlate: bool | None = None,
    dispersion: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    multiplier: float | str | None = None,
    event: object = None,
    scores: Sequence[object] | None = None,
    sensitivity: Accuracy | None = None,
    specificity: Accuracy | None = None,
    quadrature: int | None = None,
    reml: bool | None = None,
    interval: str = "t",
    draws: int = 999,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Fit:
    """Fit a model of one outcome, with any nested, crossed or serial effects of herds and animals.

    Parameters
    ----------
    formula
        The model as R's lme4 reads it, such as `"eggs ~ age + offset(log(grams)) + (1|farm/pen)"`.
    data
        A pandas or polars frame, or the path of a file.
    family
        For counts it is poisson, negbin, negbin1, compois, zip, zinb, hurdle-poisson or hurdle-negbin. For yes/no
        results and proportions it is binomial or betabinomial, for measurements gaussian, lognormal, gamma or tweedie,
        and for scores ordinal. By default it is negbin, unless an option such as `trials` or `scores` says otherwise.
    zero
        The formula for the chance of a zero. By default it has the fixed terms and random intercepts of `formula`, and
        a hurdle's also has its offset as a covariate.
    correlate
        Whether a group's intercepts in the two parts are correlated. By default they are unless `zero` is given.
    dispersion
        A formula for the logarithm of the family's dispersion, such as `"~ breed"`.
    trials
        The column with the number of animals tested. The outcome is then the number, or the proportion, that were
        positive.
    weights
        The column with the number of animals that each row stands for.
    multiplier
        The number, or the column, by which the counts were scaled up, as 50 often is for eggs per gram.
    event
        Which of a binomial outcome's two values is the event, where that is not plain.
    scores
        An ordinal outcome's scores from the lowest up, where they are words.
    sensitivity, specificity
        Those of the test behind a binomial outcome, which makes the model one of true infection. Each is a proportion,
        or the right results and the number tested, as in `(196, 200)`.
    quadrature
        The number of points for each random effect; 1 is the Laplace approximation. By default each group gets as many
        as it needs, and models that quadrature cannot integrate get Laplace, corrected where it is biased.
    reml
        Whether to integrate the fixed effects out. By default that is done only for the Gaussian family.
    interval
        `t` allows for few herds. `wald` gives R's normal intervals, and `profile` and `bootstrap` take longer.
    draws
        The number of refits for the bootstrap.
    sheet
        The sheet to read, if `data` is a workbook.
    seed
        The seed of the bootstrap.
    jobs
        The number of cores for the bootstrap.

    Returns
    -------
    Fit
        If the maximum was not found, `converged` is false and the fit refuses to be used.

    Raises
    ------
    HerdstatError
        If the formula, an option or a cell of the data cannot be used, or the data cannot support the model.

    Examples
    --------
    >>> import herdstat as hs
    >>> fit = hs.fit("eggs ~ arm + age + (1|village)", hs.example("eggs"), family="zinb")
    >>> fit.tests[["term", "df"]]
      term  df
    0  arm   2
    1  age   2
    """
    given = locals()
    require_flag("reml", False if reml is None else reml)
    options = model_options(given)
    name = implied_family(options) if family is None else family
    options["reml"] = family_named(name).linear if reml is None else bool(reml)
    estimation = estimate(read_sample(Specification(family_name=name, **options), data, sheet))
    if family is None:
        require_usual_family_suits(estimation)
    result = fit_of(estimation, data, sheet)
    if interval in ("t", "wald") or not result.converged:
        return result
    found = find_intervals(result.model, estimation, interval, 0.95, draws, seed, jobs)
    origin = replace(result.origin, call=call_text(fit, given), seed=seed if interval == "bootstrap" else None)
    return replace(result, found_intervals=found, origin=origin)


def model_options(given: dict[str, Any]) -> dict[str, Any]:
    """Those of a call's arguments that belong in a `Specification`, in its types."""
    options = {name: given[name] for name in Specification.__dataclass_fields__ if given.get(name) is not None}
    if "event" in options:
        options["event"] = as_text(options["event"])
    if "scores" in options:
        if isinstance(options["scores"], str) or not hasattr(options["scores"], "__iter__"):
            raise HerdstatError(f"scores must list the scores from the lowest up, not {options['scores']!r}.")
        options["scores"] = tuple(map(as_text, options["scores"]))
    accuracies = zip(
        ("sensitivity", "specificity"),
        checked_accuracies(given.get("sensitivity"), given.get("specificity")),
        strict=True,
    )
    return options | {name: accuracy for name, accuracy in accuracies if name in options}


def fit_of(estimation: Estimation, data: Data, sheet: str | int | None = None) -> Fit:
    """`data` and `sheet` are as the user gave them, to name in the call."""
    sample, model = estimation.sample, Model.of(estimation)
    options = vars(sample.specification) | {"data": data, "family": sample.family.name, "sheet": sheet}
    options["reml"] = None if options["reml"] == sample.family.linear else options["reml"]
    origin = Origin(call_text(fit, options), notes=sample.notes, inputs=inputs_of(sample.variables.table.path))
    return Fit(origin=origin, model=model, description=DescribedRows(model, estimation), estimation=estimation)


def restore(payload: dict[str, Any], version: int) -> Fit:
    model, description, intervals, origin = restore_model(payload, version)
    return Fit(origin=origin, model=model, description=description, estimation=None, found_intervals=intervals)
