"""Both working models against the textbook's dense algebra."""

from dataclasses import replace

import numpy as np
import pytest

from herdstat.engine import cholesky
from herdstat.engine.problem import Problem, Term
from herdstat.engine.working import DenseModel, SparseModel
from herdstat.families.catalogue import FAMILIES
from herdstat.families.table import MEAN

N = 240
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, N))
HERD, MONTH = np.sort(RANDOM.integers(0, 40, N)), RANDOM.integers(0, 5, N)
HERDS = Term("herd", HERD, 42)  # some levels have no row, as in a hurdle's count part
STRUCTURES = {
    "intercept": (HERDS,),
    "slope": (Term("herd", HERD, 42, (MEAN, MEAN), (None, X)),),
    "uncorrelated": (HERDS, replace(HERDS, columns=(X,))),
    "three factors": (Term("month", MONTH, 5), HERDS, Term("farm", HERD // 10, 4)),
    "slopes on both": (
        Term("herd", HERD, 42, (MEAN,) * 3, (None, X, X**2)),
        Term("month", MONTH, 5),
        Term("month", MONTH, 5, columns=(X,)),
    ),
}


def case(structure, shuffled, weighted):
    problem = Problem(FAMILIES["gaussian"], Y, {MEAN: np.array([np.ones(N), X])}, terms=STRUCTURES[structure])
    problem = problem.take(np.random.default_rng(1).permutation(N)) if shuffled else problem
    weights = np.random.default_rng(2).uniform(0.5, 3, (1, N)) if weighted else np.broadcast_to(1.0, (1, N))
    return problem, weights, np.random.default_rng(3).uniform(0.3, 0.9, problem.layout.size)


def loadings(problem, parameters):
    """For each effect of each term, (rows, levels): what a standard normal u adds to the predictor."""
    return [
        np.eye(term.n_levels)[term.levels] * loading[:, None]
        for number, term in enumerate(problem.terms)
        for loading in problem.layout.root(parameters, number).T
        @ np.array([np.ones(N) if column is None else column for column in term.columns])
    ]


def precision(problem, weights, parameters):
    spread = np.hstack(loadings(problem, parameters))
    return np.linalg.inv(spread @ spread.T + np.diag(1 / weights[0]))


@pytest.fixture(params=["dense", "sparse", "sparse, with LAPACK for its tail"])
def kind(request, monkeypatch):
    if "LAPACK" in request.param:
        monkeypatch.setattr(cholesky, "_LAPACK_FROM", 1)
    return DenseModel if request.param == "dense" else SparseModel


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("shuffled", "weighted"), [(False, False), (False, True), (True, False), (True, True)])
def test_covariance_and_remls_slopes(kind, structure, shuffled, weighted):
    problem, weights, parameters = case(structure, shuffled, weighted)
    x, scale = problem.fixed[MEAN], 1.3

    def restricted(parameters):
        inverse = precision(problem, weights * scale**2, parameters)
        return (np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(x @ inverse @ x.T)[1]) / 2

    steps = 1e-5 * np.eye(len(parameters))[problem.layout.all_roots]
    expected = [(restricted(parameters + step) - restricted(parameters - step)) / 2e-5 for step in steps]
    for scores in (None, weights * problem.outcome):
        covariance, slopes = kind(problem, weights, scores).restricted(parameters, scale)
        assert covariance == pytest.approx(np.linalg.inv(x @ precision(problem, weights * scale**2, parameters) @ x.T))
        assert slopes == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_residual_and_effects_are_those_of_generalised_least_squares(kind, structure):
    problem, weights, parameters = case(structure, True, True)
    x, y, inverse = problem.fixed[MEAN], problem.outcome, precision(problem, weights, parameters)
    coefficients = np.linalg.solve(x @ inverse @ x.T, x @ inverse @ y)
    pulls = inverse @ (y - coefficients @ x)
    model = kind(problem, weights, weights * y)
    model.corner[:, -1] = np.vstack([x, y]) @ (weights[0] * y)
    model.factor_at(parameters, 1.0, 0)
    assert model.upper[-1, -1] ** 2 == pytest.approx(pulls @ y)
    model.upper[-1, -1] = 1.0
    assert -model.invert(0)[0][:-1, -1] == pytest.approx(coefficients)
    assert model.effect_squares() == pytest.approx(
        [np.sum((pulls @ own) ** 2) for own in loadings(problem, parameters)]
    )
