"""What a family is. Nothing outside this package asks which family it has: it asks these attributes and methods."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from herdstat.families.table import DISPERSION, MEAN
from herdstat.runtime.arrays import Bools, Floats, Ints

LARGEST_COUNT = 1e12
_NO_THRESHOLDS = np.empty(0)

Values = Floats | float
"""One for each row, or one for all."""
Kernels = tuple[Callable[[Floats, int], None], ...]


@dataclass(frozen=True)
class Parameter:
    """A parameter of the distribution beside its mean. Kernels take its natural value, which is above zero."""

    name: str
    """As it is reported."""
    power: float = 1.0
    """The reported value is the natural one to this power."""
    variable: int = DISPERSION
    vanishes: bool = False
    """Whether a natural value of zero is allowed, as a boundary at which the family becomes a simpler one."""
    within: tuple[float, float] | None = None
    """Its range, if it has an upper limit."""
    meaning: str = ""
    """A sentence for the foot of the table."""
    at_zero: str = ""
    """What it means to be at that boundary."""
    evidence: tuple[float, float] | None = None
    """For a probability, the successes and failures seen in another study."""
    floor: float = 0.0
    """What is added to a natural value that is on the log scale."""

    def natural(self, free: float) -> tuple[float, float, float]:
        """With its first two derivatives. sinh² is a logarithmic scale far out, and makes zero an ordinary point."""
        free = max(-40.0, min(40.0, free))
        if self.vanishes:
            return math.sinh(free) ** 2, math.sinh(2 * free), 2 * math.cosh(2 * free)
        if self.within is None:
            return self.floor + math.exp(free), math.exp(free), math.exp(free)
        low, high = self.within
        share = 1 / (1 + math.exp(-max(-15.0, min(15.0, free))))
        slope = (high - low) * share * (1 - share) if abs(free) < 15.0 else 0.0
        return low + (high - low) * share, slope, slope * (1 - 2 * share)

    def free(self, natural: float) -> float:
        if self.vanishes:
            return math.asinh(math.sqrt(natural))
        return math.log(natural if self.within is None else (natural - self.within[0]) / (self.within[1] - natural))

    def reported(self, natural: float) -> float:
        return math.inf if natural == 0 and self.power < 0 else natural**self.power


@dataclass(frozen=True)
class Shape:
    """All that rows' distributions depend on beside their predictors."""

    dispersion: Values = 0.0
    extra: float = 0.0
    trials: Values = 1.0
    thresholds: Floats = field(default_factory=lambda: _NO_THRESHOLDS)

    def take(self, rows: Ints | Bools | slice) -> "Shape":
        dispersion, trials = (each[rows] if np.ndim(each) else each for each in (self.dispersion, self.trials))  # type: ignore[index]
        return Shape(dispersion, self.extra, trials, self.thresholds)


@dataclass(frozen=True)
class Piece:
    """A factor of the likelihood that can be maximised on its own: usually all of it."""

    family: "Family"
    outcome: Floats
    predictors: tuple[int, ...] = (MEAN,)
    """Which of the model's predictors is this family's mean, and its zero predictor if it has one."""
    rows: Ints | None = None
    """The data row behind each of its own; None if they are the same."""
    cuts: Ints | None = None
    """For each row, the threshold that is subtracted from its predictor."""
    log_jacobian: Floats | None = None
    """For each row, what the change from the data's outcome to this one adds to the log density."""


