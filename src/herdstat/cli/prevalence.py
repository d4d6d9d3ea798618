"""`herdstat prevalence`."""

from typing import Any

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import Accuracy, Event, Trials, accuracy_from
from herdstat.cli.options import PRINT, File, Level, Numbers, Output, Several, Sheet


def command(
    file: File,
    column: str,
    *,
    herd: Several = None,
    by: Several = None,
    trials: Trials = None,
    weights: str | None = None,
    event: Event = None,
    sensitivity: Accuracy = None,
    specificity: Accuracy = None,
    classes: Numbers = None,
    level: Level = 0.95,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Estimate how common an infection is, allowing for herds and an imperfect test.

    For example:

    ```
    herdstat example fluke > fluke.csv
    herdstat prevalence fluke.csv elisa --herd farm --by region \\
        --sensitivity 0.9 --specificity 196/200
    ```

    Parameters
    ----------
    column
        The column with yes or no, with a count, or with the number positive out of --trials.
    herd
        The column that names the herd or village, or several that do so together.
    by
        The columns that name the groups.
    weights
        The column of survey weights.
    classes
        The least count of each intensity class above the lightest, as in 100 400.
    """
    options: dict[str, Any] = {name: given for name, given in locals().items() if name not in ("file", "output")}
    from herdstat.survey.prevalence import prevalence

    output.check(file)
    options |= {name: accuracy_from(f"--{name}", options[name]) for name in ("sensitivity", "specificity")}
    options |= {name: options[name][0] for name in ("herd", "by") if len(options[name] or ()) == 1}
    deliver(prevalence(file, **options), output)
