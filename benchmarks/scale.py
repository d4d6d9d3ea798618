"""Time and peak memory of every public call and command, at the papers' sizes and at multiples of them.

    uv run python benchmarks/scale.py calls|commands [--times 1 10 100 1000] [--only WORD] [--seed N]
    uv run python benchmarks/scale.py shapes|national

Each column runs in a process of its own, on every core. Memory is read from /proc, so this needs Linux.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import scale_calls
import scale_data as studies
from models_data import survey
from scale_data import COLONIES, EGGS, KETOSIS
from timing import markdown

import herdstat as hs

QUESTIONS = ("counts", "agreement", "risk", "trajectories")
COMMANDS = {
    "--help": "--help",
    "example": "example eggs --out example.csv",
    "compare": f"compare eggs.csv '{EGGS}'",
    "fit": f"fit eggs.csv '{EGGS}' --save model.json",
    "means": f"means eggs.csv '{EGGS}' --of arm",
    "predict": "predict model.json eggs.csv --out predicted.csv",
    "icc": f"icc colonies.csv '{COLONIES}' --differ vet",
    "plan": f"plan colonies.csv '{COLONIES}' --differ vet --over day",
    "icc-study of 10": "icc-study --design colonies.csv --variances dairy=.5 pen=.5 vet=.1 --dispersion 2 --differ vet "
    "--estimators reml --replicates 10",
    "risk fit": f"risk fit ketosis.csv '{KETOSIS}' --save risk.json",
    "risk predict": "risk predict risk.json ketosis.csv --out risks.csv",
    "risk validate": f"risk validate ketosis.csv '{KETOSIS}'",
    "risk form": "risk form ketosis.csv --out form.xlsx",
    "cluster": "cluster antibodies.csv --id herd --time year --value pp",
}
# A child's peak starts at its parent's size, so a small process stands between.
LAUNCHER = "import os, sys; _, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
LAUNCHER += "print(used.ru_maxrss); sys.exit(status > 0)"


def cell(seconds, gigabytes):
    return f"{float(f'{seconds:.2g}'):g} ({gigabytes:.1f})"


def measured(call):
    """Its result, its seconds, and the most GB that this process held meanwhile."""
    Path("/proc/self/clear_refs").write_text("5")
    began = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - began
    return result, seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def column(question, size, seed):
    """Runs at the papers' sizes first load every kernel."""
    found = {}

    def step(name, call):
        result, *cost = measured(call)
        found[name] = cell(*cost)
        print(f"  {size}, {name}: {found[name]}", file=sys.stderr, flush=True)
        return result

    for warming in QUESTIONS if question == "shapes" else [question]:
        getattr(scale_calls, warming)(1, 0, lambda _, call: call())
    getattr(scale_calls, question)(size, seed, step)
    return found


def in_own_process(code, **environment):
    script = f"import sys, json; sys.path.insert(0, {str(Path(__file__).resolve().parent)!r}); import scale; "
    command = [sys.executable, "-c", f"{script}print(json.dumps(scale.{code}))"]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def show(columns):
    print(markdown(pd.DataFrame(columns), "Seconds (GB)"), flush=True)


def calls(options):
    for name in (name for name in QUESTIONS if options.only in name):
        show({f"{times:,}×": in_own_process(f"column({name!r}, {times}, {options.seed})") for times in options.times})


def shapes(options):
    names = [name for name in studies.SHAPES if options.only in name]
    show({name: in_own_process(f"column('shapes', {name!r}, {options.seed})") for name in names})


def commands(options):
    found = {}
    for times in options.times:
        studies.copies("eggs", "village", times, options.seed).to_csv("eggs.csv", index=False)
        studies.colonies(times, options.seed).to_csv("colonies.csv", index=False)
        studies.copies("ketosis", "herd", times, options.seed).to_csv("ketosis.csv", index=False)
        studies.antibodies(times, options.seed).to_csv("antibodies.csv", index=False)
        for name, line in COMMANDS.items():
            if options.only not in name or (times > 1 and name in ("--help", "example")):
                continue
            own_cache = os.environ | {"HERDSTAT_CACHE": str(Path(f"cache of {name}").resolve())}
            for heading in ["First run"] * (times == options.times[0]) + [f"{times:,}×"]:
                Path("form.xlsx").unlink(missing_ok=True)
                began = time.perf_counter()
                command = [sys.executable, "-c", LAUNCHER, options.program, *shlex.split(line)]
                printed = subprocess.check_output(command, env=own_cache)
                cost = cell(time.perf_counter() - began, int(printed.split()[-1]) / 1e6)
                found.setdefault(heading, {})[name] = cost
                print(f"  {heading}, {name}: {cost}", file=sys.stderr, flush=True)
    show(found)


def one_large_fit(rows, seed):
    formula = "eggs ~ x0 + x1 + (1|herd)"
    hs.fit(formula, survey(2000, 20))
    data = survey(rows, rows // 100, seed=seed)[["eggs", "x0", "x1", "herd"]]
    fit, seconds, peak = measured(lambda: hs.fit(formula, data))
    return {"seconds": seconds, "peak GB": peak, "points": fit.to_dict()["quadrature"], "loglik": fit.loglik}


def national(options):
    """A negative binomial model with 100 rows to a herd, by the default quadrature. The peak includes the data."""
    cases = [(100_000, "2"), (1_000_000, "2"), (10_000_000, "2"), (10_000_000, "1")]
    runs = [
        {"rows": rows, "threads": threads}
        | in_own_process(f"one_large_fit({rows}, {options.seed})", HERDSTAT_THREADS=threads)
        for rows, threads in 5 * cases  # by turns, since a shared machine's speed drifts
    ]
    summary = {"seconds": ["median", "min", "max"], "peak GB": "max", "points": "max"}
    print(pd.DataFrame(runs).groupby(["rows", "loglik", "threads"]).agg(summary).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["calls", "shapes", "commands", "national"])
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=9000)
    parser.add_argument("--program", default=Path(sys.executable).with_name("herdstat"), help="another release's")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        globals()[arguments.task](arguments)
