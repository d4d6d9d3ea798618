"""Simulated antibody results, on the design of Eze and others (2019)."""

import numpy as np
import pandas as pd

from herdstat.runtime.seeds import generator

_YEARS = np.arange(2007, 2011)
# Herds; mean percent positivity by year; chances of vaccinating, of a persistently infected animal, of being dairy.
_KINDS = [
    (6, (86, 90, 93, 91), 0.95, 0.5, 0.05),
    (12, (69, 66, 71, 67), 0.4, 0.7, 0.25),
    (7, (24, 52, 76, 82), 0.7, 0.8, 0.25),
    (14, (50, 45, 41, 36), 0.2, 0.1, 0.45),
]
_LATE_HERDS = 4


def simulated_antibodies(seed: int = 0) -> pd.DataFrame:
    """Simulated BVD antibody results (`pp`, percent positivity) of the animals in 39 herds, from 2007 to 2010.

    The herds are of four kinds: high, medium, rising and falling. Four joined a year late. Calves of up to 12 months
    carry their dams' antibodies, and should be left out.
    """
    random = generator(seed)
    kinds = random.permutation(np.repeat(np.arange(len(_KINDS)), [kind[0] for kind in _KINDS]))
    late = random.choice(len(kinds), _LATE_HERDS, replace=False)
    visits = []
    for herd, kind in enumerate(kinds):
        _, course, *chances = _KINDS[kind]
        vaccinates, infected, dairy = random.random(3) < chances
        first_vaccinated, infected_year = random.choice(_YEARS[:3]), random.choice(_YEARS[1:])
        size, level = random.integers(90, 220) if dairy else random.integers(40, 130), random.normal(0, 2.5)
        for year, mean in list(zip(_YEARS, course, strict=True))[int(herd in late) :]:
            age = np.where(random.random(size) < 0.3, random.integers(1, 13, size), random.integers(13, 121, size))
            herd_mean = mean + level + random.normal(0, 2.5)
            result = random.normal(np.where(age > 12, herd_mean, 110 - 8 * age), 16)
            visit = {
                "herd": f"H{herd + 1:02}",
                "year": year,
                "age_months": age,
                "pp": np.maximum(result, 0).round(1),
                "production": "dairy" if dairy else "beef",
                "vaccinated": "yes" if vaccinates and year >= first_vaccinated else "no",
                "pi_found": "yes" if infected and year == infected_year else "no",
            }
            visits.append(pd.DataFrame(visit))
    return pd.concat(visits, ignore_index=True)
