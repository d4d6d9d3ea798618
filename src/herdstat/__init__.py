"""Count models, agreement, risk and trajectory clusters for animals in pens, herds and villages."""

from importlib import import_module
from typing import Any

from herdstat.errors import HerdstatError

__version__ = "0.1.0"

# Imported on first use, so that `herdstat --help` does not wait for numba and pandas.
_HOMES = {
    "fit": "model.fitting",
    "compare": "counts.compare",
    "icc": "agreement.icc",
    "icc_study": "agreement.study",
    "plan": "agreement.plan",
    "fit_risk": "risk.fitting",
    "cluster": "trajectories.cluster",
    "example": "examples",
    "load": "saved",
}

__all__ = ["HerdstatError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'herdstat' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"herdstat.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
