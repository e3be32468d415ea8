"""`make gpu-wheels`: download what `make gpu-check` needs and a GPU machine may lack.

The machine must bring NumPy, PyTorch and CuPy, which are too large to carry.
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[3]
FOR_BUILDS = ("hatchling", "pybind11>=3.0,<4", "scikit-build-core>=1.0")
FOR_TESTS = ("expecttest", "hypothesis", "pytest", "threadpoolctl")
FOR_OPENCL = ("pytools",)
FOR_TORCHREC = ("cloudpickle", "iopath", "lightning-utilities", "pyre-extensions", "pyvers", "tqdm")
# These depend on NumPy or PyTorch, so they come alone.
ALONE = ("ml_dtypes", "pyopencl", "safetensors", "torchmetrics")
GLIBCS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in (17, 24, 27, 28)))


def download(folder, python, torch, machine):
    core = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    whole = [line for line in core if not line.startswith(("numpy", *ALONE))]
    whole += [*FOR_BUILDS, *FOR_TESTS, *FOR_OPENCL, *FOR_TORCHREC]
    # Each of their releases is built for one of PyTorch's: 1.8 for 2.13.
    release = f"1.{int(torch.split('.')[1]) - 5}.*"
    alone = [*ALONE, "tensordict", f"fbgemm-gpu-cpu=={release}", f"torchrec=={release}"]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    pip += ["--dest", folder, "--python-version", python]
    pip += [f"--platform={glibc}_{machine}" for glibc in GLIBCS]
    for wheel in folder.glob("*.whl"):  # Two versions of one would stop the install.
        wheel.unlink()
    subprocess.run([*pip, *whole], check=True)
    subprocess.run([*pip, "--no-deps", *alone], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version of Python")
    parser.add_argument("--torch", default="2.11", help="its version of PyTorch")
    parser.add_argument("--machine", default="x86_64", help="its processor")
    download(**vars(parser.parse_args()))
