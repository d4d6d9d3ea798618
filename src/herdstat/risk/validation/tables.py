"""The tables of a validation, from its predictions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from herdstat.risk.cows import Cows
from herdstat.risk.posterior.likelihood import Likelihood
from herdstat.risk.posterior.maximum import maximise
from herdstat.risk.scoring.herds import most_without_alarm
from herdstat.risk.summary import latent_icc
from herdstat.risk.validation.folds import Scores
from herdstat.risk.validation.measures import MEASURES, Accuracy, resampled_limits
from herdstat.risk.validation.methods import NO_OPINION, true_levels
from herdstat.runtime.arrays import Bools, Floats, Ints
from herdstat.runtime.seeds import generator


@dataclass(frozen=True)
class Predictions:
    """Of all folds together, in the order of the data."""

    cows: Cows
    rows: Ints
    names: list[str]
    bounds: list[bool]
    risks: Floats
    """(methods, cows)"""
    flags: Bools
    """(methods, 3, cows): whether the risk is above each of its own fold's cut-offs."""
    cutoffs: Floats
    """(folds, methods, 3)"""
    outlooks: dict[str, Floats]

    @classmethod
    def of(cls, cows: Cows, folds: list[Scores]) -> "Predictions":
        rows, first = np.concatenate([fold.rows for fold in folds]), folds[0]
        order = np.argsort(rows)
        return cls(
            cows.take(rows[order]),
            rows[order],
            first.names,
            first.bounds,
            np.hstack([fold.risks for fold in folds])[:, order],
            np.concatenate([fold.risks[:, None] > fold.cutoffs[:, :, None] for fold in folds], axis=2)[..., order],
            np.array([fold.cutoffs for fold in folds]),
            {name: np.fmax.reduce([fold.outlooks[name] for fold in folds]) for name in first.outlooks},
        )

    def in_herds(self, wanted: Bools) -> "Predictions":
        kept = wanted[self.cows.herd]
        return replace(self, cows=self.cows.take(kept), risks=self.risks[:, kept], flags=self.flags[..., kept])


def accuracy_table(found: Predictions, resamples: int, seed: int) -> pd.DataFrame:
    """The paper's Table 1. With no resamples it has no limits."""
    cows, baseline = found.cows, found.risks[found.names.index(NO_OPINION)]
    methods = [
        Accuracy(cows.herd, cows.outcome, risk, flags, baseline)
        for risk, flags in zip(found.risks, found.flags, strict=True)
    ]
    values = np.array([method.measures(method.sums.sum(axis=1)) for method in methods])
    limits = resampled_limits(methods, resamples, generator(seed, 4)) if resamples else None
    columns = {"method": found.names, "bound": found.bounds}
    for place, name in enumerate(MEASURES):
        columns[name] = values[:, place]
        if limits is not None:
            columns[f"{name}_lower"], columns[f"{name}_upper"] = limits[:, place].T
    return pd.DataFrame(columns).assign(cutoff=found.cutoffs[:, :, 0].mean(axis=0))


def alarm_table(found: Predictions, alarm: float) -> pd.DataFrame:
    """By the paper's count of cows above the cut-off, and where there is one, by the probability of an alarm."""
    cows, present = found.cows, found.cows.sizes > 0
    sizes, cases = cows.sizes[present], cows.totals(cows.outcome)[present]
    most, rows = most_without_alarm(sizes, alarm), []

    def tally(name: str, rule: str, raised: Bools, **more: float) -> None:
        high = cases > most
        counts = {
            "hits": raised & high,
            "misses": ~raised & high,
            "false_alarms": raised & ~high,
            "quiet": ~raised & ~high,
        }
        rows.append({"method": name, "rule": rule} | {key: int(herds.sum()) for key, herds in counts.items()} | more)

    for name, flags in zip(found.names, found.flags, strict=True):
        flagged = cows.totals(flags[0])[present]
        tally(name, "count", flagged > most, exact=int((flagged == cases).sum()))
    for name, outlook in found.outlooks.items():
        lower, upper, chance = outlook[:, present]
        tally(name, "probability", chance > 0.5, coverage=np.mean((lower <= cases / sizes) & (cases / sizes <= upper)))
    return pd.DataFrame(rows).astype({"exact": "Int64"})


def opinion_table(cows: Cows, opinions: pd.DataFrame) -> pd.DataFrame:
    """Each opinion beside its herd's observed prevalence, and whether the two agree on the herd's level."""
    frame = opinions[cows.sizes[opinions["herd"]] > 0].sort_values(["expert", "levels", "herd"], ignore_index=True)
    herd, level, agrees = frame["herd"].to_numpy(), frame["level"].to_numpy(), np.zeros(len(frame), bool)
    for levels in set(frame["levels"].tolist()):
        herds, lowest, highest = true_levels(cows, levels)
        places = np.searchsorted(herds, herd)
        agrees |= (frame["levels"].to_numpy() == levels) & (lowest[places] <= level) & (level <= highest[places])
    sizes, cases = cows.sizes[herd], cows.totals(cows.outcome)[herd].astype(int)
    labels = np.array(cows.labels, object)[herd]
    return frame.assign(herd=labels, animals=sizes, cases=cases, prevalence=cases / sizes, agrees=agrees)


def level_table(opinions: pd.DataFrame) -> pd.DataFrame:
    """The paper's Table 2, with the prevalence in each level."""
    groups = opinions.groupby(["expert", "levels", "level"], as_index=False)
    table = groups.agg(herds=("herd", "size"), animals=("animals", "sum"), cases=("cases", "sum"))
    return table.assign(prevalence=table["cases"] / table["animals"])


def agreement_table(opinions: pd.DataFrame, least_size: int) -> pd.DataFrame:
    """The paper's Table 3."""
    groups = opinions.assign(large=opinions["animals"] >= least_size).groupby(
        ["expert", "levels", "large"], as_index=False
    )
    return groups.agg(herds=("agrees", "size"), agreed=("agrees", "sum"), share=("agrees", "mean"))


def subset_table(found: Predictions, least_size: int, seed: int) -> pd.DataFrame:
    """The paper's sensitivity analyses: the same predictions judged on some herds, and the variance among those."""
    cows, tables = found.cows, []
    subsets = {
        "all herds": cows.sizes > 0,
        f"at least {least_size} animals": cows.sizes >= least_size,
        "at least one case": cows.totals(cows.outcome) > 0,
    }
    for name, herds in subsets.items():
        part, variance = found.in_herds(herds), np.nan
        table = pd.DataFrame({"method": found.names, "bound": found.bounds})
        if len(np.unique(part.cows.outcome)) == 2:
            table = accuracy_table(part, 0, seed).drop(columns="cutoff")
            fit = maximise(Likelihood(part.cows, False), generator(seed, 5)) if herds.sum() > 1 else None
            variance = fit.estimate[-2] ** 2 if fit and fit.converged and fit.points_suffice else np.nan
        about = {"subset": name, "herds": int(herds.sum()), "animals": len(part.cows)}
        about |= {"herd_variance": variance, "icc": latent_icc(variance)}
        tables.append(pd.DataFrame(about, index=table.index).join(table))
    return pd.concat(tables, ignore_index=True)
