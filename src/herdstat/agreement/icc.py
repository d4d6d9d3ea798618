"""`hs.icc`."""

from collections.abc import Mapping
from dataclasses import replace

from herdstat.agreement.interval import bootstrap_interval, profile_interval
from herdstat.agreement.pairing import Names, as_names, check_differ, pair
from herdstat.agreement.result import Agreement
from herdstat.agreement.setting import setting_of
from herdstat.agreement.transforms import COMPARATORS, TRANSFORMS, transformed
from herdstat.data import Data, read_table
from herdstat.data.spelling import as_text
from herdstat.errors import HerdstatError, require_choice, require_flag, require_proportion
from herdstat.model.bootstrap import bootstrap
from herdstat.model.boundaries import require_converged
from herdstat.model.estimation import estimate
from herdstat.model.fitting import fit_of
from herdstat.model.intervals import bootstrap_intervals
from herdstat.model.sample import read_sample
from herdstat.model.specification import Specification
from herdstat.results.calls import call_text
from herdstat.results.result import Origin


def icc(
    formula: str,
    data: Data,
    differ: Names = None,
    family: str = "negbin",
    *,
    method: str = "reml",
    interval: str | None = "profile",
    unit_effect: bool = True,
    transform: str | None = None,
    comparators: bool = False,
    at: Mapping[str, object] | None = None,
    zero: str | None = None,
    trials: str | None = None,
    multiplier: float | str | None = None,
    event: object = None,
    quadrature: int | None = None,
    level: float = 0.95,
    draws: int = 999,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Agreement:
    """The correlation, on the observed scale, of two measurements that differ only in `differ`.

    Args:
        formula: As for `fit`, such as `"count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"`.
        data: A pandas or polars frame, or the path of a file.
        differ: The factor or factors in which the two differ; None for plain repeats. For a fixed factor the result
            is the concordance coefficient.
        family: As for `fit`, and so are `zero`, `trials`, `multiplier`, `event`, `quadrature` and `sheet`.
        method: reml or ml.
        interval: profile, bootstrap or None.
        unit_effect: Add an effect for the sampled unit, such as one pen on one day, where the data identify it.
        transform: log or sqrt, with the Gaussian family. For the log, zero becomes 0.5.
        comparators: Also fit linear models to the raw, square-root and log counts.
        at: The values of covariates at which the ICC holds. By default, their means.
        level: Of the interval.
        draws: Refits for the bootstrap.
        seed: For the bootstrap and the checks.
        jobs: Cores for both.
    """
    call = call_text(icc, locals())
    require_choice("method", method, ("reml", "ml"))
    require_proportion("level", level)
    require_flag("unit_effect", unit_effect)
    require_flag("comparators", comparators)
    if interval is not None:
        require_choice("interval", interval, ("profile", "bootstrap"))
    if transform is not None:
        require_choice("transform", transform, TRANSFORMS)
        if family != "gaussian":
            raise HerdstatError(f"transform goes with family='gaussian', not '{family}'.")
    if not isinstance(at, Mapping | None):
        raise HerdstatError(f"at must give values by covariate, as in {{'age': 3}}, not {at!r}.")
    label = None if event is None else as_text(event)
    model = Specification(formula, family, zero, trials, multiplier, label, quadrature, method == "reml")
    names = as_names(differ)
    check_differ(model, names)
    if comparators and (not model.family.is_count or model.mean_formula.offsets):
        raise HerdstatError("comparators are linear models of plain counts, so they need a count family and no offset.")
    table = read_table(data, model.columns, sheet=sheet)

    def agreement(specification: Specification, transform: str | None) -> Agreement:
        sample, pairing = pair(transformed(read_sample(specification, table), transform), names, unit_effect)
        setting, estimation = setting_of(sample, pairing, at), estimate(sample)
        fit, limits, notes = fit_of(estimation, data, sheet), None, sample.variables.notes
        require_converged(fit.core, "find an ICC")
        if interval == "profile":
            limits = profile_interval(estimation, setting, level)
        elif interval == "bootstrap":
            refits = bootstrap(estimation, draws, seed, jobs)
            limits, notes = bootstrap_interval(refits, setting, level), (*notes, refits.note)
            fit = replace(fit, found_intervals=bootstrap_intervals(fit.core, refits, 0.95))
        return Agreement(
            origin=Origin(call, seed, notes, fit.origin.inputs),
            fit=fit,
            pairing=pairing,
            setting=setting,
            outcome=model.outcome_name,
            transform=transform,
            level=level,
            interval=interval,
            limits=limits,
            jobs=jobs,
        )

    result = agreement(model, transform)
    if not comparators:
        return result
    linear = Specification(formula, "gaussian", reml=True)
    others = tuple(agreement(linear, scale) for scale in COMPARATORS.values())
    notes = dict.fromkeys(note for each in (result, *others) for note in each.origin.notes)
    return replace(result, comparators=others, origin=replace(result.origin, notes=tuple(notes)))
