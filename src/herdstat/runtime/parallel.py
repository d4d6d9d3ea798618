"""One map for all repeated work: in this process, on every core, or on a Dask cluster."""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

from herdstat.errors import HerdstatError
from herdstat.runtime.threads import core_count, libraries_on_one_thread, require_jobs, within_jobs

__all__ = ["parallel_map", "require_jobs", "scheduler_at"]

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# A worker process spends about two seconds on imports, so less work than this is quicker without one.
_SECONDS_WORTH_PROCESSES = 6.0
_SECONDS_WORTH_THREADS = 0.5
_SECONDS_TO_CONNECT = 10.0
_SECONDS_WITHOUT_WORKERS = 20.0
_SECONDS_BEFORE_BAR = 1.0
_BATCHES_PER_DASK_THREAD = 8

_inside_task = ContextVar("inside_task", default=False)


def in_ranges(whole: range, size: int) -> list[range]:
    """Batches of work, of at least one item."""
    return [whole[first : first + max(size, 1)] for first in range(0, len(whole), max(size, 1))]


def parallel_map(
    task: Callable[[Item], Answer],
    items: Iterable[Item],
    *,
    jobs: int | None = None,
    label: str = "",
    threads: bool = False,
) -> list[Answer]:
    """`[task(item) for item in items]`. A task that is random must take its seed from its item.

    `jobs` is the number of cores: -1 is all of them, and None all of them if the first items show that it pays.
    An active Dask client takes the work unless `jobs` is 1. `threads` suits tasks that spend their time in kernels,
    which release the GIL. A map inside a task runs where that task does.
    """
    require_jobs(jobs)
    queue = list(items)
    if _inside_task.get():
        return [task(item) for item in queue]
    client = None if jobs == 1 else _active_client()
    answers = _on_dask(client, task, queue) if client else _on_this_machine(task, queue, jobs, threads)
    # BLAS adds in another order on another number of threads, and workers have one each.
    with libraries_on_one_thread(), within_jobs(jobs), closing(answers):
        return _collect(answers, len(queue), label)


@contextmanager
def scheduler_at(address: str | None) -> Iterator[None]:
    """Send every map in this block to the Dask scheduler at `address`. None changes nothing."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise HerdstatError("A scheduler needs Dask. Install it with: pip install 'herdstat[dask]'") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise HerdstatError(
            f"No Dask scheduler answered at {address!r} ({error}). Check that it is running, and that the address "
            "has the form tcp://HOST:PORT."
        ) from None
    with client:
        yield


def _run(task: Callable[[Item], Answer], item: Item) -> Answer:
    token = _inside_task.set(True)
    try:
        return task(item)
    finally:
        _inside_task.reset(token)


def _on_this_machine(
    task: Callable[[Item], Answer], items: Sequence[Item], jobs: int | None, threads: bool
) -> Generator[Answer, None, None]:
    worthwhile = _SECONDS_WORTH_THREADS if threads else _SECONDS_WORTH_PROCESSES
    done, spent = 0, 0.0
    # The first item always runs here: it may compile kernels, which workers then find in the cache.
    # For the same reason its time says nothing about the others.
    while done < len(items):
        left = len(items) - done
        repays = done > 1 and spent > worthwhile / 50 and spent / (done - 1) * left > worthwhile
        if done and left > 1 and (repays or jobs is not None) and core_count() > 1:
            yield from _on_workers(task, items[done:], jobs, threads)
            return
        began = monotonic()
        answer = _run(task, items[done])
        spent += monotonic() - began if done else 0.0
        done += 1
        yield answer


def _on_workers(
    task: Callable[[Item], Answer], items: Sequence[Item], jobs: int | None, threads: bool
) -> Iterator[Answer]:
    from joblib import Parallel, cpu_count, delayed, parallel_config

    # joblib also knows a container's share of the cores.
    cores = min(core_count(), len(items), jobs if jobs and jobs > 0 else cpu_count())
    backend = {"backend": "threading"} if threads else {"backend": "loky", "inner_max_num_threads": 1}
    with parallel_config(**backend):
        # Memory-mapped arrays are read-only, and numba would compile every kernel again for them.
        workers = Parallel(cores, return_as="generator", max_nbytes=None)
    try:
        yield from workers(delayed(_run_alone)(task, item) for item in items)
    except BrokenExecutor:
        raise HerdstatError(
            "A worker process was killed before it finished, most likely for lack of memory. Run again on fewer "
            "cores, as with jobs=1 (--jobs 1 in the command)."
        ) from None


def _run_alone(task: Callable[[Item], Answer], item: Item) -> Answer:
    with within_jobs(1):
        return _run(task, item)


def _active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _on_dask(client: Any, task: Callable[[Item], Answer], items: Sequence[Item]) -> Generator[Answer, None, None]:
    import cloudpickle
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    size = max(1, len(items) // (_BATCHES_PER_DASK_THREAD * max(1, sum(client.nthreads().values()))))
    # Submitted rather than scattered, so that the scheduler can send it again when a worker dies.
    shared = client.submit(pickle.loads, cloudpickle.dumps(task), pure=False)
    batches = [cloudpickle.dumps(items[start : start + size]) for start in range(0, len(items), size)]
    futures = [client.submit(_run_batch, shared, batch, pure=False) for batch in batches]
    try:
        for future in futures:
            _wait_for(future, client)
            yield from future.result()
    except KilledWorker:
        raise HerdstatError("Dask's workers kept dying on the same task. Give each of them more memory.") from None
    except (CancelledError, CommClosedError):
        raise HerdstatError(
            "The Dask scheduler stopped answering, or cancelled the work. Check that it runs."
        ) from None
    finally:
        if client.status == "running":
            client.cancel([shared, *futures])


def _wait_for(future: Any, client: Any) -> None:
    """Dask itself would wait for ever, and in silence, on a scheduler that has no workers."""
    from distributed import wait

    last_seen = monotonic()
    while not future.done():
        with suppress(TimeoutError):
            wait([future], timeout=_SECONDS_WITHOUT_WORKERS / 20)
        # A cluster that this program manages may have asked a queue for workers, which can take long.
        if future.done() or client.nthreads() or getattr(client.cluster, "requested", None):
            last_seen = monotonic()
        elif monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
            raise HerdstatError(
                f"The Dask scheduler at {client.scheduler.address} has had no workers for "
                f"{_SECONDS_WITHOUT_WORKERS:g} seconds. Start one with 'dask worker {client.scheduler.address}', and "
                "run again."
            )


def _run_batch(task: Callable[[Any], Answer], batch: bytes) -> list[Answer]:
    with libraries_on_one_thread():
        return [_run_alone(task, item) for item in pickle.loads(batch)]


def _collect(answers: Iterator[Answer], total: int, label: str) -> list[Answer]:
    """With a progress bar on a terminal, once the work has lasted long enough to want one."""
    if sys.stderr is None or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return list(answers)
    collected = []
    began = monotonic()
    for answer in answers:
        collected.append(answer)
        if monotonic() - began > _SECONDS_BEFORE_BAR and len(collected) < total:
            return collected + _collect_with_bar(answers, len(collected), total, label)
    return collected


def _collect_with_bar(answers: Iterator[Answer], done: int, total: int, label: str) -> list[Answer]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    collected = []
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task(escape(label), total=total, completed=done)
        for answer in answers:
            collected.append(answer)
            progress.advance(bar)
    return collected
