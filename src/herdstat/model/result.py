"""A fitted model, as users see it."""

import math
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import HerdstatError, require_whole
from herdstat.model import tables
from herdstat.model.boundaries import boundaries, require_converged
from herdstat.model.checks import Checks, check
from herdstat.model.core import Core
from herdstat.model.estimation import Estimation
from herdstat.model.intervals import Intervals, find_intervals
from herdstat.model.nested import LikelihoodRatio, likelihood_ratio
from herdstat.model.prediction import predict_rows
from herdstat.model.rows import fitted_rows, in_input_order, read_rows
from herdstat.model.simulation import Simulator
from herdstat.results.calls import call_text
from herdstat.results.result import Result, plain
from herdstat.runtime.seeds import generator

MOST_SIMULATED_VALUES = 500_000_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    view: ClassVar[str] = "model.fit"
    core: Core
    estimation: Estimation | None
    """With the rows; None for a model that was loaded."""
    found_intervals: Intervals | None = None
    """Shown in place of Wald's."""
    checks: Checks | None = None

    @property
    def family(self) -> str:
        return self.core.family.name

    @property
    def n(self) -> int:
        return self.core.summary.n

    @property
    def converged(self) -> bool:
        return self.core.summary.converged

    @property
    def loglik(self) -> float:
        return self.core.summary.loglik

    @property
    def n_parameters(self) -> int:
        return self.core.summary.n_parameters

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        return -2 * self.loglik + self.n_parameters * math.log(self.n)

    @property
    def caic(self) -> float:
        return self.bic + self.n_parameters

    @property
    def dispersion(self) -> float | None:
        """θ, φ or the residual SD; None if the family has none or θ is infinite."""
        value = self.core.family.reported_dispersion(self.core.estimates.dispersion)
        return None if value == math.inf else value

    @property
    def boundaries(self) -> tuple[str, ...]:
        """A sentence for each estimate that lies on the edge of what the model allows."""
        return tuple(boundaries(self.core))

    @property
    def coefficients(self) -> pd.DataFrame:
        return pd.DataFrame(self._coefficient_rows(), columns=["part", "term", "estimate", "se", "lower", "upper", "p"])

    @property
    def ratios(self) -> pd.DataFrame:
        """Rate and odds ratios; in a two-part model also the ratios of overall means."""
        rows = tables.ratio_rows(self.core, self._coefficient_rows())
        return pd.DataFrame(rows, columns=["part", "term", "kind", "ratio", "lower", "upper", "p"])

    @property
    def random(self) -> pd.DataFrame:
        """The variance components."""
        columns = ["part", "group", "term", "sd", "variance", "levels", "correlations"]
        return pd.DataFrame(self._random_rows(), columns=columns + ["lower", "upper"] * bool(self.found_intervals))

    @property
    def effects(self) -> pd.DataFrame:
        """Each group's own effect, on the scale of the linear predictor."""
        return tables.effect_table(self.core)

    def intervals(
        self, method: str = "profile", *, level: float = 0.95, draws: int = 999, seed: int = 0, jobs: int | None = None
    ) -> pd.DataFrame:
        """For each coefficient, SD and dispersion: by `profile` likelihood, parametric `bootstrap` or `wald`."""
        estimation = None if method == "wald" else self.with_rows(f"find {method} intervals")
        return find_intervals(self.core, estimation, method, level, draws, seed, jobs).table(self.core)

    def predict(
        self,
        new: Data | None = None,
        *,
        exceed: float | None = None,
        level: float = 0.95,
        with_inputs: bool = False,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """For each row of `new`, or of the fitted data: the mean, the chance of a zero and of more than `exceed`.

        A known group uses its own effect, and a new one is averaged over all groups. The intervals are for those
        quantities, not for a single animal. A row that lacks a predictor is left empty. `with_inputs` puts each
        row's groups and predictors in front.
        """
        if new is None:
            sample = self.with_rows("predict its own rows").sample
            rows, variables = fitted_rows(sample), sample.variables
        else:
            rows, variables = read_rows(self.core, new, sheet)
        frame = predict_rows(self.core, rows, exceed, level)
        return in_input_order(frame, variables, self.core.specification.formulas * with_inputs)

    def simulate(self, n: int = 1, *, new_groups: bool = True, seed: int = 0) -> pd.DataFrame:
        """`n` columns of simulated outcomes for the fitted rows, with new group effects unless `new_groups` is off."""
        sample = self.with_rows("simulate").sample
        require_converged(self.core, "simulate")
        require_whole("n", n, 1, max(1, MOST_SIMULATED_VALUES // self.n))
        rows = fitted_rows(sample)
        simulator = Simulator.of(self.core.family, self.core.estimates, rows)
        predictors = None if new_groups else rows.predictors(self.core)[0]
        draws = np.empty((n, self.n))
        for index in range(n):
            random = generator(seed, index)
            draws[index] = simulator.draw(random) if predictors is None else simulator.draw_at(random, predictors)
        draws *= rows.multiplier
        names = [f"simulated_{index + 1}" for index in range(n)]
        return pd.DataFrame(draws.T, columns=names, index=sample.variables.index, copy=False)

    def check(self, *, simulations: int | None = None, seed: int = 0, jobs: int | None = None) -> Checks:
        """Test the dispersion, the zeros and the outliers against data simulated from this fit."""
        origin = replace(self.origin, call=self.origin.call + call_text(Fit.check, locals()))
        return check(self.core, self.with_rows("be checked"), origin, simulations, seed, jobs)

    def checked(self, *, seed: int = 0, jobs: int | None = None) -> "Fit":
        """This fit with its checks, which it then prints. One that has no rows or did not converge stays as it is."""
        if self.checks or self.estimation is None or not self.converged:
            return self
        return replace(self, checks=self.check(seed=seed, jobs=jobs), origin=replace(self.origin, seed=seed))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page, checks included."""
        return Result.report(self.checked(), path)

    def lr_test(self, other: "Fit", *, draws: int = 199, seed: int = 0, jobs: int | None = None) -> LikelihoodRatio:
        """The likelihood-ratio test between this fit and one that it contains, or that contains it."""
        if not isinstance(other, Fit):
            raise HerdstatError("lr_test needs another result of hs.fit.")
        first, second = (fit.with_rows("be tested against another").sample for fit in (self, other))
        call = self.origin.call + call_text(Fit.lr_test, locals())
        return likelihood_ratio(first, second, call, draws, seed, jobs)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the model as JSON, with its groups' labels and effects but none of the rows."""
        from herdstat.model.saving import save_fit

        return save_fit(self, path)

    def with_rows(self, purpose: str) -> Estimation:
        if self.estimation is None:
            raise HerdstatError(f"A saved model holds no rows, so it cannot {purpose}. Fit it again from the data.")
        return self.estimation

    def to_dict(self) -> dict[str, Any]:
        specification, summary = self.core.specification, self.core.summary
        coefficients = self._coefficient_rows()
        return plain(
            {
                "formula": specification.formula,
                "zero": specification.zero,
                "family": self.family,
                "event": self.core.event,
                "multiplier": specification.multiplier,
                "reml": specification.reml,
                "quadrature": summary.points,
                **{name: getattr(self, name) for name in ("n", "loglik", "n_parameters", "aic", "bic", "caic")},
                "converged": self.converged,
                "boundaries": self.boundaries,
                "interval": self.found_intervals.method if self.found_intervals else "wald",
                "coefficients": coefficients,
                "random": self._random_rows(),
                "dispersion": self.dispersion,
                **({"checks": self.checks.to_dict()} if self.checks else {}),
                "notes": self.origin.notes,
            }
        )

    def _coefficient_rows(self) -> list[tables.Row]:
        rows = tables.coefficient_rows(self.core)
        return self.found_intervals.applied(rows, 0) if self.found_intervals else rows

    def _random_rows(self) -> list[tables.Row]:
        rows = tables.random_rows(self.core)
        return self.found_intervals.applied(rows, self.core.estimates.n_coefficients) if self.found_intervals else rows
