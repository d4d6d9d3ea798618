import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import herdstat as hs
from herdstat.cli.main import run
from herdstat.sizing import simulation
from herdstat.sizing.design import Size
from herdstat.sizing.trial import piloted_trial, stated_trial

WEIGHTS = {"family": "gaussian", "herd_sd": 0.1**0.5, "dispersion": 0.9**0.5, "animals": 20}
EGGS = {"family": "negbin", "mean": 20, "herd_sd": 0.7, "dispersion": 0.5, "animals": 25}
EFFECT = {"ratio": 0.5, "difference": 0.0, "within_herds": None, "size_cv": None}


def exact_power(shift, df):
    critical = stats.t.ppf(0.975, df)
    return stats.nct.sf(critical, df, shift) + stats.nct.cdf(-critical, df, shift)


def arm_means(experiment, draws=1500):
    outcomes = np.mean([experiment.outcome(trial) for trial in range(draws)], axis=0)
    animals = experiment.simulator.shape.trials + 0 * outcomes
    return np.bincount(experiment.cells % 2, outcomes) / np.bincount(experiment.cells % 2, animals)


@pytest.fixture(scope="module")
def farms():
    random, herd = np.random.default_rng(0), np.arange(12).repeat(24)
    frame = pd.DataFrame({"herd": herd, "pen": np.arange(288) // 8, "age": random.normal(size=288), "dose": herd % 3})
    frame = frame.assign(
        arm=np.take(["placebo", "drug"], herd % 2), grams=random.integers(1, 4, 288), half=frame.index % 2
    )
    effects = random.normal(0, 0.6, 12)[herd] + random.normal(0, 0.3, 36)[frame["pen"]] + 0.4 * frame["age"]
    eggs = random.negative_binomial(2, 2 / (2 + frame["grams"] * np.exp(1 + effects)))
    return frame.assign(epg=50 * eggs, gain=effects + random.normal(size=288), sick=np.minimum(eggs, 10), tested=10)


def test_a_gaussian_trial_of_herds_has_the_power_of_the_t_test():
    result = hs.power(**WEIGHTS, difference=0.5, herds=[16, 20, 22], replicates=20_000, jobs=1)
    herds = result.table["herds"].to_numpy()
    exact = exact_power(0.5 / np.sqrt((0.1 + 0.9 / 20) * 4 / herds), herds - 2)
    assert (np.abs(result.table["power"] - exact) < 3 * result.table["se"]).all()
    assert result.herds_needed == 22


def test_and_finds_the_very_trials_that_the_t_test_finds():
    effect = EFFECT | {"ratio": 1.0, "difference": 0.5}
    experiment = stated_trial("gaussian", 0, 0.1**0.5, 0.9**0.5, None, None, **effect).experiment(Size(22, 20), 0)
    means = np.array([experiment.outcome(trial).reshape(22, 20).mean(axis=1) for trial in range(1000)])
    expected = (stats.ttest_ind(means[:, ::2], means[:, 1::2], axis=1).pvalue < 0.05).mean()
    assert hs.power(**WEIGHTS, difference=0.5, herds=22).table["power"][0] == pytest.approx(expected, abs=0.002)


def test_and_so_has_one_within_herds():
    row = hs.power(**WEIGHTS, difference=0.4, herds=6, randomise="animals", replicates=4000).table.iloc[0]
    assert row["power"] == pytest.approx(exact_power(0.4 / np.sqrt(0.9 * 4 / 120), 113), abs=3 * row["se"])


@pytest.mark.parametrize("truth", [EGGS, {"family": "binomial", "mean": 0.3, "herd_sd": 0.7, "animals": 25}])
def test_no_effect_is_significant_once_in_twenty(truth):
    result = hs.power(**truth, ratio=1, herds=12, size_cv=0.5, replicates=1500, jobs=1)
    assert 0.03 < result.table["power"][0] < 0.07 and result.herds_needed is None
    assert "With no effect" in str(result)


def test_a_simulated_trial_gets_the_p_value_that_fit_gives():
    trial = stated_trial("negbin", 20, 0.7, 0.5, None, None, **EFFECT | {"size_cv": 0.5})
    experiment = trial.experiment(Size(10, 12), seed=3)
    frame = pd.DataFrame({"y": experiment.outcome(7), "herd": experiment.cells // 2, "arm": experiment.cells % 2})
    p = hs.fit("y ~ arm + (1|herd)", frame, "negbin").tests["p"][0]
    assert 2 * stats.norm.sf(experiment.fitted(np.array([7]))[0]) == pytest.approx(p, rel=1e-3)


@pytest.mark.parametrize(
    "change", [{}, {"family": "binomial", "mean": 0.1, "dispersion": None, "ratio": 0.1, "herds": 12}]
)
def test_fitting_only_the_doubtful_trials_changes_nothing(change, monkeypatch):
    """In the second design an arm often has no case, where the rough test says nothing and the fit a lot."""
    options = EGGS | {"ratio": 0.5, "herds": 20, "size_cv": 0.6, "replicates": 400, "jobs": 1} | change
    screened = hs.power(**options).table.iloc[0]
    monkeypatch.setattr(simulation, "_FITTED_FIRST", 400)
    whole = hs.power(**options).table.iloc[0]
    assert (change or screened["fitted"] < 200) and whole["fitted"] == 400 and screened["power"] == whole["power"]


@pytest.mark.parametrize(
    ("family", "mean", "dispersion", "zero"),
    [
        ("binomial", 0.3, None, None),
        ("lognormal", 8, 0.7, None),
        ("zinb", 8, 1, (0.3, 0.5)),
        ("hurdle-negbin", 8, 1, 0.4),
    ],
)
def test_the_arms_have_the_stated_means_over_all_herds(family, mean, dispersion, zero):
    trial = stated_trial(family, mean, 0.8, dispersion, zero, zero and 1.0, **EFFECT)
    assert arm_means(trial.experiment(Size(40, 5), 0)) == pytest.approx([mean, mean / 2], rel=0.03)


def test_uneven_herds_add_up_and_vary_as_asked():
    sizes = Size(40, 25).of_herds(0.6, in_pairs=True)
    assert (
        sizes.sum() == 1000 and sizes.std() / 25 == pytest.approx(0.6, abs=0.03) and (sizes[::2] == sizes[1::2]).all()
    )
    assert Size(9, 2).of_herds(2.0, least=2).tolist() == [2] * 9


def test_a_pilot_gives_what_its_estimates_would_if_stated(farms):
    pilot = hs.fit("epg ~ arm + (1|herd)", farms, "negbin", multiplier=50)
    mean = pilot.means("arm").table.set_index("arm")["mean"]["placebo"]
    design = {"ratio": 0.5, "herds": 16, "animals": 10, "replicates": 200, "jobs": 1}
    piloted = hs.power(pilot, "arm", control="placebo", **design)
    stated = hs.power(mean=mean / 50, herd_sd=pilot.random["sd"][0], dispersion=pilot.dispersion, **design)
    assert piloted.assumptions["means"] == pytest.approx((mean, mean / 2))
    assert piloted.table["power"][0] == pytest.approx(stated.table["power"][0], abs=0.011)


@pytest.mark.parametrize(
    ("formula", "options", "arm", "is_within"),
    [
        ("epg ~ arm * age + offset(log(grams)) + (1|herd/pen)", {"family": "negbin", "multiplier": 50}, "arm", False),
        ("epg ~ C(dose) + (1|pen) + (1|herd)", {"family": "negbin", "multiplier": 50}, "dose", False),
        ("cbind(sick, tested - sick) ~ ns(age, 2) + (1|herd)", {"family": "binomial"}, None, False),
        ("sick ~ half + (1|herd)", {"family": "binomial", "trials": "tested"}, "half", True),
        ("epg > 100 ~ half + (half|herd)", {"family": "binomial"}, "half", True),
    ],
)
def test_a_pilots_model_is_simulated_and_fitted_whole(farms, formula, options, arm, is_within):
    trial = piloted_trial(hs.fit(formula, farms, **options), arm, None, None, **EFFECT)
    experiment = trial.experiment(Size(30, 12), 0)
    assert (trial.herd, trial.within_herds, np.sum(experiment.simulator.shape.trials + 0 * experiment.control)) == (
        "herd",
        is_within,
        360,
    )
    assert arm_means(experiment) * options.get("multiplier", 1) == pytest.approx(trial.means, rel=0.03)
    assert np.isfinite(experiment.fitted(np.arange(3))).all()


def test_covariates_of_an_odd_herd_do_not_become_an_effect(farms):
    trial = piloted_trial(
        hs.fit("gain ~ age + (1|herd)", farms, "gaussian"), None, None, None, **EFFECT | {"ratio": 1.0}
    )
    experiment = trial.experiment(Size(5, 3), 0)
    columns = experiment.sample.design.fixed[0].values
    assert np.linalg.lstsq(columns.T, experiment.simulator.fixed[0])[0][-1] == pytest.approx(0, abs=1e-9)


def test_the_search_brackets_the_target_and_any_cores_give_the_same():
    options = WEIGHTS | {"difference": 0.5, "animals": [5, 20], "replicates": 300}
    result = hs.power(**options, jobs=1)
    power = result.table.set_index(["animals", "herds"])["power"]
    for animals, herds in result.needed[["animals", "herds"]].to_numpy():
        assert power[animals, herds - 2] < 0.8 <= power[animals, herds]
    assert result.herds_needed == result.needed["herds"][1] < result.needed["herds"][0]
    assert hs.power(**options, jobs=2).to_dict() == result.to_dict()


def test_trials_that_cannot_be_fitted_are_counted():
    result = hs.power(family="binomial", mean=0.02, ratio=0.5, herd_sd=0.3, herds=4, animals=5, replicates=100)
    assert result.table["failed"][0] > 50 and "could not be fitted" in str(result)


def test_a_survey_of_the_size_that_is_found_is_as_precise_as_wanted():
    test = {"sensitivity": 0.9, "specificity": (196, 200)}
    herds = hs.power(prevalence=0.2, precision=0.06, icc=0.1, animals=20, **test).herds_needed
    random = np.random.default_rng(5)
    positive = random.binomial(20, 0.02 + 0.88 * random.beta(1.8, 7.2, 1000 * herds))
    frame = pd.DataFrame({"survey": np.arange(1000).repeat(herds), "positive": positive, "tested": 20})
    table = hs.prevalence(frame, "positive", trials="tested", by="survey", **test).table
    assert 0.75 < (table["upper"] - table["lower"] <= 0.12).mean() < 0.9


def test_a_survey_of_single_animals_needs_about_the_textbooks_number():
    needed = hs.power(prevalence=0.5, precision=0.05, icc=0, animals=1, replicates=200).herds_needed
    assert 1.96**2 * 0.25 / 0.05**2 < needed < 430


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": None}, "Give the effect"),
        ({"dispersion": None}, "give dispersion: its theta"),
        ({"family": "poisson"}, "takes no dispersion"),
        ({"family": "zinb"}, "give zero"),
        (
            {"family": "binomial", "dispersion": None, "mean": 0.6, "ratio": 2},
            "mean of 1.2, but here it must be above 0 and below 1",
        ),
        ({"family": "hurdle-negbin", "zero": 0.2, "mean": 1}, "must be above 0.8"),
        ({"animals": None}, "Give animals"),
        ({"herds": 3}, "herds must be a whole number from 4"),
        ({"herds": range(4, 10**9)}, "from 1 to 200 numbers"),
        ({"herds": 100_000}, "limits"),
        ({"herds": None, "ratio": 1}, "With no effect"),
        ({"icc": 0.1}, "icc does not apply"),
        ({"target": 80}, "between 0 and 1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.power(**EGGS | {"ratio": 0.5, "herds": 10} | options)


@pytest.mark.parametrize(
    ("formula", "arm", "message"),
    [
        ("gain ~ arm", "arm", "how much herds differ"),
        ("gain ~ age + (1|herd)", "age", "with a slope"),
        ("gain ~ arm + (1|herd)", "amr", "Did you mean 'arm'"),
    ],
)
def test_a_pilot_that_will_not_do(farms, formula, arm, message):
    with pytest.raises(hs.HerdstatError, match=message):
        hs.power(hs.fit(formula, farms, "gaussian"), arm, difference=1, herds=10)


def test_the_command_matches_the_call(tmp_path, capsys):
    words = (
        "power --mean 20 --ratio 0.5 --herd-sd 0.7 --dispersion 0.5 --animals 25 --herds 10 20 --replicates 60 --json"
    )
    assert run([*words.split(), "--report", str(tmp_path / "power.html")]) == 0
    assert json.loads(capsys.readouterr().out) == hs.power(**EGGS, ratio=0.5, herds=[10, 20], replicates=60).to_dict()
    assert "<img" in (tmp_path / "power.html").read_text("utf-8")
