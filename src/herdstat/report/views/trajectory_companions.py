"""What goes with a clustering: its profile, its agreement with another, and one herd's visits."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.results.wording import DASH, covariate_value, listed, number, p_phrase, p_value, percent, plural

if TYPE_CHECKING:
    from herdstat.trajectories.partitions import ClusterAgreement
    from herdstat.trajectories.profile import ClusterProfile, HerdVisits

PROFILE_METHODS = (
    "Clusters were compared with covariates by Pearson's χ² statistic for categories and the Kruskal–Wallis "
    "statistic for numbers, with permutation p-values (asymptotic ones for samples above 1,000)."
)


def panels_size(panels: int) -> tuple[float, float]:
    return 7.0, 3.6 if panels <= 3 else 0.8 + 2.1 * math.ceil(panels / 3)


def profile_document(profile: "ClusterProfile") -> Document:
    return Document(
        "Clusters against covariates",
        [profile_answer(profile)],
        tables=[profile_table(profile)],
        plots=[profile_plot(profile)],
        methods=PROFILE_METHODS,
    )


def profile_answer(profile: "ClusterProfile") -> str:
    tests = profile.table.groupby("covariate", sort=False)["p"].first().dropna()
    if profile.table["cluster"].nunique() == 1:
        return "With one cluster, there are no differences in covariates to test."
    if tests.empty:
        return f"There is nothing to test: that takes {profile.noun.many} in two clusters that differ in a covariate."
    if found := [f"{name} ({p_phrase(p)})" for name, p in tests.items() if p < 0.05]:
        return f"The clusters differ in {listed(found)}. That describes them, and does not show a cause."
    return f"The clusters do not differ clearly in {listed(tests.index, 'or', most=6)}."


def profile_table(profile: "ClusterProfile") -> ShownTable:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in profile.table.itertuples():
        is_number = pd.isna(row.level)
        level = "mean (SD)" if is_number else row.level
        is_first = all(covariate != row.covariate for covariate, _ in rows)
        name, p = (row.covariate, p_value(row.p)) if is_first else ("", "")
        cells = rows.setdefault((row.covariate, level), {"Covariate": name, "": level, "p": p})
        text = (
            f"{covariate_value(row.mean)} ({number(row.sd)})" if is_number else f"{row.herds:,} ({percent(row.share)})"
        )
        cells[f"Cluster {row.cluster}"] = DASH if is_number and not row.herds else text
    frame = pd.DataFrame(rows.values())
    frame = frame[[*frame.columns.drop("p"), "p"]]
    title = f"{profile.noun.many.capitalize()} by cluster and covariate"
    return ShownTable(title, frame, note="Each p is for one covariate, with no adjustment.")


def profile_plot(profile: "ClusterProfile") -> Plot:
    panels = min(profile.table["covariate"].nunique(), 9)
    return Plot(
        "profile", "The covariates in each cluster.", drawn("trajectories.profile", profile), panels_size(panels)
    )


def agreement_document(agreement: "ClusterAgreement") -> Document:
    ours, theirs = agreement.names
    herds = agreement.noun.many.capitalize()
    answer = (
        f"Of all pairs among {agreement.noun.counted(agreement.n_herds)}, the two clusterings treat "
        f"{percent(agreement.rand)} alike: together in both, or apart in both (Rand index {agreement.rand:.4f}). Much "
        "of that is to be expected by chance. The adjusted Rand index, which is 0 by chance and 1 for the same "
        f"clusters, is {agreement.adjusted_rand:.4f}."
    )
    frame = agreement.table.rename(columns=str)
    frame.insert(len(frame.columns), "All", frame.sum(axis=1), allow_duplicates=True)
    frame.insert(0, ours, list(map(str, frame.index)), allow_duplicates=True)
    return Document(
        "Agreement between two clusterings",
        [answer],
        tables=[ShownTable(f"{herds} by {ours} cluster (rows) and {theirs} cluster (columns)", frame)],
        plots=[Plot("table", f"{herds} in each pair of clusters.", drawn("trajectories.cross_table", agreement))],
        methods="Clusterings were compared by the Rand index and its adjusted form (Hubert and Arabie 1985).",
    )


def herd_document(herd: "HerdVisits") -> Document:
    frame = herd.table
    answer = (
        f"{plural(int(frame['results'].sum()), 'result')} at {plural(len(frame), 'visit')}. The mean "
        f"{herd.value_name} was {number(frame['mean'].iloc[0])} at the first and {number(frame['mean'].iloc[-1])} at "
        "the last."
    )
    headings = [herd.time_name, "Results", "Mean", "Lower quartile", "Median", "Upper quartile", herd.colour]
    return Document(
        f"{herd.noun.one.capitalize()} {herd.herd}",
        [answer],
        tables=[ShownTable("Visits", frame.rename(columns=dict(zip(frame.columns, headings, strict=False))))],
        plots=[
            Plot(
                "boxplots", "Results at each visit. The line joins the medians.", drawn("trajectories.boxplots", [herd])
            )
        ],
        methods="Boxes span the quartiles, and whiskers reach the last result within 1.5 times that span.",
    )
