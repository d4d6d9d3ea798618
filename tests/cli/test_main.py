"""What all commands share, tried on a small command of the tests' own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from cyclopts import App
from sample_result import HERDS, sample

from herdstat.cli import main
from herdstat.cli.console import COMPILING
from herdstat.cli.delivery import deliver, deliver_frame
from herdstat.cli.options import COMPUTING, PRINT, Computing, File, Output, Save, Several
from herdstat.results.result import Origin
from herdstat.runtime.threads import core_count


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    app = App(result_action="return_value", suppress_keyboard_interrupt=False)

    @app.command
    def means(file: File, *, save: Save = None, output: Output = PRINT):
        output.check(file, save=save)
        result = sample(monkeypatch)
        deliver(result, output, table=result.table, save=save)

    @app.command
    def rows(*, output: Output = PRINT):
        deliver_frame(pd.DataFrame({"risk": [0.25, None]}), "Risks", "Two cows.", Origin("call"), output)

    @app.command
    def echo(*, event: str = "", scores: Several = None, share: float = 0, computing: Computing = COMPUTING):
        print(event, scores, share, computing.seed, core_count())

    @app.command
    def stop():
        raise KeyboardInterrupt

    monkeypatch.setattr(main, "build_app", lambda arguments: app)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("x\n1\n")
    return lambda line: (main.run(line.split()), *capsys.readouterr())


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_all_outputs_at_once(run, tmp_path):
    status, out, err = run("means in.csv --json --out a.xlsx --report a.html --save a.json")
    assert status == 0
    assert [row["Mean"] for row in json.loads(out)["means"]] == [0.5, 12.345, 1234.5, None, 2e-7, None]
    assert err == "Wrote a.xlsx\nWrote a.html\nWrote a.json\n"
    assert pd.read_excel(tmp_path / "a.xlsx", engine="openpyxl")["Herd"].tolist() == HERDS


def test_a_command_that_yields_a_frame(run, tmp_path):
    assert "Two cows." in run("rows --report a.html")[1]
    assert "0.250" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert json.loads(run("rows --json")[1])["rows"] == [{"risk": 0.25}, {"risk": None}]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--out in.csv", "is an input"),
        ("--out a.txt", "must end in .csv or .xlsx"),
        ("--save no/a.json", "no folder"),
        ("--jsno", "--jsno"),
    ],
)
def test_a_refusal_exits_2_and_writes_nothing(run, tmp_path, options, problem):
    status, out, err = run(f"means in.csv --report a.html {options}")
    assert (status, out) == (2, "")
    assert problem in err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("in.csv", "x\n1\n")]


def test_ctrl_c_is_quiet(run):
    assert run("stop") == (130, "", "")


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ("--event -ve --share -.5", "-ve None -0.5 0 3"),
        ("--event - --seed 2.0", "- None 0 2 3"),
        ("--scores +ve -ve weak --share 1.7", " ['+ve', '-ve', 'weak'] 1.7 0 3"),
        ("--scores - + ++", " ['-', '+', '++'] 0 0 3"),
    ],
)
def test_values_may_start_with_a_minus_and_jobs_holds_throughout(run, options, printed):
    assert run(f"echo {options} --jobs 3") == (0, printed + "\n", "")


@pytest.mark.parametrize("options", ["--seed 1.7", "--seed=17e-1", "--jobs 1.5"])
def test_a_fraction_is_not_rounded_to_a_whole_number(run, options):
    status, out, err = run(f"echo {options}")
    assert (status, out) == (2, "")
    assert "must be a whole number, not 1" in err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
@pytest.mark.parametrize("arguments", [["--version"], ["example", "eggs"]])
def test_a_full_output_gets_a_message(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-m", "herdstat", *arguments], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr.endswith(b"no space left on device. What was printed is incomplete.\n")


STOPPED_WHILE = """
import os, sys, time
from herdstat.cli import main
from herdstat.results.files import write_whole
from herdstat.runtime.parallel import parallel_map

def wait(*_):
    os.write(1, f"{os.getpid()}\\n".encode())
    time.sleep(60)

def working(_):
    parallel_map(lambda item: item and wait(), range(3), jobs=2)

def writing(_):
    os.fsync = wait
    write_whole("out.csv", b"x")

main._dispatch = globals()[sys.argv[1]]
main.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch.")
@pytest.mark.parametrize(("stage", "processes"), [("working", 2), ("writing", 1)])
def test_sigterm_ends_as_ctrl_c_does(tmp_path, stage, processes):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STOPPED_WHILE, stage], cwd=tmp_path, **pipes) as command:
        waiting = [int(command.stdout.readline()) for _ in range(processes)]
        command.send_signal(signal.SIGTERM)
        # The pipes close only when every worker has gone too.
        assert command.communicate(timeout=30) == (b"", b"")
    assert (command.returncode, len(set(waiting))) == (143, processes)
    assert list(tmp_path.iterdir()) == []


def test_help_for_every_command_has_an_example_and_imports_nothing_heavy():
    code = """
import contextlib, io, sys
from herdstat.cli.main import build_app, run
for name in [name for name in build_app() if not name.startswith("-")]:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        assert run([name, "--help"]) == 0
    assert text.getvalue().count(f"herdstat {name} ") >= 2, f"{name} has no example"
assert run(["--help"]) == 0
assert not {"numpy", "pandas", "numba"} & set(sys.modules)
"""
    finished = python("-c", code)
    assert finished.returncode == 0, finished.stderr


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    finished = subprocess.run([sys.executable, "-m", "herdstat", "--version"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert finished.stderr == b""


def test_compiling_is_announced_once_and_only_on_first_use(tmp_path):
    (tmp_path / "script.py").write_text("""
from herdstat.cli.console import announcing_compilation
from herdstat.runtime.jit import kernel

@kernel
def double(x):
    return 2 * x

with announcing_compilation():
    double(1), double(1.5)
""")
    environment = os.environ | {"HERDSTAT_CACHE": str(tmp_path / "cache")}
    assert [python(tmp_path / "script.py", env=environment).stderr for _ in range(2)] == [COMPILING + "\n", ""]
