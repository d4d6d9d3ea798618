"""Which family suits an outcome: those that can be compared on it, each fitted to the same rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtr

from herdstat.data import Table
from herdstat.engine.maximise import Method
from herdstat.engine.search import Search
from herdstat.errors import DataError, FitError, HerdstatError
from herdstat.families.catalogue import FAMILIES, USUAL, family_named, suited_to
from herdstat.formula.parse import parse
from herdstat.formula.variables import read_variables
from herdstat.model.components import translate
from herdstat.model.estimation import Estimation, estimate
from herdstat.model.fitted import Model
from herdstat.model.rows import fitted_rows
from herdstat.model.sample import Sample, read_sample
from herdstat.model.specification import Specification

_FAR_TIGHTER = 0.5


def columns_of(options: dict[str, Any]) -> list[str]:
    """All that any family would read under these options of a `Specification`."""
    mean = parse(options["formula"])
    others = [parse(options[name], with_outcome=False, dot=mean) for name in ("zero", "dispersion") if name in options]
    sizes = [options[name] for name in ("trials", "weights", "multiplier") if isinstance(options.get(name), str)]
    parts: list[Any] = [*mean.outcome, mean, *others]
    return list(dict.fromkeys([column for each in parts for column in each.columns] + sizes))


def implied_family(options: dict[str, Any]) -> str:
    """For a fit that names none: the usual one, unless an option belongs to another."""
    given = options.keys() & {option for family in FAMILIES.values() for option in family.options}
    given |= {"trials"} if len(parse(options["formula"]).outcome) > 1 else set()
    return next((name for name in (USUAL, *FAMILIES) if given <= FAMILIES[name].options), USUAL)


def suited_families(options: dict[str, Any], table: Table) -> tuple[str, ...]:
    parsed = parse(options["formula"])
    first, has_trials = parsed.outcome[0], "trials" in options or len(parsed.outcome) > 1
    is_text = first.tree is None and table.kind(first.text) == "text"
    if "scores" in options or (is_text and len(table.order(first.text) or ()) > 2):
        return tuple(name for name, family in FAMILIES.items() if "scores" in family.options)
    is_binomial = has_trials or "event" in options or first.is_logical
    words = table.factor(first.text).levels if is_text and not is_binomial else ()
    if is_binomial or len(words) == 2:
        return suited_to(None, has_trials, False)
    if is_text and len(words) <= 10 and not re.search(r"\d", "".join(words)):
        raise DataError(
            f"In {table.source}, '{first.text}' holds words, which only the ordinal family can fit. Name that family, "
            "and give their order from the lowest up as scores, in fit or icc."
        )
    if "multiplier" in options:
        return suited_to(np.zeros(1), False, True)
    variables = read_variables(
        table, [], {first.text: table.numbers(first.text)} if first.tree is None else {}, outcome=parsed.outcome
    )
    return suited_to(variables.evaluate_numbers(first), False, bool(parsed.offsets))


def specified(options: dict[str, Any], name: str) -> Specification:
    """Under this family, without the options that are for another's zero part or dispersion."""
    family = family_named(name)
    dropped = ([] if family.zero_name else ["zero", "correlate"]) + ([] if family.dispersion else ["dispersion"])
    return Specification(family_name=name, **{key: value for key, value in options.items() if key not in dropped})


def samples_for(options: dict[str, Any], names: Iterable[str], table: Table) -> list[Sample]:
    """On the rows that have the columns of all."""
    models = [specified(options, name) for name in names]
    if not models:
        raise HerdstatError("families must name at least one family.")
    if "zero" in options and not any(model.zero for model in models):
        Specification(family_name=models[0].family_name, **options)  # which says that it has no zero part
    widest = read_sample(max(models, key=lambda model: len(model.columns)), table)
    found = []
    for model in models:
        if model.family.options == widest.family.options and model.family.discrete and model.family.has_zeros:
            found.append(widest.for_model(model))
        else:
            sample = read_sample(model, table)
            found.append(
                sample
                if sample.n_rows == widest.n_rows
                else sample.take(np.flatnonzero(np.isin(sample.variables.rows, widest.variables.rows)))
            )
    return found


