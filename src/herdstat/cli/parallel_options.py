"""The options of every command that simulates or refits."""

from dataclasses import dataclass

from cyclopts import Parameter


@Parameter(name="*", group="Computing")
@dataclass(frozen=True, kw_only=True)
class ParallelOptions:
    """Pass `seed` and `jobs` on, inside `with scheduler_at(options.scheduler):`."""

    seed: int = 0
    """Seed of the random numbers. The same seed gives the same result, on any number of cores."""
    jobs: int | None = None
    """Cores to use. By default all of them, when the work is long enough to gain."""
    scheduler: str | None = None
    """Address of a Dask scheduler to run on, such as tcp://HOST:8786."""
