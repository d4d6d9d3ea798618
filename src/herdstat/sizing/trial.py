"""The truth and the rows of a planned trial, from stated values or from a pilot's fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from herdstat.data import Factor
from herdstat.data.spelling import as_text
from herdstat.errors import HerdstatError, require_choice, require_number
from herdstat.families.catalogue import FAMILIES, family_named
from herdstat.families.family import Family, Shape
from herdstat.families.table import MEAN, ZERO
from herdstat.formula.expression import written
from herdstat.formula.grouping import group_by
from herdstat.model.estimates import root_of
from herdstat.model.expectation import Measure, expected
from herdstat.model.fitted import Model
from herdstat.model.hypotheses import fixed_terms
from herdstat.model.result import Fit
from herdstat.model.rows import Predictors, in_new_groups, read_predictors
from herdstat.model.sample import Sample, read_sample, require_estimable
from herdstat.model.simulation import SimulatedTerm, Simulator
from herdstat.model.specification import Specification
from herdstat.runtime.arrays import Floats, Ints, bisect, evenly_spaced
from herdstat.sizing.design import Size
from herdstat.sizing.simulation import SimulatedTrial, count_significant

_OUTCOME, _TRIALS = "simulated_outcome", "simulated_trials"
_ARMS = ("control", "treated")
_STATED_FAMILIES = [
    name
    for name, family in FAMILIES.items()
    if len(family.parameters) < 2 and family.options not in ({"trials"}, {"scores"})
]
_ROWS_AVERAGED = 1000


class TrialRows(NamedTuple):
    """A trial's rows, in which the treatment has no effect on the mean predictor yet."""

    frame: pd.DataFrame
    herd: Ints
    arm: Ints
    in_arms: list[Predictors]
    """Of all rows as if they were in each arm, so that a difference in covariates does not become an effect."""
    terms: list[SimulatedTerm]
    multiplier: Floats


@dataclass(frozen=True, kw_only=True)
class Trial:
    family: Family
    specification: Specification
    """Of the analysis."""
    arm: str
    within_herds: bool
    """Whether animals are randomised, and not herds."""
    size_cv: float
    herd_sd: float
    ratio: float
    difference: float
    """The treated arm's mean is the ratio times the control's, plus this."""
    mean: float
    """Of the control arm."""
    particulars: dict[str, Any]
    """What else the result should say was assumed."""

    most_searched: ClassVar[int] = 1000

    @property
    def step(self) -> int:
        return 1 if self.within_herds else 2

    @property
    def fewest(self) -> Size:
        return Size(2, 2) if self.within_herds else Size(4, 2)

    @property
    def means(self) -> tuple[float, float]:
        return self.mean, self.mean * self.ratio + self.difference

    @property
    def assumptions(self) -> dict[str, Any]:
        formula = self.specification.formula.replace(_OUTCOME, "outcome", 1)
        found = {"family": self.family.name, "title": self.family.title, "link": self.family.link, "formula": formula}
        design = {"randomise": "animals" if self.within_herds else "herds", "size_cv": self.size_cv}
        return found | design | {"means": self.means, "herd_sd": self.herd_sd} | self.particulars

    def simulate(
        self, sizes: Sequence[Size], alpha: float, replicates: int, seed: int, jobs: int | None
    ) -> list[dict[str, Any]]:
        return count_significant([self.experiment(size, seed) for size in sizes], alpha, replicates, jobs)

    def experiment(self, size: Size, seed: int) -> SimulatedTrial:
        sizes = size.of_herds(self.size_cv, 1 + self.within_herds, in_pairs=not self.within_herds)
        frame, herd, arm, in_arms, terms, multiplier = self._laid_out(sizes)
        shifts = [_shift(self.family, own, multiplier, mean) for own, mean in zip(in_arms, self.means, strict=True)]
        fixed, control = np.where(arm, in_arms[1].centres, in_arms[0].centres), in_arms[0].centres[MEAN] + shifts[0]
        fixed[MEAN] += np.take(shifts, arm)
        # The model is set up on an outcome that has every kind of value, and then given each simulated one.
        example = np.resize((0.0, 1.0) if self.family.has_zeros else (1.0, 2.0), len(frame)) * multiplier
        sample = read_sample(self.specification, frame.assign(**{_OUTCOME: example}))
        require_estimable(sample)
        simulator = Simulator(self.family, in_arms[0].shape, fixed, terms)
        return SimulatedTrial(sample, self.arm, simulator, seed, 2 * herd + arm, control, self.herd_sd)

    def _laid_out(self, sizes: Ints) -> TrialRows:
        raise NotImplementedError

    def _arms(self, herd: Ints) -> Ints:
        """Within herds by turns, so that the odd animals are shared out too."""
        return (np.arange(len(herd)) if self.within_herds else herd) % 2


