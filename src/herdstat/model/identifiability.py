"""Designs from which a model cannot be estimated, refused with the cause."""

from itertools import combinations

from herdstat.engine.points import MOST_NODES
from herdstat.errors import FitError, HerdstatError
from herdstat.formula.matrix import INTERCEPT
from herdstat.formula.scaling import Basis, involved
from herdstat.model.design import Block
from herdstat.model.sample import Sample


def require_full_rank(basis: Basis, names: tuple[str, ...], n_rows: int, where: str = "") -> None:
    if n_rows < len(names):
        raise FitError(f"There are {len(names)} coefficients{where} but only {n_rows} rows. Use fewer terms.")
    if not len(basis.aliases):
        return
    taking_part = involved(basis.aliases[:1], basis.spreads)
    *others, last = (name for name, takes_part in zip(names, taking_part, strict=True) if takes_part)
    if others in ([], [INTERCEPT]):
        raise FitError(
            f"The term '{last}'{where} is constant: it has only one value in the rows used, which makes it collinear "
            "with the intercept. Take it out of the formula, or merge the levels that never occur together."
        )
    listed = ", ".join(f"'{name}'" for name in others[:8]) + ", ..." * (len(others) > 8)
    raise FitError(
        f"The terms{where} are collinear: '{last}' can be worked out exactly from {listed}, so their effects cannot "
        "be told apart. Take one of them out of the formula."
    )


def require_distinct_effects(sample: Sample) -> None:
    family, source = sample.specification.family, sample.variables.table.source
    for number, part in enumerate(sample.parts):
        # Neither a residual SD nor a yes/no outcome leaves room for an effect of each row.
        no_row_effect = number == 1 or (not family.is_count and sample.outcome.trials is None)
        for block in part.blocks:
            grouping = sample.grouping(block)
            if grouping.n_levels < 2:
                label = ":".join(labels[0] for labels in grouping.labels())
                raise FitError(
                    f"In {source}, the grouping factor '{grouping.name}' has only one level, '{label}', so its "
                    "variance cannot be estimated. Take its term out of the formula."
                )
            if no_row_effect and grouping.n_levels == sample.n_rows and INTERCEPT in block.names:
                raise FitError(
                    f"In {source}, each level of '{grouping.name}' has one row, so its variance cannot be told from "
                    "the variation between rows. Take its term out of the formula."
                )
        for first, second in combinations(part.blocks, 2):
            _require_distinct(sample, first, second)


def _require_distinct(sample: Sample, first: Block, second: Block) -> None:
    a, b = sample.grouping(first), sample.grouping(second)
    if a.n_levels == b.n_levels and set(first.names) & set(second.names) and a.is_nested_in(b):
        raise FitError(
            f"In {sample.variables.table.source}, '{a.name}' and '{b.name}' split the rows into the same groups, so "
            "their variances cannot be told apart. Keep one of the two terms."
        )


def points_for(sample: Sample) -> int | None:
    """Quadrature points for the engine: 1 where only Laplace applies, None to choose."""
    specification = sample.specification
    per_part = [sum(len(block.names) for block in part.blocks) for part in sample.parts]
    # A hurdle's two parts are integrated one at a time.
    effects = max(per_part) if specification.family.zeros == "hurdle" else sum(per_part)
    points = specification.quadrature
    if not effects or specification.family_name == "gaussian":
        return 1
    if len(sample.groupings) == 1 and effects <= 2:
        if points is not None and points**effects > MOST_NODES:
            raise HerdstatError(f"With two effects per group, quadrature can be at most {int(MOST_NODES**0.5)}.")
        return points
    if points is not None and points > 1:
        raise HerdstatError(
            f"quadrature={points} needs one grouping factor with at most two effects per group. Leave it out, and "
            "this model is integrated by the Laplace approximation."
        )
    return 1
