"""What all commands share, tried on a small command of the tests' own."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from cyclopts import App
from sample_result import HERDS, sample

from herdstat.cli import main
from herdstat.cli.console import COMPILING
from herdstat.cli.delivery import deliver, deliver_frame
from herdstat.cli.options import PRINT, File, Output, Save
from herdstat.results.result import Origin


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
