"""`hs.fit_risk`."""

import numpy as np

from herdstat.data import Data
from herdstat.data.spelling import as_text
from herdstat.errors import FitError, FormulaError
from herdstat.families.table import MEAN
from herdstat.formula.scaling import involved, orthonormal
from herdstat.model.estimation import estimate
from herdstat.model.sample import Sample, read_sample, require_estimable
from herdstat.results.calls import call_text
from herdstat.results.result import Origin
from herdstat.risk.cows import Cows
from herdstat.risk.development import Survey, learn
from herdstat.risk.opinions import Opinion, read_opinions
from herdstat.risk.reading import development_cows
from herdstat.risk.result import RiskModel
from herdstat.risk.settings import Settings
from herdstat.risk.summary import Summary
from herdstat.runtime.parallel import require_jobs
from herdstat.runtime.seeds import generator
from herdstat.runtime.threads import within_jobs

MOST_TERMS = 200
_SUSPECT_ERROR = 10.0  # in log odds, over the range of a column


def fit_risk(
    formula: str,
    data: Data,
    opinion: Opinion = None,
    *,
    method: str = "bayes",
    effects: str = "normal",
    priors: str = "weak",
    event: object = None,
    chains: int = 4,
    draws: int = 1000,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> RiskModel:
    """Fit a logistic model with herd effects, to predict animals in herds that it has not seen.

    Args:
        formula: With one random intercept, such as `"ketosis ~ acetone + C(parity) + (1|herd)"`.
        data: A pandas or polars frame, or the path of a file, with a row for each animal.
        opinion: Experts' opinions on these herds, from which their trust is learned: a table, or a list of tables,
            with the herd column, `level`, `levels` and optionally `expert`.
        method: bayes or ml.
        effects: The distribution of the herd effects: normal or skew-normal.
        priors: weak, or the paper's vague.
        event: Which of the outcome's two values is the event.
        chains: How many chains are run.
        draws: The least for each chain. They are doubled until R-hat and the effective sample sizes are good.
        sheet: A workbook's sheet.
        seed: For the sampler.
        jobs: 1 keeps a large fit on one core.
    """
    call = call_text(fit_risk, locals())
    settings = Settings(
        formula, None if event is None else as_text(event), method, effects, priors, chains, draws, seed
    )
    require_jobs(jobs)
    sample = read_sample(settings.specification, data, sheet)
    variables, cows = sample.variables, development_cows(sample, settings)
    opinions = read_opinions(opinion, settings.herd_column, variables.table, cows.labels)
    _require_estimable(sample, cows, settings)
    survey = Survey(variables.table, cows, opinions, variables.index, variables.notes)
    with within_jobs(jobs):
        learned = learn(cows, opinions.frame, settings, generator(seed, 0))
        errors = learned.parameters.summary[1, :-2] * np.ptp(sample.design.fixed[MEAN].values, axis=1)
        if method == "ml" and not (learned.parameters.converged and errors.max() < _SUSPECT_ERROR):
            _require_no_separation(sample)
    return RiskModel(
        origin=Origin(call, seed, (*survey.notes, *opinions.notes), survey.inputs),
        settings=settings,
        coding=variables.coding,
        summary=Summary.of(
            cows, list(sample.design.fixed[MEAN].names), sample.outcome.meaning.event, learned.parameters.loglik
        ),
        learned=learned,
        survey=survey,
    )


def _require_estimable(sample: Sample, cows: Cows, settings: Settings) -> None:
    fixed = sample.design.fixed[MEAN]
    if len(fixed.names) > MOST_TERMS:
        raise FormulaError(
            f"The formula makes {len(fixed.names):,} columns; the limit for a risk model is {MOST_TERMS}."
        )
    require_estimable(sample)
    if len((basis := orthonormal(fixed.values)).aliases):
        names = ", ".join(repr(fixed.names[place]) for place in involved(basis.aliases[:1], basis.spreads).nonzero()[0])
        raise FitError(f"The terms {names} are collinear, so their effects cannot be told apart. Take one of them out.")
    if settings.method == "ml" and not (cows.totals(cows.outcome) % cows.sizes).any():
        raise FitError(
            "In every herd the animals all have the same outcome, so the herd variance is infinite. Model the herds "
            "themselves, one to a row, with fit and the binomial family."
        )


def _require_no_separation(sample: Sample) -> None:
    infinite = zip(sample.design.fixed[MEAN].names, estimate(sample).estimates.unidentified, strict=False)
    if names := [name for name, is_infinite in infinite if is_infinite]:
        raise FitError(
            f"Separation: {', '.join(map(repr, names[-8:]))} marks out animals that all have the same outcome, so by "
            "maximum likelihood their risk would be 0 or 1. Use method='bayes', whose priors keep it finite."
        )
