"""`herdstat example`."""

import sys

from herdstat.cli.console import tell
from herdstat.cli.delivery import deliver_frame
from herdstat.cli.options import PRINT, Output


def command(name: str | None = None, *, seed: int = 0, output: Output = PRINT) -> None:
    """Write simulated data to try the commands on.

    With a name it prints CSV, unless `--out` names a file. Without one it lists the examples. For example:

    ```
    herdstat example eggs > eggs.csv
    ```

    Parameters
    ----------
    name
        eggs, colonies, ketosis, opinions, antibodies, fluke or drench.
    seed
        Another seed gives other data from the same truth.
    """
    from herdstat.examples import catalogue, example
    from herdstat.results.calls import call_text
    from herdstat.results.result import Origin

    output.check()
    if name is None:
        answer = "All of these data are simulated. `herdstat example NAME` prints one as CSV."
        return deliver_frame(catalogue(), "Examples", answer, Origin("hs.example()"), output)
    frame = example(name, seed=seed)
    if output == PRINT:
        tell(frame.attrs["description"])
        return frame.to_csv(sys.stdout, index=False, lineterminator="\n")
    origin = Origin(call_text(example, locals()), seed)
    return deliver_frame(frame, f"Simulated data: {name}", frame.attrs["description"], origin, output)
