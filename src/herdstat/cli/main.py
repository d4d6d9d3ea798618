"""The `herdstat` command. It loads only the command that is asked for, so that help is instant."""

import atexit
import errno
import gc
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from herdstat import __version__
from herdstat.cli.console import announcing_compilation, tell, tolerate_any_text
from herdstat.errors import HerdstatError
from herdstat.runtime.threads import within_jobs

_COMMANDS = {
    "compare": ("compare:command", "Rank the models that suit an outcome, and say which to use."),
    "fit": ("fit:command", "Fit one model with herd effects."),
    "means": ("means:command", "Give adjusted means, contrasts and curves."),
    "predict": ("predict:command", "Predict new rows from a saved model."),
    "icc": ("icc:command", "Measure agreement between samplers or repeats."),
    "icc-study": ("icc_study:command", "Compare estimators of agreement by simulation."),
    "plan": ("plan:command", "Find how many samples give a reliable mean."),
    "risk": ("risk:app", "Build, validate and use a risk model for new herds."),
    "cluster": ("cluster:command", "Group herds by their course over time."),
    "prevalence": ("prevalence:command", "Estimate how common an infection is."),
    "fecrt": ("fecrt:command", "Test whether a wormer still works, from egg counts."),
    "power": ("power:command", "Find how many herds a trial or survey needs."),
    "example": ("example:command", "Write simulated data to try the commands on."),
}
_HELP = """Statistics for animals in pens, herds and villages.

'herdstat COMMAND --help' shows a command's options and an example."""
_OUTPUT_FAILURES = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)

_signals: list[int] = []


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
            _dispatch(_with_signed_values_attached(arguments))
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
        return 128 + signal.SIGINT
    except OSError as error:
        if error.errno not in _OUTPUT_FAILURES:
            raise
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        tell(f"Error: cannot write the output: {os.strerror(error.errno).lower()}. What was printed is incomplete.")
        return 2
    return 0


def _dispatch(arguments: list[str]) -> None:
    command, bound, _ = build_app(arguments).parse_args(arguments, exit_on_error=False, print_error=False)
    options = dict(bound.arguments)
    for group in filter(is_dataclass, bound.arguments.values()):
        options |= vars(group)
    _refuse_rounding(arguments, options)
    with within_jobs(options.get("jobs")):
        command(*bound.args, **bound.kwargs)


def _with_signed_values_attached(arguments: Sequence[str]) -> list[str]:
    """`--event -ve` as `--event=-ve`. No option but -h has one hyphen, so such a word is always a value."""
    words: list[str] = []
    option = None
    for word in arguments:
        if word.startswith("--"):
            option = word.partition("=")[0] if word != "--" else None
        elif option and word != "-h" and re.match(r"-[^\d.]", word):
            words, word = words[:-1] if words[-1] == option else words, f"{option}={word}"
        words.append(word)
    return words


def _refuse_rounding(arguments: Sequence[str], options: Mapping[str, object]) -> None:
    """cyclopts reads 1.7 as 2 where it expects a whole number."""
    name = ""
    for word in arguments:
        if word.startswith("--"):
            name, _, word = word[2:].partition("=")
        value = options.get(name.replace("-", "_"))
        numbers = value if isinstance(value, list) else [value]
        typed = float(word) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word) else 0.0
        if not typed.is_integer() and {type(number) for number in numbers} == {int}:
            raise HerdstatError(f"--{name} must be a whole number, not {word}.")


def _stop(number: int, frame: object) -> NoReturn:
    """End on any of these signals as on Ctrl-C, so that workers are stopped and unfinished files removed."""
    _signals.append(number)
    raise KeyboardInterrupt


def main() -> NoReturn:
    # Searching the imported libraries for garbage, as they load and again at exit, takes a third of a short run.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    tolerate_any_text()
    if sys.stdout is None:
        tell("Error: cannot write the output: standard output is closed.")
        sys.exit(2)
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), _stop)
    try:
        status = run(sys.argv[1:])
    except Exception:
        if not _signals:  # an interrupted import or compiler raises errors of its own
            raise
    sys.exit(128 + _signals[0] if _signals else status)
