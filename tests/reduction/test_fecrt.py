import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from browser import open_report
from scipy import stats

import herdstat as hs
from herdstat.cli.main import run
from herdstat.reduction.guideline import verdicts
from herdstat.reduction.interval import Evidence

FLOCK = pd.DataFrame(
    {"ewe": list("abcdefgh"), "pre": [400, 1500, 0, 250, 3100, 900, 650, 50], "post": [50, 100, 0, 0, 350, 0, 50, 0]}
)
WIDE = {"before": "pre", "after": "post", "multiplier": 50, "host": "sheep"}
ANSWER = ["reduction", "lower", "upper"]


def answer(data, **options):
    return hs.fecrt(data, **options).table[ANSWER].to_numpy()


def simulated(tests, animals, eggs, reduction, shapes=(1.4, 0.8), paired=True, seed=0):
    random, size = np.random.default_rng(seed), (2, tests * animals)
    burden = random.gamma(shapes[0], eggs / shapes[0], size)
    spread = (1 + 1 / shapes[1]) / (1 + 1 / shapes[0]) - 1
    left = burden[0 if paired else 1] * random.gamma(1 / spread, spread * (1 - reduction), size[1])
    return pd.DataFrame(
        {"farm": np.arange(tests).repeat(animals), "pre": random.poisson(burden[0]), "post": random.poisson(left)}
    )


def judged(frame, paired=True, **options):
    options |= {"multiplier": 1, "by": "farm"}
    if paired:
        return hs.fecrt(frame, before="pre", after="post", **options).table
    return hs.fecrt(frame.melt("farm"), value="value", group="variable", control="pre", **options).table


def test_the_reduction_is_of_arithmetic_means_and_the_eggs_are_those_counted():
    row = hs.fecrt(FLOCK, **WIDE).table.iloc[0]
    assert row["reduction"] == pytest.approx(1 - 550 / 6850)
    assert (row["eggs_before"], row["eggs_after"], row["animals"], row["verdict"]) == (137, 11, 8, "resistant")


def test_the_usual_interval_is_the_delta_methods():
    row, ratio, means = hs.fecrt(FLOCK, **WIDE).table.iloc[0], 550 / 6850, FLOCK[["pre", "post"]].mean().to_numpy()
    gradient = ratio * np.array([-1, 1]) / means
    variance = gradient @ FLOCK[["pre", "post"]].cov().to_numpy() @ gradient / 8
    expected = 1 - stats.gamma(ratio**2 / variance, scale=variance / ratio).ppf([0.95, 0.05])
    assert [row["usual_lower"], row["usual_upper"]] == pytest.approx(expected)


def test_without_overdispersion_the_limits_are_those_of_a_binomial_share():
    none = np.zeros((1, 1))
    limits = Evidence(np.array([200.0]), np.array([7.0]), np.ones(1), none, none, np.ones(1)).limits()
    shares = stats.beta([7, 7.5], 200.5).ppf([0.05, 0.95])
    assert np.ravel(limits) == pytest.approx(shares / (1 - shares), rel=1e-6)


def test_with_no_eggs_left_the_lower_limit_is_a_little_below_the_exact_poisson_one():
    row = hs.fecrt(FLOCK.assign(post=0), **WIDE).table.iloc[0]
    assert (row["reduction"], row["upper"], row["verdict"]) == (1, 1, "susceptible")
    assert 0.96 < row["lower"] < 1 + np.log(0.05) / 137
    assert np.isnan(row["usual_lower"]) and pd.isna(row["usual_verdict"])


def test_the_four_verdicts_at_their_edges():
    found = verdicts(np.array([0.95, 0.95, 0.949, 0.949]), np.array([0.99, 0.989, 0.989, 0.99]), 0.99, 0.95)
    assert list(found) == ["susceptible", "low resistant", "resistant", "inconclusive"]


@pytest.mark.parametrize("paired", [True, False])
def test_wrong_verdicts_are_rare_and_right_ones_common(paired):
    working, failing = (
        judged(simulated(1000, 15, 40, true, paired=paired), paired, host="sheep") for true in (0.99, 0.95)
    )
    assert (working["upper"] < 0.99).mean() <= 0.07 and (failing["lower"] >= 0.95).mean() <= 0.07
    assert (working["verdict"] == "susceptible").mean() > 0.8 and (failing["upper"] < 0.99).mean() > 0.9
    assert (failing["usual_lower"] >= 0.95).mean() > 0.07


