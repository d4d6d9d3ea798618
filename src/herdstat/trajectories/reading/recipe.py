"""How a table is to be read. A saved model keeps it, so that new herds are read in the same way."""

from dataclasses import dataclass

from herdstat.errors import HerdstatError, require_choice
from herdstat.trajectories.reading.filters import parse_conditions
from herdstat.trajectories.reading.times import PERIODS


@dataclass(frozen=True, kw_only=True)
class Recipe:
    id: str
    time: str | None
    """None for a wide table, which has a column of values for each time."""
    values: tuple[str, ...]
    times: tuple[float, ...] | None = None
    period: str | None = None
    where: tuple[str, ...] = ()
    event: str | None = None
    scores: tuple[str, ...] | None = None
    positive_control: str | None = None
    negative_control: str | None = None
    well: str | None = None
    plate: str | None = None

    def __post_init__(self) -> None:
        if self.period is not None:
            require_choice("period", self.period, PERIODS)
        roles = [self.id, *([self.time] if self.time else []), *self.values]
        is_elisa = self.positive_control is not None
        problems = {
            "With time, value must name the one column of measurements. For a table with a column for each time, "
            "leave time out.": self.time is not None and len(self.values) != 1,
            "Name the column of times with time; or, for a table with a column for each time, list those columns as "
            "value.": self.time is None and len(self.values) == 1,
            "id, time and value must be different columns.": len(set(roles)) < len(roles),
            "times goes with a wide table, and needs a different number for each column in value.": (
                self.times is not None and (self.time is not None or len(set(self.times)) != len(self.values))
            ),
            "period needs a column of dates, named as time.": self.period is not None and self.time is None,
            "negative_control, well and plate go with positive_control.": (
                not is_elisa and (self.negative_control, self.well, self.plate) != (None, None, None)
            ),
            "plate goes with well, the column that marks control wells. Controls that stand in columns beside each "
            "sample need no plate.": self.plate is not None and self.well is None,
            "Optical densities need a long table, with a column of times.": is_elisa and self.time is None,
            "Give only one of event, scores and positive_control.": (
                is_elisa + (self.event is not None) + (self.scores is not None) > 1
            ),
        }
        for message, applies in problems.items():
            if applies:
                raise HerdstatError(message)

    @property
    def columns(self) -> list[str]:
        controls = (self.well, self.plate) if self.well else (self.positive_control, self.negative_control)
        filtered = [condition.column for condition in parse_conditions(self.where)]
        names = [self.id, self.time, *self.values, *controls, *filtered]
        return list(dict.fromkeys(name for name in names if name is not None))
