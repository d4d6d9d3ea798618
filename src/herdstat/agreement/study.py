"""`hs.icc_study`: how estimators of the ICC behave where the truth is known."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.agreement.design import PAPER_DESIGN, Design, lay_out, nesting, parents_in, stated_truth
from herdstat.agreement.replicates import MOST_REPLICATES, Experiment, replicate
from herdstat.data.checks import Names, as_names
from herdstat.errors import HerdstatError, require_choice, require_whole
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.arrays import Floats
from herdstat.runtime.threads import keeps_to_jobs

Values = float | Sequence[float]

MOST_SCENARIOS = 1000
_STEPS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_PAPER = {"design": PAPER_DESIGN, "differ": "vet"}
PRESETS: dict[str, dict[str, Any]] = {
    "scenarios": _PAPER
    | {
        "dispersion": (1, 2),
        "intercept": (0, 2),
        "variances": {"dairy": (0.5, 1), "pen": 0.5, "day": 0.2, "vet": (0.1, 0.5)},
    }
    | {"replicates": 100, "estimators": ("reml", "ml", "raw", "sqrt", "log"), "interval": "profile"},
    "grid": _PAPER
    | {"dispersion": (5, 30), "intercept": 0, "variances": {"dairy": _STEPS, "pen": 0.5, "day": 0.2, "vet": _STEPS}}
    | {"replicates": 400, "estimators": ("ml",), "interval": None},
}
_OWN: dict[str, Any] = {"intercept": 0, "replicates": 200, "estimators": ("reml", "ml"), "interval": "profile"}
_BY_PRESET = "preset"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study(Result):
    """How estimators of the ICC behaved on simulated data. `hs.icc_study` returns this."""

    view: ClassVar[str] = "agreement_study.study"

    rows: tuple[Mapping[str, Any], ...]
    """The rows of `table`."""
    varied: tuple[str, ...]
    """The columns of the truths that differ between scenarios."""
    design: str
    """The design, in words."""
    family: str
    """The family that the data were simulated from."""
    replicates: int
    """How many data sets were simulated in each scenario."""
    interval: str | None
    """Which intervals were judged: profile, bootstrap or None."""

    @property
    def table(self) -> pd.DataFrame:
        """By scenario and estimator. Each column that ends in `_se` is a Monte Carlo standard error."""
        return pd.DataFrame(self.rows)

    @property
    def summary(self) -> pd.DataFrame:
        """By estimator, averaged over the scenarios."""
        by_estimator = self.table.groupby("estimator", sort=False)
        summary = by_estimator[["bias", "variance", "mse", "coverage", "width"]].mean()
        for name in list(summary):
            summary[f"{name}_se"] = by_estimator[f"{name}_se"].agg(
                lambda errors: np.sqrt((errors**2).mean() / len(errors))
            )
        return summary.assign(
            least_coverage=by_estimator["coverage"].min(), failed=by_estimator["failed"].sum()
        ).reset_index()

    def to_dict(self) -> dict[str, Any]:
        """Return the design, the summary, the table and the notes in plain JSON types."""
        names = ("design", "family", "replicates", "interval", "summary", "table")
        return plain({name: getattr(self, name) for name in names} | {"notes": self.origin.notes})


@keeps_to_jobs
def icc_study(
    preset: str | None = None,
    *,
    design: Design | None = None,
    variances: Mapping[str, Values] | None = None,
    differ: Names = None,
    family: str = "negbin",
    intercept: Values | None = None,
    dispersion: Values | None = None,
    estimators: Names = None,
    interval: str | None = _BY_PRESET,
    replicates: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Study:
    """Find the bias, variance, mean squared error, coverage and width of estimators of the ICC, by simulation.

    Parameters
    ----------
    preset
        `scenarios` or `grid`, the two studies of Aly et al. (2014). Other arguments override its own.
    design
        The levels of each factor, as in `{"herd": 20, "herd/pen": 3, "vet": 2, "repeats": 1}`, or a table of rows.
    variances
        The true variance of each term, as in `{"herd": 0.5, "pen": 0.3, "vet": [0.1, 0.5]}`. Several values here, in
        `intercept` or in `dispersion` make a scenario of every combination.
    differ
        The factors in which the two measurements differ, as for `icc`.
    family
        Any family that an intercept and a dispersion describe, such as negbin, poisson, gaussian or binomial.
    intercept
        The intercept, on the scale of the linear predictor.
    dispersion
        The family's dispersion as it is reported, such as θ or the residual SD.
    estimators
        Some of reml, which is what `icc` does, reml-paper, ml, raw, sqrt and log.
    interval
        `profile`, `bootstrap` or None. By default it is the profile, but None for the grid.
    replicates
        The number of data sets for each scenario.
    seed
        The seed of the simulation.
    jobs
        The number of cores to use.

    Returns
    -------
    Study
        With a `table` by scenario and estimator, and their `summary`.

    Raises
    ------
    HerdstatError
        If the design lacks a factor of the variances, or an option is out of range.

    Examples
    --------
    >>> import herdstat as hs
    >>> study = hs.icc_study(design={"pen": 20, "repeats": 2}, variances={"pen": 1}, dispersion=2, replicates=5)
    >>> study.table[["estimator", "truth"]].round(2)
      estimator  truth
    0      reml   0.47
    1        ml   0.47
    """
    call = call_text(icc_study, locals())
    given: dict[str, Any] = {"design": design, "variances": variances, "differ": differ, "intercept": intercept}
    given |= {"dispersion": dispersion, "estimators": estimators, "replicates": replicates}
    chosen = {name: value for name, value in given.items() if value is not None}
    chosen |= {} if interval == _BY_PRESET else {"interval": interval}
    if preset is None and design is None and variances is None:
        preset = "scenarios"
    if preset is not None:
        require_choice("preset", preset, PRESETS)
    options = (PRESETS[preset] if preset else _OWN) | chosen
    if "design" not in options or not isinstance(options.get("variances"), Mapping):
        raise HerdstatError("Give a design and its variances, or a preset: scenarios or grid.")
    require_whole("replicates", options["replicates"], 2, MOST_REPLICATES)
    if options["interval"] is not None:
        require_choice("interval", options["interval"], ("profile", "bootstrap"))

    scenarios, experiments = _experiments(options, family, seed)
    found = replicate(experiments, options["replicates"], jobs)
    rows: list[dict[str, Any]] = [
        {"scenario": number, **scenario, "estimator": name}
        | _performance(results[:, place], experiment.truth.moments(experiment.differ).correlation)
        for number, (scenario, experiment, results) in enumerate(zip(scenarios, experiments, found, strict=True), 1)
        for place, name in enumerate(experiment.estimators)
    ]
    failed = sum(row["failed"] for row in rows)
    notes = (f"{failed:,} of {len(rows) * options['replicates']:,} fits failed and were left out.",) if failed else ()
    return Study(
        origin=Origin(call, seed, notes, inputs_of(design)),
        rows=tuple(rows),
        varied=tuple(name for name in scenarios[0] if len({scenario[name] for scenario in scenarios}) > 1),
        design=experiments[0].layout.name,
        family=family,
        replicates=options["replicates"],
        interval=options["interval"],
    )


def _experiments(options: dict[str, Any], family: str, seed: int) -> tuple[list[dict[str, float]], list[Experiment]]:
    terms = list(options["variances"])
    axes = {"dispersion": options.get("dispersion"), "intercept": options["intercept"]}
    axes |= {f"variance_{term}": values for term, values in options["variances"].items()}
    lists = [list(values) if np.ndim(values) else [values] for values in axes.values()]
    if not 0 < math.prod(map(len, lists)) <= MOST_SCENARIOS:
        raise HerdstatError(f"The truths must combine into 1 to {MOST_SCENARIOS:,} scenarios.")
    parents, combinations = nesting(terms) | parents_in(options["design"]), list(product(*lists))
    truths = [
        stated_truth(dict(zip(terms, variances, strict=True)), family, intercept, dispersion, parents)
        for dispersion, intercept, *variances in combinations
    ]
    layout = lay_out(options["design"], truths[0].factors, parents)
    differ, estimators = as_names(options.get("differ")), as_names(options["estimators"])
    experiments = [Experiment(layout, truth, differ, estimators, options["interval"], seed) for truth in truths]
    return [dict(zip(axes, values, strict=True)) for values in combinations], experiments


def _performance(results: Floats, truth: float) -> dict[str, float]:
    estimates, lower, upper = results[np.isfinite(results[:, 0])].T
    errors, size = estimates - truth, len(estimates)
    row = {"truth": truth, "mean": truth + _mean(errors)[0], "failed": len(results) - size}
    covered = np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))
    spread = (errors - _mean(errors)[0]) ** 2 * size / max(size - 1, 1)
    for name, values in {
        "bias": errors,
        "variance": spread,
        "mse": errors**2,
        "coverage": covered,
        "width": upper - lower,
    }.items():
        row[name], row[f"{name}_se"] = _mean(values)
    return row


def _mean(values: Floats) -> tuple[float, float]:
    """With its Monte Carlo standard error."""
    if len(values) < 2:
        return math.nan, math.nan
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))
