"""Give each opinion its slice and its trust: as the user states it, or as the model learned it."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import ndtri

from herdstat.errors import HerdstatError, did_you_mean
from herdstat.risk.opinions import UNNAMED
from herdstat.risk.scoring.ratings import Ratings
from herdstat.risk.trust import Expert
from herdstat.runtime.arrays import Ints

Trust = float | Mapping[str, float] | None

_CHOOSING = (
    "Give trust (--trust in the command), the correlation between the expert's judgement and the herds' true risk: 0 "
    "ignores the expert, 0.3 suits an untested one, 0.6 one who puts 7 of 10 herds in the right half, and 1 one who is "
    "never wrong. Or fit the model with the expert's opinions on its own herds, and it learns the trust."
)


def require_trust(trust: Trust) -> None:
    for value in trust.values() if isinstance(trust, Mapping) else [] if trust is None else [trust]:
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise HerdstatError(f"trust must be a number from 0 to 1, or one for each expert, not {value!r}.")


def equal_slices(herd: Ints, lowest: Ints, highest: Ints, levels: int) -> Ratings:
    """Herds that certainly lie in the levels `lowest` to `highest`."""
    return Ratings(herd, ndtri((lowest - 1) / levels), ndtri(highest / levels), np.ones(len(herd)))


def weigh(
    opinions: pd.DataFrame, experts: Sequence[Expert], trust: Trust, labels: Sequence[str]
) -> tuple[Ratings, list[str]]:
    """The opinions that count, and sentences on how. Of one expert's scales for a herd, only the finest does."""
    finest = opinions.sort_values(["levels", "expert"], kind="stable").drop_duplicates(["herd", "expert"], keep="last")
    notes = ["Where an expert scored a herd on several scales, the finest was used."] * (len(finest) < len(opinions))
    names = sorted(set(finest["expert"]))
    for name in trust if isinstance(trust, Mapping) else ():
        if name not in names:
            raise HerdstatError(f"trust names '{name}', who gave no opinion.{did_you_mean(str(name), names)}")
    level, (lower, upper, trusts) = finest["level"].to_numpy(), np.empty((3, len(finest)))
    for (name, levels), rows in finest.groupby(["expert", "levels"]).indices.items():
        stated = trust.get(str(name)) if isinstance(trust, Mapping) else trust
        edges, who = ndtri(np.arange(int(levels) + 1) / int(levels)), "The expert" if name == UNNAMED else f"'{name}'"
        if stated is None:
            expert = _learned(str(name), int(levels), experts)
            edges[1:-1] = expert.cuts if expert.levels == levels else edges[1:-1]
            source = f"learned from {expert.herds:,} herds" + f" scored by '{expert.name}'" * (expert.name != name)
            source += f" on a scale of {expert.levels}" * (expert.levels != levels)
            stated = expert.trust
        else:
            source = "as stated, with levels of equal size"
        lower[rows], upper[rows], trusts[rows] = edges[level[rows] - 1], edges[level[rows]], stated
        notes.append(f"{who} has a trust of {stated:.2f} on the scale of {levels}, {source}.")
    ratings = Ratings(finest["herd"].to_numpy(), lower, upper, trusts)
    _require_agreement(ratings, labels)
    return ratings, notes


def learned_for(name: str, experts: Sequence[Expert]) -> list[Expert]:
    """One for each scale. Opinions that name nobody are taken to be those of the model's only expert."""
    own = [expert for expert in experts if expert.name.casefold() == name.casefold()]
    return own or list(experts) * (name == UNNAMED and len({expert.name for expert in experts}) == 1)


def _learned(name: str, levels: int, experts: Sequence[Expert]) -> Expert:
    names = sorted({expert.name for expert in experts})
    if own := learned_for(name, experts):
        return max(own, key=lambda expert: (expert.levels == levels, expert.herds, expert.levels))
    if not experts:
        raise HerdstatError(f"This model has not learned how far to trust these opinions. {_CHOOSING}")
    whose = "These opinions have no column 'expert'" if name == UNNAMED else f"The expert '{name}' is new"
    raise HerdstatError(f"{whose}, and the model learned a trust only for: {', '.join(names[:12])}. {_CHOOSING}")


def _require_agreement(ratings: Ratings, labels: Sequence[str]) -> None:
    certain = ratings.trust == 1
    floor, ceiling = np.full(len(labels), -np.inf), np.full(len(labels), np.inf)
    np.maximum.at(floor, ratings.herd[certain], ratings.lower[certain])
    np.minimum.at(ceiling, ratings.herd[certain], ratings.upper[certain])
    if (clash := floor >= ceiling).any():
        raise HerdstatError(
            f"The experts disagree on herd '{labels[int(clash.argmax())]}', so they cannot all be right, as a trust of "
            "1 says. Give a trust below 1."
        )
