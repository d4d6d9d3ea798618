import json

import numpy as np
import pytest
from simulated import herds

import herdstat as hs
from herdstat.errors import FitError
from herdstat.model import selection as module

FORMULA = "y ~ x + arm + (1|herd)"


def test_each_row_is_that_familys_own_fit():
    data = herds(extra_zeros=0.3)
    table = hs.compare(FORMULA, data).table
    assert table["loglik"].tolist() == pytest.approx(
        [hs.fit(FORMULA, data, name).loglik for name in table["family"]], abs=1e-3
    )
    assert table["aic"].is_monotonic_increasing
    assert table["weight"].tolist() == pytest.approx(np.exp(-table["delta"] / 2) / np.exp(-table["delta"] / 2).sum())


@pytest.mark.parametrize(
    ("theta", "zeros", "family"), [(0, 0, "poisson"), (1, 0, "negbin"), (0, 0.3, "zip"), (2, 0.3, "zinb")]
)
def test_the_true_family_wins(theta, zeros, family):
    result = hs.compare(FORMULA, herds(n=2500, theta=theta, extra_zeros=zeros), zero="~ 1", criterion="bic")
    assert result.best.family == family
    assert f"({family})" in str(result).split("\n\n")[1]


def test_a_hurdle_without_groups_expects_the_zeros_that_were_seen():
    data = herds(extra_zeros=0.3)
    table = hs.compare("y ~ x", data).table.set_index("family")
    assert table["expected_zeros"]["hurdle-negbin"] == pytest.approx((data["y"] == 0).sum(), abs=0.01)
    assert table["expected_zeros"]["poisson"] < 0.5 * table["observed_zeros"]["poisson"]


def test_all_six_share_their_rows_and_their_way_of_integrating():
    data = herds(extra_zeros=0.3)
    result = hs.compare(FORMULA, data.assign(grams=data["grams"].mask(data.index < 30)), zero="~ grams + (1|month)")
    assert {(fit.n, fit.to_dict()["quadrature"]) for fit in result.ranked} == {(370, 1)}


def test_a_failed_model_is_shown_as_failed_and_the_others_rank(monkeypatch):
    def failing(sample, *others, estimate=module.estimate, **options):
        if sample.specification.family_name == "zip":
            raise FitError("no luck.")
        return estimate(sample, *others, **options)

    monkeypatch.setattr(module, "estimate", failing)
    result = hs.compare(FORMULA, herds())
    last = json.loads(json.dumps(result.to_dict(), allow_nan=False))["table"][-1]
    assert (last["family"], last["converged"], last["aic"]) == ("zip", False, None)
    assert result.table["weight"].sum() == pytest.approx(1)
    assert "zip (failed)" in str(result)


def test_eggs_per_gram_need_their_multiplier():
    data = herds(theta=2)
    scaled = data.assign(y=12 * data["y"])
    with pytest.raises(hs.HerdstatError, match="multiplier=12"):
        hs.compare(FORMULA, scaled)
    assert hs.compare(FORMULA, scaled, multiplier=12).table["aic"].tolist() == pytest.approx(
        hs.compare(FORMULA, data).table["aic"].tolist(), abs=2e-3
    )
