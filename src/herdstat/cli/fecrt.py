"""`herdstat fecrt`."""

from typing import Any, Literal

from herdstat.cli.delivery import deliver
from herdstat.cli.model_options import number_or_column
from herdstat.cli.options import PRINT, File, Output, Several, Sheet


def command(
    file: File,
    *,
    before: Several = None,
    after: Several = None,
    value: Several = None,
    time: str | None = None,
    animal: str | None = None,
    group: str | None = None,
    control: str | None = None,
    multiplier: Several = None,
    host: str | None = None,
    drug: str | None = None,
    protocol: Literal["research", "clinical"] = "research",
    target: float | None = None,
    threshold: float | None = None,
    by: Several = None,
    sheet: Sheet = None,
    output: Output = PRINT,
) -> None:
    """Test whether a wormer still works, by the faecal egg count reduction test.

    Say where the counts are with `--before` and `--after`; with `--value`, `--time` and `--animal`; or with `--value`,
    `--group` and `--control`. The report ends with a page for each farmer. For example:

    ```
    herdstat example drench > drench.csv
    herdstat fecrt drench.csv --before before --after after --multiplier 50 \\
        --host sheep --by farm drug
    ```

    Parameters
    ----------
    before
        The column with eggs per gram before treatment, or several for repeat slides. With --time, its value then.
    after
        The same, after treatment.
    value
        The column with eggs per gram, if each row is one count.
    time
        The column that says when the count was made.
    animal
        The column that names the animal. Further rows of one animal are repeat slides.
    group
        The column with the treatment, in a test with untreated controls.
    control
        The value of that column in the controls.
    multiplier
        The eggs per gram that one counted egg stands for: a number or a column, or one for before and one for after.
    host
        cattle, sheep, goat, horse, foal or pig, or a column that holds these.
    drug
        The drug or its class, or a column that holds them. Horses and pigs need it.
    protocol
        research has the stricter lower threshold; clinical needs fewer animals and eggs.
    target
        The reduction that is expected, such as 0.99, in place of the guideline's.
    threshold
        The least reduction that is acceptable, such as 0.95, in place of the guideline's.
    by
        The columns that tell several tests apart.
    """
    options: dict[str, Any] = {name: given for name, given in locals().items() if name not in ("file", "output")}
    from herdstat.reduction.fecrt import fecrt

    output.check(file)
    options["multiplier"] = multiplier and list(map(number_or_column, multiplier))
    single = {name: given[0] for name, given in options.items() if isinstance(given, list) and len(given) == 1}
    deliver(fecrt(file, **options | single), output)
