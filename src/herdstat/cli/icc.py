"""`herdstat icc`."""

from typing import Literal

from herdstat.cli.agreement_options import Differ, assignments
from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import (
    Event,
    Family,
    Formula,
    Multiplier,
    Quadrature,
    Trials,
    Zero,
    number_or_column,
)
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Flag, Level, Output, Several, Sheet


def command(
    file: File,
    formula: Formula,
    *,
    differ: Differ = None,
    family: Family = "negbin",
    method: Literal["reml", "ml"] = "reml",
    interval: Literal["profile", "bootstrap", "none"] = "profile",
    unit_effect: bool = True,
    transform: Literal["log", "sqrt"] | None = None,
    comparators: Flag = False,
    at: Several = None,
    zero: Zero = None,
    trials: Trials = None,
    multiplier: Multiplier = None,
    event: Event = None,
    quadrature: Quadrature = None,
    level: Level = 0.95,
    draws: int = 999,
    sheet: Sheet = None,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Measure how well two samplers, or two repeats, agree.

    `--out` writes where the variance comes from. For example:

    ```
    herdstat example colonies > colonies.csv
    herdstat icc colonies.csv \\
        "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)" --differ vet
    ```

    Parameters
    ----------
    method
        ml is the paper's.
    interval
        bootstrap is the paper's.
    draws
        Refits for the bootstrap.
    unit_effect
        Add an effect for the sampled unit, such as one pen on one day. The paper has none.
    transform
        With the Gaussian family. For the log, zero becomes 0.5.
    comparators
        Also fit linear models to the raw, square-root and log counts.
    at
        Values of the covariates at which the ICC holds, as in age=3 sex=female.
    """
    from herdstat.agreement.icc import icc
    from herdstat.runtime.parallel import scheduler_at

    output.check(file)
    with scheduler_at(computing.scheduler):
        result = icc(
            formula,
            file,
            differ,
            family,
            method=method,
            interval=None if interval == "none" else interval,
            unit_effect=unit_effect,
            transform=transform,
            comparators=comparators,
            at=assignments("--at", at) if at else None,
            zero=zero,
            trials=trials,
            multiplier=number_or_column(multiplier),
            event=event,
            quadrature=quadrature,
            level=level,
            draws=draws,
            sheet=sheet,
            seed=computing.seed,
            jobs=computing.jobs,
        )
    deliver(result, output, table=result.sources)
