"""`hs.fecrt`: whether a wormer still works, by the faecal egg count reduction test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.data import Data, Table, read_table
from herdstat.data.checks import Names, as_names, checked_multiplier
from herdstat.errors import HerdstatError
from herdstat.reduction import interval
from herdstat.reduction.guideline import INCONCLUSIVE, Standard, is_known, standard_for, verdicts
from herdstat.reduction.reading import CountColumns, Tests, name_of, read_tests
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, labelled, plain

Multiplier = float | str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Reduction(Result):
    """The reduction in egg counts in each test, with its interval and verdict. `hs.fecrt` returns this."""

    view: ClassVar[str] = "reduction.reduction"

    paired: bool
    """Whether the same animals were counted before and after. If not, `before` everywhere means the controls."""
    by: tuple[str, ...]
    """The columns that tell the tests apart, with which both tables start."""
    protocol: str
    """Which of the guideline's lower thresholds apply: `research` or `clinical`."""
    subjects: tuple[str, ...]
    """For each test, what the guideline's thresholds are for, such as "sheep"; empty if they were stated."""
    _table: pd.DataFrame
    _animals: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test, in the order of the data.

        It has the `reduction` with the `lower` and `upper` limits of its 90% interval, as proportions, and the
        `verdict` against the `target` and `threshold`. `animals` were used and `left_out` lacked a count; a test with
        controls also has `controls`. `mean_before` and `mean_after` are in eggs per gram, and `eggs_before` and
        `eggs_after` are the eggs that were counted. An inconclusive test has the `animals_needed` in a new one, unless
        that is over 1,000. `usual_lower`, `usual_upper` and `usual_verdict` are those of the delta method, and are
        missing where it has no interval.
        """
        return self._table.copy()

    @property
    def animals(self) -> pd.DataFrame:
        """The counts that were used, two rows to an animal if it was counted twice.

        `test` is the row of `table`, counting from 1, and `animal` is a name or else the row of the data. `side` is
        `before` or `after`, or `control` or `treated`. `eggs` were counted, and stand for `per_gram`.
        """
        return self._animals.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the design, the table and the notes in plain JSON types."""
        found = {name: getattr(self, name) for name in ("paired", "by", "protocol", "table")}
        return plain(found | {"level": 1 - 2 * interval.TAIL, "notes": self.origin.notes})


def fecrt(
    data: Data,
    *,
    before: object = None,
    after: object = None,
    value: Names = None,
    time: str | None = None,
    animal: str | None = None,
    group: str | None = None,
    control: object = None,
    multiplier: Multiplier | Sequence[Multiplier] | None = None,
    host: str | None = None,
    drug: str | None = None,
    protocol: str = "research",
    target: float | None = None,
    threshold: float | None = None,
    by: Names = None,
    sheet: str | int | None = None,
) -> Reduction:
    """Test whether a wormer still works, by the faecal egg count reduction test of the WAAVP's 2023 guideline.

    Parameters
    ----------
    data
        A pandas or polars frame, or the path of a file.
    before, after
        The columns with each animal's eggs per gram before and after treatment. A list of columns is repeat slides.
        With `time` they are values of that column, and are needed only if its order is not plain.
    value, time, animal
        For a row to each count, these are the columns with the eggs per gram, the time and the animal. In any layout,
        further rows of one `animal` are repeat slides.
    group, control
        For a test with untreated controls, these are the column with the treatment and its value in the controls. The
        counts are in `value`. Every other treatment is compared with the controls that have the same `by`.
    multiplier
        The eggs per gram that one counted egg stands for, as a number or a column. A pair gives one for before (or
        the controls) and one for after. Without it the values must be the eggs that were counted.
    host
        It chooses the thresholds: `cattle`, `sheep`, `goat`, `horse`, `foal` (for Parascaris) or `pig`, or a column
        that holds these.
    drug
        The drug or its class, or a column that holds them. Horses and pigs need it. By default it is a column of `by`
        that is called `drug`, or else `group`.
    protocol
        `research` has the stricter lower threshold; `clinical` needs fewer animals and eggs.
    target, threshold
        The reduction that is expected and the least that is acceptable, as proportions, in place of the guideline's.
    by
        The columns that tell several tests apart, such as the farm and the drug.
    sheet
        A workbook's sheet, by name or counting from 1.

    Returns
    -------
    Reduction
        Its `table` has the reduction, 90% interval and verdict of each test, and its report a page for each farmer.

    Raises
    ------
    DataError
        If a count is negative or no multiple of its multiplier, or no eggs were found before treatment in any test.
    HerdstatError
        If the options do not say where the counts are, or which thresholds apply.

    Examples
    --------
    >>> import herdstat as hs
    >>> flocks = hs.example("drench")
    >>> result = hs.fecrt(flocks, before="before", after="after", multiplier=50, host="sheep", by=["farm", "drug"])
    >>> result.table[["farm", "drug", "reduction", "lower", "upper", "verdict"]].round(3).head(2)
       farm         drug  reduction  lower  upper      verdict
    0  Hill  albendazole      0.675  0.526  0.769    resistant
    1  Hill   moxidectin      1.000  0.984  1.000  susceptible
    """
    call = call_text(fecrt, locals())
    pair = list(multiplier) if isinstance(multiplier, list | tuple) else [multiplier]
    if len(pair) not in (1, 2):
        raise HerdstatError(f"multiplier takes one value, or one for before and one for after; not {multiplier!r}.")
    multipliers = checked_multiplier(pair[0]), checked_multiplier(pair[-1])
    layout, by = CountColumns(before, after, as_names(value), time, animal, group, control, multipliers), as_names(by)
    drug = drug or next((name for name in by if name.lower() == "drug"), group)
    table = read_table(data, [*layout.columns, *by], optional=[*as_names(host), *as_names(drug)], sheet=sheet)
    # A column called `sheep` holds the animals' names, and is not what host="sheep" means.
    of_treated = tuple(name for name in (*as_names(host), *as_names(drug)) if name in table and not is_known(name))
    tests = read_tests(table, layout, by, of_treated)

    has_eggs = tests.before.mean > 0
    if not has_eggs.any():
        raise table.error(
            layout.counts[0][0],
            tests.first_before,
            f"no eggs were found {'in the controls' if group else 'before treatment'}, here or in any other row, so "
            "there is nothing to reduce. Test animals that shed eggs, or check that the two sides are not swapped.",
        )
    standards = _standards(table, tests, host, drug, (protocol, target, threshold))
    notes = [*table.notes, *tests.notes]
    if multiplier is None:
        notes.append("No multiplier was given, so the values were taken as the eggs that were counted.")
    if not has_eggs.all():
        names = "; ".join(name_of(tests.labels, test) for test in np.flatnonzero(~has_eggs)[:5].tolist())
        more = f"; and {count:,} more" if (count := int((~has_eggs).sum()) - 5) > 0 else ""
        notes.append(f"There is no reduction without eggs to reduce, which is so in {names}{more}.")
    labels = {name: table.as_given(name, texts) for name, texts in tests.labels.items()}
    results = labelled(labels, _results(tests, standards, is_paired=not group))
    return Reduction(
        origin=Origin(call, None, tuple(dict.fromkeys(notes)), inputs_of(data)),
        paired=not group,
        by=tuple(results.columns[: len(labels)]),
        protocol=protocol,
        subjects=tuple(standard.subject for standard in standards),
        _table=results,
        _animals=_animals(tests, labels, ("control", "treated") if group else ("before", "after")),
    )


