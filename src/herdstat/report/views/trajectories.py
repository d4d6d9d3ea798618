"""A clustering in words, tables and figures."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from herdstat import __version__
from herdstat.report.document import Document, Plot, ShownTable, Verdict, drawn
from herdstat.report.views import trajectory_companions as companions
from herdstat.report.views.trajectory_companions import panels_size
from herdstat.results.wording import listed, number, percent, plural
from herdstat.trajectories.courses import SEARCH_HERDS
from herdstat.trajectories.latent.em import MOST_OUTLIERS
from herdstat.trajectories.latent.selection import FIRST_LEVEL, LATER_LEVEL, LEAST_DIP, SIMULATIONS
from herdstat.trajectories.partitions import STABLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from herdstat.trajectories.clustering import Clustering
    from herdstat.trajectories.latent.outcomes import ObservationModel
    from herdstat.trajectories.latent.selection import SimulationTest

MOST_LINES = 150
_SURE = 0.8
_MOST_IDS = 20
_KINDS = {"measurement": "measurements", "prevalence": "prevalences", "count": "counts", "score": "ordered scores"}


def clustering(result: "Clustering") -> Document:
    profile, noun = result.covariates, result.recipe.noun
    answer, tables, plots = _answer(result), [_summary(result), _members(result)], _plots(result)
    methods = _methods(result)
    if profile:
        answer.append(companions.profile_answer(profile))
        tables.append(companions.profile_table(profile))
        plots.append(companions.profile_plot(profile))
        methods += f" {companions.PROFILE_METHODS}"
    if result.unplaced:
        left_out = result.left_out.set_axis([noun.one.capitalize(), "Reason"], axis=1)
        tables.append(ShownTable(f"{noun.many.capitalize()} left out", left_out))
    return Document(
        f"Clusters by {result.by} of {result.courses.value_name}",
        answer,
        tables=[*tables, _models(result), _herds(result)],
        plots=plots,
        checks=_checks(result),
        notes=_notes(result),
        methods=methods,
    )


def _counts_tried(result: "Clustering") -> list[int]:
    return sorted({row["clusters"] for row in result.tried})


def _answer(result: "Clustering") -> list[str]:
    noun, count, times = result.recipe.noun, result.n_clusters, result.courses.times
    seen = f"seen at {plural(len(times), 'time')} from {times.labels[0]} to {times.labels[-1]}"
    first, was_chosen = f"The {noun.counted(result.n_herds)}, {seen}, ", len(_counts_tried(result)) > 1
    if count > 1:
        verb = "fall into" if was_chosen else "were split, as asked, into"
        order = "level" if result.by == "magnitude" else "slope"
        first += f"{verb} {count} clusters by {result.by}, numbered from the lowest {order} up."
        first += " They may differ at only some of the times, which the figure shows." if result.by != "trend" else ""
    elif was_chosen:
        first += f"show no clear clusters by {result.by}."
    else:
        first += f"were fitted as one cluster by {result.by}."
    if result.unplaced:
        first += f" That leaves out {noun.counted(len(result.unplaced))} that could not be clustered."
    if count == 1 and was_chosen and "dip" in result.table:
        first += (
            f" The {noun.many} may still differ, but {_why_no_more(result)} To split them anyway, give a number as "
            "clusters."
        )
    paragraphs = [first, *([_what_was_modelled(result, result.latent.features.outcome)] if result.latent else [])]
    return (
        paragraphs if result.converged else ["The fit did not converge, so the clusters are provisional.", *paragraphs]
    )


def _why_no_more(result: "Clustering") -> str:
    if result.tests and not (test := result.tests[-1]).passed:
        return f"more clusters improve the fit no more than chance does. {_simulated(test).capitalize()}"
    return "every split into more clusters leaves two that run into each other, with no clear dip between them."


def _simulated(test: "SimulationTest") -> str:
    sets = f"{test.simulations} data sets simulated from {plural(test.clusters, 'cluster')}"
    if test.passed and test.simulations < SIMULATIONS:
        return f"the fit improved so much more than in any of {sets} that no more were simulated."
    return f"a further cluster improved the fit as much in {test.as_large or 'none'} of {sets}."


def _what_was_modelled(result: "Clustering", outcome: "ObservationModel") -> str:
    values, animals = result.courses.values, result.courses.animals[result.courses.animals > 0]
    text = f"The values were taken as {_KINDS[outcome.kind]}, on {_scale(outcome)}."
    if outcome.kind == "measurement" and animals.max() == 1 and np.nanmin(values) >= 0 and np.nanmax(values) <= 1:
        text += " If they are prevalences, give the number positive as value and the number tested as trials."
    elif not result.recipe.trials and not result.recipe.scores:
        text += " The option outcome sets another kind."
    if animals.min() < animals.max():
        text += f" A visit had from {animals.min():,.0f} to {animals.max():,.0f} results, and counts accordingly."
    return text


def _scale(outcome: "ObservationModel") -> str:
    value = "rank" if outcome.kind == "score" else "value"
    if outcome.kind == "prevalence":
        return "the logit scale"
    below, above = outcome.below, outcome.above
    if above is None and not below:
        return "their own scale" if below is None else "the log scale"
    if above is not None and below is not None:
        return f"a logit scale between the {value}s {below:.10g} and {above:.10g}"
    if below is None:
        return f"the scale of −log({above:.10g} − {value})"
    return f"the scale of log({value} {'−' if below > 0 else '+'} {abs(below):.10g})"


def _summary(result: "Clustering") -> ShownTable:
    summary = result.summary.rename(columns={"herds": result.recipe.noun.many}).rename(columns=str.capitalize)
    note = (
        f"Lowest and highest are the range of the cluster's mean over time. Slope is per {result.courses.times.unit}."
    )
    if result.stability:
        note += " Stability is 1 for a cluster that comes back unchanged whenever the data are resampled."
    frame = summary if result.stability else summary.iloc[:, :-1]
    return ShownTable("Clusters", frame, {"Share": percent, "Stability": ".2f"}, note)


def _members(result: "Clustering") -> ShownTable:
    labels, clusters = result.labels, range(result.n_clusters)
    rows = [
        (cluster + 1, listed(result.courses.ids[labels == cluster].tolist(), most=_MOST_IDS)) for cluster in clusters
    ]
    frame = pd.DataFrame(rows, columns=["Cluster", result.recipe.noun.many.capitalize()])
    return ShownTable("Members", frame, in_terminal=result.n_clusters > 1)


def _models(result: "Clustering") -> ShownTable:
    table = result.table
    best = table.dropna(subset="bic").drop_duplicates("clusters").sort_values("clusters")
    collapsed, herds = int((table["status"] == "collapsed").sum()), result.recipe.noun.many
    if "dip" in table:
        headings = {"clusters": "Clusters", "means": "Means", "loglik": "Log-lik.", "bic": "BIC", "dip": "Dip"}
        if result.by != "magnitude":
            del headings["means"]
        note = (
            f"A lower BIC is a better fit. Dip is how much thinner the {herds} lie between the two closest clusters "
            f"than within them. Clusters stand apart if it is at least {percent(LEAST_DIP)}."
        )
        if (best["means"] == "parallel").any():
            note += " Parallel means differ in level alone."
    else:
        headings = {"clusters": "Clusters", "covariance": "Covariance", "distribution": "Density", "means": "Means"}
        headings |= {"loglik": "Log-lik.", "bic": "BIC", "icl": "ICL"}
        note = f"A lower BIC is a better fit. {plural(len(table), 'model was', 'models were')} tried."
    if collapsed:
        note += f" That leaves out {plural(collapsed, 'fit')} with too few {herds} in a cluster."
    frame = best[list(headings)].rename(columns=headings)
    frame[""] = np.where(best["chosen"], "chosen", "")
    formats: dict[str, Any] = {"Log-lik.": ".1f", "BIC": ".1f", "ICL": ".1f", "Dip": _dip}
    return ShownTable("The best fit for each number of clusters", frame, formats, note, in_terminal=len(table) > 1)


def _dip(share: float) -> str:
    """Rounded down, so that a dip just short of enough does not look like enough."""
    return f"{int(100 * share)}%"


def _herds(result: "Clustering") -> ShownTable:
    herd = result.recipe.noun.one
    frame = result.membership.set_axis([herd.capitalize(), "Cluster", "Probability"], axis=1)
    if result.by == "trend":
        frame[["Slope", "95% lower", "95% upper"]] = result.slopes[["slope", "lower", "upper"]]
    return ShownTable(f"Every {herd}", frame, {"Probability": ".2f"}, in_terminal=False)


def _plots(result: "Clustering") -> list[Plot]:
    thinned = " Of a large cluster, only a sample is drawn." if result.n_herds > MOST_LINES else ""
    size = panels_size(result.n_clusters)
    herd, herds = result.recipe.noun
    courses = Plot(
        "courses",
        f"Each {herd}'s course, and the cluster's mean in bold.{thinned}",
        drawn("trajectories.courses", result),
        size,
    )
    trends = Plot(
        "trends",
        f"Each {herd}'s fitted line, and the slopes.{thinned}",
        drawn("trajectories.trends", result),
        (7.0, 3.6),
    )
    size = panels_size(min(len(result.courses.times), 6))
    plots = [
        *((trends, courses) if result.by == "trend" else (courses, trends)),
        Plot(
            "means",
            f"How the {herds} are spread at each time, or at a few of the times.",
            drawn("trajectories.herd_means", result),
            size,
        ),
        Plot("bic", "The lowest BIC for each number of clusters.", drawn("trajectories.bic", result)),
    ]
    if result.reading and len(result.reading.value) > 2 * np.isfinite(result.courses.values).sum():
        caption = f"The results in a typical {herd} of the first cluster and of the last. The line joins the medians."
        plots.append(Plot("herds", caption, lambda figure: _draw_typical_herds(figure, result), (7.0, 3.6)))
    return plots


def _draw_typical_herds(figure: "Figure", result: "Clustering") -> None:
    assert result.reading is not None
    labelled = result.covariates.table.dropna(subset="level")["covariate"] if result.covariates else []
    colour = next((name for name in labelled if name in result.reading.table), None)
    labels, values = result.labels, result.courses.values
    distance = pd.Series(np.nanmean((values - result.means.to_numpy()[labels]) ** 2, axis=1))
    # A herd with few visits would be nearest by chance, and has less to show.
    visits = pd.Series(np.isfinite(values).sum(axis=1))
    nearest = distance.where(visits == visits.groupby(labels).transform("max")).groupby(labels).idxmin()
    typical = [result.courses.ids[nearest[cluster]] for cluster in sorted({labels.min(), labels.max()})]
    drawn("trajectories.boxplots", [result.herd(herd, colour) for herd in typical])(figure)


def _checks(result: "Clustering") -> list[Verdict]:
    checks = (
        [] if result.converged else [Verdict("Convergence", False, "the fit was still improving at its last step.")]
    )
    noun, counts = result.recipe.noun, _counts_tried(result)
    if outliers := result.outliers:
        text = f"{noun.counted(len(outliers))} lay far from the rest, and had little say: {listed(outliers, most=8)}."
        are_few = len(outliers) <= max(MOST_OUTLIERS * result.n_herds, 2)
        checks.append(Verdict("Outliers", are_few, text if are_few else f"{text} So many may be a group of their own."))
    if result.n_clusters == 1:
        return checks
    chosen = next((row for row in result.tried if row["chosen"]), {})
    if passed := [test for test in result.tests if test.passed]:
        checks.append(Verdict(f"More than {plural(passed[-1].clusters, 'cluster')}", True, _simulated(passed[-1])))
    if len(counts) > 1 and result.n_clusters == counts[-1]:
        checks.append(Verdict("Number of clusters", False, "the most that were tried won. Try more, with clusters."))
    elif len(counts) > 1 and "dip" in chosen:
        checks.append(Verdict(f"No more than {result.n_clusters}", True, _why_no_more(result)))
    if chosen.get("dip", 1) < LEAST_DIP:
        text = f"two clusters run into each other (dip {_dip(chosen['dip'])}), so their border is arbitrary."
        checks.append(Verdict("Separation", False, text))
    if stability := result.stability:
        shaky = [cluster for cluster, jaccard in enumerate(stability.jaccard, start=1) if jaccard < STABLE]
        text = f"every cluster is at {STABLE} or above"
        if shaky:
            text = f"do not rely on cluster {listed(shaky, 'or')}, below {STABLE}"
        text += f" in {plural(stability.resamples, 'resample')}."
        if stability.retried:
            text += f" {stability.retried} collapsed, and were refitted with one covariance for all clusters."
        if stability.failed:
            text += f" {stability.failed} could not be fitted, and count as zero."
        checks.append(Verdict("Stability", not shaky, text))
    unsure = result.courses.ids[result.posterior.max(axis=1) < _SURE].tolist()
    text = f"every {noun.one}'s cluster has a probability of {_SURE} or more."
    if unsure:
        text = f"the probability is below {_SURE} for {noun.counted(len(unsure))}: {listed(unsure, most=8)}."
    return [*checks, Verdict("Membership", len(unsure) <= 0.1 * result.n_herds, text)]


def _notes(result: "Clustering") -> list[str]:
    missing, noun, notes = np.isnan(result.courses.values), result.recipe.noun, []
    if missing.any():
        treated = "Clusters rest on the visits that were made." if result.gaps == "observed" else _IMPUTED
        notes.append(f"{noun.counted(int(missing.any(axis=1).sum()))} had no result at one time or more. {treated}")
    if "dip" in result.table and len(result.tried) > 1 and result.n_herds > SEARCH_HERDS:
        notes.append(f"The number of clusters was chosen on {SEARCH_HERDS:,} {noun.many}, drawn at random.")
    if result.method == "kmeans" and len(result.tried) > 1:
        notes.append("k-means has no rule for the number of clusters, so it was taken from a mixture of the slopes.")
    if result.method == "mixture" and len(_counts_tried(result)) > 1 and result.n_clusters > 1:
        notes.append("This method can find clusters in noise, ties or skewed values. The default one allows for those.")
    if result.mixture and result.mixture.df < 30:
        df = number(result.mixture.df, 2)
        notes.append(f"Some {noun.many} lie far from their cluster: the t has {df} degrees of freedom.")
    return notes


_IMPUTED = "Missed visits were filled with normal draws that have the mean and SD of the other visits."


def _methods(result: "Clustering") -> str:
    herd, herds = result.recipe.noun
    counts = _counts_tried(result)
    clustered = {
        "trend": f"Each {herd}'s slope on time was clustered",
        "magnitude": f"Each {herd}'s values at all times were clustered",
        "shape": f"Each {herd}'s values were standardised to a mean of 0 and an SD of 1, and clustered",
    }[result.by]
    if result.latent:
        outcome = result.latent.features.outcome
        sentences = [
            f"{clustered} with a latent class model (herdstat {__version__}), after Eze et al. (2019).",
            f"Results were taken as {_KINDS[outcome.kind]} on {_scale(outcome)}, with each visit's sampling noise.",
            f"Within a cluster, {herds} varied normally, and up to {percent(MOST_OUTLIERS)} could be outliers.",
        ]
    elif result.mixture:
        model = result.mixture.model
        fitted = "by k-means" if result.method == "kmeans" else f"with a mixture of {model.distribution} distributions"
        sentences = [f"{clustered} {fitted} (herdstat {__version__}), following Eze et al. (2019)."]
        if result.by != "trend":
            ridge = ", with a ridge of 3% of the variance" if result.by == "shape" else ""
            sentences.append(
                f"It had {model.means} means and the modified Cholesky covariance {model.covariance} (McNicholas and "
                f"Murphy 2010){ridge}, and was fitted by EM from several starts."
            )
    if np.isnan(result.courses.values).any():
        sentences.append(_IMPUTED if result.gaps == "impute" else "Only observed visits were used, without imputation.")
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    if len(result.tried) > 1 and "dip" in result.table:
        sentences.append(
            f"Among {span} clusters, more were accepted only if the density of {herds} dipped by at least "
            f"{percent(LEAST_DIP)} between every two, and their gain in BIC was significant at "
            f"{percent(FIRST_LEVEL)} for the first split and {percent(LATER_LEVEL)} for later ones, in a "
            f"sequential parametric bootstrap of up to {SIMULATIONS} data sets from the model with fewer."
        )
    elif len(result.tried) > 1:
        sentences.append(f"{len(result.tried)} mixtures of {span} clusters were compared by BIC.")
    if result.stability:
        sentences.append(
            f"Stability is the mean Jaccard index over {result.stability.resamples} bootstrap samples of {herds} "
            "(Hennig 2007)."
        )
    return " ".join(sentences)
