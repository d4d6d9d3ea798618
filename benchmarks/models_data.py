"""Simulated surveys of any size and shape."""

import numpy as np
import pandas as pd


def survey(rows, herds, months=24, predictors=2, seed=2027, sd=0.7, theta=1.5):
    """Rows in herds crossed with months. `eggs` is negative binomial, and `sparse` the same with 30% extra zeros."""
    random = np.random.default_rng(seed)
    herd, month = np.sort(random.integers(0, herds, rows)), random.integers(0, months, rows)
    data = {"herd": herd, "month": month}
    predictor = 1.0 + random.normal(0, sd, herds)[herd] + random.normal(0, 0.3, months)[month]
    for index in range(predictors):
        data[f"x{index}"] = random.normal(size=rows).round(3) if index % 2 == 0 else random.integers(0, 2, rows)
        predictor += 0.4 / np.sqrt(predictors) * data[f"x{index}"]
    data["eggs"] = random.negative_binomial(theta, theta / (theta + np.exp(predictor)))
    data["sparse"] = data["eggs"] * (random.random(rows) > 0.3)
    data["sick"] = (random.logistic(predictor - 2) > 0).astype(int)
    data["weight"] = (predictor + random.normal(size=rows)).round(3)
    return pd.DataFrame(data)


def series(animals, visits, seed=2027):
    """Visits on uneven days, with effects that correlate at 0.9 a day apart."""
    random = np.random.default_rng(seed)
    gaps, effects = random.integers(1, 6, visits), random.normal(0, 0.8, (visits, animals))
    for visit in range(1, visits):
        effects[visit] = 0.9 ** gaps[visit] * effects[visit - 1] + (1 - 0.81 ** gaps[visit]) ** 0.5 * effects[visit]
    data = {"animal": np.repeat(np.arange(animals), visits), "day": np.tile(gaps.cumsum(), animals)}
    predictor = 1.5 + 0.3 * (x := random.normal(size=animals * visits).round(3)) + effects.T.ravel()
    return pd.DataFrame(
        data | {"x": x, "weight": random.normal(predictor, 0.5), "count": random.poisson(np.exp(predictor))}
    )


def terms(predictors=2):
    return " + ".join(f"x{index}" for index in range(predictors))
