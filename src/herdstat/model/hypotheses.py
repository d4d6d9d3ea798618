"""Tests of whole terms within a fit, and the likelihood-ratio test between two fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import chdtrc

from herdstat.errors import FitError, HerdstatError, require_whole
from herdstat.families.table import DISPERSION, MEAN, ZERO
from herdstat.formula.matrix import FixedTerm
from herdstat.model.design import Block
from herdstat.model.estimates import Estimates
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.fitted import Model
from herdstat.model.inference import Quantities, f_tail, fall_to_zero
from herdstat.model.sample import Sample
from herdstat.model.simulation import MOST_DRAWS, Simulator, failure_note, in_batches, refitted, require_enough
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats


@dataclass(frozen=True)
class TermTest:
    term: str
    df: int
    statistic: float
    residual_df: float
    p: float
    label: str
    columns: tuple[str, ...]
    """Those of the data that it reads."""
    by_likelihood: bool = False
    """Whether it is a likelihood-ratio test, whose p-value is not simply that of its F."""


def fixed_terms(model: Model) -> list[FixedTerm]:
    """Those of the mean and zero parts, without the intercept and a hurdle's offset."""
    terms = (term for predictor, matrix in model.columns.items() if predictor != DISPERSION for term in matrix.terms)
    return [term for term in dict.fromkeys(terms) if term.columns]


def term_tests(model: Model, estimation: Estimation | None) -> list[TermTest]:
    """Type II: each term ignores the interactions that contain it."""
    return [
        joint_test(
            model,
            estimation,
            term.text,
            term.label,
            term.columns,
            term.variables.__eq__,
            term.variables.__lt__,
            "variables",
        )
        for term in {each.variables: each for each in fixed_terms(model)}.values()
    ]


def column_test(model: Model, estimation: Estimation | None, columns: frozenset[str]) -> TermTest:
    """Of all terms that read just these columns, such as age and its square."""
    label = " × ".join(sorted(columns, key=model.specification.columns.index))
    return joint_test(model, estimation, label, label, columns, columns.__eq__, columns.__lt__, "columns")


def joint_test(
    model: Model,
    estimation: Estimation | None,
    text: str,
    label: str,
    columns: frozenset[str],
    is_tested: Callable[[frozenset[str]], bool],
    is_ignored: Callable[[frozenset[str]], bool],
    by: str,
) -> TermTest:
    """A Wald test, or a likelihood-ratio test beside an infinite coefficient or a vague zero part, where that fails."""
    is_vague = bool(estimation and estimation.has_vague_zero_part)
    estimation = estimation.restrained if estimation and is_vague else estimation
    estimates, terms = (estimation or model).estimates, dict[int, FixedTerm]()
    for predictor in model.columns.keys() - {DISPERSION} - ({ZERO} if model.summary.idle_zero_part else set()):
        terms |= dict(enumerate(model.columns[predictor].terms, estimates.blocks.of(predictor).start))
    units = np.eye(estimates.blocks.size)
    tested, ignored = (
        [at for at, term in terms.items() if rule(getattr(term, by)) and not estimates.dropped[at]]
        for rule in (is_tested, is_ignored)
    )
    named = partial(
        TermTest, text, len(tested), label=label, columns=tuple(sorted(columns, key=model.specification.columns.index))
    )
    finite, others = ([at for at in places if not estimates.unidentified[at]] for places in (tested, ignored))
    contrasts = units[finite]
    if others:  # as they would be estimated without the ignored terms
        covariance = estimates.covariance / np.outer(*[1 / estimates.spreads] * 2)
        slopes = np.linalg.lstsq(covariance[np.ix_(others, others)], covariance[np.ix_(others, finite)], rcond=1e-13)[0]
        contrasts = contrasts - slopes.T / estimates.spreads[finite, None] * estimates.spreads[others] @ units[others]
    df, residual_df = estimates.joint_degrees_of_freedom(contrasts) if finite else (math.inf, math.inf)
    if len(finite) + len(others) == len(tested) + len(ignored) and tested and not is_vague:
        scaled = contrasts / np.sqrt(estimates.variances(contrasts))[:, None]
        values = scaled @ estimates.vector
        statistic = (
            values @ np.linalg.lstsq(scaled @ estimates.covariance @ scaled.T, values, rcond=1e-13)[0] / len(tested)
        )
        statistic *= residual_df / df if df < math.inf else 1.0
        return named(float(statistic), residual_df, float(f_tail(statistic, len(tested), residual_df)))
    if not (estimation and tested):
        return named(math.nan, math.nan, math.nan)

    def fall(places: list[int]) -> float:
        return fall_to_zero(estimation, lambda vector: Quantities(vector[places], units[places])) if places else 0.0

    ratio = 2 * float(np.maximum(fall(tested + ignored) - fall(ignored), 0.0))
    found = _as_f(ratio, len(tested), df, residual_df, float(estimates.inflations(contrasts).mean()) if finite else 1.0)
    return named(
        found, residual_df, _tail(found, len(tested), residual_df, len(finite) < len(tested)), by_likelihood=True
    )


