"""What few groups do to a fit's errors: variances by REML, and Satterthwaite's degrees of freedom.

ML leaves the variances too small, by the degrees of freedom that the coefficients use. One scoring step on REML's
likelihood mends that, exactly so in a balanced design. Its information and the coefficients' covariance V come from the
working model, the linear mixed model nearest to the fit. The step is taken in the variances themselves, with their
expected information, so that nothing jumps when one of them is zero.

*Variance coordinates* are the optimiser's, with each root's entries replaced by those of its covariance matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from herdstat.engine.laplace import Laplace
from herdstat.engine.likelihood import TIGHT, Likelihood
from herdstat.engine.linear import Conditional, LinearMixed, OneFactorModel, WorkingModel, with_covariances
from herdstat.engine.maximise import Solution
from herdstat.engine.optimiser import Spectrum
from herdstat.engine.problem import Layout, Problem, entries_of, lower_triangle, triangle
from herdstat.engine.quadrature import Quadrature, starts_of_runs
from herdstat.families.table import DISPERSION, FIRST, second
from herdstat.runtime.arrays import Floats, Ints

_NUDGE, _STEP = 1e-6, 1e-5
_LEAST_INFORMATION = 0.25  # half a degree of freedom
_NEGLIGIBLE = 2e-3
_QUANTILES = (0.125, 0.375, 0.625, 0.875)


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
    """The first three are for the predictors' coefficients, and the others for the covariance matrices' entries."""

    base: Floats
    """V in the working model."""
    added: Floats
    """What REML's variances add to it."""
    components: Floats
    """How V changes with each of some independent standard normal errors in the variances."""
    unbounded: Floats
    """By REML, with variances allowed below zero."""
    covariance: Floats
    traces: Floats
    """−2 × the derivatives of REML's log determinant. For a variance, its degrees of freedom over its mean square."""


def working_model(
    likelihood: Likelihood, curvatures: Floats, scores: Floats | None = None
) -> WorkingModel | OneFactorModel:
    problem = likelihood.problem
    if not problem.terms or (likelihood.method == "quadrature" and len(problem.quadrature_terms) == 1):
        return OneFactorModel(
            problem, starts_of_runs(problem.terms[0].levels) if problem.terms else None, curvatures, scores
        )
    return WorkingModel(problem, curvatures, scores)