def fitted_alike(samples: Sequence[Sample]) -> Callable[[Sample], Estimation]:
    """What fits these samples, or others like them, by ML and one way of integrating: by Laplace if any must be."""
    hardest = max(
        samples, key=lambda sample: (sum(len(block.names) for block in sample.design.blocks), sample.family.multimodal)
    )
    problems = [component.problem for component in translate(hardest).components]
    needs_laplace = any(
        problem.terms and not problem.quadrature_terms and not problem.family.linear for problem in problems
    )
    needs_laplace |= hardest.family.linear and len(hardest.design.blocks) > 1
    points = (
        1 if needs_laplace and (samples[0].specification.quadrature or 1) == 1 else samples[0].specification.quadrature
    )
    shared = Search(Method(points=points))

    def fit(sample: Sample) -> Estimation:
        # Counts contain each other, so they share a search. A dispersion formula gives each family its own columns.
        can_share = "multiplier" in sample.family.options and not sample.specification.dispersion
        return estimate(sample.with_options(quadrature=points, reml=False), shared if can_share else None)

    return fit


def tighter_family(estimation: Estimation) -> str | None:
    """The family for counts that vary less than Poisson counts, if the usual fit found no overdispersion."""
    family, estimates = estimation.sample.family, estimation.estimates
    is_at_zero = family.name == USUAL and estimates.blocks.shapes and estimates.vector[-1] == 0
    return family.remedies["narrow"] if is_at_zero and estimation.summary.converged else None


def require_usual_family_suits(estimation: Estimation) -> None:
    """For a fit that named no family: counts far less variable than a Poisson's are seldom counts."""
    sample = estimation.sample
    if not tighter_family(estimation):
        return
    model, outcome = Model.of(estimation), sample.outcome.values
    centres, _, shape = fitted_rows(sample).predictors(model, model.estimates.vector)
    mean = model.family.mean(centres[0], shape)
    weights = 1.0 if sample.outcome.weights is None else sample.outcome.weights
    df = (
        sample.n
        - estimation.summary.n_parameters
        - sum(
            term.n_levels
            for term in model.estimates.blocks.terms
            if model.estimates.vector[model.estimates.blocks.variances].any()
        )
    )
    pearson = float((weights * (outcome - mean) ** 2 / mean).sum())
    is_yes_or_no = outcome.max() <= 1 and float((weights * mean**2).sum()) / 2 > 10  # counts would have had a 2
    if df > 0 and (is_yes_or_no or (pearson < _FAR_TIGHTER * df and chdtr(df, pearson) < 1e-4)):
        choices = (
            "family='binomial' if it is yes or no"
            if outcome.max() <= 1
            else (
                "family='gaussian', 'lognormal' or 'gamma' for a measurement such as a weight, 'ordinal' for a "
                "score, 'compois' for a true count"
            )
        )
        raise HerdstatError(
            f"No family was named, and '{sample.specification.outcome_name}' varies less than counts do: it has "
            f"{pearson / df:.2f} times the variance of a Poisson count. Name one: {choices}, or '{USUAL}' to fit it "
            "as it is."
        )


def require_comparable(samples: Sequence[Sample]) -> None:
    """A probability and a density compare only where the values are large whole numbers."""
    kinds = {(sample.family.discrete, sample.family.has_zeros and not sample.family.discrete) for sample in samples}
    values = samples[0].outcome.values
    same = all(np.array_equal(sample.outcome.values, values) for sample in samples)
    if not same or (len(kinds) > 1 and (values.min() <= 0 or (any(kind[0] for kind in kinds) and values.min() < 10))):
        names = ", ".join(sample.family.name for sample in samples)
        raise FitError(
            f"The likelihoods of {names} are not on one scale for this outcome, so they cannot be ranked together. "
            "Compare families of counts with each other, and families of amounts with each other."
        )
