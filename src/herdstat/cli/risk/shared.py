"""The options of the risk commands, and the model that they start from."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from herdstat.errors import FitError, HerdstatError

if TYPE_CHECKING:
    from herdstat.risk.result import RiskModel

Opinion = Annotated[
    list[str] | None,
    Parameter(help="A table of opinions: the herd column, level, levels and optionally expert. Repeat it for more."),
]
Trust = Annotated[float | None, Parameter(help="How far to trust the opinions, from 0 to 1. By default, as learned.")]
Method = Annotated[Literal["bayes", "ml"], Parameter(help="Bayesian sampling, or maximum likelihood.")]
Effects = Annotated[Literal["normal", "skew-normal"], Parameter(help="The distribution of the herd effects.")]
Priors = Annotated[Literal["weak", "vague"], Parameter(help="Weakly informative, or vague as in Ni et al. (2021).")]
Alarm = Annotated[float, Parameter(help="The prevalence above which a herd raises an alarm.")]


def fitted_model(formula: str, file: str, opinion: list[str] | None, **options: Any) -> "RiskModel":
    from herdstat.risk.fitting import fit_risk

    model = fit_risk(formula, file, opinion, **options)
    if not model.converged:
        raise FitError(f"The fit did not converge, so it has no usable estimates. {model.remedy}")
    return model


def loaded_model(path: Path) -> "RiskModel":
    from herdstat.results.saved import load
    from herdstat.risk.result import RiskModel

    model = load(path)
    if not isinstance(model, RiskModel):
        raise HerdstatError(
            f"'{path}' is not a risk model. Use `herdstat predict` for it, or `herdstat risk fit --save`."
        )
    return model
