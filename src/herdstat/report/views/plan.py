"""A sampling plan in words, tables and figures."""

from typing import TYPE_CHECKING

from herdstat import __version__
from herdstat.report.document import Document, Plot, Table, drawn
from herdstat.report.wording import listed

if TYPE_CHECKING:
    from herdstat.agreement.plan import Plan


def plan(result: "Plan") -> Document:
    over = over_label(result)
    needed = result.samples_needed
    if needed == 1:
        answer = f"One sample reaches the target reliability of {result.target:g}: it gives {result.between:.3f}."
    elif needed:
        answer = f"A mean over {needed:,} {over} reaches the target reliability of {result.target:g}"
        answer += f": it gives {result.reliability(needed):.3f}, where one sample gives {result.between:.3f}."
    else:
        answer = f"No number of {over} reaches the target reliability of {result.target:g}. One sample gives "
        answer += f"{result.between:.3f}, and the most that they can give is {result.ceiling:.3f}."
    kept = [name for name in result.differ if name not in result.over]
    meaning = f"Reliability is the correlation between two such means, each over its own {over}"
    meaning += f" and with a different {listed(kept)}, whose effect never averages out." if kept else "."
    tables = [Table("Reliability of a mean", result.table.rename(columns=str.capitalize), {"Reliability": ".3f"})]
    paragraphs = [answer, meaning]
    if result.candidates:
        designs = result.designs
        note = f"The mean width of the ICC's 95% interval in {result.replicates:,} simulated studies, with its error."
        headings = ["Design", "Samples", "Width", "Error", "Failed"]
        tables.append(
            Table("Candidate designs", designs.set_axis(headings, axis=1), {"Width": ".3f", "Error": ".3f"}, note)
        )
        if designs["width"].notna().any():
            best = designs.loc[designs["width"].idxmin()]
            paragraphs.append(
                f"The narrowest interval for the ICC, {best['width']:.2f} wide, comes from {best['design']}."
            )
    return Document(
        "Sampling plan",
        paragraphs,
        tables=tables,
        plots=[
            Plot(
                "reliability",
                "The reliability of a mean, by its number of samples.",
                drawn("agreement.reliability", result),
            )
        ],
        methods=f"The reliability of a mean over k {over} was computed as k·b / (1 + (k − 1)·w), where b and w are the "
        "correlations on the observed scale of two samples in different means and in the same mean, in herdstat "
        f"{__version__}."
        + " Interval widths were found by simulating and refitting each design."
        * bool(result.candidates),
    )


def over_label(result: "Plan") -> str:
    return f"levels of {listed(result.over)}" if result.over else "repeats"
