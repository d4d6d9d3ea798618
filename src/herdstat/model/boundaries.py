"""Estimates that lie on the edge of what a model allows. They are results, and each gets a sentence."""

import numpy as np

from herdstat.errors import FitError
from herdstat.formula.matrix import INTERCEPT
from herdstat.model.core import Core
from herdstat.model.estimates import Estimates


def boundaries(core: Core) -> list[str]:
    if not core.summary.converged:
        return _boundless_variances(core.estimates)
    return [*_variances(core), *_dispersion(core), *_coefficients(core)]


def require_converged(core: Core, purpose: str) -> None:
    if not core.summary.converged:
        cause = " ".join(boundaries(core)) or "Try fewer terms, or a simpler family."
        raise FitError(f"This fit did not converge, so it cannot be used to {purpose}. {cause}")


def _boundless_variances(estimates: Estimates) -> list[str]:
    """For a fit that did not converge, the variances that ran off."""
    return [
        f"The variance of '{':'.join(term.group)}'{' in the zero part' * term.part} runs to its boundary at infinity "
        "(separation): nearly all of its groups are all or nothing. Analyse one row for each group, or drop the term."
        for term, cells in zip(estimates.terms, estimates.root_slices, strict=True)
        if estimates.unidentified[cells].any()
    ]


def _variances(core: Core) -> list[str]:
    found = []
    for number, term in enumerate(core.estimates.terms):
        root = core.estimates.root(number)
        where = f"'{':'.join(term.group)}'" + " in the zero part" * term.part
        if term.part and core.summary.no_extra_zeros:
            continue
        if core.estimates.unidentified[core.estimates.root_slices[number]].any() and root.diagonal().all():
            found.append(f"The data put no limit on the variance of {where}: it is at a boundary and means little.")
        elif not root.any():
            slope = "" if term.names == (INTERCEPT,) else f" for {', '.join(term.names)}"
            found.append(
                f"The variance of {where}{slope} is at its boundary of zero: its groups differ no more than by chance."
            )
        elif not root.diagonal().all():
            found.append(
                f"The effects of {where} are at a boundary: one has no variance, or they are perfectly correlated. "
                "A simpler random term fits as well."
            )
    return found


def _dispersion(core: Core) -> list[str]:
    family, estimates = core.family, core.estimates
    if not family.dispersion_name:
        return []
    if estimates.unidentified[-1] and estimates.dispersion:
        return [f"The {family.dispersion_name} is at its boundary of zero, and the data cannot fix it more exactly."]
    if estimates.dispersion:
        return []
    limit = "infinite" if family.dispersion_name == "theta" else "zero"
    return [f"No overdispersion: {family.dispersion_name} is at its boundary ({limit}), and the counts are Poisson."]


def _coefficients(core: Core) -> list[str]:
    found = []
    for part, names in enumerate(core.estimates.names):
        loose = np.flatnonzero(core.estimates.unidentified[core.estimates.coefficient_slice(part)])
        terms = ", ".join(f"'{names[index]}'" for index in loose[:6]) + ", ..." * (len(loose) > 6)
        if not len(loose):
            continue
        if part == 1 and core.summary.no_extra_zeros:
            found.append(
                "No extra zeros: the zero part is at its boundary, and the fit is that of the count part alone."
            )
        elif part == 1:
            found.append(
                f"The zero part is at a boundary (separation): in some rows the chance of {_a_zero(core)} is 0 or 1, "
                f"so {terms} cannot be estimated."
            )
        elif core.estimates.unidentified[-1] and [names[index] for index in loose] == [INTERCEPT]:
            found.append("At that boundary the intercept of the count part cannot be estimated; its ratios can.")
        else:
            found.append(
                f"The count part is at a boundary (separation): some rows' counts are all as low as they can be, so "
                f"{terms} cannot be estimated. Merge such a level with another to get a ratio."
            )
    return found


def _a_zero(core: Core) -> str:
    return "an extra zero" if core.family.zeros == "inflated" else "a zero"
