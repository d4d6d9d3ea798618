"""The ICC's intervals, its estimators and its speed, on simulated data.

uv run python benchmarks/agreement.py coverage [paper|unit-0|unit-0.3|herds|bootstrap] [--replicates 1000] [--jobs N]
uv run python benchmarks/agreement.py estimators
uv run --group benchmarks python benchmarks/agreement.py speed
"""

import argparse
import os
from functools import partial

from peers import ONE_THREAD

os.environ.update(ONE_THREAD)

import numpy as np
from models_peers import Case, in_python, in_r
from scale_data import colonies
from timing import best_time

import herdstat as hs
from herdstat.agreement.study import PRESETS
from herdstat.model.simulation import refitted

FORMULA = "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"
VARIANCES = PRESETS["scenarios"]["variances"]
COVERAGE = {
    "paper": {"estimators": "reml-paper"},
    "unit-0": {"estimators": "reml"},
    "unit-0.3": {"estimators": "reml", "variances": VARIANCES | {"pen:day": 0.3}},
    "bootstrap": {"estimators": "ml", "interval": "bootstrap"},
    "herds": {
        "estimators": "reml",
        "design": {"herd": 20, "rater": 5},
        "variances": {"herd": (0.5, 1), "rater": (0.1, 0.5)},
        "differ": "rater",
    },
}


def coverage(names, replicates, jobs):
    for name in names or COVERAGE:
        study = hs.icc_study("scenarios", **COVERAGE[name], replicates=replicates, jobs=jobs)
        row = study.summary.iloc[0]
        print(
            f"{name}: coverage {row.coverage:.1%} (least {row.least_coverage:.1%}), width {row.width:.3f}, "
            f"bias {row.bias:+.3f}, MSE {row.mse:.4f}, {row.failed} failed\n"
            f"  {study.table['coverage'].round(3).tolist()}",
            flush=True,
        )


def estimators(_, replicates, jobs):
    names = ["ml", "raw", "sqrt", "log"]
    study = hs.icc_study(
        "scenarios", estimators=[*names, "reml-paper"], interval=None, replicates=replicates, jobs=jobs
    )
    print(study.summary[["estimator", "bias", "variance", "mse", "mse_se", "failed"]].round(4).to_string(index=False))
    table = study.table.query("estimator in @names").assign(bias=lambda table: table["bias"].abs())
    for measure in ("bias", "variance", "mse"):
        winners = table.loc[table.groupby("scenario")[measure].idxmin()]
        print(f"least {measure}:", winners.groupby(["estimator", "variance_vet"]).size().to_dict())
    grid = hs.icc_study("grid", jobs=jobs).table
    print("bias on the grid:", grid.pivot_table("bias", "variance_dairy", "variance_vet").round(3), sep="\n")


def speed(*_):
    cases = [Case("", FORMULA, colonies(1, seed), {"family": "negbin"}) for seed in range(8)]
    refit, whole, gpboost = [], [], []
    for case in cases:
        fit = hs.fit(FORMULA, case.data)
        draws, refits = fit.simulate(100).to_numpy(float).T, partial(refitted, fit.estimation)
        refit.append(best_time(lambda draws=draws, refits=refits: list(map(refits, draws)), 0.2)[1] / len(draws))
        whole.append(best_time(lambda case=case: hs.icc(FORMULA, case.data, "vet").lower, 0.2)[1])
        gpboost.append(best_time(in_python(case, errors=False)["GPBoost"], 0.2)[1])
    tmb = np.mean([found["glmmTMB"][1] for found in in_r(cases)])
    bare = np.mean([found["glmmTMB"][1] for found in in_r(cases, errors=False)])
    print(f"bootstrap refit: {1000 * np.mean(refit):.2f} ms")
    print(f"  glmmTMB {tmb / np.mean(refit):.0f}x, or {bare / np.mean(refit):.0f}x with its standard errors turned off")
    print(f"  GPBoost, without standard errors, {np.mean(gpboost) / np.mean(refit):.1f}x")
    print(
        f"ICC with its profile interval: {1000 * np.mean(whole):.1f} ms, {np.mean(whole) / tmb:.2f} of one glmmTMB fit"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["coverage", "estimators", "speed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    globals()[arguments.task](arguments.names, arguments.replicates, arguments.jobs)
