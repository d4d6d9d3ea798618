import io
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import count

import numpy as np
import pytest

from herdstat import HerdstatError, parallel
from herdstat.parallel import parallel_map, scheduler_at


def seeded_draw():
    """A closure, so that workers need not import this file."""
    return lambda seed: np.random.default_rng(seed).normal(size=3).tolist()


EXPECTED = [seeded_draw()(seed) for seed in range(40)]


@pytest.fixture(scope="module")
def dask_cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.mark.parametrize(("jobs", "threads"), [(None, False), (1, False), (2, False), (2, True), (-1, True)])
def test_answers_come_in_order_for_any_jobs(jobs, threads):
    assert parallel_map(seeded_draw(), range(40), jobs=jobs, threads=threads) == EXPECTED
    assert parallel_map(seeded_draw(), [], jobs=jobs, threads=threads) == []


@pytest.mark.parametrize("jobs", [0, -2, 1.5, "2", True, 10**6])
def test_bad_jobs_are_refused(jobs):
    with pytest.raises(HerdstatError, match="jobs must be"):
        parallel_map(abs, [1], jobs=jobs)


@pytest.mark.parametrize(("seconds_each", "uses_workers"), [(1e-4, False), (5.0, True)])
def test_workers_start_only_for_long_work(monkeypatch, seconds_each, uses_workers):
    clock = count(step=seconds_each)
    monkeypatch.setattr(parallel, "monotonic", lambda: next(clock))
    monkeypatch.setattr(parallel, "_cores", lambda jobs: 2)
    processes = set(parallel_map(lambda _: os.getpid(), range(10)))
    assert (processes != {os.getpid()}) == uses_workers


def test_a_map_inside_a_task_stays_in_its_process():
    def task(_):
        return set(parallel_map(lambda _: os.getpid(), range(4), jobs=2)) == {os.getpid()}

    assert all(parallel_map(task, range(4), jobs=2))


def test_one_job_does_not_import_joblib():
    code = "import sys, herdstat.parallel as p; p.parallel_map(abs, range(9), jobs=1); print('joblib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("error", [HerdstatError, KeyboardInterrupt])
def test_an_error_or_interrupt_stops_the_map_and_leaves_it_usable(error):
    def task(item):
        if item == 3:
            raise error("stop")

    for jobs in (1, 2):
        with pytest.raises(error):
            parallel_map(task, range(8), jobs=jobs)
    assert parallel_map(seeded_draw(), range(40), jobs=2) == EXPECTED


@pytest.mark.parametrize(("terminal", "seconds_each", "shown"), [(True, 1, True), (True, 0, False), (False, 1, False)])
def test_the_bar_shows_only_for_long_work_on_a_terminal(monkeypatch, terminal, seconds_each, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    clock = count(step=seconds_each)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(parallel, "monotonic", lambda: next(clock))
    assert parallel_map(seeded_draw(), range(40), jobs=1, label="Refitting") == EXPECTED
    assert ("Refitting" in screen.getvalue()) == shown


def test_dask_gives_the_same_numbers(dask_cluster):
    with scheduler_at(dask_cluster.scheduler_address):
        assert parallel_map(seeded_draw(), range(40)) == EXPECTED
        assert os.getpid() not in parallel_map(lambda _: os.getpid(), range(4))
        assert parallel_map(lambda _: os.getpid(), range(2), jobs=1) == [os.getpid()] * 2
    assert parallel_map(lambda _: os.getpid(), range(2)) == [os.getpid()] * 2


def test_dask_gives_the_same_numbers_when_a_worker_dies(dask_cluster, tmp_path):
    draw, died, tester = seeded_draw(), tmp_path / "died", os.getpid()

    def task(seed):
        if seed == 17 and not died.exists() and os.getpid() != tester:
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
        return draw(seed)

    with dask_cluster.get_client():
        assert parallel_map(task, range(40)) == EXPECTED
    assert died.exists()


def test_a_silent_scheduler_gets_a_message(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(parallel, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(HerdstatError, match="No Dask scheduler answered"), scheduler_at(address):
            pass


def test_a_missing_extra_gets_a_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(HerdstatError, match=r"herdstat\[dask\]"), scheduler_at("unused"):
        pass
    with scheduler_at(None):
        pass
