import json
import subprocess
import sys

import pandas as pd
import pytest
from trajectories.simulated_herds import KINDS, four_clusters, long

import herdstat as hs
from herdstat.cli import main

COMMAND = "cluster herds.csv --id herd --time year --value pp --covariance EEI EEA --resamples 5"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = long(four_clusters("magnitude"))
    frame.assign(vaccinated=frame["herd"] > "H20").to_csv("herds.csv", index=False)
    return lambda line: (main.run(line.split()), *capsys.readouterr())


def test_it_prints_what_python_gives_and_writes_its_files(run):
    status, printed, _ = run(f"{COMMAND} --clusters 2-5 --covariates vaccinated --json --out out.csv --save model.json")
    options = {"clusters": range(2, 6), "covariance": ["EEI", "EEA"], "resamples": 5, "covariates": ["vaccinated"]}
    assert status == 0
    assert json.loads(printed) == hs.cluster("herds.csv", "herd", "year", "pp", **options).to_dict()
    assert pd.read_csv("out.csv")["cluster"].tolist() == (KINDS + 1).tolist()
    assert hs.load("model.json").predict("herds.csv")["cluster"].tolist() == (KINDS + 1).tolist()
    assert json.loads(run(f"{COMMAND} --agreement out.csv --json")[1])["adjusted_rand"] == 1


def test_text_fits_the_screen(run):
    printed = run(f"{COMMAND} --by trend --method kmeans --clusters 3 --where year>2007")[1]
    assert "39 herds, seen at 3 times" in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert run(f"{COMMAND} --herd H03 --colour vaccinated")[1].startswith("Herd H03")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--clusters many", "a range such as 2-5"),
        ("--out herds.csv", "it is an input"),
        ("--where agee>1", "agee"),
        ("--colour vaccinated", "goes with --herd"),
        ("--jobs 0", "jobs must be"),
    ],
)
def test_mistakes_exit_with_a_message(run, extra, message):
    status, printed, error = run(f"{COMMAND} {extra}")
    assert (status, printed) == (2, "")
    assert message in error


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from herdstat.cli.main import run; run(['cluster', '--help']); "
        "assert not {'numpy', 'numba', 'pandas'} & set(sys.modules)"
    )
    assert "herdstat cluster antibodies.csv" in subprocess.check_output([sys.executable, "-c", code], text=True)
