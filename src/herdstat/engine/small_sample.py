"""What few groups do to a fit's errors: variances by REML, and Satterthwaite's degrees of freedom.

ML leaves the variances too small, by the degrees of freedom that the coefficients use. One scoring step on REML's
likelihood mends that, exactly so in a balanced design. Its information and the coefficients' covariance V come from the
working model, the linear mixed model nearest to the fit. The step is taken in the variances themselves, with their
expected information, so that nothing jumps when one of them is zero.

*Variance coordinates* are the optimiser's, with each root's entries replaced by those of its covariance matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import gammainc, gammaincinv

from herdstat.engine.laplace import Laplace
from herdstat.engine.likelihood import TIGHT, Likelihood
from herdstat.engine.linear import LinearMixed
from herdstat.engine.maximise import Solution
from herdstat.engine.optimiser import Spectrum
from herdstat.engine.problem import Layout, Problem, entries_of, lower_triangle, triangle
from herdstat.engine.quadrature import Quadrature
from herdstat.engine.working import Conditional, WorkingModel, effects_model, with_covariances, working_model
from herdstat.families.table import DISPERSION, FIRST, second
from herdstat.runtime.arrays import Floats, Ints, weighted_product

_NUDGE, _STEP, _LONG_STEP = 1e-6, 1e-5, 1e-3
_LEAST_INFORMATION = 0.25  # half a degree of freedom
_NEGLIGIBLE = 2e-3
_MOST_GROWTH = 3.0  # as when all but one of four groups' degrees of freedom go to the coefficients
_BEYOND_LIMIT = 0.1


def variance_coordinates(layout: Layout, parameters: Floats) -> tuple[Floats, Floats]:
    """The parameters in variance coordinates, and the Jacobian."""
    values, jacobian = parameters.copy(), np.eye(layout.size)
    for own, cells in zip(layout.roots, layout.cells, strict=True):
        root = dict(zip(cells, parameters[own].tolist(), strict=True))
        values[own] = [sum(root[i, k] * root[j, k] for k in range(j + 1)) for i, j in cells]
        jacobian[own, own] = [
            [(i == a) * root.get((j, b), 0.0) + (j == a) * root.get((i, b), 0.0) for a, b in cells] for i, j in cells
        ]
    return values, jacobian


@dataclass(frozen=True)
class Adjustment:
    """The first two are for the predictors' coefficients, and the others for the covariance matrices' entries."""

    added: Floats
    """What REML's variances add to V."""
    components: Floats
    """How V changes with each of some independent standard normal errors in the variances."""
    unbounded: Floats
    """By REML, with variances allowed below zero."""
    covariance: Floats
    traces: Floats
    """−2 × the derivatives of REML's log determinant. For a variance, its degrees of freedom over its mean square."""


