"""`herdstat icc-study`."""

from typing import Any, Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import Differ, design_from, numbers_by_name
from herdstat.cli.options import COMPUTING, PRINT, Computing, Numbers, Output, Several


def command(
    preset: Literal["scenarios", "grid"] | None = None,
    *,
    design: Several = None,
    variances: Several = None,
    differ: Differ = None,
    family: str = "negbin",
    intercept: Numbers = None,
    dispersion: Numbers = None,
    estimators: Several = None,
    interval: Literal["profile", "bootstrap", "none"] | None = None,
    replicates: int | None = None,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Compare estimators of the ICC on simulated data.

    Several values of a truth make a scenario of every combination. `--out` writes each scenario's results. For example:

    ```
    herdstat icc-study scenarios --replicates 20
    herdstat icc-study --design herd=20 vet=5 --differ vet \\
        --variances herd=0.5 vet=0.1,0.5 --dispersion 2 --replicates 50
    ```

    Parameters
    ----------
    preset
        One of the two studies of Aly et al. (2014). Options override its settings.
    design
        Levels by factor, as in dairy=4 dairy/pen=8,11,7,4 vet=2 repeats=2; or a file with a row for each sample.
    variances
        True variances by term, as in dairy=0.5,1 pen=0.5 pen:day=0.3.
    family
        Any family that an intercept and a dispersion describe, such as poisson, gaussian or binomial.
    intercept
        The intercept, on the scale of the linear predictor.
    dispersion
        The family's dispersion, such as theta or the residual SD.
    estimators
        Some of reml reml-paper ml raw sqrt log.
    interval
        By default profile, but none for the grid.
    replicates
        The number of data sets for each scenario.
    """
    from herdstat.agreement.study import icc_study
    from herdstat.runtime.parallel import scheduler_at

    rows = design_from("--design", design) if design else None
    output.check(rows if isinstance(rows, str) else None)
    chosen: dict[str, Any] = {"interval": None if interval == "none" else interval} if interval else {}
    with scheduler_at(computing.scheduler):
        result = icc_study(
            preset,
            design=rows,
            variances=numbers_by_name("--variances", variances) if variances else None,
            differ=differ,
            family=family,
            intercept=intercept,
            dispersion=dispersion,
            estimators=estimators,
            replicates=replicates,
            seed=computing.seed,
            jobs=computing.jobs,
            **chosen,
        )
    deliver(result, output)
