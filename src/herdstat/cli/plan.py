"""`herdstat plan`."""

from typing import Annotated, Any

from cyclopts import Parameter

from herdstat.cli.delivery import deliver
from herdstat.cli.icc import Columns, formula_or_columns
from herdstat.cli.model_options import (
    Differ,
    Event,
    Family,
    Multiplier,
    Scores,
    Trials,
    Weights,
    Zero,
    design_from,
    number_or_column,
    numbers_by_name,
)
from herdstat.cli.options import COMPUTING, PRINT, Computing, Output, Several, Sheet
from herdstat.errors import HerdstatError


def command(
    file: str | None = None,
    formula: str | None = None,
    *,
    columns: Columns = None,
    over: Several = None,
    target: float = 0.8,
    samples: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    differ: Differ = None,
    designs: Several = None,
    variances: Several = None,
    family: Family = None,
    intercept: float = 0.0,
    dispersion: float | None = None,
    replicates: int = 100,
    zero: Zero = None,
    trials: Trials = None,
    weights: Weights = None,
    multiplier: Multiplier = None,
    event: Event = None,
    scores: Scores = None,
    sheet: Sheet = None,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Find how many samples give a reliable mean, from pilot data or stated variances.

    `--out` writes the reliability by number of samples, or with `--designs` their widths. For example:

    ```
    herdstat example colonies > colonies.csv
    herdstat plan colonies.csv \\
        "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)" --differ vet --over day
    herdstat plan --variances pen=1 vet=0.1 --dispersion 2 --differ vet \\
        --over repeats --designs "pen=30 vet=2" "pen=12 vet=5"
    ```

    Parameters
    ----------
    file
        Pilot data, as for `icc`.
    formula
        The pilot's model, as for `icc`.
    over
        What the mean is over: repeats, or a factor such as days or samplers.
    target
        The reliability that is wanted.
    samples
        The numbers of samples to tabulate. By default some from 1 to 20.
    designs
        Candidate designs, each in quotes, whose interval width is found by simulation.
    variances
        Instead of a pilot: variances by term, as in dairy=0.5 dairy/pen=0.5 vet=0.1.
    intercept
        With --variances, on the scale of the linear predictor.
    dispersion
        With --variances: theta, phi or the residual SD.
    replicates
        The number of data sets to simulate for each design.
    """
    from herdstat.agreement.icc import icc
    from herdstat.agreement.plan import plan
    from herdstat.runtime.parallel import scheduler_at

    if bool(file) != bool(formula or columns) or bool(file) == bool(variances):
        raise HerdstatError("Give either a file of pilot data and its formula, or --variances.")
    candidates = [design_from("--designs", text.split() if "=" in text else [text]) for text in designs or ()]
    output.check(file, *(design for design in candidates if isinstance(design, str)))
    source: dict[str, Any]
    if file:
        options: dict[str, Any] = {"zero": zero, "trials": trials, "weights": weights, "event": event, "scores": scores}
        options |= {"multiplier": number_or_column(multiplier), "sheet": sheet, "seed": computing.seed}
        pilot = icc(formula_or_columns(formula, columns), file, differ, family, interval=None, **options)
        source = {"pilot": pilot, "intercept": intercept, "dispersion": dispersion}
    else:
        lists = numbers_by_name("--variances", variances or [])
        stated = {name: values[0] if len(values) == 1 else values for name, values in lists.items()}
        source = {
            "variances": stated,
            "differ": differ,
            "family": family,
            "intercept": intercept,
            "dispersion": dispersion,
        }
    with scheduler_at(computing.scheduler):
        result = plan(
            over=over,
            target=target,
            samples=samples,
            designs=candidates or None,
            replicates=replicates,
            seed=computing.seed,
            jobs=computing.jobs,
            **source,
        )
    deliver(result, output, table=result.designs if designs else None)
