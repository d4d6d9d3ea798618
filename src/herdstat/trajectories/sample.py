"""Arrange herds for the kernels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from herdstat.runtime.arrays import Floats, Ints
from herdstat.trajectories.em.layout import Sample


@dataclass(frozen=True)
class Geometry:
    """The coordinates in which a mixture lives."""

    times: Floats
    is_shape: bool = False
    blur: float = 0.0

    @property
    def dim(self) -> int:
        return len(self.times) - self.is_shape

    @cached_property
    def contrasts(self) -> Floats:
        """(dim, times). Shapes sum to zero, so they take Helmert's contrasts, which keep the order of time."""
        if not self.is_shape:
            return np.eye(self.dim)
        earlier = np.arange(1, self.dim + 1)[:, None]
        signs = earlier * np.eye(self.dim, self.dim + 1, k=1) - np.tri(self.dim, self.dim + 1)
        return signs / np.sqrt(earlier * (earlier + 1))

    @cached_property
    def line(self) -> Floats:
        """The vectors that span straight lines in time. A shape has no level, so it has only the slope."""
        slope = (self.times - self.times.mean()) / (np.ptp(self.times) or 1.0)
        return np.array([slope] if self.is_shape else [np.ones_like(slope), slope]) @ self.contrasts.T


@dataclass(frozen=True)
class Herds:
    """Herds in an order that depends on their values alone, so that the order of the input changes nothing."""

    geometry: Geometry
    sample: Sample
    rows: Ints
    """Each herd's row in the array that it came from."""
    relative_sds: Floats | None = None
    """For slopes from unlike visits: how much each would vary, were there no clusters, over how much they all do."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def complete_share(self) -> float:
        """The share of herds that missed no visit."""
        return float((self.sample.gaps[self.sample.pattern, 0] == 0).mean())

    @cached_property
    def points(self) -> Floats:
        """(herds, dim), with a rough guess in the gaps."""
        return self.sample.filled @ self.geometry.contrasts.T

    @cached_property
    def missing(self) -> np.ndarray:
        by_pattern = np.zeros((len(self.sample.gaps), len(self.geometry.times)), bool)
        for row, gap in zip(by_pattern, self.sample.gaps, strict=True):
            row[gap[1 : 1 + gap[0]]] = True
        return by_pattern[self.sample.pattern]

    def take(self, chosen: Ints) -> "Herds":
        """The herds at these positions, which may repeat."""
        chosen, whole = np.sort(chosen), self.sample
        values = np.ascontiguousarray(whole.values[:, chosen])
        part = whole._replace(values=values, filled=whole.filled[chosen], pattern=whole.pattern[chosen])
        sds = None if self.relative_sds is None else self.relative_sds[chosen]
        return Herds(self.geometry, part, self.rows[chosen], sds)

    def at_most(self, most: int, random: np.random.Generator) -> "Herds":
        return self if len(self) <= most else self.take(random.choice(len(self), most, replace=False))

    def with_values(self, features: Floats) -> "Herds":
        """Other herds, with the same gaps as these."""
        return replace(self, sample=self.sample._replace(**_values(features, self.geometry.times)))


def arrange(features: Floats, geometry: Geometry) -> Herds:
    """`features` is (herds, times), with NaN in the gaps."""
    missing = np.isnan(features)
    rows = np.argsort(_row_hashes(np.where(missing, 0.0, features)))
    if missing.any():
        rows = rows[np.lexsort((*np.packbits(missing[rows], axis=1).T, missing[rows].sum(axis=1)))]
        missing = missing[rows]
        is_new = np.r_[True, (missing[1:] != missing[:-1]).any(axis=1)]
    else:
        is_new = np.arange(len(rows)) == 0
    gaps = np.column_stack([missing[is_new].sum(axis=1), np.argsort(~missing[is_new], axis=1, kind="stable")])
    sample = Sample(
        **_values(features[rows], geometry.times),
        pattern=np.cumsum(is_new) - 1,
        gaps=np.ascontiguousarray(gaps),
        contrasts=geometry.contrasts,
        blur=float(geometry.blur),
    )
    return Herds(geometry, sample, rows)


def _row_hashes(values: Floats) -> np.ndarray:
    """Rounded first, so that the last digits of a change of units do not matter."""
    multipliers = np.cumprod(np.full(values.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    return np.rint(np.clip(values, -1e9, 1e9) * 1e8).astype(np.int64).view(np.uint64) @ multipliers


def _values(features: Floats, times: Floats) -> dict[str, Any]:
    missing = np.isnan(features)
    values = np.where(missing, 0.0, features) if missing.any() else features
    filled = _interpolated(values, missing, times) if missing.any() else values
    return {"values": np.ascontiguousarray(values.T), "filled": np.ascontiguousarray(filled)}


def _interpolated(values: Floats, missing: np.ndarray, times: Floats) -> Floats:
    """Fill each gap with that time's mean, plus the herd's own distance from the mean at its nearest visits."""
    means = values.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
    nearness = 1.0 / (np.subtract.outer(times, times) ** 2 + np.eye(len(times)))
    seen = (~missing).astype(float)
    return np.where(missing, means + ((values - means) * seen) @ nearness / (seen @ nearness), values)


def standardised(values: Floats) -> Floats:
    """Each row less its mean, over its SD. Gaps are passed over."""
    seen = ~np.isnan(values)
    visits = seen.sum(axis=1, keepdims=True)
    centred = values - np.where(seen, values, 0.0).sum(axis=1, keepdims=True) / visits
    return centred / np.sqrt((np.where(seen, centred, 0.0) ** 2).sum(axis=1, keepdims=True) / (visits - 1))
