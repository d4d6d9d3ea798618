"""A result with awkward herd names, for testing what all results share."""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdstat.report.document import Document, Plot, ShownTable, Verdict
from herdstat.results import saved
from herdstat.results.result import Origin, Result, plain

HERDS = ["<b>A</b>", "=1+1", "$x_1$", "$\\nonsense{$", "_a", "[red]Höfe[/red]"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Means(Result):
    view = "sample.view"

    @property
    def table(self):
        return pd.DataFrame({"Herd": HERDS, "Mean": [0.5, 12.345, 1234.5, np.nan, 2e-7, np.inf], "Year": 2021})

    def to_dict(self):
        return plain({"means": self.table})

    def save(self, path):
        return saved.save(path, "fit", self.to_dict())


def draw_bars(figure):
    from herdstat.report.style import legend

    axes = figure.subplots()
    legend(axes, axes.barh(HERDS, [1, 3, 10, 30, 100, 1000]), HERDS)
    axes.set(xscale="log", xlabel="Cost in $ per $ spent")


def draw_cloud(figure):
    figure.subplots().scatter(*np.random.default_rng(0).normal(size=(2, 12_000)), s=1)


def view(result):
    return Document(
        "Eggs in <b>A</b>",
        ["Herd =1+1 has more eggs than the others, and this sentence is long enough that it has to be wrapped."],
        tables=[
            ShownTable("Means", result.table, note="Eggs per gram."),
            ShownTable("Details", result.table, in_terminal=False),
        ],
        plots=[Plot("bars", 'Means of "<b>A</b>"', draw_bars), Plot("cloud", "Many points", draw_cloud)],
        checks=[Verdict("Zeros", True, "As expected."), Verdict("Spread", False, "Too wide.")],
        notes=["A caveat."],
        methods="Means were taken.",
    )


def sample(monkeypatch, *inputs):
    monkeypatch.setitem(sys.modules, "herdstat.report.views.sample", sys.modules[__name__])
    return Means(origin=Origin("hs.means('<i>a.csv')", seed=7, notes=("A row was skipped.",), inputs=inputs))
