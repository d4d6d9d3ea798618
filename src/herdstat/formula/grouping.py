"""Grouping factors: the combinations of labels that share a random effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.data import Factor
from herdstat.data.column import factorize_numbers
from herdstat.runtime.arrays import Ints


@dataclass(frozen=True)
class Grouping:
    columns: tuple[str, ...]
    codes: Ints
    """(rows,)"""
    members: tuple[Factor, ...]
    """For each column, its label in each level."""

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def n_levels(self) -> int:
        return len(self.members[0].codes)

    def labels(self) -> list[list[str]]:
        """(columns, levels)"""
        return [[member.levels[code] for code in member.codes.tolist()] for member in self.members]

    def is_nested_in(self, other: "Grouping") -> bool:
        """Whether each level lies within one level of `other`."""
        parent = np.empty(self.n_levels, other.codes.dtype)
        parent[self.codes] = other.codes
        return bool((parent[self.codes] == other.codes).all())


def group_by(columns: Sequence[str], factors: Mapping[str, Factor]) -> Grouping:
    first = factors[columns[0]]
    codes, members = first.codes, [Factor(np.arange(len(first.levels)), first.levels)]
    for factor in (factors[column] for column in columns[1:]):
        codes, keys = factorize_numbers(codes.astype(np.int64) * len(factor.levels) + factor.codes)
        outer, inner = np.divmod(keys, len(factor.levels))
        members = [*(Factor(member.codes[outer], member.levels) for member in members), Factor(inner, factor.levels)]
    return Grouping(tuple(columns), codes, tuple(members))


def match_levels(
    columns: Sequence[str], labels: Sequence[Sequence[str]], factors: Mapping[str, Factor], n_rows: int
) -> Ints:
    """Each row's place among the levels that `labels` lists by column; −1 for a new or unnamed group."""
    known, asked = np.zeros(len(labels[0]), np.int64), np.zeros(n_rows, np.int64)
    for column, of_levels in zip(columns, labels, strict=True):
        if column not in factors:
            return np.full(n_rows, -1)
        codes, names = pd.factorize(np.array(of_levels, object))
        in_rows = factors[column].places_in(names.tolist())
        if len(columns) == 1:
            return in_rows  # its labels are distinct, so they are the levels
        known, keys = pd.factorize(known * len(names) + codes)
        asked = pd.Index(keys).get_indexer(np.where((asked < 0) | (in_rows < 0), -1, asked * len(names) + in_rows))
    return asked
