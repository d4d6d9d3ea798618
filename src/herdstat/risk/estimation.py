"""Estimate a risk model's parameters, by sampling their posterior or by maximum likelihood."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri, logit, ndtr, ndtri

from herdstat.engine.maximise import Method, Solution
from herdstat.engine.problem import Problem
from herdstat.engine.search import Search
from herdstat.families.binomial import Binomial
from herdstat.families.table import MEAN
from herdstat.formula.grouping import group_by
from herdstat.formula.scaling import Basis, orthonormal
from herdstat.model.estimates import Estimates
from herdstat.model.estimation import estimate
from herdstat.model.fitted import Model
from herdstat.model.outcome import Outcome
from herdstat.model.parameters import infer_coefficients, usual_intervals
from herdstat.model.sample import Sample
from herdstat.risk.animals import Animals
from herdstat.risk.diagnostics import are_good, diagnose
from herdstat.risk.estimates import Intervals, Parameters, RiskEstimates, Sampling, number_of_draws, representatives
from herdstat.risk.posterior import Normalised, Posterior, Straightened, independent_axes, subsampled
from herdstat.risk.samplers import run_chains
from herdstat.risk.settings import Settings
from herdstat.runtime.arrays import Bools, Floats, Ints

_LED_BY_PRIOR = 0.35  # the posterior's SD as a share of the prior's; a half-normal keeps 0.6
# A skew of zero is always a stationary point, since the skewness grows as its cube.
_SKEW_STARTS = (0.0, -2.5, 2.5)


def sample_posterior(animals: Animals, settings: Settings, random: np.random.Generator) -> RiskEstimates:
    basis = orthonormal(animals.columns)
    posterior, kept = Posterior(animals, basis, settings.priors, settings.is_skewed), _kept(basis)
    mode, varies = posterior.mode(), np.append(kept, [True, settings.is_skewed])
    cheaper = subsampled(posterior, mode, random)
    straight = Straightened(cheaper or posterior, mode, posterior.rank)
    density = Normalised(straight, mode.top.x, independent_axes(posterior, mode))

    def points_of(scores: Floats) -> Floats:
        return straight.points(density.points(scores.reshape(-1, posterior.size)))

    def diagnose_scores(scores: Floats) -> Floats:
        table = posterior.parameters(points_of(scores)).table()
        return diagnose(table[:, varies].reshape(scores.shape))

    sampler, chains, found = run_chains(
        density, posterior.size, settings.chains, settings.draws, diagnose_scores, random
    )
    points = points_of(chains)
    diagnostics = np.full((3, len(kept) + 1 + settings.is_skewed), np.nan)
    drawn, diagnostics[:, varies[: diagnostics.shape[1]]] = posterior.parameters(points), found
    table = drawn.table()
    summaries = table.mean(axis=0), table.std(axis=0, ddof=1), *np.quantile(table, [0.025, 0.975], axis=0)
    mean, sd, lower, upper = (Parameters.from_table(each[None]) for each in summaries)
    unbounded = sd.coefficients[0] > _LED_BY_PRIOR * posterior.prior_sds
    count, converged = number_of_draws(animals, posterior.rank, unbounded), are_good(found)
    draws = representatives(points, count, points.mean(axis=0), np.cov(points.T)) if converged else points[:count]
    sampling = Sampling(sampler.name, chains.shape[1], diagnostics, sampler.divergences, None, drawn)
    return RiskEstimates(
        # The median SD gives the median of the variance and of the ICC too.
        replace(mean, herd_sd=np.median(drawn.herd_sd, keepdims=True)),
        sd,
        lower,
        upper,
        posterior.parameters(draws),
        basis.aliases,
        ~kept,
        unbounded,
        posterior.loglik(mode.top.x) + _log_ways(animals),
        converged,
        "credible",
        replace(sampling, herds_in_subsample=cheaper.n_herds) if cheaper else sampling,
    )


def maximise_likelihood(
    sample: Sample, animals: Animals, settings: Settings, random: np.random.Generator
) -> RiskEstimates:
    """The estimates and intervals are those of `hs.fit`. `animals` are the rows of `sample`."""
    basis = orthonormal(animals.columns)
    kept = _kept(basis)
    if not kept.all():
        fixed = {MEAN: sample.design.fixed[MEAN].select(kept.nonzero()[0].tolist())}
        sample = replace(sample, design=replace(sample.design, fixed=fixed))
    estimation, size = estimate(sample), int(kept.sum())
    estimates, converged = estimation.estimates, estimation.summary.converged
    unbounded = np.zeros(len(kept), bool)
    (variance,) = estimates.blocks.variances
    unbounded[kept] = estimates.unidentified[:size]
    # Rows: the estimate, its standard error and its limits. Columns: the kept terms and the herd SD.
    summary = np.full((4, size + 1), np.nan)
    summary[0] = np.append(estimates.vector[:size], np.sqrt(estimates.vector[variance]))
    draws = summary[:1]
    if converged and not unbounded.any():
        model = Model.of(estimation)
        inferred = infer_coefficients(model)
        summary[1, :size], summary[2:] = inferred.se, usual_intervals(model, inferred).limits
        draws = _likely_parameters(estimates, number_of_draws(animals, size, unbounded), random)
    tables = np.zeros((4 + len(draws), len(kept) + 2))
    tables[:, np.append(kept, [True, False])] = np.vstack([summary, draws])
    centre, se, lower, upper, drawn = map(Parameters.from_table, np.split(tables, [1, 2, 3, 4]))
    intervals: Intervals = "t" if estimates.few_groups else "wald"
    found = RiskEstimates(
        centre,
        se,
        lower,
        upper,
        drawn,
        basis.aliases,
        ~kept,
        unbounded,
        estimation.summary.loglik,
        converged,
        intervals,
    )
    return _with_skew(found, animals, basis, random) if settings.is_skewed and converged else found


def _likely_parameters(estimates: Estimates, count: int, random: np.random.Generator) -> Floats:
    """(count, terms + 1): draws of the coefficients and the herd SD that spread as their intervals do.

    The variance comes from its mean square, which is χ², and the same χ² gives the coefficients the tails of a t.
    """
    size = estimates.blocks.n_coefficients
    (place,) = estimates.blocks.variances
    scores = representatives(random.standard_normal((count, size + 1)), count, np.zeros(size + 1), np.eye(size + 1))
    of_terms, of_variance = scores[:, :size], scores[:, size]
    covariance, variance = estimates.covariance, estimates.vector[place]
    error, shares = np.sqrt(covariance[place, place]), ndtr(of_variance)
    variances = variance + error * of_variance
    if estimates.few_groups:
        ((squares, noise, df),) = estimates.few_groups.mean_squares
        # As in its interval, a mean square that is small by chance leaves the variance no surer than the noise does.
        floor = noise * np.sqrt(2 / df) * ndtri(np.maximum(2 * shares - 1, 1e-9))
        variances = np.maximum(squares / _mean_squares(np.array([df]), of_variance)[:, 0] - noise, floor)
    along = covariance[:size, place] / (error or 1.0)
    root = np.linalg.cholesky(covariance[:size, :size] - np.outer(along, along))
    dfs = np.minimum(estimates.degrees_of_freedom(np.linalg.inv(root)), 1e6)
    steps = of_terms / np.sqrt(_mean_squares(dfs, of_variance)) @ root.T + np.outer(of_variance, along)
    return np.column_stack([estimates.vector[:size] + steps, np.sqrt(np.maximum(variances, 0.0))])


def _mean_squares(dfs: Floats, scores: Floats) -> Floats:
    """(scores, dfs): χ² over its degrees of freedom, falling as a normal score rises.

    The exact quantile is slow, and from 30 degrees of freedom Wilson and Hilferty's cube is within 0.6% of it.
    """
    found, few = (1 - 2 / (9 * dfs) - scores[:, None] * np.sqrt(2 / (9 * dfs))) ** 3, dfs < 30
    found[:, few] = chdtri(dfs[few], ndtr(scores)[:, None]) / dfs[few]
    return found


def _with_skew(normal: RiskEstimates, animals: Animals, basis: Basis, random: np.random.Generator) -> RiskEstimates:
    """The maximum with skewed effects. A skew hardly changes the others' errors, so their intervals move with them."""
    before, posterior = normal.estimate, Posterior(animals, basis, "flat", True)
    after, error, loglik, converged = before, 1.0, normal.loglik, True
    if before.herd_sd.item():  # without herd effects, only the prior speaks of their shape
        mode = max(map(posterior.mode, _SKEW_STARTS), key=lambda mode: round(mode.top.value, 3))
        after, converged = posterior.parameters(mode.top.x[None]), mode.converged
        error = np.sqrt(mode.covariance[posterior.rank + 1, -1])
        loglik = posterior.loglik(mode.top.x) + _log_ways(animals)

    def moved(sets: Parameters, scores: Floats | float) -> Parameters:
        scale = after.herd_sd / before.herd_sd if before.herd_sd.item() else 1.0
        shift = after.coefficients - before.coefficients
        return Parameters(sets.coefficients + shift, sets.herd_sd * scale, after.skew + error * scores)

    return replace(
        normal,
        estimate=after,
        se=replace(normal.se, skew=np.array([error])),
        lower=moved(normal.lower, ndtri(0.025)),
        upper=moved(normal.upper, ndtri(0.975)),
        draws=moved(normal.draws, random.standard_normal(len(normal.draws))),
        loglik=loglik,
        converged=converged,
    )