class _Directions:
    """Changes of the covariance matrices that keep them positive, each of about one group's mean square."""

    def __init__(self, solution: Solution, curvatures: Floats) -> None:
        self.problem, self.parameters, layout = solution.problem, solution.parameters, solution.problem.layout
        self.whitenings, self.covariances, self.vectors = [], [], []
        for number, term in enumerate(self.problem.terms):
            weights = [(curvatures[2 * p], z) for p, z in zip(term.predictors, term.columns, strict=True)]
            noise = [
                term.n_levels
                / max(
                    np.add.reduce(w) if z is None else weighted_product(z[None], w, z[None]).item(),
                    1e-4 * term.n_levels,
                )
                for w, z in weights
            ]
            root = layout.root(self.parameters, number)
            total = root @ root.T + np.diag(noise)
            whitening = np.sqrt(total) if len(total) == 1 else np.linalg.cholesky(total)
            self.whitenings.append(whitening)
            self.covariances.append(root @ root.T + _NUDGE * total)
            self.vectors.append(
                np.array([whitening[:, a] + (a != b) * whitening[:, b] for a, b in layout.cells[number]])
            )
        self.centre = with_covariances(self.problem, self.parameters, self.covariances)

    def steps(self) -> list[Floats]:
        """The parameters a small step along each direction."""
        return [self.moved(_STEP * unit) for unit in np.eye(sum(map(len, self.vectors)))]

    def moved(self, lengths: Floats) -> Floats:
        """The parameters at these lengths along the directions, none of which is negative."""
        first = self.problem.layout.n_fixed
        matrices = [
            each + vectors.T * lengths[own.start - first : own.stop - first] @ vectors
            for each, vectors, own in zip(self.covariances, self.vectors, self.problem.layout.roots, strict=True)
        ]
        return with_covariances(self.problem, self.centre, matrices)

    def slopes(self, parameters: Floats, by_root: Floats) -> Floats:
        """Derivatives along the directions, from those in the roots at these parameters."""
        layout, found = self.problem.layout, []
        for own, vectors in zip(layout.roots, self.vectors, strict=True):
            entries = by_root[own.start - layout.n_fixed : own.stop - layout.n_fixed]
            if len(vectors) == 1:
                found.append(entries.item() / (2 * parameters.item(own.start)) * vectors.item() ** 2)
                continue
            root = triangle(parameters[own])
            middle = triangle(np.array(entries_of(root.T @ triangle(entries))), mirrored=True) / 2
            mapped = np.linalg.solve(root, vectors.T)
            found += (mapped * (middle @ mapped)).sum(axis=0).tolist()
        return np.array(found)

    @cached_property
    def to_entries(self) -> Floats:
        """From lengths along the directions to entries of the covariance matrices."""
        layout, first = self.problem.layout, self.problem.layout.n_fixed
        mapping = np.zeros((layout.all_roots.stop - first,) * 2)
        for own, vectors in zip(layout.roots, self.vectors, strict=True):
            block = slice(own.start - first, own.stop - first)
            mapping[block, block] = np.array([entries_of(vector * vector[:, None]) for vector in vectors]).T
        return mapping

    def bounded(self, entries: Floats, covariance: Floats) -> Floats:
        """With each matrix made positive, and the others moved as they then would."""
        layout, first = self.problem.layout, self.problem.layout.n_fixed
        found, held = entries.copy(), np.zeros(len(entries), bool)
        if all(len(whitening) == 1 for whitening in self.whitenings) and min(entries.tolist(), default=0) >= 0:
            return found
        for _ in layout.roots:
            before = held.copy()
            for own, whitening in zip(layout.roots, self.whitenings, strict=True):
                block = slice(own.start - first, own.stop - first)
                if len(whitening) == 1:
                    held[block] |= found[block] < 0
                    found[block] = np.maximum(found[block], 0.0)
                    continue
                undo = np.linalg.inv(whitening)
                values, axes = Spectrum.of(undo @ triangle(found[block], mirrored=True) @ undo.T)
                held[block] |= values[0] < -1e-9
                found[block] = entries_of((whitening @ axes * np.maximum(values, 0.0)) @ (whitening @ axes).T)
            if held.all() or (held == before).all():
                break
            pull = np.linalg.solve(covariance[held][:, held], (found - entries)[held])
            found[~held] = entries[~held] + covariance[~held][:, held] @ pull
        return found


def _curvature_slopes(solution: Solution, likelihood: Likelihood, places: list[int]) -> Floats:
    """In each of these parameters, with the coefficients following it, as a hurdle's intercept follows a small θ."""
    if not places:
        return np.empty(0)
    size, covariance = solution.problem.layout.n_location, solution.covariance[places]
    directions = np.eye(len(solution.parameters))[places]
    directions[:, :size] = Spectrum.of(covariance[:, places]).positive_inverse(1e-300) @ covariance[:, :size]
    return likelihood.curvature_slopes(directions)


