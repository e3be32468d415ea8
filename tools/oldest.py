"""Print a pin for the oldest allowed version of each dependency of the given projects.

Usage: oldest.py FOLDER[:EXTRA,...]...
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path


def pins(argument: str) -> Iterator[str]:
    folder, _, extras = argument.partition(":")
    project = tomllib.loads(Path(folder, "pyproject.toml").read_text("utf-8"))["project"]
    optional = (project["optional-dependencies"][extra] for extra in extras.split(",") if extra)
    for requirements in (project["dependencies"], *optional):
        for requirement in requirements:
            floor = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
            if floor and not floor[1].startswith("dispatch-"):
                yield f"{floor[1]}=={floor[2]}"


if __name__ == "__main__":
    print(*sorted({pin for argument in sys.argv[1:] for pin in pins(argument)}), sep="\n")
