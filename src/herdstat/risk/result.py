"""What `hs.fit_risk` returns."""

from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import FitError, HerdstatError
from herdstat.formula.matrix import INTERCEPT
from herdstat.formula.variables import Coding
from herdstat.results.calls import call_text
from herdstat.results.files import PathName
from herdstat.results.result import Result, plain
from herdstat.risk.development import Learned, Survey
from herdstat.risk.opinions import Opinion
from herdstat.risk.prediction import Request, predict_cows, predict_herds
from herdstat.risk.settings import Settings
from herdstat.risk.summary import Summary, latent_icc
from herdstat.risk.trust import Expert
from herdstat.risk.validation.result import Validation
from herdstat.risk.validation.running import validate
from herdstat.risk.validation.yardsticks import Yardsticks, find_yardsticks
from herdstat.risk.weighing import Trust
from herdstat.runtime.threads import within_jobs

_SUMMARY = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RiskModel(Result):
    view: ClassVar[str] = "risk.model"

    settings: Settings
    coding: Coding
    summary: Summary
    learned: Learned
    survey: Survey | None
    """None once the model has been saved and loaded, when `saved_yardsticks` stands in."""
    saved_yardsticks: Yardsticks | None = None

    @property
    def converged(self) -> bool:
        return self.learned.parameters.converged

    @property
    def n(self) -> int:
        return self.summary.n

    @property
    def n_herds(self) -> int:
        return self.summary.n_herds

    @property
    def loglik(self) -> float:
        """At the maximum of the likelihood, or the mode of the posterior."""
        return self.learned.parameters.loglik

    @property
    def coefficients(self) -> pd.DataFrame:
        """In log odds, with 95% intervals. For a Bayesian model, the posterior's mean, SD and quantiles."""
        frame = pd.DataFrame(self.learned.parameters.summary[:, :-2].T, columns=_SUMMARY)
        frame.insert(0, "term", self.summary.terms)
        return frame

    @property
    def ratios(self) -> pd.DataFrame:
        """Odds ratios within a herd."""
        rows = self.coefficients[lambda frame: frame["term"] != INTERCEPT].reset_index(drop=True)
        with np.errstate(over="ignore"):
            ratios = np.exp(rows[["estimate", "lower", "upper"]])
        return rows[["term"]].join(ratios.rename(columns={"estimate": "ratio"}))

    @property
    def variation(self) -> pd.DataFrame:
        """The herd SD, variance and latent ICC, and the skew if there is one, with 95% intervals."""
        sd, skew = self.learned.parameters.summary[[0, 2, 3], -2:].T
        rows = {"herd_sd": sd, "herd_variance": sd**2, "icc": list(map(latent_icc, sd**2))}
        rows |= {"skew": skew} if self.settings.is_skewed else {}
        frame = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper"])
        return frame.reset_index(names="parameter")

    @property
    def herd_sd(self) -> float:
        return float(self.learned.parameters.estimate[-2])

    @property
    def herd_variance(self) -> float:
        return self.herd_sd**2

    @property
    def icc(self) -> float:
        """On the latent scale."""
        return latent_icc(self.herd_variance)

    @property
    def nagelkerke_r2(self) -> float:
        """Of the predictors and herd effects together."""
        return self.summary.nagelkerke_r2

    @property
    def experts(self) -> pd.DataFrame:
        """For each expert and scale, the trust that was learned, its 95% interval, and the cuts between levels."""
        columns = [field.name for field in fields(Expert)]
        return pd.DataFrame(map(asdict, self.learned.experts), columns=columns).rename(columns={"name": "expert"})

    @property
    def parameter_names(self) -> list[str]:
        return [*self.summary.terms, "herd_sd", *["skew"] * self.settings.is_skewed]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample sizes; empty for maximum likelihood."""
        found = self.learned.parameters.diagnostics
        frame = pd.DataFrame(np.empty((0, 3)) if found is None else found.T, columns=["rhat", "ess_bulk", "ess_tail"])
        frame.insert(0, "term", self.parameter_names[: len(frame)])
        return frame

    @property
    def draws(self) -> pd.DataFrame:
        """The posterior sample, with a column for each parameter, indexed by chain and draw."""
        chains, names = self.learned.parameters.chains, self.parameter_names
        if chains is None:
            raise HerdstatError("Only a Bayesian model has draws, and a saved one does not keep them.")
        index = pd.MultiIndex.from_product([range(1, size + 1) for size in chains.shape[:2]], names=["chain", "draw"])
        return pd.DataFrame(chains.reshape(len(index), -1)[:, : len(names)], index, names, copy=True)

    @cached_property
    def yardsticks(self) -> Yardsticks:
        if self.saved_yardsticks:
            return self.saved_yardsticks
        assert self.survey
        return find_yardsticks(self.learned, self.survey.cows, self.survey.opinions.frame, None, self.settings.seed)

    def predict(
        self,
        cows: Data,
        opinion: Opinion = None,
        tested: Data | None = None,
        trust: Trust = None,
        *,
        summary: str = "mean",
        level: float = 0.95,
        with_inputs: bool = False,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """Each animal's `risk`, and the range `lower` to `upper` in which it lies. Every herd is taken as new.

        Args:
            cows: A row for each animal, with the predictors.
            opinion: A table, or a list of them, with the herd column, `level`, `levels` and optionally `expert`.
            tested: Other animals of the same herds, with their outcomes.
            trust: From 0 to 1, or a dict by expert. By default it is what the model learned.
            summary: mean; median, as in the paper; or fixed, which drops the herd effect.
            level: Of the interval.
            with_inputs: Put each row's herd and predictors in front.
            sheet: A workbook's sheet.
        """
        self._require_converged("predict")
        return predict_cows(self, Request(cows, opinion, tested, trust, summary, level, sheet), with_inputs)

    def predict_herds(
        self,
        cows: Data,
        alarm: float = 0.10,
        opinion: Opinion = None,
        tested: Data | None = None,
        trust: Trust = None,
        *,
        cutoff: float | None = None,
        summary: str = "mean",
        level: float = 0.95,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """For each herd, the `prevalence` among these animals as they will turn out, with its interval.

        `p_alarm` is the probability that it is above `alarm`. `flagged` counts the animals whose risk, by `summary`, is
        above `cutoff`, which by default is Youden's in the development herds. The rest is as for `predict`.
        """
        self._require_converged("predict")
        return predict_herds(self, Request(cows, opinion, tested, trust, summary, level, sheet), alarm, cutoff)

    def validate(
        self,
        data: Data | None = None,
        *,
        scheme: str | None = None,
        folds: int = 10,
        opinion: Opinion = None,
        trust: Trust = None,
        alarm: float = 0.10,
        least_size: int = 12,
        resamples: int = 1000,
        sheet: str | int | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> Validation:
        """The accuracy of every method, side by side.

        Args:
            data: A second table of animals with outcomes, on which to try the model as it is.
            scheme: Without `data`: cross (herd-wise cross-validation, the default), split (80/20, by herd) or apparent.
            folds: For cross-validation.
            opinion: On the herds that are predicted. By default those that the model was fitted with.
            trust: Adds a method that gives the opinions this trust.
            alarm: The prevalence above which a herd should raise an alarm.
            least_size: The animals that a herd needs to count as large.
            resamples: Of herds, for the intervals.
            sheet: Of `data`.
            seed: For the folds, the sampler and the resamples.
            jobs: Cores for the folds.
        """
        self._require_converged("validate")
        call = call_text(RiskModel.validate, locals())
        with within_jobs(jobs):
            return validate(
                self, call, data, scheme, folds, opinion, trust, alarm, least_size, resamples, sheet, seed, jobs
            )

    def save(self, path: PathName) -> Path:
        """As JSON, without any animal or herd."""
        from herdstat.risk.saving import save_model

        self._require_converged("save a model")
        return save_model(self, path)

    def to_dict(self) -> dict[str, Any]:
        settings, parameters = self.settings, self.learned.parameters
        found: dict[str, Any] = {"formula": settings.formula, "method": settings.method, "effects": settings.effects}
        found |= {"priors": settings.priors if settings.method == "bayes" else None, "converged": self.converged}
        found |= {name: getattr(self.summary, name) for name in ("event", "n", "n_herds", "n_cases")}
        names = [
            "coefficients",
            "ratios",
            "variation",
            "herd_sd",
            "herd_variance",
            "icc",
            "nagelkerke_r2",
            "experts",
        ]
        found |= {name: getattr(self, name) if self.converged else None for name in names}
        sampling = {"sampler": parameters.sampler, "chains": settings.chains, "draws": parameters.n_draws}
        more = {"loglik": self.loglik, "diagnostics": self.diagnostics, "notes": self.origin.notes}
        return plain(found | more | (sampling if parameters.sampler else dict.fromkeys(sampling)))

    def _require_converged(self, purpose: str) -> None:
        if not self.converged:
            raise FitError(f"This fit did not converge, so it cannot be used to {purpose}. {self.remedy}")

    @property
    def remedy(self) -> str:
        """What to try when the fit did not converge."""
        vague, by_ml = self.settings.priors == "vague", self.settings.method == "ml"
        return (
            f"Try {'the Bayesian method' if by_ml else 'the weak priors' if vague else 'more draws'}, or fewer terms."
        )
