"""Count models, agreement, risk and trajectory clusters for animals in pens, herds and villages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from herdstat.errors import DataError, FitError, FormulaError, HerdstatError

if TYPE_CHECKING:
    from herdstat.agreement.icc import icc as icc
    from herdstat.agreement.plan import Plan as Plan
    from herdstat.agreement.plan import plan as plan
    from herdstat.agreement.result import Agreement as Agreement
    from herdstat.agreement.study import Study as Study
    from herdstat.agreement.study import icc_study as icc_study
    from herdstat.counts.compare import Comparison as Comparison
    from herdstat.counts.compare import compare as compare
    from herdstat.examples import example as example
    from herdstat.model.checks import Checks as Checks
    from herdstat.model.fitting import fit as fit
    from herdstat.model.hypotheses import LikelihoodRatio as LikelihoodRatio
    from herdstat.model.means import Means as Means
    from herdstat.model.result import Fit as Fit
    from herdstat.reduction.fecrt import Reduction as Reduction
    from herdstat.reduction.fecrt import fecrt as fecrt
    from herdstat.results.saved import load as load
    from herdstat.risk.fitting import fit_risk as fit_risk
    from herdstat.risk.form import risk_form as risk_form
    from herdstat.risk.prediction import HerdReport as HerdReport
    from herdstat.risk.result import RiskModel as RiskModel
    from herdstat.risk.validation import Validation as Validation
    from herdstat.sizing.power import Power as Power
    from herdstat.sizing.power import power as power
    from herdstat.survey.prevalence import Prevalence as Prevalence
    from herdstat.survey.prevalence import prevalence as prevalence
    from herdstat.trajectories.cluster import cluster as cluster
    from herdstat.trajectories.clustering import Clustering as Clustering
    from herdstat.trajectories.partitions import ClusterAgreement as ClusterAgreement
    from herdstat.trajectories.profile import ClusterProfile as ClusterProfile
    from herdstat.trajectories.profile import HerdVisits as HerdVisits

__version__ = "0.3.0"

# Imported on first use, so that `herdstat --help` does not wait for numba and pandas.
_HOMES = {
    "fit": "model.fitting",
    "compare": "counts.compare",
    "icc": "agreement.icc",
    "icc_study": "agreement.study",
    "plan": "agreement.plan",
    "fit_risk": "risk.fitting",
    "risk_form": "risk.form",
    "cluster": "trajectories.cluster",
    "prevalence": "survey.prevalence",
    "fecrt": "reduction.fecrt",
    "power": "sizing.power",
    "example": "examples",
    "load": "results.saved",
    "Fit": "model.result",
    "Means": "model.means",
    "Checks": "model.checks",
    "LikelihoodRatio": "model.hypotheses",
    "Comparison": "counts.compare",
    "Agreement": "agreement.result",
    "Plan": "agreement.plan",
    "Study": "agreement.study",
    "RiskModel": "risk.result",
    "Validation": "risk.validation",
    "HerdReport": "risk.prediction",
    "Clustering": "trajectories.clustering",
    "ClusterProfile": "trajectories.profile",
    "ClusterAgreement": "trajectories.partitions",
    "HerdVisits": "trajectories.profile",
    "Prevalence": "survey.prevalence",
    "Power": "sizing.power",
    "Reduction": "reduction.fecrt",
}

__all__ = ["DataError", "FitError", "FormulaError", "HerdstatError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'herdstat' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"herdstat.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
