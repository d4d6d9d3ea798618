"""The families that users name.

With a zero part, an outcome is zero with probability π and otherwise comes from `distribution`.
"""

from dataclasses import dataclass
from typing import Literal

from herdstat.errors import require_choice
from herdstat.families import densities
from herdstat.families.densities import Density
from herdstat.families.distributions import Binomial, Counts, Distribution, Gaussian, Truncated


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    density: Density
    """For a hurdle, that of the counts above zero."""
    distribution: Distribution
    zeros: Literal["inflated", "hurdle"] | None = None
    dispersion_name: Literal["theta", "phi", "residual SD"] | None = None

    @property
    def is_count(self) -> bool:
        return self.name not in ("gaussian", "binomial")

    def reported_dispersion(self, dispersion: float) -> float | None:
        """θ, φ or the residual SD, from the engine's dispersion."""
        if self.dispersion_name == "theta":
            return 1 / dispersion if dispersion else float("inf")
        return {"phi": dispersion, "residual SD": dispersion**0.5, None: None}[self.dispersion_name]


FAMILIES = {
    family.name: family
    for family in (
        Family("gaussian", "Gaussian", densities.GAUSSIAN, Gaussian(), None, "residual SD"),
        Family("binomial", "binomial", densities.BINOMIAL, Binomial()),
        Family("poisson", "Poisson", densities.POISSON, Counts(2)),
        Family("negbin", "negative binomial", densities.NEGBIN, Counts(2), None, "theta"),
        Family("negbin1", "linear-variance negative binomial", densities.NEGBIN1, Counts(1), None, "phi"),
        Family("zip", "zero-inflated Poisson", densities.INFLATED_POISSON, Counts(2), "inflated"),
        Family("zinb", "zero-inflated negative binomial", densities.INFLATED_NEGBIN, Counts(2), "inflated", "theta"),
        Family("hurdle-poisson", "hurdle Poisson", densities.TRUNCATED_POISSON, Truncated(), "hurdle"),
        Family("hurdle-negbin", "hurdle negative binomial", densities.TRUNCATED_NEGBIN, Truncated(), "hurdle", "theta"),
    )
}


def family_named(name: str) -> Family:
    require_choice("family", name, FAMILIES)
    return FAMILIES[name]
