"""Repeated work on a cluster on loopback gives the numbers of one process."""

import os
import signal
import socket
import sys

import pytest

import herdstat as hs
from herdstat import HerdstatError
from herdstat.cli import main
from herdstat.runtime import parallel
from herdstat.runtime.parallel import parallel_map, scheduler_at

COLONIES = "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"
ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}
WORK = {
    "bootstrap": lambda jobs: hs.icc(
        COLONIES, hs.example("colonies"), "vet", interval="bootstrap", draws=150, jobs=jobs
    ),
    "study": lambda jobs: hs.icc_study("scenarios", estimators="ml", interval=None, replicates=3, jobs=jobs),
    "validation": lambda jobs: hs.fit_risk("ketosis ~ bhba + (1|herd)", hs.example("ketosis")).validate(
        folds=5, resamples=50, jobs=jobs
    ),
    "power": lambda jobs: hs.power(
        mean=20, ratio=0.5, herd_sd=0.7, dispersion=0.5, herds=[10, 20], animals=25, jobs=jobs
    ),
    "clusters": lambda jobs: hs.cluster(
        hs.example("antibodies"), "herd", "year", "pp", covariance="EEA", resamples=10, jobs=jobs
    ),
}


@pytest.fixture(scope="module")
def dask_cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as cluster:
        yield cluster


def killer(died):
    """A plugin that kills the first worker to start a batch of work."""
    from distributed import WorkerPlugin

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and "run_batch" in key and not died.exists():
                died.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    return Killer()


@pytest.mark.parametrize("name", WORK)
def test_the_same_numbers_when_a_worker_is_killed(name, dask_cluster, tmp_path):
    expected, died = WORK[name](1).to_dict(), tmp_path / "died"
    with dask_cluster.get_client() as client:
        client.wait_for_workers(2)
        client.register_plugin(killer(died), name="killer")
        assert WORK[name](None).to_dict() == expected
    assert died.exists()


def test_the_command_takes_a_scheduler(dask_cluster, capsys):
    command = ["icc-study", "scenarios", "--estimators", "ml", "--interval", "none", "--replicates", "2", "--json"]
    assert main.run([*command, "--jobs", "1"]) == 0
    expected = capsys.readouterr().out
    with dask_cluster.get_client() as client:
        finished = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert main.run([*command, "--scheduler", dask_cluster.scheduler_address]) == 0
    assert capsys.readouterr().out == expected
    with dask_cluster.get_client() as client:
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > finished


def test_work_goes_to_the_workers_only_while_a_client_is_active(dask_cluster):
    with scheduler_at(dask_cluster.scheduler_address):
        assert os.getpid() not in parallel_map(lambda _: os.getpid(), range(4))
        assert parallel_map(lambda _: os.getpid(), range(2), jobs=1) == [os.getpid()] * 2
    assert parallel_map(lambda _: os.getpid(), range(2)) == [os.getpid()] * 2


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


def test_a_scheduler_without_workers_gets_a_message(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(parallel, "_SECONDS_WITHOUT_WORKERS", 0.3)
    with distributed.LocalCluster(n_workers=0, **ON_LOOPBACK) as cluster, scheduler_at(cluster.scheduler_address):  # noqa: SIM117
        with pytest.raises(HerdstatError, match="has had no workers"):
            parallel_map(abs, range(4))
