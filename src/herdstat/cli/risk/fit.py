"""`herdstat risk fit`."""

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import Event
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

    `--out` writes the coefficients. For example:

    ```
    herdstat example ketosis > cows.csv
    herdstat example opinions > opinions.csv
    herdstat risk fit cows.csv "ketosis ~ acetone + bhba + (1|herd)" \\
        --opinion opinions.csv --save risk.json
    ```

    Parameters
    ----------
    formula
        In quotes, with one random intercept for the herd.
    chains
        How many chains are run.
    draws
        The least for each chain. They are doubled until the chains are good.
    seed
        Seed of the sampler.
    jobs
        1 keeps a large fit on one core.
    """
    output.check(file, *opinion or (), save=save)
    options = {"method": method, "effects": effects, "priors": priors, "event": event, "chains": chains, "draws": draws}
    model = fitted_model(formula, file, opinion, **options, sheet=sheet, seed=seed, jobs=jobs)
    deliver(model, output, table=model.coefficients, save=save)
