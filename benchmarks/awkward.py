"""Fit every family to simulated data with awkward truths, and count what goes wrong.

uv run python benchmarks/awkward.py [DATA_SETS] [FIRST_SEED]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from studies import TRIALS, outcomes

import herdstat as hs

CONTAINS = {
    "poisson": [],
    "negbin": ["poisson"],
    "negbin1": ["poisson"],
    "zip": ["poisson"],
    "zinb": ["negbin", "zip"],
    "hurdle-poisson": [],
    "hurdle-negbin": ["hurdle-poisson"],
    "compois": ["poisson"],
    "binomial": [],
    "betabinomial": ["binomial"],
    **{family: [] for family in ("gaussian", "lognormal", "gamma", "tweedie", "ordinal")},
}
TRUTHS = ["zero variance", "no overdispersion", "no extra zeros", "95% zeros", "groups of one", "huge counts", "scaled"]


def simulate(seed):
    """One truth by turn, and each of the others by chance."""
    random = np.random.default_rng(seed)
    truths = {TRUTHS[seed % len(TRUTHS)], *(truth for truth in TRUTHS if random.random() < 0.15)}
    n = int(random.choice([120, 300, 600]))
    herd = random.integers(0, int(random.choice([8, 20, 40])), n)
    if "groups of one" in truths:
        herd = np.where(random.random(n) < random.choice([0.5, 1.0]), 100 + np.arange(n), herd)
    x, arm, month = random.normal(size=n), random.integers(0, 2, n), random.integers(0, 6, n)
    crossed = random.random() < 0.3
    effects = random.normal(0, 0.7, 100 + n)[herd] + crossed * random.normal(0, 0.3, 6)[month]
    mean = np.exp(1.0 + 0.4 * x + 0.3 * arm + ("zero variance" not in truths) * effects)
    if "no overdispersion" not in truths:
        mean *= random.gamma(1.5, 1 / 1.5, n)
    if "huge counts" in truths:
        mean *= 1e6 / mean.max()
    counts = random.poisson(mean)
    if "95% zeros" in truths:
        counts[random.permutation(n)[n // 20 :]] = 0
    elif "no extra zeros" not in truths:
        counts *= random.random(n) > 0.3
    x *= 10.0 ** random.choice([-6, 6]) if "scaled" in truths else 1.0
    data = pd.DataFrame({"y": counts, "x": x, "arm": np.array(["a", "b"])[arm], "herd": herd, "month": month})
    level = np.log(mean) - (4 if "95% zeros" in truths else 0)
    centred = np.clip(level - (np.log(mean).mean() if "huge counts" in truths else 1), -8, 8)
    data["binomial"] = data["betabinomial"] = outcomes("betabinomial", random, centred, dispersion=1e9)
    data["ordinal"], data["tested"] = outcomes("ordinal", random, centred), TRIALS
    for family in ("gaussian", "lognormal", "gamma", "tweedie"):
        data[family] = outcomes(family, random, level)
    second = random.choice(["(1|month)", "ar1(month|herd)"]) if crossed else ""
    return f"~ x + arm + (1|herd){second and ' + '}{second}", data, truths


def fitted(family, right, data):
    """None where the data are refused, which is always with a reason."""
    options = {"trials": "tested"} if "binomial" in family else {} if family in data else {"multiplier": 1}
    try:
        return hs.fit(f"{family if family in data else 'y'} {right}", data, family, **options, reml=False)
    except hs.HerdstatError:
        return None


def is_alike(fit, other):
    """Whether their likelihoods are integrated in ways that compare."""
    ways = {each.to_dict()["integration"] for each in (fit, other) if each}
    return bool(other) and other.converged and (len(ways) == 1 or "exact" in ways)


def trouble(seed):
    """What went wrong on one data set, by family. Each is fitted alone, with no help from the others."""
    formula, data, _ = simulate(seed)
    fits = {family: fitted(family, formula, data) for family in CONTAINS}
    found = {}
    for family, fit in fits.items():
        if fit is None:
            continue
        str(fit)
        contained = [fitted(family, "~ x + arm", data), *(fits[inner] for inner in CONTAINS[family])]
        if not fit.converged:
            found[family] = "infinite variance, named" if fit.boundaries else "not converged"
        elif fit.coefficients["se"].isna().any() and not fit.boundaries:
            found[family] = "unnamed boundary"
        elif any(is_alike(fit, inner) and fit.loglik < inner.loglik - 1e-3 for inner in contained):
            found[family] = "below a model that it contains"
    return found


if __name__ == "__main__":
    warnings.simplefilter("error")
    count, first = (int(argument) for argument in [*sys.argv[1:], *["500", "0"][len(sys.argv) - 1 :]])
    tally, troubled = Counter(), 0
    for seed in range(first, first + count):
        found = trouble(seed)
        tally.update(found.items())
        troubled += bool(found)
        if found:
            print(seed, found, sorted(simulate(seed)[2]), flush=True)
    print(f"{count} data sets, each in {len(CONTAINS)} families, no crash; {troubled} sets had trouble:")
    print(*(f"  {family}: {what} in {times}" for (family, what), times in sorted(tally.items())), sep="\n")
