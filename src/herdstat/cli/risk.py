"""`herdstat risk`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from herdstat.cli.common import PRINT, File, Output, Save, Sheet, deliver, deliver_frame
from herdstat.cli.console import tell
from herdstat.cli.model_options import Event
from herdstat.cli.parallel_options import ParallelOptions
from herdstat.errors import FitError, HerdstatError

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel

_HELP = """Build, validate and use a risk model for animals in new herds. For example:

```
herdstat example ketosis > cows.csv
herdstat risk fit cows.csv "ketosis ~ bhba + (1|herd)" --save risk.json
herdstat risk predict risk.json cows.csv --herds
```"""

app = App(name="risk", help=_HELP)

Opinion = Annotated[
    list[str] | None,
    Parameter(help="A table of opinions: the herd column, level, levels and optionally expert. Repeat it for more."),
]
Trust = Annotated[float | None, Parameter(help="How far to trust the opinions, from 0 to 1. By default, as learned.")]
Method = Annotated[Literal["bayes", "ml"], Parameter(help="Bayesian sampling, or maximum likelihood.")]
Effects = Annotated[Literal["normal", "skew-normal"], Parameter(help="The distribution of the herd effects.")]
Priors = Annotated[Literal["weak", "vague"], Parameter(help="Weakly informative, or vague as in Ni et al. (2021).")]
Alarm = Annotated[float, Parameter(help="The prevalence above which a herd raises an alarm.")]


@app.command(sort_key=0)
def fit(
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
    model = _fitted(formula, file, opinion, **options, sheet=sheet, seed=seed, jobs=jobs)
    deliver(model, output, table=model.coefficients, save=save)


@app.command(sort_key=1)
def predict(
    model: Path,
    file: File,
    *,
    opinion: Opinion = None,
    tested: str | None = None,
    trust: Trust = None,
    herds: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    alarm: float | None = None,
    cutoff: float | None = None,
    summary: Literal["mean", "median", "fixed"] = "mean",
    level: float = 0.95,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Score animals, or whole herds, with a saved risk model.

    For example:

    ```
    herdstat risk predict risk.json cows.csv --opinion opinions.csv --out risks.csv
    herdstat risk predict risk.json cows.csv --herds --alarm 0.15
    ```

    Parameters
    ----------
    model
        A file that `risk fit --save` wrote.
    tested
        A table of other animals in the same herds, with their outcomes.
    herds
        Give each herd's prevalence instead of each animal's risk.
    alarm
        The prevalence above which a herd raises an alarm; 0.10 by default. Implies --herds.
    cutoff
        The risk above which an animal is flagged; Youden's by default. Implies --herds.
    summary
        Of the risk over herd effects. The median is the paper's; fixed drops the herd effect.
    level
        Of the intervals.
    """
    from herdstat.files import inputs_of
    from herdstat.result import Origin, call_text

    inputs = inputs_of(model, file, tested, *opinion or ())
    output.check(*inputs)
    loaded = _loaded(model)
    options: dict[str, Any] = {"opinion": opinion, "tested": tested, "trust": trust, "summary": summary}
    options |= {"level": level, "sheet": sheet}
    outcome, interval = loaded.settings.specification.outcome_name, f"{level * 100:g}% interval"
    if herds or alarm is not None or cutoff is not None:
        options |= {"alarm": 0.10 if alarm is None else alarm, "cutoff": cutoff}
        function, frame = "predict_herds", loaded.predict_herds(file, **options)
        answer = (
            f"The prevalence of {outcome} to expect among these animals in each herd, with a {interval}. p_alarm is "
            f"the probability that it is above {options['alarm'] * 100:g}%."
        )
    else:
        options["with_inputs"] = True
        function, frame = "predict", loaded.predict(file, **options)
        answer = (
            f"The risk of {outcome} for the {len(frame):,} rows, in their order. The {interval} covers the doubt about "
            "the herd as well as about the model."
        )
    call = call_text("load", model) + call_text(function, file, **options).removeprefix("hs")
    deliver_frame(frame, f"Risk of {outcome}", answer, Origin(call, None, tuple(frame.attrs["notes"]), inputs), output)


