"""Share a large pass over the rows among threads, with the same numbers for any number of them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import TypeVar

from herdstat.errors import HerdstatError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_ROWS_PER_SHARD = 50_000
_MOST_SHARDS = 8
_DENSE_LEVELS = 500

_alone = ContextVar("alone", default=False)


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
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


@contextmanager
def within_jobs(jobs: int | None) -> Iterator[None]:
    """With `jobs=1`, all that this thread does in the block stays on it."""
    token = _alone.set(jobs == 1 or _alone.get())
    try:
        yield
    finally:
        _alone.reset(token)


def on_threads(task: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    threads = 1 if _alone.get() else _thread_count()
    return list(map(task, items) if threads == 1 else _pool(threads, os.getpid()).map(task, items))


def _thread_count() -> int:
    """HERDSTAT_THREADS, or else the limit that joblib and Dask give their workers, or else every core."""
    if limit := os.environ.get("HERDSTAT_THREADS"):
        if not limit.isdecimal() or int(limit) < 1:
            raise HerdstatError(f"HERDSTAT_THREADS must be a whole number from 1, not {limit!r}.")
        return int(limit)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) > 0 else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(min(threads, _MOST_SHARDS), thread_name_prefix="herdstat")
