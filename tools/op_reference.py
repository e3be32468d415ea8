"""Write the page that lists what each op's kernels see, from the ops' specs."""

import argparse
import inspect
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dispatch.plugin import OpSpec, Option
from dispatch.runtime import registry
from dispatch.runtime.options import undeclared

PAGE = Path(__file__).parents[1] / "docs" / "op-reference.md"
INTRODUCTION = """# What each op's kernels see

A kernel is called with the operands, in this order. It is chosen and bound by the signature's
facts, which are exact, and its sizes, which are rounded down to a power of two.

It gets a call that uses an option only if it [declares](extending.md#options) it, as `name=value`,
or as `name` for a flag. Each option is listed with its plain value, which needs no declaration, and
then with the values that the conformance kit tries. A call may have others, such as a float64
table, or `direct=False`. `make op-reference` writes this page.
"""


def option_text(name: str, option: Option, used: set[str]) -> str:
    if option.plain is False:
        return f"`{name}`"
    tried = sorted(text.partition("=")[2] for text in used if text.startswith(f"{name}="))
    others = f"; {', '.join(tried)}" if tried else ""
    return f"`{name}` ({option.plain}{others})"


def section(spec: OpSpec) -> Iterator[str]:
    cases = [case for case in spec.cases(np.random.default_rng(0), False) if not case.raises]
    signatures = [spec.examine(case.arguments)[0] for case in cases]
    used = {name for s in signatures for name in undeclared(spec.options, s, ())}
    operands = [
        f"`{name}` ({role.name})" if (role := spec.roles.get(name)) else f"`{name}`"
        for name in spec.operands._fields
    ]
    yield f"## {spec.name}\n"
    if not (notes := inspect.getdoc(spec.operands) or "").startswith(spec.operands.__name__):
        yield f"{notes}\n"
    yield f"- Operands: {', '.join(operands)}"
    for label, names in (
        ("Facts", dict.fromkeys(name for s in signatures for name in s.facts)),
        ("Sizes", signatures[0].sizes),
    ):
        if names:
            yield f"- {label}: {', '.join(f'`{name}`' for name in names)}"
    if spec.options:
        options = (option_text(*entry, used) for entry in sorted(spec.options.items()))
        yield f"- Options: {', '.join(options)}"
    yield ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    specs = (spec for _, spec in sorted(registry.core_ops.items()))
    text = "\n".join([INTRODUCTION, *(line for spec in specs for line in section(spec))])
    if not parser.parse_args().check:
        PAGE.write_text(text, encoding="utf-8")
    elif text != PAGE.read_text(encoding="utf-8"):
        parser.exit(1, f"{PAGE.name} is out of date; run `make op-reference`.\n")


if __name__ == "__main__":
    main()
