"""What a model's terms do, in words and in one table. Every sentence rests on a test or on adjusted means."""

import math
from collections.abc import Collection

import pandas as pd

from herdstat.model.description import CLEAR, Finding
from herdstat.model.fitted import Model
from herdstat.model.means import Adjusted, leads_with_ratios
from herdstat.report.document import ShownTable
from herdstat.results.wording import (
    DASH,
    listed,
    number,
    p_phrase,
    p_value,
    percent,
    plural,
    told_apart,
    with_limits,
)

_MOST_LISTED, _MOST_SENTENCES = 5, 8


def is_prevalence(model: Model) -> bool:
    return "trials" in model.family.options


def measure(model: Model) -> str:
    """What an adjusted mean is of."""
    name = model.specification.outcome_name
    if not is_prevalence(model):
        return f"mean of {name}"
    is_named = model.meaning.event and model.meaning.event.casefold() not in ("1", "true", "yes", "y", name.casefold())
    kind = "prevalence" if model.family.of_interest == model.family else "true prevalence"
    return f"{kind} of {name} = {model.meaning.event}" if is_named else f"{kind} of {name}"


def grouping_names(model: Model) -> str:
    return listed(dict.fromkeys(column for term in model.estimates.blocks.terms for column in term.group))


def averaging(model: Model) -> str:
    groups = grouping_names(model)
    return f"averaged over the rows{f' and over the variation between levels of {groups}' if groups else ''}"


def exposure(model: Model, held: Collection[str] = ()) -> str:
    """A sentence to add where an offset makes a mean depend on how much was sampled."""
    offsets = model.specification.mean_formula.offsets
    names = listed(dict.fromkeys(name for offset in offsets for name in offset.columns if name not in held))
    if not names or model.family.link != "log":
        return ""
    return f" Means are for the rows' own values of {names}. For a rate, set that to 1 with at, in means."


def score_coding(model: Model) -> str:
    """A sentence to add, where scores are not their own numbers."""
    scores = model.meaning.scores or {}
    if all(label == f"{value:g}" for label, value in scores.items()):
        return ""
    return f" In means, the scores {', '.join(scores)} count as {', '.join(f'{value:g}' for value in scores.values())}."


def mean_text(model: Model, value: float) -> str:
    return percent(value, 1) if is_prevalence(model) else number(value)


def mean_limits(model: Model, lower: float, upper: float) -> str:
    if math.isnan(lower) and math.isnan(upper):
        return DASH
    return " to ".join([percent(lower, 1), percent(upper, 1)] if is_prevalence(model) else told_apart(lower, upper))


def contrast_text(model: Model, row: list[float]) -> str:
    """The ratio, or the difference where that leads."""
    return (
        with_limits(row[0], row[1], row[2], 1) if leads_with_ratios(model) else with_limits(row[3], row[4], row[5], 0)
    )


def contrast_sentence(model: Model, found: Adjusted) -> str:
    """Without its full stop."""
    kind, names, pairs = "ratio" if leads_with_ratios(model) else "difference", found.cell_names(), found.pairs.tolist()
    rows, column = found.contrasts.tolist(), 0 if leads_with_ratios(model) else 3
    known = [place for place, row in enumerate(rows) if not math.isnan(row[column])]
    if not known:
        return f"These data cannot estimate how the {measure(model)} changes with {found.of.name} alone"

    def compared(place: int) -> str:
        own, where = names[pairs[place][0]]
        other, _ = names[pairs[place][1]]
        words = [] if len(found.of) == 2 and where else [f"for {own} against {other}"]
        return " ".join([contrast_text(model, rows[place]), *words, *([f"at {where}"] if where else [])])

    if len(pairs) == 1:
        own, other = pairs[0]
        at = "for" if found.of.levels else "at"
        first, second = (
            f"{mean_text(model, found.means[cell, 0])} {at} {found.of.name} {names[cell][0]}" for cell in (own, other)
        )
        return f"The {measure(model)} is {first} against {second}, a {kind} of {contrast_text(model, rows[0])}"
    subject = f"The {kind} {'of' if kind == 'ratio' else 'in'} {'prevalences' if is_prevalence(model) else 'means'}"
    subject += (
        f" for {found.of.name} {names[pairs[0][0]][0]} against {names[pairs[0][1]][0]}"
        if len(found.of) == 2
        else f" between levels of {found.of.name}"
    )
    if len(known) <= _MOST_LISTED:
        unknown = len(pairs) - len(known)
        rest = f"; {plural(unknown, 'more contrast')} cannot be estimated" if unknown else ""
        return f"{subject} is {listed(map(compared, known))}{rest}"
    known.sort(key=lambda place: rows[place][column])
    return f"{subject} ranges from {compared(known[0])} to {compared(known[-1])}"


