"""`herdstat icc`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import MODEL, Differ, Family, Formula, ModelOptions, Scores, assignments
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Flag, Level, Output, Several
from herdstat.errors import HerdstatError

Columns = Annotated[Several, Parameter(help="In place of a formula: columns that hold the measurements side by side.")]


def command(
    file: File,
    formula: Formula | None = None,
    *,
    columns: Columns = None,
    differ: Differ = None,
    family: Family = None,
    method: Literal["reml", "ml"] | None = None,
    interval: Literal["profile", "bootstrap", "none"] = "profile",
    unit_effect: bool = True,
    concordance: Literal["lin", "carrasco"] = "lin",
    transform: Literal["log", "sqrt"] | None = None,
    comparators: Flag = False,
    at: Several = None,
    model: ModelOptions = MODEL,
    scores: Scores = None,
    level: Level = 0.95,
    draws: int = 999,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Measure how well two samplers, or two repeats, agree.

    Unless a family is named, one is chosen among those that suit the outcome. For example:

    ```
    herdstat example colonies > colonies.csv
    herdstat icc colonies.csv \\
        "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)" --differ vet
    ```

    Parameters
    ----------
    method
        The paper uses ml. By default it is reml, except for yes/no results and scores.
    interval
        The paper uses the bootstrap.
    unit_effect
        Add an effect for the sampled unit, such as one pen on one day. The paper has none.
    concordance
        For a fixed factor: Lin's coefficient of the fitted model, or the one that R's iccCounts gives.
    transform
        Fit a Gaussian model to transformed counts. For the logarithm, zero becomes 0.5.
    comparators
        Also fit linear models to the raw, square-root and log counts.
    at
        The values of covariates at which the ICC holds, as in age=3 sex=female.
    draws
        The number of refits for the bootstrap.
    """
    from herdstat.agreement.icc import icc
    from herdstat.runtime.parallel import scheduler_at

    output.check(file)
    with scheduler_at(computing.scheduler):
        result = icc(
            formula_or_columns(formula, columns),
            file,
            differ,
            family,
            method=method,
            interval=None if interval == "none" else interval,
            unit_effect=unit_effect,
            concordance=concordance,
            transform=transform,
            comparators=comparators,
            at=assignments("--at", at) if at else None,
            **model.keywords,
            scores=scores,
            level=level,
            draws=draws,
            seed=computing.seed,
            jobs=computing.jobs,
        )
    deliver(result, output)


def formula_or_columns(formula: str | None, columns: list[str] | None) -> str | list[str]:
    if bool(formula) == bool(columns):
        raise HerdstatError("Give either a formula, or --columns with the measurements that stand side by side.")
    return formula or columns or []
