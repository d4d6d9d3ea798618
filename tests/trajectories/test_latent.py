"""The latent class model against scipy, brute-force integration and a general optimiser."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from herdstat.trajectories.courses import helmert, standardised
from herdstat.trajectories.latent import em, selection
from herdstat.trajectories.latent.features import Features, VisitSamples, features_for
from herdstat.trajectories.latent.outcomes import ObservationModel, Visits, recognise

COVARIANCE = 0.3 + 0.2 * np.eye(3)


def single(mean, covariance):
    """One cluster, with a weight of 1."""
    flags = np.zeros((3, 1), bool)
    return em.Fits(
        np.ones((1, 2)), mean[None, None], covariance[None], np.ones((1, 1)), flags[0], np.zeros(1), *flags[1:]
    )


def log_densities(value, noise, side, mean, covariance, is_shape=False):
    batch = em.batch_of(Visits(value[None], noise[None], side[None]), np.zeros((1, len(value))), is_shape)
    return em.log_joint(batch, single(mean, covariance))[0, 0]


def test_a_herd_is_normal_with_its_own_noise_at_the_visits_it_had():
    random = np.random.default_rng(0)
    value, noise, mean = random.normal(size=(150, 3)), random.random((150, 3)), np.array([0.2, -0.1, 0.5])
    value[::4, 1] = value[::6, 2] = np.nan
    expected = [
        stats.multivariate_normal(mean[seen], (COVARIANCE + np.diag(own))[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, own, seen in zip(value, noise, ~np.isnan(value), strict=True)
    ]
    np.testing.assert_allclose(log_densities(value, noise, 0 * noise, mean, COVARIANCE), expected, atol=1e-6)


@pytest.mark.parametrize(("times", "correlation"), [(3, 0.6), (12, 0.6), (12, 0.95)])
@pytest.mark.parametrize("limit", [-2.0, 0.0, 1.5])
def test_a_herd_that_stays_below_a_floor_has_the_normal_probability_of_that(times, correlation, limit):
    level = np.linspace(-8, 8, 4001)
    each = stats.norm.cdf((limit - np.sqrt(correlation) * level) / np.sqrt(1 - correlation))
    expected = np.log(np.trapezoid(stats.norm.pdf(level) * each**times, level))
    ones, covariance = np.ones((1, times)), correlation + (1 - correlation) * np.eye(times)
    found = log_densities(limit * ones, 0 * ones, -ones, np.zeros(times), covariance)
    # Expectation propagation is least exact for many visits that all say the same.
    assert found.item() == pytest.approx(expected, abs=0.2 if correlation > 0.9 else 0.04)


def test_a_shape_has_the_density_of_a_standardised_normal():
    random, contrasts, mean = np.random.default_rng(0), helmert(4), np.array([1.0, 0.5, -0.8])
    shapes = standardised(random.multivariate_normal(mean, COVARIANCE, 40) @ contrasts)
    scales = np.linspace(1e-3, 8, 4000)
    along = (shapes @ contrasts.T)[:, None] * scales[:, None]
    ours, at_random = (
        stats.multivariate_normal(*normal).pdf(along) @ scales**2 for normal in ((mean, COVARIANCE), (0 * mean, 1))
    )
    found = log_densities(shapes, 0 * shapes, 0 * shapes, mean, COVARIANCE, is_shape=True)
    np.testing.assert_allclose(found, np.log(ours / at_random), atol=0.04)


@pytest.mark.parametrize("kind", ["prevalence", "count"])
def test_the_likelihood_of_counted_results_is_near_their_integral(kind):
    random, animals = np.random.default_rng(0), np.repeat([3.0, 10, 40, 120], 50)[:, None]
    outcome = ObservationModel(kind, below=0.0, dispersion=1.5)
    means = outcome.simulate(random.normal(-1, 0.8, animals.shape), animals, random)
    true, total = np.linspace(-7, 5, 1201), np.rint(means * animals)
    if kind == "prevalence":
        chance = stats.binom.pmf(total, animals, special.expit(true))
    else:
        chance = stats.nbinom.pmf(total, animals / 1.5, 1 / (1 + 1.5 * np.exp(true)))
    expected = np.log(np.trapezoid(chance * stats.norm.pdf(true, -1, 0.8), true))
    visits, constants = outcome.observe(means, animals)
    found = log_densities(*visits, np.array([-1.0]), np.array([[0.64]])) + constants[:, 0]
    assert np.abs(found - expected).mean() < 0.05
    assert np.abs(found - expected)[animals[:, 0] > 100].mean() < 0.02


@pytest.mark.parametrize("is_parallel", [False, True])
def test_em_ends_where_the_penalised_likelihood_is_flat(is_parallel):
    random = np.random.default_rng(1)
    noise = random.random((120, 3))
    value = np.outer(np.arange(120) % 3 > 0, [3, 3, 2]) + random.multivariate_normal(np.zeros(3), COVARIANCE, 120)
    value += np.sqrt(noise) * random.normal(size=noise.shape)
    value[::5, 0], side = np.nan, -1.0 * (value < -0.5)
    batch = em.batch_of(Visits(np.maximum(value, -0.5)[None], noise[None], side[None]), np.zeros((1, 120)), False)
    start = em.search(batch, 2, em.one_cluster(batch), 12, random)
    means = start.means.mean(axis=2, keepdims=True) + np.zeros(3) if is_parallel else start.means
    start = replace(start, means=means, is_parallel=np.array([is_parallel]))
    fit = em.improve(batch, np.zeros(1, int), start, 2000, 1e-9)

    def score(step):
        shift = step[:3] + step[3:5, None] + (0 if is_parallel else np.outer([0, 1], step[5:8]))
        bend, odds = np.eye(3) + step[8:17].reshape(3, 3), step[19] * np.array([1, -1, 0])
        moved = replace(fit, means=fit.means + shift, covariance=bend @ fit.covariance @ bend.T)
        moved = replace(moved, spreads=fit.spreads * np.exp(step[17:19]), weights=fit.weights + odds)
        return replace(moved, loglik=special.logsumexp(em.log_joint(batch, moved), axis=1).sum(axis=1)).score(batch)[0]

    assert score(np.zeros(20)) == pytest.approx(fit.score(batch)[0], abs=1e-4)
    assert np.abs(optimize.approx_fprime(np.zeros(20), score, 1e-4)).max() < 0.15


@pytest.mark.parametrize(
    ("kind", "draw"),
    [
        ("prevalence", lambda random: random.binomial(1, 0.1, 200)),
        ("score", lambda random: random.integers(1, 4, 200)),
        ("score", lambda random: random.integers(0, 5, 200)),
        ("score", lambda random: random.integers(8, 16, 200) / 4),
        ("score", lambda random: 10 * 2 ** random.integers(0, 8, 200)),
        ("count", lambda random: random.poisson(0.7, 200)),
        ("count", lambda random: 50 * random.negative_binomial(0.5, 0.1, 200)),
        ("measurement", lambda random: random.normal(300, 30, 200).round()),
        ("measurement", lambda random: random.lognormal(0, 1, 200)),
        ("measurement", lambda random: random.binomial(30, 0.1, 200) / random.integers(30, 40, 200)),
    ],
)
def test_kinds_of_outcome_are_recognised(kind, draw):
    assert recognise(draw(np.random.default_rng(0)).astype(float)) == kind


def test_the_dispersion_of_counts_comes_from_the_animals_of_each_visit():
    random = np.random.default_rng(0)
    counts = 50 * random.negative_binomial(0.5, 0.5 / (0.5 + random.lognormal(1, 1, (2000, 1))), (2000, 6))
    scales = ObservationModel("count", step=50).on_each_scale(counts.mean(1), np.full(2000, 6.0), 6 * counts.var(1))
    assert scales[0].dispersion == pytest.approx(2, rel=0.1)


def test_slopes_vary_as_much_as_their_noise_says_in_the_data_and_in_simulations():
    random, times = np.random.default_rng(0), np.tile([0.0, 1, 2, 6], (4000, 1))
    animals = random.integers(1, 30, times.shape).astype(float)
    means = 10 * random.normal(size=(4000, 1)) + (times - 3) ** 2 + random.normal(0, np.sqrt(1 + 20 / animals))
    means[:2000, 3] = np.nan
    sampling = VisitSamples(means, animals, times)
    features = features_for("trend", ObservationModel("measurement", step=1e-9, dispersion=20), sampling)
    assert features.scatter == pytest.approx(1, abs=0.15)
    real = features.of(sampling)[0]
    simulated = features.of(features.simulate(sampling, np.zeros((1, 4000, 1)), random))[0]
    for slopes, shared in ((real, features.least_noise / features.scale**2), (simulated, 0)):
        z = ((slopes.value - slopes.value[..., 2000:, :].mean()) / np.sqrt(slopes.variance + shared)).reshape(2, -1)
        np.testing.assert_allclose([*z.mean(axis=1), *z.std(axis=1)], [0, 0, 1, 1], atol=0.08)


@pytest.mark.parametrize(
    ("draw", "lowest", "highest"),
    [
        (lambda random: random.normal(4 * (np.arange(2000) % 2)), 0.52, 0.68),  # 0.6 for this kernel
        (lambda random: random.uniform(0, 4, 2000), 0, 0.1),
        (lambda random: random.lognormal(0, 0.6, 2000), 0, 0.1),
    ],
)
def test_the_dip_is_that_of_the_herds_and_not_of_the_fit(draw, lowest, highest):
    random = np.random.default_rng(0)
    sampling = VisitSamples(draw(random)[:, None], np.ones((2000, 1)), np.zeros((2000, 1)))
    features = Features("magnitude", ObservationModel("measurement", step=1e-9), centre=2)
    batch = selection.batch_for(features, sampling)
    fit = em.search(batch, 2, em.one_cluster(batch), 12, random)
    assert lowest <= selection.dip(features, sampling, batch, fit) <= highest
