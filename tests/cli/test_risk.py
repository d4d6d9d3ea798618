import json
import shlex
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

import herdstat as hs
from herdstat.cli import main

FORMULA = "ketosis ~ acetone + (1|herd)"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hs.example("ketosis").replace({"H001": "007", "H002": "=1+1", "H003": "<b>A</b>"}).to_csv("cows.csv", index=False)
    return lambda line: (main.run(["risk", *shlex.split(line)]), *capsys.readouterr())


def test_a_filled_form_is_read_back_and_never_replaced(run):
    assert run("form cows.csv --out anna.xlsx --expert Anna --levels 3 --show season acetone")[0] == 0
    book = openpyxl.load_workbook("anna.xlsx")
    rows = list(book["Scores"].iter_rows(min_row=2))
    assert [(row[0].value, row[0].data_type) for row in rows[:3]] == [("007", "s"), ("<b>A</b>", "s"), ("=1+1", "s")]
    assert "'level' is empty" in run(f"fit cows.csv '{FORMULA}' --opinion anna.xlsx")[2]
    for number, row in enumerate(rows[:100]):
        row[3].value = 1 + number % 3
    book.save("anna.xlsx")
    assert "may have been filled in" in run("form cows.csv --out anna.xlsx")[2]
    fitted = json.loads(run(f"fit cows.csv '{FORMULA}' --opinion anna.xlsx --json")[1])
    assert fitted == hs.fit_risk(FORMULA, "cows.csv", "anna.xlsx").to_dict()
    assert (fitted["experts"][0]["expert"], fitted["experts"][0]["herds"]) == ("Anna", 100)


def test_the_form_takes_the_usual_output_options(run, tmp_path):
    rows = json.loads(run("form cows.csv --out form.xlsx --json --report form.html")[1])["rows"]
    assert (len(rows), rows[0]) == (118, {"herd": "007", "level": None, "levels": 5})
    assert "&lt;b&gt;A&lt;/b&gt;" in (tmp_path / "form.html").read_text("utf-8")
    assert openpyxl.load_workbook("form.xlsx").sheetnames == ["Instructions", "Scores"]
    assert "--out form.xlsx" in run("form cows.csv")[2]


def test_a_saved_model_scores_and_validates(run):
    printed = run(f"fit cows.csv '{FORMULA}' --save m.json")[1]
    assert run("predict m.json cows.csv --out risks.csv")[0] == 0
    assert pd.read_csv("risks.csv")["risk"].tolist() == pytest.approx(hs.load("m.json").predict("cows.csv")["risk"])
    assert pd.read_csv("risks.csv")["herd"][0] == "007"
    assert json.loads(run("predict m.json cows.csv --herds --json")[1])["rows"][0]["herd"] == "007"
    assert json.loads(run("validate m.json cows.csv --json")[1])["scheme"] == "external"
    printed += run(f"validate cows.csv '{FORMULA}' --method ml --folds 3")[1]
    assert "3-fold" in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert run("predict m.json cows.csv --tested risks.csv --out risks.csv")[0] == 2
    assert main.run(["predict", "m.json", "cows.csv"]) == 0


def test_a_tests_accuracy_and_the_papers_table_are_options(run):
    cows = pd.read_csv("cows.csv", dtype={"herd": str})
    cows.groupby("herd").head(2).to_csv("tested.csv", index=False)
    run(f"fit cows.csv '{FORMULA}' --save m.json")
    printed = run("predict m.json cows.csv --tested tested.csv --sensitivity 45/50 --specificity 0.95 --herds --json")
    expected = hs.load("m.json").predict_herds(cows, tested="tested.csv", sensitivity=(45, 50), specificity=0.95)
    assert [row["p_alarm"] for row in json.loads(printed[1])["rows"]] == pytest.approx(expected["p_alarm"].tolist())
    assert "FREQ" in run("validate m.json cows.csv --paper")[1]


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from herdstat.cli.main import run; run(['risk', 'fit', '--help']); "
        "assert not {'numpy', 'numba', 'pandas'} & set(sys.modules)"
    )
    assert "herdstat risk fit cows.csv" in subprocess.check_output([sys.executable, "-c", code], text=True)
