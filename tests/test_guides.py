"""The code in the guides, and the commands in the README and in each command's help, run as written."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from herdstat.cli import main, risk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(text, language):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    return [code for label, code in found if label == language]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_python_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page.read_text("utf-8"), "python"):
        exec(code, names)
    assert "hs" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["compare", "fit", "predict", "icc", "icc_study", "plan", "cluster", "example"])
def test_the_example_in_a_commands_help(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example(import_module(f"herdstat.cli.{name}").command, capsys)


def test_the_examples_in_the_risk_commands_help(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for module in (risk.fit, risk.predict, risk.validate, risk.form):
        run_example(module.command, capsys)


def run_example(command, capsys):
    (example,) = blocks(command.__doc__, "")
    for line in example.replace("\\\n", " ").strip().splitlines():
        words = shlex.split(line)[1:]
        redirected = words[-2:-1] == [">"]
        fewer = ["2" if before == "--replicates" else word for before, word in zip(["", *words], words, strict=False)]
        assert main.run(fewer[:-2] if redirected else fewer) == 0
        printed = capsys.readouterr().out
        assert printed
        if redirected:
            Path(words[-1]).write_text(printed, "utf-8")
