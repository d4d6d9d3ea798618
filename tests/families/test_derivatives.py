"""Every family's kernels against an independent density, and their derivatives against finite differences."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import optimize, special, stats

from herdstat.families import table as rows
from herdstat.families.binomial import ImperfectlyTested
from herdstat.families.catalogue import FAMILIES
from herdstat.families.family import Shape
from herdstat.families.table import DISPERSION, EXTRA, MEAN, ZERO

COUNTS = np.array([0.0, 0, 1, 2, 7, 9, 30, 450])
ETA = np.array([-2.0, 1.5, 0.3, -1.0, 2.0, 0.1, 3.0, 6.0])
ZETA = np.array([0.5, -2.0, 1.0, -0.3, 0.0, 2.0, -4.0, 0.2])
TRIALS = COUNTS + 3


def negbin(y, eta, phi):
    return stats.nbinom.logpmf(y, 1 / phi, 1 / (1 + phi * np.exp(eta))) if phi else stats.poisson.logpmf(y, np.exp(eta))


def inflated(y, eta, zeta, phi, extra):
    return np.log(special.expit(zeta) * (y == 0) + special.expit(-zeta) * np.exp(negbin(y, eta, phi)))


def hurdle(y, eta, zeta, phi, extra):
    positive = special.log_expit(-zeta) + negbin(y, eta, phi) - np.log1p(-np.exp(negbin(0, eta, phi)))
    return np.where(y == 0, special.log_expit(zeta), positive)


@np.vectorize
def compois(y, eta, zeta, phi, extra):
    counts = np.arange(20_000)

    def log_chances(log_rate):
        return special.log_softmax(counts * log_rate - special.gammaln(counts + 1) / phi)

    log_rate = optimize.brentq(lambda t: np.exp(log_chances(t)) @ counts - np.exp(eta), -50, 1 + 8 / phi, xtol=1e-14)
    return log_chances(log_rate)[int(y)]


@np.vectorize
def tweedie(y, eta, zeta, phi, p):
    rate, amounts = np.exp((2 - p) * eta) / (phi * (2 - p)), np.arange(1, 20_000)
    sizes = stats.gamma.logpdf(y, amounts * (2 - p) / (p - 1), scale=phi * (p - 1) * np.exp((p - 1) * eta))
    return special.logsumexp(stats.poisson.logpmf(amounts, rate) + sizes) if y else -rate


INDEPENDENT = {
    "gaussian": lambda y, eta, zeta, phi, extra: stats.norm.logpdf(y, eta, phi**0.5),
    "gamma": lambda y, eta, zeta, phi, extra: stats.gamma.logpdf(y, 1 / phi, scale=phi * np.exp(eta)),
    "tweedie": tweedie,
    "binomial": lambda y, eta, zeta, phi, extra: stats.binom.logpmf(y, TRIALS, special.expit(eta)),
    "betabinomial": lambda y, eta, zeta, phi, extra: stats.betabinom.logpmf(
        y, TRIALS, special.expit(eta) / phi, special.expit(-eta) / phi
    ),
    "tested": lambda y, eta, zeta, se, sp: stats.binom.logpmf(
        y, TRIALS, se * special.expit(eta) + (1 - sp) * special.expit(-eta)
    ),
    "poisson": lambda y, eta, zeta, phi, extra: negbin(y, eta, 0),
    "negbin": lambda y, eta, zeta, phi, extra: negbin(y, eta, phi),
    "negbin1": lambda y, eta, zeta, phi, extra: stats.nbinom.logpmf(y, np.exp(eta) / phi, 1 / (1 + phi)),
    "compois": compois,
    "zip": inflated,
    "zinb": inflated,
    "hurdle-poisson": hurdle,
    "hurdle-negbin": hurdle,
}
EVERY = FAMILIES | {"tested": ImperfectlyTested((9, 10), (19, 20))}


def test_every_family_with_a_density_of_its_own_is_tested():
    assert set(EVERY) - set(INDEPENDENT) == {"lognormal", "ordinal"}  # they are held to other packages as models


def point(name, phi):
    estimated = [parameter.variable for parameter in EVERY[name].parameters]
    dispersion = phi / (1 + phi) if name == "tested" else phi
    return [ETA, ZETA, dispersion if DISPERSION in estimated else 0.0, 0.93 if name == "tested" else 1.4]


def filled(name, variables, on_log_scale=False):
    """The table, with the terms that the kernels leave out added in."""
    family, table, outcome = EVERY[name], rows.new_table(), COUNTS + 0.3 * (name == "gamma")
    table[:, len(COUNTS) :] = np.nan
    for row, values in enumerate([outcome, TRIALS, *variables]):
        table[row, : len(COUNTS)] = values
    for kernel in family.kernels:
        kernel(table.ravel(), len(COUNTS))
    found = table[:, : len(COUNTS)]
    found[rows.VALUE] += family.constants(outcome, TRIALS)
    places = [rows.VALUE, rows.FIRST + DISPERSION, rows.second(DISPERSION, DISPERSION)]
    places += [rows.FIRST + EXTRA, rows.second(DISPERSION, EXTRA), rows.second(EXTRA, EXTRA)]
    for row, values in zip(places, family.free_terms(outcome, Shape(*variables[2:], TRIALS)) or (), strict=False):
        found[row] += values
    if on_log_scale:
        rows.to_log_dispersion(table.ravel(), len(COUNTS))
    return found


@pytest.mark.parametrize("name", INDEPENDENT)
@pytest.mark.parametrize("phi", [0.03, 0.7, 4.0])
def test_log_density_matches_an_independent_one(name, phi):
    variables = point(name, phi)
    found = filled(name, variables)
    assert found[rows.VALUE] == pytest.approx(INDEPENDENT[name](found[rows.OUTCOME], *variables), rel=1e-8, abs=1e-9)


@pytest.mark.parametrize("name", INDEPENDENT)
@pytest.mark.parametrize(("phi", "on_log_scale"), [(0.08, False), (0.7, False), (3.0, True)])
def test_derivatives_match_finite_differences(name, phi, on_log_scale):
    family, variables = EVERY[name], point(name, phi)
    predictors = [MEAN, ZERO] if family.zero_name else [MEAN]
    found = filled(name, variables, on_log_scale)
    for variable in predictors + [parameter.variable for parameter in family.parameters]:
        step = 1e-5 * (variables[variable] if variable == DISPERSION else 1)
        up, down = (
            filled(name, [value + shift * (at == variable) for at, value in enumerate(variables)], on_log_scale)
            for shift in (step, -step)
        )
        slope = (up - down) / (2 * (1e-5 if on_log_scale else step))
        pairs = [(rows.FIRST + variable, rows.VALUE)]
        pairs += [(rows.second(other, variable), rows.FIRST + other) for other in predictors]
        pairs += [(rows.second(each.variable, variable), rows.FIRST + each.variable) for each in family.parameters]
        pairs += [
            (rows.third(a, b, variable), rows.second(a, b)) for a, b in combinations_with_replacement(predictors, 2)
        ]
        for row, lower in pairs:
            assert found[row] == pytest.approx(slope[lower], rel=2e-5, abs=2e-6), (variable, row)


@pytest.mark.parametrize("mean", [14.0, 46.3, 400.0, 3000.0])
@pytest.mark.parametrize("nu", [1e-9, 0.003, 0.05, 0.4, 1.0, 5.0])
def test_wide_compois_densities_match_the_whole_sum(mean, nu):
    counts = np.arange(200_000)
    factorials = nu * special.gammaln(counts + 1)

    def log_chances(log_rate):
        return special.log_softmax(counts * log_rate - factorials)

    log_rate = optimize.brentq(lambda t: np.exp(log_chances(t)) @ counts - mean, -1, 9 * nu, xtol=1e-15)
    table, outcomes = rows.new_table(), [0, 3, int(mean), int(2 * mean)]
    table[rows.OUTCOME, :4], table[rows.VARIABLE + MEAN], table[rows.VARIABLE + DISPERSION] = (
        outcomes,
        np.log(mean),
        1 / nu,
    )
    FAMILIES["compois"].kernels[0](table.ravel(), 4)
    assert table[rows.VALUE, :4] == pytest.approx(log_chances(log_rate)[outcomes], rel=1e-7)
