"""`herdstat predict`."""

from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from herdstat.cli.delivery import deliver_frame
from herdstat.cli.options import PRINT, File, Level, Output, Sheet
from herdstat.errors import HerdstatError
from herdstat.results.files import inputs_of

if TYPE_CHECKING:
    from herdstat.results.result import Origin


def command(
    model: Path,
    file: File,
    *,
    exceed: float | None = None,
    level: Level = 0.95,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Predict new rows from a saved model.

    The result has one row for each row of the file, in its order; from a clustering, one for each herd. For example:

    ```
    herdstat example eggs > eggs.csv
    herdstat fit eggs.csv "eggs ~ age + (1|village)" --save model.json
    herdstat predict model.json eggs.csv --exceed 50 --out predictions.csv
    ```

    Parameters
    ----------
    model
        A file that --save wrote.
    exceed
        Add the probability of a value above this.
    """
    from herdstat.results.saved import load
    from herdstat.results.wording import plural

    output.check(model, file)
    loaded = load(model)
    accepted = signature(loaded.predict).parameters
    for option, is_given in (("exceed", exceed is not None), ("level", level != 0.95)):
        if is_given and option not in accepted:
            raise HerdstatError(f"--{option} does not go with the kind of model in {model.name}. Leave it out.")
    options = {"exceed": exceed, "level": level, "with_inputs": True, "sheet": sheet}
    frame, origin = predicted(
        model, loaded.predict, file, {name: options[name] for name in options if name in accepted}
    )
    what = (
        plural(len(frame), "row") + ", in their order"
        if "with_inputs" in accepted
        else loaded.recipe.noun.counted(len(frame))
    )
    answer = f"Predictions from the model in {model.name} for {what}."
    if "exceed" in accepted:
        answer += (
            f" mean is the expected {loaded.model.specification.outcome_name}, with a {100 * level:g}% confidence "
            "interval. A known group has its own effect, and a new one is averaged over all groups."
        )
    deliver_frame(frame, "Predictions", answer, origin, output)


def predicted(model: Path, method: Any, file: str, options: dict[str, Any]) -> tuple[Any, "Origin"]:
    """What a method of the model that was loaded from `model` makes of `file`, and where that came from."""
    from herdstat.results.calls import call_text
    from herdstat.results.result import Origin, Result
    from herdstat.results.saved import load

    found, first = method(file, **options), next(iter(signature(method).parameters))
    call = call_text(load, {"path": model}) + call_text(method.__func__, {first: file, **options})
    inputs = inputs_of(model, file, options.get("tested"), *options.get("opinion") or ())
    notes = found.origin.notes if isinstance(found, Result) else found.attrs["notes"]
    return found, Origin(call, notes=tuple(notes), inputs=inputs)
