import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import herdstat as hs
from herdstat.cli.main import run

COWS = hs.example("fluke")
ANSWER = ["prevalence", "lower", "upper"]


def row(*arguments, **options):
    return hs.prevalence(*arguments, **options).table.iloc[0]


def surveys(count, herds, animals, prevalence, icc, seed=0):
    random = np.random.default_rng(seed)
    tested = np.ceil(random.gamma(3, animals / 3, count * herds)).astype(int)
    chance = random.beta(prevalence * (1 / icc - 1), (1 - prevalence) * (1 / icc - 1), len(tested))
    frame = pd.DataFrame({"survey": np.arange(count).repeat(herds), "tested": tested, "chance": chance})
    return frame.assign(positive=random.binomial(tested, chance))


def test_the_survey_package_in_r_gives_the_same():
    # svydesign(~farm, weights = ~stands_for) in survey 4.5: svyciprop(method = "beta") and svymean(deff = "replace").
    found = row(COWS, "eggs", herd="farm", weights="stands_for")
    names = ["prevalence", "se", "design_effect", "lower", "upper", "mean", "mean_se", "intensity", "intensity_se"]
    assert found[names].tolist() == pytest.approx(
        [0.2498096, 0.03341445, 6.934912, 0.1847639, 0.324384, 2.970805, 0.6612258, 11.89228, 1.420273], rel=1e-6
    )


def test_each_groups_error_is_the_cluster_robust_one():
    table = hs.prevalence(COWS, "eggs", herd="farm", by="region", weights="stands_for").table
    for (_, cows), (_, found) in zip(COWS.groupby("region"), table.iterrows(), strict=True):
        model = sm.WLS(cows["eggs"], np.ones(len(cows)), cows["stands_for"])
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(cows["farm"])[0]})
        assert [found["mean"], found["mean_se"]] == pytest.approx([fit.params.iloc[0], fit.bse.iloc[0]])


@pytest.mark.parametrize("positive", [0, 3, 40])
def test_independent_animals_get_the_exact_interval(positive):
    expected = pytest.approx(list(stats.binomtest(positive, 40).proportion_ci(0.9)))
    animals = pd.DataFrame({"sick": np.arange(40) < positive, "herd": "a"})
    for found in (
        row(animals, "sick", level=0.9),
        row(animals, "sick", herd="herd", level=0.9),
        row(pd.DataFrame({"sick": [positive], "n": [40]}), "sick", trials="n", level=0.9),
    ):
        assert [found["lower"], found["upper"]] == expected


def test_positives_out_of_tested_are_the_same_as_animal_rows():
    cows = COWS.assign(sick=COWS["elisa"] == "positive")
    herds = cows.groupby(["region", "farm", "stands_for"])["sick"].agg(["sum", "size"]).reset_index()
    expected = hs.prevalence(cows, "elisa", herd="farm", by="region", weights="stands_for")
    for herd in ("farm", None):
        found = hs.prevalence(herds, "sum", trials="size", herd=herd, by="region", weights="stands_for")
        pd.testing.assert_frame_equal(found.table, expected.table)
    pd.testing.assert_frame_equal(
        expected.overall, hs.prevalence(cows, "sick", herd="farm", weights="stands_for").table
    )


@pytest.mark.parametrize(
    ("herds", "animals", "truth", "icc"), [(8, 100, 0.01, 0.2), (30, 20, 0.05, 0.1), (8, 20, 0.5, 0.1)]
)
def test_coverage(herds, animals, truth, icc):
    frame = surveys(3000, herds, animals, truth, icc)
    table = hs.prevalence(frame, "positive", trials="tested", by="survey").table
    assert 0.935 < ((table["lower"] <= truth) & (truth <= table["upper"])).mean() < 0.9995
    mirrored = hs.prevalence(frame.eval("positive = tested - positive"), "positive", trials="tested", by="survey").table
    assert (1 - mirrored["lower"]).tolist() == pytest.approx(table["upper"].tolist())


def test_no_case_gives_an_upper_limit_between_those_of_animals_and_of_herds():
    result = hs.prevalence(COWS.assign(eggs=0), "eggs", herd="farm", classes=[10])
    found = result.table.iloc[0]
    assert (found["prevalence"], found["lower"]) == (0, 0) and 3.69 / len(COWS) < found["upper"] < 3.69 / 48
    assert "nan" not in str(result) and result.plot("classes").axes


def test_true_prevalence_is_rogan_and_gladens_and_wider_for_a_trialled_test():
    plain, stated = row(COWS, "elisa", herd="farm"), row(COWS, "elisa", herd="farm", sensitivity=0.9, specificity=0.98)
    assert stated[ANSWER].tolist() == pytest.approx(((plain[ANSWER] - 0.02) / 0.88).tolist())
    assert stated["apparent"] == plain["prevalence"]
    small, large = (
        row(COWS, "elisa", herd="farm", sensitivity=(45 * k, 50 * k), specificity=(49 * k, 50 * k)) for k in (1, 10**6)
    )
    assert small["lower"] < stated["lower"] - 0.02 and small["upper"] > stated["upper"] + 0.01
    assert large[ANSWER].tolist() == pytest.approx(stated[ANSWER].tolist(), abs=1e-5)


