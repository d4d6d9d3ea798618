"""The scales on which Aly et al. (2014) fit linear models to counts."""

from dataclasses import replace

import numpy as np

from herdstat.model.sample import Sample
from herdstat.runtime.arrays import Floats

TRANSFORMS = ("log", "sqrt")
COMPARATORS = {"raw": None, "sqrt": "sqrt", "log": "log"}

_WRITTEN = {"sqrt": "sqrt({0})", "log": "log({0} + 0.5 * ({0} == 0))"}


def on_scale(counts: Floats, transform: str | None) -> Floats:
    if transform is None:
        return counts
    return np.sqrt(counts) if transform == "sqrt" else np.log(np.where(counts == 0, 0.5, counts))


def transformed(sample: Sample, transform: str | None) -> Sample:
    """With a formula that says so, so that the fit can be saved and repeated."""
    if transform is None:
        return sample
    model, values = sample.specification, sample.outcome.values
    if (negative := values < 0).any():
        problem = f"{values[negative][0]:g} is negative, so it has no {transform}. Correct it, or leave transform out."
        raise sample.variables.error(model.outcome_columns[0], negative, problem)
    outcome, _, terms = model.formula.rpartition("~")
    formula = f"{_WRITTEN[transform].format(outcome.strip())} ~{terms}"
    return replace(sample.with_outcome(on_scale(values, transform)), specification=replace(model, formula=formula))
