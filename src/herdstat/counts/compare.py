"""`hs.compare`: the six count models of Chipeta et al. (2014) on the same rows, ranked."""

import math
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.engine.search import Search
from herdstat.errors import FitError, require_choice
from herdstat.families.catalogue import family_named
from herdstat.model.estimation import estimate
from herdstat.model.fitting import fit_of
from herdstat.model.identifiability import points_for
from herdstat.model.result import Fit
from herdstat.model.sample import Sample, read_sample
from herdstat.model.specification import Specification
from herdstat.results.calls import call_text
from herdstat.results.result import Origin, Result, plain

FAMILIES = ("poisson", "negbin", "zip", "zinb", "hurdle-poisson", "hurdle-negbin")
CRITERIA = ("aic", "bic", "caic")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    view: ClassVar[str] = "counts.comparison"
    ranked: tuple[Fit, ...]
    """The fits that converged, best first."""
    failures: tuple[tuple[str, str], ...]
    """Each other family, with the reason."""
    criterion: str

    @property
    def best(self) -> Fit:
        return self.ranked[0]

    @property
    def fits(self) -> dict[str, Fit]:
        return {fit.family: fit for fit in self.ranked}

    @property
    def table(self) -> pd.DataFrame:
        """`delta` and `weight` are by the criterion. A model that failed comes last, with its reason as `note`."""
        scores = np.array([getattr(fit, self.criterion) for fit in self.ranked])
        deltas = scores - scores.min()
        weights = np.exp(-deltas / 2) / np.exp(-deltas / 2).sum()
        observed = self.best.core.description["zeros"]["observed"]
        rows = [
            {"family": fit.family}
            | {name: getattr(fit, name) for name in ("loglik", "n_parameters", *CRITERIA)}
            | {"delta": delta, "weight": weight, "expected_zeros": fit.core.description["zeros"]["expected"]}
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
        """With the checks of the best model: the best of six may still fit badly."""
        best = self.best.checked(seed=seed, jobs=jobs)
        return replace(self, ranked=(best, *self.ranked[1:]), origin=replace(self.origin, seed=best.origin.seed))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page, checks included."""
        return Result.report(self.checked(), path)

    def save(self, path: str | PathLike[str]) -> Path:
        """Save the best model."""
        return self.best.save(path)

    def to_dict(self) -> dict[str, Any]:
        ranking = {"criterion": self.criterion, "n": self.best.n, "table": self.table}
        return plain(ranking | {"best": self.best.to_dict(), "ratios": self.best.ratios, "notes": self.origin.notes})


def compare(
    formula: str,
    data: Data,
    zero: str | None = None,
    *,
    multiplier: float | str | None = None,
    quadrature: int | None = None,
    criterion: str = "aic",
    sheet: str | int | None = None,
) -> Comparison:
    """Fit Poisson and negative binomial models, plain, zero-inflated and with a hurdle, and rank them.

    Args:
        formula: As for `fit`.
        data: A pandas or polars frame, or the path of a file.
        zero: The formula for the chance of a zero, in the four models that have one.
        multiplier: The number, or column, by which the counts were scaled up.
        quadrature: As for `fit`. All six are integrated alike.
        criterion: aic, bic or caic.
        sheet: A workbook's sheet.
    """
    call = call_text(compare, locals())
    require_choice("criterion", criterion, CRITERIA)
    samples = _samples(
        read_sample(Specification(formula, "zinb", zero, multiplier=multiplier, quadrature=quadrature), data, sheet)
    )
    search = Search(points=samples[0].specification.quadrature)
    fits, failures = [], []
    for sample in samples:
        try:
            fit = fit_of(estimate(sample, search), data, sheet)
        except FitError as error:
            if sample is samples[0]:
                raise  # a fault of the formula itself, which every family shares
            failures.append((sample.specification.family_name, str(error)))
            continue
        if fit.converged and math.isfinite(fit.loglik):
            fits.append(fit)
        else:
            failures.append((fit.family, " ".join(["it did not converge.", *fit.boundaries])))
    if not fits:
        raise FitError("None of the six models converged. Try fewer terms or random effects.")
    fits.sort(key=lambda fit: round(getattr(fit, criterion), 4))
    origin = Origin(call, notes=fits[0].origin.notes, inputs=fits[0].origin.inputs)
    return Comparison(origin=origin, ranked=tuple(fits), failures=tuple(failures), criterion=criterion)


def _samples(inflated: Sample) -> list[Sample]:
    """One for each family, smaller models first, all by Laplace if any must be."""
    model = inflated.specification
    hurdle = inflated.for_model(replace(model, family_name="hurdle-negbin"))
    plain_counts = inflated.for_model(replace(model, family_name="negbin", zero=None))
    by_zeros = {None: plain_counts, "inflated": inflated, "hurdle": hurdle}
    needs_laplace = any(points_for(sample) == 1 for sample in by_zeros.values() if sample.groupings)
    points = 1 if needs_laplace else model.quadrature
    samples = []
    for family in FAMILIES:
        sample = by_zeros[family_named(family).zeros]
        samples.append(
            replace(sample, specification=replace(sample.specification, family_name=family, quadrature=points))
        )
    return samples
