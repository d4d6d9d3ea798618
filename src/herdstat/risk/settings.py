"""How a risk model is to be fitted, checked before any data are read, and the words for what it is fitted to."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from herdstat.data.nouns import Noun, noun_for
from herdstat.errors import FormulaError, HerdstatError, require_choice, require_whole
from herdstat.model.specification import Specification
from herdstat.runtime.seeds import require_seed


class Nouns(NamedTuple):
    """What the output calls the groups, and what is counted within them."""

    herd: str
    herds: str
    animal: str
    animals: str


@dataclass(frozen=True)
class Settings:
    """The options of `hs.fit_risk`, in plain JSON types so that they can be saved."""

    formula: str
    event: str | None = None
    trials: str | None = None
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
        terms = formula.random
        if len(terms) != 1 or len(terms[0].group) > 1 or terms[0].effects.variables or formula.serial:
            raise FormulaError(
                f"A risk model has exactly one random term, an intercept for the herd such as (1|herd), which "
                f"{self.formula!r} does not. For other random terms, use fit with the binomial family."
            )
        if not formula.fixed.algebra:
            raise FormulaError(f"{self.formula!r} has no fixed term. Keep its intercept.")

    @cached_property
    def specification(self) -> Specification:
        return Specification(self.formula, "binomial", event=self.event, trials=self.trials)

    @property
    def herd_column(self) -> str:
        return self.specification.mean_formula.group_columns[0]

    @property
    def is_skewed(self) -> bool:
        return self.effects == "skew-normal"

    @property
    def outcome_name(self) -> str:
        """What the risk is of: 'ketosis', 'bhba > 1.2' or 'gait = lame'."""
        specification = self.specification
        quotient = specification.mean_formula.outcome[0].ratio if specification.has_trials else None
        name = quotient[0].text if quotient else specification.outcome_name
        return name if self.event is None else f"{name} = {self.event}"

    @cached_property
    def nouns(self) -> Nouns:
        return nouns_for(self.herd_column)


def nouns_for(column: str) -> Nouns:
    """From the name of the column of groups: `farm_id` gives farms of animals, and `calf` gives calves with results."""
    noun = noun_for(column, Noun(f"'{column}' group", f"'{column}' groups"))
    return Nouns(*noun, *noun.member)