def curve_sentence(model: Model, found: Adjusted) -> str:
    """Without its full stop."""
    names, sentences = found.cell_names(), []
    for first in range(0, min(len(names), _MOST_LISTED * len(found.of)), len(found.of)):
        cells = range(first, first + len(found.of), max(1, (len(found.of) - 1) // 4))
        values = listed(f"{mean_text(model, found.means[cell, 0])} at {names[cell][0]}" for cell in cells)
        sentences.append(f"{values} with {names[first][1]}" if found.by else values)
    return f"Along {found.of.name}, the {measure(model)} is {'; '.join(sentences)}"


def _described(model: Model, finding: Finding) -> str:
    if finding.means is None:
        return ""
    return f" {(curve_sentence if finding.is_curved else contrast_sentence)(model, finding.means)}."


def headline(model: Model, findings: list[Finding]) -> list[str]:
    """Paragraphs that cover every term."""
    name, paragraphs = model.specification.outcome_name, list[str]()
    if not findings:
        return [f"The model has no predictors of {name} to compare."]
    inside = [f for f in findings if any(set(f.test.columns) < set(other.test.columns) for other in findings)]
    untested, unclear, clear = list[str](), list[str](), list[str]()
    for finding in (each for each in findings if each not in inside):
        test, found = finding.test, finding.means
        if math.isnan(test.p):
            untested.append(test.label)
        elif len(test.columns) > 1:
            paragraphs.append(
                _interaction(model, finding, [each for each in inside if set(each.test.columns) < set(test.columns)])
            )
        elif test.p < CLEAR and (found is None or len(paragraphs) >= _MOST_SENTENCES):
            clear.append(f"{test.label} ({p_phrase(test.p)})")
        elif test.p < CLEAR:
            paragraphs.append(
                f"There is a clear link between {name} and {test.label} "
                f"({p_phrase(test.p)}).{_described(model, finding)}"
            )
            if found and len(found.pairs) and (found.contrasts[:, 6] >= CLEAR).all():
                reason = (
                    "in the two parts of the model, taken together"
                    if model.family.zero_name
                    else "of all its levels together"
                )
                paragraphs[-1] += f" The test is of its effects {reason}; no contrast of means is clear on its own."
        elif found and (found.contrasts[:, 6] < CLEAR).any():
            lead = (
                f"The evidence on {test.label} is mixed: its test as a whole is not clear ({p_phrase(test.p)}), but a "
                "contrast is."
            )
            paragraphs.append(lead + _described(model, finding))
        elif found and len(findings) == 1:
            paragraphs.append(
                f"No clear link was found between {name} and {test.label} "
                f"({p_phrase(test.p)}).{_described(model, finding)}"
            )
        else:
            unclear.append(f"{test.label} ({p_phrase(test.p)})")
    rest = (
        [f"There is {'also ' if paragraphs else ''}a clear link between {name} and {listed(clear)}."] if clear else []
    )
    rest += [f"No clear link was found between {name} and {listed(unclear, 'or')}."] if unclear else []
    rest += [f"These data give no test of {listed(untested, 'or')}."] if untested else []
    return paragraphs + ([" ".join(rest)] if rest else [])


def _interaction(model: Model, finding: Finding, inside: list[Finding]) -> str:
    test = finding.test
    first = finding.means.of.name if finding.means else test.columns[0]
    others = [column for column in test.columns if column != first]
    scale = ", on the scale of odds," if model.family.link == "logit" else ""
    claim = (
        f"effect of {first}{scale} depends on {listed(others)}{' jointly' if len(others) > 1 else ''} "
        f"({p_phrase(test.p)})."
    )
    text = (f"The {claim}" if test.p < CLEAR else f"There is no clear sign that the {claim}") + _described(
        model, finding
    )
    tested = [each.test for each in inside if not math.isnan(each.test.p)]
    clear, unclear = (
        [f"{each.label} ({p_phrase(each.p)})" for each in tested if (each.p < CLEAR) == wanted]
        for wanted in (True, False)
    )
    links = ([f"a clear link with {listed(clear)}"] if clear else []) + (
        [f"no clear link with {listed(unclear, 'or')}"] if unclear else []
    )
    if links:
        text += f" Leaving that interaction aside, {model.specification.outcome_name} has {', and '.join(links)}."
    has_clear_contrast = finding.means is not None and (finding.means.contrasts[:, 6] < CLEAR).any()
    if has_clear_contrast and not any(each.p < CLEAR for each in (test, *tested) if first in each.columns):
        text += f" So the evidence on {first} is mixed: no test of it as a whole is clear, but a contrast is."
    return text + "".join(_described(model, each) for each in inside if each.test.p < CLEAR)


def effects_table(model: Model, findings: list[Finding]) -> list[ShownTable]:
    rows, kind = [], "Ratio" if leads_with_ratios(model) else "Difference"
    for found in (finding.means for finding in findings if finding.means):
        for label, pair, row in zip(found.contrast_labels(), found.pairs, found.contrasts.tolist(), strict=True):
            means = [mean_text(model, mean) for mean in found.means[pair, 0].tolist()]
            rows.append([f"{found.of.name} {label}", *means, contrast_text(model, row), row[6]])
    frame = pd.DataFrame(rows, columns=["Contrast", "Mean", "Against", f"{kind} (95% interval)", "p"])
    note = f"Each figure is the {measure(model)}, {averaging(model)}.{exposure(model)}"
    note += (
        " The contrasts of one factor are simultaneous."
        if any(f.means and len(f.means.of) > 2 and len(f.means.pairs) for f in findings)
        else ""
    )
    return [ShownTable("Effects on the adjusted means", frame, {"p": p_value}, note)] if rows else []
