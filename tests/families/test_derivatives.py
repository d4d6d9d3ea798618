import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from herdstat.families import densities, elementary
from herdstat.families import derivatives as rows
from herdstat.families.rising import rising_sums

COUNTS = np.array([0.0, 0, 1, 2, 7, 9, 30, 450])
ETA = np.array([-2.0, 1.5, 0.3, -1.0, 2.0, 0.1, 3.0, 6.0])
ZETA = np.array([0.5, -2.0, 1.0, -0.3, 0.0, 2.0, -4.0, 0.2])


def negbin(y, eta, phi):
    return stats.nbinom.logpmf(y, 1 / phi, 1 / (1 + phi * np.exp(eta))) if phi else stats.poisson.logpmf(y, np.exp(eta))


def inflated(y, eta, zeta, phi):
    return np.log(special.expit(zeta) * (y == 0) + special.expit(-zeta) * np.exp(negbin(y, eta, phi)))


def truncated(y, eta, zeta, phi):
    return negbin(y, eta, phi) - np.log1p(-np.exp(negbin(0, eta, phi)))


BY_SCIPY = {
    "GAUSSIAN": lambda y, eta, zeta, phi: stats.norm.logpdf(y, eta, phi**0.5),
    "BINOMIAL": lambda y, eta, zeta, phi: stats.binom.logpmf(y, y + 3, special.expit(eta)),
    "POISSON": lambda y, eta, zeta, phi: negbin(y, eta, 0),
    "NEGBIN": lambda y, eta, zeta, phi: negbin(y, eta, phi),
    "NEGBIN1": lambda y, eta, zeta, phi: stats.nbinom.logpmf(y, np.exp(eta) / phi, 1 / (1 + phi)),
    "TRUNCATED_POISSON": truncated,
    "TRUNCATED_NEGBIN": truncated,
    "INFLATED_POISSON": inflated,
    "INFLATED_NEGBIN": inflated,
}


def table(name, eta=ETA, zeta=ZETA, phi=0.7):
    density = getattr(densities, name)
    chunk = np.zeros((rows.DENSITY_ROWS, rows.CHUNK))
    outcome = COUNTS + name.startswith("TRUNCATED")
    chunk[:4, : len(COUNTS)] = outcome, outcome + 3, eta, zeta
    rows.differentiate(density.code, chunk.ravel(), len(COUNTS), phi * density.dispersed)
    return chunk[:, : len(COUNTS)]


@pytest.mark.parametrize("name", BY_SCIPY)
@pytest.mark.parametrize("phi", [0.003, 0.7, 40.0])
def test_log_density_matches_scipy(name, phi):
    density, found = getattr(densities, name), table(name, phi=phi)
    phi *= density.dispersed
    remainder = density.remainder(found[rows.OUTCOME], found[rows.TRIALS] if name == "BINOMIAL" else None)
    expected = BY_SCIPY[name](found[rows.OUTCOME], ETA, ZETA, phi).sum()
    assert found[rows.LOG_DENSITY].sum() + remainder(phi)[0] == pytest.approx(expected, rel=1e-10)
    if density.dispersed:
        slope = (remainder(phi * 1.00001)[0] - remainder(phi * 0.99999)[0]) / (2e-5 * phi)
        assert remainder(phi)[1] == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("name", BY_SCIPY)
def test_derivatives_match_finite_differences(name):
    found, step, parts = table(name), 1e-5, 1 + name.startswith("INFLATED")
    by_eta = (table(name, eta=ETA + step) - table(name, eta=ETA - step)) / (2 * step)
    by_zeta = (table(name, zeta=ZETA + step) - table(name, zeta=ZETA - step)) / (2 * step)
    by_phi = (table(name, phi=0.7 + step) - table(name, phi=0.7 - step)) / (2 * step)
    orders = [rows.LOG_DENSITY, rows.FIRST, rows.SECOND, rows.THIRD]
    with_phi = [rows.BY_DISPERSION, rows.FIRST_BY_DISPERSION, rows.SECOND_BY_DISPERSION]
    for order in range(3):
        for in_zeta in range(order * (parts - 1) + 1):
            row = orders[order] + in_zeta
            assert found[orders[order + 1] + in_zeta] == pytest.approx(by_eta[row], rel=1e-5, abs=1e-6)
            if parts == 2:
                assert found[orders[order + 1] + in_zeta + 1] == pytest.approx(by_zeta[row], rel=1e-5, abs=1e-6)
            if getattr(densities, name).dispersed:
                assert found[with_phi[order] + in_zeta] == pytest.approx(by_phi[row], rel=1e-5, abs=1e-6)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 3000), st.floats(-14, 6))
def test_rising_sums_match_adding_every_term(count, log_ratio):
    ratio, j = math.exp(log_ratio), np.arange(count)
    q = 1 / (1 + j * ratio)
    expected = [np.log1p(j * ratio).sum(), (j * q).sum(), (j * q**2).sum(), (j * q**3).sum()]
    assert rising_sums(float(count), ratio) == pytest.approx(expected, rel=1e-7, abs=1e-12)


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
