"""Predictions for herds from a model that has not seen them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from herdstat.errors import FitError
from herdstat.formula.scaling import orthonormal
from herdstat.risk.cows import Cows
from herdstat.risk.development import Learned, learn
from herdstat.risk.settings import Settings
from herdstat.risk.validation.methods import methods_for
from herdstat.risk.validation.yardsticks import Yardsticks, find_yardsticks
from herdstat.risk.weighing import Trust
from herdstat.runtime.arrays import Bools, Floats, Ints
from herdstat.runtime.seeds import generator

TEST_SHARE = 0.2
_FIRST_DRAWS = 250  # they are doubled until the chains are good, and risks use only a few hundred


@dataclass(frozen=True)
class Scores:
    """Every method's predictions for some of the cows."""

    names: list[str]
    bounds: list[bool]
    rows: Ints
    risks: Floats
    """(methods, rows)"""
    cutoffs: Floats
    """(methods, 3)"""
    outlooks: dict[str, Floats]
    """For the methods that give a mean risk: see `herd_outlook`."""


@dataclass(frozen=True)
class Trial:
    """The cows that are to be predicted, and how."""

    settings: Settings
    cows: Cows
    opinions: pd.DataFrame
    trust: Trust
    learns: bool
    alarm: float
    seed: int
    fold_of: Ints
    """Each herd's fold; −1 for a herd that is only learned from."""

    def refit_and_score(self, fold: int) -> Scores:
        held_out = self.fold_of[self.cows.herd] == fold
        training = self.cows.take(~held_out)
        if np.ptp(training.outcome) == 0:
            raise FitError(
                f"Without the herds of fold {fold + 1}, the outcome has only one value, so no model can be fitted. "
                "Validation needs cases, and animals that are not, in more herds."
            )
        settings = self.settings if self.settings.draws > Settings.draws else replace(self.settings, draws=_FIRST_DRAWS)
        learned = learn(training, self.opinions, settings, generator(self.seed, 3, fold))
        if not learned.parameters.converged:
            raise FitError(f"Without the herds of fold {fold + 1}, the fit did not converge. Try a simpler model.")
        yardsticks = find_yardsticks(learned, training, self.opinions, self.trust, self.seed)
        rows = np.flatnonzero(held_out)
        return self.score(learned, yardsticks, rows[_estimable(training, self.cows.design[rows])])

    def score(self, learned: Learned, yardsticks: Yardsticks, rows: Ints) -> Scores:
        cows = self.cows.take(rows)
        methods = methods_for(learned, self.opinions, self.trust, self.cows.in_herds(self.fold_of >= 0), self.learns)
        means = [method for method in methods if method.summary == "mean"]
        return Scores(
            [method.name for method in methods],
            [method.is_bound for method in methods],
            rows,
            np.array([method.risks(learned, yardsticks.freq, cows) for method in methods]),
            np.array([yardsticks.cutoffs_of(method, learned) for method in methods]),
            {method.name: learned.scorer.outlook(cows, method.evidence(cows), self.alarm) for method in means},
        )


def assign_folds(n_herds: int, scheme: str, folds: int, seed: int) -> Ints:
    """By chance alone: balancing the folds on outcomes would let a held-out herd's outcomes choose its training set."""
    turn = generator(seed, 2).permutation(n_herds)
    if scheme == "cross":
        return turn % folds
    return np.where(turn < max(1, round(TEST_SHARE * n_herds)), 0, -1) if scheme == "split" else np.zeros(n_herds, int)


def _estimable(training: Cows, design: Floats) -> Bools:
    """False for cows with a level that the training herds lack, which must not pass for the reference level."""
    basis = orthonormal(training.design.T)
    return (np.abs(design @ basis.aliases.T) < 1e-6 * (1 + np.abs(design) @ np.abs(basis.aliases.T))).all(axis=1)
