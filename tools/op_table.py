"""Write the manual's table of ops by backend from the registry.

No one process can start every backend, so each run fills in the columns of those that it can,
and `make op-table` runs it natively, under QEMU and on the CUDA stand-in.
"""

import argparse
import re
from pathlib import Path

from dispatch.runtime import registry

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
BACKENDS = ("numpy", "avx2", "avx512", "neon", "opencl", "cuda")
TABLE = re.compile(r"^\| op \| numpy \|.*\n(?:\|.*\n)*", re.MULTILINE)


def columns_in(table: str) -> dict[str, set[str]]:
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return {name: {row[0] for row in rows if row[1 + at]} for at, name in enumerate(BACKENDS)}


def columns_here() -> dict[str, set[str]]:
    columns = {registry.REFERENCE: set(registry.ops(registry.installed()))}
    for backend in registry.enabled(()):
        if backend.start().available:
            columns[backend.name.removesuffix("_stand_in")] = {k.op for k in backend.kernels}
    return columns


def table_of(columns: dict[str, set[str]]) -> str:
    lines = [f"| op | {' | '.join(BACKENDS)} |", "|---" + "|:-:" * len(BACKENDS) + "|"]
    for op in sorted(columns[registry.REFERENCE]):
        lines.append(f"| `{op}` | {' | '.join('✓' * (op in columns[name]) for name in BACKENDS)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", help="fail unless these can start")
    parser.add_argument("--check", action="store_true", help="fail if the table is out of date")
    arguments = parser.parse_args()
    for name in arguments.backends:
        registry.started(name, ())
    text = PAGE.read_text(encoding="utf-8")
    updated = TABLE.sub(lambda old: table_of(columns_in(old[0]) | columns_here()), text)
    if not arguments.check:
        PAGE.write_text(updated, encoding="utf-8")
    elif updated != text or not TABLE.search(text):
        parser.exit(1, "The table of ops is out of date; run `make op-table`.\n")


if __name__ == "__main__":
    main()
