"""`hs.cluster`: from a table to clusters of herds."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from herdstat.data import Data
from herdstat.data.spelling import as_text
from herdstat.errors import FitError, HerdstatError, require_choice, require_whole
from herdstat.results.calls import Origin, call_text
from herdstat.results.files import inputs_of
from herdstat.runtime.arrays import Floats, Ints
from herdstat.runtime.seeds import generator, require_seed
from herdstat.runtime.threads import keeps_to_jobs, require_jobs
from herdstat.trajectories.cholesky import search as paper
from herdstat.trajectories.cholesky.mixture import COVARIANCES, DISTRIBUTIONS, MEANS
from herdstat.trajectories.clustering import METHODS, Clustering, Covariates
from herdstat.trajectories.courses import WAYS, Courses, coordinates, dimensions, fit_lines, screen
from herdstat.trajectories.latent import model as latent
from herdstat.trajectories.latent.outcomes import ObservationModel, observation_model, recognise
from herdstat.trajectories.reading import HerdResults, read_courses
from herdstat.trajectories.recipe import Recipe

MOST_CLUSTERS = 30
_KMEANS_STARTS = 100
Names: TypeAlias = str | Iterable[str] | None


@keeps_to_jobs
def cluster(
    data: Data,
    id: str = "herd",
    time: str | None = None,
    value: str | Sequence[str] | None = None,
    by: str = "magnitude",
    clusters: int | Iterable[int] | None = None,
    *,
    trials: str | Sequence[str] | None = None,
    outcome: str | None = None,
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
    method: str | None = None,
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
    """Group herds by their course over time, allowing for how many animals each visit rests on.

    Parameters
    ----------
    data
        A pandas or polars frame, or the path of a file. Rows are animals, visits or, in a wide table, herds.
    id, time, value
        The columns of the herds, of the times or dates, and of the results. For a wide table, leave `time` out and
        give `value` as a list with one column for each time.
    by
        Herds can be alike in "magnitude" (their values), "trend" (their slope) or "shape" (their ups and downs).
    clusters
        A number fixes how many there are, and a range limits the choice. By default the choice is from 1 up.
    trials
        The column with the number of animals tested, where `value` is the number positive. A wide table has a list.
    outcome
        The results are a "measurement", "prevalence", "count" or "score". By default the values show which.
    where
        Only rows that meet this condition are used, such as `"age > 12 and breed == Jersey"`.
    period
        Dates are binned by "month", "quarter" or "year".
    times
        These are the times of a wide table's columns, if their names do not hold them.
    event, scores
        Where the results are labels, `event` is the positive one, or `scores` lists them from lowest to highest.
    positive_control, negative_control, well, plate
        Controls turn optical densities into percent positivity. Each is a column; or, if `well` names the column that
        marks control wells, a label in it. `plate` is then the column of plates.
    covariates
        The clusters are described by these columns, or by this table of herds, as in `Clustering.profile`.
    method
        The default, "latent", models each visit's sampling noise. Eze and others (2019) use "mixture", which clusters
        herd means and takes the lowest BIC, and for trend "kmeans".
    covariance, distribution, means
        Any of these implies "mixture", and limits its models: to some of EEI, EEA, EVI, VEI, VEA, VVI, EVA and VVA,
        to "normal" or "t", and to "free" or "linear".
    gaps
        By default only the visits that were made count. "impute" fills the others at random, and implies "mixture".
    starts
        Each fit is tried from this many starting points: by default 12, or 24 to 400 for "mixture".
    resamples
        This many refits to resampled herds measure each cluster's stability.
    sheet, seed, jobs
        These are a workbook's sheet, the seed of all that is random, and the number of cores.

    Returns
    -------
    A `Clustering`, which has each herd's cluster in `membership`.

    Raises
    ------
    DataError
        If a value cannot be used, or there are too few herds or times.
    FitError
        If the herds cannot fill as many clusters as were asked for.

    Examples
    --------
    >>> import herdstat as hs
    >>> levels = hs.cluster(hs.example("antibodies"), id="herd", time="year", value="pp", where="age_months > 12")
    >>> levels.summary["herds"].tolist()
    [14, 7, 12, 6]
    """
    call = call_text(cluster, locals())
    is_papers = gaps == "impute" or any(option is not None for option in (covariance, distribution, means))
    method = ("mixture" if is_papers else "latent") if method is None else method
    _require_options(by, method, is_papers, gaps, starts, resamples, seed, jobs)
    asked = _cluster_counts(clusters)
    menu = paper.Menu(
        (),
        _chosen_names("covariance", covariance, COVARIANCES),
        _chosen_names("distribution", distribution, DISTRIBUTIONS),
        _chosen_names("means", means, MEANS),
    )
    recipe = Recipe(
        id=as_text(id),
        time=_text(time),
        values=_texts(value),
        times=_numbers(times),
        trials=_texts(trials),
        outcome=outcome,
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
    recipe, notes = reading.recipe, list(reading.notes)
    courses, left_out = screen(reading.courses, by, recipe.noun.many, notes)
    counts = _possible_counts(asked, courses, by, recipe.noun.many, notes)

    fitted: dict[str, Any] = {}
    if method == "latent" or (method == "kmeans" and len(counts) > 1):  # k-means has no rule of its own
        scales = _scales(reading)
        model, table, tests = latent.search(courses, scales, by, counts, starts or latent.STARTS, seed, jobs)
        fitted, counts = {"tried": tuple(table), "tests": tests, "outcome": scales[0].kind}, (model.fit.clusters,)
    if method == "latent":
        posterior, is_outlier = model.place(courses)
        order = _order(courses.of_herds(~is_outlier), by, posterior[~is_outlier])
        model, recipe = model.reordered(order), replace(recipe, outcome=scales[0].kind)
        fitted |= {"latent": model, "outliers": tuple(courses.ids[is_outlier].tolist())}
        fitted |= {"loglik": float(model.fit.loglik[0]), "converged": bool(model.fit.converged[0])}
        if resamples and counts[0] > 1:
            fitted["stability"] = latent.stability(courses, model, resamples, seed, jobs)
        fitted["posterior"] = posterior[:, order]
    else:
        filled = (
            replace(courses, values=paper.imputed(courses.values, generator(seed, 6))) if gaps == "impute" else courses
        )
        menu = replace(menu, clusters=counts)
        fitted = _as_in_the_paper(filled, by, method, menu, starts, resamples, seed, jobs) | fitted

    result = Clustering(
        origin=Origin(call, seed, tuple(notes), inputs_of(reading.table.path)),
        by=by,
        method=method,
        gaps=gaps,
        recipe=recipe,
        courses=courses,
        all_times=reading.courses.times.positions,
        unplaced=left_out,
        reading=reading,
        **fitted,
    )
    if covariates is None:
        return result
    profile = result.profile(covariates)
    notes = list(dict.fromkeys([*notes, *profile.origin.notes]))
    return replace(result, covariates=profile, origin=Origin(call, seed, tuple(notes), profile.origin.inputs))


def _scales(reading: HerdResults) -> list[ObservationModel]:
    """The observation model of these results, on each scale that it may take."""
    means, seen = reading.courses.values, ~np.isnan(reading.courses.values)
    model = observation_model(reading.recipe.outcome or recognise(reading.value), reading.value, means)
    if reading.recipe.trials:
        model = replace(model, step=1.0)
    return model.on_each_scale(means[seen], reading.courses.animals[seen], reading.squares()[seen])


def _as_in_the_paper(
    courses: Courses,
    by: str,
    method: str,
    menu: paper.Menu,
    starts: int | None,
    resamples: int,
    seed: int,
    jobs: int | None,
) -> dict[str, Any]:
    herds = paper.arranged(by, courses.times.positions, courses.values)
    if method == "mixture":
        mixtures = paper.search(herds, menu, starts, seed, jobs)
    else:
        mixtures = [paper.fit_kmeans(herds, menu.clusters[0], starts or _KMEANS_STARTS, generator(seed, 7))]
        if mixtures[0].collapsed:
            raise FitError(f"There are fewer than {menu.clusters[0]} different slopes. Ask for fewer clusters.")
    table = tuple(paper.table_row(herds, mixture) | {"chosen": mixture is mixtures[0]} for mixture in mixtures)
    mixture = mixtures[0].reordered(_order(courses, by, mixtures[0].probabilities(courses)))
    is_resampled = resamples and mixture.model.clusters > 1
    return {
        "mixture": mixture,
        "posterior": mixture.probabilities(courses),
        "tried": table,
        "loglik": table[0]["loglik"],
        "converged": mixture.converged,
        "stability": paper.stability(herds, mixture, method, resamples, seed, jobs) if is_resampled else None,
    }


def _order(courses: Courses, by: str, posterior: Floats) -> Ints:
    """The clusters from the lowest level up, or for trend and shape from the lowest slope up."""
    times = courses.times.positions
    features = coordinates(by, courses.values, times)
    levels = fit_lines(features, times).slope if by == "shape" else np.nanmean(features, axis=1)
    by_cluster = pd.Series(levels).groupby(posterior.argmax(axis=1)).mean()
    return np.argsort(by_cluster.reindex(range(posterior.shape[1])).to_numpy())


def _require_options(
    by: str, method: str, is_papers: bool, gaps: str, starts: int | None, resamples: int, seed: int, jobs: int | None
) -> None:
    require_choice("by", by, WAYS)
    require_choice("method", method, METHODS)
    require_choice("gaps", gaps, ("observed", "impute"))
    require_whole("starts", 1 if starts is None else starts, 1, 2000)
    require_whole("resamples", resamples, 0, 10_000)
    require_seed(seed)
    require_jobs(jobs)
    if method == "kmeans" and by != "trend":
        raise HerdstatError("k-means clusters slopes, so it goes with by='trend'. Leave method out for a mixture.")
    if method == "latent" and is_papers:
        raise HerdstatError("covariance, distribution, means and gaps='impute' go with method='mixture'.")


def _cluster_counts(clusters: Any) -> tuple[int, ...]:
    """A number, a range or a list. A tuple of two is a range with both its ends."""
    counts = [] if clusters is None else _items(clusters, MOST_CLUSTERS) or [clusters]
    for count in counts:
        require_whole("clusters", count, 1, MOST_CLUSTERS)
    if isinstance(clusters, tuple) and len(counts) == 2:
        return tuple(range(min(counts), max(counts) + 1))
    return tuple(sorted(set(map(int, counts))))


def _possible_counts(
    asked: tuple[int, ...], courses: Courses, by: str, herds: str, notes: list[str]
) -> tuple[int, ...]:
    counts = asked or range(1, int(np.clip(len(courses) // 6, 4, 9)) + 1)
    needed = {count: max(2 * count, count + dimensions(by, len(courses.times)) + 1) for count in counts}
    possible = tuple(count for count in counts if len(courses) >= needed[count])
    if not possible:
        raise HerdstatError(
            f"{counts[0]} clusters need at least {needed[counts[0]]} {herds}, and there are {len(courses)}. "
            "Ask for fewer clusters."
        )
    if asked and asked != possible:
        notes.append(f"{len(courses):,} {herds} are too few for more than {possible[-1]} clusters.")
    return possible


def _chosen_names(option: str, given: Names, choices: Collection[str]) -> tuple[str, ...]:
    names = choices if given is None else _items(given, 100) or [given]
    for name in names:
        require_choice(option, name, choices)
    return tuple(name for name in choices if name in names)


def _items(given: object, most: int) -> list[Any]:
    """One more than `most` at the outside, so that a vast range is refused rather than listed."""
    return list(islice(given, most + 1)) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _text(name: object) -> str | None:
    return None if name is None else as_text(name)


def _texts(names: object) -> tuple[str, ...]:
    return () if names is None else tuple(map(as_text, _items(names, 1_000_000)))


def _numbers(times: Any) -> tuple[float, ...] | None:
    if times is None:
        return None
    if not isinstance(times, Iterable) or not all(isinstance(time, Real) and math.isfinite(time) for time in times):
        raise HerdstatError(f"times must be a list of numbers, not {times!r}.")
    return tuple(map(float, times))