@dataclass(frozen=True, kw_only=True)
class StatedTrial(Trial):
    shape: Shape
    zero: tuple[float, float]
    """In each arm, the probability of the zero part over all herds."""
    zero_sd: float

    def _laid_out(self, sizes: Ints) -> TrialRows:
        herd = np.arange(len(sizes)).repeat(sizes)
        arm, ones = self._arms(herd), np.ones((1, len(herd)))
        centres, covariances = [0 * ones] * 2, self.herd_sd**2 * ones
        terms = [SimulatedTerm(herd, len(sizes), np.array([[self.herd_sd]]), (MEAN,), ones)]
        if self.family.zero_name:
            logistic = Predictors(np.zeros((1, 1)), np.full((1, 1), self.zero_sd**2), Shape())
            logits = [_shift(family_named("binomial"), logistic, np.ones(1), p) for p in self.zero]
            centres = [np.vstack([0 * ones, logit * ones]) for logit in logits]
            covariances = np.vstack([covariances, 0 * ones, self.zero_sd**2 * ones])
            terms.append(SimulatedTerm(herd, len(sizes), np.array([[self.zero_sd]]), (ZERO,), ones))
        frame = pd.DataFrame({"herd": herd, self.arm: np.take(_ARMS, arm)})
        return TrialRows(
            frame, herd, arm, [Predictors(own, covariances, self.shape) for own in centres], terms, ones[0]
        )


def stated_trial(
    family: str, mean: Any, herd_sd: Any, dispersion: Any, zero: Any, zero_sd: Any, **design: Any
) -> StatedTrial:
    known = family_named(family)
    require_choice("Without a pilot, family", family, _STATED_FAMILIES)
    wanted = {
        "mean": (
            mean,
            not known.linear or design["ratio"] != 1,
            "the control arm's mean, or prevalence, over all herds",
        ),
        "herd_sd": (herd_sd, True, f"the SD between herds, on the {known.link} scale"),
        "dispersion": (dispersion, known.dispersion, f"its {known.dispersion and known.dispersion.name}"),
        "zero": (zero, known.zero_name, f"the probability of {known.zero_name}"),
    }
    for option, (value, is_needed, meaning) in wanted.items():
        if value is None and is_needed:
            raise HerdstatError(f"For the {known.title} family, give {option}: {meaning}. Or give a pilot fit.")
        if value is not None and not is_needed and option != "mean":
            raise HerdstatError(f"The {known.title} family takes no {option}. Leave it out, or choose another family.")
    if zero_sd is not None and not known.zero_name:
        raise HerdstatError("zero_sd goes with zero, in a zero-inflated or hurdle family.")
    zeros = [
        require_number("zero", each, 1e-6, 0.999) for each in np.ravel(np.array(0.5 if zero is None else zero, object))
    ]
    if len(zeros) not in (1, 2):
        raise HerdstatError(f"zero takes one probability, or one for each arm; not {zero!r}.")
    natural = 0.0
    if known.dispersion:
        natural = require_number("dispersion", dispersion, 1e-6, 1e12) ** (1 / known.dispersion.power)
    design |= {"size_cv": design["size_cv"] or 0.0, "within_herds": bool(design["within_herds"])}
    multiplier = 1 if "multiplier" in known.options else None
    return StatedTrial(
        family=known,
        specification=Specification(f"{_OUTCOME} ~ arm + (1|herd)", family, multiplier=multiplier, reml=known.linear),
        arm="arm",
        mean=require_number("mean", mean or 0.0, -1e9, 1e9),
        herd_sd=require_number("herd_sd", herd_sd, 0, 1e9 if known.linear else 5),
        particulars={"parameters": {each.name: dispersion for each in known.parameters}}
        | ({"zero": (zeros[0], zeros[-1]), "zero_sd": zero_sd or 0.0} if known.zero_name else {}),
        shape=Shape(natural),
        zero=(zeros[0], zeros[-1]),
        zero_sd=require_number("zero_sd", zero_sd or 0.0, 0, 5),
        **design,
    )


