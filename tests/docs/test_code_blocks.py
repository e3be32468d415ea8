"""`make test-docs`: every code block of every page, in a scratch folder.

A page's Python blocks run as one program, and then its shell lines. Lines that install, build or
run the conformance kit have CI steps of their own, so here only what they name is checked.
A comment before a block changes that: `<!-- excerpt: FOLDER -->` for code quoted from there, and
`<!-- needs: BACKEND -->` for code that runs only where that backend does.
"""

import functools
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import support
from dispatch.cli import main
from dispatch.runtime import registry
from support import ROOT

pytestmark = pytest.mark.docs

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("*/*/README.md"))]
PAGES = [page for page in PAGES if page.relative_to(ROOT).parts[0] not in ("build", ".venv")]
BLOCK = re.compile(r"(?:<!-- (excerpt|needs): (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
USERS_SCRIPT = (
    'import numpy, dispatch\ndispatch.ops.embedding_bag(numpy.ones((9, 8), "f"), [[1, 2]])\n'
)


def on_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def users_folder(tmp_path, monkeypatch, rng, cpu_backend):
    """Holds the files that the docs take for the reader's own."""
    for name in ("script.py", "model.py"):
        (tmp_path / name).write_text(USERS_SCRIPT)
    table = rng.standard_normal((500, 32), np.float32)
    safetensors.numpy.save_file({"embeddings.weight": table}, tmp_path / "model.safetensors")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@on_each(PAGES)
def test_code_blocks(page, users_folder):
    program, lines = "", []
    for marker, subject, language, code in BLOCK.findall(page.read_text()):
        if marker == "excerpt":
            sources = (
                path.read_text()
                for path in (ROOT / subject).rglob("*.*")
                if path.suffix in (".py", ".toml")
            )
            quoted = squeezed("".join(sources))
            assert all(squeezed(part) in quoted for part in code.split("\n\n\n")), code
        elif marker == "needs" and not is_usable(subject):
            compile(code, page, "exec")
        elif language == "python":
            program += code
        elif language == "sh":
            lines += code.splitlines()
        elif language == "toml":
            (users_folder / "dispatch.toml").write_text(code)
            support.run_script(
                USERS_SCRIPT, env={"DISPATCH_CONFIG": users_folder / "dispatch.toml"}
            )
        else:
            assert language in ("", "text"), f"no test runs {language} blocks"
    if program:
        (users_folder / "page.py").write_text(program)
        # PyTorch's threads spin, which is very slow while CI's other jobs hold the cores.
        support.run("-W", "error", "page.py", env={"OMP_NUM_THREADS": 1})
    for line in lines:
        try_line(line)


@on_each([*PAGES, *ROOT.glob("CHANGELOG.md")])
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            assert anchor in anchors_in(target), f"{name}#{anchor}"


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def squeezed(text):
    return re.sub(r"\s+", "", text)


def is_usable(name):
    return name in registry.installed() and registry.installed()[name].start().available


def try_line(line):
    words = shlex.split(line, comments=True)
    if not words or "=" in words[0]:
        return
    if words[0] == "make":
        assert {word for word in words[1:] if "=" not in word} <= make_targets(), line
    elif words[0] == "pip":
        for folder, extras in re.findall(
            r"(?<![\w/])(\.(?!\w)(?:/[\w/]+)?|plugins/\w+)(?:\[(.*?)\])?", " ".join(words)
        ):
            project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
            assert set(re.findall(r"\w+", extras)) <= set(
                project.get("optional-dependencies", ())
            ), line
    elif words[0] == "sudo":
        assert words[1:3] == ["apt-get", "install"], line
    elif words[0] == "pytest":
        assert (ROOT / words[1]).exists(), line
    elif words[:2] == ["dispatch", "check"] or "multi_hot" in words:
        main.commands[words[1]].make_context(words[1], words[2:])
    elif words[0] == "mpiexec":
        support.run(*words[4:-1], "page.py", prefix=support.mpiexec(int(words[2])))
    else:
        line = line.replace("--backend avx2", f"--backend {support.CPU_BACKEND}")
        # Starting OpenCL's compiler for each command would take minutes.
        environment = {**os.environ, "DISPATCH_DISABLE": "opencl"}
        done = subprocess.run(line, shell=True, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"


@functools.cache
def make_targets():
    rules = subprocess.run(
        ["make", "-pq", "Makefile"], cwd=ROOT, capture_output=True, text=True
    ).stdout
    return set(re.findall(r"^([\w-]+):", rules, re.MULTILINE))
