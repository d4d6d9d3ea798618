"""Random numbers that repeat."""

import numpy as np

from herdstat.errors import require_whole


def require_seed(seed: object) -> None:
    require_whole("seed", seed, 0, 2**63)


def generator(seed: int, *stream: int) -> np.random.Generator:
    """Each stream of a seed is independent, so that work can be split in any way."""
    require_seed(seed)
    return np.random.default_rng([seed, *stream])
