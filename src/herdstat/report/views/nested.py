"""A likelihood-ratio test in words, tables and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from herdstat.report.document import Document, Plot, Table, drawn
from herdstat.report.wording import p_phrase

if TYPE_CHECKING:
    from herdstat.model.nested import LikelihoodRatio


def likelihood_ratio(result: "LikelihoodRatio") -> Document:
    finding = "fits clearly better" if result.p <= 0.05 else "does not fit clearly better"
    reference = {
        "chi-squared": "the chi-squared distribution",
        "boundary mixture": "a mixture of chi-squared distributions, since the smaller model lies on a boundary",
        "bootstrap": "a parametric bootstrap from the smaller model, since no chi-squared distribution applies",
    }[result.reference]
    frame = pd.DataFrame({"Model": ["Smaller", "Larger"], "Terms": result.models, "Log-likelihood": result.logliks})
    answer = (
        f"The larger model {finding}: the likelihood-ratio statistic is {result.statistic:,.2f} for {result.df} more "
        f"parameter{'s' * (result.df > 1)} ({p_phrase(result.p)}). The p-value comes from {reference}."
    )
    return Document(
        "Likelihood-ratio test",
        [answer],
        tables=[Table("", frame, {"Log-likelihood": ",.2f"})],
        plots=[Plot("likelihoods", "The two models' log-likelihoods.", drawn("model.likelihoods", result), (7.0, 2.0))],
        methods=f"Nested models were fitted by maximum likelihood to the same {result.n:,} rows and compared by a "
        f"likelihood-ratio test, against {reference}.",
    )
