"""`herdstat compare`."""

from typing import Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import Check, Formula, Multiplier, Quadrature, Zero, number_or_column
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Output, Save, Sheet


def command(
    file: File,
    formula: Formula,
    *,
    zero: Zero = None,
    multiplier: Multiplier = None,
    quadrature: Quadrature = None,
    criterion: Literal["aic", "bic", "caic"] = "aic",
    check: Check = False,
    sheet: Sheet = None,
    computing: Computing = COMPUTING,
    save: Save = None,
    output: Output = PRINT,
) -> None:
    """Rank six count models, and say which to use.

    They are the Poisson and the negative binomial: plain, zero-inflated and with a hurdle. `--out` writes the ranking,
    and `--save` the best model. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat compare eggs.csv "eggs ~ age + sex + (1|village)"
    ```

    Parameters
    ----------
    criterion
        What ranks the models.
    """
    from herdstat.counts.compare import compare
    from herdstat.runtime.parallel import scheduler_at

    output.check(file, save=save)
    factor = number_or_column(multiplier)
    result = compare(formula, file, zero, multiplier=factor, quadrature=quadrature, criterion=criterion, sheet=sheet)
    if check or output.report:
        with scheduler_at(computing.scheduler):
            result = result.checked(seed=computing.seed, jobs=computing.jobs)
    deliver(result, output, table=result.table, save=save)
