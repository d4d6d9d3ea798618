"""What the development herds fix beside the model: the paper's FREQ, and each method's cut-offs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.risk.cows import Cows
from herdstat.risk.development import Learned
from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.risk.posterior.maximum import maximise
from herdstat.risk.validation.measures import find_cutoffs
from herdstat.risk.validation.methods import Method, methods_for, plain_method
from herdstat.risk.weighing import Trust
from herdstat.runtime.arrays import Floats
from herdstat.runtime.seeds import generator

_ENOUGH_COWS = 20_000


@dataclass(frozen=True)
class Yardsticks:
    freq: Floats
    """The coefficients by maximum likelihood."""
    cutoffs: dict[str, list[float]]
    """By method: Youden's, and those for 95% and 90% specificity."""

    def cutoffs_of(self, method: Method, learned: Learned) -> list[float]:
        """A method that the development herds did not try borrows those of the same summary without opinions."""
        return self.cutoffs.get(method.name) or self.cutoffs[plain_method(learned, method.summary).name]


def find_yardsticks(learned: Learned, cows: Cows, opinions: pd.DataFrame, trust: Trust, seed: int) -> Yardsticks:
    random = generator(seed, 1)
    freq = maximise(Likelihood(cows, False), random).estimate[:-2]
    methods = methods_for(learned, opinions, trust, cows, bool(learned.experts))
    if len(cows) > _ENOUGH_COWS:
        # Cut-offs depend only on the risks among cases and among the others, so each can be thinned by itself.
        kinds = [random.permutation(np.flatnonzero(cows.outcome == sick))[: _ENOUGH_COWS // 2] for sick in (0, 1)]
        cows = cows.take(np.concatenate(kinds))
    cutoffs = {method.name: find_cutoffs(method.risks(learned, freq, cows), cows.outcome) for method in methods}
    return Yardsticks(freq, cutoffs)
