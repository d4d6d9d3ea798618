"""`herdstat risk fit`."""

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import Event, Trials
from herdstat.cli.options import PRINT, File, Output, Save, Sheet
from herdstat.cli.risk.shared import Effects, Method, Opinion, Priors, fitted_model


def command(
    file: File,
    formula: str,
    *,
    opinion: Opinion = None,
    method: Method = "bayes",
    effects: Effects = "normal",
    priors: Priors = "weak",
    trials: Trials = None,
    event: Event = None,
    chains: int = 4,
    draws: int = 1000,
    sheet: Sheet = None,
    seed: int = 0,
    jobs: int | None = None,
    save: Save = None,
    output: Output = PRINT,
) -> None:
    """Fit a risk model, and learn how far to trust each expert.

    `--out` writes the coefficients and odds ratios, and in a workbook every table. For example:

    ```
    herdstat example ketosis > cows.csv
    herdstat example opinions > opinions.csv
    herdstat risk fit cows.csv "ketosis ~ acetone + bhba + (1|herd)" \\
        --opinion opinions.csv --save risk.json
    ```

    Parameters
    ----------
    formula
        The model in quotes, with one random intercept for the herd.
    chains
        How many chains are run.
    draws
        The least number of draws in each chain. It is doubled until the chains pass their checks.
    seed
        The seed of the sampler.
    jobs
        The number of cores that a large fit may use.
    """
    output.check(file, *opinion or (), save=save)
    options = {"method": method, "effects": effects, "priors": priors, "trials": trials, "event": event}
    model = fitted_model(
        formula, file, opinion, **options, chains=chains, draws=draws, sheet=sheet, seed=seed, jobs=jobs
    )
    deliver(model, output, save=save)
