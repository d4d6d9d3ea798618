"""Positive amounts whose logarithms are normal. The likelihood is that of the amounts, so it compares with others."""

from collections.abc import Iterator

import numpy as np

from herdstat.families.family import Family, Parameter, Piece, Shape, Values
from herdstat.families.gamma import Gamma
from herdstat.families.gaussian import Gaussian
from herdstat.runtime.arrays import Bools, Floats


class LogNormal(Family):
    name = "lognormal"
    title = "log-normal"
    parameters = (Parameter("residual SD", power=0.5, meaning="The SDs are those of the logarithms."),)

    def faults(self, outcome: Floats, trials: Values) -> Iterator[tuple[Bools, str]]:
        return Gamma().faults(outcome, trials)

    def leaves_room_for_row_effects(self, has_trials: bool) -> bool:
        return False

    def pieces(self, outcome: Floats, linked: bool) -> list[Piece]:
        logarithms = np.log(outcome)
        return [Piece(Gaussian(), logarithms, log_jacobian=-logarithms)]

    def mean(self, predictor: Floats, shape: Shape) -> Floats:
        return super().mean(predictor + shape.dispersion / 2, shape)

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        return [(np.expm1(shape.dispersion), 2)]

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        return Gaussian().above(np.log(np.maximum(value, 1e-300)), predictor, shape)

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        return np.exp(Gaussian().sample(random, predictor, shape))
