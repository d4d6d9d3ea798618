"""`hs.icc`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from herdstat.agreement.pairing import Pairing, check_differ, pair
from herdstat.agreement.result import Agreement
from herdstat.agreement.setting import bootstrap_interval, profile_interval, setting_of
from herdstat.data import Data, Table, read_table
from herdstat.data.checks import Names, as_names
from herdstat.errors import FitError, HerdstatError, require_choice, require_flag, require_proportion
from herdstat.families.catalogue import COUNT_MODELS, FAMILIES, USUAL, family_named
from herdstat.families.family import Family
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.fitting import fit_of, model_options
from herdstat.model.parameters import bootstrap_intervals
from herdstat.model.sample import Sample, read_sample
from herdstat.model.selection import columns_of, fitted_alike, samples_for, specified, suited_families, tighter_family
from herdstat.model.simulation import bootstrap
from herdstat.model.specification import Specification
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.seeds import generator
from herdstat.runtime.threads import keeps_to_jobs

COMPARATORS = {"raw": None, "sqrt": "sqrt", "log": "log"}
"""The scales on which Aly et al. (2014) fit linear models to counts."""
LINEAR = next(name for name, family in FAMILIES.items() if family.linear)
_WRITTEN = {"sqrt": "sqrt({0})", "log": "log({0} + 0.5 * ({0} == 0))"}
_CLEARLY_BETTER = 4.0  # in AIC
_MANY_ZEROS = 0.25
_ROWS_TO_CHOOSE_ON, _GROUPS_TO_CHOOSE_ON = 10_000, 50


@keeps_to_jobs
def icc(
    formula: str | Sequence[str],
    data: Data,
    differ: Names = None,
    family: str | None = None,
    *,
    method: str | None = None,
    interval: str | None = "profile",
    unit_effect: bool = True,
    concordance: str = "lin",
    transform: str | None = None,
    comparators: bool = False,
    at: Mapping[str, object] | None = None,
    zero: str | None = None,
    correlate: bool | None = None,
    dispersion: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    multiplier: float | str | None = None,
    event: object = None,
    scores: Sequence[object] | None = None,
    quadrature: int | None = None,
    level: float = 0.95,
    draws: int = 999,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Agreement:
    """Estimate the correlation, on the observed scale, of two measurements that differ only in `differ`.

    Parameters
    ----------
    formula
        The model, as for `fit`, such as `"count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"`. If a row holds one subject's
        measurements side by side, give the names of their columns instead, as in `["first", "second"]`.
    data
        A pandas or polars frame, or the path of a file.
    differ
        The factor or factors in which the two measurements differ, or None for plain repeats. For a fixed factor, and
        for columns side by side, the result is the concordance coefficient.
    family
        As for `fit`. By default it is chosen among those that suit the outcome, and the result says which.
    method
        `reml` or `ml`, which is what the paper uses. By default it is REML, except for yes/no results and scores.
    interval
        `profile`, `bootstrap`, which is what the paper uses, or None for no interval.
    unit_effect
        Whether to add an effect for the sampled unit, such as one pen on one day, where the data identify it.
    concordance
        `lin` for Lin's coefficient of the fitted model, or `carrasco` for the one that R's iccCounts gives.
    transform
        `log` or `sqrt`, for a Gaussian model of transformed counts. For the logarithm, zero becomes 0.5.
    comparators
        Whether to fit linear models to the raw, square-root and log counts as well.
    at
        The values of covariates at which the coefficient holds. By default they are at their means.
    zero, correlate, dispersion, trials, weights, multiplier, event, scores, quadrature, sheet
        As for `fit`.
    level
        The coverage of the interval.
    draws
        The number of refits for the bootstrap.
    seed
        The seed of the bootstrap and the checks.
    jobs
        The number of cores for both.

    Returns
    -------
    Agreement
        With `estimate`, `lower`, `upper` and the `fit` that they come from.

    Raises
    ------
    HerdstatError
        If the formula, an option or a cell cannot be used, or the model does not converge.

    Examples
    --------
    >>> import herdstat as hs
    >>> found = hs.icc("count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)", hs.example("colonies"), differ="vet")
    >>> round(found.estimate, 2), found.fit.family
    (0.77, 'negbin')
    """
    call, options, names = call_text(icc, locals()), model_options(locals() | {"interval": None}), as_names(differ)
    require_choice("method", method or "reml", ("reml", "ml"))
    require_choice("interval", interval or "profile", ("profile", "bootstrap"))
    require_choice("concordance", concordance, ("lin", "carrasco"))
    require_proportion("level", level)
    require_flag("unit_effect", unit_effect)
    require_flag("comparators", comparators)
    if transform is not None:
        require_choice("transform", transform, _WRITTEN)
        if not family_named(family := family or LINEAR).linear:
            raise HerdstatError(f"transform goes with family='{LINEAR}', not '{family}'.")
    if not isinstance(at, Mapping | None):
        raise HerdstatError(f"at must give values by covariate, as in {{'age': 3}}, not {at!r}.")
    if isinstance(formula, list | tuple):
        table, options["formula"], names, read_notes = _stacked(formula, data, sheet, names, options, family)
    else:
        if family is not None:
            check_differ(Specification(family_name=family, **options), names)
        table, read_notes = read_table(data, columns_of(options), sheet=sheet), ()

    def fitted(model: Specification, transform: str | None = None) -> tuple[Estimation, Pairing]:
        check_differ(model, names)
        sample, pairing = pair(_transformed(read_sample(model, table), transform), names, unit_effect)
        return estimated(sample, method), pairing

    def agreement(estimation: Estimation, pairing: Pairing, transform: str | None) -> Agreement:
        setting = setting_of(estimation.sample, estimation.estimates.blocks, pairing, at, concordance == "carrasco")
        fit, limits, notes = fit_of(estimation, data, sheet), None, (*read_notes, *estimation.sample.notes)
        fit.model.require_converged("find an ICC")
        if interval == "profile":
            try:
                limits = profile_interval(estimation, setting, level)
            except FitError:
                if method or not estimation.sample.specification.reml:
                    raise
                # REML's term is Laplace's, which has spikes where tiny groups meet extra zeros. ML's integral has none.
                return agreement(estimation.by_ml, pairing, transform)
        elif interval == "bootstrap":
            refits = bootstrap(estimation, draws, seed, jobs)
            limits, notes = bootstrap_interval(refits, setting, level), (*notes, refits.note)
            fit = replace(fit, found_intervals=bootstrap_intervals(fit.model, refits, 0.95))
        columns = () if isinstance(formula, str) else tuple(formula)
        outcome = " and ".join(columns) or specified(options, fit.family).outcome_name
        described: dict[str, Any] = {
            "outcome": outcome,
            "columns": columns,
            "transform": transform,
            "level": level,
            "interval": interval,
            "jobs": jobs,
        }
        return Agreement(
            origin=Origin(call, seed, notes, inputs_of(data)), fit=fit, setting=setting, limits=limits, **described
        )

    suited = (
        [family]
        if family
        else [name for name in suited_families(options, table) if "zero" not in options or FAMILIES[name].zero_name]
    )
    first = USUAL if USUAL in suited else (suited or [USUAL])[0]
    found, pairing = fitted(Specification(family_name=first, **options), transform)
    candidates = [name for name in suited if name != first and not (comparators and name not in COUNT_MODELS)]
    with_unit = options | {"formula": found.sample.specification.formula}
    rivals = [] if family else _rivals(found, candidates, with_unit, table)
    if rivals and (best := _clearly_best([first, *rivals], with_unit, table)) != first:
        found, pairing = fitted(specified(options, best))
    result = replace(agreement(found, pairing, transform), chosen_from=() if family else (first, *rivals))
    if not comparators:
        return result
    if "multiplier" not in found.sample.family.options or found.sample.specification.mean_formula.offsets:
        raise HerdstatError("comparators are linear models of plain counts, so they need a count family and no offset.")
    linear = Specification(options["formula"], LINEAR, weights=weights)
    others = tuple(agreement(*fitted(linear, scale), scale) for scale in COMPARATORS.values())
    notes = dict.fromkeys(note for each in (result, *others) for note in each.origin.notes)
    return replace(result, comparators=others, origin=replace(result.origin, notes=tuple(notes)))


def uses_reml(family: Family) -> bool:
    """On the log odds, coefficients grow with the SD, so integrating over them would favour perfect agreement."""
    return family.link != "logit"


def estimated(sample: Sample, method: str | None) -> Estimation:
    """By default by REML where that suits and can be had. Results that always agree are a boundary, not a failure."""
    found = None
    if method is None and uses_reml(sample.family):
        with suppress(FitError):
            found = estimate(sample.with_options(reml=True))
    if found is None or not found.summary.converged:
        found = estimate(sample.with_options(reml=method == "reml"))
    if sample.family.link == "logit" and all(solution.converged for solution in found.solutions):
        return replace(found, summary=replace(found.summary, converged=True))
    return found


def _rivals(usual: Estimation, suited: list[str], options: dict[str, Any], table: Table) -> list[str]:
    """Of the families that suit, those that the usual fit leaves a reason to try."""
    if usual.sample.family.name != USUAL:
        return suited
    others = [name for name in suited if name not in COUNT_MODELS]
    two_part = [name for name in suited if FAMILIES[name].zero_name and FAMILIES[name].dispersion]
    has_many_zeros = np.average(usual.sample.outcome.values == 0, weights=usual.sample.outcome.weights) >= _MANY_ZEROS
    # With several factors, an idle zero part that has them all takes seconds to fit. A constant one is a quick sieve.
    if (
        two_part
        and has_many_zeros
        and (
            len(usual.sample.design.blocks) == 1
            or _clearly_best([USUAL, two_part[0]], options | {"zero": "~ 1", "quadrature": 1}, table, 0.0) != USUAL
        )
    ):
        others = two_part + others
    return others + ([tighter] if (tighter := tighter_family(usual)) else [])


def _clearly_best(names: list[str], options: dict[str, Any], table: Table, lead: float = _CLEARLY_BETTER) -> str:
    """The first, unless another's AIC is lower by more than `lead`."""
    samples, scores = samples_for(options | {"interval": "wald"}, names, table), {}
    if samples[0].n_rows >= 2 * _ROWS_TO_CHOOSE_ON:
        rows = _share_of_rows(samples[0], samples[0].n_rows // _ROWS_TO_CHOOSE_ON)
        samples = [sample.take(rows) for sample in samples]
    fit_alike = fitted_alike(samples)
    for name, sample in zip(names, samples, strict=True):
        try:
            summary = fit_alike(sample).summary
        except FitError:
            continue
        if summary.converged:
            scores[name] = 2 * (summary.n_parameters - summary.loglik) - (lead if name == names[0] else 0.0)
    return min(scores, key=scores.__getitem__, default=names[0])


def _share_of_rows(sample: Sample, stride: int) -> Ints:
    """One in `stride` of the smallest groups, or of the rows if groups are few.

    What is not clearly better on so many rows hardly changes the ICC.
    """
    finest = max(sample.groupings.values(), key=lambda grouping: grouping.n_levels)
    units = finest.codes if finest.n_levels >= _GROUPS_TO_CHOOSE_ON * stride else np.arange(sample.n_rows)
    return np.flatnonzero(generator(0).random(units.max() + 1)[units] < 1 / stride)


def _stacked(
    columns: Sequence[str],
    data: Data,
    sheet: str | int | None,
    differ: tuple[str, ...],
    options: dict[str, Any],
    family: str | None,
) -> tuple[Table, str, tuple[str, ...], tuple[str, ...]]:
    """Measurements side by side as a table with a row for each, its formula and `differ`, and the notes on reading
    them.
    """
    if len(set(columns)) < max(2, len(columns)) or differ:
        raise HerdstatError("For measurements side by side, name two or more different columns, and leave differ out.")
    sizes = [options[name] for name in ("trials", "weights", "multiplier") if isinstance(options.get(name), str)]
    table = read_table(data, [*columns, *sizes], sheet=sheet)
    as_numbers = (
        all(table.kind(name) == "number" for name in columns)
        or len({level for name in columns for level in table.labels(name).levels}) > 10
    )
    values = [table.numbers(name) if as_numbers else table.factor(name).texts() for name in columns]
    for name, own in (
        zip(columns, values, strict=True) if family and as_numbers and not sizes and "multiplier" not in options else ()
    ):
        for bad, problem in family_named(family or "").faults(np.nan_to_num(own, nan=1.0), np.inf):
            if bad.any():
                raise table.error(name, int(bad.argmax()), problem.replace("{}", f"{own[bad][0]:g}"))
    long = {"subject": np.tile(np.arange(1, len(table) + 1), len(columns)), "value": np.concatenate(values)}
    long |= {"column": pd.Categorical.from_codes(np.repeat(np.arange(len(columns)), len(table)), pd.Index(columns))}
    long |= {name: np.tile(table.numbers(name), len(columns)) for name in sizes}
    stacked = read_table(
        pd.DataFrame(long), list(long), called=f"the columns of {table.source}, set one under the other"
    )
    return stacked, "value ~ column + (1|subject)", ("column",), table.notes


def on_scale(counts: Floats, transform: str | None) -> Floats:
    if transform is None:
        return counts
    return np.sqrt(counts) if transform == "sqrt" else np.log(np.where(counts == 0, 0.5, counts))


def _transformed(sample: Sample, transform: str | None) -> Sample:
    """With a formula that says so, so that the fit can be saved and repeated."""
    if transform is None:
        return sample
    model, values = sample.specification, sample.outcome.values
    if (negative := values < 0).any():
        problem = f"{values[negative][0]:g} is negative, so it has no {transform}. Correct it, or leave transform out."
        raise sample.variables.error(model.outcome_columns[0], negative, problem)
    outcome, _, terms = model.formula.rpartition("~")
    formula = f"{_WRITTEN[transform].format(outcome.strip())} ~{terms}"
    return sample.with_outcome(on_scale(values, transform)).with_options(formula=formula)
