"""The paper's mixtures against scipy, scikit-learn and a general optimiser."""

from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.mixture import GaussianMixture

from herdstat.trajectories.cholesky.em import MOST_DF
from herdstat.trajectories.cholesky.mixture import (
    COVARIANCES,
    DISTRIBUTIONS,
    MEANS,
    CholeskyModel,
    Space,
    best_of,
    run_em,
)
from herdstat.trajectories.cholesky.search import Menu, imputed, replanted, search, starting_partitions
from herdstat.trajectories.courses import WAYS, coordinates, helmert
from trajectories.simulated_herds import KINDS, PAPER, clustered, four_clusters

TIMES = np.array([0.0, 1.0, 3.0, 4.0, 9.0])
VARIANTS = list(product(COVARIANCES, DISTRIBUTIONS, MEANS))


def simulate(seed, herds=150, times=5, missed=0.0, shape=False):
    random = np.random.default_rng(seed)
    kinds = np.arange(herds) % 2
    noise = random.normal(size=(herds, times)).cumsum(axis=1) / np.sqrt(random.chisquare(6, (herds, 1)) / 6)
    values = 3 * random.normal(size=(2, times))[kinds] + noise * (0.6 + 0.4 * kinds[:, None])
    values[random.random(values.shape) < missed] = np.nan
    values = values[(~np.isnan(values)).sum(axis=1) >= (3 if shape else 1)]
    space = Space("shape" if shape else "magnitude", TIMES[:times], blur=0.02 * shape)
    return coordinates(space.by, values, space.times), space.herds(values)


def fit(herds, model, steps=3000, tolerance=1e-13):
    partitions = starting_partitions(herds, model.clusters, 1, np.random.default_rng(0))
    return run_em(herds, model, partitions=partitions, steps=steps, tolerance=tolerance)[0]


def log_densities(values, weights, means, covariances, df):
    result = np.empty((len(values), len(weights)))
    for pattern in np.unique(~np.isnan(values), axis=0):
        rows = (~np.isnan(values) == pattern).all(axis=1)
        for cluster, (weight, mean, covariance) in enumerate(zip(weights, means, covariances, strict=True)):
            marginal = stats.multivariate_t(mean[pattern], covariance[np.ix_(pattern, pattern)], df=df)
            result[rows, cluster] = np.log(weight) + marginal.logpdf(values[rows][:, pattern])
    return result


def cholesky_parts(covariances):
    lower = np.linalg.cholesky(covariances)
    root = np.diagonal(lower, axis1=1, axis2=2)
    return np.linalg.inv(lower / root[:, None, :]), root**2


@pytest.mark.parametrize(("missed", "shape", "seed"), list(product([0.0, 0.2], [False, True], range(3))))
def test_the_likelihood_never_falls(missed, shape, seed):
    _, herds = simulate(seed, missed=missed, shape=shape)
    for variant in VARIANTS:
        # There are two clusters, so a third may empty and end the run.
        right, surplus = (
            fit(herds, CholeskyModel(clusters, *variant), steps=60, tolerance=-np.inf) for clusters in (2, 3)
        )
        assert len(right.trace) == 60
        assert np.r_[np.diff(right.trace), np.diff(surplus.trace)].min() > -1e-8, variant


@pytest.mark.parametrize("missed", [0.0, 0.25])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_likelihood_and_memberships_are_those_of_the_observed_visits(missed, distribution):
    values, herds = simulate(1, herds=300, missed=missed)
    mixture = fit(herds, CholeskyModel(2, "VVA", distribution), steps=20)
    expected = log_densities(values[herds.rows], mixture.weights, mixture.means, mixture.covariances, mixture.df)
    assert mixture.loglik == pytest.approx(special.logsumexp(expected, axis=1).sum(), abs=1e-7)
    np.testing.assert_allclose(mixture.place(herds)[0], special.softmax(expected, axis=1), atol=1e-9)