@app.command(sort_key=2)
def validate(
    file: File,
    formula: str,
    *,
    scheme: Literal["cross", "split", "apparent"] | None = None,
    folds: int = 10,
    opinion: Opinion = None,
    trust: Trust = None,
    alarm: Alarm = 0.10,
    least_size: int = 12,
    resamples: int = 1000,
    method: Method = "bayes",
    effects: Effects = "normal",
    priors: Priors = "weak",
    event: Event = None,
    sheet: Sheet = None,
    computing: ParallelOptions = ParallelOptions(),  # noqa: B008
    output: Output = PRINT,
) -> None:
    """Measure how well each method predicts herds that it has not seen.

    Give a table and a formula to hold herds out, or a saved model and a second table. `--out` writes the measures with
    their intervals. For example:

    ```
    herdstat risk validate cows.csv "ketosis ~ acetone + bhba + (1|herd)" \\
        --opinion opinions.csv --report validation.html
    herdstat example ketosis --seed 1 > other_cows.csv
    herdstat risk validate risk.json other_cows.csv
    ```

    Parameters
    ----------
    formula
        In quotes; or, after a saved model, the second table.
    scheme
        Herd-wise cross-validation (the default), an 80/20 split of herds, or apparent accuracy.
    folds
        For cross-validation.
    trust
        Add a method that gives the opinions this trust, from 0 to 1.
    least_size
        The animals that a herd needs to count as large.
    resamples
        Of herds, for the intervals.
    """
    from herdstat.files import MODEL_SUFFIXES
    from herdstat.parallel import scheduler_at

    is_saved = file.lower().endswith(MODEL_SUFFIXES)
    output.check(file, formula if is_saved else None, *opinion or ())
    options: dict[str, Any] = {"folds": folds, "trust": trust, "alarm": alarm, "least_size": least_size}
    options |= {"resamples": resamples, "seed": computing.seed, "jobs": computing.jobs}
    if is_saved and (scheme, method, effects, priors, event) != (None, "bayes", "normal", "weak", None):
        raise HerdstatError("A saved model is validated as it is: leave out --scheme and the options for fitting.")
    with scheduler_at(computing.scheduler):
        if is_saved:
            result = _loaded(Path(file)).validate(formula, opinion=opinion, sheet=sheet, **options)
        else:
            fitting = {"method": method, "effects": effects, "priors": priors, "event": event, "sheet": sheet}
            model = _fitted(formula, file, opinion, **fitting, seed=computing.seed, jobs=computing.jobs)
            result = model.validate(scheme=scheme, **options)
    deliver(result, output, table=result.table)


@app.command(sort_key=3)
def form(
    file: File,
    *,
    herd: str = "herd",
    levels: int = 5,
    expert: str | None = None,
    about: str = "the disease",
    show: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Write a scoring sheet for an expert, which --opinion reads back.

    `--out` names the .xlsx file to write. One that exists is never replaced. For example:

    ```
    herdstat risk form cows.csv --out anna.xlsx --expert Anna --about ketosis
    ```

    Parameters
    ----------
    herd
        The column that names the herds.
    levels
        Of the scale.
    expert
        The expert's name.
    about
        What the risk is of.
    show
        Columns to show the expert, averaged by herd. Not the outcome.
    """
    from herdstat.files import inputs_of
    from herdstat.result import Origin, call_text
    from herdstat.risk.form import write_form

    if output.out is None:
        raise HerdstatError("Name the form to write, as in --out form.xlsx.")
    output.check(file)
    options: dict[str, Any] = {"herd": herd, "levels": levels, "expert": expert, "about": about, "show": show}
    path, frame = write_form(file, output.out, **options, sheet=sheet)
    tell(f"Wrote {path}")
    answer = f"{path.name} asks for each of these {len(frame):,} herds' risk of {about}, on a scale of 1 to {levels}."
    origin = Origin(call_text("risk_form", file, path, **options, sheet=sheet), inputs=inputs_of(file))
    deliver_frame(frame, "Scoring form", answer, origin, replace(output, out=None))


def _fitted(formula: str, file: str, opinion: list[str] | None, **options: Any) -> "RiskModel":
    from herdstat.risk.fitting import fit_risk

    model = fit_risk(formula, file, opinion, **options)
    if not model.converged:
        raise FitError(f"The fit did not converge, so it has no usable estimates. {model.remedy}")
    return model


def _loaded(path: Path) -> "RiskModel":
    from herdstat.risk.result import RiskModel
    from herdstat.saved import load

    model = load(path)
    if not isinstance(model, RiskModel):
        raise HerdstatError(
            f"'{path}' is not a risk model. Use `herdstat predict` for it, or `herdstat risk fit --save`."
        )
    return model
