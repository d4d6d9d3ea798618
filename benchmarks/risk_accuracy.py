"""The risk model against known truth.

    uv run python benchmarks/risk_accuracy.py [herds] [validation] [calibration]

They measure accuracy in new herds, the AUC of `validate` against that in fresh herds, and the sampler's calibration.
"""

import os
import sys

from peers import ONE_THREAD

os.environ.update(ONE_THREAD)

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import herdstat as hs
from herdstat.risk.example import HERD_SD, HERDS, simulated_survey, true_log_odds

FORMULA = "ketosis ~ acetone + bhba + fat_protein + C(parity) + season + (1|herd)"
EXPERTS = {"useless": 0.0, "fair": 0.6, "perfect": 1.0}


def survey(random):
    scores = random.standard_normal(HERDS)
    cows, opinions = simulated_survey(random, HERD_SD * scores), []
    for name, trust in EXPERTS.items():
        seen = trust * scores + np.sqrt(1 - trust**2) * random.standard_normal(HERDS)
        level = 1 + (5 * stats.norm.cdf(seen)).astype(int)
        opinions.append(pd.DataFrame({"herd": cows["herd"].unique(), "level": level, "levels": 5, "expert": name}))
    return cows, pd.concat(opinions)


def true_widths(cows, random):
    """Of 95% intervals from the true parameters, by brute force."""
    herd = pd.factorize(cows["herd"])[0]
    sick = random.random((1000, len(cows))) < expit(
        true_log_odds(cows) + random.normal(0, HERD_SD, (1000, HERDS))[:, herd]
    )
    shares = np.add.reduceat(sick.astype(int), np.flatnonzero(np.diff(herd, prepend=-1)), axis=1) / np.bincount(herd)
    return np.ptp(np.quantile(shares, [0.025, 0.975], axis=0, method="inverted_cdf"), axis=0)


def replicate(seed):
    random = np.random.default_rng([seed, 7])
    model, (cows, opinions) = hs.fit_risk(FORMULA, *survey(random), seed=seed), survey(random)
    risks = {"no opinion": model.predict(cows), "median": model.predict(cows, summary="median")}
    for name in EXPERTS:
        own = opinions[opinions["expert"] == name]
        risks[f"{name}, learned"] = model.predict(cows, own)
        risks[f"{name}, hard"] = model.predict(cows, own, trust=1)
        risks[f"{name}, hard median"] = model.predict(cows, own, trust=1, summary="median")
    herds, seen = model.predict_herds(cows, cutoff=0.5), cows.groupby("herd")["ketosis"].mean().to_numpy()
    found = {f"Brier: {name}": ((risk["risk"] - cows["ketosis"]) ** 2).mean() for name, risk in risks.items()}
    found |= {"observed": cows["ketosis"].mean(), "mean risk": risks["no opinion"]["risk"].mean()}
    found |= {"mean of medians": risks["median"]["risk"].mean(), "true width": true_widths(cows, random).mean()}
    covered = (herds["lower"] <= seen + 1e-9) & (seen - 1e-9 <= herds["upper"])
    return found | {"coverage": covered.mean(), "width": (herds["upper"] - herds["lower"]).mean()}


def herds(replicates=100):
    means = pd.DataFrame(map(replicate, range(replicates))).mean()
    briers = means.filter(like="Brier")
    print(f"{replicates} replicates. Brier score without opinions {briers.iloc[0]:.4f}; changes from it, in %:")
    print(
        (100 * (briers / briers.iloc[0] - 1)).round(2).to_string(),
        means.drop(briers.index).round(4).to_string(),
        sep="\n",
    )


def one_predictor(random, slope, n_herds):
    """Herds of 5 to 35 animals, with a herd SD of 1.3."""
    herd = np.repeat(np.arange(n_herds), random.integers(5, 36, n_herds))
    x = random.standard_normal(len(herd))
    risk = expit(-1.5 + slope * x + random.normal(0, 1.3, n_herds)[herd])
    return pd.DataFrame({"herd": herd, "x": x, "sick": random.random(len(herd)) < risk})


def validation(replicates=200):
    for n_herds, slope in ((30, 0.0), (30, 0.3), (30, 1.0), (10, 0.0), (10, 1.0)):
        random, found = np.random.default_rng([n_herds, int(10 * slope), 9]), []
        fresh = one_predictor(random, slope, 50_000)
        rising = roc_auc_score(fresh["sick"], fresh["x"])
        for seed in range(replicates):
            model = hs.fit_risk("sick ~ x + (1|herd)", one_predictor(random, slope, n_herds), seed=seed)
            truth = rising if model.coefficients["estimate"][1] > 0 else 1 - rising
            row = model.validate(seed=seed, jobs=1).table.iloc[0]
            found.append([truth, row["auc"], row["auc_lower"] <= truth <= row["auc_upper"]])
        truth, auc, covered = np.mean(found, axis=0)
        print(f"{n_herds} herds, slope {slope}: fresh {truth:.3f}, validate {auc:.3f}, covered {covered:.1%}")


def ranks(seed, effects):
    """Of parameters drawn from the weak priors, among 99 posterior draws. None if the outcome has one value."""
    random, herd = np.random.default_rng([seed, 8]), np.repeat(np.arange(20), 10)
    x = stats.zscore(random.standard_normal(len(herd)))
    truth = np.array([*random.normal(0, 2.5, 2), random.exponential(), random.normal() * (effects != "normal")])
    shape = stats.skewnorm(truth[3])
    effect = truth[2] * (shape.rvs(20, random_state=random) - shape.mean()) / shape.std()
    sick = random.random(len(herd)) < expit(truth[0] + truth[1] * x + effect[herd])
    if sick.all() or not sick.any():
        return None
    model = hs.fit_risk("y ~ x + (1|herd)", pd.DataFrame({"y": sick, "x": x, "herd": herd}), effects=effects, seed=seed)
    draws = model.draws.to_numpy()
    return [
        model.converged,
        *(draws[np.linspace(0, len(draws) - 1, 99).astype(int)] < truth[: draws.shape[1]]).sum(axis=0),
    ]


def calibration(replicates=300):
    for effects in ("normal", "skew-normal"):
        found = np.array([row for seed in range(replicates) if (row := ranks(seed, effects))])
        p = [stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue for column in found.T[1:]]
        print(f"{effects}: {len(found)} data sets, {found[:, 0].sum()} converged; p of uniform ranks:", np.round(p, 2))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["herds", "validation", "calibration"]:
        {"herds": herds, "validation": validation, "calibration": calibration}[part]()
