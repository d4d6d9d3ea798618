"""Every public call. Each function passes its calls to `step(name, call)`, which measures them."""

import scale_data as studies
from scale_data import COLONIES, EGGS, KETOSIS

import herdstat as hs


def counts(times, seed, step):
    data = studies.copies("eggs", "village", times, seed)
    step("compare", lambda: str(hs.compare(EGGS, data)))
    negbin = step("fit, negbin", lambda: hs.fit(EGGS, data))
    smaller = hs.fit(EGGS.replace("arm + ", ""), data)
    fit = step("fit, zinb", lambda: hs.fit(EGGS, data, "zinb"))
    step("intervals, negbin", negbin.intervals)
    step("lr_test, negbin", lambda: negbin.lr_test(smaller))
    step("tests", lambda: fit.tests)
    step("means", lambda: fit.means("arm"))
    step("predict", lambda: fit.predict(data))
    step("predict, new groups", lambda: fit.predict(data.drop(columns="village")))
    step("simulate(10)", lambda: fit.simulate(10))
    checked = step("check", fit.checked)
    step("save and load", lambda: hs.load(fit.save("model.json")))
    step("plot", lambda: fit.plot("rootogram").savefig("plot.png"))
    step("report, once checked", lambda: checked.report("report.html"))


def agreement(times, seed, step):
    data = studies.colonies(times, seed)
    result = step("icc", lambda: hs.icc(COLONIES, data, "vet"))
    step("its report, with checks", lambda: result.report("report.html"))
    step("icc, bootstrap of 99", lambda: hs.icc(COLONIES, data, "vet", interval="bootstrap", draws=99))
    truth = {"variances": studies.VARIANCES, "dispersion": 2, "differ": "vet", "design": studies.dairies(times)}
    step("icc_study of 10", lambda: hs.icc_study(**truth, estimators="reml", replicates=10, seed=seed))
    step("plan, one design 10 times", lambda: hs.plan(result, designs=studies.dairies(times), replicates=10))


def risk(times, seed, step):
    data, opinion = (studies.copies(name, "herd", times, seed) for name in ("ketosis", "opinions"))
    model = step("fit_risk", lambda: hs.fit_risk(KETOSIS, data, opinion))
    step("its predict", lambda: model.predict(data, opinion))
    step("predict_herds", lambda: model.predict_herds(data))
    step("its save and load", lambda: hs.load(model.save("risk.json")))
    validation = step("validate", model.validate)
    step("its report", lambda: validation.report("report.html"))
    step("risk_form", lambda: hs.risk_form(data, f"form {times}.xlsx").unlink())


def trajectories(times, seed, step):
    data = studies.antibodies(times, seed)
    trend = step("cluster by trend", lambda: hs.cluster(data, "herd", "year", "pp", "trend"))
    step("by shape", lambda: hs.cluster(data, "herd", "year", "pp", "shape"))
    result = step("by magnitude", lambda: hs.cluster(data, "herd", "year", "pp"))
    step("its predict", lambda: result.predict(data))
    step("profile and agreement", lambda: (result.profile("production"), result.agreement(trend)))
    step("its save and load", lambda: hs.load(result.save("clusters.json")))
    step("its report", lambda: result.report("report.html"))


def shapes(name, seed, step):
    data, right = studies.shape(name, seed)
    fit = step("fit, negbin", lambda: hs.fit(f"eggs ~ {right}", data))
    step("predict", lambda: fit.predict(data))
    step("check and report", lambda: fit.report("report.html"))
    step("compare", lambda: str(hs.compare(f"sparse ~ {right}", data)))
    step("icc", lambda: hs.icc(f"eggs ~ {right}", data, "month" if name == "crossed" else None))
    if name == "crossed":
        return
    model = step("fit_risk", lambda: hs.fit_risk(f"sick ~ {right}", data))
    step("its predict", lambda: model.predict(data))
    step("predict_herds", lambda: model.predict_herds(data))
    step("validate", model.validate)
    step("cluster", lambda: hs.cluster(data, "herd", "month", "weight"))
