"""Predictions for rows, with confidence intervals."""

import math
from numbers import Real

import numpy as np
import pandas as pd

from herdstat.errors import HerdstatError
from herdstat.families.distributions import expit
from herdstat.families.normal import normal_quantile
from herdstat.model.boundaries import require_converged
from herdstat.model.core import Core
from herdstat.model.expectation import Quantity, above, gradients, linearise, mean_of, zero_of
from herdstat.model.rows import Rows
from herdstat.runtime.arrays import Floats

_PIECE = 20_000


def predict_rows(core: Core, rows: Rows, exceed: float | None, level: float) -> pd.DataFrame:
    require_converged(core, "predict")
    z, family = normal_quantile(level), core.family
    lowest = -math.inf if family.name == "gaussian" else 0
    if exceed is not None and not (isinstance(exceed, Real) and lowest <= exceed and math.isfinite(exceed)):
        raise HerdstatError(f"exceed must be a count from 0, not {exceed!r}.")
    names = ["mean", "lower", "upper"]
    for name, wanted in (("p_zero", family.name != "gaussian"), ("p_exceed", exceed is not None)):
        names += [name, f"{name}_lower", f"{name}_upper"] * wanted
    pieces = [np.empty((len(names), 0))]
    for piece in rows.in_pieces(_PIECE):
        predictors = piece.predictors(core)
        ceiling = None if family.name == "gaussian" else math.inf if family.is_count else piece.trials
        found = _with_limits(core, piece, predictors, mean_of(core, piece), z, ceiling)
        if "p_zero" in names:
            found += _with_limits(core, piece, predictors, zero_of(core, piece), z, 1.0)
        if exceed is not None:
            found += _with_limits(core, piece, predictors, above(core, piece, exceed), z, 1.0)
        pieces.append(np.array(found))
    frame = pd.DataFrame(np.concatenate(pieces, axis=1).T, columns=names, copy=False)
    if rows.levels:
        frame["new_group"] = np.logical_or.reduce([levels < 0 for levels in rows.levels])
    return frame


def _with_limits(
    core: Core,
    rows: Rows,
    predictors: tuple[Floats, Floats],
    quantity: Quantity,
    z: float,
    ceiling: Floats | float | None,
) -> list[Floats]:
    """The interval is symmetric on the scale that respects the range: plain, or log, or logit up to `ceiling`."""
    slopes = linearise(core, quantity, *predictors)
    gradient, variance = gradients(core, rows, slopes)
    variance += np.einsum("ji,ji->i", core.estimates.covariance @ gradient, gradient)
    value, margin = slopes.value, z * np.sqrt(np.maximum(variance, 0.0))
    if ceiling is None:
        return [value, value - margin, value + margin]
    with np.errstate(all="ignore"):
        share = value / ceiling
        width = np.nan_to_num(margin / (value * (1 - share)), posinf=0.0)
        if np.all(ceiling == math.inf):
            lower, upper = value * np.exp(-width), value * np.exp(width)
        else:
            odds = np.log(share) - np.log1p(-np.minimum(share, 1.0))
            lower, upper = ceiling * expit(odds - width), ceiling * expit(odds + width)
        # A prediction pinned to the end of its range by an infinite coefficient has no Wald interval.
        pinned = core.estimates.unidentified.any() & ((value < 1e-6) | (share > 1 - 1e-6))
    return [value, np.where(pinned, np.nan, np.fmin(lower, value)), np.where(pinned, np.nan, np.fmax(upper, value))]
