"""How often the default search finds the truth, on simulated herds.

python benchmarks/trajectories_accuracy.py designs HERDS SETS [NAME ...]    each design, also with gaps; or name a way
python benchmarks/trajectories_accuracy.py random SETS [FIRST_SEED]     designs that are themselves drawn at random
python benchmarks/trajectories_accuracy.py serial SETS [WAY]            one population with many correlated visits
python benchmarks/trajectories_accuracy.py calves SETS [WAY]            growing calves, of one kind or of two
python benchmarks/trajectories_accuracy.py small SETS [SCENARIO ...]    39 herds; a scenario is a prefix, as shape/two
python benchmarks/trajectories_accuracy.py calibration HERDS SETS       whether probabilities of membership come true
"""

import sys
from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import herdstat as hs

WAYS = ("trend", "magnitude", "shape")
MISSED = 0.15
RISE = np.linspace(-1, 1, 4)
COURSES = {
    "trend": np.array([RISE, -RISE, 0 * RISE]),
    "magnitude": np.array([[-1.0] * 4, [1] * 4, [0] * 4]),
    "shape": np.array([RISE, -RISE, [-1, 1, 1, -1]]),
}


class Herds:
    """Draws one data set: the herds' true values, and then their animals."""

    def __init__(self, herds, by, *seed):
        self.count, self.by, self.random = herds, by, np.random.default_rng(seed)

    def true(self, herd_sd=0.0, visit_sd=0.0, groups=1, effect=0.0):
        self.kinds = np.arange(self.count) % groups
        level, visits = self.random.normal(size=(self.count, 1)), self.random.normal(size=(self.count, 4))
        return effect * COURSES[self.by][self.kinds] + herd_sd * level + visit_sd * visits

    def rows(self, true, draw=lambda true: true, animals=(1, 1)):
        sizes = self.random.integers(animals[0], animals[1] + 1, len(true)).repeat(true.shape[1])
        herd, time = (index.ravel().repeat(sizes) for index in np.indices(true.shape))
        return pd.DataFrame({"herd": herd, "time": time, "y": draw(true.ravel().repeat(sizes))})

    def missed(self, frame, share):
        is_kept = self.random.random((self.count, frame["time"].max() + 1)) >= share
        return frame[is_kept[frame["herd"], frame["time"]]]

    def positive(self, logit):
        return (self.random.random(len(logit)) < expit(logit)).astype(int)

    def normal(self, sd):
        return lambda mean: self.random.normal(mean, sd)

    def lognormal(self, sd):
        return lambda log: self.random.lognormal(log, sd)

    def negbin(self, theta):
        return lambda log: self.random.negative_binomial(theta, theta / (theta + np.exp(log)))

    def score(self, logit):
        return 1 + np.digitize(self.random.logistic(logit), [-1, 1])


