"""A fitted model, as users see it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import HerdstatError, require_choice, require_proportion, require_whole
from herdstat.families.table import DISPERSION, EXTRA
from herdstat.model import parameters
from herdstat.model.checks import Checks, check
from herdstat.model.description import DescribedRows, Description
from herdstat.model.estimation import Estimation
from herdstat.model.extrapolation import far_outside
from herdstat.model.fitted import Model
from herdstat.model.hypotheses import LikelihoodRatio, likelihood_ratio
from herdstat.model.inference import Inferred
from herdstat.model.means import CONTRAST_COLUMNS, Means, Procedure, adjusted_means, axis_of
from herdstat.model.outcome import weights_of
from herdstat.model.parameters import Intervals, Row
from herdstat.model.prediction import predict_rows, prediction_notes
from herdstat.model.rows import fitted_rows, in_input_order, placed_rows, read_predictors
from herdstat.model.saving import save_model
from herdstat.model.simulation import Simulator, batches_of, bootstrap
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Result, plain
from herdstat.runtime.threads import keeps_to_jobs

MOST_SIMULATED_VALUES = 500_000_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """A fitted model. `hs.fit` returns it, and `hs.load` reads one that was saved.

    Printing it gives the effects in words and then in tables. Start from `tests` and `means`; `coefficients` and
    `ratios` hold the parameters themselves.
    """

    view: ClassVar[str] = "model.fit"

    model: Model
    """The specification and the estimates, which is all that predicting takes."""
    description: Description
    """What only the rows could tell: the groups, the zeros, the tests of terms and the means behind the headline."""
    estimation: Estimation | None
    """The fit with its rows; None for a model that was loaded."""
    found_intervals: Intervals | None = None
    """Profile or bootstrap intervals, if those were asked for."""
    checks: Checks | None = None
    """The checks, once `checked` has added them."""

    @property
    def family(self) -> str:
        """The name of the family, such as 'negbin'."""
        return self.model.family.name

    @property
    def n(self) -> int:
        """The number of rows that were fitted, each counted as often as its weight says."""
        return self.model.summary.n

    @property
    def converged(self) -> bool:
        """Whether the maximum was found. A fit that did not converge refuses to be used."""
        return self.model.summary.converged

    @property
    def loglik(self) -> float:
        """The log-likelihood, which is the restricted one for a fit by REML."""
        return self.model.summary.loglik

    @property
    def n_parameters(self) -> int:
        """The number of estimated parameters, with variances and the dispersion counted."""
        return self.model.summary.n_parameters

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self.loglik + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of rows as the sample size."""
        return -2 * self.loglik + self.n_parameters * math.log(self.n)

    @property
    def caic(self) -> float:
        """The consistent AIC, which is the BIC plus the number of parameters."""
        return self.bic + self.n_parameters

    @property
    def dispersion(self) -> float | None:
        """θ, φ, ν, the shape or the residual SD.

        It is None if the family has none, it has a formula, or it is infinite.
        """
        return self._own_parameter(DISPERSION) if self.model.family.dispersion else None

    @property
    def power(self) -> float | None:
        """The power p of a Tweedie model, whose variance is φμ^p; None for other families."""
        return self._own_parameter(EXTRA) if self.model.family.dispersion else None

    @property
    def interval(self) -> str:
        """How the intervals were found: t, wald, profile or bootstrap."""
        return self._intervals.method

    @property
    def boundaries(self) -> tuple[str, ...]:
        """A sentence for each estimate that lies on the edge of what the model allows."""
        return self.model.boundaries

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient's `part`, `term`, `estimate`, `se`, `df`, 95% limits and `p`, and a `label` for people.

        An infinite estimate has one finite limit and no standard error. One that cannot be estimated is empty.
        """
        return pd.DataFrame(
            self._coefficient_rows, columns=["part", "term", "estimate", "se", "df", "lower", "upper", "p", "label"]
        )

    @property
    def ratios(self) -> pd.DataFrame:
        """The rate and odds ratios, and in a two-part model the ratios of overall means, whose `part` is 'overall'."""
        rows = parameters.ratio_rows(self.model, self._coefficient_rows)
        labels = {row["term"]: row["label"] for row in rows}
        rows += [
            {"part": "overall", "kind": "ratio of overall means", "label": labels[each.term]} | vars(each)
            for each in self.description.overall
        ]
        return pd.DataFrame(rows, columns=["part", "term", "kind", "ratio", "lower", "upper", "p", "label"])

    @property
    def tests(self) -> pd.DataFrame:
        """One test for each `term`, with its `df`, F `statistic`, `residual_df` and `p`.

        A factor or spline is tested as a whole, and the two parts of a two-part model together. A term's test ignores
        the interactions that contain it (type II). Beside an infinite coefficient, or extra zeros too few to fix their
        part, it is a likelihood-ratio test, which `by_likelihood` marks. The statistic is then that ratio on the scale
        of F, and `p` allows for the boundary.
        """
        self.model.require_converged("test its terms")
        return pd.DataFrame(
            map(vars, self.description.tests),
            columns=["term", "df", "statistic", "residual_df", "p", "label", "by_likelihood"],
        )

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients, in their order.

        Those outside the mean part are named `part: term`.
        """
        self.model.require_converged("give a covariance")
        rows, estimates = self._coefficient_rows, self.model.estimates
        names = [row["term"] if row["part"] == "mean" else f"{row['part']}: {row['term']}" for row in rows]
        usable = np.where(estimates.unidentified[: len(rows)], np.nan, 1.0)
        return pd.DataFrame(estimates.covariance[: len(rows), : len(rows)] * np.outer(usable, usable), names, names)

    @property
    def random(self) -> pd.DataFrame:
        """Each random effect's `sd` with its 95% limits, and its `correlations` with the group's earlier effects.

        A serial term also has `rho`, the correlation of two effects one unit of time apart.
        """
        rows = parameters.random_rows(self.model, self._intervals)
        columns = ["part", "group", "term", "sd", "variance", "levels", "correlations", "lower", "upper"]
        return pd.DataFrame(rows, columns=[*columns, "rho"] if any("rho" in row for row in rows) else columns)

    @property
    def shapes(self) -> pd.DataFrame:
        """The family's own parameters, such as θ, each with its `estimate` and 95% limits."""
        return pd.DataFrame(
            parameters.shape_rows(self.model, self._intervals), columns=["term", "estimate", "lower", "upper"]
        )

    @property
    def effects(self) -> pd.DataFrame:
        """Each group's own `effect` on the scale of the linear predictor, with its `sd` and 95% limits."""
        self.model.require_converged("give its groups' effects")
        return parameters.effect_table(self.model)

    @keeps_to_jobs
    def means(
        self,
        of: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
        against: object = None,
        *,
        data: Data | None = None,
        level: float = 0.95,
        interval: str | None = None,
        draws: int = 999,
        sheet: str | int | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> Means:
        """Return the adjusted mean of each level of a column, or the curve over a number, with contrasts.

        A mean sets the named columns in every fitted row, predicts each row for a new herd, and averages. It is on the
        scale of the outcome, such as eggs per gram or prevalence, and takes both parts of a two-part model together.

        Parameters
        ----------
        of
            The column whose levels or values are compared.
        by
            One or more columns within whose levels that is done. A number takes a low, a middle and a high value.
        at
            Values for columns, as in `{"age": 3}`. For `of` and `by` it may give several, as in `{"age": [1, 5]}`.
        against
            The level of `of` that all others are set against. By default each is set against each earlier one.
        data
            The rows to average over, in place of the fitted ones. A loaded model holds none, and needs them.
        level
            The coverage of the intervals.
        interval
            `profile` or `bootstrap`, in place of the fit's t or Wald intervals.
        draws
            The number of refits for the bootstrap.
        sheet
            The sheet of `data`, if that is a workbook.
        seed
            The seed of the bootstrap.
        jobs
            The number of cores for the bootstrap.

        Returns
        -------
        Means
            With the frames `table` and `contrasts`, and a figure.

        Raises
        ------
        HerdstatError
            If a column is no predictor of the model, or a value is not one of its levels.

        Examples
        --------
        >>> import herdstat as hs
        >>> fit = hs.fit("eggs ~ arm + age + (1|village)", hs.example("eggs"), family="zinb")
        >>> fit.means("arm").contrasts[["level", "against", "ratio"]].round(2)
             level  against  ratio
        0  treated  control   0.69
        """
        call, model = self.origin.call + call_text(Fit.means, locals()), self.model
        model.require_converged("give means")
        require_proportion("level", level)
        if not isinstance(at, Mapping | None):
            raise HerdstatError(f"at must give values by column, as in {{'age': 3}}, not {at!r}.")
        if data is None and self.estimation is None:
            raise HerdstatError(
                "A saved model holds no rows to average over. Give them, as in means('arm', data=frame)."
            )
        sample = self.estimation.sample if self.estimation and data is None else None
        variables = sample.variables if sample else read_predictors(model, data, sheet)
        if not len(variables.rows):
            raise HerdstatError(
                f"No row of {variables.table.source} has all the predictors, so there is nothing to average over."
            )
        at, names = at or {}, [by] if isinstance(by, str) else list(by or ())
        if len({of, *names}) <= len(names):
            raise HerdstatError(f"of and by must name different columns, not {[of, *names]}.")
        axes = [
            axis_of(model, variables, name, at.get(name), "curve" if name == of else "typical") for name in (of, *names)
        ]
        fixed = [
            axis_of(model, variables, name, value) for name, value in at.items() if name != of and name not in names
        ]
        if several := [axis.name for axis in fixed if len(axis) > 1]:
            raise HerdstatError(f"at gives several values for '{several[0]}'. Give one, or name that column in by.")
        reference: int | str | None = "pairs" if axes[0].levels or of in at or len(axes[0]) == 2 else None
        if against is not None:
            chosen = axis_of(model, variables, of, [against])
            values = axes[0].levels or axes[0].numbers
            (value,) = chosen.levels or chosen.numbers
            if value not in values or reference is None:
                raise HerdstatError(
                    f"against must be one of the values of '{of}' that are compared. List those with at."
                )
            reference = values.index(value)
        procedure = Procedure(level, self.estimation)
        if interval not in (
            None,
            self.model.specification.interval if self.model.specification.interval == "wald" else "t",
        ):
            require_choice("interval", interval, ("profile", "bootstrap"))
            estimation = self.with_rows(f"find {interval} intervals")
            refits = bootstrap(estimation, draws, seed, jobs).vectors if interval == "bootstrap" else None
            procedure = Procedure(level, estimation, refits is None, refits)
        found = adjusted_means(model, variables, axes[0], axes[1:], fixed, reference, procedure)
        weights = weights_of(model.specification, variables)
        notes = self.origin.notes if sample else variables.notes
        return Means(
            origin=replace(
                self.origin,
                call=call,
                notes=notes,
                seed=seed if interval == "bootstrap" else None,
                inputs=self.origin.inputs + inputs_of(data),
            ),
            model=model,
            adjusted=found,
            level=level,
            interval=interval or ("wald" if model.specification.interval == "wald" else "t"),
            n=len(variables.rows) if weights is None else int(weights.sum()),
            sample=None if fixed else sample,
            given={axis.name: axis.given(variables) for axis in (*axes, *fixed)},
        )

    @keeps_to_jobs
    def intervals(
        self, method: str = "profile", *, level: float = 0.95, draws: int = 999, seed: int = 0, jobs: int | None = None
    ) -> pd.DataFrame:
        """Return the limits of each coefficient, SD and dispersion, by `profile` likelihood, `bootstrap`, `t` or
        `wald`.

        The bootstrap takes `draws` refits from this `seed`, on `jobs` cores. A HerdstatError is raised if the fit did
        not converge, or if a loaded model is asked for a method that needs the rows.
        """
        estimation = self.estimation if method in ("t", "wald") else self.with_rows(f"find {method} intervals")
        found = parameters.find_intervals(self.model, estimation, method, level, draws, seed, jobs)
        return parameters.interval_table(self.model, found)

    def predict(
        self,
        new: Data | None = None,
        *,
        exceed: float | None = None,
        level: float = 0.95,
        with_inputs: bool = False,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """Return the expected outcome of each row of `new`, or of the fitted data, in their order.

        A known group uses its own effect, and a new one is averaged over all groups. In a series, a known animal's
        effect at a new time follows from its visits before and after.

        Parameters
        ----------
        new
            A frame or file with the predictors. A row that lacks one is left empty.
        exceed
            Adds `p_exceed`, the chance of an outcome above this.
        level
            The coverage of the intervals, which are for the expected values and not for one animal's outcome.
        with_inputs
            Puts each row's groups and predictors in front.
        sheet
            The sheet of `new`, if that is a workbook.

        Returns
        -------
        pandas.DataFrame
            With `mean`, `lower` and `upper`. A binomial model adds the `probability` of one trial, a count model
            `p_zero`, and an ordinal model the chance of each score, as `p_1` and so on. `attrs["notes"]` has any notes.
            If a number lies far outside its fitted range, the column `extrapolated` marks those rows.

        Raises
        ------
        HerdstatError
            If a predictor is missing, a level was not seen in fitting, or the fit did not converge.

        Examples
        --------
        >>> import herdstat as hs, pandas as pd
        >>> fit = hs.fit("eggs ~ arm + (1|village)", hs.example("eggs"), family="zinb")
        >>> fit.predict(pd.DataFrame({"arm": ["control"], "village": ["elsewhere"]}))[["mean", "p_zero"]].round(1)
           mean  p_zero
        0   3.4     0.7
        """
        self.model.require_converged("predict")
        if new is None:
            sample = self.with_rows("predict its own rows").sample
            rows, variables = fitted_rows(sample), sample.variables
        else:
            rows = placed_rows(self.model, variables := read_predictors(self.model, new, sheet))
        frame = predict_rows(self.model, rows, exceed, level)
        beyond, notes = far_outside(self.model.particulars.ranges, variables, "predictions")
        notes += prediction_notes(frame)
        if beyond:
            frame["extrapolated"] = np.logical_or.reduce(beyond)
        frame = in_input_order(frame, variables, self.model.specification.formulas if with_inputs else ())
        frame.attrs["notes"] = notes + frame.attrs["notes"]
        return frame

    def simulate(self, n: int = 1, *, new_groups: bool = True, seed: int = 0) -> pd.DataFrame:
        """Return `n` columns of outcomes simulated for the fitted rows, with new group effects unless `new_groups` is
        off.

        A row with a weight is repeated that often. A HerdstatError is raised for a loaded model, which has no rows.
        """
        self.model.require_converged("simulate")
        require_whole("n", n, 1, max(1, MOST_SIMULATED_VALUES // self.n))
        estimation = self.with_rows("simulate").repeated("simulate")
        model = self.model if estimation is self.estimation else Model.of(estimation)
        rows, simulator, draws = fitted_rows(estimation.sample), Simulator.of(estimation), np.empty((n, self.n))
        if not new_groups:
            simulator = replace(simulator, fixed=rows.predictors(model, model.estimates.vector).centres, terms=[])
        for batch in batches_of(n, self.n):
            draws[batch.start : batch.stop] = simulator.batch(seed, batch)
        draws *= rows.multiplier
        names = [f"simulated_{index + 1}" for index in range(n)]
        return pd.DataFrame(draws.T, columns=names, index=estimation.sample.variables.index, copy=False)

    @keeps_to_jobs
    def check(self, *, simulations: int | None = None, seed: int = 0, jobs: int | None = None) -> Checks:
        """Return the checks of this fit against outcomes simulated from it, each with a verdict and advice.

        They cover the dispersion, the zeros, serial correlation, changing spread, missed curves and outliers, where
        those apply. By default as many `simulations` are made as it takes to settle them, from this `seed` and on
        `jobs` cores. A HerdstatError is raised for a loaded model, which has no rows.
        """
        origin = replace(self.origin, call=self.origin.call + call_text(Fit.check, locals()))
        self.with_rows("be checked")
        assert isinstance(self.description, DescribedRows)
        return check(self.description, origin, simulations, seed, jobs)

    def checked(self, *, seed: int = 0, jobs: int | None = None) -> "Fit":
        """Return this fit with its checks, which it then prints.

        One that has no rows or did not converge stays as it is.
        """
        if self.checks or self.estimation is None or not self.converged:
            return self
        return replace(self, checks=self.check(seed=seed, jobs=jobs), origin=replace(self.origin, seed=seed))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page, with the checks, and return its path."""
        return Result.report(self.checked(), path)

    @keeps_to_jobs
    def lr_test(self, other: "Fit", *, draws: int = 199, seed: int = 0, jobs: int | None = None) -> LikelihoodRatio:
        """Return the likelihood-ratio test between this fit and one that it contains, or that contains it.

        Both are fitted again by ML on the rows that they share. Where no formula gives the p-value, it comes from
        `draws` refits of outcomes simulated from this `seed`. A HerdstatError is raised if neither contains the other.
        """
        if not isinstance(other, Fit):
            raise HerdstatError("lr_test needs another result of hs.fit.")
        first, second = (fit.with_rows("be tested against another").sample for fit in (self, other))
        return likelihood_ratio(first, second, self.origin.call + call_text(Fit.lr_test, locals()), draws, seed, jobs)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the model as JSON, with its groups' labels and effects but none of the rows, and return the path."""
        self.model.require_converged("save a model")
        return save_model(path, self.model, self.description, self.found_intervals, self.origin)

    def with_rows(self, purpose: str) -> Estimation:
        """Return `estimation`, or raise a HerdstatError that says that a loaded model cannot serve this purpose."""
        if self.estimation is None:
            raise HerdstatError(f"A saved model holds no rows, so it cannot {purpose}. Fit it again from the data.")
        return self.estimation

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return every table by name. The first, `estimates`, has the coefficients with the ratios beside them."""
        ratios = self.ratios.rename(columns={"lower": "ratio_lower", "upper": "ratio_upper"})
        is_overall = ratios["part"] == "overall"
        joined = self.coefficients.merge(ratios[~is_overall].drop(columns=["p", "label"]), "left", ["part", "term"])
        found = {
            "estimates": pd.concat([joined, ratios[is_overall]], ignore_index=True)
            if len(ratios)
            else self.coefficients
        }
        found |= {
            name: getattr(self, name) for name in ("ratios", "tests", "coefficients", "random", "shapes", "effects")
        }
        found["contrasts"] = self._contrasts()
        found["random"] = found["random"].assign(
            correlations=[", ".join(map(str, each)) for each in found["random"]["correlations"]]
        )
        return {
            name: frame
            for name, frame in (found | ({"checks": self.checks.table} if self.checks else {})).items()
            if len(frame)
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the options, the criteria, the coefficients, the variances and the notes in plain JSON types."""
        specification, summary = self.model.specification, self.model.summary
        return plain(
            {
                "formula": specification.formula,
                "zero": specification.zero,
                "family": self.family,
                "event": self.model.meaning.event,
                "multiplier": specification.multiplier,
                "reml": specification.reml,
                "integration": summary.integration,
                "quadrature": summary.points,
                **{name: getattr(self, name) for name in ("n", "loglik", "n_parameters", "aic", "bic", "caic")},
                **{name: getattr(self, name) for name in ("converged", "boundaries", "interval")},
                "coefficients": self._coefficient_rows,
                "random": parameters.random_rows(self.model, self._intervals),
                "dispersion": self.dispersion,
                **({} if self.power is None else {"power": self.power}),
                **({"checks": self.checks.to_dict()} if self.checks else {}),
                "notes": self.origin.notes,
            }
        )

    def _contrasts(self) -> pd.DataFrame:
        """Those behind the headline, with the two means that each compares."""
        rows = [
            [f"{found.of.name} {label}", *found.means[pair, 0], *row]
            for found in (finding.means for finding in self.description.findings if finding.means)
            for label, pair, row in zip(found.contrast_labels(), found.pairs, found.contrasts.tolist(), strict=True)
        ]
        return pd.DataFrame(rows, columns=["contrast", "mean", "mean_against", *CONTRAST_COLUMNS])

    def _own_parameter(self, variable: int) -> float | None:
        for parameter, place in parameters.own_parameters(self.model):
            value = parameter.reported(parameter.natural(self.model.estimates.vector.item(place))[0])
            if parameter.variable == variable and value < math.inf:
                return value
        return None

    @cached_property
    def _inferred(self) -> Inferred:
        return parameters.infer_coefficients(self.model)

    @cached_property
    def _intervals(self) -> Intervals:
        return self.found_intervals or parameters.usual_intervals(self.model, self._inferred)

    @cached_property
    def _coefficient_rows(self) -> list[Row]:
        return parameters.coefficient_rows(self.model, self._inferred, self._intervals)
