"""A model's parameters on the user's scale, in one vector of named blocks, with all that is known of their errors."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from herdstat.engine.problem import lower_triangle, triangle
from herdstat.families.family import Family, Parameter, Shape, Values
from herdstat.families.table import DISPERSION, EXTRA, MEAN, PREDICTOR_NAMES
from herdstat.runtime.arrays import Bools, Floats

THRESHOLD = "threshold"
_ENDLESS_DF = 1e7


@dataclass(frozen=True)
class GroupTerm:
    """Correlated random effects."""

    group: tuple[str, ...]
    predictors: tuple[int, ...]
    names: tuple[str, ...]
    n_levels: int
    """Of the grouping factor."""
    is_serial: bool = False

    @property
    def name(self) -> str:
        return ":".join(self.group)


@dataclass(frozen=True)
class Blocks:
    """A vector of the coefficients, each term's covariance matrix, each serial term's log(−log ρ), and the shapes."""

    coefficients: dict[str, tuple[str, ...]]
    """Their names by part: mean, zero, dispersion and threshold."""
    terms: tuple[GroupTerm, ...]
    shapes: tuple[str, ...]
    """The family's parameters that are the same in all rows, on the scale on which the optimiser moves them."""

    @cached_property
    def _slices(self) -> list[slice]:
        sizes = [*map(len, self.coefficients.values()), *(len(lower_triangle(len(term.names))) for term in self.terms)]
        return [slice(begin, end) for begin, end in pairwise(accumulate(sizes, initial=0))]

    @cached_property
    def parts(self) -> dict[str, slice]:
        return dict(zip(self.coefficients, self._slices, strict=False))

    def of(self, predictor: int) -> slice:
        return self.parts[PREDICTOR_NAMES[predictor]]

    @cached_property
    def n_coefficients(self) -> int:
        return sum(map(len, self.coefficients.values()))

    @cached_property
    def covariances(self) -> list[slice]:
        """By term, the lower triangle row by row."""
        return self._slices[len(self.coefficients) :]

    @cached_property
    def variances(self) -> list[int]:
        """The places of the diagonals, term by term."""
        pairs = zip(self.terms, self.covariances, strict=True)
        return [own.start + row * (row + 3) // 2 for term, own in pairs for row in range(len(term.names))]

    @cached_property
    def correlations(self) -> dict[int, int]:
        """By the number of each serial term."""
        serial = [number for number, term in enumerate(self.terms) if term.is_serial]
        return {number: self._slices[-1].stop + place for place, number in enumerate(serial)}

    @cached_property
    def size(self) -> int:
        return self._slices[-1].stop + len(self.correlations) + len(self.shapes)

    def place_of(self, parameter: Parameter) -> int | None:
        return (
            self.size - len(self.shapes) + self.shapes.index(parameter.name) if parameter.name in self.shapes else None
        )

    def covariance(self, vector: Floats, term: int) -> Floats:
        return triangle(vector[self.covariances[term]], mirrored=True)

    def decay(self, vector: Floats, term: int) -> float:
        """−log ρ of a serial term."""
        return math.exp(min(max(vector[self.correlations[term]], -20.0), 50.0))

    def shape(
        self, family: Family, vector: Floats, log_dispersion: Values | None = None, trials: Values = 1.0
    ) -> Shape:
        """`log_dispersion` is what a dispersion formula predicts."""
        natural: dict[int, Values] = dict(family.known)
        for parameter in family.parameters:
            if (place := self.place_of(parameter)) is not None:
                natural[parameter.variable] = parameter.natural(vector.item(place))[0]
            elif log_dispersion is not None:
                natural[parameter.variable] = np.exp(np.clip(log_dispersion / parameter.power, -60.0, 60.0))
        thresholds = vector[self.parts.get(THRESHOLD, slice(0))]
        return Shape(natural.get(DISPERSION, 0.0), float(natural.get(EXTRA, 0.0)), trials, thresholds)

    @property
    def has_terms(self) -> bool:
        """Whether the mean has a predictor beside the intercept."""
        return any(name != "(Intercept)" for name in self.coefficients[PREDICTOR_NAMES[MEAN]])


@dataclass(frozen=True)
class FewGroups:
    """`engine.small_sample.Adjustment` for the coefficients on the user's scale."""

    added: Floats
    components: Floats
    mean_squares: Floats
    """For each variance: its mean square by REML, the noise within that, and their degrees of freedom."""
    most_df: float


@dataclass(frozen=True)
class Estimates:
    blocks: Blocks
    vector: Floats
    wald: Floats
    """The covariance as R has it, from the Hessian. It is zero along the directions below."""
    aliases: Floats
    """(directions, size) that change no fitted row."""
    flat: Floats
    """(directions, size) along which the likelihood does not change, mostly because the estimate is infinitely far out.
    """
    dropped: Bools
    """The coefficients that are held at zero, because earlier ones stand for them."""
    unidentified: Bools
    """The entries that the data do not fix, which those are among."""
    spreads: Floats
    """The size of what each entry multiplies, by which entries compare."""
    few_groups: FewGroups | None = None

    @cached_property
    def covariance(self) -> Floats:
        """With what few groups add."""
        covariance, size = self.wald.copy(), self.blocks.n_coefficients
        if self.few_groups:
            covariance[:size, :size] += self.few_groups.added
        return covariance

    @property
    def unbounded(self) -> Bools:
        """The coefficients that the data do not fix although they were not dropped, as under separation."""
        return self.unidentified[: len(self.dropped)] & ~self.dropped

    @property
    def _wald_of_coefficients(self) -> Floats:
        return self.wald[: self.blocks.n_coefficients, : self.blocks.n_coefficients]

    def variances(self, jacobian: Floats) -> Floats:
        """Of the quantities whose gradients are its rows."""
        return np.maximum(_quadratic(self.covariance, jacobian), 0.0)

    def inflations(self, jacobian: Floats) -> Floats:
        """How many times as large those variances are as Wald's."""
        return np.maximum(self.variances(jacobian) / (_quadratic(self.wald, jacobian) + 1e-300), 1.0)

    def degrees_of_freedom(self, jacobian: Floats) -> Floats:
        """Satterthwaite's, for each quantity."""
        if self.few_groups is None:
            return np.full(len(jacobian), np.inf)
        few, slopes = self.few_groups, jacobian[:, : self.blocks.n_coefficients]
        changes = _quadratic(few.components, slopes) / (_quadratic(self._wald_of_coefficients, slopes) + 1e-300)
        found = np.maximum(2 / (np.add.reduce(np.minimum(np.abs(changes), 9.0) ** 2) + 1e-300), 1.0)
        found[found > _ENDLESS_DF] = np.inf
        return np.minimum(found, few.most_df)

    def joint_degrees_of_freedom(self, jacobian: Floats) -> tuple[float, float]:
        """For a test of several quantities: the degrees of freedom of their covariance, and those of the F
        distribution.

        The covariance's errors are split into a common scale, as in an analysis of variance, and a Wishart's, as in
        Hotelling's test. Both of those tests then come out exactly.
        """
        size, few = len(jacobian), self.few_groups
        if few is None or size == 1:
            return (float(self.degrees_of_freedom(jacobian)[0]),) * 2
        slopes = jacobian[:, : self.blocks.n_coefficients]
        changes = (
            np.linalg.pinv(slopes @ self._wald_of_coefficients @ slopes.T, 1e-14, hermitian=True)
            @ slopes
            @ few.components
            @ slopes.T
        )
        of_trace = float((changes.trace(axis1=1, axis2=2) ** 2).sum())
        of_square = float(np.einsum("mij,mji", changes, changes))
        wishart = max((size * of_square - of_trace) / (size * (size + 2) * (size - 1)), 0.0)
        common = max((of_square - size * (size + 1) * wishart) / (2 * size), 0.0)
        if (wishart + common) * _ENDLESS_DF < 1:
            return few.most_df, few.most_df
        df = min(max(1 / (wishart + common), 1.0), few.most_df)
        return df, max(df - (size - 1) * wishart / (wishart + common), min(df, 1.0))

    def moves_along(self, directions: Floats, jacobian: Floats, errors: Values = 0.0) -> Bools:
        """Which quantities move along any of these directions, beside their standard errors."""
        if not len(directions):
            return np.zeros(len(jacobian), bool)
        sizes = np.abs(jacobian / self.spreads).max(axis=1)[:, None] * np.abs(directions * self.spreads).max(axis=1)
        return (np.abs(jacobian @ directions.T) > 1e-5 * sizes + np.asarray(errors)[..., None] / 30).any(axis=1)


def _quadratic(matrices: Floats, rows: Floats) -> Floats:
    """rᵀMr for each matrix and each row. Many rows are quickest where they are stored as columns."""
    products = matrices @ rows.T
    products *= rows.T
    return np.add.reduce(products, axis=-2)


def root_of(covariance: Floats) -> Floats:
    """The lower-triangular root of a covariance matrix, which may be singular."""
    entries = covariance.tolist()
    root = [[0.0] * len(entries) for _ in entries]
    for row, column in lower_triangle(len(root)):
        left = entries[row][column] - sum(root[row][k] * root[column][k] for k in range(column))
        if row > column and root[column][column]:
            root[row][column] = left / root[column][column]
        elif row == column and left > 1e-12 * entries[row][row]:
            root[row][row] = math.sqrt(left)
    return np.array(root)
