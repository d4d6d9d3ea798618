"""`herdstat fit`."""

from typing import Any, Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import MODEL, Accuracy, Check, Family, Formula, ModelOptions, Scores, accuracy_from
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Output, Save
from herdstat.errors import HerdstatError


def command(
    file: File,
    formula: Formula,
    *,
    family: Family = None,
    model: ModelOptions = MODEL,
    scores: Scores = None,
    sensitivity: Accuracy = None,
    specificity: Accuracy = None,
    reml: bool | None = None,
    interval: Literal["t", "wald", "profile", "bootstrap"] = "t",
    draws: int | None = None,
    check: Check = False,
    against: str | None = None,
    computing: Computing = COMPUTING,
    save: Save = None,
    output: Output = PRINT,
) -> None:
    """Fit one model with any nested, crossed or serial effects of herds and animals.

    The family is negbin unless another is named. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat fit eggs.csv "eggs ~ age + sex + (1|village)" \\
        --family zinb --check --save model.json
    ```

    Parameters
    ----------
    reml
        Integrate the fixed effects out. By default that is done only for the Gaussian family.
    interval
        How the 95% intervals are found. t allows for few herds, and wald gives R's.
    draws
        The number of refits for a bootstrap: by default 999 for intervals, and 199 for `--against`.
    against
        Show instead the likelihood-ratio test against this nested formula.
    """
    from herdstat.data import read_table
    from herdstat.formula.parse import parse
    from herdstat.model.fitting import fit
    from herdstat.runtime.parallel import scheduler_at

    if against and (save or check or output.out):
        raise HerdstatError("--against shows a test, so it does not go with --save, --check or --out.")
    output.check(file, save=save)
    options: dict[str, Any] = model.keywords | {"scores": scores, "reml": reml}
    options |= {"sensitivity": accuracy_from("--sensitivity", sensitivity)}
    options |= {"specificity": accuracy_from("--specificity", specificity)}
    chance: dict[str, Any] = {"seed": computing.seed, "jobs": computing.jobs}
    refits: dict[str, Any] = {} if draws is None else {"draws": draws}
    with scheduler_at(computing.scheduler):
        if against:
            # Read once: standard input cannot be read twice.
            table = read_table(file, [*parse(formula).columns, *parse(against).columns], sheet=model.sheet)
            usual = "wald" if interval == "wald" else "t"
            first, second = (fit(text, table, family, **options, interval=usual) for text in (formula, against))
            return deliver(first.lr_test(second, **refits, **chance), output)
        result = fit(formula, file, family, **options, interval=interval, **refits, **chance)
        result.model.require_converged("report estimates")
        if check or output.report:
            result = result.checked(**chance)
    return deliver(result, output, save=save)
