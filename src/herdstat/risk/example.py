"""Simulated subclinical ketosis and a simulated expert, on the design of the Dutch survey in Ni et al. (2021)."""

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.runtime.arrays import Floats
from herdstat.runtime.seeds import generator

HERDS, COWS, HERD_SD = 118, 1678, 1.8**0.5
_TRUST = 0.6
# The paper's expert leaned low. These are the numbers of herds that he put in each level of each scale.
_HERDS_BY_LEVEL = ((72, 46), (51, 48, 19), (33, 33, 26, 18, 8))


def true_log_odds(cows: pd.DataFrame) -> Floats:
    """In a herd whose effect is zero. Over all herds, 11% of cows are cases."""
    milk = 0.009 * cows["acetone"] + 0.009 * cows["bhba"] + 2.0 * cows["fat_protein"]
    return (-8.09 + milk + 0.3 * (cows["parity"] - 1) + 0.4 * (cows["season"] == "spring")).to_numpy()


def simulated_survey(random: np.random.Generator, effects: Floats, n_cows: int = COWS) -> pd.DataFrame:
    """Cows in herds with these effects. Herds have at least three cows."""
    n_herds, weights = len(effects), random.gamma(4.0, size=len(effects))
    herd = np.repeat(np.arange(n_herds), 3 + random.multinomial(n_cows - 3 * n_herds, weights / weights.sum()))
    shared = random.standard_normal(n_cows)
    acetone, bhba, ratio = random.standard_normal((3, n_cows))
    cows = pd.DataFrame(
        {
            "herd": np.array([f"H{number + 1:03}" for number in range(n_herds)], object)[herd],
            "acetone": np.exp(4.15 + 0.92 * (0.8 * shared + 0.6 * acetone)).round(),
            "bhba": np.exp(3.96 + 0.84 * (0.8 * shared + 0.6 * bhba)).round(),
            "fat_protein": (1.33 + 0.23 * (0.4 * shared + 0.92 * ratio)).round(2),
            "parity": random.choice([1, 2, 3, 4], n_cows, p=[0.3, 0.25, 0.2, 0.25]),
            "season": random.choice(["autumn", "spring", "summer", "winter"], n_herds)[herd],
        }
    )
    sick = random.random(n_cows) < expit(true_log_odds(cows) + effects[herd])
    return cows.astype({"acetone": int, "bhba": int}).assign(ketosis=sick.astype(int))


def simulated_ketosis(seed: int = 0) -> pd.DataFrame:
    return simulated_survey(generator(seed, 2021, 1), HERD_SD * _scores(seed))


def simulated_opinions(seed: int = 0) -> pd.DataFrame:
    """One expert, whose judgement has a correlation of 0.6 with the herd effects, on scales of 2, 3 and 5."""
    noise = generator(seed, 2021, 2).standard_normal(HERDS)
    rank = np.argsort(np.argsort(_TRUST * _scores(seed) + np.sqrt(1 - _TRUST**2) * noise))
    herds = [f"H{number + 1:03}" for number in range(HERDS)]
    scales = [
        pd.DataFrame(
            {"herd": herds, "level": 1 + np.searchsorted(np.cumsum(counts), rank, "right"), "levels": len(counts)}
        )
        for counts in _HERDS_BY_LEVEL
    ]
    return pd.concat(scales, ignore_index=True)


def _scores(seed: int) -> Floats:
    return generator(seed, 2021).standard_normal(HERDS)
