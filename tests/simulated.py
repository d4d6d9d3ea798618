"""Simulated data for the tests of mixed models."""

import numpy as np
import pandas as pd


def herds(seed=0, n=400, n_herds=20, sd=0.6, theta=2.0, extra_zeros=0.0, intercept=1.0):
    """Counts `y` with slopes 0.4 for `x` and 0.3 for `arm`, and exposures that have no effect."""
    random = np.random.default_rng(seed)
    herd, x, arm = random.integers(0, n_herds, n), random.normal(size=n), random.integers(0, 2, n)
    mean = np.exp(intercept + 0.4 * x + 0.3 * arm + random.normal(0, sd, n_herds)[herd])
    counts = random.poisson(mean * (random.gamma(theta, 1 / theta, n) if theta else 1.0))
    return pd.DataFrame(
        {
            "y": counts * (random.random(n) >= extra_zeros),
            "x": x,
            "arm": np.array(["control", "treated"])[arm],
            "herd": [f"H{number:02}" for number in herd],
            "pen": random.integers(1, 4, n),
            "month": random.integers(1, 7, n),
            "grams": random.uniform(1, 4, n).round(1),
        }
    )


def estimates(fit, part="mean"):
    return fit.coefficients.query("part == @part").set_index("term")["estimate"]
