"""The posterior density with its mode, and a stand-in for it that costs little however many herds there are."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from herdstat.engine.optimiser import Point, Spectrum, climb, curvature
from herdstat.formula.scaling import Basis, indicators
from herdstat.risk.animals import Animals
from herdstat.risk.estimates import Parameters
from herdstat.risk.likelihood import HerdLikelihood
from herdstat.runtime.arrays import Floats

LogDensity = Callable[[Floats, bool], tuple[Floats, Floats]]
"""From (sets, size) points, and whether gradients are wanted, to values and gradients."""

WEAK_SD, VAGUE_SD = 2.5, 100.0
_VAGUE_GAMMA = 0.001
_LOG_SDS = -20.0, 5.5  # beyond an SD of 245 every herd is all cases or none
_LEAST_CURVATURE, _GAIN_LEFT, _DIFFERENCE = 1e-6, 1e-3, 0.02
_FINER = 5.0  # what a search adds to the integrals' fall, since it takes differences
_LEAST_SUBSAMPLE, _LEAST_HERDS, _PROBES = 4000, 100, 16
_UNSEEN = 0.02  # an SD of errors in the log density, which moves no mean by more than this share of its own SD
_SCORES, _SHARPNESS = np.linspace(-3.0, 3.0, 7), 3.0
_MOST_SKEWED_ROWS, _TURNS = 20_000, 12
_IN_CACHE = 8192


@dataclass(frozen=True)
class Mode:
    top: Point
    information: Floats
    covariance: Floats
    converged: bool


class Posterior:
    """A point holds the coefficients of `basis.columns`, the logarithm of the herd SD and, if there is one, the skew.

    Weak priors are normal on the coefficients of standardised columns, and exponential(1) on the herd SD. Vague ones
    are normal on the coefficients as they are, and inverse gamma on the herd variance. With flat ones the mode is the
    maximum of the likelihood. The skew is always standard normal, as its estimate is otherwise often infinite.
    """

    def __init__(self, animals: Animals, basis: Basis, priors: str, is_skewed: bool) -> None:
        self.animals, self.basis, self.priors = animals, basis, priors
        self.likelihood, self._weight = HerdLikelihood(self.animals), 1.0
        self.rank, self.is_skewed = len(basis.columns), is_skewed
        self.size = self.rank + 1 + is_skewed
        self.prior_sds = np.full(len(animals.columns), VAGUE_SD if priors == "vague" else np.inf)
        self._to_scores, self._shift = basis.transform / self.prior_sds[:, None], np.zeros(len(self.prior_sds))
        if priors == "weak":
            shares, has_intercept = animals.trials / animals.trials.sum(), (animals.columns[0] == 1).all()
            means = animals.columns @ shares * has_intercept
            spreads = np.sqrt(
                [np.square(column - mean) @ shares for column, mean in zip(animals.columns, means, strict=True)]
            )
            # A rare level hardly spreads, which is no reason to expect that its odds ratio is astronomical.
            spreads[indicators(animals.columns)] = 0.5
            self.prior_sds = WEAK_SD / np.maximum(spreads, 1e-100)
            self._to_scores = basis.transform / self.prior_sds[:, None]
            if has_intercept:  # its prior is on the log odds of the average animal, so a column's origin is immaterial
                self._to_scores[0] = means @ basis.transform / WEAK_SD
                self._shift[0] = animals.offset @ shares / WEAK_SD
                self.prior_sds[0] = np.inf

    def __call__(self, points: Floats, with_gradient: bool = False) -> tuple[Floats, Floats]:
        """Less a constant."""
        rank, log_sd = self.rank, points[:, self.rank]
        is_inside = (log_sd > _LOG_SDS[0]) & (log_sd < _LOG_SDS[1])
        sd, skew = np.exp(np.where(is_inside, log_sd, 0.0)), self._skew(points)
        value, gradient = self.likelihood(points[:, :rank] @ self.basis.transform.T, sd, skew, with_gradient)
        scores = points[:, :rank] @ self._to_scores.T + self._shift
        of_sd: Floats | float
        slope: Floats | float
        if self.priors == "vague":
            of_sd, slope = -_VAGUE_GAMMA * (2 * log_sd + sd**-2), 2 * _VAGUE_GAMMA * (sd**-2 - 1)
        else:
            of_sd, slope = (log_sd - sd, 1 - sd) if self.priors == "weak" else (0.0, 0.0)
        value = self._weight * value + of_sd - 0.5 * (np.add.reduce(scores * scores, axis=1) + skew * skew)
        if with_gradient:
            own, gradient = self._weight * gradient, np.empty(points.shape)
            gradient[:, :rank] = own[:, :-2] @ self.basis.transform - scores @ self._to_scores
            gradient[:, rank] = own[:, -2] * sd + slope
            gradient[:, rank + 1 :] = own[:, -1:] - points[:, rank + 1 :]
        return np.where(is_inside & np.isfinite(value), value, -np.inf), gradient

    def _skew(self, points: Floats) -> Floats:
        return points[:, self.rank + 1].copy() if self.is_skewed else np.zeros(len(points))

    def parameters(self, points: Floats) -> Parameters:
        """With the coefficients of the user's columns."""
        coefficients = points[:, : self.rank] @ self.basis.transform.T
        return Parameters(coefficients, np.exp(points[:, self.rank]), self._skew(points))

    def loglik(self, point: Floats) -> float:
        """Of the animals' outcomes one by one, and so without the ways in which a row's cases could be chosen."""
        at = self.parameters(point[None])
        return self._finer().likelihood(at.coefficients, at.herd_sd, at.skew, False)[0].item()

    def mode(self, skew: float = 0.0) -> Mode:
        """From the overall prevalence, a herd SD of 1 and this skew."""
        animals, start = self.animals, np.zeros(self.size)
        share = animals.cases.sum() / animals.trials.sum()
        start[: self.rank] = self.basis.columns @ (np.log(share / (1 - share)) - animals.offset) / len(animals)
        start[self.rank + 1 :] = skew
        variances = np.full(self.size, 1 / (animals.trials.sum() * share * (1 - share)))
        variances[[0, self.rank]] += 1 / np.count_nonzero(animals.sizes)
        variances[self.rank + 1 :] = 0.2
        finer, covariance = self._finer(), np.diag(variances)
        top = finer.at(start)
        for _ in range(3):
            top, covariance, _ = climb(finer.at, top, covariance, np.ones(self.size), 1e-6)
            information = finer.information(top, covariance)
            covariance = Spectrum.of(information).positive_inverse(_LEAST_CURVATURE)
            if converged := bool(top.gradient @ covariance @ top.gradient < _GAIN_LEFT):
                break
        return Mode(top, information, covariance, converged)

    def at(self, point: Floats, tolerance: float = 0.0) -> Point:
        value, gradient = self(point[None], True)
        return Point(point, value.item(), gradient[0])

    def information(self, top: Point, covariance: Floats) -> Floats:
        return curvature(lambda near: top.gradient - self.at(near).gradient, top.x, covariance, _DIFFERENCE)[0]

    def _finer(self) -> "Posterior":
        finer = copy(self)
        finer.likelihood = copy(self.likelihood)
        finer.likelihood.fall += _FINER
        return finer

    def from_every(self, stride: int) -> "Posterior":
        """With the likelihood of every so-many-th herd, in the order of their sizes and cases, standing for all."""
        animals, part = self.animals, copy(self)
        herds = np.lexsort([animals.totals(animals.cases), animals.sizes])[np.count_nonzero(animals.sizes == 0) :]
        part.animals = animals.take(np.isin(animals.herd, herds[stride // 2 :: stride]))
        part.likelihood, part._weight = HerdLikelihood(part.animals), float(stride)
        part.likelihood.fall = self.likelihood.fall + _FINER
        return part


class Subsampled:
    """The posterior's own slope and curvature at its mode, with what lies beyond those taken from some of the herds.

    That remainder shrinks as the data grow, so a subsample of a fixed size estimates it ever more closely.
    """

    def __init__(self, posterior: Posterior, mode: Mode, stride: int) -> None:
        self._part, self._centre = posterior.from_every(stride), mode.top.x
        self.n_herds = int(np.count_nonzero(self._part.animals.sizes))
        own = self._part.at(self._centre)
        self._slope = mode.top.gradient - own.gradient
        self._bend = mode.information - self._part.information(own, mode.covariance)

    def __call__(self, points: Floats, with_gradient: bool = False) -> tuple[Floats, Floats]:
        value, gradient = self._part(points, with_gradient)
        away = points - self._centre
        pull = away @ self._bend
        value += ((self._slope - pull / 2) * away).sum(axis=1)
        return value, gradient + self._slope - pull if with_gradient else gradient


def subsampled(posterior: Posterior, mode: Mode, random: np.random.Generator) -> Subsampled | None:
    """The cheapest that matches the posterior at random points across its range; None if all the herds are needed."""
    animals = posterior.animals
    stride = min(len(animals) // _LEAST_SUBSAMPLE, int(np.count_nonzero(animals.sizes)) // _LEAST_HERDS)
    if stride < 3 or not mode.converged:
        return None
    probes = mode.top.x + random.standard_normal((_PROBES, posterior.size)) @ np.linalg.cholesky(mode.covariance).T
    exact = posterior(probes)[0]
    while stride >= 3 and np.isfinite(exact).all():
        candidate = Subsampled(posterior, mode, stride)
        if np.std(candidate(probes)[0] - exact) < _UNSEEN:
            return candidate
        stride //= 3
    return None


class Straightened:
    """The density of points whose coefficients follow the herd SD in a straight line, and not its logarithm.

    Near an SD of zero the coefficients no longer move with it, which bends the posterior's tail out of a sampler's
    reach. Straightening it changes no volume, and nothing at the mode.
    """

    def __init__(self, density: LogDensity, mode: Mode, rank: int) -> None:
        self._density, self._rank, self._centre = density, rank, mode.top.x[rank]
        self._slopes = np.zeros(len(mode.covariance))
        self._slopes[:rank] = mode.covariance[rank, :rank] / mode.covariance[rank, rank]

    def points(self, straight: Floats) -> Floats:
        away = self._away(straight)
        return straight + np.outer(np.expm1(away) - away, self._slopes)

    def _away(self, straight: Floats) -> Floats:
        return np.minimum(straight[:, self._rank] - self._centre, 100.0)

    def __call__(self, straight: Floats, with_gradient: bool = False) -> tuple[Floats, Floats]:
        value, gradient = self._density(self.points(straight), with_gradient)
        if with_gradient:
            gradient[:, self._rank] += gradient @ self._slopes * np.expm1(self._away(straight))
        return value, gradient


class Normalised:
    """The density of scores that are nearly standard normal, even where the posterior is far from normal.

    A level with few cases has a skewed posterior, and one with none is a wide half normal against a wall, which would
    take a sampler many small steps. So along each of some independent axes, a score is mapped to the point that has the
    same quantile. The map is a smoothed broken line. It need not be exact, since the density allows for its slope.
    """

    def __init__(self, density: LogDensity, centre: Floats, axes: Floats) -> None:
        self._density, self._axes = density, axes
        offsets = np.sinh(np.linspace(-3.0, 3.0, 25))
        fine = np.sinh(np.linspace(-3.0, 3.0, 601))
        points = centre + (offsets[:, None] * axes[:, None]).reshape(-1, len(axes))
        quantiles = []
        for profile in density(points, False)[0].reshape(len(axes), -1):
            # The root of the fall from the top is straight for a normal density, so it interpolates well.
            roots = np.sqrt(np.minimum(profile.max() - profile, 50.0)) * np.sign(offsets - offsets[profile.argmax()])
            masses = np.exp(-(np.interp(fine, offsets, roots) ** 2)) * np.gradient(fine)
            quantiles.append(np.interp(ndtr(_SCORES), (masses.cumsum() - masses / 2) / masses.sum(), fine))
        slopes = np.diff(quantiles) / np.diff(_SCORES)
        self._first, self._turns = slopes[:, 0], np.diff(slopes).T[:, None]
        self._centre = np.zeros(len(axes))
        self._centre = centre + np.array(quantiles)[:, len(_SCORES) // 2] @ axes - self.points(self._centre[None])[0]

    def points(self, scores: Floats) -> Floats:
        return np.vstack([self._mapped(piece)[0] for piece in np.array_split(scores, 1 + scores.size // _IN_CACHE)])

    def _mapped(self, scores: Floats) -> tuple[Floats, Floats]:
        """With (knots, sets, size) the odds that each score has turned each knot."""
        growths = np.exp(np.minimum(_SHARPNESS * (scores - _SCORES[1:-1, None, None]), 700.0))
        lengths = self._first * scores + np.add.reduce(self._turns * np.log1p(growths)) / _SHARPNESS
        return self._centre + lengths @ self._axes, growths

    def __call__(self, scores: Floats, with_gradient: bool = False) -> tuple[Floats, Floats]:
        points, growths = self._mapped(scores)
        turned = growths / (1 + growths)
        value, gradient = self._density(points, with_gradient)
        added = self._turns * turned
        slopes = self._first + np.add.reduce(added)
        if with_gradient:
            gradient = gradient @ self._axes.T * slopes + _SHARPNESS * np.add.reduce(added - added * turned) / slopes
        return value + np.add.reduce(np.log(slopes), axis=1), gradient


def independent_axes(posterior: Posterior, mode: Mode) -> Floats:
    """(size, size): steps of one SD that are uncorrelated at the mode, turned so that each has its own skew.

    The likelihood's third derivative is a sum over rows, whose principal directions are found by power iteration, as
    in independent component analysis. For a factor they are its levels.
    """
    rank, animals = posterior.rank, posterior.animals
    axes = np.linalg.cholesky(mode.covariance[::-1, ::-1])[::-1, ::-1].T.astype(float, order="C")
    # A vague prior can leave the log of the herd SD almost flat at the mode, but never for long.
    axes[rank:] /= np.maximum(np.abs(axes.diagonal()[rank:, None]), 1.0)
    risks = expit(animals.log_odds(posterior.parameters(mode.top.x[None]).coefficients)[:, 0])
    rows = axes[:rank, :rank] @ posterior.basis.columns
    thirds = animals.trials * risks * (1 - risks) * (1 - 2 * risks)
    chosen = np.argsort(-np.abs(thirds) * np.einsum("ij,ij->j", rows, rows) ** 1.5)[:_MOST_SKEWED_ROWS]
    rows, thirds, turn = rows[:, chosen], thirds[chosen], np.eye(rank)
    for _ in range(_TURNS):
        left, _, right = np.linalg.svd((thirds * (turn @ rows) ** 2) @ rows.T)
        turn = left @ right
    axes[:rank] = turn @ axes[:rank]
    return axes
