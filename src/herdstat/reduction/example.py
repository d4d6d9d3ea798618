"""Simulated egg counts before and after worming."""

import numpy as np
import pandas as pd

from herdstat.runtime.seeds import generator

# The farm, the drug, its true reduction, the lambs and their mean eggs per gram.
_TESTS = (
    ("Hill", "albendazole", 0.70, 15, 900),
    ("Hill", "moxidectin", 0.999, 15, 900),
    ("Marsh", "albendazole", 0.88, 12, 1200),
    ("Marsh", "moxidectin", 0.97, 20, 2000),
    ("Ridge", "albendazole", 0.97, 8, 300),
    ("Ridge", "moxidectin", 0.999, 12, 600),
)
_MULTIPLIER = 50


def simulated_drench(seed: int = 0) -> pd.DataFrame:
    """Burdens and the shares that survive vary between lambs as is typical of sheep."""
    random, frames = generator(seed, 2023), []
    for farm, drug, reduction, lambs, mean in _TESTS:
        burden = random.gamma(1.4, mean / _MULTIPLIER / 1.4, lambs)
        eggs = random.poisson([burden, burden * random.gamma(3.2, (1 - reduction) / 3.2, lambs)]) * _MULTIPLIER
        frames.append(pd.DataFrame({"farm": farm, "drug": drug, "before": eggs[0], "after": eggs[1]}))
    frame = pd.concat(frames, ignore_index=True)
    frame.insert(2, "lamb", np.arange(101, 101 + len(frame)))
    return frame
