"""How many cores any work may use, and passes over the rows that give the same numbers on any number of them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from itertools import pairwise
from typing import Any, TypeVar, cast

from herdstat.errors import HerdstatError, require_whole

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Call = TypeVar("Call", bound=Callable[..., Any])

MOST_JOBS = 1024
_ROWS_PER_SHARD = 50_000
_MOST_SHARDS = 8
_DENSE_LEVELS = 500

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)


def shard_bounds(n_rows: int, n_sums: int) -> list[tuple[int, int]]:
    """Ranges of rows. They depend on the problem alone, so that sums are always added in the same order."""
    shards = 1 if n_rows < 2 * _ROWS_PER_SHARD else 2
    # Each shard clears and adds its own sums, which must stay cheap beside its rows.
    while shards < _MOST_SHARDS and n_rows >= 2 * shards * max(4 * _ROWS_PER_SHARD, 4 * n_sums):
        shards *= 2
    return list(pairwise(n_rows * shard // shards for shard in range(shards + 1)))


def sharing_cores(n_rows: int, level_counts: Iterable[int]) -> AbstractContextManager[object]:
    """Hold BLAS to one thread beside ours, as its idle ones spin. Two large crossed factors need it, and keep it."""
    if n_rows < 2 * _ROWS_PER_SHARD or sum(count >= _DENSE_LEVELS for count in level_counts) > 1:
        return nullcontext()
    return libraries_on_one_thread("blas")


def libraries_on_one_thread(kind: str | None = None) -> AbstractContextManager[object]:
    """BLAS and OpenMP, or only those of one `kind`."""
    return _libraries(len(sys.modules)).limit(limits=1, user_api=kind)


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> Any:
    """Finding them takes a millisecond, so it is done again only after an import, which may have brought another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def require_jobs(jobs: object) -> None:
    if jobs is not None and jobs != -1:
        require_whole("jobs", jobs, 1, MOST_JOBS)


@contextmanager
def within_jobs(jobs: int | None) -> Iterator[None]:
    """All that this thread does in the block uses at most `jobs` cores: -1 is all of them, and None sets no limit."""
    require_jobs(jobs)
    limits = [limit for limit in (_all_cores() if jobs == -1 else jobs, _jobs.get()) if limit]
    token = _jobs.set(min(limits, default=None))
    try:
        yield
    finally:
        _jobs.reset(token)


def keeps_to_jobs(call: Call) -> Call:
    """Run the whole of a public call, also its reading of the data, within its keyword argument `jobs`."""

    @wraps(call)
    def limited(*arguments: Any, **options: Any) -> Any:
        if options.get("jobs") is None:
            return call(*arguments, **options)
        with within_jobs(options["jobs"]):
            return call(*arguments, **options)

    return cast(Call, limited)


def core_count() -> int:
    """The `jobs` in force, else HERDSTAT_THREADS, else the limit that clusters give their workers, else every core."""
    if jobs := _jobs.get():
        return jobs
    if limit := os.environ.get("HERDSTAT_THREADS"):
        if not limit.isdecimal() or int(limit) < 1:
            raise HerdstatError(f"HERDSTAT_THREADS must be a whole number from 1, not {limit!r}.")
        return int(limit)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) > 0 else _all_cores()


def _all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(task: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    threads = min(core_count(), _MOST_SHARDS)
    return list(map(task, items) if threads == 1 else _pool(threads, os.getpid()).map(task, items))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads, "herdstat", initializer=_jobs.set, initargs=(1,))
