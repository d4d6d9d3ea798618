import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import herdstat as hs
from herdstat.runtime.parallel import scheduler_at
from herdstat.trajectories.cholesky import search
from herdstat.trajectories.courses import WAYS
from herdstat.trajectories.latent import em, model
from trajectories.simulated_herds import KINDS, PAPER, YEARS, animals, clustered, four_clusters, long

BOTH_METHODS = pytest.mark.parametrize("options", [{}, PAPER], ids=["latent", "paper"])
OUTCOMES = ["measurement", "skewed", "prevalence", "count", "score"]


@pytest.mark.parametrize("by", WAYS)
def test_the_default_search_finds_clear_clusters_and_numbers_them_in_order(by):
    result = hs.cluster(long(four_clusters(by)), id="herd", time="year", value="pp", by=by)
    assert list(result.membership) == ["id", "cluster", "probability"]
    assert result.membership["cluster"].tolist() == (KINDS + 1).tolist()
    assert result.summary["herds"].tolist() == [14, 7, 12, 6]
    assert result.summary["stability"].min() > 0.85
    assert result.table.query("chosen")["loglik"].item() == result.loglik
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("by", WAYS)
def test_noise_is_one_cluster(by):
    sets = (np.random.default_rng(seed).normal(size=(39, 4)).cumsum(axis=1) for seed in range(10))
    assert sum(clustered(values, by).n_clusters == 1 for values in sets) >= 9


def test_clusters_that_differ_only_in_level_pass_the_test_against_one():
    results = [
        clustered(30 + 20 * KINDS[:, None] + 3 * random.normal(size=(39, 1)) + 4 * random.normal(size=(39, 4)))
        for random in map(np.random.default_rng, range(10))
    ]
    assert min(result.n_clusters for result in results) > 1
    assert sum(result.agreement(KINDS).adjusted_rand > 0.8 for result in results) >= 9


def test_rising_and_falling_herds_are_two_shapes():
    random = np.random.default_rng(0)
    direction = np.where(np.arange(39) < 18, -1, 1)
    result = clustered(direction[:, None] * np.arange(4) + 0.3 * random.normal(size=(39, 4)), "shape")
    assert result.membership["cluster"].tolist() == [1] * 18 + [2] * 21


FEW_MODELS = {"clusters": range(1, 7)}


def test_thousands_of_herds_do_not_cut_a_shape_in_two(tmp_path):
    random, kinds = np.random.default_rng(0), np.arange(3000) % 4
    shapes = np.array([[2, 1, 0, -1, -2], [-2, 1, 2, 1, -3], [2, -1, -2, -1, 3], [-2, -1, 0, 1, 2]])
    values = random.lognormal(0, 0.4, (3000, 1)) * shapes[kinds] + 0.45 * random.normal(size=(3000, 5))
    result = clustered(long(values, np.arange(5)), "shape", **FEW_MODELS)
    assert result.n_clusters == 4
    assert result.converged
    assert result.agreement({f"H{herd:02}": kind for herd, kind in enumerate(kinds)}).adjusted_rand > 0.95
    assert "chosen on 2,000 herds" in str(hs.load(result.save(tmp_path / "shapes.json")))


def test_the_noisier_slopes_of_herds_with_gaps_are_no_cluster():
    values = np.random.default_rng(0).normal(size=(4000, 4))
    values[:800, :2] = np.nan
    assert clustered(values, "trend", **FEW_MODELS).n_clusters == 1
    assert clustered(values, "trend", **FEW_MODELS, method="mixture").n_clusters == 2


def test_a_few_wild_slopes_from_two_visits_are_no_cluster():
    random, chosen, by_bic = np.random.default_rng(0), [], []
    for _ in range(10):
        values = random.normal(size=(150, 4))
        values[:15, :2] = np.nan
        chosen.append(clustered(values, "trend").n_clusters)
        by_bic.append(clustered(values, "trend", **PAPER | {"covariance": ["EEA", "VVA"]}).n_clusters)
    assert chosen.count(1) >= 9
    assert by_bic.count(1) <= 5


def test_a_rare_cluster_that_stands_apart_is_kept_among_thousands():
    values = np.random.default_rng(0).normal(size=(8000, 4))
    values[:24] += 3
    assert clustered(values, **FEW_MODELS).summary["herds"].tolist() == pytest.approx([7976, 24], abs=2)


