"""Does the model fit? Each check sets the data against outcomes simulated from the fit.

Every simulated outcome has new group effects, which are then estimated from it as they were from the data. The other
parameters are not estimated again, which errs towards no alarm.
"""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from herdstat.errors import FitError, require_whole
from herdstat.families.family import Family
from herdstat.families.table import DISPERSION, MEAN
from herdstat.model.description import DescribedRows
from herdstat.model.discrepancies import Discrepancies
from herdstat.model.expectation import expected, mean_of
from herdstat.model.fitted import Model
from herdstat.model.rows import fitted_rows
from herdstat.model.simulation import MOST_DRAWS, ROWS_WORTH_THREADS, Simulator, batches_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats, evenly_spaced
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator

LEVEL = 0.05
_ANY_ALARM = 0.1
_FEWEST, _MOST = 40, 400
_SETTLED = 4  # simulated outcomes as extreme as the data, after which more would not bring an alarm
_MOST_BINS = 24
_EXACT_UP_TO = 5000  # rows; beyond that, rows with nearly the same predictor are taken together


@dataclass(frozen=True)
class Check:
    """One check, with a sentence that says what it found and, if it failed, what to try."""

    name: str
    observed: float
    expected: float
    p: float
    passed: bool
    verdict: str
    advice: str = ""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Checks(Result):
    """Whether data look like data simulated from their fit. `Fit.check` returns this."""

    view: ClassVar[str] = "checks.checks"

    description: DescribedRows
    """The model that was checked, with its rows."""
    tests: tuple[Check, ...]
    """The checks that apply to this model, which are also the rows of `table`."""
    simulations: int
    """How many outcomes were simulated for the check that needed the most."""

    @property
    def passed(self) -> bool:
        """Whether no check raised an alarm."""
        return all(test.passed for test in self.tests)

    @property
    def table(self) -> pd.DataFrame:
        """For each check its `name`, the `observed` and `expected` statistic, `p`, `passed`, `verdict` and `advice`."""
        return pd.DataFrame(map(asdict, self.tests))

    @property
    def frequencies(self) -> pd.DataFrame:
        """The `observed` and `expected` numbers of rows whose outcome lies `from` one value `to` another."""
        return frequency_table(self.description)

    @property
    def residuals(self) -> pd.DataFrame:
        """Each row's `fitted` mean, and its place among outcomes simulated for it, which is uniform if the model is
        right.
        """
        return quantile_residuals(self.description, max(self.simulations, 199), self.origin.seed or 0)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the tables of checks and frequencies, and the notes in plain JSON types."""
        found = {"passed": self.passed, "level": LEVEL, "simulations": self.simulations, "tests": self.table}
        return plain(found | {"frequencies": self.frequencies, "notes": self.origin.notes})


def with_row_for_each_animal(described: DescribedRows) -> DescribedRows:
    estimation = described.estimation.repeated("be checked")
    return described if estimation is described.estimation else DescribedRows(Model.of(estimation), estimation)


def check(described: DescribedRows, origin: Origin, simulations: int | None, seed: int, jobs: int | None) -> Checks:
    """Unless their number is given, outcomes are simulated for each check only until it is settled either way."""
    described.model.require_converged("check its residuals")
    if simulations is not None:
        require_whole("simulations", simulations, _FEWEST, MOST_DRAWS)
    described = with_row_for_each_animal(described)
    sample, discrepancies = described.estimation.sample, Discrepancies(described.model, described.estimation)
    unsettled, trials, done, failed = list(discrepancies.subjects), dict[str, _Trial](), 0, 0
    statistics = discrepancies.of(sample.outcome.values[None], unsettled)
    # Several checks make several chances of a false alarm, and each p is raised to allow for that.
    factor = max(1.0, len(unsettled) * LEVEL / _ANY_ALARM)
    while unsettled and done < (simulations or _MOST):
        wanted = simulations or min(_MOST, max(_FEWEST, done + done // 2))
        task, batches = partial(_simulated, discrepancies, unsettled, seed), batches_of(wanted, sample.n_rows, done)
        found = parallel_map(task, batches, jobs=jobs, label="Checking", threads=sample.n_rows >= ROWS_WORTH_THREADS)
        for name in unsettled:
            statistics[name] = np.concatenate([statistics[name], *(each[name] for batch in found for each in batch)])
        done, failed = wanted, wanted + 1 - len(statistics[unsettled[0]])
        if done - failed < _FEWEST // 2:
            raise FitError("The group effects of most simulated outcomes could not be found, so no check can be made.")
        trials |= {name: _Trial(name, statistics[name], factor) for name in unsettled}
        unsettled = [name for name in unsettled if trials[name].beyond < _SETTLED and trials[name].p >= LEVEL / 2]
    tests = tuple(_verdict(described, discrepancies, trial) for trial in trials.values())
    notes = (f"{failed} of {done} simulations were left out: their effects could not be found.",) if failed else ()
    return Checks(
        origin=replace(origin, seed=seed, notes=origin.notes + notes),
        description=described,
        tests=tests,
        simulations=done,
    )


def _simulated(discrepancies: Discrepancies, names: list[str], seed: int, draws: range) -> list[dict[str, Floats]]:
    """All at once, or else one by one without those that fail."""
    outcomes, found = discrepancies.simulator.batch(seed, draws), []
    try:
        return [discrepancies.of(outcomes, names)]
    except FitError:
        for outcome in outcomes:
            with suppress(FitError):
                found.append(discrepancies.of(outcome[None], names))
        return found


class _Trial:
    """One check's statistics against their simulated values. Of several, the one that stands out most counts."""

    def __init__(self, name: str, statistics: Floats, factor: float) -> None:
        """The first row of `statistics` is the data's."""
        self.name, self.statistics, is_two_sided = name, statistics, name in ("dispersion", "zeros")
        pooled = statistics[:, :1] if name == "outliers" else statistics
        observed, simulated = pooled[0], pooled[1:]
        # The weight of outliers is zero in most simulations, so their spread says too little.
        spreads = np.maximum(simulated.std(axis=0, ddof=1), 1.5 if name == "outliers" else 1e-9)
        scores = (pooled - pooled.mean(axis=0)) / np.maximum(pooled.std(axis=0), 1e-9)
        scores = np.abs(scores) if name == "changing spread" else scores
        self.which = int(scores[0].argmax())
        self.observed, self.typical = float(observed[self.which]), float(np.median(simulated[:, self.which]))
        own, *others = scores.max(axis=1).tolist()
        above, below = (int(np.count_nonzero(sign * (np.array(others) - own) >= -1e-9)) for sign in (1, -1))
        self.is_high = not is_two_sided or above < below
        self.beyond = above if self.is_high else below
        self.p = (1 + self.beyond) / (1 + len(others))
        if not self.beyond:  # far beyond them all, a bound that holds for any distribution with one peak says more
            distance = abs(self.observed - simulated[:, self.which].mean()) / spreads[self.which]
            self.p = min(self.p, len(observed) * 4 / (9 * (1 + (distance / 1.5) ** 2)))
        self.p = min(1.0, self.p * (1 + is_two_sided) * factor)


