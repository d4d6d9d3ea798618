"""A fit's coefficients, standard deviations and dispersion as tables, with intervals of each kind."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from herdstat.errors import FitError, require_choice, require_proportion
from herdstat.families.family import Parameter
from herdstat.families.table import MEAN, PREDICTOR_NAMES, ZERO
from herdstat.formula.matrix import INTERCEPT
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.fitted import EDGE_DROP, Model
from herdstat.model.inference import Inferred, Quantities, by_bootstrap, by_profile, infer, profile_limits
from herdstat.model.simulation import Bootstrap, bootstrap
from herdstat.model.specification import INTERVALS
from herdstat.runtime.arrays import Floats

Row = dict[str, Any]


@dataclass(frozen=True)
class Intervals:
    method: str
    limits: Floats
    """(2, coefficients + standard deviations + the family's parameters), as they are reported."""
    note: str = ""


def _coefficients(size: int, vector: Floats) -> Quantities:
    return Quantities(vector[:size], np.eye(size, len(vector)))


def infer_coefficients(model: Model, level: float = 0.95) -> Inferred:
    """Those that others stand for are left out, and the rest mean what they do in R: the model without those."""
    estimates, size = model.estimates, model.estimates.blocks.n_coefficients
    is_loose = estimates.unidentified[:size]
    if len(estimates.aliases) or len(estimates.flat):
        estimates = replace(estimates, aliases=estimates.aliases[:0], flat=estimates.flat[:0])
    found = infer(
        model if estimates is model.estimates else replace(model, estimates=estimates),
        partial(_coefficients, size),
        level,
    )
    if not is_loose.any():
        return found
    found = Inferred(*(np.where(is_loose, np.nan, column) for column in vars(found).values()))
    if model.specification.interval == "wald":
        found.estimate[:] = np.where(estimates.dropped, np.nan, estimates.vector[:size])
    edges, further = model.particulars.edges, math.log(-math.log(1 - level) / EDGE_DROP)
    for place, vector, p in zip(edges.places.tolist(), edges.vectors, edges.p.tolist(), strict=False):
        end = math.copysign(math.inf, estimates.vector[place])
        limits = sorted([end, vector[place] - math.copysign(further / max(1.0, estimates.spreads[place]), end)])
        found.estimate[place], found.lower[place], found.upper[place], found.p[place] = end, *limits, p
    return found


def _variance_limits(model: Model, level: float) -> Floats:
    """(2, variances). With few groups from each one's mean square, which is χ²; else Wald's, on the log scale."""
    estimates, places = model.estimates, model.estimates.blocks.variances
    variances = estimates.vector[places]
    if estimates.few_groups:
        squares, noise, df = estimates.few_groups.mean_squares.T
        lower, upper = squares * df / chdtri(df, np.array([[1 - level], [1 + level]]) / 2) - noise
        # Even a mean square that is small by chance leaves the variance no surer than one that equals the noise.
        upper = np.maximum(upper, noise * ndtri(level) * np.sqrt(2 / df))
        return np.array([np.minimum(np.maximum(lower, 0.0), variances), np.maximum(upper, variances)])
    with np.errstate(all="ignore"):
        widths = ndtri((1 + level) / 2) * np.sqrt(estimates.wald.diagonal()[places]) / variances
        return np.where(estimates.unidentified[places], np.nan, variances * np.exp([-widths, widths]))


def _reported(parameter: Parameter, lower: float, upper: float) -> list[float]:
    """From limits on the optimiser's scale."""
    if math.isnan(lower + upper):
        return [math.nan, math.nan]
    naturals = [
        math.inf if end == math.inf and not parameter.within else parameter.natural(end)[0] for end in (lower, upper)
    ]
    return sorted(
        parameter.reported(0.0 if place == 0 and parameter.vanishes and lower <= 0 else value)
        for place, value in enumerate(naturals)
    )


def own_parameters(model: Model) -> list[tuple[Parameter, int]]:
    """The family's parameters that are the same in all rows, with their places."""
    places = ((parameter, model.estimates.blocks.place_of(parameter)) for parameter in model.family.parameters)
    return [(parameter, place) for parameter, place in places if place is not None]


def _shape_limits(model: Model, level: float) -> list[list[float]]:
    estimates, found = model.estimates, []
    for parameter, place in own_parameters(model):
        free = abs(estimates.vector[place]) if parameter.vanishes else estimates.vector[place]
        margin = ndtri((1 + level) / 2) * math.sqrt(abs(estimates.wald[place, place]))
        is_usable = margin > 0 and not estimates.unidentified[place]
        found.append(_reported(parameter, free - margin, free + margin) if is_usable else [math.nan, math.nan])
    return found


def _joined(coefficients: Inferred, variances: Floats, shapes: list[list[float]]) -> Floats:
    limits = [coefficients.lower, coefficients.upper], np.sqrt(variances), np.array(shapes).reshape(-1, 2).T
    return np.concatenate(limits, axis=1)


def usual_intervals(model: Model, coefficients: Inferred, level: float = 0.95) -> Intervals:
    """By t or Wald, whichever the model has."""
    limits = _joined(coefficients, _variance_limits(model, level), _shape_limits(model, level))
    return Intervals("wald" if model.specification.interval == "wald" else "t", limits)


def find_intervals(
    model: Model, estimation: Estimation | None, method: str, level: float, draws: int, seed: int, jobs: int | None
) -> Intervals:
    require_choice("method", method, INTERVALS)
    model.require_converged("find intervals")
    require_proportion("level", level)
    if method == "wald":
        estimates = replace(model.estimates, few_groups=None)
        specification = replace(model.specification, interval=method)
        model = replace(model, estimates=estimates, specification=specification)
    elif estimation and method == "t" and model.specification.interval == "wald":
        model = Model.of(estimation := estimation.for_few_groups)
    by_t = infer_coefficients(model, level)
    if method in ("t", "wald") or estimation is None:
        return usual_intervals(model, by_t, level)
    if method == "bootstrap":
        return bootstrap_intervals(model, bootstrap(estimation, draws, seed, jobs), level)
    coefficients = by_profile(estimation, partial(_coefficients, len(by_t.se)), by_t)
    note = "Profile intervals of coefficients compare likelihoods, so they come from the ML fit."
    limits = _joined(coefficients, *_profiled_variation(model, estimation, level))
    return Intervals(method, limits, note if model.specification.reml else "")


def bootstrap_intervals(model: Model, refits: Bootstrap, level: float) -> Intervals:
    blocks, shares = model.estimates.blocks, [(1 - level) / 2, (1 + level) / 2]
    coefficients = by_bootstrap(
        model, partial(_coefficients, blocks.n_coefficients), infer_coefficients(model, level), refits.vectors, level
    )
    variances = np.quantile(refits.vectors[:, blocks.variances], shares, axis=0)
    if model.estimates.few_groups:  # refits have too small a variance, as the estimate has
        variances[1] = np.maximum(variances[1], _variance_limits(model, level)[1])
    shapes = [
        _reported(
            parameter,
            *np.quantile(np.abs(refits.vectors[:, at]) if parameter.vanishes else refits.vectors[:, at], shares),
        )
        for parameter, at in own_parameters(model)
    ]
    return Intervals("bootstrap", _joined(coefficients, variances, shapes), refits.note)


def _profiled_variation(model: Model, estimation: Estimation, level: float) -> tuple[Floats, list[list[float]]]:
    """By REML where that can be had, since ML's variances are too small; but by ML, as in R, beside Wald's."""
    estimates, drop = model.estimates, ndtri((1 + level) / 2) ** 2 / 2
    if model.specification.interval == "wald":
        estimation = estimation.by_ml
    elif not model.specification.reml and estimates.blocks.terms and "scores" not in model.family.options:
        try:
            by_reml = estimate(estimation.sample.with_options(reml=True, interval="wald"))
            estimation = by_reml if by_reml.summary.converged else estimation
        except FitError:
            pass

    def squares(place: int, power: int, unit: float) -> Floats:
        """For an entry that cannot be negative, by its log(1 + x / unit): smooth at zero, and far out a parabola."""

        def estimand(vector: Floats) -> Quantities:
            value, slope = vector[place] ** power, power * vector[place] ** (power - 1)
            return Quantities(np.log1p([value / unit]), slope / (unit + value) * np.eye(1, len(vector), place))

        found = np.array(profile_limits(estimation, estimand, 0, drop))
        return unit * np.expm1(np.where(found < 1e-4, 0.0, found))

    variances = np.zeros((2, len(estimates.blocks.variances)))
    for column, place in enumerate(estimates.blocks.variances):
        unit = 0.01 * sum(np.abs(component.mapping[place]).sum() for component in estimation.translation.components)
        variances[:, column] = np.sort([*squares(place, 1, unit), estimates.vector[place]])[::2]
    shapes = []
    for parameter, place in own_parameters(model):
        if parameter.vanishes:
            shapes.append(_reported(parameter, *np.sqrt(squares(place, 2, 0.01))))
        else:
            shapes.append(
                _reported(
                    parameter, *profile_limits(estimation, partial(_coefficients, estimates.blocks.size), place, drop)
                )
            )
    return variances, shapes


def coefficient_rows(model: Model, found: Inferred, intervals: Intervals) -> list[Row]:
    named = [(part, name) for part, names in model.estimates.blocks.coefficients.items() for name in names]
    columns = (found.estimate, found.se, found.df, *intervals.limits[:, : len(named)], found.p)
    return [
        {
            "part": part,
            "term": term,
            "estimate": value,
            "se": se,
            "df": df,
            "lower": lower,
            "upper": upper,
            "p": p,
            "label": label,
        }
        for (part, term), label, value, se, df, lower, upper, p in zip(
            named, model.labels, *(each.tolist() for each in columns), strict=True
        )
    ]


def ratio_rows(model: Model, coefficients: list[Row]) -> list[Row]:
    """The exponentials of the coefficients that compare."""
    kinds = {
        PREDICTOR_NAMES[MEAN]: model.family.ratio,
        PREDICTOR_NAMES[ZERO]: f"odds ratio of {model.family.zero_name}",
    }
    return [
        {"part": row["part"], "term": row["term"], "kind": kinds[row["part"]]}
        | {"ratio": _exp(row["estimate"]) if math.isfinite(row["se"]) or math.isinf(row["estimate"]) else math.nan}
        | {"lower": _exp(row["lower"]), "upper": _exp(row["upper"]), "p": row["p"], "label": row["label"]}
        for row in coefficients
        if row["term"] != INTERCEPT and kinds.get(row["part"])
    ]


def _exp(value: float) -> float:
    return math.inf if value > 700 else math.exp(value)


def random_rows(model: Model, intervals: Intervals) -> list[Row]:
    blocks, vector = model.estimates.blocks, model.estimates.vector
    rows = list[Row]()
    limits = iter(intervals.limits[:, blocks.n_coefficients :].T.tolist())
    for number, term in enumerate(blocks.terms):
        covariance = blocks.covariance(vector, number).tolist()
        sds = [math.sqrt(max(covariance[index][index], 0.0)) for index in range(len(covariance))]
        for index, (name, predictor, (lower, upper)) in enumerate(
            zip(term.names, term.predictors, limits, strict=False)
        ):
            correlations = [
                max(-1.0, min(1.0, covariance[index][earlier] / (sds[index] * sds[earlier])))
                if sds[index] * sds[earlier]
                else math.nan
                for earlier in range(index)
            ]
            rows.append(
                {"part": PREDICTOR_NAMES[predictor], "group": term.name, "term": name, "sd": sds[index]}
                | {
                    "variance": sds[index] ** 2,
                    "levels": term.n_levels,
                    "correlations": correlations,
                    "lower": lower,
                    "upper": upper,
                }
                | ({"rho": math.exp(-blocks.decay(vector, number))} if term.is_serial else {})
            )
    return rows


def shape_rows(model: Model, intervals: Intervals) -> list[Row]:
    own, vector = own_parameters(model), model.estimates.vector
    limits = intervals.limits[:, intervals.limits.shape[1] - len(own) :].T.tolist()
    return [
        {
            "term": parameter.name,
            "estimate": parameter.reported(parameter.natural(vector.item(place))[0]),
            "lower": lower,
            "upper": upper,
        }
        for (parameter, place), (lower, upper) in zip(own, limits, strict=True)
    ]


def interval_table(model: Model, intervals: Intervals) -> pd.DataFrame:
    rows = [
        row | {"kind": "coefficient", "group": ""}
        for row in coefficient_rows(model, infer_coefficients(model), intervals)
    ]
    rows += [row | {"kind": "sd", "estimate": row["sd"]} for row in random_rows(model, intervals)]
    rows += [row | {"kind": "dispersion", "part": "mean", "group": ""} for row in shape_rows(model, intervals)]
    table = pd.DataFrame(rows, columns=["kind", "part", "group", "term", "estimate", "lower", "upper"])
    table.attrs["notes"] = [intervals.note] if intervals.note else []
    return table


def effect_table(model: Model, level: float = 0.95) -> pd.DataFrame:
    """Each group's most likely effect, and its standard error given the coefficients."""
    z, tables = ndtri((1 + level) / 2), []
    for number, term in enumerate(model.estimates.blocks.terms):
        effects = model.particulars.effects
        labels, places = list(map(":".join, zip(*effects.labels[number], strict=True))), effects.places[number]
        if term.is_serial:
            labels = [
                f"{labels[group]} at {time:.10g}"
                for group, time in zip(effects.groups[number].tolist(), effects.times[number].tolist(), strict=True)
            ]
        covariance = effects.covariance(places[:, :, None], places[:, None, :])
        for name, predictor, mixing, effect in zip(
            term.names, term.predictors, effects.transforms[number], effects.of_term(number), strict=True
        ):
            sd = np.sqrt(np.abs(covariance @ mixing @ mixing))
            naming = {"part": PREDICTOR_NAMES[predictor], "group": term.name, "level": labels, "term": name}
            tables.append(
                pd.DataFrame(naming | {"effect": effect, "sd": sd, "lower": effect - z * sd, "upper": effect + z * sd})
            )
    empty = pd.DataFrame(columns=["part", "group", "level", "term", "effect", "sd", "lower", "upper"])
    return pd.concat(tables, ignore_index=True) if tables else empty
