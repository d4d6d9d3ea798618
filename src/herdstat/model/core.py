"""All that a fitted model is once its rows are gone: enough to describe it, predict with it and save it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from herdstat.families.catalogue import Family
from herdstat.formula.variables import Coding
from herdstat.model.effects import Effects
from herdstat.model.estimates import Estimates
from herdstat.model.estimation import Summary
from herdstat.model.specification import Specification


@dataclass(frozen=True)
class Core:
    specification: Specification
    coding: Coding
    event: str | None
    estimates: Estimates
    summary: Summary
    find_effects: Callable[[], Effects]
    find_description: Callable[["Core"], dict[str, Any]]
    """These two cost passes over the rows, so they wait until asked for."""

    @property
    def family(self) -> Family:
        return self.specification.family

    @cached_property
    def effects(self) -> Effects:
        return self.find_effects()

    @cached_property
    def description(self) -> dict[str, Any]:
        """See `description.describe`."""
        return self.find_description(self)
