"""Restore a saved clustering."""

from typing import Any

from herdstat.results import saved
from herdstat.trajectories.cholesky.em import CONVERGED
from herdstat.trajectories.clustering import Clustering


def restore(payload: dict[str, Any], version: int) -> Clustering:
    return saved.decode(_from_version_1(payload) if version == 1 else payload, Clustering)


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has only the paper's mixtures. Why it chose its number of clusters becomes a note."""
    notes = list(old["origin"]["notes"])
    if test := old["evidence"]:
        notes.append(
            f"Splitting one cluster lowered BIC by {test['gain']:.1f}, and by as much in {test['as_large']} of "
            f"{test['simulations']} data sets simulated without clusters."
        )
    if surplus := old["surplus"]:
        reason = "the values form one skewed group" if surplus.get("is_skew") else "they cut up one group"
        notes.append(
            f"{surplus['clusters']} clusters had a lower BIC, with an overlap of {surplus['overlap']:.0%}, and were "
            f"passed over because {reason}."
        )
    mixture = {name: old[name] for name in ("model", "parameters", "trace")}
    mixture |= {"status": old["outcome"], "space": old["space"] | {"times": old["courses"]["times"]["positions"]}}
    return old | {
        "origin": old["origin"] | {"notes": notes},
        "by": old["space"]["by"],
        "converged": old["outcome"] == CONVERGED,
        "outcome": None,
        "mixture": mixture,
    }
