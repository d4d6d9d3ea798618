"""`herdstat risk form`."""

from dataclasses import replace
from typing import Any

from herdstat.cli.console import tell
from herdstat.cli.delivery import deliver_frame
from herdstat.cli.options import PRINT, File, Output, Several, Sheet
from herdstat.errors import HerdstatError


def command(
    file: File,
    *,
    herd: str = "herd",
    levels: int = 5,
    expert: str | None = None,
    about: str = "the disease",
    show: Several = None,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Write a scoring sheet for an expert, which --opinion reads back.

    `--out` names the .xlsx file to write. One that exists is never replaced. For example:

    ```
    herdstat risk form cows.csv --out anna.xlsx --expert Anna --about ketosis
    ```

    Parameters
    ----------
    herd
        The column that names the herds.
    levels
        The number of levels on the expert's scale.
    expert
        The expert's name.
    about
        What the risk is of.
    show
        Columns to show the expert, averaged by herd. Do not show the outcome.
    """
    from herdstat.results.calls import call_text
    from herdstat.results.files import inputs_of
    from herdstat.results.result import Origin
    from herdstat.risk.form import risk_form, write_form
    from herdstat.risk.settings import nouns_for

    if output.out is None:
        raise HerdstatError("Name the form to write, as in --out form.xlsx.")
    output.check(file)
    options: dict[str, Any] = {"herd": herd, "levels": levels, "expert": expert, "about": about, "show": show}
    path, frame = write_form(file, output.out, **options, sheet=sheet)
    tell(f"Wrote {path}")
    which = f"each of these {len(frame):,} {nouns_for(herd).herds}"
    answer = f"{path.name} asks for the risk of {about} in {which}, on a scale of 1 to {levels}."
    origin = Origin(call_text(risk_form, locals() | {"data": file}), inputs=inputs_of(file))
    deliver_frame(frame, "Scoring form", answer, origin, replace(output, out=None))