@BOTH_METHODS
@pytest.mark.parametrize("by", WAYS)
def test_the_order_of_rows_and_columns_and_the_cores_change_nothing(by, options):
    random = np.random.default_rng(1)
    frame = pd.concat([long(random.normal(size=(39, 4))) for _ in range(3)], ignore_index=True)
    options = options | {"clusters": range(2, 5), "resamples": 5}
    first = clustered(frame, by, jobs=1, **options)
    second = clustered(frame.sample(frac=1, random_state=0).iloc[:, ::-1], by, jobs=2, **options)
    assert first.to_dict() == second.to_dict()


def test_dask_gives_the_same_clusters():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=1, **local) as cluster, scheduler_at(cluster.scheduler_address):
        there = clustered(four_clusters("shape"), "shape", resamples=8)
    assert there.to_dict() == clustered(four_clusters("shape"), "shape", resamples=8, jobs=1).to_dict()


@BOTH_METHODS
@pytest.mark.parametrize("seed", range(3))
def test_shapes_ignore_each_herds_level_and_scale(seed, options):
    random = np.random.default_rng(seed)
    values = random.normal(size=(39, 4))
    values[random.random(values.shape) < 0.1] = np.nan
    moved = values * random.uniform(0.01, 100, (39, 1)) + random.normal(0, 500, (39, 1))
    pd.testing.assert_frame_equal(*(clustered(each, "shape", 3, **options).membership for each in (values, moved)))


@BOTH_METHODS
@pytest.mark.parametrize("by", WAYS)
def test_herds_with_a_missed_visit_are_clustered_on_the_others(by, options):
    values = four_clusters(by)
    values[np.arange(0, 39, 3), np.arange(13) % 4] = np.nan
    result = clustered(values, by, 4, **options)
    assert result.membership["cluster"].tolist() == (KINDS + 1).tolist()
    assert "13 herds had no result" in str(result)
    assert clustered(values, by, 4, gaps="impute", **options).loglik != result.loglik


@pytest.mark.parametrize("by", WAYS)
def test_a_time_at_which_all_herds_are_equal(by):
    values = np.random.default_rng(0).normal(size=(39, 4))
    values[:, 1] = 0.0
    result = clustered(values, by)
    assert result.n_clusters == 1
    assert ("'2008', at which all herds are equal" in str(result.origin.notes)) == (by == "magnitude")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_two_times_of_which_one_is_constant():
    values = np.column_stack([np.zeros(39), 10 * KINDS + np.random.default_rng(0).normal(size=39)])
    result = clustered(long(values, YEARS[:2]))
    assert result.membership["cluster"].tolist() == (KINDS + 1).tolist()
    assert result.plot("trends").axes


def test_herds_that_cannot_be_clustered_are_listed_with_the_reason():
    values = four_clusters("shape")
    values[0], values[1, :2] = 7.0, np.nan
    result = clustered(values, "shape", 4)
    assert result.left_out.to_dict("list") == {
        "id": ["H00", "H01"],
        "reason": ["the same value at every visit, so it has no shape", "2 visits, and a shape needs 3"],
    }
    assert (len(result.membership), len(result.herds)) == (37, 39)


def test_herds_that_are_always_zero_do_not_break_the_fit():
    values = np.random.default_rng(0).uniform(0.3, 0.6, (39, 4))
    values[:15] = 0.0
    assert clustered(values, clusters=2).membership["cluster"].tolist() == [1] * 15 + [2] * 24


def test_a_wild_herd_does_not_hide_the_clusters():
    values = four_clusters("magnitude")
    values[0, 2] = 900
    result = hs.cluster(long(values), time="year", value="pp", resamples=0)
    assert result.membership["cluster"].tolist()[1:] == (KINDS + 1).tolist()[1:]
    assert result.outliers == ("H00",)
    assert result.membership["probability"][0] < 0.5


def test_slopes_and_intervals_at_uneven_times():
    times = np.array([0, 1, 5, 12.0])
    values = np.random.default_rng(0).normal(size=(12, 4))
    values[0, 1] = values[1, 0] = values[1, 2] = np.nan
    slopes = clustered(long(values, times), "trend", 1).slopes
    for row, course in zip(slopes.itertuples(), values, strict=True):
        seen = ~np.isnan(course)
        line = stats.linregress(times[seen], course[seen])
        assert row.slope == pytest.approx(line.slope)
        assert row.upper == pytest.approx(line.slope + stats.t.ppf(0.975, seen.sum() - 2) * line.stderr, nan_ok=True)


