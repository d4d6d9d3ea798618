"""Experts' opinions on herds, read and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, Union

import numpy as np
import pandas as pd

from herdstat.data import Data, Table, read_table
from herdstat.errors import DataError, did_you_mean
from herdstat.results.files import inputs_of
from herdstat.risk.settings import nouns_for
from herdstat.runtime.arrays import Bools, Floats

Opinion: TypeAlias = Union[Data, Sequence[Data], None]  # noqa: UP007 (Data holds a forward reference)

MOST_LEVELS, MOST_EXPERTS = 100, 1000
UNNAMED = "expert"


@dataclass(frozen=True)
class Opinions:
    frame: pd.DataFrame
    """herd (its place among the labels), expert, level and levels."""
    notes: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()


_NONE = Opinions(pd.DataFrame({"herd": [0], "expert": [""], "level": [1], "levels": [2]}).iloc[:0])


def read_opinions(opinion: Opinion, column: str, animals: Table, labels: Sequence[str]) -> Opinions:
    """On the herds `labels`. `animals` may name more herds, whose rows were all left out."""
    sources = [] if opinion is None else list(opinion) if isinstance(opinion, list | tuple) else [opinion]
    if not sources:
        return _NONE
    tables = [
        read_table(source, [column, "level", "levels"], optional=["expert"], called="the opinions")
        for source in sources
    ]
    frames, nouns = [], nouns_for(column)
    for number, table in enumerate(tables):
        name = UNNAMED if len(tables) == 1 else table.path.stem if table.path else f"{UNNAMED} {number + 1}"
        frames.append(_read_one(table, column, animals, name).assign(table=number))
    frame = pd.concat(frames).drop_duplicates(["label", "expert", "levels", "level"])
    if (again := frame.duplicated(["label", "expert", "levels"]).to_numpy()).any():
        row = frame.iloc[again.argmax()]
        problem = (
            f"{nouns.herd} '{row['label']}' already has another level on the scale of {row['levels']}. Keep one; if "
            "they are from two experts, name each in a column 'expert'"
        )
        raise tables[row["table"]].error("level", row["row"], problem)
    if frame["expert"].nunique() > MOST_EXPERTS:
        raise DataError(f"The opinions are from {frame['expert'].nunique():,} experts; the limit is {MOST_EXPERTS:,}.")
    frame = frame.assign(herd=pd.Index(labels, dtype=object).get_indexer(pd.Index(frame["label"])))
    frame = frame.loc[frame["herd"] >= 0, ["herd", "expert", "level", "levels"]].reset_index(drop=True)
    notes = [f"Opinions: {note}" for table in tables for note in table.notes]
    if without := len(labels) - frame["herd"].nunique():
        notes.append(f"{without:,} of {len(labels):,} {nouns.herds} had no opinion.")
    return Opinions(frame, tuple(notes), inputs_of(*(table.path for table in tables)))


def _read_one(table: Table, column: str, animals: Table, unnamed: str) -> pd.DataFrame:
    herd, level, levels = table.labels(column), table.numbers("level"), table.numbers("levels")
    given = ~np.isnan(level)
    if not given.any():
        raise DataError(
            f"In {table.source}, column 'level' is empty. Have the expert fill it in, or leave opinion out."
        )

    def refuse(name: str, bad: Bools, problem: str) -> None:
        if (bad & given).any():
            row = int((bad & given).argmax())
            raise table.error(name, row, problem.format(level=level[row], levels=levels[row]))

    refuse(column, herd.codes < 0, "the cell is empty. Say what this opinion is on")
    refuse("levels", np.isnan(levels), "the cell is empty. Give the number of levels on the scale, such as 3 or 5")
    refuse("levels", _is_outside(levels, 2, MOST_LEVELS), f"a scale has 2 to {MOST_LEVELS} levels, not {{levels:g}}")
    outside = "the level {level:g} is outside its scale. Give a whole number from 1 (lowest risk) to {levels:g}"
    refuse("level", _is_outside(level, 1, levels), outside)
    known = animals.labels(column).levels
    if (strange := given & (herd.places_in(known) < 0)).any():
        label = herd.texts()[strange.argmax()]
        problem = f"there is an opinion on {nouns_for(column).herd} '{label}', which is not in {animals.source}."
        advice = did_you_mean(label, known[:5000]) + " Correct the name, or take the row out."
        raise table.error(column, int(strange.argmax()), problem + advice)
    experts = np.full(len(table), unnamed, object)
    if "expert" in table and (named := table.factor("expert")).levels:
        refuse("expert", named.codes < 0, "this opinion names no expert, though others do")
        experts = named.texts()
    frame = pd.DataFrame({"label": herd.texts(), "expert": experts, "level": level, "levels": levels})
    return frame.assign(row=np.arange(len(table)))[given].astype({"level": int, "levels": int})


def _is_outside(values: Floats, lowest: float, highest: Floats | float) -> Bools:
    return (values != np.rint(values)) | (values < lowest) | (values > highest)
