"""How far an expert can be trusted: learned from herds whose outcomes are known, and applied to new opinions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri, softmax

from herdstat.errors import HerdstatError, did_you_mean
from herdstat.risk.animals import Animals
from herdstat.risk.estimates import Parameters
from herdstat.risk.herd_effects import CELLS, MIDDLES, EffectGrid, Ratings, log_chance
from herdstat.risk.opinions import UNNAMED
from herdstat.risk.settings import Nouns
from herdstat.runtime.arrays import Floats, Ints

Trust = float | Mapping[str, float] | None

_TRUSTS = np.linspace(0, 1, 51)
_CLEARLY_REVERSED = 3.0  # in log-likelihood
_CHOOSING = (
    "Give trust (--trust in the command), the correlation between the expert's judgement and the true risk: 0 "
    "ignores the expert, 0.3 suits an untested one, 0.6 one who puts 7 of 10 {0} in the right half, and 1 one who is "
    "never wrong. Or fit the model with the expert's opinions on its own {0}, and it learns the trust."
)


@dataclass(frozen=True)
class Expert:
    """One expert on one scale."""

    name: str
    levels: int
    herds: int
    trust: float
    lower: float
    upper: float
    cuts: list[float]
    """Between the levels, as normal scores."""
    seems_reversed: bool
    posterior: list[tuple[float, float]]
    """Each trust that is not ruled out, with its probability."""

    def __post_init__(self) -> None:
        is_usable = self.posterior and all(0 <= trust <= 1 and 0 < chance <= 1 for trust, chance in self.posterior)
        if not is_usable or len(self.cuts) != self.levels - 1 or not (np.diff(self.cuts) > 0).all():
            raise ValueError("an expert's trust or cuts are out of range")


def require_trust(trust: Trust) -> None:
    for value in trust.values() if isinstance(trust, Mapping) else [] if trust is None else [trust]:
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise HerdstatError(f"trust must be a number from 0 to 1, or one for each expert, not {value!r}.")


def learn_experts(estimate: Parameters, animals: Animals, opinions: pd.DataFrame) -> tuple[Expert, ...]:
    """Only the opinions on the herds of `animals` count."""
    if opinions.empty or (opinions := opinions[animals.sizes[opinions["herd"]] > 0]).empty:
        return ()
    grid = EffectGrid(estimate)
    herds, places = np.unique(opinions["herd"], return_inverse=True)
    rows = np.flatnonzero(np.isin(animals.herd, herds))
    rows = rows[np.argsort(animals.herd[rows], kind="stable")]
    logs = grid.log_likelihoods(animals, rows, np.searchsorted(herds, animals.herd[rows]))[:, 0]
    # In place, as a nation's herds make it large; and with a floor, as underflow is slow.
    logs += grid.log_prior
    logs -= logs.max(axis=1, keepdims=True)
    beliefs, level = np.exp(np.maximum(logs, -100.0, out=logs), out=logs), opinions["level"].to_numpy()
    return tuple(
        _learn(str(name), int(levels), level[own], places[own], beliefs, grid.scores[0])
        for (name, levels), own in sorted(opinions.groupby(["expert", "levels"]).indices.items())
    )


def _learn(name: str, levels: int, level: Ints, herd: Ints, beliefs: Floats, scores: Floats) -> Expert:
    """`beliefs` is (herds, cells): in proportion to where each herd's effect lies, by its animals alone."""
    # Whatever the trust, what the expert sees is standard normal, so the levels' shares fix the cuts.
    counts = np.bincount(level - 1, minlength=levels) + 0.5
    edges, trusts = ndtri(np.append(0, counts.cumsum()) / counts.sum()), np.append(_TRUSTS, -_TRUSTS[5::5])
    loglik = np.zeros(len(trusts))
    for given in np.unique(level):
        chances = np.exp(np.maximum(log_chance(scores[:, None], edges[given - 1], edges[given], trusts), -100.0))
        loglik += np.log(beliefs[herd[level == given]] @ chances).sum(axis=0)
    if_right, prior = loglik[: len(_TRUSTS)], np.ones(len(_TRUSTS))
    prior[0] = prior[1:].sum()  # half is on an expert who knows nothing, so that a few lucky guesses earn little
    posterior = softmax(if_right + np.log(prior))
    trust, seems_reversed = float(posterior @ _TRUSTS), bool(loglik.max() - if_right.max() > _CLEARLY_REVERSED)
    lower, upper = _TRUSTS[np.searchsorted(posterior.cumsum(), [0.025, 0.975])].round(2).tolist()
    likely = [pair for pair in zip(_TRUSTS.round(2).tolist(), posterior.tolist(), strict=True) if pair[1] > 1e-6]
    cuts = edges[1:-1].tolist()
    return Expert(name, levels, len(level), trust, min(lower, trust), max(upper, trust), cuts, seems_reversed, likely)


