"""The speed of the risk model, on one thread.

    uv run --group benchmarks python benchmarks/risk.py [peer] [scale] [levels] [national] [first]

They time the sampler beside rstanarm, scoring a million cows, a factor of more and more levels, fitting and validating
on 1.7 million cows, and each command with nothing compiled. To compare two releases, run it with each one's Python.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from peers import ONE_THREAD, rscript

os.environ.update(ONE_THREAD)

import numpy as np
import pandas as pd

import herdstat as hs
from herdstat.risk.example import HERD_SD, simulated_survey

FORMULA = "ketosis ~ acetone + bhba + fat_protein + C(parity) + season + (1|herd)"


def timed(call):
    """In seconds of the processor, a child's too, which other work on the machine hardly changes."""
    began = time.process_time() + sum(os.times()[2:4])
    return call(), time.process_time() + sum(os.times()[2:4]) - began


def peer():
    from arviz_stats.base import array_stats

    cows = hs.example("ketosis")
    hs.fit_risk(FORMULA, cows)
    model, seconds = timed(lambda: hs.fit_risk(FORMULA, cows, seed=1))
    with tempfile.TemporaryDirectory() as folder:
        cows.to_csv(f"{folder}/cows.csv", index=False)
        command = [rscript(), Path(__file__).with_name("risk_rstanarm.R"), f"{folder}/cows.csv", f"{folder}/draws.csv"]
        sampling = float(subprocess.check_output(command, text=True).split()[-1])
        theirs = pd.read_csv(f"{folder}/draws.csv").to_numpy().T.reshape(-1, 4, 1000)
    ours = model.draws.to_numpy().T.reshape(len(theirs), 4, -1)
    for name, measure in (("mean", np.mean), ("sd", np.std)):
        error = np.hypot(*(array_stats.mcse(draws, method=name) for draws in (ours, theirs)))
        gaps = (measure(ours, axis=(1, 2)) - measure(theirs, axis=(1, 2))) / error
        print(f"Gaps in posterior {name}, in Monte Carlo errors:", gaps.round(1))
    ess = [array_stats.ess(draws, method="bulk").min() for draws in (ours, theirs)]
    print(f"herdstat, whole call: {seconds:.3f} s, least bulk ESS {ess[0]:.0f}")
    print(f"rstanarm, whole call: {sampling:.1f} s, least bulk ESS {ess[1]:.0f}")
    print(f"ESS per second: {ess[0] / seconds / (ess[1] / sampling):.0f} times rstanarm")


def scale():
    random = np.random.default_rng(1)
    model = hs.fit_risk(FORMULA, hs.example("ketosis"), hs.example("opinions"))
    cows = simulated_survey(random, HERD_SD * random.standard_normal(10_000), 1_000_000)
    opinion = pd.DataFrame({"herd": cows["herd"].unique(), "level": random.integers(1, 6, 10_000), "levels": 5})
    tested, survey = (
        cows.groupby("herd").head(5),
        simulated_survey(random, HERD_SD * random.standard_normal(11_800), 167_800),
    )
    model.validate()
    calls = {
        "validate, 1,678 cows": model.validate,
        "predict, 1,000,000 cows with opinions": lambda: model.predict(cows, opinion),
        "the same with 5 tested in each herd": lambda: model.predict(cows, opinion, tested),
        "predict_herds, 1,000,000 cows": lambda: model.predict_herds(cows, opinion=opinion),
        "fit, 167,800 cows": lambda: hs.fit_risk(FORMULA, survey),
    }
    for name, call in calls.items():
        seconds = timed(call)[1]
        print(f"{name}: {seconds:.1f} s; peak so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def levels():
    cows = hs.example("ketosis")
    hs.fit_risk(FORMULA, cows)
    for count in (20, 40, 80, 160):
        frame = cows.assign(breed=np.random.default_rng(count).integers(count, size=len(cows)))
        model, seconds = timed(partial(hs.fit_risk, "ketosis ~ acetone + bhba + C(breed) + (1|herd)", frame))
        print(f"{count} levels: {seconds:.2f} s; converged: {model.converged}", flush=True)


def national():
    hs.fit_risk(FORMULA, hs.example("ketosis")).validate(folds=2)
    random = np.random.default_rng(2)
    scores, noise = random.standard_normal((2, 118_000))
    data, level = simulated_survey(random, HERD_SD * scores, 1_678_000), np.digitize(scores + noise, [-1, 0, 1]) + 1
    opinion = pd.DataFrame({"herd": data["herd"].unique(), "level": level, "levels": 4})
    model, seconds = timed(lambda: hs.fit_risk(FORMULA, data, opinion))
    print(f"fit_risk, {len(data):,} cows with opinions: {seconds:.1f} s", flush=True)
    print(f"validate: {timed(model.validate)[1]:.1f} s")


def first():
    fit = ["fit", "cows.csv", FORMULA]
    commands = {
        "fit": [*fit, "--save", "risk.json"],
        "fit by ml": [*fit, "--method", "ml"],
        "predict": ["predict", "risk.json", "cows.csv"],
        "predict, herds": ["predict", "risk.json", "cows.csv", "--herds"],
        "validate": ["validate", "cows.csv", FORMULA],
    }
    with tempfile.TemporaryDirectory() as folder:
        hs.example("ketosis").to_csv(f"{folder}/cows.csv", index=False)
        for name, words in commands.items():
            command = [Path(sys.executable).with_name("herdstat"), "risk", *words]
            empty = os.environ | {"HERDSTAT_CACHE": f"{folder}/{name}"}
            _, seconds = timed(partial(subprocess.run, command, cwd=folder, env=empty, check=True, capture_output=True))
            print(f"first run of risk {name}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, scale, levels, national, first)}
    for name in sys.argv[1:] or parts:
        parts[name]()
