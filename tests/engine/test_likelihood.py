"""Each way of integrating, against finite differences and against dense algebra or a fine grid."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from herdstat.engine import quadrature, working
from herdstat.engine.laplace import Laplace
from herdstat.engine.linear import LinearMixed
from herdstat.engine.maximise import Method, maximise
from herdstat.engine.problem import Autoregression, Problem, Term
from herdstat.engine.propagation import Propagation
from herdstat.families.catalogue import FAMILIES
from herdstat.families.family import Shape
from herdstat.families.table import DISPERSION, MEAN, ZERO
from herdstat.runtime import threads

N = 360
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=N)
HERD = np.unique(np.sort(RANDOM.integers(0, 90, N)), return_inverse=True)[1]
MONTH, VET = (np.unique(RANDOM.integers(0, levels, N), return_inverse=True)[1] for levels in (7, 70))
GAPS = np.where(np.diff(HERD, prepend=-1) == 0, RANDOM.uniform(0.5, 2, N), np.inf)
EFFECT = RANDOM.normal(0, 0.6, N)[HERD]
NAMES = ["gaussian", "binomial", "poisson", "negbin", "negbin1", "zinb", "betabinomial", "gamma", "tweedie"]
STRUCTURES = ["none", "intercept", "slope", "uncorrelated", "nested", "nested and crossed", "widely crossed", "series"]


def term(name, levels, predictors=(MEAN,), columns=(None,)):
    return Term(name, levels, levels.max() + 1, predictors, columns)


def problem(name, structure):
    family, random = FAMILIES[name], np.random.default_rng(1)
    last = ZERO if family.zero_name else MEAN
    terms = {
        "none": (),
        "intercept": (term("herd", HERD),),
        "slope": (term("herd", HERD, (MEAN, last), (None, X)),),
        "uncorrelated": (term("herd", HERD), term("herd", HERD, (last,), (X,))),
        "nested": (term("herd", HERD), term("farm", HERD // 10)),
        "nested and crossed": (
            term("herd", HERD),
            term("farm", HERD // 10),
            term("month", MONTH, (MEAN, last), (None, X)),
        ),
        "widely crossed": (term("herd", HERD), term("vet", VET, (last,))),
        "series": (term("herd", HERD), Term("visit", np.arange(N), N, precision=Autoregression(GAPS))),
    }[structure]
    trials = np.full(N, 6.0) if name == "betabinomial" else None
    outcome = family.sample(random, 0.5 + EFFECT, Shape(0.4, 1.5, 1.0 if trials is None else trials))
    outcome *= (random.random(N) > 0.2) | (last == MEAN)
    return Problem(
        family, outcome, dict.fromkeys((MEAN, last), np.array([np.ones(N), X])), {MEAN: 0.1 * X}, terms, trials
    )


def somewhere(likelihood):
    return np.random.default_rng(1).uniform(0.2, 0.5, likelihood.layout.size)[likelihood.implicit :]


def assert_derivatives(likelihood, x, step=1e-5, tolerance=5e-5, with_hessian=True):
    pairs = [(likelihood(x + move, 1e-10), likelihood(x - move, 1e-10)) for move in step * np.eye(len(x))]
    found = likelihood(x, 1e-10, True)
    assert found.gradient == pytest.approx([(up.value - down.value) / (2 * step) for up, down in pairs], abs=tolerance)
    if with_hessian and found.information is not None:
        expected = np.array([(down.gradient - up.gradient) / (2 * step) for up, down in pairs])
        assert found.information == pytest.approx(expected, abs=20 * tolerance)


@pytest.fixture
def finest(monkeypatch):
    """Derivatives are those of the integral, which a rule that is only good enough does not match to the last digit."""
    monkeypatch.setattr(quadrature, "_ERROR_IN_ALL", 1e-12)
    monkeypatch.setattr(quadrature, "_LEAST_ERROR", 1e-14)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_derivatives_match_finite_differences(name, structure, finest):
    model = problem(name, structure)
    methods = [Method(points=1), Method(reml=True, points=1)]
    if not model.family.linear:
        methods += [Method()] if model.quadrature_terms else [Method(corrected=True)]
    for likelihood in (method.likelihood(model) for method in methods):
        assert_derivatives(
            likelihood, somewhere(likelihood), tolerance=3e-4 if likelihood.method == "propagation" else 5e-5
        )


@pytest.mark.parametrize("structure", ["intercept", "slope", "nested"])
@pytest.mark.parametrize("method", [Method(points=3), Method(reml=True)], ids=["three points", "reml"])
def test_gradients_of_a_fixed_rule_and_of_reml(structure, method, finest):
    likelihood = method.likelihood(problem("negbin", structure))
    assert_derivatives(likelihood, somewhere(likelihood), 1e-4, 2e-3, with_hessian=False)


@pytest.mark.parametrize("name", ["gaussian", "negbin", "zinb", "tweedie"])
@pytest.mark.parametrize("structure", ["none", "intercept", "widely crossed"])
def test_derivatives_with_many_columns_weights_and_a_dispersion_formula(name, structure, finest):
    model, random = problem(name, structure), np.random.default_rng(2)
    columns = np.vstack([np.ones(N), 0.3 * random.normal(size=(10, N))])
    fixed = model.fixed | {MEAN: columns[:9], DISPERSION: columns[[0, 9, 10]]}
    model = replace(model, fixed=fixed, weights=1.0 * random.integers(1, 4, N))
    for likelihood in (Method().likelihood(model), Method(reml=True, points=1).likelihood(model)):
        assert_derivatives(likelihood, somewhere(likelihood), tolerance=2e-4)


@pytest.mark.parametrize("structure", STRUCTURES[1:])
def test_gradient_with_clipped_curvature_matches_finite_differences(structure):
    model = problem("zinb", structure)
    plain, clipped = Laplace(model), Laplace(replace(model, clipped=True))
    x = np.append([1.8], somewhere(plain)[1:])
    assert_derivatives(clipped, x, 1e-6, 1e-4)
    assert clipped(x).value != plain(x).value


def loadings(model, parameters):
    """The dense matrix from standard normal effects to the predictor."""
    blocks = []
    for number, each in enumerate(model.terms):
        columns = np.array([np.ones(N) if column is None else column for column in each.columns])
        levels = np.eye(each.n_levels)
        if each.precision:
            times = np.cumsum(np.minimum(GAPS, 1e3))
            decay = np.exp(parameters[model.layout.correlations[number]])
            levels = np.linalg.cholesky(np.exp(-decay * np.abs(times - times[:, None])))
        blocks += [
            levels[each.levels] * loading[:, None] for loading in model.layout.root(parameters, number).T @ columns
        ]
    return np.hstack(blocks)


@pytest.mark.parametrize("structure", STRUCTURES[1:])
@pytest.mark.parametrize("few_levels", [0, 1000], ids=["dense where it can be", "sparse"])
def test_gaussian_likelihood_is_the_multivariate_normal(structure, few_levels, monkeypatch):
    monkeypatch.setattr(working, "_FEW_LEVELS", few_levels)
    model = replace(problem("gaussian", structure), offsets={})
    x = np.random.default_rng(2).uniform(0.3, 0.9, model.layout.size)
    spread = loadings(model, x)
    residual = np.exp(x[-1]) + model.layout.shapes[len(x) - 1].floor
    normal = stats.multivariate_normal(x[:2] @ model.fixed[MEAN], spread @ spread.T + residual * np.eye(N))
    for likelihood in (LinearMixed(model, False, True), Laplace(model)):
        assert likelihood(x).value == pytest.approx(normal.logpdf(model.outcome), abs=1e-7)
    for likelihood in (LinearMixed(model, False, True), LinearMixed(model, False), LinearMixed(model, True)):
        assert_derivatives(likelihood, x[likelihood.implicit :])


def test_a_wide_zero_effect_beside_a_narrow_mean_effect_matches_a_fine_grid():
    model = replace(problem("zinb", "intercept"), terms=(term("farm", HERD // 10, (MEAN, ZERO), (None, None)),))
    x, farms = np.array([0.6, 0.1, -6.0, 1.0, 0.05, -5.4, 3.2, 0.6]), HERD // 10
    # On a grid of the zero effect, and of what it leaves of the mean's.
    sd, wide, narrow = np.hypot(x[5], x[6]), np.linspace(-7, 7, 1401), np.linspace(-6, 6, 13)
    effects = x[4] * (x[5] * wide[:, None] + x[6] * narrow) / sd
    counts, theta, expected = model.outcome[:, None, None], np.sinh(x[-1]) ** -2, 0.0
    for rows in (farms == farm for farm in np.unique(farms)):
        mean = np.exp((x[:2] @ model.fixed[MEAN] + 0.1 * X)[rows, None, None] + effects)
        extra = special.expit((x[2:4] @ model.fixed[ZERO])[rows, None, None] + sd * wide[:, None])
        chances = extra * (counts[rows] == 0) + (1 - extra) * stats.nbinom.pmf(
            counts[rows], theta, theta / (theta + mean)
        )
        expected += np.log(0.01 * stats.norm.pdf(wide) @ chances.prod(axis=0) @ stats.norm.pdf(narrow))
    likelihood = Method().likelihood(model)
    while likelihood.refine(likelihood(x)):
        pass
    assert likelihood(x).value == pytest.approx(expected, abs=2e-3)  # an unturned grid is off by 0.19
    assert likelihood.points_suffice


@pytest.mark.parametrize("structure", ["nested and crossed", "series"])
def test_laplace_matches_dense_algebra(structure):
    model = problem("poisson", structure)
    x = somewhere(likelihood := Laplace(model))
    spread, fixed, counts = loadings(model, x), x[:2] @ model.fixed[MEAN] + 0.1 * X, model.outcome
    identity = np.eye(spread.shape[1])

    def hessian(u):
        return identity + spread.T * np.exp(fixed + spread @ u) @ spread

    mode = optimize.root(lambda u: u - spread.T @ (counts - np.exp(fixed + spread @ u)), 0 * identity[0], jac=hessian).x
    joint = stats.poisson.logpmf(counts, np.exp(fixed + spread @ mode)).sum() - mode @ mode / 2
    assert likelihood(x).value == pytest.approx(joint - np.linalg.slogdet(hessian(mode))[1] / 2, abs=1e-6)


def test_quadrature_of_correlated_effects_in_both_parts_matches_a_fine_grid():
    model = problem("zinb", "slope")
    x = np.array([1.2, 0.1, -1.0, 0.3, 0.7, -0.5, 0.9, 0.6])
    grid, counts, theta = np.linspace(-6, 6, 81), model.outcome, np.sinh(x[-1]) ** -2
    mean = np.exp((x[:2] @ model.fixed[MEAN] + 0.1 * X)[:, None] + x[4] * grid)
    counted = stats.nbinom.pmf(counts[:, None], theta, theta / (theta + mean))[:, :, None]
    slopes = X[:, None, None] * (x[5] * grid[:, None] + x[6] * grid)
    extra = special.expit((x[2:4] @ model.fixed[ZERO])[:, None, None] + slopes)
    logs = np.log(extra * (counts == 0)[:, None, None] + (1 - extra) * counted)
    weights = stats.norm.pdf(grid) * (grid[1] - grid[0])
    expected = sum(np.log(weights @ np.exp(logs[herd == HERD].sum(axis=0)) @ weights) for herd in np.unique(HERD))
    assert Method().likelihood(model)(x).value == pytest.approx(expected, abs=3e-4)


def nested_by_grid(model, x):
    grid = np.linspace(-7, 7, 561)
    weights, total = stats.norm.pdf(grid) * (grid[1] - grid[0]), 0.0
    signs, fixed = 2 * model.outcome - 1, x[:2] @ model.fixed[MEAN] + 0.1 * X
    for farm in np.unique(HERD // 10):
        given_farm = weights.copy()
        for rows in (herd == HERD for herd in np.unique(HERD[farm == HERD // 10])):
            predictors = fixed[rows, None, None] + x[3] * grid[:, None] + x[2] * grid
            given_farm *= special.expit(signs[rows, None, None] * predictors).prod(axis=0) @ weights
        total += np.log(given_farm.sum())
    return total


@pytest.mark.parametrize("sd", [1.5, 8.0])
def test_nested_quadrature_of_yes_no_results_matches_a_fine_grid(sd):
    model, x = problem("binomial", "nested"), np.array([0.3, 0.2, sd, 0.6 * sd])
    exact = nested_by_grid(model, x)
    assert Method().likelihood(model)(x).value == pytest.approx(exact, abs=3e-4)
    if sd < 2:
        assert abs(Propagation(model)(x).value - exact) < 0.2 * abs(Laplace(model)(x).value - exact)


@pytest.mark.parametrize("structure", ["intercept", "widely crossed"])
def test_a_search_that_starts_on_the_saddle_at_no_variance_leaves_it(structure):
    model, method = problem("poisson", structure), Method()
    likelihood, start = method.likelihood(model), np.zeros(model.layout.size)
    found = maximise(likelihood, method, likelihood(start, 1e-8, True), np.eye(len(start)) / N)
    assert not likelihood(start).gradient[2:].any()
    assert found.converged
    assert abs(found.parameters[2]) == pytest.approx(0.6, abs=0.15)


@pytest.mark.parametrize("structure", ["nested and crossed", "slope", "nested"])
def test_shards_and_threads_change_nothing(monkeypatch, structure):
    def evaluated():
        likelihood = Method().likelihood(problem("negbin", structure))
        return np.hstack(likelihood(somewhere(likelihood))[1:3])

    whole, found = evaluated(), []
    monkeypatch.setattr(threads, "_ROWS_PER_SHARD", 100)
    for count in ("1", "2"):
        monkeypatch.setenv("HERDSTAT_THREADS", count)
        found.append(evaluated())
    assert len(threads.shard_bounds(N, 0)) > 1
    assert found[0].tolist() == found[1].tolist()
    assert found[0] == pytest.approx(whole, abs=1e-8)
