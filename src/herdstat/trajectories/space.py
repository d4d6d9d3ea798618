"""What is clustered: slopes, the values themselves, or standardised courses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.mixture import Mixture, one_cluster
from herdstat.trajectories.sample import Geometry, Herds, arrange, standardised
from herdstat.trajectories.slopes import fit_lines

FEWEST_VISITS = {"trend": 2, "magnitude": 1, "shape": 3}
WAYS = tuple(FEWEST_VISITS)
BLUR_SHARE = 0.03
"""Shapes lie on a sphere, so a cluster of them has no thickness, and a mixture gains by tiling it with ever flatter
pieces. Giving every herd this share of the overall variance takes that gain away."""
ROUNDING = 1e-12


@dataclass(frozen=True)
class Space:
    """The map from herds' values to a mixture's coordinates. New herds go through the same one."""

    by: str
    times: Floats
    centre: float = 0.0
    scale: float = 1.0
    """One scale for all times, since an isotropic model compares them."""
    blur: float = 0.0

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(np.zeros(1) if self.by == "trend" else self.times, self.by == "shape", self.blur)

    def features(self, values: Floats) -> Floats:
        if self.by == "shape":
            # Rounded, so that shifting or scaling a herd leaves the same digits.
            return np.round(standardised(values), 8)
        unscaled = fit_lines(values, self.times).slope[:, None] if self.by == "trend" else values
        return (unscaled - self.centre) / self.scale

    def herds(self, values: Floats) -> Herds:
        return arrange(self.features(values), self.geometry)

    def means(self, mixture: Mixture) -> Floats:
        """Each cluster's fitted slope (clusters, 1), or its values or shape (clusters, times)."""
        return self.centre + self.scale * mixture.means @ self.geometry.contrasts

    def order(self, mixture: Mixture) -> Ints:
        """Clusters from the lowest slope or level to the highest."""
        means = self.means(mixture)
        return np.argsort(fit_lines(means, self.times).slope if self.by == "shape" else means.mean(axis=1))

    def log_jacobian(self, herds: Herds) -> float:
        """What turns a log-likelihood of the scaled features into one in the user's units."""
        return float(-np.log(self.scale) * (~herds.missing).sum())


def space_for(by: str, times: Floats, values: Floats) -> Space:
    space = Space(by, times)
    features = space.features(values)
    if by != "shape":
        return replace(space, centre=float(np.nanmean(features)), scale=spread_between_herds(features))
    rough = replace(space, blur=BLUR_SHARE * spread_between_herds(features) ** 2)
    # Gaps make standardised courses look more varied than they are. A fit allows for that.
    single = one_cluster(rough.herds(values))
    if single.collapsed:
        return rough
    return replace(space, blur=BLUR_SHARE * float(np.trace(single.covariances[0])) / space.geometry.dim)


def spread_between_herds(features: Floats) -> float:
    """The root of the mean variance at one time."""
    return float(np.sqrt(np.nanvar(features[:, ~np.isnan(features).all(axis=0)], axis=0).mean()))


def is_flat(values: Floats, axis: int) -> np.ndarray:
    """Whether all the values that were seen along `axis` are equal, but for rounding."""
    highest, lowest = np.fmax.reduce(values, axis=axis), np.fmin.reduce(values, axis=axis)
    return highest - lowest <= ROUNDING * np.maximum(np.abs(highest), np.abs(lowest))


def obstacles(by: str, values: Floats) -> np.ndarray:
    """For each herd, why it cannot be clustered, or an empty string."""
    visits = (~np.isnan(values)).sum(axis=1)
    reasons = np.full(len(values), "", object)
    if by == "shape":
        reasons[is_flat(values, axis=1)] = "the same value at every visit, so it has no shape"
    for count in range(1, FEWEST_VISITS[by]):
        reasons[visits == count] = f"{count} visit{'s' * (count > 1)}, and a {by} needs {FEWEST_VISITS[by]}"
    reasons[visits == 0] = "no usable values"
    return reasons


def imputed(values: Floats, random: np.random.Generator) -> Floats:
    """The paper's way with gaps: a normal draw with the herd's own mean and SD. One visit gives no SD, so no draw."""
    missing = np.isnan(values)
    rows = np.flatnonzero(missing.any(axis=1) & ((~missing).sum(axis=1) > 1))
    mean, sd = np.nanmean(values[rows], axis=1), np.nanstd(values[rows], axis=1, ddof=1)
    draws = mean[:, None] + sd[:, None] * random.standard_normal(values[rows].shape)
    filled = values.copy()
    filled[rows] = np.where(missing[rows], draws, values[rows])
    return filled
