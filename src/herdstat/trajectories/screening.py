"""Set aside the times and herds that cannot be clustered, and refuse what is too small."""

from dataclasses import dataclass

import numpy as np

from herdstat.data.spelling import some
from herdstat.errors import DataError
from herdstat.trajectories.reading.courses import Courses
from herdstat.trajectories.space import FEWEST_VISITS, ROUNDING, Space, is_flat, obstacles, spread_between_herds

MOST_TIMES = 60
FEWEST_HERDS = 5
_MOST_VISITS_LOST = 0.2
_COARSER = "Bin dates with period, round the times, or cluster by trend, which takes any times."


@dataclass(frozen=True)
class Screened:
    courses: Courses
    left_out: tuple[tuple[object, str], ...]
    """Herds, each with the reason."""
    notes: tuple[str, ...]


def screen(courses: Courses, by: str) -> Screened:
    notes: list[str] = []
    needed = max(2, FEWEST_VISITS[by])
    _require_times(courses, by, needed)
    if by != "trend":
        courses = _without_rare_times(courses, by, notes)
        _require_times(courses, by, needed, notes)
    if by == "magnitude" and len(courses) >= FEWEST_HERDS:
        courses = _without_constant_times(courses, notes)
    reasons = obstacles(by, courses.values)
    usable = reasons == ""
    left_out = tuple(zip(courses.ids[~usable].tolist(), reasons[~usable], strict=True))
    courses = courses.of_herds(usable)
    _require_herds(courses, by, left_out)
    if _are_all_alike(courses, by):
        raise DataError(f"All herds have the same {by}, so there is nothing to cluster.")
    return Screened(courses, left_out, tuple(notes))


def _are_all_alike(courses: Courses, by: str) -> bool:
    """But for rounding, which in a slope grows with the values."""
    spread = spread_between_herds(Space(by, courses.times.positions).features(courses.values))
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


def _without_rare_times(courses: Courses, by: str, notes: list[str]) -> Courses:
    """A time is regressed on those before it, and that fits exactly unless it has more herds than there are times."""
    visited = (~np.isnan(courses.values[obstacles(by, courses.values) == ""])).sum(axis=0)
    if not visited.any():
        return courses
    commonest_first = np.sort(visited)[::-1]
    supported = int((commonest_first >= np.arange(len(visited)) + 3).sum())
    rare = (visited < supported + 2) & (visited < (obstacles(by, courses.values) == "").sum() / 2)
    if visited[rare].sum() > _MOST_VISITS_LOST * visited.sum():
        raise DataError(
            f"Clustering by {by} needs herds to be seen at the same times, but {rare.sum():,} of the {len(rare):,} "
            f"different times have too few herds ({max(visited[rare])} at most). {_COARSER}"
        )
    if (~rare).sum() > MOST_TIMES:
        raise DataError(f"There are {len(rare):,} different times, and the limit is {MOST_TIMES}. {_COARSER}")
    if rare.any():
        notes.append(f"Left out {_times_named(courses, rare)}, with too few herds to model.")
    return courses.at_times(np.flatnonzero(~rare))


def _without_constant_times(courses: Courses, notes: list[str]) -> Courses:
    constant = is_flat(courses.values, axis=0)
    if constant.all():
        raise DataError("All herds have the same values, so there is nothing to cluster.")
    if constant.any():
        notes.append(f"Left out {_times_named(courses, constant)}, at which all herds are equal.")
    return courses.at_times(np.flatnonzero(~constant))


def _times_named(courses: Courses, chosen: np.ndarray) -> str:
    labels = list(courses.times.take(np.flatnonzero(chosen)).labels)
    return f"the time{'s' * (len(labels) > 1)} {some(labels)}"


def _require_herds(courses: Courses, by: str, left_out: tuple[tuple[object, str], ...]) -> None:
    needed = max(FEWEST_HERDS, Space(by, courses.times.positions).geometry.dim + 2)
    if len(courses) < needed:
        at = f" at {len(courses.times)} times" if needed > FEWEST_HERDS else ""
        others = f" Another {len(left_out):,} cannot be used ({left_out[0][0]}: {left_out[0][1]})." if left_out else ""
        raise DataError(
            f"Clustering by {by}{at} needs at least {needed} herds, and there {'is' if len(courses) == 1 else 'are'} "
            f"{len(courses)}.{others} {_COARSER if at else ''}".strip()
        )
