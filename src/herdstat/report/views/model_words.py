"""Sentences about a fitted model, for the views of every question that rests on one."""

from collections.abc import Collection

import numpy as np

from herdstat import __version__
from herdstat.model.core import Core
from herdstat.report.wording import listed, plural

_ROUGH_SD = 3.0


def rows_and_groups(core: Core) -> str:
    groups = [f"{group['levels']:,} levels of {group['group']}" for group in reversed(core.description["groups"])]
    return plural(core.summary.n, "row") + (f" in {listed(groups)}" if groups else "")


def integration(core: Core) -> str:
    """How the likelihood was maximised, as a phrase."""
    method = "restricted maximum likelihood (REML)" if core.specification.reml else "maximum likelihood"
    if not core.estimates.terms or core.family.name == "gaussian":
        return method
    if core.summary.points == 1:
        return f"{method} with the Laplace approximation"
    return f"{method} with adaptive Gauss-Hermite quadrature ({core.summary.points} points)"


def _crossings(core: Core, known: Collection[str]) -> list[str]:
    """Pens numbered 1, 2, 3 on every farm are fitted as three pens, so the output has to say so."""
    order = [term.group[0] for term in core.estimates.terms if len(term.group) == 1 and term.group[0] not in known]
    levels = {group["group"]: group["levels"] for group in core.description["groups"]}
    pairs = [
        sorted((group["group"], other), key=order.index)
        for group in core.description["groups"]
        for other in group["crosses"]
        if group["group"] in order and other in order
    ]
    if not pairs:
        return []
    facts = listed(f"the {levels[inner]:,} levels of {inner} cross {outer}" for outer, inner in pairs)
    return [
        f"As fitted, {facts}: a label means the same group wherever it appears. If labels start again in each "
        f"{pairs[0][0]}, nest them, as in (1|{'/'.join(pairs[0])})."
    ]


def model_notes(core: Core, crossing: Collection[str] = ()) -> list[str]:
    """`crossing` are factors that are known to cross the others."""
    notes = _crossings(core, crossing)
    intercepts = [number for number, term in enumerate(core.estimates.terms) if term.names[0] == "(Intercept)"]
    is_laplace = core.summary.points == 1 and core.family.name != "gaussian"
    if is_laplace and any(np.linalg.norm(core.estimates.root(number)[0]) > _ROUGH_SD for number in intercepts):
        notes.append(
            "With groups that differ this much the Laplace approximation is rough, and may overstate their SD. If the "
            "model can do with one grouping factor, quadrature will give an exact answer."
        )
    if core.summary.clipped:
        notes.append(
            "Some small groups' zeros could equally be extra zeros or low counts, which leaves the plain Laplace "
            "approximation without a maximum. It was used with their upward curvature left out, and is rougher for it."
        )
    if not core.summary.points_suffice:
        notes.append(
            f"The likelihood was still changing at {core.summary.points} quadrature points, the most that are tried, "
            "so the last digits are not certain. This happens when groups differ enormously."
        )
    multiplier = core.specification.multiplier
    if multiplier not in (None, 1):
        factor = f"'{multiplier}'" if isinstance(multiplier, str) else f"{multiplier:g}"
        name = core.specification.outcome_name
        notes.append(f"The model is of what was counted, {name} / {factor}; means are on the scale of {name}.")
    return notes


def model_methods(core: Core) -> str:
    specification, family = core.specification, core.family
    link = {"gaussian": "an identity", "binomial": "a logit"}.get(family.name, "a log")
    kind = "mixed model" if core.estimates.terms else "regression model"
    text = f"A {family.title} {kind} with {link} link ({specification.formula}) was fitted to {rows_and_groups(core)}"
    text += f" by {integration(core)}, in herdstat {__version__}."
    if family.zeros:
        what = "an extra zero" if family.zeros == "inflated" else "a zero"
        groups = [f"a random effect of {':'.join(term.group)}" for term in core.estimates.terms if term.part]
        terms = [name for name in core.estimates.names[1] if name != "(Intercept)"] + groups
        text += f" The probability of {what} had a logistic model with {listed(terms) or 'an intercept only'}."
    if specification.multiplier not in (None, 1):
        text += " Counts were divided by their multiplier, which entered as an offset."
    return text
