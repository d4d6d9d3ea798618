"""How well a risk model predicts herds that it has not seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.errors import DataError, HerdstatError
from herdstat.model.extrapolation import far_outside
from herdstat.results.result import Result, plain
from herdstat.risk.accuracy import MEASURES, HerdSums, resampled_limits
from herdstat.risk.animals import in_named_herds, read_results
from herdstat.risk.estimates import latent_icc
from herdstat.risk.estimation import flat_mode
from herdstat.risk.fitted import NO_OPINION, FittedRisk, StudyData, StudyFacts, true_levels
from herdstat.risk.folds import HeldOutScores, ValidationPlan
from herdstat.risk.opinions import Opinion, read_opinions
from herdstat.risk.scoring import most_without_alarm
from herdstat.risk.settings import Settings
from herdstat.runtime.arrays import Bools, Ints
from herdstat.runtime.parallel import parallel_map
from herdstat.runtime.seeds import generator

_LEAST_HERDS = 4
_SHEET_ROWS = 1_000_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Validation(Result):
    """The accuracy of a risk model in herds that it has not seen. `RiskModel.validate` returns it.

    Printing it gives the accuracy in words, and `table` holds every measure. Its figures are `roc`, `calibration` and,
    with opinions, `experts`.
    """

    view: ClassVar[str] = "risk_validation.validation"

    settings: Settings
    """The options with which the model was fitted."""
    scheme: str
    """How the herds were chosen: cross, split, external or apparent."""
    paper: bool
    """Whether the methods of Ni et al. (2021) are among the rows."""
    alarm: float
    """The prevalence above which a herd should raise an alarm."""
    least_size: int
    """The number of animals from which a herd counts as large."""
    resamples: int
    """The number of resamples of herds behind the intervals."""
    scores: HeldOutScores
    """The predictions as arrays, with the ranks and log odds by which those of different folds compare."""
    _table: pd.DataFrame
    _opinions: pd.DataFrame
    _fold_of: Ints
    _index: pd.Index

    @property
    def n(self) -> int:
        """The number of animals that were predicted."""
        return int(self.scores.animals.sizes.sum())

    @property
    def n_herds(self) -> int:
        """The number of herds that were predicted."""
        return int(np.count_nonzero(self.scores.animals.sizes))

    @property
    def folds(self) -> int:
        """The number of sets of herds that were predicted in turn."""
        return self.scores.cutoffs.shape[1]

    @property
    def prevalence(self) -> float:
        """The share of the predicted animals that were cases."""
        return float(self.scores.animals.cases.sum() / self.n)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each `method`, with each measure and its 95% limits, as in `auc`, `auc_lower` and `auc_upper`.

        The methods are 'No opinion' and, with opinions, 'Learned trust' and 'Stated trust'. With `paper=True` the
        paper's come too, of which a `bound` has seen the outcomes.
        """
        return self._table.copy()

    @property
    def alarms(self) -> pd.DataFrame:
        """The herds that each method rightly and wrongly put above the alarm level.

        By the `rule` 'probability' a herd is put there when that is more likely than not, and `coverage` is the share
        of herds within their 95% interval. By the paper's 'count' it is when enough animals are above the cut-off.
        """
        animals, present = self.scores.animals, self.scores.animals.sizes > 0
        sizes, cases = animals.sizes[present], animals.totals(animals.cases)[present]
        most, rows = most_without_alarm(sizes, self.alarm), []

        def tally(name: str, rule: str, raised: Bools, **more: float) -> None:
            high = cases > most
            kinds = {"hits": raised & high, "misses": ~raised & high}
            kinds |= {"false_alarms": raised & ~high, "quiet": ~raised & ~high}
            rows.append({"method": name, "rule": rule} | {key: int(each.sum()) for key, each in kinds.items()} | more)

        for name, flags in zip(self.scores.names, self.scores.flags, strict=True):
            flagged = animals.totals(flags[0] * animals.trials)[present]
            tally(name, "count", flagged > most, exact=int((flagged == cases).sum()))
        for name, outlook in self.scores.outlooks.items():
            lower, upper, chance = outlook[:, present]
            seen = cases / sizes
            tally(name, "probability", chance > 0.5, coverage=np.mean((lower <= seen) & (seen <= upper)))
        return pd.DataFrame(rows).astype({"exact": "Int64"})

    @property
    def opinions(self) -> pd.DataFrame:
        """Each opinion beside its herd's observed `prevalence`, and whether it `agrees` with the herd's rank."""
        animals, frame = self.scores.animals, self._opinions
        frame = frame[animals.sizes[frame["herd"]] > 0].sort_values(["expert", "levels", "herd"], ignore_index=True)
        herd, level, agrees = frame["herd"].to_numpy(), frame["level"].to_numpy(), np.zeros(len(frame), bool)
        for levels in frame["levels"].unique().tolist():
            herds, lowest, highest = true_levels(animals, levels)
            places = np.searchsorted(herds, herd)
            agrees |= (frame["levels"].to_numpy() == levels) & (lowest[places] <= level) & (level <= highest[places])
        sizes, cases = animals.sizes[herd], animals.totals(animals.cases)[herd].astype(int)
        labels = np.array(animals.labels, object)[herd]
        return frame.assign(herd=labels, animals=sizes, cases=cases, prevalence=cases / sizes, agrees=agrees)

    @property
    def levels(self) -> pd.DataFrame:
        """How many herds each expert put in each level, and the prevalence in those herds."""
        groups = self.opinions.groupby(["expert", "levels", "level"], as_index=False)
        table = groups.agg(herds=("herd", "size"), animals=("animals", "sum"), cases=("cases", "sum"))
        return table.assign(prevalence=table["cases"] / table["animals"])

    @property
    def agreement(self) -> pd.DataFrame:
        """How often each expert's level fits the observed prevalence, in small and in `large` herds."""
        opinions = self.opinions.assign(large=lambda rows: rows["animals"] >= self.least_size)
        groups = opinions.groupby(["expert", "levels", "large"], as_index=False)
        return groups.agg(herds=("agrees", "size"), agreed=("agrees", "sum"), share=("agrees", "mean"))

    @property
    def subsets(self) -> pd.DataFrame:
        """The measures on all herds, on the large ones and on those with a case, and the variance among those herds."""
        return self._subsets.copy()

    @cached_property
    def _subsets(self) -> Any:
        animals, tables = self.scores.animals, []
        subsets = {
            f"all {self.settings.nouns.herds}": animals.sizes > 0,
            f"at least {self.least_size} {self.settings.nouns.animals}": animals.sizes >= self.least_size,
            "at least one case": animals.totals(animals.cases) > 0,
        }
        for name, herds in subsets.items():
            part, variance = self.scores.in_herds(herds), np.nan
            table = pd.DataFrame({"method": part.names, "bound": part.bounds})
            if part.animals.has_both_outcomes:
                table = accuracy_table(part, 0, 0).drop(columns="cutoff")
                if herds.sum() > 1 and part.animals.has_mixed_herd and (found := flat_mode(part.animals)) is not None:
                    variance = round(found.herd_sd.item() ** 2, 4)
            about = {"subset": name, "herds": int(herds.sum()), "animals": int(part.animals.sizes.sum())}
            about |= {"herd_variance": variance, "icc": latent_icc(variance)}
            tables.append(pd.DataFrame(about, index=table.index).join(table))
        return pd.concat(tables, ignore_index=True)

    @property
    def predictions(self) -> pd.DataFrame:
        """Each row's `herd`, `fold` and `outcome`, its `trials` if it has any, and its risk by each method."""
        animals = self.scores.animals
        columns = {"herd": np.array(animals.labels, object)[animals.herd], "fold": self._fold_of[animals.herd] + 1}
        columns["outcome"] = animals.cases.astype(int)
        if self.settings.specification.has_trials:
            columns["trials"] = animals.trials.astype(int)
        return pd.DataFrame(columns | dict(zip(self.scores.names, self.scores.risks, strict=True)), index=self._index)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return every table by name, with `table` first. `predictions` is left out if no sheet could hold it."""
        return {name: frame for name, frame in super().tables().items() if len(frame) <= _SHEET_ROWS}

    def to_dict(self) -> dict[str, Any]:
        """Return the result in plain JSON types, as `--json` prints it, without the single predictions and opinions."""
        facts = ("scheme", "paper", "folds", "n", "n_herds", "prevalence", "alarm", "least_size", "resamples")
        tables = ("table", "alarms", "levels", "agreement", "subsets")
        return plain({name: getattr(self, name) for name in (*facts, *tables)} | {"notes": self.origin.notes})


def accuracy_table(found: HeldOutScores, resamples: int, seed: int) -> pd.DataFrame:
    """With no resamples it has no limits."""
    baseline = found.risks[found.names.index(NO_OPINION)]
    arrays = zip(found.risks, found.ranks, found.log_odds, found.flags, strict=True)
    methods = [HerdSums(found.animals, risk, rank, log_odds, flags, baseline) for risk, rank, log_odds, flags in arrays]
    values = np.array([method.measures(method.sums.sum(axis=1)) for method in methods])
    limits = resampled_limits(methods, found.noise, resamples, generator(seed, 4)) if resamples else None
    columns = {"method": found.names, "bound": found.bounds}
    for place, name in enumerate(MEASURES):
        columns[name] = values[:, place]
        if limits is not None:
            columns[f"{name}_lower"], columns[f"{name}_upper"] = limits[:, place].T
    return pd.DataFrame(columns | {"cutoff": found.cutoffs[:, :, 0].mean(axis=1)})


def own_study(study: StudyData | None, settings: Settings, opinion: Opinion) -> StudyData:
    if study is None:
        raise HerdstatError(
            "A saved model holds no animals, so it can be validated only on a second table. Give one, or fit it again."
        )
    if opinion is None:
        return study
    table, labels = study.variables.table, study.animals.labels
    return replace(study, opinions=read_opinions(opinion, settings.herd_column, table, labels))


def second_study(
    first: StudyData | None,
    settings: Settings,
    facts: StudyFacts,
    data: Data,
    opinion: Opinion,
    sheet: str | int | None,
) -> StudyData:
    every, variables = read_results(settings, facts.coding, data, sheet)
    animals, notes = in_named_herds(every, variables, settings.herd_column)
    herds = settings.nouns.herds
    notes += far_outside(facts.ranges, variables, "risks")[1]
    if (seen := pd.Index(animals.labels).isin(first.animals.labels if first else [])).any():
        notes.append(
            f"{seen.sum():,} of these {len(seen):,} {herds} have the name of one that the model was fitted to. If they "
            f"are the same {herds}, the accuracy is too hopeful for new ones."
        )
    opinions = read_opinions(opinion, settings.herd_column, variables.table, animals.labels)
    return StudyData(variables.take(every.herd >= 0, keep_levels=True), animals, opinions, tuple(notes))


def held_out_scores(plan: ValidationPlan, fitted: FittedRisk, scheme: str, jobs: int | None) -> HeldOutScores:
    """An external validation takes `fitted` as it is, so that must have its cut-offs."""
    animals, opinions, nouns = plan.study.animals, plan.study.opinions.frame, plan.settings.nouns
    if scheme in ("cross", "split"):
        if len(animals.labels) < _LEAST_HERDS:
            raise DataError(
                f"Holding {nouns.herds} out needs at least {_LEAST_HERDS} of them, and there are {len(animals.labels)}."
            )
        numbers = range(plan.fold_of.max() + 1)
        folds = parallel_map(plan.refit_and_score, numbers, jobs=jobs, label="Folds", threads=True)
    else:
        if scheme == "apparent":
            fitted = fitted.with_experts(animals, opinions).with_cutoffs(animals, opinions, plan.trust, plan.paper)
        folds = [plan.score(fitted, np.arange(len(animals)))]
    found = HeldOutScores.of(animals, folds)
    if not found.animals.has_both_outcomes:
        raise DataError(
            f"Among the {found.animals.sizes.sum():,} {nouns.animals} that could be predicted, the outcome has only "
            f"one value, so accuracy cannot be measured. Validate on more {nouns.herds}, or with fewer terms."
        )
    return found
