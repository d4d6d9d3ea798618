import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from browser import check_report, open_report
from sample_result import HERDS, sample

import herdstat as hs
from herdstat.report import style


@pytest.fixture
def result(monkeypatch):
    return sample(monkeypatch)


def test_text(result):
    text = str(result)
    assert max(map(len, text.splitlines())) <= 80
    assert all(herd in text for herd in HERDS)
    assert "Details" not in text
    assert text.endswith(
        "ok    Zeros: As expected.\nLOOK  Spread: Too wide.\n\nNotes\n- A caveat.\n- A row was skipped."
    )


def test_printing_imports_no_plotting():
    code = "import sys, pytest, sample_result as s; str(s.sample(pytest.MonkeyPatch())); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True).split()
    assert "herdstat.report.terminal" in modules
    assert not {"matplotlib", "jinja2"} & set(modules)


def test_notebook_view_escapes(result):
    html = result._repr_html_()
    assert "<td>&lt;b&gt;A&lt;/b&gt;</td>" in html and "<b>" not in html


def test_labels_stay_text_when_a_figure_is_drawn_later(result, tmp_path):
    before = dict(matplotlib.rcParams)
    figure = result.plot()
    assert dict(matplotlib.rcParams) == before
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "a.svg")
    texts = [node.text for node in ElementTree.parse(tmp_path / "a.svg").iter() if node.tag.endswith("text")]
    assert all(texts.count(herd) == 2 for herd in HERDS)  # on the axis and in the legend
    assert {"Cost in $ per $ spent", "10", "1,000"} <= set(texts)


def test_figures_by_name(result):
    assert style.is_crowded(result.plot("cloud")) and not style.is_crowded(result.plot("bars"))
    with pytest.raises(hs.HerdstatError, match="Did you mean 'bars'"):
        result.plot("bar")


def test_report_in_a_browser(result, tmp_path):
    visit = check_report(result.report(tmp_path / "a.html"))
    assert visit.figures == ['Means of "<b>A</b>"', "Many points"]
    assert visit.headings == ["Eggs in <b>A</b>", "Figures", "Tables", "Checks", "Notes", "Methods"]
    assert all(text in visit.text for text in [*HERDS, "Details", "hs.means('<i>a.csv')", hs.__version__, "Seed\n7"])


def test_the_browser_notices_a_missing_file(tmp_path):
    (tmp_path / "a.html").write_text('<img src="absent.png" alt="gone">')
    visit = open_report(tmp_path / "a.html")
    assert visit.errors and visit.requests and not visit.figures


def test_a_report_is_repeatable_and_spares_its_input(result, monkeypatch, tmp_path):
    first = result.report(tmp_path / "a.html")
    assert first.read_bytes() == result.report(tmp_path / "b.html").read_bytes()
    with pytest.raises(hs.HerdstatError, match="is an input"):
        sample(monkeypatch, first).report(first)
    with pytest.raises(hs.HerdstatError, match=r"must end in \.html"):
        result.report(tmp_path / "herds.csv")
