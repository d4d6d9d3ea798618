"""`herdstat risk predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from herdstat.cli.delivery import deliver, deliver_frame
from herdstat.cli.model_options import Accuracy, accuracy_from
from herdstat.cli.options import PRINT, File, Flag, Level, Output, Sheet
from herdstat.cli.predict import predicted
from herdstat.cli.risk.shared import Opinion, Trust, loaded_model


def command(
    model: Path,
    file: File,
    *,
    opinion: Opinion = None,
    tested: str | None = None,
    sensitivity: Accuracy = None,
    specificity: Accuracy = None,
    trust: Trust = None,
    herds: Flag = False,
    alarm: float | None = None,
    cutoff: float | None = None,
    summary: Literal["mean", "median", "fixed"] = "mean",
    level: Level = 0.95,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Score animals, or whole herds, with a saved risk model.

    For example:

    ```
    herdstat risk predict risk.json cows.csv --opinion opinions.csv --out risks.csv
    herdstat risk predict risk.json cows.csv --herds --alarm 0.15 --report herds.html
    ```

    Parameters
    ----------
    model
        A file that `risk fit --save` wrote.
    tested
        A table of other animals in the same herds, with their predictors and their results.
    sensitivity
        That of the test behind --tested, as a proportion or as right results: 45/50.
    specificity
        That of the test behind --tested, as a proportion or as right results: 196/200.
    herds
        Give each herd's prevalence instead of each animal's risk. A report then has a page for each farmer.
    alarm
        The prevalence above which a herd raises an alarm; 0.10 by default. Implies --herds.
    cutoff
        The risk above which an animal is flagged; Youden's by default. Implies --herds.
    summary
        The mean averages the risk over herd effects. The median is the paper's choice, and fixed drops the effect.
    """
    output.check(model, file, tested, *opinion or ())
    loaded = loaded_model(model)
    options: dict[str, Any] = {"opinion": opinion, "tested": tested, "trust": trust, "summary": summary}
    options |= {"level": level, "sheet": sheet}
    options["sensitivity"] = accuracy_from("--sensitivity", sensitivity)
    options["specificity"] = accuracy_from("--specificity", specificity)
    if herds or alarm is not None or cutoff is not None:
        options |= {"alarm": 0.10 if alarm is None else alarm, "cutoff": cutoff}
        report, origin = predicted(model, loaded.herd_report, file, options)
        deliver(replace(report, origin=origin), output)
        return
    frame, origin = predicted(model, loaded.predict, file, options | {"with_inputs": True})
    outcome = loaded.settings.outcome_name
    answer = (
        f"The risk of {outcome} for the {len(frame):,} rows, in their order. The {level * 100:g}% interval covers the "
        f"doubt about the {loaded.settings.nouns.herd} as well as about the model."
    )
    deliver_frame(frame, f"Risk of {outcome}", answer, origin, output)
