"""The family of mixture models: what each one shares between clusters, and what that costs."""

from dataclasses import dataclass

COVARIANCES = ("EEI", "EEA", "EVI", "VEI", "VEA", "VVI", "EVA", "VVA")
"""T Equal or Variable, D Equal or Variable, D Isotropic or Anisotropic. Each comes after those that it contains."""
DISTRIBUTIONS = ("normal", "t")
MEANS = ("free", "linear")


@dataclass(frozen=True)
class Model:
    clusters: int
    covariance: str = "EEA"
    distribution: str = "normal"
    means: str = "free"

    @property
    def equal_t(self) -> bool:
        return self.covariance[0] == "E"

    @property
    def equal_d(self) -> bool:
        return self.covariance[1] == "E"

    @property
    def isotropic(self) -> bool:
        return self.covariance[2] == "I"

    def contains(self, other: "Model") -> bool:
        """Whether `other` is this model with as many constraints or more."""
        pairs = zip(self.covariance, other.covariance, strict=True)
        return (
            (self.clusters, self.distribution) == (other.clusters, other.distribution)
            and other.means in (self.means, "linear")
            and all(ours == theirs or ours in "VA" for ours, theirs in pairs)
        )

    def n_parameters(self, dim: int, line_terms: int) -> int:
        """`line_terms` is the number of coefficients in a linear mean."""
        t_terms = dim * (dim - 1) // 2 * (1 if self.equal_t else self.clusters)
        d_terms = (1 if self.isotropic else dim) * (1 if self.equal_d else self.clusters)
        mean_terms = (dim if self.means == "free" else line_terms) * self.clusters
        return self.clusters - 1 + mean_terms + t_terms + d_terms + (self.distribution == "t")

    def fewest_herds(self, dim: int, complete_share: float = 1.0) -> float:
        """The smallest cluster that has not collapsed.

        A regression on the earlier times fits `dim` herds exactly, and it is herds without gaps that pin it down.
        """
        if self.equal_t and self.equal_d:
            return 2.0
        if self.equal_t and self.isotropic:
            return 4.0
        return max(4, dim + 2) / max(complete_share, 1 / 3)


@dataclass(frozen=True)
class Menu:
    """The models to try."""

    clusters: tuple[int, ...]
    covariances: tuple[str, ...] = COVARIANCES
    distributions: tuple[str, ...] = DISTRIBUTIONS
    means: tuple[str, ...] = MEANS

    def distinct_covariances(self, clusters: int, dim: int) -> list[str]:
        """With one cluster nothing varies between clusters, and one coordinate has no T and only one D."""
        distinct: dict[str, str] = {}
        # Of names for the same model, the plainest is kept.
        for name in sorted(self.covariances, key=lambda name: dim == 1 and name not in ("EEA", "VVA")):
            distinct.setdefault((name[:2] if clusters > 1 else "")[dim == 1 :] + name[2] * (dim > 1), name)
        return [name for name in COVARIANCES if name in distinct.values()]
