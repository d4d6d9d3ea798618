"""`herdstat power`."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import (
    Accuracy,
    Event,
    Family,
    Multiplier,
    Trials,
    Weights,
    accuracy_from,
    number_or_column,
)
from herdstat.cli.options import COMPUTING, PRINT, Computing, Output, Several, Sheet
from herdstat.errors import HerdstatError

Counts = Annotated[list[int] | None, Parameter(consume_multiple=True)]


def command(
    file: str | None = None,
    formula: str | None = None,
    *,
    arm: str | None = None,
    ratio: float | None = None,
    difference: float | None = None,
    herds: Counts = None,
    animals: Counts = None,
    size_cv: float | None = None,
    randomise: Literal["herds", "animals"] | None = None,
    herd: str | None = None,
    control: str | None = None,
    family: Family = None,
    mean: float | None = None,
    herd_sd: float | None = None,
    dispersion: str | None = None,
    zero: Several = None,
    zero_sd: float | None = None,
    prevalence: float | None = None,
    precision: float | None = None,
    icc: float | None = None,
    sensitivity: Accuracy = None,
    specificity: Accuracy = None,
    target: float = 0.8,
    alpha: float = 0.05,
    replicates: int = 1000,
    trials: Trials = None,
    weights: Weights = None,
    multiplier: Multiplier = None,
    event: Event = None,
    sheet: Sheet = None,
    computing: Computing = COMPUTING,
    output: Output = PRINT,
) -> None:
    """Find how many herds a trial or a prevalence survey needs.

    A trial is simulated from stated values, or from pilot data and their formula. For example:

    ```
    herdstat power --mean 20 --ratio 0.5 --herd-sd 0.7 --dispersion 0.5 \\
        --animals 25 --herds 30 40 50 --replicates 1000
    herdstat example eggs > eggs.csv
    herdstat power eggs.csv "eggs ~ arm + (1|village)" --arm arm --ratio 0.5 \\
        --animals 25 50 --herds 20 30 --replicates 1000
    herdstat power --prevalence 0.2 --precision 0.05 --icc 0.1 --animals 10 20
    ```

    Parameters
    ----------
    file
        Pilot data, as for `fit`.
    formula
        The pilot's model, as for `fit`.
    arm
        The pilot's column of treatments, if it had any.
    ratio
        The effect to detect: the treated arm's mean, or prevalence, over the control's.
    difference
        The effect as the treated arm's mean less the control's.
    herds
        The numbers of herds to try, in both arms together. By default the number that is needed is searched for.
    animals
        The numbers of animals in each herd to try.
    size_cv
        The SD of the herds' sizes over their mean. By default it is the pilot's, or else 0.
    randomise
        Whole herds, or the animals within each.
    herd
        The pilot's grouping column that is the herd. By default it is the outermost.
    control
        The value of --arm in the pilot's controls. By default it is the first.
    mean
        Without a pilot, the control arm's mean or prevalence, over all herds.
    herd_sd
        Without a pilot, the SD between herds, as `fit` reports it.
    dispersion
        Without a pilot, theta, the residual SD or the like. With one, a formula as for `fit`.
    zero
        Without a pilot, the probability of the zero part, or one for each arm. With one, a formula as for `fit`.
    zero_sd
        Without a pilot, the zero part's SD between herds.
    prevalence
        For a survey, the prevalence that is expected.
    precision
        For a survey, half the width of the interval that is wanted.
    icc
        For a survey, the correlation of two animals in one herd.
    target
        The power that is wanted, or the chance of reaching the precision.
    alpha
        The two-sided significance level.
    replicates
        The number of trials or surveys to simulate for each design.
    """
    options: dict[str, Any] = dict(locals())
    from herdstat.runtime.parallel import scheduler_at
    from herdstat.sizing.power import power

    output.check(file)
    for name in ("file", "formula", "computing", "output"):
        del options[name]
    options |= {name: accuracy_from(f"--{name}", options[name]) for name in ("sensitivity", "specificity")}
    model = {name: options.pop(name) for name in ("trials", "weights", "multiplier", "event", "sheet")}
    if bool(file) != bool(formula) or (any(model.values()) and not file):
        raise HerdstatError("A pilot takes both a file and its formula. Without one, state the values to simulate.")
    if file and formula:
        from herdstat.model.fitting import fit

        model |= {name: options.pop(name) for name in ("family", "dispersion", "zero", "sensitivity", "specificity")}
        model |= {"zero": zero and " ".join(zero), "multiplier": number_or_column(multiplier)}
        options["pilot"] = fit(formula, file, **model)
    else:
        options |= {"dispersion": number_or_column(dispersion), "zero": [*map(number_or_column, zero or ())] or None}
    with scheduler_at(computing.scheduler):
        deliver(power(**options, seed=computing.seed, jobs=computing.jobs), output)
