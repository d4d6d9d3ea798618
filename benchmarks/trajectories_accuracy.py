"""How often the default search finds the truth, on simulated sets of 39 herds × 4 years.

python benchmarks/trajectories_accuracy.py [SETS [SCENARIO ...]]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import herdstat as hs
from herdstat.parallel import parallel_map

HERDS, YEARS = 39, np.arange(4.0)
KINDS = np.repeat(np.arange(4), [6, 12, 7, 14])
LEVELS = np.array([[85, 90, 92, 90], [67, 68, 70, 67], [25, 58, 77, 79], [37, 46, 51, 49]])
SLOPES = np.array([-20, -5, 10, 25])
SHAPES = np.array([[-3, -1, 1, 3] / np.sqrt(5), [3, 1, -1, -3] / np.sqrt(5), [-1, 1, 1, -1], [1, -1, -1, 1]])


def one_cluster(noise, random):
    errors, level = random.normal(size=(HERDS, 4)), random.normal(size=(HERDS, 1))
    return {
        "independent": 60 + 10 * errors,
        "rising": 60 + 5 * YEARS + 12 * level + 6 * errors,
        "wandering": 60 + 8 * errors.cumsum(axis=1),
    }[noise]


def four_clusters(kind, random):
    errors, level = random.normal(size=(HERDS, 4)), random.normal(size=(HERDS, 1))
    if kind == "magnitude":
        return LEVELS[KINDS] + 3 * level + 4 * errors
    if kind == "levels":
        return 30 + 20 * KINDS[:, None] + 3 * level + 4 * errors
    if kind == "trend":
        return 60 + 12 * level + SLOPES[KINDS, None] * (YEARS - 1.5) + 4 * errors
    return 60 + 12 * level + random.uniform(8, 25, (HERDS, 1)) * (SHAPES[KINDS] + 0.25 * errors)


def clustered(values, by, **options):
    frame = pd.DataFrame(values, columns=range(2007, 2011)).rename_axis("herd").reset_index()
    return hs.cluster(frame, by=by, resamples=0, **options)


def chooses_one(by, noise, seed):
    result = clustered(one_cluster(noise, np.random.default_rng([11, seed])), by)
    return result.n_clusters == 1, result.table["clusters"][0] == 1


def recovery(kind, by, missed, gaps, seed):
    random = np.random.default_rng([12, seed])
    values = four_clusters(kind, random)
    values[random.random(values.shape) < missed] = np.nan
    return clustered(values, by, gaps=gaps).agreement(dict(enumerate(KINDS))).adjusted_rand


def main(sets=200, *wanted):
    def run(name, task, describe):
        if not wanted or any(name.startswith(start) for start in wanted):
            print(f"{name}: {describe(np.array(parallel_map(task, range(int(sets)), label=name)))}", flush=True)

    for by in ("trend", "magnitude", "shape"):
        for noise in ("independent", "rising", "wandering"):
            run(
                f"{by}/none/{noise}",
                partial(chooses_one, by, noise),
                lambda ones: "one cluster in {:.1%} (by BIC alone {:.1%})".format(*ones.mean(axis=0)),
            )
    for kind, by in [("trend", "trend"), ("magnitude", "magnitude"), ("levels", "magnitude"), ("shape", "shape")]:
        for name, missed, gaps in [
            ("complete", 0, "observed"),
            ("gaps", 0.15, "observed"),
            ("imputed", 0.15, "impute"),
        ]:
            run(
                f"{kind}/four/{name}",
                partial(recovery, kind, by, missed, gaps),
                lambda indices: f"adjusted Rand median {np.median(indices):.3f}, mean {indices.mean():.3f}",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
