"""The `herdstat` command. It loads only the command that is asked for, so that help is instant."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from herdstat import __version__
from herdstat.cli.console import announcing_compilation, tell, tolerate_any_text
from herdstat.errors import HerdstatError

_COMMANDS = {
    "compare": ("compare:command", "Rank six count models, and say which to use."),
    "fit": ("fit:command", "Fit one model with herd effects."),
    "predict": ("predict:command", "Predict new rows from a saved model."),
    "icc": ("icc:command", "Measure agreement between samplers or repeats."),
    "icc-study": ("icc_study:command", "Compare estimators of agreement by simulation."),
    "plan": ("plan:command", "Find how many samples give a reliable mean."),
    "risk": ("risk:app", "Build, validate and use a risk model for new herds."),
    "cluster": ("cluster:command", "Group herds by their course over time."),
    "example": ("example:command", "Write simulated data to try the commands on."),
}
_HELP = """Statistics for animals in pens, herds and villages.

'herdstat COMMAND --help' shows a command's options and an example."""


def build_app(arguments: Sequence[str] = ()) -> App:
    app = App(
        name="herdstat",
        help=_HELP,
        # Importing the Markdown renderer would be a third of the time that the list of commands takes.
        help_format="markdown" if _COMMANDS.keys() & arguments[:1] else "plaintext",
        version=__version__,
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        # A summary spares the import for the list of commands, but would hide the command's own help.
        listed = None if name in arguments[:1] else summary
        app.command(f"herdstat.cli.{target}", name=name, help=listed, sort_key=order)
    return app


def run(arguments: Sequence[str]) -> int:
    """Run the command and return its exit status."""
    try:
        with announcing_compilation():
            build_app(arguments)(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        tell(f"Error: {error}\nAdd --help to see the options and an example.")
        return 2
    except HerdstatError as error:
        tell(f"Error: {error}")
        return 2
    except MemoryError:
        tell("Error: there is not enough memory for this. Use fewer rows or a smaller model.")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def main() -> NoReturn:
    # Searching the imported libraries for garbage, as they load and again at exit, takes a third of a short run.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    tolerate_any_text()
    sys.exit(run(sys.argv[1:]))
