"""Count models, agreement, risk and trajectory clusters for animals in pens, herds and villages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from herdstat.errors import DataError, FitError, FormulaError, HerdstatError

if TYPE_CHECKING:
    from herdstat.agreement.icc import icc
    from herdstat.agreement.plan import plan
    from herdstat.agreement.study import icc_study
    from herdstat.counts.compare import compare
    from herdstat.examples import example
    from herdstat.model.fitting import fit
    from herdstat.results.saved import load
    from herdstat.risk.fitting import fit_risk
    from herdstat.risk.form import risk_form
    from herdstat.trajectories.cluster import cluster

__version__ = "0.2.0"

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
    "example": "examples",
    "load": "results.saved",
}

__all__ = [
    "DataError",
    "FitError",
    "FormulaError",
    "HerdstatError",
    "cluster",
    "compare",
    "example",
    "fit",
    "fit_risk",
    "icc",
    "icc_study",
    "load",
    "plan",
    "risk_form",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'herdstat' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"herdstat.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