@dataclass(frozen=True)
class Family:
    """A distribution for one row, given its predictors.

    A family with a zero part is zero with the probability that this part predicts, and its moments, tails and sampler
    are those of the other rows.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    link: ClassVar[Literal["identity", "log", "logit"]] = "log"
    ratio: ClassVar[str] = "ratio of means"
    """What the exponential of a coefficient is called; empty if coefficients are differences."""
    noise: ClassVar[str] = "residual"
    """What the variance is called that is left when all effects are known."""
    options: ClassVar[frozenset[str]] = frozenset()
    """Which it takes of trials, event, multiplier, scores, sensitivity and specificity."""
    discrete: ClassVar[bool] = False
    has_zeros: ClassVar[bool] = False
    """Whether an outcome of zero has a probability worth reporting."""
    zero_name: ClassVar[str] = ""
    """What its zero part gives the probability of; empty if it has none."""
    zeros_alone: ClassVar[bool] = False
    """Whether the zero part alone explains the zeros."""
    linear: ClassVar[bool] = False
    """Whether it is normal about its predictor, which then has the units of the outcome and needs no quadrature."""
    exponential: ClassVar[bool] = True
    """Whether the mean is proportional to e^predictor, and so averages over normal effects in closed form."""
    multimodal: ClassVar[bool] = False
    """Whether a group's likelihood can have a second peak or a flat shoulder."""
    remedies: ClassVar[Mapping[str, str]] = {}
    """The family to try if the data vary too much (`wide`), too little (`narrow`) or have too many `zeros`."""
    kernels: ClassVar[Kernels] = ()
    """They fill a table, one after the other, with all terms of the log density that hold a predictor."""
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    known: ClassVar[Mapping[int, float]] = {}
    """The values of variables that are not estimated."""

    @property
    def dispersion(self) -> Parameter | None:
        """The parameter that a dispersion formula would predict."""
        return next((each for each in self.parameters if each.variable == DISPERSION and not each.within), None)

    def configured(self, **options: Any) -> "Family":
        """This family with the `scores`, `sensitivity` and `specificity` of a model, where it takes them."""
        return self

    @property
    def of_interest(self) -> "Family":
        """The family of what predictions and means are about: the truth, if the outcome is measured with error."""
        return self

    # What the outcome may be.

    def faults(self, outcome: Floats, trials: Values) -> Iterator[tuple[Bools, str]]:
        """Rows that are outside the support, each kind with a sentence in which {} stands for the value."""
        return iter(())

    def says_nothing(self, outcome: Floats, trials: Values) -> str:
        """Why no model can be fitted to these values, as the end of a sentence about the outcome; empty if one can."""
        same = outcome.min() == outcome.max()
        return f"is {outcome[0]:g} in every row, so there is nothing to model." if same else ""

    def leaves_room_for_row_effects(self, has_trials: bool) -> bool:
        """Whether an effect for each row can be told from the family's own noise."""
        return True

    # The likelihood.

    def pieces(self, outcome: Floats, linked: bool) -> list[Piece]:
        """`linked` says that the mean and zero predictors share a random term."""
        return [Piece(self, outcome)]

    def constants(self, outcome: Floats, trials: Values) -> Values:
        """The terms of each row's log density that hold no variable."""
        return 0.0

    def free_terms(self, outcome: Floats, shape: Shape) -> tuple[Values, ...] | None:
        """The terms that hold a parameter but no predictor, and their derivatives.

        They come as ℓ, ℓ_φ and ℓ_φφ, followed for a family with an extra variable p by ℓ_p, ℓ_φp and ℓ_pp.
        """
        return None

    def threshold_terms(self, thresholds: Floats, counts: Floats) -> tuple[float, Floats, Floats]:
        """For a piece with cuts: the terms that hold thresholds alone, with their gradient and Hessian."""
        raise NotImplementedError

    def start(self, outcome: Floats, trials: Values, weights: Floats | None) -> dict[int, float]:
        """For each variable a value that suits all rows, natural for the parameters."""
        raise NotImplementedError

    def other_starts(self, outcome: Floats, weights: Floats | None) -> list[dict[int, float]]:
        """More values to start from, where the likelihood may have several peaks."""
        return []

    def sharpness(self, shape: Shape) -> float:
        """How many times as quickly as a Poisson's its curvature can change with the predictor."""
        return 1.0

    def without_dispersion(self) -> "Family | None":
        """What it becomes where the dispersion vanishes."""
        return None

    def without_zero_part(self) -> "Family | None":
        """What it becomes where the zero part's probability vanishes."""
        return None

    def contains(self, other: "Family") -> bool:
        simpler = (self.without_dispersion(), self.without_zero_part())
        return self == other or any(family.contains(other) for family in simpler if family)

    # The distribution.

    def mean(self, predictor: Floats, shape: Shape) -> Floats:
        return np.exp(np.clip(predictor, -100.0, 100.0))

    def mean_range(self, shape: Shape) -> tuple[Values, Values]:
        return 0.0, math.inf

    def variance_powers(self, shape: Shape) -> list[tuple[Values, float]]:
        """The variance as a sum of factors times powers of the mean, if it is one."""
        return []

    def variance(self, predictor: Floats, shape: Shape) -> Floats:
        mean = self.mean(predictor, shape)
        first, *others = (
            factor * (mean if power == 1 else mean**power) for factor, power in self.variance_powers(shape)
        )
        return sum(others, first)

    def above(self, value: Values, predictor: Floats, shape: Shape) -> Floats:
        """P(Y > value), for a value within the support."""
        raise NotImplementedError

    def zero(self, predictor: Floats, shape: Shape) -> Floats:
        """P(Y = 0)."""
        return 1 - self.above(0.0, predictor, shape) if self.has_zeros else np.zeros_like(predictor)

    def sample(self, random: np.random.Generator, predictor: Floats, shape: Shape) -> Floats:
        raise NotImplementedError


def whole_number_faults(values: Floats, what: str, advice: str = "") -> Iterator[tuple[Bools, str]]:
    if values.min(initial=0) < 0:
        yield values < 0, f"{{}} is negative, which a {what} cannot be. If it means missing, empty the cell."
    if values.max(initial=0) > LARGEST_COUNT:
        yield values > LARGEST_COUNT, f"the limit for a {what} is {LARGEST_COUNT:,.0f}"
    if (np.rint(values) != values).any():
        yield np.abs(np.rint(values) - values) > 1e-8, f"{{}} is not a whole number, as a {what} must be.{advice}"


def average(values: Values, weights: Floats | None) -> float:
    if not np.ndim(values):
        return float(values)
    return float(np.add.reduce(values) / np.size(values) if weights is None else weights @ values / weights.sum())