def test_one_stray_egg_is_not_resistance_in_horses():
    table = judged(simulated(1500, 15, 10, 0.999, (1.3, 0.5)), host="horse", drug="ivermectin")
    assert (table["upper"] < 0.999).mean() <= 0.05


def test_the_number_of_animals_that_is_advised_settles_the_test():
    first = judged(simulated(300, 8, 8, 0.97), host="sheep")
    assert first["animals_needed"].notna().equals(first["verdict"] == "inconclusive")
    needed = int(first["animals_needed"].median())
    open_share = [
        (judged(simulated(500, n, 8, 0.97), host="sheep")["verdict"] == "inconclusive").mean()
        for n in (needed, needed // 2)
    ]
    assert open_share[0] < 0.1 and open_share[1] > 0.2


def test_every_layout_gives_the_same_answer():
    expected = answer(FLOCK, **WIDE)
    long = FLOCK.melt("ewe", var_name="when", value_name="epg").sample(frac=1, random_state=0)
    options = {"value": "epg", "time": "when", "animal": "ewe", "multiplier": 50, "host": "sheep"}
    for times in ({}, {"pre": 0, "post": 14}, {"pre": "2024-05-30", "post": "2024-06-13"}):
        assert answer(long.assign(when=long["when"].map(times or str)), **options) == pytest.approx(expected)
    later = pd.concat([long, long[long["when"] == "post"].assign(when="later", epg=5000)])
    assert answer(later, before="pre", after="post", **options) == pytest.approx(expected)
    with pytest.raises(hs.DataError, match="Name both"):
        hs.fecrt(later, **options)
    assert answer(FLOCK.assign(factor=50), **WIDE | {"multiplier": "factor"}) == pytest.approx(expected)
    counts = FLOCK.assign(pre=FLOCK["pre"] // 50, post=FLOCK["post"] // 50)
    assert answer(counts, **WIDE | {"multiplier": None}) == pytest.approx(expected)


def test_repeat_slides_are_one_count_with_a_smaller_multiplier():
    slides = FLOCK.assign(again=[0, 150, 0, 50, 250, 0, 0, 0])
    expected = answer(slides.assign(post=(slides["post"] + slides["again"]) / 2), **WIDE | {"multiplier": (50, 25)})
    assert answer(slides, **WIDE | {"after": ["post", "again"]}) == pytest.approx(expected)
    rows = pd.concat([FLOCK, FLOCK.assign(pre=np.nan, post=slides["again"])])
    assert answer(rows, animal="ewe", **WIDE) == pytest.approx(expected)
    assert expected[0, 0] == pytest.approx(1 - 500 / 6850)


def test_a_finer_count_after_treatment_proves_more():
    coarse, fine = (answer(FLOCK.assign(post=0), **WIDE | {"multiplier": (50, after)})[0, 1] for after in (50, 5))
    assert 1 - fine == pytest.approx((1 - coarse) / 10)


def test_each_test_is_as_if_alone_and_in_order_of_appearance():
    flocks = hs.example("drench").iloc[::-1]
    options = {"before": "before", "after": "after", "multiplier": 50, "host": "sheep"}
    table = hs.fecrt(flocks, by=["farm", "drug"], **options).table
    alone = flocks.groupby(["farm", "drug"], sort=False)
    assert list(zip(table["farm"], table["drug"], strict=True)) == [name for name, _ in alone]
    assert table[ANSWER].to_numpy() == pytest.approx(np.vstack([answer(rows, **options) for _, rows in alone]))


def test_treatments_share_their_own_farms_controls_and_choose_their_thresholds():
    arms = {"none": FLOCK["pre"], "Ivermectin": FLOCK["post"], "pyrantel": FLOCK["post"] * 2}
    one = pd.DataFrame(arms).melt(var_name="arm", value_name="epg")
    both = pd.concat([one.assign(yard=2), one.assign(yard=1, epg=one["epg"].where(one["arm"] != "none", 1000))])
    table = hs.fecrt(both, value="epg", group="arm", control="None", by="yard", multiplier=50, host="horses").table
    assert table["reduction"].tolist() == pytest.approx(
        [1 - 550 / 6850, 1 - 1100 / 6850, 1 - 550 / 8000, 1 - 1100 / 8000]
    )
    assert table["yard"].tolist() == [2, 2, 1, 1] and table["target"].tolist() == [0.999, 0.98] * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"host": "Goats", "protocol": "clinical"}, (0.99, 0.90)),
        ({"host": "horse", "drug": "fenbendazole"}, (0.99, 0.95)),
        ({"host": "horse", "drug": "moxidectin", "protocol": "clinical"}, (0.999, 0.92)),
        ({"host": "foal"}, (0.999, 0.95)),
        ({"host": "pig", "drug": "ivermectin"}, (0.95, 0.85)),
        ({"host": None, "target": 0.95, "threshold": 0.9}, (0.95, 0.9)),
        ({"threshold": 0.8}, (0.99, 0.8)),
    ],
)
def test_thresholds(options, expected):
    table = hs.fecrt(FLOCK.rename(columns={"ewe": "sheep"}), **WIDE | options).table
    assert table[["target", "threshold"]].to_numpy().tolist() == [list(expected)]