def half_free(h):
    """Half are always 0, and half around 60 ± 8. Those rise for trend. For shape, which omits flat herds, some fall."""
    course = {"magnitude": 0, "trend": RISE, "shape": COURSES["shape"][np.arange(h.count) // 2 % 2]}[h.by]
    return h.rows((60 + 25 * course + h.true(0, 8)) * (np.arange(h.count)[:, None] % 2))


UNEVEN = (3, 120)
DESIGNS = {
    # name: the true number of clusters, and the data
    "positive-uneven": (1, lambda h: h.rows(h.true() - np.log(9), h.positive, UNEVEN)),
    "positive-tens": (1, lambda h: h.rows(h.true() - np.log(9), h.positive, (10, 10))),
    "normal-uneven": (1, lambda h: h.rows(50 + h.true(3, 2), h.normal(15), UNEVEN)),
    "random-scores": (1, lambda h: h.rows(h.true()[:, :3], lambda true: h.random.integers(1, 4, len(true)))),
    "lognormal": (1, lambda h: h.rows(4 + h.true(0.8), h.lognormal(0.5))),
    "lognormal-uneven": (1, lambda h: h.rows(4 + h.true(0.6, 0.3), h.lognormal(1), UNEVEN)),
    "negbin": (1, lambda h: h.rows(3 + h.true(0.7), h.negbin(1))),
    "negbin-uneven": (1, lambda h: h.rows(1 + h.true(0.8, 0.3), h.negbin(0.5), UNEVEN)),
    "logit-normal": (1, lambda h: h.rows(h.true(1, 0.3) + 0.3 * RISE - 1.2, h.positive, UNEVEN)),
    "half-free": (2, half_free),
    "prevalences-2": (2, lambda h: h.rows(h.true(0.3, 0.2, 2, 1.5) - 1, h.positive, UNEVEN)),
    "prevalences-3": (3, lambda h: h.rows(h.true(0.3, 0.2, 3, 2) - 0.5, h.positive, UNEVEN)),
    "counts-2": (2, lambda h: h.rows(3 + h.true(0.2, 0, 2, 1.5), h.negbin(10))),
    "counts-3": (3, lambda h: h.rows(2.5 + h.true(0.25, 0.15, 3, 2), h.negbin(1), (3, 30))),
    "scores-2": (2, lambda h: h.rows(h.true(0.3, 0.2, 2, 1.5), h.score, (5, 40))),
    "scores-3": (3, lambda h: h.rows(h.true(0.3, 0.2, 3, 2.2), h.score, (5, 40))),
    "skewed-3": (3, lambda h: h.rows(4 + h.true(0.3, 0, 3, 2), h.lognormal(0.3))),
    # One population that breaks the model.
    "misfit-t3": (1, lambda h: h.rows(50 + h.true(5, 4) / np.sqrt(h.random.chisquare(3, (h.count, 1)) / 3))),
    "misfit-uniform": (1, lambda h: h.rows(h.random.uniform(0, 100, (h.count, 1)) + h.true(0, 4))),
    "misfit-gamma": (1, lambda h: h.rows(h.random.gamma(2, 20, (h.count, 1)) + h.true(0, 3))),
    "misfit-walk": (1, lambda h: h.rows(60 + h.true(0, 8).cumsum(axis=1))),
    "misfit-floor": (1, lambda h: h.rows(np.maximum(9 + h.true(10, 5) + 4 * RISE, 0))),
    "misfit-beta": (1, lambda h: h.rows(h.true() + np.log(h.random.gamma(1, 0.1, (h.count, 1))), h.positive, UNEVEN)),
    "misfit-titres": (1, lambda h: h.rows(10 * 2 ** np.rint(4 + h.true(1.2, 0.6)).clip(0, 8))),
    "misfit-typos": (1, lambda h: h.rows((50 + h.true(5, 4)) * np.where(h.random.random((h.count, 4)) < 0.005, 10, 1))),
}


def clustered(frame, by, **options):
    return hs.cluster(frame, "herd", "time", "y", by, resamples=0, jobs=1, **options)


def designs(herds, sets, *wanted):
    ways, wanted = [by for by in WAYS if by in wanted] or WAYS, tuple(name for name in wanted if name not in WAYS)
    for name, (truth, draw) in DESIGNS.items():
        if wanted and not name.startswith(wanted):
            continue
        cells = []
        for by, missed in product(ways, (0, MISSED)):
            right = 0
            for seed in range(int(sets)):
                drawn = Herds(int(herds), by, 31, seed, int(herds), missed > 0, *name.encode())
                right += clustered(drawn.missed(draw(drawn), missed), by).n_clusters == truth
            cells.append(f"{by if not missed else 'with gaps'} {right:3}")
        print(f"{herds} herds, {name:17} right of {sets}: {', '.join(cells)}", flush=True)


def random_design(seed):
    """One to five clusters of unlike size, 8 SDs apart or more, in any kind of outcome at 3 to 10 uneven times."""
    random = np.random.default_rng([22, seed])
    by, groups = WAYS[seed % 3], int(random.choice([1, 1, 1, 2, 3, 4, 5]))
    herds, visits = int(np.exp(random.uniform(np.log(30), np.log(400)))) + 8 * groups, random.integers(3, 11)
    times = np.cumsum(random.integers(1, 4, visits))
    line = (times - times.mean()) / times.std()
    h = Herds(herds, by, 23, seed)
    kinds = random.permutation(
        np.r_[np.arange(groups).repeat(6), random.choice(groups, herds - 6 * groups, p=random.dirichlet([2] * groups))]
    )
    memory = random.uniform(0, 0.8) ** np.abs(np.subtract.outer(times, times))
    covariance = 0.15**2 * (memory + random.uniform(0, 2))
    spread = np.linalg.cholesky(covariance)
    if by == "trend":
        courses = (
            np.linspace(-1, 1, groups)[:, None] * line * 5 * (groups - 1) * np.sqrt(line @ covariance @ line) / visits
        )
    else:
        for _ in range(10_000):
            courses = random.normal(size=(groups, visits))
            if by == "shape":
                courses = (courses - courses.mean(axis=1, keepdims=True)) / courses.std(axis=1, keepdims=True)
            white = np.linalg.solve(spread, courses.T).T
            if (np.linalg.norm(white[:, None] - white, axis=2) + 99 * np.eye(groups)).min() > 8:
                break
    if groups == 1:
        courses, spread = courses * random.uniform(0, 0.5), spread * random.uniform(0.5, 4)
    true = courses[kinds] + random.normal(size=(herds, visits)) @ spread.T
    kind, frame = [
        ("normal", lambda: h.rows(100 + 10 * true, h.normal(4), (5, 60))),
        ("lognormal", lambda: h.rows(np.exp(3 + true))),
        ("prevalence", lambda: h.rows(true - random.uniform(0, 1), h.positive, (80, 300))),
        ("count", lambda: h.rows(2 + true, h.negbin(2), (20, 80))),
        ("score", lambda: h.rows(true, h.score, (80, 200))),
    ][seed // 3 % 5]
    frame = h.missed(frame(), random.uniform(0, 0.15))
    return by, kind, kinds, frame.assign(time=times[frame["time"]])


def random(sets, first_seed=0):
    found = {}
    for seed in range(int(first_seed), int(first_seed) + int(sets)):
        by, _, kinds, frame = random_design(seed)
        excess = clustered(frame, by).n_clusters - kinds.max() - 1
        verdict = "right" if excess == 0 else "too many" if excess > 0 else "too few"
        found.setdefault((by, "several" if kinds.any() else "one"), Counter())[verdict] += 1
    for (by, truth), verdicts in sorted(found.items()):
        print(f"{by}, {truth}: {dict(verdicts)}")


def autoregressive(random, herds, visits, memory):
    lags = np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))
    return random.normal(size=(herds, visits)) @ np.linalg.cholesky(memory**lags).T


PROCESSES = {
    "random walk": lambda random, *size: random.normal(size=size).cumsum(axis=1),
    "AR(1)": lambda random, *size: autoregressive(random, *size, random.uniform(0.5, 0.95)),
    "random slopes": lambda random, *size: (
        random.normal(size=size) + random.normal(0, 0.4, (size[0], 1)) * range(size[1])
    ),
    "integrated walk": lambda random, *size: random.normal(size=size).cumsum(axis=1).cumsum(axis=1),
}


def count_clusters(values, by, missed, random):
    h = Herds(len(values), by, random.integers(2**32))
    return clustered(h.missed(h.rows(values), missed), by).n_clusters


def serial(sets, by="shape"):
    """30 to 150 herds at 6 to 16 visits. A common curve has 3 to 10 times the SD of a herd's own ups and downs."""
    for (name, process), has_curve in product(PROCESSES.items(), (True, False)):
        cells = []
        for missed in (0, MISSED):
            split = 0
            for seed in range(int(sets)):
                random = np.random.default_rng([41, seed, has_curve, missed > 0, *name.encode()])
                herds, visits = round(30 * 5 ** random.random()), random.integers(6, 17)
                own, curve = process(random, herds, visits), np.linspace(0, 1, visits) ** random.uniform(0.5, 2)
                curve *= has_curve * random.uniform(3, 10) * np.sqrt(own.var(axis=1).mean()) / curve.std()
                split += count_clusters(curve + own + random.normal(100, 5, (herds, 1)), by, missed, random) > 1
            cells.append(f"{'with gaps' if missed else 'complete'} {split}")
        print(f"{name}, {'a' if has_curve else 'no'} common curve, split of {sets}: {', '.join(cells)}", flush=True)


def calves(sets, by="shape"):
    """60 calves weighed 11 times, with their own levels and growth rates. Of two kinds, one is ahead in mid-season."""
    age = np.linspace(0, 1, 11)
    for lead, missed in product((0, 25), (0, MISSED)):
        found = Counter()
        for seed in range(int(sets)):
            random = np.random.default_rng([42, seed])
            level, gain = random.normal(225, 10, (60, 1)), random.normal(100, 18, (60, 1))
            weights = level + gain * age + 40 * age * (1 - age) + 6 * autoregressive(random, 60, 11, 0.75)
            weights[::2] += lead * np.sin(np.pi * age)
            found[count_clusters(weights.round(), by, missed, random)] += 1
        print(f"a lead of {lead} kg, {missed:.0%} missed: sets by clusters {dict(sorted(found.items()))}", flush=True)


def calibration(herds, sets):
    """Two clusters that small herds cannot be told apart by. Each herd is of either with even chances."""
    draws = {
        "prevalence": lambda h: h.rows(h.true(0.2, 0.1, 2, 0.7) - 1.5, h.positive, UNEVEN),
        "measurement": lambda h: h.rows(50 + h.true(1, 1, 2, 3), h.normal(15), UNEVEN),
        "count": lambda h: h.rows(1 + h.true(0.15, 0.1, 2, 0.4), h.negbin(0.5), UNEVEN),
        "score": lambda h: h.rows(h.true(0.15, 0.1, 2, 0.5), h.score, UNEVEN),
    }
    for by, (kind, draw) in product(WAYS, draws.items()):
        placed = []
        for seed in range(int(sets)):
            drawn = Herds(int(herds), by, 24, seed)
            found = clustered(drawn.missed(draw(drawn), MISSED), by, clusters=2).membership
            is_right = found["cluster"] - 1 == drawn.kinds[found["id"]]
            placed.append(found.assign(right=is_right if is_right.mean() > 0.5 else ~is_right))
        placed = pd.concat(placed)
        bands = placed.groupby(pd.cut(placed["probability"], [0.5, 0.8, 0.9, 0.99, 1]), observed=True)
        cells = [
            f"{band['probability'].mean():.1%} said, {band['right'].mean():.1%} of {len(band)}" for _, band in bands
        ]
        print(f"{herds} herds, {by}, {kind}: {'; '.join(cells)}", flush=True)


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


def wide_clustered(values, by, **options):
    frame = pd.DataFrame(values, columns=range(2007, 2011)).rename_axis("herd").reset_index()
    return hs.cluster(frame, by=by, resamples=0, jobs=1, **options)


def chooses_one(by, noise, seed):
    return wide_clustered(one_cluster(noise, np.random.default_rng([11, seed])), by).n_clusters == 1


def number_found(by, distance, seed):
    return wide_clustered(two_clusters(by, distance, np.random.default_rng([13, seed])), by).n_clusters


def recovery(kind, by, missed, seed):
    random = np.random.default_rng([12, seed])
    values = four_clusters(kind, random)
    values[random.random(values.shape) < missed] = np.nan
    return wide_clustered(values, by).agreement(dict(enumerate(KINDS))).adjusted_rand


def small(sets, *wanted):
    def run(name, task, describe):
        if not wanted or name.startswith(wanted):
            print(f"{name}: {describe(np.array([task(seed) for seed in range(int(sets))]))}", flush=True)

    for by in WAYS:
        for noise in ("independent", "rising", "wandering", "skewed", "counts"):
            run(f"{by}/none/{noise}", partial(chooses_one, by, noise), lambda ones: f"one cluster in {ones.mean():.1%}")
        for distance in (4, 5):
            run(
                f"{by}/two/{distance}",
                partial(number_found, by, distance),
                lambda found: f"several clusters in {(found > 1).mean():.1%}, just two in {(found == 2).mean():.1%}",
            )
    for kind, by in [("trend", "trend"), ("magnitude", "magnitude"), ("levels", "magnitude"), ("shape", "shape")]:
        for name, missed in [("complete", 0), ("gaps", MISSED)]:
            run(
                f"{kind}/four/{name}",
                partial(recovery, kind, by, missed),
                lambda indices: f"adjusted Rand median {np.median(indices):.3f}, mean {indices.mean():.3f}",
            )


if __name__ == "__main__":
    {task.__name__: task for task in (designs, random, serial, calves, small, calibration)}[sys.argv[1]](*sys.argv[2:])
