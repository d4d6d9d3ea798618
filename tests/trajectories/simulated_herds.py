"""Simulated herds with known clusters."""

import numpy as np
import pandas as pd
from scipy.special import expit

import herdstat as hs

YEARS = np.arange(2007, 2011)
KINDS = np.repeat(np.arange(4), [14, 7, 12, 6])
"""In the order in which clusters should be numbered."""
PAPER = {"covariance": ["EEI", "EEA"], "distribution": "normal", "means": "free", "starts": 24}
"""A short menu of the paper's mixtures."""


def four_clusters(by, seed=0):
    random = np.random.default_rng(seed)
    errors, level = random.normal(size=(39, 4)), random.normal(size=(39, 1))
    if by == "magnitude":
        levels = np.array([[37, 40, 42, 40], [20, 50, 77, 79], [67, 68, 70, 67], [85, 90, 92, 90]])
        return levels[KINDS] + 2 * level + 2 * errors
    if by == "trend":
        return 60 + 12 * level + np.array([-20, -5, 10, 25])[KINDS, None] * (YEARS - 2008.5) + 2 * errors
    shapes = np.array([[1.3, 0.4, -0.4, -1.3], [-0.8, 1, 1, -1.2], [0.8, -1, -1, 1.2], [-1.3, -0.4, 0.4, 1.3]])
    return 60 + 12 * level + random.uniform(8, 25, (39, 1)) * (shapes[KINDS] + 0.15 * errors)


def long(values, times=YEARS):
    herds = np.repeat([f"H{herd:02}" for herd in range(len(values))], len(times))
    return pd.DataFrame({"herd": herds, "year": np.tile(times, len(values)), "pp": values.ravel()}).dropna()


def clustered(values, by="magnitude", clusters=None, **options):
    frame = values if hasattr(values, "columns") else long(values)
    return hs.cluster(frame, "herd", "year", "pp", by, clusters, **({"resamples": 0} | options))


def animals(true, sizes, kind, random):
    """Rows of animals, `sizes[herd]` at each visit, whose herd has the `true` value on the kind's usual scale."""
    frame = long(true, YEARS[: true.shape[1]])
    frame = frame.loc[frame.index.repeat(np.repeat(sizes, true.shape[1])[frame.index])].reset_index(drop=True)
    draw = {
        "measurement": lambda true: 50 + 10 * random.normal(true),
        "skewed": lambda true: random.lognormal(3 + true),
        "prevalence": lambda true: random.binomial(1, expit(true)),
        "count": lambda true: random.negative_binomial(0.7, 0.7 / (0.7 + np.exp(1 + true))),
        "score": lambda true: 1 + np.digitize(random.logistic(true), [-1, 1]),
    }[kind]
    return frame.assign(pp=draw(frame["pp"].to_numpy()))
