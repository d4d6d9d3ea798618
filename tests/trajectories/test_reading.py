import numpy as np
import pandas as pd
import polars as pl
import pytest

import herdstat as hs
from herdstat.trajectories.reading import read_courses
from herdstat.trajectories.recipe import Recipe
from herdstat.trajectories.times import times_in_labels
from trajectories.simulated_herds import clustered, four_clusters, long


def read(columns, **options):
    return read_courses(pd.DataFrame(columns), Recipe(id="herd", time="t", values=("y",), **options), None)


def test_wide_and_long_tables_give_the_same_clusters():
    values = four_clusters("magnitude")
    values[3, 0] = np.nan
    frame = long(values)
    expected = clustered(frame, clusters=4)
    wide = frame.pivot(index="herd", columns="year", values="pp").add_prefix("pp_").iloc[:, [2, 0, 3, 1]].reset_index()
    named = wide.set_axis(["herd", "c", "a", "d", "b"], axis=1)
    for result in (
        hs.cluster(wide, clusters=4, resamples=0),
        hs.cluster(pl.from_pandas(wide), value=list(wide)[1:], clusters=4, resamples=0),
        hs.cluster(named, value=list("dcba"), times=[4, 3, 2, 1], clusters=4, resamples=0),
        hs.cluster(named, value=list("abcd"), clusters=4, resamples=0),
    ):
        pd.testing.assert_frame_equal(result.membership, expected.membership)
        pd.testing.assert_frame_equal(result.summary, expected.summary)


def test_animals_are_filtered_then_averaged_and_what_is_left_out_is_counted():
    columns = {
        "herd": ["A", "A", "A", "A", "A", None, "A", "B"],
        "t": [1, 1, 1, 2, 2, 1, None, 1],
        "y": [10, 20, 99, 5, None, 1, 1, 7],
        "age (months)": [13, 40, 12, 20, 20, 20, 20, None],
        "breed": "Jersey",
    }
    reading = read(columns, where=("age (months) > 12 and breed == jersey",))
    np.testing.assert_array_equal(reading.courses.values, [[15, 5], [np.nan, np.nan]])
    assert [note.removeprefix("Left out ") for note in reading.notes[:4]] == [
        "2 of 8 rows, not meeting age (months) > 12.",
        "1 of 8 rows, with no herd.",
        "1 of 8 rows, with no t.",
        "1 of 8 rows, with no y.",
    ]


@pytest.mark.parametrize("where", ["age", "age >", "age > old", "age > 1 or age < 0", "herd > A", "herd == Z", "f(1)"])
def test_bad_conditions_are_refused(where):
    with pytest.raises(hs.HerdstatError, match="where"):
        read({"herd": ["A"], "t": [1], "y": [1.5], "age": [3]}, where=(where,))


@pytest.mark.parametrize(
    ("outcome", "options", "mean"),
    [
        (["pos", "neg", "neg", "neg"], {}, 0.25),
        ([True, False, True, True], {}, 0.75),
        (["lame", "sound", "sound", "sound"], {"event": "lame"}, 0.25),
        (["low", "high", "mid", "high"], {"scores": ("low", "mid", "high")}, 2.25),
        (pd.Categorical(["low", "high", "mid", "high"], ["low", "mid", "high"], ordered=True), {}, 2.25),
    ],
)
def test_labels_become_prevalences_or_mean_scores(outcome, options, mean):
    assert read({"herd": "A", "t": 1, "y": outcome}, **options).courses.values.item() == mean


def test_labels_without_an_order_name_their_row():
    with pytest.raises(hs.HerdstatError, match=r"column 'y', row 2: 'mid'.*scores"):
        read({"herd": "A", "t": 1, "y": ["low", "high", "mid", "high", "low"]})


def test_percent_positivity_from_control_columns():
    columns = {"herd": ["A", "B"], "t": 1, "y": [0.6, 0.6], "pos": [1.1, 2.2], "neg": [0.1, 0.2]}
    both = read(columns, positive_control="pos", negative_control="neg").courses.values
    np.testing.assert_allclose(both.ravel(), [50, 20])
    np.testing.assert_allclose(read(columns, positive_control="pos").courses.values.ravel(), [600 / 11, 300 / 11])
    with pytest.raises(hs.HerdstatError, match="row 0: the positive control"):
        read(columns, positive_control="neg", negative_control="pos")


def test_percent_positivity_from_control_wells_plate_by_plate():
    columns = {
        "herd": ["PC", "PC", "NC", "A", "PC", "NC", "B"],
        "t": [None, None, None, 1, None, None, 1],
        "y": [1.0, 1.2, 0.1, 0.6, 2.2, 0.2, 0.6],
        "plate": [1, 1, 1, 1, 2, 2, 2],
    }
    options = {"positive_control": "PC", "negative_control": "NC", "well": "herd", "plate": "plate"}
    courses = read(columns, **options).courses
    assert courses.ids.tolist() == ["A", "B"]
    np.testing.assert_allclose(courses.values.ravel(), [50, 20])
    with pytest.raises(hs.HerdstatError, match="row 5: its plate has no 'PC' well"):
        read(columns | {"plate": [1, 1, 1, 1, 1, 2, 2]}, **options)


