"""Outcomes drawn from a fitted model."""

from dataclasses import dataclass

import numpy as np

from herdstat.families.catalogue import Family
from herdstat.families.distributions import expit
from herdstat.model.estimates import Estimates
from herdstat.model.rows import Rows
from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Simulator:
    """Draws outcomes as the engine takes them, before any multiplier."""

    family: Family
    dispersion: float
    trials: Floats | float
    fixed: Floats
    """(parts, rows)"""
    terms: list[tuple[int, Ints, int, Floats]]
    """Each random term's part, levels, number of levels and loadings."""

    @classmethod
    def of(cls, family: Family, estimates: Estimates, rows: Rows) -> "Simulator":
        terms = [
            (term.part, levels, int(levels.max()) + 1, loading)
            for term, levels, loading in zip(estimates.terms, rows.levels, rows.loadings(estimates), strict=True)
        ]
        return cls(family, estimates.dispersion, rows.trials, rows.fixed_predictors(estimates), terms)

    def draw(self, random: np.random.Generator) -> Floats:
        """With new effects for every group."""
        predictors = self.fixed.copy()
        for part, levels, n_levels, loading in self.terms:
            for column in loading:
                predictors[part] += column * random.standard_normal(n_levels)[levels]
        return self.draw_at(random, predictors)

    def draw_at(self, random: np.random.Generator, predictors: Floats) -> Floats:
        outcome = self.family.distribution.sample(random, predictors[0], self.dispersion, self.trials)
        if self.family.zeros:
            outcome *= random.random(len(outcome)) >= expit(predictors[1])
        return outcome
