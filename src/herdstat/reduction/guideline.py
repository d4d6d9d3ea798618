"""The targets, thresholds and verdicts of the WAAVP's guideline (Kaplan et al. 2023)."""

import re
from dataclasses import dataclass, replace

import numpy as np

from herdstat.errors import HerdstatError, did_you_mean, require_choice, require_proportion
from herdstat.runtime.arrays import Floats

SUSCEPTIBLE, LOW_RESISTANT, RESISTANT, INCONCLUSIVE = "susceptible", "low resistant", "resistant", "inconclusive"
FEWEST_ANIMALS = 5


@dataclass(frozen=True)
class Standard:
    """What a drug should achieve, and the negative binomial shapes that are typical of the counts."""

    subject: str
    target: float
    threshold: float
    clinical_threshold: float
    shape_before: float
    shape_after: float


# By host and drug, with the values of the guideline authors' R package, bayescount.
_STANDARDS = {
    "cattle": {"": Standard("cattle", 0.99, 0.95, 0.90, 1.1, 0.4)},
    "sheep": {"": Standard("sheep", 0.99, 0.95, 0.90, 1.4, 0.8)},
    "goat": {"": Standard("goats", 0.99, 0.95, 0.90, 3.8, 2.4)},
    "horse": {
        "macrocyclic lactone": Standard(
            "macrocyclic lactones and cyathostomins in horses", 0.999, 0.96, 0.92, 1.3, 0.5
        ),
        "benzimidazole": Standard("benzimidazoles and cyathostomins in horses", 0.99, 0.95, 0.90, 1.3, 0.5),
        "pyrantel": Standard("pyrantel and cyathostomins in horses", 0.98, 0.88, 0.80, 1.3, 0.5),
    },
    "foal": {"": Standard("Parascaris in foals", 0.999, 0.95, 0.90, 1.1, 1.0)},
    "pig": {
        "benzimidazole": Standard("benzimidazoles and Oesophagostomum in pigs", 0.99, 0.93, 0.88, 0.8, 0.8),
        "ivermectin": Standard("ivermectin and Oesophagostomum in pigs", 0.95, 0.85, 0.80, 0.8, 0.8),
    },
}
_HOSTS = {spelling: host for host in _STANDARDS for spelling in (host, f"{host}s")}
_HOSTS |= dict.fromkeys(("cow", "cows", "calf", "calves"), "cattle") | dict.fromkeys(("lamb", "lambs"), "sheep")
_HOSTS |= {"pony": "horse", "ponies": "horse", "swine": "pig"}
_DRUGS = {
    "macrocyclic lactone": r"macrocyclic[ _-]lactones?|ml|ivm|mox|[a-z]*(mectin|dectin)",
    "benzimidazole": r"benzimidazoles?|bz|fbz|abz|[a-z]*(bendazole|fendazole)",
    "pyrantel": r"pyrantel( (pamoate|embonate|tartrate))?|pyr",
    "ivermectin": r"ivermectin|ivm",
}


def standard_for(host: object, drug: object, protocol: str, target: float | None, threshold: float | None) -> Standard:
    """The guideline's standard with the protocol's `threshold`, or the stated one, which has no subject."""
    require_choice("protocol", protocol, ("research", "clinical"))
    for name, value in (("target", target), ("threshold", threshold)):
        if value is not None:
            require_proportion(name, value)
    is_stated = target is not None and threshold is not None
    if host is None and not is_stated:
        raise HerdstatError(
            f"Say which animals these are, since the guideline's thresholds differ. host can be: "
            f"{', '.join(_STANDARDS)}. For any other, state both target and threshold, such as 0.99 and 0.95."
        )
    # Cattle's counts vary most, so they stand in for a host that is not named.
    name = _host("cattle" if host is None else host)
    by_drug = _STANDARDS[name]
    found = next(iter(by_drug.values())) if "" in by_drug or is_stated else by_drug[_drug(name, drug)]
    if protocol == "clinical":
        found = replace(found, threshold=found.clinical_threshold)
    if target or threshold:
        found = replace(found, subject="", target=target or found.target, threshold=threshold or found.threshold)
    if found.threshold >= found.target:
        raise HerdstatError(f"The lower threshold, {found.threshold:g}, must be below the target, {found.target:g}.")
    return found


def verdicts(lower: Floats, upper: Floats, target: Floats, threshold: Floats) -> np.ndarray:
    """Without an interval there is no conclusion."""
    falls_short, is_enough = upper < target, lower >= threshold
    cases = [falls_short & is_enough, falls_short, is_enough]
    return np.select(cases, [LOW_RESISTANT, RESISTANT, SUSCEPTIBLE], INCONCLUSIVE).astype(object)


def is_known(name: object) -> bool:
    """Whether this is a host or a drug, and so not the name of a column of them."""
    word = str(name).strip().lower()
    return word in _HOSTS or any(re.fullmatch(pattern, word) for pattern in _DRUGS.values())


def _host(host: object) -> str:
    if (word := str(host).strip().lower()) in _HOSTS:
        return _HOSTS[word]
    raise HerdstatError(
        f"The guideline has no thresholds for the host {host!r}.{did_you_mean(word, _STANDARDS)} Choose from: "
        f"{', '.join(_STANDARDS)}; or leave host out, and state target and threshold."
    )


def _drug(host: str, drug: object) -> str:
    for name in _STANDARDS[host]:
        if re.fullmatch(_DRUGS[name], str(drug).strip().lower()):
            return name
    problem = "depend on the drug" if drug is None else f"do not cover the drug {drug!r}"
    raise HerdstatError(
        f"The guideline's thresholds for {host}s {problem}. Give drug as one of these, or as a column that holds "
        f"them: {', '.join(_STANDARDS[host])}. For any other, state target and threshold."
    )
