"""A workbook in which an expert scores herds, and which `opinion=` reads back."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from herdstat.data import Data, Factor, Table, read_table
from herdstat.errors import DataError, HerdstatError, require_whole
from herdstat.results.files import PathName, check_destination, write_whole
from herdstat.risk.opinions import MOST_LEVELS
from herdstat.risk.settings import Nouns, nouns_for

MOST_HERDS = 1_000_000
_OWN_COLUMNS = ("level", "levels", "expert")


def risk_form(
    data: Data,
    path: PathName,
    *,
    herd: str = "herd",
    levels: int = 5,
    expert: str | None = None,
    about: str = "the disease",
    show: Sequence[str] | None = None,
    sheet: str | int | None = None,
) -> Path:
    """Write a scoring sheet with a row for each herd. It never replaces a file, which an expert may have filled in.

    Parameters
    ----------
    data
        Any table that names the herds, as a frame or the path of a file.
    path
        The .xlsx file to write.
    herd
        The column that names the herds.
    levels
        The number of levels on the expert's scale.
    expert
        The expert's name, by which a model recognises whose trust it has learned.
    about
        What the risk is of, for the instructions.
    show
        Columns to show the expert, as each herd's mean or commonest value. Do not show the outcome.
    sheet
        The sheet to read, if `data` is a workbook.

    Returns
    -------
    Path
        The file that was written. Once it is filled in, it can be given as `opinion`.

    Raises
    ------
    HerdstatError
        If the file exists or cannot be written, or a column is missing.

    Examples
    --------
    >>> import herdstat as hs
    >>> hs.risk_form(hs.example("ketosis"), "anna.xlsx", expert="Anna", about="ketosis").name
    'anna.xlsx'
    """
    return write_form(data, path, herd, levels, expert, about, show, sheet)[0]


def write_form(
    data: Data,
    path: PathName,
    herd: str,
    levels: int,
    expert: str | None,
    about: str,
    show: Sequence[str] | None,
    sheet: str | int | None,
) -> tuple[Path, pd.DataFrame]:
    """The file, and its table of herds."""
    require_whole("levels", levels, 2, MOST_LEVELS)
    show = [] if show is None else list(map(str, np.atleast_1d(show)))
    if clash := [name for name in (herd, *show) if str(name).strip().casefold() in _OWN_COLUMNS]:
        raise HerdstatError(f"The form has a column '{clash[0]}' of its own. Rename that column in the data.")
    path = check_destination(path, suffixes=(".xlsx",))
    if path.exists():
        raise HerdstatError(f"Cannot write '{path}': it exists, and may have been filled in. Choose another name.")
    table = read_table(data, [herd, *show], sheet=sheet)
    herds = table.labels(herd)
    if not 0 < len(herds.levels) <= MOST_HERDS:
        raise DataError(
            f"{table.source} names {len(herds.levels):,} {nouns_for(herd).herds}; a form takes 1 to {MOST_HERDS:,}."
        )
    columns: dict[str, Any] = {herd: herds.levels} | {
        name: _of_herds(table, name, herds) for name in show if name != herd
    }
    columns |= {"level": None, "levels": levels} | ({"expert": expert} if expert else {})
    frame = pd.DataFrame(columns)
    return write_whole(path, _workbook(frame, levels, about)), frame


def _of_herds(table: Table, name: str, herds: Factor) -> list[Any]:
    values, named = table.factor(name) if table.holds_dates(name) else table.predictor(name), herds.codes >= 0
    groups = pd.Series(values if isinstance(values, np.ndarray) else values.texts())[named].groupby(herds.codes[named])
    if isinstance(values, np.ndarray):
        return [float(f"{mean:.4g}") if abs(mean) < 1000 else np.rint(mean) for mean in groups.mean()]
    return [next(iter(cells.mode()), None) for _, cells in groups]


def _instructions(levels: int, about: str, nouns: Nouns) -> list[str]:
    herd, herds = nouns.herd, nouns.herds
    return [
        f"How high is the risk of {about} in each {herd}?",
        f"Think of all {herds} of this kind, not only those listed, lined up from the lowest risk to the highest and "
        f"cut into {levels} levels of equal size.",
        f"On the sheet Scores, type in the yellow column the level to which each {herd} belongs: 1 for the "
        f"{1 / levels:.0%} of {herds} with the lowest risk, up to {levels} for the {1 / levels:.0%} with the highest.",
        f"Judge the {herd} as a whole, by what you know of its conditions and management. Do not look at its test "
        "results, and do not confer with other experts.",
        f"Use the whole scale. If the listed {herds} are typical, each level will get about as many of them.",
        "Leave a cell empty if you cannot judge. Do not change the other columns. Then save the file.",
    ]


def _workbook(frame: pd.DataFrame, levels: int, about: str) -> bytes:
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        guide, scores = book.add_worksheet("Instructions"), book.add_worksheet("Scores")
        guide.hide_gridlines(2)
        guide.set_column(0, 0, 90)
        for row, text in enumerate(_instructions(levels, about, nouns_for(frame.columns[0]))):
            style = {"text_wrap": True, "valign": "top"} | ({} if row else {"bold": True, "font_size": 14})
            guide.write_string(row, 0, text, book.add_format(style))
            guide.set_row(row, 15 * (2 + len(text) // 90))
        scores.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        scores.write_row(0, 0, list(frame), book.add_format({"bold": True, "bottom": 1}))
        # As text, so that herd 007 stays 007 when its cell is edited.
        styles = {
            frame.columns[0]: {"num_format": "@"},
            "level": {"bg_color": "#FFF8D6", "border": 1, "border_color": "#BBBBBB"},
        }
        for place, (name, column) in enumerate(frame.items()):
            cells = column.astype(object).where(column.notna(), None).tolist()
            scores.write_column(1, place, cells, book.add_format(styles.get(name, {})))
            scores.set_column(place, place, min(40, 3 + max(8, len(str(name)), *(len(str(cell)) for cell in cells))))
        place, hint = list(frame).index("level"), f"A whole number from 1 (lowest risk) to {levels} (highest risk)."
        rule = {"validate": "integer", "criteria": "between", "minimum": 1, "maximum": levels}
        scores.data_validation(1, place, len(frame), place, rule | {"input_message": hint, "error_message": hint})
        scores.freeze_panes(1, 1)
        scores.repeat_rows(0)
    return content.getvalue()
