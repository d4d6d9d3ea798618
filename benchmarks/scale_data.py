"""Simulated studies at multiples of each paper's size, and in awkward shapes."""

import numpy as np
import pandas as pd
from models_data import survey, terms

import herdstat as hs
from herdstat.agreement.design import lay_out, parents_in, stated_truth

EGGS = "eggs ~ arm + age + sex + fishes + (1|village)"
COLONIES = "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"
KETOSIS = "ketosis ~ acetone + bhba + C(parity) + (1|herd)"
VARIANCES = {"dairy": 0.5, "pen": 0.5, "day": 0.2, "pen:day": 0.2, "vet": 0.1}


def copies(name, group, times, seed):
    """Each copy has a seed and groups of its own."""
    frames = (hs.example(name, seed=seed + copy) for copy in range(times))
    named = (frame.assign(**{group: f"{copy}-" + frame[group]}) for copy, frame in enumerate(frames))
    return pd.concat(named, ignore_index=True).drop(columns="source")


def dairies(times):
    return {"dairy": 4 * times, "dairy/pen": [8, 11, 7, 4] * times, "day": 3, "vet": 2}


def colonies(times, seed):
    """More dairies, sampled by the same two vets on the same three days."""
    parents = parents_in(dairies(times))
    truth = stated_truth(VARIANCES, "negbin", 2.0, 2.0, parents)
    layout = lay_out(dairies(times), truth.factors, parents)
    return layout.rows.assign(count=layout.simulator(truth).draw(np.random.default_rng(seed)).astype(int))


def antibodies(times, seed):
    return copies("antibodies", "herd", times, seed)[["herd", "year", "pp", "production"]]


def shape(name, seed):
    """About 100,000 rows, and the right-hand side of their formula."""
    rows, herds, months, predictors = SHAPES[name]
    data = survey(rows, herds, months, predictors, seed)
    if name == "gaps":
        random = np.random.default_rng(seed)
        data = data.mask((random.random(data.shape) < 0.05) & (data.columns != "herd"))
    return data, f"{terms(predictors)} + (1|herd)" + " + (1|month)" * (name == "crossed")


SHAPES = {
    "tiny herds": (100_000, 30_000, 4, 2),
    "huge herds": (100_000, 10, 4, 2),
    "50 predictors": (100_000, 1000, 4, 50),
    "crossed": (100_000, 2500, 800, 2),
    "gaps": (100_000, 2000, 6, 2),
}
