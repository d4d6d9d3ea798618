"""One herd's animals, visit by visit."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data.spelling import as_text
from herdstat.errors import HerdstatError, did_you_mean
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats
from herdstat.trajectories.covariates import summarise
from herdstat.trajectories.reading.courses import Reading
from herdstat.trajectories.reading.times import Times


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HerdVisits(Result):
    view: ClassVar[str] = "trajectory_companions.herd_document"
    herd: str
    value_name: str
    time_name: str
    times: Times
    results: tuple[Floats, ...]
    """The animals' results at each visit."""
    colour: str | None
    states: tuple[str, ...]
    """The covariate named by `colour`, at each visit."""

    @property
    def table(self) -> pd.DataFrame:
        quartiles = np.array([np.quantile(results, (0.25, 0.5, 0.75)) for results in self.results]).T
        columns: dict[str, Any] = {"time": self.times.labels, "results": list(map(len, self.results))}
        columns["mean"] = [results.mean() for results in self.results]
        columns |= dict(zip(("lower_quartile", "median", "upper_quartile"), quartiles, strict=True))
        return pd.DataFrame(columns | ({"colour": self.states} if self.colour else {}))

    def to_dict(self) -> dict[str, Any]:
        return plain({"herd": self.herd, "colour": self.colour, "table": self.table})


def visits_of(reading: Reading, herd: object, colour: str | None, origin: Origin) -> HerdVisits:
    name, names = as_text(herd), list(map(as_text, reading.courses.ids))
    chosen = np.flatnonzero(reading.herd == names.index(name)) if name in names else np.empty(0, int)
    if not len(chosen):
        hint = "" if name in names else did_you_mean(name, names[:10_000])
        raise HerdstatError(f"There are no results for a herd '{name}'.{hint}")
    times, visit = np.unique(reading.time[chosen], return_inverse=True)
    states: tuple[str, ...] = ()
    if colour is not None:
        covariate = summarise(reading.table, colour, reading.row[chosen], visit, len(times))
        states = tuple(
            "unknown" if np.isnan(value) else covariate.levels[int(value)] if covariate.levels else f"{value:.3g}"
            for value in covariate.values
        )
    return HerdVisits(
        origin=Origin(f"{origin.call}.herd({name!r}, colour={colour!r})", None, (), origin.inputs),
        herd=name,
        value_name=reading.courses.value_name,
        time_name=reading.recipe.time or "time",
        times=reading.courses.times.take(times),
        results=tuple(reading.value[chosen[visit == index]] for index in range(len(times))),
        colour=colour,
        states=states,
    )