def _tail(statistic: float, size: int, residual_df: float, is_infinite: bool) -> float:
    """An infinite estimate gains more than F allows.

    One more degree of freedom gives a level of zeros its exact chance.
    """
    return float(f_tail(statistic * size / (size + is_infinite), size + is_infinite, residual_df))


def _as_f(ratio: float, size: int, df: float, residual_df: float, inflation: float) -> float:
    """The F statistic that goes with a likelihood ratio, exactly so in a balanced Gaussian model."""
    if df == math.inf:
        return ratio / size
    return math.expm1(min(ratio / (inflation * df), 700.0)) * residual_df / size


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodRatio(Result):
    """The likelihood-ratio test between two fits, one of which contains the other. `Fit.lr_test` returns it."""

    view: ClassVar[str] = "model.likelihood_ratio"

    statistic: float
    """Twice the difference of the log-likelihoods."""
    df: int
    """How many more parameters the larger model has."""
    p: float
    """The chance of so large a statistic if the smaller model is true."""
    reference: str
    """Where the p-value comes from: F, chi-squared, boundary mixture or bootstrap."""
    residual_df: float
    """The second degrees of freedom of the F distribution, which allows for few groups; otherwise infinite."""
    n: int
    """The number of rows that both models were fitted to."""
    models: tuple[str, str]
    """The family and formula of the smaller model, and then of the larger."""
    logliks: tuple[float, float]
    """Their log-likelihoods, by ML."""

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and the notes in plain JSON types."""
        names = ("statistic", "df", "p", "reference", "residual_df", "n", "models", "logliks")
        return plain({name: getattr(self, name) for name in names} | {"notes": self.origin.notes})


def likelihood_ratio(
    first: Sample, second: Sample, call: str, draws: int, seed: int, jobs: int | None
) -> LikelihoodRatio:
    require_whole("draws", draws, 19, MOST_DRAWS)
    smaller, larger, notes = _comparable(first, second)
    if not _contains(larger, smaller):
        smaller, larger = larger, smaller
    if not _contains(larger, smaller):
        raise HerdstatError(
            "Neither model contains the other, so a likelihood-ratio test does not apply. Compare them by AIC instead."
        )
    null, alternative = _integrated_alike(smaller, larger)
    if not (null.summary.converged and alternative.summary.converged):
        raise FitError("One of the two fits did not converge, so their likelihoods cannot be compared.")
    df = alternative.summary.n_parameters - null.summary.n_parameters
    if df < 1:
        raise HerdstatError("The two fits are the same model, so there is nothing to test.")
    edges, residual_df = _boundary_parameters(smaller, larger), math.inf
    if edges < 2 and (null.has_vague_zero_part or alternative.has_vague_zero_part):
        null, alternative = null.restrained, alternative.restrained
        notes.append(
            "Few zeros fix the zero part, so both models were fitted with a weak prior on its slopes, which counts in "
            "their log-likelihoods."
        )
    logliks = tuple(each.summary.loglik - (edges < 2) * each.solutions[0].penalty for each in (null, alternative))
    statistic = max(0.0, 2 * (logliks[1] - logliks[0]))
    added = _added_directions(smaller, larger, alternative.estimates)
    if edges > 1:
        null, alternative = null.repeated("bootstrap"), alternative.repeated("bootstrap")
        simulated = in_batches(partial(_null_statistics, null, alternative, seed), draws, larger.n, jobs, "Bootstrap")
        found = np.array([value for value in simulated if value is not None])
        require_enough(draws, len(found))
        p = float(1 + np.count_nonzero(found >= statistic - 1e-3)) / (1 + len(found))
        notes.append(failure_note(draws, draws - len(found)))
        if statistic - 1e-3 > found.max():
            notes.append("None of them gained as much as the data, so the p-value is the least that so many can give.")
    elif not edges:
        estimates, own_df, inflation = alternative.estimates, math.inf, 1.0
        if len(added):
            own_df, residual_df = estimates.joint_degrees_of_freedom(added)
            inflation = float(estimates.inflations(added).mean())
        is_infinite = larger.specification.interval != "wald" and _infinite(alternative) > _infinite(null)
        p = _tail(_as_f(statistic, df, own_df, residual_df, inflation), df, residual_df, is_infinite)
    else:
        p = np.mean([chdtrc(k, statistic) if k else statistic < 1e-6 for k in range(df - edges, df + 1)])
    return LikelihoodRatio(
        origin=Origin(call, seed if edges > 1 else None, tuple(notes), inputs_of(larger.variables.table.path)),
        statistic=statistic,
        df=df,
        p=float(p),
        reference="F" if residual_df < math.inf else ("chi-squared", "boundary mixture", "bootstrap")[min(edges, 2)],
        residual_df=residual_df,
        n=larger.n,
        models=(_name(smaller), _name(larger)),
        logliks=(logliks[0], logliks[1]),
    )


def _infinite(estimation: Estimation) -> int:
    """How many of the mean part's coefficients are."""
    estimates = estimation.estimates
    return int(estimates.unbounded[estimates.blocks.of(MEAN)].sum())


