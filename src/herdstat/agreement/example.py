"""Simulated colony counts, on the design of Aly et al. (2014)."""

import numpy as np
import pandas as pd

from herdstat.agreement.design import PAPER_DESIGN, lay_out, parents_in, stated_truth
from herdstat.runtime.seeds import generator

_VARIANCES = {"dairy": 0.8, "pen": 0.5, "day": 0.1, "pen:day": 0.3, "vet": 0.03}
_THETA = 5.0


def simulated_colonies(seed: int = 0) -> pd.DataFrame:
    """Negative binomial counts with θ = 5, from 30 pens on 4 dairies, sampled by 2 vets on 3 days."""
    parents = parents_in(PAPER_DESIGN)
    truth = stated_truth(_VARIANCES, "negbin", 2.0, _THETA, parents)
    layout = lay_out(PAPER_DESIGN, truth.factors, parents)
    random = generator(seed, 2014)
    means = np.exp(layout.simulator(truth).predictors(random, 1)[0, 0])
    rows = layout.rows.assign(count=random.poisson(random.gamma(_THETA, means / _THETA)))
    rows["pen"] -= rows.groupby("dairy")["pen"].transform("min") - 1
    rows = rows.assign(
        dairy="D" + (rows["dairy"] + 1).astype(str), day=rows["day"] + 1, vet=rows["vet"].map({0: "A", 1: "B"})
    )
    return rows.sort_values(["dairy", "pen", "day", "vet"], ignore_index=True)[["dairy", "pen", "day", "vet", "count"]]
