"""Make a virtual environment whose Python runs under QEMU, with the tests' dependencies.

Usage: environment.py MACHINE SYSROOT FOLDER. The core is imported from this checkout.
"""

import compileall
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHON = "python{}.{}".format(*sys.version_info)


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["test"]]


def main(machine: str, sysroot: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    packages = folder / "lib" / PYTHON / "site-packages"
    platforms = [f"--platform=manylinux{tag}_{machine}" for tag in ("_2_28", "_2_27", "2014")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    target = ["--only-binary=:all:", f"--target={packages}", *platforms]
    subprocess.run([*pip, *target, *requirements()], check=True)
    (packages / "checkout.pth").write_text(f"{ROOT}\n")
    (folder / "pyvenv.cfg").write_text(f"home = {sysroot}/usr/bin\n")

    # The script is its own `sys.executable`, so subprocesses are emulated too, without binfmt.
    root = shlex.quote(str(sysroot))
    script = folder / "bin/python"
    script.parent.mkdir()
    script.write_text(
        f'#!/bin/sh\nexec qemu-{machine} -L {root} -0 "$0" {root}/usr/bin/{PYTHON} "$@"\n'
    )
    script.chmod(0o755)
    # Compiling to bytecode is many times slower under emulation.
    compileall.compile_dir(sysroot / "usr/lib" / PYTHON, quiet=2)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3]).resolve())
