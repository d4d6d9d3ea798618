"""Predictions for rows, with confidence intervals."""

import math
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from herdstat.errors import HerdstatError, require_proportion
from herdstat.families.family import Shape
from herdstat.model.expectation import Measure, above, expected, linearise, mean_of, zero_of
from herdstat.model.fitted import Model
from herdstat.model.inference import Link, Quantities, infer
from herdstat.model.rows import Rows
from herdstat.runtime.arrays import Floats

_PIECE = 8192


def predict_rows(model: Model, rows: Rows, exceed: float | None, level: float) -> pd.DataFrame:
    model.require_converged("predict")
    require_proportion("level", level)
    family = model.family.of_interest
    lowest = 0 if family.has_zeros else -math.inf
    if exceed is not None and not (isinstance(exceed, Real) and lowest <= exceed and math.isfinite(exceed)):
        raise HerdstatError(f"exceed must be a {'count from 0' if family.has_zeros else 'number'}, not {exceed!r}.")
    pieces = [_predicted(model, piece, exceed, level) for piece in rows.in_pieces(_PIECE)] or [
        _predicted(model, rows, exceed, level)
    ]
    frame = pd.DataFrame({name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}, copy=False)
    if rows.placements:
        frame["new_group"] = np.logical_or.reduce([(placement.levels < 0).all(axis=0) for placement in rows.placements])
    return frame


def _predicted(model: Model, rows: Rows, exceed: float | None, level: float) -> dict[str, Floats]:
    family, columns = model.family.of_interest, dict[str, Floats]()

    def add(prefix: str, measure: Measure, of: Rows = rows) -> None:
        names = ("mean", "lower", "upper") if prefix == "mean" else (prefix, f"{prefix}_lower", f"{prefix}_upper")
        unknown = np.isnan(of.trials).any()
        columns.update(
            zip(
                names,
                np.full((3, len(of)), np.nan) if unknown else _with_limits(model, of, measure, level),
                strict=True,
            )
        )

    if "trials" in family.options:
        of_one = replace(rows, trials=1.0)
        add("probability", mean_of(family, of_one), of_one)
        columns = {
            name: rows.trials * values
            for name, values in zip(("mean", "lower", "upper"), columns.values(), strict=True)
        } | columns
    else:
        add("mean", mean_of(family, rows))
    if family.has_zeros:
        add("p_zero", zero_of(family))
    for label, score in (model.meaning.scores or {}).items():

        def chance(predictor: Floats, shape: Shape, score: float = score) -> Floats:
            return family.above(np.nextafter(score, -np.inf), predictor, shape) - family.above(score, predictor, shape)

        add(f"p_{label}", Measure(chance, 0.0, 1.0))
    if exceed is not None:
        add("p_exceed", above(family, rows, exceed, rows.fixed(model, model.estimates.vector)[1]))
    return columns


def _with_limits(model: Model, rows: Rows, measure: Measure, level: float) -> tuple[Floats, Floats, Floats]:
    """The interval is symmetric on the scale that respects the range."""
    link = Link(measure.low, measure.high)
    values, gradient, variance = linearise(model, rows, measure, model.estimates.vector)
    found, slopes = link.of(values, gradient.T)

    def estimand(vector: Floats) -> Quantities:
        return link.of(expected(measure, rows.predictors(model, vector)), gradient.T)[0]

    with np.errstate(over="ignore", invalid="ignore"):
        inferred = infer(model, estimand, level, tested=False, found=found, known_variance=variance * slopes * slopes)
        is_pinned = np.isinf(inferred.estimate) | (np.abs(found.values) > 12) & np.any(measure.low > -np.inf)
        is_aliased = model.estimates.moves_along(model.estimates.aliases, found.jacobian)
    values = np.where(is_aliased | (np.isnan(inferred.estimate) & ~is_pinned), np.nan, values)
    return values, np.minimum(link.back(inferred.lower), values), np.maximum(link.back(inferred.upper), values)


def prediction_notes(frame: pd.DataFrame) -> list[str]:
    notes = []
    main = frame["probability" if "probability" in frame else "mean"]
    if empty := int(main.isna().sum()):
        notes.append(
            f"{empty:,} of {len(frame):,} rows are left empty: the fitted data cannot estimate their combination of "
            "levels."
        )
    if len(frame) and "probability" in frame and frame["mean"].isna().all():
        notes.append("These rows give no number of trials, so 'mean' is empty. 'probability' is that of one trial.")
    return notes
