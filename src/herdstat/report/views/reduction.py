"""An egg count reduction test in words, tables and figures, and a page for the farmer."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from herdstat import __version__
from herdstat.reduction.guideline import FEWEST_ANIMALS, INCONCLUSIVE, LOW_RESISTANT, RESISTANT, SUSCEPTIBLE
from herdstat.reduction.interval import MOST_ANIMALS
from herdstat.report.document import Document, Plot, ShownTable, drawn
from herdstat.results.wording import DASH, covariate_value, group_names, listed, number, percent, plural

if TYPE_CHECKING:
    from herdstat.reduction.fecrt import Reduction

MOST_DRAWN = 40
MOST_PANELS = 12
_MOST_HANDOUTS = 500
_REASONS = {
    SUSCEPTIBLE: "the interval reaches the target of {target}, and stays above the lower threshold of {threshold}",
    LOW_RESISTANT: "the interval is below the target of {target}, but stays above the lower threshold of {threshold}",
    RESISTANT: "the interval is below the target of {target}, and reaches below the lower threshold of {threshold}",
    INCONCLUSIVE: "the interval includes both the target of {target} and the lower threshold of {threshold}",
}
_FOR_THE_FARMER = {
    SUSCEPTIBLE: (
        "The wormer worked. This test found no sign that the worms resist it.",
        "Keep dosing by weight, and ask your vet when to test again, because resistance can build up unseen.",
    ),
    LOW_RESISTANT: (
        "The wormer removed nearly all the eggs, but fewer than it should. This is an early sign of resistance.",
        "Ask your vet how to slow the resistance down, and when to test again.",
    ),
    RESISTANT: (
        "The wormer did not work as well as it should. This points to worms that resist it.",
        "Talk to your vet before you use this wormer, or another of its class, again. Too low a dose, a faulty gun or "
        "sampling on the wrong day gives the same result, so go through how the animals were treated as well.",
    ),
    INCONCLUSIVE: ("This test could not tell whether the wormer works as well as it should.", ""),
}


def reduction(result: "Reduction") -> Document:
    table = result.table
    rows, names = table.to_dict("records"), group_names(table[list(result.by)])
    labels = table[list(result.by)].map(covariate_value).rename(columns=lambda name: f"{name} ")
    first, second = ("before", "after") if result.paired else ("in controls", "in treated")

    def frame(columns: dict[str, Any]) -> pd.DataFrame:
        return pd.concat([labels, pd.DataFrame(columns)], axis=1)

    main = {
        "Reduction": [share(row["reduction"], row) for row in rows],
        "90% interval": [_limits(row["lower"], row["upper"], row) for row in rows],
        "Verdict": table["verdict"],
    }
    if len(set(zip(table["target"], table["threshold"], strict=True))) > 1:
        main["Target, threshold"] = [f"{_stated(row['target'])}, {_stated(row['threshold'])}" for row in rows]
    if table["animals_needed"].notna().any() and len(rows) > 1:
        main["Animals needed"] = table["animals_needed"]
    counts = {"Animals": table["animals"]} | ({} if result.paired else {"Controls": table["controls"]})
    counts |= {"Left out": table["left_out"]} if table["left_out"].any() else {}
    counts |= {f"Mean {first}": table["mean_before"], f"Mean {second}": table["mean_after"]}
    counts |= {f"Eggs {first}": table["eggs_before"], f"Eggs {second}": table["eggs_after"]}
    usual = {
        "90% interval": [_limits(row["usual_lower"], row["usual_upper"], row) for row in rows],
        "Verdict": table["usual_verdict"],
    }
    caution = "It is here for those who must report it. It is too narrow when few eggs are left, and has none at 100%."
    shown = "" if len(rows) <= MOST_DRAWN else f" These are the first {MOST_DRAWN} tests."
    panels = min(len(rows), MOST_PANELS)
    return Document(
        "Faecal egg count reduction test",
        [*(_one_test(result, rows[0]) if len(rows) == 1 else _many_tests(result, rows, names)), _standards(result)],
        tables=[
            ShownTable("Reduction", frame(main)),
            ShownTable("Counts", frame(counts), note="Means are in eggs per gram. Eggs are those that were counted."),
            ShownTable("The guideline's usual interval (delta method)", frame(usual), note=caution),
        ],
        plots=[
            Plot(
                "reduction",
                "The reduction with its 90% interval. The grey band runs from the lower threshold to the target, and "
                f"the scale is stretched towards 100%.{shown}",
                drawn("reduction.intervals", rows[:MOST_DRAWN], names[:MOST_DRAWN]),
                (7.0, 1.1 + 0.36 * min(len(rows), MOST_DRAWN)),
            ),
            Plot(
                "animals",
                "Each animal's eggs per gram, on a square-root scale. The thick line joins the means."
                + ("" if panels == len(rows) else f" These are the first {panels} tests."),
                drawn("reduction.animals", result, names[:panels]),
                (7.0, 3.6 if panels == 1 else 0.3 + 2.3 * math.ceil(panels / 3)),
            ),
        ],
        notes=_notes(rows, names),
        methods=_methods(result),
        handouts=lambda: _handouts(result, rows, names),
    )


def share(value: float, row: dict[Any, Any]) -> str:
    """With as many decimals as keep a limit from looking equal to the target or the threshold."""
    marks = [mark for mark in (row["target"], row["threshold"], 1.0) if mark != value]
    decimals = next((n for n in (1, 2, 3) if all(round(100 * value, n) != round(100 * mark, n) for mark in marks)), 4)
    return "100%" if value == 1 else percent(value, decimals)


def _stated(value: float) -> str:
    return f"{100 * value:g}%"


def _limits(lower: float, upper: float, row: dict[Any, Any]) -> str:
    return DASH if math.isnan(lower) else f"{share(lower, row)} to {share(upper, row)}"


def _change(result: "Reduction", row: dict[Any, Any]) -> str:
    size, has_fallen = share(abs(row["reduction"]), row), row["reduction"] >= 0
    if result.paired:
        return f"Egg counts {'fell' if has_fallen else 'rose'} by {size} after treatment"
    return f"Egg counts were {size} {'lower' if has_fallen else 'higher'} in treated animals than in the controls"


def _to_settle(result: "Reduction", row: dict[Any, Any]) -> str:
    if math.isnan(row["reduction"]):
        return "There were no eggs to reduce. Test again when the animals are shedding eggs."
    better = "animals with higher counts, or a counting method that finds more eggs"
    if pd.isna(row["animals_needed"]):
        return f"Even {MOST_ANIMALS:,} animals like these would not settle it. Use {better}."
    controls = (
        "" if result.paired else f" and {math.ceil(row['animals_needed'] * row['controls'] / row['animals'])} controls"
    )
    size = f"{row['animals_needed']} such animals{controls}"
    return f"A new test of about {size} should settle it. Fewer will do with {better}."


def _one_test(result: "Reduction", row: dict[Any, Any]) -> list[str]:
    reason = _REASONS[row["verdict"]].format(target=_stated(row["target"]), threshold=_stated(row["threshold"]))
    interval = "90% interval" if row["reduction"] >= 0 else "90% interval of the reduction"
    verdict = (
        f"{_change(result, row)} ({interval} {_limits(row['lower'], row['upper'], row)}). The verdict is "
        f"{row['verdict']}: {reason}."
    )
    return [verdict, _to_settle(result, row)] if row["verdict"] == INCONCLUSIVE else [verdict]


def _many_tests(result: "Reduction", rows: list[dict[Any, Any]], names: list[str]) -> list[str]:
    tally = Counter(row["verdict"] for row in rows)
    counted = listed(f"{verdict} in {tally[verdict]:,}" for verdict in _REASONS if tally[verdict])
    paragraphs = [f"Of {len(rows):,} tests, the verdict is {counted}."]
    if resistant := [
        name for name, row in zip(names, rows, strict=True) if row["verdict"] in (RESISTANT, LOW_RESISTANT)
    ]:
        more = f"; and {len(resistant) - 6:,} more" if len(resistant) > 6 else ""
        paragraphs[0] += f" The drug fell short of its target in: {'; '.join(resistant[:6])}{more}."
    if any(pd.notna(row["animals_needed"]) for row in rows):
        paragraphs.append(
            f"Beside an inconclusive test is the number of such {'animals' if result.paired else 'treated animals'} "
            f"that should settle it in a new one{'' if result.paired else ', with controls in the same proportion'}."
        )
    return paragraphs


def _standards(result: "Reduction") -> str:
    table = result.table
    kinds = dict.fromkeys(zip(result.subjects, table["target"], table["threshold"], strict=True))
    source = f"The WAAVP's {result.protocol} protocol sets" if result.subjects[0] else "The tests were judged against"
    parts = [
        f"a target of {_stated(target)} and a lower threshold of {_stated(threshold)}{subject and ' for ' + subject}"
        for subject, target, threshold in kinds
    ]
    return f"{source if len(table) > 1 else source.replace('tests were', 'test was')} {'; '.join(parts)}."


def _notes(rows: list[dict[Any, Any]], names: list[str]) -> list[str]:
    small = [
        name
        for name, row in zip(names, rows, strict=True)
        if min(row["animals"], row.get("controls", math.inf)) < FEWEST_ANIMALS
    ]
    notes = []
    if small:
        which = "here" if len(rows) == 1 else f"in {plural(len(small), 'test')}"
        notes.append(
            f"With under {FEWEST_ANIMALS} animals in a group, as {which}, the "
            "interval rests less on these animals than on how much animals typically differ."
        )
    if len(rows) > _MOST_HANDOUTS:
        notes.append(f"A report has a farmer's page for the first {_MOST_HANDOUTS} tests.")
    return notes


def _methods(result: "Reduction") -> str:
    design = (
        "after treatment to that before, in the same animals"
        if result.paired
        else "of treated animals to that of untreated controls"
    )
    return (
        f"The faecal egg count reduction was one minus the ratio of the arithmetic mean count {design}. Its 90% "
        "interval came from the numbers of eggs counted, by an F approximation to the ratio of two overdispersed "
        "Poisson totals, averaged over the posterior of the overdispersion, whose prior was centred on values typical "
        "of the host. Results were classified by the rules of the WAAVP guideline (Kaplan et al. 2023). "
        f"{_standards(result)} The analysis used herdstat {__version__}."
    )


def _handouts(result: "Reduction", rows: list[dict[Any, Any]], names: list[str]) -> Iterator[Document]:
    """Each page shows one test alone, so that no farmer sees another's results."""
    for row, name in zip(rows[:_MOST_HANDOUTS], names, strict=False):
        headline, advice = _FOR_THE_FARMER[row["verdict"]]
        answer, plots = [headline], []
        if not math.isnan(row["reduction"]):
            low, high = (share(max(row[end], 0.0), row) if row[end] > 0 else "nothing" for end in ("lower", "upper"))
            likely = f"probably lies between {low} and {high}" if row["upper"] > 0 else "is probably nothing at all"
            answer.append(
                f"{_change(result, row)}. Counts vary by chance, so the true fall {likely}. A wormer that works "
                f"gives a fall of about {_stated(row['target'])} or more, and under "
                f"{_stated(row['threshold'])} is too little."
            )
            caption = (
                "The dot is the fall that was measured, and the line is where the true fall probably lies. The grey "
                "band runs from too little, on its left, to what is expected, on its right."
            )
            plots = [Plot("farmer", caption, drawn("reduction.intervals", [row], [""]), (7.0, 1.4))]
        counts = pd.DataFrame(
            {
                "": ["Before treatment", "After treatment"] if result.paired else ["Not treated", "Treated"],
                "Animals": [row.get("controls", row["animals"]), row["animals"]],
                "Average eggs per gram of dung": [row["mean_before"], row["mean_after"]],
                "Eggs seen under the microscope": [row["eggs_before"], row["eggs_after"]],
            }
        )
        yield Document(
            f"Did the wormer work?{name and ' ' + name}",
            answer,
            tables=[ShownTable("", counts, {"Average eggs per gram of dung": lambda mean: number(mean, 2)})],
            plots=plots if len(rows) <= MOST_DRAWN else [],
            notes=[
                f"What to do next: {advice or _to_settle(result, row)}",
                f"In the terms of the faecal egg count reduction test, the result is: {row['verdict']}.",
            ],
        )
