"""The code in the guides, in docstrings and in each command's help runs as written, and prints what is shown.

In a guide, a block without a language that follows Python code shows some of what that code printed, unless it holds
commands. A line of three dots in it stands for any lines.
"""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from herdstat.cli import main, risk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for file in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]


def blocks(text):
    """Each with its language."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)


def shows(excerpt, printed):
    """Whether the lines of `excerpt` were printed, in order, however they are spaced."""
    parts = [" ".join(part.split()) for part in re.split(r"^ *\.\.\. *$", excerpt, flags=re.MULTILINE)]
    pattern = ".*".join(rf"(?<!\S){re.escape(part)}(?!\S)" for part in parts if part)
    return re.search(pattern, " ".join(printed.split())) is not None


def test_an_excerpt_must_match_to_the_digit():
    printed = "Herd  Mean\nA     1.25\nB     2.50\nC     3.75\n"
    assert shows("Herd Mean\n...\nC 3.75\n", printed)
    assert not any(shows(excerpt, printed) for excerpt in ("A 1.2", "A 1.25\nC 3.75", "B 2.50\n...\nA 1.25"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_python_in_the_docs_prints_what_they_show(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, None
    for language, text in blocks(page.read_text("utf-8")):
        if language == "python":
            exec(text, names)
            printed = capsys.readouterr().out
        elif (
            language in ("", "text") and printed is not None and not text.lstrip().startswith(("herdstat ", "Error: "))
        ):
            assert shows(text, printed), f"{page.name} shows\n{text}\nbut the code before it printed\n{printed}"


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.testmod(import_module(module), optionflags=flags, verbose=False)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "name",
    [
        "compare",
        "fit",
        "means",
        "predict",
        "icc",
        "icc_study",
        "plan",
        "cluster",
        "prevalence",
        "fecrt",
        "power",
        "example",
    ],
)
def test_the_example_in_a_commands_help(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example(import_module(f"herdstat.cli.{name}").command, capsys)


def test_the_examples_in_the_risk_commands_help(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for module in (risk.fit, risk.predict, risk.validate, risk.form):
        run_example(module.command, capsys)


def run_example(command, capsys):
    ((_, example),) = blocks(command.__doc__)
    for line in example.replace("\\\n", " ").strip().splitlines():
        words = shlex.split(line)[1:]
        redirected = words[-2:-1] == [">"]
        fewer = ["2" if before == "--replicates" else word for before, word in zip(["", *words], words, strict=False)]
        assert main.run(fewer[:-2] if redirected else fewer) == 0
        printed = capsys.readouterr().out
        assert printed
        if redirected:
            Path(words[-1]).write_text(printed, "utf-8")
