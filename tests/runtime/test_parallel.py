import io
import os
import signal
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

from herdstat import HerdstatError
from herdstat.runtime import parallel, threads
from herdstat.runtime.parallel import parallel_map


def seeded_draw():
    """A closure, so that workers need not import this file."""
    return lambda seed: np.random.default_rng(seed).normal(size=3).tolist()


EXPECTED = [seeded_draw()(seed) for seed in range(40)]


@pytest.mark.parametrize(("jobs", "on_threads"), [(None, False), (1, False), (2, False), (2, True), (-1, True)])
def test_answers_come_in_order_for_any_jobs(jobs, on_threads):
    assert parallel_map(seeded_draw(), range(40), jobs=jobs, threads=on_threads) == EXPECTED
    assert parallel_map(seeded_draw(), [], jobs=jobs, threads=on_threads) == []


@pytest.mark.parametrize("jobs", [0, -2, 1.5, "2", True, 10**6])
def test_bad_jobs_are_refused(jobs):
    with pytest.raises(HerdstatError, match="jobs must be"):
        parallel_map(abs, [1], jobs=jobs)


@pytest.mark.parametrize(("seconds_each", "uses_workers"), [(1e-4, False), (5.0, True)])
def test_workers_start_only_for_long_work(monkeypatch, seconds_each, uses_workers):
    clock = count(step=seconds_each)
    monkeypatch.setattr(parallel, "monotonic", lambda: next(clock))
    monkeypatch.setenv("HERDSTAT_THREADS", "2")
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    processes = set(parallel_map(lambda _: os.getpid(), range(10)))
    assert (processes != {os.getpid()}) == uses_workers


def test_a_map_inside_a_task_stays_in_its_process():
    def task(_):
        return set(parallel_map(lambda _: os.getpid(), range(4), jobs=2)) == {os.getpid()}

    assert all(parallel_map(task, range(4), jobs=2))


def test_one_job_does_not_import_joblib():
    code = "import sys, herdstat.runtime.parallel as p; p.parallel_map(abs, range(9), jobs=1)"
    code += "; print('joblib' in sys.modules)"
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


def test_a_killed_worker_gets_a_message_and_leaves_the_map_usable():
    parent = os.getpid()
    with pytest.raises(HerdstatError, match="worker process was killed"):
        parallel_map(lambda _: os.getpid() == parent or os.kill(os.getpid(), signal.SIGKILL), range(4), jobs=2)
    assert parallel_map(seeded_draw(), range(40), jobs=2) == EXPECTED


def test_jobs_outranks_the_environment_and_is_never_exceeded_inside(monkeypatch):
    monkeypatch.setenv("HERDSTAT_THREADS", "7")
    count_cores = threads.keeps_to_jobs(lambda jobs=None: threads.core_count())
    assert (count_cores(), count_cores(jobs=3)) == (7, 3)
    with threads.within_jobs(2):
        assert count_cores(jobs=3) == 2
        assert threads.on_threads(lambda _: threads.core_count(), range(2)) == [1, 1]
    assert parallel_map(lambda _: threads.core_count(), range(3), jobs=2, threads=True) == [2, 1, 1]
