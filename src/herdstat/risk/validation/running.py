"""`model.validate`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import DataError, HerdstatError, require_choice, require_proportion, require_whole
from herdstat.results.result import Origin
from herdstat.risk.development import Survey
from herdstat.risk.opinions import Opinion, read_opinions
from herdstat.risk.reading import in_named_herds, read_cows
from herdstat.risk.validation.folds import Trial, assign_folds
from herdstat.risk.validation.result import Validation
from herdstat.risk.validation.tables import Predictions, accuracy_table, opinion_table, subset_table
from herdstat.risk.validation.yardsticks import find_yardsticks
from herdstat.risk.weighing import Trust, learned_for, require_trust
from herdstat.runtime.parallel import parallel_map, require_jobs

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel

MOST_RESAMPLES = 100_000
_LEAST_HERDS = 4


def validate(
    model: "RiskModel",
    call: str,
    data: Data | None,
    scheme: str | None,
    folds: int,
    opinion: Opinion,
    trust: Trust,
    alarm: float,
    least_size: int,
    resamples: int,
    sheet: str | int | None,
    seed: int,
    jobs: int | None,
) -> Validation:
    scheme = scheme or ("cross" if data is None else "external")
    require_choice("scheme", scheme, ("cross", "split", "apparent", "external"))
    if (scheme == "external") != (data is not None):
        raise HerdstatError("A second table of animals is validated with scheme='external', and that scheme needs one.")
    require_whole("folds", folds, 2, 10**6)
    require_whole("least_size", least_size, 1, 10**9)
    require_whole("resamples", resamples, 0, MOST_RESAMPLES)
    require_proportion("alarm", alarm)
    require_trust(trust)
    require_jobs(jobs)
    survey = _own_survey(model, opinion) if data is None else _new_survey(model, data, opinion, sheet)
    cows, opinions, notes = survey.cows, survey.opinions.frame, [*survey.notes, *survey.opinions.notes]
    if trust is not None and opinions.empty:
        raise HerdstatError("trust goes with opinions. Give opinion too, or leave trust out.")
    learns = not opinions.empty
    if data is not None:
        unknown = sorted(name for name in set(opinions["expert"]) if not learned_for(name, model.learned.experts))
        notes += [
            f"The model has learned no trust for '{name}'; state one with trust." for name in unknown[:5] if not trust
        ]
        learns = len(unknown) < opinions["expert"].nunique()
    elif scheme != "apparent" and len(cows.labels) < _LEAST_HERDS:
        raise DataError(f"Holding herds out needs at least {_LEAST_HERDS} herds, and there are {len(cows.labels)}.")
    fold_of = assign_folds(len(cows.labels), scheme, folds, seed)
    trial = Trial(model.settings, cows, opinions, trust, learns, alarm, seed, fold_of)
    found = _predict(model, trial, scheme, jobs)
    if lost := int((fold_of[cows.herd] >= 0).sum()) - len(found.cows):
        notes.append(
            f"{lost:,} animals were left out because no herd in their training set had a level that they have."
        )
    if len(np.unique(found.cows.outcome)) < 2:
        raise DataError(
            f"Among the {len(found.cows):,} animals predicted, the outcome has only one value, so accuracy cannot "
            "be measured. Validate on more herds."
        )
    inputs = (*model.origin.inputs, *survey.inputs)
    return Validation(
        origin=Origin(model.origin.call + call, seed, tuple(notes), inputs),
        settings=model.settings,
        scheme=scheme,
        alarm=alarm,
        least_size=least_size,
        resamples=resamples,
        found=found,
        fold_of=fold_of,
        index=survey.index[found.rows],
        _table=accuracy_table(found, resamples, seed),
        _opinions=opinion_table(found.cows, opinions),
        _subsets=subset_table(found, least_size, seed),
    )


def _predict(model: "RiskModel", trial: Trial, scheme: str, jobs: int | None) -> Predictions:
    cows, learned = trial.cows, model.learned
    if scheme in ("cross", "split"):
        folds = range(trial.fold_of.max() + 1)
        return Predictions.of(cows, parallel_map(trial.refit_and_score, folds, jobs=jobs, label="Folds", threads=True))
    if scheme == "external":
        return Predictions.of(cows, [trial.score(learned, model.yardsticks, np.arange(len(cows)))])
    learned = learned.with_opinions(cows, trial.opinions)
    yardsticks = find_yardsticks(learned, cows, trial.opinions, trial.trust, trial.seed)
    return Predictions.of(cows, [trial.score(learned, yardsticks, np.arange(len(cows)))])


def _own_survey(model: "RiskModel", opinion: Opinion) -> Survey:
    survey = model.survey
    if survey is None:
        raise HerdstatError(
            "A saved model holds no animals, so it can be validated only on a second table. Give one, or fit it again."
        )
    if opinion is None:
        return survey
    opinions = read_opinions(opinion, model.settings.herd_column, survey.table, survey.cows.labels)
    return Survey(survey.table, survey.cows, opinions, survey.index, survey.notes)


def _new_survey(model: "RiskModel", data: Data, opinion: Opinion, sheet: str | int | None) -> Survey:
    column = model.settings.herd_column
    every, variables = read_cows(model.settings, model.coding, data, sheet, with_outcome=True)
    cows, notes = in_named_herds(every, variables, column)
    seen = pd.Index(cows.labels).isin(model.survey.cows.labels if model.survey else [])
    if seen.any():
        notes.append(
            f"{seen.sum():,} of these {len(seen):,} herds have the name of a development herd. If they are the same "
            "herds, the accuracy is too hopeful for new ones."
        )
    opinions = read_opinions(opinion, column, variables.table, cows.labels)
    return Survey(variables.table, cows, opinions, variables.index[every.herd >= 0], tuple(notes))
