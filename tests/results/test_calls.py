"""The call that a report shows repeats its result."""

import numpy as np
import pandas as pd
import pytest

import herdstat as hs

EGGS, COLONIES = "eggs ~ age + (1|village)", "count ~ 1 + (1|dairy/pen) + (1|vet)"
STATED = {"variances": {"pen": 1, "vet": 0.1}, "dispersion": 2, "differ": "vet"}
CALLS = {
    "fit": ("eggs", lambda data: hs.fit(EGGS, data, "poisson", interval="bootstrap", draws=40, seed=3)),
    "reml": ("eggs", lambda data: hs.fit(EGGS, data, "gaussian", reml=False)),
    "check": ("eggs", lambda data: hs.fit(EGGS, data).check(simulations=45, seed=2)),
    "lr_test": ("eggs", lambda data: hs.fit(EGGS, data).lr_test(hs.fit(EGGS, data, "poisson"))),
    "compare": ("eggs", lambda data: hs.compare(EGGS, data, "~ 1", criterion="bic")),
    "icc": ("colonies", lambda data: hs.icc(COLONIES, data, "vet", interval=None, unit_effect=False, seed=4)),
    "plan": ("colonies", lambda data: hs.plan(hs.icc(COLONIES, data, "vet"), over="repeats", samples=np.array([2, 7]))),
    "designs": ("colonies", lambda _: hs.plan(**STATED, designs=[{"pen": 20, "vet": 3}], replicates=3, seed=1)),
    "study": ("colonies", lambda _: hs.icc_study(**STATED, design={"pen": 20, "vet": 3}, interval=None, replicates=3)),
    "validate": (
        "ketosis",
        lambda data: hs.fit_risk("ketosis ~ bhba + (1|herd)", data, method="ml").validate(folds=3, resamples=20),
    ),
    "cluster": ("antibodies", lambda data: hs.cluster(data, "herd", "year", "pp", "trend", (2, 4), resamples=3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_recorded_call_gives_the_same_result(name):
    example, call = CALLS[name]
    data = hs.example(example)
    result = call(data)
    assert eval(result.origin.call, {"hs": hs, "data": data}).to_dict() == result.to_dict()


def test_no_rows_enter_the_recorded_call(tmp_path):
    hs.example("opinions").to_csv(path := tmp_path / "opinions.csv", index=False)
    model = hs.fit_risk("ketosis ~ (1|herd)", hs.example("ketosis"), [hs.example("opinions"), path], method="ml")
    assert (
        model.origin.call == f"hs.fit_risk('ketosis ~ (1|herd)', data, opinion=[opinion, {str(path)!r}], method='ml')"
    )
    sizes = pd.Series(range(39), [f"H{herd + 1:02}" for herd in range(39)])
    result = hs.cluster(hs.example("antibodies"), "herd", "year", "pp", "trend", 2, covariates=sizes, resamples=0)
    assert "H01" not in result.origin.call
