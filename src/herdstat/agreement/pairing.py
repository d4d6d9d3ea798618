"""Which two measurements are compared: the random terms that they share, and the unit that they both come from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from herdstat.data import Factor
from herdstat.errors import HerdstatError, did_you_mean
from herdstat.formula.expression import written
from herdstat.formula.grouping import Grouping, group_by
from herdstat.formula.variables import Variables
from herdstat.model.design import ZERO_INTERCEPTS
from herdstat.model.sample import Sample, require_estimable
from herdstat.model.specification import Specification


@dataclass(frozen=True)
class Pairing:
    differ: tuple[str, ...]
    rater: str | None
    """The one of `differ` that is a fixed factor, as the formula writes it."""
    rater_column: str | None
    unit: tuple[str, ...] | None = None
    """The columns of the unit effect, if one was added."""


def quoted_group(columns: Sequence[str]) -> str:
    return ":".join(map(written, columns))


def check_differ(specification: Specification, differ: tuple[str, ...]) -> None:
    """Before any data are read."""
    formulas = specification.formulas
    for term in (term for formula in formulas for term in formula.serial if set(term.time.columns) & set(differ)):
        raise HerdstatError(
            f"With {term.name}, two measurements agree less the further apart they are, so no one ICC holds for a "
            f"different {term.time.text}. The fit's rho gives that correlation; or write the time as a random "
            "intercept."
        )
    if not (specification.mean_formula.random or specification.mean_formula.serial):
        raise HerdstatError("An ICC needs a random term for what is measured, as in 'count ~ 1 + (1|pen)'.")
    known = [column for formula in formulas for column in formula.group_columns]
    known += [e.columns[0] for formula in formulas for e in formula.fixed.variables if e.tree is None]
    for name in differ:
        if name not in known:
            raise HerdstatError(
                f"differ names '{name}', which is not in the model.{did_you_mean(name, known)} Add it, as in "
                f"+ (1|{quoted_group([name])}), or choose from: {', '.join(dict.fromkeys(known))}."
            )


def pair(sample: Sample, differ: tuple[str, ...], unit_effect: bool) -> tuple[Sample, Pairing]:
    """The sample, with the unit effect where it is wanted and identified."""
    pairing = Pairing(differ, *_fixed_rater(sample, differ))
    shared = [grouping for grouping in sample.groupings.values() if not differs(grouping, differ, sample.variables)]
    if not shared:
        require_estimable(sample)  # everything is nested in a factor with one level, which is then the cause
        raise HerdstatError(
            f"Two measurements that differ in {' and '.join(differ)} share no random term, so their ICC is 0 whatever "
            "the data. Name in differ only the sampler or the occasion, not the thing measured."
        )
    columns = tuple(dict.fromkeys(column for grouping in shared for column in grouping.columns))
    unit = group_by(columns, sample.variables.groups)
    is_new = not any(g.n_levels == unit.n_levels and unit.is_nested_in(g) for g in sample.groupings.values())
    if not (unit_effect and is_new and unit.n_levels < sample.n) or differs(unit, differ, sample.variables):
        return sample, pairing
    formula = f"{sample.specification.formula} + (1|{quoted_group(columns)})"
    # Which intercepts the zero part takes over was learned for the old formula.
    sample.variables.coding.states.pop(ZERO_INTERCEPTS, None)
    return sample.for_model(replace(sample.specification, formula=formula)), replace(pairing, unit=columns)


def differs(grouping: Grouping, names: Sequence[str], variables: Variables) -> bool:
    """Whether the term contains one of these factors, or is nested in one."""
    for name in names:
        factor = variables.groups.get(name) or variables.column(name)
        assert isinstance(factor, Factor)
        if name in grouping.columns or grouping.is_nested_in(group_by([name], {name: factor})):
            return True
    return False


def _fixed_rater(sample: Sample, differ: tuple[str, ...]) -> tuple[str | None, str | None]:
    formulas, raters = sample.specification.formulas, []
    for name in differ:
        fixed = {e.text for formula in formulas for e in formula.fixed.variables if name in e.columns}
        if fixed - set(sample.variables.factors):
            raise HerdstatError(
                f"differ names '{name}', which enters as a number. Write it as C({quoted_group([name])})."
            )
        if any(name in e.columns for formula in formulas for term in formula.random for e in term.effects.variables):
            raise HerdstatError(
                f"differ names '{name}', which has a random slope. Use an interaction instead, as in (1|pen:{name})."
            )
        raters += [(text, name) for text in fixed]
    if len(raters) > 1:
        raise HerdstatError(f"Only one of differ can be a fixed factor, not both {raters[0][0]} and {raters[1][0]}.")
    return raters[0] if raters else (None, None)
