"""Sphinx's settings for the documentation site, which scripts/docs builds."""

import sys
from pathlib import Path

from sphinx.application import Sphinx

import pyqad

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS / "site"))

project = "pyqad"
release = pyqad.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

myst_heading_anchors = 4  # Headings get the same anchors as on GitHub, so one link works in both places.
myst_enable_extensions = ["deflist"]
smartquotes_action = "D"  # Only dashes are typeset. Quotes stay straight, because they often enclose Python strings.
default_role = "py:obj"  # In a docstring, `name` is set as code, and becomes a link if the reference has that name.
toc_object_entries_show_parents = "hide"

autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # The docstrings give the types in words.
autosummary_generate = False
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"pyqad {release}"
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_show_copyright = html_show_sourcelink = html_copy_source = False


def skip_foreign_members(app: Sphinx, what: str, name: str, member: object, *_: object) -> bool | None:
    """Leave out what a class inherits from other packages, such as scikit-learn's routing of metadata."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)  # It may be a property of either kind.
    return None if str(getattr(function, "__module__", "")).startswith("pyqad") else True


def setup(app: Sphinx) -> None:
    from reference import write_reference

    write_reference(DOCS / "reference")
    app.connect("autodoc-skip-member", skip_foreign_members)
