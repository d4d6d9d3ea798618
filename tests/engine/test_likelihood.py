from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from herdstat.engine.likelihood import Likelihood
from herdstat.engine.problem import Problem, Term
from herdstat.families import densities
from herdstat.runtime import threads

N = 600
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=N)
HERD, MONTH, VET = (np.unique(RANDOM.integers(0, levels, N), return_inverse=True)[1] for levels in (150, 7, 120))
COUNTS = 1.0 * RANDOM.negative_binomial(2, 0.3, N) * (RANDOM.random(N) > 0.2)
NAMES = ["GAUSSIAN", "BINOMIAL", "POISSON", "NEGBIN", "NEGBIN1", "TRUNCATED_NEGBIN", "INFLATED_NEGBIN"]


def term(part, name, levels, columns=(None,)):
    return Term(part, name, levels, levels.max() + 1, columns)


def problem(name, structure):
    last = int(name.startswith("INFLATED"))
    terms = {
        "none": (),
        "intercept": (term(0, "herd", HERD),),
        "slope": (term(0, "herd", HERD, (None, X)),),
        "uncorrelated, or in both parts": (term(0, "herd", HERD), term(last, "herd", HERD, (X,))),
        "nested and crossed": (
            term(0, "herd", HERD),
            term(0, "farm", HERD // 10),
            term(last, "month", MONTH, (None, X)),
        ),
        "widely crossed": (term(0, "herd", HERD), term(last, "vet", VET)),
    }[structure]
    outcome = 1.0 * (COUNTS > 2) if name == "BINOMIAL" else COUNTS + name.startswith("TRUNCATED")
    fixed = np.array([np.ones(N), X])
    return Problem(getattr(densities, name), outcome, (fixed,) * (last + 1), (0.1 * X, None)[: last + 1], terms)


STRUCTURES = ["none", "intercept", "slope", "uncorrelated, or in both parts", "nested and crossed", "widely crossed"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gradient_matches_finite_differences(name, structure):
    model = problem(name, structure)
    rules = [1, 3] if model.allows_quadrature and name != "GAUSSIAN" else [1]
    for reml, points, free_fixed in [(r, p, f) for r in (False, True) for p in rules for f in (False, True)]:
        likelihood = Likelihood(model, reml, points, free_fixed)
        x = np.random.default_rng(1).uniform(0.2, 0.5, likelihood.n_parameters)[likelihood.implicit :]
        steps = 1e-5 * np.eye(len(x))
        expected = [(likelihood(x + step, 1e-10)[0] - likelihood(x - step, 1e-10)[0]) / 2e-5 for step in steps]
        assert likelihood(x, 1e-10)[1] == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(("reml", "points"), [(False, 1), (True, 1), (False, 3), (True, 3)])
def test_gradient_with_more_columns_than_a_kernel_takes_at_once(reml, points):
    columns = np.vstack([np.ones(N), 0.3 * np.random.default_rng(2).normal(size=(13, N))])
    model = replace(problem("INFLATED_NEGBIN", "intercept"), fixed=(columns[:9], columns[[0, *range(9, 14)]]))
    likelihood = Likelihood(model, reml, points)
    x = np.random.default_rng(1).uniform(0.2, 0.5, likelihood.n_parameters)[likelihood.implicit :]
    steps = 1e-5 * np.eye(len(x))
    expected = [(likelihood(x + step, 1e-10)[0] - likelihood(x - step, 1e-10)[0]) / 2e-5 for step in steps]
    assert likelihood(x, 1e-10)[1] == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("structure", STRUCTURES[1:])
def test_gradient_with_clipped_curvature_matches_finite_differences(structure):
    model = problem("INFLATED_NEGBIN", structure)
    plain, clipped = Likelihood(model), Likelihood(replace(model, clipped=True))
    x = np.append([1.8], np.random.default_rng(1).uniform(0.2, 0.5, plain.n_parameters - 1))
    expected = [(clipped(x + step, 1e-10)[0] - clipped(x - step, 1e-10)[0]) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    assert clipped(x, 1e-10)[1] == pytest.approx(expected, abs=1e-4)
    assert clipped(x)[0] != plain(x)[0]


def loadings(model, parameters):
    """The dense matrix from standard normal effects to the predictor."""
    blocks = []
    for each, root in zip(model.terms, model.roots(parameters), strict=True):
        columns = np.array([np.ones(N) if column is None else column for column in each.columns])
        blocks += [np.eye(each.n_levels)[each.levels] * loading[:, None] for loading in root.T @ columns]
    return np.hstack(blocks)


@pytest.mark.parametrize("structure", STRUCTURES[1:])
def test_gaussian_likelihood_is_the_multivariate_normal(structure):
    model = problem("GAUSSIAN", structure)
    likelihood = Likelihood(model, free_fixed=True)
    x = np.random.default_rng(2).uniform(0.3, 0.9, likelihood.n_parameters)
    spread = loadings(model, x)
    normal = stats.multivariate_normal(
        x[:2] @ model.fixed[0] + 0.1 * X, spread @ spread.T + np.exp(2 * x[-1]) * np.eye(N)
    )
    assert likelihood(x)[0] == pytest.approx(normal.logpdf(model.outcome), abs=1e-7)


def test_laplace_matches_dense_algebra():
    model = problem("POISSON", "nested and crossed")
    x = np.array([1.0, 0.1, 0.5, 0.3, 0.4, -0.1, 0.2])
    spread, fixed = loadings(model, x), x[:2] @ model.fixed[0] + 0.1 * X
    identity = np.eye(spread.shape[1])

    def hessian(u):
        return identity + spread.T * np.exp(fixed + spread @ u) @ spread

    mode = optimize.root(lambda u: u - spread.T @ (COUNTS - np.exp(fixed + spread @ u)), 0 * identity[0], jac=hessian).x
    joint = stats.poisson.logpmf(COUNTS, np.exp(fixed + spread @ mode)).sum() - mode @ mode / 2
    assert Likelihood(model)(x)[0] == pytest.approx(joint - np.linalg.slogdet(hessian(mode))[1] / 2, abs=1e-6)


def test_quadrature_in_both_parts_matches_a_fine_grid():
    model = problem("INFLATED_NEGBIN", "uncorrelated, or in both parts")
    x = np.array([1.2, 0.1, -1.0, 0.3, 0.7, 0.9, 0.6])
    grid = np.linspace(-6, 6, 81)
    theta = np.sinh(x[-1]) ** -2
    mean = np.exp((x[:2] @ model.fixed[0] + 0.1 * X)[:, None] + x[4] * grid)
    counted = stats.nbinom.pmf(COUNTS[:, None], theta, theta / (theta + mean))[:, :, None]
    extra = special.expit((x[2:4] @ model.fixed[1])[:, None] + x[5] * X[:, None] * grid)[:, None, :]
    logs = np.log(extra * (COUNTS == 0)[:, None, None] + (1 - extra) * counted)
    weights = stats.norm.pdf(grid) * (grid[1] - grid[0])
    expected = sum(np.log(weights @ np.exp(logs[herd == HERD].sum(axis=0)) @ weights) for herd in np.unique(HERD))
    assert Likelihood(model, points=21)(x)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("structure", "points"), [("nested and crossed", 1), ("slope", 5)])
def test_shards_and_threads_change_nothing(monkeypatch, structure, points):
    model = problem("NEGBIN", structure)
    x = np.full(len(model.parameter_names), 0.4)
    whole = np.hstack(Likelihood(model, points=points)(x))
    monkeypatch.setattr(threads, "_ROWS_PER_SHARD", 100)
    found = []
    for count in ("1", "2"):
        monkeypatch.setenv("HERDSTAT_THREADS", count)
        found.append(np.hstack(Likelihood(model, points=points)(x)))
    assert len(threads.shard_bounds(N, 0)) > 1
    assert found[0].tolist() == found[1].tolist()
    assert found[0] == pytest.approx(whole, abs=1e-8)