def _name(sample: Sample) -> str:
    model = sample.specification
    parts = [f"{name} {text}" for name, text in (("zero", model.zero), ("dispersion", model.dispersion)) if text]
    return ", ".join([f"{model.family_name}: {model.formula}", *parts])


def _comparable(first: Sample, second: Sample) -> tuple[Sample, Sample, list[str]]:
    """Both by ML, on the rows that they share."""
    notes = ["The models were fitted again by ML."] if first.specification.reml or second.specification.reml else []
    shared, in_first, in_second = np.intersect1d(first.variables.rows, second.variables.rows, return_indices=True)
    same_table = (
        len(first.variables.table) == len(second.variables.table)
        and first.specification.weights == second.specification.weights
    )
    if not (same_table and len(shared)) or (first.outcome.values[in_first] != second.outcome.values[in_second]).any():
        raise HerdstatError("The two fits are not of the same outcome in the same table, so they cannot be compared.")
    if len(shared) < max(first.n_rows, second.n_rows):
        notes.append(f"Both models were fitted again on the {len(shared):,} rows that have all the columns of both.")
        first, second = first.take(in_first), second.take(in_second)
    asked = [sample.specification.quadrature for sample in (first, second) if sample.groupings]
    options: dict[str, object] = {
        "reml": False,
        "quadrature": 1 if 1 in asked else asked[0] if len(set(asked)) == 1 else None,
    }
    options |= {"interval": "wald" if first.specification.interval == second.specification.interval == "wald" else "t"}
    return first.with_options(**options), second.with_options(**options), notes


def _integrated_alike(smaller: Sample, larger: Sample) -> tuple[Estimation, Estimation]:
    """The smaller as the larger, which is the harder to integrate."""
    alternative = estimate(larger)
    if alternative.summary.integration in ("exact", "quadrature"):
        return estimate(smaller), alternative
    corrected = alternative.summary.integration == "propagation"
    return tuple(estimate(each.with_options(quadrature=1), corrected=corrected) for each in (smaller, larger))  # type: ignore[return-value]


