"""The group effects that suit a simulated outcome best, with all other parameters as fitted."""

import numpy as np

from herdstat.engine.conditional import find_mode, places_of
from herdstat.engine.likelihood import Likelihood
from herdstat.engine.problem import Problem, Term
from herdstat.families.densities import BINOMIAL, Density
from herdstat.model.simulation import Simulator
from herdstat.runtime.arrays import Bools, Floats

_CLOSE_ENOUGH = 0.02  # a last Newton step of this size leaves an error of about its square


class OwnEffects:
    """Keeps the sparse structure from one outcome to the next, wherever the rows stay the same."""

    def __init__(self, model: Simulator) -> None:
        self._model = model
        self._kept: dict[tuple[int, ...], Likelihood] = {}

    def predictors(self, outcome: Floats) -> Floats:
        """(parts, rows)"""
        predictors, family = self._model.fixed.copy(), self._model.family
        if family.zeros == "hurdle":
            self._add(family.density, outcome, (0,), outcome > 0, predictors)
            self._add(BINOMIAL, 1.0 * (outcome == 0), (1,), slice(None), predictors)
        else:
            self._add(family.density, outcome, tuple(range(len(predictors))), slice(None), predictors)
        return predictors

    def _add(
        self, density: Density, outcome: Floats, parts: tuple[int, ...], rows: Bools | slice, predictors: Floats
    ) -> None:
        chosen = [term for term in self._model.terms if term[0] in parts]
        if not chosen or not len(outcome := outcome[rows]):
            return
        if parts not in self._kept or not isinstance(rows, slice):
            self._kept[parts] = self._likelihood(density, outcome, parts, rows)
        likelihood = self._kept[parts]
        likelihood.space.model.response[0] = outcome
        find_mode(likelihood, None, _CLOSE_ENOUGH)
        effects = likelihood.space.u + likelihood.mode.step
        for (part, levels, _, loading), places in zip(chosen, places_of(likelihood), strict=True):
            for column, place in zip(loading, places.T, strict=True):
                predictors[part] += column * effects[place][levels]

    def _likelihood(self, density: Density, outcome: Floats, parts: tuple[int, ...], rows: Bools | slice) -> Likelihood:
        model = self._model
        terms = tuple(
            Term(parts.index(part), str(number), levels[rows], n_levels, tuple(loading[:, rows]))
            for number, (part, levels, n_levels, loading) in enumerate(model.terms)
            if part in parts
        )
        offsets = tuple(model.fixed[part][rows] for part in parts)
        trials = None if isinstance(model.trials, float) else model.trials
        problem = Problem(density, outcome, (np.empty((0, len(outcome))),) * len(parts), offsets, terms, trials)
        # The loadings already hold the covariance roots, so the engine's are identities.
        parameters = [
            density.parameter(model.dispersion) if kind == "dispersion" else float(row == column)
            for kind, _, row, column in problem.parameter_names
        ]
        likelihood = Likelihood(problem, free_fixed=True)
        likelihood.place(np.array(parameters))
        return likelihood
