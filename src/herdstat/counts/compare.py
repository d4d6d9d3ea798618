"""`hs.compare`: the families that suit an outcome on the same rows, ranked as in Chipeta et al. (2014)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data, read_table
from herdstat.errors import FitError, require_choice
from herdstat.model.estimation import estimate
from herdstat.model.fitting import fit_of, model_options
from herdstat.model.result import Fit
from herdstat.model.selection import (
    columns_of,
    fitted_alike,
    require_comparable,
    samples_for,
    specified,
    suited_families,
    tighter_family,
)
from herdstat.results.calls import call_text
from herdstat.results.result import Origin, Result, plain

CRITERIA = ("aic", "bic", "caic")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    """Several families fitted to the same rows, and ranked. `hs.compare` returns this."""

    view: ClassVar[str] = "counts.comparison"

    best: Fit
    """The first of the ranking, fitted as `hs.fit` would fit it alone."""
    ranked: tuple[Fit, ...]
    """The fits that converged, best first, all by ML and integrated alike."""
    failures: tuple[tuple[str, str], ...]
    """Each other family, with the reason."""
    criterion: str
    """What they are ranked by: aic, bic or caic."""

    @property
    def fits(self) -> dict[str, Fit]:
        """The ranked fits by the names of their families."""
        return {fit.family: fit for fit in self.ranked}

    @property
    def table(self) -> pd.DataFrame:
        """Each family's log-likelihood, criteria and expected zeros. `delta` and `weight` are by the criterion.

        A model that failed comes last, with its reason as `note`.
        """
        scores = np.array([getattr(fit, self.criterion) for fit in self.ranked])
        deltas = scores - scores.min()
        weights = np.exp(-deltas / 2) / np.exp(-deltas / 2).sum()
        observed = (self.best.description.zeros or (math.nan,))[0]
        rows = [
            {"family": fit.family}
            | {name: getattr(fit, name) for name in ("loglik", "n_parameters", *CRITERIA)}
            | {"delta": delta, "weight": weight, "expected_zeros": (fit.description.zeros or (math.nan,))[-1]}
            | {"observed_zeros": observed, "n": fit.n, "converged": True, "note": " ".join(fit.boundaries)}
            for fit, delta, weight in zip(self.ranked, deltas, weights, strict=True)
        ]
        rows += [
            {
                "family": family,
                "observed_zeros": observed,
                "n": self.best.n,
                "converged": False,
                "note": f"Failed: {why}",
            }
            for family, why in self.failures
        ]
        return pd.DataFrame(rows)

    def checked(self, *, seed: int = 0, jobs: int | None = None) -> "Comparison":
        """Return this comparison with the checks of the best model, since the best of several may still fit badly."""
        best = self.best.checked(seed=seed, jobs=jobs)
        return replace(self, best=best, origin=replace(self.origin, seed=best.origin.seed))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page, with the checks, and return its path."""
        return Result.report(self.checked(), path)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the best model as JSON, and return the path."""
        return self.best.save(path)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the ranking, and then the tables of the best fit."""
        return {"ranking": self.table} | self.best.tables()

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking, the best fit and its ratios in plain JSON types."""
        ranking = {"criterion": self.criterion, "n": self.best.n, "table": self.table}
        return plain(ranking | {"best": self.best.to_dict(), "ratios": self.best.ratios, "notes": self.origin.notes})


def compare(
    formula: str,
    data: Data,
    zero: str | None = None,
    *,
    families: Sequence[str] | None = None,
    correlate: bool | None = None,
    dispersion: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    multiplier: float | str | None = None,
    event: object = None,
    quadrature: int | None = None,
    interval: str = "t",
    criterion: str = "aic",
    sheet: str | int | None = None,
) -> Comparison:
    """Fit the families that suit an outcome to the same rows, and rank them.

    Counts get Poisson and negative binomial models, each plain, zero-inflated and with a hurdle, and `compois` too if
    they vary less than Poisson counts. Proportions get the binomial and the beta-binomial. Positive amounts get the
    Gaussian, log-normal and gamma.

    Parameters
    ----------
    formula, data
        As for `fit`, and so are `correlate`, `dispersion`, `trials`, `weights`, `multiplier`, `event` and `sheet`.
    zero
        The formula for the chance of a zero, in the families that have one.
    families
        The names of the families to rank, in place of those that suit the outcome.
    quadrature
        As for `fit`. All families are integrated alike.
    interval
        `t`, or `wald` for R's normal intervals.
    criterion
        What to rank by: aic, bic or caic.

    Returns
    -------
    Comparison
        With the ranking as `table`, and the fit to use as `best`.

    Raises
    ------
    HerdstatError
        If the formula, an option or a cell cannot be used, the likelihoods are not on one scale, or no family
        converges.

    Examples
    --------
    >>> import herdstat as hs
    >>> hs.compare("eggs ~ arm + age + fishes + (1|village)", hs.example("eggs")).best.family
    'zinb'
    """
    call, options = call_text(compare, locals()), model_options(locals())
    require_choice("criterion", criterion, CRITERIA)
    require_choice("interval", interval, ("t", "wald"))
    table = read_table(data, columns_of(options), sheet=sheet)
    names = (
        suited_families(options, table)
        if families is None
        else [families]
        if isinstance(families, str)
        else list(dict.fromkeys(families))
    )
    samples = samples_for(options, names, table)
    require_comparable(samples)
    fit_alike, fits, failures = fitted_alike(samples), list[Fit](), list[tuple[str, str]]()
    for sample in samples:
        try:
            fit = fit_of(estimation := fit_alike(sample), data, sheet)
        except FitError as error:
            if sample is samples[0]:
                raise  # a fault of the formula itself, which every family shares
            failures.append((sample.family.name, str(error)))
            continue
        if fit.converged and math.isfinite(fit.loglik):
            fits.append(fit)
        else:
            failures.append((fit.family, " ".join(["it did not converge.", *fit.boundaries])))
        if families is None and (tighter := tighter_family(estimation)):
            samples.append(sample.for_model(specified(options, tighter)))
    if not fits:
        raise FitError(f"None of the {len(samples)} models converged. Try fewer terms or random effects.")
    fits.sort(key=lambda fit: round(getattr(fit, criterion), 3))
    origin = Origin(call, notes=fits[0].origin.notes, inputs=fits[0].origin.inputs)
    return Comparison(
        origin=origin,
        best=_as_alone(fits[0], quadrature, data, sheet),
        ranked=tuple(fits),
        failures=tuple(failures),
        criterion=criterion,
    )


def _as_alone(best: Fit, quadrature: int | None, data: Data, sheet: str | int | None) -> Fit:
    """As `fit` would have it, where ranking took a rougher integral, or ML in place of REML."""
    sample = best.with_rows("be ranked").sample
    if sample.specification.quadrature == quadrature and not sample.family.linear:
        return best
    alone = fit_of(estimate(sample.with_options(quadrature=quadrature, reml=sample.family.linear)), data, sheet)
    return alone if alone.converged else best
