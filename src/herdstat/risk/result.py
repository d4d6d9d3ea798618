"""What `hs.fit_risk` returns."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import FitError, HerdstatError, require_choice, require_flag, require_proportion, require_whole
from herdstat.families.accuracy import Accuracy
from herdstat.formula.matrix import INTERCEPT, describe_matrix
from herdstat.results import saved
from herdstat.results.calls import call_text
from herdstat.results.files import PathName, inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.risk.estimates import latent_icc
from herdstat.risk.fitted import FittedRisk, StudyData, StudyFacts
from herdstat.risk.folds import ValidationPlan, assign_folds
from herdstat.risk.opinions import Opinion
from herdstat.risk.prediction import HerdReport, ScoringRequest
from herdstat.risk.saving import SavedRisk
from herdstat.risk.settings import Settings
from herdstat.risk.trust import Trust, learned_for, require_trust
from herdstat.risk.validation import Validation, accuracy_table, held_out_scores, own_study, second_study
from herdstat.runtime.threads import keeps_to_jobs

MOST_RESAMPLES = 100_000
_HANDFUL, _FEWEST_PER_TERM = 20, 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RiskModel(Result):
    """A model of an animal's risk in a new herd. `hs.fit_risk` returns it, and `hs.load` reads one that was saved.

    Try it with `validate`, and use it with `predict`, `predict_herds` and `herd_report`. Its figures are `ratios` and,
    for a Bayesian model that was not loaded, `traces`.
    """

    view: ClassVar[str] = "risk.model"

    fitted: FittedRisk
    """The estimates and the experts' trust, which is all that predicting takes."""
    facts: StudyFacts
    """The size of the development data, and how their columns were coded."""
    study: StudyData | None
    """The development data themselves; None for a model that was loaded."""

    @property
    def settings(self) -> Settings:
        """The options with which the model was fitted."""
        return self.fitted.settings

    @property
    def converged(self) -> bool:
        """Whether the chains passed their checks, or the maximum was found. If not, the model refuses to be used."""
        return self.fitted.estimates.converged

    @property
    def n(self) -> int:
        """The number of animals that the model was fitted to."""
        return self.facts.n

    @property
    def n_herds(self) -> int:
        """The number of herds that the model was fitted to."""
        return self.facts.n_herds

    @property
    def loglik(self) -> float:
        """The log-likelihood at its maximum, or at the mode of the posterior."""
        return self.fitted.estimates.loglik

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each `term`'s `estimate` in log odds, its `se` and 95% limits, and a `label` for people.

        For a Bayesian model they are the posterior's mean, SD and quantiles. A term that was dropped is empty.
        """
        estimates, formula = self.fitted.estimates, self.settings.specification.mean_formula
        numbers = {
            name: np.where(estimates.dropped, np.nan, getattr(estimates, name).coefficients[0])
            for name in ("estimate", "se", "lower", "upper")
        }
        labels = describe_matrix(formula.fixed, self.facts.coding).labels
        return pd.DataFrame({"term": self.facts.terms, **numbers, "label": labels})

    @property
    def ratios(self) -> pd.DataFrame:
        """Each term's odds `ratio` within a herd, with its 95% limits."""
        rows = self.coefficients[lambda rows: rows["term"] != INTERCEPT].reset_index(drop=True).drop(columns="se")
        with np.errstate(over="ignore"):
            rows[["estimate", "lower", "upper"]] = np.exp(rows[["estimate", "lower", "upper"]])
        return rows.rename(columns={"estimate": "ratio"})

    @property
    def variation(self) -> pd.DataFrame:
        """The herd SD, its square and the latent ICC, and the skew if there is one, with 95% limits."""
        estimates = self.fitted.estimates
        sets = estimates.estimate, estimates.lower, estimates.upper
        sds = [each.herd_sd.item() for each in sets]
        rows = {"herd_sd": sds, "herd_variance": [sd**2 for sd in sds], "icc": [latent_icc(sd**2) for sd in sds]}
        if self.settings.is_skewed:
            rows["skew"] = [each.skew.item() for each in sets]
        frame = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper"])
        return frame.reset_index(names="parameter")

    @property
    def herd_sd(self) -> float:
        """The standard deviation of the herd effects, in log odds. A Bayesian model gives the posterior's median."""
        return self.fitted.estimates.estimate.herd_sd.item()

    @property
    def herd_variance(self) -> float:
        """The square of `herd_sd`."""
        return self.herd_sd**2

    @property
    def icc(self) -> float:
        """The herds' share of the variation that the predictors leave, on the latent scale."""
        return latent_icc(self.herd_variance)

    @property
    def nagelkerke_r2(self) -> float:
        """Nagelkerke's R² of the predictors and the herd effects together."""
        return self.facts.nagelkerke_r2

    @property
    def experts(self) -> pd.DataFrame:
        """For each expert and scale, the `trust` that was learned, its 95% limits, and the `cuts` between levels."""
        columns = ["name", "levels", "herds", "trust", "lower", "upper", "cuts", "seems_reversed"]
        frame = pd.DataFrame(map(vars, self.fitted.experts), columns=columns).rename(columns={"name": "expert"})
        return frame.assign(cuts=frame["cuts"].map(list))

    @property
    def parameter_names(self) -> list[str]:
        """The names of the terms, then 'herd_sd', and 'skew' if there is one."""
        return [*self.facts.terms, "herd_sd", *(["skew"] if self.settings.is_skewed else [])]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each parameter's R-hat and effective sample sizes. It is empty for a model by maximum likelihood."""
        sampling = self.fitted.estimates.sampling
        values = sampling.diagnostics.T if sampling else np.empty((0, 3))
        frame = pd.DataFrame(values, columns=["rhat", "ess_bulk", "ess_tail"], copy=True)
        frame.insert(0, "term", self.parameter_names[: len(frame)])
        return frame

    @property
    def divergences(self) -> int | None:
        """How many of the Hamiltonian sampler's paths went astray after warm-up; None if another method was used."""
        sampling = self.fitted.estimates.sampling
        return sampling.divergences if sampling else None

    @property
    def draws(self) -> pd.DataFrame:
        """The posterior sample, with a column for each parameter, indexed by chain and draw.

        A HerdstatError is raised for a model that was loaded, or fitted by maximum likelihood.
        """
        sampling, names = self.fitted.estimates.sampling, self.parameter_names
        if sampling is None or sampling.chains is None:
            raise HerdstatError("Only a Bayesian model has draws, and a saved one does not keep them.")
        counts = range(1, self.settings.chains + 1), range(1, sampling.draws + 1)
        index = pd.MultiIndex.from_product(counts, names=["chain", "draw"])
        return pd.DataFrame(sampling.chains.table()[:, : len(names)], index, names)

    @property
    def caution(self) -> str | None:
        """A sentence if the model rests on only a handful of cases, or of animals that are not; otherwise None."""
        n_terms = sum(term != INTERCEPT for term in self.facts.terms) - int(self.fitted.estimates.dropped.sum())
        rarer = min(self.facts.n_cases, self.n - self.facts.n_cases)
        if rarer >= max(_HANDFUL, _FEWEST_PER_TERM * n_terms):
            return None
        kind = "case" if rarer == self.facts.n_cases else "non-case"
        terms, other_way = (f" for its {n_terms} coefficients", ", or use fewer terms") if n_terms > 1 else ("", "")
        return (
            f"The model rests on only {rarer:,} {kind}{'' if rarer == 1 else 's'}{terms}, which is too few for risks "
            f"that can be relied on. Aim for at least {max(100, 10 * n_terms):,}{other_way}."
        )

    @property
    def remedy(self) -> str:
        """What to try if the fit did not converge."""
        vague, by_ml = self.settings.priors == "vague", self.settings.method == "ml"
        return (
            f"Try {'the Bayesian method' if by_ml else 'the weak priors' if vague else 'more draws'}, or fewer terms."
        )

    def predict(
        self,
        cows: Data,
        opinion: Opinion = None,
        tested: Data | None = None,
        trust: Trust = None,
        *,
        sensitivity: Accuracy | None = None,
        specificity: Accuracy | None = None,
        summary: str = "mean",
        level: float = 0.95,
        with_inputs: bool = False,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """Return each animal's risk. Every herd is taken as new, even if it has the name of a development herd.

        Parameters
        ----------
        cows
            A table with a row for each animal and a column for each predictor.
        opinion
            A table, or a list of tables, with the herd column, `level`, `levels` and optionally `expert`.
        tested
            A table of other animals of the same herds, with their predictors and their results.
        trust
            How far to trust the opinions, from 0 to 1, or a dict of that by expert. By default it is what was learned.
        sensitivity, specificity
            Those of the test behind the results in `tested`, which is otherwise taken as perfect. Each is a proportion,
            or the right results and the number tested, as in `(196, 200)`.
        summary
            `mean` averages the risk over herd effects. `median` is the paper's choice, and `fixed` drops the effect.
        level
            The coverage of the intervals.
        with_inputs
            Whether to put each row's herd and predictors in front.
        sheet
            The sheet of `cows`, if that is a workbook.

        Returns
        -------
        DataFrame
            The `risk` of each row in the order given, and the range from `lower` to `upper` in which it lies. A row
            that cannot be scored is empty, and `attrs["notes"]` says why.

        Raises
        ------
        HerdstatError
            If a column is missing, a level was not seen in fitting, or an expert has no trust.

        Examples
        --------
        >>> import herdstat as hs
        >>> model = hs.fit_risk("ketosis ~ acetone + bhba + (1|herd)", hs.example("ketosis"))
        >>> list(model.predict(hs.example("ketosis", seed=1)))
        ['risk', 'lower', 'upper']
        """
        return self._with_caution(self._request(locals()).of_animals(with_inputs))

    def predict_herds(
        self,
        cows: Data,
        alarm: float = 0.10,
        opinion: Opinion = None,
        tested: Data | None = None,
        trust: Trust = None,
        *,
        sensitivity: Accuracy | None = None,
        specificity: Accuracy | None = None,
        cutoff: float | None = None,
        summary: str = "mean",
        level: float = 0.95,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """Return the prevalence to expect among these animals in each herd, as they will turn out.

        Parameters
        ----------
        cows, opinion, tested, trust, sensitivity, specificity, level, sheet
            These are as for `predict`. For a model with trials, each row of `cows` gives its number of animals.
        alarm
            The prevalence above which a herd raises an alarm.
        cutoff
            The risk above which an animal is flagged. By default it is Youden's cut-off in the development herds.
        summary
            The kind of risk that is set against `cutoff`, as for `predict`.

        Returns
        -------
        DataFrame
            For each herd, its `animals`, the expected `prevalence` with its `lower` and `upper` limits, the probability
            `p_alarm` that it is above `alarm`, and the number of animals `flagged`.

        Raises
        ------
        HerdstatError
            As `predict` does, and if no row names its herd.

        Examples
        --------
        >>> import herdstat as hs
        >>> model = hs.fit_risk("ketosis ~ acetone + bhba + (1|herd)", hs.example("ketosis"))
        >>> list(model.predict_herds(hs.example("ketosis", seed=1), alarm=0.15))
        ['herd', 'animals', 'prevalence', 'lower', 'upper', 'p_alarm', 'flagged']
        """
        return self._with_caution(self._request(locals(), cutoff is None).of_herds(alarm, cutoff)[0])

    def herd_report(
        self,
        cows: Data,
        alarm: float = 0.10,
        opinion: Opinion = None,
        tested: Data | None = None,
        trust: Trust = None,
        *,
        sensitivity: Accuracy | None = None,
        specificity: Accuracy | None = None,
        cutoff: float | None = None,
        summary: str = "mean",
        level: float = 0.95,
        sheet: str | int | None = None,
    ) -> HerdReport:
        """Return what `predict_herds` finds in percentages, plain words and a figure, with a page for each farmer.

        It takes the same arguments as `predict_herds`, and raises the same errors.

        Returns
        -------
        HerdReport
            Print it, or write its pages with `report(path)`. Its `table` is what `predict_herds` returns.

        Examples
        --------
        >>> import herdstat as hs
        >>> model = hs.fit_risk("ketosis ~ acetone + bhba + (1|herd)", hs.example("ketosis"))
        >>> print(model.herd_report(hs.example("ketosis", seed=1).query("herd == 'H001'")))
        How much ketosis to expect in herd H001
        ...
        """
        given = locals()
        table, outlooks = self._request(given, cutoff is None).of_herds(alarm, cutoff)
        inputs = inputs_of(cows, tested, *(opinion if isinstance(opinion, list | tuple) else [opinion]))
        call = self.origin.call + call_text(RiskModel.herd_report, given)
        notes = self._with_caution(table).attrs["notes"]
        origin = replace(self.origin, call=call, notes=tuple(notes), inputs=self.origin.inputs + inputs)
        return HerdReport(
            origin=origin, settings=self.settings, alarm=alarm, level=level, outlooks=outlooks, _table=table
        )

    @keeps_to_jobs
    def validate(
        self,
        data: Data | None = None,
        *,
        scheme: str | None = None,
        folds: int = 10,
        opinion: Opinion = None,
        trust: Trust = None,
        paper: bool = False,
        alarm: float = 0.10,
        least_size: int = 12,
        resamples: int = 1000,
        sheet: str | int | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> Validation:
        """Measure how well the model predicts herds that it has not seen, with and without opinions.

        Parameters
        ----------
        data
            A second table of animals with their outcomes, on which the model is tried as it is.
        scheme
            Without `data`, `cross` holds out every herd in turn, and is the default. `split` holds out a fifth of the
            herds once, and `apparent` holds out none.
        folds
            The number of sets into which cross-validation divides the herds.
        opinion
            Opinions on the herds that are predicted. By default they are those that the model was fitted with.
        trust
            A trust to try for the opinions, beside the one that is learned.
        paper
            Whether to add the methods of Ni et al. (2021) under their names: FREQ, Bayes0, Optimal5 and so on.
        alarm
            The prevalence above which a herd should raise an alarm.
        least_size
            The number of animals from which a herd counts as large.
        resamples
            The number of resamples of herds for the intervals; 0 gives none.
        sheet
            The sheet of `data`, if that is a workbook.
        seed
            The seed of the folds, their samplers and the resamples.
        jobs
            The number of cores for the folds.

        Returns
        -------
        Validation
            With a row of `table` for each way of predicting.

        Raises
        ------
        HerdstatError
            If there are too few herds or cases to hold any out, or if a loaded model is given no `data`.

        Examples
        --------
        >>> import herdstat as hs
        >>> model = hs.fit_risk("ketosis ~ acetone + bhba + (1|herd)", hs.example("ketosis"), hs.example("opinions"))
        >>> model.validate(folds=3).table[["method", "auc"]].round(1)
                  method  auc
        0     No opinion  0.8
        1  Learned trust  0.8
        """
        call, settings = self.origin.call + call_text(RiskModel.validate, locals()), self.settings
        self._require_converged("validate")
        scheme = scheme or ("cross" if data is None else "external")
        require_choice("scheme", scheme, ("cross", "split", "apparent", "external"))
        if (scheme == "external") != (data is not None):
            raise HerdstatError("A second table is validated with scheme='external', and that scheme needs one.")
        require_whole("folds", folds, 2, 10**6)
        require_whole("least_size", least_size, 1, 10**9)
        require_whole("resamples", resamples, 0, MOST_RESAMPLES)
        require_proportion("alarm", alarm)
        require_flag("paper", paper)
        require_trust(trust)
        if data is None:
            study, fitted = own_study(self.study, settings, opinion), self.fitted
        else:
            study, fitted = second_study(self.study, settings, self.facts, data, opinion, sheet), self._with_cutoffs
        names, notes = sorted(study.opinions.frame["expert"].unique()), [*study.notes, *study.opinions.notes]
        if trust is not None and not names:
            raise HerdstatError("trust goes with opinions. Give opinion too, or leave trust out.")
        unknown = [name for name in names if data is not None and not learned_for(name, fitted.experts)]
        if trust is None:
            notes += [f"The model has learned no trust for '{name}'; state one with trust." for name in unknown[:5]]
        fold_of = assign_folds(len(study.animals.labels), scheme, folds, seed)
        plan = ValidationPlan(settings, study, trust, len(unknown) < len(names), paper, alarm, seed, fold_of)
        scores = held_out_scores(plan, fitted, scheme, jobs)
        if lost := int(study.animals.sizes[fold_of >= 0].sum() - scores.animals.sizes.sum()):
            notes.append(
                f"{lost:,} {settings.nouns.animals} were left out, because the {settings.nouns.herds} that their model "
                "was fitted to lack a level, or a combination of levels, that they have."
            )
        return Validation(
            origin=Origin(call, seed, (*filter(None, [self.caution]), *notes), (*self.origin.inputs, *study.inputs)),
            settings=settings,
            scheme=scheme,
            paper=bool(paper),
            alarm=alarm,
            least_size=least_size,
            resamples=resamples,
            scores=scores,
            _table=accuracy_table(scores, resamples, seed),
            _opinions=study.opinions.frame,
            _fold_of=fold_of,
            _index=study.variables.index[scores.rows],
        )

    def save(self, path: PathName) -> Path:
        """Write the model to a .json file that `hs.load` reads, and return its path. It holds no animal and no herd.

        A HerdstatError is raised if the fit did not converge, or the file cannot be written.

        Examples
        --------
        >>> import herdstat as hs
        >>> path = hs.fit_risk("ketosis ~ bhba + (1|herd)", hs.example("ketosis")).save("risk.json")
        >>> hs.load(path).n_herds
        118
        """
        self._require_converged("save a model")
        stored = SavedRisk(self.origin, self._with_cutoffs, self.facts)
        return saved.save(path, "risk", stored, inputs=self.origin.inputs)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return every table by name. The first has the coefficients with their odds ratios beside them."""
        ratios = self.ratios.drop(columns="label").rename(columns={"lower": "ratio_lower", "upper": "ratio_upper"})
        return super().tables() | {"coefficients": self.coefficients.merge(ratios, "left", "term")}

    def to_dict(self) -> dict[str, Any]:
        """Return the model in plain JSON types, as `--json` prints it. A fit that failed has no estimates."""
        settings, sampling = self.settings, self.fitted.estimates.sampling
        found: dict[str, Any] = {"formula": settings.formula, "method": settings.method, "effects": settings.effects}
        found |= {"priors": sampling and settings.priors, "converged": self.converged}
        found |= {name: getattr(self.facts, name) for name in ("event", "n", "n_herds", "n_cases")}
        names = ("coefficients", "ratios", "variation", "herd_sd", "herd_variance", "icc", "nagelkerke_r2", "experts")
        found |= {name: getattr(self, name) if self.converged else None for name in names}
        found |= {"sampler": sampling and sampling.sampler, "chains": sampling and settings.chains}
        found |= {"draws": sampling and sampling.draws, "divergences": self.divergences, "loglik": self.loglik}
        return plain(found | {"diagnostics": self.diagnostics, "caution": self.caution, "notes": self.origin.notes})

    @cached_property
    def _with_cutoffs(self) -> FittedRisk:
        if self.study is None:
            return self.fitted
        return self.fitted.with_cutoffs(self.study.animals, self.study.opinions.frame, None, paper=True)

    def _request(self, arguments: dict[str, Any], needs_cutoffs: bool = False) -> ScoringRequest:
        self._require_converged("predict")
        arguments = arguments | {"fitted": self._with_cutoffs if needs_cutoffs else self.fitted, "facts": self.facts}
        return ScoringRequest(**{each.name: arguments[each.name] for each in fields(ScoringRequest)})

    def _with_caution(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs["notes"] = [*filter(None, [self.caution]), *frame.attrs["notes"]]
        return frame

    def _require_converged(self, purpose: str) -> None:
        if not self.converged:
            raise FitError(f"This fit did not converge, so it cannot be used to {purpose}. {self.remedy}")
