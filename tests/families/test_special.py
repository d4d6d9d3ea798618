import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from herdstat.families import elementary
from herdstat.families.special import _rising_sums, log_gamma


@pytest.mark.parametrize("x", [1e-3, 0.4, 1.0, 7.3, 10.0, 55.5, 1e9])
def test_log_gamma_matches_scipy(x):
    expected = special.gammaln(x), special.digamma(x), float(special.polygamma(1, x))
    assert log_gamma(x) == pytest.approx(expected, rel=1e-11, abs=1e-12)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 3000), st.floats(-14, 6))
def test_rising_sums_match_adding_every_term(count, log_ratio):
    ratio, j = math.exp(log_ratio), np.arange(count)
    q = 1 / (1 + j * ratio)
    expected = [np.log1p(j * ratio).sum(), (j * q).sum(), (j * q**2).sum(), (j * q**3).sum()]
    assert _rising_sums(float(count), ratio) == pytest.approx(expected, rel=1e-7, abs=1e-12)


def test_own_exp_and_log_are_exact_to_rounding():
    @numba.njit
    def evaluate(x, positive):
        found = np.empty((4, len(x)))
        for i in range(len(x)):
            found[0, i], found[1, i] = elementary.exp_and_expm1(x[i])
            found[2, i], found[3, i] = elementary.log(positive[i]), elementary.log1p(positive[i])
        return found

    random = np.random.default_rng(0)
    x = random.choice([-1, 1], 5000) * np.exp(random.uniform(-30, 6.5, 5000))
    positive = np.exp(x[::-1] / 2) * random.choice([1, 1e-12], 5000)
    np.testing.assert_allclose(
        evaluate(x, positive), [np.exp(x), np.expm1(x), np.log(positive), np.log1p(positive)], rtol=4e-15
    )
