"""Predictions for herds from a model that has not seen them, in a form in which those of several folds compare.

Holding out a herd with many cases lowers every risk that the other herds predict for it. Risks from different folds
therefore cannot be ranked against each other: pooled as they are, they give a useless predictor an AUC well below 0.5.
So each fold's model also scores the whole study. A held-out animal's rank is its place among those scores, and its log
odds are taken from their mean.
"""

from dataclasses import dataclass, replace

import numpy as np

from herdstat.errors import FitError
from herdstat.risk.accuracy import rounded_log_odds, shares_below
from herdstat.risk.animals import Animals
from herdstat.risk.fitted import FittedRisk, StudyData, fit_to
from herdstat.risk.scoring import herd_outlook
from herdstat.risk.settings import Settings
from herdstat.risk.trust import Trust
from herdstat.runtime.arrays import Bools, Floats, Ints, evenly_spaced
from herdstat.runtime.seeds import generator

TEST_SHARE = 0.2
_FIRST_DRAWS = 250  # they are doubled until the chains are good, and risks use only a few hundred
_REFERENCE_ROWS, _COMPARED_ROWS = 20_000, 500


@dataclass(frozen=True)
class FoldScores:
    """Every method's predictions for the rows of one fold. Arrays have the methods on their first axis."""

    names: list[str]
    bounds: list[bool]
    rows: Ints
    risks: Floats
    ranks: Floats
    log_odds: Floats
    compared: Floats
    """The log odds of some rows of the whole study, the same in every fold."""
    cutoffs: Floats
    outlooks: dict[str, Floats]
    """For the methods that give a mean risk, as `herd_outlook` has them, but only for the herds of these rows."""


@dataclass(frozen=True)
class ValidationPlan:
    """The animals that are to be predicted, and how."""

    settings: Settings
    study: StudyData
    trust: Trust
    learns: bool
    paper: bool
    alarm: float
    seed: int
    fold_of: Ints
    """Each herd's fold; −1 for a herd that is only learned from."""

    def refit_and_score(self, fold: int) -> FoldScores:
        every, nouns = self.study.animals, self.settings.nouns
        is_held = self.fold_of[every.herd] == fold
        if not 0 < every.cases[~is_held].sum() < every.trials[~is_held].sum():
            raise FitError(
                f"Without the {nouns.herds} of fold {fold + 1}, the outcome has only one value, so no model can be "
                f"fitted. Validation needs cases, and {nouns.animals} that are not, in more {nouns.herds}."
            )
        settings = self.settings if self.settings.draws > Settings.draws else replace(self.settings, draws=_FIRST_DRAWS)
        fitted, training = fit_to(self.study, settings, generator(self.seed, 3, fold), np.flatnonzero(~is_held))
        if not fitted.estimates.converged:
            raise FitError(
                f"Without the {nouns.herds} of fold {fold + 1}, the fit did not converge. Try a simpler model."
            )
        fitted = fitted.with_cutoffs(training, self.study.opinions.frame, self.trust, self.paper)
        return self.score(fitted, np.flatnonzero(is_held))

    def score(self, fitted: FittedRisk, rows: Ints) -> FoldScores:
        every, is_pooled = self.study.animals, self.fold_of.max() > 0
        rows = rows[fitted.estimates.can_score(every.take(rows))]
        animals, ranked = every.take(rows), every.take(self.fold_of[every.herd] >= 0) if self.paper else every
        methods = fitted.methods(self.study.opinions.frame, self.trust, ranked, self.learns, self.paper)
        risks = np.array([fitted.risks_by(method, animals) for method in methods])
        log_odds = rounded_log_odds(risks)
        ranks, compared = log_odds.copy(), np.zeros((len(methods), 1))
        if is_pooled:
            reference = every.take(evenly_spaced(len(every), _REFERENCE_ROWS))
            is_known = fitted.estimates.can_score(reference)
            scores = rounded_log_odds(np.array([fitted.risks_by(method, reference) for method in methods]))
            known, weights = scores[:, is_known], reference.trials[is_known]
            ranks = np.array([shares_below(*pair, weights) for pair in zip(log_odds, known, strict=True)])
            centres = (known @ weights / weights.sum())[:, None]
            log_odds = log_odds - centres
            compared = np.where(is_known, scores - centres, 0.0)[:, evenly_spaced(len(reference), _COMPARED_ROWS)]
        outlooks = {}
        for method in (method for method in methods if method.summary == "mean"):
            distributions = fitted.case_distributions(animals, method.evidence) if len(rows) else []
            outlooks[method.name] = herd_outlook(distributions, len(every.labels), self.alarm)[:, animals.sizes > 0]
        names, bounds = [method.name for method in methods], [method.is_bound for method in methods]
        cutoffs = np.array([fitted.cutoffs_of(method) for method in methods])
        return FoldScores(names, bounds, rows, risks, ranks, log_odds, compared, cutoffs, outlooks)


def assign_folds(n_herds: int, scheme: str, folds: int, seed: int) -> Ints:
    """By chance alone: balancing the folds on outcomes would let a held-out herd's outcomes choose its training set."""
    turn = generator(seed, 2).permutation(n_herds)
    if scheme == "cross":
        return turn % folds
    return np.where(turn < max(1, round(TEST_SHARE * n_herds)), 0, -1) if scheme == "split" else np.zeros(n_herds, int)


@dataclass(frozen=True)
class HeldOutScores:
    """The predictions of all folds together, in the order of the data. Arrays have the methods on their first axis."""

    animals: Animals
    rows: Ints
    """Among those of the study."""
    names: list[str]
    bounds: list[bool]
    risks: Floats
    ranks: Floats
    log_odds: Floats
    """These two compare between folds."""
    flags: Bools
    """(methods, 3, rows): whether the risk is above each of its own fold's cut-offs."""
    cutoffs: Floats
    """(methods, folds, 3)"""
    noise: Floats
    """The share of the predictions' variance that is the luck of the training herds, by the jackknife of the folds."""
    outlooks: dict[str, Floats]

    @classmethod
    def of(cls, every: Animals, folds: list[FoldScores]) -> "HeldOutScores":
        rows, first = np.concatenate([fold.rows for fold in folds]), folds[0]
        order, compared = np.argsort(rows), np.array([fold.compared for fold in folds])
        noise = (len(folds) - 1) * compared.var(axis=0).mean(axis=1) / (np.mean(compared**2, axis=(0, 2)) + 1e-12)
        outlooks = {name: np.full((3, len(every.labels)), np.nan) for name in first.outlooks}
        for fold in folds:
            herds = np.unique(every.herd[fold.rows[every.trials[fold.rows] > 0]])
            for name, outlook in fold.outlooks.items():
                outlooks[name][:, herds] = outlook
        return cls(
            every.take(rows[order]),
            rows[order],
            first.names,
            first.bounds,
            np.hstack([fold.risks for fold in folds])[:, order],
            np.hstack([fold.ranks for fold in folds])[:, order],
            np.hstack([fold.log_odds for fold in folds])[:, order],
            np.concatenate([fold.risks[:, None] > fold.cutoffs[:, :, None] for fold in folds], axis=2)[..., order],
            np.stack([fold.cutoffs for fold in folds], axis=1),
            noise,
            outlooks,
        )

    def in_herds(self, wanted: Bools) -> "HeldOutScores":
        kept = wanted[self.animals.herd]
        arrays = {name: getattr(self, name)[..., kept] for name in ("rows", "risks", "ranks", "log_odds", "flags")}
        return replace(self, animals=self.animals.take(kept), **arrays)
