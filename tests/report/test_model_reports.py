"""Each report of a mixed model, in a real browser, with names that markup and mathematics would swallow."""

import pytest
from browser import check_report
from simulated import herds

import herdstat as hs

NAMES = {"H00": "<b>A</b>", "H01": "=1+1", "H02": "$x_1$"}
DATA = herds(extra_zeros=0.3).replace({"herd": NAMES, "arm": {"treated": "<i>$y^2$</i>"}})
FORMULA = "y ~ x + arm + (1|herd)"
RESULTS = {
    "fit": lambda: hs.fit(FORMULA, DATA, "hurdle-negbin"),
    "gaussian": lambda: hs.fit("x ~ arm + (1 + grams|herd)", DATA, "gaussian", interval="profile"),
    "compare": lambda: hs.compare(FORMULA, DATA),
    "check": lambda: hs.fit(FORMULA, DATA).check(),
    "test": lambda: hs.fit(FORMULA, DATA).lr_test(hs.fit("y ~ x + (1|herd)", DATA)),
    "icc": lambda: hs.icc(FORMULA + " + (1|pen)", DATA, "pen", comparators=True),
    "study": lambda: hs.icc_study("scenarios", replicates=2, estimators=["ml", "log"]),
    "plan": lambda: hs.plan(variances={"<b>A</b>": 1, "$x_1$": 0.1}, differ="$x_1$", over="$x_1$", dispersion=2),
}


@pytest.mark.parametrize("name", RESULTS)
def test_report(name, tmp_path):
    result = RESULTS[name]()
    assert max(map(len, str(result).splitlines())) <= 80
    visit = check_report(result.report(tmp_path / "report.html"))
    assert result.origin.call[:12] in visit.text
    if name in ("fit", "compare"):
        assert "arm control against <i>$y^2$</i>" in visit.text
        assert "Checks" in visit.headings
        assert len(visit.figures) == 5


def test_herd_names_stay_text_in_the_figure_and_the_page(tmp_path):
    fit = hs.fit("y ~ herd + (1|pen:herd)", DATA)
    assert all(
        f"herd {name} against" in check_report(fit.report(tmp_path / "report.html")).text
        for name in ("<b>A</b>", "=1+1")
    )
    figure = hs.fit(FORMULA, DATA).plot("effects")
    figure.draw_without_rendering()
    labels = figure.axes[0].get_xticklabels()
    assert set(NAMES.values()) <= {label.get_text() for label in labels}
    assert not any(label.get_parse_math() for label in labels)