def _verdict(described: DescribedRows, discrepancies: Discrepancies, trial: _Trial) -> Check:
    model, name, passed = described.model, trial.name, trial.p >= LEVEL
    values, subject = (trial.observed, trial.typical), discrepancies.subjects[name][trial.which]
    if name == "dispersion":
        ratio = f"{trial.observed / max(trial.typical, 1e-12):,.2f} times the variance that the model expects"
        good = f"The spread is as the model expects: {ratio.removesuffix(' that the model expects')}."
        bad = (
            f"Overdispersed: the data have {ratio}."
            if trial.is_high
            else f"Underdispersed: the data have only {ratio}."
        )
        advice = _other_family(described, "wide" if trial.is_high else "narrow")
    elif name == "zeros":
        values = described.zeros or values
        counted = f"{values[0]:,} seen, {values[1]:,.1f} expected"
        good = f"The number of zeros is as the model expects: {counted}."
        bad = f"{'More' if trial.is_high else 'Fewer'} zeros than the model can explain: {counted}."
        advice = _other_family(described, "zeros" if trial.is_high else "")
    elif name == "outliers":
        values = float(trial.statistics[0, 1]), float(trial.statistics[1:, 1].mean())
        counted = f"{values[0]:,.0f} with a chance under 1 in 1,000, where {values[1]:,.1f} are expected"
        good = f"No more outliers than the model expects: {counted}."
        bad = f"Some values are more extreme than the model allows: {counted}."
        advice = "Mend any other misfit first, since it can cause this. If they remain, look for slips in the data."
    elif name == "zeros by group":
        good = f"The zeros are spread over the levels of {subject} as the model expects."
        bad = f"The share of zeros differs between the levels of {subject} more than the model allows."
        is_missing = model.family.zero_name and model.specification.zero
        advice = f"Add (1|{subject}) to zero, or leave zero out." if is_missing else _other_family(described, "zeros")
    elif name == "serial correlation":
        time, group = discrepancies.series_names
        good = f"Rows of one {group} that are close in {time} are no more alike than the model expects."
        bad = f"Rows of one {group} that are close in {time} are more alike than the model allows."
        has_slope = any(time in term.names and not term.is_serial for term in model.estimates.blocks.terms)
        further = (
            "The model has all that herdstat offers for this" if has_slope else f"Try a random slope for {time} too"
        )
        advice = f"Add {subject} to the formula." if subject else f"{further}."
    elif name == "changing spread":
        good = "The spread changes with the mean and the predictors as the model expects."
        bad = f"The spread changes with {subject or 'the mean'} in a way that the model does not allow."
        modelled = {name for term in getattr(model.columns.get(DISPERSION), "terms", ()) for name in term.columns}
        can_model = subject and model.family.dispersion and subject not in modelled
        start = f"{model.specification.dispersion} +" if modelled else "~"
        advice = (
            f'Try dispersion="{start} {discrepancies.written[subject]}".'
            if can_model
            else _other_family(described, "" if subject else "spread")
        )
    else:
        good = "No missed curve was found in the numeric predictors."
        bad = f"The effect of {subject} is curved in a way that the model misses."
        columns = sum(term.columns == {subject} for term in model.columns[MEAN].terms)
        advice = f"Try ns({discrepancies.written[subject]}, df={columns + 2}) for {subject}."
    return Check(name, *values, trial.p, passed, good if passed else bad, "" if passed else advice)