class _Directions:
    """Changes of the covariance matrices that keep them positive, each of about one group's mean square."""

    def __init__(self, solution: Solution, curvatures: Floats) -> None:
        self.problem, self.parameters, layout = solution.problem, solution.parameters, solution.problem.layout
        self.whitenings, self.covariances, self.vectors = [], [], []
        for number, term in enumerate(self.problem.terms):
            weights = [(curvatures[2 * p], z) for p, z in zip(term.predictors, term.columns, strict=True)]
            noise = [
                term.n_levels / max(np.add.reduce(w) if z is None else w @ z**2, 1e-4 * term.n_levels)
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
        return [
            with_covariances(
                self.problem,
                self.centre,
                [
                    each + _STEP * vector * vector[:, None] if at == term else each
                    for at, each in enumerate(self.covariances)
                ],
            )
            for term, vectors in enumerate(self.vectors)
            for vector in vectors
        ]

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


def adjust(solution: Solution) -> Adjustment | None:
    """None where nothing is estimated beside the coefficients."""
    problem, layout, x = solution.problem, solution.problem.layout, solution.parameters
    size, roots, reml = layout.n_location, layout.all_roots, solution.method.reml
    if size == layout.size or not solution.converged:
        return None
    likelihood = solution.evaluated()
    curvatures = likelihood.curvatures()
    is_linear = isinstance(likelihood, LinearMixed)
    model = likelihood.model if isinstance(likelihood, LinearMixed) else working_model(likelihood, curvatures)

    def restricted(parameters: Floats) -> tuple[Floats, Floats]:
        return model.restricted(parameters, np.exp(-parameters[-1] / 2) if is_linear else 1.0)

    directions = _Directions(solution, curvatures)
    base, by_root = restricted(directions.centre)
    slopes, steps = directions.slopes(directions.centre, by_root), directions.steps()
    moved = [restricted(step) for step in steps]
    changes = [(found[0] - base) / _STEP for found in moved]
    bends = (
        np.array([directions.slopes(step, found[1]) - slopes for step, found in zip(steps, moved, strict=True)]) / _STEP
    )
    lengths = Spectrum.of((bends + bends.T).reshape(len(steps), len(steps)) / 2).positive_inverse(_LEAST_INFORMATION)

    # The family's parameters and the correlations, unless they are so well known that they make no difference.
    errors = solution.covariance.diagonal().tolist()
    others = [*range(size, layout.n_fixed), *range(roots.stop, layout.size)]
    others = [
        at
        for at in others
        if errors[at] > (0 if is_linear else _NEGLIGIBLE / (4 * size)) and (x[at] or not layout.may_vanish[at])
    ]
    for at in others:
        step, shifted = 1e-3 * min(1.0, errors[at] ** 0.5), directions.centre.copy()
        shifted[at] += step
        if is_linear or at in layout.correlations.values():
            changes.append((restricted(shifted)[0] - base) / step)
        else:
            shifted[at] += 19 * step  # a longer one, as the modes are found only so exactly
            likelihood(shifted[likelihood.implicit :], 1e-4, True)
            changes.append(
                (working_model(likelihood, likelihood.curvatures()).restricted(shifted)[0] - base) / (20 * step)
            )

    values, jacobian = variance_coordinates(layout, x)
    from_entries = np.linalg.inv(directions.to_entries)
    picked = np.concatenate([from_entries @ jacobian[roots], jacobian[others]])
    observed, n, by_direction = (
        picked @ solution.covariance @ picked.T,
        len(steps),
        np.array(changes).reshape(-1, size, size),
    )
    is_inside = bool(x[roots][layout.may_vanish[roots]].all())
    relative = by_direction @ Spectrum.of(base).positive_inverse(1e-300)
    score = np.zeros(len(observed)) if reml else relative.trace(axis1=1, axis2=2) / 2
    if not is_inside:
        gradient = likelihood(directions.centre[likelihood.implicit :], TIGHT).gradient
        score[:n] += directions.slopes(
            directions.centre, gradient[roots.start - likelihood.implicit : roots.stop - likelihood.implicit]
        )
    if reml and is_inside and problem.family.linear:  # as lmerTest does
        covariance = observed
    else:
        # The variances' own uncertainty, plus what the other parameters' passes on to them.
        precision = Spectrum.of(observed[n:, n:]).positive_inverse(1e-300)
        along = np.concatenate([observed[:n, n:] @ precision, np.eye(len(others))])
        if not reml and others:
            lost = np.einsum("ak,aij->kij", along, relative)
            left = precision - np.einsum("kij,lji->kl", lost, lost) / 2
            precision = left if Spectrum.of(left - precision / 4).values[0] > 0 else precision / 4
        covariance = along @ Spectrum.of(precision).positive_inverse(1e-300) @ along.T
        covariance[:n, :n] += lengths
    step, to_entries = covariance @ score, directions.to_entries
    unbounded, of_entries = values[roots] + to_entries @ step[:n], to_entries @ covariance[:n, :n] @ to_entries.T
    step[:n] = from_entries @ (directions.bounded(unbounded, of_entries) - values[roots])
    flattened, spectrum = by_direction.reshape(len(step), size * size), Spectrum.of(covariance)
    components = ((spectrum.axes * np.sqrt(np.abs(spectrum.values))).T @ flattened).reshape(-1, size, size)
    added = np.zeros((size, size)) if reml else (step @ flattened).reshape(size, size)
    if not np.isfinite(components.sum() + added.sum()):
        return None
    return Adjustment(base, added, components, unbounded, of_entries, -2 * slopes @ from_entries)


@dataclass(frozen=True)
class Prediction:
    """The effects as they are predicted, with the errors of those predictions."""

    effects: Conditional
    pairs: tuple[Ints, ...]
    places: list[Ints]
    """By term, (levels, effects): positions among the modes."""


def predict_effects(solution: Solution, adjustment: Adjustment | None) -> Prediction:
    """With an adjustment, errors are averaged over plausible variances: an estimate of zero is far from certain."""
    problem, x = solution.problem, solution.parameters
    likelihood, curvatures, scores = _at_modes(solution)
    model = working_model(likelihood, curvatures, scores)
    found = model.conditional(x)
    if adjustment and (others := [model.conditional(each) for each in _plausible(problem, x, adjustment)]):
        first, other = model.pairs
        errors = [
            each.covariances + (each.modes - found.modes)[first] * (each.modes - found.modes)[other] for each in others
        ]
        found = Conditional(
            found.modes, np.mean([each.sensitivity for each in others], axis=0), np.mean(errors, axis=0)
        )
    return Prediction(found, model.pairs, model.places())


def _at_modes(solution: Solution) -> tuple[Likelihood, Floats, Floats]:
    """The rows' curvatures and scores, as `WorkingModel` takes them, for the parabolas that touch at the modes."""
    problem, x, count = solution.problem, solution.parameters, len(solution.problem.predictors)
    if problem.family.linear and DISPERSION not in problem.fixed:
        linear = LinearMixed(problem, False)
        linear.place(x[linear.implicit :])
        curvatures = linear.curvatures()
        return linear, curvatures, curvatures * (problem.outcome - x[: linear.implicit] @ problem.fixed[0])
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
    return likelihood, curvatures, scores


def variance_posterior(mean_square: float, noise: float, df: float) -> tuple[Floats, Floats]:
    """Variances, and their cumulative probabilities under a flat prior on the SD and a mean square that is χ²."""
    sds = np.sqrt(max(mean_square, noise)) * np.concatenate([[0.0], np.geomspace(0.01, 12.0, 400)])
    totals = sds**2 + noise
    levels = -df / 2 * (np.log(totals) + mean_square / totals)
    masses = np.exp(levels - levels.max()) * np.gradient(sds)
    return sds**2, (np.cumsum(masses) - masses / 2) / masses.sum()


def mean_squares(estimate: float, unbounded: float, variance: float, trace: float) -> tuple[float, float, float]:
    """A variance as in a balanced design: its mean square by REML, the noise in it, and their degrees of freedom."""
    total = max(trace * variance / 2, estimate * (1 + 1e-9), 1e-300)
    noise = total - estimate
    return max(unbounded + noise, 0.02 * noise), noise, max(2 * total**2 / max(variance, 1e-300), 0.5)


def _plausible(problem: Problem, parameters: Floats, adjustment: Adjustment) -> list[Floats]:
    """The parameters with all variances at a few quantiles of their posteriors; none if they are well known."""
    layout, first = problem.layout, problem.layout.n_fixed
    values, matrices, doubted = variance_coordinates(layout, parameters)[0], [], False
    for own, cells in zip(layout.roots, layout.cells, strict=True):
        diagonal = [own.start + place for place, (row, column) in enumerate(cells) if row == column]
        errors = np.sqrt(adjustment.covariance.diagonal()[np.subtract(diagonal, first)])
        sds = []
        for at, error in zip(diagonal, errors.tolist(), strict=True):
            found = mean_squares(values[at], adjustment.unbounded[at - first], error**2, adjustment.traces[at - first])
            variances, cumulative = variance_posterior(*found)
            is_known = error < 0.1 * values[at]
            sds.append(
                np.sqrt(
                    np.full(len(_QUANTILES), values[at]) if is_known else np.interp(_QUANTILES, cumulative, variances)
                )
            )
            doubted |= not is_known
        # Correlations are drawn towards zero as far as the variances are in doubt.
        softened = triangle(values[own], mirrored=True) + np.diag(errors / 2 + 1e-12)
        correlation = softened / np.sqrt(np.outer(softened.diagonal(), softened.diagonal()))
        matrices.append([correlation * np.outer(sd, sd) for sd in np.minimum(np.array(sds).T + 1e-9, 1e3)])
    return (
        [with_covariances(problem, parameters, list(each)) for each in zip(*matrices, strict=True)] if doubted else []
    )
