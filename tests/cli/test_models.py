import json
import shlex

import pandas as pd
import pytest

import herdstat as hs
from herdstat.cli import main

EGGS = "eggs ~ arm + age + (1|village)"
COLONIES = "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("eggs", "colonies"):
        assert main.run(["example", name, "--out", f"{name}.csv"]) == 0
    capsys.readouterr()
    return lambda line: (main.run(shlex.split(line)), *capsys.readouterr())


def test_examples_are_csv_and_say_that_they_are_simulated(run):
    _, printed, said = run("example eggs")
    assert printed.splitlines()[1].endswith(",simulated")
    assert len(printed.splitlines()) == 1 + 1642
    assert said.startswith("Simulated")
    assert "antibodies" in run("example")[1]


def test_compare_saves_the_best_model_and_predict_uses_it(run):
    status, printed, _ = run(f"compare eggs.csv '{EGGS}' --json --save best.json --out ranking.xlsx")
    expected = hs.compare(EGGS, "eggs.csv")
    assert (status, json.loads(printed)) == (0, expected.to_dict())
    assert pd.read_excel("ranking.xlsx", engine="calamine")["family"].tolist() == expected.table["family"].tolist()
    assert run("predict best.json eggs.csv --exceed 20 --out predicted.csv")[0] == 0
    predicted = pd.read_csv("predicted.csv")
    assert predicted["p_exceed"].tolist() == pytest.approx(expected.best.predict(exceed=20)["p_exceed"].tolist())
    assert predicted["village"].tolist() == hs.example("eggs")["village"].tolist()


def test_fit_passes_its_options_on(run):
    printed = run(
        f"fit eggs.csv '{EGGS}' --family zip --zero '~ age' "
        "--multiplier 1 --quadrature 3 --interval profile --check --json"
    )[1]
    expected = hs.fit(EGGS, "eggs.csv", "zip", zero="~ age", multiplier=1, quadrature=3, interval="profile")
    assert json.loads(printed) == expected.checked().to_dict()
    assert "LOOK  Dispersion: Overdispersed" in run(f"fit eggs.csv '{EGGS}' --family poisson --check")[1]
    assert json.loads(run(f"fit eggs.csv '{EGGS}' --against 'eggs ~ arm + (1|village)' --json")[1])["df"] == 1


def test_bad_input_exits_2_with_the_file_column_and_line_and_writes_nothing(run, tmp_path):
    (tmp_path / "bad.csv").write_text("eggs,age\n3,1\n-2,4\n0,5\n")
    status, printed, said = run("fit bad.csv 'eggs ~ age' --save model.json")
    assert (status, printed) == (2, "")
    assert "bad.csv, column 'eggs', line 3" in said
    assert not (tmp_path / "model.json").exists()


def test_icc_plan_and_study_give_what_python_gives(run):
    expected = hs.icc(COLONIES, "colonies.csv", "vet", method="ml", unit_effect=False)
    assert (
        json.loads(run(f"icc colonies.csv '{COLONIES}' --differ vet --method ml --no-unit-effect --json")[1])
        == expected.to_dict()
    )
    planned = hs.plan(
        hs.icc(COLONIES, "colonies.csv", "vet"),
        over="day",
        designs=[{"dairy": 3, "pen": [2, 3, 4], "day": 2, "vet": 2}],
        replicates=3,
    )
    line = f"plan colonies.csv '{COLONIES}' --differ vet --over day --replicates 3"
    line += " --designs 'dairy=3 pen=2,3,4 day=2 vet=2'"
    assert json.loads(run(f"{line} --json")[1]) == planned.to_dict()
    study = hs.icc_study(
        design={"herd": 9, "vet": 3},
        variances={"herd": 0.5, "vet": [0.1, 0.5]},
        differ="vet",
        dispersion=2,
        replicates=3,
    )
    line = "icc-study --design herd=9 vet=3 --variances herd=0.5 vet=0.1,0.5 --differ vet --dispersion 2 --replicates 3"
    assert json.loads(run(f"{line} --json")[1]) == study.to_dict()
    assert run("plan --variances pen --over repeats")[0] == 2


def test_means_come_from_a_formula_or_a_saved_model(run):
    status, printed, _ = run(f"means eggs.csv '{EGGS}' --family zinb --of arm --by age --at age=5,20 --json")
    expected = hs.fit(EGGS, "eggs.csv", "zinb").means("arm", "age", {"age": [5, 20]}).to_dict()
    assert (status, json.loads(printed)) == (0, expected)
    assert run(f"fit eggs.csv '{EGGS}' --family zinb --save model.json")[0] == 0
    loaded = json.loads(run("means eggs.csv model.json --of arm --by age --at age=5 age=20 --json")[1])
    assert loaded["contrasts"] == expected["contrasts"]
    assert "leave --family out" in run("means eggs.csv model.json --of arm --family zip")[2]


def test_a_workbook_gets_every_table_and_a_csv_the_ratios_too(run):
    assert [run(f"fit eggs.csv '{EGGS}' --out {name}")[0] for name in ("fit.xlsx", "fit.csv")] == [0, 0]
    assert {"ratios", "tests", "coefficients", "random"} <= set(pd.read_excel("fit.xlsx", None, engine="calamine"))
    ratios = hs.fit(EGGS, "eggs.csv").ratios["ratio"]
    assert pd.read_csv("fit.csv")["ratio"].dropna().tolist() == pytest.approx(ratios.tolist())


def test_the_wider_options_reach_the_fit(run):
    line = "fit eggs.csv 'eggs > 0 ~ arm' --family binomial --sensitivity 45/50 --specificity 0.98 --weights age --json"
    expected = hs.fit("eggs > 0 ~ arm", "eggs.csv", "binomial", sensitivity=(45, 50), specificity=0.98, weights="age")
    assert json.loads(run(line)[1]) == expected.to_dict()
    assert (
        json.loads(run("icc eggs.csv --columns age eggs --family gaussian --json")[1])["coefficient"] == "concordance"
    )
