"""Write the files that a command was asked for, then print its result."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from herdstat.cli.console import tell
from herdstat.cli.options import Output
from herdstat.errors import HerdstatError
from herdstat.results.files import write_whole

if TYPE_CHECKING:
    import pandas as pd

    from herdstat.report.document import Document
    from herdstat.results.result import Origin, Result


def deliver(result: "Result", output: Output, *, table: "pd.DataFrame | None" = None, save: Path | None = None) -> None:
    """Write the files that were asked for, then print `result`.

    --out writes `result.tables()`. `table` comes before them, where a command's options choose another main table.
    """
    from herdstat.report.present import document_of

    output.check(*result.origin.inputs, save=save)
    _write_files(output, lambda: document_of(result), result.origin, lambda: _tables(result, table))
    if save is not None:
        tell(f"Wrote {result.save(save) or save}")  # type: ignore[attr-defined]
    print(_json(result.to_dict()) if output.json else result)


def deliver_frame(frame: "pd.DataFrame", title: str, answer: str, origin: "Origin", output: Output) -> None:
    """As `deliver`, for a command whose whole result is a table. --json prints `{"rows": [...], "notes": [...]}`."""
    from herdstat.report.document import Document, ShownTable
    from herdstat.report.terminal import MOST_ROWS, render
    from herdstat.results.result import plain

    note = "--out writes them all to a file." if len(frame) > MOST_ROWS and output.out is None else ""
    document = Document(title, [answer], tables=[ShownTable("", frame, note=note)], notes=origin.notes)
    output.check(*origin.inputs)
    _write_files(output, lambda: document, origin, lambda: {"herdstat": frame})
    print(_json(plain({"rows": frame, "notes": origin.notes})) if output.json else render(document))


def _tables(result: "Result", main: "pd.DataFrame | None") -> "dict[str, pd.DataFrame]":
    tables = result.tables()
    if main is None:
        return tables
    name = next((name for name, frame in tables.items() if frame.equals(main)), "result")
    return {name: main} | tables


def _write_files(
    output: Output,
    document: "Callable[[], Document]",
    origin: "Origin",
    tables: "Callable[[], dict[str, pd.DataFrame]]",
) -> None:
    from herdstat.report.export import tables_bytes
    from herdstat.report.present import report_bytes

    # All is rendered before anything is written, so that a refusal leaves no file behind.
    files = {}
    if output.out is not None:
        if not (frames := tables()):
            raise HerdstatError("This command has no table to write. Leave --out out, or use --json.")
        files[output.out] = tables_bytes(frames, output.out.suffix)
    if output.report is not None:
        files[output.report] = report_bytes(document(), origin)
    for path, content in files.items():
        tell(f"Wrote {write_whole(path, content, inputs=origin.inputs)}")


def _json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2, allow_nan=False)