def test_an_animal_with_one_count_is_left_out_and_counted():
    result = hs.fecrt(FLOCK.assign(post=FLOCK["post"].mask(FLOCK.index == 4)), **WIDE)
    assert result.table[ANSWER].to_numpy() == pytest.approx(answer(FLOCK.drop(4), **WIDE))
    assert result.table["left_out"].tolist() == [1] and "1 animal was left out" in str(result)


def test_controls_without_eggs_are_named_by_a_row_of_theirs():
    frame = pd.DataFrame({"epg": [50, 0, 0, 0], "arm": list("ttcc")})
    with pytest.raises(hs.DataError, match="row 2: no eggs were found in the controls"):
        hs.fecrt(frame, value="epg", group="arm", control="c", multiplier=50, host="goat")


def test_one_farm_without_eggs_does_not_stop_the_others(tmp_path):
    result = hs.fecrt(pd.concat([FLOCK.assign(farm="x"), FLOCK.assign(farm="y", pre=0)]), by="farm", **WIDE)
    assert result.table["verdict"].tolist() == ["resistant", "inconclusive"] and np.isnan(result.table["lower"][1])
    assert "farm 'y'" in result.origin.notes[0]
    assert "There were no eggs to reduce" in result.report(tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            {"post": [50, 120, 0, 0, 0, 0, 0, 0]},
            {},
            r"column 'post', line 3: 120 is not a multiple of the multiplier 50",
        ),
        ({"post": [50, -50, 0, 0, 0, 0, 0, 0]}, {}, r"column 'post', line 3: -50 is negative"),
        ({"pre": 0}, {}, r"column 'pre', line 2: no eggs were found before treatment"),
        ({"post": np.nan}, {}, "no animal with both counts"),
        ({"by": [50, 0, *[50] * 6]}, {"multiplier": "by"}, r"column 'by', line 3: a count needs a multiplier above 0"),
        ({"drug": "garlic"}, {"host": "horse", "by": "drug"}, r"column 'drug', line 2: .* not cover the drug 'garlic'"),
        ({}, {"multiplier": None}, "look like eggs per gram"),
        ({}, {"host": None}, "Say which animals"),
        ({}, {"host": "shep"}, "Did you mean 'sheep'"),
        ({}, {"host": "horse"}, "depend on the drug"),
        ({}, {"target": 99}, "between 0 and 1"),
        ({}, {"target": 0.9}, "must be below the target"),
        ({}, {"after": None}, "Say where the counts are"),
        ({}, {"after": "pre"}, "the same column"),
    ],
)
def test_bad_input_is_named(change, options, message, tmp_path):
    FLOCK.assign(**change).to_csv(tmp_path / "flock.csv", index=False)
    with pytest.raises(hs.HerdstatError, match=message):
        hs.fecrt(tmp_path / "flock.csv", **WIDE | options)


def test_the_report_has_a_page_for_each_farmer(tmp_path):
    farms = pd.concat([FLOCK.assign(verdict="<b>Low</b>"), FLOCK.assign(verdict="$High$", post=0)])
    visit = open_report(hs.fecrt(farms, by="verdict", **WIDE).report(tmp_path / "farms.html"))
    assert visit.headings[-2:] == ["Did the wormer work? <b>Low</b>", "Did the wormer work? $High$"]
    last = visit.text.partition(visit.headings[-1])[2]
    assert "The wormer worked" in last and "Low" not in last and len(visit.figures) == 4 and not visit.errors


def test_the_command_matches_the_call_and_needs_no_compiler(tmp_path, capsys):
    FLOCK.to_csv(path := tmp_path / "flock.csv", index=False)
    words = ["fecrt", str(path), "--before", "pre", "--after", "post", "--multiplier", "50", "25", "--host", "sheep"]
    assert run([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == hs.fecrt(FLOCK, **WIDE | {"multiplier": (50, 25)}).to_dict()
    code = f"import sys; from herdstat.cli.main import run; sys.exit(run({words}) or 'numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
