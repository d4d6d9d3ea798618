"""Each herd's least-squares line."""

from dataclasses import dataclass

import numpy as np

from herdstat.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Lines:
    slope: Floats
    se: Floats
    """NaN for a herd with only two visits."""
    mean_time: Floats
    mean_value: Floats
    visits: Ints
    time_squares: Floats
    """Σ(t − t̄)² over the herd's visits."""

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        from scipy.special import stdtrit

        margin = stdtrit(np.maximum(self.visits - 2, 1), 0.5 + level / 2) * self.se
        return self.slope - margin, self.slope + margin

    def relative_sds(self) -> Floats:
        """Each slope's SD over that of all, were the herds one group: few or close visits make a slope noisier."""
        total, spare_visits = self.slope.var(), self.visits - 2
        noise = 1.0 / self.time_squares
        most = total / noise.mean()
        residual = np.nansum(self.se**2 * self.time_squares * spare_visits) / max(spare_visits.sum(), 1)
        # With no herd of three visits the noise is unknown, and all of the variance is put down to it.
        noise *= min(residual, most) if spare_visits.any() else most
        return np.sqrt(np.maximum(1.0 + (noise - noise.mean()) / total, 0.0))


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
    return Lines(slope, se, mean_time, mean_value, visits, spread)
