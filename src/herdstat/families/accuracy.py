"""A diagnostic test's sensitivity and specificity. It is apart from the families, so that it needs no compiler."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.special import betaincinv

from herdstat.errors import HerdstatError

Accuracy = float | tuple[float, float]
"""A test's sensitivity or specificity: stated, or as the right results and the number tested."""


def checked_accuracies(sensitivity: object, specificity: object) -> tuple[Accuracy, Accuracy]:
    """Each as a number or a pair of numbers; one that is not given is 1."""
    found = _accuracy("sensitivity", sensitivity), _accuracy("specificity", specificity)
    values = list(map(value_of, found))
    if sum(values) <= 1:
        raise HerdstatError(
            f"A sensitivity of {values[0]:g} and a specificity of {values[1]:g} add up to 1 or less, so the test is no "
            "better than tossing a coin. Check both numbers."
        )
    return found


def value_of(accuracy: Accuracy) -> float:
    return accuracy[0] / accuracy[1] if isinstance(accuracy, tuple) else accuracy


def described(sensitivity: Accuracy, specificity: Accuracy) -> str:
    """'a sensitivity of 90% and a specificity of 98% (196 of 200)'."""
    first, second = (
        f"{100 * value_of(each):.4g}%" + (f" ({each[0]:g} of {each[1]:g})" if isinstance(each, tuple) else "")
        for each in (sensitivity, specificity)
    )
    return f"a sensitivity of {first} and a specificity of {second}"


def exact_limits(events: Any, trials: Any, level: float) -> tuple[Any, Any]:
    """Clopper and Pearson's limits of a proportion, for numbers or arrays, which need not be whole."""
    tail, rest = (1 - level) / 2, trials - events
    lower = np.where(events <= 0, 0.0, betaincinv(events, rest + 1, tail))
    return lower, np.where(rest <= 0, 1.0, betaincinv(events + 1, rest, 1 - tail))


def _accuracy(name: str, given: object) -> Accuracy:
    match given:
        case None:
            return 1.0
        case Real() if 0 < float(given) <= 1:
            return float(given)
        case [Real() as right, Real() as tested] if 0 <= float(right) <= float(tested) and float(tested) >= 1:
            return float(right), float(tested)
    raise HerdstatError(
        f"{name} must be a proportion such as 0.9, or the right results and the number tested, such as (196, 200); "
        f"not {given!r}."
    )
