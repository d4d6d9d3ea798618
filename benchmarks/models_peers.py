"""The peers' fits of a case, each from frame and formula to standard errors."""

import json
import logging
import re
import subprocess
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
from peers import rscript

from herdstat.formula.parse import parse

GPBOOST = {
    "gaussian": "gaussian",
    "binomial": "bernoulli_logit",
    "poisson": "poisson",
    "negbin": "negative_binomial",
    "negbin1": "negative_binomial_1",
    "zip": "zero_inflated_poisson",
    "zinb": "zero_inflated_negative_binomial",
    "betabinomial": "beta_binomial",
    "gamma": "gamma",
    "tweedie": "tweedie",
}
GLMM = {"gaussian": "gaussian", "binomial": "binomial", "poisson": "poisson", "negbin": "negativebinomial"}


@dataclass
class Case:
    name: str
    formula: str
    data: pd.DataFrame
    options: dict
    without: list = field(default_factory=list)
    """Peers that would take too long."""

    @property
    def fixed(self):
        """The right-hand side without its bars and offsets."""
        terms = self.formula.partition("~")[2].split(" + ")
        return " + ".join(term for term in terms if "|" not in term and "offset" not in term and term != "(1") or "1"

    @property
    def as_in_r(self):
        """The default zero part written out, which leaves its effects independent."""
        is_default = self.options["family"].startswith(("zi", "hurdle")) and "zero" not in self.options
        return {"zero": f"~{self.formula.partition('~')[2]}"} if is_default else {}

    def outcome(self):
        values = self.data[self.formula.partition("~")[0].strip()]
        return (values if values.dtype.kind in "if" else values.str.lower() == "y").to_numpy(float)


def in_r(cases, errors=True):
    """For each case, by peer, its log-likelihood and seconds."""
    if all("glmmTMB" in case.without for case in cases):
        return [{} for _ in cases]
    with tempfile.TemporaryDirectory() as folder:
        described = []
        for index, case in enumerate(cases):
            case.data.to_csv(f"{folder}/{index}.csv", index=False)
            extras = {
                "formula": case.formula,
                "file": f"{folder}/{index}.csv",
                "errors": errors,
                "without": case.without,
            }
            described.append(case.options | case.as_in_r | extras | {"groups": parse(case.formula).group_columns})
        Path(folder, "cases.json").write_text(json.dumps(described))
        script = Path(__file__).with_suffix(".R")
        printed = subprocess.run([rscript(), script, f"{folder}/cases.json"], check=True, stdout=subprocess.PIPE).stdout
    return [
        {peer: (fit["loglik"], fit["seconds"]) for peer, fit in dict(found).items()} for found in json.loads(printed)
    ]


def in_python(case, errors=True):
    """By peer, a call that fits the case and returns its log-likelihood."""
    formula, options, calls = parse(case.formula), case.options | case.as_in_r, {}
    if not (formula.random or formula.serial):
        return {"statsmodels": lambda: _statsmodels(case)} if "hurdle" not in options["family"] else {}
    if "dispersion" in options:
        return {}
    if options["family"] in GLMM and not (formula.serial or formula.offsets or "trials" in options):
        calls["glmm"] = _glmm(case)
    intercepts = not any(term.effects.variables for term in formula.random)
    if options["family"] in GPBOOST and intercepts and options.get("zero", "~ 1") == "~ 1":
        calls["GPBoost"] = lambda: _gpboost(
            case, "default" if len(case.data) > 5000 and "zero" not in options else "cholesky", errors=errors
        )
    return {peer: call for peer, call in calls.items() if peer not in case.without}


def _glmm(case):
    """It takes groups and factors as text."""
    import glmm

    formula, factors = parse(case.formula), re.findall(r"C\((\w+)\)", case.formula)
    data = case.data[formula.columns].astype(dict.fromkeys(formula.group_columns + factors, str))
    data = data.astype(dict.fromkeys(formula.group_columns + factors, "category"))
    data[formula.outcome[0].text], text = case.outcome(), re.sub(r"C\((\w+)\)", r"\1", case.formula)
    return lambda: glmm.fit(data, text, GLMM[case.options["family"]], reml=case.options.get("reml")).loglik


def _gpboost(case, method, params=None, errors=True):
    fit = fitted_by_gpboost(case, method, params)[0]
    fit.get_coef(std_err=errors, format_pandas=False)
    return -fit.get_current_neg_log_likelihood()


def fitted_by_gpboost(case, method, params=None):
    """The model, and a function that predicts the mean of rows like its own."""
    import gpboost

    gpboost.register_logger(logging.getLogger("gpboost"))
    logging.getLogger("gpboost").disabled = True
    formula, outcome = parse(case.formula), case.outcome()

    def arrays(data):
        groups = [
            data.groupby(list(term.group)).ngroup() if len(term.group) > 1 else pd.factorize(data[term.group[0]])[0]
            for term in formula.random
        ]
        numbers = {column: data[column].to_numpy(float) for offset in formula.offsets for column in offset.columns}
        offset = sum(offset.evaluate(numbers, {}) for offset in formula.offsets) if formula.offsets else None
        design = np.asarray(formulaic.model_matrix(case.fixed, data, output="numpy"), float)
        return design, np.column_stack(groups) if groups else None, offset

    def predict(data):
        design, groups, offset = arrays(data)
        return fit.predict(X_pred=design, group_data_pred=groups, offset_pred=offset)["mu"]

    model = {"likelihood": GPBOOST[case.options["family"]]}
    if trials := case.options.get("trials"):
        model = {"likelihood": model["likelihood"].replace("bernoulli", "binomial")}
        model["weights"] = case.data[trials].to_numpy(float)
        outcome = outcome / model["weights"]
    for term in formula.serial:
        model |= {"gp_coords": case.data[list(term.time.columns)].to_numpy(float), "cov_function": "exponential"}
        model |= {"cluster_ids": pd.factorize(case.data[term.group[0]])[0]}
    design, groups, offset = arrays(case.data)
    fit = gpboost.GPModel(group_data=groups, num_parallel_threads=1, matrix_inversion_method=method, **model)
    fit.fit(y=outcome, X=design, offset=offset, params=params)
    return fit, predict


def _statsmodels(case):
    import statsmodels.api as sm

    design = np.asarray(formulaic.model_matrix(case.fixed, case.data, output="numpy"), float)
    family, outcome = case.options["family"], case.outcome()
    if family in ("zip", "zinb"):
        zero = np.asarray(formulaic.model_matrix(case.options["zero"], case.data, output="numpy"), float)
        model = (sm.ZeroInflatedPoisson if family == "zip" else sm.ZeroInflatedNegativeBinomialP)(outcome, design, zero)
    elif family in ("negbin", "negbin1"):
        model = sm.NegativeBinomial(outcome, design, "nb2" if family == "negbin" else "nb1")
    else:
        model = {"poisson": sm.Poisson, "binomial": sm.Logit}[family](outcome, design)
    with warnings.catch_warnings(action="ignore"):
        fit = model.fit(disp=False, maxiter=500)
        assert len(fit.bse)
    return fit.llf
