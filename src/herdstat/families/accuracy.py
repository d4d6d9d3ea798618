"""A diagnostic test's sensitivity and specificity. It is apart from the families, so that it needs no compiler."""

from numbers import Real

from herdstat.errors import HerdstatError

Accuracy = float | tuple[float, float]
"""A test's sensitivity or specificity: stated, or as the right results and the number tested."""


def checked_accuracies(sensitivity: object, specificity: object) -> tuple[Accuracy, Accuracy]:
    """Each as a number or a pair of numbers; one that is not given is 1."""
    found = _accuracy("sensitivity", sensitivity), _accuracy("specificity", specificity)
    values = [each[0] / each[1] if isinstance(each, tuple) else each for each in found]
    if sum(values) <= 1:
        raise HerdstatError(
            f"A sensitivity of {values[0]:g} and a specificity of {values[1]:g} add up to 1 or less, so the test is no "
            "better than tossing a coin. Check both numbers."
        )
    return found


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