def _standards(table: Table, tests: Tests, host: str | None, drug: str | None, stated: tuple) -> list[Standard]:
    named = [
        tests.labels[name] if name in tests.labels and not is_known(name) else [name] * len(tests.rows)
        for name in (host, drug)
    ]
    found: dict[tuple, Standard] = {}
    for row, kind in zip(tests.rows.tolist(), zip(*named, strict=True), strict=True):
        try:
            found[kind] = found.get(kind) or standard_for(*kind, *stated)
        except HerdstatError as error:
            for column, label in zip((host, drug), kind, strict=True):
                if column in tests.labels and repr(label) in str(error):
                    raise table.error(str(column), row, str(error).replace("The", "the", 1)) from None
            raise
    return [found[kind] for kind in zip(*named, strict=True)]


def _results(tests: Tests, standards: list[Standard], is_paired: bool) -> dict[str, Any]:
    before, after = tests.before, tests.after
    target, threshold, *shapes = np.array([(s.target, s.threshold, s.shape_before, s.shape_after) for s in standards]).T
    has_eggs = before.mean > 0
    with np.errstate(divide="ignore", invalid="ignore"):
        evidence = (interval.paired if is_paired else interval.controlled)(before, after, (shapes[0], shapes[1]))
        reduction, upper, lower = np.where(
            has_eggs, 1 - np.array([after.mean / before.mean, *evidence.limits()]), np.nan
        )
    usual_upper, usual_lower = 1 - np.array(interval.usual_limits(before, after, is_paired))
    verdict, needed = verdicts(lower, upper, target, threshold), np.full(len(target), np.nan)
    if (is_open := (verdict == INCONCLUSIVE) & has_eggs).any():
        growth = evidence.take(is_open).growth_needed(1 - target[is_open], 1 - threshold[is_open])
        needed[is_open] = np.maximum(np.ceil(growth * after.animals[is_open]), after.animals[is_open] + 1)
    return {
        **{"reduction": reduction, "lower": lower, "upper": upper, "verdict": verdict},
        **{"target": target, "threshold": threshold, "animals": after.animals},
        **({} if is_paired else {"controls": before.animals}),
        **{"left_out": tests.left_out, "mean_before": before.mean, "mean_after": after.mean},
        **{"eggs_before": before.total(before.eggs).astype(int), "eggs_after": after.total(after.eggs).astype(int)},
        "animals_needed": pd.array(np.where(needed <= interval.MOST_ANIMALS, needed, np.nan), "Int64"),
        **{"usual_lower": usual_lower, "usual_upper": usual_upper},
        "usual_verdict": pd.Series(verdicts(usual_lower, usual_upper, target, threshold)).mask(np.isnan(usual_lower)),
    }


def _animals(tests: Tests, labels: dict[str, np.ndarray], sides: tuple[str, str]) -> pd.DataFrame:
    both = (tests.before, tests.after)
    test = np.concatenate([counts.test for counts in both])
    columns = {
        "test": test + 1,
        "animal": np.concatenate(tests.animals),
        "side": np.repeat(np.array(sides, object), [len(counts.test) for counts in both]),
        "eggs": np.concatenate([counts.eggs for counts in both]).astype(int),
        "per_gram": np.concatenate([counts.per_gram for counts in both]),
    }
    frame = labelled({name: texts[test] for name, texts in labels.items()}, columns)
    return frame.sort_values("test", kind="stable", ignore_index=True)