@dataclass(frozen=True, kw_only=True)
class PilotedTrial(Trial):
    """Each new herd has the covariates of a pilot herd, and the same pilot herds serve both arms."""

    model: Model
    sample: Sample
    herd: str
    levels: tuple[Any, Any]
    """The values of the arm's column in the control and the treated arm."""
    animals: int
    """In the pilot's average herd."""

    def _laid_out(self, sizes: Ints) -> TrialRows:
        variables, vector, blocks = self.sample.variables, self.model.estimates.vector, self.model.estimates.blocks
        rows, herd, trials = self._copied(sizes)
        arm, columns = self._arms(herd), dict[str, Any]()
        for name in _inputs(self.sample.specification):
            cells = variables.groups.get(name) or (
                variables.numbers[name] if name == self.specification.multiplier else variables.column(name)
            )
            if name in (self.herd, *self.inner):
                columns[name] = pd.factorize(cells.codes[rows].astype(np.int64) * len(sizes) + herd)[0]  # type: ignore[union-attr]
            elif isinstance(cells, Factor) and name not in variables.numbers:
                columns[name] = pd.Categorical.from_codes(cells.codes[rows], cells.levels).remove_unused_categories()
            else:
                columns[name] = variables.as_given(name, variables.numbers[name][rows])
        frame = pd.DataFrame(columns | {self.arm: np.take(self.levels, arm)})
        read = [
            read_predictors(self.model, frame.assign(**{self.arm: each})) for each in (frame[self.arm], *self.levels)
        ]
        as_given, *as_arms = (replace(in_new_groups(self.model, each), trials=trials) for each in read)
        terms = []
        for number, block in enumerate(as_given.design.blocks):
            grouping, root = group_by(block.group, read[0].groups), root_of(blocks.covariance(vector, number))
            terms.append(SimulatedTerm(grouping.codes, grouping.n_levels, root, block.predictors, block.values))
        control, treated = (each.predictors(self.model, vector) for each in as_arms)
        in_arms = [control, control._replace(covariances=treated.covariances)]
        return TrialRows(frame.assign(**{_TRIALS: trials}), herd, arm, in_arms, terms, as_given.multiplier + 0.0 * herd)

    @property
    def inner(self) -> list[str]:
        """The grouping columns whose every label lies in one herd."""
        groups = self.sample.variables.groups
        herds = group_by([self.herd], groups)
        return [
            name
            for name in groups
            if name not in (self.herd, self.arm) and group_by([name], groups).is_nested_in(herds)
        ]

    def _copied(self, sizes: Ints) -> tuple[Ints, Ints, Any]:
        """The pilot's row behind each new one, its herd and its trials. Rows of trials share the herd's animals."""
        codes, trials = self.sample.variables.groups[self.herd].codes, self.sample.outcome.trials
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        sources = np.arange(len(sizes)) // self.step
        # A stride through the pilot, so that a small trial does not copy only the herds that come first.
        stride = next(
            step for step in range(int(0.618 * len(members)), len(members) + 2) if math.gcd(step, len(members)) == 1
        )
        copies, rows, tested = 1 + self.within_herds, [], []
        for source, size in zip(sources.tolist(), sizes.tolist(), strict=True):
            own = members[source * stride % len(members)]
            count = size if trials is None else min(size, copies * len(own))
            places = ((np.arange(count) // copies + 0.5) / math.ceil(count / copies) * len(own)).astype(int)
            rows.append(own[places])
            tested.append(np.diff(np.rint(np.linspace(0, size, count + 1))))
        herd = np.arange(len(sizes)).repeat(list(map(len, rows)))
        return np.concatenate(rows), herd, 1.0 if trials is None else np.concatenate(tested)


def piloted_trial(pilot: object, arm: str | None, herd: str | None, control: object, **design: Any) -> PilotedTrial:
    if not isinstance(pilot, Fit) or pilot.estimation is None:
        raise HerdstatError("The pilot must be a result of hs.fit. A saved model will not do, since it has no rows.")
    model = pilot.model
    model.require_converged("plan a trial")
    sample, blocks = pilot.estimation.sample.repeated("plan a trial"), model.estimates.blocks
    if sample.series or model.meaning.scores:
        raise HerdstatError("Power cannot be simulated for an ordinal model or one with ar1(). Fit a simpler pilot.")
    variables, old = sample.variables, sample.specification
    herds = list(dict.fromkeys(term.group[0] for term in blocks.terms if len(term.group) == 1))
    if not herds:
        raise HerdstatError("The pilot must show how much herds differ. Fit it with a term such as (1|herd).")
    groups = {name: group_by([name], variables.groups) for name in herds}
    outermost = (
        name for name in herds if not any(groups[name].is_nested_in(groups[other]) for other in groups.keys() - {name})
    )
    herd = herd or next(outermost)
    require_choice("herd", herd, herds)

    right, levels, varies = old.formula.partition("~")[2], _ARMS, False
    if arm is None:
        if control is not None:
            raise HerdstatError("control is a value of the pilot's arm, so name that column too.")
        arm = "treatment" if "treatment" not in old.columns else "simulated_treatment"
        right += f" + {written(arm)}"
    else:
        require_choice(
            "arm", arm, [name for term in fixed_terms(model) if len(term.columns) == 1 for name in term.columns]
        )
        cells = variables.column(arm)
        codes, seen = (cells.codes, list(cells.levels)) if isinstance(cells, Factor) else pd.factorize(cells, sort=True)
        if len(seen) > 2 and not isinstance(cells, Factor):
            raise HerdstatError(
                f"'{arm}' is a number with a slope in the pilot. For arms, fit it as C({written(arm)})."
            )
        names = list(map(as_text, seen))
        require_choice("control", label := names[0] if control is None else as_text(control), names)
        levels = seen[names.index(label)], seen[int(names.index(label) == 0)]
        varies = len(np.unique(groups[herd].codes.astype(np.int64) * len(seen) + codes)) > groups[herd].n_levels
        variables = variables.with_values({arm: levels[0]})

    rows = in_new_groups(model, variables)
    multiplier = rows.multiplier + np.zeros(len(rows))
    mean = _average(model.family, rows.predictors(model, model.estimates.vector), multiplier, np.arange(len(rows)), 0.0)
    if model.estimates.unidentified[blocks.of(MEAN)].any():
        raise HerdstatError(
            f"The pilot leaves some effects unknown, so it cannot be simulated. {' '.join(model.boundaries)}"
        )
    sizes = np.bincount(groups[herd].codes, sample.outcome.trials)
    spread = next(row for row in pilot.random.to_dict("records") if row["group"] == herd)
    options: dict[str, Any] = {"trials": _TRIALS if old.has_trials else None, "event": None, "interval": "t"}
    options |= {"multiplier": old.multiplier or 1} if "multiplier" in model.family.options else {}
    return PilotedTrial(
        family=model.family,
        specification=replace(old, formula=f"{_OUTCOME} ~{right}", **options),
        arm=arm,
        within_herds=varies if design["within_herds"] is None else design["within_herds"],
        size_cv=float(sizes.std() / sizes.mean()) if design["size_cv"] is None else design["size_cv"],
        herd_sd=float(spread["sd"]),
        ratio=design["ratio"],
        difference=design["difference"],
        mean=mean,
        particulars={
            "parameters": {
                each.name: pilot.dispersion for each in [model.family.dispersion] if each and pilot.dispersion
            },
            "herd": herd,
            "herd_sd_limits": (spread["lower"], spread["upper"]),
            "control": as_text(levels[0]) if arm in old.columns else None,
            "other_groups": [name for name in variables.groups if name not in (herd, arm)],
        },
        model=model,
        sample=sample,
        herd=herd,
        levels=levels,
        animals=max(2, round(sizes.mean())),
    )


def _inputs(specification: Specification) -> list[str]:
    columns = [
        name for formula in specification.formulas for name in (*formula.predictor_columns, *formula.group_columns)
    ]
    columns += [specification.multiplier] if isinstance(specification.multiplier, str) else []
    return list(dict.fromkeys(columns))


def _average(family: Family, predictors: Predictors, multiplier: Floats, rows: Ints, shift: float) -> float:
    """The mean of one animal in these rows and a new herd, with `shift` added to its predictor."""
    shape, truth = replace(predictors.shape.take(rows), trials=1.0), family.of_interest
    low, high = truth.mean_range(shape)
    measure = Measure(truth.mean, low, high, is_exponential=truth.exponential, is_linear=truth.linear)
    centres = predictors.centres[:, rows]
    centres[MEAN] += shift
    return float(
        np.mean(expected(measure, Predictors(centres, predictors.covariances[:, rows], shape)) * multiplier[rows])
    )


def _shift(family: Family, predictors: Predictors, multiplier: Floats, mean: float) -> float:
    """What must be added to the predictor of these rows to give them this mean."""
    rows = evenly_spaced(len(multiplier), _ROWS_AVERAGED)

    def gap(shift: Any) -> Any:
        return _average(family, predictors, multiplier, rows, float(shift)) - mean

    if family.linear:
        return -gap(0.0)
    if not gap(-30.0) < 0 < gap(30.0):
        low, high = (gap(end) + mean for end in (-30.0, 30.0))
        room = f"above {round(low, 4):g}" + (f" and below {high:.4g}" if family.link == "logit" else "")
        raise HerdstatError(
            f"An arm would have a mean of {mean:.4g}, but here it must be {room}. Check the mean and the effect."
        )
    return float(bisect(gap, np.array(-30.0), np.array(30.0)))
