"""Sphinx's settings for the site."""

from sphinx.application import Sphinx

from herdstat import __version__

project, release = "herdstat", __version__
project_copyright = "2027, the herdstat maintainers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "contents"
html_theme = "furo"
html_title = f"herdstat {release}"
myst_heading_anchors = 3
highlight_language = "none"
default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_class_signature = "separated"
autodoc_typehints = "none"
napoleon_google_docstring = False


def without_type(_app: object, what: str, _name: str, _member: object, _options: object, lines: list[str]) -> None:
    """Napoleon takes whatever precedes a colon in an attribute's first line for its type, so give it an empty one."""
    if what in ("attribute", "property") and lines:
        lines[0] = f": {lines[0]}"


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", without_type, priority=100)