class _Sensitivity:
    """How V changes along each direction, and with the `others`: the family's parameters and the correlations.

    The changes are in coordinates in which V is the identity. `root` leads from those to the fit's own covariance.
    """

    def __init__(self, solution: Solution, likelihood: Likelihood) -> None:
        layout, x, curvatures = solution.problem.layout, solution.parameters, likelihood.curvatures()
        size, is_linear = layout.n_location, isinstance(likelihood, LinearMixed)

        def weighted(curvatures: Floats) -> WorkingModel:
            """What has run off to infinity gets a prior, or its huge variance would drown the differences."""
            found = working_model(solution.problem, curvatures)
            if len(solution.flat):
                found.corner[:size, :size] += solution.flat[:, :size].T @ solution.flat[:, :size]
            return found

        model = likelihood.model if isinstance(likelihood, LinearMixed) else weighted(curvatures)

        def restricted(parameters: Floats) -> tuple[Floats, Floats]:
            return model.restricted(parameters, np.exp(-parameters[-1] / 2) if is_linear else 1.0)

        self.directions = directions = _Directions(solution, curvatures)
        base, by_root = restricted(directions.centre)
        self.slopes, changes, bends = directions.slopes(directions.centre, by_root), [], []
        for step in directions.steps():
            moved, by_root = restricted(step)
            changes.append((moved - base) / _STEP)
            bends.append((directions.slopes(step, by_root) - self.slopes) / _STEP)
        information = np.array(bends).reshape(len(bends), len(bends))
        self.covariance = Spectrum.of((information + information.T) / 2).positive_inverse(_LEAST_INFORMATION)
        """Of the lengths along the directions, if the others were known."""

        errors, least = solution.covariance.diagonal().tolist(), 0.0 if is_linear else _NEGLIGIBLE / (4 * size)
        places = (*range(size, layout.n_fixed), *range(layout.all_roots.stop, layout.size))
        self.others = [at for at in places if errors[at] > least and (x[at] or not layout.may_vanish[at])]
        through_rows = [] if is_linear else [at for at in self.others if at not in layout.correlations.values()]
        slopes = dict(zip(through_rows, _curvature_slopes(solution, likelihood, through_rows), strict=True))
        for at in self.others:
            length, shifted = _STEP * min(1.0, errors[at] ** 0.5), directions.centre.copy()
            shifted[at] += length
            changed = weighted(curvatures + length * slopes[at]).restricted if at in slopes else restricted
            changes.append((changed(shifted)[0] - base) / length)

        variances, axes = Spectrum.of(base)
        sds = np.sqrt(np.maximum(variances, 1e-300))
        whiten = axes / sds
        self.changes = whiten.T @ np.array(changes).reshape(len(changes), size, size) @ whiten
        self._at = lambda lengths: whiten.T @ restricted(directions.moved(lengths))[0] @ whiten
        ratios, turn = Spectrum.of(whiten.T @ solution.covariance[:size, :size] @ whiten)
        self.root = (axes * sds) @ (turn * np.sqrt(np.abs(ratios))) @ turn.T

    def along(self, steps: Floats) -> Floats:
        """The change of V with each of these steps, which may leave out the others."""
        width, size = steps.shape[-1], len(self.root)
        return (steps @ self.changes[:width].reshape(width, size * size)).reshape(*steps.shape[:-1], size, size)

    def from_borrowing(self) -> Floats:
        """What V gains because the correlations of slopes and levels are estimated (after Kenward and Roger 1997).

        A herd's slope seems to tell its level when the two correlate, and with few herds they often do so by chance.
        """
        directions, added = self.directions, np.zeros(self.root.shape)
        layout = directions.problem.layout
        for number, (term, own) in enumerate(zip(directions.problem.terms, layout.roots, strict=True)):
            places = range(own.start - layout.n_fixed, own.stop - layout.n_fixed)
            has_slopes = len(set(term.predictors)) < len(term.predictors)
            if not has_slopes or self.covariance.diagonal()[places].max() < _NEGLIGIBLE:
                continue
            undo, units = np.linalg.inv(directions.whitenings[number]), np.eye(len(self.slopes))
            # Where noise drowns the effects there is nothing to borrow, whatever their correlation.
            signal = Spectrum.of(undo @ directions.covariances[number] @ undo.T).values.max() ** 2
            once = {at: self._at(_LONG_STEP * units[at]) for at in places}
            for i, j in combinations_with_replacement(places, 2):
                bend = self._at(_LONG_STEP * (units[i] + units[j])) - once[i] - once[j] + np.eye(len(added))
                added -= signal * (1 + (i != j)) * self.covariance[i, j] * bend / _LONG_STEP**2
        if not added.any():
            return added
        # Summed as a geometric series, this term is about right even for six herds.
        growths, axes = Spectrum.of(added)
        return axes * (1 / (1 - np.clip(growths, 0.0, _MOST_GROWTH / (1 + _MOST_GROWTH))) - 1) @ axes.T

    def components(self, covariance: Floats, root: Floats) -> Floats:
        values, axes = Spectrum.of(covariance)
        return root @ self.along((axes * np.sqrt(np.abs(values))).T) @ root.T