@pytest.mark.parametrize(("covariance", "distribution", "means"), VARIANTS)
def test_em_ends_in_the_model_where_the_gradient_vanishes(covariance, distribution, means):
    values, herds = simulate(2, herds=120, times=3, missed=0.1)
    model = CholeskyModel(2, covariance, distribution, means)
    mixture = fit(herds, model)
    t, d = cholesky_parts(mixture.covariances)
    below = np.tril_indices(3, -1)
    basis = np.eye(3) if means == "free" else np.array([np.ones(3), TIMES[:3]])
    parts = [
        special.logit(mixture.weights[:1]),
        mixture.means @ np.linalg.pinv(basis),
        t[: 1 if model.equal_t else 2, *below],
        np.log(d[: 1 if model.equal_d else 2, : 1 if model.isotropic else 3]),
        np.log([mixture.df] * (distribution == "t")),
    ]
    ends = np.cumsum([part.size for part in parts])

    def loglik(vector):
        odds, mean, lower, log_d, log_df = (
            piece.reshape(part.shape) for piece, part in zip(np.split(vector, ends[:-1]), parts, strict=True)
        )
        t = np.tile(np.eye(3), (2, 1, 1))
        t[:, *below] = lower
        covariances = np.linalg.inv(t.transpose(0, 2, 1) * np.exp(-log_d)[:, None, :] @ t)
        weights, df = special.expit([odds[0], -odds[0]]), np.exp(log_df[0]) if log_df.size else np.inf
        return special.logsumexp(log_densities(values, weights, mean @ basis, covariances, df), axis=1).sum()

    vector = np.concatenate([part.ravel() for part in parts])
    assert len(vector) == mixture.n_parameters
    assert loglik(vector) == pytest.approx(mixture.loglik, abs=1e-7)
    gradient = optimize.approx_fprime(vector, loglik, 1e-7)
    if mixture.df == pytest.approx(MOST_DF):
        gradient[-1] = min(gradient[-1], 0)  # at a bound, the gradient may point outwards
    assert np.abs(gradient).max() < 0.005


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_shape_with_gaps_takes_the_scale_that_fits_best(distribution):
    values, herds = simulate(3, herds=60, missed=0.15, shape=True)
    mixture = fit(herds, CholeskyModel(2, "EVI", distribution), steps=10)
    contrasts, df = herds.space.contrasts, mixture.df
    expected = np.empty((len(values), 2))
    for (row, shape), cluster in product(enumerate(values[herds.rows]), range(2)):
        seen = ~np.isnan(shape)
        own = helmert(seen.sum())
        link, dim = own @ contrasts.T[seen], seen.sum() - 1
        mean, covariance = link @ mixture.means[cluster], link @ mixture.covariances[cluster] @ link.T
        blur = 0.02 * np.trace(np.linalg.inv(mixture.covariances[cluster]))
        scales = np.ones(1) if seen.all() else np.linspace(1e-3, np.sqrt(4 / dim), 20_000)
        residuals = scales[:, None] * (own @ shape[seen]) - mean
        distance = (residuals @ np.linalg.inv(covariance) * residuals).sum(axis=1) + blur
        kernel = -distance / 2 if df == np.inf else -(df + dim) / 2 * np.log1p(distance / df)
        best = (dim * np.log(scales) + kernel).max()
        expected[row, cluster] = np.log(mixture.weights[cluster]) - np.linalg.slogdet(covariance)[1] / 2 + best
    np.testing.assert_allclose(mixture.place(herds)[0], special.softmax(expected, axis=1), atol=1e-5)


def test_shapes_with_gaps_cannot_form_a_cluster_far_from_the_sphere():
    _, herds = simulate(4, herds=300, missed=0.35, shape=True)
    has_gaps = (herds.sample.gaps[herds.sample.pattern, 0] > 0).astype(np.int64)
    mixture = run_em(herds, CholeskyModel(2, "VVA"), partitions=has_gaps[None], steps=500, tolerance=1e-10)[0]
    assert np.linalg.norm(mixture.means, axis=1).max() < 1.1 * np.sqrt(4)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_reaches_scikit_learn_and_no_model_ends_below_one_inside_it(seed):
    values, herds = simulate(seed, herds=100, times=4)
    fitted = {mixture.model: mixture for mixture in search(herds, Menu((2,)), None, 0, 1)}
    for name, theirs in [("EEA", "tied"), ("VVA", "full")]:
        peer = GaussianMixture(2, covariance_type=theirs, n_init=5, tol=1e-8, max_iter=500, random_state=0).fit(values)
        assert peer.weights_.min() > 0.1
        assert fitted[CholeskyModel(2, name)].loglik >= peer.score(values) * 100 - 1e-3
    for outer, inner in product(fitted, repeat=2):
        if outer.contains(inner) and not fitted[outer].collapsed:
            assert fitted[outer].loglik >= fitted[inner].loglik - 1e-2, (outer, inner)


