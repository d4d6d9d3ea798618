"""How often tests reject and intervals cover, on data simulated from known truth.

uv run python benchmarks/calibration.py [WORD ...] [--sets 1000] [--first-seed 0] [--jobs N]

Each line is a case whose name has all the words. A rate outside its target is marked with a star.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from studies import DISPERSIONS, TWO_PART, Study, fit_to, outcomes, random_study

import herdstat as hs
from herdstat.runtime.parallel import parallel_map

SIZE, COVERAGE, ENOUGH, UNBIASED = (0.03, 0.07), (0.93, 0.97), (0.92, 1.0), (-0.05, 0.05)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
WEIGHTS /= WEIGHTS.sum()


def coefficient(fit, term, part="mean"):
    return next(row for row in fit.to_dict()["coefficients"] if row["part"] == part and row["term"].startswith(term))


def rejects(p):
    return p is not None and p < 0.05


def covers(row, truth):
    """An empty limit is an infinite one, or one that the fit would not claim."""
    return not ((row["lower"] or -np.inf) > truth or (row["upper"] or np.inf) < truth)


def no_effect(study, random):
    """Of a herd-level arm and an animal-level number."""
    study = study or random_study(random)
    fit = fit_to(study, study.simulate(random))
    size = (0.02, 0.07) if study.family == "binomial" and study.herds == 6 else SIZE
    found = {name: (rejects(coefficient(fit, name)["p"]), size) for name in ("arm", "x")}
    if study.family in TWO_PART:
        found["arm, zero part"] = rejects(coefficient(fit, "arm", "zero")["p"]), size
        found["arm, both parts"] = rejects(fit.tests["p"][0]), size
    return found


def many_terms(rows, extra_zeros, random):
    """A zinb model of four predictors without any effect, whose zero part few zeros often separate by chance."""
    columns = {"a": random.choice(list("pq"), rows), "b": random.choice(list("rstu"), rows)}
    data = pd.DataFrame(columns | {"x": random.normal(size=rows), "z": random.normal(size=rows)})
    data["y"] = random.negative_binomial(1, 1 / 6, rows) * (random.random(rows) > extra_zeros)
    return {"terms": ((hs.fit("y ~ a + b + x + z", data, "zinb").tests["p"] < 0.05).mean(), SIZE)}


def remedies(study, random):
    data = study.simulate(random)
    fit, without = fit_to(study, data), fit_to(study, data, "x")
    found = {"lr_test": (rejects(fit.lr_test(without).p), SIZE)}
    for method in ("profile", "bootstrap"):
        found[method] = covers(fit.intervals(method, draws=199, jobs=1).iloc[1], 0.0), COVERAGE
    return found


def predictions(study, random):
    data = study.simulate(random)
    fit, herds = fit_to(study, data), data.groupby("herd", as_index=False).first().assign(x=0.0)
    known, new = fit.predict(herds), fit.predict(herds.head(1).assign(herd=-1)).iloc[0]
    truth, average = study.mean_at(herds["effect"].to_numpy()), study.mean_at(study.sd * NODES) @ WEIGHTS
    inside = ((known["lower"] < truth) & (truth < known["upper"])).mean()
    at_zero = {"known, where the SD is 0": (inside, ENOUGH)} if fit.random["sd"][0] == 0 else {}
    return {"known herd": (inside, ENOUGH), **at_zero, "new herd": (covers(new, average), ENOUGH)}


def zeros_by_herd(study, random):
    data, formula = study.simulate(random), "y ~ arm + x + (1|herd)"
    comparison, flat = hs.compare(formula, data, multiplier=1), hs.fit(formula, data, "zinb", zero="~ 1", multiplier=1)
    fit, icc = comparison.fits["zinb"], hs.icc("y ~ (1|herd)", data, family="zinb", multiplier=1, interval=None)
    effects = study.effects(np.random.default_rng(0), 400_000)
    pair = [outcomes(study.family, np.random.default_rng(seed), *effects + study.levels[:, None]) for seed in (1, 2)]
    return {
        "zero part's p": (rejects(coefficient(fit, "arm", "zero")["p"]), SIZE),
        "zinb within 4 of the best": (fit.aic < comparison.best.aic + 4, (0.8, 1)),
        "zinb the best": (comparison.best.family == "zinb", (0, 1)),
        "error of the ICC": (icc.estimate - np.corrcoef(pair)[0, 1], (-0.03, 0.03)),
        "check sees it in zero='~ 1'": (not flat.check(jobs=1).passed, (0.9, 1)),
    }


def correlated_parts(study, random):
    fit = fit_to(study, data := study.simulate(random))
    mean, zero = study.effects(np.random.default_rng(0), 400_000) + study.levels[:, None]
    truth, new = (np.exp(mean) * expit(-zero)).mean(), fit.predict(data.head(1).assign(herd=-1, x=0.0)).iloc[0]
    return {"new herd's mean": (new["mean"] / truth - 1, UNBIASED), "covered": (covers(new, truth), COVERAGE)}


def tiny_groups(terms, sds, herds, random):
    """Three yes/no results of each of five cows in a herd, with slopes of 0.5 for a herd's arm and a result's x."""
    cow = np.arange(15 * herds) // 3
    levels = {"cow": cow, "herd": cow // 5, "region": cow // 20, "month": random.integers(0, 24, len(cow))}
    data = pd.DataFrame(levels | {"arm": levels["herd"] % 2, "x": random.normal(size=len(cow))})
    effects = sum(random.normal(0, sd, len(cow))[levels[term]] for term, sd in zip(terms, sds, strict=True))
    data["y"] = random.random(len(cow)) < expit(-1.5 + 0.5 * data["arm"] + 0.5 * data["x"] + effects)
    fit = hs.fit("y ~ arm + x" + "".join(f" + (1|{term})" for term in terms), data, "binomial")
    fit.model.require_converged("be judged")
    found = {
        f"SD of {row.group}": (row.sd / sd - 1, UNBIASED) for row, sd in zip(fit.random.itertuples(), sds, strict=True)
    }
    return found | {name: (covers(coefficient(fit, name), 0.5), COVERAGE) for name in ("arm", "x")}


def nearly_no_cases(family, ratio, random):
    """Ten treated and ten controls, where the treated often have no case at all."""
    arm = np.repeat([0, 1], 10)
    level = np.log([25, 25 * ratio] if family == "negbin" else [1, ratio])[arm]
    fit = hs.fit(
        "y ~ arm",
        pd.DataFrame({"arm": arm, "y": outcomes(family, random, level)}),
        family,
        multiplier=1 if family == "negbin" else None,
    )
    row = fit.ratios.iloc[0]
    return {"ratio covered": (row["lower"] <= ratio <= row["upper"], (0.93, 1))}


def adjusted_means(study, random):
    """Three arms with no effect, beside an x that has one."""
    fit = fit_to(study, data := study.simulate(random))
    means, effects = fit.means("arm"), study.effects(np.random.default_rng(0), 20_000)
    truth = np.mean(
        [
            study.mean_at(effects[0] + study.slope * x, effects[1]).mean()
            for x in np.quantile(data["x"], (np.arange(20) + 0.5) / 20)
        ]
    )
    contrasts = means.contrasts
    return {
        "mean covered": (np.mean([covers(row, truth) for _, row in means.table.iterrows()]), COVERAGE),
        "all ratios covered": (not ((contrasts["ratio_lower"] > 1) | (contrasts["ratio_upper"] < 1)).any(), COVERAGE),
        "any contrast's p": ((contrasts["p"] < 0.05).any(), SIZE),
        "test of arm": (rejects(fit.tests["p"][0]), SIZE),
    }


def false_alarms(study, random):
    checks = fit_to(study, study.simulate(random)).check(jobs=1)
    return {test.name: (not test.passed, (0, 0.05)) for test in checks.tests} | {"any": (not checks.passed, (0, 0.1))}


CASES = {
    **{
        f"no effect, {family}, {herds} {'uneven' if uneven else 'even'} herds": partial(
            no_effect, Study(family, herds, uneven=uneven)
        )
        for family in DISPERSIONS
        for herds in (6, 10, 18)
        for uneven in (False, True)
    },
    **{
        f"no effect, random slopes, {family}, {herds} uneven herds": partial(
            no_effect, Study(family, herds, slope_sd=0.3)
        )
        for family in ("gaussian", "negbin", "binomial")
        for herds in (6, 10, 18)
    },
    "no effect, random slopes that vary much, gaussian, 8 even herds": partial(
        no_effect, Study("gaussian", 8, slope_sd=0.8, uneven=False)
    ),
    **{
        f"no effect, theta {theta}, {family}, {herds} uneven herds": partial(
            no_effect, Study(family, herds, 40, level=1.0, dispersion=theta)
        )
        for family in ("negbin", "zinb", "hurdle-negbin")
        for herds, theta in ((10, 0.3), (18, 0.1))
    },
    **{
        f"many terms, {rows} rows, {share:.0%} extra zeros": partial(many_terms, rows, share)
        for rows, share in ((30, 0.3), (60, 0.3), (150, 0.0), (500, 0.05))
    },
    "no effect, a design drawn anew for each set": partial(no_effect, None),
    **{
        f"remedies, {family}, 6 herds": partial(remedies, Study(family, 6))
        for family in ("gaussian", "negbin", "binomial")
    },
    **{
        f"predictions, {family}, {herds} herds of {size}, SD {sd}": partial(
            predictions, Study(family, herds, size, sd, uneven=herds != 20)
        )
        for family in ("gaussian", "negbin", "binomial")
        for herds, size, sd in ((20, 10, 0.3), (8, 15, 0.7))
    },
    "zeros by herd, 40 herds of 20": partial(zeros_by_herd, Study("zinb", 40, zero_sd=1.5, uneven=False)),
    "correlated parts, 30 herds of 40": partial(correlated_parts, Study("zinb", 30, 40, zero_sd=1.2, correlation=-0.9)),
    "tiny groups, nested": partial(tiny_groups, ("herd", "cow"), (1.0, 2.0), 100),
    "tiny groups, three levels": partial(tiny_groups, ("region", "herd", "cow"), (1.0, 1.0, 2.0), 160),
    "tiny groups, crossed with month": partial(tiny_groups, ("herd", "cow", "month"), (1.0, 2.0, 0.7), 100),
    "tiny groups, crossed, small SDs": partial(tiny_groups, ("herd", "cow", "month"), (0.7, 1.0, 0.7), 100),
    "tiny groups, crossed, large SDs": partial(tiny_groups, ("herd", "cow", "month"), (2.0, 4.0, 1.0), 100),
    "nearly no cases, negbin": partial(nearly_no_cases, "negbin", 0.004),
    "nearly no cases, binomial": partial(nearly_no_cases, "binomial", 0.1),
    **{
        f"means, {family}, {herds} herds": partial(adjusted_means, Study(family, herds, arms=3, slope=0.4))
        for family in ("zinb", "hurdle-negbin", "binomial")
        for herds in (10, 40)
    },
    **{f"false alarms, {family}": partial(false_alarms, Study(family, 15, slope=0.4)) for family in DISPERSIONS},
}


def one_set(name, seed):
    try:
        with warnings.catch_warnings(action="error"):
            return CASES[name](np.random.default_rng([seed, *name.encode()]))
    except hs.HerdstatError:
        return None


def rates(name, seeds, jobs=1):
    """By measure, its average and its target; and the number of sets that were refused or did not converge."""
    found = parallel_map(partial(one_set, name), seeds, jobs=jobs, label=name)
    values = pd.DataFrame([{key: float(value) for key, (value, _) in each.items()} for each in found if each])
    targets = {key: target for each in found if each for key, (_, target) in each.items()}
    return {key: (value, targets[key]) for key, value in values.mean().items()}, found.count(None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for name in (name for name in CASES if all(word in name for word in options.words)):
        found, failed = rates(name, range(options.first_seed, options.first_seed + options.sets), options.jobs)
        cells = [
            f"{key} {value:.1%}{'' if low <= value <= high else '*'}" for key, (value, (low, high)) in found.items()
        ]
        print(f"{name}: {'; '.join(cells)}{f'; {failed} failed' if failed else ''}", flush=True)