def _contains(larger: Sample, smaller: Sample) -> bool:
    if not larger.family.contains(smaller.family):
        return False
    for predictor in (MEAN, ZERO, DISPERSION):
        if predictor != ZERO or predictor in smaller.design.fixed:
            gap = smaller.design.offsets.get(predictor, 0.0) - larger.design.offsets.get(predictor, 0.0)
            wanted = np.vstack([_columns(smaller, predictor), gap + np.zeros(smaller.n_rows)])
            if not _spans(_columns(larger, predictor), wanted):
                return False
    return all(
        any(_holds(larger, outer, smaller, inner) for outer in larger.design.blocks) for inner in smaller.design.blocks
    )


def _columns(sample: Sample, predictor: int) -> Floats:
    """With the constant that a dispersion without a formula, or an ordinal model's thresholds, stand for."""
    matrix, ones = sample.design.fixed.get(predictor), np.ones((1, sample.n_rows))
    return (
        ones if matrix is None else np.vstack([matrix.values, ones]) if sample.outcome.meaning.scores else matrix.values
    )


def _spans(columns: Floats, wanted: Floats) -> bool:
    scaled = columns.T / np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
    left = wanted.T - scaled @ np.linalg.lstsq(scaled, wanted.T, rcond=None)[0]
    return bool((np.linalg.norm(left, axis=0) <= 1e-8 * np.linalg.norm(wanted, axis=1)).all())


def _holds(larger: Sample, outer: Block, smaller: Sample, inner: Block) -> bool:
    a, b = larger.grouping(outer), smaller.grouping(inner)
    if a.n_levels != b.n_levels or not b.is_nested_in(a) or (inner.times is not None and inner.names != outer.names):
        return False
    by_predictor = (
        (outer.values[np.equal(outer.predictors, at)], inner.values[np.equal(inner.predictors, at)])
        for at in set(inner.predictors)
    )
    return all(len(columns) and _spans(columns, wanted) for columns, wanted in by_predictor)


def _added_directions(smaller: Sample, larger: Sample, estimates: Estimates) -> Floats:
    """Combinations of the larger model's coefficients that are all zero in the smaller; none beside an infinite one."""
    found = [np.empty((0, estimates.blocks.size))]
    for predictor in smaller.design.fixed.keys() - {DISPERSION}:
        own, outer = estimates.blocks.of(predictor), _columns(larger, predictor)
        kept = own.start + (~estimates.unidentified[own]).nonzero()[0]
        scaled = np.vstack([outer[kept - own.start] / estimates.spreads[kept, None], outer[own.stop - own.start :]])
        inside = np.linalg.lstsq(scaled.T, _columns(smaller, predictor).T, rcond=None)[0][: len(kept)]
        axes, sizes, _ = np.linalg.svd(inside / np.maximum(np.linalg.norm(inside, axis=0), 1e-6))
        found.append(
            axes[:, np.count_nonzero(sizes > 1e-6) :].T * estimates.spreads[kept] @ np.eye(estimates.blocks.size)[kept]
        )
    return np.concatenate(found)


def _boundary_parameters(smaller: Sample, larger: Sample) -> int:
    """How many of the larger model's parameters the smaller holds at an edge; 2 stands for any number above 1."""
    small, big = smaller.family, larger.family
    # Without its variance a series' correlation means nothing, so it counts twice.
    effects = [
        sum(len(block.names) + (block.times is not None) for block in each.design.blocks) for each in (smaller, larger)
    ]
    edges = effects[1] - effects[0]
    if big.dispersion and big.dispersion.vanishes and not small.dispersion:
        edges += len(_columns(larger, DISPERSION))
    if big.zero_name and not small.zero_name:
        # Without extra zeros the zero part's slopes mean nothing, and only a constant chance leaves one parameter.
        edges += len(larger.design.fixed[ZERO].names)
    return edges


def _null_statistics(null: Estimation, alternative: Estimation, seed: int, draws: range) -> list[float | None]:
    statistics = list[float | None]()
    for outcome in Simulator.of(null).batch(seed, draws):
        small, big = refitted(null, outcome), refitted(alternative, outcome)
        statistics.append(max(0.0, 2 * (big.loglik - small.loglik)) if small and big else None)
    return statistics
