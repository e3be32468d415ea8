import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/plugins.md"


def test_the_call_in_the_docs_gives_what_its_comment_says():
    (code,) = re.findall(r"<!-- needs: scipy -->\n```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    *setup, line = code.splitlines()
    exec("\n".join(setup), names := {})
    assert str(eval(line, names).astype(int).tolist()) == line.partition("# ")[2]
