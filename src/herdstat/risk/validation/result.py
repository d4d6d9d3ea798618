"""What `validate` returns."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.results.result import Result, plain
from herdstat.risk.settings import Settings
from herdstat.risk.validation.tables import Predictions, agreement_table, alarm_table, level_table
from herdstat.runtime.arrays import Ints


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Validation(Result):
    view: ClassVar[str] = "risk_validation.validation"

    settings: Settings
    scheme: str
    """cross, split, external or apparent."""
    alarm: float
    least_size: int
    resamples: int
    found: Predictions
    fold_of: Ints
    index: pd.Index
    """Of the predicted rows, in the data."""
    _table: pd.DataFrame
    _opinions: pd.DataFrame
    _subsets: pd.DataFrame

    @property
    def n(self) -> int:
        return len(self.found.cows)

    @property
    def n_herds(self) -> int:
        return int(np.count_nonzero(self.found.cows.sizes))

    @property
    def folds(self) -> int:
        return len(self.found.cutoffs)

    @property
    def prevalence(self) -> float:
        return float(self.found.cows.outcome.mean())

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method, with each measure and its 95% limits. A `bound` has seen the outcomes."""
        return self._table.copy()

    @property
    def alarms(self) -> pd.DataFrame:
        """Herds that were rightly and wrongly put above the alarm level."""
        return alarm_table(self.found, self.alarm)

    @property
    def opinions(self) -> pd.DataFrame:
        """Each opinion beside its herd's observed prevalence."""
        return self._opinions.copy()

    @property
    def levels(self) -> pd.DataFrame:
        """How many herds each expert put in each level."""
        return level_table(self._opinions)

    @property
    def agreement(self) -> pd.DataFrame:
        """How often each expert's level fits the observed prevalence, in small and in `large` herds."""
        return agreement_table(self._opinions, self.least_size)

    @property
    def subsets(self) -> pd.DataFrame:
        """The measures on all herds, on the large ones, and on those with a case."""
        return self._subsets.copy()

    @property
    def predictions(self) -> pd.DataFrame:
        """Each animal's herd, fold and outcome, and her risk by each method."""
        cows = self.found.cows
        columns = {"herd": np.array(cows.labels, object)[cows.herd], "fold": self.fold_of[cows.herd] + 1}
        columns |= {"outcome": cows.outcome.astype(int), **dict(zip(self.found.names, self.found.risks, strict=True))}
        return pd.DataFrame(columns, index=self.index)

    def to_dict(self) -> dict[str, Any]:
        facts = ("scheme", "folds", "n", "n_herds", "prevalence", "alarm", "least_size", "resamples")
        tables = ("table", "alarms", "levels", "agreement", "subsets")
        return plain({name: getattr(self, name) for name in (*facts, *tables)} | {"notes": self.origin.notes})
