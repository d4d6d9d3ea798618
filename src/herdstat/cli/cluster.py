"""`herdstat cluster`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

from herdstat.cli.delivery import deliver
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Numbers, Output, Save, Several, Sheet
from herdstat.errors import HerdstatError


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    trials: Several = None
    """The column with the number of animals tested, where --value is the number positive."""
    outcome: Literal["measurement", "prevalence", "count", "score"] | None = None
    """The kind of result. By default the values show which."""
    where: list[str] | None = None
    """Rows to keep, such as "age > 12"."""
    period: Literal["month", "quarter", "year"] | None = None
    """Bin dates."""
    times: Numbers = None
    """The times of a wide table's columns, if their names do not hold them."""
    event: str | None = None
    """The label that counts as positive."""
    scores: Several = None
    """Ordered labels, from lowest to highest."""
    positive_control: str | None = None
    """For percent positivity: the control's column, or with --well its label."""
    negative_control: str | None = None
    """Likewise for the negative control, if there is one."""
    well: str | None = None
    """The column that marks control wells."""
    plate: str | None = None
    """The column of plates, with --well."""


@Parameter(name="*", group="Models")
@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    method: Literal["latent", "mixture", "kmeans"] | None = None
    """The default, latent, models each visit's sampling noise. Eze and others use mixture, and for trend kmeans."""
    covariance: Several = None
    """Implies mixture, and tries only these of EEI EEA EVI VEI VEA VVI EVA VVA."""
    distribution: Literal["normal", "t"] | None = None
    """Implies mixture, and tries only this distribution."""
    means: Literal["free", "linear"] | None = None
    """Implies mixture, and tries only these means."""
    gaps: Literal["observed", "impute"] = "observed"
    """Use the visits that were made, or fill missed ones with random values, which implies mixture."""
    starts: int | None = None
    """The number of starting points for each fit."""
    resamples: int = 100
    """The number of refits that measure stability."""


def command(
    file: File,
    *,
    id: str = "herd",
    time: str | None = None,
    value: Several = None,
    by: Literal["trend", "magnitude", "shape"] = "magnitude",
    clusters: str | None = None,
    covariates: Several = None,
    agreement: Path | None = None,
    herd: str | None = None,
    colour: str | None = None,
    sheet: Sheet = None,
    reading: ReadingOptions = ReadingOptions(),
    models: MethodOptions = MethodOptions(),
    computing: Computing = COMPUTING,
    save: Save = None,
    output: Output = PRINT,
) -> None:
    """Group herds by the trend, magnitude or shape of their course over time.

    Rows are animals or visits, and a visit counts according to its number of animals. `--out`
    writes each herd's cluster. For example:

    ```
    herdstat example antibodies > antibodies.csv
    herdstat cluster antibodies.csv --id herd --time year --value pp \\
        --by shape --where "age_months > 12" --covariates vaccinated
    ```

    Parameters
    ----------
    id
        The column of herds.
    time
        The column of times or dates. Leave it out for a wide table.
    value
        The column of results; for a wide table, one column for each time.
    by
        The slope, the values, or the values standardised within each herd.
    clusters
        A number, or a range such as 2-5. By default it is chosen, and may be 1.
    covariates
        Columns to describe the clusters by, or a file with a row for each herd.
    agreement
        Show instead how far the clusters agree with those that --out wrote to this file.
    herd
        Show instead this herd's animals at each time.
    colour
        With --herd, the column that colours its boxplots.
    """
    from herdstat.runtime.parallel import scheduler_at
    from herdstat.trajectories.cluster import cluster

    if (colour and not herd) or (herd and agreement) or (save and (herd or agreement)):
        raise HerdstatError("--colour goes with --herd; and give only one of --herd, --agreement and --save.")
    is_file = covariates is not None and len(covariates) == 1 and Path(covariates[0]).is_file()
    described_by: Any = Path(covariates[0]) if covariates and is_file else covariates
    output.check(file, agreement, described_by if is_file else None, save=save)
    options = {**vars(reading), **vars(models), "seed": computing.seed, "jobs": computing.jobs}
    with scheduler_at(computing.scheduler):
        result = cluster(file, id, time, value, by, _counts(clusters), covariates=described_by, sheet=sheet, **options)
    if agreement:
        compared = result.agreement(agreement)
        deliver(compared, output, table=compared.table.rename(columns=str).reset_index())
    elif herd:
        visits = result.herd(herd, colour)
        deliver(visits, output, table=visits.table)
    else:
        deliver(result, output, save=save)


def _counts(text: str | None) -> int | range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})(?:\s*(?:-|:|\.\.)\s*(\d{1,9}))?", text.strip())
    if match is None or int(match[1]) > int(match[2] or match[1]):
        raise HerdstatError(f"--clusters must be a number, or a range such as 2-5, not {text!r}.")
    return range(int(match[1]), int(match[2]) + 1) if match[2] else int(match[1])