@pytest.mark.parametrize(
    ("period", "labels", "years", "means"),
    [
        ("month", ("2020-01", "2020-03", "2020-04", "2021-12"), [0, 2 / 12, 3 / 12, 23 / 12], [1, 2, 6, 8]),
        ("quarter", ("2020 Q1", "2020 Q2", "2021 Q4"), [0, 0.25, 1.75], [1.5, 6, 8]),
        ("year", ("2020", "2021"), [0, 1], [3, 8]),
    ],
)
def test_dates_are_binned(period, labels, years, means):
    dates = ["2020-01-31", "2020-03-31", "2020-04-01", "2021-12-31", None]
    courses = read({"herd": "A", "t": dates, "y": [1, 2, 6, 8, 99]}, period=period).courses
    assert courses.times.labels == labels
    np.testing.assert_allclose(courses.times.positions - 2020, years, atol=1e-9)
    assert courses.values.tolist() == [means]


def test_unbinned_dates_give_slopes_for_each_year_and_advice_for_the_other_ways():
    days = np.random.default_rng(0).integers(1400, size=(20, 4))
    slopes = np.arange(20.0)
    frame = long(slopes[:, None] * days / 365.2425).assign(year=np.datetime64("2020-01-01") + days.ravel())
    np.testing.assert_allclose(clustered(frame, "trend", 1).slopes["slope"], slopes, atol=1e-9)
    with pytest.raises(hs.HerdstatError, match="Bin dates with period"):
        clustered(frame)


def test_a_time_seen_in_one_herd_is_left_out_and_named():
    frame = long(four_clusters("magnitude"))
    frame.loc[0, "year"] = 2070
    assert "Left out the time '2070', with too few herds to model." in clustered(frame, clusters=4).origin.notes


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        (["day -7", "day 0", "day 14"], [-7, 0, 14]),
        (["elisa2-2007", "elisa2-2009"], [2007, 2009]),
        (["2007/08", "2008/09", "2012/13"], [2007, 2008, 2012]),
        (["2021-01", "2021-07"], [2021, 2021.5]),
        (["2021Q4", "2022Q1"], [2021.75, 2022]),
        (["Jan 2020", "Dec 2021"], None),
        (["spring", "autumn"], None),
    ],
)
def test_times_in_labels(labels, times):
    found = times_in_labels(labels, "")
    assert (found and found.positions.tolist()) == times


def test_identifiers_come_back_as_they_went_in(tmp_path):
    frame = long(four_clusters("magnitude")).assign(herd=np.repeat(np.arange(39), 4))
    assert len(frame.merge(clustered(frame, clusters=4).membership, left_on="herd", right_on="id")) == len(frame)
    frame.astype({"herd": str}).replace({"herd": {"8": "007"}}).to_csv(path := tmp_path / "herds.csv", index=False)
    assert {"007", "7"} < set(hs.cluster(path, "herd", "year", "pp", clusters=4, resamples=0).membership["id"])


def test_a_huge_code_in_one_herd_leaves_the_others_alone():
    reading = read({"herd": list("aabb"), "t": [1, 2, 1, 2], "y": [0.25, 3.1, 1e30, 2.0]})
    assert reading.courses.values.tolist() == [[0.25, 3.1], [1e30, 2.0]]


def test_long_herd_numbers_stay_whole():
    ids = np.array([7, 7, 2**63 + 1, 2**63 + 1], np.uint64)
    assert read({"herd": ids, "t": [1, 2, 1, 2], "y": [1, 2, 3, 4]}).courses.ids.tolist() == [7, 2**63 + 1]


def test_positives_out_of_tested_are_pooled_within_a_visit():
    columns = {"herd": list("AAABB"), "t": [1, 1, 2, 1, 2], "y": [1, 9, 0, 0, 3], "n": [10, 30, 5, 0, None]}
    reading = read(columns, trials=("n",))
    np.testing.assert_array_equal(reading.courses.values, [[0.25, 0], [np.nan, np.nan]])
    assert reading.courses.animals.tolist() == [[40, 5], [0, 0]]
    assert "Left out 2 of 5 rows, with no animals tested." in reading.notes


@pytest.mark.parametrize(
    ("y", "n", "options", "message"),
    [
        (11, 10, {"trials": ("n",)}, "column 'y', row 1: 11 is more positive animals than were tested"),
        (0.3, 10, {"trials": ("n",)}, "column 'y', row 1: 0.3 is not a count.*number positive"),
        (1, 2.5, {"trials": ("n",)}, "column 'n', row 1: 2.5 is not a number of animals"),
        (1, 0, {"trials": ("n",)}, "column 'n', row 1: 0 is not a number of animals"),
        (-1, 1, {"outcome": "count"}, "row 1: -1 is not a count"),
        (2, 1, {"outcome": "prevalence"}, "Name the number tested as trials"),
        (1, 1, {"trials": ("n",), "outcome": "score"}, "With trials"),
        (1, 1, {"trials": ("y",)}, "not the same ones"),
        (1, 1, {"outcome": "counts"}, "Did you mean 'count'"),
    ],
)
def test_results_that_their_kind_cannot_have(y, n, options, message):
    with pytest.raises(hs.HerdstatError, match=message):
        read({"herd": "A", "t": [1, 2], "y": [0, y], "n": [5, n]}, **options)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("calf_id", ("calf", "calves")),
        ("Community", ("community", "communities")),
        ("FarmID", ("farm", "farms")),
        ("Dairy herd no.", ("dairy herd", "dairy herds")),
        ("villages", ("village", "villages")),
        ("batch", ("batch", "batches")),
        ("sheep", ("sheep", "sheep")),
        ("survey", ("survey", "surveys")),
        ("ID", ("herd", "herds")),
        ("x1", ("herd", "herds")),
    ],
)
def test_herds_are_called_what_their_column_calls_them(column, words):
    assert Recipe(id=column, time="t", values=("y",)).noun == words
