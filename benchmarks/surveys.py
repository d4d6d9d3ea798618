"""The speed of `prevalence`, `fecrt` and `power` on one thread, beside R's survey and glmmTMB.

uv run python benchmarks/surveys.py
"""

import os

from peers import ONE_THREAD, rscript

os.environ.update(ONE_THREAD)

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time, markdown

import herdstat as hs

SURVEY = """
suppressMessages(library(survey))
d <- read.csv(commandArgs(TRUE)[1]); d$infected <- as.numeric(d$eggs > 0)
run <- function() {
  design <- svydesign(~herd, weights = ~weight, data = d)
  for (part in c(list(design), lapply(unique(d$region), function(r) subset(design, region == r)))) {
    confint(svyciprop(~infected, part, method = "beta"))
    svymean(~infected + eggs, part, deff = "replace"); svymean(~eggs, subset(part, infected == 1))
  }
}
cat(min(replicate(as.integer(commandArgs(TRUE)[2]), system.time(run())[["elapsed"]])))
"""
TRIALS = """
suppressWarnings(library(glmmTMB)); set.seed(1)
d <- data.frame(herd = rep(1:20, each = 25)); d$arm <- d$herd %% 2
run <- function() {
  mu <- 20 * exp(rnorm(20, -0.7^2 / 2, 0.7))[d$herd] * 0.5^d$arm
  d$y <- switch(commandArgs(TRUE)[1], nbinom2 = rnbinom(500, mu = mu, size = 0.5),
                binomial = rbinom(500, 1, mu / (mu + 40)), gaussian = rnorm(500, log(mu)))
  summary(glmmTMB(y ~ arm + (1 | herd), d, family = commandArgs(TRUE)[1]))$coefficients$cond[2, 4]
}
invisible(run()); cat(system.time(replicate(100, run()))[["elapsed"]] * 10)
"""
TRUTHS = {
    "nbinom2": {"family": "negbin", "mean": 20, "ratio": 0.5, "dispersion": 0.5},
    "binomial": {"family": "binomial", "mean": 0.3, "ratio": 0.6},
    "gaussian": {"family": "gaussian", "difference": 0.7, "dispersion": 1},
}


def printed(*words):
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def command_time(*words):
    return best_time(lambda: printed(sys.executable, "-m", "herdstat", *words), 2, 3)[1]


def row(ours, theirs=None):
    return [f"{ours:.3g}", *([None, None] if theirs is None else [f"{theirs:.3g}", f"{theirs / ours:.3g}×"])]


def main(folder):
    random, rows, path, script = np.random.default_rng(0), {}, folder / "data.csv", folder / "peer.R"
    script.write_text(SURVEY)
    for animals, herds in ((3000, 30), (1_000_000, 10_000)):
        herd = random.integers(0, herds, animals)
        eggs = random.negative_binomial(0.2, 0.2 / (0.2 + random.lognormal(1, 1, herds)[herd]))
        frame = pd.DataFrame({"herd": herd, "region": herd % 3, "weight": 1 + herd % 7, "eggs": eggs})
        frame.to_csv(path, index=False)
        ours = best_time(lambda frame=frame: hs.prevalence(frame, "eggs", herd="herd", by="region", weights="weight"))[
            1
        ]
        rows[f"prevalence, {animals:,} animals"] = row(
            ours, float(printed(rscript(), script, path, 5 if herds < 99 else 1))
        )
        ours = command_time("prevalence", path, *["eggs", "--herd", "herd", "--by", "region", "--weights", "weight"])
        rows[f"The command, {animals:,} animals"] = row(
            ours, best_time(lambda: printed(rscript(), script, path, 1), 2, 3)[1]
        )
    for tests in (1, 5000):
        burden = random.gamma(1.4, 10, 15 * tests)
        frame = pd.DataFrame(50 * random.poisson([burden, 0.03 * burden]).T, columns=["pre", "post"])
        frame = frame.assign(farm=frame.index // 15)
        frame.to_csv(path, index=False)
        options = {"before": "pre", "after": "post", "multiplier": 50, "host": "sheep", "by": "farm"}
        rows[f"fecrt, {tests:,} × 15 animals"] = row(best_time(lambda f=frame, o=options: hs.fecrt(f, **o))[1])
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        rows[f"The command, {tests:,} × 15 animals"] = row(command_time("fecrt", path, *words))
    script.write_text(TRIALS)
    for family, truth in TRUTHS.items():
        theirs = float(printed(rscript(), script, family))
        for cv in (0, 0.5) if family == "nbinom2" else (0,):
            options = truth | {"herd_sd": 0.7, "herds": 20, "animals": 25, "size_cv": cv, "jobs": 1}
            hs.power(**options, replicates=2)
            name = f"power, {truth['family']}, 20 {'uneven ' if cv else ''}herds of 25"
            rows[name] = row(best_time(lambda options=options: hs.power(**options))[1], theirs)
    stated = ["--mean", "20", "--ratio", "0.5", "--herd-sd", "0.7", "--dispersion", "0.5", "--animals"]
    rows["The command, negbin, 20 herds of 25"] = row(command_time("power", *stated, 25, "--herds", 20))
    rows["The command, negbin, 200 herds of 100"] = row(command_time("power", *stated, 100, "--herds", 200))
    rows["The command, negbin, search for the herds"] = row(command_time("power", *stated, 25))
    print(markdown(pd.DataFrame.from_dict(rows, "index", columns=["Seconds", "R", "Ratio"]), "Work"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
