"""`herdstat compare`."""

from typing import Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import MODEL, Check, Formula, ModelOptions
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Output, Save, Several


def command(
    file: File,
    formula: Formula,
    *,
    families: Several = None,
    model: ModelOptions = MODEL,
    criterion: Literal["aic", "bic", "caic"] = "aic",
    interval: Literal["t", "wald"] = "t",
    check: Check = False,
    computing: Computing = COMPUTING,
    save: Save = None,
    output: Output = PRINT,
) -> None:
    """Rank the models that suit an outcome, and say which to use.

    For counts they are the Poisson and the negative binomial: plain, zero-inflated and with a hurdle. A CSV gets the
    ranking, and `--save` the best model. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat compare eggs.csv "eggs ~ age + sex + (1|village)"
    ```

    Parameters
    ----------
    families
        The families to rank, in place of those that suit the outcome.
    criterion
        What ranks the models.
    interval
        t allows for few herds, and wald gives R's intervals.
    """
    from herdstat.counts.compare import compare
    from herdstat.runtime.parallel import scheduler_at

    output.check(file, save=save)
    result = compare(formula, file, families=families, criterion=criterion, interval=interval, **model.keywords)
    if check or output.report:
        with scheduler_at(computing.scheduler):
            result = result.checked(seed=computing.seed, jobs=computing.jobs)
    deliver(result, output, save=save)
