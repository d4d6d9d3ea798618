"""Where the variance of one measurement comes from."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from herdstat.agreement.truth import Truth


def variance_shares(truth: Truth, differ: Collection[str]) -> pd.DataFrame:
    """Shares on the observed scale. The shared terms add up to the ICC.

    Effects multiply, so their joint variance has no one right division. It is divided in proportion to their variances,
    each weighted by how strongly its part of the model acts on the outcome.
    """
    moments = truth.moments(differ)
    noise = moments.mean if truth.family.is_count else moments.within
    if truth.family.zeros == "hurdle":
        noise = replace(truth, dispersion=0.0).moments(differ).within
    noise = min(noise, moments.within)
    totals = {True: moments.covariance, False: moments.variance - moments.covariance - moments.within - moments.zeros}
    shared = [source.factors.isdisjoint(differ) for source in truth.sources]
    alone = [
        s.variance * replace(truth, sources=(replace(s, variance=0.01),)).moments(()).covariance for s in truth.sources
    ]
    rows = []
    for source, is_shared, own in zip(truth.sources, shared, alone, strict=True):
        together = sum(value for value, other in zip(alone, shared, strict=True) if other == is_shared)
        rows.append((source.name, is_shared, source.variance, max(0.0, totals[is_shared]) * own / (together or 1.0)))
    rest = {
        "extra zeros" if truth.family.zeros == "inflated" else "zero or not": moments.zeros
        if truth.family.zeros
        else None,
        "overdispersion": moments.within - noise if truth.family.is_count and truth.family.dispersion_name else None,
        "residual" if truth.family.name == "gaussian" else "counting noise": noise,
    }
    rows += [(name, False, float("nan"), value) for name, value in rest.items() if value is not None]
    table = pd.DataFrame(rows, columns=["source", "shared", "variance", "share"])
    return table.assign(share=table["share"] / moments.variance)
