"""`herdstat risk validate`."""

from pathlib import Path
from typing import Any, Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import Event, Trials
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Flag, Output, Sheet
from herdstat.cli.risk.shared import Alarm, Effects, Method, Opinion, Priors, Trust, fitted_model, loaded_model
from herdstat.errors import HerdstatError


def command(
    file: File,
    formula: str,
    *,
    scheme: Literal["cross", "split", "apparent"] | None = None,
    folds: int = 10,
    opinion: Opinion = None,
    trust: Trust = None,
    paper: Flag = False,
    alarm: Alarm = 0.10,
    least_size: int = 12,
    resamples: int = 1000,
    method: Method = "bayes",
    effects: Effects = "normal",
    priors: Priors = "weak",
    trials: Trials = None,
    event: Event = None,
    sheet: Sheet = None,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Measure how well a risk model predicts herds that it has not seen.

    Give a table and a formula to hold herds out, or a saved model and a second table. `--out` writes the measures with
    their intervals, and in a workbook every table. For example:

    ```
    herdstat risk validate cows.csv "ketosis ~ acetone + bhba + (1|herd)" \\
        --opinion opinions.csv --report validation.html
    herdstat example ketosis --seed 1 > other_cows.csv
    herdstat risk validate risk.json other_cows.csv
    ```

    Parameters
    ----------
    formula
        The model in quotes or, after a saved model, the second table.
    scheme
        Herd-wise cross-validation (the default), an 80/20 split of herds, or apparent accuracy.
    folds
        The number of sets into which cross-validation divides the herds.
    trust
        Also try the opinions with this trust, from 0 to 1.
    paper
        Show the tables of Ni et al. (2021), with its methods FREQ, Bayes0, Optimal5 and so on.
    least_size
        The number of animals from which a herd counts as large.
    resamples
        The number of resamples of herds for the intervals.
    """
    from herdstat.results.files import MODEL_SUFFIXES
    from herdstat.runtime.parallel import scheduler_at

    is_saved = file.lower().endswith(MODEL_SUFFIXES)
    output.check(file, formula if is_saved else None, *opinion or ())
    options: dict[str, Any] = {"folds": folds, "trust": trust, "alarm": alarm, "least_size": least_size}
    options |= {"paper": paper, "resamples": resamples, "seed": computing.seed, "jobs": computing.jobs}
    if is_saved and (scheme, method, effects, priors, trials, event) != (None, "bayes", "normal", "weak", None, None):
        raise HerdstatError("A saved model is validated as it is: leave out --scheme and the options for fitting.")
    with scheduler_at(computing.scheduler):
        if is_saved:
            result = loaded_model(Path(file)).validate(formula, opinion=opinion, sheet=sheet, **options)
        else:
            fitting = {"method": method, "effects": effects, "priors": priors, "trials": trials, "event": event}
            model = fitted_model(
                formula, file, opinion, **fitting, sheet=sheet, seed=computing.seed, jobs=computing.jobs
            )
            result = model.validate(scheme=scheme, **options)
    deliver(result, output)
