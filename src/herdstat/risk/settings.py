"""How a risk model is to be fitted, checked before any data are read."""

from dataclasses import dataclass

from herdstat.errors import FormulaError, HerdstatError, require_choice, require_whole
from herdstat.model.specification import Specification
from herdstat.runtime.seeds import require_seed


@dataclass(frozen=True)
class Settings:
    """Plain JSON, so that it can be saved."""

    formula: str
    event: str | None = None
    method: str = "bayes"
    effects: str = "normal"
    priors: str = "weak"
    chains: int = 4
    draws: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("bayes", "ml"))
        require_choice("effects", self.effects, ("normal", "skew-normal"))
        require_choice("priors", self.priors, ("weak", "vague"))
        require_whole("chains", self.chains, 2, 16)
        require_whole("draws", self.draws, 200, 50_000)
        require_seed(self.seed)
        if self.method == "ml" and self.priors != "weak":
            raise HerdstatError("Maximum likelihood has no priors. Leave priors out, or use method='bayes'.")
        formula = self.specification.mean_formula
        if len(formula.outcome) > 1:
            raise FormulaError("A risk model needs a row for each animal and a yes/no outcome, not cbind().")
        terms = formula.random
        if len(terms) != 1 or len(terms[0].group) > 1 or terms[0].effects.variables:
            raise FormulaError(
                f"A risk model has exactly one random term, an intercept for the herd such as (1|herd), which "
                f"{self.formula!r} does not. For other random terms, use fit with the binomial family."
            )
        if not formula.fixed.algebra:
            raise FormulaError(f"{self.formula!r} has no fixed term. Keep its intercept.")

    @property
    def specification(self) -> Specification:
        return Specification(self.formula, "binomial", event=self.event)

    @property
    def herd_column(self) -> str:
        return self.specification.mean_formula.group_columns[0]

    @property
    def is_skewed(self) -> bool:
        return self.effects == "skew-normal"
