"""`herdstat means`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import MODEL, Accuracy, Family, ModelOptions, Scores, accuracy_from, assignments
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Level, Output, Several
from herdstat.errors import HerdstatError


def command(
    file: File,
    source: Annotated[str, Parameter(name="formula-or-model")],
    *,
    of: str,
    by: Several = None,
    at: Several = None,
    against: str | None = None,
    family: Family = None,
    model: ModelOptions = MODEL,
    scores: Scores = None,
    sensitivity: Accuracy = None,
    specificity: Accuracy = None,
    reml: bool | None = None,
    interval: Literal["t", "wald", "profile", "bootstrap"] | None = None,
    level: Level = 0.95,
    draws: int = 999,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Give adjusted means and their contrasts, or a curve, on the scale of the outcome.

    They are averaged over the rows of the file and over herds. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat means eggs.csv "eggs ~ arm * sex + age + (1|village)" \\
        --family zinb --of arm --by sex --at age=5
    ```

    Parameters
    ----------
    source
        A formula in quotes, as for `fit`, or a .json file that `--save` wrote.
    of
        The column whose levels are compared, or the number to draw a curve over.
    by
        The columns within whose levels that is done.
    at
        Values for columns, as in age=3 sex=female. Those of --of and --by may have several: age=1 age=5, or age=1,5.
    against
        The level that all others are set against. By default all pairs are compared.
    reml
        Integrate the fixed effects out. By default that is done only for the Gaussian family.
    interval
        How the intervals are found. The default, t, allows for few herds, and wald gives R's.
    draws
        The number of refits for the bootstrap.
    """
    from herdstat.model.fitting import fit
    from herdstat.model.result import Fit
    from herdstat.results.saved import load
    from herdstat.runtime.parallel import scheduler_at

    options: dict[str, Any] = model.keywords | {"family": family, "scores": scores, "reml": reml}
    options |= {"sensitivity": accuracy_from("--sensitivity", sensitivity)}
    options |= {"specificity": accuracy_from("--specificity", specificity)}
    if file.lower().endswith(".json"):  # in the order that `predict` takes them
        file, source = source, file
    rows: dict[str, Any] = {}
    if source.lower().endswith(".json"):
        output.check(file, source)
        if given := [name for name, value in options.items() if value is not None and name != "sheet"]:
            raise HerdstatError(f"A saved model has its own options, so leave --{given[0]} out.")
        fitted, rows = load(Path(source)), {"data": file, "sheet": model.sheet}
        if not isinstance(fitted, Fit):
            raise HerdstatError(f"{Path(source).name} was not saved by fit or compare, so it has no adjusted means.")
    else:
        output.check(file)
        fitted = fit(source, file, **options, interval="wald" if interval == "wald" else "t")
    values = _values_by_column(at or [], several_in=[of, *(by or ())])
    chosen: dict[str, Any] = {"level": level, "interval": interval, "draws": draws, **rows}
    with scheduler_at(computing.scheduler):
        result = fitted.means(of, by, values or None, against, **chosen, seed=computing.seed, jobs=computing.jobs)
    deliver(result, output)


def _values_by_column(words: list[str], several_in: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for word in words:
        ((name, text),) = assignments("--at", [word]).items()
        values.setdefault(name, []).extend(text.split(",") if name in several_in else [text])
    return values
