import numpy as np
import pytest

from herdstat.families.catalogue import FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("predictor", [-2.0, 1.2])
def test_moments_and_tails_match_the_sampler(name, predictor):
    family, size, trials = FAMILIES[name], 400_000, 6.0
    distribution, dispersion, at = family.distribution, 0.8 * bool(family.dispersion_name), np.array([predictor])
    draws = distribution.sample(np.random.default_rng(1), np.full(size, predictor), dispersion, trials)
    error = 4.5 / size**0.5
    assert distribution.mean(at, dispersion, trials) == pytest.approx(draws.mean(), abs=error * draws.std())
    squares = (draws - draws.mean()) ** 2
    assert distribution.variance(at, dispersion, trials) == pytest.approx(squares.mean(), abs=error * squares.std())
    assert distribution.zero(at, dispersion, trials) == pytest.approx((draws == 0).mean(), abs=error / 2)
    for count in (0.0, 1.0, 4.0):
        assert distribution.above(count, at, dispersion, trials) == pytest.approx((draws > count).mean(), abs=error / 2)
