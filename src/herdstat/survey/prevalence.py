"""`hs.prevalence`: how common an infection is, and how heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data, Factor, Table, read_table
from herdstat.data.checks import Names, amounts, as_names, complete_rows, events_among, refuse
from herdstat.engine.survey import Survey, true_prevalence
from herdstat.errors import DataError, HerdstatError, require_proportion
from herdstat.families.accuracy import Accuracy, checked_accuracies
from herdstat.formula.grouping import group_by
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, labelled, plain
from herdstat.runtime.arrays import Floats

_MOST_CLASSES = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Prevalence(Result):
    """The prevalence in each group and overall, with intervals that allow for herds. `hs.prevalence` returns this."""

    view: ClassVar[str] = "prevalence.prevalence"

    column: str
    """The column with the results."""
    event: str | None
    """The value of that column that is positive; None if it holds counts or numbers of positive animals."""
    herd: tuple[str, ...]
    """The columns that name the herd."""
    clustered: bool
    """Whether the intervals rest on the variation between herds, or between rows that stand for herds."""
    by: tuple[str, ...]
    """The columns that name the groups, with which the tables start."""
    weights: str | None
    """The column of survey weights."""
    sensitivity: Accuracy
    """That of the test, as it was given; 1 if it was not."""
    specificity: Accuracy
    """That of the test, as it was given; 1 if it was not."""
    level: float
    """The confidence level of the intervals."""
    _frames: dict[str, pd.DataFrame]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group, or one row if there are no groups.

        Of `n` animals in `herds`, `positive` tested positive, in `positive_herds`. The `prevalence` has the limits
        `lower` and `upper` and the standard error `se`. With an imperfect test it is the true one, and `apparent` is
        the share that tested positive. The `design_effect` is how many times as many animals the survey needed as a
        simple random sample would have. Counts add their `mean` and the `intensity`, which is the mean among the
        positive animals. Those two and `apparent` each have a `_lower`, an `_upper` and an `_se`.
        """
        return self._frames["table"].copy()

    @property
    def overall(self) -> pd.DataFrame:
        """One row, as those of `table`, for all groups together."""
        return self._frames["overall"].copy()

    @property
    def classes(self) -> pd.DataFrame:
        """A row for each group and intensity `class`, which holds counts `from` one value to `below` another.

        Its `n` animals are a `share` of the positive ones, with the limits `lower` and `upper`, and a `prevalence`
        among all animals, with `prevalence_lower` and `prevalence_upper`. It is empty unless `classes` was given.
        """
        return self._frames["classes"].copy()

    @property
    def herds(self) -> pd.DataFrame:
        """A row for each herd in each group, with the `apparent` prevalence of its `n` animals.

        `group` is the row of `table`, counting from 1. It is empty for a survey without herds.
        """
        return self._frames["herds"].copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the options, `table`, `overall`, `classes` and the notes in plain JSON types."""
        names = ("column", "event", "herd", "by", "weights", "sensitivity", "specificity", "level", "table", "classes")
        overall = self.overall.to_dict("records")[0]
        return plain({name: getattr(self, name) for name in names} | {"overall": overall, "notes": self.origin.notes})


def prevalence(
    data: Data,
    column: str,
    *,
    herd: Names = None,
    by: Names = None,
    trials: str | None = None,
    weights: str | None = None,
    event: object = None,
    sensitivity: Accuracy | None = None,
    specificity: Accuracy | None = None,
    classes: Sequence[float] | None = None,
    level: float = 0.95,
    sheet: str | int | None = None,
) -> Prevalence:
    """Estimate how common an infection is, with an interval that allows for animals coming in herds.

    Parameters
    ----------
    data
        A pandas or polars frame, or the path of a file.
    column
        The column with each animal's result, which is yes or no, or a count of which anything above zero is positive.
        With `trials` it is the number, or the proportion, of positive animals.
    herd
        The column that names the herd, village or other unit that was sampled first. Give several columns if its names
        repeat, as `["district", "farm"]`. Without it, animals are taken as independent, or with `trials` rows are.
    by
        The columns that name the groups for which a prevalence is wanted.
    trials
        The column with the number of animals that were tested.
    weights
        The column of survey weights, which say how many animals of the population each tested one stands for.
    event
        Which of the column's two values is positive, if that is not plain.
    sensitivity, specificity
        Those of the test, with which the true prevalence is given. Each is a proportion, or the right results and the
        number tested, as in `(196, 200)`; the interval then allows for their uncertainty too.
    classes
        The least count of each intensity class above the lightest, as in `[100, 400]` for moderate and heavy.
    level
        The confidence level of the intervals.
    sheet
        A workbook's sheet, by name or counting from 1.

    Returns
    -------
    Prevalence
        With the frames `table`, `overall`, `classes` and `herds`.

    Raises
    ------
    DataError
        If a count or weight is negative, more animals are positive than were tested, or the event is not plain.
    HerdstatError
        If the sensitivity and specificity add up to 1 or less, or another option cannot be used.

    Examples
    --------
    >>> import herdstat as hs
    >>> result = hs.prevalence(hs.example("fluke"), "elisa", herd="farm", by="region")
    >>> result.table[["region", "n", "herds", "prevalence", "lower", "upper"]].round(3)
      region    n  herds  prevalence  lower  upper
    0   east  374     16       0.134  0.080  0.217
    1  north  391     16       0.179  0.135  0.250
    2   west  400     16       0.470  0.353  0.589
    """
    call = call_text(prevalence, locals())
    require_proportion("level", level)
    accuracies, cuts = checked_accuracies(sensitivity, specificity), _checked_classes(classes)
    herd, by = as_names(herd), as_names(by)
    for option, name in (("trials", trials), ("weights", weights)):
        if not isinstance(name, str | None):
            raise HerdstatError(f"{option} must name a column, not {name!r}. Put the {option} in one.")
    table = read_table(data, [column, *herd, *by, *as_names(trials), *as_names(weights)], sheet=sheet)
    numbers = {name: amounts(table, name, "a number of animals", whole=True) for name in as_names(trials)}
    numbers |= {name: amounts(table, name, "a survey weight") for name in as_names(weights)}
    values, label = _results(table, column, numbers.get(str(trials)), event, bool(cuts))
    factors = {name: table.factor(name) for name in by} | {name: table.labels(name) for name in herd}
    kept, notes = complete_rows(table, {column: values, **factors, **numbers})
    for name, sizes in numbers.items():
        if empty := np.count_nonzero(kept & (sizes == 0)):
            notes.append(f"Rows in which '{name}' is 0 were left out: {empty:,}.")
            kept = kept & (sizes != 0)
        if not kept.any():
            raise DataError(f"In {table.source}, column '{name}' is 0 in every row that has a result.")

    factors = {name: factor.take(kept) for name, factor in factors.items()}
    values, ones = values[kept], np.ones(np.count_nonzero(kept))
    groups, herds = (group_by(names, factors) if names else None for names in (by, herd))
    rows: dict[str, Any] = {
        "group": groups.codes if groups else ones.astype(int) - 1,
        "weight": numbers[weights][kept] if weights else ones,
    }
    if herds or trials:
        rows["herd"] = herds.codes if herds else np.arange(len(ones))
    animals = ones
    if trials:  # a row of positive animals and a row of negative ones
        animals, values = np.concatenate([values, numbers[trials][kept] - values]), np.concatenate([ones, 0 * ones])
        rows = {name: np.tile(each, 2) for name, each in rows.items()}
    rest = rows.get("herd"), animals, rows["weight"] / rows["weight"].max(), level
    survey = Survey.of(rows["group"], groups.n_levels if groups else 1, *rest)
    is_count, is_clustered = label is None and not trials, "herd" in rows
    labels = _labels(table, by, groups.members if groups else ())
    with np.errstate(divide="ignore", invalid="ignore"):
        found = _estimates(survey, values, is_count, is_clustered, accuracies)
        overall = (
            _estimates(Survey.of(0 * rows["group"], 1, *rest), values, is_count, is_clustered, accuracies)
            if by
            else found
        )
        frames = {"table": labelled(labels, found), "overall": pd.DataFrame(overall)}
        frames["classes"] = _classes(survey, values, cuts, labels) if cuts else pd.DataFrame()
    frames["herds"] = pd.DataFrame()
    if is_clustered:
        own = np.empty(len(survey.group), int)
        own[survey.cluster] = rows["herd"]
        names = {name: each[own] for name, each in _labels(table, herd, herds.members if herds else ()).items()}
        apparent = survey.by_cluster(survey.animals * survey.weights * (values > 0)) / survey.sizes
        columns = {"group": survey.group + 1, "n": survey.by_cluster(animals).astype(int), "apparent": apparent}
        frames["herds"] = labelled({name: each[survey.group] for name, each in labels.items()} | names, columns)
    return Prevalence(
        origin=Origin(call, None, (*table.notes, *notes), inputs_of(data)),
        column=column,
        event=label,
        herd=herd,
        clustered=is_clustered,
        by=tuple(frames["table"].columns[: len(by)]),
        weights=weights,
        sensitivity=accuracies[0],
        specificity=accuracies[1],
        level=level,
        _frames=frames,
    )


def _checked_classes(classes: object) -> list[float]:
    cuts = [] if classes is None else np.atleast_1d(np.array(classes, object)).tolist()
    is_numbers = all(isinstance(cut, Real) for cut in cuts) and len(cuts) < _MOST_CLASSES
    if not (is_numbers and all(low < high for low, high in pairwise([0, *cuts, np.inf]))):
        raise HerdstatError(f"classes must be a few rising numbers above 0, such as [100, 400], not {classes!r}.")
    return list(map(float, cuts))


def _results(
    table: Table, column: str, trials: Floats | None, event: object, has_classes: bool
) -> tuple[Floats, str | None]:
    """The column as numbers, and the label of the event if it has two values."""
    if trials is not None:
        if event is not None or has_classes:
            raise HerdstatError(
                "With trials, the column holds numbers of positive animals, so it has no event or classes."
            )
        values = amounts(table, column, "a number of positive animals")
        events, fault = events_among(values, trials)
        advice = "{} is not a whole number. With trials, give the number of positive animals, or a proportion up to 1."
        refuse(table, column, values, fault, (events % 1 > 0, advice))
        values = events
        bad = values > trials
        refuse(
            table, column, values, (bad, f"{{}} positive is more than the {trials[bad.argmax()]:g} that were tested")
        )
        return values, None
    if event is None and table.kind(column) == "number":
        values = amounts(table, column, "a count")
        is_code, highest = (values == 1) | (values == 2) | np.isnan(values), np.nanmax(values, initial=0)
        if highest <= 1 and not has_classes:
            advice = "{} looks like a proportion. Give the column with the number tested as trials."
            refuse(table, column, values, ((values > 0) & (values < 1), advice))
        elif has_classes or not is_code.all():  # 1 and 2 alone are codes for no and yes, one way or the other
            return values, None
    if has_classes:
        raise HerdstatError(f"classes are for counts, but '{column}' is read as yes or no.")
    return table.events(column, event)


def _labels(table: Table, columns: Sequence[str], members: Sequence[Factor]) -> dict[str, np.ndarray]:
    return {name: table.as_given(name, each.levels)[each.codes] for name, each in zip(columns, members, strict=True)}


def _estimates(
    survey: Survey, values: Floats, is_count: bool, is_clustered: bool, accuracies: tuple[Accuracy, Accuracy]
) -> dict[str, Any]:
    is_positive, is_perfect = values > 0, accuracies == (1, 1)
    apparent = survey.proportion(is_positive)
    true = apparent if is_perfect else true_prevalence(apparent, survey.upper_without_cases(), accuracies, survey.level)
    herds = np.array([survey.herds, survey.by_group(survey.by_cluster(survey.animals * is_positive) > 0)])
    herds = herds.astype(int) if is_clustered else herds * np.nan
    found = {
        "n": survey.n.astype(int),
        "herds": herds[0],
        "positive": survey.count(is_positive),
        "positive_herds": herds[1],
    }
    found |= {"prevalence": true.value, "lower": true.lower, "upper": true.upper, "se": true.se}
    spread = apparent.value * (1 - apparent.value)
    found["design_effect"] = np.where(spread > 1e-14, apparent.se**2 * (survey.n - 1) / spread, np.nan)
    others = {} if is_perfect else {"apparent": apparent}
    if is_count:
        others |= {"mean": survey.mean(values), "intensity": survey.take(is_positive).mean(values[is_positive], survey)}
    for name, each in others.items():
        found |= {name: each.value, f"{name}_lower": each.lower, f"{name}_upper": each.upper, f"{name}_se": each.se}
    return found


def _classes(survey: Survey, values: Floats, cuts: list[float], labels: dict[str, np.ndarray]) -> pd.DataFrame:
    edges = list(pairwise([0.0, *cuts, np.inf]))
    names = {2: ["light", "heavy"], 3: ["light", "moderate", "heavy"]}.get(len(edges))
    is_positive, frames = values > 0, []
    positives = survey.take(is_positive)
    for place, (low, high) in enumerate(edges):
        is_in = is_positive & (values >= low) & (values < high)
        share, of_all = positives.proportion(is_in[is_positive], survey), survey.proportion(is_in)
        columns = {"class": names[place] if names else f"class {place + 1}", "from": low, "below": high}
        columns |= {"n": survey.count(is_in), "share": share.value, "lower": share.lower, "upper": share.upper}
        columns |= {"prevalence": of_all.value, "prevalence_lower": of_all.lower, "prevalence_upper": of_all.upper}
        frames.append(labelled(labels, columns))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
