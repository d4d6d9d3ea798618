import numpy as np
import pytest
from scipy import stats

from herdstat.families.binomial import ImperfectlyTested
from herdstat.families.catalogue import FAMILIES
from herdstat.families.family import Shape
from herdstat.families.ordinal import Ordinal
from herdstat.families.poisson import poisson_counts

EVERY = FAMILIES | {"ordinal": Ordinal((0, 1, 3, 5)), "tested": ImperfectlyTested(0.4, 0.9)}


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("predictor", [-2.0, 1.2])
def test_moments_and_tails_match_the_sampler(name, predictor):
    family, size, at = EVERY[name], 200_000, np.array([predictor])
    dispersion = 0.4 if family.parameters or family.known else 0.0
    shape = Shape(dispersion, 0.9 if name == "tested" else 1.4, 6.0, np.array([-1.0, 0.5, 1.0]))
    draws = family.sample(np.random.default_rng(1), np.full(size, predictor), shape)
    error = 4.5 / size**0.5
    assert family.mean(at, shape) == pytest.approx(draws.mean(), abs=error * draws.std())
    squares = (draws - draws.mean()) ** 2
    assert family.variance(at, shape) == pytest.approx(squares.mean(), abs=error * squares.std())
    if family.has_zeros:
        assert family.zero(at, shape) == pytest.approx((draws == 0).mean(), abs=error / 2)
    for value in (0.0, 1.0, 4.0):
        assert family.above(value, at, shape) == pytest.approx((draws > value).mean(), abs=error / 2)


@pytest.mark.parametrize("excess", [0.0, 0.5, 40.0])
def test_small_counts_are_the_exact_quantiles_of_their_uniform_numbers(excess):
    means = np.exp(np.random.default_rng(0).uniform(-6, np.log(79), 3000))
    chances, drawn = np.random.default_rng(1).random(3000), poisson_counts(np.random.default_rng(1), means, excess)
    law = stats.nbinom(means / excess, 1 / (1 + excess)) if excess else stats.poisson(means)
    assert (drawn == law.ppf(chances)).all()
