"""The mixtures beside scikit-learn's and mclust's, on simulated herds and one thread.

python benchmarks/trajectories.py speed     EM from the same start to the same tolerance
python benchmarks/trajectories.py optima [SETS [FIRST_SEED]]    the log-likelihood that each package's search reaches
python benchmarks/trajectories.py scale HERDS TIMES [MISSED_SHARE [WAY]]     the whole default search
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import ONE_THREAD, rscript
from threadpoolctl import threadpool_limits
from timing import best_time

import herdstat as hs
from herdstat.trajectories.cholesky.em import NARROWEST_RATIO, SMALL_CLUSTER_FACTOR
from herdstat.trajectories.cholesky.mixture import CholeskyModel, Space, run_em

PEER_NAMES = {"EEA": ("tied", "EEE"), "VVA": ("full", "VVV")}
TOLERANCE = 1e-6


def simulate(random, herds, times, clusters, separation):
    kinds = np.arange(herds) % clusters
    noise = random.normal(size=(herds, times)) + 0.7 * random.normal(size=(herds, 1))
    return kinds, separation * random.normal(size=(clusters, times))[kinds] + noise


def wide(values):
    return pd.DataFrame(values).add_prefix("t").rename_axis("herd").reset_index()


def mclust(jobs):
    with tempfile.TemporaryDirectory() as folder:
        for index, job in enumerate(jobs):
            for key in {"file", "start"} & set(job):
                np.savetxt(path := f"{folder}/{key}{index}.csv", job[key], delimiter=",")
                job[key] = path
        Path(folder, "jobs.json").write_text(json.dumps(jobs))
        command = [rscript(), Path(__file__).with_name("trajectories_mclust.R"), Path(folder, "jobs.json")]
        return json.loads(subprocess.run(command, env=os.environ | ONE_THREAD, check=True, capture_output=True).stdout)


def race(values, start, name):
    from sklearn.mixture import GaussianMixture

    clusters, (herds, times) = start.max() + 1, values.shape
    groups = [values[start == cluster] for cluster in range(clusters)]
    weights = np.bincount(start) / herds
    covariances = np.array([np.cov(group.T, bias=True) for group in groups])
    precisions = np.linalg.inv(np.tensordot(weights, covariances, 1) if name == "EEA" else covariances)
    peer = GaussianMixture(clusters, covariance_type=PEER_NAMES[name][0], tol=TOLERANCE, reg_covar=0, max_iter=5000)
    peer.set_params(weights_init=weights, means_init=[group.mean(0) for group in groups], precisions_init=precisions)

    def ours():
        arranged = Space("magnitude", np.arange(times, dtype=float)).herds(values)
        partitions = start[arranged.rows][None]
        return run_em(arranged, CholeskyModel(clusters, name), partitions=partitions, steps=5000, tolerance=TOLERANCE)[
            0
        ]

    (fit, seconds), (_, peer_seconds) = best_time(ours), best_time(lambda: peer.fit(values))
    relative = TOLERANCE * herds / abs(fit.trace[-1])
    job = {"file": values, "start": start, "model": PEER_NAMES[name][1], "relative_tolerance": relative}
    return {
        "herdstat": {"seconds": seconds, "steps": len(fit.trace), "loglik": fit.trace[-1]},
        "scikit-learn": {"seconds": peer_seconds, "steps": peer.n_iter_, "loglik": peer.score(values) * herds},
        "mclust": mclust([job | {"repeats": 150 if herds < 100 else 1}])[0],
    }


def level_race(values, kinds, name, random):
    """Extrapolation can carry EM to another optimum, so starts are drawn until all three end at the same one."""
    leads = []
    for _ in range(20):
        start = np.where(random.random(len(kinds)) < 0.3, random.integers(kinds.max() + 1, size=len(kinds)), kinds)
        runs = pd.DataFrame(race(values, start, name)).T
        # Plain EM stops some multiples of its tolerance short of the optimum.
        if np.ptp(runs["loglik"]) < 0.01 + 50 * TOLERANCE * len(values):
            return runs, leads
        leads.append(round(float(runs["loglik"].iloc[0] - runs["loglik"].iloc[1:].max()), 2))
    raise SystemExit(f"No start led all three to one optimum: {leads}")


def speed():
    for herds, times, clusters in [(39, 4, 3), (10_000, 12, 4)]:
        for separation in (2.0, 0.6):
            for name in PEER_NAMES:
                random = np.random.default_rng([herds, int(10 * separation)])
                kinds, values = simulate(random, herds, times, clusters, separation)
                runs, leads = level_race(values, kinds, name, random)
                runs["ms"] = 1000 * runs["seconds"]
                runs["ratio"] = runs["seconds"] / runs.loc["herdstat", "seconds"]
                print(f"\n{herds} x {times}, {clusters} clusters, separation {separation}, {name}")
                print(f"Starts passed over, by herdstat's lead in log-likelihood: {leads or 'none'}")
                print(runs[["ms", "ratio", "steps", "loglik"]].round(2).to_string())


def has_collapsed(weights, covariances, herds, name):
    """herdstat's own rule, applied to a peer's solution."""
    fewest = CholeskyModel(len(weights), name).fewest_herds(covariances.shape[-1])
    sizes = np.array(weights) * herds
    if name == "EEA":
        return sizes.min() <= fewest - 0.5
    innovations = np.diagonal(np.linalg.cholesky(covariances), axis1=1, axis2=2) ** 2
    narrow = (innovations < NARROWEST_RATIO * np.dot(weights, innovations)).any(axis=1)
    return sizes.min() <= fewest - 0.5 or (narrow & (sizes < SMALL_CLUSTER_FACTOR * fewest)).any()


def optima(sets=10, first_seed=0):
    from sklearn.mixture import GaussianMixture

    rows, jobs = [], []
    for herds, times in [(39, 4), (300, 6)]:
        for seed in range(int(first_seed), int(first_seed) + int(sets)):
            values = simulate(np.random.default_rng([herds, seed]), herds, times, 3, [0.0, 1.0, 2.0][seed % 3])[1]
            table = hs.cluster(wide(values), clusters=range(2, 7), method="mixture", resamples=0, jobs=1).table
            table = table.query("distribution == 'normal' and means == 'free'").set_index(["clusters", "covariance"])
            for clusters in (2, 3, 4):
                for name, (sklearn_name, mclust_name) in PEER_NAMES.items():
                    best = -np.inf
                    for start in range(10):
                        peer = GaussianMixture(clusters, covariance_type=sklearn_name, tol=TOLERANCE, max_iter=1000)
                        peer.set_params(random_state=start).fit(values)
                        if not has_collapsed(peer.weights_, peer.covariances_, herds, name):
                            best = max(best, peer.score(values) * herds)
                    ours = np.nan_to_num(table.loc[(clusters, name), "loglik"], nan=-np.inf)
                    rows.append({"herds": herds, "model": name, "herdstat": ours, "scikit-learn": best})
                    jobs.append({"file": values, "clusters": clusters, "model": mclust_name})
    for row, fit in zip(rows, mclust(jobs), strict=True):
        usable = fit["loglik"] and not has_collapsed(
            fit["weights"], np.array(fit["covariances"]), row["herds"], row["model"]
        )
        row["mclust"] = fit["loglik"] if usable else -np.inf
    for (herds, name), group in pd.DataFrame(rows).groupby(["herds", "model"]):
        for peer in ("scikit-learn", "mclust"):
            lead = (group["herdstat"] - group[peer])[np.isfinite(group[peer])]
            above, below, worst = (lead > 0.01).sum(), (lead < -0.01).sum(), min(lead.min(), 0)
            print(f"{herds} herds, {name}, {peer}: of {len(lead)}, above in {above}, below in {below} ({worst:.2f})")


def scale(herds, times, missed=0, by="magnitude"):
    random = np.random.default_rng(0)
    kinds, values = simulate(random, int(herds), int(times), 4, 2.0)
    values[random.random(values.shape) < float(missed)] = np.nan
    hs.cluster(wide(values[:39, :4]), clusters=2, resamples=0)
    began = time.perf_counter()
    result = hs.cluster(wide(values), by=by, jobs=1)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{herds} x {times} by {by}, {float(missed):.0%} missed: {seconds:.1f} s, peak {peak:.0f} MB, "
        f"{result.n_clusters} clusters, adjusted Rand {result.agreement(dict(enumerate(kinds))).adjusted_rand:.3f}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task, *arguments = sys.argv[1:] or ["speed"]
    with threadpool_limits(1):
        {"speed": speed, "optima": optima, "scale": scale}[task](*arguments)