def adjust(solution: Solution) -> Adjustment | None:
    """None where nothing is estimated beside the coefficients."""
    problem, layout, x, reml = solution.problem, solution.problem.layout, solution.parameters, solution.method.reml
    if layout.n_location == layout.size or not solution.converged:
        return None
    sensitivity = _Sensitivity(solution, likelihood := solution.evaluated())
    directions, roots, n = sensitivity.directions, layout.all_roots, len(sensitivity.slopes)
    if not np.isfinite(sensitivity.changes.sum() + sensitivity.covariance.sum()):
        return None
    values, jacobian = variance_coordinates(layout, x)
    to_entries = directions.to_entries
    from_entries = 1 / to_entries if n == 1 else np.linalg.inv(to_entries)
    picked = np.concatenate([from_entries @ jacobian[roots], jacobian[sensitivity.others]])
    observed = picked @ solution.covariance @ picked.T
    score = np.zeros(len(observed)) if reml else sensitivity.changes.trace(axis1=1, axis2=2) / 2
    if not (is_inside := x[roots][layout.may_vanish[roots]].all()):
        gradient = likelihood(directions.centre[likelihood.implicit :], TIGHT).gradient
        score[:n] += directions.slopes(directions.centre, gradient[roots.start - likelihood.implicit :])
    as_lmertest = reml and is_inside and problem.family.linear
    shared = observed if as_lmertest else _passed_on(observed, sensitivity, reml)
    covariance = shared.copy()
    covariance[:n, :n] += 0.0 if as_lmertest else sensitivity.covariance
    step = covariance @ score
    unbounded, of_entries = values[roots] + to_entries @ step[:n], to_entries @ covariance[:n, :n] @ to_entries.T
    step[:n] = from_entries @ (directions.bounded(unbounded, of_entries) - values[roots])
    growths, turn = Spectrum.of(sensitivity.along(0 * step if reml else step) + sensitivity.from_borrowing())
    added = (sensitivity.root @ turn * growths.clip(0.0, _MOST_GROWTH)) @ (sensitivity.root @ turn).T
    components = [sensitivity.components(shared, sensitivity.root)] if as_lmertest or sensitivity.others else []
    if not as_lmertest:
        # An estimate that cannot fall below zero varies less as it nears zero. Without this, tests in six to ten
        # herds reject 1 to 3% of the time. The line is fitted to simulations, and changes nothing far from zero.
        shares, turn = Spectrum.of(sensitivity.along(from_entries @ unbounded))
        root = sensitivity.root @ (turn * (0.7 + shares / 2).clip(0.5, 1.0) ** 0.5) @ turn.T
        components.append(sensitivity.components(sensitivity.covariance, root))
    found = np.concatenate(components)
    return Adjustment(
        added, found[found.any(axis=(1, 2))], unbounded, of_entries, -2 * sensitivity.slopes @ from_entries
    )


def _passed_on(observed: Floats, sensitivity: _Sensitivity, reml: bool) -> Floats:
    """The covariance of the other parameters by REML, and what that passes on to the variances."""
    n = len(sensitivity.slopes)
    if n == len(observed):
        return np.zeros((n, n))
    precision = Spectrum.of(observed[n:, n:]).positive_inverse(1e-300)
    along = np.concatenate([observed[:n, n:] @ precision, np.eye(len(precision))])
    if not reml:
        lost = sensitivity.along(along.T)
        left = precision - np.einsum("kij,lji->kl", lost, lost) / 2
        precision = left if Spectrum.of(left - precision / 4).values[0] > 0 else precision / 4
    return along @ Spectrum.of(precision).positive_inverse(1e-300) @ along.T


@dataclass(frozen=True)
class Prediction:
    """The effects as they are predicted, with the errors of those predictions."""

    effects: Conditional
    pairs: tuple[Ints, ...]
    places: list[Ints]
    """By term, (levels, effects): positions among the modes."""


