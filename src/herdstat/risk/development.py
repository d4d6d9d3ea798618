"""Everything that is learned from the development herds. A fold of a validation learns it the same way."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from herdstat.data import Table
from herdstat.results.files import inputs_of
from herdstat.risk.cows import Cows
from herdstat.risk.opinions import Opinions
from herdstat.risk.posterior.bayes import sample_posterior
from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.risk.posterior.maximum import maximise
from herdstat.risk.posterior.parameters import Parameters
from herdstat.risk.scoring.scorer import Scorer
from herdstat.risk.settings import Settings
from herdstat.risk.trust import Expert, learn_experts


@dataclass(frozen=True)
class Survey:
    """Animals whose outcomes are known, and opinions on their herds."""

    table: Table
    cows: Cows
    opinions: Opinions
    index: pd.Index
    notes: tuple[str, ...]

    @property
    def inputs(self) -> tuple[Path, ...]:
        return inputs_of(self.table.path) + self.opinions.inputs


@dataclass(frozen=True)
class Learned:
    parameters: Parameters
    experts: tuple[Expert, ...] = ()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.parameters)

    def with_opinions(self, cows: Cows, opinions: pd.DataFrame) -> "Learned":
        """Only the opinions on the herds of `cows` count."""
        return replace(self, experts=learn_experts(self.parameters.estimate, cows, opinions))


def learn(cows: Cows, opinions: pd.DataFrame, settings: Settings, random: np.random.Generator) -> Learned:
    likelihood = Likelihood(cows, settings.is_skewed)
    by_ml = settings.method == "ml"
    learned = Learned(maximise(likelihood, random) if by_ml else sample_posterior(likelihood, settings, random))
    return learned.with_opinions(cows, opinions) if learned.parameters.converged else learned
