"""Large data take other paths through the engine. Forced onto small data, each must give the same numbers."""

import numpy as np
import pandas as pd
import pytest

import herdstat as hs
from herdstat.engine import cholesky, starting, working
from herdstat.formula import scaling
from herdstat.runtime import arrays, threads

LARGE = {
    "LAPACK": [(cholesky, "_LAPACK_FROM", 1)],
    "dense": [(working, "_FEW_LEVELS", 0)],
    "blocks": [(module, "BLOCK", 64) for module in (arrays, scaling, working)] + [(working, "_FEW_LEVELS", 0)],
    "shards": [(threads, "_ROWS_PER_SHARD", 30)],
    "starts": [(starting, "_SAMPLED_ROWS", 20), (starting, "_SAMPLED_GROUPS", 3), (starting, "_FEW_ROWS", 0)],
}
TERMS = ["(1|herd)", "(1 + x|herd)", "(1|farm/herd)", "(1|herd) + (1|month)", "(1 + x|herd) + (1|month)"]


def survey(seed):
    random = np.random.default_rng(seed)
    herd, month, x = random.integers(0, 60, 900), random.integers(0, 8, 900), random.normal(size=900)
    level = random.normal(0, 0.7, 60)[herd] + random.normal(0, 0.7, 12)[herd // 5] + random.normal(0, 0.4, 8)[month]
    level += 1 + x * random.normal(0.3, 0.4, 60)[herd]
    data = pd.DataFrame({"herd": herd, "farm": herd // 5, "month": month, "x": x, "arm": herd % 2})
    data["animals"], data["gaussian"] = random.integers(1, 4, 900), random.normal(level)
    data["negbin"] = random.negative_binomial(2, 2 / (2 + np.exp(level)))
    data["zinb"] = data["hurdle-negbin"] = data["negbin"] * (random.random(900) > 0.3)
    return data


def numbers(family, terms, data):
    options = {"weights": "animals"} if family == "gaussian" else {} if family == "negbin" else {"zero": "~ x"}
    fit = hs.fit(f"`{family}` ~ arm + x + {terms}", data, family, **options)
    coefficients, predicted = fit.coefficients, fit.predict(data.head(20))
    return fit.loglik, np.concatenate(
        [coefficients[["lower", "upper"]].to_numpy().ravel(), fit.random["upper"], predicted["upper"]]
    )


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("family", ["gaussian", "negbin", "zinb", "hurdle-negbin"])
def test_every_path_gives_the_same_fit(family, terms, monkeypatch):
    data = survey(0)
    loglik, limits = numbers(family, terms, data)
    for name, changes in LARGE.items():
        with monkeypatch.context() as patch:
            for change in changes:
                patch.setattr(*change)
            other_loglik, others = numbers(family, terms, data)
        assert other_loglik == pytest.approx(loglik, abs=2e-3), name
        assert others == pytest.approx(limits, rel=3e-3, abs=2e-3), name