def test_clusters_forced_on_noise_are_flagged_as_unstable():
    result = clustered(np.random.default_rng(0).normal(size=(39, 4)), clusters=4, resamples=30)
    assert result.summary["stability"].mean() < 0.7
    assert "LOOK  Stability" in str(result)


@BOTH_METHODS
def test_a_fit_that_did_not_converge_says_so(monkeypatch, options):
    for limit in ("TRIAL_STEPS", "HEAT_STEPS", "SEARCH_STEPS", "FINAL_STEPS"):
        monkeypatch.setattr(search, limit, 1)
    for limit in ("TRIAL_STEPS", "STEPS", "FINAL_STEPS"):
        monkeypatch.setattr(em, limit, 1)
    result = clustered(four_clusters("magnitude"), clusters=2, **options)
    assert not result.converged
    assert "did not converge" in str(result)


@BOTH_METHODS
def test_a_search_on_a_sample_ends_at_the_fit_to_all_herds(monkeypatch, options):
    values = np.vstack([four_clusters("magnitude", seed) for seed in range(8)])
    direct = clustered(values, clusters=4, **options)
    monkeypatch.setattr(search if options else model, "SEARCH_HERDS", 80)
    assert clustered(values, clusters=4, **options).loglik == pytest.approx(direct.loglik, abs=1e-3)


def test_results_cannot_be_changed():
    result = clustered(four_clusters("magnitude"), clusters=4)
    before = result.to_dict()
    for frame in (result.membership, result.table, result.probabilities, result.summary, result.slopes):
        frame.iloc[0] = frame.iloc[-1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.loglik = 0
    assert result.to_dict() == before


@pytest.mark.parametrize(
    ("herds", "times", "options", "message"),
    [
        (4, 4, {"by": "trend"}, "needs at least 5 herds, and there are 4"),
        (10, 12, {}, "at 12 times needs at least 14 herds, and there are 10"),
        (39, 2, {"by": "shape"}, "needs at least 3 different times, and there are 2"),
        (39, 1, {"by": "trend"}, "needs at least 2 different times, and there is 1"),
        (100, 61, {}, "the limit is 60"),
        (9, 4, {"clusters": 6}, "6 clusters need at least 12 herds"),
        (39, 4, {"clusters": range(1, 10**12)}, "clusters must be a whole number from 1 to 30"),
        (39, 4, {"clusters": 0}, "clusters must be"),
        (39, 4, {"by": "shap"}, "Did you mean 'shape'"),
        (39, 4, {"covariance": "VVV"}, "Choose from: EEI"),
        (39, 4, {"method": "kmeans"}, "goes with by='trend'"),
        (39, 4, {"method": "latent", "means": "free"}, "go with method='mixture'"),
        (39, 4, {"seed": -1}, "seed must be"),
    ],
)
def test_refusals(herds, times, options, message):
    frame = long(np.random.default_rng(0).normal(size=(herds, times)), np.arange(times))
    with pytest.raises(hs.HerdstatError, match=message):
        clustered(frame, **options)


@pytest.mark.parametrize("by", WAYS)
def test_identical_herds_are_refused(by):
    with pytest.raises(hs.HerdstatError, match="nothing to cluster"):
        clustered(np.tile([0.1, 0.7, 0.3, 0.9], (20, 1)), by)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    values=arrays(
        float,
        st.tuples(st.integers(1, 20), st.integers(1, 4)),
        elements=st.sampled_from([np.nan, 0, 0, 1, 0.5, 1e9]) | st.floats(-5, 5),
        fill=st.nothing(),
    ),
    by=st.sampled_from(WAYS),
    clusters=st.sampled_from([None, 1, 2, 3]),
    options=st.sampled_from([{}, {}, {"outcome": "score"}, {"method": "mixture"}, {"gaps": "impute"}]),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_small_table_gives_a_sound_result_or_a_message(values, by, clusters, options):
    frame = long(values, YEARS[: values.shape[1]])
    try:
        result = hs.cluster(frame, "herd", "year", "pp", by, clusters, starts=6, resamples=2, **options)
    except hs.HerdstatError:
        return
    assert np.isfinite(result.loglik)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1)
    assert set(result.membership["cluster"]) == set(range(1, result.n_clusters + 1))
    assert sorted(result.herds["id"]) == sorted(set(frame["herd"]))
    assert str(result)


