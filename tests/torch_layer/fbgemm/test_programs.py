"""Whole programs on the stand-in: the example under torchrun, and TorchRec's own tests."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import support
from support.fbgemm_sides import LOOPBACK

pytestmark = pytest.mark.host
EXAMPLE = support.ROOT / "examples/sharded_dlrm.py"
STORED = support.ROOT / "tests/stored/torch-fbgemm-v3.pt"


def python_without_fbgemm(folder):
    """An environment with each of this one's packages but FBGEMM."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("fbgemm"):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


def losses(python, script):
    ranks = "--nproc-per-node=2", "--local-addr=127.0.0.1"
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    done = subprocess.run(
        [python, "-m", "torch.distributed.run", *ranks, *meeting, script, "--steps=100"],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(EXAMPLE.parent)},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]


def test_the_example_has_fbgemms_losses_where_fbgemm_is_not_installed(tmp_path):
    support.optional_module("torchrec")
    python = python_without_fbgemm(tmp_path / "environment")
    failed = subprocess.run([python, "-c", "import fbgemm_gpu"], capture_output=True, text=True)
    assert "No module named 'fbgemm_gpu'" in failed.stderr
    on_fbgemm = tmp_path / "on_fbgemm.py"
    source, count = re.subn(r"(?m)^dispatch.torch.fbgemm.install\(\)$", "", EXAMPLE.read_text())
    on_fbgemm.write_text(source)
    ours, theirs = losses(python, EXAMPLE), losses(sys.executable, on_fbgemm)
    assert count == 1 and len(ours) == 5 and ours[-1] < ours[0] - 0.05
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_torchrecs_own_sharding_tests():
    support.optional_module("torchrec")
    paths = os.pathsep.join(map(str, [LOOPBACK["PYTHONPATH"], Path(__file__).parent]))
    done = support.run("-m", "unittest", "torchrec_suite", env=LOOPBACK | {"PYTHONPATH": paths})
    # Those that it skips need GPUs.
    assert re.search(r"Ran 27 tests .*\s+OK \(skipped=10\)", done.stderr), done.stderr


def test_install_must_come_before_fbgemm():
    support.optional_module("fbgemm_gpu")
    script = "import fbgemm_gpu, dispatch.torch.fbgemm as f; f.install()"
    assert "fbgemm_gpu is already imported" in support.run_script(script, status=1).stderr


def test_stored_modules_and_a_stored_script_give_their_results():
    script = f"""
        import io, torch, dispatch.torch.fbgemm
        dispatch.torch.fbgemm.install()
        stored = torch.load({str(STORED)!r}, weights_only=False)
        modules, bags, expected = stored["modules"], stored["bags"], stored["results"]
        found = {{name: module(*bags) for name, module in modules.items()}}
        found["split"].sin().sum().backward()
        torch.testing.assert_close(found | {{"stepped": modules["split"](*bags)}}, expected)
        served = torch.jit.load(io.BytesIO(stored["script"]))
        torch.testing.assert_close(served(*bags), expected["quantized"])
    """
    support.run_script(script)


def test_every_name_that_torchrec_imports_is_there():
    folder = Path(support.optional_module("torchrec").__file__).parent
    sources = (path.read_text() for path in folder.rglob("*.py"))
    imports = {
        ast.unparse(node)
        for source in sources
        if "fbgemm_gpu" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    ours = [line for line in imports if line.split()[1].startswith("fbgemm_gpu")]
    assert len(ours) > 18
    support.run_script("\n".join(["import dispatch.torch.fbgemm as f; f.install()", *ours]))
