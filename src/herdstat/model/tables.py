"""A fit's estimates as rows of tables."""

import math
from typing import Any

import numpy as np
import pandas as pd

from herdstat.families.normal import normal_quantile
from herdstat.formula.matrix import INTERCEPT
from herdstat.model.core import Core
from herdstat.model.design import PART_NAMES

Row = dict[str, Any]

_RATIO_KINDS = {
    (None, "mean"): "rate ratio",
    ("inflated", "mean"): "rate ratio within the count part",
    ("hurdle", "mean"): "rate ratio within the count part",
    ("inflated", "zero"): "odds ratio of an extra zero",
    ("hurdle", "zero"): "odds ratio of a zero",
}


def coefficient_rows(core: Core, level: float = 0.95) -> list[Row]:
    """With Wald intervals: from the normal distribution, but from Student's t for a plain linear model."""
    estimates = core.estimates
    values, errors = estimates.vector[: estimates.n_coefficients], estimates.errors[: estimates.n_coefficients]
    quantile = normal_quantile(level)
    with np.errstate(all="ignore"):
        scores = np.abs(values / errors)
    if core.family.name == "gaussian" and not estimates.terms and core.specification.reml:
        from scipy.special import stdtr, stdtrit

        freedom = core.summary.n - len(values)
        quantile, p_values = float(stdtrit(freedom, (1 + level) / 2)), (2 * stdtr(freedom, -scores)).tolist()
    else:
        p_values = [math.erfc(score / math.sqrt(2)) for score in scores.tolist()]
    named = [(PART_NAMES[part], name) for part, names in enumerate(estimates.names) for name in names]
    return [
        {
            "part": part,
            "term": term,
            "estimate": value,
            "se": se,
            "lower": value - quantile * se,
            "upper": value + quantile * se,
            "p": p,
        }
        for (part, term), value, se, p in zip(named, values.tolist(), errors.tolist(), p_values, strict=True)
    ]


def ratio_rows(core: Core, coefficients: list[Row], level: float = 0.95) -> list[Row]:
    """exp of the coefficients that compare, with the ratio of overall means beside them in a two-part model."""
    family = core.family
    if family.name == "gaussian":
        return []
    rows = []
    for row in coefficients:
        if row["term"] == INTERCEPT:
            continue
        kind = _RATIO_KINDS[family.zeros, row["part"]] if family.is_count else "odds ratio"
        ratio = _exp(row["estimate"]) if math.isfinite(row["se"]) else math.nan
        rows.append(
            {"part": row["part"], "term": row["term"], "kind": kind, "ratio": ratio, "lower": _exp(row["lower"])}
            | {"upper": _exp(row["upper"]), "p": row["p"]}
        )
    z = normal_quantile(level)
    for term, (value, error) in core.description["overall"].items() if family.zeros else ():
        if value is not None and error is not None and abs(value) < 13 and error > 0:
            rows.append(
                {"part": "overall", "term": term, "kind": "ratio of overall means", "ratio": _exp(value)}
                | {
                    "lower": _exp(value - z * error),
                    "upper": _exp(value + z * error),
                    "p": math.erfc(abs(value) / error / 2**0.5),
                }
            )
    return rows


def _exp(value: float) -> float:
    return math.inf if value > 700 else math.exp(value)


def random_rows(core: Core) -> list[Row]:
    rows = []
    for number, term in enumerate(core.estimates.terms):
        root = core.estimates.root(number)
        covariance = (root @ root.T).tolist()
        sds = [math.sqrt(covariance[index][index]) for index in range(len(root))]
        for index, name in enumerate(term.names):
            correlations = [
                max(-1.0, min(1.0, covariance[index][earlier] / (sds[index] * sds[earlier])))
                if sds[index] * sds[earlier]
                else math.nan
                for earlier in range(index)
            ]
            rows.append(
                {"part": PART_NAMES[term.part], "group": ":".join(term.group), "term": name, "sd": sds[index]}
                | {"variance": sds[index] ** 2, "levels": term.n_levels, "correlations": correlations}
            )
    return rows


def effect_table(core: Core, level: float = 0.95) -> pd.DataFrame:
    """Each group's most likely effect, and its standard deviation given the estimates."""
    z, tables = normal_quantile(level), []
    for number, term in enumerate(core.estimates.terms):
        root, places = core.estimates.root(number), core.effects.places[number]
        labels = list(map(":".join, zip(*core.effects.labels[number], strict=True)))
        covariance = core.effects.covariance(places[:, :, None], places[:, None, :])
        for name, mixing in zip(term.names, root, strict=True):
            effect = core.effects.modes[places] @ mixing
            sd = np.sqrt(np.abs(covariance @ mixing @ mixing))
            naming = {"part": PART_NAMES[term.part], "group": ":".join(term.group), "level": labels, "term": name}
            tables.append(
                pd.DataFrame(naming | {"effect": effect, "sd": sd, "lower": effect - z * sd, "upper": effect + z * sd})
            )
    empty = pd.DataFrame(columns=["part", "group", "level", "term", "effect", "sd", "lower", "upper"])
    return pd.concat(tables, ignore_index=True) if tables else empty
