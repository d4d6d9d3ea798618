"""The calls that have a peer, beside it, at multiples of the papers' sizes and on one thread.

uv run --group benchmarks python benchmarks/scale_peers.py [--times 1 10 100 1000] [--only WORD] [--seed N]
"""

import argparse
import json
import os
import subprocess
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

from peers import ONE_THREAD, rscript

os.environ.update(ONE_THREAD)

import pandas as pd
import scale_data as studies
from models_peers import Case, fitted_by_gpboost, in_python
from scale_data import COLONIES, EGGS, KETOSIS
from timing import markdown, race

import herdstat as hs

LARGEST_FOR_R = 10
NEGBIN = {"family": "negbin"}


def beside_gpboost(ours, case):
    own, theirs = race([ours, in_python(case)["GPBoost"]])
    return theirs / own


def fits(times, seed):
    data = studies.copies("eggs", "village", times, seed)
    for options in (NEGBIN, NEGBIN | {"family": "zinb", "zero": "~ 1"}):
        ratio = beside_gpboost(lambda options=options: hs.fit(EGGS, data, **options), Case("", EGGS, data, options))
        yield f"`fit`, `{options['family']}` | GPBoost", ratio
    fit, (_, predict) = hs.fit(EGGS, data, **NEGBIN), fitted_by_gpboost(Case("", EGGS, data, NEGBIN), "cholesky")
    own, theirs = race([lambda: fit.predict(data), lambda: predict(data)])
    yield "`predict` | GPBoost", theirs / own


def agreement(times, seed):
    data = studies.colonies(times, seed)
    case = Case("", f"{COLONIES} + (1|dairy:pen:day)", data, NEGBIN)
    yield (
        "`icc`, no interval | GPBoost",
        beside_gpboost(lambda: hs.icc(COLONIES, data, "vet", "negbin", interval=None), case),
    )


def risk(times, seed):
    data = studies.copies("ketosis", "herd", times, seed)
    case = Case("", KETOSIS, data, {"family": "binomial"})
    yield "`fit`, `binomial` | GPBoost", beside_gpboost(lambda: hs.fit(KETOSIS, data, "binomial"), case)
    yield (
        "`fit_risk` by ML, with quadrature | GPBoost, by Laplace",
        beside_gpboost(lambda: hs.fit_risk(KETOSIS, data, method="ml"), case),
    )


def clusters(times, seed):
    from sklearn.mixture import GaussianMixture

    data = studies.antibodies(times, seed).groupby(["herd", "year"], as_index=False)["pp"].mean()
    data = data[data.groupby("herd")["year"].transform("size") == 4]  # scikit-learn takes no gaps
    menu = {"covariance": ["EEA", "VVA"], "distribution": "normal", "means": "free", "starts": 10, "resamples": 0}

    def theirs():
        values = data.pivot(index="herd", columns="year", values="pp").to_numpy()
        models = [
            GaussianMixture(count, covariance_type=kind, n_init=10 if count > 1 else 1, random_state=0)
            for count in range(1, 7)
            for kind in ("tied", "full")
        ]
        return min(models, key=lambda model: model.fit(values).bic(values)).predict(values)

    own, peer = race([lambda: hs.cluster(data, "herd", "year", "pp", clusters=range(1, 7), **menu, jobs=1), theirs])
    yield "`cluster`, 12 models | scikit-learn", peer / own


def in_r(times, seed):
    if times > LARGEST_FOR_R:
        return
    data = studies.copies("eggs", "village", times, seed)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(f"{folder}/eggs.csv", index=False)
        command = [rscript(), Path(__file__).with_suffix(".R"), f"{folder}/eggs.csv", EGGS]
        theirs = json.loads(subprocess.check_output(command))
    fit = hs.fit(EGGS, data, **NEGBIN)
    calls = {
        "`compare` | glmmTMB": lambda: hs.compare(EGGS, data).table,
        "`simulate(100)` | glmmTMB": lambda: fit.simulate(100),
        "`check` | DHARMa": lambda: fit.check(jobs=1),
        "`means` with contrasts | emmeans": lambda: replace(fit).means("arm").contrasts,
        "`means` with contrasts | marginaleffects": lambda: replace(fit).means("arm").contrasts,
        "`intervals` | glmmTMB": fit.intervals,
    }
    for name, own, peer in zip(calls, race(list(calls.values())), theirs, strict=False):
        yield name, peer / own


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=9000)
    options, found = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for times in options.times:
        for task in (task for task in (fits, agreement, risk, clusters, in_r) if options.only in task.__name__):
            for name, ratio in task(times, options.seed):
                found.setdefault(f"{times:,}×", {})[name] = f"{float(f'{ratio:.2g}'):g}×"
                print(f"  {times}, {name}: {ratio:.1f}", flush=True)
    print(markdown(pd.DataFrame(found), "Call | Peer"))
