"""Wrong verdicts of `fecrt`, coverage of `prevalence` and the size of `power`, on data simulated from known truth.

uv run python benchmarks/surveys_accuracy.py [fecrt] [prevalence] [means] [power]
"""

import sys
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import nct, norm, t
from timing import markdown

import herdstat as hs
from herdstat.families.accuracy import exact_limits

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


def herd_prevalences(random, size, prevalence, spread):
    """Beta with a correlation within herds, or normal on the logit scale with an SD."""
    kind, value = spread
    if kind == "ICC":
        return random.beta(prevalence * (1 / value - 1), (1 - prevalence) * (1 / value - 1), size)
    effects = value * norm.ppf((np.arange(2000) + 0.5) / 2000)
    return expit(random.normal(brentq(lambda centre: expit(centre + effects).mean() - prevalence, -20, 5), value, size))


def surveys(random, herds, animals, prevalence, spread, count=2000):
    tested = np.ceil(random.gamma(3, animals / 3, count * herds)).astype(int)
    chance = herd_prevalences(random, len(tested), prevalence, spread)
    return pd.DataFrame({"survey": np.arange(count).repeat(herds), "tested": tested}), chance


def covered(table, truth, prefix=""):
    return 100 * (~((table[f"{prefix}lower"] > truth) | (table[f"{prefix}upper"] < truth))).mean()


def prevalence():
    random, rows = np.random.default_rng(1998), {}
    designs = list(product((8, 15, 30, 100), (20, 100), (0.01, 0.05, 0.2, 0.5)))
    for spread in [("ICC", 0.02), ("ICC", 0.1), ("ICC", 0.2), ("ICC", 0.3), ("SD", 1), ("SD", 1.5)]:
        found = []
        for herds, animals, truth in designs:
            frame, chance = surveys(random, herds, animals, truth, spread, 4000)
            frame["positive"], frame["weight"] = (
                random.binomial(frame["tested"], chance),
                random.gamma(4, 1, len(frame)),
            )
            options = {"trials": "tested", "by": "survey"}
            ours, weighted = (
                hs.prevalence(frame, "positive", **options, weights=each).table for each in (None, "weight")
            )
            size = (
                ours["n"]
                / ours["design_effect"].fillna(1).clip(1)
                * (t.ppf(0.975, ours["n"] - 1) / t.ppf(0.975, herds - 1)) ** 2
            )
            plain = dict(zip(("lower", "upper"), exact_limits(ours["prevalence"] * size, size, 0.95), strict=True))
            frame["positive"] = random.binomial(frame["tested"], 0.02 + 0.88 * chance)
            stated = hs.prevalence(frame, "positive", **options, sensitivity=0.9, specificity=0.98).table
            trialled = [
                hs.prevalence(
                    part,
                    "positive",
                    **options,
                    sensitivity=(random.binomial(50, 0.9), 50),
                    specificity=(random.binomial(200, 0.98), 200),
                ).table
                for _, part in frame.groupby(frame["survey"] // 100)
            ]
            found.append([covered(table, truth) for table in (ours, plain, weighted, stated, pd.concat(trialled))])
        rows["{} {}".format(*spread)] = [
            f"{low:.1f} ({mean:.1f})" for low, mean in zip(np.min(found, 0), np.mean(found, 0), strict=True)
        ]
    columns = ["herdstat", "Without the floor", "Weighted", "Stated test", "Trialled test"]
    print(markdown(pd.DataFrame.from_dict(rows, "index", columns=columns), "Between herds"))


def means():
    random, rows = np.random.default_rng(1998), {}
    for herds, sd in product((8, 30, 100), (0.5, 1.0)):
        farm = np.arange(1000 * herds).repeat(20)
        effects = np.exp(random.normal(0, sd, 1000 * herds))
        eggs = (random.random(len(farm)) < 0.3) * random.gamma(0.7, 1 / 0.7, len(farm)) * effects[farm] * 100
        frame = pd.DataFrame({"farm": farm, "survey": farm // herds, "eggs": eggs})
        table, truth = hs.prevalence(frame, "eggs", herd="farm", by="survey").table, 100 * np.exp(sd**2 / 2)
        rows[f"{herds} | {sd}"] = [
            f"{covered(table, 0.3 * truth, 'mean_'):.1f}",
            f"{covered(table, truth, 'intensity_'):.1f}",
        ]
    print(markdown(pd.DataFrame.from_dict(rows, "index", columns=["Mean", "Intensity"]), "Herds | Herd SD"))


TRIALS = {  # the truth, and an effect
    "Gaussian": ({"family": "gaussian", "herd_sd": 0.1**0.5, "dispersion": 0.9**0.5, "mean": 1}, 1.5),
    "Binomial": ({"family": "binomial", "mean": 0.3, "herd_sd": 0.7}, 0.5),
    "Binomial, rare": ({"family": "binomial", "mean": 0.05, "herd_sd": 0.7}, 0.3),
    "Negative binomial": ({"family": "negbin", "mean": 20, "herd_sd": 0.7, "dispersion": 0.5}, 0.5),
    "Negative binomial, alike herds": ({"family": "negbin", "mean": 2, "herd_sd": 0.1, "dispersion": 1}, 0.7),
    "Gamma": ({"family": "gamma", "mean": 20, "herd_sd": 0.3, "dispersion": 2}, 0.7),
    "Zero-inflated": (
        {"family": "zinb", "mean": 10, "herd_sd": 0.5, "dispersion": 1, "zero": 0.4, "zero_sd": 0.5},
        0.5,
    ),
    "Hurdle": (
        {"family": "hurdle-negbin", "mean": 10, "herd_sd": 0.5, "dispersion": 1, "zero": 0.4, "zero_sd": 0.5},
        0.5,
    ),
}
DESIGNS = {
    "8 herds": {"herds": 8, "animals": 25},
    "20 herds": {"herds": 20, "animals": 25},
    "20 uneven herds": {"herds": 20, "animals": 25, "size_cv": 0.7},
    "Within 8 herds": {"herds": 8, "animals": 25, "randomise": "animals"},
}


def power():
    """The share that is significant with no effect, and what is lost by not fitting every trial."""
    from herdstat.sizing import simulation

    herds = np.array([16, 20, 22])
    shift, critical = 0.5 / np.sqrt((0.1 + 0.9 / 20) * 4 / herds), t.ppf(0.975, herds - 2)
    found = hs.power(**TRIALS["Gaussian"][0], difference=0.5, herds=herds, animals=20, replicates=100_000).table
    print(found[["herds", "power", "se"]].assign(exact=nct.sf(critical, herds - 2, shift)))
    rows, gaps = {}, []
    for name, (truth, ratio) in TRIALS.items():
        sizes = [hs.power(**truth, **design, ratio=1, replicates=2000).table["power"][0] for design in DESIGNS.values()]
        rows[name] = [f"{100 * size:.1f}" for size in sizes]
        for design in DESIGNS.values():
            screened = hs.power(**truth, **design, ratio=ratio).table.iloc[0]
            if screened["fitted"] < 1000:
                with mock.patch.object(simulation, "_FITTED_FIRST", 1000):
                    gaps.append(
                        round(1000 * (screened["power"] - hs.power(**truth, **design, ratio=ratio).table["power"][0]))
                    )
    print(markdown(pd.DataFrame.from_dict(rows, "index", columns=list(DESIGNS)), "Outcome"))
    print(f"Of {len(gaps)} designs in which not every trial was fitted, fitting all changed the count by: {gaps}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("fecrt", "prevalence", "means", "power"):
        globals()[name]()
