"""`hs.plan`: how many samples a reliable mean takes, and how precise a study of agreement would be."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from herdstat.agreement.design import REPEATS, Design, lay_out, parents_in, stated_truth
from herdstat.agreement.moments import Truth
from herdstat.agreement.replicates import MOST_REPLICATES, Experiment, replicate
from herdstat.agreement.result import Agreement
from herdstat.data.checks import Names, as_names
from herdstat.errors import HerdstatError, require_choice, require_proportion, require_whole
from herdstat.families.catalogue import USUAL
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin, Result, plain
from herdstat.runtime.threads import keeps_to_jobs

_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(Result):
    """How many samples a reliable mean takes, and how precise some designs would be. `hs.plan` returns this."""

    view: ClassVar[str] = "agreement.plan"

    differ: tuple[str, ...]
    """The factors in which two means differ."""
    over: tuple[str, ...]
    """What each mean is over; empty for plain repeats."""
    between: float
    """The correlation of a sample in one mean with a sample in the other."""
    within: float
    """The correlation of two samples in the same mean."""
    target: float
    """The reliability that is wanted."""
    sizes: tuple[int, ...]
    """The numbers of samples that `table` shows."""
    candidates: tuple[Mapping[str, Any], ...]
    """The rows of `designs`."""
    replicates: int
    """How many studies were simulated for each design."""
    pilot: Agreement | None
    """The ICC that the plan rests on; None if variances were stated."""

    def reliability(self, samples: float) -> float:
        """Return the correlation of two means of this many samples each."""
        return samples * self.between / (1 + (samples - 1) * self.within)

    @property
    def ceiling(self) -> float:
        """The reliability that no number of samples passes."""
        return self.between / self.within if self.within else 0.0

    @property
    def samples_needed(self) -> int | None:
        """The fewest samples that reach the target; None if it is out of reach."""
        if self.between >= self.target:
            return 1
        gain = self.between - self.target * self.within
        return math.ceil(self.target * (1 - self.within) / gain - 1e-9) if gain > 1e-12 else None

    @property
    def table(self) -> pd.DataFrame:
        """The `reliability` of a mean of each number of `samples`."""
        sizes = sorted({*self.sizes, self.samples_needed or self.sizes[0]})
        return pd.DataFrame({"samples": sizes, "reliability": list(map(self.reliability, sizes))})

    @property
    def designs(self) -> pd.DataFrame:
        """For each candidate design, the mean width of the ICC's 95% interval, with its Monte Carlo error."""
        return pd.DataFrame(self.candidates, columns=["design", "samples", "width", "width_se", "failed"])

    def to_dict(self) -> dict[str, Any]:
        """Return the answer, the two tables, any check that the pilot failed, and the notes in plain JSON types."""
        names = ("differ", "target", "samples_needed", "ceiling", "table", "designs")
        found = {name: getattr(self, name) for name in names}
        found["misfit"] = [test.verdict for test in self.pilot.checks.tests if not test.passed] if self.pilot else []
        return plain({"over": self.over or [REPEATS], **found, "notes": self.origin.notes})


