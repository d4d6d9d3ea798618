"""An ICC, as users see it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd

from herdstat.agreement.interval import Interval, width_shares
from herdstat.agreement.pairing import Pairing
from herdstat.agreement.setting import Setting
from herdstat.agreement.shares import variance_shares
from herdstat.agreement.truth import Truth
from herdstat.model.checks import Checks
from herdstat.model.result import Fit
from herdstat.results.result import Result, plain

_FEW_LEVELS = 10
_WIDE = 0.2
_LARGE_SHARE = 0.2
_SIMULATIONS = 99


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Agreement(Result):
    view: ClassVar[str] = "agreement.icc"
    fit: Fit
    pairing: Pairing
    setting: Setting
    outcome: str
    transform: str | None
    level: float
    interval: str | None
    limits: Interval | None
    jobs: int | None
    """For the checks, which wait until they are asked for."""
    comparators: tuple["Agreement", ...] = ()

    @cached_property
    def truth(self) -> Truth:
        """The estimates, as a model to plan or simulate from."""
        return self.setting.truth(self.fit.core.estimates.vector)

    @property
    def estimate(self) -> float:
        return self.truth.moments(self.pairing.differ).correlation

    @property
    def lower(self) -> float | None:
        return self.limits.lower if self.limits else None

    @property
    def upper(self) -> float | None:
        return self.limits.upper if self.limits else None

    @property
    def latent(self) -> float | None:
        """For a binomial outcome, the ICC on the scale of the log odds."""
        if self.fit.family != "binomial":
            return None
        shared = sum(source.variance for source in self.truth.sources if source.factors.isdisjoint(self.pairing.differ))
        return shared / (sum(source.variance for source in self.truth.sources) + math.pi**2 / 3)

    @property
    def sources(self) -> pd.DataFrame:
        """Each source's `variance` on the model's scale, and its `share` of one measurement's variance."""
        return variance_shares(self.truth, self.pairing.differ)

    @property
    def table(self) -> pd.DataFrame:
        """This estimate, and those of the comparators."""
        rows = [
            {"family": each.fit.family, "transform": each.transform}
            | {name: getattr(each, name) for name in ("estimate", "lower", "upper")}
            for each in (self, *self.comparators)
        ]
        return pd.DataFrame(rows)

    @property
    def limiting_factors(self) -> dict[str, int]:
        """The factors whose few levels make the interval wide, with those numbers of levels."""
        if not self.limits or self.limits.upper - self.limits.lower < _WIDE:
            return {}
        shares = width_shares(self.fit.with_rows("explain its interval"), self.setting, self.limits)
        ranked = sorted(zip(shares.tolist(), self.fit.core.estimates.terms, strict=True), key=lambda pair: -pair[0])
        return {
            ":".join(t.group): t.n_levels for share, t in ranked if t.n_levels < _FEW_LEVELS and share > _LARGE_SHARE
        }

    @cached_property
    def checks(self) -> Checks:
        """Whether the family fits."""
        return self.fit.check(simulations=_SIMULATIONS, seed=self.origin.seed or 0, jobs=self.jobs)

    def to_dict(self) -> dict[str, Any]:
        return plain(
            {name: getattr(self, name) for name in ("estimate", "lower", "upper", "level", "interval", "latent")}
            | {
                "coefficient": "concordance" if self.pairing.rater else "icc",
                "differ": self.pairing.differ,
                "method": "reml" if self.fit.core.specification.reml else "ml",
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
