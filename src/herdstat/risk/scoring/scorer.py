"""Risks and herd outlooks from a model's parameters."""

from dataclasses import dataclass
from functools import cached_property

from scipy.special import expit

from herdstat.risk.cows import Cows
from herdstat.risk.posterior.parameters import Parameters
from herdstat.risk.scoring.animals import cow_risks
from herdstat.risk.scoring.effects import Evidence
from herdstat.risk.scoring.grid import Draws
from herdstat.risk.scoring.herds import herd_outlook
from herdstat.runtime.arrays import Floats

SUMMARIES = ("mean", "median", "fixed")


@dataclass(frozen=True)
class Scorer:
    parameters: Parameters

    @cached_property
    def _draws(self) -> Draws:
        return Draws.of(self.parameters.draws)

    def risks(self, cows: Cows, evidence: Evidence, summary: str) -> Floats:
        if summary == "fixed":
            return fixed_risks(self.parameters.estimate[:-2], cows)
        draws = Draws.of(self.parameters.estimate[None]) if self.parameters.plug_in else self._draws
        return cow_risks(draws, cows, evidence, summary == "mean", [0.5] * (summary == "median"))[0]

    def risks_with_limits(self, cows: Cows, evidence: Evidence, summary: str, level: float) -> tuple[Floats, ...]:
        limits = [(1 - level) / 2, (1 + level) / 2]
        if summary == "mean" and not self.parameters.plug_in:  # one pass, since tested cows make each a slow one
            return tuple(cow_risks(self._draws, cows, evidence, True, limits))
        return self.risks(cows, evidence, summary), *cow_risks(self._draws, cows, evidence, False, limits)

    def outlook(self, cows: Cows, evidence: Evidence, alarm: float, level: float = 0.95) -> Floats:
        return herd_outlook(self._draws, cows, evidence, alarm, level)


def fixed_risks(coefficients: Floats, cows: Cows) -> Floats:
    """With the herd effect dropped."""
    return expit(cows.design @ coefficients + cows.offset)
