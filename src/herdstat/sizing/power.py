"""`hs.power`: how many herds a trial or a survey needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.errors import HerdstatError, require_choice, require_number, require_proportion, require_whole
from herdstat.families.accuracy import Accuracy, checked_accuracies, exact_limits
from herdstat.results.calls import call_text
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.seeds import require_seed
from herdstat.runtime.threads import keeps_to_jobs
from herdstat.sizing.design import Size
from herdstat.sizing.precision import PlannedSurvey

if TYPE_CHECKING:
    from herdstat.model.result import Fit
    from herdstat.sizing.trial import Trial

MOST_ANIMALS = 1_000_000
_MOST_DESIGNS, _MOST_REPLICATES = 200, 100_000
_FIRST_SEARCHED = 8
_OPTIONS = {
    "a survey": "prevalence precision icc sensitivity specificity",
    "a trial with a pilot": "pilot arm herd control ratio difference randomise",
    "a trial without a pilot": "family mean herd_sd dispersion zero zero_sd ratio difference randomise",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Power(Result):
    """The power of each design that was tried, and the herds that reach a target. `hs.power` returns this."""

    view: ClassVar[str] = "power.power"

    assumptions: Mapping[str, Any]
    """What was simulated, by name. A survey has a `precision`, and a trial the `means` of its two arms."""
    target: float
    """The power that is wanted."""
    alpha: float
    """The two-sided significance level, or for a survey one minus the confidence level."""
    replicates: int
    """How many trials or surveys were simulated for each design."""
    _rows: tuple[Mapping[str, Any], ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each design, with its `herds` in both arms together and the `animals` in each herd.

        `power` is the share of simulated trials in which the arm was significant. Its Monte Carlo error is `se`, and
        `lower` and `upper` are its 95% limits. `fitted` trials were in enough doubt to need the whole model, and
        `failed` ones could not be fitted, and so count as not significant. For a survey, `power` is the share that
        reached the precision, and `margin` is half the width of the typical interval.
        """
        frame = pd.DataFrame(self._rows)
        reached = frame.pop("reached").to_numpy()
        share = reached / self.replicates
        lower, upper = exact_limits(reached, self.replicates, 0.95)
        found = {"power": share, "lower": lower, "upper": upper, "se": np.sqrt(share * (1 - share) / self.replicates)}
        return pd.concat([frame.iloc[:, :2].assign(**found), frame.iloc[:, 2:]], axis=1)

    @property
    def needed(self) -> pd.DataFrame:
        """For each number of `animals`, the fewest `herds` that were tried and reached the target, and their `power`.

        They are missing if none reached it.
        """
        table = self.table
        first = table[table["power"] >= self.target].sort_values("herds").drop_duplicates("animals")
        frame = table[["animals"]].drop_duplicates().merge(first[["animals", "herds", "power"]], "left")
        return frame.astype({"herds": "Int64"})

    @property
    def herds_needed(self) -> int | None:
        """The fewest herds in `needed`, in both arms together; None if no design reached the target."""
        herds = self.needed["herds"].dropna()
        return int(herds.min()) if len(herds) else None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, the two tables and the notes in plain JSON types."""
        names = ("herds_needed", "target", "alpha", "replicates", "assumptions", "table", "needed")
        return plain({name: getattr(self, name) for name in names} | {"notes": self.origin.notes})


@keeps_to_jobs
def power(
    pilot: "Fit | None" = None,
    arm: str | None = None,
    *,
    ratio: float | None = None,
    difference: float | None = None,
    herds: int | Sequence[int] | None = None,
    animals: int | Sequence[int] | None = None,
    size_cv: float | None = None,
    randomise: str | None = None,
    herd: str | None = None,
    control: object = None,
    family: str | None = None,
    mean: float | None = None,
    herd_sd: float | None = None,
    dispersion: float | None = None,
    zero: float | Sequence[float] | None = None,
    zero_sd: float | None = None,
    prevalence: float | None = None,
    precision: float | None = None,
    icc: float | None = None,
    sensitivity: Accuracy | None = None,
    specificity: Accuracy | None = None,
    target: float = 0.8,
    alpha: float = 0.05,
    replicates: int = 1000,
    seed: int = 0,
    jobs: int | None = None,
) -> Power:
    """Find by simulation how many herds a two-arm trial needs, or a prevalence survey.

    Parameters
    ----------
    pilot
        A result of `fit` with a herd effect, whose model and estimates are taken as the truth.
    arm
        The pilot's column of treatments. Leave it out if the pilot had none.
    ratio, difference
        One of them is the effect to detect: the treated arm's mean over the control's, or less it. For a yes/no
        outcome the means are prevalences, so `ratio` is a risk ratio.
    herds
        The numbers of herds to try, in both arms together. By default the number that is needed is searched for.
    animals
        The numbers of animals in each herd to try. By default it is the pilot's average.
    size_cv
        How uneven the herds are: the SD of their sizes over the mean. By default it is the pilot's, or else 0.
    randomise
        `herds`, or `animals` within each herd. By default it is as in the pilot, or else `herds`.
    herd, control
        The pilot's grouping column that is the herd, by default the outermost; and the value of `arm` in the controls,
        by default the first.
    family, mean, herd_sd, dispersion
        Without a pilot, these are the family (`negbin` by default), the control arm's mean over all herds, and the SD
        between herds and the dispersion as `fit` reports them. A Gaussian outcome's dispersion is its residual SD.
    zero, zero_sd
        For a zero-inflated or hurdle family, these are the probability of its zero part over all herds, or a pair for
        the two arms, and that part's SD between herds, which is 0 by default.
    prevalence, precision, icc
        For a survey, these are the expected prevalence, the wanted half-width of its interval, and the correlation of
        two animals in one herd.
    sensitivity, specificity
        Those of a survey's test, as for `hs.prevalence`.
    target
        The power that is wanted, or for a survey the chance of reaching the precision.
    alpha
        The two-sided significance level. A survey's interval has the level 1 − alpha.
    replicates
        The number of trials or surveys to simulate for each design.
    seed
        The seed of that simulation.
    jobs
        The number of cores to use.

    Returns
    -------
    Power
        With `herds_needed`, and the power of each design in `table`.

    Raises
    ------
    HerdstatError
        If a value that the simulation needs is missing or out of range, or belongs to another kind of study.

    Examples
    --------
    >>> import herdstat as hs
    >>> trial = hs.power(family="gaussian", difference=0.5, herd_sd=0.3, dispersion=1, herds=[16, 24], animals=20)
    >>> trial.herds_needed
    24
    >>> hs.power(prevalence=0.2, precision=0.05, icc=0.1, animals=20).herds_needed
    48
    """
    given = locals()
    call = call_text(power, given)
    for name in ("target", "alpha"):
        require_proportion(name, given[name])
    require_whole("replicates", replicates, 2, _MOST_REPLICATES)
    require_seed(seed)
    study, assumptions = _study(given)
    animals = getattr(study, "animals", None) if animals is None else animals
    if animals is None:
        raise HerdstatError("Give animals: the number that will be sampled in each herd, or several numbers to try.")
    simulate = partial(study.simulate, alpha=alpha, replicates=replicates, seed=seed, jobs=jobs)
    per_herd = _numbers("animals", animals, study.fewest.animals)
    if herds is None:
        if len(set(assumptions.get("means", (0, 1)))) == 1 and len(set(assumptions.get("zero", ()))) < 2:
            raise HerdstatError("With no effect, no number of herds gives power. Give herds, to see the false alarms.")
        found = _searched(simulate, study, per_herd, target * replicates - 1e-9)
    else:
        sizes = [Size(*size[::-1]) for size in product(per_herd, _numbers("herds", herds, study.fewest.herds))]
        if len(sizes) > _MOST_DESIGNS or max(size.herds * size.animals for size in sizes) > MOST_ANIMALS:
            raise HerdstatError(f"The limits are {_MOST_DESIGNS} designs, and {MOST_ANIMALS:,} animals in each.")
        found = dict(zip(sizes, simulate(sizes), strict=True))
    return Power(
        origin=Origin(call, seed, *((pilot.origin.notes, pilot.origin.inputs) if pilot else ())),
        assumptions=assumptions,
        target=target,
        alpha=alpha,
        replicates=replicates,
        _rows=tuple(size._asdict() | found[size] for size in sorted(found, key=lambda size: size[::-1])),
    )


def _study(given: dict[str, Any]) -> tuple["Trial | PlannedSurvey", dict[str, Any]]:
    """With the `assumptions` of the result."""
    is_survey = given["prevalence"] is not None or given["precision"] is not None
    kind = list(_OPTIONS)[0 if is_survey else 2 if given["pilot"] is None else 1]
    for name in " ".join(_OPTIONS.values()).split():
        if given[name] is not None and name not in _OPTIONS[kind].split():
            raise HerdstatError(f"{name} does not apply to {kind}, which takes: {', '.join(_OPTIONS[kind].split())}.")
    size_cv = None if given["size_cv"] is None else require_number("size_cv", given["size_cv"], 0, 3)
    if is_survey:
        if given["icc"] is None:
            raise HerdstatError(
                "Give icc: how alike two animals of one herd are, from 0 to 1. From an earlier survey it is about "
                "(design effect − 1) / (animals in a herd − 1)."
            )
        for name in ("prevalence", "precision"):
            require_proportion(name, given[name])
        accuracies = checked_accuracies(given["sensitivity"], given["specificity"])
        stated = {name: given[name] for name in ("prevalence", "precision")}
        stated |= {"icc": require_number("icc", given["icc"], 0, 0.99), "size_cv": size_cv or 0.0}
        tested = dict(zip(("sensitivity", "specificity"), accuracies, strict=True))
        return PlannedSurvey(**stated, accuracies=accuracies), stated | tested

    # Only a trial needs the compiled models.
    from herdstat.sizing.trial import piloted_trial, stated_trial

    ratio, difference, randomise = given["ratio"], given["difference"], given["randomise"]
    if (ratio is None) == (difference is None):
        raise HerdstatError("Give the effect to detect, as either a ratio of the arms' means or their difference.")
    if randomise is not None:
        require_choice("randomise", randomise, ("herds", "animals"))
    design: dict[str, Any] = {
        "ratio": 1.0 if ratio is None else require_number("ratio", ratio, 1e-6, 1e6),
        "difference": 0.0 if difference is None else require_number("difference", difference, -1e9, 1e9),
        "within_herds": None if randomise is None else randomise == "animals",
        "size_cv": size_cv,
    }
    trial: Trial
    if given["pilot"] is None:
        truth = {name: given[name] for name in ("mean", "herd_sd", "dispersion", "zero", "zero_sd")}
        trial = stated_trial(given["family"] or "negbin", **truth, **design)
    else:
        trial = piloted_trial(given["pilot"], given["arm"], given["herd"], given["control"], **design)
    return trial, trial.assumptions


def _numbers(option: str, given: Any, least: int) -> list[int]:
    is_list = hasattr(given, "__len__") and not isinstance(given, str)
    if is_list and not 0 < len(given) <= _MOST_DESIGNS:
        raise HerdstatError(f"{option} must hold from 1 to {_MOST_DESIGNS} numbers.")
    for number in given if is_list else [given]:
        require_whole(option, number, least, MOST_ANIMALS // 8)
    return sorted(set(map(int, given if is_list else [given])))


def _searched(
    simulate: Callable[[list[Size]], list[dict[str, Any]]],
    study: "Trial | PlannedSurvey",
    animals: list[int],
    enough: float,
) -> dict[Size, dict[str, Any]]:
    """Double the herds until the target is reached, then halve the gap until it is within the Monte Carlo error."""
    found: dict[Size, dict[str, Any]] = {}

    def following(count: int) -> int | None:
        tried = {size.herds: row["reached"] >= enough for size, row in found.items() if size.animals == count}
        high = min((herds for herds, is_enough in tried.items() if is_enough), default=None)
        if high is None:
            herds = min(
                2 * max(tried, default=_FIRST_SEARCHED // 2), study.most_searched, MOST_ANIMALS // count // 2 * 2
            )
            return None if herds in tried else herds
        low = max((herds for herds in tried if herds < high), default=study.fewest.herds - study.step)
        return None if high - low <= max(study.step, 0.04 * high) else (low + high) // 2 // study.step * study.step

    while sizes := [Size(herds, count) for count in animals if (herds := following(count))]:
        found |= zip(sizes, simulate(sizes), strict=True)
    return found
