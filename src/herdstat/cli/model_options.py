"""Options that the commands for mixed models share."""

from typing import Annotated, Literal

from cyclopts import Parameter

Formula = Annotated[str, Parameter(help='As lme4 reads it, in quotes: "eggs ~ age + (1|farm/pen)".')]
Family = Annotated[
    Literal["gaussian", "binomial", "poisson", "negbin", "negbin1", "zip", "zinb", "hurdle-poisson", "hurdle-negbin"],
    Parameter(help="The outcome's distribution."),
]
Zero = Annotated[str | None, Parameter(help='Formula for the chance of a zero, such as "~ age + (1|farm)".')]
Trials = Annotated[str | None, Parameter(help="The column with the binomial denominator.")]
Event = Annotated[str | None, Parameter(help="Which of the outcome's two values is the event.")]
Multiplier = Annotated[str | None, Parameter(help="The number or column by which the counts were scaled up.")]
Quadrature = Annotated[
    int | None, Parameter(help="Points per random effect; 1 is Laplace. By default as many as matter.")
]
Check = Annotated[
    bool, Parameter(help="Test the dispersion, zeros and outliers, as a report does.", negative=(), show_default=False)
]


def number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
