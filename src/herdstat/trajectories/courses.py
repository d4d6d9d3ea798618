"""Herds' courses over time: their slopes and shapes, and which of them can be clustered."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data.spelling import some
from herdstat.errors import DataError
from herdstat.runtime.arrays import Bools, Floats, Ints
from herdstat.trajectories.times import Times

FEWEST_VISITS = {"trend": 2, "magnitude": 1, "shape": 3}
WAYS = tuple(FEWEST_VISITS)
MOST_TIMES, FEWEST_HERDS = 60, 5
SEARCH_HERDS = 2000
"""Of more herds, a random sample of this many is searched. Its fits then go on to all the herds."""
ROUNDING = 1e-12
LARGEST_COUNT = 1e15
_MOST_VISITS_LOST = 0.2
_COARSER = "Bin dates with period, round the times, or cluster by trend, which takes any times."


@dataclass(frozen=True)
class Courses:
    """Each herd's mean at each time."""

    ids: Any
    """An array of the herds' identifiers: text as typed, or numbers where a frame held those."""
    times: Times
    """The times at which any herd was visited."""
    values: Floats
    """An array (herds, times) of the means, with NaN where a herd was not visited."""
    value_name: str
    """What the values are called."""
    animals: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """An array (herds, times) of the animals behind each mean. Files of format version 1 have none."""

    def __post_init__(self) -> None:
        if isinstance(self.ids, list):
            object.__setattr__(self, "ids", pd.Index(self.ids).to_numpy())

    def __len__(self) -> int:
        return len(self.ids)

    def of_herds(self, chosen: Bools | Ints) -> "Courses":
        return replace(self, ids=self.ids[chosen], values=self.values[chosen], animals=self.animals[chosen])

    def at_times(self, times: Times) -> "Courses":
        """With a gap at each time that these courses lack."""
        values, animals = (
            pd.DataFrame(part, columns=self.times.positions).reindex(columns=times.positions, fill_value=gap).to_numpy()
            for part, gap in ((self.values, np.nan), (self.animals, 0.0))
        )
        return replace(self, times=times, values=values, animals=animals)


@dataclass(frozen=True)
class Lines:
    """Each herd's least-squares line."""

    slope: Floats
    se: Floats
    """NaN for a herd with only two visits."""
    mean_time: Floats
    mean_value: Floats
    visits: Ints

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        from scipy.special import stdtrit

        margin = stdtrit(np.maximum(self.visits - 2, 1), 0.5 + level / 2) * self.se
        return self.slope - margin, self.slope + margin


def fit_lines(values: Floats, times: Floats) -> Lines:
    """`values` is (herds, times), with NaN in the gaps. A herd with one visit gets NaN."""
    seen = ~np.isnan(values)
    visits = seen.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_time, mean_value = seen @ times / visits, np.nansum(values, axis=1) / visits
        time_offset = np.where(seen, times - mean_time[:, None], 0.0)
        value_offset = np.where(seen, values - mean_value[:, None], 0.0)
        spread = (time_offset**2).sum(axis=1)
        slope = (time_offset * value_offset).sum(axis=1) / spread
        squares = ((value_offset - slope[:, None] * time_offset) ** 2).sum(axis=1)
        se = np.where(visits > 2, np.sqrt(squares / (visits - 2) / spread), np.nan)
    return Lines(slope, se, mean_time, mean_value, visits)


def standardised(values: Floats) -> Floats:
    """Each row less its mean, over its SD. Gaps are passed over."""
    seen = ~np.isnan(values)
    visits = seen.sum(axis=1, keepdims=True)
    centred = values - np.where(seen, values, 0.0).sum(axis=1, keepdims=True) / visits
    return centred / np.sqrt((np.where(seen, centred, 0.0) ** 2).sum(axis=1, keepdims=True) / (visits - 1))


def coordinates(by: str, values: Floats, times: Floats) -> Floats:
    """The herds' values, their slopes (herds, 1), or their shapes."""
    if by == "shape":
        return np.round(standardised(values), 8)  # so that shifting or scaling a herd leaves the same digits
    return fit_lines(values, times).slope[:, None] if by == "trend" else values


def dimensions(by: str, times: int) -> int:
    return {"trend": 1, "magnitude": times, "shape": times - 1}[by]


def helmert(times: int) -> Floats:
    """(times − 1, times) orthonormal contrasts that keep the order of time."""
    earlier = np.arange(1, times)[:, None]
    return (earlier * np.eye(times - 1, times, k=1) - np.tri(times - 1, times)) / np.sqrt(earlier * (earlier + 1))


