"""One map for all repeated work: in this process, on every core, or on a Dask cluster."""

import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from herdstat.errors import HerdstatError, require_whole
from herdstat.runtime.progress import collect
from herdstat.runtime.threads import within_jobs

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_JOBS = 1024
# A worker process spends about two seconds on imports, so less work than this is quicker without one.
_SECONDS_WORTH_PROCESSES = 6.0
_SECONDS_WORTH_THREADS = 0.5
_SECONDS_TO_CONNECT = 10.0
_BATCHES_PER_DASK_THREAD = 8

_inside_task = ContextVar("inside_task", default=False)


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
    with threadpool_limits(1), within_jobs(jobs), closing(answers):
        return collect(answers, len(queue), label)


def require_jobs(jobs: object) -> None:
    if jobs is not None and jobs != -1:
        require_whole("jobs", jobs, 1, MOST_JOBS)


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
        if done and left > 1 and (repays if jobs is None else jobs != 1) and _cores(jobs) > 1:
            yield from _on_workers(task, items[done:], min(_cores(jobs), left), threads)
            return
        began = monotonic()
        answer = _run(task, items[done])
        spent += monotonic() - began if done else 0.0
        done += 1
        yield answer


def _cores(jobs: int | None) -> int:
    if jobs is not None and jobs > 0:
        return jobs
    from joblib import cpu_count

    return int(cpu_count())


def _on_workers(task: Callable[[Item], Answer], items: Sequence[Item], cores: int, threads: bool) -> Iterator[Answer]:
    from joblib import Parallel, delayed, parallel_config

    backend = {"backend": "threading"} if threads else {"backend": "loky", "inner_max_num_threads": 1}
    with parallel_config(**backend):
        # Memory-mapped arrays are read-only, and numba would compile every kernel again for them.
        workers = Parallel(cores, return_as="generator", max_nbytes=None)
        return workers(delayed(_run)(task, item) for item in items)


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

    size = max(1, len(items) // (_BATCHES_PER_DASK_THREAD * max(1, sum(client.nthreads().values()))))
    # Submitted rather than scattered, so that the scheduler can send it again when a worker dies.
    shared = client.submit(pickle.loads, cloudpickle.dumps(task), pure=False)
    batches = [cloudpickle.dumps(items[start : start + size]) for start in range(0, len(items), size)]
    futures = [client.submit(_run_batch, shared, batch, pure=False) for batch in batches]
    try:
        for future in futures:
            yield from future.result()
    except KilledWorker:
        raise HerdstatError("Dask's workers kept dying on the same task. Give each of them more memory.") from None
    finally:
        client.cancel([shared, *futures])


def _run_batch(task: Callable[[Any], Answer], batch: bytes) -> list[Answer]:
    with threadpool_limits(1):
        return [_run(task, item) for item in pickle.loads(batch)]
