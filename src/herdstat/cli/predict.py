"""`herdstat predict`."""

from pathlib import Path
from typing import Any

from herdstat.cli.common import PRINT, File, Output, Sheet, deliver_frame
from herdstat.errors import HerdstatError


def command(
    model: Path, file: File, *, exceed: float | None = None, sheet: Sheet = None, output: Output = PRINT
) -> None:
    """Predict new rows from a saved model.

    The result has one row for each row of the file, in its order. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat fit eggs.csv "eggs ~ age + (1|village)" --save model.json
    herdstat predict model.json eggs.csv --exceed 50 --out predictions.csv
    ```

    Parameters
    ----------
    model
        A file that --save wrote.
    exceed
        Add the probability of a value above this.
    """
    from herdstat.model.result import Fit
    from herdstat.result import Origin, call_text
    from herdstat.risk.result import RiskModel
    from herdstat.saved import load

    output.check(model, file)
    loaded = load(model)
    options: dict[str, Any] = {} if exceed is None else {"exceed": exceed}
    if options and not isinstance(loaded, Fit):
        raise HerdstatError("--exceed goes with a model from `fit` or `compare`.")
    if isinstance(loaded, Fit) or isinstance(loaded, RiskModel):
        options["with_inputs"] = True
    frame = loaded.predict(file, sheet=sheet, **options)
    what = "herds" if "probability" in frame else "rows, in their order"
    answer = f"Predictions from the model in {model.name} for {len(frame):,} {what}."
    if isinstance(loaded, Fit):
        answer += (
            f" mean is the expected {loaded.core.specification.outcome_name}, with a 95% confidence interval. A known "
            "group has its own effect, and a new one is averaged over all groups."
        )
    call = f"{call_text('load', model)}.{call_text('predict', file, **options).removeprefix('hs.')}"
    origin = Origin(call, notes=tuple(frame.attrs.get("notes", ())), inputs=(model, Path(file)))
    deliver_frame(frame, "Predictions", answer, origin, output)
