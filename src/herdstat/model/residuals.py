"""Simulated quantile residuals."""

import numpy as np
import pandas as pd

from herdstat.model.core import Core
from herdstat.model.expectation import expected, mean_of
from herdstat.model.rows import fitted_rows
from herdstat.model.sample import Sample
from herdstat.model.simulation import Simulator
from herdstat.runtime.arrays import evenly_spaced
from herdstat.runtime.seeds import generator


def quantile_residuals(core: Core, sample: Sample, simulations: int, seed: int, most: int) -> pd.DataFrame:
    """For up to `most` evenly spaced rows, the place among outcomes simulated with their groups' own effects.

    Ties are broken at random, so that the residuals of a right model are uniform from 0 to 1.
    """
    random = generator(seed, 0, 1)
    chosen = evenly_spaced(sample.n_rows, most)
    rows, outcome = fitted_rows(sample).take(chosen), sample.outcome.values[chosen]
    simulator = Simulator.of(core.family, core.estimates, rows)
    centre, variance = rows.predictors(core)
    below, ties = np.zeros((2, len(outcome)))
    for _ in range(simulations):
        simulated = simulator.draw_at(random, centre)
        below += simulated < outcome
        ties += simulated == outcome
    residual = (below + (ties + 1) * random.random(len(outcome))) / (simulations + 1)
    fitted = expected(mean_of(core, rows), centre, variance, core.estimates.dispersion)
    return pd.DataFrame({"fitted": fitted, "residual": residual}, index=sample.variables.index[chosen])