def egg_counts(herds, seed):
    random = np.random.default_rng(seed)
    return 100 * np.exp(0.7 * random.normal(size=(herds, 1)) + 0.4 * random.normal(size=(herds, 4)))


@pytest.mark.parametrize(("herds", "sign"), [(150, 1), (150, -1), (2500, 1)])
def test_one_skewed_group_is_one_cluster(herds, sign, tmp_path):
    values = 7 + sign * egg_counts(herds, 0)
    values[::9, 1] = np.nan
    result = clustered(values)
    assert result.n_clusters == 1
    assert ("scale of −log(" if sign < 0 else "log") in " ".join(
        str(hs.load(result.save(tmp_path / "clusters.json"))).split()
    )


def test_uninfected_herds_beside_a_skewed_group_stay_a_cluster():
    values = egg_counts(90, 1)
    values[:30] = np.random.default_rng(2).poisson(0.3, (30, 4))
    found = clustered(values).membership.set_index("id")["cluster"]
    uninfected = found.index.isin([f"H{herd:02}" for herd in range(30)])
    assert ((found == 1) == uninfected).all()


@pytest.mark.parametrize("by", WAYS)
def test_uneven_herds_of_every_kind_get_their_true_number_of_clusters(by):
    rise, kinds, surplus = np.linspace(-1, 1, 4), np.arange(60) % 3, []
    courses = {"trend": [-rise, 0 * rise, rise], "magnitude": [[-1], [0], [1]], "shape": [-rise, [-1, 1, 1, -1], rise]}
    for kind in OUTCOMES:
        random = np.random.default_rng([*kind.encode()])
        sizes = random.integers(3, 121, 60)
        one = -1.5 + 0.7 * random.normal(size=(60, 1)) + 0.2 * random.normal(size=(60, 4))
        single = clustered(animals(one, sizes, kind, random), by)
        three = clustered(animals(2 * np.array(courses[by])[kinds] + 0.3 * one, sizes, kind, random), by)
        assert single.outcome == three.outcome == kind.replace("skewed", "measurement")
        assert three.agreement(kinds).adjusted_rand > 0.85
        surplus += [single.n_clusters - 1, three.n_clusters - 3]
    assert surplus.count(0) >= 9  # the rule lets one cluster too many through 3% of the time


@pytest.mark.parametrize("by", WAYS)
def test_ties_are_no_clusters(by):
    random = np.random.default_rng(0)
    scores = [long(random.integers(1, 4, (80, 3)), YEARS[:3]) for _ in range(3)]
    tens = [animals(np.full((60, 4), -np.log(9)), np.full(60, 10), "prevalence", random) for _ in range(3)]
    assert [clustered(frame, by).n_clusters for frame in scores + tens] == [1] * 6


@pytest.mark.parametrize("decimals", [0, 3])
def test_free_herds_beside_infected_ones_are_two_clusters(decimals):
    values = np.random.default_rng(0).normal(60, 8, (50, 4)).round(decimals)
    values[:25] = 0
    assert clustered(values).membership["cluster"].tolist() == [1] * 25 + [2] * 25
    assert clustered(values, "trend").n_clusters == 1


def test_steady_herds_are_a_shape_beside_rising_ones():
    random = np.random.default_rng(0)
    values = 50 + 2 * random.normal(size=(90, 4)) + 10 * np.outer(np.arange(90) < 45, np.arange(4))
    assert clustered(values, "shape").n_clusters == 2


def growing_calves(random):
    """60 calves weighed 11 times, each with its own level, growth rate and wandering deviations."""
    age, lags = np.linspace(0, 1, 11), np.abs(np.subtract.outer(np.arange(11), np.arange(11)))
    deviations = random.normal(0, 5, (60, 11)) @ np.linalg.cholesky(0.8**lags).T
    return random.normal(225, 10, (60, 1)) + random.normal(100, 25, (60, 1)) * age + 40 * age * (1 - age) + deviations


def wandering_herds(random):
    return random.normal(size=(30, 11)).cumsum(axis=1)


@pytest.mark.parametrize("draw", [growing_calves, wandering_herds])
def test_one_population_with_many_correlated_visits_is_one_shape(draw):
    sets = [long(draw(np.random.default_rng([9, seed])), np.arange(11)) for seed in range(24)]
    assert sum(clustered(frame, "shape", (1, 3)).n_clusters > 1 for frame in sets) <= 3  # 97% of the time, at 5%


