"""A clustering in words, tables and figures."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from herdstat import __version__
from herdstat.report.document import Document, Plot, Table, Verdict, drawn
from herdstat.report.views import trajectory_companions as companions
from herdstat.report.views.trajectory_companions import panels_size
from herdstat.report.wording import listed, number, p_phrase, percent, plural
from herdstat.trajectories.stability import STABLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from herdstat.trajectories.clustering import Clustering
    from herdstat.trajectories.evidence import Evidence

MOST_LINES = 150
_SURE = 0.8
_MOST_IDS = 20


def clustering(result: "Clustering") -> Document:
    profile = result.covariates
    tables = [_summary(result), _members(result), *([companions.profile_table(profile)] if profile else [])]
    tables += [Table("Herds left out", result.left_out.set_axis(["Herd", "Reason"], axis=1))] * bool(result.unplaced)
    return Document(
        f"Clusters by {result.by} of {result.courses.value_name}",
        [*_answer(result), *([companions.profile_answer(profile)] if profile else [])],
        tables=[*tables, _models(result), _herds(result)],
        plots=[*_plots(result), *([companions.profile_plot(profile)] if profile else [])],
        checks=_checks(result),
        notes=_notes(result),
        methods=_methods(result) + f" {companions.PROFILE_METHODS}" * bool(profile),
    )


def _answer(result: "Clustering") -> list[str]:
    herds, count, times = plural(result.n_herds, "herd"), result.n_clusters, result.courses.times
    seen = f"seen at {plural(len(times), 'time')} from {times.labels[0]} to {times.labels[-1]}"
    was_chosen = len({row["clusters"] for row in result.tried}) > 1
    if count == 1:
        finding = "show no clear clusters" if was_chosen else "were fitted as one cluster"
        first = f"The {herds}, {seen}, {finding} by {result.by}."
        if result.evidence:
            proposed = result.tried[0]["clusters"]
            first += f" BIC alone would choose {proposed}, but {_simulated(result.evidence)}"
            first += f" To look at them all the same, set clusters to {proposed}."
    else:
        verb = "fall into" if was_chosen else "were split, as asked, into"
        order = "level" if result.by == "magnitude" else "slope"
        first = f"The {herds}, {seen}, {verb} {count} clusters by {result.by}, numbered from the lowest {order} up."
    if (surplus := result.surplus) and surplus.is_skew:
        first += (
            f" BIC alone would choose {surplus.clusters}, but the values are skewed, and allowing for that they "
            f"form one group. To look at the clusters all the same, set clusters to {surplus.clusters}."
        )
    elif surplus:
        first += (
            f" BIC alone would choose {surplus.clusters}, but two of those overlap by {percent(surplus.overlap)}, "
            "as the pieces of one group do when it is not quite normal."
        )
    if result.unplaced:
        first += f" {plural(len(result.unplaced), 'other herd')} could not be clustered."
    return [first] if result.converged else ["The fit did not converge, so these clusters are provisional.", first]


def _simulated(evidence: "Evidence") -> str:
    return (
        f"{evidence.as_large or 'none'} of {evidence.simulations} data sets simulated without clusters gained as much "
        "in BIC from being split."
    )


def _summary(result: "Clustering") -> Table:
    summary = result.summary
    columns = {
        "Cluster": summary["cluster"],
        "Herds": summary["herds"],
        "Share": summary["share"],
        "Mean": summary["mean"],
        "Lowest": summary["lowest"],
        "Highest": summary["highest"],
        "Slope": summary["slope"],
    }
    note = (
        f"Lowest and highest are the range of the cluster's mean over time. Slope is per {result.courses.times.unit}."
    )
    if result.stability:
        columns["Stability"] = summary["stability"]
        note += " Stability is 1 for a cluster that comes back unchanged whenever the herds are resampled."
    return Table("Clusters", pd.DataFrame(columns), {"Share": percent, "Stability": ".2f"}, note)


def _members(result: "Clustering") -> Table:
    labels, clusters = result.labels, range(result.n_clusters)
    names = [listed(result.courses.ids[labels == cluster].tolist(), most=_MOST_IDS) for cluster in clusters]
    frame = pd.DataFrame({"Cluster": [cluster + 1 for cluster in clusters], "Herds": names})
    return Table("Members", frame, in_terminal=result.n_clusters > 1)


def _models(result: "Clustering") -> Table:
    table = result.table
    best = table.dropna(subset="bic").drop_duplicates("clusters").sort_values("clusters")
    headings = {"clusters": "Clusters", "covariance": "Covariance", "distribution": "Density", "means": "Means"}
    headings |= {"loglik": "Log-lik.", "bic": "BIC", "icl": "ICL"}
    frame = best[list(headings)].rename(columns=headings)
    frame[""] = np.where(best["chosen"], "chosen", "")
    collapsed = int((table["status"] == "collapsed").sum())
    note = f"Lower is better. Tried {plural(len(table), 'model')}"
    note += f", of which {collapsed} collapsed onto too few herds and were set aside." if collapsed else "."
    formats = dict.fromkeys(["Log-lik.", "BIC", "ICL"], ".1f")
    return Table("The best model for each number of clusters", frame, formats, note, in_terminal=len(table) > 1)


def _herds(result: "Clustering") -> Table:
    frame = result.membership.set_axis(["Herd", "Cluster", "Probability"], axis=1)
    if result.by == "trend":
        slopes = result.slopes
        frame[["Slope", "95% lower", "95% upper"]] = slopes[["slope", "lower", "upper"]]
    return Table("Every herd", frame, {"Probability": ".2f"}, in_terminal=False)


def _plots(result: "Clustering") -> list[Plot]:
    thinned = " Of a large cluster, only a sample is drawn." * (result.n_herds > MOST_LINES)
    size = panels_size(result.n_clusters)
    courses = Plot(
        "courses",
        f"Each herd's course, and the cluster's mean in bold.{thinned}",
        drawn("trajectories.courses", result),
        size,
    )
    trends = Plot(
        "trends", f"Each herd's fitted line, and the slopes.{thinned}", drawn("trajectories.trends", result), (7.0, 3.6)
    )
    size = panels_size(min(len(result.courses.times), 6))
    plots = [
        *((trends, courses) if result.by == "trend" else (courses, trends)),
        Plot(
            "means",
            "The herds' means at each time, or at a few of them.",
            drawn("trajectories.herd_means", result),
            size,
        ),
        Plot(
            "bic", "The lowest BIC of each covariance model that did not collapse.", drawn("trajectories.bic", result)
        ),
    ]
    if result.reading and len(result.reading.value) > 2 * np.isfinite(result.courses.values).sum():
        caption = "The animals in a typical herd of the first cluster and of the last. The line joins the medians."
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
    checks = [] if result.converged else [Verdict("Convergence", False, "EM was still climbing at its last step.")]
    if result.n_clusters == 1:
        return checks
    if result.evidence:
        checks.append(Verdict("More than one cluster", True, _simulated(result.evidence)))
    counts = {row["clusters"] for row in result.tried}
    if len(counts) > 1 and result.n_clusters == max(counts):
        checks.append(Verdict("Number of clusters", False, "the most that were tried won. Try more, with clusters."))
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
    text = f"every herd's cluster has a probability of {_SURE} or more."
    if unsure:
        text = f"the probability is below {_SURE} for {plural(len(unsure), 'herd')}: {listed(unsure, most=8)}."
    return [*checks, Verdict("Membership", len(unsure) <= 0.1 * result.n_herds, text)]


def _notes(result: "Clustering") -> list[str]:
    missing, notes = np.isnan(result.courses.values), []
    if missing.any():
        treated = "Clusters rest on the visits that were made." if result.gaps == "observed" else _IMPUTED
        notes.append(f"{plural(int(missing.any(axis=1).sum()), 'herd')} missed a visit or more. {treated}")
    if result.method == "kmeans" and len(result.tried) > 1:
        notes.append("k-means has no rule for the number of clusters, so it was taken from a mixture of the slopes.")
    if result.mixture.df < 30:
        notes.append(
            f"Some herds lie far from their cluster: the t has {number(result.mixture.df, 2)} degrees of freedom."
        )
    return notes


_IMPUTED = "Missed visits were filled with normal draws that have the herd's own mean and SD."
_CLUSTERED = {
    "trend": "Each herd's least-squares slope on time was clustered",
    "magnitude": "Herds' means at each time were clustered",
    "shape": "Herds' means at each time were standardised within herd, expressed as Helmert contrasts, given a ridge "
    "of 3% of their variance, and clustered",
}


def _methods(result: "Clustering") -> str:
    model, counts = result.mixture.model, sorted({row["clusters"] for row in result.tried})
    fitted = "by k-means" if result.method == "kmeans" else f"with a mixture of {model.distribution} distributions"
    sentences = [f"{_CLUSTERED[result.by]} {fitted} (herdstat {__version__}), following Eze et al. (2019)."]
    if result.by != "trend":
        sentences.append(
            f"It had {model.means} means and the modified Cholesky covariance {model.covariance} (McNicholas and "
            "Murphy 2010), and was fitted by EM from several starts."
        )
    if np.isnan(result.courses.values).any():
        sentences.append(_IMPUTED if result.gaps == "impute" else "Only observed visits were used, without imputation.")
    if len(result.tried) > 1:
        span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        what = "The number of clusters" if result.method == "kmeans" else "The model"
        sentences.append(f"{what} was chosen by BIC among {len(result.tried)} mixtures of {span} clusters.")
    if surplus := result.surplus:
        overlap = f"{percent(surplus.overlap)} of one cluster would be placed in another"
        reason = "one cluster fitted better after a shifted Box–Cox transformation" if surplus.is_skew else overlap
        sentences.append(
            f"A model of {surplus.clusters} clusters had a lower BIC, and was passed over because {reason}."
        )
    if result.evidence:
        sentences.append(
            f"More than one cluster was accepted only if the gain in BIC was significant at 5% against "
            f"{result.evidence.simulations} data sets simulated from one cluster ({p_phrase(result.evidence.p)})."
        )
    if result.stability:
        sentences.append(
            f"Stability is the mean Jaccard index over {result.stability.resamples} bootstrap samples of herds "
            "(Hennig 2007)."
        )
    return " ".join(sentences)