def test_replanting_moves_a_cluster_out_of_a_poor_optimum():
    random, kinds = np.random.default_rng(0), np.repeat([0, 1, 2], [100, 20, 20])
    herds = Space("magnitude", TIMES[:2]).herds(
        np.array([[0, 0], [40, 0], [40, 9]])[kinds] + random.normal(size=(140, 2))
    )
    # Two clusters share the large group, and the third spans both small ones.
    start = np.where(kinds[herds.rows] > 0, 2, herds.points[:, 0] > 0)
    climb = partial(run_em, herds, CholeskyModel(3, "VVA"), steps=200, tolerance=1e-8)
    stuck, truth = climb(partitions=np.array([start, kinds[herds.rows]]))
    assert truth.loglik > stuck.loglik + 10
    moved = best_of(climb(partitions=replanted(herds, stuck.place(herds)[0], 4, 16, random)))
    assert moved.loglik == pytest.approx(truth.loglik)


def test_a_few_herds_in_a_line_are_a_collapse():
    random = np.random.default_rng(0)
    aligned = np.linspace(4, 5, 5)[:, None] + 1e-3 * random.normal(size=(5, 2))
    herds = Space("magnitude", TIMES[:2]).herds(np.vstack([random.normal(size=(34, 2)), aligned]))
    start = (herds.rows >= 34).astype(np.int64)[None]
    assert run_em(herds, CholeskyModel(2, "VVA"), partitions=start, steps=50, tolerance=1e-8)[0].collapsed
    assert run_em(herds, CholeskyModel(2, "EEA"), partitions=start, steps=50, tolerance=1e-8)[0].converged


def test_criteria_are_in_the_users_units():
    values = 1000 + 50 * np.random.default_rng(0).normal(size=(39, 4))
    result = clustered(values, clusters=1, covariance="EEA", distribution="normal", means="free")
    loglik = stats.multivariate_normal(values.mean(axis=0), np.cov(values.T, bias=True)).logpdf(values).sum()
    assert result.loglik == pytest.approx(loglik)
    assert result.table["bic"].item() == pytest.approx(-2 * loglik + 14 * np.log(39))
    split = clustered(values, clusters=2, **PAPER)
    row = split.table.iloc[0]
    assert row["icl"] == pytest.approx(row["bic"] - 2 * np.log(split.membership["probability"]).sum())


def test_imputation_draws_from_the_herds_own_mean_and_sd():
    filled = imputed(np.tile([10, np.nan, 20, 30], (4000, 1)), np.random.default_rng(0))
    assert (filled[:, [0, 2, 3]] == [10, 20, 30]).all()
    assert stats.kstest(filled[:, 1], stats.norm(20, 10).cdf).pvalue > 0.01


def test_kmeans_finds_the_best_split_of_the_slopes():
    result = clustered(np.random.default_rng(3).normal(size=(39, 4)), "trend", 3, method="kmeans")
    slopes = np.sort(result.slopes["slope"])
    best = min(combinations(range(1, 39), 2), key=lambda cuts: sum(len(p) * p.var() for p in np.split(slopes, cuts)))
    assert result.summary["herds"].tolist() == np.diff([0, *best, 39]).tolist()
    assert clustered(four_clusters("trend"), "trend", method="kmeans").n_clusters == 4


@pytest.mark.parametrize("by", WAYS)
def test_the_whole_menu_keeps_the_lowest_bic(by):
    result = clustered(four_clusters(by), by, method="mixture", resamples=10)
    assert result.table["chosen"].tolist() == [True] + [False] * (len(result.table) - 1)
    assert result.table["bic"].idxmin() == 0
    assert result.agreement(KINDS).adjusted_rand > 0.85
    assert result.summary["stability"].max() > 0.9
