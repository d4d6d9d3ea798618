"""`hs.cluster`: from a table to clusters of herds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from herdstat.data import Data
from herdstat.data.spelling import as_text
from herdstat.errors import FitError, HerdstatError, require_choice, require_whole
from herdstat.results.calls import call_text
from herdstat.results.files import inputs_of
from herdstat.results.result import Origin
from herdstat.runtime.parallel import require_jobs
from herdstat.runtime.seeds import generator, require_seed
from herdstat.trajectories.choice import Choice, Counts, Names, choose, cluster_counts, menu_for, menu_from
from herdstat.trajectories.clustering import Clustering, Covariates
from herdstat.trajectories.em.driver import COLLAPSED, CONVERGED, STOPPED
from herdstat.trajectories.mixture import Mixture
from herdstat.trajectories.models import Menu
from herdstat.trajectories.placing import probabilities_of
from herdstat.trajectories.reading.courses import read_courses
from herdstat.trajectories.reading.recipe import Recipe
from herdstat.trajectories.sample import Herds
from herdstat.trajectories.screening import screen
from herdstat.trajectories.search import Tried, default_starts
from herdstat.trajectories.slope_kmeans import fit_kmeans
from herdstat.trajectories.slopes import fit_lines
from herdstat.trajectories.space import WAYS, imputed, space_for
from herdstat.trajectories.stability import resampled_stability

_STATUS = {CONVERGED: "converged", STOPPED: "step limit", COLLAPSED: "collapsed"}


def cluster(
    data: Data,
    id: str = "herd",
    time: str | None = None,
    value: str | Sequence[str] | None = None,
    by: str = "magnitude",
    clusters: Counts = None,
    *,
    where: Names = None,
    period: str | None = None,
    times: Sequence[float] | None = None,
    event: object = None,
    scores: Sequence[object] | None = None,
    positive_control: str | None = None,
    negative_control: str | None = None,
    well: str | None = None,
    plate: str | None = None,
    covariates: Covariates | None = None,
    method: str = "mixture",
    covariance: Names = None,
    distribution: Names = None,
    means: Names = None,
    gaps: str = "observed",
    starts: int | None = None,
    resamples: int = 100,
    sheet: str | int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Clustering:
    """Group herds by their course over time.

    Args:
        data: A pandas or polars frame, or the path of a file. Rows of one herd and time are averaged.
        id: The column of herds.
        time: The column of times or dates. Leave it out for a wide table.
        value: The column of results; for a wide table, a list with one column for each time.
        by: trend (the slope), magnitude (the values) or shape (the values standardised within each herd).
        clusters: A number, a range, or None to choose.
        where: Rows to keep, such as `"age > 12"`. Join conditions with `and`.
        period: month, quarter or year, to bin dates.
        times: The times of a wide table's columns, if their names do not hold them.
        event: For labels as values, the one that counts as positive.
        scores: For ordered labels as values, all of them from lowest to highest.
        positive_control: Turns optical densities into percent positivity. It names the control's column; or, with
            `well`, the label that marks its wells.
        negative_control: Likewise, if there is one.
        well: The column that marks control wells.
        plate: The column of plates, with `well`.
        covariates: Columns, or a table of herds, to describe the clusters by.
        method: mixture, or kmeans for trend.
        covariance: Some of EEI, EEA, EVI, VEI, VEA, VVI, EVA and VVA. By default all.
        distribution: normal or t. By default both.
        means: free or linear. By default both.
        gaps: observed uses the likelihood of the visits made, and impute fills missed ones with random values.
        starts: How many starts EM gets. By default from 24 to 400, the more the smaller the search.
        resamples: Bootstrap refits that measure each cluster's stability.
        sheet: A workbook's sheet.
        seed: For the starts, the test against one cluster and the resamples.
        jobs: Cores to use.
    """
    call = call_text(cluster, locals())
    _require_options(by, method, gaps, starts, resamples, seed, jobs)
    counts, menu = cluster_counts(clusters), menu_from(covariance, distribution, means)
    recipe = Recipe(
        id=as_text(id),
        time=_text(time),
        values=_texts(value),
        times=_numbers(times),
        period=period,
        where=_texts(where),
        event=_text(event),
        scores=_texts(scores) or None,
        positive_control=_text(positive_control),
        negative_control=_text(negative_control),
        well=_text(well),
        plate=_text(plate),
    )
    reading = read_courses(data, recipe, sheet)
    screened = screen(reading.courses, by)
    values = screened.courses.values
    if gaps == "impute":
        values = imputed(values, generator(seed, 6))
    space = space_for(by, screened.courses.times.positions, values)
    herds = space.herds(values)
    if by == "trend" and np.isnan(values).any():
        herds = replace(herds, relative_sds=fit_lines(values, space.times).relative_sds()[herds.rows])
    menu = menu_for(herds, menu, counts)
    choice = _fit(herds, menu, method, starts or default_starts(menu, herds), seed, jobs)
    mixture = choice.mixture.reordered(space.order(choice.mixture))

    notes = [*reading.notes, *screened.notes]
    if counts and counts != menu.clusters:
        notes.append(f"{len(herds):,} herds are too few for more than {menu.clusters[-1]} clusters.")
    jacobian = space.log_jacobian(herds)
    result = Clustering(
        origin=Origin(call, seed, tuple(notes), inputs_of(reading.table.path)),
        method=method,
        gaps=gaps,
        loglik=mixture.loglik + jacobian,
        recipe=reading.recipe,
        courses=screened.courses,
        all_times=reading.courses.times.positions,
        space=space,
        mixture=mixture,
        posterior=probabilities_of(values, space, mixture),
        tried=tuple(_table_row(entry, choice.mixture, len(herds), jacobian) for entry in choice.tried),
        unplaced=screened.left_out,
        evidence=choice.evidence,
        surplus=choice.surplus,
        stability=resampled_stability(herds, mixture, method, resamples, seed, jobs),
        reading=reading,
    )
    if covariates is None:
        return result
    profile = result.profile(covariates)
    notes = list(dict.fromkeys([*notes, *profile.origin.notes]))
    return replace(result, covariates=profile, origin=Origin(call, seed, tuple(notes), profile.origin.inputs))


def _require_options(
    by: str, method: str, gaps: str, starts: int | None, resamples: int, seed: int, jobs: int | None
) -> None:
    require_choice("by", by, WAYS)
    require_choice("method", method, ("mixture", "kmeans"))
    require_choice("gaps", gaps, ("observed", "impute"))
    require_whole("starts", 1 if starts is None else starts, 1, 2000)
    require_whole("resamples", resamples, 0, 10_000)
    require_seed(seed)
    require_jobs(jobs)
    if method == "kmeans" and by != "trend":
        raise HerdstatError("k-means clusters slopes, so it goes with by='trend'. Leave method out for a mixture.")


def _fit(herds: Herds, menu: Menu, method: str, starts: int, seed: int, jobs: int | None) -> Choice:
    if method == "mixture":
        return choose(herds, menu, starts, seed, jobs)
    # k-means has no rule for the number of clusters, so it borrows the mixture's.
    guide = choose(herds, menu, starts, seed, jobs) if len(menu.clusters) > 1 else None
    count = guide.mixture.model.clusters if guide else menu.clusters[0]
    mixture = fit_kmeans(herds, count, starts, generator(seed, 7))
    if mixture.collapsed:
        raise FitError(f"There are fewer than {count} different slopes. Ask for fewer clusters.")
    return replace(guide, mixture=mixture) if guide else Choice(mixture, [Tried(mixture, math.nan)])


def _table_row(entry: Tried, chosen: Mixture, herds: int, jacobian: float) -> dict[str, Any]:
    mixture = entry.mixture
    known = math.nan if mixture.collapsed else 1.0
    bic = known * (mixture.bic(herds) - 2 * jacobian)
    return {
        **vars(mixture.model),
        "loglik": known * (mixture.loglik + jacobian),
        "n_parameters": mixture.n_parameters,
        "bic": bic,
        "icl": bic + 2 * entry.entropy,
        "df": known * mixture.df if mixture.model.distribution == "t" else math.nan,
        "status": _STATUS[mixture.outcome],
        "chosen": mixture is chosen,
    }


def _text(name: object) -> str | None:
    return None if name is None else as_text(name)


def _texts(names: object) -> tuple[str, ...]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return tuple(map(as_text, names))
    return () if names is None else (as_text(names),)


def _numbers(times: Any) -> tuple[float, ...] | None:
    if times is None:
        return None
    if not isinstance(times, Iterable) or not all(isinstance(time, Real) and math.isfinite(time) for time in times):
        raise HerdstatError(f"times must be a list of numbers, not {times!r}.")
    return tuple(map(float, times))
