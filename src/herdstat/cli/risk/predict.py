"""`herdstat risk predict`."""

from pathlib import Path
from typing import Any, Literal

from herdstat.cli.delivery import deliver_frame
from herdstat.cli.options import PRINT, File, Flag, Level, Output, Sheet
from herdstat.cli.predict import predicted
from herdstat.cli.risk.shared import Opinion, Trust, loaded_model


def command(
    model: Path,
    file: File,
    *,
    opinion: Opinion = None,
    tested: str | None = None,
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
    herdstat risk predict risk.json cows.csv --herds --alarm 0.15
    ```

    Parameters
    ----------
    model
        A file that `risk fit --save` wrote.
    tested
        A table of other animals in the same herds, with their outcomes.
    herds
        Give each herd's prevalence instead of each animal's risk.
    alarm
        The prevalence above which a herd raises an alarm; 0.10 by default. Implies --herds.
    cutoff
        The risk above which an animal is flagged; Youden's by default. Implies --herds.
    summary
        Of the risk over herd effects. The median is the paper's; fixed drops the herd effect.
    """
    output.check(model, file, tested, *opinion or ())
    loaded = loaded_model(model)
    options: dict[str, Any] = {"opinion": opinion, "tested": tested, "trust": trust, "summary": summary}
    options |= {"level": level, "sheet": sheet}
    outcome, interval = loaded.settings.specification.outcome_name, f"{level * 100:g}% interval"
    if herds or alarm is not None or cutoff is not None:
        options |= {"alarm": 0.10 if alarm is None else alarm, "cutoff": cutoff}
        frame, origin = predicted(model, loaded.predict_herds, file, options)
        answer = (
            f"The prevalence of {outcome} to expect among these animals in each herd, with a {interval}. p_alarm is "
            f"the probability that it is above {options['alarm'] * 100:g}%."
        )
    else:
        frame, origin = predicted(model, loaded.predict, file, options | {"with_inputs": True})
        answer = (
            f"The risk of {outcome} for the {len(frame):,} rows, in their order. The {interval} covers the doubt about "
            "the herd as well as about the model."
        )
    deliver_frame(frame, f"Risk of {outcome}", answer, origin, output)