def rows_of(sample: Sample, rows: Ints) -> Sample:
    """Under the same coding, so that a model of some herds can score the others."""
    variables = sample.variables.take(rows)
    outcome = sample.outcome
    (block,) = sample.design.blocks
    outcome = Outcome(outcome.values[rows], None if outcome.trials is None else outcome.trials[rows])
    groupings = {frozenset(block.group): group_by(block.group, variables.groups)}
    return Sample(sample.specification, variables, outcome, sample.design.take(rows), groupings)


def flat_mode(animals: Animals) -> Parameters | None:
    """The maximum of the likelihood with normal effects, without intervals, for the paper's comparisons."""
    posterior = Posterior(animals, orthonormal(animals.columns), "flat", False)
    mode = posterior.mode()
    return posterior.parameters(mode.top.x[None]) if mode.converged else None


def logistic_regression(columns: Floats, offset: Floats, cases: Floats, trials: Floats) -> Solution:
    """Without herd effects. The columns should be orthonormal."""
    return Search(Method()).solve(Problem(Binomial(), cases, {MEAN: columns}, {MEAN: offset}, trials=trials))


def nagelkerke_r2(animals: Animals, loglik: float) -> float:
    """Against an intercept and the offset, with no predictor and no herd effect."""
    cases, n, ways = animals.cases.sum(), animals.trials.sum(), _log_ways(animals)
    null = cases * logit(cases / n) + n * np.log1p(-cases / n)
    if animals.offset.any():
        ones = np.ones((1, len(animals)))
        null = logistic_regression(ones, animals.offset, animals.cases, animals.trials).loglik - ways
    return max(float(np.expm1(2 * (null + ways - loglik) / n) / np.expm1(2 * null / n)), 0.0)


def _kept(basis: Basis) -> Bools:
    """The terms that no earlier ones stand for."""
    return np.count_nonzero(basis.transform, axis=1) > 0


def _log_ways(animals: Animals) -> float:
    """In which the rows' cases could be chosen from their animals."""
    several: Bools = animals.trials > 1
    return float(np.sum(Binomial().constants(animals.cases[several], animals.trials[several])))