@keeps_to_jobs
def plan(
    pilot: Agreement | None = None,
    *,
    over: Names = None,
    target: float = 0.8,
    samples: Sequence[int] | None = None,
    designs: Sequence[Design] | Design | None = None,
    variances: Mapping[str, float] | None = None,
    differ: Names = None,
    family: str | None = None,
    intercept: float = 0.0,
    dispersion: float | None = None,
    replicates: int = 100,
    seed: int = 0,
    jobs: int | None = None,
) -> Plan:
    """Find how many samples make a mean reliable, and how precise candidate designs would make an ICC.

    Parameters
    ----------
    pilot
        A result of `icc`. Without one, state `variances`, `family`, `intercept` and `dispersion` as for `icc_study`.
    over
        What the mean is over: `"repeats"`, or a factor such as days or samplers. It must be said, because more repeats
        never average out one sampler's effect.
    target
        The reliability that is wanted, which is the correlation between two such means.
    samples
        The numbers of samples to tabulate. By default they are some from 1 to 20.
    designs
        Candidate designs, as for `icc_study`, for which the width of the ICC's interval is found by simulation.
    differ
        The factors in which two means differ. By default they are the pilot's.
    replicates
        The number of data sets to simulate for each design.
    seed
        The seed of that simulation.
    jobs
        The number of cores to use.

    Returns
    -------
    Plan
        With `samples_needed`, the `ceiling` that no number of samples passes, and the frames `table` and `designs`.

    Raises
    ------
    HerdstatError
        If neither or both of a pilot and variances are given, or `over` is missing or names what is being measured.

    Examples
    --------
    >>> import herdstat as hs
    >>> hs.plan(variances={"pen": 1.0}, intercept=1, dispersion=2, over="repeats").samples_needed
    4
    """
    call = call_text(plan, locals())
    require_proportion("target", target)
    require_whole("replicates", replicates, 2, MOST_REPLICATES)
    sizes = tuple(np.atleast_1d(() if samples is None else samples).tolist()) or _SIZES
    for size in sizes:
        require_whole("samples", size, 1, 1_000_000)
    designs = list[Any](designs if isinstance(designs, list | tuple) else [] if designs is None else [designs])
    parents = {child: parent for design in designs for child, parent in parents_in(design).items()}
    if isinstance(pilot, Agreement) and variances is None:
        if family not in (None, USUAL, pilot.fit.family) or intercept != 0 or dispersion is not None:
            raise HerdstatError("A pilot has its own family, intercept and dispersion. State them only with variances.")
        truth, names = pilot.truth, as_names(pilot.pairing.differ if differ is None else differ)
    elif pilot is None and variances is not None:
        truth, names = stated_truth(variances, family or USUAL, intercept, dispersion, parents), as_names(differ)
    else:
        raise HerdstatError("Give either a pilot, which is a result of hs.icc, or the variances to plan with.")
    for name in names:
        require_choice("differ", name, truth.factors)
    if not as_names(over) and not designs:
        usable = [
            name
            for name in truth.factors
            if name != truth.rater_column and any(each.factors.isdisjoint({*names, name}) for each in truth.sources)
        ]
        choices = ", ".join([REPEATS, *usable])
        raise HerdstatError(f"Say what the mean is over, since each averages out another part. over can be: {choices}.")
    for name in as_names(over):
        require_choice("over", name, [REPEATS, *truth.factors])
    averaged = tuple(name for name in as_names(over) if name != REPEATS)
    if all(not source.factors.isdisjoint({*names, *averaged}) for source in truth.sources):
        raise HerdstatError(
            f"Two means over different levels of {' and '.join(averaged or names)} share nothing, because that is "
            "what is being measured, so they cannot agree. over is for the repeats, days or samplers of one subject. "
            "To find how many subjects a study of agreement needs, give designs, as in "
            "designs=[{'pen': 30, 'vet': 2}]."
        )
    candidates = _widths(truth, names, designs, replicates, seed, jobs)

    notes = ["The pilot's estimates are taken as true; its interval shows how far off they may be."] if pilot else []
    inputs = inputs_of(*designs) + (pilot.origin.inputs if pilot else ())
    notes += pilot.origin.notes if pilot else ()
    return Plan(
        origin=Origin(call, seed if designs else None, tuple(notes), inputs),
        differ=names,
        over=averaged,
        between=truth.moments({*names, *averaged}).correlation,
        within=truth.moments(averaged).correlation,
        target=target,
        sizes=sizes,
        candidates=candidates,
        replicates=replicates,
        pilot=pilot,
    )


def _widths(
    truth: Truth, differ: tuple[str, ...], designs: list[Design], replicates: int, seed: int, jobs: int | None
) -> tuple[dict[str, Any], ...]:
    if not designs:
        return ()
    # A factor that appears only inside others, such as pens numbered within dairies, is nested in them.
    alone = {source.columns[0] for source in truth.sources if len(source.columns) == 1}
    parents = {}
    for source in sorted(truth.sources, key=lambda source: -len(source.factors)):
        last, above = source.columns[-1], sorted(source.factors - {source.columns[-1]})
        if above and (last not in alone or len(source.columns) == 1):
            parents[last] = source.columns[-2] if len(source.columns) > 1 else above[0]
    layouts = [lay_out(design, truth.factors, parents | parents_in(design)) for design in designs]
    experiments = [Experiment(layout, truth, differ, ("reml",), "profile", seed) for layout in layouts]
    rows = []
    for layout, results in zip(layouts, replicate(experiments, replicates, jobs), strict=True):
        widths = pd.Series(results[:, 0, 2] - results[:, 0, 1])
        rows.append(
            {"design": layout.name, "samples": len(layout.rows), "width": widths.mean(), "width_se": widths.sem()}
            | {"failed": int(widths.isna().sum())}
        )
    return tuple(rows)
