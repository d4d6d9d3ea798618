"""Faults that users met in other tools."""

import math

import numpy as np
import pandas as pd
import pytest
from simulated import estimates, herds

import herdstat as hs
from herdstat.families.catalogue import FAMILIES
from herdstat.families.family import Shape


def test_hurdle_mean_includes_the_truncation():
    assert 0.6 * FAMILIES["hurdle-poisson"].mean(np.log([0.5]), Shape()) == pytest.approx(0.762448, abs=1e-6)
    data = herds()
    assert hs.fit("y ~ 1", data, "hurdle-poisson").predict(data)["mean"].tolist() == pytest.approx(
        [data["y"].mean()] * 400
    )


def test_doubling_a_hurdles_exposures_lowers_only_the_intercept():
    data, formula = herds(extra_zeros=0.2), "y ~ x + offset(log(grams)) + (1|herd)"
    before, after = (hs.fit(formula, data.assign(grams=k * data["grams"]), "hurdle-negbin") for k in (1, 2))
    change = after.coefficients["estimate"] - before.coefficients["estimate"]
    assert change.tolist() == pytest.approx([-math.log(2), 0, 0, 0, 0], abs=1e-4)
    assert after.loglik == pytest.approx(before.loglik, abs=1e-5)


def test_both_kinds_of_zero_part_model_a_zero():
    data = herds(n=1500, intercept=2.5)
    data.loc[(data["arm"] == "treated") & (data.index % 2 == 0) | (data.index % 9 == 0), "y"] = 0
    for family in ("zinb", "hurdle-negbin"):
        assert estimates(hs.fit("y ~ arm", data, family), "zero")["arm[treated]"] > 1.5


@pytest.mark.parametrize("seed", range(6))
def test_intercept_only_zinb_converges_at_or_above_the_negbin(seed):
    data = herds(seed, theta=0.5)
    inflated = hs.fit("y ~ 1", data, "zinb")
    assert inflated.converged
    assert inflated.loglik >= hs.fit("y ~ 1", data, "negbin").loglik - 1e-5


def test_underdispersed_counts_give_the_poisson_fit_as_a_boundary():
    fit = hs.fit("y ~ 1", pd.DataFrame({"y": [2, 3, 2, 3, 2, 3, 3, 2]}), "negbin")
    assert fit.converged
    assert fit.dispersion is None
    assert fit.coefficients[["estimate", "se"]].iloc[0].tolist() == pytest.approx([math.log(2.5), 20**-0.5], abs=1e-5)
    assert "boundary" in str(fit)


def test_theta_counts_as_a_parameter():
    fit = hs.fit("y ~ x + (1|herd)", herds())
    assert fit.n_parameters == 2 + 1 + 1
    assert [fit.aic, fit.bic, fit.caic] == pytest.approx(
        -2 * fit.loglik + 4 * np.array([2, math.log(400), math.log(400) + 1])
    )


def test_true_is_the_event():
    data = pd.DataFrame({"sick": [True] * 30 + [False] * 10})
    fit = hs.fit("sick ~ 1", data, "binomial")
    assert estimates(fit).iloc[0] == pytest.approx(math.log(3))
    assert "The event is 'True'" in " ".join(str(fit).split())


def test_estimates_settle_as_quadrature_points_are_added():
    data = herds(n=300, n_herds=100, sd=1.0, intercept=-0.5)
    sds = [hs.fit("y ~ x + (1|herd)", data, quadrature=points).random["sd"][0] for points in (3, 9, 25, 61, None)]
    assert min(sds) > 0.6
    assert abs(sds[1] - sds[3]) < abs(sds[0] - sds[3])
    assert sds[2:] == pytest.approx([sds[3]] * 3, abs=2e-4)


def test_failed_bootstrap_refits_are_retried_and_then_counted(monkeypatch):
    fit = hs.fit("y ~ 1", pd.DataFrame({"y": [0] * 28 + [1, 1]}), "poisson")
    all_zero = sum(not column.any() for column in fit.simulate(200).to_numpy().T)
    quick = fit.intervals("bootstrap", draws=200)
    assert all_zero > 10
    assert quick.attrs["notes"][0].startswith(f"{all_zero} of 200 bootstrap refits failed")
    monkeypatch.setattr("herdstat.model.simulation.refit", lambda *_: None)
    retried = fit.intervals("bootstrap", draws=200)
    assert retried.attrs == quick.attrs
    assert retried["upper"][0] == pytest.approx(quick["upper"][0], abs=0.01)


def test_an_unseen_level_is_an_error_that_names_it():
    data = herds()
    with pytest.raises(hs.HerdstatError, match=r"column 'arm', row 1: the level 'placebo' was not seen"):
        hs.fit("y ~ arm", data).predict(pd.DataFrame({"arm": ["control", "placebo"]}))


def test_pens_numbered_alike_in_every_herd_are_said_to_cross():
    printed = " ".join(str(hs.fit("y ~ 1 + (1|herd) + (1|pen)", herds())).split())
    assert "3 levels of pen" in printed
    assert "(1|herd/pen)" in printed
    assert "cross" in printed


def test_the_order_of_rows_and_the_units_of_predictors_change_nothing():
    data = herds(extra_zeros=0.3)
    formula = "y ~ x + arm + (1|herd) + (1|month)"
    plain = hs.fit(formula, data, "zinb")
    for scale in (1e-6, 1e6):
        other = hs.fit(
            formula, data.sample(frac=1, random_state=0).assign(x=lambda d, k=scale: k * (d["x"] + 50)), "zinb"
        )
        assert other.loglik == pytest.approx(plain.loglik, abs=1e-5)
        assert estimates(other)["x"] * scale == pytest.approx(estimates(plain)["x"], abs=1e-4)