def equal_slices(n_herds: int, herd: Ints, lowest: Ints, highest: Ints, levels: int) -> Ratings:
    """For herds that certainly lie in the levels `lowest` to `highest`."""
    spans, kind = np.unique((lowest - 1) * (levels + 1) + highest, return_inverse=True)
    lower, upper = ndtri(np.array(np.divmod(spans, levels + 1)) / levels)[:, :, None]
    return Ratings.of(n_herds, herd, kind, log_chance(MIDDLES, lower, upper, 1.0))


def rate_herds(
    opinions: pd.DataFrame, experts: Sequence[Expert], trust: Trust, labels: Sequence[str], nouns: Nouns
) -> tuple[Ratings, list[str]]:
    """What the opinions say, and sentences on how they count. Of one expert's scales for a herd, only the finest does.

    A learned trust is uncertain, so an opinion's likelihood is averaged over its posterior.
    """
    finest = opinions.sort_values("levels", kind="stable").drop_duplicates(["herd", "expert"], keep="last")
    notes, names = [], sorted(finest["expert"].unique())
    if len(finest) < len(opinions):
        notes.append(f"Where an expert scored one {nouns.herd} on several scales, the finest was used.")
    for name in trust if isinstance(trust, Mapping) else ():
        if name not in names:
            raise HerdstatError(f"trust names '{name}', who gave no opinion.{did_you_mean(str(name), names)}")
    herd, level, kind = finest["herd"].to_numpy(), finest["level"].to_numpy(), np.zeros(len(finest), int)
    logs, floor, ceiling = list[Floats](), np.full(len(labels), -np.inf), np.full(len(labels), np.inf)
    for (name, levels), rows in sorted(finest.groupby(["expert", "levels"]).indices.items()):
        stated = trust.get(name) if isinstance(trust, Mapping) else trust
        edges, who = ndtri(np.arange(levels + 1) / levels), "The expert" if name == UNNAMED else f"'{name}'"
        if stated is None:
            expert = _learned(name, levels, experts, nouns)
            edges[1:-1], posterior = expert.cuts if expert.levels == levels else edges[1:-1], expert.posterior
            source = f"{expert.trust:.2f} ({expert.lower:.2f} to {expert.upper:.2f}) on the scale of {levels}, learned "
            source += f"from {expert.herds:,} {nouns.herds}"
            source += "" if expert.name == name else f" scored by '{expert.name}'"
            source += "" if expert.levels == levels else f" on a scale of {expert.levels}"
        else:
            posterior = [(stated, 1.0)]
            source = f"{stated:.2f} on the scale of {levels}, as stated, with levels of equal size"
        notes.append(f"{who} has a trust of {source}.")
        given, places = np.unique(level[rows], return_inverse=True)
        trusts, chances = np.transpose(posterior)
        kind[rows] = len(logs) + places
        logs += [logsumexp(log_chance(MIDDLES[:, None], edges[at - 1], edges[at], trusts), 1, chances) for at in given]
        if stated == 1:
            np.maximum.at(floor, herd[rows], edges[level[rows] - 1])
            np.minimum.at(ceiling, herd[rows], edges[level[rows]])
    if (clash := floor >= ceiling).any():
        raise HerdstatError(
            f"The experts disagree on {nouns.herd} '{labels[int(clash.argmax())]}', so they cannot all be right, as a "
            "trust of 1 says. Give a trust below 1."
        )
    return Ratings.of(len(labels), herd, kind, np.reshape(logs, (-1, CELLS))), notes


def learned_for(name: str, experts: Sequence[Expert]) -> list[Expert]:
    """One for each scale. Opinions that name nobody are taken to be those of the model's only expert."""
    if name == UNNAMED and len({expert.name for expert in experts}) == 1:
        return list(experts)
    return [expert for expert in experts if expert.name.casefold() == name.casefold()]


def _learned(name: str, levels: int, experts: Sequence[Expert], nouns: Nouns) -> Expert:
    if own := learned_for(name, experts):
        return max(own, key=lambda expert: (expert.levels == levels, expert.herds, expert.levels))
    names, advice = sorted({expert.name for expert in experts}), _CHOOSING.format(nouns.herds)
    if not experts:
        raise HerdstatError(f"This model has not learned how far to trust these opinions. {advice}")
    whose = "These opinions have no column 'expert'" if name == UNNAMED else f"The expert '{name}' is new"
    raise HerdstatError(f"{whose}, and the model learned a trust only for: {', '.join(names[:12])}. {advice}")
