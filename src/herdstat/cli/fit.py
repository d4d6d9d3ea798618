"""`herdstat fit`."""

from typing import Any, Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import (
    Check,
    Event,
    Family,
    Formula,
    Multiplier,
    Quadrature,
    Trials,
    Zero,
    number_or_column,
)
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Output, Save, Sheet
from herdstat.errors import HerdstatError


def command(
    file: File,
    formula: Formula,
    *,
    family: Family = "negbin",
    zero: Zero = None,
    trials: Trials = None,
    multiplier: Multiplier = None,
    event: Event = None,
    quadrature: Quadrature = None,
    reml: bool | None = None,
    interval: Literal["wald", "profile", "bootstrap"] = "wald",
    draws: int | None = None,
    check: Check = False,
    against: str | None = None,
    sheet: Sheet = None,
    computing: Computing = COMPUTING,
    save: Save = None,
    output: Output = PRINT,
) -> None:
    """Fit one model with any nested and crossed herd effects.

    `--out` writes the coefficients. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat fit eggs.csv "eggs ~ age + sex + (1|village)" \\
        --family zinb --check --save model.json
    ```

    Parameters
    ----------
    reml
        Integrate out the fixed effects. By default only for the Gaussian family.
    interval
        How the 95% intervals are found.
    draws
        Refits for a bootstrap: by default 999 for intervals, and 199 for `--against`.
    against
        Show instead the likelihood-ratio test against this nested formula.
    """
    from herdstat.data import read_table
    from herdstat.formula.parse import parse
    from herdstat.model.boundaries import require_converged
    from herdstat.model.fitting import fit
    from herdstat.runtime.parallel import scheduler_at

    if against and (save or check or output.out):
        raise HerdstatError("--against shows a test, so it does not go with --save, --check or --out.")
    output.check(file, save=save)
    model: dict[str, Any] = {"zero": zero, "trials": trials, "multiplier": number_or_column(multiplier), "event": event}
    model |= {"quadrature": quadrature, "reml": reml, "sheet": sheet}
    chance: dict[str, Any] = {"seed": computing.seed, "jobs": computing.jobs}
    refits: dict[str, Any] = {} if draws is None else {"draws": draws}
    with scheduler_at(computing.scheduler):
        if against:
            # Read once: standard input cannot be read twice.
            table = read_table(file, [*parse(formula).columns, *parse(against).columns], sheet=sheet)
            first, second = (fit(text, table, family, **model) for text in (formula, against))
            return deliver(first.lr_test(second, **refits, **chance), output)
        result = fit(formula, file, family, **model, interval=interval, **refits, **chance)
        require_converged(result.core, "report estimates")
        if check or output.report:
            result = result.checked(**chance)
    return deliver(result, output, table=result.coefficients, save=save)
