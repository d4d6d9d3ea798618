"""`hs.fit_risk`."""

from typing import Any

import numpy as np

from herdstat.data import Data, Factor
from herdstat.data.spelling import as_text
from herdstat.errors import FitError, FormulaError
from herdstat.families.table import MEAN
from herdstat.formula.parse import Formula
from herdstat.formula.variables import Variables
from herdstat.model.extrapolation import predictor_ranges
from herdstat.model.sample import read_sample, require_estimable
from herdstat.results.calls import call_text
from herdstat.results.result import Origin
from herdstat.results.wording import listed
from herdstat.risk.animals import Animals, fitted_animals
from herdstat.risk.estimation import nagelkerke_r2
from herdstat.risk.fitted import StudyData, StudyFacts, fit_to
from herdstat.risk.opinions import Opinion, read_opinions
from herdstat.risk.result import RiskModel
from herdstat.risk.saving import restore_model
from herdstat.risk.settings import Settings
from herdstat.runtime.seeds import generator
from herdstat.runtime.threads import keeps_to_jobs

MOST_TERMS = 200


@keeps_to_jobs
def fit_risk(
    formula: str,
    data: Data,
    opinion: Opinion = None,
    *,
    method: str = "bayes",
    effects: str = "normal",
    priors: str = "weak",
    trials: str | None = None,
    event: object = None,
    chains: int = 4,
    draws: int = 1000,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> RiskModel:
    """Fit a logistic model with herd effects, to predict animals in herds that it has not seen.

    Parameters
    ----------
    formula
        The model, with one random intercept, such as `"ketosis ~ acetone + C(parity) + (1|herd)"`. The outcome has two
        values, or is a condition such as `bhba > 1.2`, or is a number of cases with `trials` or `cbind()`.
    data
        A pandas or polars frame, or the path of a file.
    opinion
        Experts' opinions on these herds, from which their trust is learned. It is a table, or a list of tables, with
        the herd column, `level`, `levels` and optionally `expert`.
    method
        `bayes` samples the posterior. `ml` maximises the likelihood, and gives the estimates and intervals of `fit`.
    effects
        The distribution of the herd effects, which is `normal` or `skew-normal`.
    priors
        `weak` priors only rule out absurd values, and `vague` ones are those of Ni et al. (2021).
    trials
        The column with the number of animals in each row. The outcome is then the number, or the proportion, of cases.
    event
        Which of the outcome's two values is a case, where that is not plain.
    chains
        The number of chains that the sampler runs.
    draws
        The least number of draws in each chain. It is doubled until the chains pass their checks.
    sheet
        The sheet to read, if `data` is a workbook.
    seed
        The seed of the sampler.
    jobs
        The number of cores that a large fit may use.

    Returns
    -------
    RiskModel
        If the fit failed, `converged` is false and the model refuses to be used.

    Raises
    ------
    HerdstatError
        If the formula, an option or a cell of the data cannot be used, or if the data put no limit on an estimate that
        has no prior to hold it.

    Examples
    --------
    >>> import herdstat as hs
    >>> model = hs.fit_risk("ketosis ~ acetone + bhba + (1|herd)", hs.example("ketosis"), hs.example("opinions"))
    >>> model.n, model.n_herds, round(model.icc, 1)
    (1678, 118, 0.3)
    """
    call, event = call_text(fit_risk, locals()), None if event is None else as_text(event)
    settings = Settings(formula, event, trials, method, effects, priors, chains, draws, seed)
    sample = read_sample(settings.specification, data, sheet)
    variables, matrix, nouns = sample.variables, sample.design.fixed[MEAN], settings.nouns
    if len(matrix.names) > MOST_TERMS:
        raise FormulaError(
            f"The formula makes {len(matrix.names):,} columns; the limit for a risk model is {MOST_TERMS}."
        )
    require_estimable(sample)
    animals, notes = fitted_animals(sample, settings), sample.notes
    if not animals.has_mixed_herd:
        alike = (
            f"In every {nouns.herd} the {nouns.animals} all have the same outcome, so the data put no upper limit on"
        )
        if method == "ml" or priors == "vague":
            raise FitError(
                f"{alike} the variance between {nouns.herds}. Model the {nouns.herds} themselves, one to a row, with "
                "fit and the binomial family."
            )
        notes += (f"{alike} the variance between {nouns.herds}, and its estimate rests on the prior.",)
    study = StudyData(
        variables, animals, read_opinions(opinion, settings.herd_column, variables.table, animals.labels), notes, sample
    )
    fitted, _ = fit_to(study, settings, generator(seed, 0))
    if method == "ml" and (infinite := fitted.estimates.unbounded.nonzero()[0].tolist()):
        causes = _levels_all_alike(settings.specification.mean_formula, variables, animals)
        causes = causes or [matrix.labels[place] for place in infinite[::-1]]
        raise FitError(
            f"Separation: the {nouns.animals} marked out by {listed(map(repr, causes), 'or', 8)} all have the same "
            "outcome, so by maximum likelihood their risk would be exactly 0 or 1. Use method='bayes', whose priors "
            "keep it between."
        )
    facts = StudyFacts(
        variables.coding,
        matrix.names,
        sample.outcome.meaning.event,
        int(animals.trials.sum()),
        len(animals.labels),
        int(animals.cases.sum()),
        nagelkerke_r2(animals, fitted.estimates.loglik),
        predictor_ranges(variables, [settings.specification.mean_formula]),
    )
    origin = Origin(call, seed, (*notes, *study.opinions.notes), study.inputs)
    return RiskModel(origin=origin, fitted=fitted, facts=facts, study=study)


def _levels_all_alike(formula: Formula, variables: Variables, animals: Animals) -> list[str]:
    """An empty reference level makes every other level's coefficient infinite, so those cannot name the cause."""
    found = []
    for name in formula.predictor_columns:
        if isinstance(column := variables.column(name), Factor):
            cases, sizes = (np.bincount(column.codes, each) for each in (animals.cases, animals.trials))
            found += [f"{name} {column.levels[at]}" for at in np.flatnonzero(cases % sizes == 0).tolist()]
    return found


def restore(payload: dict[str, Any], version: int) -> RiskModel:
    stored = restore_model(payload, version)
    return RiskModel(origin=stored.origin, fitted=stored.fitted, facts=stored.facts, study=None)