def _other_family(described: DescribedRows, symptom: str) -> str:
    """Advice only ever moves towards a family that allows more, so following it cannot lead back."""
    model = described.model
    place = model.estimates.blocks.place_of(model.family.dispersion) if model.family.dispersion else None
    if symptom == "narrow" and place is not None and model.estimates.vector[place]:
        # An estimated overdispersion cannot be too large, unless it is standing in for something else.
        zeros = described.zeros
        symptom = "zeros" if zeros and zeros[0] > 0.2 * model.summary.n else ""
    if remedy := model.family.remedies.get(symptom):
        return f"Try family='{remedy}'."
    return "Look for a predictor or a grouping that the model lacks."


def frequency_table(described: DescribedRows) -> pd.DataFrame:
    """Bins `from` and `to` a value, on the user's scale where the multiplier is one number; the last is open."""
    model, sample = described.model, described.estimation.sample
    outcome, rows, family = sample.outcome.values, fitted_rows(sample), model.family
    (centre, *zero), _, shape = rows.predictors(model, model.estimates.vector)
    each = np.ones(len(rows)) if sample.outcome.weights is None else sample.outcome.weights
    weights = each * expit(-zero[0]) if zero else each
    if len(rows) > _EXACT_UP_TO and not np.ndim(shape.trials) + np.ndim(shape.dispersion):
        step = 1e-3 * (math.sqrt(shape.dispersion) if family.linear else 1.0)
        groups, distinct = pd.factorize(np.rint(centre / step))
        centre, weights = distinct * step, np.bincount(groups, weights).astype(float)
    bottoms, tops = _bins(outcome, family)
    beyond = [weights @ family.above(top, centre, shape) for top in tops]
    observed = np.bincount(np.searchsorted(tops, outcome), each, len(bottoms)).astype(int)
    unit = rows.multiplier if isinstance(rows.multiplier, float) else 1.0
    edges = {"from": bottoms * unit, "to": np.append(tops, np.inf) * unit}
    return pd.DataFrame(edges | {"observed": observed, "expected": -np.diff([each.sum(), *beyond, 0.0])})


def _bins(outcome: Floats, family: Family) -> tuple[Floats, Floats]:
    """One count or score to a bin near zero, and wider bins where counts are large."""
    low, high = np.quantile(outcome, [0.005, 0.995])
    if not family.discrete:
        tops = np.linspace(low, high, _MOST_BINS // 2)
        return np.append(0.0 if family.has_zeros else -np.inf, tops), tops
    if not family.has_zeros:
        return np.unique(outcome), np.unique(outcome)[:-1]
    spaced = np.floor(np.geomspace(max(low, 1.0) + 3, high + 3, _MOST_BINS) - 3 + 1e-9)
    tops = np.arange(max(1.0, np.ceil(high))) if high < _MOST_BINS else np.unique(np.append(0.0, spaced[:-1]))
    return np.append(0.0, tops + 1), tops


def quantile_residuals(described: DescribedRows, simulations: int, seed: int, most: int | None = None) -> pd.DataFrame:
    """For up to `most` evenly spaced rows, the place among outcomes simulated with their groups' own effects.

    Ties are broken at random, so that the residuals of a right model are uniform from 0 to 1.
    """
    described = with_row_for_each_animal(described)
    model, sample, random = described.model, described.estimation.sample, generator(seed, 0, 1)
    chosen = evenly_spaced(sample.n_rows, most or sample.n_rows)
    rows, outcome = fitted_rows(sample).take(chosen), sample.outcome.values[chosen]
    predictors = rows.predictors(model, model.estimates.vector)
    simulator = Simulator(model.family, predictors.shape, predictors.centres, [])
    below, ties = np.zeros((2, len(outcome)))
    for batch in batches_of(simulations, len(outcome)):
        simulated = simulator.draws(random, len(batch))
        below += (simulated < outcome).sum(axis=0)
        ties += (simulated == outcome).sum(axis=0)
    residual = (below + (ties + 1) * random.random(len(outcome))) / (simulations + 1)
    fitted = expected(mean_of(model.family, rows), predictors)
    return pd.DataFrame({"fitted": fitted, "residual": residual}, index=sample.variables.index[chosen])
