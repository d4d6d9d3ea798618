"""`hs.example`: data simulated on each paper's design."""

from importlib import import_module

import pandas as pd

from herdstat.errors import require_choice

# By name: the function that simulates it, and what it is.
_EXAMPLES = {
    "eggs": ("counts.example.simulated_eggs", "egg counts of people in 18 villages, after Chipeta et al. (2014)"),
    "colonies": (
        "agreement.example.simulated_colonies",
        "colony counts from 30 pens, by 2 vets on 3 days, after Aly et al. (2014)",
    ),
    "ketosis": ("risk.example.simulated_ketosis", "ketosis in 1,678 cows of 118 herds, after Ni et al. (2021)"),
    "opinions": ("risk.example.simulated_opinions", "levels that an expert gave to the herds of the ketosis example"),
    "antibodies": (
        "trajectories.example.simulated_antibodies",
        "antibody results in 39 herds over 4 years, after Eze et al. (2019)",
    ),
    "fluke": ("survey.example.simulated_fluke", "liver fluke in the cows of 48 farms, by ELISA and by egg count"),
    "drench": ("reduction.example.simulated_drench", "egg counts of lambs on 3 farms, before and after 2 wormers"),
}


def example(name: str = "eggs", *, seed: int = 0) -> pd.DataFrame:
    """Return simulated data to try an analysis on.

    Parameters
    ----------
    name
        One of `eggs`, `colonies`, `ketosis`, `opinions`, `antibodies`, `fluke` and `drench`.
    seed
        Another seed gives other data from the same truth.

    Returns
    -------
    pandas.DataFrame
        Its column `source` says that the data are simulated, and `attrs["description"]` what they are.

    Raises
    ------
    HerdstatError
        If there is no example of that name.

    Examples
    --------
    >>> import herdstat as hs
    >>> list(hs.example("drench").columns)
    ['farm', 'drug', 'lamb', 'before', 'after', 'source']
    """
    require_choice("The example's name", name, _EXAMPLES)
    where, description = _EXAMPLES[name]
    module, _, function = where.rpartition(".")
    frame = getattr(import_module(f"herdstat.{module}"), function)(seed).assign(source="simulated")
    frame.attrs["description"] = f"Simulated {description}. These are not real observations."
    return frame


def catalogue() -> pd.DataFrame:
    return pd.DataFrame(
        [(name, f"Simulated {what}") for name, (_, what) in _EXAMPLES.items()], columns=["name", "data"]
    )