def canonical_order(features: Floats) -> Ints:
    """An order of the rows that depends on their values alone, and not on the last digits of a change of units."""
    multipliers = np.cumprod(np.full(features.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    digits = np.rint(np.clip(np.nan_to_num(features), -1e9, 1e9) * 1e8).astype(np.int64)
    return np.argsort(digits.view(np.uint64) @ multipliers)


def spread_between_herds(features: Floats) -> float:
    """The root of the mean variance at one time."""
    return float(np.sqrt(np.nanvar(features[:, ~np.isnan(features).all(axis=0)], axis=0).mean()))


def _is_flat(values: Floats, axis: int) -> np.ndarray:
    """Whether all the values that were seen along `axis` are equal, but for rounding."""
    highest, lowest = np.fmax.reduce(values, axis=axis), np.fmin.reduce(values, axis=axis)
    return highest - lowest <= ROUNDING * np.maximum(np.abs(highest), np.abs(lowest))


def obstacles(by: str, values: Floats) -> np.ndarray:
    """For each herd, why it cannot be clustered, or an empty string."""
    visits = (~np.isnan(values)).sum(axis=1)
    reasons = np.full(len(values), "", object)
    if by == "shape":
        reasons[_is_flat(values, axis=1)] = "the same value at every visit, so it has no shape"
    for count in range(1, FEWEST_VISITS[by]):
        reasons[visits == count] = f"{count} visit{'s' if count > 1 else ''}, and a {by} needs {FEWEST_VISITS[by]}"
    reasons[visits == 0] = "no usable values"
    return reasons


def screen(courses: Courses, by: str, herds: str, notes: list[str]) -> tuple[Courses, tuple[tuple[Any, str], ...]]:
    """The herds and times that can be clustered, and the other herds with the reason. `herds` is the word for them."""
    needed = max(2, FEWEST_VISITS[by])
    _require_times(courses, by, needed)
    if by != "trend":
        courses = _without_rare_times(courses, by, herds, notes)
        _require_times(courses, by, needed, notes[-1:])
    if by == "magnitude" and len(courses) >= FEWEST_HERDS:
        courses = _without_constant_times(courses, herds, notes)
    reasons = obstacles(by, courses.values)
    usable = reasons == ""
    left_out = tuple(zip(courses.ids[~usable].tolist(), reasons[~usable], strict=True))
    courses = courses.of_herds(usable)
    _require_herds(courses, by, herds, left_out)
    if _are_all_alike(courses, by):
        raise DataError(f"All {herds} have the same {by}, so there is nothing to cluster.")
    return courses, left_out


def _are_all_alike(courses: Courses, by: str) -> bool:
    """But for rounding, which in a slope grows with the values."""
    spread = spread_between_herds(coordinates(by, courses.values, courses.times.positions))
    if by == "trend":
        return bool(spread * np.ptp(courses.times.positions) <= ROUNDING * np.nanmax(np.abs(courses.values)))
    return spread <= (1e-7 if by == "shape" else 0.0)


def _require_times(courses: Courses, by: str, needed: int, notes: list[str] | None = None) -> None:
    if len(courses.times) < needed:
        raise DataError(
            f"Clustering by {by} needs at least {needed} different times, and there "
            f"{'is' if len(courses.times) == 1 else 'are'} {len(courses.times)}: {some(courses.times.labels)}. "
            f"{' '.join(notes or [])}".strip()
        )


def _without_rare_times(courses: Courses, by: str, herds: str, notes: list[str]) -> Courses:
    """A time is regressed on those before it, and that fits exactly unless it has more herds than there are times."""
    usable = courses.values[obstacles(by, courses.values) == ""]
    visited = (~np.isnan(usable)).sum(axis=0)
    if not visited.any():
        return courses
    commonest_first = np.sort(visited)[::-1]
    supported = int((commonest_first >= np.arange(len(visited)) + 3).sum())
    rare = (visited < supported + 2) & (visited < len(usable) / 2)
    if visited[rare].sum() > _MOST_VISITS_LOST * visited.sum():
        raise DataError(
            f"Clustering by {by} needs {herds} to be seen at the same times, but {rare.sum():,} of the {len(rare):,} "
            f"different times have too few {herds} ({max(visited[rare])} at most). {_COARSER}"
        )
    if (~rare).sum() > MOST_TIMES:
        raise DataError(f"There are {len(rare):,} different times, and the limit is {MOST_TIMES}. {_COARSER}")
    if rare.any():
        notes.append(f"Left out {_times_named(courses, rare)}, with too few {herds} to model.")
    return courses.at_times(courses.times.take(np.flatnonzero(~rare)))


def _without_constant_times(courses: Courses, herds: str, notes: list[str]) -> Courses:
    constant = _is_flat(courses.values, axis=0)
    if constant.all():
        raise DataError(f"All {herds} have the same values, so there is nothing to cluster.")
    if constant.any():
        notes.append(f"Left out {_times_named(courses, constant)}, at which all {herds} are equal.")
    return courses.at_times(courses.times.take(np.flatnonzero(~constant)))


def _times_named(courses: Courses, chosen: np.ndarray) -> str:
    labels = list(courses.times.take(np.flatnonzero(chosen)).labels)
    return f"the time{'s' if len(labels) > 1 else ''} {some(labels)}"


def _require_herds(courses: Courses, by: str, herds: str, left_out: tuple[tuple[object, str], ...]) -> None:
    needed = max(FEWEST_HERDS, dimensions(by, len(courses.times)) + 2)
    if len(courses) < needed:
        at = f" at {len(courses.times)} times" if needed > FEWEST_HERDS else ""
        others = f" Another {len(left_out):,} cannot be used ({left_out[0][0]}: {left_out[0][1]})." if left_out else ""
        raise DataError(
            f"Clustering by {by}{at} needs at least {needed} {herds}, and there {'is' if len(courses) == 1 else 'are'} "
            f"{len(courses)}.{others} {_COARSER if at and len(courses) >= FEWEST_HERDS else ''}".strip()
        )
