"""Sentences on how a model was fitted, for the views of every question that rests on one.

People paste them into papers.
"""

from collections.abc import Collection

import numpy as np

from herdstat import __version__
from herdstat.families.table import DISPERSION, MEAN, ZERO
from herdstat.formula.matrix import INTERCEPT
from herdstat.model.description import Description
from herdstat.model.fitted import Model
from herdstat.results.wording import listed, plural

_ROUGH_SD = 3.0
_LINKS = {"identity": "an identity", "logit": "a logit", "log": "a log"}
_INTEGRATIONS = {
    "exact": "",
    "laplace": " with the Laplace approximation",
    "propagation": " with the Laplace approximation corrected by expectation propagation",
    "quadrature": " with adaptive quadrature",
}
_INTERVALS = {"wald": "Wald", "profile": "profile-likelihood", "bootstrap": "parametric bootstrap percentile"}


def rows_and_groups(model: Model, description: Description) -> str:
    groups = [f"{group.levels:,} levels of {group.group}" for group in reversed(description.groups)]
    rows = f"{model.summary.n:,} weighted rows" if model.specification.weights else plural(model.summary.n, "row")
    return f"{rows} in {listed(groups)}" if groups else rows


def integration(model: Model) -> str:
    """How the likelihood was maximised, as a phrase."""
    method = "restricted maximum likelihood (REML)" if model.specification.reml else "maximum likelihood"
    points = model.specification.quadrature if model.summary.integration == "quadrature" else None
    return method + _INTEGRATIONS[model.summary.integration] + (f" ({points} Gauss-Hermite points)" if points else "")


def _crossings(model: Model, description: Description, known: Collection[str]) -> list[str]:
    """Pens numbered 1, 2, 3 on every farm are fitted as three pens, so the output has to say so."""
    order = [term.name for term in model.estimates.blocks.terms if len(term.group) == 1 and term.name not in known]
    levels = {group.group: group.levels for group in description.groups}
    pairs = [
        sorted((group.group, other), key=order.index)
        for group in description.groups
        for other in group.crosses
        if group.group in order and other in order
    ]
    if not pairs:
        return []
    facts = listed(f"the {levels[inner]:,} levels of {inner} cross {outer}" for outer, inner in pairs)
    return [
        f"As fitted, {facts}: a label means the same group wherever it appears. If labels start again in each "
        f"{pairs[0][0]}, nest them, as in (1|{'/'.join(pairs[0])})."
    ]


def model_notes(model: Model, description: Description, crossing: Collection[str] = ()) -> list[str]:
    """`crossing` are factors that are known to cross the others."""
    notes, summary, blocks = _crossings(model, description, crossing), model.summary, model.estimates.blocks
    names = [name for term in blocks.terms for name in term.names]
    variances = model.estimates.vector[blocks.variances][np.equal(names, INTERCEPT)] if names else np.zeros(1)
    is_rough = summary.integration == "laplace" or (summary.integration == "propagation" and blocks.correlations)
    if is_rough and variances.max(initial=0) > _ROUGH_SD**2:
        notes.append("With groups that differ this much the approximation is rough, and their SD is uncertain.")
    if summary.clipped:
        notes.append(
            "Some small groups' likelihoods have two peaks, which leaves the plain Laplace approximation without a "
            "maximum. It was used with their upward curvature left out, and is rougher for it."
        )
    if not summary.points_suffice:
        notes.append(
            "Some groups differ so enormously that quadrature ran out of points, so the last digits are not certain."
        )
    multiplier = model.specification.multiplier
    if multiplier not in (None, 1):
        factor = f"'{multiplier}'" if isinstance(multiplier, str) else f"{multiplier:g}"
        name = model.specification.outcome_name
        notes.append(f"The model is of what was counted, {name} / {factor}; means are on the scale of {name}.")
    if accuracy := _accuracy(model):
        notes.append(
            f"{accuracy} Ratios, means and predictions are therefore of true infection, not of a positive test."
        )
    return notes


def _accuracy(model: Model) -> str:
    given = {name: getattr(model.specification, name) for name in ("sensitivity", "specificity")}
    stated = [
        f"a {name} estimated from {value[0]:g} right results in {value[1]:g}"
        if isinstance(value, tuple)
        else f"a {name} of {value:g}"
        for name, value in given.items()
        if value is not None
    ]
    return f"The test was taken to have {listed(stated)}." if stated else ""


def model_methods(model: Model, description: Description) -> str:
    specification, family, terms = model.specification, model.family, model.estimates.blocks.terms
    link = "a cumulative logit" if model.meaning.scores else _LINKS[family.link]
    sentences = [
        f"{'An' if family.title[0] in 'aeiou' else 'A'} {family.title} {'mixed' if terms else 'regression'} model with "
        f"{link} link ({specification.formula}) was fitted to {rows_and_groups(model, description)} by "
        f"{integration(model)}, in herdstat {__version__}."
    ]
    if family.zero_name:
        groups = [
            f"a random effect of {term.name}"
            + (", correlated with that on the counts" if MEAN in term.predictors else "")
            for term in terms
            if ZERO in term.predictors
        ]
        parts = listed(_labels(model, ZERO) + groups) or "an intercept only"
        sentences.append(f"The probability of {family.zero_name} had a logistic model with {parts}.")
    if family.dispersion and DISPERSION in model.columns:
        parts = listed(_labels(model, DISPERSION)) or "an intercept only"
        sentences.append(f"The logarithm of the {family.dispersion.name} had a linear model with {parts}.")
    if specification.multiplier not in (None, 1):
        sentences.append("Counts were divided by their multiplier, which entered as an offset.")
    return " ".join(filter(None, [*sentences, _accuracy(model)]))


def _labels(model: Model, predictor: int) -> list[str]:
    return list(dict.fromkeys(term.label for term in model.columns[predictor].terms if term.variables))


def interval_methods(model: Model, method: str, level: float = 0.95) -> str:
    """`method` is t, wald, profile or bootstrap."""
    coverage, allows = f"{100 * level:g}%", model.estimates.few_groups is not None
    if not allows or method == "wald":
        return f"Intervals are {coverage} {_INTERVALS['wald' if method == 't' else method]} intervals."
    errors = "" if model.specification.reml else "standard errors from REML variances and "
    if method == "t":
        return f"Intervals are {coverage} t intervals, with {errors}Satterthwaite's degrees of freedom."
    return (
        f"Intervals are {coverage} {_INTERVALS[method]} intervals, widened for few groups as a t interval with "
        f"{errors}Satterthwaite's degrees of freedom is."
    )


def means_methods(model: Model) -> str:
    groups = " and over the distribution of the random effects" if model.estimates.blocks.terms else ""
    parts = ", with both parts of the model together," if model.family.zero_name else ""
    return (
        f"Adjusted means{parts} were averaged over the observed rows{groups}. Where several contrasts share a family, "
        "their intervals and p-values are simultaneous."
    )