def test_true_prevalence_is_covered_when_the_test_is_trialled():
    random, covered = np.random.default_rng(1), []
    for seed in range(60):
        frame = surveys(20, 30, 20, 0.1, 0.05, seed)
        frame["positive"] = random.binomial(frame["tested"], 0.05 + 0.75 * frame["chance"])
        test = {"sensitivity": (random.binomial(30, 0.8), 30), "specificity": (random.binomial(60, 0.95), 60)}
        table = hs.prevalence(frame, "positive", trials="tested", by="survey", **test).table
        covered += ((table["lower"] <= 0.1) & (table["upper"] >= 0.1)).tolist()
    assert np.mean(covered) > 0.93


@pytest.mark.parametrize(("sick", "truth", "advice"), [(0, 0, "specificity"), (1, 1, "sensitivity")])
def test_results_that_the_test_cannot_give_keep_an_interval_within_0_to_1(sick, truth, advice):
    result = hs.prevalence(COWS.assign(sick=sick), "sick", sensitivity=0.9, specificity=0.9)
    found = result.table.iloc[0]
    assert found["prevalence"] == truth and 0 <= found["lower"] < found["upper"] <= 1
    assert f"Check the {advice}" in " ".join(str(result).split())


def test_classes_start_at_their_least_value():
    frame = pd.DataFrame({"epg": [0, 0, 12, 99.5, 100, 399, 400, 0]})
    classes = hs.prevalence(frame, "epg", classes=[100, 400]).classes
    assert classes["class"].tolist() == ["light", "moderate", "heavy"] and classes["n"].tolist() == [2, 2, 1]
    assert pytest.approx(np.outer([1 / 5, 1 / 8], [2, 2, 1])) == classes[["share", "prevalence"]].to_numpy().T


def test_herds_whose_names_repeat_and_rows_with_gaps():
    cows = COWS.assign(number=COWS.groupby("region")["farm"].transform(lambda farms: pd.factorize(farms)[0]))
    gaps = pd.concat([cows, cows.head(2).assign(elisa=None), cows.head(1).assign(stands_for=0)])
    result = hs.prevalence(gaps, "elisa", herd=["region", "number"], weights="stands_for")
    pd.testing.assert_frame_equal(result.table, hs.prevalence(COWS, "elisa", herd="farm", weights="stands_for").table)
    assert len(result.herds) == 48 and len(result.origin.notes) == 2


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([0, 5, -9], {}, "column 'y', line 4: -9 is negative"),
        ([0, 5, 11], {"trials": "n"}, "column 'y', line 4: 11 positive is more than the 10"),
        ([0, 0.5, 1], {}, "line 3: 0.5 looks like a proportion"),
        ([1, 2, 2], {}, "Say which is the event"),
        (["pos", "neg", "doubtful"], {}, "is a third value"),
        (["pos", "neg", "neg"], {"classes": [5]}, "classes are for counts"),
        ([0, 5, 9], {"classes": [400, 100]}, "rising numbers"),
        ([0, 1, 1], {"sensitivity": 0.5, "specificity": (5, 10)}, "add up to 1 or less"),
        ([0, 1, 1], {"sensitivity": 90}, "must be a proportion"),
        ([0, 1, 1], {"trials": 10}, "must name a column"),
        ([None] * 3, {}, "every row has a missing value"),
    ],
)
def test_bad_input_is_named(values, options, message, tmp_path):
    pd.DataFrame({"y": values, "n": 10}).to_csv(tmp_path / "survey.csv", index=False)
    with pytest.raises(hs.HerdstatError, match=message):
        hs.prevalence(tmp_path / "survey.csv", "y", **options)


def test_a_report_by_a_column_that_is_called_as_one_of_ours(tmp_path):
    result = hs.prevalence(COWS.rename(columns={"region": "n"}), "eggs", herd="farm", by="n", classes=[5, 10, 20])
    assert result.table["by_n"].tolist() == ["east", "north", "west"] and result.table["n"].sum() == len(COWS)
    assert result.report(tmp_path / "fluke.html").read_text("utf-8").count("<img") == 2


def test_the_command_matches_the_call_and_needs_no_compiler(tmp_path, capsys):
    COWS.to_csv(path := tmp_path / "cows.csv", index=False)
    words = ["prevalence", str(path), "elisa", "--herd", "farm", "--by", "region", "--specificity", "196/200"]
    assert run([*words, "--json"]) == 0
    expected = hs.prevalence(COWS, "elisa", herd="farm", by="region", specificity=(196, 200))
    assert json.loads(capsys.readouterr().out) == expected.to_dict()
    code = f"import sys; from herdstat.cli.main import run; sys.exit(run({words}) or 'numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_rounded_proportions_with_trials_are_the_numbers_that_they_stand_for():
    data = pd.DataFrame({"sick": [1, 0, 5, 12, np.nan], "tested": [3, 9, 7, 12, 4]})
    data["share"] = (data["sick"] / data["tested"]).round(2)
    assert hs.prevalence(data, "share", trials="tested").table.equals(
        hs.prevalence(data, "sick", trials="tested").table
    )
    with pytest.raises(hs.HerdstatError, match=r"row 0: the proportion 0\.5 is no whole number of events out of 3"):
        hs.prevalence(data.assign(share=0.5), "share", trials="tested")


def test_clusters_are_called_by_their_column():
    text = " ".join(str(hs.prevalence(hs.example("eggs"), "eggs", herd="village")).split())
    assert "villages" in text
    assert "herd" not in text.lower()
    assert "animal" not in text.lower()
