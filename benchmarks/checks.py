"""How often `check` raises a false alarm, and how often it catches plain misfit, on simulated data.

uv run python benchmarks/checks.py [DATA_SETS]
"""

import sys

import numpy as np
import pandas as pd
from models_data import survey

import herdstat as hs

NAMES = ["dispersion", "zeros", "outliers"]
CROSSED = "x0 + (1|herd) + (1|month)"
RIGHT = [
    ("poisson", "eggs ~ x0", 20),
    ("poisson", f"eggs ~ {CROSSED}", 150),
    ("negbin", "eggs ~ x0 + (1|herd)", 20),
    ("negbin", "eggs ~ x0 + (1|herd)", 150),
    ("zinb", "sparse ~ x0 + (1|herd)", 20),
    ("hurdle-negbin", f"sparse ~ {CROSSED}", 20),
    ("binomial", "sick ~ x0 + (1|herd)", 60),
    ("gaussian", f"weight ~ {CROSSED}", 20),
]


def alarms(formula, family, frames):
    """The share of the frames on which each check, and any check, raises an alarm."""
    fits = (hs.fit(formula, frame, family) for frame in frames)
    raised = [{t.name: not t.passed for t in fit.check(seed=seed, jobs=1).tests} for seed, fit in enumerate(fits)]
    table = pd.DataFrame(raised)
    return ", ".join(f"{name} {share:.1%}" for name, share in table.assign(any=table.any(axis=1)).mean().items())


def main(count):
    print("Data simulated from the fitted model, 300 rows:")
    for family, formula, herds in RIGHT:
        data = survey(300, herds, months=6)
        draws = hs.fit(formula, data, family).simulate(count)
        frames = (data.assign(**{formula.split()[0]: outcome}) for _, outcome in draws.items())
        print(f"  {family}, {formula}, {herds} herds: {alarms(formula, family, frames)}", flush=True)
    print("A Poisson model of other data with mean 5, 300 rows:")
    random, herd = np.random.default_rng(0), np.arange(300) % 20
    wrong = {
        "negative binomial, theta 1": lambda: random.negative_binomial(1, 1 / 6, 300),
        "30% extra zeros": lambda: random.poisson(5, 300) * (random.random(300) > 0.3),
    }
    for name, draw in wrong.items():
        frames = (pd.DataFrame({"y": draw(), "herd": herd}) for _ in range(count))
        print(f"  {name}: {alarms('y ~ 1 + (1|herd)', 'poisson', frames)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
