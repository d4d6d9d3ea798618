"""How often a prevalence survey would be as precise as wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from herdstat.engine.survey import Survey, true_prevalence
from herdstat.families.accuracy import Accuracy, value_of
from herdstat.runtime.arrays import Floats
from herdstat.runtime.parallel import in_ranges, parallel_map
from herdstat.runtime.seeds import generator
from herdstat.sizing.design import Size

_HERDS_PER_BATCH = 200_000


@dataclass(frozen=True)
class PlannedSurvey:
    prevalence: float
    precision: float
    icc: float
    accuracies: tuple[Accuracy, Accuracy]
    size_cv: float

    step: ClassVar[int] = 1
    fewest: ClassVar[Size] = Size(2, 1)
    most_searched: ClassVar[int] = 20_000

    def simulate(
        self, sizes: Sequence[Size], alpha: float, replicates: int, seed: int, jobs: int | None
    ) -> list[dict[str, Any]]:
        rows = []
        for size in sizes:
            batches = in_ranges(range(replicates), _HERDS_PER_BATCH // size.herds)
            found = parallel_map(partial(self._margins, size, 1 - alpha, seed), batches, jobs=jobs, label="Simulating")
            margins = np.concatenate(found)
            rows.append({"reached": int((margins <= self.precision).sum()), "margin": float(np.median(margins))})
        return rows

    def _margins(self, size: Size, level: float, seed: int, surveys: range) -> Floats:
        """Half the width of each survey's interval, as `hs.prevalence` finds it. Herds' prevalences are beta."""
        random, count = generator(seed, surveys.start), len(surveys)
        tested, total = np.tile(size.of_herds(self.size_cv), count), 1 / max(self.icc, 1e-9) - 1
        true = random.beta(self.prevalence * total, (1 - self.prevalence) * total, len(tested))
        sensitivity, specificity = map(value_of, self.accuracies)
        positive = random.binomial(tested, true * sensitivity + (1 - true) * (1 - specificity))
        animals, herds = np.concatenate([positive, tested - positive]).astype(float), np.arange(len(tested))
        survey = Survey(np.tile(herds, 2), herds // size.herds, count, animals, np.ones(len(animals)), level)
        with np.errstate(divide="ignore", invalid="ignore"):
            found = survey.proportion(np.arange(len(animals)) < len(tested))
            if self.accuracies != (1, 1):
                found = true_prevalence(found, survey.upper_without_cases(), self.accuracies, level)
        return (found.upper - found.lower) / 2
