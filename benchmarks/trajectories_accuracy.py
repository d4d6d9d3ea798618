"""How often the default search finds the truth, on simulated herds seen in four years.

python benchmarks/trajectories_accuracy.py [SETS [SCENARIO ...]]     a scenario is a prefix, such as shape/none
python benchmarks/trajectories_accuracy.py large HERDS ...         one set of each kind, in place of sets of 39
"""

import sys
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import herdstat as hs
from herdstat.runtime.parallel import parallel_map
from herdstat.trajectories.space import WAYS

HERDS, YEARS = 39, np.arange(4.0)
KINDS = np.repeat(np.arange(4), [6, 12, 7, 14])
LEVELS = np.array([[85, 90, 92, 90], [67, 68, 70, 67], [25, 58, 77, 79], [37, 46, 51, 49]])
SLOPES = np.array([-20, -5, 10, 25])
SHAPES = np.array([[-3, -1, 1, 3] / np.sqrt(5), [3, 1, -1, -3] / np.sqrt(5), [-1, 1, 1, -1], [1, -1, -1, 1]])


def one_cluster(noise, random, herds=HERDS):
    errors, level = random.normal(size=(herds, 4)), random.normal(size=(herds, 1))
    return {
        "independent": 60 + 10 * errors,
        "rising": 60 + 5 * YEARS + 12 * level + 6 * errors,
        "wandering": 60 + 8 * errors.cumsum(axis=1),
        "skewed": 100 * np.exp(0.6 * level + 0.4 * errors),
        "counts": random.gamma(3, 30, (herds, 1)) * random.gamma(8, 1 / 8, (herds, 4)),
    }[noise]


def four_clusters(kind, random, herds=HERDS):
    kinds = np.resize(KINDS, herds)
    errors, level = random.normal(size=(herds, 4)), random.normal(size=(herds, 1))
    if kind == "magnitude":
        return LEVELS[kinds] + 3 * level + 4 * errors
    if kind == "levels":
        return 30 + 20 * kinds[:, None] + 3 * level + 4 * errors
    if kind == "trend":
        return 60 + 12 * level + SLOPES[kinds, None] * (YEARS - 1.5) + 4 * errors
    return 60 + 12 * level + random.uniform(8, 25, (herds, 1)) * (SHAPES[kinds] + 0.25 * errors)


def two_clusters(by, distance, random):
    """Their means are `distance` SDs apart: in slope, in level, or in a course that has no level."""
    errors, level = random.normal(size=(HERDS, 4)), random.normal(size=(HERDS, 1))
    side = np.arange(HERDS)[:, None] % 2
    if by == "trend":
        return 3 * level + errors + distance * side * SHAPES[0] / 2
    if by == "magnitude":
        return 0.7 * level + errors + distance * side * np.sqrt(0.7**2 + 1 / 4)
    return level + errors + distance * SHAPES[2 * side[:, 0]] / np.sqrt(8)


def clustered(values, by, **options):
    frame = pd.DataFrame(values, columns=range(2007, 2011)).rename_axis("herd").reset_index()
    return hs.cluster(frame, by=by, resamples=0, **options)


def chooses_one(by, noise, seed):
    result = clustered(one_cluster(noise, np.random.default_rng([11, seed])), by)
    return result.n_clusters == 1, result.table["clusters"][0] == 1


def finds_several(by, distance, seed):
    result = clustered(two_clusters(by, distance, np.random.default_rng([13, seed])), by)
    return result.n_clusters > 1, result.table["clusters"][0] > 1


def large(*sizes):
    for herds, by, missed in product(map(int, sizes), WAYS, (0, 0.15)):
        random, found = np.random.default_rng([14, herds]), []
        for values in (one_cluster("rising", random, herds), four_clusters(by, random, herds)):
            values[random.random(values.shape) < missed] = np.nan
            result = clustered(values, by)
            found.append(f"{result.n_clusters} (by BIC alone {result.table['clusters'][0]})")
        print(f"{herds} herds by {by}, {missed:.0%} missed: {found[0]} for one, {found[1]} for four", flush=True)


def recovery(kind, by, missed, gaps, seed):
    random = np.random.default_rng([12, seed])
    values = four_clusters(kind, random)
    values[random.random(values.shape) < missed] = np.nan
    return clustered(values, by, gaps=gaps).agreement(dict(enumerate(KINDS))).adjusted_rand


def main(sets=200, *wanted):
    def run(name, task, describe):
        if not wanted or any(name.startswith(start) for start in wanted):
            print(f"{name}: {describe(np.array(parallel_map(task, range(int(sets)), label=name)))}", flush=True)

    for by in WAYS:
        for noise in ("independent", "rising", "wandering", "skewed", "counts"):
            run(
                f"{by}/none/{noise}",
                partial(chooses_one, by, noise),
                lambda ones: "one cluster in {:.1%} (by BIC alone {:.1%})".format(*ones.mean(axis=0)),
            )
        for distance in (4, 5):
            run(
                f"{by}/two/{distance}",
                partial(finds_several, by, distance),
                lambda found: "several clusters in {:.1%} (by BIC alone {:.1%})".format(*found.mean(axis=0)),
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
    large(*sys.argv[2:]) if sys.argv[1:2] == ["large"] else main(*sys.argv[1:])