def test_gaps_do_not_hide_two_shapes_on_a_common_curve():
    random = np.random.default_rng(0)
    weights = growing_calves(random)
    weights[::2] += 30 * np.sin(np.linspace(0, np.pi, 11))
    weights[random.random(weights.shape) < 0.15] = np.nan
    assert clustered(long(weights, np.arange(11)), "shape", (1, 3)).agreement(np.arange(60) % 2).adjusted_rand > 0.8


def test_trials_give_the_clusters_of_the_animals_rows():
    random, sizes = np.random.default_rng(0), np.arange(3, 42)
    rows = animals((four_clusters("magnitude") - 60) / 12, sizes, "prevalence", random)
    visits = rows.groupby(["herd", "year"], as_index=False)["pp"].agg(["sum", "size"])
    wide = visits.pivot(index="herd", columns="year").set_axis([f"{a}_{b}" for a in "kn" for b in YEARS], axis=1)
    expected = clustered(rows, clusters=3)
    for result in (
        hs.cluster(visits, "herd", "year", "sum", trials="size", clusters=3, resamples=0),
        hs.cluster(wide.reset_index(), value=list(wide)[:4], trials=list(wide)[4:], clusters=3, resamples=0),
    ):
        pd.testing.assert_frame_equal(result.membership, expected.membership)
        assert result.loglik == pytest.approx(expected.loglik)


def test_probabilities_come_true_and_small_herds_get_lower_ones():
    random, kinds = np.random.default_rng(0), np.arange(3000) % 2
    sizes = random.integers(3, 30, 3000)
    rows = animals(
        -2 + 1.2 * kinds[:, None] + 0.2 * random.normal(size=(3000, 1)) + np.zeros(4), sizes, "prevalence", random
    )
    found = clustered(rows.assign(herd=rows["herd"].str[1:].astype(int)), clusters=2).membership
    band = found[found["probability"].between(0.8, 0.9)]
    assert (band["cluster"] == kinds[band["id"]] + 1).mean() == pytest.approx(0.85, abs=0.05)
    assert found["probability"][sizes < 6].mean() < found["probability"][sizes > 25].mean() - 0.1


@pytest.mark.parametrize("method", ["latent", "mixture"])
def test_a_fixed_number_gets_the_best_fit_that_the_search_knows(method):
    values = egg_counts(40, 3)
    searched = clustered(values, method=method).table
    for count in (2, 3):
        assert clustered(values, clusters=count, method=method).table["bic"][0] <= (
            searched.query("clusters == @count")["bic"].min() + 0.05
        )


def test_units_and_the_herds_names_change_nothing():
    frame = long(four_clusters("magnitude") + 6 * np.random.default_rng(1).normal(size=(39, 4)))
    first = clustered(frame, clusters=3)
    second = clustered(frame.assign(pp=32 + 1.8 * frame["pp"], herd=frame["herd"].str[::-1]), clusters=3)
    assert second.loglik == pytest.approx(first.loglik - 156 * np.log(1.8), abs=1e-4)
    assert second.agreement(dict(zip(first.membership["id"].str[::-1], first.labels, strict=True))).rand == 1


def test_the_kind_of_outcome_is_said_and_can_be_set():
    values = np.random.default_rng(0).negative_binomial(1, 0.1, (39, 4))
    assert "taken as counts" in str(clustered(values))
    assert "taken as measurements" in str(clustered(values, outcome="measurement"))
    assert "as trials" in " ".join(str(clustered(values / values.max())).split())


@pytest.mark.parametrize("by", WAYS)
def test_a_code_for_missing_and_extreme_units_do_not_hide_two_clusters(by):
    kinds = np.arange(60) % 2
    values = np.random.default_rng(0).normal(size=(60, 4)) + np.outer(kinds, [2, 6, 10, 14])
    coded = values.copy()
    coded[3, 1] = 1e30
    for table in (values * 1e-60, values + 1e9, coded):
        assert clustered(table, by).agreement(kinds).adjusted_rand > 0.6


@pytest.mark.parametrize("by", WAYS)
def test_herds_that_differ_only_by_sampling_can_be_split_and_the_output_warns(by):
    frame = long(np.random.default_rng(0).binomial(20, 0.1, (40, 4))).assign(tested=20)
    result = clustered(frame, by, 3, trials="tested")
    assert result.summary["herds"].min() >= 2
    assert "LOOK  Separation" in str(result)
