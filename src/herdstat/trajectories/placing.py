"""Place herds, old or new, in a fitted mixture."""

from dataclasses import replace

import numpy as np
import pandas as pd

from herdstat.data.spelling import some
from herdstat.errors import DataError
from herdstat.runtime.arrays import Floats
from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.reading.courses import Courses
from herdstat.trajectories.reading.times import Times
from herdstat.trajectories.space import Space, obstacles


def probabilities_of(values: Floats, space: Space, mixture: Mixture) -> Floats:
    """(herds, clusters), in the order of `values`."""
    herds = space.herds(values)
    return mixture.place(herds)[0][np.argsort(herds.rows)]


def place_new(courses: Courses, space: Space, mixture: Mixture, fitted: Times, known: Floats) -> pd.DataFrame:
    """`known` has every time in the first data, and `fitted` those that the mixture uses."""
    values = courses.values
    if space.by == "trend":
        space = replace(space, times=courses.times.positions)
    else:
        _require_known_times(courses.times, fitted, known)
        values = pd.DataFrame(values, columns=courses.times.positions).reindex(columns=fitted.positions).to_numpy()
    reasons = obstacles(space.by, values)
    usable = reasons == ""
    probabilities = np.full((len(values), mixture.model.clusters), np.nan)
    if usable.any():
        probabilities[usable] = probabilities_of(values[usable], space, mixture)
    cluster = pd.Series(probabilities.argmax(axis=1) + 1, dtype="Int64").where(usable)
    frame = pd.DataFrame({"id": courses.ids, "cluster": cluster, "probability": probabilities.max(axis=1)})
    return frame.astype({"cluster": int}) if usable.all() else frame.assign(reason=reasons)


def _require_known_times(times: Times, fitted: Times, known: Floats) -> None:
    unknown = times.take(np.flatnonzero(~np.isin(times.positions, known)))
    if len(unknown):
        raise DataError(
            f"The new herds were seen at {some(unknown.labels)}, and the clusters know only "
            f"{some(fitted.labels)}. Leave those visits out, or cluster all the herds again."
        )
