"""A simulated survey of liver fluke in cattle."""

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.runtime.seeds import generator

_FARMS = 48


def simulated_fluke(seed: int = 0) -> pd.DataFrame:
    """Up to 25 cows of each herd are tested, by an ELISA with a sensitivity of 0.9 and a specificity of 0.98."""
    random = generator(seed, 1998)
    herd_sizes = random.integers(12, 150, _FARMS)
    tested = np.minimum(herd_sizes, 25)
    farm = np.arange(_FARMS).repeat(tested)
    region, effect = farm % 3, random.normal(0, 1, _FARMS)[farm]
    is_infected = random.random(len(farm)) < expit(np.array([-2.4, -1.3, -0.2])[region] + effect)
    is_positive = random.random(len(farm)) < np.where(is_infected, 0.9, 0.02)
    return pd.DataFrame(
        {
            "region": np.array(["east", "north", "west"])[region],
            "farm": [f"F{number + 1:02}" for number in farm],
            "stands_for": (herd_sizes / tested).round(2)[farm],
            "elisa": np.where(is_positive, "positive", "negative"),
            "eggs": is_infected * random.negative_binomial(1, 1 / (1 + np.exp(2 + 0.4 * effect))),
        }
    )
