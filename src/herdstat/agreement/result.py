"""An ICC, as users see it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.agreement.differences import limits_of_agreement, observed_pairs
from herdstat.agreement.moments import Truth
from herdstat.agreement.pairing import Pairing
from herdstat.agreement.setting import Interval, Setting, width_shares
from herdstat.data import Factor
from herdstat.model.checks import Checks
from herdstat.model.outcome import multipliers
from herdstat.model.result import Fit
from herdstat.results.result import Result, plain

_FEW_LEVELS = 10
_WIDE = 0.2
_LARGE_SHARE = 0.2


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Agreement(Result):
    """How well two measurements agree: an ICC or a concordance coefficient, with its interval.

    `hs.icc` returns this.
    """

    view: ClassVar[str] = "agreement.icc"

    fit: Fit
    """The mixed model that the coefficient is derived from."""
    setting: Setting
    """Which two measurements are compared, and the values of the covariates at which the coefficient holds."""
    outcome: str
    """The name of what was measured."""
    transform: str | None
    """The scale, log or sqrt, of a linear model of transformed counts."""
    level: float
    """The coverage of the interval, such as 0.95."""
    interval: str | None
    """How the interval was found: profile or bootstrap."""
    limits: Interval | None
    """The interval, with the estimates at its two ends."""
    jobs: int | None
    """The number of cores for the checks, which wait until they are asked for."""
    comparators: tuple["Agreement", ...] = ()
    """The same coefficient from linear models, if they were asked for."""
    chosen_from: tuple[str, ...] = ()
    """If no family was named, those that were tried."""
    columns: tuple[str, ...] = ()
    """The columns that held the measurements, if they stood side by side."""

    @property
    def pairing(self) -> Pairing:
        """The factors in which the two measurements differ, and the effect that was added for their unit."""
        return self.setting.pairing

    @cached_property
    def truth(self) -> Truth:
        """The estimates, as a model to plan or simulate from."""
        return self.setting.truth(self.fit.model.estimates.vector)

    @property
    def estimate(self) -> float:
        """The correlation of the two measurements on the observed scale, from 0 to 1."""
        return 1.0 if self.is_perfect else self.truth.moments(self.pairing.differ).correlation

    @property
    def is_perfect(self) -> bool:
        """Whether yes/no results or scores always agreed, which puts the estimate at its boundary of 1."""
        return (
            self.fit.model.family.link == "logit"
            and bool(self.fit.model.summary.boundless)
            and self.truth.moments(self.pairing.differ).correlation > 0.9
        )

    @property
    def lower(self) -> float | None:
        """The lower limit of the interval; None if none was asked for."""
        return self.limits.lower if self.limits else None

    @property
    def upper(self) -> float | None:
        """The upper limit of the interval; None if none was asked for."""
        return max(self.limits.upper, self.estimate if self.is_perfect else 0.0) if self.limits else None

    @property
    def latent(self) -> float | None:
        """For yes/no results and scores, the ICC on the scale of the log odds; otherwise None."""
        if self.fit.model.family.link != "logit":
            return None
        (shared, *_), (apart, *_) = self.truth.spreads(self.pairing.differ)
        centres = [rater.centres[0] for rater in self.truth.raters]
        return shared / (
            shared + apart + (float(np.var(centres, ddof=1)) if len(centres) > 1 else 0.0) + math.pi**2 / 3
        )

    @property
    def sources(self) -> pd.DataFrame:
        """Each source's `variance` on the model's scale, and its `share` of one measurement's variance."""
        return self.truth.shares(self.pairing.differ)

    @property
    def table(self) -> pd.DataFrame:
        """The `family`, `transform`, `estimate` and limits of this coefficient, and of the comparators."""
        rows = [
            {"family": each.fit.family, "transform": each.transform}
            | {name: getattr(each, name) for name in ("estimate", "lower", "upper")}
            for each in (self, *self.comparators)
        ]
        return pd.DataFrame(rows)

    @property
    def raters(self) -> tuple[str, ...]:
        """For a concordance, the names of the fixed raters in their order; otherwise none."""
        if self.columns or not (name := self.truth.rater_column):
            return self.columns
        column = self.fit.with_rows("name its raters").sample.variables.column(name)
        return tuple(f"{name} {level}" for level in column.levels) if isinstance(column, Factor) else ()

    @property
    def pairs(self) -> pd.DataFrame:
        """The `first` and `second` measurement of each unit that has two."""
        return observed_pairs(self.fit.with_rows("pair its rows").sample, self.pairing)

    @property
    def limits_of_agreement(self) -> pd.DataFrame:
        """By the `mean` of a pair, the mean `difference` under the model and the limits that hold `level` of them."""
        sample = self.fit.with_rows("pair its rows").sample
        unit = float(np.mean(multipliers(sample.specification, sample.variables)))
        means = self.pairs.mean(axis=1).to_numpy()
        return limits_of_agreement(self.truth, self.pairing, unit, means, self.level, self.origin.seed or 0)

    @property
    def limiting_factors(self) -> dict[str, int]:
        """The factors whose few levels make the interval wide, with those numbers of levels."""
        if not self.limits or self.limits.upper - self.limits.lower < _WIDE:
            return {}
        estimates = self.fit.model.estimates
        shares = width_shares(estimates.vector, self.setting, self.limits)
        ranked = sorted(zip(shares.tolist(), estimates.blocks.terms, strict=True), key=lambda pair: -pair[0])
        return {
            term.name: term.n_levels for share, term in ranked if term.n_levels < _FEW_LEVELS and share > _LARGE_SHARE
        }

    @cached_property
    def checks(self) -> Checks:
        """Whether the family fits."""
        return self.fit.check(seed=self.origin.seed or 0, jobs=self.jobs)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the sources of variance, the coefficient, the limits of agreement, the checks and the model's
        estimates.
        """
        own = {"sources": self.sources, "agreement": self.table, "limits of agreement": self.limits_of_agreement}
        return own | {"checks": self.checks.table, "coefficients": self.fit.coefficients}

    def to_dict(self) -> dict[str, Any]:
        """Return the coefficient, its sources, the checks and the fit in plain JSON types."""
        return plain(
            {name: getattr(self, name) for name in ("estimate", "lower", "upper", "level", "interval", "latent")}
            | {
                "coefficient": "concordance" if self.pairing.rater else "icc",
                "differ": self.pairing.differ,
                "family": self.fit.family,
                "method": "reml" if self.fit.model.specification.reml else "ml",
                "transform": self.transform,
                "unit_effect": self.pairing.unit and ":".join(self.pairing.unit),
                "at": self.setting.values,
                "sources": self.sources,
                "limiting_factors": self.limiting_factors,
                "comparators": self.table.iloc[1:],
                "checks": self.checks.table,
                "fit": self.fit.to_dict(),
                "notes": self.origin.notes,
            }
        )
