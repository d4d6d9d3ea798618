"""Options that every command shares. Like all of `cli`, it imports numpy and pandas only inside functions."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from herdstat.errors import HerdstatError
from herdstat.results.files import (
    MODEL_SUFFIXES,
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    PathName,
    check_destination,
    same_file,
)

_OUTPUT = Group("Output", sort_key=99)

File = Annotated[
    str,
    Parameter(help="CSV, xlsx, xls, ods, Parquet, Stata, SPSS or SAS; - is standard input.", allow_leading_hyphen=True),
]
Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Numbers = Annotated[list[float] | None, Parameter(consume_multiple=True)]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Level = Annotated[float, Parameter(help="The confidence level of the intervals.")]
Sheet = Annotated[str | None, Parameter(help="A workbook's sheet, by name or counting from 1.")]
Save = Annotated[Path | None, Parameter(help="Save the model to this .json file.", group=_OUTPUT)]


@Parameter(name="*", group=_OUTPUT)
@dataclass(frozen=True, kw_only=True)
class Output:
    json: Flag = False
    """Print the result as JSON."""
    report: Path | None = None
    """Write a report to this .html file."""
    out: Path | None = None
    """Write every table to this .xlsx file, or the main one to this .csv file."""

    def check(self, *inputs: PathName | None, save: Path | None = None) -> None:
        """Refuse a destination that could not be written, or is one of `inputs`. Call it before long work."""
        sources = [source for source in inputs if source is not None]
        wanted = ((self.report, REPORT_SUFFIXES), (self.out, TABLE_SUFFIXES), (save, MODEL_SUFFIXES))
        paths = [check_destination(path, inputs=sources, suffixes=ends) for path, ends in wanted if path is not None]
        for first, second in combinations(paths, 2):
            if same_file(first, second):
                raise HerdstatError(f"'{first}' and '{second}' are the same file. Give each output its own.")


PRINT = Output()
"""The default: print the result as text, and write nothing."""


@Parameter(name="*", group="Computing")
@dataclass(frozen=True, kw_only=True)
class Computing:
    """Pass `seed` and `jobs` on, inside `with scheduler_at(options.scheduler):`."""

    seed: int = 0
    """Seed of the random numbers. The same seed gives the same result, on any number of cores."""
    jobs: int | None = None
    """Cores to use. By default all of them, when the work is long enough to gain."""
    scheduler: str | None = None
    """Address of a Dask scheduler to run on, such as tcp://HOST:8786."""


COMPUTING = Computing()
