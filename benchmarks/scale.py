"""Time and peak memory of every public call and command, at the papers' sizes and at multiples of them.

    uv run python benchmarks/scale.py calls|commands [--times 1 10 100 1000] [--only WORD]
    uv run python benchmarks/scale.py national

Each size of each question runs in a process of its own, on both cores, with data simulated from a fresh seed.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from models_data import survey

import herdstat as hs

EGGS = "eggs ~ arm + age + sex + fishes + (1|village)"
COLONIES = "count ~ 1 + (1|dairy/pen) + (1|day) + (1|vet)"
KETOSIS = "ketosis ~ acetone + bhba + C(parity) + (1|herd)"
SEED = 9000


def enlarged(name, group, times):
    """`times` simulated copies of a paper's study, each with groups of its own."""
    copies = [hs.example(name, seed=SEED + copy % 100) for copy in range(min(times, 100))]
    return pd.concat(
        [copies[n % 100].assign(**{group: f"{n}-" + copies[n % 100][group].astype(str)}) for n in range(times)],
        ignore_index=True,
    )


def counts(times, step):
    data = enlarged("eggs", "village", times)
    step("compare", lambda: str(hs.compare(EGGS, data)))
    step("fit, negbin", lambda: hs.fit(EGGS, data))
    fit = step("fit, zinb", lambda: hs.fit(EGGS, data, "zinb"))
    step("predict", lambda: fit.predict(data))
    step("predict, new groups", lambda: fit.predict(data.drop(columns="village")))
    step("simulate 10", lambda: fit.simulate(10))
    checked = step("check", fit.checked)
    step("save and load", lambda: hs.load(fit.save("model.json")))
    step("plot", lambda: fit.plot("rootogram").savefig("plot.png"))
    step("report, once checked", lambda: checked.report("report.html"))
    if times <= 100:
        step("profile intervals", lambda: hs.fit(EGGS, data).intervals())
        step("lr_test", lambda: fit.lr_test(hs.fit(EGGS.replace("arm + ", ""), data, "zinb")))


def agreement(times, step):
    design = {"dairy": 4 * times, "dairy/pen": [8, 11, 7, 4] * times, "day": 3, "vet": 2}
    data = enlarged("colonies", "dairy", times)
    result = step("icc", lambda: hs.icc(COLONIES, data, "vet"))
    step("icc report", lambda: result.report("report.html"))
    step("plan", lambda: hs.plan(result, over="day"))
    step("icc, bootstrap of 99", lambda: hs.icc(COLONIES, data, "vet", interval="bootstrap", draws=99))
    truth = {"variances": {"dairy": 0.5, "pen": 0.5, "day": 0.2, "vet": 0.1}, "dispersion": 2, "differ": "vet"}
    step("icc_study of 10", lambda: hs.icc_study(design=design, **truth, estimators="reml", replicates=10))


def risk(times, step):
    data, opinion = enlarged("ketosis", "herd", times), enlarged("opinions", "herd", times)
    model = step("fit_risk", lambda: hs.fit_risk(KETOSIS, data, opinion=opinion))
    step("risk predict", lambda: model.predict(data, opinion=opinion))
    step("predict_herds", lambda: model.predict_herds(data))
    if times <= 100:
        validation = step("validate", model.validate)
        step("validation report", lambda: validation.report("report.html"))


def trajectories(times, step):
    animals = enlarged("antibodies", "herd", min(times, 100))
    copies = [animals.assign(herd=f"{n}/" + animals["herd"]) for n in range(max(1, times // 100))]
    data = pd.concat(copy.sample(frac=min(1, 100 / times), random_state=n) for n, copy in enumerate(copies))
    for by in ("trend", "shape", "magnitude"):
        result = step(f"cluster, {by}", lambda by=by: hs.cluster(data, "herd", "year", "pp", by))
    step("cluster predict", lambda: result.predict(data))
    step("cluster report", lambda: result.report("report.html"))


def measure(question, times):
    """In a process of its own. A run at the paper's size first loads every kernel."""
    found = {}

    def step(name, call):
        began = time.perf_counter()
        result = call()
        found[name] = time.perf_counter() - began
        return result

    globals()[question](1, step)
    found.clear()
    globals()[question](times, step)
    print(
        json.dumps(found | {f"{question}: peak memory, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6})
    )


def in_own_process(code, folder, **environment):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import scale; scale.{code}"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, check=True
    )
    return json.loads(run.stdout)


def calls(sizes, only, folder):
    for question in (name for name in ("counts", "agreement", "risk", "trajectories") if only in name):
        table = pd.DataFrame(
            {f"{times}x": in_own_process(f"measure({question!r}, {times})", folder) for times in sizes}
        )
        print(table.to_string(float_format="{:.3g}".format), flush=True)


def commands(sizes, only, folder):
    lines = [
        "--help",
        "example eggs --out example.csv",
        f"compare eggs.csv '{EGGS}'",
        f"fit eggs.csv '{EGGS}' --save model.json",
        "predict model.json eggs.csv --out predicted.csv",
        f"icc colonies.csv '{COLONIES}' --differ vet",
        f"plan colonies.csv '{COLONIES}' --differ vet --over day",
        "icc-study scenarios --replicates 2",
        f"risk fit ketosis.csv '{KETOSIS}' --save risk.json",
        "risk predict risk.json ketosis.csv --out risks.csv",
        "cluster antibodies.csv --id herd --time year --value pp",
    ]
    found = {}
    for times in sizes:
        for name, group in (("eggs", "village"), ("colonies", "dairy"), ("ketosis", "herd"), ("antibodies", "herd")):
            enlarged(name, group, times).to_csv(Path(folder, f"{name}.csv"), index=False)
        for line in (line for line in lines if only in line and (times == 1 or ".csv " in f"{line} ".split("--")[0])):
            for _ in range(2 if times == 1 else 1):  # the first may compile
                began = time.perf_counter()
                command = [Path(sys.executable).with_name("herdstat"), *shlex.split(line)]
                subprocess.run(command, cwd=folder, capture_output=True, check=True)
            name = " ".join(line.split()[: 1 + line.startswith("risk")])
            found.setdefault(f"{times}x", {})[name] = f"{time.perf_counter() - began:.2f} s"
    print(pd.DataFrame(found).fillna("").to_string())


def one_large_fit(rows):
    formula = "eggs ~ x0 + x1 + (1|herd)"
    hs.fit(formula, survey(2000, 20))
    data = survey(rows, rows // 100, seed=SEED)[["eggs", "x0", "x1", "herd"]]
    began = time.perf_counter()
    fit = hs.fit(formula, data)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        json.dumps({"seconds": seconds, "peak GB": peak, "points": fit.core.summary.points, "loglik": repr(fit.loglik)})
    )


def national(_, __, folder):
    """A negative binomial model with 100 rows to a herd, by the default quadrature. The peak includes the data."""
    runs = [(100_000, "2"), (1_000_000, "2"), (10_000_000, "2"), (10_000_000, "1")]
    for rows, threads in runs:
        print(
            f"{rows:,} rows, {threads} threads:",
            in_own_process(f"one_large_fit({rows})", folder, HERDSTAT_THREADS=threads),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["calls", "commands", "national"])
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        globals()[arguments.task](arguments.times, arguments.only, scratch)
