"""Simulated egg counts, on the design of the Malawi survey in Chipeta et al. (2014)."""

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.runtime.seeds import generator

_VILLAGES, _PEOPLE = 18, 1642


def simulated_eggs(seed: int = 0) -> pd.DataFrame:
    """Zero-inflated negative binomial counts with θ = 1.5 and a village SD of 0.5.

    Treatment halves the count of those who are exposed, and exposure falls with age and is higher in fishers.
    """
    random = generator(seed, 2014)
    village = np.sort(random.integers(0, _VILLAGES, _PEOPLE))
    treated = village % 2 == 0
    age = np.minimum(1 + random.gamma(1.8, 12, _PEOPLE), 80).round()
    male, fishes = random.random((2, _PEOPLE)) < [[0.48], [0.3]]
    mean = np.exp(2.6 - 0.7 * treated - 0.015 * age + 0.2 * male + random.normal(0, 0.5, _VILLAGES)[village])
    exposed = random.random(_PEOPLE) > expit(0.6 + 0.025 * age - 0.9 * fishes)
    return pd.DataFrame(
        {
            "village": [f"V{number + 1:02}" for number in village],
            "arm": np.where(treated, "treated", "control"),
            "age": age.astype(int),
            "sex": np.where(male, "male", "female"),
            "fishes": np.where(fishes, "yes", "no"),
            "eggs": exposed * random.negative_binomial(1.5, 1.5 / (1.5 + mean)),
        }
    )
