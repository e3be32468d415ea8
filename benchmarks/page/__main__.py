"""`python -m benchmarks.page`, which needs none of the peers."""

import re
from pathlib import Path

import click
import jinja2

from .figures import template_names

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
RESULTS = ROOT / "benchmarks/results"
HEADLINE = re.compile(r"(?<=<!-- headline -->\n).*(?=<!-- /headline -->)", re.DOTALL)


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if a file is out of date.")
def main(check: bool) -> None:
    """Write docs/performance.md and the README's headline figures from the saved results."""
    readme = ROOT / "README.md"
    before, after = HEADLINE.split(readme.read_text("utf-8"))
    texts = {
        ROOT / "docs/performance.md": _rendered("performance.md.jinja"),
        readme: f"{before}\n{_rendered('headline.md.jinja')}\n{after}",
    }
    for path, text in texts.items():
        if not check:
            path.write_text(text, "utf-8")
        elif text != path.read_text("utf-8"):
            raise click.ClickException(f"{path.name} is out of date; run `make performance-page`.")


def _rendered(template: str) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    names = template_names(RESULTS / "zen5") | {"avx2": template_names(RESULTS / "zen3")}
    return str(templates.get_template(template).render(names))


if __name__ == "__main__":
    main()
