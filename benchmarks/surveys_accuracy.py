"""Wrong verdicts of `fecrt`, coverage of `prevalence` and the size of `power`, on data simulated from known truth.

uv run python benchmarks/surveys_accuracy.py [fecrt] [prevalence] [power]
"""

import sys

import numpy as np
import pandas as pd
from timing import markdown

import herdstat as hs

SIZES = [(8, 10), (8, 40), (15, 10), (15, 40), (30, 20)]
"""The animals, and the mean number of eggs counted in each before treatment."""
HOSTS = {  # the options, the shapes before and after, the target and the lower threshold
    "sheep": ({"host": "sheep"}, 1.4, 0.8, 0.99, 0.95),
    "cattle": ({"host": "cattle"}, 1.1, 0.4, 0.99, 0.95),
    "horses, ivermectin": ({"host": "horse", "drug": "ivermectin"}, 1.3, 0.5, 0.999, 0.96),
    "horses, pyrantel": ({"host": "horse", "drug": "pyrantel"}, 1.3, 0.5, 0.98, 0.88),
}


def reduction_tests(random, host, design, animals, eggs, reduction, tests=4000):
    options, before, after, *_ = HOSTS[host]
    response = (1 + 1 / after) / (1 + 1 / before) - 1
    if design == "more variable":
        before, response = before / 2, 3 * response
    burdens = random.gamma(before, eggs / before, (2, tests * animals))
    if design != "controls":
        burdens[1] = burdens[0]
    if design == "varying by day":
        burdens *= random.gamma(3, 1 / 3, burdens.shape)
    burdens[1] *= random.gamma(1 / response, response * (1 - reduction), tests * animals)
    frame = pd.DataFrame(
        dict(zip("xy", random.poisson(burdens), strict=True)) | {"farm": np.arange(tests).repeat(animals)}
    )
    if design == "controls":
        frame, layout = frame.melt("farm"), {"value": "value", "group": "variable", "control": "x"}
    else:
        layout = {"before": "x", "after": "y"}
    return hs.fecrt(frame, multiplier=1, by="farm", **layout, **options).table


def fecrt():
    random, rows = np.random.default_rng(2023), {}
    cases = [(host, design) for design in ("paired", "controls") for host in HOSTS]
    for host, design in [
        *cases,
        *((host, design) for design in ("more variable", "varying by day") for host in ("sheep", "cattle")),
    ]:
        *_, target, threshold = HOSTS[host]
        shares = []
        for animals, eggs in SIZES:
            good, poor = (reduction_tests(random, host, design, animals, eggs, true) for true in (target, threshold))
            wrong = [good["upper"] < target, poor["lower"] >= threshold, poor["usual_lower"] >= threshold]
            right = [good["verdict"] == "susceptible", poor["upper"] < target]
            shares.append([100 * each.mean() for each in (*wrong, *right)])
        most, mean = np.max(shares, axis=0), np.mean(shares, axis=0)
        rows[f"{host} | {design}"] = [f"{share:.1f}" for share in (*most[:3], *mean[3:])]
    columns = [
        "Wrong at target",
        "Wrong at threshold",
        "The same, delta method",
        "Right at target",
        "Right at threshold",
    ]
    print(markdown(pd.DataFrame.from_dict(rows, "index", columns=columns), "Host | Design"))

    for design in ("paired", "controls"):
        settled = []
        for host, (*_, target, threshold) in HOSTS.items():
            for true in (target, (target + threshold) / 2, threshold):
                first = reduction_tests(random, host, design, 8, 8, true, 300)
                for needed in first["animals_needed"].dropna().head(25):
                    again = reduction_tests(random, host, design, needed, 8, true, 40)
                    settled.append((again["verdict"] != "inconclusive").mean())
        print(f"{design}: a new test with the animals that were advised is conclusive in {np.mean(settled):.0%}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("fecrt", "prevalence", "power"):
        globals()[name]()
