"""The likelihood-ratio test between two fits, one of which contains the other."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from herdstat.errors import FitError, HerdstatError, require_whole
from herdstat.model.bootstrap import MOST_DRAWS, Refits, failure_note, in_batches, require_enough, simulator_of
from herdstat.model.design import Block, Part
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.identifiability import points_for
from herdstat.model.sample import Sample
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats
from herdstat.runtime.seeds import generator

_CONTAINS = {
    "negbin": {"poisson"},
    "negbin1": {"poisson"},
    "zip": {"poisson"},
    "zinb": {"poisson", "negbin", "zip"},
    "hurdle-negbin": {"hurdle-poisson"},
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodRatio(Result):
    view: ClassVar[str] = "nested.likelihood_ratio"
    statistic: float
    df: int
    p: float
    reference: str
    """chi-squared, boundary mixture or bootstrap."""
    n: int
    models: tuple[str, str]
    """The smaller, then the larger."""
    logliks: tuple[float, float]

    def to_dict(self) -> dict[str, Any]:
        names = ("statistic", "df", "p", "reference", "n", "models", "logliks")
        return plain({name: getattr(self, name) for name in names} | {"notes": self.origin.notes})


def likelihood_ratio(
    first: Sample, second: Sample, call: str, draws: int, seed: int, jobs: int | None
) -> LikelihoodRatio:
    from scipy.special import chdtrc

    require_whole("draws", draws, 19, MOST_DRAWS)
    smaller, larger, notes = _comparable(first, second)
    if not _contains(larger, smaller):
        smaller, larger = larger, smaller
    if not _contains(larger, smaller):
        raise HerdstatError(
            "Neither model contains the other, so a likelihood-ratio test does not apply. Compare them by AIC instead."
        )
    null, alternative = estimate(smaller), estimate(larger)
    if not (null.summary.converged and alternative.summary.converged):
        raise FitError("One of the two fits did not converge, so their likelihoods cannot be compared.")
    df = alternative.summary.n_parameters - null.summary.n_parameters
    if df < 1:
        raise HerdstatError("The two fits are the same model, so there is nothing to test.")
    statistic = max(0.0, 2 * (alternative.summary.loglik - null.summary.loglik))
    edges = _boundary_parameters(smaller, larger)
    if edges > 1:
        simulated = in_batches(
            partial(_null_statistics, null, alternative, seed), draws, larger.n_rows, jobs, "Bootstrap"
        )
        found = np.array([value for value in simulated if value is not None])
        require_enough(draws, len(found))
        p = (1 + np.count_nonzero(found >= statistic - 1e-4)) / (1 + len(found))
        notes.append(failure_note(draws, draws - len(found)))
    else:
        p = np.mean([chdtrc(k, statistic) if k else statistic < 1e-6 for k in range(df - edges, df + 1)])
    path = larger.variables.table.path
    origin = Origin(call, seed if edges > 1 else None, tuple(notes), inputs_of(path))
    return LikelihoodRatio(
        origin=origin,
        statistic=statistic,
        df=df,
        p=float(p),
        reference=("chi-squared", "boundary mixture", "bootstrap")[min(edges, 2)],
        n=larger.n_rows,
        models=(_name(smaller), _name(larger)),
        logliks=(null.summary.loglik, alternative.summary.loglik),
    )


def _name(sample: Sample) -> str:
    model = sample.specification
    return f"{model.family_name}: {model.formula}" + (f", zero {model.zero}" if model.zero else "")


def _comparable(first: Sample, second: Sample) -> tuple[Sample, Sample, list[str]]:
    """Both by ML, on the rows that they share, and integrated alike."""
    notes = ["The models were fitted again by ML."] * (first.specification.reml or second.specification.reml)
    shared, in_first, in_second = np.intersect1d(first.variables.rows, second.variables.rows, return_indices=True)
    same_table = len(first.variables.table) == len(second.variables.table)
    if not (same_table and len(shared)) or (first.outcome.values[in_first] != second.outcome.values[in_second]).any():
        raise HerdstatError("The two fits are not of the same outcome in the same table, so they cannot be compared.")
    if len(shared) < max(first.n_rows, second.n_rows):
        notes.append(f"Both models were fitted again on the {len(shared):,} rows that have all the columns of both.")
        first, second = first.take(in_first), second.take(in_second)
    asked = [points_for(sample) for sample in (first, second) if sample.groupings]
    points = 1 if 1 in asked else asked[0] if len(set(asked)) == 1 else None
    first, second = (
        replace(sample, specification=replace(sample.specification, reml=False, quadrature=points))
        for sample in (first, second)
    )
    return first, second, notes


def _contains(larger: Sample, smaller: Sample) -> bool:
    big, small = larger.specification.family_name, smaller.specification.family_name
    if small != big and small not in _CONTAINS.get(big, ()):
        return False
    return all(
        _spans(outer.fixed.values, _fixed_and_offset(inner, outer))
        and all(_holds(larger, outer, smaller, block) for block in inner.blocks)
        for outer, inner in zip(larger.parts, smaller.parts, strict=False)
    )


def _fixed_and_offset(inner: Part, outer: Part) -> Floats:
    gap = (0.0 if inner.offset is None else inner.offset) - (0.0 if outer.offset is None else outer.offset)
    return np.vstack([inner.fixed.values, gap + np.zeros(inner.fixed.values.shape[1])])


def _spans(columns: Floats, wanted: Floats) -> bool:
    scaled = columns.T / np.linalg.norm(columns, axis=1)
    left = wanted.T - scaled @ np.linalg.lstsq(scaled, wanted.T, rcond=None)[0]
    return bool((np.linalg.norm(left, axis=0) <= 1e-8 * np.linalg.norm(wanted, axis=1)).all())


def _holds(larger: Sample, part: Part, smaller: Sample, block: Block) -> bool:
    grouping = smaller.grouping(block)
    return any(
        larger.grouping(other).n_levels == grouping.n_levels
        and grouping.is_nested_in(larger.grouping(other))
        and _spans(other.values, block.values)
        for other in part.blocks
    )


def _boundary_parameters(smaller: Sample, larger: Sample) -> int:
    """How many of the larger model's parameters the smaller holds at an edge; 2 stands for any number above 1."""
    small, big = smaller.specification.family, larger.specification.family
    effects = [sum(len(block.names) for part in sample.parts for block in part.blocks) for sample in (smaller, larger)]
    edges = effects[1] - effects[0] + (bool(big.dispersion_name) and not small.dispersion_name)
    if big.zeros and not small.zeros:
        # Without extra zeros the zero part's slopes mean nothing, and only a constant chance leaves one parameter.
        edges += len(larger.parts[1].fixed.names)
    return edges


def _null_statistics(null: Estimation, alternative: Estimation, seed: int, draws: range) -> list[float | None]:
    simulator, refit_null, refit_alternative = simulator_of(null), Refits(null), Refits(alternative)
    statistics: list[float | None] = []
    for draw in draws:
        outcome = simulator.draw(generator(seed, draw))
        small, big = refit_null(outcome), refit_alternative(outcome)
        statistics.append(max(0.0, 2 * (big.loglik - small.loglik)) if small and big else None)
    return statistics
