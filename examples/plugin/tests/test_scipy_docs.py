import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/extending.md"


def test_the_call_in_the_docs_gives_its_result():
    (code,) = re.findall(r"<!-- needs: scipy -->\n```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert "assert dispatch.ops.multi_hot" in code
    exec(code, {})
