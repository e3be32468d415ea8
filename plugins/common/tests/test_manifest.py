"""What the build says of an ISA's manifest."""

import json

import pytest

import support

GENERATOR = support.ROOT / "plugins/common/generate_kernels.py"
EXAMPLE = (support.ROOT / "examples/plain_isa/isa.toml").read_text()


def generate(folder, text, status=0, encoding="utf-8"):
    (folder / "isa.toml").write_bytes(text.encode(encoding))
    return support.run(GENERATOR, folder / "isa.toml", folder, status=status).stderr


def test_a_manifest_saved_on_windows_reaches_python(tmp_path):
    generate(tmp_path, EXAMPLE.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert json.loads((tmp_path / "manifest.json").read_text())["products"]["gemm"] == [4, 2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lanes = 16", "lanes = 12", "lanes must be 8 or 16, not 12"),
        ("lanes = 16", "lanes = ", "line 3"),
        ("lanes =", "lane =", "the key 'lanes' is missing"),
        ('"plain"', '"my-isa"', "backend must be a Python name"),
        ("U2 = { sum = 4", "U2 = { sum = 2", "bags.U2 needs tiles of at least 4"),
        ("lanes = 16", "lanes = 16\nto_l2 = 2", "to_l2 needs tiles of at least 4"),
        ("gemm = [4, 2]", "gemm = [2, 4]", "products.gemm needs two or more row counts"),
        ("pooled = 200", "pooled = 0", "rates.pooled must be above 0"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, message):
    assert message in generate(tmp_path, EXAMPLE.replace(old, new), status=1)
