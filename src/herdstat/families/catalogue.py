"""The families that users name."""

import numpy as np

from herdstat.errors import HerdstatError, require_choice
from herdstat.families.betabinomial import BetaBinomial
from herdstat.families.binomial import Binomial
from herdstat.families.compois import ConwayMaxwellPoisson
from herdstat.families.family import Family
from herdstat.families.gamma import Gamma
from herdstat.families.gaussian import Gaussian
from herdstat.families.hurdle import HurdleNegativeBinomial, HurdlePoisson
from herdstat.families.inflated import InflatedNegativeBinomial, InflatedPoisson
from herdstat.families.lognormal import LogNormal
from herdstat.families.negbin import NegativeBinomial
from herdstat.families.negbin1 import LinearNegativeBinomial
from herdstat.families.ordinal import Ordinal
from herdstat.families.poisson import Poisson
from herdstat.families.tweedie import Tweedie
from herdstat.runtime.arrays import Floats

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        LogNormal(),
        Gamma(),
        Tweedie(),
        Binomial(),
        BetaBinomial(),
        Ordinal(),
        Poisson(),
        NegativeBinomial(),
        LinearNegativeBinomial(),
        ConwayMaxwellPoisson(),
        InflatedPoisson(),
        InflatedNegativeBinomial(),
        HurdlePoisson(),
        HurdleNegativeBinomial(),
    )
}

_NAMES_ELSEWHERE = {
    "negbin": ("nbinom2", "nbinom", "nb", "nb2", "negativebinomial", "negative.binomial", "negative binomial"),
    "negbin1": ("nbinom1", "nb1"),
    "hurdle-negbin": ("truncated_nbinom2", "hurdle", "hurdle_negbinomial"),
    "hurdle-poisson": ("truncated_poisson",),
    "zinb": ("zero_inflated_negbinomial", "zeroinfl"),
    "zip": ("zero_inflated_poisson",),
    "gaussian": ("normal", "linear"),
    "binomial": ("logistic", "logit", "bernoulli"),
    "betabinomial": ("quasibinomial",),
    "ordinal": ("cumulative", "clm", "clmm", "polr"),
    "compois": ("cmp", "genpois"),
}


COUNT_MODELS = ("poisson", "negbin", "zip", "zinb", "hurdle-poisson", "hurdle-negbin")
"""Those of Chipeta et al. (2014), each after the ones that it contains."""
USUAL = "negbin"
_AMOUNTS = ("gaussian", "lognormal", "gamma")
_LARGE_COUNT = 20  # from here a count's probability and an amount's density are on one scale


def suited_to(values: Floats | None, has_trials: bool, is_exposed: bool) -> tuple[str, ...]:
    """The families whose likelihoods can be compared on this outcome. `values` is None for one that is yes or no.

    `is_exposed` says that there is an offset or a multiplier, which take a log link.
    """
    if has_trials or values is None or (values.max() == 1 and np.isin(values, (0, 1)).all() and not is_exposed):
        return ("binomial", "betabinomial") if has_trials else ("binomial",)
    least, amounts = values.min(), _AMOUNTS[is_exposed:]
    if least < 0:
        return ("gaussian",)
    if (np.rint(values) == values).all():
        return COUNT_MODELS + (amounts if least >= _LARGE_COUNT and not is_exposed else ())
    return amounts if least > 0 else ("tweedie",)


def family_named(name: str) -> Family:
    for ours, theirs in _NAMES_ELSEWHERE.items():
        if isinstance(name, str) and name.casefold() in theirs:
            raise HerdstatError(
                f"family cannot be {name!r}. Did you mean '{ours}'? Choose from: {', '.join(FAMILIES)}."
            )
    require_choice("family", name, FAMILIES)
    return FAMILIES[name]
