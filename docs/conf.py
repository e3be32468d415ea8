"""The manual's site. Its root is the repository's, so that links work there as they do in git."""

import re
from typing import Any

import dispatch

project = "dispatch"
release = dispatch.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*", "plugins/*/README.md"]
html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_title = f"dispatch {release}"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
smartquotes_action = "D"  # Dashes only, since quotes in docstrings are Python's.
highlight_language = "text"


def _as_rst(*event: Any) -> None:
    """Docstrings have `name: text` for a parameter, and indent what must keep its layout."""
    lines = event[-1]
    for at, line in enumerate(lines[1:], 1):
        if re.match(r"\w+: ", line) and re.match(r"$|:| ", lines[at - 1]):
            lines[at] = f":param {line}"
        elif line.startswith(" ") and not lines[at - 1] and lines[at - 2].endswith(":"):
            lines[at - 2] += ":"


def _is_bare_field(app: Any, kind: str, name: str, member: object, *rest: Any) -> bool | None:
    """The signature of a NamedTuple already lists its fields."""
    return str(member.__doc__).startswith("Alias for field") or None


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", _as_rst)
    app.connect("autodoc-skip-member", _is_bare_field)
