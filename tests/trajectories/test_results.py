"""What a clustering goes on to do: compare, describe, predict, save and draw."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import check_report
from scipy import stats
from sklearn.metrics import adjusted_rand_score, rand_score

import herdstat as hs
from herdstat.report.style import svg
from herdstat.trajectories import profile
from herdstat.trajectories.courses import WAYS
from herdstat.trajectories.example import simulated_antibodies
from herdstat.trajectories.partitions import rand_indices
from trajectories.simulated_herds import KINDS, PAPER, clustered, four_clusters, long

IDS = [f"H{herd:02}" for herd in range(39)]


@pytest.fixture(scope="module")
def result():
    return clustered(four_clusters("magnitude"), resamples=5)


@pytest.fixture(scope="module")
def animals():
    frame = simulated_antibodies().replace({"herd": {"H01": "$x_1$ <b>"}})
    return frame, clustered(frame, where="age_months > 12", covariates=["vaccinated", "age_months"], resamples=5)


def test_the_papers_second_table():
    counts = np.array([[3, 4, 0, 6], [0, 0, 6, 3], [0, 1, 0, 3], [0, 2, 1, 0], [3, 5, 0, 2]])
    assert np.round(rand_indices(counts), 4).tolist() == [0.6748, 0.1188]


def test_agreement_matches_herds_by_name(result):
    other = np.random.default_rng(0).integers(3, size=39)
    table = pd.DataFrame({"herd": IDS, "cluster": other})
    for form in (other, dict(zip(IDS, other, strict=True)), table[::-1], table.set_index("herd")["cluster"]):
        agreement = result.agreement(form)
        assert agreement.rand == pytest.approx(rand_score(KINDS, other))
        assert agreement.adjusted_rand == pytest.approx(adjusted_rand_score(KINDS, other))
        assert agreement.table.to_numpy().tolist() == pd.crosstab(KINDS, other).to_numpy().tolist()
    assert result.agreement(result).adjusted_rand == 1
    assert "Left out 9 herds" in str(result.agreement(table[:30]))
    with pytest.raises(hs.HerdstatError, match="listed twice"):
        result.agreement(pd.concat([table, table]))


def test_profile_against_scipy(result, monkeypatch):
    random = np.random.default_rng(0)
    herds = pd.DataFrame({"herd": IDS, "type": random.choice(["beef", "dairy", "mixed"], 39), "name": IDS})
    herds["size"] = random.integers(20, 40, 39) + KINDS
    counts = pd.crosstab(herds["type"], KINDS)
    expected = [stats.chi2_contingency(counts).pvalue, stats.kruskal(*(herds["size"][k == KINDS] for k in range(4)))[1]]
    described = result.profile(herds[::-1])
    by_type, by_size = (described.table.query(f"covariate == '{name}'") for name in ("type", "size"))
    assert by_type["herds"].tolist() == counts.to_numpy().ravel().tolist()
    np.testing.assert_allclose(by_size["mean"], herds.groupby(KINDS)["size"].mean())
    np.testing.assert_allclose(described.table["p"].unique(), expected, atol=0.06)
    assert "'name' was passed over" in str(described)
    assert result.profile(herds.set_index("herd")["type"]).table["herds"].tolist() == by_type["herds"].tolist()
    monkeypatch.setattr(profile, "_MOST_HERDS_PERMUTED", 0)
    large_sample = result.profile(herds).table["p"].unique()
    assert large_sample[0] == pytest.approx(expected[0])
    assert large_sample[1] == pytest.approx(expected[1], abs=0.02)


def test_a_yes_in_any_year_counts_for_the_herd(animals):
    frame, result = animals
    ever = frame.groupby("herd")["pi_found"].max()[result.membership["id"]] == "yes"
    counted = result.profile("pi_found").table.query("level == 'yes'")["herds"]
    assert counted.tolist() == ever.groupby(result.labels).sum().tolist()
    assert result.summary["herds"].tolist() == [14, 7, 12, 6]


@pytest.mark.parametrize("options", [{}, PAPER], ids=["latent", "paper"])
@pytest.mark.parametrize("by", WAYS)
def test_predict_and_save(by, options, tmp_path):
    values, new = four_clusters(by), four_clusters(by, seed=1)
    values[5, 1] = new[20, 2] = np.nan
    result = clustered(values, by, resamples=3, **options)
    loaded = hs.load(result.save(tmp_path / "model.json"))
    for copy in (loaded, pickle.loads(pickle.dumps(result))):
        assert copy.to_dict() == result.to_dict()
        assert str(copy) == str(result)
        pd.testing.assert_frame_equal(copy.predict(long(values)), result.membership)
        assert copy.predict(long(new))["cluster"].tolist() == (KINDS + 1).tolist()
    one_herd = loaded.predict(long(new[-1:]).query("year > 2007"))
    assert one_herd["cluster"].tolist() == [4]


def test_predict_counts_the_rows_that_it_left_out(animals):
    frame, result = animals
    young = int((frame["age_months"] <= 12).sum())
    assert (
        f"Left out {young:,} of {len(frame):,} rows, not meeting age_months > 12."
        in result.predict(frame).attrs["notes"]
    )


def test_predict_says_why_it_cannot():
    result = clustered(four_clusters("shape"), "shape", 4)
    predicted = result.predict(long(np.array([[1, 2, 3, 4], [5, 5, 5, 5.0]])))
    assert predicted["cluster"].tolist() == [4, pd.NA]
    assert "no shape" in predicted["reason"][1]
    with pytest.raises(hs.HerdstatError, match="'2011'"):
        result.predict(long(np.ones((1, 2)), [2010, 2011]))


@pytest.mark.parametrize(
    ("key", "damage"),
    [("parameters", [[0.0]]), ("model", {"clusters": 9}), ("model", {"clusters": 4, "covariance": "?"}), ("space", {})],
)
def test_a_damaged_model_of_version_1_is_refused(tmp_path, key, damage):
    saved, path = json.loads((Path(__file__).parents[1] / "saved/v1-cluster.json").read_text()), tmp_path / "model.json"
    saved["model"][key] = damage
    path.write_text(json.dumps(saved))
    with pytest.raises(hs.HerdstatError, match="damaged"):
        hs.load(path)


def test_one_herd(animals):
    frame, result = animals
    visits = result.herd("$x_1$ <b>", colour="vaccinated")
    rows = frame.query("herd == '$x_1$ <b>' and age_months > 12").groupby("year")
    np.testing.assert_allclose(visits.table["median"], rows["pp"].median())
    assert visits.table["colour"].tolist() == rows["vaccinated"].first().tolist()
    assert b"Herd $x_1$ &lt;b&gt;" in svg(visits.plot())
    with pytest.raises(hs.HerdstatError, match="Did you mean 'H02'"):
        result.herd("h02")


def test_companions_draw_and_turn_into_json(animals):
    _, result = animals
    for companion in (result.agreement(result), result.profile("production"), result.herd("H02")):
        assert svg(companion.plot())
        assert json.dumps(companion.to_dict(), allow_nan=False)
        assert max(map(len, str(companion).splitlines())) <= 80


def test_the_report_shows_every_figure(animals, tmp_path):
    visit = check_report(animals[1].report(tmp_path / "report.html"), figures=6)
    assert "$x_1$ <b>" in visit.text


def test_calves_are_called_calves_and_years_get_no_separator(tmp_path):
    frame = long(four_clusters("trend")).rename(columns={"herd": "calf"}).iloc[3:]
    frame["born"] = 2003 + frame.index // 80
    result = hs.cluster(frame, "calf", "year", "pp", "trend", covariates=["born"], resamples=3)
    parts = (result, result.profile("born"), result.agreement(result), result.herd("H05", colour="born"))
    pages = [part.report(tmp_path / "page.html").read_text("utf-8") for part in parts]
    text = " ".join(map(str, parts)) + re.sub(r"<style.*?</style>|<[^>]*>|\.herd\(", " ", " ".join(pages), flags=re.S)
    assert "The 38 calves" in text
    assert re.findall(r"\bherds?\b|2,00\d|e\+03", text, re.I) == []
    assert parts[-1].states == ("2003",) * 4


def test_a_new_herd_in_other_units_is_marked_as_an_outlier():
    animals = hs.example("antibodies").query("age_months > 12")
    found = hs.cluster(animals, id="herd", time="year", value="pp", clusters=2)
    known = animals.query("herd == 'H03'")
    placed = found.predict(pd.concat([known, known.assign(herd="scaled", pp=10 * known["pp"])]))
    assert placed.set_index("id")["outlier"].to_dict() == {"H03": False, "scaled": True}
    assert "scaled" in placed.attrs["notes"][-1]
