"""Does the model fit? Each check sets the data against outcomes simulated from the fit.

Every simulated outcome has new group effects, which are then estimated from it as they were from the data. The other
parameters are not estimated again, which errs towards no alarm.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.errors import FitError, require_whole
from herdstat.model.bootstrap import MOST_DRAWS, in_batches, simulator_of
from herdstat.model.boundaries import require_converged
from herdstat.model.core import Core
from herdstat.model.discrepancies import (
    DISPERSION,
    OUTLIERS,
    SURPRISE,
    ZERO_SCORE,
    discrepancies,
)
from herdstat.model.estimation import Estimation
from herdstat.model.frequencies import frequency_table
from herdstat.model.own_effects import OwnEffects
from herdstat.model.residuals import quantile_residuals
from herdstat.model.rows import fitted_rows
from herdstat.model.simulation import Simulator
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats
from herdstat.runtime.seeds import generator

LEVEL = 0.05
_FEWEST = 40  # simulations, with which a two-sided p-value can just fall below the level


@dataclass(frozen=True)
class Test:
    name: str
    observed: float
    expected: float
    p: float
    passed: bool
    verdict: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Checks(Result):
    view: ClassVar[str] = "checks.checks"
    core: Core
    estimation: Estimation
    tests: tuple[Test, ...]
    simulations: int

    @property
    def passed(self) -> bool:
        return all(test.passed for test in self.tests)

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.tests))

    @property
    def frequencies(self) -> pd.DataFrame:
        """Observed and expected numbers of rows, by the size of the outcome."""
        return frequency_table(self.core, self.estimation.sample)

    @property
    def residuals(self) -> pd.DataFrame:
        """By row, its place among outcomes simulated for it: uniform from 0 to 1 if the model is right."""
        sample = self.estimation.sample
        return quantile_residuals(self.core, sample, self.simulations, self.origin.seed or 0, sample.n_rows)

    def to_dict(self) -> dict[str, Any]:
        return plain(
            {
                "passed": self.passed,
                "level": LEVEL,
                "simulations": self.simulations,
                "tests": self.table,
                "frequencies": self.frequencies,
                "notes": self.origin.notes,
            }
        )


def check(
    core: Core, estimation: Estimation, origin: Origin, simulations: int | None, seed: int, jobs: int | None
) -> Checks:
    require_converged(core, "check its residuals")
    if simulations is None:
        simulations = 199 if core.summary.n <= 100_000 else 79
    require_whole("simulations", simulations, _FEWEST, MOST_DRAWS)
    model, outcome = simulator_of(estimation), estimation.sample.outcome.values
    observed = discrepancies(model, outcome, fitted_rows(estimation.sample).predictors(core)[0])
    answers = in_batches(partial(_simulated_discrepancies, model, seed), simulations, core.summary.n, jobs, "Checking")
    simulated = np.array([answer for answer in answers if answer is not None])
    if len(simulated) < _FEWEST:
        raise FitError("The group effects of most simulated outcomes could not be found, so no check can be made.")
    tests = [_outlier_test(observed, simulated)]
    if core.family.is_count or np.max(model.trials) > 1:
        tests = [_dispersion_test(observed, simulated), _zero_test(core, observed, simulated), *tests]
    failed = simulations - len(simulated)
    notes = (f"{failed} of {simulations} simulations were left out: their effects could not be found.",) * (failed > 0)
    checked = replace(origin, seed=seed, notes=origin.notes + notes)
    return Checks(origin=checked, core=core, estimation=estimation, tests=tuple(tests), simulations=simulations)


def _simulated_discrepancies(model: Simulator, seed: int, draws: range) -> list[Floats | None]:
    answers: list[Floats | None] = []
    effects = OwnEffects(model)
    for draw in draws:
        outcome = model.draw(generator(seed, draw))
        try:
            answers.append(discrepancies(model, outcome, effects.predictors(outcome)))
        except FitError:
            answers.append(None)
    return answers


def _upper_p(observed: float, simulated: Floats) -> float:
    return float(1 + np.count_nonzero(simulated >= observed - 1e-9)) / (1 + len(simulated))


def _two_sided(observed: Floats, simulated: Floats, which: int) -> tuple[float, bool]:
    """The p-value, and whether the data lie on the high side."""
    high, low = _upper_p(observed[which], simulated[:, which]), _upper_p(-observed[which], -simulated[:, which])
    return min(1.0, 2 * min(high, low)), high < low


def _dispersion_test(observed: Floats, simulated: Floats) -> Test:
    p, high = _two_sided(observed, simulated, DISPERSION)
    typical = float(np.median(simulated[:, DISPERSION]))
    ratio = f"{observed[DISPERSION] / max(typical, 1e-12):,.2f} times the variance that the model expects"
    if p >= LEVEL:
        verdict = f"The spread is as the model expects: {ratio.removesuffix(' that the model expects')}."
    elif high:
        verdict = f"Overdispersed: the data have {ratio}, so the intervals are too narrow."
    else:
        verdict = f"Underdispersed: the data have only {ratio}, so the intervals are too wide."
    return Test("dispersion", float(observed[DISPERSION]), typical, p, p >= LEVEL, verdict)


def _zero_test(core: Core, observed: Floats, simulated: Floats) -> Test:
    p, high = _two_sided(observed, simulated, ZERO_SCORE)
    zeros = core.description["zeros"]
    counted = f"{zeros['observed']:,} seen, {zeros['expected']:,.1f} expected"
    if p >= LEVEL:
        verdict = f"The number of zeros is as the model expects: {counted}."
    else:
        verdict = f"{'More' if high else 'Fewer'} zeros than the model can explain: {counted}."
    return Test("zeros", zeros["observed"], zeros["expected"], p, p >= LEVEL, verdict)


def _outlier_test(observed: Floats, simulated: Floats) -> Test:
    p, typical = _upper_p(observed[SURPRISE], simulated[:, SURPRISE]), float(simulated[:, OUTLIERS].mean())
    counted = f"{observed[OUTLIERS]:,.0f} with a chance under 1 in 1,000, where {typical:,.1f} are expected"
    if p >= LEVEL:
        verdict = f"No more outliers than the model expects: {counted}."
    else:
        verdict = f"Some values are more extreme than the model allows: {counted}. Look for slips in the data."
    return Test("outliers", float(observed[OUTLIERS]), typical, p, p >= LEVEL, verdict)