def predict_effects(solution: Solution, adjustment: Adjustment | None) -> Prediction:
    """With an adjustment, errors are what they would be if the variances were at their upper limits.

    An estimate that is too small draws every group too far towards the others, and at zero makes them all alike.
    """
    problem, x = solution.problem, solution.parameters
    model = effects_model(problem, *_at_modes(solution))
    found = model.conditional(x)
    if adjustment:
        wider = model.conditional(_at_upper_limits(problem, x, adjustment))
        first, other = model.pairs
        bias = wider.modes - found.modes
        found = Conditional(found.modes, wider.sensitivity, wider.covariances + bias[first] * bias[other])
    return Prediction(found, model.pairs, model.places())


def _at_modes(solution: Solution) -> tuple[Floats, Floats]:
    """The rows' curvatures and scores, as `WorkingModel` takes them, for the parabolas that touch at the modes."""
    problem, x, count = solution.problem, solution.parameters, len(solution.problem.predictors)
    if problem.family.linear and DISPERSION not in problem.fixed:
        ((place, variance),) = problem.layout.shapes.items()
        weights = np.ones(len(problem.outcome)) if problem.weights is None else problem.weights
        curvatures = weights[None] / variance.natural(x.item(place))[0]
        return curvatures, curvatures * (problem.outcome - x[: problem.layout.n_fixed] @ problem.columns)
    is_grouped = solution.integration == "quadrature" and len(problem.quadrature_terms) == 1
    likelihood = Quadrature(problem) if is_grouped else Laplace(problem)
    moves = likelihood.own_effects(x)
    wanted = [FIRST + predictor for predictor in range(count)] + [second(*pair) for pair in lower_triangle(count)]
    derivatives = np.empty((len(wanted), len(problem.outcome)))
    likelihood.differentiate(likelihood.inputs, np.array(wanted), derivatives)
    curvatures, scores = -derivatives[count:], derivatives[:count]
    if problem.family.multimodal:  # at another variance the parabolas might have no top
        curvatures[::2], curvatures[1:2] = np.maximum(curvatures[::2], 0.0), 0.0
    for predictor, score in enumerate(scores):
        score += (curvatures[predictor : predictor + count] * moves).sum(axis=0)
    return curvatures, scores


def mean_squares(estimate: float, unbounded: float, variance: float, trace: float) -> tuple[float, float, float]:
    """A variance as in a balanced design: its mean square by REML, the noise in it, and their degrees of freedom."""
    total = max(trace * variance / 2, estimate * (1 + 1e-9), 1e-300)
    noise = total - estimate
    return max(unbounded + noise, 0.02 * noise), noise, max(2 * total**2 / max(variance, 1e-300), 0.5)


def _at_upper_limits(problem: Problem, parameters: Floats, adjustment: Adjustment) -> Floats:
    """The parameters with each variance at an upper limit: that of its mean square, given that it exceeds the noise."""
    layout, first = problem.layout, problem.layout.n_fixed
    values, matrices = variance_coordinates(layout, parameters)[0], []
    for own, cells in zip(layout.roots, layout.cells, strict=True):
        diagonal = np.array([own.start + place for place, (row, column) in enumerate(cells) if row == column])
        errors = np.sqrt(adjustment.covariance.diagonal()[diagonal - first])
        given = (
            values[diagonal],
            adjustment.unbounded[diagonal - first],
            errors**2,
            adjustment.traces[diagonal - first],
        )
        squares, noise, df = np.array(list(map(mean_squares, *given))).T
        tails = _BEYOND_LIMIT * np.maximum(gammainc(df / 2, df / 2 * squares / noise), 1e-100)
        sds = np.sqrt(np.clip(squares * df / 2 / gammaincinv(df / 2, tails) - noise, values[diagonal] + 1e-18, 1e6))
        # Correlations are drawn towards zero as far as the variances are in doubt.
        softened = triangle(values[own], mirrored=True) + np.diag(errors / 2 + 1e-12)
        scales = sds / np.sqrt(softened.diagonal())
        matrices.append(softened * np.outer(scales, scales))
    return with_covariances(problem, parameters, matrices)
