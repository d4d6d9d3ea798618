"""What the commands share: their output options, and the delivery of a result.

A command looks like this::

    def command(file: File, formula: str, *, sheet: Sheet = None, save: Save = None, output: Output = PRINT) -> None:
        output.check(file, save=save)  # before the long work
        result = hs.fit(formula, file, sheet=sheet)
        deliver(result, output, table=result.coefficients, save=save)

This module is imported for `--help`, so it imports numpy and pandas only inside functions.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from herdstat.cli.console import tell
from herdstat.errors import HerdstatError
from herdstat.files import (
    MODEL_SUFFIXES,
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    PathName,
    check_destination,
    same_file,
    write_whole,
)

if TYPE_CHECKING:
    import pandas as pd

    from herdstat.report.document import Document
    from herdstat.result import Origin, Result

_OUTPUT = Group("Output", sort_key=99)

File = Annotated[
    str,
    Parameter(help="CSV, xlsx, xls, ods, Parquet, Stata, SPSS or SAS; - is standard input.", allow_leading_hyphen=True),
]
Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Sheet = Annotated[str | None, Parameter(help="A workbook's sheet, by name or counting from 1.")]
Save = Annotated[Path | None, Parameter(help="Save the model to this .json file.", group=_OUTPUT)]


@Parameter(name="*", group=_OUTPUT)
@dataclass(frozen=True, kw_only=True)
class Output:
    json: Annotated[bool, Parameter(negative=(), show_default=False)] = False
    """Print the result as JSON."""
    report: Path | None = None
    """Write a report to this .html file."""
    out: Path | None = None
    """Write the main table to this .csv or .xlsx file."""

    def check(self, *inputs: PathName | None, save: Path | None = None) -> None:
        """Refuse a destination that could not be written, or is one of `inputs`. Call it before long work."""
        sources = [source for source in inputs if source is not None]
        wanted = ((self.report, REPORT_SUFFIXES), (self.out, TABLE_SUFFIXES), (save, MODEL_SUFFIXES))
        paths = [check_destination(path, inputs=sources, suffixes=ends) for path, ends in wanted if path is not None]
        for first, second in combinations(paths, 2):
            if same_file(first, second):
                raise HerdstatError(f"'{first}' and '{second}' are the same file. Give each output its own.")


PRINT = Output()
"""The default: print the result as text, and write nothing."""


def deliver(result: "Result", output: Output, *, table: "pd.DataFrame | None" = None, save: Path | None = None) -> None:
    """Write the files that were asked for, then print `result`. `table` is what --out writes."""
    from herdstat.report.present import document_of

    output.check(*result.origin.inputs, save=save)
    _write_files(output, lambda: document_of(result), result.origin, table)
    if save is not None:
        tell(f"Wrote {result.save(save) or save}")  # type: ignore[attr-defined]
    print(_json(result.to_dict()) if output.json else result)


def deliver_frame(
    frame: "pd.DataFrame", title: str, answer: str | Sequence[str], origin: "Origin", output: Output
) -> None:
    """As `deliver`, for a command whose whole result is a table. --json prints `{"rows": [...], "notes": [...]}`."""
    from herdstat.report.document import Document, Table
    from herdstat.report.terminal import MOST_ROWS, render
    from herdstat.result import plain

    paragraphs = [answer] if isinstance(answer, str) else answer
    note = "--out writes them all to a file." if len(frame) > MOST_ROWS and output.out is None else ""
    document = Document(title, paragraphs, tables=[Table("", frame, note=note)], notes=origin.notes)
    output.check(*origin.inputs)
    _write_files(output, lambda: document, origin, frame)
    print(_json(plain({"rows": frame, "notes": origin.notes})) if output.json else render(document))


def _write_files(
    output: Output, document: "Callable[[], Document]", origin: "Origin", table: "pd.DataFrame | None"
) -> None:
    from herdstat.report.export import table_bytes
    from herdstat.report.present import report_bytes

    # All is rendered before anything is written, so that a refusal leaves no file behind.
    files = {}
    if output.out is not None:
        if table is None:
            raise HerdstatError("This command has no table to write. Leave --out out, or use --json.")
        files[output.out] = table_bytes(table, output.out.suffix)
    if output.report is not None:
        files[output.report] = report_bytes(document(), origin)
    for path, content in files.items():
        tell(f"Wrote {write_whole(path, content, inputs=origin.inputs)}")


def _json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2, allow_nan=False)
